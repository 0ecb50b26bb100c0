"""What is kept of one layer's queries and keys: their moments and a few sample points."""

from __future__ import annotations

from dataclasses import dataclass, field

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from eigenhouse.ingest.analyzers.position_pca.rotary import Rotation, examine, unrotated
from eigenhouse.ingest.analyzers.settings import PcaSettings
from eigenhouse.ingest.basics.devices import for_float64
from eigenhouse.ingest.math.jackknife import MAX_GROUPS
from eigenhouse.ingest.math.moments import Moments
from eigenhouse.ingest.models.running.batches import Batch
from eigenhouse.ingest.models.running.tap import Attention
from eigenhouse.ingest.probes.token_ids import Ids
from eigenhouse.ingest.probes.tokens import Tokens

_CHUNK_TOKENS = 2048  # bounds the float64 copy of a long sequence
_TILE = 12  # a product that fills whole tiles of BLAS's float64 kernel is a third faster than a narrower one


@dataclass(frozen=True, eq=False)
class Sample:
    """A seeded choice of tokens, whose vectors are kept for scatter plots."""

    sequences: Ids
    positions: Ids

    @classmethod
    def of(cls, tokens: Tokens, n_points: int) -> Sample:
        """Choose up to `n_points` tokens, each as likely as any other, and the same ones every time."""
        ends = np.cumsum(np.maximum(tokens.lengths - tokens.skip_first, 0))
        chosen = np.sort(np.random.default_rng(0).choice(ends[-1], min(n_points, ends[-1]), replace=False))
        sequences = np.searchsorted(ends, chosen, side="right")
        return cls(sequences, chosen - (ends - tokens.lengths)[sequences])


@dataclass(frozen=True, eq=False)
class Recording:
    """What one pass over a probe left."""

    tokens: Tokens
    options: PcaSettings
    sample: Sample
    n_layers: int
    device: str
    hides_rotation: bool  # the model is not transformers', so only the end result of any rotation shows
    layers: dict[int, LayerRecord] = field(default_factory=dict)


class Vectors:
    """The queries, or the keys, of every head of a layer. Moments stay on the vectors' own device."""

    def __init__(
        self, first: Tensor, skip: int, n_groups: int = 1, sample: Sample | None = None, rough: bool = False
    ) -> None:
        _, n_heads, _, width = first.shape
        origin, padded = for_float64(first[0, :, -1]), -(-(width + 2) // _TILE) * _TILE
        device = origin.device
        self._width, self._skip, self._sample = width, skip, sample
        n_points = 0 if sample is None else len(sample.positions)
        self._gram = torch.zeros(n_groups, n_heads, padded, padded, dtype=torch.float64, device=device)
        # Vectors that are only good to float32 anyway are multiplied in it, a chunk at a time, at twice the
        # speed. Not on a GPU, where that may mean fewer bits, nor so few that their rank could be short.
        is_rough = rough and device.type == "cpu" and first.shape[2] >= 4 * width
        self._origin = origin.to(torch.float32 if is_rough else torch.float64, copy=True)
        self.points: NDArray[np.float32] = np.empty((n_heads, n_points, width), np.float32)

    def add(self, vectors: Tensor, batch: Batch) -> None:
        """Add `vectors` (sequences, heads, tokens, d)."""
        if self._sample is not None:
            here = np.flatnonzero(np.isin(self._sample.sequences, batch.sequences))
            rows_of = np.searchsorted(batch.sequences, self._sample.sequences[here])
            chosen = vectors[rows_of, :, self._sample.positions[here]]
            self.points[:, here] = chosen.transpose(0, 1).float().cpu().numpy()
        gram, width = self._gram[batch.group % len(self._gram)], self._width
        for start in range(self._skip, vectors.shape[2], _CHUNK_TOKENS):
            part = vectors[:, :, start : start + _CHUNK_TOKENS].to(gram.device).transpose(0, 1)
            rows = self._origin.new_empty(*part.shape[:-1], gram.shape[-1])
            rows[..., :width].copy_(part).sub_(self._origin[:, None, None])
            rows[..., width] = torch.arange(start, start + part.shape[2], device=gram.device)
            rows[..., width + 1 :] = 1
            rows = rows.flatten(1, 2)
            gram += torch.bmm(rows.mT, rows)

    def moments(self) -> Moments:
        """Return the moments, by group and then by head."""
        with np.errstate(invalid="ignore", over="ignore"):
            origin = np.pad(self._origin.cpu().double().numpy(), ((0, 0), (0, 1)))
            used = slice(self._width + 2)
            return Moments.from_gram(self._gram[..., used, used].cpu().numpy(), origin)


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

    def __init__(self, first: Attention, recording: Recording, *, rotary: bool) -> None:
        tokens, options, sample = recording.tokens, recording.options, recording.sample
        self.uses_rope, self.rotation = examine(first, rotary=rotary)
        sizes = tokens.skip_first, min(len(tokens.ids), MAX_GROUPS)
        self.after = Stage(Vectors(first.q, *sizes, sample), Vectors(first.k, *sizes, sample))
        self.before: Stage | None = None
        # Summed by torch too: after each call NumPy's BLAS threads spin, which halves the model's speed.
        self.tables: Vectors | None = None
        self.forecasts: dict[int, Moments] = {}
        self._exact = options.pre_rope
        if self.rotation is not None and (options.pre_rope or options.rope_control):
            points = sample if options.pre_rope else None
            q, k = self._unrotate(first, self.rotation)
            self.before = Stage(*(Vectors(side, *sizes, points, rough=not self._exact) for side in (q, k)))
            self.tables = Vectors(_as_one_head(first, self.rotation), tokens.skip_first)

    def add(self, seen: Attention, batch: Batch) -> None:
        """Add one batch."""
        self.after.add(seen.q, seen.k, batch)
        if self.rotation is not None and self.before is not None and self.tables is not None:
            self.before.add(*self._unrotate(seen, self.rotation), batch)
            self.tables.add(_as_one_head(seen, self.rotation), batch)

    def _unrotate(self, seen: Attention, rotation: Rotation) -> tuple[Tensor, Tensor]:
        # Undoing the rotation is cheaper, but its rounding follows position, which stored vectors must not.
        exact = unrotated(seen) if self._exact else None
        return exact or rotation.undo(seen)


def _as_one_head(seen: Attention, rotation: Rotation) -> Tensor:
    """Return each token's cosines and sines, as (sequences, 1, tokens, 2 * pairs)."""
    return torch.cat(rotation.read(seen.tables), dim=-1).expand(len(seen.k), 1, -1, -1)
