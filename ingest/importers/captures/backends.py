"""Three ways to the same components. Error bars always come from the moments."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray
from threadpoolctl import threadpool_limits

from eigenhouse.ingest.basics.devices import choose_device, usable_cores
from eigenhouse.ingest.importers.captures.plan import Method
from eigenhouse.ingest.importers.captures.summary import Rows, Summary
from eigenhouse.ingest.math.arrays import Doubles
from eigenhouse.ingest.math.pca import (
    DEFAULT_COMPONENTS,
    HeadFit,
    JointFit,
    fit_head,
    fit_joint,
    supported_components,
)


class Backend:
    """`moments` streams. `sklearn` and `torch` hold a head and its keys in memory, and take their SVD."""

    def __init__(self, method: Method) -> None:
        self.name, self.components = method.backend, method.components or DEFAULT_COMPONENTS
        self.device = str(choose_device(method.device)) if self.name == "torch" else "cpu"

    @contextmanager
    def sharing_cores(self, workers: int) -> Iterator[None]:
        """Give each worker its share of the BLAS threads."""
        # Moments multiply small matrices, where more threads gain nothing and, on a busy machine, spin.
        share = 1 if self.name == "moments" else max(usable_cores() // workers, 1)
        if self.name == "sklearn":
            import sklearn.decomposition  # noqa: F401 (SciPy's own BLAS must be loaded to be limited)
        if self.name != "torch":
            with threadpool_limits(share):
                yield
            return
        import torch

        before = torch.get_num_threads()
        try:
            torch.set_num_threads(share)
            with threadpool_limits(share, "blas"):
                yield
        finally:
            torch.set_num_threads(before)

    def fit_head(self, head: Summary) -> HeadFit:
        n_components = min(self.components, supported_components(head.files.n_rows, head.moments.width))
        if head.rows is None or head.files.n_rows < 2:
            return fit_head(head.moments, n_components)
        axes, ratio = self._solve(head.rows.vectors, n_components)
        fit = fit_head(head.moments, n_components, axes=axes)
        fit = replace(fit, explained_variance_ratio=_where_defined(fit.explained_variance_ratio, ratio))
        if self.name != "sklearn":
            return fit
        correlation, p_value = _pearson(head.rows, axes, fit.correlation)
        return replace(fit, correlation=correlation, p_value=p_value)

    def fit_joint(self, queries: Summary, keys: Summary) -> JointFit:
        n_rows = queries.files.n_rows + keys.files.n_rows
        n_components = min(self.components, supported_components(n_rows, keys.moments.width))
        if queries.rows is None or keys.rows is None:
            return fit_joint(queries.moments, keys.moments, n_components)
        axes, ratio = self._solve(np.concatenate([queries.rows.vectors, keys.rows.vectors]), n_components)
        fit = fit_joint(queries.moments, keys.moments, n_components, axes=axes)
        fit = replace(fit, explained_variance=_where_defined(fit.explained_variance, ratio))
        if self.name != "sklearn":
            return fit
        r_q, r_k = _pearson(queries.rows, fit.axes, fit.r_q)[0], _pearson(keys.rows, fit.axes, fit.r_k)[0]
        return replace(fit, r_q=r_q, r_k=r_k)

    @np.errstate(divide="ignore", invalid="ignore")  # a constant head has no variance to share out
    def _solve(self, vectors: NDArray[Any], n_components: int) -> tuple[Doubles, Doubles]:
        """Return the leading axes and their shares of the variance."""
        vectors = vectors.astype(np.float64)
        if self.name == "sklearn":
            from sklearn.decomposition import PCA

            pca = PCA(n_components, svd_solver="full", copy=False).fit(vectors)
            return pca.components_, pca.explained_variance_ratio_
        import torch

        vectors -= vectors.mean(axis=0)  # in float64, which Apple's GPUs lack
        dtype = torch.float32 if self.device == "mps" else torch.float64
        solved = torch.linalg.svd(torch.from_numpy(vectors).to(self.device, dtype), full_matrices=False)
        variances, axes = solved.S.cpu().double().numpy() ** 2, solved.Vh.cpu().double().numpy()
        return axes[:n_components], variances[:n_components] / variances.sum()


def _where_defined(from_moments: Doubles, values: Doubles) -> Doubles:
    return np.where(np.isnan(from_moments), np.nan, values)


def _pearson(rows: Rows, axes: Doubles, from_moments: Doubles) -> tuple[Doubles, Doubles]:
    """Return SciPy's r and p for the components that have one."""
    from scipy.stats import pearsonr

    r, p_value = np.full((2, len(axes)), np.nan)
    if (defined := ~np.isnan(from_moments)).any():
        result = pearsonr(axes[defined] @ rows.vectors.T, rows.positions.astype(np.float64), axis=-1)
        r[defined], p_value[defined] = result.statistic, result.pvalue
    return r, p_value
