"""The path of a run through weight space."""

from collections.abc import Sequence

import altair as alt

from eigenhouse.reports.charts.common import finish, legend, rows, tooltips
from eigenhouse.reports.charts.palette import MUTED
from eigenhouse.reports.parts import Spec

_HEIGHT = 280


def path(colour: str, shares: Sequence[float], walk_shares: Sequence[float]) -> Spec:
    """Draw `pc1` and `pc2` in training order, and `walk_pc1` and `walk_pc2` behind them."""
    titles = [
        f"Component {number}: {share:.0%} of the variance (random walk: {walk:.0%})"
        for number, (share, walk) in enumerate(zip(shares, walk_shares, strict=True), 1)
    ]
    curves = ["This run", "Random walk"]
    both = (
        rows()
        .transform_calculate(curve=str(curves))
        .transform_flatten(["curve"])
        .transform_calculate(
            **{
                axis: f"datum.curve == '{curves[0]}' ? datum.{pc} : datum.walk_{pc}"
                for axis, pc in (("x", "pc1"), ("y", "pc2"))
            }
        )
        .encode(
            x=alt.X("x:Q", title=titles[0], scale=alt.Scale(padding=24, nice=False), axis={"tickCount": 6}),
            y=alt.Y("y:Q", title=titles[1].replace(" (", "\n(").split("\n"), scale={"padding": 24}),
        )
    )
    key = legend(110, symbolType="stroke")
    lines = both.mark_line().encode(
        order="ordinal:Q",
        color=alt.Color(
            "curve:N", title=None, scale={"domain": curves, "range": [colour, MUTED]}, legend=key
        ),
        strokeDash=alt.StrokeDash(
            "curve:N", scale={"domain": curves, "range": [[1, 0], [3, 4]]}, legend=key, title=None
        ),
    )
    run = both.transform_filter(f"datum.curve == '{curves[0]}'")
    dots = run.mark_circle(size=34, opacity=1, color=colour).encode(
        tooltip=tooltips(checkpoint="Checkpoint", pc1="Component 1:.3~g", pc2="Component 2:.3~g")
    )
    ends = (
        run.transform_joinaggregate(first="min(ordinal)", last="max(ordinal)")
        .transform_filter("datum.ordinal == datum.first || datum.ordinal == datum.last")
        .transform_calculate(end="datum.ordinal == datum.first ? 'First' : 'Last'")
        .mark_text(dy=14)
        .encode(text="end:N")
    )
    return finish(alt.layer(lines, dots, ends).properties(height=_HEIGHT))
