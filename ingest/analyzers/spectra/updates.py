"""The rows of `weight_changes`: every matrix of a checkpoint against the same one of its base."""

import math
from collections.abc import Iterator, Sequence
from statistics import fmean

from eigenhouse.ingest.analyzers.interface import Result
from eigenhouse.ingest.analyzers.spectra.measure import for_each
from eigenhouse.ingest.analyzers.spectra.rows import NOT_FINITE, Row, as_table
from eigenhouse.ingest.analyzers.spectra.sketches import read_once
from eigenhouse.ingest.basics.progress import some_names
from eigenhouse.ingest.math.arrays import Floats
from eigenhouse.ingest.math.change import Change, changes
from eigenhouse.ingest.models.weights.checkpoint import Weights
from eigenhouse.ingest.models.weights.matrix import Matrix
from eigenhouse.warehouse.basics.errors import EigenhouseError
from eigenhouse.warehouse.basics.participation import participation_ratio
from eigenhouse.warehouse.storage.jobs import Finding
from eigenhouse.warehouse.tables.changes import WEIGHT_CHANGES

# Below this mean cosine, two models count as unrelated. The view `weight_distance` uses the same threshold.
_UNRELATED = 0.1
_BY_TOKEN = ("W_E", "W_U")
_Place = tuple[int | None, str, int | None]


def measure_updates(tuned: Weights, base: Weights, layers: Sequence[int] | None, **names: str) -> Result:
    """Compare the matrices that both have, and name the others. `names` are the base's two columns."""
    ours = _by_place(tuned.matrices(layers))
    theirs = _by_place([m for m in base.matrices() if layers is None or m.layer in (None, *layers)])
    pairs = {at: (theirs[at], m) for at, m in ours.items() if at in theirs and _are_alike(theirs[at], m)}
    others = [_unmatched(at, theirs.get(at), ours.get(at)) for at in ours | theirs if at not in pairs]
    if not pairs:
        raise EigenhouseError(
            f"The two have no matrix of the same role and shape: {_label(others[0])} is "
            f"{others[0]['problem']}. Give the model that this one was trained from as --base."
        )
    untied = [pair for pair in pairs.values() if not (pair[0].tied and pair[1].tied)]
    rows = for_each("Changes", lambda pair: _rows(*pair), untied, [m for _, m in untied], copies=3)
    if len(untied) < len(pairs):
        rows += [row | {"matrix": "W_U", "tied": True} for row in rows if row["matrix"] == "W_E"]
    findings = [*_of_shapes(list(pairs.values()), others), *_of_values(rows, tuned, base, layers is None)]
    table = as_table([row | names for row in (*rows, *others)], WEIGHT_CHANGES)
    return Result({WEIGHT_CHANGES.name: table}, findings)


def _by_place(matrices: Sequence[Matrix]) -> dict[_Place, Matrix]:
    return {(matrix.layer, matrix.name, matrix.expert): matrix for matrix in matrices}


def _are_alike(base: Matrix, tuned: Matrix) -> bool:
    return base.shape == tuned.shape or (base.name in _BY_TOKEN and base.shape[1:] == tuned.shape[1:])


def _unmatched(at: _Place, base: Matrix | None, tuned: Matrix | None) -> Row:
    if base is None or tuned is None:
        problem = "not in the base" if base is None else "only in the base"
    else:
        problem = f"{list(tuned.shape)}, and {list(base.shape)} in the base"
    return dict(zip(("layer", "matrix", "expert"), at, strict=True)) | {"tied": False, "problem": problem}


def _label(row: Row) -> str:
    return str(row["matrix"]) + ("" if row["layer"] is None else f" of layer {row['layer']}")


