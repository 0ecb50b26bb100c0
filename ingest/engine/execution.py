"""Carrying out batches, here or on a cluster. Only this process writes to the warehouse."""

from collections.abc import Sequence
from contextlib import AbstractContextManager, closing, nullcontext

from eigenhouse.ingest.engine.in_process import run_in_process
from eigenhouse.ingest.engine.interrupts import keeping_interrupts
from eigenhouse.ingest.engine.ledger import Ledger
from eigenhouse.ingest.engine.work import Batch, Runner
from eigenhouse.ingest.progress import log, progress
from eigenhouse.warehouse.store import Store


def carry_out(store: Store, batches: Sequence[Batch], scheduler: str | None) -> list[Ledger]:
    """Do what the batches have left, and return the account of each."""
    ledgers = [Ledger(store, batch) for batch in batches]
    ledger_of = {work: ledger for ledger in ledgers for work in ledger.todo}
    announced: set[Ledger] = set()
    if ledger_of:
        # Lazy, so that a batch that has stopped hands out no more work.
        works = (work for work, ledger in ledger_of.items() if ledger.stopped_by is None)
        with (
            keeping_interrupts(),
            _runner(scheduler) as run,
            closing(run(works)) as results,
            progress("Checkpoints", len(ledger_of)) as advance,
        ):
            for work, jobs in results:
                ledger = ledger_of[work]
                if ledger not in announced:
                    announced.add(ledger)
                    _announce(ledger)
                if ledger.stopped_by is None:
                    ledger.receive(work, jobs)
                if ledger.stopped_by is None:
                    advance(1)
    for ledger in ledgers:
        ledger.close()
    return ledgers


def _announce(ledger: Ledger) -> None:
    total = len(ledger.batch.works)
    count = f": {len(ledger.todo)} of {total} checkpoints" if total > 1 else ""
    log.info("Measuring %s%s", ledger.batch.model, count)


def _runner(scheduler: str | None) -> AbstractContextManager[Runner]:
    if scheduler is None:
        return nullcontext(run_in_process)
    from eigenhouse.ingest.engine.cluster import cluster_runner

    return cluster_runner(scheduler)
