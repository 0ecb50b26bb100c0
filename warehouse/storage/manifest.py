"""The small JSON file whose arrival makes a job visible."""

from __future__ import annotations

import hashlib
import re
import uuid
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from eigenhouse.warehouse.basics.errors import EigenhouseError
from eigenhouse.warehouse.basics.files import read_document
from eigenhouse.warehouse.storage.jobs import JobKey, Memo
from eigenhouse.warehouse.tables.schema import Table, table_document, table_from

DATA_FILE_NAME = re.compile(r"[0-9a-f]{32}\.parquet")


class DataFile(NamedTuple):
    """One immutable Parquet file in the `data` folder."""

    table: str
    name: str
    n_bytes: int
    sha256: str
    # Columns are only ever added last, so their number says which they are. None in a file of format 1.
    n_columns: int | None = None
    # The rest describes a file that `vacuum` made by merging the files of several jobs.
    n_jobs: int = 1  # how many jobs have rows in it
    own_bytes: int | None = None  # the size of this job's file before the merge
    own_digest: str | None = None  # a hash of this job's rows in it

    @classmethod
    def of(cls, table: str, content: memoryview, n_columns: int | None) -> DataFile:
        """Describe a file that is about to be written, under a new name."""
        checksum = hashlib.sha256(content).hexdigest()
        return cls(table, f"{uuid.uuid4().hex}.parquet", content.nbytes, checksum, n_columns)


@dataclass(frozen=True, eq=False)
class Manifest:
    """A published job: `Job`, with files in place of rows."""

    key: JobKey
    fingerprint: str
    source: str
    revision: str | None
    published_at: str
    files: tuple[DataFile, ...]
    highest_layer: int | None  # stands in for an unknown depth, without a scan of the rows
    checkpoint_facts: dict[str, Any]
    probe_facts: dict[str, Any] | None
    settings: dict[str, Any]
    versions: dict[str, str]
    findings: list[list[str]]
    custom_tables: tuple[Table, ...]
    memo: Memo

    @property
    def n_bytes(self) -> int:
        """The size of the job's files as it was published."""
        return sum(file.own_bytes or file.n_bytes for file in self.files)

    @property
    def weights_hash(self) -> str | None:
        found = self.checkpoint_facts.get("weights_hash")
        return found if isinstance(found, str) else None

    @property
    def probe_digest(self) -> str | None:
        """The hash of the probe's text and shape, which no tokenizer changes."""
        probe = self.settings.get("probe")
        found = probe.get("digest") if isinstance(probe, dict) else None
        return found if isinstance(found, str) else None

    def to_document(self) -> dict[str, Any]:
        return vars(self) | {
            "key": self.key._asdict(),
            "files": [file._asdict() for file in self.files],
            "custom_tables": [table_document(table) for table in self.custom_tables],
        }

    def file_of(self, name: str, *, own: bool) -> DataFile | None:
        """Return the job's file of a built-in table, or of the user's `own`, by its lower-case name."""
        for file in self.files:
            if file.table.lower() == name and own == (self.own_table(file) is not None):
                return file
        return None

    def own_table(self, file: DataFile) -> Table | None:
        """Return the declaration of a file's table if it is the user's, even if a built-in has its name."""
        for table in self.custom_tables:
            if table.name == file.table:
                return table
        return None


_TEXT, _MAYBE_TEXT = str, (str, type(None))
_FIELD_TYPES: dict[str, type | tuple[type, ...]] = {
    "fingerprint": _TEXT,
    "source": _TEXT,
    "revision": _MAYBE_TEXT,
    "published_at": _TEXT,
    "highest_layer": (int, type(None)),
    "checkpoint_facts": dict,
    "probe_facts": (dict, type(None)),
    "settings": dict,
    "versions": dict,
    "findings": list,
    "memo": dict,
}


def read_manifest(path: str | Path) -> Manifest:
    """Read and validate a manifest. A missing one raises FileNotFoundError."""
    document = read_document(path)
    try:
        manifest = Manifest(
            key=JobKey(**document["key"]),
            files=tuple(DataFile(**file) for file in document["files"]),
            custom_tables=tuple(table_from(table) for table in document["custom_tables"]),
            **{name: document[name] for name in _FIELD_TYPES},
        )
        if _is_valid(manifest):
            return manifest
    except (KeyError, TypeError, AttributeError, EigenhouseError):
        pass
    raise EigenhouseError(f"{path} is damaged: it is not a valid manifest.")


def _is_valid(manifest: Manifest) -> bool:
    texts = [manifest.key.analyzer, *(part for finding in manifest.findings for part in finding)]
    for table in manifest.custom_tables:
        texts += [table.name, table.description, table.split_by, *table.key]
        texts += [part for c in table.columns for part in (c.name, c.description, c.label, c.group)]
    return (
        all(isinstance(getattr(manifest, name), kind) for name, kind in _FIELD_TYPES.items())
        and all(isinstance(part, _MAYBE_TEXT) for part in manifest.key)
        and all(isinstance(text, str) for text in texts)
        and all(isinstance(finding, list) and len(finding) == 2 for finding in manifest.findings)
        and all(table.columns for table in manifest.custom_tables)
        and all(
            DATA_FILE_NAME.fullmatch(file.name)
            and isinstance(file.n_bytes, int)
            and isinstance(file.n_jobs, int)
            and isinstance(file.own_bytes, int | None)
            and isinstance(file.own_digest, str | None)
            and isinstance(file.table, str)
            and isinstance(file.n_columns, int | None)
            for file in manifest.files
        )
    )
