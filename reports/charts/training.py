"""Charts of queries and keys over training."""

import functools

import altair as alt

from eigenhouse.reports.charts.common import (
    AnyChart,
    Measure,
    by_side,
    head_type_colour,
    in_type_order,
    side_colour,
    tooltips,
    zero_line,
)
from eigenhouse.reports.charts.timeline import Timeline
from eigenhouse.reports.parts import Spec

_HEIGHT = 240
# The models of a suite have the same checkpoints, and so the same charts.
_shared = functools.lru_cache(maxsize=8)


def dotted_line(timeline: Timeline, chart: AnyChart, **look: str) -> list[AnyChart]:
    """Return a line with a dot at each checkpoint. Crowded dots are hidden, but keep their tooltips."""
    dots = chart.mark_circle(size=34 if timeline.is_sparse else 90, opacity=int(timeline.is_sparse), **look)
    return [chart.mark_line(**look), dots]


@_shared
def variance(timeline: Timeline, colour: str) -> Spec:
    mean, sd = "datum.mean_explained_variance", "datum.sd_explained_variance"
    y = alt.Y("mean_explained_variance:Q", title="PC0 explained variance", axis=alt.Axis(format="%"))
    chart = timeline.rows().encode(x=timeline.x())
    band = chart.transform_calculate(
        low=f"isValid({sd}) ? {mean} - {sd} : null", high=f"isValid({sd}) ? {mean} + {sd} : null"
    )
    tips = tooltips(
        checkpoint="Checkpoint",
        mean_explained_variance="Mean:.1%",
        sd_explained_variance="Standard deviation:.1%",
        n_heads="Heads",
    )
    layers = alt.layer(
        band.mark_area(color=colour, opacity=0.16).encode(y="low:Q", y2="high:Q"),
        *timeline.phases(),
        *dotted_line(timeline, chart.encode(y=y, tooltip=tips), color=colour),
    )
    return timeline.finish(layers.properties(height=_HEIGHT + 30))


@_shared
def correlations(timeline: Timeline) -> Spec:
    chart = by_side(timeline.rows(), r=("mean_r_q", "mean_r_k")).encode(
        x=timeline.x(),
        y=alt.Y("r:Q", title="Mean correlation with position"),
        color=side_colour(),
        tooltip=tooltips(
            checkpoint="Checkpoint", mean_r_q="Mean r_q:.3f", mean_r_k="Mean r_k:.3f", n_heads="Heads"
        ),
    )
    layers = alt.layer(zero_line(), *timeline.phases(), *dotted_line(timeline, chart))
    return timeline.finish(layers.properties(height=_HEIGHT))


@_shared
def head_types(timeline: Timeline) -> Spec:
    share = alt.Y(
        "share:Q",
        title="Share of heads",
        stack="zero",
        axis=alt.Axis(format="%"),
        scale=alt.Scale(domain=[0, 1]),
    )
    chart = in_type_order(timeline.rows()).encode(x=timeline.x(), y=share, color=head_type_colour())
    tips = tooltips(checkpoint="Checkpoint", head_type="Type", n_heads="Heads", share="Share:.1%")
    targets = chart.mark_bar(opacity=0, size={"expr": "width / length(checkpoints)"}, clip=True).encode(
        tooltip=tips
    )
    return timeline.finish(
        alt.layer(chart.mark_area(), *timeline.phases(), targets).properties(height=_HEIGHT)
    )


@_shared
def depth_heatmap(timeline: Timeline, measure: Measure) -> Spec:
    """Each checkpoint is a column of cells, so `timeline` must be evenly spaced."""
    labels = alt.Axis(labelExpr="10 * datum.value + '–' + (10 * datum.value + 10)")
    cells = timeline.rows().transform_filter(f"isValid(datum.{measure.column})")
    # Neighbours overlap a little, or hairlines would show between narrow columns.
    cells = cells.transform_calculate(
        end=f"datum.x + {0.48 if timeline.is_sparse else 0.7}", x="datum.x - 0.48"
    )
    cells = cells.mark_rect(clip=True).encode(
        x=timeline.x(margin=0.5),
        x2="end:Q",
        y=alt.Y(
            "depth_bin:O",
            title="Depth (%)",
            scale=alt.Scale(domain=list(range(9, -1, -1)), paddingInner=0.06),
            axis=labels,
        ),
        color=measure.colour(),
        tooltip=tooltips(
            checkpoint="Checkpoint",
            depth_bin="Depth bin",
            **{measure.column: f"{measure.title}:.3f"},
            n_heads="Heads",
        ),
    )
    return timeline.finish(alt.layer(cells, *timeline.phases()).properties(height=_HEIGHT + 30))
