"""Spreading checkpoints over a Dask cluster. Workers return rows, and never see the warehouse."""

from __future__ import annotations

import functools
import logging
import os
import uuid
from collections.abc import Generator, Iterable, Iterator
from concurrent.futures import CancelledError
from contextlib import ExitStack, contextmanager, suppress
from typing import Any

from eigenhouse.ingest._progress import log
from eigenhouse.ingest._sweep.on_worker import Parcel, measure_on_worker, pack
from eigenhouse.ingest._sweep.work import CheckpointFailure, Runner, Work
from eigenhouse.warehouse._errors import EigenhouseError
from eigenhouse.warehouse._jobs import Job

CONNECT_SECONDS = 10.0
_POLL_SECONDS = 1.0
_CORES_PER_LOCAL_WORKER = 4
_MOST_LOCAL_WORKERS = 4  # each holds a whole model in memory


@contextmanager
def cluster_runner(scheduler: str) -> Iterator[Runner]:
    """Yield a `Runner` on the scheduler at that address, or on a cluster started here for `local`."""
    try:
        from distributed import Client
    except ImportError as error:
        raise EigenhouseError(
            "--scheduler needs Dask. Install it with: pip install 'dask[distributed]'"
        ) from error
    with ExitStack() as stack:
        address = stack.enter_context(_local_cluster()) if scheduler == "local" else scheduler
        try:
            client = stack.enter_context(Client(address, timeout=CONNECT_SECONDS, set_as_default=False))
        except (OSError, ValueError, RuntimeError) as error:
            raise EigenhouseError(
                f"Cannot reach a Dask scheduler at {scheduler!r}: {error}. Give the address that "
                "`dask scheduler` prints, such as tcp://10.0.0.5:8786, or `local`."
            ) from error
        yield functools.partial(_run, client)


def _local_cluster() -> Any:
    import dask
    from distributed import LocalCluster

    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    workers = min(max(cores // _CORES_PER_LOCAL_WORKER, 2), _MOST_LOCAL_WORKERS)
    # Dask would otherwise write OMP_NUM_THREADS=1 into this process's own environment.
    with dask.config.set({"distributed.nanny.pre-spawn-environ": {}}):
        return LocalCluster(
            n_workers=workers,
            threads_per_worker=max(cores // workers, 1),
            memory_limit=0,  # Dask would count mapped weights files, and kill a worker that is well
            host="127.0.0.1",
            dashboard_address=None,
            scheduler_kwargs={"dashboard_address": "127.0.0.1:0"},
            silence_logs=logging.CRITICAL,
        )


def _run(client: Any, works: Iterator[Work]) -> Generator[tuple[Work, Iterable[Job]], None, None]:
    from distributed import wait

    running: dict[Any, Work] = {}
    had_workers = True
    try:
        while True:
            workers = len(client.nthreads())
            if had_workers and not workers:
                log.info("Waiting for a Dask worker to join.")
            had_workers = bool(workers)
            # Enough to keep every worker busy and make an adaptive cluster grow, yet soon drained.
            while len(running) < 2 * workers + 1 and (work := next(works, None)) is not None:
                key = f"eigenhouse-{uuid.uuid4().hex}"
                running[client.submit(measure_on_worker, pack(work), key=key)] = work
            if not running:
                return
            with suppress(TimeoutError):
                wait(list(running), _POLL_SECONDS, return_when="FIRST_COMPLETED")
            for future in [future for future in running if future.done()]:
                yield running.pop(future), _unpack(_result(future))
    except (OSError, CancelledError, RuntimeError) as error:
        raise EigenhouseError(
            f"Lost the Dask scheduler ({type(error).__name__}: {error}). What was stored is intact. Start it "
            "and run again."
        ) from error


def _result(future: Any) -> Parcel:
    from distributed import KilledWorker

    if future.status != "error":
        return future.result()  # type: ignore[no-any-return]
    error = future.exception()
    if isinstance(error, KilledWorker):
        reason = "Every worker that tried it died. Give the workers more memory or time."
    else:
        reason = (
            f"A worker could not run it ({type(error).__name__}: {error}). Install the same Eigenhouse, and "
            "any analyzers of your own, on the scheduler and every worker."
        )
    return Parcel([], CheckpointFailure(reason))


def _unpack(parcel: Parcel) -> Iterator[Job]:
    yield from parcel.jobs
    if parcel.failure is not None:
        raise parcel.failure
