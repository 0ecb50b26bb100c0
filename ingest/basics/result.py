"""What an analyzer returns."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from eigenhouse.warehouse.storage.jobs import CheckpointFacts, Finding, ProbeFacts

if TYPE_CHECKING:
    import pyarrow as pa

NOTHING_FINITE = Finding(
    "non_finite",
    "The queries or keys of every measured layer hold NaN or infinity. If the model ran in float16, pass "
    "--dtype float32; otherwise its weights have diverged, and --only weights shows which.",
)
NOT_APPLICABLE = "not_applicable"


@dataclass(frozen=True, eq=False)
class Result:
    """One job's rows by table name, without the `model`, `checkpoint` and `probe` columns."""

    rows: Mapping[str, pa.Table]
    findings: Sequence[Finding] = ()
    probe_facts: ProbeFacts | None = None
    probe_suffix: str = ""  # names a second probe from the same pass, such as "-pre-rope"
    checkpoint_facts: CheckpointFacts | None = None  # what running the model showed and its files did not


def left_out(reason: str) -> Result:
    """Return the result of an analyzer that does not apply. It is stored, so that a rerun knows."""
    return Result({}, [Finding(NOT_APPLICABLE, reason)])


def table_of(**columns: Any) -> pa.Table:
    """Return a row for each element of the arrays, once they are broadcast. What is not finite is NULL."""
    import numpy as np
    import pyarrow as pa

    arrays = [array.ravel() for array in np.broadcast_arrays(*columns.values())]
    masks = [~np.isfinite(array) if array.dtype.kind == "f" else None for array in arrays]
    return pa.table([pa.array(a, mask=m) for a, m in zip(arrays, masks, strict=True)], names=list(columns))
