"""Keeping sums of each layer's queries and keys before rotation, and turning them into rows by pair."""

from typing import Any

import numpy as np
import pyarrow as pa
import torch
from torch import Tensor

from eigenhouse.ingest.analyzers.interface import Observer, Result, left_out
from eigenhouse.ingest.analyzers.position_pca.rotary import Rotation, examine
from eigenhouse.ingest.basics.result import table_of
from eigenhouse.ingest.math.arrays import Doubles
from eigenhouse.ingest.math.rope import Pairing
from eigenhouse.ingest.models.architectures.running import declares_rotation
from eigenhouse.ingest.models.running.batches import Batch
from eigenhouse.ingest.models.running.observer import Inapplicable
from eigenhouse.ingest.models.running.own import OwnModel
from eigenhouse.ingest.models.running.tap import Attention
from eigenhouse.ingest.probes.tokens import Tokens
from eigenhouse.warehouse.storage.jobs import Finding


class _Side:
    """Sums over a layer's queries, or its keys."""

    def __init__(self, pairing: Pairing) -> None:
        self._pairing, self._count = pairing, 0
        self._sum: Any = 0
        self._squares: Any = 0
        self._lengths: Any = 0

    def add(self, vectors: Tensor) -> None:
        """Add `vectors` (sequences, heads, tokens, d), which this overwrites."""
        count = len(vectors) * vectors.shape[2]
        lengths = torch.hypot(vectors[..., self._pairing.first], vectors[..., self._pairing.second])
        # Only deviations are squared in float32, since a mean can be thousands of times their size.
        mean = vectors.mean((0, 2), keepdim=True)
        parts = (
            mean[0, :, 0],
            vectors.sub_(mean).sum((0, 2)),
            vectors.square_().sum((0, 2)),
            lengths.sum((0, 2)),
        )
        origin, rest, squares, length = (part.cpu().double() for part in parts)
        self._count += count
        self._sum += count * origin + rest
        self._squares += count * origin**2 + 2 * origin * rest + squares
        self._lengths += length

    def by_head(self, heads: Any) -> tuple[Doubles, Doubles, Doubles]:
        """Return those heads' mean vectors, and the mean length and the spread of each of their pairs."""
        mean = self._sum / self._count
        variance = (self._squares / self._count - mean**2).clamp(min=0)
        spread = (variance[:, self._pairing.first] + variance[:, self._pairing.second]).sqrt()
        return mean.numpy()[heads], (self._lengths / self._count).numpy()[heads], spread.numpy()[heads]


class _Layer:
    """A layer that rotates. Its first call has the longest sequences, and gives the frequencies."""

    def __init__(self, first: Attention, rotation: Rotation, skip: int) -> None:
        self._rotation, self._skip = rotation, skip
        self._q, self._k = _Side(rotation.pairing), _Side(rotation.pairing)
        self._kv_heads = np.arange(first.q.shape[1]) // (first.q.shape[1] // first.k.shape[1])
        cos, sin = (table.cpu().double().numpy() for table in rotation.read(first.tables))
        # The whole angle turned by the last position is far more exact than a rounded table's first step.
        self._frequencies = np.unwrap(np.arctan2(sin, cos), axis=0)[-1] / (len(cos) - 1)
        self._scale, self._gain = first.scale, (cos**2 + sin**2).mean(0)

    def add(self, seen: Attention) -> None:
        if seen.q.shape[2] > self._skip:
            for side, vectors in zip((self._q, self._k), self._rotation.undo(seen), strict=True):
                side.add(vectors[:, :, self._skip :])

    @np.errstate(invalid="ignore", over="ignore")
    def table(self, layer: int) -> pa.Table:
        heads, pairing = np.arange(len(self._kv_heads)), self._rotation.pairing
        q, q_norm, q_spread = self._q.by_head(heads)
        k, k_norm, k_spread = self._k.by_head(self._kv_heads)
        q_pairs, k_pairs = (mean[:, pairing.first] + 1j * mean[:, pairing.second] for mean in (q, k))
        turns = self._frequencies != 0  # Gemma 4 gives some pairs no frequency
        weights = np.ones(q.shape[1])
        weights[pairing.first] = weights[pairing.second] = np.where(turns, 0, self._gain)
        by_pair = {
            "pair": np.arange(len(turns)),
            "q_norm": q_norm,
            "k_norm": k_norm,
            "q_mean_norm": abs(q_pairs),
            "k_mean_norm": abs(k_pairs),
            "mean_angle": np.angle(q_pairs * k_pairs.conj()),
            "q_spread": q_spread,
            "k_spread": k_spread,
            "logit_scale": self._scale * self._gain,
        }
        return table_of(
            layer=layer,
            head=heads[:, None],
            kv_head=self._kv_heads[:, None],
            wavelength=2 * np.pi / self._frequencies[turns],
            unrotated_logit=self._scale * (q * k * weights).sum(1, keepdims=True),
            **{name: values[..., turns] for name, values in by_pair.items()},
        )


class RopeObserver(Observer):
    """Finds and verifies each layer's rotation at its first call."""

    def __init__(self, model: Any, tokens: Tokens) -> None:
        self._tokens, self._config = tokens, model.config.get_text_config()
        self._hides_rotation = isinstance(model, OwnModel)
        self._layers: dict[int, _Layer | None] = {}
        self._unverified: list[int] = []

    def attention(self, layer: int, seen: Attention, batch: Batch) -> None:
        if layer not in self._layers:
            self._layers[layer] = self._start_layer(layer, seen)
        if record := self._layers[layer]:
            record.add(seen)

    def results(self) -> list[Result]:
        tables = [record.table(layer) for layer, record in self._layers.items() if record]
        unverified = f"The rotation of layers {self._unverified} could not be verified"
        if not tables:
            reason = (
                unverified if self._unverified else "None of the chosen layers rotates its queries and keys"
            )
            return [left_out(f"{reason}, so there are no frequencies to measure.")]
        rows, findings = pa.concat_tables(tables), list(self._tokens.findings)
        if self._unverified:
            findings.append(Finding("rope_unverified", f"{unverified}, so they have no rows in rope_usage."))
        if rows["q_spread"].null_count or rows["k_spread"].null_count:
            message = "Some queries or keys hold NaN or infinity, so their use of frequencies is NULL."
            findings.append(Finding("non_finite", message))
        return [Result({"rope_usage": rows}, findings)]

    def _start_layer(self, layer: int, seen: Attention) -> _Layer | None:
        if self._hides_rotation:
            raise Inapplicable("Only a transformers model shows whether and how it rotates.")
        if seen.tables is None and not declares_rotation(self._config):
            raise Inapplicable(
                f"This {self._config.model_type} model does not rotate its queries and keys, so it has no "
                "frequencies to measure."
            )
        rotates, rotation = examine(seen, rotary=True)
        if rotation is None and rotates is not False:
            self._unverified.append(layer)
        return None if rotation is None else _Layer(seen, rotation, self._tokens.skip_first)
