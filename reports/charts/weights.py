"""Charts of weight spectra, for the report and for notebooks."""

import functools
import json
from collections.abc import Sequence
from typing import Any

import altair as alt

from eigenhouse.reports.charts.common import (
    AXIS_ROOM,
    SHORT_NUMBER,
    AnyChart,
    axis_title,
    cursor,
    finish,
    plain,
    rows,
    tooltips,
)
from eigenhouse.reports.charts.keys import (
    DASH,
    DOTS,
    DRAWN,
    UNDER_TITLE,
    colour_by,
    legend,
    marks_key,
    noting_drawn,
)
from eigenhouse.reports.charts.palette import INK, MUTED, is_common, matrix_colours
from eigenhouse.reports.charts.timeline import TIME
from eigenhouse.reports.layout.labels import short_names
from eigenhouse.reports.layout.parts import Spec

HEIGHT = 250
_MOST_IN_KEY, _LONGEST_NAME = 24, 30
_TICKED = {"expr": "matrices"}  # a legend lists only these
RATIO_CONTROLS = ("matrices", "ratio", "baseline")
CHOSEN = (
    "group == 'embedding' ? 'Embeddings' : 'Layer ' + layer"
    " + (head !== 'mean' ? ', head ' + head : group == 'mlp' || group == 'other' ? '' : ', mean over heads')"
)


def matrix_lines(chart: AnyChart, matrices: Sequence[str], **key: Any) -> AnyChart:
    """Draw `participation_ratio` upwards, in a colour for each matrix."""
    key |= {"symbolType": "stroke", "symbolStrokeWidth": 3, "symbolOpacity": 1, "symbolLimit": _MOST_IN_KEY}
    short = short_names(matrices, _LONGEST_NAME)
    key["labelExpr"] = f"{json.dumps(short)}[indexof({json.dumps(matrices)}, datum.value)]"
    room = 7 * max(map(len, short)) + 28
    return chart.encode(
        y=alt.Y("participation_ratio:Q", title="Participation ratio", axis=alt.Axis(minExtent=AXIS_ROOM)),
        color=colour_by("matrix", matrix_colours(matrices), legend(room, **key)),
    )


def _ratio_layers(chart: AnyChart, matrices: Sequence[str], **key: Any) -> tuple[AnyChart, list[AnyChart]]:
    """Return rows that follow the controls `ratio` and `baseline`, and layers with their lines."""
    shown = chart.transform_calculate(
        shown="ratio == 'normalized' ? datum.normalized : datum.participation_ratio",
        by_chance="ratio == 'normalized' ? datum.random_normalized : datum.random",
    )
    y = alt.Y("shown:Q", title=None, axis=alt.Axis(minExtent=AXIS_ROOM))
    shown = matrix_lines(shown, matrices, **key).encode(y=y)
    # Matrices without a colour of their own borrow one, so their dashes are in the key too.
    dashes = alt.Scale(domain=list(matrices), range=[[1, 0] if is_common(m) else [5, 3] for m in matrices])
    dash = alt.StrokeDash("matrix:N", scale=dashes, title=None, legend=shown.encoding.color["legend"])
    random = shown.transform_filter("baseline == 'on'").mark_line(strokeDash=[1, 3], strokeWidth=1.2)
    title = "ratio == 'normalized' ? 'Normalized participation ratio' : 'Participation ratio'"
    return shown, [
        random.encode(y=alt.Y("by_chance:Q", title=None)).properties(name="random"),
        shown.mark_line().encode(strokeDash=dash),
        axis_title(title, "y"),
    ]


@functools.lru_cache(maxsize=32)
def trajectory(matrices: tuple[str, ...], *, labelled: bool = True) -> Spec:
    """Return the participation ratio over training, for `TIME.finish`. Logs go under an unlabelled one."""
    tips = tooltips(matrix="Matrix", checkpoint="Checkpoint", shown="Participation ratio:.3~g")
    placed = TIME.rows().encode(x=TIME.x(labelled=labelled), tooltip=tips)
    chart, lines = _ratio_layers(placed, matrices, values=_TICKED)
    current = chart.transform_filter("datum.checkpoint === checkpoint && !on_paper")
    current = current.mark_circle(size=70, opacity=1, stroke="white").properties(name="current")
    layers = [*TIME.frame(labelled=labelled), *lines, TIME.dots(chart), TIME.marker("marker"), current]
    return plain(*layers, _baseline_key(UNDER_TITLE if labelled else 0), height=HEIGHT)


