"""`export npz`."""

import hashlib
import io
import itertools
import json
import logging
import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from eigenhouse.warehouse.basics.errors import EigenhouseError
from eigenhouse.warehouse.basics.files import write_file
from eigenhouse.warehouse.basics.names import quote_text
from eigenhouse.warehouse.basics.participation import participation_ratio
from eigenhouse.warehouse.basics.selection import Names
from eigenhouse.warehouse.exports.selection import exporting
from eigenhouse.warehouse.exports.spectrum_arrays import array_keys, spectrum_arrays
from eigenhouse.warehouse.storage.store import Location
from eigenhouse.warehouse.tables.weights import MATRICES

FOLDER = "effective_dimensionality"
NOTES = "epochs.json"  # names, phases, steps and shapes, which the npz files have no place for
_log = logging.getLogger("eigenhouse")


class _Checkpoint(NamedTuple):
    model: str
    checkpoint: str
    phase: str | None
    step: int | None
    n_layers: int | None


def export_npz(
    out: str | os.PathLike[str],
    *,
    warehouse: Location = None,
    model: Names = None,
    checkpoint: Names = None,
) -> Path:
    """Write one model's spectra to `out/effective_dimensionality`, and return that folder.

    Each checkpoint becomes `epoch_NNNNN.npz`; `summary.npz` has their participation ratios. The number is
    the step if steps rise throughout training, and otherwise the position in training order.
    """
    folder = Path(out).expanduser() / FOLDER
    names = {"model": model, "checkpoint": checkpoint}
    tables = ("weight_spectra", "checkpoints")
    with exporting(warehouse, tables, names, single=["model"]) as (connection, chosen):
        standard = f"matrix in ({', '.join(map(quote_text, MATRICES))})"
        found = connection.sql(f"""
            select {", ".join(_Checkpoint._fields)} from checkpoints
            semi join (from weight_spectra where {chosen} and {standard}) using (model, checkpoint)
            order by ordinal
        """).fetchall()
        others = connection.sql(
            f"select distinct matrix from weight_spectra where {chosen} and not {standard}"
        )
        _report_left_out([name for (name,) in others.fetchall()], anything_else=bool(found))
        by_epoch = _by_file_number([_Checkpoint(*row) for row in found])
        _refuse_stale(folder, by_epoch)
        ratios, notes = [], {}
        for epoch, one in by_epoch.items():
            named = f"model = {quote_text(one.model)} and checkpoint = {quote_text(one.checkpoint)}"
            rows = connection.sql(f"from weight_spectra where {named} and {standard}").to_arrow_table()
            arrays = spectrum_arrays(rows, one.n_layers)
            ratios.append({key.replace("sv_", "pr_"): participation_ratio(arrays[key]) for key in arrays})
            content = _packed(arrays)
            notes[_file_name(epoch)] = _notes(one, rows, content)
            _write(folder / _file_name(epoch), content)
    _write(folder / NOTES, json.dumps(notes).encode())
    _write(folder / "summary.npz", _packed({"epochs": np.array(list(by_epoch)), **_over_epochs(ratios)}))
    return folder


def _file_name(epoch: int) -> str:
    return f"epoch_{epoch:05}.npz"


def _report_left_out(names: list[str], *, anything_else: bool) -> None:
    if not anything_else:
        raise EigenhouseError(
            f"The npz format has no key for any of these matrices, such as {min(names)}. "
            "Use `eigenhouse sql --format parquet` instead."
        )
    if names:
        _log.warning(
            "Left out %d kinds of matrix that the format has no key for, such as %s.", len(names), min(names)
        )


def _by_file_number(checkpoints: Sequence[_Checkpoint]) -> dict[int, _Checkpoint]:
    steps = [one.step for one in checkpoints if one.step is not None]
    if len(steps) == len(checkpoints) and all(a < b for a, b in itertools.pairwise(steps)):
        return dict(zip(steps, checkpoints, strict=True))
    if steps:
        _log.warning("Steps are missing or restart, so files are numbered in training order. See %s.", NOTES)
    return dict(enumerate(checkpoints))


def _refuse_stale(folder: Path, by_epoch: Mapping[int, _Checkpoint]) -> None:
    if stale := {path.name for path in folder.glob("epoch_*.npz")} - set(map(_file_name, by_epoch)):
        raise EigenhouseError(
            f"{folder} already holds {min(stale)}, which would be read as part of this export. "
            "Remove it, or give another --out."
        )


def _notes(one: _Checkpoint, rows: pa.Table, content: bytes) -> dict[str, Any]:
    matrices: dict[str, dict[str, Any]] = {}
    described = rows.select(["layer", "n_rows", "n_cols", "tied", "is_update"]).to_pylist()
    for key, row in zip(array_keys(rows), described, strict=True):
        matrices.setdefault(key, {})[json.dumps(row.pop("layer"))] = row
    labels = {"checkpoint": one.checkpoint, "phase": one.phase, "step": one.step}
    return labels | {"sha256": hashlib.sha256(content).hexdigest(), "matrices": matrices}


def _over_epochs(ratios: Sequence[Mapping[str, NDArray[np.float64]]]) -> dict[str, NDArray[np.float64]]:
    """Stack each key's ratios. A checkpoint that lacks a matrix has NaN there."""
    stacked = {}
    for key in dict.fromkeys(key for one in ratios for key in one):
        shapes = {one[key].shape for one in ratios if key in one}
        if len(shapes) > 1:
            _log.warning("Left %s out of summary.npz: its shape changes between checkpoints.", key)
            continue
        missing = np.full(shapes.pop(), np.nan)
        stacked[key] = np.stack([one.get(key, missing) for one in ratios])
    return stacked


def _packed(arrays: Mapping[str, NDArray[Any]]) -> bytes:
    buffer = io.BytesIO()
    in_order: dict[str, Any] = dict(sorted(arrays.items()))
    np.savez(buffer, **in_order)  # NumPy 2.0 would store an `allow_pickle` argument as an array
    return buffer.getvalue()


def _write(path: Path, content: bytes) -> None:
    try:
        write_file(path, content)
    except OSError as error:
        raise EigenhouseError(
            f"Cannot write {path}: {error.strerror or error}. Give another --out."
        ) from error
