"""Joining the parts into which Meta's Llama format cuts each matrix."""

import re
from collections.abc import Sequence

import numpy as np

from eigenhouse.ingest.math.arrays import Floats
from eigenhouse.ingest.models.weights.tensor import Tensor
from eigenhouse.warehouse.basics.errors import EigenhouseError

_BY_ROWS = re.compile(r"(layers\.\d+\.(attention\.w[qkv]|feed_forward\.w[13])|output)\.weight")
_BY_COLUMNS = re.compile(r"layers\.\d+\.(attention\.wo|feed_forward\.w2)\.weight")
_EMBEDDING = "tok_embeddings.weight"
_QUERIES = re.compile(r"layers\.\d+\.attention\.wq\.weight")


def joined_parts(parts: Sequence[Sequence[Tensor]], origin: str) -> list[Tensor]:
    """Return whole tensors from each file's, in the order of the files."""
    by_name = [{tensor.name: tensor for tensor in part} for part in parts]
    outlines = [{name: tensor.shape for name, tensor in part.items()} for part in by_name]
    if any(outline != outlines[0] for outline in outlines):
        raise EigenhouseError(
            f"The parts of {origin} do not hold the same tensors. Download or copy the checkpoint again."
        )
    if (queries := _queries(parts[0])) is None:
        raise EigenhouseError(
            f"The parts of {origin} have no layers.N.attention.wq.weight, which shows how they were cut. "
            "Convert the checkpoint to transformers' format, and ingest that."
        )
    width = queries.shape[1:]
    return [_joined([part[name] for part in by_name], width, origin) for name in by_name[0]]


def require_whole(tensors: Sequence[Tensor], rows: int | None, origin: str) -> None:
    """Refuse Meta's tensors unless the queries have `rows` rows or, if that is not known, are square."""
    if (queries := _queries(tensors)) is not None and queries.shape[0] != (whole := rows or queries.shape[1]):
        raise EigenhouseError(
            f"{origin} holds {queries.shape[0]} of the {whole} rows of {queries.name}, so it is not a whole "
            "model. Put params.json and every part of the model-parallel checkpoint (consolidated.NN.pth) "
            "in one folder, and give that."
        )


def _queries(tensors: Sequence[Tensor]) -> Tensor | None:
    return next((tensor for tensor in tensors if _QUERIES.fullmatch(tensor.name) and tensor.ndim == 2), None)


def _joined(pieces: list[Tensor], width: tuple[int, ...], origin: str) -> Tensor:
    first = pieces[0]
    if first.ndim < 2:  # every part has a copy of the norms
        return first
    # Llama 2 cuts its embedding by columns, and Llama 3 by rows.
    by_columns = first.shape[1:] != width if first.name == _EMBEDDING else _BY_COLUMNS.fullmatch(first.name)
    if first.ndim > 2 or not (by_columns or first.name == _EMBEDDING or _BY_ROWS.fullmatch(first.name)):
        raise EigenhouseError(
            f"Cannot tell along which axis {first.name} was cut into the parts of {origin}. "
            "Convert the checkpoint to transformers' format, and ingest that."
        )
    n_rows, n_columns = first.shape
    shape = (n_rows, len(pieces) * n_columns) if by_columns else (len(pieces) * n_rows, n_columns)

    def rows(start: int, stop: int) -> Floats:
        if by_columns:
            return np.concatenate([piece.rows(start, stop) for piece in pieces], axis=1)
        wanted = range(start // n_rows, -(-stop // n_rows))
        spans = ((n, max(start - n * n_rows, 0), min(stop - n * n_rows, n_rows)) for n in wanted)
        return np.concatenate([pieces[n].rows(begin, end) for n, begin, end in spans])

    return first.computed(shape, rows)
