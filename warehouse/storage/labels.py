"""Phases, steps and notes. They are stored apart from results, so changing one recomputes nothing."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from eigenhouse.warehouse.basics.errors import EigenhouseError, suggest
from eigenhouse.warehouse.basics.files import read_document
from eigenhouse.warehouse.basics.names import check_name
from eigenhouse.warehouse.basics.selection import Names, choose
from eigenhouse.warehouse.storage.store import Location, Store


@dataclass
class Labels:
    """One model's labels. Those of a checkpoint that has no results are ignored."""

    model: str
    phases: list[str] = field(default_factory=list)  # in training order
    phase_of: dict[str, str] = field(default_factory=dict)
    step_of: dict[str, int] = field(default_factory=dict)
    failures: dict[str, str] = field(default_factory=dict)  # why a checkpoint could not be ingested
    family: str | None = None  # the model's group; the labels file calls it `family`
    note: str | None = None

    def place(self, checkpoint: str, phase: str | None, step: int | None) -> None:
        """Set a checkpoint's phase and step, where given. A new phase comes after the known ones."""
        check_place(phase, step)
        if phase is not None:
            self.phase_of[checkpoint] = phase
            if phase not in self.phases:
                self.phases.append(phase)
        if step is not None:
            self.step_of[checkpoint] = step

    def order_phases(self, phases: Sequence[str]) -> None:
        """Put `phases` first, in that order."""
        for phase in phases:
            check_name(phase, "phase")
        self.phases = list(dict.fromkeys([*phases, *self.phases]))

    def forget(self, checkpoint: str) -> None:
        for by_checkpoint in (self.phase_of, self.step_of, self.failures):
            by_checkpoint.pop(checkpoint, None)


def check_place(phase: str | None, step: int | None) -> None:
    """Refuse an unusable phase or step. Call it before computing, too."""
    if phase is not None:
        check_name(phase, "phase")
    if step is not None and not _is_step(step):
        raise EigenhouseError(f"The step is {step!r}. Give a whole number, 0 or more.")


def _is_step(step: Any) -> bool:
    return type(step) is int and 0 <= step < 2**63


def read_labels(path: Path) -> Labels:
    """Read a labels file. A missing one raises FileNotFoundError."""
    remedy = "Restore it from a copy, or delete it and label the model again."
    try:
        labels = Labels(**read_document(path))
        texts = [labels.model, *labels.phase_of.values(), *labels.failures.values()]
        texts += [text for text in (labels.family, labels.note) if text is not None]
        if (
            isinstance(labels.phases, list)
            and all(isinstance(text, str) for text in texts + labels.phases)
            and all(map(_is_step, labels.step_of.values()))
        ):
            return labels
    except (EigenhouseError, TypeError, AttributeError):
        pass
    raise EigenhouseError(f"{path} is damaged: it is not a valid labels file. {remedy}")


def labels_of(store: Store, model: str) -> Labels:
    """Return a model's labels, empty if it has none."""
    try:
        return read_labels(store.labels_path(model))
    except FileNotFoundError:
        return Labels(model)


@contextmanager
def editing_labels(store: Store, model: str) -> Iterator[Labels]:
    """Yield a model's labels under the writers' lock, and save them if the block changes them."""
    with store.writing():
        labels = labels_of(store, model)
        before = asdict(labels)
        yield labels
        if vars(labels) != before:
            store.write(store.labels_path(model), vars(labels))


def label(
    model: str,
    checkpoint: Names = None,
    *,
    warehouse: Location = None,
    phase: str | None = None,
    step: int | None = None,
    phases: Sequence[str] | None = None,
    family: str | None = None,
    note: str | None = None,
    clear: bool = False,
) -> None:
    """Set a checkpoint's `phase` and `step`, or a model's order of `phases`, `family` and `note`.

    `checkpoint` is one name or glob, or several. With `clear`, their labels (or, without a checkpoint, the
    group and note) go first. `family` is the name of its group.
    """
    store = Store(warehouse)
    chosen = choose(checkpoint, _checkpoints_of(store, model), f"{model} has no checkpoint {{}}.")
    if step is not None and len(chosen) > 1:
        raise EigenhouseError(f"A step belongs to one checkpoint, and {len(chosen)} are named. Name one.")
    if not chosen and (phase is not None or step is not None):
        raise EigenhouseError("A phase or step belongs to one checkpoint. Name it with --checkpoint.")
    if not clear and all(given is None for given in (phase, step, phases, family, note)):
        raise EigenhouseError("Nothing to set. Give --phase, --step, --phases, --family, --note or --clear.")
    with editing_labels(store, model) as labels:
        if clear and not chosen:
            labels.family = labels.note = None
        for name in chosen:
            if clear:
                labels.forget(name)
            labels.place(name, phase, step)
        for name in phases or ():
            if name not in labels.phases:
                raise EigenhouseError(f"{model} has no phase {name!r}. {suggest(name, labels.phases)}")
        labels.order_phases(phases or ())
        labels.family = labels.family if family is None else family
        labels.note = labels.note if note is None else note


def _checkpoints_of(store: Store, model: str) -> set[str]:
    checkpoints = {str(manifest.key.checkpoint) for manifest in store.jobs_of(model)}
    if not checkpoints:
        models = {manifest.key.model for manifest in store.listing().manifests}
        raise EigenhouseError(f"No model {model!r} is stored. {suggest(model, filter(None, models))}")
    return checkpoints
