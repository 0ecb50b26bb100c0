"""Durable, all-or-nothing writes."""

import json
import os
import re
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from eigenhouse.warehouse.basics.errors import EigenhouseError

MAX_DOCUMENT_BYTES = 64 * 2**20
TEMPORARY_NAME = re.compile(r"\.[0-9a-f]{32}\.tmp")


def write_synced(path: Path, content: bytes | memoryview) -> None:
    """Create `path` and return once its content is on disk."""
    with path.open("xb") as file:
        file.write(content)
        file.flush()
        os.fsync(file.fileno())


def sync_folder(folder: Path) -> None:
    """Make the names in `folder` durable. Windows has no such call, and needs none."""
    if os.name == "nt":
        return
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def make_folder(folder: Path) -> None:
    """Create `folder` and its parents, durably."""
    if not folder.is_dir():
        make_folder(folder.parent)
        folder.mkdir(exist_ok=True)
        sync_folder(folder.parent)


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yield a temporary path that takes the place of `path` if the block succeeds."""
    if path.exists() and not path.is_file():
        kind = "folder" if path.is_dir() else "device or pipe"
        raise EigenhouseError(f"{path} is a {kind}. Give the name of a file.")
    if path.is_symlink():
        path = Path(os.path.realpath(path))  # the link stays, and its file is replaced
    make_folder(path.parent)
    temporary = path.with_name(f".{uuid.uuid4().hex}.tmp")
    try:
        yield temporary
        os.replace(temporary, path)
    finally:
        temporary.unlink(missing_ok=True)
    sync_folder(path.parent)


def write_file(path: Path, content: bytes) -> None:
    """Replace a file in one step."""
    with replacing(path) as temporary:
        write_synced(temporary, content)


def write_document(path: Path, document: Any) -> None:
    """Replace a JSON file in one step."""
    write_file(path, json.dumps(document, allow_nan=False).encode())


def read_document(path: str | Path) -> dict[str, Any]:
    """Read one of the warehouse's JSON files. A missing one raises FileNotFoundError."""
    with open(path, "rb", buffering=0) as file:
        if os.fstat(file.fileno()).st_size > MAX_DOCUMENT_BYTES:
            raise EigenhouseError(f"{path} is damaged: it is over {MAX_DOCUMENT_BYTES >> 20} MB.")
        content = file.readall()
    try:
        document = json.loads(content)
    except (ValueError, RecursionError) as error:
        raise EigenhouseError(f"{path} is damaged: it is not JSON ({error}).") from error
    if not isinstance(document, dict):
        raise EigenhouseError(f"{path} is damaged: it is not a JSON object.")
    return document
