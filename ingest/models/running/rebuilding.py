"""A model's own attention weights, rebuilt for a few queries of one sequence at a time."""

from typing import NamedTuple

import torch
from torch import Tensor

from eigenhouse.ingest.basics.edits import WINDOW_START
from eigenhouse.ingest.basics.library_calls import is_out_of_memory
from eigenhouse.ingest.models.running.masks import RowMask, visible_in
from eigenhouse.ingest.models.running.observer import Inapplicable
from eigenhouse.ingest.models.running.tap import Attention

_FLOOR = -60.0  # a weight under this power of e counts for nothing, and would be a slow denormal
_CHECKED_ROWS = 32
_BLOCK_ROWS = 128
_TOLERANCE = 1e-3  # in a weighted mean of values of size 1, from float32 logits that can be in the thousands


class Weights(NamedTuple):
    """The attention weights are `raw / total`. Callers divide only what they need, which saves time."""

    raw: Tensor  # (heads, rows, keys)
    logs: Tensor  # the logarithm of `raw`
    mass: Tensor  # (heads, rows), the sum of `raw`
    total: Tensor  # the same, with any learned sink
    max_logit: Tensor  # (heads,)
    logit_spread: Tensor  # (heads,)


class Sequence:
    """One sequence of an attention call."""

    def __init__(self, seen: Attention, index: int) -> None:
        self._seen, self._index = seen, index
        keys = seen.k if seen.edited_k is None else seen.edited_k
        self.q, self.k = seen.q[index].float() * seen.scale, keys[index].float().contiguous()
        self._cap = seen.given.get("softcap")
        self._bias = seen.given.get("position_bias")
        self._sinks = next(
            (s for name in ("s_aux", "sinks") if (s := seen.given.get(name)) is not None), None
        )

    def products(self, rows: Tensor, keys: Tensor) -> Tensor:
        """Return the scaled products (heads, rows, n) with `keys` (key/value heads, n, d)."""
        grouped = self.q.index_select(1, rows).view(len(keys), -1, keys.shape[-1])
        return torch.bmm(grouped, keys.mT).view(len(self.q), len(rows), -1)

    def _own_sight(self, rows: Tensor) -> tuple[Tensor, Tensor | None]:
        """Return `sight` as it is without any window that an edit adds."""
        mask, length = self._seen.mask, self.k.shape[1]
        bias = None if self._bias is None else self._rows_of(self._bias, rows).float()
        if mask is None:
            last = rows if self._seen.causal else torch.full_like(rows, length)
            return (torch.arange(length, device=rows.device) <= last[:, None])[None], bias
        mask = self._rows_of(mask, rows)
        visible = visible_in(mask)
        if mask.is_floating_point() and (added := mask.float().where(visible, 0)).any():
            bias = added if bias is None else bias + added
        return visible, bias

    def capped(self, products: Tensor) -> Tensor:
        return products.div_(self._cap).tanh_().mul_(self._cap) if self._cap else products

    def weights(self, rows: Tensor) -> Weights:
        """Return the attention of `rows`, which ascend. It ends at the last key that any of them sees."""
        visible, bias = self.sight(rows)
        end = int(rows[-1]) + 1
        end = visible.shape[-1] if visible[..., end:].any() else end
        hidden, counted = torch.where(visible[..., :end], 0.0, -torch.inf), visible[..., :end].float()
        logits = self.products(rows, self.k[:, :end]).mul_(counted)
        mean = logits.sum(-1) / counted.sum(-1)
        top = logits.add_(hidden).amax(-1)
        extremes = top.amax(-1), (top - mean).amax(-1)
        if self._cap or bias is not None:
            logits = self.capped(logits).add_(hidden if bias is None else hidden + bias[..., :end])
            top = logits.amax(-1)
        sinks = None if self._sinks is None else self._sinks.to(top).view(-1, 1)
        top = top if sinks is None else torch.maximum(top, sinks)
        logs = logits.sub_(top[..., None]).clamp_(min=_FLOOR)
        raw = logs.exp()
        mass = raw.sum(-1)
        return Weights(raw, logs, mass, mass if sinks is None else mass + (sinks - top).exp(), *extremes)

    def output(self, rows: Tensor) -> Tensor:
        """Return `z` of `rows`. Unlike `weights`, it changes nothing in place, so gradients pass."""
        visible, bias = self.sight(rows)
        used = visible.flatten(0, 1).any(0).nonzero()[:, 0]
        logits = self.products(rows, self.k[:, used])
        if self._cap:
            logits = (logits / self._cap).tanh() * self._cap
        if bias is not None:
            logits = logits + bias[..., used]
        logits = logits.masked_fill(~visible[..., used], -torch.inf)
        if self._sinks is not None:
            sinks = self._sinks.to(logits).view(-1, 1, 1).expand(-1, len(rows), 1)
            logits = torch.cat([logits, sinks], -1)
        weights, values = logits.softmax(-1)[..., : len(used)], self._seen.v[self._index][:, used].float()
        return (weights.reshape(len(values), -1, len(used)) @ values).view(len(self.q), len(rows), -1)

    def sight(self, rows: Tensor) -> tuple[Tensor, Tensor | None]:
        """Return which keys those queries see, and any bias, each (heads or 1, rows, keys)."""
        visible, bias = self._own_sight(rows)
        if (windows := self._seen.windows) is None:
            return visible, bias
        positions = torch.arange(visible.shape[-1], device=rows.device)
        is_near = (rows[:, None] - positions).abs() < windows[min(self._index, len(windows) - 1)]
        return visible & (is_near | (positions < WINDOW_START)), bias

    def _rows_of(self, square: Tensor, rows: Tensor) -> Tensor:
        if isinstance(square, RowMask):
            return square.rows(rows)[0].to(rows.device)
        own = square[min(self._index, len(square) - 1)]
        return own.expand(-1, self.k.shape[1], self.k.shape[1]).index_select(1, rows)


