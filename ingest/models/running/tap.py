"""Seeing what a transformers model's attention function receives and returns, and replacing its output."""

from __future__ import annotations

import copy
import functools
import inspect
import re
from collections.abc import Callable, Iterator, Mapping, MutableMapping
from contextlib import ExitStack, contextmanager, suppress
from contextvars import ContextVar
from dataclasses import dataclass, field, replace
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional
from transformers import AttentionInterface, AttentionMaskInterface

from eigenhouse.ingest.models.architectures.running import is_bloom_attention, split_bloom
from eigenhouse.ingest.models.running.borrowing import one_pass_at_a_time, restoring
from eigenhouse.ingest.models.running.kernels import linear_memory
from eigenhouse.ingest.models.running.masks import LONG_CONTEXT, RowMask, attend_in_blocks, make_mask
from eigenhouse.warehouse.basics.errors import EigenhouseError

TABLES = "position_embeddings"  # the argument that brings an attention module its cosines and sines
_BY_SEQUENCE = ("q", "k", "v", "mask", "windows", "edited_k")
_EAGER = "eager_attention_forward"
# A function that is called with each attention call. If it returns a tensor, that replaces the call's `z`.
Receive = Callable[["Attention"], Tensor | None]
_listener: ContextVar[Receive] = ContextVar("listener")


class Stop(BaseException):
    """Ends a forward pass early. It is no error, so no `except Exception` may catch it."""


@dataclass(frozen=True, eq=False)
class Attention:
    """One call of an attention module."""

    module: Any
    q: Tensor  # (batch, heads, tokens, d)
    k: Tensor  # (batch, key/value heads, tokens, d)
    v: Tensor  # (batch, key/value heads, tokens, width of a value)
    output: Callable[[], Tensor]  # computes `z`, once; the model then goes on with the same tensor
    mask: Tensor | None = None  # as the attention function gets it; None may stand for a causal one
    given: Mapping[str, Any] = field(default_factory=dict)  # that function's keywords, such as `softcap`
    causal: bool = False  # whether a `mask` of None stands for a causal one
    # Runs the model's own attention in float32 on other values, which have the shape of `k`, and returns
    # (1, heads, tokens, d) for the first sequence alone. A rebuilt attention is checked against it.
    apply: Callable[[Tensor], Tensor] | None = None
    call: inspect.BoundArguments | None = None  # None if the module takes no rotary tables
    # An edit changes `z`, and perhaps how the heads attend. `q`, `k` and `mask` stay as the model made them.
    unedited: Attention | None = None  # the whole call without its edits, if it has any
    windows: Tensor | None = None  # (batch or 1, heads, 1, 1): how many of the last tokens each head sees
    edited_k: Tensor | None = None  # (batch, heads, tokens, d): the keys that each query head sees
    _part_of: tuple[Attention, slice] | None = None
    _replays: list[Any] = field(default_factory=list)

    @property
    def z(self) -> Tensor:
        """Each head's output before the output projection, as (batch, heads, tokens, width of a value)."""
        return self.output()

    def part(self, sequences: slice) -> Attention:
        """Return the call as it was for some of its sequences."""
        return replace(
            self,
            **{name: _of_sequences(getattr(self, name), sequences) for name in _BY_SEQUENCE},
            output=lambda: self.z[sequences],
            given={name: _of_sequences(value, sequences) for name, value in self.given.items()},
            apply=None if sequences.start else self.apply,
            _part_of=(self, sequences),
        )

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

        def keep(again: Attention) -> None:
            seen.extend((again.q, again.k))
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
def tapped(model: Any, receive: Receive) -> Iterator[None]:
    """Within the block, pass each attention call that this thread makes in `model` to `receive`."""
    calls: dict[Any, inspect.BoundArguments] = {}
    own_modules, replaced = set(model.modules()), list[Tensor]()

    def remember(module: Any, given: Any, named: Any) -> None:
        calls[module] = _signature(module.__class__).bind(*given, **named)

    def listen(seen: Attention) -> Tensor | None:
        if seen.module not in own_modules:  # an observer may run another model
            return None
        z = receive(replace(seen, call=calls.get(seen.module)))
        calls.clear()  # they hold the layer's input
        return z

    def split_output(module: Any, _child: Any, _inputs: Any, output: Tensor) -> None:
        q, k, v, mask, given = split_bloom(module, output, calls.pop(module).arguments)

        def attend() -> Tensor:
            bias = (given["position_bias"] + mask).to(q.dtype)
            return functional.scaled_dot_product_attention(q, k, v, bias, scale=given["scaling"])

        if (z := listen(Attention(module, q, k, v, functools.cache(attend), mask, given))) is not None:
            if getattr(module, "slow_but_exact", False) and getattr(module, "pretraining_tp", 1) > 1:
                raise EigenhouseError(
                    "With slow_but_exact, a bloom model's heads cannot be edited. Unset it in the config."
                )
            replaced.append(z.transpose(1, 2).flatten(2))

    def replace_input(_projection: Any, _given: Any) -> Tensor | None:
        return replaced.pop() if replaced else None

    with one_pass_at_a_time, ExitStack() as hooks, _listening(listen), _dispatching(model):
        for module in model.modules():
            if is_bloom_attention(module) or TABLES in _signature(module.__class__).parameters:
                hooks.enter_context(module.register_forward_pre_hook(remember, with_kwargs=True))
            if is_bloom_attention(module):
                hook = functools.partial(split_output, module)
                hooks.enter_context(module.query_key_value.register_forward_hook(hook))
                hooks.enter_context(module.dense.register_forward_pre_hook(replace_input))
        yield


