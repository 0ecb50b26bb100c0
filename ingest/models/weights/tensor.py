"""A tensor that is read a range at a time, wherever it is kept."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Hashable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import xxhash

from eigenhouse.ingest.math.spectra import Doubles, Floats
from eigenhouse.warehouse.errors import EigenhouseError

BLOCK_VALUES = 2**22
_HASHED_VALUES = 2**18
FLOAT_BYTES = {
    "float64": 8,
    "float32": 4,
    "float16": 2,
    "bfloat16": 2,
    "float8_e4m3fn": 1,
    "float8_e4m3fnuz": 1,
    "float8_e5m2": 1,
    "float8_e5m2fnuz": 1,
    "float8_e8m0fnu": 1,
}


@dataclass(frozen=True, eq=False)
class Tensor:
    """A name and a shape, with the means to read the values. Never write to what `read` returns."""

    name: str
    shape: tuple[int, ...]
    dtype: str  # torch's name for it
    read: Callable[[int, int], Floats]  # a range of the flattened values, as float32 or float64
    address: Hashable = None  # equal for two names of one tensor
    factors: Callable[[], tuple[Doubles, Doubles]] | None = None  # of an update: it is their product

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    def values(self) -> Floats:
        return self.read(0, self.size).reshape(self.shape)

    def part(self, label: str, start: int, shape: tuple[int, int]) -> Tensor:
        """Return the matrix of `shape` that begins at a flat position."""
        if self.factors is not None:
            factors, rows = self.factors, slice(start // shape[1], start // shape[1] + shape[0])
            return product(self.name + label, shape, lambda: (factors()[0][rows], factors()[1]))
        return replace(
            self,
            name=self.name + label,
            shape=shape,
            read=lambda first, last: self.read(start + first, start + last),
            address=None,
        )

    def tall_blocks(self) -> Iterator[Floats]:
        """Yield `[1, rows, columns]` blocks of the matrix, or of its transpose if that is the taller."""
        n_rows, n_columns = self.shape
        step = max(BLOCK_VALUES // min(self.shape), min(self.shape))
        for start in range(0, max(self.shape), step):
            stop = min(start + step, max(self.shape))
            if n_rows >= n_columns:
                yield self.read(start * n_columns, stop * n_columns).reshape(1, -1, n_columns)
            elif stop - start == n_columns:
                yield self.values().T[None]
            else:
                starts = range(0, self.size, n_columns)
                yield np.stack([self.read(row + start, row + stop) for row in starts]).T[None]

    @property
    def hash(self) -> str:
        """A hash of the shape and values. It is the same in any type that holds them exactly."""
        # Before Python 3.12, `cached_property` would let only one thread hash at a time.
        if "_hash" not in vars(self):
            vars(self)["_hash"] = self._compute_hash()
        return str(vars(self)["_hash"])

    def _compute_hash(self) -> str:
        digest = xxhash.xxh3_128(repr(self.shape).encode())
        starts = range(0, self.size, _HASHED_VALUES)
        blocks = (self.read(start, min(start + _HASHED_VALUES, self.size)) for start in starts)
        for block in self.factors() if self.factors else blocks:
            digest.update(np.ascontiguousarray(_narrowest(block)).data)
        return digest.hexdigest()


def product(name: str, shape: tuple[int, int], factors: Callable[[], tuple[Doubles, Doubles]]) -> Tensor:
    """Return the tensor that two thin factors multiply to."""

    def read(start: int, stop: int) -> Floats:
        left, right = factors()
        return (left @ right).reshape(-1)[start:stop]

    return Tensor(name, shape, "float64", read, factors=factors)


def file_tensor(name: str, shape: tuple[int, ...], dtype: str, path: Path, offset: int) -> Tensor:
    """Return a tensor that lies in a file, little-endian and in row order.

    It is read rather than mapped, because mapped pages would stay in the process's resident memory.
    """

    def read(start: int, stop: int) -> Floats:
        raw = np.empty((stop - start) * FLOAT_BYTES[dtype], np.uint8)
        try:
            with path.open("rb") as file:
                file.seek(offset + start * FLOAT_BYTES[dtype])
                complete = file.readinto(raw.data) == len(raw)
        except OSError as error:
            raise EigenhouseError(
                f"Cannot read {path}: {error.strerror}. Try again once it is back."
            ) from error
        if not complete:
            raise EigenhouseError(f"{path} shrank while it was being read. Ingest it once it is written.")
        return _decode(raw, dtype)

    return Tensor(name, shape, dtype, read, (path, offset, shape))


def _decode(raw: np.ndarray[Any, Any], dtype: str) -> Floats:
    if dtype == "bfloat16":  # the upper half of a float32
        return np.asarray(np.left_shift(raw.view("<u2"), 16, dtype=np.uint32)).view(np.float32)
    if dtype.startswith("float8"):
        return np.asarray(_float8_values(dtype)[raw])
    values = raw.view(f"<f{FLOAT_BYTES[dtype]}")
    return values.astype(np.float32) if dtype == "float16" else values


@functools.cache
def _float8_values(dtype: str) -> Floats:
    import torch

    return torch.arange(256, dtype=torch.uint8).view(getattr(torch, dtype)).float().numpy()


def _narrowest(block: Floats) -> Floats:
    if block.dtype == np.float32:
        return block
    with np.errstate(all="ignore"):
        narrow = block.astype(np.float32)
    return narrow if np.array_equal(narrow, block, equal_nan=True) else block
