"""`ingest sweep`: every checkpoint of a folder or a Hub repo."""

import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from eigenhouse.ingest import engine
from eigenhouse.ingest.analyzers.options import options_by_probe
from eigenhouse.ingest.basics.outcome import Outcome
from eigenhouse.ingest.basics.settings import require_count
from eigenhouse.ingest.commands.passes import default_model_name
from eigenhouse.ingest.commands.sweep.planning import sweep_request
from eigenhouse.ingest.commands.sweep.runs import find_runs, require_one
from eigenhouse.ingest.engine.planning import plan
from eigenhouse.ingest.engine.unit import Request
from eigenhouse.ingest.sources.patterns import Given, listed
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
    source: Given | Sequence[Given],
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

    `source` may also be a glob or a list. Each run is then named after the part of its path that differs,
    and one that fails is listed in `failed` while the others go on.
    """
    choices = {"model": model, "match": match, "every": every, "phases": phases, "force": force}
    builders = sweep_builders(source, warehouse, options, **choices)
    if len(builders) == 1:
        return engine.run(builders[0][1](), scheduler)
    return engine.run_together(builders, scheduler)[0]


def plan_sweep(
    source: Given | Sequence[Given],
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
    choices = {"model": model, "match": match, "every": every, "phases": phases, "force": force}
    builders = sweep_builders(source, warehouse, options, **choices)
    return [line for _, build in builders for line in _planned(build())]


def _planned(request: Request) -> list[PlannedCheckpoint]:
    plan(request)
    return [
        PlannedCheckpoint(
            model=request.name,
            checkpoint=str(unit.checkpoint),
            phase=unit.phase,
            step=unit.step,
            revision=unit.revision,
            analyzers=tuple(key.analyzer for key in unit.todo),
            problem=None if unit.problem is None else unit.problem.reason,
        )
        for unit in request.units
    ]


def sweep_builders(
    source: Given | Sequence[Given], warehouse: Location, options: dict[str, Any], **choices: Any
) -> list[tuple[str, Callable[[], Request]]]:
    """Return the name of each run, with the function that builds its request. `choices` are its keywords."""
    runs = find_runs(listed(source), are_watched=choices.get("settled") is not None)
    passes = options_by_probe(options)
    require_count(choices["every"], "--every", 1)
    if choices["model"] is not None:
        require_one(runs, "--model")
    build = functools.partial(sweep_request, Store(warehouse), options=passes, **choices)
    return [(default_model_name(run.name, passes[0]), functools.partial(build, run)) for run in runs]
