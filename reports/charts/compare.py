"""Charts with a row, a line or a small plot for each model."""

from collections.abc import Sequence

import altair as alt

from eigenhouse.reports.charts.common import (
    LONGEST_LABEL,
    AnyChart,
    Measure,
    by_side,
    colour_by,
    finish,
    head_type_colour,
    in_type_order,
    legend,
    model_labels,
    rows,
    side_colour,
    tooltips,
    values,
    zero_line,
)
from eigenhouse.reports.charts.heads import portrait_layers
from eigenhouse.reports.charts.palette import FAINT, INK
from eigenhouse.reports.inventory import Model
from eigenhouse.reports.parts import Spec

Models = Sequence[Model]
_ROW = 26
_SHAPES = ("circle", "square", "triangle-up", "diamond")
_DEPTHS = [f"{10 * depth_bin}–{10 * depth_bin + 10}" for depth_bin in range(10)]


def _colours(models: Models) -> dict[str, str]:
    return {model.name: model.colour for model in models}


def _model_axis(models: Models) -> alt.Y:
    return alt.Y(
        "model:N",
        title=None,
        scale=alt.Scale(domain=list(_colours(models))),
        axis=alt.Axis(labelColor=INK, labelExpr=model_labels(models)),
    )


def _label_room(models: Models) -> int:
    return min(7 * max(len(model.label) for model in models), LONGEST_LABEL) + 20


def _heatmap(
    models: Models, column: str, labels: Sequence[str], title: str, measure: Measure, count: str
) -> Spec:
    """Every cell shows its value. One without a value shows a dash, on no colour."""
    axis = alt.Axis(labelExpr=f"{list(labels)}[datum.value]", labelFontSize=11, labelOverlap=True)
    place = {
        "x": alt.X(f"{column}:O", title=title, scale=alt.Scale(domain=list(range(len(labels)))), axis=axis),
        "y": _model_axis(models),
    }
    grid = values([{"model": model.name, column: list(range(len(labels)))} for model in models])
    dashes = grid.transform_flatten([column]).mark_text(text="–", color=FAINT).encode(**place)
    value = f"datum.{measure.column}"
    tips = {"model": "Model", "checkpoint": "Checkpoint", column: title.partition(" (")[0]}
    tips |= {measure.column: f"{measure.title}:.3f", count: count.removeprefix("n_").title()}
    cells = rows().transform_filter(f"isValid({value})").encode(**place, tooltip=tooltips(**tips))
    dark = f"luminance(scale('color', {value})) < 0.26"
    numbers = cells.mark_text(fontSize=11, color={"expr": f"{dark} ? 'white' : '{INK}'"})
    chart = alt.layer(
        dashes,
        cells.mark_rect(stroke="white", strokeWidth=1.5).encode(color=measure.colour()),
        numbers.encode(text=alt.Text(f"{measure.column}:Q", format=measure.format)),
    )
    room = _label_room(models)
    return finish(
        chart.properties(height=_ROW * len(models)),
        min_width=room + 34 * len(labels),
        max_width=room + 100 * len(labels),
    )


def depth_heatmap(models: Models, measure: Measure, count: str = "n_heads") -> Spec:
    return _heatmap(
        models, "depth_bin", _DEPTHS, "Depth bin (% of the way from first layer to last)", measure, count
    )


def component_heatmap(models: Models, measure: Measure, n_components: int) -> Spec:
    labels = [f"PC{pc}" for pc in range(n_components)]
    return _heatmap(models, "pc", labels, "Component", measure, "n_heads")


