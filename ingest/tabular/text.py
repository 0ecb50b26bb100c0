"""From a path to text: limits, compression and encodings."""

import glob
import gzip
import io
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
    too_large = EigenhouseError(f"{path} holds over {MAX_FILE_BYTES >> 20} MB. Split it, or keep fewer rows.")
    if path.stat().st_size > MAX_FILE_BYTES:
        raise too_large
    content = io.BytesIO()
    with path.open("rb") as file:
        stream = gzip.GzipFile(fileobj=file) if file.peek(2).startswith(b"\x1f\x8b") else file
        try:
            while chunk := stream.read(2**20):
                content.write(chunk)
                if content.tell() > MAX_FILE_BYTES:
                    raise too_large
        except (EOFError, zlib.error, gzip.BadGzipFile) as error:
            raise EigenhouseError(f"{path} is a damaged gzip file ({error}). Copy it again.") from error
    return content.getvalue()


def as_text(content: bytes, path: Path) -> str:
    """Return text with Unix line ends, and without the marks and padding of files that were joined or cut."""
    text = decode(content, path).replace("\ufeff", "").replace("\0", "").rstrip("\x1a")
    if not text or text.isspace():
        raise NoRowsError(f"{path} is empty. Export it again.")
    return text.replace("\r\n", "\n").replace("\r", "\n") if "\r" in text else text


@contextmanager
def for_duckdb(content: bytes) -> Iterator[tuple[Any, str]]:
    """Yield a connection, and as SQL the name of a file that holds the text.

    It is a copy, since the user's file may be packed, in another encoding, or growing.
    """
    import duckdb

    with tempfile.TemporaryDirectory(prefix="eigenhouse-") as folder:
        Path(folder, "text").write_bytes(content)
        with duckdb.connect(config={"temp_directory": folder}) as connection:
            connection.execute("set enable_progress_bar = false")
            yield connection, quote_text(glob.escape(f"{folder}/text"))
