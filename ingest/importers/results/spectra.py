"""`ingest results` for a folder of `epoch_NNNNN.npz`."""

import hashlib
import re
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from eigenhouse.ingest.analyzers.spectra.rows import Row, as_table, problem_findings, spectrum_rows
from eigenhouse.ingest.engine.unit import Guard, Unit, changed_while_read
from eigenhouse.ingest.importers.results.npz_file import read_arrays, read_content
from eigenhouse.ingest.importers.results.npz_notes import Notes, read_notes
from eigenhouse.ingest.math.arrays import Doubles
from eigenhouse.ingest.models.architectures.layouts import ATTENTION, OUTER
from eigenhouse.warehouse.basics.errors import EigenhouseError
from eigenhouse.warehouse.exports.npz import FOLDER
from eigenhouse.warehouse.exports.spectrum_arrays import DENSE_SUFFIX
from eigenhouse.warehouse.storage.jobs import CheckpointFacts, Finding, Job, JobKey, fingerprint
from eigenhouse.warehouse.tables.weights import MATRICES, WEIGHT_SPECTRA
from eigenhouse.warehouse.writing import check_key, check_place

_VERSION = 1
_EPOCH = re.compile(r"epoch_([0-9]{1,18})\.npz", re.IGNORECASE)
_KEYS = {f"sv_{matrix}": matrix for matrix in MATRICES} | {
    f"sv_{matrix}{DENSE_SUFFIX}": matrix for matrix in ("W_in", "W_gate", "W_out")
}


@dataclass(eq=False, kw_only=True)
class _Epoch(Unit):
    path: Path
    notes: Notes
    n_layers: int | None

    def fingerprint(self, key: JobKey) -> str:
        return fingerprint(_VERSION, self.notes.sha256, self.notes.matrices, self.n_layers)

    def compute(self, ahead: Callable[[], None]) -> Iterator[Job]:
        yield _job(self)


def spectra_units(
    path: Path, *, model: str | None, checkpoint: str | None, n_layers: int | None, force: bool
) -> list[Unit]:
    """Return a unit for one `.npz`, or for each in a folder, as results of `effective_dimensionality`."""
    guard = Guard("checkpoint" if model is None else "job", "--model", "--model and --force")
    is_named = model is not None and (force or checkpoint is not None)
    if path.is_dir():
        folder = path / FOLDER if (path / FOLDER).is_dir() else path
        files = sorted(filter(_number_of, folder.iterdir()), key=_number_of)
    else:
        folder, files = path.parent, [path]
    if not files:
        raise EigenhouseError(f"{folder} holds no epoch_NNNNN.npz. Give the folder that does, or one file.")
    if checkpoint is not None and len(files) > 1:
        raise EigenhouseError(f"--checkpoint names one file, and {folder} has {len(files)}. Leave it out.")
    if model is None:
        model = (folder.parent if folder.name == FOLDER else folder).name
    noted = read_notes(folder)
    epochs: dict[JobKey, _Epoch] = {}
    for file in files:
        sha256 = hashlib.sha256(read_content(file)).hexdigest()
        notes = noted.get(file.name)
        if notes is None or notes.sha256 != sha256:
            notes = Notes(file.stem, None, next(iter(_number_of(file)), None), sha256, {})
        key = JobKey(model, notes.checkpoint if checkpoint is None else checkpoint, FOLDER)
        check_key(key)
        check_place(notes.phase, notes.step)
        if key in epochs:
            raise EigenhouseError(f"{epochs[key].path} and {file.name} are one checkpoint. Remove either.")
        epochs[key] = _Epoch(
            model=model,
            checkpoint=key.checkpoint,
            origin=str(file),
            wanted={key: {"version": _VERSION, "n_layers": n_layers}},
            guard=None if is_named else guard,
            phase=notes.phase,
            step=notes.step,
            memo={"digest": sha256},
            path=file,
            notes=notes,
            n_layers=n_layers,
        )
    return list(epochs.values())


def _number_of(path: Path) -> tuple[int, ...]:
    found = _EPOCH.fullmatch(path.name)
    return (int(found[1]),) if found else ()


def _job(epoch: _Epoch) -> Job:
    content = read_content(epoch.path)
    if hashlib.sha256(content).hexdigest() != epoch.notes.sha256:
        raise changed_while_read(epoch.origin)
    found = read_arrays(content, epoch.path)
    arrays = {key: _checked(key, array, epoch.path) for key, array in found.items() if key in _KEYS}
    if not arrays:
        raise EigenhouseError(
            f"{epoch.path} has no array such as sv_W_E or sv_W_Q. Give an epoch_NNNNN.npz, not the summary."
        )
    depths = {key: len(array) for key, array in arrays.items() if _KEYS[key] not in OUTER}
    if len(set(depths.values())) > 1:
        raise EigenhouseError(f"The arrays of {epoch.path} differ in layers: {depths}. Save one model in it.")
    depth = max(depths.values(), default=0)
    if epoch.n_layers is not None and epoch.n_layers < depth:
        raise EigenhouseError(f"--n-layers is {epoch.n_layers}, and {epoch.path} has {depth}. Leave it out.")
    rows = [row for key, array in arrays.items() for row in _rows(key, array, epoch.notes.matrices.get(key))]
    findings = problem_findings(rows)
    if ignored := sorted(set(found) - set(arrays)):
        findings.append(Finding("unknown_matrix", f"These arrays were not read: {ignored!r:.200}."))
    n_heads, n_kv_heads = (arrays[key].shape[1] if key in arrays else None for key in ("sv_W_Q", "sv_W_K"))
    facts = CheckpointFacts(n_layers=epoch.n_layers or depth or None, n_heads=n_heads, n_kv_heads=n_kv_heads)
    return epoch.job(
        epoch.todo[0], {WEIGHT_SPECTRA.name: as_table(rows)}, checkpoint_facts=facts, findings=findings
    )


def _checked(key: str, array: Doubles, path: Path) -> Doubles:
    """Return an array of spectra, as `[layers, ...]` if its matrix lies in layers."""
    matrix = _KEYS[key]
    fewest = 2 if matrix in ATTENTION else 1
    if not fewest <= array.ndim <= (1 if matrix in OUTER else 3):
        raise EigenhouseError(
            f"{key} in {path} has the shape {array.shape}. Embeddings and MLPs have one axis and attention "
            "has heads x values, with a leading axis of layers if there are several."
        )
    if (array < 0).any() or (array[..., 1:] > array[..., :-1]).any():
        raise EigenhouseError(
            f"{key} in {path} has negative or rising values. Save singular values, descending in each row."
        )
    return array[None] if array.ndim == fewest and matrix not in OUTER else array


def _rows(key: str, array: Doubles, noted: Mapping[str, Mapping[str, Any]] | None) -> Iterator[Row]:
    matrix = _KEYS[key]
    for layer, spectra in [(None, array)] if matrix in OUTER else enumerate(array):
        described = {} if noted is None else noted.get("null" if layer is None else str(layer))
        if described is None:
            continue  # the export filled in a layer that was not measured
        length = min(
            described.get("n_rows") or spectra.shape[-1], described.get("n_cols") or spectra.shape[-1]
        )
        stack = np.atleast_2d(spectra)[:, :length]
        rows = spectrum_rows(stack, by_head=matrix in ATTENTION, matrix=matrix, layer=layer, **described)
        by_expert = matrix not in ATTENTION and spectra.ndim == 2
        yield from (row | {"expert": number if by_expert else None} for number, row in enumerate(rows))
