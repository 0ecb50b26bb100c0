"""Which rotary frequencies does each head use?"""

from eigenhouse.ingest.analyzers.interface import Analyzer, Observer, Subject
from eigenhouse.warehouse.tables.long_context import ROPE_USAGE


class Rope(Analyzer):
    """Takes the length, the mean and the spread of each pair of dimensions, before rotation."""

    name = "rope"
    needs = "activations"
    tables = (ROPE_USAGE,)

    def observe(self, subject: Subject) -> Observer:
        from eigenhouse.ingest.analyzers.rope.observer import RopeObserver

        return RopeObserver(subject.model, subject.tokens)
