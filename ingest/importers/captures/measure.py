"""Fitting heads in parallel. Threads suffice: Arrow and BLAS both release the interpreter's lock."""

from collections import deque
from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import NamedTuple

import numpy as np

from eigenhouse.ingest.basics.progress import progress
from eigenhouse.ingest.importers.captures.backends import Backend
from eigenhouse.ingest.importers.captures.layout import Head
from eigenhouse.ingest.importers.captures.plan import Plan
from eigenhouse.ingest.importers.captures.selection import key_of
from eigenhouse.ingest.importers.captures.summary import Rows, Summary, summarise
from eigenhouse.ingest.importers.captures.vectors import HeadFiles
from eigenhouse.ingest.math.pca import Geometry, HeadFit, JointFit, fit_geometry
from eigenhouse.ingest.sources.hub_access import HubRefusal
from eigenhouse.warehouse.basics.errors import EigenhouseError

_PLOTTED_COMPONENTS = 3


class Pair(NamedTuple):
    """A query head's joint fit, and points on its first components by kind."""

    kv_head: int
    fit: JointFit
    points: dict[str, Rows]
    geometry: Geometry


class Measured(NamedTuple):
    """A head that could be fitted."""

    head: Head
    fit: HeadFit
    width: int
    n_sequences: int | None
    last_position: int
    pair: Pair | None = None


_Task = Future[tuple[Measured | None, Summary | None]]


class Measurer:
    """Measures the heads of a plan. `problems` says why a head has no fit, or no joint fit."""

    def __init__(self, plan: Plan, backend: Backend) -> None:
        self.plan, self.backend = plan, backend
        self.problems: dict[Head, str] = {}

    def run(self) -> Iterator[Measured]:
        """Yield the heads. A key head's vectors are read once, and held only while its queries run."""
        facts, workers = self.plan.facts, min(self.plan.method.workers, len(self.plan.files))
        # Keys go just before their queries, so a query never waits for a task that has not started.
        order = sorted(self.plan.files, key=lambda head: (key_of(head, facts) or head, head.kind, head))
        tasks: deque[_Task] = deque()
        latest: dict[Head | None, _Task] = {}
        with (
            progress("Heads", len(order)) as advance,
            self.backend.sharing_cores(workers),
            ThreadPoolExecutor(workers) as pool,
        ):
            try:
                for head in order:
                    tasks.append(pool.submit(self._measure, head, latest.get(key_of(head, facts))))
                    latest = {head: tasks[-1]} if head.kind == "k" else latest
                    n_left_running = 0 if head == order[-1] else 2 * workers
                    while len(tasks) > n_left_running:
                        if measured := tasks.popleft().result()[0]:
                            yield measured
                        advance(1)
            finally:
                pool.shutdown(cancel_futures=True)

    def _measure(self, head: Head, key: _Task | None) -> tuple[Measured | None, Summary | None]:
        measured = None
        try:
            summary = self._read(head)
            n_sequences = None if summary.sequences is None else len(summary.sequences)
            fit = self.backend.fit_head(summary)
            measured = Measured(head, fit, summary.moments.width, n_sequences, summary.last_position)
            key_head, keys = key.result() if key else (None, None)
            if key_head and keys:
                measured = measured._replace(pair=self._pair(summary, keys, key_head.head))
        except HubRefusal:
            raise
        except EigenhouseError as error:
            self.problems[head] = str(error)
            return measured, None
        return measured, summary if head.kind == "k" else None

    def _read(self, head: Head) -> Summary:
        if not (names := self.plan.files[head]):
            raise EigenhouseError(f"The folder {head} has no Parquet file. Capture that head again.")
        files = HeadFiles([*map(self.plan.source.fetch, names)], self.plan.method)
        return summarise(files, files.sequences())

    def _pair(self, queries: Summary, keys: Summary, key: Head) -> Pair:
        if (width := queries.moments.width) != keys.moments.width:
            raise EigenhouseError(
                f"{queries.files.paths[0]} has vectors of {width} numbers, and its keys in {key} have "
                f"{keys.moments.width}, so they have no joint PCA. Check that one model made both."
            )
        queries, keys = _grouped_alike(queries, keys)
        fit = self.backend.fit_joint(queries, keys)
        points = {
            kind: Rows((vectors - fit.centre) @ fit.axes[:_PLOTTED_COMPONENTS].T, positions)
            for kind, (vectors, positions) in (("q", queries.points), ("k", keys.points))
        }
        return Pair(key.head, fit, points, fit_geometry(queries.moments, keys.moments, fit))


def _grouped_alike(queries: Summary, keys: Summary) -> list[Summary]:
    """Return the queries and the keys with their sequences in the same jackknife groups.

    The jackknife must leave a sequence out of both at once, so a side whose groups differ is read again.
    """
    if queries.sequences is None or keys.sequences is None:
        return [side if side.sequences is None else summarise(side.files, None) for side in (queries, keys)]
    shared = np.union1d(queries.sequences, keys.sequences)
    sides = (queries, queries.sequences), (keys, keys.sequences)
    return [side if len(own) == len(shared) else summarise(side.files, shared) for side, own in sides]
