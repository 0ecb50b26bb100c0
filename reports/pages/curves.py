"""The rows of `curves` as the reader sees them: which there are, and what they are called."""

from typing import NamedTuple

from eigenhouse.reports.reading.metadata import Metadata
from eigenhouse.reports.reading.reader import Reader

# The pages Dimensionality and Changes draw these groups by layer, and their files take long to read.
OF_SPECTRA = ("weights", "movement")
KEY = "concat_ws('.', source, measure, matrix, probe) as curve"
TITLE = "concat_ws(' ', matrix, curve_label(source, measure))"
POINT = "concat_ws(' ', phase, coalesce('step ' || step, checkpoint)) as point"
_CURVES = f"""
with points as (
    select source, measure, matrix, probe, {POINT}, min(ordinal) as place, min(step) as step,
        list(model) as models
    from curves where isfinite(value) and (matrix is null or starts_with(matrix, 'W_'))
    group by all
)
select {KEY}, {TITLE} as title, source, measure, probe, list_distinct(flatten(list(models))) as models,
    list(point order by place, step, point) as points, sum(len(models)) as n_values
from points group by source, measure, matrix, probe order by source, natural_order({TITLE}), probe
"""


class Curve(NamedTuple):
    key: str
    title: str  # for an axis
    label: str  # no other curve has it
    models: set[str]
    points: list[str]  # the checkpoints that have it, in order
    is_curve: bool  # some model has several values
    is_logged: bool = False
    is_placed: bool = True  # each value has a place among its run's checkpoints
    of_layers: tuple[str, str | None] | None = None  # its measure and probe, if `layer_measures` may have it


def read_curves(reader: Reader, metadata: Metadata) -> dict[str, Curve]:
    """Return the logged curves, then those that were measured, by their keys."""
    rows = {row["curve"]: row for row in reader.rows(_CURVES)}
    curves: dict[str, Curve] = {}
    for series in (series for of_model in metadata.series.values() for series in of_model):
        key = f"{series.table_name}.{series.name}"
        points = rows[key]["points"] if key in rows else []
        label = f"{series.name}, from {series.table_name}"
        known = curves.get(key) or Curve(key, series.name, label, set(), points, True, is_logged=True)
        known.models.add(series.model)
        curves[key] = known._replace(is_placed=known.is_placed and series.is_placed)
    by_layer = {
        (curve.source, curve.name): measure.name
        for measure in reader.measures
        for curve in measure.curves
        if measure.origin.level != "checkpoint"
        and curve.combine == measure.combine
        and measure.group not in OF_SPECTRA
    }
    for key, row in rows.items():
        label = row["title"] + (f" on {row['probe']}" if row["probe"] else "")
        is_curve = row["n_values"] > len(row["models"])
        name, bracket, ending = row["measure"].partition(" (")
        measure = by_layer.get((row["source"], name))
        of_layers = (measure + bracket + ending, row["probe"]) if measure else None
        models, points = set(row["models"]), row["points"]
        curves.setdefault(key, Curve(key, row["title"], label, models, points, is_curve, of_layers=of_layers))
    return curves
