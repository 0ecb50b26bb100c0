"""Seeing queries and keys as the attention function receives them, with no change to the model's output."""

from __future__ import annotations

import copy
import functools
import inspect
from collections.abc import Callable, Iterator, Mapping, MutableMapping
from contextlib import ExitStack, contextmanager, suppress
from contextvars import ContextVar
from dataclasses import dataclass, field, replace
from typing import Any

import torch
from torch import Tensor
from transformers import AttentionInterface, AttentionMaskInterface

from eigenhouse.ingest.models.architectures.running import FUSED_PROJECTIONS
from eigenhouse.ingest.models.running.borrowing import restoring
from eigenhouse.ingest.models.running.masks import LONG_CONTEXT, RowMask, attend_in_blocks, make_mask

TABLES = "position_embeddings"  # the argument that brings an attention module its cosines and sines
_listener: ContextVar[Callable[..., None]] = ContextVar("listener")


class Stop(BaseException):
    """Ends a forward pass early. It is no error, so no `except Exception` may catch it."""


@dataclass(frozen=True, eq=False)
class Attention:
    """One call of an attention module."""

    module: Any
    q: Tensor  # (batch, heads, tokens, d)
    k: Tensor  # (batch, key/value heads, tokens, d)
    call: inspect.BoundArguments | None  # None if the module takes no rotary tables
    mask: Tensor | None = None  # as the attention function gets it; None may stand for a causal one
    given: Mapping[str, Any] = field(default_factory=dict)  # that function's keywords, such as `softcap`
    causal: bool = False  # whether a `mask` of None stands for a causal one
    # What the model's own attention makes of values like `k`, in float32, as (1, heads, tokens, d).
    # It is of the first sequence alone, and there to check a rebuilt attention against.
    apply: Callable[[Tensor], Tensor] | None = None
    _part_of: tuple[Attention, slice] | None = None
    _replays: list[Any] = field(default_factory=list)

    def part(self, sequences: slice) -> Attention:
        """Return the call as it was for some of its sequences."""
        given = {name: _of_sequences(value, sequences) for name, value in self.given.items()}
        q, k, mask = self.q[sequences], self.k[sequences], _of_sequences(self.mask, sequences)
        apply = None if sequences.start else self.apply
        return replace(self, q=q, k=k, mask=mask, given=given, apply=apply, _part_of=(self, sequences))

    @property
    def is_first_part(self) -> bool:
        """Whether no other batch went before this one in the same forward pass."""
        return self._part_of is None or not self._part_of[1].start

    @property
    def scale(self) -> float:
        """What the products of queries and keys are multiplied by."""
        return float(self.given.get("scaling") or self.q.shape[-1] ** -0.5)

    @property
    def tables(self) -> Any:
        """The rotary tables that the module was given, which it may not have used."""
        return None if self.call is None else self.call.arguments.get(TABLES)

    def with_tables(self, tables: tuple[Tensor, ...]) -> tuple[Tensor, Tensor]:
        """Return the queries and keys that the same input gives with other rotary tables.

        The module runs again on copies of whatever it could write to, such as the keys that Gemma 3n hands
        on to later layers.
        """
        if self._part_of is not None:
            whole, sequences = self._part_of
            if not (whole._replays and all(map(torch.equal, whole._replays[0], tables))):
                whole._replays[:] = tables, *whole.with_tables(tables)
            return whole._replays[1][sequences], whole._replays[2][sequences]
        assert self.call is not None
        call = inspect.BoundArguments(self.call.signature, _copied(self.call.arguments) | {TABLES: tables})
        seen: list[Tensor] = []

        def keep(_: Any, q: Tensor, k: Tensor, *__: Any) -> None:
            seen.extend((q, k))
            raise Stop

        with _listening(keep), restoring(self.module), suppress(Stop):
            self.module.forward(*call.args, **call.kwargs)
        return seen[0], seen[1]


def _of_sequences(value: Any, sequences: slice) -> Any:
    """Cut a mask or a bias down to some sequences. One that is the same for all stays as it is."""
    is_plain = isinstance(value, Tensor) and not isinstance(value, RowMask)
    return value[sequences] if is_plain and value.ndim > 2 and len(value) > 1 else value


def _copied(value: Any) -> Any:
    """Return containers that are new at every level, around the same tensors."""
    if isinstance(value, MutableMapping):
        value = copy.copy(value)
        value.update({key: _copied(item) for key, item in value.items()})
    return [_copied(item) for item in value] if type(value) is list else value


