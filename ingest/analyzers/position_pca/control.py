"""The RoPE-only control: what the joint fit would find if rotation were the only source of position."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from eigenhouse.ingest.math.arrays import Doubles
from eigenhouse.ingest.math.jackknife import standard_error
from eigenhouse.ingest.math.moments import Moments
from eigenhouse.ingest.math.pca import (
    Geometry,
    JointFit,
    first_correlations,
    fit_centred,
    fit_joint,
    refit_first,
    without_gap,
)
from eigenhouse.ingest.math.rope import Pairing, rotate_moments


@dataclass(frozen=True, eq=False)
class Control:
    """One layer's control at one context length."""

    joint: JointFit
    centred: JointFit


@dataclass(frozen=True, eq=False)
class Excess:
    """The jackknife of a fit less its control. The last axis of each array holds `r_q` and `r_k`."""

    errors: Doubles  # (heads, 2)
    replicates: dict[str, Doubles]  # (groups, heads, 2), by the prefix of their columns


@dataclass(frozen=True, eq=False)
class Unrotated:
    """The moments of one layer's queries and keys before rotation, in the jackknife's groups."""

    q: Moments
    k: Moments
    kv_heads: NDArray[np.intp]  # of each query head
    pairing: Pairing

    def control(self, table: Moments, n_components: int) -> Control:
        """Return the control for the positions of a rotary `table`."""
        q, k = self._rotated(self.q.total(), self.k.total(), table)
        return Control(fit_joint(q[None], k[None], n_components), fit_centred(q, k))

    def excess(self, table: Moments, control: Control, joint: JointFit, geometry: Geometry) -> Excess | None:
        """Return the jackknife of the fit less its control, or None if there are too few groups.

        Each group is left out of the fit and of the control together, so the noise that they share cancels.
        """
        if joint.replicates is None or geometry.centred_replicates is None:
            return None
        q, k = self._rotated(self.q.total().without(self.q), self.k.total().without(self.k), table)
        rope_only = refit_first(q, k, control.joint)
        excess = np.stack([joint.replicates.r_q, joint.replicates.r_k], axis=-1) - rope_only
        centred_excess = geometry.centred_replicates - refit_first(*without_gap(q, k), control.centred)
        estimate = first_correlations(joint) - first_correlations(control.joint)
        return Excess(
            standard_error(estimate, excess, joint.replicates.sizes),
            {"rope_only": rope_only, "excess": excess, "excess_centred": centred_excess},
        )

    def _rotated(self, q: Moments, k: Moments, table: Moments) -> tuple[Moments, Moments]:
        keys = rotate_moments(k, table, self.pairing)
        any_groups = (slice(None),) * (keys.count.ndim - 1)
        return rotate_moments(q, table, self.pairing), keys[(*any_groups, self.kv_heads)]
