"""Seeing queries and keys as the attention function receives them, with no change to the model's output."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any

from torch import Tensor
from transformers import AttentionInterface, AttentionMaskInterface

from eigenhouse.ingest.models.architectures.running import FUSED_PROJECTIONS

TABLES = "position_embeddings"  # the argument that brings an attention module its cosines and sines
_listener: ContextVar[Callable[[Any, Tensor, Tensor], None]] = ContextVar("listener")


class Stop(BaseException):
    """Ends a forward pass early. It is no error, so no `except Exception` may catch it."""


@dataclass(frozen=True, eq=False)
class Attention:
    """One call of an attention module."""

    module: Any
    q: Tensor  # (batch, heads, tokens, d)
    k: Tensor  # (batch, key/value heads, tokens, d)
    call: inspect.BoundArguments | None  # None if the module takes no rotary tables

    @property
    def tables(self) -> Any:
        """The rotary tables that the module was given, which it may not have used."""
        return None if self.call is None else self.call.arguments.get(TABLES)

    def with_tables(self, tables: tuple[Tensor, ...]) -> tuple[Tensor, Tensor]:
        """Return the queries and keys that the same input gives with other rotary tables."""
        assert self.call is not None
        call = inspect.BoundArguments(self.call.signature, self.call.arguments | {TABLES: tables})
        seen: list[Tensor] = []

        def keep(_: Any, q: Tensor, k: Tensor) -> None:
            seen.extend((q, k))
            raise Stop

        with _listening(keep), suppress(Stop):
            self.module.forward(*call.args, **call.kwargs)
        return seen[0], seen[1]


@contextmanager
def tapped(model: Any, receive: Callable[[Attention], None]) -> Iterator[None]:
    """Within the block, pass each attention call that this thread makes in `model` to `receive`."""
    calls: dict[Any, inspect.BoundArguments] = {}

    def remember(module: Any, given: Any, named: Any) -> None:
        calls[module] = _signature(module.__class__).bind(*given, **named)

    def listen(module: Any, q: Tensor, k: Tensor) -> None:
        receive(Attention(module, q, k, calls.get(module)))
        calls.clear()  # they hold the layer's input

    with ExitStack() as hooks, _listening(listen), _dispatching(model):
        for module in model.modules():
            if TABLES in _signature(module.__class__).parameters:
                hooks.enter_context(module.register_forward_pre_hook(remember, with_kwargs=True))
            if fused := FUSED_PROJECTIONS.get(type(module).__name__):
                hook = functools.partial(_split_output, module, fused[1])
                hooks.enter_context(getattr(module, fused[0]).register_forward_hook(hook))
        yield


@functools.cache
def _signature(kind: type[Any]) -> inspect.Signature:
    return inspect.signature(functools.partial(kind.forward, None))


def _split_output(module: Any, split: Any, _child: Any, _inputs: Any, output: Tensor) -> None:
    _listener.get()(module, *split(module, output))


@contextmanager
def _listening(listener: Callable[[Any, Tensor, Tensor], None]) -> Iterator[None]:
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
    AttentionMaskInterface.register(f"eigenhouse_{kind}", AttentionMaskInterface()[kind])
    config._attn_implementation_internal = f"eigenhouse_{kind}"
    try:
        yield
    finally:
        config._attn_implementation_internal = before


def _attend(kind: str, module: Any, query: Tensor, key: Tensor, *given: Any, **named: Any) -> Any:
    if listener := _listener.get(None):
        listener(module, query, key)
    attend = AttentionInterface()["sdpa"] if kind == "sdpa" else _own_eager(module.__class__)
    return attend(module, query, key, *given, **named)


@functools.cache
def _own_eager(kind: type[Any]) -> Any:
    # Each model file has its own, with its own soft cap, sinks and precision.
    files = (inspect.getmodule(ancestor) for ancestor in kind.__mro__)
    return next(
        vars(file)["eager_attention_forward"] for file in files if hasattr(file, "eager_attention_forward")
    )
