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
from numpy.typing import NDArray

from eigenhouse.ingest.math.arrays import Doubles, Floats
from eigenhouse.warehouse.basics.errors import EigenhouseError

BLOCK_VALUES = 2**22
_HASHED_VALUES = 2**18
BYTE_TYPES = ("uint8", "bool")  # masks and codes, which are read only to work out a weight
FLOAT_BYTES = {
    "float64": 8,
    "float32": 4,
    "float16": 2,
    "bfloat16": 2,
    **{f"float8_{kind}": 1 for kind in ("e4m3fn", "e4m3fnuz", "e5m2", "e5m2fnuz", "e8m0fnu")},
}
Rows = Callable[[int, int], Floats]  # computes a range of a tensor's rows


@dataclass(frozen=True, eq=False)
class Tensor:
    """A name and a shape, with the means to read the values. Never write to what `read` returns."""

    name: str
    shape: tuple[int, ...]
    dtype: str  # torch's name for it
    read: Callable[[int, int], Floats]  # a range of the flattened values, as float32 or float64
    address: Hashable = None  # equal for two names of one tensor
    factors: Callable[[], tuple[Doubles, Doubles]] | None = None  # of an update: it is their product
    stored_as: str | None = None  # the quantized type, where the values are multiplied out
    # What it is computed from. These are hashed in its place, since its own last digits vary by machine.
    made_of: tuple[Tensor, ...] = ()

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    def values(self) -> Floats:
        return self.read(0, self.size).reshape(self.shape)

    def part(self, label: str, start: int, shape: tuple[int, ...]) -> Tensor:
        """Return the tensor of `shape` that begins at a flat position."""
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

    def rows(self, first: int, last: int) -> Floats:
        """Read a range of rows, where a row runs along the last axis."""
        width = self.shape[-1]
        return self.read(first * width, last * width).reshape(-1, width)

    def computed(self, shape: tuple[int, ...], rows: Rows) -> Tensor:
        """Return a tensor of the same name and type, given a function that computes a range of its rows."""
        return replace(self, shape=shape, read=by_rows(shape, rows), address=None)

    def with_rows(self, numbers: NDArray[np.intp]) -> Tensor:
        """Return the matrix whose rows are these of this one's."""
        shape = (len(numbers), self.shape[1])
        if (factors := self.factors) is not None:
            return product(self.name, shape, lambda: (factors()[0][numbers], factors()[1]))

        def rows(first: int, last: int) -> Floats:
            wanted = numbers[first:last]
            return np.asarray(self.rows(wanted.min(), wanted.max() + 1)[wanted - wanted.min()])

        return self.computed(shape, rows)

    def with_columns(self, columns: slice) -> Tensor:
        """Return the matrix whose columns are these of this one's."""
        shape = (self.shape[0], len(range(self.shape[1])[columns]))
        return self.computed(shape, lambda first, last: self.rows(first, last)[:, columns])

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
        if self.made_of:
            digest.update("".join(part.hash for part in self.made_of).encode())
            return digest.hexdigest()
        starts = range(0, self.size, _HASHED_VALUES)
        blocks = (self.read(start, min(start + _HASHED_VALUES, self.size)) for start in starts)
        for block in self.factors() if self.factors else blocks:
            digest.update(np.ascontiguousarray(_narrowest(block)).data)
        return digest.hexdigest()


def by_rows(shape: tuple[int, ...], rows: Rows) -> Callable[[int, int], Floats]:
    """Return a tensor's `read`, given a function that computes a range of its rows."""
    width = shape[-1] if shape else 1

    def read(start: int, stop: int) -> Floats:
        if start >= stop:
            return np.empty(0, np.float32)
        first = start // width
        with np.errstate(all="ignore"):
            return rows(first, -(-stop // width)).reshape(-1)[start - first * width : stop - first * width]

    return read


def product(name: str, shape: tuple[int, ...], factors: Callable[[], tuple[Doubles, Doubles]]) -> Tensor:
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
        size = 1 if dtype in BYTE_TYPES else FLOAT_BYTES[dtype]
        return _decode(read_range(path, offset + start * size, (stop - start) * size), dtype)

    return Tensor(name, shape, dtype, read, (path, offset, shape))


def read_range(path: Path, offset: int, n_bytes: int) -> NDArray[np.uint8]:
    """Return bytes that the file had when it was opened."""
    raw = np.empty(n_bytes, np.uint8)
    try:
        with path.open("rb") as file:
            file.seek(offset)
            complete = file.readinto(raw.data) == len(raw)
    except OSError as error:
        raise EigenhouseError(f"Cannot read {path}: {error.strerror}. Try again once it is back.") from error
    if not complete:
        raise EigenhouseError(f"{path} shrank while it was being read. Ingest it once it is written.")
    return raw


def _decode(raw: np.ndarray[Any, Any], dtype: str) -> Floats:
    if dtype in BYTE_TYPES:
        return raw.astype(np.float32)
    if dtype == "bfloat16":  # the upper half of a float32
        widened = raw.view("<u2").astype(np.uint32)
        widened <<= 16
        return widened.view(np.float32)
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
