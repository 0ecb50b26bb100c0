"""`ingest sweep`: every checkpoint of a folder or a Hub repo."""

import os
from collections.abc import Sequence
from typing import Any, NamedTuple

from eigenhouse.ingest.commands.sweep.folder import Folder
from eigenhouse.ingest.commands.sweep.planning import Sweep, plan_batch
from eigenhouse.ingest.commands.sweep.revisions import Revisions
from eigenhouse.ingest.engine.execution import carry_out
from eigenhouse.ingest.engine.work import Work
from eigenhouse.ingest.options import make_options
from eigenhouse.ingest.outcome import Outcome
from eigenhouse.ingest.sources.locate import local_path
from eigenhouse.warehouse.errors import EigenhouseError
from eigenhouse.warehouse.store import Location, Store


class PlannedCheckpoint(NamedTuple):
    """One line of a dry run."""

    model: str
    checkpoint: str
    phase: str | None
    step: int | None
    revision: str | None  # the Hub commit
    analyzers: tuple[str, ...]  # those left to run
    problem: str | None  # why it would be skipped


def ingest_sweep(
    source: str | os.PathLike[str],
    *,
    warehouse: Location = None,
    model: str | None = None,
    match: str | Sequence[str] | None = None,
    every: int = 1,
    phases: Sequence[str] | None = None,
    scheduler: str | None = None,
    force: bool = False,
    **options: Any,
) -> Outcome:
    """Measure every checkpoint in a folder, or every revision of a Hub repo, that is not up to date.

    A broken checkpoint is skipped and listed in the outcome's `failed`. A mistake that all checkpoints
    share raises EigenhouseError. `options` are the fields of `Options`.
    """
    store = Store(warehouse)
    batch = plan_batch(store, _sweep(source, model, match, every, phases, force, options))
    (ledger,) = carry_out(store, [batch], scheduler)
    if ledger.stopped_by is not None and not ledger.outcome.stored:
        raise EigenhouseError(ledger.stopped_by)
    return ledger.outcome


def plan_sweep(
    source: str | os.PathLike[str],
    *,
    warehouse: Location = None,
    model: str | None = None,
    match: str | Sequence[str] | None = None,
    every: int = 1,
    phases: Sequence[str] | None = None,
    force: bool = False,
    **options: Any,
) -> list[PlannedCheckpoint]:
    """Return what `ingest_sweep` would do, in training order, without downloading or storing anything."""
    batch = plan_batch(Store(warehouse), _sweep(source, model, match, every, phases, force, options))
    return [_planned(work) for work in batch.works]


def _sweep(
    source: str | os.PathLike[str],
    model: str | None,
    match: str | Sequence[str] | None,
    every: int,
    phases: Sequence[str] | None,
    force: bool,
    options: dict[str, Any],
) -> Sweep:
    path = local_path(source)
    return Sweep(
        series=Revisions(str(source)) if path is None else Folder(path),
        passes=[make_options(**options)],
        model=model,
        match=[match] if isinstance(match, str) else match or (),
        every=every,
        phases=[phase.strip() for phase in phases.split(",")] if isinstance(phases, str) else phases or (),
        force=force,
        may_replace=force and model is not None,
    )


def _planned(work: Work) -> PlannedCheckpoint:
    target = work.target
    analyzers = tuple(step.key.analyzer for task in work.tasks for step in task.steps)
    return PlannedCheckpoint(
        target.model,
        target.checkpoint,
        target.phase,
        target.step,
        target.source.revision,
        analyzers,
        work.problem,
    )
