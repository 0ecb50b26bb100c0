"""Scoring the few queries of each sequence that predict its needle."""

import numpy as np
import pyarrow as pa
import torch
from torch import Tensor

from eigenhouse.ingest.analyzers.interface import Observer, Result
from eigenhouse.ingest.basics.result import table_of
from eigenhouse.ingest.math.ratio import Ratio
from eigenhouse.ingest.models.running.batches import Batch
from eigenhouse.ingest.models.running.rebuilding import Sequence, require_rebuilt_exactly
from eigenhouse.ingest.models.running.tap import Attention
from eigenhouse.ingest.probes.needle import NEEDLE, SCORED, needle_depths, needle_starts
from eigenhouse.ingest.probes.tokens import Tokens
from eigenhouse.warehouse.storage.jobs import Finding

_RETRIEVED = 0.5  # the accuracy at which a needle counts as found, as in the view `retrieval_by_length`


class RetrievalObserver(Observer):
    """Checks each layer's rebuilt attention against the model's own at its first call."""

    def __init__(self, family: str, tokens: Tokens) -> None:
        self._family, self._tokens = family, tokens
        self._distances = tokens.lengths - NEEDLE - needle_starts(tokens.lengths)
        self._first_logit = int(tokens.lengths.min()) - SCORED - 1
        self._layers: dict[int, tuple[Ratio, int]] = {}  # with the query heads that share a key head
        self._losses, self._hits = np.zeros((2, len(tokens.ids)))

    def attention(self, layer: int, seen: Attention, batch: Batch) -> None:
        if layer not in self._layers:
            require_rebuilt_exactly(seen, layer, self._family)
            self._layers[layer] = Ratio(), seen.q.shape[1] // seen.k.shape[1]
        last = batch.ids.shape[1] - 1
        rows = torch.arange(last - SCORED, last, device=seen.q.device)
        for index, number in enumerate(batch.sequences):
            weights, wanted = Sequence(seen, index).weights(rows), rows + 1 - int(self._distances[number])
            given = weights.raw[:, rows - rows[0], wanted] / weights.total
            is_top = torch.where(given.isnan(), given, weights.raw.argmax(-1) == wanted)
            scores = torch.stack([given, is_top]).mean(-1).cpu().double().numpy()
            self._layers[layer][0].add(scores, np.ones_like(scores))

    def logits(self, start: int, logits: Tensor, batch: Batch) -> None:
        following = slice(start + 1, start + 1 + logits.shape[1])
        for rows, ids, number in zip(logits, batch.ids, batch.sequences, strict=True):
            at = np.flatnonzero(self._tokens.is_scored(number[None])[0, following])
            scored, wanted = rows[at].float(), torch.from_numpy(ids[following][at]).to(rows.device)
            self._losses[number] += float(torch.nn.functional.cross_entropy(scored, wanted, reduction="sum"))
            self._hits[number] += int((scored.argmax(-1) == wanted).sum())

    def results(self) -> list[Result]:
        accuracy = np.where(np.isfinite(self._losses), self._hits / SCORED, np.nan)
        needles = table_of(
            sequence=np.arange(len(accuracy)),
            distance=self._distances,
            loss=self._losses / SCORED,
            accuracy=accuracy,
            depth=needle_depths(len(accuracy)),
        )
        findings = list(self._tokens.findings)
        if np.isnan(accuracy).any():
            message = "The logits hold NaN or infinity, so the needle's scores are NULL."
            findings.append(Finding("non_finite", message))
        elif accuracy.max() < _RETRIEVED:
            message = (
                f"The model cannot retrieve in a context of {self._tokens.ids.shape[1]:,} tokens: it repeats "
                "less than half of every needle. So its heads are not ranked."
            )
            findings.append(Finding("no_retrieval", message))
        heads = pa.concat_tables(_heads(layer, *held) for layer, held in self._layers.items())
        return [Result({"head_retrieval": heads, "needle_scores": needles}, findings)]


def _heads(layer: int, scores: Ratio, group_size: int) -> pa.Table:
    (given, top), (given_se, top_se) = scores.mean_and_error()
    heads = np.arange(len(given))
    found = {"retrieval": given, "retrieval_top": top, "retrieval_se": given_se, "retrieval_top_se": top_se}
    return table_of(layer=layer, head=heads, kv_head=heads // group_size, **found)
