"""Any measure of a warehouse as a chart, for notebooks: a map of its heads, or its curves over training."""

from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager

import altair as alt

from eigenhouse.reports.charts.common import tooltips, value_y, values
from eigenhouse.reports.charts.keys import SCALES
from eigenhouse.reports.charts.palette import FAINT, SERIES
from eigenhouse.reports.notebook import WIDTH, finished
from eigenhouse.reports.reading.inventory import Checkpoint
from eigenhouse.reports.reading.queries import FINITE, literal, one_of
from eigenhouse.reports.reading.reader import Reader, Row
from eigenhouse.reports.reading.timeline import spacings
from eigenhouse.warehouse.basics.errors import EigenhouseError, suggest
from eigenhouse.warehouse.basics.selection import choose
from eigenhouse.warehouse.querying.readable import read_snapshot, readable
from eigenhouse.warehouse.storage.store import Location

_HEADS = f"""
select checkpoint, probe, layer, head, {FINITE}, se, n_layers, n_heads
from head_measures inner join checkpoints using (model, checkpoint)
where model = {{}} and measure = {{}} order by head_measures.ordinal, layer, head
"""
_CURVES = f"""
select model, checkpoint, ordinal, phase, step, probe, matrix, source,
    curve_label(source, measure) as label, {FINITE}
from curves where model in ({{}}) and measure in ({{}}) and depth_bin is null order by model, ordinal
"""


def render_head_map(
    model: str,
    measure: str,
    *,
    checkpoint: str | None = None,
    probe: str | None = None,
    title: str | None = None,
    warehouse: Location = None,
) -> alt.LayerChart:
    """Return a chart with a cell for each head of a stored model, coloured by a measure of `head_measures`.

    It is of the last checkpoint that has the measure, unless you name one. If several probes have it, name
    the `probe`.
    """
    with _reading(warehouse) as (reader, stored):
        if model not in stored:
            raise EigenhouseError(f"There is no model {model!r}. {suggest(str(model), stored)}")
        if not (rows := reader.rows(_HEADS.format(literal(model), literal(measure)))):
            raise _no_such(reader, "head_measures", [model], measure)
        (declared,) = reader.rows(f"from measures where measure = {literal(measure)}")
    rows = _only(_only(rows, "probe", probe), "checkpoint", checkpoint, default_to_last=True)
    layers, heads = (range(max(max(r[f"n_{n}s"] or 0, r[n] + 1) for r in rows)) for n in ("layer", "head"))
    x = alt.X("layer:O", title="Layer", axis=alt.Axis(labelOverlap=True))
    y = alt.Y("head:O", title="Head", axis=alt.Axis(labelOverlap=True))
    dashes = values([{"layer": layer, "head": head} for layer in layers for head in heads])
    cells = values([row for row in rows if row["value"] is not None]).mark_rect(stroke="white")
    tips = tooltips(layer="Layer", head="Head", value="Value:.3~g", se="Standard error:.2~g")
    chart = alt.layer(
        dashes.mark_text(text="–", color=FAINT).encode(x=x, y=y),
        cells.encode(x=x, y=y, color=SCALES[_scale(declared, rows)].colour(), tooltip=tips),
    )
    where = " · ".join(filter(None, [model, rows[0]["checkpoint"], rows[0]["probe"]]))
    return finished(chart.add_params(alt.param("full_width", WIDTH)), title or declared["label"], where)


def render_curve(
    model: str | Sequence[str],
    measure: str,
    *,
    probe: str | None = None,
    title: str | None = None,
    warehouse: Location = None,
) -> alt.LayerChart:
    """Return a chart of a measure over training, with a line for each model and each way to combine it.

    `model` is a name or a glob, or several. `measure` is a name in `measures` or in `curves`, which includes
    the columns of your logs. Name the `probe` if several have it.
    """
    with _reading(warehouse) as (reader, stored):
        models = choose(model, stored, "There is no model {}.")
        declared = reader.rows(f"from measures where measure = {literal(measure)}")
        names = [measure, *(name for one in declared for name in one["curve_names"])]
        if not (rows := reader.rows(_CURVES.format(literal(models), literal(names)))):
            raise _no_such(reader, "curves", models, measure)
    rows = _only(rows, "probe", probe)
    parts = [part for part in ("model", "label", "matrix", "source") if len({row[part] for row in rows}) > 1]
    for row in rows:
        row["line"] = ", ".join(row[part] for part in parts if row[part])
    runs = (
        {r["ordinal"]: Checkpoint("", r["phase"], r["step"]) for r in rows if r["model"] == m} for m in models
    )
    has_steps = all("linear" in spacings(list(run.values())) for run in runs if len(run) > 1)
    has_steps &= all(row["step"] is not None for row in rows)
    is_log = bool(declared) and _scale(declared[0], rows) == "log"
    label = declared[0]["label"] if declared else rows[0]["label"]
    x = alt.X("step:Q", title="Step") if has_steps else alt.X("ordinal:Q", title="Checkpoint number")
    chart = values(rows).encode(
        x=x.axis(tickMinStep=1, tickCount=8),
        y=value_y("value", log=is_log, title="Value"),
        color=alt.Color(
            "line:N", title=None, scale={"range": SERIES}, legend={"columns": 2} if parts else None
        ),
        tooltip=tooltips(model="Model", checkpoint="Checkpoint", label="Measure", value="Value:.4~g"),
    )
    where = " · ".join(filter(None, ["" if "model" in parts else rows[0]["model"], rows[0]["probe"]]))
    shown = label if "label" in parts else rows[0]["label"]
    return finished(alt.layer(chart.mark_line(), chart.mark_circle(opacity=1)), title or shown, where)


@contextmanager
def _reading(warehouse: Location) -> Iterator[tuple[Reader, list[str]]]:
    """Yield a reader of the warehouse, and the names of its models."""
    store = readable(warehouse)
    with closing(Reader(store, read_snapshot(store))) as reader:
        reader.warn()
        yield reader, reader.distinct("select model from checkpoints", "model")


def _scale(declared: Row, rows: list[Row]) -> str:
    """A log scale needs every value to be over 0."""
    is_positive = all(row["value"] is None or row["value"] > 0 for row in rows)
    return "plain" if declared["scale"] == "log" and not is_positive else str(declared["scale"])


def _no_such(reader: Reader, view: str, models: list[str], measure: str) -> EigenhouseError:
    known = reader.distinct(f"select distinct measure from {view} where {one_of('model', models)}", "measure")
    return EigenhouseError(
        f"{view} has no measure {measure!r} of {', '.join(models)}. {suggest(measure, known)}"
    )


def _only(rows: list[Row], key: str, wanted: str | None, *, default_to_last: bool = False) -> list[Row]:
    """Return the rows of one probe or checkpoint. A log, or a measure of weights, holds for any probe."""
    found = list(dict.fromkeys(row[key] for row in rows if row[key] is not None))
    if not found:
        return rows
    if wanted is None and found[1:] and not default_to_last:
        raise EigenhouseError(
            f"That measure is stored for several. Choose one as `{key}`: {', '.join(found)}."
        )
    if wanted is not None and wanted not in found:
        raise EigenhouseError(
            f"That measure is not stored for the {key} {wanted!r}. {suggest(wanted, found)}"
        )
    return [row for row in rows if row[key] in (None, wanted or found[-1])]
