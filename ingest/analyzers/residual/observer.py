"""Keeping the stream's covariance at each layer, in float64."""

from typing import Any

import numpy as np
import pyarrow as pa
import torch
from torch import Tensor

from eigenhouse.ingest.analyzers.interface import Observer, Result
from eigenhouse.ingest.basics.devices import for_float64
from eigenhouse.ingest.models.running.batches import Batch
from eigenhouse.ingest.probes.tokens import Tokens
from eigenhouse.warehouse.storage.jobs import Finding
from eigenhouse.warehouse.tables.forward import RESIDUAL_SPECTRA

_CHUNK_TOKENS = 2048  # bounds the float64 copy of a long sequence
# The scatter matrix is symmetric, so only strips of rows that cover its upper triangle are kept. Four strips
# take five eighths of the time and memory of the whole matrix.
_STRIPS = 4


class _Stream:
    def __init__(self, first: Tensor) -> None:
        width = first.shape[-1]
        self._origin = for_float64(first[0, -1]).double()  # so that no precision is lost to an offset
        self._count, self._sum, self._step = 0, torch.zeros_like(self._origin), -(-width // _STRIPS)
        self._strips = {
            start: self._sum.new_zeros(min(self._step, width - start), width - start)
            for start in range(0, width, self._step)
        }
        self._largest = (-1.0, 0, 0)
        self._is_finite = True  # also at the first token, which the covariance leaves out

    def add(self, stream: Tensor) -> None:
        by_token = torch.maximum(stream.amax(-1), -stream.amin(-1))
        self._is_finite &= bool(by_token.isfinite().all())
        sequence, position = divmod(int(by_token.argmax()), stream.shape[1])
        if (value := float(by_token[sequence, position])) > self._largest[0]:
            self._largest = value, int(stream[sequence, position].abs().argmax()), position
        for part in stream[:, 1:].split(_CHUNK_TOKENS, dim=1):
            rows = (part.to(self._sum.device) - self._origin).flatten(0, 1)
            self._count += len(rows)
            self._sum += rows.sum(0)
            for start, strip in self._strips.items():
                strip.addmm_(rows[:, start : start + self._step].T, rows[:, start:])

    def row(self) -> dict[str, Any]:
        """Return the columns that are defined."""
        scatter = torch.outer(self._sum, self._sum / -self._count)
        for start, strip in self._strips.items():
            scatter[start : start + self._step, start:] += strip
        if not (self._is_finite and scatter.isfinite().all()):
            return {}
        row: dict[str, Any] = dict(
            zip(("max_abs", "max_abs_dim", "max_abs_position"), self._largest, strict=True)
        )
        if self._count > 1:
            values = torch.linalg.eigvalsh(scatter, UPLO="U").cpu().numpy()[::-1]
            row["eigenvalues"] = np.maximum(values, 0) / (self._count - 1)
        return row


class ResidualObserver(Observer):
    """Starts a layer's sums at its first batch."""

    def __init__(self, tokens: Tokens) -> None:
        self._tokens = tokens
        self._layers: dict[int, _Stream] = {}

    def residual(self, layer: int, stream: Tensor, batch: Batch) -> None:
        if layer not in self._layers:
            self._layers[layer] = _Stream(stream)
        self._layers[layer].add(stream)

    def results(self) -> list[Result]:
        rows = [{"layer": layer, **stream.row()} for layer, stream in self._layers.items()]
        findings = list(self._tokens.findings)
        if broken := [row["layer"] for row in rows if "max_abs" not in row]:
            message = (
                f"The residual stream holds NaN or infinity at layers {broken}, so its results are NULL."
            )
            findings.append(Finding("non_finite", message))
        schema = pa.schema(list(RESIDUAL_SPECTRA.arrow_schema())[3:])
        return [Result({RESIDUAL_SPECTRA.name: pa.Table.from_pylist(rows, schema)}, findings)]
