"""Planning a project's models and sweeps, so that one queue, or one cluster, serves them all."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from eigenhouse.ingest.analyzers.registry import AnalyzerRegistry
from eigenhouse.ingest.analyzers.subject import Subject
from eigenhouse.ingest.commands.model import default_model_name
from eigenhouse.ingest.commands.project.project import Entry
from eigenhouse.ingest.commands.project.tables import as_list
from eigenhouse.ingest.commands.sweep.folder import Folder
from eigenhouse.ingest.commands.sweep.found import some_names
from eigenhouse.ingest.commands.sweep.planning import Sweep, plan_batch
from eigenhouse.ingest.commands.sweep.revisions import Revisions
from eigenhouse.ingest.engine.pipeline import Target, stored_origin
from eigenhouse.ingest.engine.replacing import refuse_other_source
from eigenhouse.ingest.engine.work import Batch, Work, plan_tasks
from eigenhouse.ingest.progress import log
from eigenhouse.ingest.sources.base import Source
from eigenhouse.ingest.sources.hub import locate_on_hub
from eigenhouse.ingest.sources.locate import local_path, locate
from eigenhouse.warehouse.errors import EigenhouseError
from eigenhouse.warehouse.jobs import JobKey
from eigenhouse.warehouse.store import Store


class Planner:
    """Plans entries one by one, and keeps two sources from claiming one checkpoint."""

    def __init__(self, store: Store, force: bool) -> None:
        self._store, self._force = store, force
        self._claims: dict[tuple[str, str], str] = {}
        self._series: dict[str, list[Folder | Revisions]] = {}
        self._settings: dict[JobKey, Mapping[str, Any]] = {}

    def plan(self, entry: Entry) -> Batch:
        """Return the work that a model or a sweep has left."""
        batch = self._sweep(entry) if entry.kind == "sweeps" else self._model(entry)
        claims = {
            (batch.model, work.target.checkpoint): _identity(work.target, entry) for work in batch.works
        }
        for (model, checkpoint), source in claims.items():
            if (first := self._claims.get((model, checkpoint), source)) != source:
                raise EigenhouseError(
                    f"Both {first} and {source} would be stored as {model} at {checkpoint}. Give one of them "
                    "another `model` in the project file."
                )
        self._claim_jobs(batch)
        self._claims |= claims
        return replace(batch, family=entry.family, note=entry.note)

    def warn_of_strays(self) -> None:
        """Warn if a sweep's curve keeps checkpoints from a source that the project does not name."""
        for model, named in self._series.items():
            strays = {
                str(job.key.checkpoint): job.source
                for job in self._store.jobs_of(model)
                if (model, job.key.checkpoint) not in self._claims
                and not any(series.holds(job.source) for series in named)
            }
            if strays:
                log.warning(
                    "%s also holds %s, from elsewhere (%s). If that was another run, use `eigenhouse rm`.",
                    model,
                    some_names(sorted(strays)),
                    strays[min(strays)],
                )

    def _claim_jobs(self, batch: Batch) -> None:
        # Entries that set one job differently would replace each other's rows on every run.
        wanted = {
            key: AnalyzerRegistry.get(key.analyzer).settings(task.options)
            for work in batch.works
            for task in work.tasks
            for key in (*task.skipped, *(step.key for step in task.steps))
        }
        for key, settings in wanted.items():
            if self._settings.get(key, settings) != settings:
                raise EigenhouseError(
                    f"Two entries ask for {key} with different settings. Remove one, or give it another "
                    "`model` or probe."
                )
        self._settings |= wanted

    def _sweep(self, entry: Entry) -> Batch:
        path = local_path(entry.source) if isinstance(entry.source, Path) else None
        sweep = Sweep(
            series=Revisions(str(entry.source)) if path is None else Folder(path),
            passes=entry.passes,
            model=entry.arguments.get("model"),
            match=as_list(entry.arguments.get("match", [])),
            every=entry.arguments.get("every", 1),
            phases=entry.phases,
            force=self._force,
            may_replace="model" in entry.arguments,
        )
        batch = plan_batch(self._store, sweep)
        self._series.setdefault(batch.model, []).append(sweep.series)
        return batch

    def _model(self, entry: Entry) -> Batch:
        given, options = entry.arguments, entry.passes[0]
        revision = given.get("revision")
        # A Hub id must not be tried as a path again, this time against the current folder.
        at = entry.source
        source: Source = locate(at, revision) if isinstance(at, Path) else locate_on_hub(at, revision)
        model = given.get("model", default_model_name(source.name, options))
        checkpoint = given.get("checkpoint", revision or "main")
        target = Target(source, model, checkpoint, given.get("phase"), given.get("step"))
        work = Work(target, plan_tasks(self._store, target, entry.passes, self._force), keep_download=True)
        if "model" not in given and not work.is_done:
            refuse_other_source(
                self._store,
                model,
                checkpoint,
                stored_origin(source, options),
                flag="--model",
                weights_hash=lambda: Subject(source, options).weights.facts.weights_hash,
            )
        return Batch(model, [work])


def _identity(target: Target, entry: Entry) -> str:
    origin = stored_origin(target.source, entry.passes[0])
    return origin if target.source.revision is None else f"{origin}@{target.source.revision[:12]}"
