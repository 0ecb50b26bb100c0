"""A table of numbers as a heatmap, with a named row for each model or matrix."""

import functools
from typing import Any, NamedTuple

import altair as alt

from eigenhouse.reports.charts.common import AnyChart, finish, order_by, rows, tooltips
from eigenhouse.reports.charts.keys import Measure
from eigenhouse.reports.charts.palette import FAINT, INK
from eigenhouse.reports.layout.parts import Spec

ROW = 26


class Named(NamedTuple):
    """Rows that are named by `column`, in the order of the list `names`, under the expression `label`."""

    column: str
    names: str
    label: str
    follows: tuple[str, ...]

    def rows(self) -> AnyChart:
        return rows().transform_calculate(row_place=f"indexof({self.names}, datum.{self.column})")

    def y(self) -> alt.Y:
        axis = alt.Axis(labelColor=INK, labelExpr=self.label)
        return alt.Y(f"{self.column}:N", title=None, sort=order_by("row_place"), axis=axis)


class Across(NamedTuple):
    """A column of numbers from 0. A row has `n_cells`, of which this number's is the `cell`th."""

    column: str
    title: str
    n_cells: str  # these are expressions
    cell: str
    labels: tuple[str, ...] = ()  # of the cells; without them the axis is a share


# A model of under ten layers leaves some tenths empty, so its cells are its layers, and wider.
DEPTHS = Across("depth_bin", "Depth", "datum.n_bins", "ceil(datum.depth_bin * (datum.n_bins - 1) / 10)")
N_BINS = "least(depth, 10)::integer as n_bins"
WITH_DEPTH = "{} inner join internal.model_depths using (model, checkpoint)".format


def components(count: int) -> Across:
    return Across("pc", "Component", str(count), "datum.pc", tuple(f"PC{pc}" for pc in range(count)))


def _x(across: Across, field: str) -> alt.X:
    n = len(across.labels)
    axis: dict[str, Any] = {"format": "%", "values": [0, 0.2, 0.4, 0.6, 0.8, 1]}
    if across.labels:
        label = f"{list(across.labels)}[floor(datum.value * {n})]"
        axis = {"values": [(cell + 0.5) / n for cell in range(n)], "labelExpr": label}
    labels = {"labelOverlap": True, "labelFontSize": 11, "labelPadding": 4}
    axis |= labels | {"tickCount": 20, "domain": False, "ticks": not across.labels}
    return alt.X(f"{field}:Q", title=across.title, scale={"domain": [0, 1], "nice": False}, axis=axis)


@functools.cache
def heatmap(down: Named, across: Across, measure: Measure, count: str = "n_heads", text: str = "") -> Spec:
    """Every cell shows its value, or the expression `text`, where there is room. An empty one has a dash."""
    placed = down.rows().transform_calculate(n_cells=across.n_cells, cell=across.cell)
    dashes = placed.transform_aggregate(
        row_place="min(row_place)", n_cells="max(n_cells)", groupby=[down.column]
    )
    dashes = dashes.transform_calculate(cell="sequence(datum.n_cells)").transform_flatten(["cell"])
    edges = {
        name: f"(datum.cell + {part}) / datum.n_cells"
        for name, part in (("start", 0), ("middle", 0.5), ("end", 1))
    }
    value, column = f"datum.{measure.column}", across.column
    tips = {
        down.column: down.column.title(),
        "checkpoint": "Checkpoint",
        column: column.replace("_", " ").title(),
        measure.column: f"{measure.title}:.3~g",
        count: count.removeprefix("n_").title(),
    }
    cells = placed.transform_filter(f"isValid({value})").transform_calculate(**edges)
    cells = cells.encode(tooltip=tooltips(**tips))
    room, dark = "width / datum.n_cells", f"luminance(scale('color', {value})) < 0.26"
    look = {
        "text": {"expr": text or f"format({value}, '{measure.format}')"},
        "fontSize": {"expr": f"clamp({room} / {4 if text else 2.9}, 8, {10 if text else 11})"},
        "opacity": {"expr": f"{room} < {28 if text else 21} ? 0 : 1"},
        "color": {"expr": f"{dark} ? 'white' : '{INK}'"},
    } | ({"dy": -5, "lineHeight": 11} if text else {})
    rectangles = cells.mark_rect(stroke="white", strokeWidth=1.5)
    chart = alt.layer(
        dashes.transform_calculate(**edges).mark_text(text="–", color=FAINT).encode(x=_x(across, "middle")),
        rectangles.encode(x=_x(across, "start"), x2=alt.X2("end:Q"), color=measure.colour()).properties(
            name="cells"
        ),
        cells.mark_text(**look).encode(x=_x(across, "middle")),
    )
    max_width, rows_by = 200 + 90 * (len(across.labels) or 10), (down.column, ROW + 4 * bool(text))
    return finish(chart.encode(y=down.y()), follows=down.follows, max_width=max_width, rows_by=rows_by)
