"""The numbers of users' metadata tables that join a model's checkpoints."""

import re
from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from eigenhouse.reports.charts.weights import Strip
from eigenhouse.reports.controls import Control, Option, choice
from eigenhouse.reports.inventory import Model
from eigenhouse.reports.queries import Match, Query, literal, same, select
from eigenhouse.reports.reader import Reader
from eigenhouse.warehouse.metadata_views import metadata_tables

_ALWAYS_DRAWN = {"accuracy": r"accuracy|(?<![a-z])acc(?![a-z])", "loss": r"loss"}
_MOST_LINES = 4  # in one strip; the rest are offered one at a time
_LOG_PAST = 100  # a loss that spans more than this factor gets a log scale
NO_MEASURE = ""  # no column has an empty name


class Series(NamedTuple):
    """One curve of `checkpoint_metrics`."""

    name: str
    table: str
    column: str
    least: float
    most: float


class Joined(NamedTuple):
    """What is always drawn under a trajectory, and the control that adds one more measure."""

    strips: tuple[Strip, ...]
    queries: list[Query]
    control: Control
    caveat: str  # to append to the guide


def joined_metadata(reader: Reader, model: Model) -> Joined:
    rest = _series(reader, model)
    names = Counter(series.name for series in rest)
    rest = [s._replace(name=s.name if names[s.name] == 1 else f"{s.name} ({s.table})") for s in rest]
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
    caveat = " A logged value is the last one at or before its checkpoint." if queries else ""
    return Joined(tuple(strips), queries, choice("measure", "Also plot", offered, default), caveat)


def _query(name: str, group: Sequence[Series], model: Model, matches: Sequence[Match] = ()) -> Query:
    named = ",\n".join(f"        ({literal([s.table, s.column, s.name])})" for s in group)
    source = (
        f"{_fresh_values(model)}\n    inner join (values\n{named}\n"
        "    ) as measures (table_name, name, measure) using (table_name, name)"
    )
    when = {"measure": [series.name for series in group]} if matches else {}
    return select(
        "checkpoint, measure, value", source, (), "measure, ordinal", name=name, when=when, matches=matches
    )


def _fresh_values(model: Model) -> str:
    """A value is drawn at the first checkpoint that has it. Repeating it would look like a plateau."""
    return (
        f"(\n    select * from checkpoint_metrics\n"
        f"    where model = {literal(model.name)} and isfinite(value)\n"
        "    qualify logged_step is null or logged_step = step\n"
        "        or ordinal = min(ordinal) over (partition by table_name, name, logged_step, value)\n)"
    )


def _series(reader: Reader, model: Model) -> list[Series]:
    """Return what was logged for two or more of the model's checkpoints, in the tables' order."""
    tables = metadata_tables(reader.snapshot.manifests)
    if not tables:
        return []
    rows = reader.rows(
        "select table_name, name, min(value) as least, max(value) as most "
        f"from {_fresh_values(model)} group by all having count(*) > 1 order by all"
    )
    place = {(t.name, column.name): n for t in tables for n, column in enumerate(t.columns)}
    rows.sort(key=lambda row: (row["table_name"], place.get((row["table_name"], row["name"]), len(place))))
    return [Series(row["name"], row["table_name"], row["name"], row["least"], row["most"]) for row in rows]
