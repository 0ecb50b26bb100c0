"""The table of exact differences between two checkpoints."""

from eigenhouse.warehouse.tables.common import CHECKPOINT, MATRIX_KEY, MODEL, declare
from eigenhouse.warehouse.tables.schema import Column
from eigenhouse.warehouse.tables.weights import WEIGHT_SPECTRA

_PLACE = ("layer", "matrix", "head", "expert")

WEIGHT_CHANGES = declare(
    "weight_changes",
    "The exact update from a base to a checkpoint, from `ingest diff`, attention head by head.",
    (
        MODEL,
        CHECKPOINT,
        Column("base_model", "varchar", "Name of the model that it is compared with."),
        Column("base_checkpoint", "varchar", "Name of that model's checkpoint."),
        *(column for column in WEIGHT_SPECTRA.columns if column.name in _PLACE),
    ),
    Column("n_rows", "integer", "Outputs, or the tokens that both vocabularies have."),
    Column("n_cols", "integer", "Inputs."),
    Column("relative_change", "double", "`change_norm / base_norm`; NULL if the base is zero."),
    Column("change_norm", "double", "Frobenius norm of the update."),
    Column("base_norm", "double", "Frobenius norm of the base."),
    Column("cosine", "double", "Cosine between the matrix and its base, each taken as one vector."),
    Column("singular_values", "double[]", "All singular values of the update, descending."),
    Column("participation_ratio", "double", "Effective number of dimensions of the update; NULL if zero."),
    Column("subspace_size", "integer", "`k`, the leading singular vectors compared: 10, or the rank."),
    Column("subspace_overlap", "double", "Share of the base's leading subspace that is kept, 0 to 1."),
    Column("chance_overlap", "double", "The overlap of two random subspaces of that size."),
    Column("base_gap", "double", "`1 - s[k+1] / s[k]` in the base. Near 0, little change swaps vectors."),
    Column("n_intruders", "integer", "Leading vectors whose best `abs(cos)` in the base is under 0.5."),
    Column("tied", "boolean", "True for a `W_U` that is the embedding in both. Count it once in totals."),
    Column("problem", "varchar", "Why numbers are NULL, such as a matrix that only one side has."),
    MATRIX_KEY,
)
