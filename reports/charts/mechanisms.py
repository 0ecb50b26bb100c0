"""Charts of how a head works: the tokens that it attends to, and the rotary frequencies that it uses."""

import functools

import altair as alt

from eigenhouse.reports.charts.common import AnyChart, finish, order_by, rows, tooltips
from eigenhouse.reports.charts.heads import of_chosen_head
from eigenhouse.reports.charts.keys import Measure, colour_by, legend
from eigenhouse.reports.charts.palette import BLUE, FAINT, MUTED, ORANGE
from eigenhouse.reports.layout.parts import Spec

PARTS = {"share_of_mean": "Mean (a bias by distance)", "share_of_spread": "Spread (content)"}


def _wavelength(column: str) -> alt.X:
    axis = alt.Axis(values=[10**power for power in range(10)], format="~s", labelOverlap="greedy")
    scale = alt.Scale(type="log", nice=False)
    return alt.X(f"{column}:Q", title="Wavelength in tokens (log)", scale=scale, axis=axis)


def _context_line() -> list[AnyChart]:
    line = rows().transform_aggregate(length="max(context_length)").encode(x=_wavelength("length"))
    label = line.mark_text(text="Context", y=-6, color=MUTED, fontSize=11)
    return [line.mark_rule(color=MUTED, strokeDash=[4, 4]), label]


@functools.cache
def frequencies() -> Spec:
    """Return one head's share in each rotary pair, for the mean and for the spread."""
    colours = dict(zip(PARTS.values(), (ORANGE, BLUE), strict=True))
    chart = rows().transform_fold(list(PARTS), as_=["column", "share"])
    chart = chart.transform_calculate(part=f"{PARTS}[datum.column]").encode(
        x=_wavelength("wavelength"),
        y=alt.Y("share:Q", title="Share of that part", axis={"format": "%"}),
        color=colour_by("part", colours, legend(170, offset=16)),
        tooltip=tooltips(pair="Pair", wavelength="Wavelength:,.0f", part="Part", share="Share:.1%"),
    )
    dots = chart.mark_circle(size=24, opacity=1).properties(name="dots")
    return of_chosen_head(*_context_line(), chart.mark_line(strokeWidth=1.2), dots)


@functools.cache
def frequencies_by_layer(column: str) -> Spec:
    """Return a cell for each layer and rotary pair, which reaches halfway to its neighbours."""
    cells = rows().transform_joinaggregate(
        fastest="min(wavelength)", slowest="max(wavelength)", n_pairs="count()", groupby=["layer"]
    )
    cells = cells.transform_calculate(
        reach="datum.n_pairs > 1 ? pow(datum.slowest / datum.fastest, 0.5 / (datum.n_pairs - 1)) : 1.5",
        start="datum.wavelength / datum.reach",
        end="datum.wavelength * datum.reach",
    )
    colour = Measure(column, "Mean share", "blues", None).colour()
    cells = cells.mark_rect().encode(
        x=_wavelength("start"),
        x2=alt.X2("end:Q"),
        y=alt.Y("layer:O", title="Layer", sort="descending", axis={"labelOverlap": True}),
        color=colour.legend(offset=20, titleOrient="left", gradientLength=120, tickCount=3),
        tooltip=tooltips(layer="Layer", pair="Pair", wavelength="Wavelength:,.0f", **{column: "Share:.1%"}),
    )
    return finish(cells.properties(name="cells"), *_context_line(), height=260)


@functools.cache
def pattern() -> Spec:
    """Return attention from each token to each other. The control `tokens` has their labels."""
    scale = alt.Scale(domain={"expr": "sequence(length(tokens))"})
    axis = {"labelExpr": "tokens[datum.value]", "labelFontSize": {"expr": "length(tokens) > 28 ? 8 : 11"}}
    upright = axis | {"labelAngle": -90, "labelOverlap": True}
    cells = rows().transform_filter("datum.weight > 0")
    cells = cells.transform_calculate(token="tokens[datum.position]", key_token="tokens[datum.key_position]")
    cells = cells.mark_rect(stroke="white", strokeWidth=0.3).encode(
        x=alt.X("key_position:O", title="Attended to", scale=scale, axis=upright),
        y=alt.Y("position:O", title="Attending token", scale=scale, axis=axis),
        color=Measure("weight", "Attention").colour(),
        tooltip=tooltips(token="From", key_token="To", weight="Attention:.3f"),
    )
    spec = of_chosen_head(cells.properties(name="cells"), height=None, follows=["tokens"])
    return spec | {"usermeta": {"maxWidth": 800, "rowsBy": None}}


@functools.cache
def needles() -> Spec:
    """Return a square for each needle, in a row for each probe."""
    chart = rows().transform_window(place="row_number()")
    x = alt.X("depth:Q", title="Place of the needle in the context", scale={"domain": [0, 1]})
    squares = chart.mark_square(size=260, opacity=1, stroke=FAINT, strokeWidth=0.5).encode(
        x=x.axis(format="%", tickCount=4),
        y=alt.Y("label:N", title=None, sort=order_by("place")),
        color=Measure("accuracy", "Accuracy").colour(),
        tooltip=tooltips(label="Probe", distance="Distance:,d", accuracy="Accuracy:.2f", loss="Loss:.3~g"),
    )
    return finish(squares.properties(name="squares"), max_width=900, rows_by=("label", 28))
