"""The unit that measures a checkpoint: its analyzers, on each of its probes."""

from __future__ import annotations

import functools
import itertools
import re
import tempfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any, NamedTuple

from eigenhouse.ingest.analyzers.interface import (
    NOT_APPLICABLE,
    Analyzer,
    Result,
    job_settings,
    left_out,
    shares_the_pass,
)
from eigenhouse.ingest.analyzers.options import Options, named_analyzers, optional_analyzers
from eigenhouse.ingest.analyzers.registry import DEFAULT_ANALYZERS, RESERVED, built_ins
from eigenhouse.ingest.analyzers.subject import Subject
from eigenhouse.ingest.commands.misread import was_misread
from eigenhouse.ingest.engine.failures import Damaged, as_failure
from eigenhouse.ingest.engine.replacing import twin_key
from eigenhouse.ingest.engine.unit import Unit
from eigenhouse.ingest.models.live import LiveModel
from eigenhouse.ingest.models.running.observer import Inapplicable
from eigenhouse.ingest.probes import carrying
from eigenhouse.ingest.probes.identity import ProbeIdentity, identify_probe
from eigenhouse.ingest.progress import log
from eigenhouse.ingest.sources.base import Source
from eigenhouse.ingest.sources.downloads import Download
from eigenhouse.ingest.sources.local import LocalSource
from eigenhouse.warehouse.errors import EigenhouseError
from eigenhouse.warehouse.jobs import CheckpointFacts, Finding, Job, JobKey, fingerprint
from eigenhouse.warehouse.tables import RESULT_TABLES
from eigenhouse.warehouse.writing import Manifest


class Pass(NamedTuple):
    """One set of options, with the analyzers that it chooses and the probe that it names."""

    options: Options
    analyzers: Sequence[Analyzer]  # those that need the probe come first, so that a bad one stores nothing
    probe: ProbeIdentity | None
    is_trial: bool = False  # nobody asked for the probe, so if it cannot be run the weights are enough

    def key(self, model: str | None, checkpoint: str | None, analyzer: Analyzer) -> JobKey:
        probe = self.probe and analyzer.needs == "activations" and (self.options.probe or self.probe.name)
        return JobKey(model, checkpoint, analyzer.name, probe or None)

    def keys(self, model: str | None, checkpoint: str | None) -> dict[JobKey, Analyzer]:
        return {self.key(model, checkpoint, analyzer): analyzer for analyzer in self.analyzers}


def make_pass(source: Source, options: Options) -> Pass:
    """Choose what can be run on `source`. Checkpoints that are equally runnable may share the answer."""
    named = named_analyzers(options.analyzers)
    chosen = [analyzer for analyzer in named if options.only in (None, analyzer.needs)]
    if not chosen:
        names = [analyzer.name for analyzer in named]
        raise EigenhouseError(f"None of the analyzers {names} is left to run. Change --only or --analyzer.")
    on_weights = [analyzer for analyzer in chosen if analyzer.needs == "weights"]
    on_probe = [analyzer for analyzer in chosen if analyzer.needs == "activations"]
    obstacle = _obstacle(source, options) if source.runnable and on_probe else None
    if source.runnable and obstacle is None:
        return Pass(options, on_probe + on_weights, identify_probe(options) if on_probe else None)
    inputs = (options.text, options.dataset, options.token_ids, options.repeated_tokens)
    given_probe = any((*inputs, options.probe, options.pre_rope, options.skip_first))
    unnamed = {*DEFAULT_ANALYZERS, *optional_analyzers(options.analyzers)}
    asked = any(given_probe or analyzer.name not in unnamed for analyzer in on_probe)
    if isinstance(source, LiveModel) and source.is_own and on_probe and options.random_init is None:
        is_trial = not asked and bool(on_weights)
        if not is_trial or source.text_reader is not None:
            return Pass(options, on_probe + on_weights, identify_probe(options), is_trial)
    if asked or not on_weights or options.random_init is not None:
        if obstacle is not None:
            raise EigenhouseError(
                f"{source.origin} cannot be run on a probe of tokens: {obstacle}. "
                "Measure the stored weights alone with --only weights."
            )
        raise EigenhouseError(
            f"{source.origin} cannot be run: it is not a transformers model with a config.json"
            f"{f', or --weights {options.weights} is not that model' if options.weights else ''}. "
            "Give such a folder, or measure the stored weights alone with --only weights."
        )
    if obstacle is not None:
        log.info("Only the weights of %s are measured, because %s.", source.name, obstacle)
    return Pass(options, on_weights, None)


