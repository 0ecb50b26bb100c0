"""The horizontal axis of every chart over training: checkpoints, evenly spaced or by step."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import altair as alt

from eigenhouse.reports.charts.common import CONFIG, AnyChart, cursor, finish, rows, values
from eigenhouse.reports.charts.palette import INK, MUTED
from eigenhouse.reports.inventory import Checkpoint
from eigenhouse.reports.parts import Spec

SPACINGS = {"even": "Evenly spaced", "linear": "By step", "log": "By step, log scale"}
_MOST_CHECKPOINTS_DOTTED = 30


def spacings(checkpoints: Sequence[Checkpoint]) -> list[str]:
    """Return the ways to space checkpoints. Steps serve only if all are known and none restarts."""
    steps = [checkpoint.step for checkpoint in checkpoints if checkpoint.step is not None]
    rising = len(steps) == len(checkpoints) > 1 and all(0 <= a < b for a, b in itertools.pairwise(steps))
    return list(SPACINGS) if rising else ["even"]


@dataclass(frozen=True)
class Timeline:
    """Gives each row with a `checkpoint` its place, as the field `x`."""

    checkpoints: tuple[Checkpoint, ...]
    spacing: str = "even"

    @property
    def is_sparse(self) -> bool:
        """Whether there is room to mark each checkpoint with a dot."""
        return len(self.checkpoints) <= _MOST_CHECKPOINTS_DOTTED

    @property
    def _places(self) -> list[int]:
        return [index if self.spacing == "even" else c.step or 0 for index, c in enumerate(self.checkpoints)]

    def rows(self, name: str = "rows") -> AnyChart:
        placed = rows(name).transform_calculate(x="places[indexof(checkpoints, datum.checkpoint)]")
        return placed.transform_filter("isValid(datum.x)")

    def x(self, *, labelled: bool = True, margin: float = 0) -> alt.X:
        """Return the axis. `margin` widens it by that many checkpoints, for marks that have a width."""
        places = self._places
        scale: dict[str, Any] = {
            "domain": [places[0] - margin, places[-1] + margin],
            "nice": False,
            "zero": False,
        }
        axis: dict[str, Any] = {
            "title": "Step",
            "format": ",d",
            "tickMinStep": 1,
            "tickCount": {"expr": "width / 80"},
        }
        if self.spacing == "even":
            axis = self._even_axis()
        elif self.spacing == "log":
            # Linear below the first step after 0, so that step 0 has a place.
            least = min(place for place in places if place > 0)
            scale |= {"type": "symlog", "constant": least / 2}
            powers = [10**power for power in range(19) if max(least, places[0]) <= 10**power <= places[-1]]
            ticks = [*([0] if places[0] == 0 else []), *powers] if len(powers) > 1 else places
            axis = {"title": "Step (log scale)", "format": ",d", "values": ticks, "labelOverlap": "greedy"}
        if not labelled:
            axis |= {"title": None, "labels": False}
        return alt.X("x:Q", scale=scale, axis=axis)

    @property
    def _by_step(self) -> bool:
        return all(checkpoint.step is not None for checkpoint in self.checkpoints)

    @property
    def _labels(self) -> list[str]:
        return [f"{c.step:,}" if self._by_step else c.name for c in self.checkpoints]

    def _even_axis(self) -> dict[str, Any]:
        count = len(self.checkpoints)
        room = 7 * max(map(len, self._labels)) + 22 if self._by_step else 26
        return {
            "title": "Step (checkpoints evenly spaced)" if self._by_step else "Checkpoint",
            "values": {"expr": f"sequence(0, {count}, max(1, ceil({count * room} / max(width, 1))))"},
            # Checkpoints' names differ at their ends.
            "labelExpr": "truncate(labels[datum.value], 20, 'left')",
            "labelAngle": 0 if self._by_step else -40,
            "labelAlign": "center" if self._by_step else "right",
            "labelBaseline": "top",
            "labelOverlap": False,
            "labelFlush": False,
        }

    def phases(self, *, labelled: bool = True) -> list[AnyChart]:
        """Return layers with a dashed line between phases, and their names above the plot."""
        places = self._places
        starts = [
            i for i, c in enumerate(self.checkpoints) if i == 0 or c.phase != self.checkpoints[i - 1].phase
        ]
        if len(starts) == 1:
            return []
        edges = [places[0], *((places[i - 1] + places[i]) / 2 for i in starts[1:]), places[-1]]
        spans = [
            {"x": start, "end": end, "phase": self.checkpoints[index].phase or ""}
            for index, (start, end) in zip(starts, itertools.pairwise(edges), strict=True)
        ]
        lines = values(spans[1:]).mark_rule(color=MUTED, strokeDash=[4, 4]).encode(x="x:Q")
        room = {"expr": "max(scale('x', datum.end) - scale('x', datum.x) - 6, 14)"}
        names = values(spans).mark_text(align="left", baseline="bottom", dx=3, y=-4, color=MUTED, limit=room)
        return [lines, names.encode(x="x:Q", text="phase:N", tooltip="phase:N")] if labelled else [lines]

    def marker(self) -> AnyChart:
        """Return a layer with a line at the checkpoint that the slider is on."""
        placed = cursor().transform_calculate(x="places[indexof(checkpoints, checkpoint)]")
        return placed.mark_rule(color=INK, strokeWidth=1.5).encode(x="x:Q").properties(name="marker")

    def finish(self, chart: AnyChart, *follows: str) -> Spec:
        names = [checkpoint.name for checkpoint in self.checkpoints]
        spec = finish(chart, *follows, checkpoints=names, places=self._places, labels=self._labels)
        if len({checkpoint.phase for checkpoint in self.checkpoints}) > 1:  # room for their names
            spec["config"] = CONFIG | {"legend": CONFIG["legend"] | {"offset": 26}}
        return spec
