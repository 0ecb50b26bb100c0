"""Many runs on one axis. The control `palette` gives their colours, and `measure` names what is drawn."""

import functools
from collections.abc import Mapping, Sequence
from typing import Any

import altair as alt

from eigenhouse.reports.charts.common import (
    SHORT_NUMBER,
    AnyChart,
    axis_title,
    finish,
    rows,
    tooltips,
    value_y,
)
from eigenhouse.reports.charts.keys import (
    BAND,
    DASH,
    DRAWN,
    OPEN,
    legend,
    listed_scale,
    marks_key,
    noting_drawn,
)
from eigenhouse.reports.charts.palette import FAINT, MUTED
from eigenhouse.reports.layout.labels import short_names
from eigenhouse.reports.layout.parts import Spec
from eigenhouse.reports.reading.timeline import MOST_DOTTED

AXES = {"linear": "Step", "log": "Step (log scale)", "even": "Checkpoint number"}
_MOST_IN_KEY = 20
_HEIGHT = 280
_LEVEL = "palette.levels[palette.of[indexof(palette.models, datum.model)]]"


def palette(groups: Mapping[str, Sequence[str]], colours: Sequence[str], prefix: str = "") -> dict[str, Any]:
    """Return the colouring of the models in each group. The key puts `prefix` before a group's name."""
    labels = [prefix + name for name in short_names(list(groups), 24)]
    return {
        "levels": list(groups),
        "labels": labels,
        "colours": colours,
        "models": [model for models in groups.values() for model in models],
        "of": [place for place, models in enumerate(groups.values()) for _ in models],
        "room": 7 * max(map(len, labels)) + 25,
    }


def _colour(offset: int = 10) -> alt.Color:
    label = "palette.labels[indexof(palette.levels, datum.value)]"
    symbols: dict[str, Any] = {"symbolOpacity": 1, "symbolType": "circle", "symbolLimit": _MOST_IN_KEY}
    key = legend("palette.room", offset=offset, labelExpr=label, values=DRAWN, **symbols)
    scale = listed_scale("palette.levels", "palette.colours[{}]", _MOST_IN_KEY + 1)
    return alt.Color("level:N", title=None, scale=scale, legend=key)


def _x(axis: str) -> alt.X:
    if axis == "log":  # linear below step 1, so that step 0 has a place
        powers = alt.Axis(
            values=[0, *(10**n for n in range(13))], format=",d", labelOverlap="greedy", tickCount=14
        )
        return alt.X("step:Q", title=AXES[axis], scale={"type": "symlog", "nice": False}, axis=powers)
    ticks = alt.Axis(
        format=",d", labelExpr="datum.value % 1 ? '' : datum.label", tickCount={"expr": "full_width / 100"}
    )
    return alt.X("step:Q" if axis == "linear" else "place:Q", title=AXES[axis], scale={"nice": 6}, axis=ticks)


def _shown(expression: str, log: bool) -> str:
    return f"{expression} > 0 ? {expression} : null" if log else expression


def _drawn(chart: AnyChart, axis: str, by: str) -> AnyChart:
    """Drop the rows and the lines that cannot be drawn, so that they set neither the axes nor the key."""
    chart = chart.transform_filter(f"isValid(datum.{'place' if axis == 'even' else 'step'})")
    chart = chart.transform_joinaggregate(n_points="valid(shown)", groupby=[by])
    return noting_drawn(chart.transform_filter("datum.n_points"), "level", "palette.levels")


def _finished(*layers: AnyChart, log: bool) -> Spec:
    title = axis_title("measure" + " + ' (log)'" * log, "y")
    return finish(*layers, title, height=_HEIGHT, follows=["palette", "measure"])


