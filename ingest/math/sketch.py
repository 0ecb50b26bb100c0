"""A count sketch: a few numbers, linear in a matrix, whose length estimates the matrix's norm.

Everything here is part of the warehouse's format. A change would make new sketches incomparable with
stored ones, and nothing would show it.
"""

import hashlib
from collections.abc import Callable

import numpy as np

from eigenhouse.ingest.math.arrays import Doubles, Floats

SLOTS = 251  # a prime, so that no column of a matrix falls into one slot
_RUN = 256 * SLOTS  # entries that take their signs from one hash
_SIGNS_OF_BYTE = 1 - 2 * np.unpackbits(np.arange(256, dtype=np.uint8)[:, None], axis=1).astype(np.float32)


def sketch(read: Callable[[int, int], Floats], size: int, name: str, at_once: int) -> Doubles:
    """Return the sketch of `size` entries, which are read about `at_once` at a time.

    `name` seeds the signs. The order of the sums is fixed, whatever `at_once`, and no BLAS takes part, so
    every machine gives the same digits.
    """
    total, step = np.zeros(SLOTS), max(at_once // _RUN, 1) * _RUN
    with np.errstate(all="ignore"):
        for start in range(0, size, step):
            block = read(start, min(start + step, size))
            for first in range(0, len(block), _RUN):
                total += _folded(block[first : first + _RUN], f"{name}:{(start + first) // _RUN}")
    return total


def _folded(entries: Floats, seed: str) -> Doubles:
    count = len(entries)
    padded = -(-count // SLOTS) * SLOTS
    bits = np.frombuffer(hashlib.shake_128(seed.encode()).digest(-(-padded // 8)), np.uint8)
    signed = _SIGNS_OF_BYTE.take(bits, axis=0).reshape(-1)[:padded].astype(entries.dtype, copy=False)
    signed[:count] *= entries
    signed[count:] = 0
    return np.asarray(signed.reshape(-1, SLOTS).sum(axis=0, dtype=np.float64))
