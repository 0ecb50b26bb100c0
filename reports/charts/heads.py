"""Charts of single heads."""

import functools
from collections.abc import Sequence

import altair as alt

from eigenhouse.reports.charts.common import (
    AnyChart,
    by_side,
    caption,
    component_x,
    cursor,
    finish,
    order_by,
    plain,
    rows,
    sized,
    tooltips,
    values,
    zero_line,
)
from eigenhouse.reports.charts.keys import (
    BAR,
    DASH,
    FILLED,
    OPEN,
    Measure,
    colour_by,
    head_type_colour,
    marks_key,
    side_colour,
)
from eigenhouse.reports.charts.palette import BLUE, FAINT, INK, RULE, matrix_colours
from eigenhouse.reports.layout.parts import Spec

_CORRELATION = alt.Y("r:Q", title="Correlation with position", scale=alt.Scale(domain=[-1, 1]))
_SIDE_OF_KIND = "datum.kind == 'q' ? 'Queries' : 'Keys'"
_SIDES = alt.Scale(domain=["Queries", "Keys"], paddingOuter=0.9)


def portrait_axes(colour: alt.Color, *, brief: bool = False) -> AnyChart:
    """Return each head's `r_q` against its `r_k`. The grid lines are the borders between head types."""
    # The sign rule makes r_q positive, unless it is within 0.05 of zero.
    x = alt.X("r_q:Q", title="r_q" if brief else "r_q (queries)").scale(domain=[-0.05, 1], nice=False)
    y = alt.Y("r_k:Q", title="r_k" if brief else "r_k (keys)").scale(domain=[-1, 1])
    return alt.Chart().encode(
        x=x.axis(values=[0, 0.3, 0.7, 1], grid=True, format="~g"),
        y=y.axis(values=[-1, -0.7, -0.3, 0, 0.3, 0.7, 1], tickCount=7, format="~g"),
        color=colour,
        tooltip=tooltips(layer="Layer", head="Head", r_q="r_q:.3f", r_k="r_k:.3f", head_type="Type"),
    )


@functools.cache
def portrait() -> Spec:
    marks = portrait_axes(head_type_colour()).mark_circle(size=50, opacity=0.9, stroke=INK, strokeWidth=0.4)
    return finish(marks.properties(data=alt.NamedData("rows")), height=280, max_width=700)


