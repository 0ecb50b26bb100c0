"""From a folder or repo to a batch of work. Nothing is downloaded or written."""

import functools
from collections.abc import Sequence
from dataclasses import dataclass, replace

from eigenhouse.ingest.commands.model import default_model_name
from eigenhouse.ingest.commands.sweep.folder import Folder, require_weights
from eigenhouse.ingest.commands.sweep.found import (
    Found,
    in_training_order,
    matching,
    some_names,
    warn_of_mixed_units,
)
from eigenhouse.ingest.commands.sweep.phases import order_phases
from eigenhouse.ingest.commands.sweep.revisions import Revisions
from eigenhouse.ingest.engine.pipeline import Target
from eigenhouse.ingest.engine.work import Batch, Work, plan_tasks
from eigenhouse.ingest.options import Options, require_count
from eigenhouse.ingest.probes.identity import ProbeIdentity
from eigenhouse.ingest.progress import log
from eigenhouse.ingest.sources.base import Source
from eigenhouse.ingest.sources.local import LocalSource
from eigenhouse.warehouse.errors import EigenhouseError
from eigenhouse.warehouse.labels import Labels, labels_of
from eigenhouse.warehouse.manifest import Manifest
from eigenhouse.warehouse.names import check_name
from eigenhouse.warehouse.store import Store


@dataclass(frozen=True, kw_only=True)
class Sweep:
    """What a user asked of one folder or repo."""

    series: Folder | Revisions
    passes: Sequence[Options]
    model: str | None = None
    match: Sequence[str] = ()
    every: int = 1
    phases: Sequence[str] = ()
    force: bool = False
    may_replace: bool = False  # whether the model's name was given for this source and no other

    def __post_init__(self) -> None:
        require_count(self.every, "--every", 1)


def plan_batch(store: Store, sweep: Sweep) -> Batch:
    """Find the checkpoints, put them in training order, and work out what each still needs."""
    series = sweep.series
    model = default_model_name(series.name, sweep.passes[0]) if sweep.model is None else sweep.model
    check_name(model, "model")
    known = labels_of(store, model)
    found = [_storable(checkpoint) for checkpoint in series.find()]
    selected = [_as_labelled(checkpoint, known) for checkpoint in matching(found, sweep.match, series.origin)]
    warn_of_mixed_units([checkpoint for checkpoint in selected if checkpoint.name not in known.step_of])
    phases = order_phases(selected, known, sweep.phases)
    chosen = in_training_order(selected, phases)[:: sweep.every]
    targets = [
        Target(source, model, checkpoint.name, checkpoint.phase, checkpoint.step)
        for checkpoint, source in zip(chosen, series.sources(chosen), strict=True)
    ]
    problems = {
        checkpoint.name: checkpoint.problem or _problem(target.source)
        for checkpoint, target in zip(chosen, targets, strict=True)
    }
    works = _plan_works(store, targets, problems, sweep)
    if not sweep.may_replace and not all(work.is_done for work in works):
        _refuse_other_source(store.jobs_of(model), works, sweep)
    names = {checkpoint.name for checkpoint in found}
    # A model's other sources record failures too. An unstorable name is recorded in quotes, without its path.
    vanished = [
        name
        for name, reason in known.failures.items()
        if name not in names and (series.origin in reason or name.startswith(("'", '"')))
    ]
    return Batch(model, works, phases, vanished)


def _storable(checkpoint: Found) -> Found:
    """Return a checkpoint whose name cannot be stored as a broken one, under a name that can."""
    try:
        check_name(checkpoint.name, "checkpoint")
    except EigenhouseError as error:
        return replace(checkpoint, name=f"{checkpoint.entry!a:.400}", phase=None, problem=str(error))
    return checkpoint


def _as_labelled(checkpoint: Found, known: Labels) -> Found:
    # What the user set with `label` outranks a reading of the name. Only `trainer_state.json` can say
    # something new of the same name, as when `last` is saved again.
    step = (
        checkpoint.step if checkpoint.step_may_move else known.step_of.get(checkpoint.name, checkpoint.step)
    )
    return replace(checkpoint, phase=known.phase_of.get(checkpoint.name, checkpoint.phase), step=step)


def _plan_works(
    store: Store, targets: list[Target], problems: dict[str, str | None], sweep: Sweep
) -> list[Work]:
    sound = [target for target in targets if problems[target.checkpoint] is None]
    bare = [target.checkpoint for target in sound if not target.source.runnable]
    some_run = len(bare) < len(sound)
    works = []
    probes: dict[int, ProbeIdentity] = {}
    for target in targets:
        work = Work(target, problem=problems[target.checkpoint])
        try:
            if work.problem is None:
                work = Work(target, plan_tasks(store, target, sweep.passes, sweep.force, probes))
        except EigenhouseError as error:
            # Planning fails for reasons that all checkpoints share, unless this one alone lacks its config.
            if target.source.runnable or not some_run:
                raise
            work = Work(target, problem=str(error))
        works.append(work)
    if bare and some_run:
        log.warning("Unlike the others, these cannot be run, only read as weights: %s.", some_names(bare))
    return works


def _problem(source: Source) -> str | None:
    try:
        if isinstance(source, LocalSource):
            require_weights(source)
            source.stamp()
    except EigenhouseError as error:
        return str(error)
    except OSError as error:
        return f"Cannot read {source.origin}: {error.strerror}. Check it and its permissions."
    return None


def _refuse_other_source(stored: list[Manifest], works: list[Work], sweep: Sweep) -> None:
    """Stop a second run from replacing the first, or from joining its curve under a default name."""
    seed = sweep.passes[0].random_init
    tasks = {work.target.checkpoint: work.tasks[0] for work in works if work.tasks}
    others = [
        job for job in stored if not sweep.series.holds(job.source) or job.settings.get("random_init") != seed
    ]

    @functools.cache
    def digest(checkpoint: str) -> str:
        return str(tasks[checkpoint].memo["digest"] or tasks[checkpoint].target.source.digest())

    # Checkpoints that only moved are the same source.
    moved = {
        job.key.checkpoint
        for job in others
        if job.key.checkpoint in tasks
        and (digest(job.key.checkpoint), seed) == (job.memo.get("digest"), job.settings.get("random_init"))
    }
    for job in others:
        replaces = job.key.checkpoint in tasks and job.key.checkpoint not in moved
        if replaces or (sweep.model is None and not moved):
            raise EigenhouseError(
                f"{job.key.model} at {job.key.checkpoint} is already stored from {job.source}, and this is "
                f"{sweep.series.origin}. To keep both, pass --model with another name. To "
                + ("replace it, pass --model and --force." if replaces else "add to it, pass that name.")
            )