def _model_lines(models: Models, chart: AnyChart) -> AnyChart:
    """Colours repeat after ten models, so shapes tell those apart. Pointing at one fades the others."""
    key = legend(
        _label_room(models) + 15,
        symbolOpacity=1,
        symbolLimit=0,
        labelLimit=LONGEST_LABEL,
        labelExpr=model_labels(models),
    )
    colours = [model.colour for model in models]
    shapes = [_SHAPES[colours[:place].count(colour) % len(_SHAPES)] for place, colour in enumerate(colours)]
    shape = alt.Shape(
        "model:N", title=None, scale=alt.Scale(domain=list(_colours(models)), range=shapes), legend=key
    )
    pointed = alt.selection_point(name="pointed", fields=["model"], on="pointerover", clear="pointerout")
    chart = chart.encode(
        color=colour_by("model", _colours(models), key),
        opacity=alt.when(pointed).then(alt.value(1)).otherwise(alt.value(0.15)),
    )
    points = chart.mark_point(filled=True, size=45).encode(shape=shape).add_params(pointed)
    return alt.layer(chart.mark_line(strokeWidth=1.5), points).properties(height=250)


def variance_by_component(models: Models) -> Spec:
    chart = rows().encode(
        x=alt.X("pc:O", title="Component", axis=alt.Axis(labelExpr="'PC' + datum.value", labelOverlap=True)),
        y=alt.Y("mean_explained_variance:Q", title="Mean explained variance", axis=alt.Axis(format="%")),
        tooltip=tooltips(
            model="Model", pc="Component", mean_explained_variance="Variance:.1%", n_heads="Heads"
        ),
    )
    return finish(_model_lines(models, chart))


def forecast(models: Models, column: str, title: str, lengths: Sequence[int]) -> Spec:
    axis = alt.Axis(values=list(lengths), format=",d", labelOverlap="greedy")
    scale = alt.Scale(type="log", base=2, nice=False, padding=16)
    chart = rows().encode(
        x=alt.X("context_length:Q", title="Context length (tokens, log scale)", scale=scale, axis=axis),
        y=alt.Y(f"{column}:Q", title=title, scale=alt.Scale(domainMax=1)),
        tooltip=tooltips(
            model="Model", context_length="Context:,d", is_forecast="Forecast", **{column: f"{title}:.3f"}
        ),
    )
    return finish(_model_lines(models, chart))


def portraits(models: Models) -> Spec:
    marks = portrait_layers(colour_by("model", _colours(models), None), size=20, brief=True)
    header = alt.Header(labelExpr=f"truncate({model_labels(models)}, 30, 'center')")
    chart = marks.properties(width=190, height=190).facet(
        alt.Facet("model:N", title=None, sort=list(_colours(models)), header=header),
        data=alt.NamedData("rows"),
        columns=3,
        spacing=22,
    )
    return finish(chart.resolve_axis(x="independent"))


def head_types(models: Models) -> Spec:
    chart = (
        in_type_order(rows())
        .mark_bar(height=_ROW - 6)
        .encode(
            x=alt.X(
                "share:Q",
                title="Share of heads",
                axis=alt.Axis(format="%", tickCount=5),
                scale=alt.Scale(domain=[0, 1]),
            ),
            y=_model_axis(models),
            color=head_type_colour(_label_room(models)),
            tooltip=tooltips(model="Model", head_type="Type", n_heads="Heads", share="Share:.1%"),
        )
    )
    return finish(chart.properties(height=_ROW * len(models)), min_width=_label_room(models) + 180)


def against_control(models: Models) -> Spec:
    chart = by_side(
        rows(), measured=("measured_r_q", "measured_r_k"), control=("rope_only_r_q", "rope_only_r_k")
    )
    chart = chart.encode(
        y=_model_axis(models),
        yOffset=alt.YOffset("side:N", scale=alt.Scale(domain=["Queries", "Keys"], paddingOuter=0.4)),
        color=side_colour(),
        tooltip=tooltips(
            model="Model", side="Side", measured="Measured:.3f", control="RoPE only:.3f", n_heads="Heads"
        ),
    )
    measured = alt.X(
        "measured:Q", title="Mean correlation with position", axis=alt.Axis(grid=True, tickCount=6)
    )
    layers = alt.layer(
        zero_line("x"),
        chart.mark_rule().encode(x=measured, x2="control:Q"),
        chart.mark_point(size=70, fill="white", opacity=1).encode(x="control:Q"),
        chart.mark_circle(size=60, opacity=1).encode(x=measured),
    )
    return finish(layers.properties(height=38 * len(models)), min_width=_label_room(models) + 180)
