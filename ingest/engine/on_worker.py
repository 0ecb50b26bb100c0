"""What travels to a Dask worker, what the worker does with it, and what comes back."""

from __future__ import annotations

import os
import tempfile
import threading
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass, replace
from pathlib import Path

from eigenhouse.ingest.engine.downloads import Download
from eigenhouse.ingest.engine.in_process import measure
from eigenhouse.ingest.engine.pipeline import Task
from eigenhouse.ingest.engine.work import CheckpointFailure, Work
from eigenhouse.ingest.probes.identity import identify_probe
from eigenhouse.ingest.sources.local import LocalSource
from eigenhouse.warehouse.errors import EigenhouseError
from eigenhouse.warehouse.jobs import Job, library_versions

MAX_SENT_PROBE_BYTES = 8 * 2**20
_THREADS_VARIABLE = "OMP_NUM_THREADS"
_FILE_OPTIONS = ("text", "token_ids", "dataset")

# Building a model changes torch's global defaults for a while, so a process measures one at a time.
_turn = threading.Lock()


@dataclass(frozen=True, eq=False)
class Order:
    """One checkpoint's work, with the probe files that it reads, by absolute path."""

    work: Work
    files: dict[str, bytes]
    version: str | None


@dataclass(frozen=True, eq=False)
class Parcel:
    """The jobs that were finished, and what stopped the rest."""

    jobs: list[Job]
    failure: CheckpointFailure | None = None


def pack(work: Work) -> Order:
    """Return work that does not depend on this machine's current folder, or on its small probe files."""
    tasks, files = [], {}
    for task in work.tasks:
        if (given := _probe_file(task)) is not None:
            path = os.path.abspath(os.path.expanduser(given))
            task = _with_probe_file(task, path)
            if os.path.isfile(path) and os.path.getsize(path) <= MAX_SENT_PROBE_BYTES:
                files[path] = Path(path).read_bytes()
        tasks.append(task)
    return Order(replace(work, tasks=tuple(tasks)), files, library_versions().get("eigenhouse"))


def measure_on_worker(order: Order) -> Parcel:
    """Measure one checkpoint with all of this worker's threads."""
    from distributed import get_worker

    jobs: list[Job] = []
    threads = get_worker().state.nthreads
    with _turn, _using(threads, order.work), tempfile.TemporaryDirectory(prefix="eigenhouse-") as folder:
        try:
            with closing(Download(_unpack(order, Path(folder)))) as download:
                for job in measure(download):
                    jobs.append(_with_true_probe_source(job))
        except CheckpointFailure as failure:
            return Parcel(
                jobs, CheckpointFailure(failure.reason.replace(f"{folder}{os.sep}", ""), failure.final)
            )
        except EigenhouseError as error:
            return Parcel(jobs, CheckpointFailure(f"On a Dask worker: {error}"))
    return Parcel(jobs)


@contextmanager
def _using(threads: int, work: Work) -> Iterator[None]:
    """Give the mathematics this many threads. A worker starts with one for each task, as Dask expects."""
    from threadpoolctl import threadpool_limits

    with ExitStack() as stack:
        if any(step.key.probe is not None for task in work.tasks for step in task.steps):
            import torch

            stack.callback(torch.set_num_threads, torch.get_num_threads())
            torch.set_num_threads(threads)
        stack.enter_context(threadpool_limits(threads))
        if (before := os.environ.get(_THREADS_VARIABLE)) is None:
            stack.callback(os.environ.pop, _THREADS_VARIABLE)
        else:
            stack.callback(os.environ.update, {_THREADS_VARIABLE: before})
        os.environ[_THREADS_VARIABLE] = str(threads)
        yield


def _unpack(order: Order, folder: Path) -> Work:
    if (version := library_versions().get("eigenhouse")) != order.version:
        raise EigenhouseError(
            f"Eigenhouse is {version}, not {order.version}. Install one version everywhere."
        )
    source = order.work.target.source
    if isinstance(source, LocalSource) and not _is_as_planned(source, order.work):
        raise EigenhouseError(
            "A checkpoint is missing, or is not the one that was planned. Put the checkpoints on a disk that "
            f"all workers see at {source.path.parent}, and let training finish writing them."
        )
    tasks = []
    for index, task in enumerate(order.work.tasks):
        if (path := _probe_file(task)) in order.files:
            copy = folder / f"probe-{index}" / os.path.basename(path)
            copy.parent.mkdir()
            copy.write_bytes(order.files[path])
            task = _with_probe_file(task, str(copy))
        _require_same_probe(task)
        tasks.append(task)
    return replace(order.work, tasks=tuple(tasks))


def _is_as_planned(source: LocalSource, work: Work) -> bool:
    try:
        return source.stamp() == str(work.tasks[0].memo["stamp"])
    except OSError:
        return False


def _require_same_probe(task: Task) -> None:
    planned = next((step.settings["probe"] for step in task.steps if step.key.probe is not None), None)
    if planned is not None and identify_probe(task.options).digest != planned["digest"]:
        raise EigenhouseError(
            f"{planned['source']} differs from the one that was planned. Give the same file everywhere or, "
            "since the default text comes with Python, the same Python version."
        )


def _with_true_probe_source(job: Job) -> Job:
    # The worker read a temporary copy, whose path would mean nothing in the `probes` table.
    if job.probe_facts is None:
        return job
    return replace(job, probe_facts=replace(job.probe_facts, source=job.settings["probe"]["source"]))


def _probe_file(task: Task) -> str | None:
    options = task.options
    if all(step.key.probe is None for step in task.steps):
        return None
    if options.dataset is not None:
        return options.dataset if os.path.isabs(options.dataset) or _exists(options.dataset) else None
    given = options.text or options.token_ids
    return None if given is None else os.fspath(given)


def _exists(path: str) -> bool:
    return os.path.exists(os.path.expanduser(path))


def _with_probe_file(task: Task, path: str) -> Task:
    name = next(name for name in _FILE_OPTIONS if getattr(task.options, name) is not None)
    return replace(task, options=replace(task.options, **{name: path}))  # type: ignore[arg-type]
