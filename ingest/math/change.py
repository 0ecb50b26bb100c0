"""How a stack of matrices differs from its base: the update's spectrum, and how the leading vectors moved.

Matrices are `[stack, rows, columns]`, and their singular vectors are taken on the side of the columns.
"""

from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

import numpy as np

from eigenhouse.ingest.math.arrays import Doubles, Floats
from eigenhouse.ingest.math.spectra import blockwise_singular_values

LEADING = 10
INTRUDER_COSINE = 0.5
_RANK_FLOOR = 1e-6  # of the largest singular value; the Gram matrix does not resolve vectors below it
Pairs = Callable[[], Iterable[tuple[Floats, Floats]]]


class Subspaces(NamedTuple):
    """Columns of `weight_changes`, about two matrices' leading singular vectors. A zero matrix has none."""

    subspace_size: int = 0
    subspace_overlap: float | None = None
    chance_overlap: float | None = None
    base_gap: float | None = None
    n_intruders: int | None = None


class Change(NamedTuple):
    """One matrix against its base."""

    singular_values: Doubles  # of the update
    base_norm: float
    tuned_norm: float
    subspaces: Subspaces


def changes(pairs: Pairs, *, wide: bool = False) -> list[Change | None]:
    """Compare matrices that arrive as (base, tuned) blocks of rows. None stands for one that is not finite.

    `pairs` is called several times. Matrices that are `wide`, with more columns than rows, are one block.
    """

    def tall() -> Iterable[tuple[Floats, Floats]]:
        return ((a.swapaxes(1, 2), b.swapaxes(1, 2)) for a, b in pairs()) if wide else pairs()

    def differences() -> Iterable[Floats]:
        return (np.subtract(tuned, base, dtype=np.float64) for base, tuned in tall())

    with np.errstate(all="ignore"):
        grams: list[Any] = [0.0, 0.0]
        differs = False
        for pair in tall():
            differs = differs or not np.array_equal(*pair)
            for side, block in enumerate(pair):
                doubles = block.astype(np.float64, copy=False)
                grams[side] += doubles.swapaxes(1, 2) @ doubles
        # An update that is all zero would take the slow path that is meant for tiny singular values.
        updates = blockwise_singular_values(differences) if differs else np.zeros(grams[0].shape[:2])
    found: list[Change | None] = []
    for index, update in enumerate(updates):
        base_norm, tuned_norm = (float(np.sqrt(np.trace(gram[index]))) for gram in grams)
        if not np.isfinite([base_norm, tuned_norm, update[0]]).all():
            found.append(None)
            continue
        base, tuned = (
            _singular(grams[side][index], pair[side][index] if wide else None) for side in range(2)
        )
        found.append(Change(update, base_norm, tuned_norm, _subspaces(*base, tuned[1])))
    return found


def _singular(gram: Doubles, long_side: Floats | None) -> tuple[Doubles, Doubles]:
    """Return descending values and, as columns, the vectors of those that are not zero."""
    squares, vectors = np.linalg.eigh(gram)
    values = np.sqrt(np.maximum(squares[::-1], 0))
    rank = int((values > _RANK_FLOOR * values[0]).sum())
    vectors = np.ascontiguousarray(vectors[:, ::-1][:, :rank])
    return values[:rank], vectors if long_side is None else long_side @ vectors / values[:rank]


def _subspaces(base_values: Doubles, base: Doubles, tuned: Doubles) -> Subspaces:
    size = min(LEADING, base.shape[1], tuned.shape[1])
    if not size:
        return Subspaces()
    cosines = base.T @ tuned[:, :size]
    following = base_values[size] if size < len(base_values) else 0.0
    return Subspaces(
        size,
        subspace_overlap=min(float((cosines[:size] ** 2).sum()) / size, 1.0),
        chance_overlap=size / len(base),
        base_gap=float(1 - following / base_values[size - 1]),
        n_intruders=int((np.abs(cosines).max(axis=0) < INTRUDER_COSINE).sum()),
    )
