"""What `export npz` writes beside the arrays: each file's checkpoint, and its matrices' shapes and flags."""

from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from eigenhouse.warehouse.basics.errors import EigenhouseError
from eigenhouse.warehouse.basics.files import read_document
from eigenhouse.warehouse.exports.npz import NOTES

_TYPES = {"n_rows": int, "n_cols": int, "tied": bool, "is_update": bool}


class Notes(NamedTuple):
    """The notes on one file. They hold only while its hash is `sha256`."""

    checkpoint: str
    phase: str | None
    step: int | None
    sha256: str
    matrices: dict[str, dict[str, dict[str, Any]]]  # columns of `weight_spectra`, by array and layer


def read_notes(folder: Path) -> dict[str, Notes]:
    """Return the notes by file name. Other tools write none."""
    if not (folder / NOTES).is_file():
        return {}
    with suppress(EigenhouseError, TypeError, AttributeError):
        noted = {name: Notes(**entry) for name, entry in read_document(folder / NOTES).items()}
        if all(map(_is_sound, noted.values())):
            return noted
    raise EigenhouseError(
        f"{folder / NOTES} is not as `eigenhouse export npz` writes it. Export again, or move it away."
    )


def _is_sound(notes: Notes) -> bool:
    rows = [row for by_layer in notes.matrices.values() for row in by_layer.values()]
    is_placed = isinstance(notes.phase, str | None) and isinstance(notes.step, int | None)
    cells_fit = all(_fits(*cell) for row in rows for cell in row.items())
    return isinstance(notes.checkpoint, str) and is_placed and cells_fit


def _fits(column: str, value: Any) -> bool:
    in_range = isinstance(value, bool) or (isinstance(value, int) and 0 < value < 2**31)
    return column in _TYPES and (value is None or (in_range and type(value) is _TYPES[column]))
