"""From fitted heads to rows of the activation tables, and to warnings about what is undefined."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import fields
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import ArrayLike, NDArray

from eigenhouse.ingest.analyzers.position_pca.control import Control, Excess
from eigenhouse.ingest.basics.result import table_of
from eigenhouse.ingest.math.arrays import Doubles
from eigenhouse.ingest.math.pca import Geometry, HeadFit, JointFit
from eigenhouse.warehouse.storage.jobs import Finding

POINTS_PER_KIND = 256
_HEAD_COLUMNS = (
    *("correlation", "correlation_se", "p_value", "jackknife_p_value"),
    *("explained_variance_ratio", "eigengap"),
)
_CONTROL_COLUMNS = ("explained_variance", "r_q", "r_k")
_JOINT_COLUMNS = (*_CONTROL_COLUMNS, "r_q_se", "r_k_se", "eigengap", "qk_separation")
_GAPS = {
    "non_finite": "hold NaN or infinity, so their results are NULL",
    "constant_head": "do not vary, so their results are NULL",
    "single_position": "have a single position, so their correlations are NULL",
    "few_components": "vary in fewer directions than there are components, so the rest are NULL",
}


class QKRows:
    """Collects one probe's rows. `head` is a number for one head's fit, or an array for a batch's."""

    def __init__(self) -> None:
        self._parts: dict[str, list[dict[str, NDArray[Any]]]] = defaultdict(list)
        self._geometry: list[pa.Table] = []
        self._gaps: dict[str, list[tuple[int, int, str]]] = defaultdict(list)

    def add_head(
        self, layer: int, head: ArrayLike, kind: str, fit: HeadFit, uses_rope: bool | None = None
    ) -> None:
        """Add rows to `head_pca` and `head_position`."""
        at = {"layer": layer, "head": _per_component(head), "kind": kind}
        at["pca_dim"] = np.arange(fit.correlation.shape[-1])
        self._add("head_pca", **at, n_samples=_per_component(fit.n_samples), **_named(fit, _HEAD_COLUMNS))
        of_head = {"position_variance": fit.position_variance, "uses_rope": uses_rope}
        self._add("head_position", layer=layer, head=head, kind=kind, **of_head)
        for index, number in np.ndenumerate(np.asarray(head)):
            for gap in _gaps_of(fit, index):
                self._gaps[gap].append((layer, int(number), kind))

    def add_joint(
        self, layer: int, head: ArrayLike, kv_head: ArrayLike, fit: JointFit, uses_rope: bool | None = None
    ) -> None:
        """Add rows to `qk_pca`."""
        self._add("qk_pca", **_joint_columns(layer, head, kv_head, fit, _JOINT_COLUMNS), uses_rope=uses_rope)

    def add_geometry(
        self,
        layer: int,
        head: ArrayLike,
        kv_head: ArrayLike,
        fit: JointFit,
        geometry: Geometry,
        excess: Excess | None = None,
    ) -> None:
        """Add rows to `qk_geometry`."""
        heads = np.ravel(head)
        numbers = [field.name for field in fields(geometry) if field.name != "centred_replicates"]
        rows = table_of(layer=layer, head=heads, kv_head=kv_head, **_named(geometry, numbers))
        columns = dict(zip(rows.column_names, rows.columns, strict=True))
        columns["pc0_axis"] = _lists(fit.axes[..., 0, :].reshape(len(heads), -1))
        usable = np.zeros(len(heads), bool)
        if fit.replicates is not None:
            for name in _CONTROL_COLUMNS:
                values = getattr(fit.replicates, name).reshape(-1, len(heads)).T.copy()
                values[np.isnan(getattr(fit, name)[..., 0]).ravel()] = np.nan
                columns[f"{name}_replicates"] = _lists(values)
                usable |= ~np.isnan(values).any(axis=1)
            sizes = np.where(usable[:, None], fit.replicates.sizes.reshape(-1, len(heads)).T, np.nan)
            columns["group_sizes"] = _lists(sizes).cast(pa.list_(pa.int64()))
        pairs = {"centred": geometry.centred_replicates} | (excess.replicates if excess else {})
        for prefix, pair in pairs.items():
            if pair is not None:
                r_q, r_k = pair.reshape(-1, len(heads), 2).T
                columns |= {f"{prefix}_r_q_replicates": _lists(r_q), f"{prefix}_r_k_replicates": _lists(r_k)}
        self._geometry.append(pa.table(columns))

    def add_control(
        self, layer: int, kv_heads: NDArray[Any], control: Control, length: int, excess: Excess | None
    ) -> None:
        """Add a whole layer's rows to `qk_rope_only`."""
        of_first = {f"centred_{name}": getattr(control.centred, name) for name in _CONTROL_COLUMNS}
        errors = np.full((1, 2), np.nan) if excess is None else excess.errors
        of_first |= {"excess_r_q_se": errors[:, :1], "excess_r_k_se": errors[:, 1:]}
        is_first = np.arange(control.joint.r_q.shape[-1]) == 0
        self._add(
            "qk_rope_only",
            **_joint_columns(layer, np.arange(len(kv_heads)), kv_heads, control.joint, _CONTROL_COLUMNS),
            context_length=length,
            **{name: np.where(is_first, values, np.nan) for name, values in of_first.items()},
        )

    def add_points(
        self, layer: int, head: int, kv_head: int, kind: str, positions: NDArray[Any], projected: Doubles
    ) -> None:
        """Add rows to `qk_projections`. `projected` is `(vectors - fit.centre) @ fit.axes.T`."""
        missing = np.full(len(positions), np.nan)
        columns = {f"pc{pc}": projected[:, pc] if pc < projected.shape[1] else missing for pc in range(3)}
        point = np.arange(len(positions))
        at = {"layer": layer, "head": head, "kv_head": kv_head}
        self._add("qk_projections", **at, kind=kind, point=point, position=positions, **columns)

    def tables(self) -> dict[str, pa.Table]:
        """Return the tables that have rows, with NULL for NaN."""
        tables = {
            table: table_of(**{name: np.concatenate([part[name] for part in parts]) for name in parts[0]})
            for table, parts in self._parts.items()
        }
        if self._geometry:
            tables["qk_geometry"] = pa.concat_tables(self._geometry, promote_options="default")
        return tables

    def findings(self) -> list[Finding]:
        """Return one finding for each reason that some heads have NULLs."""
        return [
            Finding(gap, f"The vectors of {_name_heads(self._gaps[gap])} {text}.")
            for gap, text in _GAPS.items()
            if gap in self._gaps
        ]

    def _add(self, table: str, **columns: Any) -> None:
        arrays = np.broadcast_arrays(*columns.values())
        self._parts[table].append({name: array.ravel() for name, array in zip(columns, arrays, strict=True)})


