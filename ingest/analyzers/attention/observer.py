"""Keeping running sums of each layer's scores, and turning them into rows."""

from typing import Any

import numpy as np
import pyarrow as pa

from eigenhouse.ingest.analyzers.attention.scores import N_BUCKETS, Plan, agreements, n_bins, sum_scores
from eigenhouse.ingest.analyzers.interface import Observer, Result
from eigenhouse.ingest.basics.result import table_of
from eigenhouse.ingest.math.ratio import Ratio
from eigenhouse.ingest.models.running.batches import Batch
from eigenhouse.ingest.models.running.rebuilding import Sequence, require_rebuilt_exactly
from eigenhouse.ingest.models.running.tap import Attention
from eigenhouse.ingest.probes.tokens import Tokens
from eigenhouse.warehouse.storage.jobs import Finding
from eigenhouse.warehouse.tables.forward import ATTENTION_MEANS


class _Totals:
    """One layer's sums over sequences."""

    def __init__(self, n_heads: int, length: int) -> None:
        self._scores, self._taus, self._mean_taus = Ratio(), Ratio(), Ratio()
        self._by_distance, self._n_rows = np.zeros((n_heads, n_bins(length))), 0
        self._extremes = np.full((2, n_heads), -np.inf)
        self.broken = np.zeros(n_heads, bool)

    def add(self, sequence: Sequence, plan: Plan) -> None:
        sums, taus = sum_scores(sequence, plan), agreements(sequence, plan)[1:]
        self._scores.add(sums.scores, sums.counts)
        self._by_distance[:, : sums.by_distance.shape[1]] += sums.by_distance
        self._n_rows += len(plan.rows)
        self._extremes = np.maximum(self._extremes, sums.extremes)
        self.broken |= ~np.isfinite(sums.scores).all(axis=0)
        taus, is_defined = np.nan_to_num(taus), ~np.isnan(taus)
        self._taus.add(taus, is_defined.astype(float))
        self._mean_taus.add(taus.sum(0), is_defined.sum(0))

    def tables(self, layer: int) -> dict[str, pa.Table]:
        (means, errors), heads = self._scores.mean_and_error(), np.arange(len(self.broken))
        scores = dict(zip(ATTENTION_MEANS, means, strict=True))
        scores |= dict(zip(("max_logit", "logit_spread"), self._extremes, strict=True))
        scores |= {f"{name}_se": values for name, values in zip(ATTENTION_MEANS, errors, strict=True)}
        edges = 2 ** np.arange(self._by_distance.shape[1])
        mass = (self._by_distance / self._n_rows).round(15)
        found = (*self._taus.mean_and_error(), self._mean_taus.mean_and_error()[1][None])
        tau, error, mean_error = (np.where(self.broken, np.nan, values).T for values in found)
        plasticity = {"plasticity": 1 - tau, "plasticity_se": error, "head_se": mean_error}
        at = {"layer": layer, "head": heads[:, None]}
        return {
            "head_attention": table_of(layer=layer, head=heads, **scores),
            "attention_by_distance": table_of(
                **at, min_distance=edges // 2, max_distance=edges - 1, mass=mass
            ),
            "head_plasticity": table_of(**at, bucket=np.arange(1, N_BUCKETS), **plasticity),
        }


class AttentionObserver(Observer):
    """Checks each layer's rebuilt attention against the model's own at its first call."""

    def __init__(self, family: str, tokens: Tokens) -> None:
        self._family, self._tokens = family, tokens
        self._layers: dict[int, _Totals] = {}
        self._plans: dict[tuple[int, Any], Plan] = {}

    def attention(self, layer: int, seen: Attention, batch: Batch) -> None:
        if layer not in self._layers:
            require_rebuilt_exactly(seen, layer, self._family)
            self._layers[layer] = _Totals(seen.q.shape[1], self._tokens.ids.shape[1])
        if layer == min(self._layers) and seen.is_first_part:
            self._plans.clear()
        if batch.ids.shape[1] < 2:
            return  # scores begin at the second token
        for index, number in enumerate(batch.sequences):
            if (key := (int(number), seen.q.device)) not in self._plans:
                self._plans[key] = Plan(batch.ids[index], *key)
            self._layers[layer].add(Sequence(seen, index), self._plans[key])

    def results(self) -> list[Result]:
        parts = [totals.tables(layer) for layer, totals in self._layers.items()]
        rows = {name: pa.concat_tables(part[name] for part in parts) for name in parts[0]}
        findings = list(self._tokens.findings)
        if broken := [layer for layer, totals in self._layers.items() if totals.broken.any()]:
            message = f"The attention of layers {broken} holds NaN or infinity, so some scores are NULL."
            findings.append(Finding("non_finite", message))
        elif rows["head_attention"]["induction"].null_count:
            message = (
                "No token of the probe comes back after others, so induction is NULL. Try --repeated-tokens."
            )
            findings.append(Finding("no_repeats", message))
        return [Result(rows, findings)]
