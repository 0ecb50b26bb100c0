"""A model or state dict that is already in memory."""

from __future__ import annotations

import functools
import json
import pickle
import uuid
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

from eigenhouse.ingest.basics.options import ModelOptions
from eigenhouse.ingest.models.running.borrowing import forward_hooks
from eigenhouse.warehouse.basics.errors import EigenhouseError
from eigenhouse.warehouse.storage.jobs import fingerprint


def unwrap(model: Any) -> Any:
    """Return the model inside any `torch.compile`, DDP or `DataParallel` wrappers."""
    if is_a(model, "OptimizedModule"):
        return unwrap(model._orig_mod)
    return unwrap(model.module) if is_a(model, "DistributedDataParallel", "DataParallel") else model


def is_a(value: Any, *class_names: str) -> bool:
    """Return whether a value is of a class of one of these names, whose library need not be installed."""
    return any(kind.__name__ in class_names for kind in type(value).__mro__)


def is_bridge(model: Any) -> bool:
    """Return whether a model is TransformerLens's bridge, which answers for the model inside it."""
    return is_a(model, "TransformerBridge")


@dataclass(frozen=True, eq=False)
class LiveModel:
    """A `torch.nn.Module` or state dict, with the tokenizer that a text probe needs. It is a `Source`."""

    model: Any
    tokenizer: Any = None
    options: ModelOptions | None = None
    origin = "memory"
    revision = None
    may_take_no_tokens = True

    @property
    def name(self) -> str:
        return type(unwrap(self.model)).__name__

    @property
    def runnable(self) -> bool:
        model = unwrap(self.model)
        return hasattr(model, "set_attn_implementation") and not is_bridge(model)

    @property
    def is_own(self) -> bool:
        """Whether it is a module that transformers did not make."""
        return callable(self.model) and not self.runnable

    @property
    def text_reader(self) -> Any:
        """The tokenizer that was given, or else the one that a bridge carries."""
        carries = self.tokenizer is None and is_bridge(self.model)
        return self.model.tokenizer if carries else self.tokenizer

    @functools.cached_property
    def to_run(self) -> Any:
        """The transformers model, or a stand-in for any other module."""
        from eigenhouse.ingest.models.running.own import OwnModel

        return OwnModel(unwrap(self.model)) if self.is_own else _under_peft(unwrap(self.model))

    @functools.cached_property
    def behaviour(self) -> str:
        """A fingerprint of the settings, other than the weights, that decide what a forward pass computes."""
        import torch

        if not isinstance(self.model, torch.nn.Module):
            return ""
        parts, shared = list(unwrap(self.model).modules()), torch.nn.modules.module
        hooks = [shared._global_forward_hooks, shared._global_forward_pre_hooks, *forward_hooks(self.model)]
        if any(hooks) or any("forward" in vars(part) for part in parts):
            # There is no telling what a hook or a replaced `forward` will do, so every run counts as new.
            return uuid.uuid4().hex
        # The modules' attributes hold such things as a window, an adapter that is switched off, a list of
        # silenced heads, or rotary frequencies.
        held = [(type(part).__name__, name, value) for part in parts for name, value in vars(part).items()]
        plain = [
            (kind, name, value)
            for kind, name, value in held
            if name != "training" and (isinstance(value, str) or _is_numbers(value))
        ]
        tensors = [
            *(buffer for part in parts for buffer in part._buffers.values()),
            *(v for *_, v in held if type(v) is torch.Tensor and v.layout == torch.strided and not v.is_meta),
        ]
        return fingerprint(repr(plain), _hash_of_bytes(tensors), _way_of_reading(self.text_reader))

    def config(self) -> Mapping[str, Any]:
        return dict(unwrap(self.model).config.to_dict())

    def stamp(self) -> str:
        return self._digest

    def digest(self) -> str:
        return self._digest

    @functools.cached_property
    def _digest(self) -> str:
        from eigenhouse.ingest.models.weights import open_as_asked
        from eigenhouse.ingest.models.weights.errors import Unsupported

        try:
            weights_hash = open_as_asked(self.model, self.options or ModelOptions()).facts.weights_hash
        except Unsupported:
            if not self.runnable:
                raise
            weights_hash = _hash_of_bytes(self.model.state_dict().values())
        config = unwrap(self.model).config.to_json_string() if self.runnable else None
        vocabulary = None if self.tokenizer is None else self.tokenizer.get_vocab()
        return fingerprint(weights_hash, config, vocabulary)

    def fetch(self, *, weights: bool, tokenizer: bool) -> LiveModel:
        return self


def _under_peft(model: Any) -> Any:
    """Return the transformers model that PEFT has put its layers in, whose body and head run apart."""
    if not is_a(model, "PeftModel", "PeftMixedModel"):
        return model
    for config in model.peft_config.values():
        if getattr(config, "alora_invocation_tokens", None) or config.peft_type in ("XLORA", "POLY"):
            raise EigenhouseError(
                "This PEFT model chooses its adapters anew for each input, so it cannot be run on a probe. "
                "Measure its base model instead."
            )
    return model.get_base_model() if hasattr(type(model), "get_base_model") else model.base_model.model


def _way_of_reading(tokenizer: Any) -> Any:
    """Return what decides a text's tokens beside the vocabulary, such as merges and special tokens."""
    backend = getattr(tokenizer, "backend_tokenizer", None)
    rules = {} if backend is None else json.loads(backend.to_str())
    # A trainer changes these two with each call, and a probe uses neither.
    kept = {name: rule for name, rule in rules.items() if name not in ("padding", "truncation")}
    return kept, getattr(tokenizer, "chat_template", None), getattr(tokenizer, "add_bos_token", None)


def _is_numbers(value: Any, depth: int = 3) -> bool:
    """Return whether a value is a number, or plain containers of numbers."""
    if depth and type(value) in (list, tuple, set, dict):
        items = value.values() if type(value) is dict else value
        return bool(items) and all(_is_numbers(item, depth - 1) for item in items)
    return isinstance(value, int | float)


def _hash_of_bytes(values: Iterable[Any]) -> str:
    import torch
    import xxhash

    total = xxhash.xxh3_128()
    for value in values:
        if torch.is_tensor(value):
            value = value.detach().cpu().contiguous().reshape(-1).view(torch.uint8).numpy()
        total.update(pickle.dumps(value))
    return total.hexdigest()
