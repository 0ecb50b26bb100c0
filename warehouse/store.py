"""The warehouse folder: where things are, how to read them, and the lock that writers share.

    eigenhouse.json                         the format version
    data/RANDOM.parquet                     immutable rows
    project.json                            the title, views and pages of a project
    demo-unfinished.json                    there until a demo has stored everything
    jobs/MODEL/CHECKPOINT-JOB.json          manifests
    labels/MODEL.json                       phases, steps and notes

Names in capitals are hashes, so a user's text never becomes a path.
"""

from __future__ import annotations

import functools
import hashlib
import json
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

from eigenhouse.warehouse.errors import EigenhouseError
from eigenhouse.warehouse.files import make_folder, read_document, write_document
from eigenhouse.warehouse.jobs import JobKey
from eigenhouse.warehouse.manifest import Manifest, read_manifest

FORMAT_VERSION = 2
WAREHOUSE_VARIABLE = "EIGENHOUSE_WAREHOUSE"
_MARKER = "eigenhouse.json"

Location = str | os.PathLike[str] | None


@functools.lru_cache(maxsize=4096)
def _hashed(*names: str | None) -> str:
    return hashlib.sha256(json.dumps(names).encode()).hexdigest()[:20]


def _manifest_name(key: JobKey) -> str:
    return f"{_hashed(key.checkpoint)}-{_hashed(key.analyzer, key.probe)}.json"


def _visible_names(folder: str | Path, prefix: str = "") -> list[str]:
    try:
        names = os.listdir(folder)
    except (FileNotFoundError, NotADirectoryError):
        return []
    return sorted(name for name in names if name.startswith(prefix) and not name.startswith("."))


class Listing(NamedTuple):
    """The manifests that could be read, and the reason for each file that could not."""

    manifests: list[Manifest]
    unreadable: dict[str, str]


class Store:
    """A warehouse folder. It need not exist: the first write creates it."""

    def __init__(self, location: Location = None) -> None:
        given = location or os.environ.get(WAREHOUSE_VARIABLE) or "eigenhouse-data"
        self.path = Path(given).expanduser().absolute()
        self.data_folder = self.path / "data"
        self._check_format()

    @property
    def exists(self) -> bool:
        return (self.path / _MARKER).is_file()

    def manifest_path(self, key: JobKey) -> Path:
        return self.path / "jobs" / _hashed(key.model) / _manifest_name(key)

    def labels_path(self, model: str) -> Path:
        return self.path / "labels" / f"{_hashed(model)}.json"

    def label_files(self) -> list[Path]:
        return [self.path / "labels" / name for name in _visible_names(self.path / "labels")]

    def manifest(self, key: JobKey) -> Manifest | None:
        """Return a job's manifest, or None if it is absent or unreadable."""
        with suppress(FileNotFoundError, EigenhouseError):
            return read_manifest(self.manifest_path(key))
        return None

    def whole_manifest(self, key: JobKey) -> Manifest | None:
        """Return a job's manifest only if its files match their checksums, so a rerun mends damage."""
        manifest = self.manifest(key)
        return None if manifest is None or manifest.damage(str(self.data_folder), verify=True) else manifest

    def is_current(self, key: JobKey, fingerprint: str) -> bool:
        """Return whether the job is stored whole, and was computed from the same inputs."""
        manifest = self.whole_manifest(key)
        return manifest is not None and manifest.fingerprint == fingerprint

    def listing(self) -> Listing:
        """Return every job."""
        return self._read(_visible_names(self.path / "jobs"))

    def jobs_of(self, model: str | None, checkpoint: str | None = None) -> list[Manifest]:
        """Return the jobs of one model, or of one checkpoint, without reading the others."""
        prefix = "" if checkpoint is None else _hashed(checkpoint)
        return self._read([_hashed(model)], prefix).manifests

    @contextmanager
    def writing(self) -> Iterator[None]:
        """Create the warehouse if need be, and hold the writers' lock. Readers never take it.

        Call `raise_format` before the first change.
        """
        from filelock import FileLock

        try:
            make_folder(self.path)
            with FileLock(self.path / ".lock"):
                if not self.exists:
                    write_document(self.path / _MARKER, {"format": FORMAT_VERSION})
                yield
        except OSError as error:
            raise EigenhouseError(
                f"Cannot write to the warehouse {self.path}: {error.strerror or error}. What was stored is "
                "intact. Make room or allow writing there, or choose another folder with --warehouse."
            ) from error

    def raise_format(self) -> None:
        """Under the lock, make older releases refuse the warehouse. Nothing else needs to be converted."""
        if self._format() < FORMAT_VERSION:
            write_document(self.path / _MARKER, {"format": FORMAT_VERSION})

    def _read(self, model_folders: list[str], prefix: str = "") -> Listing:
        listing = Listing([], {})
        for model_folder in model_folders:
            folder = f"{self.path}/jobs/{model_folder}"
            for name in _visible_names(folder, prefix):
                if not name.endswith(".json"):
                    continue
                try:
                    manifest = read_manifest(f"{folder}/{name}")
                except FileNotFoundError:
                    continue  # removed since the folder was listed
                except EigenhouseError as error:
                    listing.unreadable[f"{folder}/{name}"] = str(error)
                    continue
                key = manifest.key
                # A sync tool's "conflicted copy" would otherwise count the same rows twice.
                if (model_folder, name) == (_hashed(key.model), _manifest_name(key)):
                    listing.manifests.append(manifest)
                else:
                    listing.unreadable[f"{folder}/{name}"] = f"{folder}/{name} is a stray copy of {key}."
        return listing

    def _check_format(self) -> None:
        if self.path.exists() and not self.path.is_dir():
            raise EigenhouseError(f"{self.path} is a file. Give --warehouse a folder.")
        # List first: another writer puts the marker down before anything else.
        occupied = set(_visible_names(self.path)) - {"lost+found"}
        if not self.exists:
            if occupied:
                raise EigenhouseError(
                    f"{self.path} is not a warehouse: it has other files and no {_MARKER}. "
                    "Give --warehouse an existing warehouse, or a new or empty folder."
                )
            return
        self._format()

    def _format(self) -> int:
        try:
            version = read_document(self.path / _MARKER).get("format")
        except EigenhouseError:
            version = None
        if not isinstance(version, int) or version < 1:
            raise EigenhouseError(
                f"{self.path / _MARKER} is damaged. Restore it from a copy; "
                f'this release writes {{"format": {FORMAT_VERSION}}}.'
            )
        if version > FORMAT_VERSION:
            raise EigenhouseError(
                f"The warehouse {self.path} has format {version}, and this release reads up to "
                f"{FORMAT_VERSION}. Upgrade Eigenhouse."
            )
        return version