@contextmanager
def tapped(model: Any, receive: Callable[[Attention], None]) -> Iterator[None]:
    """Within the block, pass each attention call that this thread makes in `model` to `receive`."""
    calls: dict[Any, inspect.BoundArguments] = {}

    def remember(module: Any, given: Any, named: Any) -> None:
        calls[module] = _signature(module.__class__).bind(*given, **named)

    def listen(module: Any, q: Tensor, k: Tensor, *rest: Any) -> None:
        receive(Attention(module, q, k, calls.get(module), *rest))
        calls.clear()  # they hold the layer's input

    def split_output(module: Any, split: Any, _child: Any, _inputs: Any, output: Tensor) -> None:
        listen(module, *split(module, output, calls.pop(module).arguments))

    with ExitStack() as hooks, _listening(listen), _dispatching(model):
        for module in model.modules():
            fused = FUSED_PROJECTIONS.get(type(module).__name__)
            if fused or TABLES in _signature(module.__class__).parameters:
                hooks.enter_context(module.register_forward_pre_hook(remember, with_kwargs=True))
            if fused:
                hook = functools.partial(split_output, module, fused[1])
                hooks.enter_context(getattr(module, fused[0]).register_forward_hook(hook))
        yield


@functools.cache
def _signature(kind: type[Any]) -> inspect.Signature:
    return inspect.signature(functools.partial(kind.forward, None))


@contextmanager
def _listening(listener: Callable[..., None]) -> Iterator[None]:
    token = _listener.set(listener)
    try:
        yield
    finally:
        _listener.reset(token)


@contextmanager
def _dispatching(model: Any) -> Iterator[None]:
    """Route the text layers' attention through `_attend`, and on to the kind that they use now."""
    config = model.config.get_text_config()
    before = config._attn_implementation
    owner = [module for module in model.modules() if getattr(module, "config", None) is config]
    has_sdpa = any(getattr(module, "_supports_sdpa", False) for module in owner)
    kind = "sdpa" if has_sdpa and before != "eager" else "eager"
    # Without a mask function of the same name there is no mask, and no error: attention stops being causal.
    AttentionInterface.register(f"eigenhouse_{kind}", functools.partial(_attend, kind))
    AttentionMaskInterface.register(f"eigenhouse_{kind}", functools.partial(make_mask, kind))
    config._attn_implementation_internal = f"eigenhouse_{kind}"
    try:
        yield
    finally:
        config._attn_implementation_internal = before


def _attend(
    kind: str,
    module: Any,
    query: Tensor,
    key: Tensor,
    value: Any,
    attention_mask: Any = None,
    *rest: Any,
    **named: Any,
) -> Any:
    own = AttentionInterface()["sdpa"] if kind == "sdpa" else _own_eager(module.__class__)

    def attend(q: Tensor, k: Tensor, v: Tensor, mask: Tensor | None, keywords: dict[str, Any]) -> Any:
        def call(*tensors: Any) -> Any:
            return own(module, *tensors, *rest, **keywords)

        is_square = isinstance(mask, RowMask) or (kind == "eager" and mask is None)
        by_token = any(isinstance(other, Tensor) and other.ndim > 2 for other in (*rest, *keywords.values()))
        if is_square and not by_token and q.shape[2] == k.shape[2] > LONG_CONTEXT:
            return attend_in_blocks(call, q, k, v, mask)
        return call(q, k, v, mask)

    def apply(values: Tensor) -> Tensor:
        n = len(query) if isinstance(attention_mask, RowMask) else 1
        mask = _of_sequences(attention_mask, slice(n))
        mask = mask.float() if type(mask) is Tensor and mask.is_floating_point() else mask
        keywords = {name: _of_sequences(other, slice(n)) for name, other in named.items()}
        output: Tensor = attend(
            query[:n].float(), key[:n].float(), values.expand(n, -1, -1, -1), mask, keywords
        )[0]
        return output[:1].transpose(1, 2)

    if listener := _listener.get(None):
        is_causal = (
            getattr(module, "is_causal", True) if named.get("is_causal") is None else named["is_causal"]
        )
        listener(module, query, key, attention_mask, named, kind == "sdpa" and bool(is_causal), apply)
    return attend(query, key, value, attention_mask, named)


@functools.cache
def _own_eager(kind: type[Any]) -> Any:
    # Each model file has its own, with its own soft cap, sinks and precision.
    files = (inspect.getmodule(ancestor) for ancestor in kind.__mro__)
    return next(
        vars(file)["eager_attention_forward"] for file in files if hasattr(file, "eager_attention_forward")
    )
