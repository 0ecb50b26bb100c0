"""The `sketch` column: each matrix as `[out, in]`, whichever way its file holds it."""

import functools
import math
from collections.abc import Callable
from dataclasses import replace

import numpy as np

from eigenhouse.ingest.math.arrays import Floats
from eigenhouse.ingest.math.sketch import sketch
from eigenhouse.ingest.models.weights.matrix import Matrix
from eigenhouse.ingest.models.weights.tensor import BLOCK_VALUES

_CACHED_VALUES = 2**17  # a processor's cache holds them
_LARGEST = 1e17  # SQL sums the squares in float32


def sketches(matrix: Matrix) -> list[Floats | None]:
    """Return a sketch for each head, or one for a matrix without heads. None stands for one not finite."""
    readers: dict[int | None, Callable[[int, int], Floats]]
    if len(matrix.shape) == 3:
        readers = {head: functools.partial(_of_array, values) for head, values in enumerate(matrix.values())}
    else:
        readers = {None: functools.partial(_entries, matrix)}
    size = math.prod(matrix.shape[-2:])
    is_in_order = len(matrix.shape) == 2 and not (matrix._transposed or matrix.is_update)
    at_once = _CACHED_VALUES if is_in_order else BLOCK_VALUES
    sums = (sketch(read, size, _seed(matrix, head), at_once) for head, read in readers.items())
    return [one.astype(np.float32) if np.abs(one).max() < _LARGEST else None for one in sums]


def read_once(matrix: Matrix) -> Matrix:
    """Return the matrix with its values in memory, if its spectrum would read them all at once anyway."""
    tensor = matrix._tensor
    if matrix.is_update or (len(matrix.shape) == 2 and tensor.size > BLOCK_VALUES):
        return matrix
    return replace(matrix, _tensor=replace(tensor, read=functools.partial(_of_array, tensor.values())))


def _seed(matrix: Matrix, head: int | None) -> str:
    parts = matrix.layer, matrix.name, head, matrix.expert
    return ":".join("" if part is None else str(part) for part in parts)


def _of_array(values: Floats, start: int, stop: int) -> Floats:
    return values.reshape(-1)[start:stop]


def _entries(matrix: Matrix, start: int, stop: int) -> Floats:
    """Read a range of the flattened matrix, and little else: an embedding may not fit in memory."""
    tensor, (n_rows, n_columns) = matrix._tensor, matrix.shape
    first, last = start // n_columns, -(-stop // n_columns)
    if last - first == n_rows:
        rows = matrix.values()
    elif matrix._transposed:
        rows = np.stack([tensor.read(at + first, at + last) for at in range(0, tensor.size, n_rows)], axis=1)
    elif tensor.factors is not None:
        left, right = tensor.factors()
        rows = left[first:last] @ right
    else:
        return tensor.read(start, stop)
    return _of_array(rows, start - first * n_columns, stop - first * n_columns)
