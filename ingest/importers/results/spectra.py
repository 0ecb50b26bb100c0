"""`ingest results` for a folder of `epoch_NNNNN.npz`."""

import hashlib
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from eigenhouse.ingest.analyzers.spectra.rows import Row, as_table, problem_findings, spectrum_rows
from eigenhouse.ingest.importers.results.npz_file import read_arrays, read_content
from eigenhouse.ingest.importers.results.npz_notes import Notes, read_notes
from eigenhouse.ingest.math.spectra import Doubles
from eigenhouse.ingest.models.architectures.layouts import ATTENTION
from eigenhouse.ingest.outcome import Outcome
from eigenhouse.ingest.progress import log, progress
from eigenhouse.warehouse.errors import EigenhouseError
from eigenhouse.warehouse.exports.npz import FOLDER
from eigenhouse.warehouse.exports.spectrum_arrays import DENSE_SUFFIX
from eigenhouse.warehouse.jobs import CheckpointFacts, Finding, Job, JobKey, fingerprint
from eigenhouse.warehouse.labels import check_place, editing_labels
from eigenhouse.warehouse.publishing import check_key, publish
from eigenhouse.warehouse.store import Store
from eigenhouse.warehouse.tables.weights import MATRICES, WEIGHT_SPECTRA

_VERSION = 1
_EPOCH = re.compile(r"epoch_([0-9]{1,18})\.npz", re.IGNORECASE)
_OUTSIDE_LAYERS = ("W_E", "W_pos", "W_U")
_KEYS = {f"sv_{matrix}": matrix for matrix in MATRICES} | {
    f"sv_{matrix}{DENSE_SUFFIX}": matrix for matrix in ("W_in", "W_gate", "W_out")
}


@dataclass(frozen=True)
class _Epoch:
    path: Path
    key: JobKey
    notes: Notes
    n_layers: int | None

    @property
    def fingerprint(self) -> str:
        return fingerprint(_VERSION, self.notes.sha256, self.notes.matrices, self.n_layers)


def ingest_spectra(
    store: Store, path: Path, *, model: str | None, checkpoint: str | None, n_layers: int | None, force: bool
) -> Outcome:
    """Store one `.npz`, or a folder of them, as results of `effective_dimensionality`."""
    epochs = _plan(path, model, checkpoint, n_layers)
    outcome, pending = Outcome(), []
    for epoch in epochs:
        if not force and store.is_current(epoch.key, epoch.fingerprint):
            outcome.skipped.append(epoch.key)
            continue
        if model is None or not (force or checkpoint):
            _refuse_other_source(store, epoch, path, is_named=model is not None)
        _read(epoch)  # one bad file stores nothing, and holding them all would take too much memory
        pending.append(epoch)
    with progress("Spectra", len(pending)) as advance:
        for epoch in pending:
            job = _job(epoch)
            with editing_labels(store, str(job.key.model)) as labels:
                labels.place(str(job.key.checkpoint), epoch.notes.phase, epoch.notes.step)
            publish(store, job)
            outcome.stored.append(job.key)
            for finding in job.findings:
                log.warning("%s: %s", epoch.path.name, finding.message)
            advance(1)
    return outcome


def _refuse_other_source(store: Store, epoch: _Epoch, given: Path, *, is_named: bool) -> None:
    """Stop one run's spectra from replacing another's, or from joining its results under a default name."""
    for job in store.jobs_of(epoch.key.model, epoch.key.checkpoint):
        may_join = is_named or Path(job.source).parent == given
        if job.source != str(epoch.path) and (job.key == epoch.key or not may_join):
            raise EigenhouseError(
                f"{job.key.model} at {job.key.checkpoint} is already stored from {job.source}, and this is "
                f"{epoch.path}. To keep both, pass --model with another name. To "
                + (
                    "replace it, pass --model and --force."
                    if job.key == epoch.key
                    else "add to it, pass that name."
                )
            )


