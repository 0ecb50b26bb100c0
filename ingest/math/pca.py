"""Principal components, and their correlation with position, from moments alone.

Moments come grouped, with the jackknife's groups on the first axis. Any further axes run over heads, and
results have those axes, then one over components. What is undefined is NaN.
"""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from eigenhouse.ingest.math.arrays import Doubles
from eigenhouse.ingest.math.jackknife import MIN_GROUPS, standard_error
from eigenhouse.ingest.math.moments import Moments

DEFAULT_COMPONENTS = 10
_WEAK_R_Q = 0.05  # under this, the sign of r_q is too fickle to orient a component
# A spread of a few float32 roundings of the vectors' length is noise, which can still follow position.
_INPUT_NOISE = (4 * float(np.finfo(np.float32).eps)) ** 2
_SOLVER_NOISE = 1e-13  # of the total variance
_POWER_STEPS = 16
_MATRIX_POWER = 64  # where power iteration has not settled, it is run again with the matrix to this power
_SETTLED = 1e-9  # power iteration has settled if its last step moves a unit vector no further than this


@dataclass(frozen=True, eq=False)
class HeadFit:
    """The PCA of queries or keys."""

    finite: NDArray[np.bool_]  # (...); false where the vectors held NaN or infinity
    n_samples: NDArray[np.int64]  # (...)
    position_variance: Doubles  # (...)
    correlation: Doubles  # (..., k), like those below
    p_value: Doubles
    explained_variance_ratio: Doubles
    correlation_se: Doubles
    eigengap: Doubles
    jackknife_p_value: Doubles


@dataclass(frozen=True, eq=False)
class Replicates:
    """The first joint component, fitted again without each group. All are (groups, ...)."""

    sizes: Doubles
    explained_variance: Doubles
    r_q: Doubles
    r_k: Doubles


@dataclass(frozen=True, eq=False)
class JointFit:
    """The PCA of queries pooled with their keys. Past the first three, the fields are columns of `qk_pca`."""

    replicates: Replicates | None
    centre: Doubles  # (..., d)
    axes: Doubles  # (..., k, d)
    explained_variance: Doubles  # (..., k), like those below
    r_q: Doubles
    r_k: Doubles
    r_q_se: Doubles
    r_k_se: Doubles
    eigengap: Doubles
    qk_separation: Doubles


def supported_components(n_vectors: int, width: int) -> int:
    """Return how many components that many vectors can have. At least one, so that a head has a row."""
    return max(min(n_vectors - 1, width), 1)


@np.errstate(divide="ignore", invalid="ignore", over="ignore")
def fit_head(grouped: Moments, n_components: int, *, axes: Doubles | None = None) -> HeadFit:
    """Fit each head alone. `axes` (..., k, d), unit vectors from another solver, replace the eigenvectors."""
    whole = grouped.total()
    axes, ratio, eigengap = _components(whole, n_components, axes)
    correlation = _correlation(whole, axes)
    error = np.full_like(correlation, np.nan)
    if len(grouped.count) >= MIN_GROUPS:
        rest = whole.without(grouped)
        replicates = _correlation(rest, _aligned_axes(rest, axes))
        error = _where_enough(grouped, standard_error(correlation, replicates, grouped.count))
    return HeadFit(
        finite=np.asarray(np.isfinite(_trace(whole))),
        n_samples=np.asarray(whole.count).astype(np.int64),
        position_variance=_position_variance(whole),
        correlation=correlation,
        p_value=_p_value(correlation, whole.count),
        explained_variance_ratio=ratio,
        correlation_se=error,
        eigengap=eigengap,
        jackknife_p_value=_jackknife_p_value(correlation, error, grouped),
    )


