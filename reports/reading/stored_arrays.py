"""A stored model's spectra as the arrays that the notebook charts take."""

from collections.abc import Iterator
from contextlib import closing, contextmanager

import numpy as np
from numpy.typing import ArrayLike, NDArray

from eigenhouse.reports.reading.inventory import Checkpoint, read_models
from eigenhouse.reports.reading.queries import literal
from eigenhouse.reports.reading.reader import Reader
from eigenhouse.reports.reading.timeline import spacings
from eigenhouse.warehouse.basics.errors import EigenhouseError, suggest
from eigenhouse.warehouse.querying.readable import read_snapshot, readable
from eigenhouse.warehouse.storage.store import Location


@contextmanager
def _weights_of(warehouse: Location, model: str) -> Iterator[tuple[Reader, list[Checkpoint]]]:
    store = readable(warehouse)
    whole = Reader(store, read_snapshot(store))
    with closing(whole.narrowed([model], lambda key: key.probe is None)) as reader:
        found = read_models(reader, [], [])
        reader.catalog.warn()
        if not found or not found[0].checkpoints("weight_spectra"):
            stored = {job.key.model for job in whole.snapshot.manifests if job.key.model} - {model}
            raise EigenhouseError(f"{store.path} has no weights of {model!r}. {suggest(model, stored)}")
        yield reader, found[0].checkpoints("weight_spectra")


def stored_summary(warehouse: Location, model: str) -> tuple[dict[str, ArrayLike], str]:
    """Return the mean participation ratios, and what `epochs` counts: steps, if they are in order."""
    with _weights_of(warehouse, model) as (reader, checkpoints):
        rows = reader.rows("from dimensionality_by_checkpoint where starts_with(matrix, 'W_')")
    ratios: dict[str, dict[str, float]] = {}
    for row in rows:
        ratios.setdefault(row["matrix"], {})[row["checkpoint"]] = row["mean_participation_ratio"]
    by_step = "linear" in spacings(checkpoints)
    summary: dict[str, ArrayLike] = {
        f"pr_{matrix}": np.array([values.get(checkpoint.name) for checkpoint in checkpoints], dtype=float)
        for matrix, values in ratios.items()
    }
    summary["epochs"] = [(c.step or 0) if by_step else place for place, c in enumerate(checkpoints)]
    return summary, "Step" if by_step else "Checkpoint number"


def stored_spectra(
    warehouse: Location,
    model: str,
    checkpoint: str | None,
    step: int | None,
    matrix: str,
    layer: int | None,
    head: int | None,
) -> tuple[NDArray[np.float64], str]:
    """Return a row of singular values for each matrix that is chosen, and words for which they are."""
    with _weights_of(warehouse, model) as (reader, checkpoints):
        name = _one_checkpoint(model, checkpoints, checkpoint, step)
        at = f"checkpoint = {literal(name)}"
        if not (rows := reader.rows(f"from weight_spectra where {at} and matrix = {literal(matrix)}")):
            stored = reader.distinct(f"select matrix from weight_spectra where {at}", "matrix")
            raise EigenhouseError(f"{model} has no matrix {matrix!r} at {name}. {suggest(matrix, stored)}")
    which = f"{model} at {name}: {'the update to ' if rows[0]['is_update'] else ''}{matrix}"
    for key, wanted in (("layer", layer), ("head", head)):
        if wanted is not None and (numbers := {row[key] for row in rows} - {None}):
            if wanted not in numbers:
                raise EigenhouseError(f"{matrix} has no {key} {wanted}. Choose from {sorted(numbers)}.")
            rows, which = [row for row in rows if row[key] == wanted], f"{which}, {key} {wanted}"
    spectra = [row["singular_values"] for row in rows if row["singular_values"]] or [[0.0]]
    if len(set(map(len, spectra))) > 1:
        raise EigenhouseError(f"{matrix} has several sizes in {model}, which have no mean. Choose a `layer`.")
    return np.array(spectra, dtype=np.float64), which


def _one_checkpoint(model: str, checkpoints: list[Checkpoint], name: str | None, step: int | None) -> str:
    found = [c.name for c in checkpoints if name in (None, c.name) and step in (None, c.step)]
    if not found or (found[1:] and step is not None):
        names = suggest(str(name or step), found or [c.name for c in checkpoints])
        raise EigenhouseError(
            f"{model} has {len(found)} checkpoints like {name or step!r}. Name one as `checkpoint`. {names}"
        )
    return found[-1]
