"""The tables that come from the weights alone."""

from eigenhouse.warehouse.tables.common import CHECKPOINT, LAYER, MATRIX_KEY, MODEL, QUERY_HEAD, declare
from eigenhouse.warehouse.tables.schema import Column

# The roles that `effective_dimensionality` knows, from input to output.
MATRICES = ("W_E", "W_pos", "W_Q", "W_K", "W_V", "W_O", "W_router", "W_gate", "W_in", "W_out", "W_U")

WEIGHT_SPECTRA = declare(
    "weight_spectra",
    "The singular values of every weight matrix, attention head by head.",
    (
        MODEL,
        CHECKPOINT,
        Column("layer", "integer", "Layer, from 0; NULL outside the layers."),
        Column("matrix", "varchar", "Role, such as `W_Q` or `W_in`; the tensor's own name if unknown."),
        Column("head", "integer", "Head, from 0 (key/value head for `W_K`, `W_V`); NULL if not split."),
        Column("expert", "integer", "Expert, from 0; NULL outside a mixture of experts."),
    ),
    Column("n_rows", "integer", "Outputs, or tokens of an embedding; a circuit's is the head size."),
    Column("n_cols", "integer", "Inputs; a circuit's is the head size."),
    Column("n_values", "integer", "Length of the spectrum. Known even where an import gave no shape."),
    Column("singular_values", "double[]", "All singular values, descending; NULL if not finite."),
    Column("participation_ratio", "double", "`(sum s)^2 / sum s^2`: an effective number of dimensions."),
    Column("alpha", "double", "Power-law exponent of the tail of `s^2`."),
    Column("alpha_tail", "integer", "Number of values that `alpha` was fitted to. Distrust a few."),
    Column("alpha_problem", "varchar", "Why `alpha` is NULL."),
    Column("tied", "boolean", "True for a `W_U` that is the embedding. Count it once in totals."),
    Column("is_update", "boolean", "True for an adapter's scaled update, rather than a weight."),
    Column("tensor_name", "varchar", "Name of the tensor, with an index if it is part of one."),
    Column("tensor_hash", "varchar", "Hash of the tensor's values."),
    Column("problem", "varchar", "Why the metrics are NULL: the matrix is all zero or not finite."),
    MATRIX_KEY,
    Column("sketch", "float[]", "251 signed sums of the entries, which `weight_distance` compares."),
)

HEAD_COPYING = declare(
    "head_copying",
    "Whether each head writes back what it reads, from its weights alone.",
    (MODEL, CHECKPOINT, LAYER, QUERY_HEAD),
    Column(
        "ov_copying",
        "double",
        "Sum of the OV circuit's eigenvalues over the sum of their moduli: 1 copies, and -1 suppresses.",
        label="OV copying",
        group="composition",
        scale="correlation",
    ),
    analyzer="composition",
)

HEAD_COMPOSITION = declare(
    "head_composition",
    "The 8 earlier heads that each head's queries, keys and values read most, from the weights alone.",
    (
        MODEL,
        CHECKPOINT,
        LAYER,
        QUERY_HEAD,
        Column("kind", "varchar", "What reads the source: the head's `q`, `k` or `v`."),
        Column("from_layer", "integer", "Layer of the source, which is an earlier one."),
        Column("from_head", "integer", "Query head of the source."),
    ),
    Column("score", "double", "`norm(AB) / (norm(A) norm(B))` of the two heads' circuits, from 0 to 1."),
    Column("chance", "double", "Root mean square of the scores of unrelated heads."),
)

WEIGHT_TABLES = (WEIGHT_SPECTRA, HEAD_COPYING, HEAD_COMPOSITION)