@functools.cache
def every_run(axis: str, *, log: bool) -> Spec:
    """Return a line for each run. Pointing at one fades the others."""
    pointed = alt.selection_point(name="pointed", fields=["model"], on="pointerover", clear="pointerout")
    # Where steps restart, each phase is a line of its own.
    chart = rows().transform_calculate(
        level=_LEVEL, shown=_shown("datum.value", log), line="datum.model + '|' + datum.stretch"
    )
    chart = _drawn(chart, axis, "model").encode(
        x=_x(axis),
        y=value_y("shown", log=log),
        color=_colour(),
        detail=alt.Detail("model:N" if axis == "even" else "line:N"),
    )
    faded = alt.when(pointed).then(alt.value(0.85)).otherwise(alt.value(0.1))
    dots = chart.mark_circle(
        size=24, fillOpacity={"expr": f"datum.n_points <= {MOST_DOTTED} ? 1 : 0"}
    ).encode(opacity=faded, tooltip=tooltips(model="Run", level="Colour", step="Step:,d", value="Value:.4~g"))
    lines = chart.mark_line(strokeWidth=1.2, strokeCap="round", strokeJoin="round").encode(opacity=faded)
    return _finished(lines.properties(name="lines"), dots.add_params(pointed), log=log)


@functools.cache
def groups(axis: str, *, log: bool) -> Spec:
    chart = rows().transform_calculate(
        level="datum.setting_text",
        shown=_shown("datum.mean", log),
        low=_shown("(isValid(datum.sd) ? datum.mean - datum.sd : null)", log),
        high="isValid(datum.low) ? datum.mean + datum.sd : null",
    )
    tips = tooltips(
        level="Setting",
        step="Step:,d",
        mean="Mean:.4~g",
        sd="Standard deviation:.3~g",
        n_runs="Runs",
        n_not_finite="Left out as NaN",
    )
    chart = _drawn(chart, axis, "level").encode(x=_x(axis), color=_colour(), detail=alt.Detail("stretch:N"))
    means = chart.encode(y=value_y("shown", log=log))
    band = chart.encode(y=alt.Y("low:Q", title=None), y2=alt.Y2("high:Q"))
    dots = means.encode(tooltip=tips)
    return _finished(
        band.mark_area(opacity=0.18).properties(name="bands"),
        means.mark_line(),
        band.mark_rule(opacity=0.5),
        dots.mark_point(size=30, opacity=1),
        dots.transform_filter("!datum.n_not_finite").mark_circle(size=30, opacity=1).properties(name="whole"),
        marks_key({"Mean over runs": DASH, "± 1 standard deviation": BAND, "Some runs are NaN": OPEN}),
        log=log,
    )


@functools.cache
def against_outcome() -> Spec:
    outcomes = alt.LookupData(alt.NamedData("outcomes"), "model", ["outcome"])
    chart = rows().transform_lookup("model", from_=outcomes).transform_calculate(level=_LEVEL)
    chart = noting_drawn(chart.transform_filter("isValid(datum.outcome)"), "level", "palette.levels")
    free = alt.Scale(zero=False, padding=12, nice=False)
    dots = chart.mark_circle(size=60, opacity=0.85).encode(
        x=alt.X("value:Q", title=None, scale=free, axis={"labelExpr": SHORT_NUMBER, "tickCount": 6}),
        y=value_y("outcome"),
        color=alt.when("isValid(datum.level)").then(_colour(offset=24)).otherwise(alt.value(FAINT)),
        tooltip=tooltips(model="Run", value="Measure:.4~g", outcome="Outcome:.4~g"),
    )
    words = "'r = ' + format(datum.r, '.2f') + ' over ' + datum.n_runs + ' runs'"
    words += " + '; of the ranks, ' + format(datum.spearman, '.2f')"
    r = rows("correlation").mark_text(text={"expr": words}, align="left", x=4, y=-6, color=MUTED)
    titles = axis_title("measure + ' at ' + point", "x"), axis_title("'Outcome: ' + outcome", "y")
    follows = ["palette", "measure", "outcome", "point"]
    return finish(dots.properties(name="dots"), r, *titles, height=_HEIGHT, follows=follows)
