"""Charts of single heads."""

import functools

import altair as alt

from eigenhouse.reports.charts.common import (
    AnyChart,
    Measure,
    by_side,
    caption,
    colour_by,
    cursor,
    finish,
    head_type_colour,
    rows,
    side_colour,
    sized,
    tooltips,
    values,
    zero_line,
)
from eigenhouse.reports.charts.palette import FAINT, INK, RULE, matrix_colours
from eigenhouse.reports.parts import Spec

_HEIGHT = 220
_CORRELATION = alt.Y("r:Q", title="Correlation with position", scale=alt.Scale(domain=[-1, 1]))
_SIDES = alt.Scale(domain=["Queries", "Keys"], paddingOuter=0.9)


def portrait_layers(colour: alt.Color, *, size: int, brief: bool = False) -> AnyChart:
    """Return each head's `r_q` against its `r_k`. The grid lines are the borders between head types."""
    # The sign rule makes r_q positive, unless it is within 0.05 of zero.
    x = alt.X(
        "r_q:Q", title="r_q" if brief else "r_q (queries)", scale=alt.Scale(domain=[-0.05, 1], nice=False)
    )
    y = alt.Y("r_k:Q", title="r_k" if brief else "r_k (keys)", scale=alt.Scale(domain=[-1, 1]))
    return (
        alt.Chart()
        .mark_circle(size=size, opacity=0.6 if brief else 0.85)
        .encode(
            x=x.axis(values=[0, 0.3, 0.7, 1], grid=True, format="~g"),
            y=y.axis(values=[-1, -0.7, -0.3, 0, 0.3, 0.7, 1], tickCount=7, format="~g"),
            color=colour,
            tooltip=tooltips(layer="Layer", head="Head", r_q="r_q:.3f", r_k="r_k:.3f", head_type="Type"),
        )
    )


@functools.cache
def portrait() -> Spec:
    marks = portrait_layers(head_type_colour(), size=50).mark_circle(
        size=50, opacity=0.9, stroke=INK, strokeWidth=0.4
    )
    return finish(marks.properties(data=alt.NamedData("rows"), height=280), max_width=700)


