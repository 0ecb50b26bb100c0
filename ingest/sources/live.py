"""A model or state dict that is already in memory."""

from __future__ import annotations

import functools
from dataclasses import dataclass
from typing import Any

from eigenhouse.ingest.models.running.live import unwrap
from eigenhouse.warehouse.jobs import fingerprint


@dataclass(frozen=True, eq=False)
class LiveModel:
    """A `torch.nn.Module` or state dict, with the tokenizer that a text probe needs. It is a `Source`."""

    model: Any
    tokenizer: Any = None
    n_heads: int | None = None
    revision = None

    @property
    def name(self) -> str:
        return type(unwrap(self.model)).__name__

    @property
    def origin(self) -> str:
        return "memory"

    @property
    def runnable(self) -> bool:
        return hasattr(unwrap(self.model), "set_attn_implementation")

    def stamp(self) -> str:
        return self._digest

    def digest(self) -> str:
        return self._digest

    @functools.cached_property
    def _digest(self) -> str:
        from eigenhouse.ingest.models.weights import open_weights

        weights_hash = open_weights(self.model, n_heads=self.n_heads).facts.weights_hash
        config = unwrap(self.model).config.to_json_string() if self.runnable else None
        vocabulary = None if self.tokenizer is None else self.tokenizer.get_vocab()
        return fingerprint(weights_hash, config, vocabulary)

    def fetch(self, *, weights: bool, tokenizer: bool) -> LiveModel:
        return self
