"""`ingest results`: what other tools computed, stored with nothing recomputed."""

import os

from eigenhouse.ingest.basics.settings import require_count
from eigenhouse.ingest.engine import as_command
from eigenhouse.ingest.engine.unit import Request, Unit
from eigenhouse.ingest.importers.results.csv_import import csv_units
from eigenhouse.ingest.importers.results.csv_rows import MAX_INDEX
from eigenhouse.ingest.tabular.text import existing_path
from eigenhouse.warehouse.basics.errors import EigenhouseError
from eigenhouse.warehouse.exports.npz import FOLDER
from eigenhouse.warehouse.writing import Location, Store

_CSV_NAMES = ("correlations.csv", "qk.csv")


def results_request(
    path: str | os.PathLike[str],
    *,
    warehouse: Location = None,
    model: str | None = None,
    checkpoint: str | None = None,
    probe: str | None = None,
    n_layers: int | None = None,
    force: bool = False,
) -> Request:
    """Store a `correlations.csv`, a `qk.csv`, saved `.npz` spectra, or all of those in a folder.

    With `model`, the `model` column of a file that has no `checkpoint` column names that model's checkpoints.
    `n_layers` is the model's depth, where the file has no column of that name.
    """
    store, found = Store(warehouse), existing_path(path)
    if n_layers is not None:
        require_count(n_layers, "--n-layers", 1)
        if n_layers > MAX_INDEX:
            raise EigenhouseError(f"--n-layers is {n_layers}. Give at most {MAX_INDEX:,}.")
    if found.is_dir():
        tables = sorted(file for file in found.iterdir() if file.name.lower() in _CSV_NAMES)
    else:
        tables = [] if found.suffix.lower() == ".npz" else [found]
    has_spectra = not tables or any(any(folder.glob("epoch_*.npz")) for folder in (found, found / FOLDER))
    if not tables and found.is_dir() and not any(found.glob("*.npz")) and not any(found.glob("*/*.npz")):
        raise EigenhouseError(
            f"{found} holds no correlations.csv, qk.csv or epoch_NNNNN.npz. Give the file itself."
        )
    if not tables and probe is not None:
        raise EigenhouseError("Spectra come from weights, and have no probe. Leave out --probe.")
    units: list[Unit] = []
    if has_spectra:
        from eigenhouse.ingest.importers.results.spectra import spectra_units

        units += spectra_units(found, model=model, checkpoint=checkpoint, n_layers=n_layers, force=force)
    names = {"model": model, "checkpoint": checkpoint, "probe": probe}
    units += csv_units(
        store, tables, {key: name for key, name in names.items() if name is not None}, n_layers
    )
    return Request(store, model or found.name, units, force, rehearse=True, origin=str(found))


ingest_results = as_command(results_request, "ingest_results")