def _plan(path: Path, model: str | None, checkpoint: str | None, n_layers: int | None) -> list[_Epoch]:
    folder = path.parent if not path.is_dir() else path / FOLDER if (path / FOLDER).is_dir() else path
    files = sorted(filter(_number_of, folder.iterdir()), key=_number_of) if path.is_dir() else [path]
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
        epochs[key] = _Epoch(file, key, notes, n_layers)
    return list(epochs.values())


def _number_of(path: Path) -> tuple[int, ...]:
    found = _EPOCH.fullmatch(path.name)
    return (int(found[1]),) if found else ()


def _read(epoch: _Epoch) -> tuple[dict[str, Doubles], list[str]]:
    """Return the known arrays, those in layers as `[layers, ...]`, and the keys of the others."""
    content = read_content(epoch.path)
    if hashlib.sha256(content).hexdigest() != epoch.notes.sha256:
        raise EigenhouseError(f"{epoch.path} changed while it was being read. Ingest it once it is written.")
    found = read_arrays(content, epoch.path)
    arrays = {key: _checked(key, array, epoch.path) for key, array in found.items() if key in _KEYS}
    if not arrays:
        raise EigenhouseError(
            f"{epoch.path} has no array such as sv_W_E or sv_W_Q. Give an epoch_NNNNN.npz, not the summary."
        )
    depths = {key: len(array) for key, array in arrays.items() if _KEYS[key] not in _OUTSIDE_LAYERS}
    if len(set(depths.values())) > 1:
        raise EigenhouseError(f"The arrays of {epoch.path} differ in layers: {depths}. Save one model in it.")
    if epoch.n_layers is not None and epoch.n_layers < (depth := max(depths.values(), default=0)):
        raise EigenhouseError(f"--n-layers is {epoch.n_layers}, and {epoch.path} has {depth}. Leave it out.")
    return arrays, sorted(set(found) - set(arrays))


def _checked(key: str, array: Doubles, path: Path) -> Doubles:
    matrix = _KEYS[key]
    fewest = 2 if matrix in ATTENTION else 1
    if not fewest <= array.ndim <= (1 if matrix in _OUTSIDE_LAYERS else 3):
        raise EigenhouseError(
            f"{key} in {path} has the shape {array.shape}. Embeddings and MLPs have one axis and attention "
            "has heads x values, with a leading axis of layers if there are several."
        )
    if (array < 0).any() or (array[..., 1:] > array[..., :-1]).any():
        raise EigenhouseError(
            f"{key} in {path} has negative or rising values. Save singular values, descending in each row."
        )
    return array[None] if array.ndim == fewest and matrix not in _OUTSIDE_LAYERS else array


def _job(epoch: _Epoch) -> Job:
    arrays, ignored = _read(epoch)
    rows = [row for key, array in arrays.items() for row in _rows(key, array, epoch.notes.matrices.get(key))]
    findings = problem_findings(rows)
    if ignored:
        findings.append(Finding("unknown_matrix", f"These arrays were not read: {ignored!r:.200}."))
    depth = max(
        (len(array) for key, array in arrays.items() if _KEYS[key] not in _OUTSIDE_LAYERS), default=None
    )
    n_heads, n_kv_heads = (arrays[key].shape[1] if key in arrays else None for key in ("sv_W_Q", "sv_W_K"))
    facts = CheckpointFacts(n_layers=epoch.n_layers or depth, n_heads=n_heads, n_kv_heads=n_kv_heads)
    return Job(
        epoch.key,
        epoch.fingerprint,
        str(epoch.path),
        {WEIGHT_SPECTRA.name: as_table(rows)},
        checkpoint_facts=facts,
        settings={"version": _VERSION, "n_layers": epoch.n_layers},
        findings=findings,
    )


def _rows(key: str, array: Doubles, noted: Mapping[str, Mapping[str, Any]] | None) -> Iterator[Row]:
    matrix = _KEYS[key]
    for layer, spectra in [(None, array)] if matrix in _OUTSIDE_LAYERS else enumerate(array):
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
