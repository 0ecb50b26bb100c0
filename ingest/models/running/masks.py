"""Masks of long contexts, made a few rows at a time so that memory grows only with the context."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.utils._pytree import tree_map_only

LONG_CONTEXT = 2048
_BLOCK_ROWS = 256
_HIDDEN_BELOW = -9000.0  # models hide a key by adding -1e4, -1e9, the lowest number of the type, or -inf
_FACTS = (
    Tensor.size,
    Tensor.dim,
    *(getattr(Tensor, n).__get__ for n in ("shape", "dtype", "device", "ndim")),
)


class RowMask(Tensor):
    """Stands for a mask of tokens x tokens. It is made whole only if a model computes with it."""

    _make: Callable[..., Tensor]
    _given: dict[str, Any]
    _spans: dict[int, slice]
    _whole: Tensor | None

    def rows(self, rows: Tensor, keys: slice | None = None) -> Tensor:
        """Return the mask of those queries, for all keys or for a span of them."""
        visible, rows = self._given["mask_function"], rows.to(self.device)
        keys = keys or slice(0, self.shape[-1])
        changed = {"q_length": len(rows), "kv_length": keys.stop - keys.start, "kv_offset": keys.start}
        changed |= {"mask_function": lambda batch, head, q, kv: visible(batch, head, rows[q], kv)}
        return self._make(**self._given | changed)

    def block(self, start: int, stop: int) -> tuple[slice, Tensor]:
        """Return the span of keys that those queries see, and its mask."""
        rows = torch.arange(start, stop)
        if start not in self._spans:
            seen = visible_in(self.rows(rows)).flatten(0, 2).any(0).nonzero()
            self._spans[start] = slice(int(seen[0]), int(seen[-1]) + 1)
        return self._spans[start], self.rows(rows, self._spans[start])

    def whole(self) -> Tensor:
        if self._whole is None:
            self._whole = self._make(**self._given)
        return self._whole

    @classmethod
    def __torch_function__(cls, function: Any, types: Any, given: Any = (), named: Any = None) -> Any:
        if function in _FACTS:
            return super().__torch_function__(function, types, given, named)  # type: ignore[no-untyped-call]
        if function is Tensor.to and len(given) == 2 and isinstance(given[1], str | int | torch.device):
            return given[0]  # accelerate moves a layer's arguments; rows are moved where they are used
        given, named = tree_map_only(RowMask, RowMask.whole, (given, named or {}))
        return function(*given, **named)


def make_mask(make: Any, make_for_sdpa: Any, /, **given: Any) -> Tensor | None:
    """Return the mask of transformers' function `make` or, for a long context, its stand-in."""
    length = given.get("q_length", 0)
    is_plain = not (given.get("q_offset") or given.get("kv_offset")) and length == given.get("kv_length")
    if length <= LONG_CONTEXT or not is_plain or "mask_function" not in given:
        return make(**given)  # type: ignore[no-any-return]
    # Ask transformers first for a mask that is the same for every token. That takes no memory, and an answer
    # of None shows that this attention needs no mask at all.
    blank = given | {"mask_function": lambda batch, *_: batch >= 0, "use_vmap": False, "attention_mask": None}
    if make is not make_for_sdpa:
        blank["allow_is_causal_skip"] = False
    if given.get("attention_mask") is None and make_for_sdpa(**blank) is None:
        return None
    given |= {"allow_is_causal_skip": False, "allow_is_bidirectional_skip": False}
    row = make(**given | {"q_length": 1})
    mask = row.expand(-1, -1, length, -1).as_subclass(RowMask)
    mask._make, mask._given, mask._spans, mask._whole = make, given, {}, None
    return mask  # type: ignore[no-any-return]


def visible_in(mask: Tensor) -> Tensor:
    """Return which pairs a boolean or an additive mask lets attend."""
    if mask.dtype == torch.bool:
        return mask
    # Softmax ignores what is added to a whole row, so each entry is compared with the largest of its row.
    return mask.float() - mask.amax(-1, keepdim=True).float() > _HIDDEN_BELOW


def attend_in_blocks(
    attend: Callable[..., Any], q: Tensor, k: Tensor, v: Tensor, mask: Tensor | None
) -> tuple[Tensor, None]:
    """Call one of transformers' attention functions on a few queries at a time, with the keys they see."""
    length, output = q.shape[2], q.new_empty(len(q), q.shape[2], q.shape[1], v.shape[-1])
    for start in range(0, length, _BLOCK_ROWS):
        rows = slice(start, min(start + _BLOCK_ROWS, length))
        keys, part = mask.block(rows.start, rows.stop) if isinstance(mask, RowMask) else (slice(None), None)
        part = None if part is None else part.to(q.device)
        output[:, rows] = attend(q[:, :, rows], k[:, :, keys], v[:, :, keys], part)[0]
    return output, None
