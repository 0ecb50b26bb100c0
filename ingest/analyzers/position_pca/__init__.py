"""Do a head's principal components track token position?"""

from statistics import fmean
from typing import Any

from eigenhouse.ingest.analyzers.interface import Analyzer, Observer, Options, Result, Subject
from eigenhouse.ingest.analyzers.settings import PcaSettings
from eigenhouse.warehouse.tables.activations import ACTIVATION_TABLES

_AVERAGED = ("explained_variance", "r_q", "r_k")


class PositionPCA(Analyzer):
    """Fits each head's queries and keys, with error bars and a control."""

    name = "position_pca"
    needs = "activations"
    tables = ACTIVATION_TABLES
    Settings = PcaSettings

    def observe(self, subject: Subject) -> Observer:
        from eigenhouse.ingest.analyzers.position_pca.observer import PcaObserver

        return PcaObserver(subject.model, subject.tokens, subject.settings(self))

    def held_bytes(self, config: Any, options: Options) -> int:
        """Return the size of the moments of a model with this text config."""
        from eigenhouse.ingest.math.jackknife import MAX_GROUPS

        if getattr(config, "is_heterogeneous", False):  # Gemma 4's refuses one size for all its layers
            layers = range(config.num_hidden_layers)
            return max(self.held_bytes(config.per_layer_config[layer], options) for layer in layers)
        n_heads = getattr(config, "num_attention_heads", None)
        if not isinstance(n_heads, int) or n_heads < 1:
            return 0
        width = getattr(config, "head_dim", None) or getattr(config, "hidden_size", 0) // n_heads
        n_layers = len(options.layers) if options.layers else config.num_hidden_layers
        n_sets = MAX_GROUPS * (2 if options.pre_rope or options.rope_control else 1)
        n_keys = getattr(config, "num_key_value_heads", None) or n_heads
        return int(8 * n_sets * n_layers * (n_heads + n_keys) * (width + 2) ** 2)

    def get_summary_keys(self) -> list[str]:
        return ["n_heads", *(f"mean_{column}" for column in _AVERAGED)]

    def compute_summary(self, result: Result) -> dict[str, Any]:
        """Return the number of heads with a first joint component, and their means on it."""
        first = [row for row in result.rows["qk_pca"].to_pylist() if row["pc"] == 0]
        defined = {column: [row[column] for row in first if row[column] is not None] for column in _AVERAGED}
        means = {f"mean_{column}": fmean(values) if values else None for column, values in defined.items()}
        return {"n_heads": len(defined["explained_variance"]), **means}
