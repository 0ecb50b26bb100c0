"""What is kept of one layer's queries and keys: their moments and a few sample points."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from eigenhouse.ingest._activations.batches import Batch
from eigenhouse.ingest._activations.rotary import Rotation, add_tables, find_rotation, unrotated
from eigenhouse.ingest._activations.tap import Attention
from eigenhouse.ingest._math.moments import Moments, MomentStream
from eigenhouse.ingest._options import Options

_CHUNK_TOKENS = 2048  # bounds the float64 copy of a long sequence


class Vectors:
    """The queries, or the keys, of every head of a layer. Moments stay on the vectors' own device."""

    def __init__(self, first: Tensor, n_groups: int, n_points: int) -> None:
        _, n_heads, _, width = first.shape
        device = torch.device("cpu") if first.device.type == "mps" else first.device  # MPS has no float64
        self._gram = torch.zeros(n_groups, n_heads, width + 2, width + 2, dtype=torch.float64, device=device)
        self._origin = first[0, :, -1].to(device).double()
        self.points: NDArray[np.float32] = np.empty((n_heads, n_points, width), np.float32)

    def add(self, vectors: Tensor, batch: Batch) -> None:
        """Add `vectors` (sequences, heads, tokens, d)."""
        if self.points.size and len(batch.points):
            chosen = vectors[batch.point_rows, :, batch.point_positions]
            self.points[:, batch.points] = chosen.transpose(0, 1).float().cpu().numpy()
        gram = self._gram[batch.group % len(self._gram)]
        for start in range(0, vectors.shape[2], _CHUNK_TOKENS):
            part = vectors[:, :, start : start + _CHUNK_TOKENS].to(gram.device).transpose(0, 1)
            rows = gram.new_empty(*part.shape[:-1], gram.shape[-1])
            rows[..., :-2].copy_(part).sub_(self._origin[:, None, None])
            rows[..., -2] = torch.arange(start, start + part.shape[2], device=gram.device)
            rows[..., -1] = 1
            rows = rows.flatten(1, 2)
            gram.baddbmm_(rows.mT, rows)

    def moments(self) -> Moments:
        """Return the moments, by group and then by head."""
        with np.errstate(invalid="ignore", over="ignore"):
            origin = np.pad(self._origin.cpu().numpy(), ((0, 0), (0, 1)))
            return Moments.from_gram(self._gram.cpu().numpy(), origin)


@dataclass(frozen=True, eq=False)
class Stage:
    """A layer's queries and keys at one point: before rotation or after it."""

    q: Vectors
    k: Vectors

    def add(self, q: Tensor, k: Tensor, batch: Batch) -> None:
        self.q.add(q, batch)
        self.k.add(k, batch)


class LayerRecord:
    """One layer, from its first attention call on. That call shows whether and how the layer rotates."""

    def __init__(
        self, first: Attention, n_groups: int, n_points: int, options: Options, *, rotary: bool
    ) -> None:
        self.uses_rope, self.rotation = _examine(first, rotary)
        self.after = Stage(Vectors(first.q, n_groups, n_points), Vectors(first.k, n_groups, n_points))
        self.before: Stage | None = None
        self.tables: MomentStream | None = None
        self.forecasts: dict[int, Moments] = {}
        self._exact = options.pre_rope
        if self.rotation is not None and (options.pre_rope or options.rope_control):
            sizes = (n_groups, n_points) if options.pre_rope else (1, 0)
            q, k = self._unrotate(first, self.rotation)
            self.before = Stage(Vectors(q, *sizes), Vectors(k, *sizes))
            self.tables = MomentStream(2 * self.rotation.read(first.tables)[0].shape[-1])

    def add(self, seen: Attention, batch: Batch) -> None:
        """Add one batch."""
        self.after.add(seen.q, seen.k, batch)
        if self.rotation is not None and self.before is not None and self.tables is not None:
            self.before.add(*self._unrotate(seen, self.rotation), batch)
            n_sequences, length = batch.ids.shape
            cos, sin = (table.repeat(n_sequences, 1) for table in self.rotation.read(seen.tables))
            add_tables(self.tables, cos, sin, np.tile(np.arange(length), n_sequences))

    def _unrotate(self, seen: Attention, rotation: Rotation) -> Any:
        # Undoing the rotation is cheaper, but its rounding follows position, which stored vectors must not.
        return unrotated(seen) if self._exact else rotation.undo(seen)


def _examine(seen: Attention, rotary: bool) -> tuple[bool | None, Rotation | None]:
    """Return whether the layer rotates (None if that cannot be told), and how, if that can be verified."""
    if seen.tables is None:
        return (None if rotary and seen.call is None else False), None
    before = unrotated(seen)
    if before is None:
        return None, None
    if all(
        torch.equal(a.nan_to_num(), b.nan_to_num()) for a, b in zip(before, (seen.q, seen.k), strict=True)
    ):
        # Vectors of zeros look the same rotated or not.
        return (False if seen.q.nan_to_num().any() or seen.k.nan_to_num().any() else None), None
    return True, find_rotation(seen, before)
