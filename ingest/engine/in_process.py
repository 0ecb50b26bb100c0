"""Measuring checkpoints one after another in this process."""

import errno
import gc
import itertools
import os
import time
from collections.abc import Generator, Iterable, Iterator

from eigenhouse.ingest.analyzers.subject import Subject
from eigenhouse.ingest.engine.downloads import Download
from eigenhouse.ingest.engine.interrupts import keeping_interrupts
from eigenhouse.ingest.engine.pipeline import compute
from eigenhouse.ingest.engine.work import CheckpointFailure, Work
from eigenhouse.ingest.sources.hub_access import HubRefusal
from eigenhouse.warehouse.errors import EigenhouseError
from eigenhouse.warehouse.jobs import Job

_SECONDS_WORTH_A_COLLECTION = 5.0


def run_in_process(works: Iterator[Work]) -> Generator[tuple[Work, Iterable[Job]], None, None]:
    """A `Runner` that fetches the next checkpoint during this one, so at most two are on disk."""
    downloads = map(Download, works)
    held = list(itertools.islice(downloads, 2))  # this one and the next
    try:
        while held:
            yield held[0].work, measure(*held)
            held[0].close()
            held = [*held[1:], *itertools.islice(downloads, 1)]
    finally:
        for download in held:
            download.close()


def measure(download: Download, following: Download | None = None) -> Iterator[Job]:
    """Yield a checkpoint's jobs. Whatever goes wrong with it becomes a CheckpointFailure."""
    started = time.monotonic()
    try:
        with keeping_interrupts():
            yield from _jobs(download, following)
    except Exception as error:
        reason = str(error) if isinstance(error, EigenhouseError) else f"{type(error).__name__}: {error}"
        if disk_is_full := _is_full_disk(error):
            reason = f"{reason}. Make room, or set HF_ASSETS_CACHE to a larger disk for a sweep's downloads."
        final = disk_is_full or isinstance(error, HubRefusal)
        raise CheckpointFailure(download.describe(reason), final) from error
    if time.monotonic() - started > _SECONDS_WORTH_A_COLLECTION:
        gc.collect()  # a large model caught in a reference cycle must not meet the next one in memory


def _is_full_disk(error: Exception) -> bool:
    # By its text, since hf_xet's errors have no errno.
    codes = errno.ENOSPC, errno.EDQUOT
    return not isinstance(error, EigenhouseError) and any(os.strerror(code) in str(error) for code in codes)


def _jobs(download: Download, following: Download | None) -> Iterator[Job]:
    download.open()
    for task in download.work.tasks:
        if not task.steps:
            continue
        subject = Subject(download.source, task.options)
        if download.is_pending and any(step.key.probe is not None for step in task.steps):
            subject.tokens  # noqa: B018 (a bad probe should fail before any weights are downloaded)
            subject.check_memory()
        download.finish()
        if following is not None:
            following.start()
        yield from compute(task, subject)
