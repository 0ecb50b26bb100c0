"""What does each head attend to, token by token, in a short text?"""

from eigenhouse.ingest.analyzers.interface import Analyzer, Observer, Subject
from eigenhouse.warehouse.tables.effects import PATTERN_TABLES


class Patterns(Analyzer):
    """Keeps the start of the probe's first sequence, and each head's attention over it."""

    name = "patterns"
    needs = "activations"
    tables = PATTERN_TABLES
    only_by_name = True  # since it stores the user's text

    def observe(self, subject: Subject) -> Observer:
        from eigenhouse.ingest.analyzers.patterns.observer import PatternObserver

        family = subject.model.config.get_text_config().model_type
        return PatternObserver(family, subject.tokens, subject._tokenizer())
