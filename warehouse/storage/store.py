"""The warehouse folder: where things are, how to read them, and the lock that writers share.

    eigenhouse.json                         the format version
    data/RANDOM.parquet                     immutable rows
    project.json                            the title, views and pages of a project
    jobs/MODEL/CHECKPOINT-JOB.json          manifests
    index/MODEL.jsonl                       copies of the manifests, for speed
    labels/MODEL.json                       phases, steps and notes

Names in capitals are hashes, so a user's text never becomes a path.
"""

import functools
import hashlib
import json
import os
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, NamedTuple

from eigenhouse.warehouse.basics.errors import EigenhouseError
from eigenhouse.warehouse.basics.files import make_folder, read_document, sync_folder, write_document
from eigenhouse.warehouse.storage.index import Stamp, add_to_index, read_index, stamp, write_index
from eigenhouse.warehouse.storage.inspection import Inspector
from eigenhouse.warehouse.storage.jobs import JobKey
from eigenhouse.warehouse.storage.manifest import Manifest, read_manifest

FORMAT_VERSION = 2
WAREHOUSE_VARIABLE = "EIGENHOUSE_WAREHOUSE"
_MARKER = "eigenhouse.json"

Location = str | os.PathLike[str] | None


def locate(location: Location) -> Path:
    """Return the path of the warehouse that was named, or of the default one."""
    return Path(location or os.environ.get(WAREHOUSE_VARIABLE) or "eigenhouse-data").expanduser().absolute()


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
        self.path = locate(location)
        self.data_folder = self.path / "data"
        self.project_path = self.path / "project.json"
        self.n_unindexed = 0  # how many manifests the last listing had to open
        self._inspector = Inspector(self.data_folder, verify=True)
        self._check_format()

    @property
    def exists(self) -> bool:
        return (self.path / _MARKER).is_file()

    def manifest_path(self, key: JobKey) -> Path:
        return self.path / "jobs" / _hashed(key.model) / _manifest_name(key)

    def labels_path(self, model: str) -> Path:
        return self.path / "labels" / f"{_hashed(model)}.json"

    def changing_places(self) -> list[Path]:
        """Return the places to watch. Every write changes one of them, or one of their direct entries."""
        return [self.path / "jobs", self.path / "labels", self.project_path]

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
        return None if manifest is None or self._inspector.damage(manifest) else manifest

    def is_current(self, key: JobKey, fingerprint: str) -> bool:
        """Return whether the job is stored whole, and was computed from the same inputs."""
        manifest = self.whole_manifest(key)
        return manifest is not None and manifest.fingerprint == fingerprint

    def listing(self, *, indexed: bool = True) -> Listing:
        """Return every job. Without `indexed`, each manifest is read and checked itself."""
        listing = Listing([], {})
        self.n_unindexed = 0
        for folder in _visible_names(self.path / "jobs"):
            copies = read_index(self._index_path(folder)) if indexed else {}
            found = self._read(folder, copies, listing.unreadable)
            listing.manifests.extend(found.values())
            self.n_unindexed += len(found.keys() - copies.keys())
        return listing

    def jobs_of(self, model: str | None, checkpoint: str | None = None) -> list[Manifest]:
        """Return the jobs of one model, or of one checkpoint, without reading the others."""
        folder = _hashed(model)
        if checkpoint is not None:
            return list(self._read(folder, {}, {}, _hashed(checkpoint)).values())
        return list(self._read(folder, read_index(self._index_path(folder)), {}).values())

    def save(self, manifest: Manifest) -> None:
        """Under the lock, make a job visible in place of any with its key."""
        path = self.manifest_path(manifest.key)
        self._start_grace_period(manifest.key)
        self.write(path, manifest.to_document())
        add_to_index(self._index_path(path.parent.name), stamp(path.name, path.stat()), manifest)

    def withdraw(self, keys: Iterable[JobKey]) -> None:
        """Under the lock, take jobs out of view. Their files stay until `vacuum`."""
        for key in filter(self.manifest, keys):
            self.raise_format()
            self._start_grace_period(key)
            self.manifest_path(key).unlink()
            sync_folder(self.manifest_path(key).parent)

    def write(self, path: Path, document: dict[str, Any]) -> None:
        """Under the lock, replace one of the warehouse's JSON files."""
        self.raise_format()
        write_document(path, document)

    def rebuild_index(self) -> Listing:
        """Under the lock, copy the manifests anew, and return them."""
        listing = Listing([], {})
        for folder in _visible_names(self.path / "jobs"):
            if found := self._read(folder, {}, listing.unreadable):
                write_index(self._index_path(folder), found.items())
            else:
                self._index_path(folder).unlink(missing_ok=True)
            listing.manifests.extend(found.values())
        return listing

    @contextmanager
    def writing(self) -> Iterator[None]:
        """Create the warehouse if need be, and hold the writers' lock. Readers never take it.

        A thread that holds it may take it again.
        """
        from filelock import FileLock

        try:
            make_folder(self.path)
            with FileLock(self.path / ".lock", is_singleton=True):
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

    def _start_grace_period(self, key: JobKey) -> None:
        """Touch the files of a job that is about to lose its manifest.

        `vacuum` counts its grace period from that time, so a reader that is open now can still use them.
        """
        if (manifest := self.manifest(key)) is None:
            return
        for file in manifest.files:
            with suppress(FileNotFoundError, PermissionError):
                os.utime(self.data_folder / file.name)

    def _index_path(self, model_folder: str) -> Path:
        return self.path / "index" / f"{model_folder}.jsonl"

    def _read(
        self,
        model_folder: str,
        copies: Mapping[Stamp, Manifest],
        unreadable: dict[str, str],
        prefix: str = "",
    ) -> dict[Stamp, Manifest]:
        found = {}
        folder = f"{self.path}/jobs/{model_folder}"
        for name in _visible_names(folder, prefix):
            if not name.endswith(".json"):
                continue
            path = f"{folder}/{name}"
            try:
                stamped = stamp(name, os.stat(path))
                if stamped in copies:
                    found[stamped] = copies[stamped]
                    continue
                manifest = read_manifest(path)
            except FileNotFoundError:
                continue  # removed since the folder was listed
            except EigenhouseError as error:
                unreadable[path] = str(error)
                continue
            # A sync tool's "conflicted copy" would otherwise count the same rows twice.
            if (model_folder, name) == (_hashed(manifest.key.model), _manifest_name(manifest.key)):
                found[stamped] = manifest
            else:
                unreadable[path] = f"{path} is a stray copy of {manifest.key}."
        return found

    def _check_format(self) -> None:
        if self.path.exists() and not self.path.is_dir():
            raise EigenhouseError(
                f"{self.path} is a file, and this needs a warehouse folder. Give --warehouse one."
            )
        # List the folder before looking for the marker. A writer creates the marker before any other file, so
        # in this order a warehouse that another process is just creating is never refused.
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