def _baseline_key(offset: int = 10) -> AnyChart:
    return marks_key({"Measured": DASH, "Random matrix": DOTS}, offset, "baseline == 'on'")


@functools.lru_cache(maxsize=8)
def by_layer(matrices: tuple[str, ...], n_layers: int) -> Spec:
    """Return the participation ratio of each layer, with the chosen layer marked."""
    scale = alt.Scale(domain=[0, max(n_layers - 1, 1)], nice=False)
    x = alt.X("layer:Q", title="Layer", scale=scale).axis(format="d", tickCount=min(8, n_layers - 1))
    tips = tooltips(matrix="Matrix", layer="Layer", shown="Participation ratio:.3~g")
    placed = noting_drawn(rows(), "matrix", "matrices").encode(x=x, tooltip=tips)
    chart, lines = _ratio_layers(placed, matrices, values=DRAWN)
    marker = cursor().transform_calculate(layer="layer").mark_rule(color=INK, strokeWidth=1.5).encode(x=x)
    targets = chart.mark_circle(size=500, opacity=0).properties(name="targets")  # for a click beside a point
    layers = *lines, marker, targets, chart.mark_circle(size=24, opacity=1), _baseline_key()
    return finish(*layers, height=HEIGHT, follows=["layer", *RATIO_CONTROLS])


def spectrum_bars(chart: AnyChart, colour: str | alt.ExprRef, *, log: bool = False) -> AnyChart:
    """Return bars of `singular_value` by `rank`. Where ranks were skipped, a bar spans them too."""
    spans = chart.transform_window(following="lead(rank)", sort=[alt.SortField("rank")]).transform_calculate(
        start="datum.rank - 0.37", end="(datum.following || datum.rank + 1) - 0.63"
    )
    if log:
        spans = spans.transform_filter("datum.singular_value > 0")
    scale = alt.Scale(type="log", nice=True) if log else alt.Scale(zero=True)
    x = alt.X("start:Q", title="Rank").scale(nice=False, zero=False)
    # The outline keeps the first and tallest bars of a long spectrum visible, though narrower than a pixel.
    return spans.mark_rect(strokeWidth=0.9).encode(
        x=x.axis(tickMinStep=1, format=",d", tickCount=6),
        x2=alt.X2("end:Q"),
        stroke=alt.StrokeValue(colour),
        fill=alt.FillValue(colour),
        y=alt.Y("singular_value:Q", title="Singular value", scale=scale).axis(labelExpr=SHORT_NUMBER),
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
        " + (datum.n_matrices > 1 ? ', mean of ' + datum.n_matrices : '')"
        " + (on_paper ? '' : ' at ' + datum.checkpoint)",
        caveat="(datum.n_bars < datum.n_values ? 'Thinned to ' + datum.n_bars + ' bars. ' : '')"
        + (" + (datum.least <= 0 ? 'Zeros are not drawn.' : '')" if log else ""),
    )

    def line(field: str, **look: Any) -> AnyChart:
        return first.mark_text(**look).encode(text=alt.Text(f"{field}:N")).properties(name=field)

    colours = json.dumps(list(matrix_colours(matrices).values()))
    colour = alt.ExprRef(f"{colours}[indexof(names, datum.matrix)]")
    # The dataset `reach` has the ends of every checkpoint's spectrum, so that the slider moves no axis.
    reach = rows("reach").transform_fold(["largest", "least"] if log else ["largest"])
    reach = reach.transform_filter("datum.value > 0").mark_point(opacity=0)
    return finish(
        reach.encode(y=alt.Y("value:Q", title="Singular value")),
        spectrum_bars(rows(), colour, log=log).properties(name="bars"),
        line("ratio", align="left", x=0, y=-32, fontSize=14, fontWeight=600),
        line("which", align="left", x=0, y=-15, color=MUTED),
        line("caveat", align="right", x="width", y=9, color=MUTED, fontSize=11),
        height=HEIGHT,
        names=matrices,
    )
