"""The controls of pages that run over training."""

from collections.abc import Sequence

from eigenhouse.reports.charts.timeline import SPACINGS, Timeline, spacings
from eigenhouse.reports.controls import Control, Option, choice
from eigenhouse.reports.inventory import Checkpoint


def timelines(checkpoints: Sequence[Checkpoint]) -> dict[str, Timeline]:
    """Return a timeline for each value of the `spacing` control."""
    return {spacing: Timeline(tuple(checkpoints), spacing) for spacing in spacings(checkpoints)}


def spacing_control(checkpoints: Sequence[Checkpoint]) -> Control:
    return choice("spacing", "Checkpoints", [Option(name, SPACINGS[name]) for name in spacings(checkpoints)])


def checkpoint_slider(checkpoints: Sequence[Checkpoint]) -> Control:
    """Return a slider that starts at the last checkpoint."""
    stops = [
        Option(name, name if phase is None or phase in name else f"{name} ({phase})")
        for name, phase, _ in checkpoints
    ]
    return choice("checkpoint", "Checkpoint", stops, checkpoints[-1].name, "slider")
