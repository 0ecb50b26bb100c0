"""The power-law exponent of a spectrum's tail, by maximum likelihood (Clauset, Shalizi and Newman)."""

from typing import NamedTuple

import numpy as np

from eigenhouse.ingest.math.arrays import Doubles

MIN_VALUES = 50
_NOISE = 1e-6  # of the largest singular value; rounding to float32 makes values below it
_FLAT = 1e-5  # a tail whose mean log ratio is less is equal values and rounding
_CELLS = 2**15  # distances at a time: they stay in the cache


class PowerLaw(NamedTuple):
    """The exponent and the number of values that it was fitted to, or the reason for having none."""

    alpha: float | None = None
    n_tail: int | None = None
    problem: str | None = None


def fit_power_law(singular_values: Doubles) -> PowerLaw:
    """Fit the squares of descending values, from the `x_min` of least Kolmogorov-Smirnov distance."""
    kept = singular_values[singular_values > _NOISE * singular_values[0]]
    n = len(kept)
    if n < MIN_VALUES:
        return PowerLaw(problem=f"too few values: {n} above zero, and a fit needs {MIN_VALUES}")
    logs = 2 * np.log(kept / kept[0])
    sizes = np.arange(1, n + 1)
    mean_excess = np.cumsum(logs) / sizes - logs  # mean of ln(x / x_min), for each value as x_min
    first = int(np.flatnonzero(mean_excess <= _FLAT)[-1]) + 1
    if first == n:
        return PowerLaw(problem="the values are all equal")
    step = max(_CELLS // n, 1)
    distances = [
        _distances(logs, mean_excess, start, min(start + step, n)) for start in range(first, n, step)
    ]
    best = first + int(np.argmin(np.concatenate(distances)))
    return PowerLaw(1 + 1 / float(mean_excess[best]), best + 1)


def _distances(logs: Doubles, mean_excess: Doubles, start: int, stop: int) -> Doubles:
    """Return the distance between the fitted and the observed tail, for each `x_min` in a range."""
    # Clamping makes both curves 1 below `x_min`, so those cells add nothing.
    fitted = np.minimum(logs[start:stop, None] - logs[:stop], 0)
    fitted /= mean_excess[start:stop, None]
    np.exp(fitted, out=fitted)
    fitted -= np.minimum(np.arange(1, stop + 1) / np.arange(start + 1, stop + 1)[:, None], 1)
    return np.asarray(np.abs(fitted, out=fitted).max(axis=1))
