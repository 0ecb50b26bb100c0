"""Running a model that is not transformers': one that calls torch's attention, or a TransformerLens one."""

from __future__ import annotations

import functools
import inspect
import itertools
from collections.abc import Iterable, Iterator, Mapping
from contextlib import AbstractContextManager, ExitStack, contextmanager
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from eigenhouse.ingest.basics.library_calls import explained
from eigenhouse.ingest.models.architectures.running import layer_list
from eigenhouse.ingest.models.live import is_a, is_bridge
from eigenhouse.ingest.models.running.borrowing import borrowed
from eigenhouse.ingest.models.running.drivers import Driver, looks_ahead
from eigenhouse.ingest.models.running.kernels import Intercepting, attend
from eigenhouse.ingest.models.running.masks import visible_in
from eigenhouse.ingest.models.running.observer import Inapplicable
from eigenhouse.ingest.models.running.tap import Attention, Receive
from eigenhouse.warehouse.basics.errors import EigenhouseError

_TRIAL = [1, 0, 1]
_SDPA_ARGUMENTS = ("query", "key", "value", "attn_mask", "dropout_p", "is_causal", "scale")
_PRODUCTS = (torch.matmul, Tensor.matmul, Tensor.__matmul__)
_REMEDY = 'It must take token ids of sequences x tokens. Pass only="weights" for its weights alone.'


@dataclass(frozen=True)
class OwnConfig:
    """What a trial run showed, under the names of a transformers config."""

    model_type: str
    num_hidden_layers: int
    vocab_size: int
    layer_types: tuple[str, ...]

    def get_text_config(self) -> OwnConfig:
        return self


class OwnModel(torch.nn.Module):
    """Somebody's own `module`, with what a run on three tokens showed of it."""

    def __init__(self, module: Any) -> None:
        super().__init__()
        self.module, self.is_bridge = module, is_bridge(module)
        self.inner = module.original_model if self.is_bridge else None  # the bridge does not list it
        name, calls, sizes = type(module).__name__, list[Attention](), list[int]()
        events: list[Any] = []  # each module as it is called, and None for each attention call

        def note_call(seen: Attention) -> None:
            calls.append(seen)
            events.append(None)

        def embed(looked_up: Tensor, table: Tensor, *rest: Any, **named: Any) -> Tensor:
            if looked_up.flatten().tolist() == _TRIAL:
                sizes.append(len(table))
            return functional.embedding(looked_up, table, *rest, **named)

        with explained(f"Cannot run this {name}", _REMEDY), borrowed(self), ExitStack() as hooks:
            first = next(self.parameters())
            for part in module.modules():
                if not isinstance(part, torch.jit.ScriptModule):  # which takes no hooks
                    hooks.enter_context(part.register_forward_pre_hook(lambda part, _: events.append(part)))
            with Intercepting({functional.embedding: embed}), self.tapped(note_call):
                module(torch.tensor([_TRIAL], device=first.device))
        if not calls or not sizes or any(call.q.ndim != 4 for call in calls):
            wanted = "show its attention scores" if self.is_bridge else "call scaled_dot_product_attention"
            raise EigenhouseError(
                f"This {name} cannot be run: it does not embed token ids and {wanted} on sequences x heads x "
                'tokens x width. Pass only="weights", or save its vectors yourself for `ingest captures`.'
            )
        self.dtype, self.device = first.dtype, first.device
        layer_types = _layer_types([module.blocks] if self.is_bridge else module.modules(), events)
        self.config = OwnConfig(name, len(layer_types), sizes[0], layer_types)
        self.key_copies = min(_copies(call.k) for call in calls)
        self.value_copies = min(_copies(call.v) for call in calls)

    def tapped(self, receive: Receive) -> AbstractContextManager[Any]:
        if self.is_bridge:
            return _tapped_bridge(self.module, receive)
        return Intercepting({functional.scaled_dot_product_attention: functools.partial(_attend, receive)})


class OwnDriver(Driver):
    """Drives an `OwnModel`, whose head cannot be run apart."""

    wants_logits = has_head = False

    @property
    def device(self) -> torch.device:
        return torch.device(self.model.device)

    def layers(self) -> list[Any]:
        module = self.model.module
        return list(module.blocks) if self.model.is_bridge else layer_list(module, self.config)[1]

    def tapped(self, receive: Receive) -> Any:
        # Many models repeat each key/value head for its queries before they attend.
        keys, values = self.model.key_copies, self.model.value_copies
        return self.model.tapped(lambda one: receive(replace(one, k=one.k[:, ::keys], v=one.v[:, ::values])))

    def run(self, ids: Tensor) -> Any:
        # Without targets, nanoGPT gives the logits of the last token alone.
        module = self.model.module
        needs_targets = self.wants_logits and "targets" in inspect.signature(module.forward).parameters
        output = module(ids, **{"targets": ids} if needs_targets else {})
        output = output.get("logits") if isinstance(output, Mapping) else getattr(output, "logits", output)
        return output if isinstance(output, tuple | list) else (output,)

    def _check_head(self, ids: Tensor) -> None:
        self.wants_logits = True
        logits, name = self.run(ids)[0], f"This {self.config.model_type}"
        if getattr(logits, "shape", None) != (*ids.shape, self.config.vocab_size):
            raise Inapplicable(f"{name} does not return logits for each token, so it has no next-token loss.")
        if looks_ahead(logits):
            raise Inapplicable(f"{name} is bidirectional, so it has no next-token loss.")

    def logits(self, ids: Tensor, output: Any, first: int = 0) -> Iterator[tuple[int, Tensor]]:
        yield first, output[0][:, first:]

    def logits_of(self, states: Tensor, output: Any) -> Tensor:
        return states


