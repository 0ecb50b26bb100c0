"""Charts of any columns, for users' own pages."""

import json
import re
from collections import Counter
from collections.abc import Mapping
from typing import Any

import altair as alt
import pyarrow as pa

from eigenhouse.reports.charts.common import finish, rows
from eigenhouse.reports.charts.keys import colour_by, legend
from eigenhouse.reports.charts.palette import BLUE, SERIES
from eigenhouse.reports.layout.parts import Spec
from eigenhouse.reports.output.templating import numeric_columns
from eigenhouse.reports.reading.inventory import Model
from eigenhouse.warehouse.basics.errors import EigenhouseError, suggest

MARKS: dict[str, dict[str, Any]] = {
    "line": {"type": "line", "color": BLUE, "point": {"color": BLUE, "size": 24}},
    "bar": {"type": "bar", "color": BLUE},
    "scatter": {"type": "circle", "color": BLUE, "size": 40, "opacity": 0.7},
    "heatmap": {"type": "rect", "stroke": "white"},
}
_RANGE = ("low", "high")
_HEIGHT, _ROW = 280, 24


def generic_chart(
    mark: str,
    table: pa.Table,
    columns: Mapping[str, str],
    titles: Mapping[str, str],
    models: Mapping[str, Model],
) -> Spec:
    """Return a chart of the `columns` for x, y, color, low and high. Categories keep their order."""
    for name in columns.values():
        if name not in table.column_names:
            raise EigenhouseError(
                f"The query has no column {name!r}. {suggest(str(name), table.column_names)}"
            )
    x, y, color = columns["x"], columns["y"], columns.get("color")
    numeric = {channel for channel, name in columns.items() if name in numeric_columns(table)}
    along = "x" if mark == "bar" and "x" in numeric and "y" not in numeric else "y"  # the axis of the values
    needed = {"heatmap": {"color"}, "bar": {along}}.get(mark, set())
    continuous = needed or (numeric if mark == "scatter" else numeric - {"color"})
    _check(mark, table, columns, numeric, along)

    # Vega-Lite reads dots, brackets and quotes in a field's name as syntax, so fields get plain names.
    fields = {channel: f"shown_{channel}" for channel in columns}
    chart = rows().transform_calculate(
        **{fields[c]: f"datum[{json.dumps(name)}]" for c, name in columns.items()}
    )
    encodings: dict[str, Any] = {
        channel: {"field": fields[channel], "title": _plain(titles.get(channel, name))}
        | ({"type": "quantitative"} if channel in continuous else {"type": "nominal", "sort": None})
        for channel, name in columns.items()
        if channel not in _RANGE
    }
    # A tooltip treats the titles `title` and `image` specially, so each ends in a space.
    tips = [
        alt.Tooltip(f"{fields[c]}:Q", title=f"{_plain(name)} ", format=".6~g")
        if pa.types.is_floating(table[name].type)
        else alt.Tooltip(f"{fields[c]}:N", title=f"{_plain(name)} ")
        for c, name in columns.items()
    ]
    if "x" not in continuous:
        encodings["x"]["axis"] = {"labelAngle": 0 if "x" in numeric else -40, "labelOverlap": True}
    elif pa.types.is_integer(table[x].type):
        encodings["x"]["axis"] = {"tickMinStep": 1}
    if color is not None:
        levels = table[color].drop_null().unique().to_pylist()
        encodings["color"] = _colour(encodings["color"], levels, models)
        if mark == "bar" and color not in (x, y):
            offset = "xOffset" if along == "y" else "yOffset"
            encodings[offset] = {"field": fields["color"], "type": "nominal", "sort": None}
    height = _HEIGHT if "y" in continuous else min(_ROW * len(table[y].unique()), 2000)
    layers = [chart.properties(mark=MARKS[mark]).encode(**encodings, tooltip=tips)]
    if "low" in columns:
        ends = {along: encodings[along] | {"field": fields["low"]}, f"{along}2": {"field": fields["high"]}}
        if mark == "bar":  # a bar's own colour would hide its error bar
            plain = {channel: encoding for channel, encoding in encodings.items() if channel != "color"}
            layers.append(chart.mark_rule(color="black").encode(**plain | ends))
        elif mark == "line":
            layers.insert(0, chart.mark_area(color=BLUE, opacity=0.2).encode(**encodings | ends))
        else:
            layers.insert(0, chart.mark_rule(color=BLUE).encode(**encodings | ends))
    return finish(*layers, height=height)


def _check(mark: str, table: pa.Table, columns: Mapping[str, str], numeric: set[str], along: str) -> None:
    """Refuse what would be drawn as something that it is not."""
    ends = [channel for channel in _RANGE if channel in columns]
    if ends and (len(ends) < 2 or mark == "heatmap"):
        raise EigenhouseError("A band or error bar needs both `low` and `high`, on a line, bar or scatter.")
    # Names down the side of a scatter make a dot plot. Numbers as text would be spaced evenly.
    is_dot_plot = (
        mark == "scatter" and "x" in numeric and not ends and not _reads_as_numbers(table[columns["y"]])
    )
    for channel in ["color"] if mark == "heatmap" else [*([] if is_dot_plot else [along]), *ends]:
        if channel not in numeric:
            remedy = f" Cast {columns[channel]!r} in the query, with ::double." if channel in columns else ""
            raise EigenhouseError(f"A {mark} needs a column of numbers as its `{channel}`.{remedy}")
    if mark != "scatter":
        value = "color" if mark == "heatmap" else along
        names = list(dict.fromkeys(name for c, name in columns.items() if c not in (value, *_RANGE)))
        places = Counter(zip(*(table[name].to_pylist() for name in names), strict=True))
        for place, n_rows in places.most_common(1):
            if n_rows > 1:
                where = " and ".join(f"{name} = {part!r}" for name, part in zip(names, place, strict=True))
                harm = "zigzag between them" if mark == "line" else "pile them up"
                raise EigenhouseError(
                    f"{n_rows} rows have {where}, and a {mark} would {harm}. Aggregate or filter them in "
                    "the query, or tell them apart with `color`."
                )


def _reads_as_numbers(column: pa.ChunkedArray) -> bool:
    values = column.drop_null().to_pylist()
    return bool(values) and all(
        re.fullmatch(r"\s*[-+]?[\d.,]+(e[-+]?\d+)?\s*", str(value)) for value in values
    )


def _colour(encoding: dict[str, Any], levels: list[Any], models: Mapping[str, Model]) -> Any:
    if encoding["type"] == "quantitative":
        has_both_signs = bool(levels) and min(levels) < 0 < max(levels)
        scale = {"scheme": "redblue", "domainMid": 0} if has_both_signs else {"scheme": "blues"}
        return encoding | {"scale": scale, "legend": {"gradientLength": 160, "titleOrient": "left"}}
    toys = json.dumps([model.name for model in models.values() if model.is_toy])
    label = f"datum.value + (indexof({toys}, datum.value) < 0 ? '' : ' (toy)')"
    room = 7 * max((len(str(level)) for level in levels), default=0) + 30
    key = legend(room, symbolOpacity=1, labelExpr=label)
    if all(level in models for level in levels):
        return colour_by(encoding["field"], {level: models[level].colour for level in levels}, key)
    return encoding | {"scale": alt.Scale(range=list(SERIES)), "legend": key}


def _plain(name: str) -> str:
    """Vega-Lite pastes titles into expressions, without escaping backslashes or line breaks."""
    return " ".join(name.replace("\\", "/").split())
