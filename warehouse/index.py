"""Copies of one model's manifests in one file, so that a reader need not open each of them.

The manifests stay the truth. A copy is used only while its manifest has the size, time and inode that it had
when the copy was made, so an index that is stale, torn or missing costs time and nothing else.
"""

import json
import os
import zlib
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import asdict
from pathlib import Path

from eigenhouse.warehouse.files import make_folder, replacing
from eigenhouse.warehouse.jobs import JobKey
from eigenhouse.warehouse.manifest import DataFile, Manifest, table_from

Stamp = tuple[str, int, int, int]


def stamp(name: str, status: os.stat_result) -> Stamp:
    """Return what tells one manifest file from any that takes its place."""
    return name, status.st_size, status.st_mtime_ns, status.st_ino


def read_index(path: Path) -> dict[Stamp, Manifest]:
    """Return the latest copy of each manifest. Each line has a checksum, and is skipped if that is wrong."""
    try:
        lines = path.read_bytes().split(b"\n")
        whole = [line[8:] for line in lines if line[8:] and line[:8] == _checksum(line[8:])]
        latest = {entry[0][0]: entry for entry in json.loads(b"[" + b",".join(whole) + b"]")}
        return {
            tuple(stamped): Manifest(
                key=JobKey(*key),
                files=tuple(map(DataFile._make, files)),
                custom_tables=tuple(map(table_from, tables)),
                **rest,
            )
            for stamped, key, files, tables, rest in latest.values()
        }
    except (OSError, ValueError, TypeError):
        return {}


def add_to_index(path: Path, stamped: Stamp, manifest: Manifest) -> None:
    """Add one copy, in the same time however many there are. The job is stored whether or not this works."""
    with suppress(OSError):
        make_folder(path.parent)
        with path.open("ab") as file:
            file.write(_line(stamped, manifest))


def write_index(path: Path, copies: Iterable[tuple[Stamp, Manifest]]) -> None:
    """Replace an index."""
    with replacing(path) as temporary:
        temporary.write_bytes(b"".join(_line(*copy) for copy in copies))


def _line(stamped: Stamp, manifest: Manifest) -> bytes:
    rest = dict(vars(manifest))
    key, files, tables = rest.pop("key"), rest.pop("files"), rest.pop("custom_tables")
    entry = json.dumps([stamped, key, files, list(map(asdict, tables)), rest], separators=(",", ":")).encode()
    return b"\n" + _checksum(entry) + entry  # the break comes first, in case the line before was cut short


def _checksum(entry: bytes) -> bytes:
    return b"%08x" % zlib.crc32(entry)
