"""The path of a run through weight space, and the order of its transitions."""

import functools

import altair as alt

from eigenhouse.reports.charts.common import axis_title, finish, order_by, rows, tooltips
from eigenhouse.reports.charts.keys import FILLED, OPEN, colour_by, legend, marks_key
from eigenhouse.reports.charts.palette import BLUE, INK, MUTED
from eigenhouse.reports.layout.parts import Spec

_ONE_WAY = 0.5  # the `net_share` of a curve whose half step means something


@functools.cache
def path() -> Spec:
    """Draw `pc1` and `pc2` in training order, and the walk's behind them. The control `shares` names them."""
    curves = ["This run", "Random walk"]
    both = rows().transform_calculate(curve=str(curves)).transform_flatten(["curve"])
    is_run = f"datum.curve == '{curves[0]}'"
    both = both.transform_calculate(
        x=f"{is_run} ? datum.pc1 : datum.walk_pc1", y=f"{is_run} ? datum.pc2 : datum.walk_pc2"
    ).encode(
        x=alt.X("x:Q", title=None, scale=alt.Scale(padding=24, nice=False), axis={"tickCount": 6}),
        y=alt.Y("y:Q", title=None, scale={"padding": 24}, axis={"minExtent": 36}),
    )
    key = legend(110, symbolType="stroke")
    lines = both.mark_line().encode(
        order=alt.Order("ordinal:Q"),
        color=colour_by("curve", dict(zip(curves, (BLUE, MUTED), strict=True)), key),
        strokeDash=alt.StrokeDash("curve:N", title=None, legend=key).scale(
            domain=curves, range=[[1, 0], [3, 4]]
        ),
    )
    run = both.transform_filter(is_run)
    dots = run.mark_circle(size=34, opacity=1, color=BLUE).encode(
        tooltip=tooltips(checkpoint="Checkpoint", pc1="Component 1:.3~g", pc2="Component 2:.3~g")
    )
    ends = (
        run.transform_joinaggregate(first="min(ordinal)", last="max(ordinal)")
        .transform_filter("datum.ordinal == datum.first || datum.ordinal == datum.last")
        .transform_calculate(end="datum.ordinal == datum.first ? 'First' : 'Last'")
        .mark_text(dy=14)
        .encode(text=alt.Text("end:N"))
    )
    across = axis_title("split(replace(shares[0], ' (', '|('), '|')", "x")
    up = axis_title("split(replace(shares[1], ' (', '|('), '|')", "y", 64)
    return finish(lines, dots, ends, across, up, height=260, follows=["shares"])


@functools.cache
def transitions() -> Spec:
    """Draw a row for each curve, and a column for each step at which one is halfway, in order."""
    chart = rows().transform_window(place="row_number()")
    chart = chart.transform_calculate(
        when="isValid(datum.half_step) ? (isValid(datum.phase) ? datum.phase + ' ' : '')"
        " + format(datum.half_step, ',d') : datum.half_checkpoint",
    )
    order = order_by("place")
    chart = chart.encode(
        x=alt.X("when:N", title="Halfway at step", sort=order, axis={"labelAngle": -40, "grid": True}),
        y=alt.Y("curve:N", title=None, sort=order, axis={"labelColor": INK, "grid": True}),
        tooltip=tooltips(
            curve="Curve",
            when="Halfway at",
            previous_step="Point before",
            first_value="First value:.4~g",
            last_value="Last value:.4~g",
        ),
    )
    fill = {"expr": f"datum.net_share < {_ONE_WAY} ? 'white' : '{INK}'"}
    dots = chart.mark_point(size=60, opacity=1, color=INK, fill=fill).properties(name="dots")
    key = marks_key({"Goes one way": FILLED, "Turns back": OPEN})
    return finish(dots, key, rows_by=("curve", 19))
