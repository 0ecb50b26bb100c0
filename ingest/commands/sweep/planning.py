"""From a folder or repo to a request. Nothing is downloaded or written."""

from collections.abc import Sequence
from dataclasses import replace

from eigenhouse.ingest.analyzers.options import Options
from eigenhouse.ingest.basics.progress import log, some_names
from eigenhouse.ingest.commands.checkpoint import CheckpointUnit
from eigenhouse.ingest.commands.chosen_heads import with_heads_listed
from eigenhouse.ingest.commands.passes import Pass, default_model_name, make_pass
from eigenhouse.ingest.commands.sweep.folder import Folder, NoCheckpoints, require_weights
from eigenhouse.ingest.commands.sweep.found import Found, in_training_order, matching, warn_of_mixed_units
from eigenhouse.ingest.commands.sweep.grid import every_nth
from eigenhouse.ingest.commands.sweep.phases import order_phases
from eigenhouse.ingest.commands.sweep.revisions import Revisions
from eigenhouse.ingest.engine.failures import Damaged
from eigenhouse.ingest.engine.unit import Guard, Request
from eigenhouse.ingest.sources.base import Source
from eigenhouse.ingest.sources.local import LocalSource
from eigenhouse.warehouse.basics.errors import EigenhouseError
from eigenhouse.warehouse.basics.names import check_name
from eigenhouse.warehouse.basics.selection import listed
from eigenhouse.warehouse.basics.watching import Settled
from eigenhouse.warehouse.writing import Labels, Store, labels_of


def sweep_request(
    store: Store,
    series: Folder | Revisions,
    options: Sequence[Options],
    *,
    model: str | None = None,
    match: str | Sequence[str] | None = None,
    every: int = 1,
    phases: Sequence[str] | None = None,
    force: bool = False,
    settled: Settled | None = None,
) -> Request:
    """Find the checkpoints and put them in training order. `options` has one set for each probe.

    A run that is being watched need not have begun, and only its `settled` checkpoints are taken.
    """
    options = with_heads_listed(options, store, series.name, model)
    name = default_model_name(series.name, options[0]) if model is None else model
    check_name(name, "model")
    known, patterns = labels_of(store, name), listed(match)
    try:
        found = [_storable(checkpoint) for checkpoint in series.find()]
    except NoCheckpoints:
        if settled is None:
            raise
        log.info("Waiting for checkpoints in %s.", series.origin)
        return Request(store, name, [])
    selected = [_as_labelled(checkpoint, known) for checkpoint in matching(found, patterns, series.origin)]
    warn_of_mixed_units([checkpoint for checkpoint in selected if checkpoint.name not in known.step_of])
    phases = [phase.strip() for phase in phases.split(",")] if isinstance(phases, str) else phases or ()
    order, names = order_phases(selected, known, phases), {checkpoint.name for checkpoint in found}
    gone = [_as_labelled(Found(old, None, None, old), known) for old in known.step_of.keys() - names]
    stored = store.jobs_of(name) if gone else []
    taken = {str(job.key.checkpoint) for job in stored if series.holds(job.source)}
    chosen = every_nth(in_training_order(selected, order), gone, taken, every, order, patterns)
    newest = None
    if chosen and settled is not None and isinstance(series, Folder):
        newest = chosen[-1].name
        chosen = [one for one in chosen if series.path in settled or series.path / one.entry in settled]
    if isinstance(series, Revisions):
        measured = set() if force else {job.revision for job in store.jobs_of(name)}
        sources = series.sources(chosen, options[0].weights, measured)
    else:
        sources = series.sources(chosen, options[0].weights)
    guard = None if force and model is not None else Guard("checkpoint", "--model", "--model and --force")
    units = _units(dict(zip(chosen, sources, strict=True)), options, name, guard)
    passed_over = None
    if isinstance(series, Folder):
        left_out = names - {one.name for one in chosen}
        others = [_as_labelled(one, known) for one in found if one.name in left_out]
        passed_over = [
            CheckpointUnit.of(source, options[0], [], model=name, **one.place)
            for one, source in zip(others, series.sources(others, options[0].weights), strict=True)
        ]
        if stamp := series.stamp(found):
            for unit in units:
                unit.memo["folder_stamp"] = stamp
    # Forget the failures of checkpoints that are gone from this source, but not those of the model's other
    # sources. A name that could not be stored was recorded in quotes, and its reason gives no path.
    vanished = [
        old
        for old, reason in known.failures.items()
        if old not in names and (series.origin in reason or old.startswith(("'", '"')))
    ]
    return Request(
        store,
        name,
        units,
        force,
        is_run=True,
        origin=series.origin,
        is_named=model is not None,
        passed_over=passed_over,
        newest=next((unit for unit in units if unit.checkpoint == newest), None),
        phases=order,
        other_steps={one.name: one.step for one in selected if every > 1 and one.step is not None},
        vanished=vanished,
    )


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


def _units(
    sources: dict[Found, Source], options: Sequence[Options], model: str, guard: Guard | None
) -> list[CheckpointUnit]:
    problems = {one: one.problem or _problem(source) for one, source in sources.items()}
    bare = [one.name for one, source in sources.items() if not problems[one] and not source.runnable]
    some_run = len(bare) < sum(problem is None for problem in problems.values())
    passes: dict[bool, list[Pass]] = {}  # so that a probe is hashed, or asked of the Hub, once
    units = []
    for one, source in sources.items():
        try:
            if problems[one] is None and source.runnable not in passes:
                passes[source.runnable] = [make_pass(source, each) for each in options]
        except EigenhouseError as error:
            # The reason is one that all checkpoints share, unless this one alone lacks its config.
            if source.runnable or not some_run:
                raise
            problems[one] = str(error)
        problem = Damaged(reason) if (reason := problems[one]) else None
        given = {"model": model, **one.place, "guard": guard, "problem": problem, "keeps_download": False}
        chosen = [] if problem else passes[source.runnable]
        units.append(CheckpointUnit.of(source, options[0], chosen, **given))
    if bare and some_run:
        log.warning("Unlike the others, these cannot be run, only read as weights: %s.", some_names(bare))
    return units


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
