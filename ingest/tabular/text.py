"""From a path to text: limits, compression and encodings."""

import functools
import glob
import gzip
import os
import tempfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from eigenhouse.warehouse.basics.errors import EigenhouseError
from eigenhouse.warehouse.basics.names import quote_text
from eigenhouse.warehouse.formats.text import decode

MAX_FILE_BYTES = 512 * 2**20
_SMALL_FILE_BYTES = 2**20


class NoRowsError(EigenhouseError):
    """A file holds no values, as a log does when its run has just begun."""


def existing_path(given: str | os.PathLike[str]) -> Path:
    """Return the absolute path of a file or folder that exists."""
    path = Path(os.path.abspath(os.path.expanduser(given)))
    if not os.fspath(given) or not path.exists():
        raise EigenhouseError(f"{os.fspath(given)!r} does not exist. Check the path.")
    return path


def read_bytes(path: Path) -> bytes:
    """Return a file's content, unzipped if it is gzip."""
    if path.is_dir():
        raise EigenhouseError(f"{path} is a folder. Give one file.")
    with path.open("rb") as file:
        stream = gzip.GzipFile(fileobj=file) if file.peek(2).startswith(b"\x1f\x8b") else file
        try:
            content = stream.read(MAX_FILE_BYTES + 1)
        except (EOFError, zlib.error, gzip.BadGzipFile) as error:
            raise EigenhouseError(f"{path} is a damaged gzip file ({error}). Copy it again.") from error
    if len(content) > MAX_FILE_BYTES:
        raise EigenhouseError(f"{path} holds over {MAX_FILE_BYTES >> 20} MB. Split it, or keep fewer rows.")
    return content


def as_text(content: bytes, path: Path) -> str:
    """Return text with Unix line ends, and without the marks and padding of files that were joined or cut."""
    text = decode(content, path).replace("\ufeff", "").replace("\0", "").rstrip("\x1a")
    if not text or text.isspace():
        raise NoRowsError(f"{path} is empty. Export it again.")
    return text.replace("\r\n", "\n").replace("\r", "\n") if "\r" in text else text


@contextmanager
def copy_for_duckdb(content: bytes) -> Iterator[str]:
    """Yield, as SQL, the name of a copy. The user's file may be packed, in another encoding, or growing."""
    with tempfile.TemporaryDirectory(prefix="eigenhouse-") as folder:
        Path(folder, "text").write_bytes(content)
        yield quote_text(glob.escape(f"{folder}/text"))


def connect(n_bytes: int) -> Any:
    """Return a connection for reading one file of that size.

    Small files share a database, since starting one takes longer than reading them. A large file gets its
    own, since DuckDB gives memory back only when a database closes.
    """
    return _shared_database().cursor() if n_bytes < _SMALL_FILE_BYTES else _new_database()


def _new_database() -> Any:
    import duckdb

    connection = duckdb.connect(config={"temp_directory": "", "enable_external_file_cache": False})
    connection.execute("set enable_progress_bar = false")
    return connection


_shared_database = functools.cache(_new_database)
