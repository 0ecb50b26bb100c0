"""Charts of a run over its checkpoints."""

import functools
import json

import altair as alt

from eigenhouse.reports.charts.common import axis_title, tooltips, value_y, zero_line
from eigenhouse.reports.charts.keys import (
    BAND,
    DASH,
    UNDER_TITLE,
    Measure,
    colour_by,
    legend,
    marks_key,
    stacked_by_type,
)
from eigenhouse.reports.charts.palette import BLUE, SERIES, VERMILION
from eigenhouse.reports.charts.timeline import TIME, TimeAxis
from eigenhouse.reports.layout.parts import Spec

_COLUMNS = TimeAxis("columns")


@functools.cache
def lines(title: str, *series: tuple[str, str], from_zero: bool = False, log: bool = False) -> Spec:
    """Return a line for each column, under its label."""
    labels = dict(series)
    chart = TIME.rows().transform_fold(list(labels), as_=["column", "shown"])
    chart = chart.transform_calculate(line=f"{json.dumps(labels)}[datum.column]")
    if log:
        chart = chart.transform_calculate(shown="datum.shown > 0 ? datum.shown : null")
    key = legend(7 * max(map(len, labels.values())) + 25, symbolOpacity=1) if series[1:] else None
    chart = chart.encode(
        x=TIME.x(),
        y=value_y("shown", log=log, title=title),
        color=colour_by("line", dict(zip(labels.values(), SERIES, strict=False)), key),
        tooltip=tooltips(checkpoint="Checkpoint", line="Measure", shown="Value:.4~g"),
    )
    return TIME.finish(*[zero_line()] * from_zero, chart.mark_line(), TIME.dots(chart))


@functools.cache
def chosen_measure(*, log: bool) -> Spec:
    """Return a line for each way to combine a measure, which the control `measure_label` names."""
    chart = TIME.rows().encode(
        x=TIME.x(),
        y=value_y("value", log=log),
        color=alt.Color("label:N", title=None, scale={"range": SERIES}, legend=legend(190, symbolOpacity=1)),
        tooltip=tooltips(checkpoint="Checkpoint", label="Measure", value="Value:.4~g"),
    )
    title = axis_title("measure_label" + " + ' (log)'" * log, "y")
    line = chart.mark_line().properties(name="lines")
    return TIME.finish(line, TIME.dots(chart), title, follows=["measure_label"])


@functools.cache
def variance() -> Spec:
    mean, sd = "datum.mean_explained_variance", "datum.sd_explained_variance"
    y = alt.Y("mean_explained_variance:Q", title="PC0 explained variance", axis=alt.Axis(format="%"))
    chart = TIME.rows().encode(x=TIME.x())
    band = chart.transform_calculate(
        low=f"isValid({sd}) ? {mean} - {sd} : null", high=f"isValid({sd}) ? {mean} + {sd} : null"
    )
    tips = tooltips(
        checkpoint="Checkpoint",
        mean_explained_variance="Mean:.1%",
        sd_explained_variance="Standard deviation:.1%",
        n_heads="Heads",
    )
    chart = chart.encode(y=y, tooltip=tips)
    return TIME.finish(
        band.mark_area(color=BLUE, opacity=0.16).encode(y=alt.Y("low:Q"), y2=alt.Y2("high:Q")),
        chart.mark_line(color=BLUE),
        TIME.dots(chart, color=BLUE),
        marks_key({"Mean over heads": DASH, "± 1 standard deviation": BAND}, UNDER_TITLE),
    )


@functools.cache
def head_types() -> Spec:
    share = alt.Y("share:Q", title="Share of heads", stack="zero").axis(format="%").scale(domain=[0, 1])
    chart = stacked_by_type(TIME.rows()).encode(x=TIME.x(), y=share)
    tips = tooltips(checkpoint="Checkpoint", head_type="Type", n_heads="Heads", share="Share:.1%")
    targets = chart.mark_bar(opacity=0, size={"expr": "width / length(timeline.places)"}, clip=True)
    return TIME.finish(chart.mark_area(), TIME.frame()[0], targets.encode(tooltip=tips))


@functools.cache
def layer_heatmap(measure: Measure) -> Spec:
    """Each checkpoint is a column of cells, on the evenly spaced timeline of the control `columns`."""
    cells = _COLUMNS.rows().transform_filter(f"isValid(datum.{measure.column})")
    # Neighbours overlap a little, or hairlines would show between narrow columns.
    cells = cells.transform_calculate(end="datum.x + (columns.isSparse ? 0.48 : 0.7)", x="datum.x - 0.48")
    y = alt.Y("layer:O", title="Layer", sort="descending", axis=alt.Axis(labelOverlap=True))
    cells = cells.mark_rect(clip=True).encode(
        x=_COLUMNS.x(),
        x2=alt.X2("end:Q"),
        y=y,
        color=measure.colour(),
        tooltip=tooltips(checkpoint="Checkpoint", layer="Layer", value="Value:.4~g"),
    )
    crosses = _COLUMNS.rows("incidents").mark_point(
        shape="cross", angle=45, size=70, fill=VERMILION, stroke="white", strokeWidth=0.8, opacity=1
    )
    crosses = crosses.encode(
        x=_COLUMNS.x(), y=y, tooltip=tooltips(kind="Incident", measure="Curve", layer="Layer", step="Step:,d")
    )
    return _COLUMNS.finish(
        cells.properties(name="cells"), _COLUMNS.frame()[0], crosses.properties(name="crosses")
    )
