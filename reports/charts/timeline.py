"""The horizontal axis of every chart over training. It is drawn from a parameter, so runs share charts."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import altair as alt

from eigenhouse.reports.charts.common import CONFIG, AnyChart, axis_title, cursor, plain, rows, sized, values
from eigenhouse.reports.charts.palette import INK, MUTED
from eigenhouse.reports.layout.parts import Spec
from eigenhouse.reports.reading.timeline import PLOT_WIDTHS


class TimeAxis(NamedTuple):
    """Gives rows their place, as the field `x`. `of` names the control that holds a `timeline`."""

    of: str

    def rows(self, name: str = "rows") -> AnyChart:
        placed = rows(name).transform_calculate(x=self._place("datum.checkpoint"))
        return placed.transform_filter("isValid(datum.x)")

    def logged_rows(self, name: str) -> AnyChart:
        """Place rows of `logged_curves` at their own steps."""
        by_step = f"{self.of}.spacing == 'log' ? log(1 + max(datum.step, 0) / {self.of}.unit) : datum.step"
        return rows(name).transform_calculate(x=f"{self.of}.spacing == 'even' ? datum.place : {by_step}")

    def _place(self, checkpoint: str) -> str:
        return f"{self.of}.places[indexof({self.of}.checkpoints, {checkpoint})]"

    def x(self, *, labelled: bool = True) -> alt.X:
        fitting = " + ".join(f"(full_width - 70 >= {width})" for width in PLOT_WIDTHS[1:])
        ticks = f"{self.of}.ticks[0 + {fitting}]"
        axis: dict[str, Any] = {
            "values": {"expr": f"{ticks}.places"},
            "tickCount": 100,
            "labels": labelled,
            "labelExpr": f"{ticks}.labels[indexof({ticks}.places, datum.value)]",
            "labelAngle": {"expr": f"{self.of}.drop ? -40 : 0"},
            "labelAlign": {"expr": f"{self.of}.drop ? 'right' : 'center'"},
            "labelBaseline": "top",
            "labelOverlap": False,
            "labelFlush": False,
        }
        scale = {"domain": {"expr": f"{self.of}.domain"}, "nice": False, "zero": False}
        return alt.X("x:Q", title=None, scale=scale, axis=axis)

    def frame(self, *, labelled: bool = True, named: bool = True) -> list[AnyChart]:
        """Return layers with a dashed line between phases, their names above, and the axis's title."""
        spans = values([{}]).transform_calculate(span=f"{self.of}.phases").transform_flatten(["span"])
        spans = spans.transform_calculate(x="datum.span.start", label="datum.span.label")
        x = alt.X("x:Q", title=None)
        lines = spans.transform_filter("datum.span.number").mark_rule(color=MUTED, strokeDash=[4, 4])
        # A name that is wider than its phase ends with it, and every other one stands higher.
        is_tight = "7 * length(datum.label) > scale('x', datum.span.end) - scale('x', datum.x)"
        spare = "width - scale('x', datum.x) - 6 * length(datum.label)"
        names = spans.transform_filter(f"length({self.of}.phases) > 1").mark_text(
            align="left",
            baseline="bottom",
            dx={"expr": f"min(3, {spare})"},
            y={"expr": f"datum.span.number % 2 && (is_crowded || {is_tight}) ? -17 : -4"},
            color=MUTED,
        )
        title = axis_title(f"{self.of}.title", "x", f"34 + {self.of}.drop")
        return [
            lines.encode(x=x),
            *[names.encode(x=x, text=alt.Text("label:N"))] * named,
            *[title] * labelled,
        ]

    def dots(self, chart: AnyChart, **look: str) -> AnyChart:
        """Return a dot at each checkpoint. Crowded dots are hidden, but keep their tooltips."""
        size, opacity = (f"{self.of}.isSparse ? {a} : {b}" for a, b in ((34, 90), (1, 0)))
        return chart.mark_circle(size={"expr": size}, opacity={"expr": opacity}, **look)

    def marker(self, name: str) -> AnyChart:
        """Return a layer with a line at the checkpoint that the slider is on."""
        placed = cursor().transform_calculate(x=self._place("checkpoint"))
        line = placed.transform_filter("isValid(datum.x)").mark_rule(color=INK, strokeWidth=1.5)
        return line.encode(x=alt.X("x:Q", title=None)).properties(name=name)

    def finish(self, *layers: AnyChart, follows: Sequence[str] = ()) -> Spec:
        return self.stacked([plain(*self.frame(), *layers, height=240)], *follows)

    def stacked(self, plots: Sequence[Spec], *follows: str) -> Spec:
        """Return plots one above another."""
        spec = dict(plots[0])
        if plots[1:]:
            apart = dict.fromkeys(("color", "strokeDash", "shape", "fill"), "independent")
            spec = {
                "vconcat": [{k: v for k, v in p.items() if k not in ("$schema", "datasets")} for p in plots],
                "datasets": {name: data for p in plots for name, data in p["datasets"].items()},
                "spacing": 10,
                "resolve": {"scale": {"x": "shared"} | apart},
            }
        phases = f"{self.of}.phases"
        room = {"expr": f"length({phases}) > 1 ? 34 : 10"}  # for their names
        spec["config"] = CONFIG | {"legend": CONFIG["legend"] | {"offset": room}}
        spec["params"] = [{"name": "is_crowded", "expr": f"130 * length({phases}) > full_width"}]
        return sized(spec, self.of, *follows)


TIME = TimeAxis("timeline")
