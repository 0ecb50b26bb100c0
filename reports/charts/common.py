"""The look that every chart shares, its rows and axes, and its specification.

Give `encode` objects such as `alt.X("rank:Q")`. For each plain text or dictionary, Altair indexes its schema.
"""

from collections.abc import Sequence
from typing import Any

import altair as alt

from eigenhouse.reports.charts.palette import FAINT, INK, MUTED, RULE
from eigenhouse.reports.layout.parts import Spec

# Altair's chart classes share no useful static type, and most of its options are untyped keywords.
AnyChart = Any
FONT = "Helvetica, Arial, 'Liberation Sans', sans-serif"
_TEXT = {
    "labelFontSize": 12,
    "labelColor": MUTED,
    "labelLimit": 0,  # Vega would cut names alike. `short_names` does not.
    "titleFontSize": 12,
    "titleColor": INK,
    "titleFontWeight": 400,
}
CONFIG: dict[str, Any] = {
    "font": FONT,
    "background": "white",
    "view": {"stroke": None},
    "axis": _TEXT | {"domainColor": FAINT, "tickColor": FAINT, "gridColor": RULE, "titlePadding": 8},
    "axisX": {"grid": False, "labelAngle": 0, "labelSeparation": 4},
    "axisYQuantitative": {"domain": False, "ticks": False, "labelPadding": 6, "tickCount": 5},
    "axisDiscrete": {"domain": False, "ticks": False, "labelPadding": 6},
    "legend": _TEXT | {"orient": "top", "offset": 10, "columnPadding": 14, "gradientThickness": 8},
    "header": {"labelFontSize": 12, "labelColor": INK, "labelAnchor": "start", "labelPadding": 4},
    "title": {"anchor": "start", "fontSize": 13, "fontWeight": 600, "color": INK},
    "text": {"fontSize": 12, "color": INK},
    "line": {"strokeWidth": 2},
    # A label for every mark would be thousands of announcements. The guide and the CSV serve better.
    "mark": {"aria": False},
}
AXIS_ROOM = 40  # so that the titles of stacked axes line up
SHORT_NUMBER = "datum.label && format(datum.value, datum.value && abs(datum.value) < 0.001 ? '~e' : ',~g')"


def rows(name: str = "rows") -> AnyChart:
    return alt.Chart(alt.NamedData(name))


def values(records: list[dict[str, Any]]) -> AnyChart:
    """Return a chart of a few fixed records, such as the places of guide lines."""
    return alt.Chart(alt.InlineData(records))


def cursor() -> AnyChart:
    """Return one record, to mark what the controls have chosen. A figure for a paper has no such mark."""
    return values([{}]).transform_filter("!on_paper")


def caption(expression: str) -> Spec:
    """Return a title that follows the controls, so that a saved chart says what it shows."""
    return {"title": {"text": {"expr": expression}, "frame": "group", "fontSize": 12, "offset": 6}}


def tooltips(**titles: str) -> list[alt.Tooltip]:
    """Return a tooltip for each column. A title may end in `:FORMAT`, which marks a number."""
    return [
        alt.Tooltip(field=column, title=title, type="quantitative", format=form)
        if form
        else alt.Tooltip(field=column, title=title, type="nominal")
        for column, (title, _, form) in ((column, text.partition(":")) for column, text in titles.items())
    ]


def by_side(chart: AnyChart, **columns: tuple[str, str]) -> AnyChart:
    """Split each row in two, by `side`. Each named field comes from the queries' or the keys' column."""
    chosen = {
        field: f"datum.side == 'Queries' ? datum.{queries} : datum.{keys}"
        for field, (queries, keys) in columns.items()
    }
    return (
        chart.transform_calculate(side="['Queries', 'Keys']")
        .transform_flatten(["side"])
        .transform_calculate(**chosen)
    )


def axis_title(expression: str, channel: str, offset: int | str | None = None) -> AnyChart:
    """Return a layer with an axis's title that follows the controls, which Vega-Lite's own cannot."""
    place: dict[str, Any] = {"y": "height", "yOffset": {"expr": str(offset or 34)}}
    if channel == "y":
        place = {"x": {"expr": f"-({offset or AXIS_ROOM + 12})"}, "angle": 270}
    return values([{}]).mark_text(text={"expr": expression}, **place)


def value_y(field: str, *, log: bool = False, title: str | None = None) -> alt.Y:
    """Return an axis of any measure. Without a title, it leaves room for an `axis_title`."""
    scale = alt.Scale(type="log", nice=False, padding=8) if log else alt.Scale(zero=False)
    axis = alt.Axis(labelExpr=SHORT_NUMBER, minExtent=alt.Undefined if title else AXIS_ROOM)
    return alt.Y(f"{field}:Q", title=title and title + " (log)" * log, scale=scale, axis=axis)


def component_x() -> alt.X:
    return alt.X("pc:O", title="Component", axis={"labelExpr": "'PC' + datum.value", "labelOverlap": True})


def order_by(field: str) -> dict[str, str]:
    """Return the sorting of names by a field of their rows."""
    return {"field": field, "op": "min"}


def zero_line(channel: str = "y") -> AnyChart:
    return values([{}]).mark_rule(color=FAINT).encode(alt.XDatum(0) if channel == "x" else alt.YDatum(0))


def finish(*layers: AnyChart, height: int | None = None, follows: Sequence[str] = (), **options: Any) -> Spec:
    """Return the specification of a plot, as `sized` does."""
    return sized(plain(*layers, height=height), *follows, **options)


def sized(
    spec: Spec,
    *follows: str,
    max_width: int | None = None,
    rows_by: tuple[str, int] | None = None,
    **params: Any,
) -> Spec:
    """Return a specification with `params`, and a parameter for each control that it `follows`.

    It is fitted to the window or the paper later, up to `max_width`. `rows_by` is a column, and the height
    that the chart needs for each of its values.
    """
    given = dict.fromkeys(follows) | params | {"on_paper": False, "full_width": None}
    declared = [{"name": name, "value": value} for name, value in given.items()]
    spec = {"config": CONFIG} | spec
    spec |= {
        "params": [*declared, *spec.get("params", [])],
        "usermeta": {"maxWidth": max_width, "rowsBy": rows_by},
    }
    if "facet" not in spec:
        spec["autosize"] = {"type": "fit-x", "contains": "padding"}
    return spec


def plain(*layers: AnyChart, height: int | None = None) -> Spec:
    """Return a plot as a dictionary, without Altair's own theme. Validation is left to the tests."""
    spec: Spec = (alt.layer(*layers) if layers[1:] else layers[0]).to_dict(validate=False)
    spec.pop("config", None)
    return spec if height is None else spec | {"height": height}
