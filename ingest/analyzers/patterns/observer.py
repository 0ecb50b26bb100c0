"""Keeping one sequence's attention weights."""

from typing import Any

import numpy as np
import pyarrow as pa
import torch

from eigenhouse.ingest.analyzers.interface import Observer, Result
from eigenhouse.ingest.basics.result import table_of
from eigenhouse.ingest.models.running.batches import Batch
from eigenhouse.ingest.models.running.rebuilding import Sequence, require_rebuilt_exactly
from eigenhouse.ingest.models.running.tap import Attention
from eigenhouse.ingest.probes.identity import PATTERN_TOKENS
from eigenhouse.ingest.probes.tokens import Tokens

_NEGLIGIBLE = 1e-20  # a hidden key's weight is rebuilt as less than this, and not as 0


class PatternObserver(Observer):
    """Checks each layer's rebuilt attention against the model's own at its first call."""

    def __init__(self, family: str, tokens: Tokens, tokenizer: Any) -> None:
        self._family, self._tokens, self._tokenizer = family, tokens, tokenizer
        self._ids = tokens.ids[0, : min(tokens.lengths[0], PATTERN_TOKENS)]
        self._checked, self._layers = set[int](), list[pa.Table]()

    def attention(self, layer: int, seen: Attention, batch: Batch) -> None:
        if layer not in self._checked:
            require_rebuilt_exactly(seen, layer, self._family)
            self._checked.add(layer)
        if batch.sequences[0] != 0:
            return
        n_tokens, heads = len(self._ids), np.arange(seen.q.shape[1])[:, None]
        weights = Sequence(seen, 0).weights(torch.arange(n_tokens, device=seen.q.device))
        shares = (weights.raw[..., :n_tokens] / weights.total[..., None]).cpu().numpy().ravel()
        values = pa.array(np.where(shares < _NEGLIGIBLE, 0, shares), mask=np.isnan(shares))
        kv_heads = heads // (len(heads) // seen.k.shape[1])
        rows = table_of(layer=layer, head=heads, position=np.arange(n_tokens), kv_head=kv_heads)
        lists = pa.ListArray.from_arrays(np.arange(0, len(values) + 1, n_tokens), values)
        self._layers.append(rows.append_column("attention", lists))

    def results(self) -> list[Result]:
        ids = self._ids.tolist()
        tokens = {"position": range(len(ids)), "token_id": ids}
        if self._tokenizer is not None:
            tokens["token"] = [self._tokenizer.decode([token]).replace("\0", "\ufffd") for token in ids]
        rows = {"pattern_tokens": pa.table(tokens), "head_patterns": pa.concat_tables(self._layers)}
        return [Result(rows, self._tokens.findings)]
