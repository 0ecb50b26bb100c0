"""Charts of weight spectra, for the report and for notebooks."""

import functools
import json
from collections.abc import Sequence
from typing import Any, NamedTuple

import altair as alt

from eigenhouse.reports.charts.common import (
    AnyChart,
    caption,
    colour_by,
    cursor,
    finish,
    legend,
    rows,
    tooltips,
)
from eigenhouse.reports.charts.palette import INK, MUTED, SERIES, is_common, matrix_colours
from eigenhouse.reports.charts.timeline import Timeline
from eigenhouse.reports.charts.training import dotted_line
from eigenhouse.reports.parts import Spec

HEIGHT = 250
_STRIP_HEIGHT = 90
_AXIS_ROOM = 36  # so that the titles of stacked axes line up
_MOST_LEGEND_ENTRIES = 24
_TICKED = {"expr": "matrices"}  # a legend lists only these
_CHOSEN = (
    "group == 'embedding' ? 'Embeddings' : 'Layer ' + layer"
    " + (head !== 'mean' ? ', head ' + head : group == 'mlp' || group == 'other' ? '' : ', mean over heads')"
)
_SHORT_LABEL = "datum.label && format(datum.value, datum.value && abs(datum.value) < 0.001 ? '~e' : ',~g')"


class Strip(NamedTuple):
    """Metadata under a trajectory: the dataset with its `measure` and `value`, and how to draw them."""

    dataset: str
    title: str
    log: bool = False


def matrix_lines(chart: AnyChart, matrices: Sequence[str], **key: Any) -> AnyChart:
    """Draw `participation_ratio` upwards, in a colour for each matrix."""
    key |= {
        "symbolType": "stroke",
        "symbolStrokeWidth": 3,
        "symbolOpacity": 1,
        "symbolLimit": _MOST_LEGEND_ENTRIES,
    }
    room = min(7 * max(map(len, matrices)), 160) + 28
    return chart.encode(
        y=alt.Y("participation_ratio:Q", title="Participation ratio", axis=alt.Axis(minExtent=_AXIS_ROOM)),
        color=colour_by("matrix", matrix_colours(matrices), legend(room, **key)),
    )


def _dash(matrices: Sequence[str]) -> dict[str, Any]:
    common = [matrix for matrix in matrices if is_common(matrix)]
    return {"strokeDash": {"expr": f"indexof({common}, datum.matrix) < 0 ? [5, 3] : [1, 0]"}}


@functools.lru_cache(maxsize=8)
def trajectory(
    timeline: Timeline, matrices: tuple[str, ...], strips: tuple[Strip, ...] = (), *, of_layer: bool = False
) -> Spec:
    """Return the participation ratio over training, above any metadata on the same axis."""
    follows = ("checkpoint", "matrices", "group", "layer", "head")
    chart = matrix_lines(timeline.rows(), matrices, values=_TICKED).encode(
        x=timeline.x(labelled=not strips),
        tooltip=tooltips(
            matrix="Matrix", checkpoint="Checkpoint", participation_ratio="Participation ratio:.2f"
        ),
    )
    line, dots = dotted_line(timeline, chart)
    current = chart.transform_filter("datum.checkpoint === checkpoint && !on_paper")
    current = current.mark_circle(size=70, opacity=1, stroke="white").properties(name="current")
    layers = [*timeline.phases(), line.mark_line(**_dash(matrices)), dots, timeline.marker(), current]
    top = alt.layer(*layers).properties(height=HEIGHT)
    if of_layer:
        top = top.properties(title=caption(_CHOSEN))
    if not strips:
        return timeline.finish(top, *follows)
    below = [_strip(timeline, strip, last=strip is strips[-1]) for strip in strips]
    stacked = alt.vconcat(top, *below, spacing=10).resolve_scale(x="shared", color="independent")
    return timeline.finish(stacked, *follows)


def _strip(timeline: Timeline, strip: Strip, *, last: bool) -> AnyChart:
    scale = alt.Scale(type="log", nice=False) if strip.log else alt.Scale(zero=False)
    axis = alt.Axis(tickCount=3, labelExpr=_SHORT_LABEL, minExtent=_AXIS_ROOM)
    colours = alt.Scale(range=[INK, "#9aa3ae", *SERIES])
    chart = timeline.rows(strip.dataset).encode(
        x=timeline.x(labelled=last),
        y=alt.Y("value:Q", title=strip.title, scale=scale, axis=axis),
        color=alt.Color(
            "measure:N",
            title=None,
            scale=colours,
            legend=legend(110, symbolType="stroke", symbolStrokeWidth=3, symbolOpacity=1, offset=4),
        ),
        tooltip=tooltips(measure="Measure", checkpoint="Checkpoint", value="Value:.4~g"),
    )
    marker = timeline.marker().properties(name=f"{strip.dataset}_marker")
    layers = alt.layer(*timeline.phases(labelled=False), *dotted_line(timeline, chart), marker)
    return layers.properties(height=_STRIP_HEIGHT)


