"""Which heads copy from far back, and how well does the model?"""

from eigenhouse.ingest.analyzers.interface import Analyzer, Observer, Subject
from eigenhouse.warehouse.tables.long_context import RETRIEVAL_TABLES


class Retrieval(Analyzer):
    """Watches the model repeat the needles of a probe that has them."""

    name = "retrieval"
    needs = "activations"
    tables = RETRIEVAL_TABLES

    def observe(self, subject: Subject) -> Observer:
        from eigenhouse.ingest.analyzers.retrieval.observer import RetrievalObserver

        return RetrievalObserver(subject.model.config.get_text_config().model_type, subject.tokens)
