"""How well a metadata table joins the stored checkpoints."""

import difflib
import unicodedata
from collections.abc import Iterator
from dataclasses import dataclass, field, replace

from duckdb import DuckDBPyConnection

from eigenhouse.ingest.basics.outcome import Outcome
from eigenhouse.ingest.sources.checkpoint_names import counts_epochs
from eigenhouse.warehouse.basics.names import quote_name
from eigenhouse.warehouse.querying.catalog import Catalog
from eigenhouse.warehouse.querying.metadata_views import has_recorded
from eigenhouse.warehouse.storage.jobs import METADATA_PREFIX, JobKey
from eigenhouse.warehouse.storage.store import Store
from eigenhouse.warehouse.tables.schema import Table

_MOST_NAMED = 5
_MOST_SEARCHED = 20  # text columns, at a query each
_TABLES = """
    create table internal.saved as select model, "checkpoint", phase, step, ordinal from checkpoints;
    create table internal.aliases as from internal.model_aliases;
    create table internal.reach as from internal.log_reach;
    create table internal.reached as
        select model, "checkpoint" from internal.reach where is_near
        union select saved.model, saved."checkpoint"
        from (select distinct model, "checkpoint" from internal.metadata_rows where has_number) as logged
        inner join internal.aliases on logged.model = aliases.given
        inner join internal.saved on aliases.model = saved.model and logged."checkpoint" = saved."checkpoint";
    create view internal.given as
        select logged.* replace (coalesce(aliases.model, logged.model) as model)
        from internal.metadata_rows as logged left join internal.aliases on logged.model = aliases.given;
    create table internal.named as select distinct model from internal.given;
"""


@dataclass
class MetadataOutcome(Outcome):
    """An `Outcome`, with how many of the table's rows match a stored checkpoint on `keys`."""

    table: str = ""
    keys: tuple[str, ...] = ()
    n_rows: int = 0
    n_matched: int = 0
    remarks: list[str] = field(default_factory=list)  # near misses, and joins that would repeat rows
    n_checkpoints: int = 0  # that are stored for the table's models
    n_joined: int = 0  # of those, how many the table reaches, on its exact steps or not

    @property
    def summary(self) -> str:
        """A line or two on how well the table joins."""
        on = f" on {', '.join(self.keys)}" if self.keys else ""
        lines = [f"{self.n_matched} of {self.n_rows} rows match a stored checkpoint{on}"]
        if self.n_joined and {"step", "checkpoint"} & set(self.keys):
            lines = lines if self.n_matched else []
            lines.append(
                f"{self.n_joined} of {self.n_checkpoints} checkpoints have values in checkpoint_metrics"
            )
        return "\n".join(f"{self.table}: {line}" for line in lines)


def match(store: Store, table: str) -> MetadataOutcome:
    """Describe how the stored table joins `checkpoints`, by the rule behind `checkpoint_metrics`."""
    catalog = Catalog(store)
    own, snapshot = JobKey(None, None, METADATA_PREFIX + table.lower()), catalog.snapshot
    results = [job for job in snapshot.manifests if job.key.model is not None and not has_recorded([job])]
    catalog.snapshot = replace(snapshot, manifests=results + [j for j in snapshot.manifests if j.key == own])
    with catalog.connection as connection:
        connection.execute("set enable_progress_bar = false")
        catalog.define(["internal.metadata_rows", table.lower()])
        declared = catalog.own_tables[table.lower()]
        names = [column.name for column in declared.columns]
        keys = tuple(
            key for key in ("model", "checkpoint" if "checkpoint" in names else "step") if key in names
        )
        outcome = MetadataOutcome(table=table, keys=keys, n_rows=_count(connection, "internal.metadata_rows"))
        if "model" not in keys:
            outcome.remarks.append("No column names a model. Pass --model NAME, or --model-column COLUMN.")
        has_numbers = _count(connection, "internal.metadata_rows where has_number") > 0
        if not has_numbers and set(keys) - {"model"}:
            outcome.remarks.append("No column holds numbers, so no checkpoint gets a value.")
        if results:
            catalog.define(["internal.log_reach"])
            _join(connection, outcome, declared, has_numbers=has_numbers)
    return outcome


def _join(
    connection: DuckDBPyConnection, outcome: MetadataOutcome, table: Table, *, has_numbers: bool
) -> None:
    """Fill in what the outcome says of the stored checkpoints."""
    connection.execute(_TABLES)
    # A `phase` that no checkpoint has means something else, such as `eval`.
    if "step" in outcome.keys and _count(connection, "internal.saved semi join internal.given using (phase)"):
        outcome.keys = (*outcome.keys[:-1], "phase", "step")
    if keys := outcome.keys:
        exact = f"internal.given semi join internal.saved using ({_listed(keys)})"
        connection.execute(f"create table internal.exact as from {exact}")
        outcome.n_matched = _count(connection, "internal.exact")
        outcome.n_checkpoints = _count(connection, "internal.saved semi join internal.named using (model)")
        outcome.n_joined = _count(connection, "internal.reached")
        outcome.remarks += [*_near_misses(connection, keys), *_repeats(connection, keys)]
    if has_numbers and "step" in keys:
        outcome.remarks += [*_missed_steps(connection), *_early_ends(connection)]
        if _count(connection, "internal.reach where is_one_ahead"):
            outcome.remarks.append(
                "The log counts epochs from 0, and the checkpoints are taken to count from 1."
            )
    if not outcome.n_checkpoints:
        # A W&B export has its runs under `Name`, and often a hyperparameter called `model`.
        for name in [column.name for column in table.columns if column.type == "varchar"][:_MOST_SEARCHED]:
            is_stored = f"{quote_name(name)} in (select given from internal.aliases)"
            if _count(connection, f"main.{quote_name(table.name)} where {is_stored}"):
                outcome.remarks.append(f"The column {name!r} names stored models. Give it to --model-column.")
                break