@np.errstate(divide="ignore", invalid="ignore", over="ignore")
def fit_joint(queries: Moments, keys: Moments, n_components: int, *, axes: Doubles | None = None) -> JointFit:
    """Fit each query head pooled with its keys. Both have the same groups; their head axes broadcast."""
    q, k = queries.total(), keys.total()
    pooled = q.merge(k)
    axes, ratio, eigengap = _components(pooled, n_components, axes)
    r_q, r_k = _correlation(q, axes), _correlation(k, axes)
    sign = orientation(r_q, r_k)
    axes, r_q, r_k = axes * sign[..., None], r_q * sign, r_k * sign
    r_q_se = r_k_se = np.full_like(r_q, np.nan)
    replicates = None
    if len(queries.count) >= MIN_GROUPS:
        q_rest, k_rest = q.without(queries), k.without(keys)
        rest, sizes = q_rest.merge(k_rest), queries.count + keys.count
        moved = _aligned_axes(rest, axes)
        moved_q = _where_enough(queries, _correlation(q_rest, moved))
        moved_k = _where_enough(keys, _correlation(k_rest, moved))
        r_q_se, r_k_se = standard_error(r_q, moved_q, sizes), standard_error(r_k, moved_k, sizes)
        share = _scatter_along(rest, moved[..., :1, :]) / _trace(rest)[..., None]
        share = _where_enough(queries, _where_enough(keys, share))
        replicates = Replicates(sizes, share[..., 0], moved_q[..., 0], moved_k[..., 0])
    centre, separation = pooled.mean[..., :-1], _separation(q, k, axes)
    return JointFit(replicates, centre, axes, ratio, r_q, r_k, r_q_se, r_k_se, eigengap, separation)


@np.errstate(divide="ignore", invalid="ignore", over="ignore")
def refit_first(q: Moments, k: Moments, fit: JointFit) -> Doubles:
    """Return `r_q` and `r_k` (..., 2) on the first component of moments near `fit`'s, with its sign."""
    pooled = q.merge(k)
    reference = np.broadcast_to(fit.axes[..., :1, :], (*pooled.count.shape, 1, pooled.width))
    # Power iteration finds a component that stands out, at a tenth of the cost of a full eigendecomposition.
    # The heads where it does not settle try a power of the matrix, and only then the full eigendecomposition.
    axis, unsettled = _power_steps(reference, pooled.scatter[..., :-1, :-1])
    slow = pooled[unsettled]
    near_top = _scatter_along(slow, axis[unsettled])[..., None]  # dividing by it keeps the power in range
    raised = np.linalg.matrix_power(slow.scatter[..., :-1, :-1] / near_top, _MATRIX_POWER)
    found, tied = _power_steps(axis[unsettled], raised)
    found[tied] = _aligned_axes(slow[tied], reference[unsettled][tied])
    axis[unsettled] = found
    return np.concatenate([_correlation(q, axis), _correlation(k, axis)], axis=-1)


def _power_steps(axis: Doubles, matrix: Doubles) -> tuple[Doubles, NDArray[np.bool_]]:
    """Turn each axis towards its matrix's first eigenvector, and say which have not got there."""
    for _ in range(_POWER_STEPS):
        before, axis = axis, axis @ matrix
        axis /= np.linalg.norm(axis, axis=-1, keepdims=True)
    return axis, np.linalg.norm(axis - before, axis=(-2, -1)) > _SETTLED


def without_gap(q: Moments, k: Moments) -> tuple[Moments, Moments]:
    """Move the keys onto the queries' mean, which is the same as centring each on its own."""
    return q, Moments(k.count, q.mean, k.scatter)


def fit_centred(q: Moments, k: Moments) -> JointFit:
    """Fit the first joint component of queries and keys that are each centred. They have no groups."""
    return fit_joint(*without_gap(q[None], k[None]), 1)


def first_correlations(fit: JointFit) -> Doubles:
    """Return `r_q` and `r_k` (..., 2) on the first component."""
    return np.concatenate([fit.r_q[..., :1], fit.r_k[..., :1]], axis=-1)