def _rows(base: Matrix, tuned: Matrix) -> list[Row]:
    n_rows, n_columns = min(base.shape[-2], tuned.shape[-2]), base.shape[-1]
    writes = base.name.startswith("W_O") or base.name == "W_out"  # its rows are on the residual stream's side
    other_side, stream_side = (n_columns, n_rows) if writes else (n_rows, n_columns)
    base, tuned = read_once(base), read_once(tuned)

    def whole(matrix: Matrix) -> Floats:
        values = matrix.values().reshape(-1, *matrix.shape[-2:])[:, :n_rows]
        return values.swapaxes(1, 2) if writes else values

    def pairs() -> Iterator[tuple[Floats, Floats]]:
        if len(base.shape) == 3 or other_side <= stream_side:
            yield whole(base), whole(tuned)
            return
        # If one vocabulary is larger than the other, its extra rows are left out.
        for first, second in zip(base._tensor.tall_blocks(), tuned._tensor.tall_blocks(), strict=False):
            shared = min(first.shape[1], second.shape[1])
            yield first[:, :shared], second[:, :shared]

    place = {"layer": base.layer, "matrix": base.name, "expert": base.expert}
    place |= {"n_rows": n_rows, "n_cols": n_columns, "tied": False}
    return [
        place | {"head": head if len(base.shape) == 3 else None} | _measures(change)
        for head, change in enumerate(changes(pairs, wide=other_side < stream_side))
    ]


def _measures(change: Change | None) -> Row:
    if change is None:
        return {"problem": NOT_FINITE}
    values, base, tuned, subspaces = change
    norm = math.hypot(*values)
    cosine = (base**2 + tuned**2 - norm**2) / (2 * base * tuned) if base * tuned else None
    return {
        "relative_change": norm / base if base else None,
        "change_norm": norm,
        "base_norm": base,
        "cosine": None if cosine is None else max(min(cosine, 1.0), -1.0),
        "singular_values": values,
        "participation_ratio": float(participation_ratio(values)) if norm else None,
        **subspaces._asdict(),
        "problem": None if base else "all zero in the base",
    }


def _of_shapes(pairs: Sequence[tuple[Matrix, Matrix]], others: Sequence[Row]) -> Iterator[Finding]:
    if others:
        yield Finding(
            "unmatched_matrices",
            f"These are missing from one side of the diff, or of another shape, and are left out: "
            f"{some_names(list(dict.fromkeys(map(_label, others))))}. The `problem` column of "
            "`weight_changes` has them all.",
        )
    if resized := [(base, tuned) for base, tuned in pairs if base.shape != tuned.shape]:
        before, after = (matrix.shape[0] for matrix in resized[0])
        yield Finding(
            "vocabulary_changed",
            f"The vocabulary has {after:,} tokens, and the base's {before:,}. The diff compares "
            f"{' and '.join(base.name for base, _ in resized)} on the first {min(before, after):,} rows, "
            "which is right only if those tokens kept their ids.",
        )


def _of_values(rows: Sequence[Row], tuned: Weights, base: Weights, is_whole: bool) -> Iterator[Finding]:
    cosines = [row["cosine"] for row in rows if row.get("cosine") is not None and not row["tied"]]
    if cosines and fmean(cosines) < _UNRELATED:
        yield Finding(
            "unrelated_weights",
            f"Its matrices have a mean cosine of {fmean(cosines):.3f} with the base's, as those of unrelated "
            "initialisations do. Unless it was trained from that base, the distance means nothing.",
        )
    if broken := [row for row in rows if row["problem"] == NOT_FINITE]:
        yield Finding(
            "non_finite_matrix",
            f"The diff leaves out {len(broken)} of its matrices, which are not finite here or in the base. "
            f"The first is {_label(broken[0])}.",
        )
    ours, theirs = tuned.facts, base.facts
    if is_whole and ours.weights_hash != theirs.weights_hash and all(r.get("change_norm") == 0 for r in rows):
        yield Finding(
            "change_elsewhere",
            "The weights differ from the base's, but not where the diff looks. It does not compare vectors, "
            "such as biases and norms.",
        )
    if ours.stored_dtype and theirs.stored_dtype and ours.stored_dtype != theirs.stored_dtype:
        yield Finding(
            "dtypes_differ",
            f"It is stored in {ours.stored_dtype} and its base in {theirs.stored_dtype}, so rounding may be "
            "part of the change.",
        )
