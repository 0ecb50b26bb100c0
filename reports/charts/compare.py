"""Charts with a row, a line or a small plot for each model.

They follow two controls: `models` lists those to show, and `known` is what `describe` says of them all.
"""

import functools
from collections.abc import Mapping, Sequence
from typing import Any

import altair as alt

from eigenhouse.reports.charts.common import (
    AnyChart,
    by_side,
    component_x,
    finish,
    order_by,
    rows,
    tooltips,
    zero_line,
)
from eigenhouse.reports.charts.heads import portrait_axes
from eigenhouse.reports.charts.heatmap import ROW, Named
from eigenhouse.reports.charts.keys import (
    DRAWN,
    FILLED,
    OPEN,
    legend,
    listed_scale,
    marks_key,
    noting_drawn,
    side_colour,
    stacked_by_type,
)
from eigenhouse.reports.layout.labels import short_names
from eigenhouse.reports.layout.parts import Spec
from eigenhouse.reports.reading.inventory import Model

_SHAPES = ("circle", "square", "triangle-up", "diamond")
AT_ONCE = 16
_LONGEST_NAME = 24
_LABEL = "known.labels[indexof(known.names, datum.value)]"
MODELS = Named("model", "models", _LABEL, ("models", "known"))


def describe(models: Sequence[Model], groups: Mapping[str, str]) -> dict[str, Any]:
    """Return each model's label, which ends in its group if it has one, and its colour and shape."""
    names, colours = [model.name for model in models], [model.colour for model in models]
    labels = [
        short + " (toy)" * model.is_toy + (f" · {groups[model.name]}" if model.name in groups else "")
        for model, short in zip(models, short_names(names, _LONGEST_NAME), strict=True)
    ]
    # Colours repeat after ten models, so shapes tell those apart.
    shapes = [_SHAPES[colours[:place].count(colour) % len(_SHAPES)] for place, colour in enumerate(colours)]
    room = 7 * max(map(len, labels)) + 20
    return {"names": names, "labels": labels, "colours": colours, "shapes": shapes, "room": room}


def _by_model(channel: Any, values: str, key: alt.Legend | None) -> Any:
    scale = listed_scale("models", f"known.{values}[indexof(known.names, models[{{}}])]", AT_ONCE)
    return channel("model:N", title=None, scale=scale, legend=key)


def _model_lines(chart: AnyChart) -> Spec:
    """Pointing at one model fades the others."""
    key = legend("known.room + 5", symbolOpacity=1, symbolLimit=0, labelExpr=_LABEL, values=DRAWN)
    pointed = alt.selection_point(name="pointed", fields=["model"], on="pointerover", clear="pointerout")
    chart = noting_drawn(chart, "model", "models").encode(
        color=_by_model(alt.Color, "colours", key),
        opacity=alt.when(pointed).then(alt.value(1)).otherwise(alt.value(0.15)),
    )
    points = chart.mark_point(filled=True, size=45).encode(shape=_by_model(alt.Shape, "shapes", key))
    return finish(
        chart.mark_line(strokeWidth=1.5), points.add_params(pointed), height=250, follows=MODELS.follows
    )


@functools.cache
def variance_by_component() -> Spec:
    chart = rows().encode(
        x=component_x(),
        y=alt.Y("mean_explained_variance:Q", title="Mean explained variance", axis=alt.Axis(format="%")),
        tooltip=tooltips(
            model="Model", pc="Component", mean_explained_variance="Variance:.1%", n_heads="Heads"
        ),
    )
    return _model_lines(chart)


def forecast(column: str, title: str, lengths: Sequence[int]) -> Spec:
    axis = alt.Axis(values=list(lengths), format=",d", labelOverlap="greedy")
    scale = alt.Scale(type="log", base=2, nice=False, padding=16)
    chart = rows().encode(
        x=alt.X("context_length:Q", title="Context length (tokens, log scale)", scale=scale, axis=axis),
        y=alt.Y(f"{column}:Q", title=title, scale=alt.Scale(domainMax=1)),
        tooltip=tooltips(
            model="Model", context_length="Context:,d", is_forecast="Forecast", **{column: f"{title}:.3f"}
        ),
    )
    return _model_lines(chart)


@functools.cache
def portraits() -> Spec:
    marks = portrait_axes(_by_model(alt.Color, "colours", None), brief=True).mark_circle(size=20, opacity=0.6)
    facet = alt.Facet("model:N", title=None, sort=order_by("row_place"), header=alt.Header(labelExpr=_LABEL))
    chart = marks.properties(height=170).facet(facet, data=alt.NamedData("rows"), spacing=22)
    chart = chart.transform_calculate(row_place="indexof(models, datum.model)")
    return finish(chart.resolve_axis(x="independent"), follows=MODELS.follows)


@functools.cache
def head_types() -> Spec:
    share = alt.X("share:Q", title="Share of heads", scale=alt.Scale(domain=[0, 1]))
    chart = stacked_by_type(MODELS.rows(), "known.room").encode(
        x=share.axis(format="%", tickCount=5),
        y=MODELS.y(),
        tooltip=tooltips(model="Model", head_type="Type", n_heads="Heads", share="Share:.1%"),
    )
    return finish(chart.mark_bar(height=ROW - 6), follows=MODELS.follows, rows_by=("model", ROW))


@functools.cache
def pairs(filled: tuple[str, str, str], hollow: tuple[str, str, str]) -> Spec:
    """Return two correlations of each side. Each is its name, and its columns for queries and for keys."""
    chart = by_side(MODELS.rows(), one=filled[1:], other=hollow[1:]).encode(
        y=MODELS.y(),
        yOffset=alt.YOffset("side:N", scale=alt.Scale(domain=["Queries", "Keys"], paddingOuter=0.4)),
        color=side_colour(),
        tooltip=tooltips(
            model="Model", side="Side", one=f"{filled[0]}:.3f", other=f"{hollow[0]}:.3f", n_heads="Heads"
        ),
    )
    x = alt.X("one:Q", title="Mean correlation with position", axis=alt.Axis(grid=True, tickCount=5))
    return finish(
        zero_line("x"),
        chart.mark_rule().encode(x=x, x2=alt.X2("other:Q")),
        chart.mark_point(size=70, fill="white", opacity=1).encode(x=alt.X("other:Q")),
        chart.mark_circle(size=60, opacity=1).encode(x=x),
        marks_key({filled[0]: FILLED, hollow[0]: OPEN}, indent="known.room"),
        follows=MODELS.follows,
        rows_by=("model", 34),
    )