def _listed(keys: tuple[str, ...]) -> str:
    return ", ".join(map(quote_name, keys))


def _count(connection: DuckDBPyConnection, relation: str) -> int:
    return int(connection.execute(f"select count(*) from {relation}").fetchall()[0][0])


def _near_misses(connection: DuckDBPyConnection, keys: tuple[str, ...]) -> Iterator[str]:
    for depth, key in enumerate(key for key in keys if key != "step"):
        # A name is looked for among the checkpoints that agree on the keys before it.
        column, scope = quote_name(key), keys[:depth]
        agree = " and ".join(["true", *(f"c.{name} = g.{name}" for name in map(quote_name, scope))])
        given = "internal.named" if key == "model" else "internal.given"
        misses = connection.execute(f"""
            select g.{column}, list(distinct c.{column}) filter (c.{column} is not null)
            from (select distinct {_listed((*scope, key))} from {given}) as g
            inner join (select distinct {_listed((*scope, key))} from internal.saved) as c on {agree}
            where g.{column} is not null
            group by {", ".join(f"g.{quote_name(name)}" for name in (*scope, key))}
            having not coalesce(bool_or(c.{column} = g.{column}), false)
            order by 1
        """).fetchall()
        remarks = [(_nearest(name, known or []), name) for name, known in misses[:200]]
        for near, name in sorted(remarks, key=lambda remark: remark[0] is None)[:_MOST_NAMED]:
            yield f"No {key} {name!r} is stored." + (f" Did you mean {near!r}?" if near else "")
        if len(misses) > _MOST_NAMED:
            yield f"{len(misses) - _MOST_NAMED} more {key} names match nothing stored."


def _nearest(name: str, known: list[str]) -> str | None:
    def loose(text: str) -> str:
        return unicodedata.normalize("NFKC", text).casefold().rpartition("/")[2]

    by_loose = {loose(candidate): candidate for candidate in sorted(known)}
    near = difflib.get_close_matches(loose(name), by_loose, n=1)
    return by_loose[near[0]] if near else None


def _missed_steps(connection: DuckDBPyConnection) -> Iterator[str]:
    # Most logged steps have no checkpoint, and that is normal. A checkpoint without a value is news.
    misses = connection.execute("""
        select model, "checkpoint", phase, step
        from internal.saved semi join internal.named using (model)
        anti join internal.reached using (model, "checkpoint")
        anti join internal.reach using (model, "checkpoint")
        order by step is null, model, ordinal
    """).fetchall()
    if not misses:
        return
    starts = dict(connection.execute("select model, min(step) from internal.given group by model").fetchall())
    in_epochs = _count(connection, "internal.given where counts_epochs") > 0
    has_epochs = _count(connection, "internal.given where epoch is not null") > 0
    for model, checkpoint, phase, step in misses:
        is_comparable = counts_epochs(checkpoint) == in_epochs or (has_epochs and not in_epochs)
        if not is_comparable and phase is None and step is not None:
            yield (
                f"Of {model}'s checkpoints and its log, one counts epochs and the other does not, so they "
                "are not joined. Log both counts, or give the checkpoints steps with `eigenhouse label`."
            )
            return
    unphased = [m for m, _, _, step in misses if None not in (step, starts[m]) and starts[m] <= step]
    in_named_phases = "internal.given semi join internal.saved using (model, phase)"
    if unphased and any(phase for _, _, phase, _ in misses) and not _count(connection, in_named_phases):
        yield (
            f"{unphased[0]} has phases that the table does not name. Where steps restart between phases, a "
            "step alone joins nothing. Pass --phase, or add a checkpoint or phase column."
        )
        return
    for model, checkpoint, phase, step in misses[:_MOST_NAMED]:
        if step is None:
            yield f"{model} at {checkpoint} has no step to join on. Give it one with `eigenhouse label`."
        else:
            start = f"The first is at {starts[model]}." if phase is None else f"Its phase is {phase}."
            yield f"{model} at {checkpoint} has no row at or before its step {step}. {start}"
    if len(misses) > _MOST_NAMED:
        yield f"{len(misses) - _MOST_NAMED} more checkpoints have no row."


def _early_ends(connection: DuckDBPyConnection) -> Iterator[str]:
    ends = connection.execute("""
        select model, last_step, arg_min("checkpoint", step), count(*) from internal.reach
        where not is_near
        group by all order by all
    """).fetchall()
    for model, last_step, checkpoint, count in ends[:_MOST_NAMED]:
        yield (
            f"The rows of {model} end at step {last_step}, well before {checkpoint}. That leaves {count} of "
            "its checkpoints without values."
        )


def _repeats(connection: DuckDBPyConnection, keys: tuple[str, ...]) -> Iterator[str]:
    repeated = f"select 1 from internal.exact where is_standing group by {_listed(keys)} having count(*) > 1"
    if count := _count(connection, f"({repeated})"):
        instead = "checkpoint_metrics takes the later row, unless a column such as split or seed parts them"
        if keys == ("model",):
            instead = "model_settings leaves out values that disagree"
        yield (
            f"Several rows share their ({', '.join(keys)}) in {count} cases, so a join repeats results. "
            f"The view {instead}."
        )
