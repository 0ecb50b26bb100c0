"""How well does the model predict the probe?"""

from typing import Any

from eigenhouse.ingest.analyzers.interface import Analyzer, Observer, Options, Subject
from eigenhouse.warehouse.tables.forward import PROBE_LOSS


class Loss(Analyzer):
    """Takes the next-token cross-entropy, by tenths of the context."""

    name = "loss"
    needs = "activations"
    tables = (PROBE_LOSS,)

    def observe(self, subject: Subject) -> Observer:
        from eigenhouse.ingest.analyzers.loss.observer import LossObserver

        return LossObserver(subject.tokens)

    def held_bytes(self, config: Any, options: Options) -> int:
        """Return the size of a block of logits, of the one before, and of their softmax."""
        from eigenhouse.ingest.models.running.drivers import logit_tokens

        return int(3 * 4 * config.vocab_size * min(logit_tokens(config), 8192))
