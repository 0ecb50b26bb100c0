"""The panel with a run's first principal components, which no SQL can give: it takes eigenvectors."""

import math
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from eigenhouse.reports.charts.path import path
from eigenhouse.reports.inventory import Model
from eigenhouse.reports.parts import Chart, always
from eigenhouse.reports.queries import Query, literal, select
from eigenhouse.reports.reader import Reader
from eigenhouse.reports.templating import count

_FEWEST_CHECKPOINTS = 4  # three always lie in a plane
_Doubles = NDArray[np.float64]


def path_panels(reader: Reader, model: Model, where: Sequence[str]) -> list[Chart]:
    """Return the panel, if enough checkpoints have sketches and differ."""
    n_measured = len(model.checkpoints("weight_spectra"))
    if n_measured < _FEWEST_CHECKPOINTS:
        return []
    columns = "checkpoint_b, ordinal_b, distance, random_walk_distance"
    source = select(columns, "checkpoint_distances", where, "ordinal_a, ordinal_b").stored
    pairs = reader.table(source)
    n = math.isqrt(len(pairs))
    if n < _FEWEST_CHECKPOINTS or not pairs["distance"].to_numpy().any():
        return []
    (points, shares), (walk, walk_shares) = (
        principal_components(pairs[name].to_numpy().reshape(n, n))
        for name in ("distance", "random_walk_distance")
    )
    walk *= np.where((walk * points).sum(axis=0) < 0, -1, 1)  # a component's sign means nothing
    listed = ",\n".join(
        f"    ({literal(row['checkpoint_b'])}, {row['ordinal_b']}, {', '.join(f'{x:.5e}' for x in place)})"
        for row, place in zip(pairs.slice(0, n).to_pylist(), np.hstack([points, walk]), strict=True)
    )
    sql = (
        "-- Classical multidimensional scaling of these distances:\n"
        + "".join(f"--   {line}\n" for line in source.split("\n"))
        + f"select * from (values\n{listed}\n) as path (checkpoint, ordinal, pc1, pc2, walk_pc1, walk_pc2)"
    )
    guide = (
        "Each dot is a checkpoint’s weights. A random walk with moves of the same lengths draws a smooth arc "
        "too, so only a departure from the dashed line, or from its shares of the variance, says something."
    )
    if n < n_measured:
        guide += f" It leaves out {count(n_measured - n, 'checkpoint')}: weight_movement says why."
    spec = path(model.colour, shares.tolist(), walk_shares.tolist())
    return [Chart("path", "The path of the run", guide, always(spec), [Query(sql, sql)], half=True)]


def principal_components(distances: _Doubles) -> tuple[_Doubles, _Doubles]:
    """Return the first two components of points so far apart, and their shares of the variance."""
    squares = distances**2
    gram = (squares.mean(axis=0) + squares.mean(axis=1, keepdims=True) - squares.mean() - squares) / 2
    variances, vectors = np.linalg.eigh(gram)
    leading = np.maximum(variances[:-3:-1], 0)
    points = vectors[:, :-3:-1] * np.sqrt(leading)
    return points * np.where(points[0] > 0, -1, 1), leading / np.trace(gram)
