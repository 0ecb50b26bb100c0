"""The file of `--text`, a piece at a time: only as much is read as the probe needs."""

from __future__ import annotations

import codecs
from collections.abc import Iterator
from pathlib import Path

from eigenhouse.ingest._activations.identity import data_format
from eigenhouse.ingest._activations.library import explained
from eigenhouse.warehouse._errors import EigenhouseError

_PIECE = 2**16


def read_pieces(path: Path) -> Iterator[str]:
    """Yield a text file in order, with any kind of line ending as a newline."""
    if data_format(path) not in (None, "txt"):
        raise EigenhouseError(
            f"{path} is a data file, whose markup --text would take for text. Pass it as --dataset, "
            "or name it .txt to read it as it is."
        )
    with (
        explained(f"Cannot read {path} as text", "Save it uncompressed, as UTF-8."),
        path.open(encoding=marked_encoding(path)) as file,
    ):
        while piece := file.read(_PIECE):
            if "\0" in piece:
                raise EigenhouseError(f"{path} has NUL bytes, so it is not plain text. Save it as UTF-8.")
            yield piece.replace("\ufeff", "")  # files joined end to end keep their marks


def marked_encoding(path: Path) -> str:
    """Return the encoding that a file's byte-order mark names, or UTF-8."""
    with path.open("rb") as file:
        start = file.read(4)
    if start in (codecs.BOM_UTF32_LE, codecs.BOM_UTF32_BE):
        return "utf-32"
    return "utf-16" if start[:2] in (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE) else "utf-8-sig"
