"""Storing one batch's results as they arrive, and telling a broken checkpoint from a mistake."""

from collections.abc import Iterable, Iterator

from eigenhouse.ingest.engine.pipeline import store_jobs
from eigenhouse.ingest.engine.work import Batch, CheckpointFailure, Work
from eigenhouse.ingest.outcome import Outcome
from eigenhouse.ingest.progress import log
from eigenhouse.warehouse.jobs import Job
from eigenhouse.warehouse.labels import editing_labels
from eigenhouse.warehouse.store import Store


class Ledger:
    """One batch's account.

    A reason for which every checkpoint fails is a mistake in the request: it is said once, and nothing is
    written. To learn that early, the first, last and middle checkpoints run before the others.
    """

    def __init__(self, store: Store, batch: Batch) -> None:
        self._store, self.batch = store, batch
        self.outcome = Outcome(
            skipped=[key for work in batch.works for task in work.tasks for key in task.skipped]
        )
        self.stopped_by: str | None = None
        todo = [work for work in batch.works if not work.is_done and work.problem is None]
        self._scouts = list(dict.fromkeys([*todo[:1], *todo[-1:], *todo[len(todo) // 2 :][:1]]))
        self.todo = list(dict.fromkeys([*self._scouts, *todo]))
        self._failures = {work: work.problem for work in batch.works if work.problem is not None}
        self._is_sound = any(work.is_done for work in batch.works)
        self._is_labelled = False
        self._said: set[str] = set()

    def receive(self, work: Work, jobs: Iterable[Job]) -> None:
        """Store a checkpoint's jobs, or note why there are none."""
        try:
            store_jobs(self._store, work.target, self._noting(jobs), said=self._said)
        except CheckpointFailure as failure:
            self._fail(work, failure)
        else:
            self._is_sound = True

    def close(self) -> None:
        """Record the failures, unless a mistake stopped the batch."""
        if self.stopped_by is None:
            self._write_labels()
        if self.stopped_by is None or self._is_sound:
            failed = (work for work in self.batch.works if work in self._failures)
            self.outcome.failed |= {_name(work): self._failures[work] for work in failed}
        if self.stopped_by is not None:
            self.outcome.failed[self.batch.model] = self.stopped_by

    def _noting(self, jobs: Iterable[Job]) -> Iterator[Job]:
        for job in jobs:
            if not self._is_labelled:
                self._write_labels()  # the order of phases goes first, since results arrive in any order
            yield job
            self.outcome.stored.append(job.key)

    def _fail(self, work: Work, failure: CheckpointFailure) -> None:
        if failure.final:
            self.stopped_by = failure.reason
            return
        self._failures[work] = failure.reason
        if self._is_sound:
            log.warning("Skipped %s: %s", _name(work), failure.reason)
            self._write_labels()
        elif self._fail_alike(self._scouts):
            first = self._scouts[0]
            reason, source = self._failures[first], first.target.source
            if source.origin not in reason or self._fail_alike(self.todo):
                self.stopped_by = reason
            elif source.revision is not None:
                # Damage may be chance, so a folder goes on. From the Hub, each try costs a download.
                names = ", ".join(scout.target.checkpoint for scout in self._scouts)
                self.stopped_by = (
                    f"{reason} {names} all failed so. To try the others, choose them with --match."
                )

    def _fail_alike(self, works: list[Work]) -> bool:
        if not all(work in self._failures for work in works):
            return False
        return len({_without_names(self._failures[work], work) for work in works}) == 1

    def _write_labels(self) -> None:
        with editing_labels(self._store, self.batch.model) as labels:
            labels.order_phases(self.batch.phases)
            labels.family = self.batch.family or labels.family
            labels.note = labels.note if self.batch.note is None else self.batch.note or None
            for work in self.batch.works:
                target = work.target
                # New checkpoints too: one write here saves one for each. Without rows, a label shows nowhere.
                if work.is_done or (work.problem is None and target.checkpoint not in labels.step_of):
                    labels.place(target.checkpoint, target.phase, target.step)
                if work.is_done:
                    labels.failures.pop(target.checkpoint, None)
            for checkpoint in self.batch.vanished:
                labels.failures.pop(checkpoint, None)
            labels.failures |= {work.target.checkpoint: reason for work, reason in self._failures.items()}
        self._is_labelled = True


def _name(work: Work) -> str:
    return f"{work.target.model} at {work.target.checkpoint}"


def _without_names(reason: str, work: Work) -> str:
    source = work.target.source
    for name in filter(None, (source.origin, source.revision, work.target.checkpoint)):
        reason = reason.replace(name, "")
    return reason
