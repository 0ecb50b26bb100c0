"""Do a head's principal components track token position?"""

from __future__ import annotations

from statistics import fmean
from typing import TYPE_CHECKING, Any

from eigenhouse.warehouse.schema import Table
from eigenhouse.warehouse.tables.activations import ACTIVATION_TABLES

if TYPE_CHECKING:
    from eigenhouse.ingest.analyzers.registry import Result
    from eigenhouse.ingest.analyzers.subject import Subject
    from eigenhouse.ingest.options import Options

_AVERAGED = ("explained_variance", "r_q", "r_k")


class PositionPCA:
    """Runs the model on a probe and fits each head's queries and keys, with error bars and a control."""

    name = "position_pca"
    needs = "activations"
    tables: tuple[Table, ...] = ACTIVATION_TABLES

    def settings(self, options: Options) -> dict[str, Any]:
        return {
            "version": 1,
            "layers": None if options.layers is None else list(options.layers),
            "dtype": options.dtype,
            "components": options.components,
            "pre_rope": options.pre_rope,
            "rope_control": options.rope_control,
            "forecast": sorted(set(options.forecast)),
            "projections": options.projections,
        }

    def analyze(self, subject: Subject) -> list[Result]:
        from eigenhouse.ingest.analyzers.position_pca.fitting import make_results
        from eigenhouse.ingest.models.running.runner import capture

        tokens = subject.tokens
        return make_results(capture(subject.model, tokens, subject.options), tokens, subject.options)

    def get_summary_keys(self) -> list[str]:
        return ["n_heads", *(f"mean_{column}" for column in _AVERAGED)]

    def compute_summary(self, result: Result) -> dict[str, Any]:
        """Return the number of heads with a first joint component, and their means on it."""
        first = [row for row in result.rows["qk_pca"].to_pylist() if row["pc"] == 0]
        defined = {column: [row[column] for row in first if row[column] is not None] for column in _AVERAGED}
        means = {f"mean_{column}": fmean(values) if values else None for column, values in defined.items()}
        return {"n_heads": len(defined["explained_variance"]), **means}
