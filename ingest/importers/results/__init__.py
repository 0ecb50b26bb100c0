"""`ingest results`: what other tools computed, stored with nothing recomputed."""

import os

from eigenhouse.ingest.importers.results.csv_import import Names, ingest_csvs
from eigenhouse.ingest.importers.results.csv_rows import MAX_INDEX
from eigenhouse.ingest.options import require_count
from eigenhouse.ingest.outcome import Outcome
from eigenhouse.ingest.tabular.text import existing_path
from eigenhouse.warehouse.errors import EigenhouseError
from eigenhouse.warehouse.exports.npz import FOLDER
from eigenhouse.warehouse.store import Location, Store

_CSV_NAMES = ("correlations.csv", "qk.csv")


def ingest_results(
    path: str | os.PathLike[str],
    *,
    warehouse: Location = None,
    model: str | None = None,
    checkpoint: str | None = None,
    probe: str | None = None,
    n_layers: int | None = None,
    force: bool = False,
) -> Outcome:
    """Store a `correlations.csv`, a `qk.csv`, saved `.npz` spectra, or all of those in a folder.

    With `model`, the `model` column of a file that has no `checkpoint` column names that model's checkpoints.
    `n_layers` is the model's depth, which the files do not hold.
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
    outcome = Outcome()
    if has_spectra:
        from eigenhouse.ingest.importers.results.spectra import ingest_spectra

        outcome.extend(
            ingest_spectra(store, found, model=model, checkpoint=checkpoint, n_layers=n_layers, force=force)
        )
    if tables:
        names = Names(model, checkpoint, probe)
        outcome.extend(ingest_csvs(store, tables, names, n_layers=n_layers, force=force))
    return outcome
