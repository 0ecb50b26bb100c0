"""`ingest sweep`: every checkpoint of a folder or a Hub repo."""

import os
from collections.abc import Sequence
from typing import Any, NamedTuple

from eigenhouse.ingest import engine
from eigenhouse.ingest.analyzers.options import make_options
from eigenhouse.ingest.commands.sweep.folder import Folder
from eigenhouse.ingest.commands.sweep.planning import sweep_request
from eigenhouse.ingest.commands.sweep.revisions import Revisions
from eigenhouse.ingest.engine.planning import plan
from eigenhouse.ingest.engine.unit import Request
from eigenhouse.ingest.outcome import Outcome
from eigenhouse.ingest.sources.locate import local_path
from eigenhouse.warehouse.writing import Location, Store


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
    return engine.run(_request(source, warehouse, model, match, every, phases, force, options), scheduler)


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
    request = _request(source, warehouse, model, match, every, phases, force, options)
    plan(request)
    return [
        PlannedCheckpoint(
            *(request.name, str(unit.checkpoint), unit.phase, unit.step, unit.revision),
            tuple(key.analyzer for key in unit.todo),
            None if unit.problem is None else unit.problem.reason,
        )
        for unit in request.units
    ]


def _request(
    source: str | os.PathLike[str],
    warehouse: Location,
    model: str | None,
    match: str | Sequence[str] | None,
    every: int,
    phases: Sequence[str] | None,
    force: bool,
    options: dict[str, Any],
) -> Request:
    store, path = Store(warehouse), local_path(source)
    return sweep_request(
        store,
        Revisions(str(source)) if path is None else Folder(path),
        [make_options(**options)],
        model=model,
        match=match,
        every=every,
        phases=[phase.strip() for phase in phases.split(",")] if isinstance(phases, str) else phases or (),
        force=force,
        may_replace=force and model is not None,
    )
