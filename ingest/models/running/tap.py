"""Seeing queries and keys as the attention function receives them, with no change to the model's output."""

from __future__ import annotations

import copy
import functools
import inspect
from collections.abc import Callable, Iterator, Mapping, MutableMapping
from contextlib import ExitStack, contextmanager, suppress
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any

from torch import Tensor
from transformers import AttentionInterface, AttentionMaskInterface

from eigenhouse.ingest.models.architectures.running import FUSED_PROJECTIONS
from eigenhouse.ingest.models.running.borrowing import restoring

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
        assert self.call is not None
        call = inspect.BoundArguments(self.call.signature, _copied(self.call.arguments) | {TABLES: tables})
        seen: list[Tensor] = []

        def keep(_: Any, q: Tensor, k: Tensor, *__: Any) -> None:
            seen.extend((q, k))
            raise Stop

        with _listening(keep), restoring(self.module), suppress(Stop):
            self.module.forward(*call.args, **call.kwargs)
        return seen[0], seen[1]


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
    AttentionMaskInterface.register(f"eigenhouse_{kind}", AttentionMaskInterface()[kind])
    config._attn_implementation_internal = f"eigenhouse_{kind}"
    try:
        yield
    finally:
        config._attn_implementation_internal = before


def _attend(kind: str, module: Any, query: Tensor, key: Tensor, *given: Any, **named: Any) -> Any:
    if listener := _listener.get(None):
        listener(module, query, key, given[1] if len(given) > 1 else named.get("attention_mask"), named)
    attend = AttentionInterface()["sdpa"] if kind == "sdpa" else _own_eager(module.__class__)
    return attend(module, query, key, *given, **named)


@functools.cache
def _own_eager(kind: type[Any]) -> Any:
    # Each model file has its own, with its own soft cap, sinks and precision.
    files = (inspect.getmodule(ancestor) for ancestor in kind.__mro__)
    return next(
        vars(file)["eager_attention_forward"] for file in files if hasattr(file, "eager_attention_forward")
    )
