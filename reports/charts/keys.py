"""Colours and shapes of marks, and the keys that explain them."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import altair as alt

from eigenhouse.reports.charts.common import AnyChart, order_by, values
from eigenhouse.reports.charts.palette import HEAD_TYPES, INK, KEYS, QUERIES, RULE


class Measure(NamedTuple):
    """A column that is shown as colour."""

    column: str
    title: str
    scheme: str = "blues"
    domain: tuple[float, float] | None = (0, 1)
    format: str = ".2f"
    is_log: bool = False

    def colour(self) -> alt.Color:
        scale: dict[str, Any] = {"scheme": self.scheme}
        if self.is_log:
            scale["type"] = "log"
        elif self.domain:
            scale |= {"domain": self.domain, "clamp": True}
        else:
            scale |= {"domainMid": 0} if self.scheme == "redblue" else {"zero": False}
        legend = alt.Legend(
            gradientLength={"expr": "min(160, full_width / 4)"},
            titleOrient={"expr": "full_width < 520 ? 'top' : 'left'"},
            titleLimit=0,
            titlePadding=6,
            tickCount=3,
            values=[-1, 0, 1] if self.domain == (-1, 1) else alt.Undefined,
            format="~g" if self.is_log else alt.Undefined,
        )
        return alt.Color(f"{self.column}:Q", title=self.title or None, scale=scale, legend=legend)


# The colours of the column `value`, for each scale that a measure can declare.
SCALES = {
    "plain": Measure("value", "", "purples", None),
    "log": Measure("value", "", "purples", None, is_log=True),
    "share": Measure("value", ""),
    "signed": Measure("value", "", "redblue", None),
    "correlation": Measure("value", "", "redblue", (-1, 1)),
}
# Entries of `marks_key`.
FILLED, OPEN, BAND = ("circle", INK), ("circle", "white"), ("square", RULE)
BAR, DASH, DOTS = ("M0,-1V1", INK), ("M-1,0H1", INK), ("M-1.2,0h.4m.6,0h.4m.6,0h.4", INK)
DRAWN = {"expr": "domain('strokeOpacity')"}
UNDER_TITLE = 28  # the offset of a key that is below an `axis_title`


def legend(entry_width: int | str, indent: int | str = 70, **options: Any) -> alt.Legend:
    """Return a legend that wraps. The plot's own width will not do: it is known only after the layout."""
    return alt.Legend(
        columns={"expr": f"max(1, floor((full_width - ({indent})) / ({entry_width})))"}, **options
    )


def colour_by(column: str, colours: Mapping[str, str], key: alt.Legend | None) -> alt.Color:
    scale = alt.Scale(domain=list(colours), range=list(colours.values()))
    return alt.Color(field=column, type="nominal", scale=scale, legend=key, title=None)


def listed_scale(domain: str, value: str, most: int) -> dict[str, Any]:
    """Return a scale of the list `domain`. `value` has `{}` for a place in it; after `most`, they repeat."""
    return {"domain": {"expr": domain}, "range": [{"expr": value.format(place)} for place in range(most)]}


def head_type_colour(indent: int | str = 70) -> alt.Color:
    labels = " : ".join(f"datum.value == '{name}' ? '{label}'" for name, (label, _) in HEAD_TYPES.items())
    colours = {name: colour for name, (_, colour) in HEAD_TYPES.items()}
    key = legend(125, indent, labelExpr=f"{labels} : ''", symbolType="square", symbolOpacity=1)
    return colour_by("head_type", colours, key)


def stacked_by_type(chart: AnyChart, indent: int | str = 70) -> AnyChart:
    """Stack head types from most positional to least."""
    chart = chart.transform_calculate(place=f"indexof({list(HEAD_TYPES)}, datum.head_type)")
    return chart.encode(order=alt.Order("place:Q"), color=head_type_colour(indent))


def side_colour() -> alt.Color:
    return colour_by("side", {"Queries": QUERIES, "Keys": KEYS}, alt.Legend(symbolOpacity=1))


def marks_key(
    entries: Mapping[str, tuple[str, str]], offset: int = 10, when: str = "true", indent: int | str = 70
) -> AnyChart:
    """Return a layer that draws only a key, under the plot: a shape and a fill for each meaning."""
    shapes, fills = zip(*entries.values(), strict=True)
    key = legend(
        7 * max(map(len, entries)) + 20,
        indent,
        orient="bottom",
        offset=offset,
        labelExpr=f"{when} ? datum.value : ''",
        symbolStrokeWidth=1.2,
        symbolOpacity={"expr": f"{when} ? 1 : 0"},
    )
    shown: dict[str, Any] = {"field": "meaning", "type": "nominal", "title": None, "legend": key}
    nothing = values([{}]).transform_filter("false").mark_point(stroke=INK)
    return nothing.encode(
        shape=alt.Shape(scale={"domain": list(entries), "range": shapes}, **shown),
        fill=alt.Fill(scale={"domain": list(entries), "range": fills}, **shown),
    )


def noting_drawn(chart: AnyChart, column: str, order: str) -> AnyChart:
    """Let a legend list only the values that have rows, as `DRAWN`, in the order of the list `order`."""
    chart = chart.transform_calculate(key_place=f"indexof({order}, datum.{column})")
    unseen = alt.StrokeOpacity(f"{column}:N", sort=order_by("key_place"), legend=None).scale(range=[1, 1])
    return chart.encode(strokeOpacity=unseen)
