"""Downloads that last only as long as their checkpoint is being measured."""

from __future__ import annotations

import shutil
import uuid
from concurrent.futures import Future
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from eigenhouse.ingest._sources.base import Source
from eigenhouse.ingest._sources.hub import HubSource
from eigenhouse.ingest._sources.hub_access import in_background
from eigenhouse.ingest._sweep.work import Work

if TYPE_CHECKING:
    from filelock import BaseFileLock


def downloads_folder() -> Path:
    """Return where sweeps download: beside the Hugging Face cache, on the disk that users chose for that."""
    from huggingface_hub import constants

    return Path(constants.HF_ASSETS_CACHE).expanduser().resolve() / "eigenhouse" / "downloads"


class Download:
    """A checkpoint's files. Only what is fetched into its own scratch folder is ever deleted."""

    def __init__(self, work: Work) -> None:
        self.work = work
        self.source: Source = work.target.source
        self._scratch: Path | None = None
        self._lock: BaseFileLock | None = None
        self._fetching: Future[object] | None = None
        if isinstance(self.source, HubSource) and not work.keep_download:
            self._scratch = downloads_folder() / uuid.uuid4().hex
            self.source = replace(self.source, scratch=self._scratch)

    def open(self) -> None:
        """Claim the scratch folder. Its lock dies with the process, which marks a killed sweep's files."""
        if self._scratch is not None and self._lock is None:
            self._scratch.parent.mkdir(parents=True, exist_ok=True)
            _remove_abandoned(self._scratch.parent)
            self._lock = _lock_of(self._scratch)
            self._lock.acquire()
            self._scratch.mkdir()

    def start(self) -> None:
        """Begin to fetch the weights in the background."""
        untrained = all(task.options.random_init is not None for task in self.work.tasks)
        if isinstance(self.source, HubSource) and self._fetching is None and not untrained:
            self.open()
            self._fetching = in_background(lambda: self.source.fetch(weights=True, tokenizer=False))

    def finish(self) -> None:
        """Wait for the weights."""
        self.start()
        if self._fetching is not None:
            self._fetching.result()

    def describe(self, message: str) -> str:
        """Return `message` with the checkpoint's name in place of its path, which is about to vanish."""
        if self._scratch is None or not isinstance(self.source, HubSource):
            return message
        for snapshot in self._scratch.glob("*/snapshots/*"):
            message = message.replace(str(snapshot), f"{self.source.origin}@{self.source.ref}")
        return message

    def close(self) -> None:
        """Delete the scratch folder."""
        if self._scratch is None or self._lock is None:
            return
        scratch, lock, self._lock = self._scratch, self._lock, None
        _remove(scratch, lock)
        if self._fetching is not None and not self._fetching.done():
            self._fetching.add_done_callback(lambda _: shutil.rmtree(scratch, ignore_errors=True))


def _lock_of(folder: Path) -> BaseFileLock:
    from filelock import FileLock

    return FileLock(folder.with_suffix(".lock"), thread_local=False)


def _remove(folder: Path, lock: BaseFileLock) -> None:
    shutil.rmtree(folder, ignore_errors=True)
    lock.release()
    with suppress(OSError):
        Path(lock.lock_file).unlink()


def _remove_abandoned(downloads: Path) -> None:
    for folder in downloads.glob("[0-9a-f]" * 32):
        lock = _lock_of(folder)
        with suppress(OSError):  # a running sweep holds it; filelock's Timeout is an OSError
            lock.acquire(blocking=False)
            _remove(folder, lock)
