"""The checkpoints that a folder or repo holds, and which of them a sweep takes."""

from collections.abc import Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase
from typing import Any

from eigenhouse.ingest.basics.progress import log, some_names
from eigenhouse.ingest.sources.checkpoint_names import counts_epochs, natural_order, without_weight_suffix
from eigenhouse.warehouse.basics.errors import EigenhouseError, suggest

MAX_ENTRIES = 100_000
_FINISHED = ("final", "last")


@dataclass(frozen=True)
class Found:
    """A checkpoint that has been seen, but not opened."""

    name: str
    phase: str | None
    step: int | None
    entry: str  # its file, subfolder, branch or tag
    commit: str | None = None
    step_may_move: bool = False  # the step was read from its files, not its name
    problem: str | None = None

    @property
    def place(self) -> dict[str, Any]:
        return {"checkpoint": self.name, "phase": self.phase, "step": self.step}


def require_few(count: int, origin: str) -> None:
    """Refuse a folder or repo with more entries than any training run leaves."""
    if count > MAX_ENTRIES:
        raise EigenhouseError(
            f"{origin} has {count:,} entries, and a sweep reads up to {MAX_ENTRIES:,}. Put the checkpoints "
            "that you want, or links to them, in a folder of their own."
        )


def matching(found: list[Found], patterns: Sequence[str], origin: str) -> list[Found]:
    """Return the checkpoints that `--match` names or, without it, those that have a place in training."""
    if not patterns:
        return _placeable(found)
    for pattern in patterns:
        if not any(matches(checkpoint, pattern) for checkpoint in found):
            near = suggest(without_weight_suffix(pattern), (checkpoint.name for checkpoint in found))
            raise EigenhouseError(f"--match {pattern!r} matches no whole name in {origin}. {near}")
    return [checkpoint for checkpoint in found if any(matches(checkpoint, pattern) for pattern in patterns)]


def in_training_order(found: list[Found], phases: list[str]) -> list[Found]:
    """Sort as the `checkpoints` table does."""
    position = {phase: index for index, phase in enumerate(phases)}
    return sorted(
        found,
        key=lambda checkpoint: (
            checkpoint.phase is None and checkpoint.step is None,
            -1 if checkpoint.phase is None else position[checkpoint.phase],
            checkpoint.step is None,
            checkpoint.step or 0,
            natural_order(checkpoint.name),
            checkpoint.name,
        ),
    )


def warn_of_mixed_units(found: list[Found]) -> None:
    """Warn if one phase counts both epochs and steps, which cannot be put in order."""
    examples: dict[str | None, dict[bool, str]] = {}
    for checkpoint in found:
        if checkpoint.step is not None:
            in_epochs = counts_epochs(checkpoint.name) and not checkpoint.step_may_move
            examples.setdefault(checkpoint.phase, {}).setdefault(in_epochs, checkpoint.name)
    if mixed := next((names for names in examples.values() if len(names) > 1), None):
        log.warning(
            "%s counts epochs and %s does not, so their order may be wrong. Choose one kind with --match, "
            "or set steps with `eigenhouse label`.",
            mixed[True],
            mixed[False],
        )


def matches(checkpoint: Found, pattern: str) -> bool:
    """Return whether a `--match` pattern names the checkpoint."""
    return any(name == pattern or fnmatchcase(name, pattern) for name in (checkpoint.name, checkpoint.entry))


def _placeable(found: list[Found]) -> list[Found]:
    if all(checkpoint.step is None for checkpoint in found):
        return found
    # `best` or `main` could lie anywhere on the curve, and would be drawn at its end.
    unplaced = {
        checkpoint.name
        for checkpoint in found
        if checkpoint.step is None and not any(word in checkpoint.name.lower() for word in _FINISHED)
    }
    if unplaced:
        log.info("Left out, having no step: %s. --match '*' takes them too.", some_names(sorted(unplaced)))
    return [checkpoint for checkpoint in found if checkpoint.name not in unplaced]
