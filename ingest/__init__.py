"""Measure models, checkpoints and saved results, and store the rows in a warehouse.

Only the names in `__all__` are public.
"""

from typing import TYPE_CHECKING

from eigenhouse.warehouse._lazy import lazy_attributes

if TYPE_CHECKING:
    from eigenhouse.ingest._analyzer import Analyzer as Analyzer
    from eigenhouse.ingest._analyzer import AnalyzerRegistry as AnalyzerRegistry
    from eigenhouse.ingest._analyzer import Result as Result
    from eigenhouse.ingest._analyzers.effective_dimensionality import (
        EffectiveDimensionalityAnalyzer as EffectiveDimensionalityAnalyzer,
    )
    from eigenhouse.ingest._captures import ingest_captures as ingest_captures
    from eigenhouse.ingest._metadata import ingest_metadata as ingest_metadata
    from eigenhouse.ingest._model import ingest_model as ingest_model
    from eigenhouse.ingest._options import Options as Options
    from eigenhouse.ingest._outcome import Outcome as Outcome
    from eigenhouse.ingest._project import run_project as run_project
    from eigenhouse.ingest._results import ingest_results as ingest_results
    from eigenhouse.ingest._subject import Subject as Subject
    from eigenhouse.ingest._sweep import ingest_sweep as ingest_sweep
    from eigenhouse.ingest._sweep import plan_sweep as plan_sweep
    from eigenhouse.ingest._training.callback import EigenhouseCallback as EigenhouseCallback
    from eigenhouse.ingest._training.record import record as record
    from eigenhouse.ingest._weights.library import compute_participation_ratio as compute_participation_ratio
    from eigenhouse.ingest._weights.library import (
        compute_weight_singular_values as compute_weight_singular_values,
    )

_MODULES = {
    "Analyzer": "_analyzer",
    "AnalyzerRegistry": "_analyzer",
    "EffectiveDimensionalityAnalyzer": "_analyzers.effective_dimensionality",
    "EigenhouseCallback": "_training.callback",
    "Options": "_options",
    "Outcome": "_outcome",
    "Result": "_analyzer",
    "Subject": "_subject",
    "compute_participation_ratio": "_weights.library",
    "compute_weight_singular_values": "_weights.library",
    "ingest_captures": "_captures",
    "ingest_metadata": "_metadata",
    "ingest_model": "_model",
    "ingest_results": "_results",
    "ingest_sweep": "_sweep",
    "plan_sweep": "_sweep",
    "record": "_training.record",
    "run_project": "_project",
}
__all__ = list(_MODULES)
__getattr__ = lazy_attributes(__name__, _MODULES)
