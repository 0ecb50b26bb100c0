"""What a trainer logged, at its own steps, on the axis of the checkpoints."""

import functools

import altair as alt

from eigenhouse.reports.charts.common import AXIS_ROOM, SHORT_NUMBER, axis_title, plain, tooltips
from eigenhouse.reports.charts.keys import legend
from eigenhouse.reports.charts.palette import INK, SERIES
from eigenhouse.reports.charts.timeline import TIME
from eigenhouse.reports.layout.parts import Spec
from eigenhouse.reports.reading.timeline import MOST_DOTTED

# A line is named after its table too, if two tables have its name.
_LINE = "datum.name + (datum.n_tables > 1 ? ' (' + datum.table_name + ')' : '')"


@functools.cache
def strip(dataset: str, *, log: bool, is_last: bool, is_alone: bool = False) -> Spec:
    """Return a plot for `TIME.stacked`. The control `DATASET_title` names what it shows."""
    chart = TIME.logged_rows(dataset).transform_joinaggregate(
        n_tables="distinct(table_name)", n_points="count()", groupby=["name"]
    )
    chart = chart.transform_calculate(line=_LINE, shown=f"{'datum.value <= 0 ? null : ' * log}datum.value")
    scale = alt.Scale(type="log", nice=False) if log else alt.Scale(zero=False)
    axis = alt.Axis(tickCount=5 if is_alone else 3, labelExpr=SHORT_NUMBER, minExtent=AXIS_ROOM)
    near = {} if is_alone else {"offset": 4}
    key = legend(150, symbolType="stroke", symbolStrokeWidth=3, symbolOpacity=1, **near)
    chart = chart.encode(
        x=TIME.x(labelled=is_last),
        y=alt.Y("shown:Q", title=None, scale=scale, axis=axis),
        color=alt.Color("line:N", title=None, scale={"range": [INK, "#9aa3ae", *SERIES]}, legend=key),
        tooltip=tooltips(line="Logged", step="Step:,d", value="Value:.4~g"),
    )
    return plain(
        *TIME.frame(labelled=is_last, named=is_alone),
        chart.mark_line(strokeWidth=1.5, strokeCap="round", strokeJoin="round").properties(name=dataset),
        chart.mark_circle(size=24, opacity={"expr": f"datum.n_points <= {MOST_DOTTED} ? 1 : 0"}),
        axis_title(f"{dataset}_title + '{' (log)' * log}'", "y"),
        *[TIME.marker(f"{dataset}_marker")] * (not is_alone),
        height=240 if is_alone else 90,
    )
