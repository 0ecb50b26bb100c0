"""Spreading checkpoints over a Dask cluster."""

import functools
import logging
import uuid
from collections.abc import Callable, Iterator
from concurrent.futures import CancelledError
from contextlib import ExitStack, contextmanager, suppress
from typing import Any

from eigenhouse.ingest.basics.devices import usable_cores
from eigenhouse.ingest.basics.progress import log
from eigenhouse.ingest.engine.failures import Failure
from eigenhouse.ingest.engine.in_process import Arrivals, compute
from eigenhouse.ingest.engine.model_unit import ModelUnit
from eigenhouse.ingest.engine.on_worker import Answer, compute_on_worker
from eigenhouse.ingest.engine.unit import Unit
from eigenhouse.warehouse.basics.errors import EigenhouseError
from eigenhouse.warehouse.storage.jobs import Job, library_versions

CONNECT_SECONDS = 10.0
_POLL_SECONDS = 1.0
_FETCH_SECONDS = 300.0
_CORES_PER_LOCAL_WORKER = 4
_MOST_LOCAL_WORKERS = 4  # each holds a whole model in memory
_END_QUIETLY_AT_CTRL_C = "import signal\nsignal.signal(signal.SIGINT, signal.SIG_DFL)\n"
_GIVE_ADDRESS = "Give the address that `dask scheduler` prints, such as tcp://node1:8786, or `local`."


@contextmanager
def cluster_at(scheduler: str) -> Iterator[Callable[[Iterator[Unit]], Arrivals]]:
    """Yield a way to compute units on the scheduler at that address, or on one started here for `local`."""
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


def _run(client: Any, units: Iterator[Unit]) -> Arrivals:
    queue = _Queue(client, units)
    try:
        while queue.fill():
            for unit, answer in queue.collect():
                yield unit, _jobs(answer)
    except (OSError, CancelledError, RuntimeError) as error:
        raise EigenhouseError(
            f"Lost the Dask scheduler ({type(error).__name__}: {error}). What was stored is intact. Start it "
            "and run again."
        ) from error
    for unit in queue.staying:
        yield unit, compute(unit)


class _Queue:
    """The checkpoints on the cluster.

    Dask repeats the tasks of a worker that dies, and in the end blames all that were ever on it. So a
    checkpoint counts as deadly only if it kills workers again with the cluster to itself.
    """

    def __init__(self, client: Any, units: Iterator[Unit]) -> None:
        self._client, self._units = client, units
        self._running: dict[Any, Unit] = {}
        self._suspects: list[Unit] = []
        self._alone: Unit | None = None
        self._had_workers = True
        self.staying: list[Unit] = []  # those that only this machine can compute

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
            while len(self._running) <= 2 * workers and (unit := next(self._units, None)):
                self._submit(unit)
        return bool(self._running)

    def collect(self) -> Iterator[tuple[Unit, Answer]]:
        """Wait a moment, and yield the checkpoints that have ended."""
        from distributed import KilledWorker, wait

        with suppress(TimeoutError), self._client.as_current():
            wait(list(self._running), _POLL_SECONDS, return_when="FIRST_COMPLETED")
        for future in [future for future in self._running if future.done()]:
            try:
                answer = future.result(_FETCH_SECONDS)
            except KilledWorker:
                if self._running[future] is not self._alone:
                    self._suspects.append(self._running.pop(future))
                    continue
                reason = "Every worker that tried it died. Give the workers more memory or time."
                answer = [], Failure(reason, "killed")
            except Exception as error:
                if future.status != "error":
                    if isinstance(error, TimeoutError):
                        continue  # its worker died holding the result, and it is being repeated
                    raise
                reason = (
                    f"A worker could not run it ({type(error).__name__}: {error}). Install the same "
                    "Eigenhouse, and any analyzers of your own, on the scheduler and every worker."
                )
                answer = [], Failure(reason, type(error).__name__)
            yield self._running.pop(future), answer

    def _submit(self, unit: Unit) -> None:
        if not isinstance(unit, ModelUnit):
            self.staying.append(unit)
            return
        key, version = f"eigenhouse-{uuid.uuid4().hex}", library_versions().get("eigenhouse")
        self._running[self._client.submit(compute_on_worker, unit.packed(), version, key=key)] = unit


def _jobs(answer: Answer) -> Iterator[Job]:
    jobs, failure = answer
    yield from jobs
    if failure is not None:
        raise failure
