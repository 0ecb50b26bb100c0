"""The three steps of measuring a checkpoint: plan what is missing, compute it, and publish it.

`compute` never touches the warehouse, and a `Task` pickles, so that step can run on another machine.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from dataclasses import asdict, dataclass, replace
from typing import Any

from eigenhouse.ingest.analyzers.registry import DEFAULT_ANALYZERS, Analyzer, AnalyzerRegistry, Result
from eigenhouse.ingest.analyzers.subject import Subject
from eigenhouse.ingest.options import Options
from eigenhouse.ingest.probes.identity import ProbeIdentity, identify_probe
from eigenhouse.ingest.progress import log
from eigenhouse.ingest.sources.base import Source
from eigenhouse.warehouse.errors import EigenhouseError
from eigenhouse.warehouse.jobs import Job, JobKey, fingerprint
from eigenhouse.warehouse.labels import check_place, editing_labels, labels_of
from eigenhouse.warehouse.manifest import Manifest
from eigenhouse.warehouse.publishing import check_key, publish
from eigenhouse.warehouse.store import Store
from eigenhouse.warehouse.tables import RESULT_TABLES


@dataclass(frozen=True)
class Target:
    """A source, and the names and labels to store it under."""

    source: Source
    model: str
    checkpoint: str
    phase: str | None = None
    step: int | None = None


@dataclass(frozen=True)
class Step:
    """One analyzer to run."""

    key: JobKey
    analyzer: Analyzer
    settings: dict[str, Any]


@dataclass(frozen=True)
class Task:
    """What is left to do for one checkpoint. With no `steps`, nothing is."""

    target: Target
    options: Options
    steps: tuple[Step, ...]
    skipped: tuple[JobKey, ...]
    memo: dict[str, Any]


def stored_origin(source: Source, options: Options) -> str:
    """Return what `checkpoints.source` will say."""
    seed = options.random_init
    return source.origin if seed is None else f"{source.origin} (untrained, seed {seed})"


def choose_analyzers(source: Source, options: Options) -> list[Analyzer]:
    """Return the analyzers to run. Those that need a probe come first, so a bad one stores nothing."""
    names = dict.fromkeys(DEFAULT_ANALYZERS if options.analyzers is None else options.analyzers)
    chosen = [
        analyzer for analyzer in map(AnalyzerRegistry.get, names) if options.only in (None, analyzer.needs)
    ]
    if not chosen:
        raise EigenhouseError(
            f"None of the analyzers {list(names)} is left to run. Change --only or --analyzer."
        )
    if not source.runnable:
        on_weights = [analyzer for analyzer in chosen if analyzer.needs == "weights"]
        given_probe = any((options.text, options.dataset, options.token_ids, options.probe, options.pre_rope))
        named = any(a.needs == "activations" and a.name not in DEFAULT_ANALYZERS for a in chosen)
        if (
            not on_weights
            or options.random_init is not None
            or (chosen != on_weights and (given_probe or named))
        ):
            raise EigenhouseError(
                f"{source.origin} cannot be run: it is not a transformers model with a config.json. "
                "Give such a folder, or measure the stored weights alone with --only weights."
            )
        chosen = on_weights
    return sorted(chosen, key=lambda analyzer: analyzer.needs == "weights")


def plan(
    store: Store,
    target: Target,
    options: Options,
    *,
    force: bool = False,
    identify: Callable[[Options], ProbeIdentity] = identify_probe,
) -> Task:
    """Work out which jobs are missing, changed or damaged, without loading or downloading the model."""
    check_place(target.phase, target.step)
    analyzers = choose_analyzers(target.source, options)
    probe = identify(options) if analyzers[0].needs == "activations" else None
    stored = store.jobs_of(target.model, target.checkpoint)
    memo = _source_memo(target.source, [] if force else stored)
    steps, skipped = [], []
    for analyzer in analyzers:
        settings = dict(analyzer.settings(options))
        if options.random_init is not None:
            settings["random_init"] = options.random_init
        key = JobKey(target.model, target.checkpoint, analyzer.name)
        if probe is not None and analyzer.needs == "activations":
            key = key._replace(probe=options.probe or probe.name)
            settings["probe"] = asdict(probe)
        check_key(key)
        step = Step(key, analyzer, settings)
        if not force and (current := _current_keys(store, step, memo)):
            skipped += current
            continue
        if probe is not None and key.probe is not None and options.probe is None:
            _refuse_other_probe(store.manifest(key), probe)
        steps.append(step)
    return Task(target, options, tuple(steps), tuple(skipped), memo)


def compute(task: Task, subject: Subject | None = None) -> Iterator[Job]:
    """Run the task's analyzers, yielding each job as it is finished."""
    subject = subject or Subject(task.target.source, task.options)
    if task.steps and task.memo["digest"] is None:
        task = replace(task, memo=task.memo | {"digest": task.target.source.digest()})
    for step in task.steps:
        if step.key.probe is not None:
            _check_probe(subject, step)  # a bad one should fail before the weights are downloaded
            subject.check_memory()
        subject.weights.facts  # noqa: B018 (damaged weights get their own message, not transformers')
        results = step.analyzer.analyze(subject)
        if task.target.source.stamp() != task.memo["stamp"]:
            raise EigenhouseError(
                f"{task.target.source.origin} changed while it was being read. Ingest it once it is written."
            )
        # The main result goes last and names the others, so it is current only once all are stored.
        suffixes = [result.probe_suffix for result in results if result.probe_suffix]
        for result in sorted(results, key=lambda result: not result.probe_suffix):
            yield _job(task, step, subject, result, suffixes)


