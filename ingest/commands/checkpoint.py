"""The unit that measures a checkpoint: its analyzers, on each of its probes."""

from __future__ import annotations

import functools
import tempfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any

from eigenhouse.ingest.analyzers.effects import has_more_exact
from eigenhouse.ingest.analyzers.interface import job_settings
from eigenhouse.ingest.analyzers.options import Options, optional_analyzers
from eigenhouse.ingest.basics.progress import log
from eigenhouse.ingest.commands.measuring import measure
from eigenhouse.ingest.commands.passes import Pass
from eigenhouse.ingest.engine.failures import as_failure
from eigenhouse.ingest.engine.model_unit import ModelUnit, is_gone
from eigenhouse.ingest.models.live import LiveModel
from eigenhouse.ingest.probes import for_workers
from eigenhouse.ingest.sources.base import Source
from eigenhouse.ingest.sources.files import CHAT_TEMPLATE
from eigenhouse.ingest.sources.hashing import file_hash
from eigenhouse.ingest.sources.local import LocalSource
from eigenhouse.warehouse.basics.errors import EigenhouseError
from eigenhouse.warehouse.storage.jobs import Job, JobKey, fingerprint
from eigenhouse.warehouse.writing import Manifest


@dataclass(eq=False, kw_only=True)
class CheckpointUnit(ModelUnit):
    """Build it with `of`."""

    passes: Sequence[Pass]
    probe_files: dict[str, bytes] = field(default_factory=dict)  # on the way to a worker

    @classmethod
    def of(cls, source: Source, options: Options, passes: Sequence[Pass], **given: Any) -> CheckpointUnit:
        """Return the unit for these passes. `given` are `model`, `checkpoint` and any further fields."""
        wanted = {}
        for one in passes:
            for key, analyzer in one.keys(given["model"], given["checkpoint"]).items():
                probe = {"probe": asdict(one.probe)} if one.probe and key.probe else {}
                wanted[key] = with_layout_digest(job_settings(analyzer, one.options) | probe, one.options)
        seed = options.random_init
        origin = source.origin if seed is None else f"{source.origin} (untrained, seed {seed})"
        given |= {"origin": origin, "revision": source.revision}
        given["named_probes"] = [one.options.probe for one in passes if one.options.probe]
        given["optional_analyzers"] = optional_analyzers(options.analyzers)
        return cls(source=source, options=options, passes=passes, wanted=wanted, **given)

    def fingerprint(self, key: JobKey) -> str:
        inputs = self._inputs_by_probe[key.probe] if key.probe else {"probe": None}
        return fingerprint(self.digest, {**self.wanted[key], **inputs})

    @functools.cached_property
    def _inputs_by_probe(self) -> dict[str | None, dict[str, Any]]:
        return {one.probe_name: _probe_inputs(self.source, one) for one in self.passes}

    def is_met_by(self, stored: Manifest) -> bool:
        wanted = self.wanted[stored.key]
        if stored.key.analyzer.startswith("effects:") and has_more_exact(stored.settings, wanted):
            # A job that ran more heads exactly than are now asked for is kept, if all else is the same.
            with_stored_exact = {**wanted, "exact": stored.settings["exact"]}
            return replace(self, wanted={stored.key: with_stored_exact}).is_met_by(stored)
        return super().is_met_by(stored)

    def packed(self) -> CheckpointUnit:
        files: dict[str, bytes] = {}
        passes = [one._replace(options=for_workers.packed(one.options, files)) for one in self.passes]
        return replace(self, passes=passes, probe_files=files)

    @contextmanager
    def unpacked(self) -> Iterator[CheckpointUnit]:
        if isinstance(self.source, LocalSource) and (is_gone(self) or self.stamp() != self.memo["stamp"]):
            raise EigenhouseError(
                "A checkpoint is missing, or is not the one that was planned. Put the checkpoints on a disk "
                f"that all workers see at {self.source.path.parent}, and let training finish writing them."
            )
        with tempfile.TemporaryDirectory(prefix="eigenhouse-") as folder:
            passes = []
            for number, one in enumerate(self.passes):
                options = for_workers.unpacked(one.options, self.probe_files, Path(folder, str(number)))
                passes.append(one._replace(options=options))
            yield replace(self, passes=passes)

    def compute(self, ahead: Callable[[], None]) -> Iterator[Job]:
        try:
            self.download.open()
            for one in self.passes:
                yield from self._run(one, ahead)
        except Exception as error:
            failure = as_failure(error)
            raise type(failure)(self.download.describe(failure.reason), failure.fault) from failure.__cause__

    def _run(self, one: Pass, ahead: Callable[[], None]) -> Iterator[Job]:
        keys = one.keys(self.model, self.checkpoint)
        if not (todo := {key: analyzer for key, analyzer in keys.items() if key in self.todo}):
            return
        jobs = measure(self, one, todo, ahead)
        if one.is_probe_optional and any(key.probe for key in todo):
            try:
                yield next(jobs)
            except EigenhouseError as error:
                log.warning("Only the weights of %s are measured. %s", self, error)
                jobs = measure(self, one, {key: todo[key] for key in todo if not key.probe}, ahead)
        yield from jobs


def _probe_inputs(source: Source, one: Pass) -> dict[str, Any]:
    """Return what decides a pass's activations, besides its settings and the source's digest."""
    # The probe counts by its content: moving or renaming its file changes no row.
    inputs: dict[str, Any] = {"probe": one.probe and one.probe.digest}
    if isinstance(source, LiveModel) and one.options.random_init is None:
        inputs["behaviour"] = source.behaviour
    if isinstance(source, LocalSource) and one.options.dataset and (source.path / CHAT_TEMPLATE).is_file():
        inputs["chat_template"] = file_hash(source.path / CHAT_TEMPLATE)  # it turns conversations into text
    return inputs


def with_layout_digest(settings: dict[str, Any], options: Options) -> dict[str, Any]:
    """Return the settings with the path of any layout file replaced by a digest of its content.

    As with a probe, moving the file then leaves its jobs up to date, and editing it does not.
    """
    if "layout" not in settings:
        return settings
    from eigenhouse.ingest.models.architectures.own_layout import read_layout

    return settings | {"layout": read_layout(options.layout).digest}