def head_map(n_layers: int, n_heads: int, measure: Measure | None) -> Spec:
    """Return a cell for each head, coloured by `measure` or else by type, with the chosen one outlined."""
    return sized(
        _any_head_map(measure) | {"height": n_heads * max(12, min(28, 280 // n_heads))},
        "layer",
        "head",
        min_width=max(260, 50 + 10 * n_layers),
        max_width=max(420, 50 + 70 * n_layers),
        layers=list(range(n_layers)),
        heads=list(range(n_heads)),
    )


@functools.cache
def _any_head_map(measure: Measure | None) -> Spec:
    axis = alt.Axis(labelOverlap=True)
    x = alt.X("layer:O", title="Layer", scale=alt.Scale(domain={"expr": "layers"}), axis=axis)
    y = alt.Y("head:O", title="Head", scale=alt.Scale(domain={"expr": "heads"}), axis=axis)
    column = "head_type" if measure is None else measure.column
    shown = {"head_type": "Type"} if measure is None else {column: f"{measure.title}:.3f"}
    grid = values([{}]).transform_calculate(layer="layers", head="heads")
    cells = rows().transform_filter(f"isValid(datum.{column})").mark_rect(stroke="white", cursor="pointer")
    chosen = cursor().transform_calculate(layer="layer", head="head")
    chart = alt.layer(
        grid.transform_flatten(["layer"]).transform_flatten(["head"]).mark_text(text="–", color=FAINT),
        cells.encode(
            color=head_type_colour() if measure is None else measure.colour(),
            tooltip=tooltips(layer="Layer", head="Head", **shown),
        ).properties(name="cells"),
        rows("sampled")
        .transform_filter("!on_paper")
        .mark_circle(size=30, color="white", stroke=INK, strokeWidth=0.8, opacity=1, cursor="pointer"),
        chosen.mark_rect(filled=False, stroke="white", strokeWidth=5),
        chosen.mark_rect(filled=False, stroke=INK, strokeWidth=2.5),
    )
    spec: Spec = chart.encode(x=x, y=y).to_dict(validate=False)
    return spec


def _of_chosen_head(chart: AnyChart) -> Spec:
    return finish(chart.properties(title=caption("'Layer ' + layer + ', head ' + head")), "layer", "head")


def _by_component(chart: AnyChart, **tips: str) -> AnyChart:
    return chart.encode(
        x=alt.X("pc:O", title="Component", axis=alt.Axis(labelExpr="'PC' + datum.value", labelOverlap=True)),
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
    layers = alt.layer(
        zero_line(),
        bars.mark_rule(strokeWidth=1.5, clip=True).encode(y="low:Q", y2="high:Q"),
        dots.transform_filter("!datum.barely_identified").mark_circle(size=42, opacity=1),
        dots.transform_filter("datum.barely_identified").mark_point(size=42, strokeWidth=1.2, opacity=1),
    )
    return _of_chosen_head(layers.properties(height=_HEIGHT))


@functools.cache
def joint_components() -> Spec:
    return _with_error_bars(by_side(rows(), r=("r_q", "r_k"), se=("r_q_se", "r_k_se")))


@functools.cache
def own_components() -> Spec:
    return _with_error_bars(
        rows().transform_calculate(
            side="datum.kind == 'q' ? 'Queries' : 'Keys'",
            pc="datum.pca_dim",
            r="datum.correlation",
            se="datum.correlation_se",
            explained_variance="datum.explained_variance_ratio",
        )
    )


@functools.cache
def control() -> Spec:
    chart = by_side(rows(), r=("r_q", "r_k"), control=("rope_only_r_q", "rope_only_r_k"))
    chart = _by_component(chart, r="Measured:.3f", control="RoPE only:.3f")
    layers = alt.layer(
        zero_line(),
        chart.mark_rule(opacity=0.5).encode(y=_CORRELATION, y2="control:Q"),
        chart.mark_point(shape="stroke", size=140, strokeWidth=2, opacity=1).encode(y="control:Q"),
        chart.mark_circle(size=42, opacity=1).encode(y=_CORRELATION),
    )
    return _of_chosen_head(layers.properties(height=_HEIGHT))


@functools.cache
def spectra() -> Spec:
    chart = rows().encode(
        x=alt.X(
            "rank:Q",
            title="Rank",
            scale=alt.Scale(nice=False, zero=False),
            axis=alt.Axis(tickMinStep=1, tickCount=6),
        ),
        y=alt.Y("singular_value:Q", title="Singular value"),
        color=colour_by("matrix", matrix_colours(["W_Q", "W_K", "W_V", "W_O"]), alt.Legend(symbolOpacity=1)),
        tooltip=tooltips(
            matrix="Matrix",
            rank="Rank",
            singular_value="Value:.4~g",
            participation_ratio="Participation ratio:.2f",
        ),
    )
    return _of_chosen_head(
        alt.layer(chart.mark_line(), chart.mark_circle(size=80, opacity=0)).properties(height=_HEIGHT)
    )


@functools.cache
def projections(across: int, up: int) -> Spec:
    chart = rows().transform_calculate(side="datum.kind == 'q' ? 'Queries' : 'Keys'")
    free = alt.Scale(zero=False, padding=8, nice=False)
    chart = chart.mark_point(filled=True, size=42, opacity=0.85).encode(
        x=alt.X(f"pc{across}:Q", title=f"PC{across}", scale=free, axis=alt.Axis(tickCount=6)),
        y=alt.Y(f"pc{up}:Q", title=f"PC{up}", scale=free, axis=alt.Axis(grid=False)),
        color=Measure("position", "Position", "viridis", None)
        .colour()
        .legend(gradientLength=110, titleOrient="left", tickCount=3),
        shape=alt.Shape(
            "side:N", title=None, scale=alt.Scale(domain=["Queries", "Keys"], range=["circle", "cross"])
        ),
        tooltip=tooltips(
            side="Side", position="Position", **{f"pc{pc}": f"PC{pc}:.3f" for pc in (across, up)}
        ),
    )
    return _of_chosen_head(chart.properties(height=320, view=alt.ViewBackground(stroke=RULE)))
