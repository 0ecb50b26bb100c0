"""The numbers of users' metadata tables that join a model's checkpoints."""

import re
from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from eigenhouse.reports.charts.weights import Strip
from eigenhouse.reports.controls import Control, Option, choice
from eigenhouse.reports.inventory import Model
from eigenhouse.reports.queries import Match, Query, equal, literal, same, select
from eigenhouse.reports.reader import Reader
from eigenhouse.warehouse.jobs import METADATA_PREFIX
from eigenhouse.warehouse.names import quote_name
from eigenhouse.warehouse.schema import Table

_KEYS = ("model", "checkpoint", "phase", "step")
_ALWAYS_DRAWN = {"accuracy": r"accuracy|(?<![a-z])acc(?![a-z])", "loss": r"loss"}
_MOST_LINES = 4  # in one strip; the rest are offered one at a time
_LOG_PAST = 100  # a loss that spans more than this factor gets a log scale
NO_MEASURE = ""  # no column has an empty name


class Series(NamedTuple):
    """One column, and the join that gives its rows a checkpoint."""

    name: str
    column: str
    source: str
    least: float
    most: float


class Joined(NamedTuple):
    """What is always drawn under a trajectory, and the control that adds one more measure."""

    strips: tuple[Strip, ...]
    queries: list[Query]
    control: Control
    caveat: str  # to append to the guide


def joined_metadata(reader: Reader, model: Model) -> Joined:
    rest, ambiguous = _series(reader, model)
    names = Counter(series.name for series in rest)
    rest = [s._replace(name=s.name if names[s.name] == 1 else f"{s.name} ({s.column})") for s in rest]
    strips, queries = [], []
    for kind, pattern in _ALWAYS_DRAWN.items():
        if group := [s for s in rest if re.search(pattern, s.name.lower())][:_MOST_LINES]:
            rest = [series for series in rest if series not in group]
            least, most = min(series.least for series in group), max(series.most for series in group)
            log = kind == "loss" and 0 < _LOG_PAST * least < most
            strips.append(Strip(kind, "Loss (log)" if log else kind.title(), log))
            queries.append(_query(kind, group, model))
    if rest:
        queries.append(_query("other", rest, model, same("measure")))
    offered = [Option(NO_MEASURE, "Nothing"), *(Option(series.name, series.name) for series in rest)]
    default = rest[0].name if rest and not strips else NO_MEASURE
    caveat = "".join(
        f" Rows of {table} disagree at some checkpoints, and those values are not drawn."
        for table in ambiguous
    )
    return Joined(tuple(strips), queries, choice("measure", "Also plot", offered, default), caveat)


def _query(name: str, group: Sequence[Series], model: Model, matches: Sequence[Match] = ()) -> Query:
    selects = [
        f"    select model, checkpoints.checkpoint, checkpoints.ordinal, {literal(series.name)} as measure,\n"
        f"        min({series.column})::double as value\n    from {series.source}\n"
        f"    where isfinite({series.column})\n"
        f"    group by all having min({series.column}) = max({series.column})"
        for series in group
    ]
    source = "(\n" + "\n    union all\n".join(selects) + "\n)"
    when = {"measure": [series.name for series in group]} if matches else {}
    return select(
        "checkpoint, measure, value",
        source,
        equal(model=model.name),
        "measure, ordinal",
        name=name,
        when=when,
        matches=matches,
    )


def _series(reader: Reader, model: Model) -> tuple[list[Series], list[str]]:
    """Return each numeric column that has one value at each of two or more of the model's checkpoints.

    Also return the tables that give a checkpoint several values of a column, as of two seeds or splits.
    """
    drawn, ambiguous = [], []
    jobs = [job for job in reader.snapshot.manifests if job.key.analyzer.startswith(METADATA_PREFIX)]
    for table in sorted((table for job in jobs for table in job.custom_tables), key=lambda table: table.name):
        numeric = [c.name for c in table.columns if c.type in ("bigint", "double") and c.name not in _KEYS]
        if not numeric or not (keys := _join_keys(reader, model, table)):
            continue
        source = f"{quote_name(table.name)} inner join checkpoints using ({', '.join(keys)})"
        columns = [f"{quote_name(table.name)}.{quote_name(name)}" for name in numeric]
        ranges = ", ".join(
            f"min({column}) filter (isfinite({column})) as low_{n}, "
            f"max({column}) filter (isfinite({column})) as high_{n}"
            for n, column in enumerate(columns)
        )
        facts = ", ".join(
            f"count_if(low_{n} = high_{n}) > 1 as drawn_{n}, bool_or(low_{n} < high_{n}) as ambiguous_{n}, "
            f"min(high_{n}) as least_{n}, max(low_{n}) as most_{n}"
            for n in range(len(columns))
        )
        (found,) = reader.rows(
            f"select {facts} from (select {ranges} from {source} "
            f"where model = {literal(model.name)} group by checkpoints.checkpoint)"
        )
        drawn += [
            Series(name, column, source, found[f"least_{n}"], found[f"most_{n}"])
            for n, (name, column) in enumerate(zip(numeric, columns, strict=True))
            if found[f"drawn_{n}"]
        ]
        if any(found[f"ambiguous_{n}"] for n in range(len(columns))):
            ambiguous.append(table.name)
    return drawn, ambiguous


def _join_keys(reader: Reader, model: Model, table: Table) -> list[str]:
    """Return the columns that tie a row to one checkpoint. A step does not, where steps restart."""
    names = {column.name for column in table.columns}
    if {"model", "checkpoint"} <= names:
        return ["model", "checkpoint"]
    if not {"model", "step"} <= names:
        return []
    of_model = f"model = {literal(model.name)}"
    keys = ["model", "step"]
    # A `phase` that matches none of the model's means something else, such as `eval`.
    in_phase = f"select 1 from checkpoints semi join {quote_name(table.name)} using (model, phase)"
    if "phase" in names and reader.rows(f"{in_phase} where {of_model} limit 1"):
        keys.append("phase")
    run = "partition by phase" if "phase" in keys else ""
    restarts = f"qualify step <= lag(step) over ({run} order by ordinal)"
    return (
        []
        if reader.rows(f"select 1 from checkpoints where {of_model} and step not null {restarts}")
        else keys
    )
