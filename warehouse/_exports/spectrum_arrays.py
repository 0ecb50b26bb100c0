"""Rows of `weight_spectra` as the `sv_*` arrays of notebooks and npz files."""

from collections import defaultdict
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from eigenhouse.warehouse._errors import EigenhouseError

_AXES = ("layer", "expert", "head")


def spectrum_arrays(rows: pa.Table) -> dict[str, NDArray[np.float64]]:
    """Return `[layers, experts, heads, values]` for each matrix, without the axes that it does not have.

    One layer alone, numbered 0, has no axis. An index is always the number of the layer, so a spectrum that
    is missing is NaN, as is one that is not finite. A dense layer among experts is `sv_W_in_dense`.
    """
    places = rows.select(["matrix", *_AXES, "n_rows", "n_cols"]).to_pylist()
    spectra = rows["singular_values"].to_numpy()
    roles = [place for place in places if place["matrix"].startswith("W_")]
    depth = 1 + max((place["layer"] or 0 for place in roles), default=0)
    with_experts = {place["matrix"] for place in roles if place["expert"] is not None}
    groups: dict[str, dict[tuple[int, ...], Any]] = defaultdict(dict)
    for place, spectrum in zip(places, spectra, strict=True):
        matrix = place["matrix"]
        # A tensor's own name already has its layer in it.
        axes = _AXES if depth > 1 and matrix.startswith("W_") else _AXES[1:]
        suffix = "_dense" if matrix in with_experts and place["expert"] is None else ""
        index = tuple(place[axis] for axis in axes if place[axis] is not None)
        length = min(place["n_rows"] or 1, place["n_cols"] or 1)
        groups[f"sv_{matrix}{suffix}"][index] = np.full(length, np.nan) if spectrum is None else spectrum
    return {key: _stack(key, group) for key, group in groups.items()}


def _stack(key: str, spectra: dict[tuple[int, ...], Any]) -> NDArray[np.float64]:
    if len({len(index) for index in spectra}) > 1:
        raise EigenhouseError(f"The spectra of {key} do not form one array. Read them with SQL instead.")
    counts = [1 + max(numbers) for numbers in zip(*spectra, strict=True)]
    stacked = np.full((*counts, max(map(len, spectra.values()))), np.nan)
    for index, spectrum in spectra.items():
        # Zeros after a narrower layer's values change none of its ratios.
        stacked[index] = np.pad(spectrum, (0, stacked.shape[-1] - len(spectrum)))
    return stacked
