"""What one pass over a head's vectors keeps."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from eigenhouse.ingest.analyzers.position_pca.rows import POINTS_PER_KIND
from eigenhouse.ingest.importers.captures.vectors import HeadFiles, draw_rows, rows_between
from eigenhouse.ingest.math.jackknife import MAX_GROUPS, deal_groups
from eigenhouse.ingest.math.moments import Moments, MomentStream


class Rows(NamedTuple):
    vectors: NDArray[Any]  # (n, d)
    positions: NDArray[Any]  # (n,)


class Summary(NamedTuple):
    """A head's moments, grouped by dealing out `sequences`, and a few of its rows for scatter plots."""

    files: HeadFiles
    sequences: NDArray[Any] | None
    moments: Moments
    last_position: int
    points: Rows
    rows: Rows | None  # all of them, for the backends that need them


def summarise(files: HeadFiles, sequences: NDArray[Any] | None) -> Summary:
    """Read a head once."""
    stream, start, last_position = None, 0, 0
    shown = draw_rows(files.n_rows, POINTS_PER_KIND, files.method.seed)
    points, rows = [], []
    for vectors, positions, ids in files.chunks():
        stream = stream or MomentStream(vectors.shape[1], 1 if sequences is None else MAX_GROUPS)
        stream.add(
            vectors, positions, None if sequences is None or ids is None else deal_groups(ids, sequences)
        )
        if len(chosen := rows_between(shown, start, start + len(vectors)) - start):
            points.append(Rows(vectors[chosen], positions[chosen]))
        if files.method.backend != "moments":
            rows.append(Rows(vectors, positions))
        start, last_position = start + len(vectors), max(last_position, int(positions.max()))
    assert stream is not None  # `HeadFiles` refuses a file without rows
    kept = _joined(rows) if rows else None
    return Summary(files, sequences, stream.moments(), last_position, _joined(points), kept)


def _joined(parts: list[Rows]) -> Rows:
    return Rows(*(np.concatenate(column) for column in zip(*parts, strict=True)))