@dataclass(frozen=True, eq=False)
class Geometry:
    """What lies behind the first joint component. Each number is a column of `qk_geometry`."""

    centred_replicates: Doubles | None  # (groups, ..., 2): the centred `r_q` and `r_k` without each group
    gap_alignment: Doubles  # (...), like those below
    gap_share: Doubles
    centred_explained_variance: Doubles
    centred_r_q: Doubles
    centred_r_k: Doubles
    drift_r_q: Doubles
    drift_r_k: Doubles
    bias_strength: Doubles


@np.errstate(divide="ignore", invalid="ignore", over="ignore")
def fit_geometry(queries: Moments, keys: Moments, fit: JointFit) -> Geometry:
    """Set the gap between the mean query and the mean key apart from what varies within each."""
    q, k = queries.total(), keys.total()
    pooled, gap = q.merge(k), (q.mean - k.mean)[..., :-1]
    between = q.count * k.count / pooled.count * (gap**2).sum(axis=-1)
    floor, total = _noise_floor(pooled), _trace(pooled)
    cosine = np.abs((fit.axes[..., 0, :] * gap).sum(axis=-1)) / np.linalg.norm(gap, axis=-1)
    centred, replicates = fit_centred(q, k), None
    if fit.replicates is not None:
        replicates = refit_first(*without_gap(q.without(queries), k.without(keys)), centred)
        replicates = _where_enough(queries, _where_enough(keys, replicates))
    drift = drift_axis(q, k)
    drift_r_q, drift_r_k = _correlation(q, drift)[..., 0], _correlation(k, drift)[..., 0]
    slope = (drift[..., 0, :] * k.scatter[..., -1, :-1]).sum(axis=-1) / _position_scatter(k)
    bias = (drift[..., 0, :] * q.mean[..., :-1]).sum(axis=-1) * slope
    centred_axis = centred.axes[..., :1, :]
    return Geometry(
        centred_replicates=replicates,
        gap_alignment=np.where(between > floor, np.minimum(cosine, 1), np.nan),
        gap_share=np.where(total > floor, between / total, np.nan),
        centred_explained_variance=centred.explained_variance[..., 0],
        centred_r_q=centred.r_q[..., 0],
        centred_r_k=_correlation(k, centred_axis)[..., 0],
        drift_r_q=drift_r_q,
        drift_r_k=drift_r_k,
        bias_strength=np.where(np.isnan(drift_r_q) & np.isnan(drift_r_k), np.nan, bias),
    )


@np.errstate(divide="ignore", invalid="ignore", over="ignore")
def drift_axis(q: Moments, k: Moments) -> Doubles:
    """Return the unit vector (..., 1, d) along which queries and keys move as position grows."""
    drift = sum(side.scatter[..., -1:, :-1] / side.count[..., None, None] for side in (q, k))
    return np.asarray(drift / np.linalg.norm(drift, axis=-1, keepdims=True))


def _eigen(moments: Moments) -> tuple[Doubles, Doubles]:
    """Return the scatter's eigenvalues, largest first, and its eigenvectors as rows."""
    scatter = moments.scatter[..., :-1, :-1]
    # One head that overflowed must not stop LAPACK for the rest. Its noise floor is NaN, so it gets no fit.
    finite = np.isfinite(_trace(moments))
    values, vectors = np.linalg.eigh(
        scatter if finite.all() else np.where(finite[..., None, None], scatter, 0)
    )
    return values[..., ::-1], vectors[..., ::-1].swapaxes(-1, -2)


def orientation(r_q: Doubles, r_k: Doubles) -> Doubles:
    """Return the sign, 1 or -1, that makes each component's `r_q` positive or, where that is weak, `r_k`."""
    leader = np.where((np.abs(r_q) >= _WEAK_R_Q) | np.isnan(r_k), r_q, r_k)
    return np.where(leader < 0, -1.0, 1.0)


