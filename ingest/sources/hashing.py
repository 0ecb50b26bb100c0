"""Telling whether an input file's content has changed."""

import hashlib
from pathlib import Path

import xxhash


def file_hash(path: Path) -> str:
    """Return a fast hash of a file's bytes. Stored fingerprints depend on it."""
    with path.open("rb") as file:
        return hashlib.file_digest(file, xxhash.xxh3_128).hexdigest()
