"""The count, mean and scatter of `[vector, position]`: all that a PCA against position needs."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from eigenhouse.ingest.math.arrays import Doubles

_CHUNK_ROWS = 1024  # small enough that a chunk's float64 copy stays in cache


@dataclass(frozen=True, eq=False)
class Moments:
    """Moments of one set of rows or, along leading axes, of many. Position is the last coordinate."""

    count: Doubles  # (...)
    mean: Doubles  # (..., d + 1)
    scatter: Doubles  # (..., d + 1, d + 1); centred, so a large mean cannot swamp the variance

    @classmethod
    def from_gram(cls, gram: Doubles, origin: Doubles) -> Moments:
        """Return the moments of rows, given the Gram matrix of `[row - origin, 1]`.

        With one of the rows as `origin`, no precision is lost to an offset and constants cancel exactly.
        """
        count, sums = gram[..., -1, -1], gram[..., -1, :-1]
        offset = sums / np.maximum(count, 1)[..., None]
        return cls(count.copy(), origin + offset, gram[..., :-1, :-1] - outer(sums, offset))

    @property
    def width(self) -> int:
        """The length of the vectors."""
        return int(self.mean.shape[-1]) - 1

    def __getitem__(self, index: Any) -> Moments:
        """Index the leading axes."""
        return Moments(self.count[index], self.mean[index], self.scatter[index])

    def merge(self, other: Moments) -> Moments:
        """Return the moments of both sets taken together."""
        return self._combined(other, np.add)

    def without(self, part: Moments) -> Moments:
        """Return the moments of what is left when `part` of the rows is taken away."""
        return self._combined(part, np.subtract)

    def _combined(self, other: Moments, add_or_subtract: np.ufunc) -> Moments:
        count = add_or_subtract(self.count, other.count)
        shift = other.mean - self.mean
        step = shift * ((count - self.count) / np.maximum(count, 1))[..., None]
        scatter = outer(self.count[..., None] * step, shift)
        scatter += self.scatter
        add_or_subtract(scatter, other.scatter, out=scatter)
        return Moments(count, self.mean + step, scatter)

    def total(self) -> Moments:
        """Return the moments of all the sets along the first axis, taken together."""
        count = self.count.sum(axis=0)
        weights = self.count[..., None]
        mean = (
            self.mean[0]
            + (weights * (self.mean - self.mean[0])).sum(axis=0) / np.maximum(count, 1)[..., None]
        )
        shifts = self.mean - mean
        between = np.moveaxis(weights * shifts, 0, -1) @ np.moveaxis(shifts, 0, -2)
        return Moments(count, mean, self.scatter.sum(axis=0) + between)


class MomentStream:
    """Takes one head's vectors a batch at a time, and keeps only their moments, apart for each group."""

    def __init__(self, width: int, n_groups: int = 1) -> None:
        self._gram = np.zeros((n_groups, width + 2, width + 2))
        self._origin: Doubles | None = None

    def add(self, vectors: NDArray[Any], positions: NDArray[Any], groups: NDArray[Any] | None = None) -> None:
        """Add `vectors` (rows, width), with each row's position and group, by default the first."""
        if len(vectors) == 0:
            return
        if self._origin is None:
            self._origin = np.append(vectors[0], positions[0]).astype(np.float64)
        buffer = np.ones((min(len(vectors), _CHUNK_ROWS), self._gram.shape[-1]))
        for group, gram in enumerate(self._gram[: 1 if groups is None else None]):
            members = np.arange(len(vectors)) if groups is None else np.flatnonzero(groups == group)
            for start in range(0, len(members), _CHUNK_ROWS):
                chosen = members[start : start + _CHUNK_ROWS]
                rows = buffer[: len(chosen)]
                rows[:, :-2] = vectors.take(chosen, axis=0)
                rows[:, -2] = positions[chosen]
                with np.errstate(invalid="ignore", over="ignore"):  # such values show in the moments
                    rows -= np.append(self._origin, 0.0)
                    gram += rows.T @ rows

    def moments(self) -> Moments:
        """Return the moments so far, with the groups along the first axis."""
        origin = np.zeros(self._gram.shape[-1] - 1) if self._origin is None else self._origin
        with np.errstate(invalid="ignore", over="ignore"):
            return Moments.from_gram(self._gram, origin)


def outer(left: Doubles, right: Doubles) -> Doubles:
    """Return the outer products along the last axis."""
    return left[..., :, None] * right[..., None, :]