@functools.lru_cache(maxsize=64)
def head_map(
    measure: Measure | None, n_layers: int, n_heads: int, marked: str = "", rows_are: str = "Head"
) -> Spec:
    """Return a cell for each head, coloured by `measure` or else by type.

    Heads in the dataset `marked` get a dot. If that has a meaning, it is in the key; otherwise the dots, like
    the chosen head's outline, are not printed.
    """
    height = n_heads * max(12, min(28, 280 // n_heads))
    spec = _head_cells(measure, marked, rows_are) | {"height": height}
    return sized(spec, "layer", "head", grid=[n_layers, n_heads], max_width=max(420, 50 + 70 * n_layers))


@functools.cache
def _head_cells(measure: Measure | None, marked: str, rows_are: str) -> Spec:
    axis = alt.Axis(labelOverlap=True)
    x = alt.X("layer:O", title="Layer", scale=alt.Scale(domain={"expr": "sequence(grid[0])"}), axis=axis)
    y = alt.Y("head:O", title=rows_are, scale=alt.Scale(domain={"expr": "sequence(grid[1])"}), axis=axis)
    shown = {"head_type": "Type"} if measure is None else {measure.column: "Value:.3~g"}
    every = values([{}]).transform_calculate(layer="sequence(grid[0])", head="sequence(grid[1])")
    cells = rows().mark_rect(stroke="white", strokeWidth={"expr": "min(1, width / grid[0] / 12)"})
    chosen = cursor().transform_calculate(layer="layer", head="head").transform_filter("isValid(datum.layer)")
    dots = rows("marked").transform_filter("true" if marked else "!on_paper")
    layers = alt.layer(
        every.transform_flatten(["layer"]).transform_flatten(["head"]).mark_text(text="–", color=FAINT),
        cells.encode(
            color=head_type_colour() if measure is None else measure.colour(),
            tooltip=tooltips(layer="Layer", head=rows_are, **shown),
        ).properties(name="cells"),
        dots.mark_circle(size=24, color="white", stroke=INK, strokeWidth=0.8, opacity=1),
        chosen.mark_rect(filled=False, stroke="white", strokeWidth=5),
        chosen.mark_rect(filled=False, stroke=INK, strokeWidth=2.5),
    )
    key = [marks_key({marked: OPEN})] if marked else []
    return plain(layers.encode(x=x, y=y), *key)


def of_chosen_head(*layers: AnyChart, height: int | None = 220, follows: Sequence[str] = ()) -> Spec:
    """Return a chart under a title that names the chosen head."""
    spec = finish(*layers, height=height, follows=["layer", "head", *follows])
    return spec | caption("'Layer ' + layer + ', head ' + head")


def _by_component(chart: AnyChart, **tips: str) -> AnyChart:
    return chart.encode(
        x=component_x(),
        xOffset=alt.XOffset("side:N", scale=_SIDES),
        color=side_colour(),
        tooltip=tooltips(pc="Component", side="Side", **tips),
    )


def _with_error_bars(chart: AnyChart) -> Spec:
    chart = _by_component(
        chart, r="r:.3f", se="Standard error:.3f", explained_variance="Variance:.1%", eigengap="Eigengap:.2f"
    )
    bars = chart.transform_filter("isValid(datum.se)").transform_calculate(
        low="datum.r - datum.se", high="datum.r + datum.se"
    )
    dots = chart.encode(y=_CORRELATION)
    return of_chosen_head(
        zero_line(),
        bars.mark_rule(strokeWidth=1.5, clip=True).encode(y=alt.Y("low:Q"), y2=alt.Y2("high:Q")),
        dots.transform_filter("!datum.barely_identified").mark_circle(size=42, opacity=1),
        dots.transform_filter("datum.barely_identified").mark_point(size=42, strokeWidth=1.2, opacity=1),
        marks_key({"Identified": FILLED, "Barely identified": OPEN, "± 1 standard error": BAR}),
    )


@functools.cache
def joint_components() -> Spec:
    return _with_error_bars(by_side(rows(), r=("r_q", "r_k"), se=("r_q_se", "r_k_se")))


@functools.cache
def own_components() -> Spec:
    chart = rows().transform_calculate(
        side=_SIDE_OF_KIND,
        pc="datum.pca_dim",
        r="datum.correlation",
        se="datum.correlation_se",
        explained_variance="datum.explained_variance_ratio",
    )
    return _with_error_bars(chart)


@functools.cache
def control() -> Spec:
    chart = by_side(rows(), r=("r_q", "r_k"), control=("rope_only_r_q", "rope_only_r_k"))
    chart = _by_component(chart, r="Measured:.3f", control="RoPE only:.3f")
    return of_chosen_head(
        zero_line(),
        chart.mark_rule(opacity=0.5).encode(y=_CORRELATION, y2=alt.Y2("control:Q")),
        chart.mark_point(shape="stroke", size=140, strokeWidth=2, opacity=1).encode(y=alt.Y("control:Q")),
        chart.mark_circle(size=42, opacity=1).encode(y=_CORRELATION),
        marks_key({"Measured": FILLED, "RoPE only": DASH}),
    )


@functools.cache
def attention_by_distance() -> Spec:
    span = "datum.min_distance + (datum.max_distance > datum.min_distance ? '–' + datum.max_distance : '')"
    chart = rows().transform_calculate(
        span=f"isValid(datum.min_distance) ? {span} : 'First token'",
        place="isValid(datum.min_distance) ? datum.min_distance : MAX_VALUE",
    )
    bars = chart.mark_bar(color={"expr": f"isValid(datum.min_distance) ? '{BLUE}' : '{FAINT}'"}).encode(
        x=alt.X("span:N", title="Distance in tokens", sort=order_by("place")).axis(labelAngle=-40),
        y=alt.Y("mass:Q", title="Share of attention", axis=alt.Axis(format="%")),
        tooltip=tooltips(span="Distance", mass="Share:.1%"),
    )
    return of_chosen_head(bars.properties(name="bars"), height=190)


@functools.cache
def plasticity() -> Spec:
    x = alt.X("middle:Q", title="Place of the queries in the context", scale={"domain": [0, 1]})
    chart = rows().transform_calculate(middle="datum.bucket / 10 + 0.05")
    chart = chart.encode(
        x=x.axis(format="%", tickCount=5),
        y=alt.Y("plasticity:Q", title="Plasticity", scale={"domain": {"unionWith": [0, 1]}}),
        tooltip=tooltips(bucket="Tenth of the context", plasticity="Plasticity:.3f"),
    )
    dots = chart.mark_circle(color=BLUE, opacity=1).encode(y=alt.Y("plasticity:Q"))
    return of_chosen_head(chart.mark_line(color=BLUE), dots)


@functools.cache
def spectra() -> Spec:
    chart = rows().encode(
        x=alt.X("rank:Q", title="Rank").scale(nice=False, zero=False).axis(tickMinStep=1, tickCount=6),
        y=alt.Y("singular_value:Q", title="Singular value"),
        color=colour_by("matrix", matrix_colours(["W_Q", "W_K", "W_V", "W_O"]), alt.Legend(symbolOpacity=1)),
        tooltip=tooltips(
            matrix="Matrix",
            rank="Rank",
            singular_value="Value:.4~g",
            participation_ratio="Participation ratio:.2f",
        ),
    )
    return of_chosen_head(chart.mark_line(), chart.mark_circle(size=80, opacity=0))


@functools.cache
def projections(across: int, up: int) -> Spec:
    chart = rows().transform_calculate(side=_SIDE_OF_KIND)
    free = alt.Scale(zero=False, padding=8, nice=False)
    colour = Measure("position", "Position", "viridis", None).colour()
    chart = chart.mark_point(filled=True, size=42, opacity=0.85).encode(
        x=alt.X(f"pc{across}:Q", title=f"PC{across}", scale=free, axis=alt.Axis(tickCount=6)),
        y=alt.Y(f"pc{up}:Q", title=f"PC{up}", scale=free, axis=alt.Axis(grid=False)),
        color=colour.legend(gradientLength=110, titleOrient="left", tickCount=3),
        shape=alt.Shape("side:N", title=None).scale(domain=["Queries", "Keys"], range=["circle", "cross"]),
        tooltip=tooltips(
            side="Side", position="Position", **{f"pc{pc}": f"PC{pc}:.3f" for pc in (across, up)}
        ),
    )
    return of_chosen_head(chart.properties(view=alt.ViewBackground(stroke=RULE)), height=320)
