"""Spreading checkpoints over a Dask cluster. Workers return rows, and never see the warehouse."""

from __future__ import annotations

import functools
import itertools
import logging
import uuid
from collections.abc import Generator, Iterable, Iterator
from concurrent.futures import CancelledError
from contextlib import ExitStack, contextmanager, suppress
from typing import Any

from eigenhouse.ingest.devices import usable_cores
from eigenhouse.ingest.engine.on_worker import Parcel, measure_on_worker, pack
from eigenhouse.ingest.engine.work import CheckpointFailure, Runner, Work
from eigenhouse.ingest.progress import log
from eigenhouse.warehouse.errors import EigenhouseError
from eigenhouse.warehouse.jobs import Job

CONNECT_SECONDS = 10.0
_POLL_SECONDS = 1.0
_FETCH_SECONDS = 300.0
_CORES_PER_LOCAL_WORKER = 4
_MOST_LOCAL_WORKERS = 4  # each holds a whole model in memory
_END_QUIETLY_AT_CTRL_C = "import signal\nsignal.signal(signal.SIGINT, signal.SIG_DFL)\n"
_GIVE_ADDRESS = "Give the address that `dask scheduler` prints, such as tcp://node1:8786, or `local`."


@contextmanager
def cluster_runner(scheduler: str) -> Iterator[Runner]:
    """Yield a `Runner` on the scheduler at that address, or on a cluster started here for `local`."""
    try:
        from distributed import Client
    except ImportError as error:
        raise EigenhouseError(
            "--scheduler needs Dask. Install it with: pip install 'dask[distributed]'"
        ) from error
    if not scheduler.strip():  # Dask would take it as a request for a cluster of its own choosing
        raise EigenhouseError(f"--scheduler is empty. {_GIVE_ADDRESS}")
    with ExitStack() as stack:
        address = stack.enter_context(_local_cluster()) if scheduler == "local" else scheduler
        try:
            client = stack.enter_context(Client(address, timeout=CONNECT_SECONDS, set_as_default=False))
        except (OSError, ValueError, RuntimeError) as error:
            raise EigenhouseError(
                f"Cannot reach a Dask scheduler at {scheduler!r}: {error}. {_GIVE_ADDRESS}"
            ) from error
        yield functools.partial(_run, client)


def _local_cluster() -> Any:
    import dask
    from distributed import LocalCluster

    cores = usable_cores()
    workers = min(max(cores // _CORES_PER_LOCAL_WORKER, 2), _MOST_LOCAL_WORKERS)
    # Dask would otherwise write OMP_NUM_THREADS=1 into this process's own environment.
    with dask.config.set({"distributed.nanny.pre-spawn-environ": {}}):
        return LocalCluster(
            n_workers=workers,
            threads_per_worker=max(cores // workers, 1),
            memory_limit=0,  # Dask would count mapped weights files, and kill a worker that is well
            host="127.0.0.1",
            dashboard_address=None,
            # Without a dashboard, a scheduler still answers health checks, by default on port 8787.
            scheduler_kwargs={"dashboard_address": "127.0.0.1:0"},
            preload=[_END_QUIETLY_AT_CTRL_C],
            silence_logs=logging.CRITICAL,
        )


def _run(client: Any, works: Iterator[Work]) -> Generator[tuple[Work, Iterable[Job]], None, None]:
    queue = _Queue(client, works)
    try:
        while queue.fill():
            for work, parcel in queue.collect():
                yield work, _unpack(parcel)
    except (OSError, CancelledError, RuntimeError) as error:
        raise EigenhouseError(
            f"Lost the Dask scheduler ({type(error).__name__}: {error}). What was stored is intact. Start it "
            "and run again."
        ) from error


class _Queue:
    """The checkpoints on the cluster.

    Dask repeats the tasks of a worker that dies, and in the end blames all that were ever on it. So a
    checkpoint counts as deadly only if it kills workers again with the cluster to itself.
    """

    def __init__(self, client: Any, works: Iterator[Work]) -> None:
        self._client, self._works = client, works
        self._running: dict[Any, Work] = {}
        self._suspects: list[Work] = []
        self._alone: Work | None = None
        self._had_workers = True

    def fill(self) -> bool:
        """Submit what there is room for. Return whether anything is left to wait for."""
        workers = len(self._client.nthreads())
        if self._had_workers and not workers:
            log.info("Waiting for a Dask worker to join.")
        self._had_workers = bool(workers)
        if not self._running:
            self._alone = self._suspects.pop(0) if self._suspects else None
            if self._alone is not None:
                self._submit(self._alone)
        if self._alone is None and not self._suspects:
            # Enough to keep every worker busy, yet soon drained.
            for work in itertools.islice(self._works, max(2 * workers + 1 - len(self._running), 0)):
                self._submit(work)
        return bool(self._running)

    def collect(self) -> Iterator[tuple[Work, Parcel]]:
        """Wait a moment, and yield the checkpoints that have ended."""
        from distributed import KilledWorker, wait

        with suppress(TimeoutError), self._client.as_current():
            wait(list(self._running), _POLL_SECONDS, return_when="FIRST_COMPLETED")
        for future in [future for future in self._running if future.done()]:
            try:
                parcel = future.result(_FETCH_SECONDS)
            except KilledWorker:
                if self._running[future] is not self._alone:
                    self._suspects.append(self._running.pop(future))
                    continue
                parcel = _failed("Every worker that tried it died. Give the workers more memory or time.")
            except Exception as error:
                if future.status != "error":
                    if isinstance(error, TimeoutError):
                        continue  # its worker died holding the result, and it is being repeated
                    raise
                parcel = _failed(
                    f"A worker could not run it ({type(error).__name__}: {error}). Install the same "
                    "Eigenhouse, and any analyzers of your own, on the scheduler and every worker."
                )
            yield self._running.pop(future), parcel

    def _submit(self, work: Work) -> None:
        key = f"eigenhouse-{uuid.uuid4().hex}"
        self._running[self._client.submit(measure_on_worker, pack(work), key=key)] = work


def _failed(reason: str) -> Parcel:
    return Parcel([], CheckpointFailure(reason))


def _unpack(parcel: Parcel) -> Iterator[Job]:
    yield from parcel.jobs
    if parcel.failure is not None:
        raise parcel.failure
