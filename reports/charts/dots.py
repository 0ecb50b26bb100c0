"""A few named rows, each with two numbers to set against each other. And two sides on shared axes."""

import functools

import altair as alt

from eigenhouse.reports.charts.common import (
    AXIS_ROOM,
    SHORT_NUMBER,
    axis_title,
    finish,
    order_by,
    rows,
    tooltips,
    zero_line,
)
from eigenhouse.reports.charts.keys import BAND, BAR, FILLED, OPEN, UNDER_TITLE, colour_by, marks_key
from eigenhouse.reports.charts.palette import FAINT, INK, RULE, VERMILION
from eigenhouse.reports.layout.parts import Spec

_ROW, _LABEL_ROOM = 22, 170
Dot = tuple[str, str]  # a column of numbers, and what the key calls it


@functools.cache
def dot_rows(
    title: str,
    *dots: Dot,
    follows: tuple[str, ...] = (),
    error: str = "",
    spread: str = "",
    zero: bool = True,
) -> Spec:
    """Return a row for each `label`, in the query's order. `title` is an expression for the axis's title.

    The first of the `dots` is filled, and has its standard error in the column `error`. A second is open.
    `spread` says what `low` to `high` is.
    """
    meanings = dict(dots)
    filled, *hollow = meanings
    tips = {column: f"{meaning}:.4~g" for column, meaning in dots}
    chart = rows().transform_window(place="row_number()")
    chart = chart.encode(
        y=alt.Y("label:N", title=None, sort=order_by("place"), axis={"labelColor": INK, "grid": True}),
        tooltip=tooltips(label="Row", **tips),
    )
    axis = alt.Axis(labelExpr=SHORT_NUMBER, tickCount={"expr": "clamp(full_width / 130, 2, 6)"})

    def x(column: str) -> alt.X:
        return alt.X(f"{column}:Q", title=None, scale={"zero": zero, "padding": 8}, axis=axis)

    key = dict(zip(meanings.values(), (FILLED, OPEN), strict=False))
    layers = [zero_line("x")] if zero else []
    if spread:
        key[spread] = BAND
        layers.append(chart.mark_bar(color=RULE, height=12).encode(x=x("low"), x2=alt.X2("high:Q")))
    if error:
        key["± 1 standard error"] = BAR
        value, se = f"datum.{filled}", f"datum.{error}"
        bars = chart.transform_filter(f"isValid({se})")
        bars = bars.transform_calculate(less=f"{value} - {se}", more=f"{value} + {se}")
        layers.append(bars.mark_rule(color=INK).encode(x=x("less"), x2=alt.X2("more:Q")))
    if hollow:
        rings = chart.mark_point(size=60, color=INK, fill="white", strokeWidth=1.2, opacity=1)
        layers.append(rings.encode(x=x(hollow[0])))
    layers += [
        chart.mark_circle(size=50, color=INK, opacity=1).encode(x=x(filled)).properties(name="dots"),
        axis_title(title, "x"),
        marks_key(key, UNDER_TITLE, indent=_LABEL_ROOM),
    ]
    return finish(*layers, follows=follows, max_width=900, rows_by=("label", _ROW))


@functools.cache
def both_values() -> Spec:
    """Return each head's `value_b` against its `value_a`. The control `measure_label` names the measure."""
    scale = alt.Scale(zero=False, nice=False, padding=10)
    axis = {"labelExpr": SHORT_NUMBER, "tickCount": 5}
    # The diagonal spans both sides' values, which gives the two axes one range.
    ends = rows().transform_fold(["value_a", "value_b"])
    ends = ends.transform_aggregate(low="min(value)", high="max(value)")
    diagonal = ends.transform_fold(["low", "high"]).mark_line(color=FAINT, strokeWidth=1)
    verdicts = {"Differs beyond noise": VERMILION, "Within noise": INK, "Not tested": FAINT}
    differs, within, untested = verdicts
    chart = rows().transform_calculate(
        verdict=f"!isValid(datum.q_value) ? '{untested}' : datum.q_value < 0.05 ? '{differs}' : '{within}'"
    )
    key = alt.Legend(symbolOpacity=1, columns={"expr": "full_width < 420 ? 2 : 3"})
    dots = chart.mark_circle(size=40, opacity=0.8).encode(
        x=alt.X("value_a:Q", title=None, scale=scale, axis=axis),
        y=alt.Y("value_b:Q", title=None, scale=scale, axis=axis | {"minExtent": AXIS_ROOM}),
        color=colour_by("verdict", verdicts, key),
        tooltip=tooltips(
            layer="Layer", head="Head", value_a="A:.4~g", value_b="B:.4~g", q_value="q-value:.2~g"
        ),
    )
    diagonal = diagonal.encode(x=alt.X("value:Q", title=None), y=alt.Y("value:Q", title=None))
    titles = axis_title("measure_label + ' in A'", "x"), axis_title("measure_label + ' in B'", "y")
    layers = diagonal, dots.properties(name="dots"), *titles
    return finish(*layers, height=320, follows=["measure_label"], max_width=440)