def store_jobs(
    store: Store, target: Target, jobs: Iterable[Job], *, said: set[str] | None = None
) -> list[JobKey]:
    """Publish jobs as they arrive, after the target's labels. Input that fails at once changes nothing.

    A finding is logged once for all the calls that share `said`.
    """
    stored: list[JobKey] = []
    said = set() if said is None else said
    for job in jobs:
        if not stored:
            _label(store, target)
        remarks = [finding.message for finding in job.findings] + _dropped_layers(store, job)
        publish(store, job)
        stored.append(job.key)
        for remark in remarks:
            if remark not in said:
                said.add(remark)
                log.warning("%s at %s: %s", target.model, target.checkpoint, remark)
    if not stored:
        _label(store, target)
    return stored


def _dropped_layers(store: Store, job: Job) -> list[str]:
    layers = job.settings.get("layers")
    if not isinstance(layers, list | tuple) or (stored := store.manifest(job.key)) is None:
        return []
    before = stored.settings.get("layers") or range(stored.checkpoint_facts.get("n_layers") or 0)
    if set(before) <= set(layers):
        return []
    return ["These results replace those of other layers. To have them all, give --layers all of them."]


def _label(store: Store, target: Target) -> None:
    known = labels_of(store, target.model)
    if (
        target.phase in (None, known.phase_of.get(target.checkpoint))
        and target.step in (None, known.step_of.get(target.checkpoint))
        and target.checkpoint not in known.failures
    ):
        return
    with editing_labels(store, target.model) as labels:
        labels.place(target.checkpoint, target.phase, target.step)
        labels.failures.pop(target.checkpoint, None)


def _source_memo(source: Source, stored: list[Manifest]) -> dict[str, Any]:
    # Hashing a large checkpoint takes a while. Reuse the digest if its files have not been touched, and
    # leave it to `compute` if there is nothing to compare it with.
    stamp = source.stamp()
    known = (manifest.memo.get("digest") for manifest in stored if manifest.memo.get("stamp") == stamp)
    return {"stamp": stamp, "digest": next(known, None) or (source.digest() if stored else None)}


def _fingerprint(step: Step, memo: dict[str, Any]) -> str:
    # The probe counts by its content: moving or renaming its file changes no row.
    probe = None if step.key.probe is None else step.settings["probe"]["digest"]
    return fingerprint(memo["digest"], step.settings | {"probe": probe})


def _current_keys(store: Store, step: Step, memo: dict[str, Any]) -> list[JobKey]:
    main = store.whole_manifest(step.key)
    if main is None or main.fingerprint != _fingerprint(step, memo):
        return []
    others = [_suffixed(step.key, suffix) for suffix in main.memo.get("suffixes", ())]
    return [*others, step.key] if all(store.is_current(key, main.fingerprint) for key in others) else []


def _refuse_other_probe(stored: Manifest | None, probe: ProbeIdentity) -> None:
    before = {} if stored is None else stored.settings.get("probe", {})
    if before and before["source"] != probe.source and before["digest"] != probe.digest:
        raise EigenhouseError(
            f"The probe {probe.name} is already stored from {before['source']}, and this is {probe.source}. "
            "Pass --probe with another name to keep both, or with that name to replace it."
        )


def _check_probe(subject: Subject, step: Step) -> None:
    read = subject.tokens.identity
    if read.digest != step.settings["probe"]["digest"]:
        raise EigenhouseError(f"The probe {read.source} changed after this ingest began. Run it again.")


def _suffixed(key: JobKey, suffix: str) -> JobKey:
    return key._replace(probe=f"{key.probe}{suffix}") if suffix else key


def _job(task: Task, step: Step, subject: Subject, result: Result, suffixes: list[str]) -> Job:
    if not any(len(rows) for rows in result.rows.values()):
        raise EigenhouseError(f"{step.key} found nothing to measure. Check --layers and the model's files.")
    facts = subject.weights.facts
    if result.checkpoint_facts is not None:
        seen = {name: value for name, value in asdict(result.checkpoint_facts).items() if value is not None}
        facts = replace(facts, **seen)
    probe_facts = result.probe_facts
    if probe_facts is None and step.key.probe is not None:
        probe_facts = subject.tokens.facts
    return Job(
        key=_suffixed(step.key, result.probe_suffix),
        fingerprint=_fingerprint(step, task.memo),
        source=stored_origin(task.target.source, task.options),
        revision=task.target.source.revision,
        rows=result.rows,
        checkpoint_facts=facts,
        probe_facts=probe_facts,
        settings=step.settings,
        findings=result.findings,
        custom_tables=[table for table in step.analyzer.tables if RESULT_TABLES.get(table.name) != table],
        memo=task.memo | {"suffixes": [] if result.probe_suffix else suffixes},
    )
