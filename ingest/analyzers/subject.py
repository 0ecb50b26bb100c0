"""The checkpoint that analyzers look at. Each part loads on first use, and once for all of them."""

from __future__ import annotations

import functools
from pathlib import Path
from typing import TYPE_CHECKING, Any

from eigenhouse.ingest.options import Options
from eigenhouse.ingest.sources.base import Source
from eigenhouse.ingest.sources.live import LiveModel

if TYPE_CHECKING:
    from eigenhouse.ingest.models.weights import Weights
    from eigenhouse.ingest.probes.tokens import Tokens


class Subject:
    """One checkpoint, with the options that it is measured under."""

    def __init__(self, source: Source, options: Options) -> None:
        self._source = source
        self.options = options

    @functools.cached_property
    def weights(self) -> Weights:
        """The weights, read a tensor at a time without building the model."""
        from eigenhouse.ingest.models.weights import open_weights

        held = self._fetch() if self.options.random_init is None else self.model
        return open_weights(held.model if isinstance(held, LiveModel) else held, n_heads=self.options.n_heads)

    @functools.cached_property
    def model(self) -> Any:
        """The transformers model. A live one is the caller's own: leave it as you found it."""
        from eigenhouse.ingest.models.running.loading import load_model

        return load_model(self._fetch(), self.options)

    @functools.cached_property
    def tokens(self) -> Tokens:
        """The probe, tokenized and checked against the model's vocabulary and position table."""
        from eigenhouse.ingest.probes.tokens import load_tokens

        return load_tokens(self._fetch(weights=False, tokenizer=self.options.token_ids is None), self.options)

    def check_memory(self) -> None:
        """Refuse a model that will not fit, from its config alone and so before its weights are fetched."""
        from eigenhouse.ingest.models.running.loading import check_memory

        check_memory(self._fetch(weights=False), self.options)

    def _fetch(self, *, weights: bool = True, tokenizer: bool = False) -> Path | LiveModel:
        return self._source.fetch(weights=weights and self.options.random_init is None, tokenizer=tokenizer)
