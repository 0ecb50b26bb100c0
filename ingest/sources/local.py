"""A checkpoint on this machine: a model folder or one weights file."""

from __future__ import annotations

import functools
import os
from dataclasses import dataclass
from pathlib import Path

from eigenhouse.ingest.sources.files import describing_files, is_runnable, weight_files
from eigenhouse.ingest.sources.hashing import file_hash
from eigenhouse.warehouse.errors import EigenhouseError
from eigenhouse.warehouse.jobs import fingerprint


@dataclass(frozen=True)
class LocalSource:
    """A `Source` for an absolute path. Links are not followed: `latest` keeps its own name."""

    path: Path
    revision = None

    @property
    def name(self) -> str:
        return self.path.name if self.path.is_dir() else self.path.stem

    @property
    def origin(self) -> str:
        return str(self.path)

    @property
    def runnable(self) -> bool:
        return self.path.is_dir() and is_runnable(self._names)

    def is_gone(self) -> bool:
        """Return whether it has been deleted, or is being, since its files were listed."""
        return not all(map(os.path.lexists, [self.path, *vars(self).get("_files", ())]))

    def stamp(self) -> str:
        # Copying can keep a file's size and mtime, but nothing keeps its ctime.
        stats = {path.name: path.stat() for path in self._files}
        return fingerprint({name: (s.st_size, s.st_mtime_ns, s.st_ctime_ns) for name, s in stats.items()})

    def digest(self) -> str:
        return fingerprint([file_hash(path) for path in self._files])

    def fetch(self, *, weights: bool, tokenizer: bool) -> Path:
        return self.path

    @functools.cached_property
    def _names(self) -> list[str]:
        folder = self.path if self.path.is_dir() else self.path.parent
        return sorted(path.name for path in folder.iterdir())

    @functools.cached_property
    def _files(self) -> list[Path]:
        if self.path.is_dir():
            paths = [self.path / name for name in weight_files(self._names) + describing_files(self._names)]
        else:
            configs = [self.path.with_name(name) for name in ("config.json", "adapter_config.json")]
            paths = [self.path, *(config for config in configs if config.exists())]
        for path in paths:
            if not path.is_file():
                raise EigenhouseError(f"{path} is a broken link or not a file. Download or copy it again.")
        return paths
