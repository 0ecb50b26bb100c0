"""How many dimensions does each weight matrix use? Three analyzers write `weight_spectra`."""

from collections.abc import Mapping
from typing import Any

from eigenhouse.ingest.analyzers.interface import Analyzer, Result, Subject
from eigenhouse.warehouse.tables.weights import WEIGHT_SPECTRA


class _Spectral(Analyzer):
    """Summarizes the participation ratios of the matrices in `_summarized`."""

    tables = (WEIGHT_SPECTRA,)
    _summarized: tuple[str, ...]

    def __init__(self) -> None:
        """Take no arguments. The `__init__` that a protocol provides would silently accept any."""

    def get_summary_keys(self) -> list[str]:
        """Return the keys of `compute_summary`. A model has only those of its own matrices."""
        return [f"pr_{matrix}" for matrix in self._summarized]

    def compute_summary(self, result: Result | Mapping[str, Any]) -> dict[str, Any]:
        """Return participation ratios by `pr_*` key, from a result or from `sv_*` arrays."""
        from eigenhouse.ingest.analyzers.spectra.standalone import compute_participation_ratio
        from eigenhouse.warehouse.exports.spectrum_arrays import spectrum_arrays

        arrays = result if isinstance(result, Mapping) else spectrum_arrays(result.rows[WEIGHT_SPECTRA.name])
        keys = [key for key in arrays if key.startswith("sv_")]
        return {f"pr_{key.removeprefix('sv_')}": compute_participation_ratio(arrays[key]) for key in keys}


class EffectiveDimensionalityAnalyzer(_Spectral):
    """The singular values and participation ratio of every matrix, attention head by head."""

    name = "effective_dimensionality"
    needs = "weights"
    _summarized = ("W_E", "W_pos", "W_Q", "W_K", "W_V", "W_O", "W_in", "W_out", "W_U")

    def analyze(self, subject: Subject) -> list[Result]:
        """Return the rows of `weight_spectra`."""
        from eigenhouse.ingest.analyzers.spectra.measure import measure_matrices

        return [measure_matrices(subject.weights, subject.options)]


class CircuitsAnalyzer(_Spectral):
    """The spectra of `W_QK` and `W_OV`: what each query head compares, and what it copies."""

    name = "circuits"
    needs = "weights"
    _summarized = ("W_QK", "W_OV")

    def analyze(self, subject: Subject) -> list[Result]:
        from eigenhouse.ingest.analyzers.spectra.measure import measure_circuits

        return [measure_circuits(subject.weights, subject.options)]


class WholeLayersAnalyzer(_Spectral):
    """The spectra of the attention matrices with their heads left together, as WeightWatcher sees them."""

    name = "whole_layers"
    needs = "weights"
    _summarized = ("W_Q_layer", "W_K_layer", "W_V_layer", "W_O_layer")

    def analyze(self, subject: Subject) -> list[Result]:
        from eigenhouse.ingest.analyzers.spectra.measure import measure_whole_layers

        return [measure_whole_layers(subject.weights, subject.options)]
