"""Summing the loss of each block of logits."""

import numpy as np
import torch
from torch import Tensor

from eigenhouse.ingest.analyzers.interface import Observer, Result
from eigenhouse.ingest.basics.result import table_of
from eigenhouse.ingest.models.running.batches import Batch
from eigenhouse.ingest.probes.tokens import Tokens
from eigenhouse.warehouse.storage.jobs import Finding

_N_BUCKETS = 10


class LossObserver(Observer):
    """Buckets are tenths of the probe's longest sequence, so each stands for the same positions in all."""

    def __init__(self, tokens: Tokens) -> None:
        self._tokens = tokens
        self._sums, self._counts = np.zeros(_N_BUCKETS), np.zeros(_N_BUCKETS, np.int64)

    def logits(self, start: int, logits: Tensor, batch: Batch) -> None:
        targets = torch.from_numpy(batch.ids[:, start + 1 : start + 1 + logits.shape[1]]).to(logits.device)
        positions = start + 1 + np.arange(targets.shape[1])
        buckets = _N_BUCKETS * positions // self._tokens.ids.shape[1]
        is_scored = self._tokens.is_scored(batch.sequences)[:, positions]
        for rows, wanted, kept in zip(logits, targets, is_scored, strict=True):
            losses = torch.nn.functional.cross_entropy(rows[: len(wanted)].float(), wanted, reduction="none")
            self._sums += np.bincount(buckets[kept], losses.cpu().numpy()[kept], _N_BUCKETS)
            self._counts += np.bincount(buckets[kept], minlength=_N_BUCKETS)

    def results(self) -> list[Result]:
        used, findings = np.flatnonzero(self._counts), list(self._tokens.findings)
        loss = self._sums[used] / self._counts[used]
        if not np.isfinite(loss).all():
            findings.append(Finding("non_finite", "The logits hold NaN or infinity, so the loss is NULL."))
        return [
            Result({"probe_loss": table_of(bucket=used, n_tokens=self._counts[used], loss=loss)}, findings)
        ]