def _components(
    moments: Moments, n_components: int, axes: Doubles | None
) -> tuple[Doubles, Doubles, Doubles]:
    """Return the leading axes, with their shares of the variance and their eigengaps."""
    values, vectors = _eigen(moments)
    axes = np.asarray(vectors if axes is None else axes, np.float64)[..., :n_components, :]
    largest = np.take_along_axis(axes, np.abs(axes).argmax(axis=-1, keepdims=True), axis=-1)
    real = (values > _noise_floor(moments)[..., None])[..., :n_components]
    axes = np.where(real[..., None], axes * np.sign(largest), np.nan)
    steps = -np.diff(np.maximum(values, 0), axis=-1, prepend=np.nan, append=np.nan)
    eigengap = (np.fmin(steps[..., :-1], steps[..., 1:]) / values)[..., :n_components]
    return axes, _scatter_along(moments, axes) / _trace(moments)[..., None], np.where(real, eigengap, np.nan)


def _aligned_axes(moments: Moments, reference: Doubles) -> Doubles:
    axes = _eigen(moments)[1][..., : reference.shape[-2], :]
    return axes * np.where((axes * reference).sum(axis=-1, keepdims=True) < 0, -1.0, 1.0)


def _trace(moments: Moments) -> Doubles:
    return np.asarray(np.trace(moments.scatter[..., :-1, :-1], axis1=-2, axis2=-1))


def _noise_floor(moments: Moments) -> Doubles:
    """Return the scatter, along one axis, at or under which a set of vectors counts as constant."""
    offset = moments.count * (moments.mean[..., :-1] ** 2).sum(axis=-1)
    return np.asarray(_INPUT_NOISE * offset + (_INPUT_NOISE + _SOLVER_NOISE) * np.abs(_trace(moments)))


def _scatter_along(moments: Moments, axes: Doubles) -> Doubles:
    return np.asarray(((axes @ moments.scatter[..., :-1, :-1]) * axes).sum(axis=-1))


def _position_scatter(moments: Moments) -> Doubles:
    # Whole-number positions that differ at all have a scatter of at least a half.
    scatter = moments.scatter[..., -1, -1]
    return np.where(scatter > 0.25, scatter, np.nan)


def _correlation(moments: Moments, axes: Doubles) -> Doubles:
    along = _scatter_along(moments, axes)
    along = np.where(along > _noise_floor(moments)[..., None], along, np.nan)
    cross = (axes * moments.scatter[..., -1:, :-1]).sum(axis=-1)
    return np.asarray(np.clip(cross / np.sqrt(along * _position_scatter(moments)[..., None]), -1, 1))


def _position_variance(moments: Moments) -> Doubles:
    linear = (moments.scatter[..., -1, :-1] ** 2).sum(axis=-1) / _position_scatter(moments)
    total = _trace(moments)
    return np.where(total > _noise_floor(moments), np.minimum(linear / total, 1), np.nan)


def _separation(q: Moments, k: Moments, axes: Doubles) -> Doubles:
    gap = (axes * (q.mean - k.mean)[..., None, :-1]).sum(axis=-1)
    spread = sum(_scatter_along(side, axes) / side.count[..., None] for side in (q, k))
    floor = sum((_noise_floor(side) / side.count)[..., None] for side in (q, k))
    return np.where(spread > floor, gap**2 / spread, np.nan)


def _p_value(r: Doubles, count: Doubles) -> Doubles:
    from scipy.special import betainc

    freedom = count[..., None] - 2
    # Any two points lie on a line, which is no evidence.
    return np.where((freedom == 0) & ~np.isnan(r), 1.0, betainc(freedom / 2, 0.5, (1 - r) * (1 + r)))


def _jackknife_p_value(r: Doubles, error: Doubles, grouped: Moments) -> Doubles:
    from scipy.special import stdtr

    freedom = (grouped.count > 0).sum(axis=0)[..., None] - 1
    return np.asarray(2 * stdtr(freedom, -np.abs(r) / error))


def _where_enough(grouped: Moments, error: Doubles) -> Doubles:
    return np.where(((grouped.count > 0).sum(axis=0) >= MIN_GROUPS)[..., None], error, np.nan)