def positional_strength(fit: JointFit) -> Doubles:
    """Return what ranks heads for `qk_projections`: `|r_q| + |r_k|` on the first component, or NaN."""
    return np.asarray(np.abs(fit.r_q[..., 0]) + np.abs(fit.r_k[..., 0]))


def _per_component(values: ArrayLike) -> NDArray[Any]:
    return np.asarray(values)[..., None]


def _joint_columns(
    layer: int, head: ArrayLike, kv_head: ArrayLike, fit: JointFit, names: tuple[str, ...]
) -> dict[str, Any]:
    keys = {"layer": layer, "head": _per_component(head), "kv_head": _per_component(kv_head)}
    return keys | {"pc": np.arange(fit.r_q.shape[-1])} | _named(fit, names)


def _named(fit: HeadFit | JointFit | Geometry, names: Sequence[str]) -> dict[str, Any]:
    return {name: getattr(fit, name) for name in names}


def _lists(rows: Doubles) -> pa.Array:
    """Return each row as a list, or as NULL if any of it is NaN."""
    undefined = np.isnan(rows).any(axis=1)
    offsets = np.append(0, np.cumsum(~undefined) * rows.shape[1]).astype(np.int32)
    return pa.ListArray.from_arrays(offsets, rows[~undefined].ravel(), mask=pa.array(undefined))


def _gaps_of(fit: HeadFit, index: tuple[int, ...]) -> list[str]:
    undefined = np.isnan(fit.explained_variance_ratio[index])
    if undefined[0]:
        return ["constant_head" if fit.finite[index] else "non_finite"]
    found = {"single_position": np.isnan(fit.correlation[index][0]), "few_components": undefined.any()}
    return [gap for gap, present in found.items() if present]


def _name_heads(heads: list[tuple[int, int, str]]) -> str:
    named = ", ".join(f"layer {layer} {kind} head {head}" for layer, head, kind in sorted(heads)[:4])
    return named if len(heads) <= 4 else f"{named} and {len(heads) - 4} more"
