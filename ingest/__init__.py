"""Measure models, checkpoints and saved results, and store the rows in a warehouse.

Only the names in `__all__` are public.
"""

from typing import TYPE_CHECKING

from eigenhouse.warehouse.basics.lazy import lazy_attributes

if TYPE_CHECKING:
    from eigenhouse.ingest.analyzers.interface import Analyzer as Analyzer
    from eigenhouse.ingest.analyzers.registry import AnalyzerRegistry as AnalyzerRegistry
    from eigenhouse.ingest.analyzers.settings import Options as Options
    from eigenhouse.ingest.analyzers.spectra import (
        EffectiveDimensionalityAnalyzer as EffectiveDimensionalityAnalyzer,
    )
    from eigenhouse.ingest.analyzers.spectra.standalone import (
        compute_participation_ratio as compute_participation_ratio,
    )
    from eigenhouse.ingest.analyzers.spectra.standalone import (
        compute_weight_singular_values as compute_weight_singular_values,
    )
    from eigenhouse.ingest.analyzers.subject import Subject as Subject
    from eigenhouse.ingest.basics.outcome import Outcome as Outcome
    from eigenhouse.ingest.basics.result import Result as Result
    from eigenhouse.ingest.commands.diff import ingest_diff as ingest_diff
    from eigenhouse.ingest.commands.model import ingest_model as ingest_model
    from eigenhouse.ingest.commands.project import run_project as run_project
    from eigenhouse.ingest.commands.sweep import ingest_sweep as ingest_sweep
    from eigenhouse.ingest.commands.sweep import plan_sweep as plan_sweep
    from eigenhouse.ingest.commands.training.callback import EigenhouseCallback as EigenhouseCallback
    from eigenhouse.ingest.commands.training.recording import record as record
    from eigenhouse.ingest.importers.captures import ingest_captures as ingest_captures
    from eigenhouse.ingest.importers.metadata import ingest_metadata as ingest_metadata
    from eigenhouse.ingest.importers.results import ingest_results as ingest_results
    from eigenhouse.ingest.models.running.observer import Observer as Observer

_MODULES = {
    "Analyzer": "analyzers.interface",
    "AnalyzerRegistry": "analyzers.registry",
    "EffectiveDimensionalityAnalyzer": "analyzers.spectra",
    "EigenhouseCallback": "commands.training.callback",
    "Observer": "models.running.observer",
    "Options": "analyzers.settings",
    "Outcome": "basics.outcome",
    "Result": "basics.result",
    "Subject": "analyzers.subject",
    "compute_participation_ratio": "analyzers.spectra.standalone",
    "compute_weight_singular_values": "analyzers.spectra.standalone",
    "ingest_captures": "importers.captures",
    "ingest_diff": "commands.diff",
    "ingest_metadata": "importers.metadata",
    "ingest_model": "commands.model",
    "ingest_results": "importers.results",
    "ingest_sweep": "commands.sweep",
    "plan_sweep": "commands.sweep",
    "record": "commands.training.recording",
    "run_project": "commands.project",
}
__all__ = list(_MODULES)
__getattr__ = lazy_attributes(__name__, _MODULES)