def rebuilt_output(seen: Attention) -> Tensor:
    """Return the `z` that the heads give with their windows and edited keys, in float32."""
    blocks = torch.arange(seen.q.shape[2], device=seen.q.device).split(_BLOCK_ROWS)
    # Filled in place: small results that are kept between large blocks stop the heap from reusing those.
    output = seen.q.new_empty((*seen.q.shape[:3], seen.v.shape[-1]), dtype=torch.float32)
    for index in range(len(seen.q)):
        sequence = Sequence(seen, index)
        for rows in blocks:
            output[index, :, rows] = sequence.output(rows)
    return output


def require_rebuilt_exactly(seen: Attention, layer: int, family: str) -> None:
    """Refuse a layer whose attention is not what `Sequence` makes of it."""
    if not is_rebuilt_exactly(seen):
        raise Inapplicable(
            f"The attention of layer {layer} of this {family} model cannot be rebuilt exactly "
            "from its queries, keys, mask, cap, bias and sinks, so it has no attention scores."
        )


@torch.no_grad()
def is_rebuilt_exactly(seen: Attention) -> bool:
    """Return whether the rebuilt weights mix random values as the model's own attention function does."""
    seen = seen.unedited or seen
    if seen.apply is None:
        return True
    length = seen.k.shape[2]
    values = torch.randn(seen.k.shape[1:], generator=torch.Generator().manual_seed(0)).to(seen.k.device)
    rows = torch.linspace(0, length - 1, min(length, _CHECKED_ROWS)).round().long().to(seen.k.device)
    try:
        expected, ours = seen.apply(values[None])[0][:, rows], Sequence(seen, 0).weights(rows)
        values = values[:, : ours.raw.shape[-1]].repeat_interleave(len(ours.raw) // len(values), 0)
        error = (ours.raw @ values / ours.total[..., None] - expected).abs()
    except (RuntimeError, IndexError) as failure:
        if is_out_of_memory(failure):
            raise
        return False  # its mask, bias or values have a shape of their own
    rounding = 16 * torch.finfo(torch.float32).eps * ours.max_logit.abs()[:, None, None]
    return not (error > _TOLERANCE + rounding).any()
