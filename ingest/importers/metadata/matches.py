"""How well a metadata table joins the stored checkpoints."""

from __future__ import annotations

import difflib
import unicodedata
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import islice
from typing import TYPE_CHECKING

from eigenhouse.ingest.outcome import Outcome
from eigenhouse.warehouse.catalog import Catalog
from eigenhouse.warehouse.names import quote_name
from eigenhouse.warehouse.store import Store

if TYPE_CHECKING:
    from duckdb import DuckDBPyConnection

_MOST_NAMED = 5
_MOST_SEARCHED = 20  # text columns, at a query each


@dataclass
class MetadataOutcome(Outcome):
    """An `Outcome`, with how many of the table's rows match a stored checkpoint on `keys`."""

    table: str = ""
    keys: tuple[str, ...] = ()
    n_rows: int = 0
    n_matched: int = 0
    remarks: list[str] = field(default_factory=list)  # near misses, and joins that would repeat rows


def match(store: Store, table: str) -> MetadataOutcome:
    """Join the stored table to `checkpoints` and describe the result."""
    catalog = Catalog(store)
    with catalog.connection as connection:
        catalog.define(["checkpoints", table.lower()])
        columns = catalog.tables[table.lower()].columns
        names = [column.name for column in columns]
        connection.execute(f"create view internal.given as from main.{quote_name(table)}")
        within = ["checkpoint"] if "checkpoint" in names else ["phase", "step"] if "step" in names else []
        keys = tuple(key for key in ("model", *within) if key in names)
        if "phase" in keys and not _count(connection, "checkpoints semi join internal.given using (phase)"):
            keys = tuple(key for key in keys if key != "phase")  # it means something else, such as `eval`
        outcome = MetadataOutcome(table=table, keys=keys, n_rows=_count(connection, "internal.given"))
        if "model" not in keys:
            outcome.remarks.append("No column names a model. Pass --model NAME, or --model-column COLUMN.")
        if keys:
            joined = f"internal.given semi join checkpoints using ({_listed(keys)})"
            outcome.n_matched = _count(connection, joined)
            outcome.remarks += [*_near_misses(connection, keys), *_repeats(connection, keys)]
        if not outcome.n_matched and ("model" not in keys or not _names_models(connection, "model")):
            # A W&B export has its runs under `Name`, and often a hyperparameter called `model`.
            texts = (column.name for column in columns if column.type == "varchar")
            if better := next(
                (name for name in islice(texts, _MOST_SEARCHED) if _names_models(connection, name)), None
            ):
                outcome.remarks.append(
                    f"The column {better!r} names stored models. Give it to --model-column."
                )
    return outcome


def _listed(keys: tuple[str, ...]) -> str:
    return ", ".join(map(quote_name, keys))


def _count(connection: DuckDBPyConnection, relation: str) -> int:
    return int(connection.sql(f"select count(*) from {relation}").fetchall()[0][0])


def _names_models(connection: DuckDBPyConnection, column: str) -> bool:
    rows = f"internal.given as g semi join checkpoints as c on g.{quote_name(column)} = c.model"
    return _count(connection, rows) > 0


def _near_misses(connection: DuckDBPyConnection, keys: tuple[str, ...]) -> Iterator[str]:
    if not _count(connection, "checkpoints"):
        return
    for depth, key in enumerate(keys):
        # A name is looked for among the checkpoints that agree on the keys before it.
        column, scope = quote_name(key), keys[:depth]
        agree = " and ".join(["true", *(f"c.{name} = g.{name}" for name in map(quote_name, scope))])
        if key == "step":
            yield from _missed_steps(connection, keys, agree)
            continue
        misses = connection.sql(f"""
            select g.{column}, list(distinct c.{column}) filter (c.{column} is not null)
            from (select distinct {_listed((*scope, key))} from internal.given) as g
            inner join (select distinct {_listed((*scope, key))} from checkpoints) as c on {agree}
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


def _missed_steps(connection: DuckDBPyConnection, keys: tuple[str, ...], agree: str) -> Iterator[str]:
    # Most logged steps have no checkpoint, and that is normal. A checkpoint without a row is news.
    misses = connection.sql(f"""
        select c.model, c."checkpoint", c.step, arg_min(g.step, (abs(g.step - c.step), g.step))
        from (from checkpoints anti join internal.given using ({_listed(keys)})) as c
        inner join internal.given as g on {agree} and g.step is not null
        group by c.model, c."checkpoint", c.step, c.ordinal
        order by c.step is null, c.model, c.ordinal
    """).fetchall()
    for model, checkpoint, step, nearest in misses[:_MOST_NAMED]:
        if step is None:
            yield f"{model} at {checkpoint} has no step to join on. Give it one with `eigenhouse label`."
        else:
            yield f"{model} at {checkpoint} has no row for its step {step}. The nearest is {nearest}."
    if len(misses) > _MOST_NAMED:
        yield f"{len(misses) - _MOST_NAMED} more checkpoints have no row."


def _repeats(connection: DuckDBPyConnection, keys: tuple[str, ...]) -> Iterator[str]:
    listed = _listed(keys)

    def repeated(table: str, other: str) -> int:
        rows = f"from {table} semi join {other} using ({listed}) group by {listed} having count(*) > 1"
        return _count(connection, f"(select 1 {rows})")

    if "step" in keys and (count := repeated("checkpoints", "internal.given")):
        yield (
            f"A join on step would match several checkpoints at {count} of the steps, as when steps restart "
            "between phases. Add a checkpoint or phase column."
        )
    if count := repeated("internal.given", "checkpoints"):
        yield f"Several rows share their ({', '.join(keys)}) in {count} cases, so a join repeats results."
