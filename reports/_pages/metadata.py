"""The numbers of users' metadata tables that join a model's checkpoints."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from eigenhouse.reports._charts.weights import Strip
from eigenhouse.reports._controls import Control, Option, choice
from eigenhouse.reports._inventory import Model
from eigenhouse.reports._queries import Match, Query, equal, literal, same, select
from eigenhouse.reports._reader import Reader
from eigenhouse.warehouse._jobs import METADATA_PREFIX
from eigenhouse.warehouse._names import quote_name
from eigenhouse.warehouse._schema import Table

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


def joined_metadata(reader: Reader, model: Model) -> Joined:
    rest = list(_series(reader, model))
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
    return Joined(tuple(strips), queries, choice("measure", "Also plot", offered, default))


def _query(name: str, group: Sequence[Series], model: Model, matches: Sequence[Match] = ()) -> Query:
    selects = [
        f"    select model, checkpoints.checkpoint, checkpoints.ordinal, {literal(series.name)} as measure,\n"
        f"        {series.column}::double as value\n    from {series.source}"
        for series in group
    ]
    source = "(\n" + "\n    union all\n".join(selects) + "\n)"
    where = [*equal(model=model.name), "isfinite(value)"]
    when = {"measure": [series.name for series in group]} if matches else {}
    return select(
        "checkpoint, measure, value",
        source,
        where,
        "measure, ordinal, value",
        name=name,
        when=when,
        matches=matches,
    )


def _series(reader: Reader, model: Model) -> Iterator[Series]:
    """Yield each numeric column that has values at two or more of the model's checkpoints."""
    jobs = [job for job in reader.snapshot.manifests if job.key.analyzer.startswith(METADATA_PREFIX)]
    for table in sorted((table for job in jobs for table in job.custom_tables), key=lambda table: table.name):
        numeric = [c.name for c in table.columns if c.type in ("bigint", "double") and c.name not in _KEYS]
        if not numeric or not (keys := _join_keys(reader, model, table)):
            continue
        source = f"{quote_name(table.name)} inner join checkpoints using ({', '.join(keys)})"
        columns = [f"{quote_name(table.name)}.{quote_name(name)}" for name in numeric]
        facts = ", ".join(
            f"count(distinct checkpoints.checkpoint) filter (isfinite({column})) > 1 as drawn_{place}, "
            f"min({column}) as least_{place}, max({column}) filter (isfinite({column})) as most_{place}"
            for place, column in enumerate(columns)
        )
        (found,) = reader.rows(f"select {facts} from {source} where model = {literal(model.name)}")
        for place, (name, column) in enumerate(zip(numeric, columns, strict=True)):
            if found[f"drawn_{place}"]:
                yield Series(name, column, source, found[f"least_{place}"], found[f"most_{place}"])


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
    shared = f"group by {', '.join(keys)} having count(*) > 1"
    return (
        [] if reader.rows(f"select 1 from checkpoints where {of_model} and step not null {shared}") else keys
    )