def driver_of(model: Any) -> Driver:
    """Return the driver for any model that can be run."""
    return OwnDriver(model) if isinstance(model, OwnModel) else Driver(model)


def _layer_types(modules: Iterable[Any], events: list[Any]) -> tuple[str, ...]:
    """Return whether each layer attends, by which member of a list of layers began last before each call.

    Where no list accounts for the calls, each call counts as a layer.
    """
    found = [(0, ("attention",) * events.count(None))]
    for members in (list(module.children()) for module in modules if _could_list_layers(module)):
        order = [event for event in events if event is None or event in members]
        attending = [before for before, event in itertools.pairwise([None, *order]) if event is None]
        if None not in attending and [event for event in order if event is not None] == members:
            size = sum(parameter.numel() for member in members for parameter in member.parameters())
            found.append((size, tuple("attention" if one in attending else "mlp" for one in members)))
    return max(found, key=lambda entry: entry[0])[1]


def _could_list_layers(module: Any) -> bool:
    """Return whether a module is a list with no embedding, norm or output head beside its layers."""
    if not isinstance(module, nn.ModuleList | nn.ModuleDict | nn.Sequential):
        return False
    members = list(module.children())
    is_uniform = len(set(map(type, members))) == 1
    embeds = any(isinstance(part, nn.Embedding) for part in module.modules())
    return is_uniform or (not embeds and all(list(member.children()) for member in members))


def _copies(k: Tensor) -> int:
    """Return how many times in a row each head is repeated."""
    counts = (n for n in range(k.shape[1], 1, -1) if k.shape[1] % n == 0 and k.any())
    return next((n for n in counts if torch.equal(k, k[:, ::n].repeat_interleave(n, 1))), 1)


def _attend(receive: Receive, *given: Any, **named: Any) -> Tensor:
    call = dict(zip(_SDPA_ARGUMENTS, given, strict=False)) | named
    q, k, mask, causal = call["query"], call["key"], call.get("attn_mask"), bool(call.get("is_causal"))
    if is_a(mask, "CausalBias"):  # its values mean nothing
        mask, causal = None, True
    if mask is not None:
        mask = mask[(None,) * (4 - mask.ndim)]
        if causal:
            later = torch.ones(q.shape[-2], k.shape[-2], dtype=torch.bool, device=q.device).triu(1)
            mask = mask.masked_fill(later, False if mask.dtype == torch.bool else -torch.inf)
    output = functools.cache(lambda: attend(*given, **named))
    z = receive(Attention(None, q, k, call["value"], output, mask, {"scaling": call.get("scale")}, causal))
    return output() if z is None else z


@contextmanager
def _tapped_bridge(bridge: Any, receive: Receive) -> Iterator[None]:
    """Not every bridge has a hook for rotated vectors, so they are taken as the factors of its products."""
    held: dict[str, Any] = {}

    def multiply(left: Tensor, right: Tensor, **named: Any) -> Tensor:
        product, held["factors"] = torch.matmul(left, right, **named), (left, right)
        if "pattern" in held:  # the product after the pattern's hook mixes the values
            z = receive(_of_bridge(right, product, *held.pop("pattern")))
            return product if z is None else z
        return product

    def note_scores(_point: Any, _given: Any, scores: Tensor) -> None:
        q, k = held.pop("factors", (scores[0], scores[0]))
        if q.ndim == k.ndim == 4 and (*q.shape[:3], k.shape[3]) == scores.shape:
            held["scores"] = q, k.mT, scores

    def note_pattern(attention: Any, _point: Any, _given: Any, pattern: Tensor) -> None:
        if "scores" in held:
            held["pattern"] = attention.original_component, *held.pop("scores"), pattern

    with ExitStack() as hooks, Intercepting(dict.fromkeys(_PRODUCTS, multiply)):
        for attention in (block.attn for block in bridge.blocks if hasattr(block, "attn")):
            hooks.enter_context(attention.hook_attn_scores.register_forward_hook(note_scores))
            hook = functools.partial(note_pattern, attention)
            hooks.enter_context(attention.hook_pattern.register_forward_hook(hook))
        yield


def _of_bridge(
    v: Tensor, z: Tensor, original: Any, q: Tensor, k: Tensor, scores: Tensor, pattern: Tensor
) -> Attention:
    scale = getattr(original, "scaling", None) or q.shape[-1] ** -0.5
    # Whatever else is in the scores, such as a window, a cap or a user's hook, goes in as an additive mask.
    rest = (scores.float() - q.float() @ k.float().mT * scale).masked_fill(~visible_in(scores), -torch.inf)

    def apply(values: Tensor) -> Tensor:
        return pattern[:1].float() @ values.repeat_interleave(q.shape[1] // values.shape[1], 1)

    given = {"scaling": scale, "sinks": getattr(original, "sinks", None)}
    is_exact = pattern.dtype == torch.float32
    return Attention(None, q, k, v, lambda: z, rest, given, apply=apply if is_exact else None)