@functools.lru_cache(maxsize=8)
def by_layer(matrices: tuple[str, ...], n_layers: int) -> Spec:
    """Return the participation ratio of each layer, with the chosen layer marked."""
    scale = alt.Scale(domain=[0, max(n_layers - 1, 1)], nice=False)
    x = alt.X("layer:Q", title="Layer", scale=scale, axis=alt.Axis(tickMinStep=1, format="d", tickCount=8))
    chart = matrix_lines(rows(), matrices).encode(
        x=x, tooltip=tooltips(matrix="Matrix", layer="Layer", participation_ratio="Participation ratio:.2f")
    )
    marker = cursor().transform_calculate(layer="layer").mark_rule(color=INK, strokeWidth=1.5).encode(x=x)
    layers = alt.layer(chart.mark_line(**_dash(matrices)), chart.mark_circle(size=24, opacity=1), marker)
    return finish(layers.properties(height=HEIGHT), "layer")


def spectrum_bars(chart: AnyChart, colour: str | alt.ExprRef, *, log: bool = False) -> AnyChart:
    """Return bars of `singular_value` by `rank`. Where ranks were skipped, a bar spans them too."""
    spans = chart.transform_window(following="lead(rank)", sort=[alt.SortField("rank")]).transform_calculate(
        start="datum.rank - 0.37", end="(datum.following || datum.rank + 1) - 0.63"
    )
    if log:
        spans = spans.transform_filter("datum.singular_value > 0")
    scale = alt.Scale(type="log", nice=True) if log else alt.Scale(zero=True)
    # The outline keeps the first and tallest bars of a long spectrum visible, though narrower than a pixel.
    return spans.mark_rect(strokeWidth=0.9).encode(
        x=alt.X(
            "start:Q",
            title="Rank",
            scale=alt.Scale(nice=False, zero=False),
            axis=alt.Axis(tickMinStep=1, format=",d", tickCount=6),
        ),
        x2="end:Q",
        stroke=alt.value(colour),
        fill=alt.value(colour),
        y=alt.Y(
            "singular_value:Q", title="Singular value", scale=scale, axis=alt.Axis(labelExpr=_SHORT_LABEL)
        ),
        y2=alt.value("height"),
        tooltip=tooltips(rank="Rank", singular_value="Singular value:.5~g"),
    )


@functools.lru_cache(maxsize=8)
def spectrum(matrices: tuple[str, ...], *, log: bool) -> Spec:
    """Return one spectrum, under lines that say which it is, its ratio, and what is not drawn."""
    first = rows().transform_joinaggregate(n_bars="count()", least="min(singular_value)")
    first = first.transform_filter("datum.rank == 1").transform_calculate(
        ratio="'Participation ratio ' + format(datum.participation_ratio, ',.2f')"
        " + ' of ' + format(datum.n_values, ',d')",
        which="datum.matrix + (isValid(datum.layer) ? ', layer ' + datum.layer : '')"
        " + (isValid(datum.query_head) ? ', head ' + datum.query_head : '')"
        " + (isValid(datum.kv_head) ? ', KV head ' + datum.kv_head : '')"
        " + (datum.n_matrices > 1 ? ', mean of ' + datum.n_matrices : '') + ' at ' + datum.checkpoint",
        caveat="(datum.n_bars < datum.n_values ? 'Thinned to ' + datum.n_bars + ' bars; '"
        " + 'the ratio uses all values. ' : '')"
        + (" + (datum.least <= 0 ? 'Zeros are not drawn.' : '')" if log else ""),
    )

    def line(field: str, **look: Any) -> AnyChart:
        return (
            first.mark_text(limit={"expr": "width"}, **look).encode(text=f"{field}:N").properties(name=field)
        )

    colour = alt.ExprRef(
        f"{json.dumps(list(matrix_colours(matrices).values()))}[indexof(names, datum.matrix)]"
    )
    layers = alt.layer(
        spectrum_bars(rows(), colour, log=log).properties(name="bars"),
        line("ratio", align="left", x=0, y=-32, fontSize=14, fontWeight=600),
        line("which", align="left", x=0, y=-15, color=MUTED),
        line("caveat", align="right", x="width", y=9, color=MUTED, fontSize=11),
    )
    return finish(layers.properties(height=HEIGHT), names=matrices)