def _obstacle(source: Source, options: Options) -> str | None:
    if options.stack is None and not source.may_take_no_tokens:
        return None
    from eigenhouse.ingest.models.architectures.stacks import takes_no_tokens

    with suppress(EigenhouseError):  # a bad config is its checkpoint's failure, once that is read
        return takes_no_tokens(source.config(), options.stack)
    return None


def variant_of(options: Options) -> dict[str, Any]:
    """Return the settings that make different models of the same files."""
    return {name: getattr(options, name) for name in ("random_init", "weights", "stack")}


def default_model_name(source_name: str, options: Options) -> str:
    """Return the name for a model that was given none. A stack, set or untrained twin has its own."""
    chosen = options.weights and re.sub(r"[^\w.-]+", "-", options.weights)
    untrained = None if options.random_init is None else f"random-{options.random_init}"
    return "-".join(filter(None, [source_name, chosen, options.stack, untrained]))


@dataclass(eq=False, kw_only=True)
class CheckpointUnit(Unit):
    """Build it with `of`."""

    source: Source
    passes: Sequence[Pass]
    variant: dict[str, Any]  # see `variant_of`
    run_holds: Callable[[str], bool] | None = None  # of a sweep: whether a stored source is part of its run
    probe_files: dict[str, bytes] = field(default_factory=dict)  # on the way to a worker
    is_whole_checkpoint = True

    @classmethod
    def of(
        cls, source: Source, passes: Sequence[Pass], model: str, checkpoint: str, **given: Any
    ) -> CheckpointUnit:
        """Return the unit for these passes. `given` are further fields."""
        wanted = {}
        for one in passes:
            for analyzer in one.analyzers:
                key = one.key(model, checkpoint, analyzer)
                probe = {"probe": asdict(one.probe)} if one.probe and key.probe else {}
                wanted[key] = job_settings(analyzer, one.options) | probe
                if "layout" in wanted[key]:  # it counts by what it says, as a probe does
                    wanted[key]["layout"] = _layout_digest(one.options)
        seed = given.setdefault("variant", passes and variant_of(passes[0].options))["random_init"]
        origin = source.origin if seed is None else f"{source.origin} (untrained, seed {seed})"
        given |= {"model": model, "checkpoint": checkpoint, "origin": origin, "revision": source.revision}
        named = [one.options.probe for one in passes if one.options.probe]
        return cls(source=source, passes=passes, wanted=wanted, named_probes=named, **given)

    def read_digest(self) -> str:
        return self.source.digest()

    def stamp(self) -> str:
        return self.source.stamp()

    def fingerprint(self, key: JobKey) -> str:
        # The probe counts by its content: moving or renaming its file changes no row.
        settings = self.wanted[key]
        return fingerprint(self.digest, {**settings, "probe": key.probe and settings["probe"]["digest"]})

    def owns(self, stored: Manifest) -> bool:
        is_here = super().owns(stored) if self.run_holds is None else self.run_holds(stored.source)
        return is_here and self._is_same_variant(stored)

    def matches(self, stored: Manifest) -> bool:
        if self._is_same_variant(stored) and super().matches(stored):
            return True
        # The same weights in other files. A sweep does not download a checkpoint to find that out.
        known = stored.checkpoint_facts.get("weights_hash")
        return self.run_holds is None and known is not None and known == self._weights_hash

    def _is_same_variant(self, stored: Manifest) -> bool:
        return all(stored.settings.get(name) == value for name, value in self.variant.items())

    def settles_for(self, stored: Manifest) -> bool:
        # What `all` left out is tried again once it is named, so that the user is told.
        name = stored.key.analyzer
        return not stored.memo.get(NOT_APPLICABLE) or any(
            name in optional_analyzers(one.options.analyzers) for one in self.passes
        )

    def was_misread(self, stored: Manifest) -> bool:
        options = next(
            one.options for one in self.passes if stored.key in one.keys(self.model, self.checkpoint)
        )
        return was_misread(stored, self.source, options)

    def is_gone(self) -> bool:
        return isinstance(self.source, LocalSource) and self.source.is_gone()

    def prefetch(self) -> None:
        self._download.start()

    def close(self) -> None:
        self._download.close()

    def packed(self) -> CheckpointUnit:
        files: dict[str, bytes] = {}
        passes = [one._replace(options=carrying.packed(one.options, files)) for one in self.passes]
        return replace(self, passes=passes, probe_files=files)

    @contextmanager
    def unpacked(self) -> Iterator[CheckpointUnit]:
        if isinstance(self.source, LocalSource) and (self.is_gone() or self.stamp() != self.memo["stamp"]):
            raise EigenhouseError(
                "A checkpoint is missing, or is not the one that was planned. Put the checkpoints on a disk "
                f"that all workers see at {self.source.path.parent}, and let training finish writing them."
            )
        with tempfile.TemporaryDirectory(prefix="eigenhouse-") as folder:
            passes = [
                one._replace(
                    options=carrying.unpacked(one.options, self.probe_files, Path(folder, str(index)))
                )
                for index, one in enumerate(self.passes)
            ]
            yield replace(self, passes=passes)

    def compute(self, ahead: Callable[[], None]) -> Iterator[Job]:
        try:
            self._download.open()
            for one in self.passes:
                keys = one.keys(self.model, self.checkpoint)
                if todo := {key: analyzer for key, analyzer in keys.items() if key in self.todo}:
                    yield from self._try(one, todo, ahead)
        except Exception as error:
            failure = as_failure(error)
            raise type(failure)(self._download.describe(failure.reason), failure.fault) from failure.__cause__

    def _try(self, one: Pass, todo: dict[JobKey, Analyzer], ahead: Callable[[], None]) -> Iterator[Job]:
        jobs = self._measure(one, todo, ahead)
        if one.is_trial and any(key.probe for key in todo):
            try:
                yield next(jobs)
            except EigenhouseError as error:
                log.warning("Only the weights of %s are measured. %s", self, error)
                jobs = self._measure(one, {key: todo[key] for key in todo if not key.probe}, ahead)
        yield from jobs

    def _measure(self, one: Pass, todo: dict[JobKey, Analyzer], ahead: Callable[[], None]) -> Iterator[Job]:
        subject = Subject(self._download.source, one.options, list(todo.values()))
        if one.probe and any(key.probe for key in todo):  # these fail before any weights are downloaded
            if subject.tokens.identity.digest != one.probe.digest:
                raise EigenhouseError(
                    f"The probe {one.probe.source} changed after this ingest began. Run it again. On a "
                    "cluster, give the same file everywhere or, for the default text, the same Python."
                )
            subject.check_memory()
        self._download.finish()
        ahead()
        facts = _facts(subject, must_read=not all(key.probe for key in todo))
        observing = [key for key, analyzer in todo.items() if key.probe and shares_the_pass(analyzer)]
        optional = optional_analyzers(one.options.analyzers)
        observed = subject._observed([todo[key] for key in observing], optional) if observing else []
        others = (
            (key, _analyzed(analyzer, subject, optional))
            for key, analyzer in todo.items()
            if key not in observing
        )
        for key, results in itertools.chain(zip(observing, observed, strict=True), others):
            # The main result goes last and names its twins, so it is current only once all are stored.
            suffixes = [result.probe_suffix for result in results if result.probe_suffix]
            for result in sorted(results, key=lambda result: not result.probe_suffix):
                job = self._job(
                    key, todo[key], result, subject, facts, [] if result.probe_suffix else suffixes
                )
                if self.stamp() != self.memo["stamp"]:
                    raise EigenhouseError(
                        f"{self.origin} changed while it was being read. Ingest it once it is written."
                    )
                yield job

    def _job(
        self,
        key: JobKey,
        analyzer: Analyzer,
        result: Result,
        subject: Subject,
        facts: CheckpointFacts,
        twins: list[str],
    ) -> Job:
        if not any(len(rows) for rows in result.rows.values()):
            if key.analyzer not in optional_analyzers(subject.options.analyzers):
                raise EigenhouseError(
                    f"{key} found nothing to measure. Check --layers and the model's files."
                )
            reason = next(
                (f.message for f in result.findings if f.kind == NOT_APPLICABLE), "It found nothing."
            )
            result = left_out(f"The analyzer {key.analyzer} is left out. {reason}")
        seen = asdict(result.checkpoint_facts or CheckpointFacts())
        probe_facts = result.probe_facts or (subject.tokens.facts if key.probe else None)
        if probe_facts and key.probe and probe_facts.source == subject.tokens.identity.source:
            # A worker reads a temporary copy, whose path would mean nothing in the `probes` table.
            probe_facts = replace(probe_facts, source=self.wanted[key]["probe"]["source"])
        if probe_facts and "model" in vars(subject):
            probe_facts = replace(probe_facts, dtype=str(subject.model.dtype).removeprefix("torch."))
        is_built_in = key.analyzer not in RESERVED and built_ins().get(key.analyzer) is type(analyzer)
        job = self.job(
            key,
            result.rows,
            {"suffixes": twins, "built_in": is_built_in, **({} if result.rows else {NOT_APPLICABLE: True})},
            checkpoint_facts=replace(
                facts, **{name: value for name, value in seen.items() if value is not None}
            ),
            probe_facts=probe_facts,
            findings=[*result.findings, *(_other_sets(subject) if key.probe else ())],
            custom_tables=[table for table in analyzer.tables if RESULT_TABLES.get(table.name) != table],
        )
        return replace(job, key=twin_key(key, result.probe_suffix))

    @functools.cached_property
    def _download(self) -> Download:
        return Download(
            self.source, keep=self.run_holds is None, needs_weights=self.variant["random_init"] is None
        )

    @functools.cached_property
    def _weights_hash(self) -> str | None:
        return _facts(Subject(self.source, self.passes[0].options), must_read=False).weights_hash


def _analyzed(analyzer: Analyzer, subject: Subject, optional: frozenset[str]) -> Sequence[Result]:
    try:
        return analyzer.analyze(subject)
    except Inapplicable as reason:
        if analyzer.name not in optional:
            raise
        return [left_out(str(reason))]


def _layout_digest(options: Options) -> str:
    from eigenhouse.ingest.models.architectures.own_layout import read_layout

    return read_layout(options.layout).digest


def _other_sets(subject: Subject) -> list[Finding]:
    from eigenhouse.ingest.models.weights.remarks import other_sets

    return other_sets(subject.weights._contents) if "weights" in vars(subject) else []


def _facts(subject: Subject, *, must_read: bool) -> CheckpointFacts:
    """Read the weights first, so that damaged ones get their own message, and not transformers'."""
    from eigenhouse.ingest.models.weights.errors import Unsupported

    try:
        return subject.weights.facts
    except EigenhouseError as error:
        if must_read or not isinstance(error, Unsupported):
            raise as_failure(error, Damaged) from error
    from eigenhouse.ingest.models.running.loading import facts_of

    return facts_of(subject.model)
