"""Charts of any columns, for users' own pages."""

import json
from collections.abc import Mapping
from typing import Any

import altair as alt
import pyarrow as pa

from eigenhouse.reports.charts.common import colour_by, finish, legend, model_labels, rows
from eigenhouse.reports.charts.palette import BLUE, SERIES
from eigenhouse.reports.inventory import Model
from eigenhouse.reports.parts import Spec
from eigenhouse.reports.templating import numeric_columns
from eigenhouse.warehouse.errors import EigenhouseError, suggest

MARKS = ("line", "bar", "scatter", "heatmap")
_HEIGHT, _ROW = 280, 24


def generic_chart(
    mark: str, table: pa.Table, x: str, y: str, color: str | None, models: Mapping[str, Model]
) -> Spec:
    """Return a chart of the named columns. Categories keep the order of the query."""
    columns = {"x": x, "y": y} | ({} if color is None else {"color": color})
    for name in columns.values():
        if name not in table.column_names:
            raise EigenhouseError(f"The query has no column {name!r}. {suggest(name, table.column_names)}")
    numeric = {channel for channel, name in columns.items() if name in numeric_columns(table)}
    needed = {"heatmap": {"color"}, "bar": {"x" if "x" in numeric and "y" not in numeric else "y"}}.get(
        mark, set()
    )
    if missing := needed - numeric:
        raise EigenhouseError(f"A {mark} needs a column of numbers as its `{min(missing)}`.")
    continuous = needed or (numeric if mark == "scatter" else numeric - {"color"})

    # Vega-Lite reads dots, brackets and quotes in a field's name as syntax, so fields get plain names.
    fields = {channel: f"shown_{channel}" for channel in columns}
    chart = rows().transform_calculate(
        **{fields[c]: f"datum[{json.dumps(name)}]" for c, name in columns.items()}
    )
    encodings: dict[str, Any] = {
        channel: {"field": fields[channel], "title": _plain(name)}
        | ({"type": "quantitative"} if channel in continuous else {"type": "nominal", "sort": None})
        for channel, name in columns.items()
    }
    tips = [
        {"field": fields[c], "title": f"{_plain(name)} "}  # a tooltip treats `title` and `image` specially
        | (
            {"type": "quantitative", "format": ".6~g"}
            if pa.types.is_floating(table[name].type)
            else {"type": "nominal"}
        )
        for c, name in columns.items()
    ]
    if "x" not in continuous:
        encodings["x"]["axis"] = {"labelAngle": 0 if "x" in numeric else -40, "labelOverlap": True}
    elif pa.types.is_integer(table[x].type):
        encodings["x"]["axis"] = {"tickMinStep": 1}
    if color is not None:
        encodings["color"] = _colour(
            encodings["color"], table[color].drop_null().unique().to_pylist(), models
        )
        if mark == "bar" and color not in (x, y):
            encodings["xOffset" if "y" in needed else "yOffset"] = {
                "field": fields["color"],
                "type": "nominal",
                "sort": None,
            }
    drawn = {
        "line": lambda: chart.mark_line(color=BLUE, point={"color": BLUE, "size": 24}),
        "bar": lambda: chart.mark_bar(color=BLUE),
        "scatter": lambda: chart.mark_circle(color=BLUE, size=40, opacity=0.7),
        "heatmap": lambda: chart.mark_rect(stroke="white"),
    }[mark]()
    height = _HEIGHT if "y" in continuous else min(_ROW * len(table[y].unique()), 2000)
    return finish(drawn.encode(**encodings, tooltip=tips).properties(height=height))


def _colour(encoding: dict[str, Any], levels: list[Any], models: Mapping[str, Model]) -> Any:
    if encoding["type"] == "quantitative":
        has_both_signs = bool(levels) and min(levels) < 0 < max(levels)
        scale = {"scheme": "redblue", "domainMid": 0} if has_both_signs else {"scheme": "blues"}
        return encoding | {"scale": scale, "legend": {"gradientLength": 160, "titleOrient": "left"}}
    key = legend(150, symbolOpacity=1, labelExpr=model_labels(models.values()))
    if all(level in models for level in levels):
        return colour_by(encoding["field"], {level: models[level].colour for level in levels}, key)
    return encoding | {"scale": alt.Scale(range=list(SERIES)), "legend": key}


def _plain(name: str) -> str:
    """Vega-Lite pastes titles into expressions, without escaping backslashes or line breaks."""
    return " ".join(name.replace("\\", "/").split())
