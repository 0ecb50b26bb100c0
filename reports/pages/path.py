"""The panel with a run's first principal components, which no SQL can give: it takes eigenvectors."""

import math
from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from eigenhouse.reports.charts.changes import path
from eigenhouse.reports.layout.parts import Absent, Chart
from eigenhouse.reports.output.templating import count
from eigenhouse.reports.pages.sharing import of_each
from eigenhouse.reports.reading.inventory import Model, names
from eigenhouse.reports.reading.queries import Query, equal, literal, one_of, select
from eigenhouse.reports.reading.reader import Reader

_TITLE = "The path of the run"
_FEWEST_CHECKPOINTS = 4  # three always lie in a plane
_MOST_CHECKPOINTS = 60  # the work grows with the square of their number
_TOO_FEW = f"That needs {_FEWEST_CHECKPOINTS} checkpoints with sketches that differ."
_Doubles = NDArray[np.float64]


def path_panel(reader: Reader, models: Sequence[Model]) -> Chart | Absent:
    long = [model for model in models if len(model.checkpoints("weight_spectra")) >= _FEWEST_CHECKPOINTS]
    if not long:
        return Absent(_TITLE, _TOO_FEW)
    queries, shares, n_left_out = [], {}, 0
    every = reader.table(_distances([one_of("model", names(long))]))
    for model in long:
        pairs = every.filter(pc.field("model") == model.name)
        n = math.isqrt(len(pairs))
        if n >= _FEWEST_CHECKPOINTS and pairs["distance"].to_numpy().any():
            sql, shares[model] = _path(model, pairs, n)
            queries.append(Query(sql, sql, when={"model": [model.name]}))
            n_left_out += min(len(model.checkpoints("weight_spectra")), _MOST_CHECKPOINTS) - n
    if not queries:
        return Absent(_TITLE, _TOO_FEW)
    guide = (
        "Each dot is a checkpoint’s weights. A random walk with moves of the same lengths draws a smooth arc "
        "too, so only a departure from the dashed line, or from its shares of the variance, says something."
    )
    if any(len(model.checkpoints("weight_spectra")) > _MOST_CHECKPOINTS for model in long):
        guide += f" A longer run is drawn from {_MOST_CHECKPOINTS} evenly spaced checkpoints."
    if n_left_out:
        guide += f" It leaves out {count(n_left_out, 'checkpoint')}: weight_movement says why."
    controls = [of_each("shares", {model: shares.get(model, ["", ""]) for model in models})]
    return Chart("path", _TITLE, guide, queries, path(), controls=controls, empty=_TOO_FEW)


def _distances(where: Sequence[str]) -> str:
    columns = "model, checkpoint_b, ordinal_b, distance, random_walk_distance"
    return select(columns, f"sampled_distances({_MOST_CHECKPOINTS})", where, "ordinal_a, ordinal_b").stored


def _path(model: Model, pairs: pa.Table, n: int) -> tuple[str, list[str]]:
    """Return SQL that lists the points, and the titles of the two axes."""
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
        + "".join(f"--   {line}\n" for line in _distances(equal(model=model.name)).split("\n"))
        + f"select * from (values\n{listed}\n) as path (checkpoint, ordinal, pc1, pc2, walk_pc1, walk_pc2)"
    )
    titles = [
        f"Component {number}: {share:.0%} of the variance (random walk: {by_chance:.0%})"
        for number, (share, by_chance) in enumerate(zip(shares, walk_shares, strict=True), 1)
    ]
    return sql, titles


def principal_components(distances: _Doubles) -> tuple[_Doubles, _Doubles]:
    """Return the first two components of points so far apart, and their shares of the variance."""
    squares = distances**2
    gram = (squares.mean(axis=0) + squares.mean(axis=1, keepdims=True) - squares.mean() - squares) / 2
    variances, vectors = np.linalg.eigh(gram)
    leading = np.maximum(variances[:-3:-1], 0)
    points = vectors[:, :-3:-1] * np.sqrt(leading)
    return points * np.where(points[0] > 0, -1, 1), leading / np.trace(gram)
