"""How many dimensions does the residual stream use?"""

from typing import Any

from eigenhouse.ingest.analyzers.interface import Analyzer, Observer, Options, Subject
from eigenhouse.warehouse.tables.forward import RESIDUAL_SPECTRA


class Residual(Analyzer):
    """Takes the spectrum of the stream's covariance at each layer."""

    name = "residual"
    needs = "activations"
    tables = (RESIDUAL_SPECTRA,)

    def observe(self, subject: Subject) -> Observer:
        from eigenhouse.ingest.analyzers.residual.observer import ResidualObserver

        return ResidualObserver(subject.tokens)

    def held_bytes(self, config: Any, options: Options) -> int:
        """Return the size of the covariances, and of the copies that solving one takes."""
        n_layers = len(options.layers) if options.layers else config.num_hidden_layers
        return int((5 * (n_layers + 1) + 24) * getattr(config, "hidden_size", 0) ** 2)
