"""One weight matrix, or one stack of heads, in the same orientation whatever stored it."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from eigenhouse.ingest.math import spectra
from eigenhouse.ingest.math.spectra import Doubles, Floats
from eigenhouse.ingest.models.architectures.heads import Heads
from eigenhouse.ingest.models.architectures.layouts import ATTENTION, FUSED_ATTENTION, FUSED_MLP, Layout
from eigenhouse.ingest.models.architectures.tower import Place
from eigenhouse.ingest.models.weights.tensor import Tensor
from eigenhouse.warehouse.errors import EigenhouseError
from eigenhouse.warehouse.tables.weights import MATRICES

# A tensor that is kept under its own name must not be averaged with those that have the role.
_RESERVED = {*MATRICES, "W_QK", "W_OV", *(f"{role}_layer" for role in ATTENTION)}


@dataclass(frozen=True, eq=False)
class Matrix:
    """A weight as `[out, in]`; embeddings and `W_U` have a row for each token.

    Analyzers may use `name`, `layer`, `expert`, `tied`, `is_update`, `tensor_name`, `shape` and `values()`.
    `W_Q`, `W_K`, `W_V` and `W_O` have a leading axis of heads.
    """

    name: str
    layer: int | None
    expert: int | None
    _tensor: Tensor
    _transposed: bool = False
    _heads: Heads | None = None
    _fused: bool = False
    _joined: bool = False  # the heads are put back together
    tied: bool = False

    @property
    def is_update(self) -> bool:
        return self._tensor.factors is not None

    @property
    def tensor_name(self) -> str:
        return self._tensor.name

    @property
    def shape(self) -> tuple[int, ...]:
        stored = self._tensor.shape
        if self._heads is None:
            return stored[::-1] if self._transposed else stored
        n_heads, d_head = self._heads.count(self.name), self._heads.d_head
        if self.name == "W_O":
            d_model = self._heads.d_model
            return (d_model, n_heads * d_head) if self._joined else (n_heads, d_model, d_head)
        n_in = stored[-2] if self._transposed else stored[-1]
        return (n_heads * d_head, n_in) if self._joined else (n_heads, d_head, n_in)

    def values(self) -> Floats:
        """Read the values, as float32 or float64. The array is read-only: it may be the model's own."""
        values = self._tensor.values()
        values = self._cut(values.swapaxes(-1, -2) if self._transposed else values).view()
        values.flags.writeable = False
        return values

    def _cut(self, values: Floats) -> Floats:
        if self._heads is None:
            return values
        if not self._heads.layout.head_axis:
            values = self._heads.cut(values, self.name, fused=self._fused)
        if self._joined:
            return np.concatenate(list(values), axis=1 if self.name == "W_O" else 0)
        return values


def matrices_of(tensor: Tensor, place: Place, layout: Layout | None, heads: Heads | None) -> Iterator[Matrix]:
    """Yield the matrices that a tensor holds: several, if it fuses roles or experts."""
    role, layer, expert = place
    if role is None:
        # A convolution becomes outputs by everything else.
        sizes = tensor.shape if len(tensor.shape) == 2 else [size for size in tensor.shape if size > 1]
        name = f"{tensor.name} (whole)" if tensor.name in _RESERVED else tensor.name
        yield Matrix(name, layer, None, replace(tensor, shape=(sizes[0], math.prod(sizes[1:]))))
    elif layer is None:
        yield Matrix(role, None, None, tensor, _transposed=tensor.name.endswith("W_U"))
    else:
        transposed = layout is not None and layout.transposed and tensor.factors is None
        if role == FUSED_ATTENTION:
            yield from (Matrix(name, layer, None, tensor, transposed, heads, True) for name in ATTENTION[:3])
        elif role in ATTENTION:
            yield Matrix(role, layer, None, tensor, transposed, heads)
        else:
            for name, number, part in _mlp_parts(tensor, role, expert):
                yield Matrix(name, layer, number, part, transposed)


def joined(matrix: Matrix) -> Matrix:
    """Return an attention matrix with all its heads as one."""
    return replace(matrix, _joined=True)


def spectrum(matrix: Matrix, device: str | None = None) -> Doubles:
    """Return `[heads, values]`, with one row for a matrix that has no heads."""
    tensor = matrix._tensor
    if tensor.factors is not None:
        left, right = tensor.factors()
        pair = (left, matrix._cut(right)) if matrix.name == "W_O" else (matrix._cut(left), right)
        values = spectra.product_singular_values(*map(_stacked, pair))
        padded = np.pad(values, [(0, 0), (0, min(matrix.shape[-2:]) - values.shape[1])])
        return np.where(np.isnan(values[:, :1]), np.nan, padded)
    if matrix._heads is None:
        return spectra.blockwise_singular_values(tensor.tall_blocks, device)
    return spectra.singular_values(_stacked(matrix.values()), device)


def _stacked(values: Floats) -> Floats:
    return values if values.ndim == 3 else values[None]


def _mlp_parts(tensor: Tensor, role: str, expert: int | None) -> Iterator[tuple[str, int | None, Tensor]]:
    all_experts = len(tensor.shape) == 3 and expert is None
    n_rows, n_columns = tensor.shape[-2:]
    if not (all_experts or len(tensor.shape) == 2) or (role == FUSED_MLP and n_rows % 2):
        raise EigenhouseError(f"{tensor.name} has the shape {list(tensor.shape)}, unlike any MLP. Rename it.")
    if not all_experts and role != FUSED_MLP:
        yield role, expert, tensor
        return
    names = ("W_gate", "W_in") if role == FUSED_MLP else (role,)
    height = n_rows // len(names)
    for number in range(tensor.shape[0] if all_experts else 1):
        for first, name in zip(range(0, n_rows, height), names, strict=True):
            index = [str(number)] * all_experts + [f"{first}:{first + height}"] * (role == FUSED_MLP)
            part = tensor.part(
                f"[{', '.join(index)}]", (number * n_rows + first) * n_columns, (height, n_columns)
            )
            yield name, number if all_experts else expert, part