@functools.cache
def _signature(kind: type[Any]) -> inspect.Signature:
    return inspect.signature(functools.partial(kind.forward, None))


@contextmanager
def _listening(listener: Receive) -> Iterator[None]:
    token = _listener.set(listener)
    try:
        yield
    finally:
        _listener.reset(token)


@contextmanager
def _dispatching(model: Any) -> Iterator[None]:
    """Wrap the model's attention function in `_attend`, and its mask function in `_mask`.

    The wrappers go by the function's own name, since some models compute something else under another name.
    """
    config, masks = model.config.get_text_config(), AttentionMaskInterface._global_mapping
    kind = _kind_to_run(model, config)
    if kind == "eager":  # each model file has its own, with its own soft cap, sinks and precision
        classes = {base for module in model.modules() for base in type(module).__mro__}
        files = [vars(file) for file in {inspect.getmodule(base) for base in classes} if file]
        places = [(file, _EAGER) for file in files if _EAGER in file]
    else:
        places = [(AttentionInterface._global_mapping, kind)]
    changes = [(held, name, functools.partial(_attend, kind, held[name])) for held, name in places]
    if kind in ("sdpa", "eager"):
        changes.append((masks, kind, functools.partial(_mask, masks[kind], masks["sdpa"])))
    with ExitStack() as undo:
        for held, name, value in [*changes, (vars(config), "_attn_implementation_internal", kind)]:
            undo.callback(held.__setitem__, name, held[name])
            held[name] = value
        yield


def _kind_to_run(model: Any, config: Any) -> str:
    """Return the name of the model's attention function, or of its equal if that one cannot be watched."""
    kind: str = config._attn_implementation or "eager"
    has_opaque_masks = re.search("flash|flex|paged|/", kind)  # fused kernels, perhaps from the Hub
    bypasses_function = kind == "eager" and getattr(config, "reorder_and_upcast_attn", False)  # as in GPT-2
    if not (has_opaque_masks or bypasses_function):
        return kind
    owners = [module for module in model.modules() if getattr(module, "config", None) is config]
    has_sdpa = any(getattr(module, "_supports_sdpa", False) for module in owners)
    return "sdpa" if has_sdpa and not getattr(config, "attn_logit_softcapping", None) else "eager"


def _mask(own: Any, for_sdpa: Any, *given: Any, **named: Any) -> Any:
    return make_mask(own, for_sdpa, **named) if _listener.get(None) and not given else own(*given, **named)


def _attend(
    kind: str,
    own: Callable[..., Any],
    module: Any,
    query: Tensor,
    key: Tensor,
    value: Any,
    attention_mask: Any = None,
    *rest: Any,
    **named: Any,
) -> Any:
    if (listener := _listener.get(None)) is None:  # another thread's model
        return own(module, query, key, value, attention_mask, *rest, **named)

    def attend(q: Tensor, k: Tensor, v: Tensor, mask: Tensor | None, keywords: dict[str, Any]) -> Any:
        def call(*tensors: Any) -> Any:
            with linear_memory(q):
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

    answer = functools.cache(lambda: attend(query, key, value, attention_mask, named))
    is_causal = getattr(module, "is_causal", True) if named.get("is_causal") is None else named["is_causal"]
    shown = query, key, value, lambda: answer()[0].transpose(1, 2), attention_mask, named
    z = listener(Attention(module, *shown, causal=kind != "eager" and bool(is_causal), apply=apply))
    return answer() if z is None else (z.transpose(1, 2).contiguous(), *answer()[1:])
