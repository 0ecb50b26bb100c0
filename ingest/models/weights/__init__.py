"""A checkpoint's weights, read a tensor at a time without building the model."""

import os
from pathlib import Path

from eigenhouse.ingest.models.weights.checkpoint import Weights as Weights
from eigenhouse.ingest.models.weights.on_disk import read_path


def open_weights(source: object, *, n_heads: int | None = None) -> Weights:
    """Open a model folder, a weights file, a `torch.nn.Module` or a state dict. No values are read yet."""
    if isinstance(source, str | os.PathLike):
        return Weights(read_path(Path(source)), n_heads)
    from eigenhouse.ingest.models.weights.in_memory import read_object

    return Weights(read_object(source), n_heads)
