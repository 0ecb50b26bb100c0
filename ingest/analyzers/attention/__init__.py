"""Where does each head attend?"""

from typing import Any

from eigenhouse.ingest.analyzers.interface import Analyzer, Observer, Options, Subject
from eigenhouse.ingest.probes.identity import DEFAULT_CONTEXT
from eigenhouse.warehouse.tables.forward import ATTENTION_TABLES


class AttentionScores(Analyzer):
    """Scores each head's own attention weights, without ever holding them all."""

    name = "attention"
    needs = "activations"
    version = 2
    tables = ATTENTION_TABLES

    def observe(self, subject: Subject) -> Observer:
        from eigenhouse.ingest.analyzers.attention.observer import AttentionObserver

        return AttentionObserver(subject.model.config.get_text_config().model_type, subject.tokens)

    def held_bytes(self, config: Any, options: Options) -> int:
        """Return the size of the logits and distances of a block of queries, which is all that is large."""
        n_heads = int(getattr(config, "num_attention_heads", 0))
        return 4 * 64 * (3 * n_heads + 20) * (options.context or DEFAULT_CONTEXT)
