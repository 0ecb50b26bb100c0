"""What users' metadata tables say of a report's models: logs, settings and outcomes, read once."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import pyarrow as pa
import pyarrow.compute as pc

from eigenhouse.reports.reading.columns import score_kind
from eigenhouse.reports.reading.inventory import Model, names
from eigenhouse.reports.reading.queries import FINITE, one_of
from eigenhouse.reports.reading.reader import Reader
from eigenhouse.warehouse.querying.metadata_views import has_recorded, metadata_tables

_MOST_POINTS = 1_000_000  # of all logs together; about 15 MB on each page that draws them
_MOST_BUCKETS, _FEWEST_BUCKETS = 250, 10
_MOST_SETTINGS, _MOST_LEVELS, _MOST_OUTCOMES = 12, 20, 6
_HOUSEKEEPING = r"runtime|per_second|flos|epoch|learning_rate|grad_norm|timestamp|^lr$|^_"
_SERIES = """
select model, table_name, name, count(place) > 0 as is_placed, max(n_values) > {most} as is_thinned,
    min(value) as least, max(value) as most, list_sort(list(distinct phase)) as phases,
    [min(place), max(place)] as places,
    [min(step) filter (place is not null), max(step) filter (place is not null)] as steps
from points group by all having count(value) > 0 order by model
"""


class Series(NamedTuple):
    """One logged curve of one model."""

    model: str
    table_name: str
    name: str
    is_placed: bool  # among the model's checkpoints
    is_thinned: bool
    least: float
    most: float
    phases: list[str | None]
    places: list[float]  # the first and the last, as for `steps`
    steps: list[int]


@dataclass(frozen=True)
class Metadata:
    source: str = "logged_curves()"  # the SQL that gave `points`
    points: pa.Table | None = None
    series: dict[str, list[Series]] = field(default_factory=dict)  # by model, in the tables' order
    # The models that have each value of a setting, by setting and value.
    settings: dict[str, dict[str, list[str]]] = field(default_factory=dict)
    outcomes: Sequence[str] = ()
    columns_left_out: str = ""  # a sentence
    left_out: str = ""  # that, and others on settings and outcomes

    def lend(self, reader: Reader, models: Sequence[Model]) -> None:
        """Let `reader` answer from `points`, so that it does not scan the logs again."""
        if self.points is not None:
            reader.answer(self.source, self.points.filter(pc.field("model").isin(names(models))))


def read_metadata(reader: Reader, models: Sequence[Model], columns_left_out: str) -> Metadata:
    tables = metadata_tables(reader.snapshot.manifests)
    if not (models and (tables or has_recorded(reader.snapshot.manifests))):
        return Metadata()
    ours = one_of("model", names(models))
    reader.keep("logged_metrics", ours)
    (lines,) = reader.rows("select count(distinct (table_name, model, name, phase)) as n from logged_metrics")
    n_buckets = max(_FEWEST_BUCKETS, min(_MOST_BUCKETS, _MOST_POINTS // (3 * lines["n"] or 1)))
    source = f"logged_curves(n_buckets := {n_buckets})"
    points = reader.answer(source)
    finite = f"with points as (select * replace ({FINITE}) from {source})"
    place = {(t.name, column.name): n for t in tables for n, column in enumerate(t.columns)}
    series: dict[str, list[Series]] = {}
    for one in sorted(
        (Series(**row) for row in reader.rows(finite + _SERIES.format(most=2 * n_buckets))),
        key=lambda s: (s.table_name, place.get((s.table_name, s.name.partition(" (")[0]), 0), s.name),
    ):
        series.setdefault(one.model, []).append(one)
    settings = _settings(reader, ours)
    outcomes, ambiguous = _outcomes(reader, ours, settings)
    notes = [columns_left_out]
    for found, most, what in ((settings, _MOST_SETTINGS, "settings"), (outcomes, _MOST_OUTCOMES, "outcomes")):
        if len(found) > most:
            notes.append(f"{most} of {len(found)} {what} are offered; `--column` chooses among them.")
    if ambiguous:
        notes.append(f"{', '.join(ambiguous)} ends differently in two tables or phases, so it is no outcome.")
    settings = dict(list(settings.items())[:_MOST_SETTINGS])
    left_out = " ".join(filter(None, notes))
    return Metadata(source, points, series, settings, outcomes[:_MOST_OUTCOMES], columns_left_out, left_out)


def _settings(reader: Reader, ours: str) -> dict[str, dict[str, list[str]]]:
    """Return the settings that divide the models into a few groups. Those that runs share come first."""
    settings: dict[str, dict[str, list[str]]] = {}
    for row in reader.rows(
        "select setting, setting_text, list(model order by model) as models, min(setting_value) as value "
        f"from internal.shared_settings where {ours} group by 1, 2 "
        "order by contains(lower(setting), 'seed'), setting, value, setting_text"
    ):
        if row["value"] is None or not score_kind(row["setting"]):
            settings.setdefault(row["setting"], {})[row["setting_text"]] = row["models"]
    grouping = {name: levels for name, levels in settings.items() if 1 < len(levels) <= _MOST_LEVELS}
    return dict(sorted(grouping.items(), key=lambda item: not _is_shared(item[1])))


def _is_shared(levels: dict[str, list[str]]) -> bool:
    return any(group[1:] for group in levels.values())


def _outcomes(
    reader: Reader, ours: str, settings: dict[str, dict[str, list[str]]]
) -> tuple[list[str], list[str]]:
    """Return the numbers that three runs end with, the likeliest scores first, and the ambiguous ones."""
    rows = reader.rows(
        "select name, bool_or(is_ambiguous) as is_ambiguous, "
        "name in (select name from model_settings) as is_stated "
        f"from model_outcomes where {ours} and not contains(lower(name), 'seed') group by name "
        "having bool_or(is_ambiguous) or (count(value) filter (isfinite(value)) >= 3 and min(value) < "
        "max(value)) order by count(*) desc, name"
    )
    rows.sort(
        key=lambda row: (
            bool(re.search(_HOUSEKEEPING, row["name"].lower())) or _is_shared(settings.get(row["name"], {})),
            not score_kind(row["name"]),
            not row["is_stated"],
        )
    )
    return [r["name"] for r in rows if not r["is_ambiguous"]], [r["name"] for r in rows if r["is_ambiguous"]]
