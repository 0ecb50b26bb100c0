"""Tables that describe what is stored. Their rows come from manifests and labels, not from Parquet."""

from eigenhouse.warehouse.tables.common import CHECKPOINT, MODEL, PROBE, declare
from eigenhouse.warehouse.tables.schema import Column

CHECKPOINTS = declare(
    "checkpoints",
    "Every stored checkpoint, with its place in training and its shape.",
    (MODEL, CHECKPOINT),
    Column("phase", "varchar", "Named stage of training."),
    Column("step", "bigint", "Training step or epoch. Steps may restart between phases."),
    Column("ordinal", "integer", "Training order within the model, from 0: phase, step, then name."),
    Column("source", "varchar", "Path or Hub id that was read."),
    Column("revision", "varchar", "Hub commit that was read."),
    Column("architecture", "varchar", "Model family."),
    Column("n_layers", "integer", "Number of layers."),
    Column("n_heads", "integer", "Query heads in a layer."),
    Column("n_kv_heads", "integer", "Key/value heads in a layer."),
    Column("d_head", "integer", "Size of a head."),
    Column("d_model", "integer", "Size of the residual stream."),
    Column("n_parameters", "bigint", "Number of parameters, tied ones counted once."),
    Column("weights_hash", "varchar", "Hash of all the weights."),
    Column("family", "varchar", "The model's group in a project file."),
    Column("note", "varchar", "A remark on the model, shown in the report."),
    Column("stored_dtype", "varchar", "Number type that most of the weights are stored in."),
)

PROBES = declare(
    "probes",
    "The input that each set of activation results was measured on.",
    (MODEL, CHECKPOINT, PROBE),
    Column(
        "stage",
        "varchar",
        "`post_rope` (as attention sees them, rotated or not), `pre_rope`, or NULL if unknown.",
    ),
    Column("context_length", "integer", "Tokens in a sequence."),
    Column("n_sequences", "integer", "Number of sequences."),
    Column("n_tokens", "bigint", "Tokens in all, without padding."),
    Column("input_hash", "varchar", "Hash of the input."),
    Column("source", "varchar", "Where the input came from."),
    Column("backend", "varchar", "How the PCA was computed."),
    Column("device", "varchar", "Where it was computed."),
    Column("dtype", "varchar", "Number type that the model ran in."),
    Column("dataset_column", "varchar", "The column that was read, if the input is a dataset."),
)

JOBS = declare(
    "jobs",
    "The provenance of every published result.",
    (
        MODEL,
        CHECKPOINT,
        Column("analyzer", "varchar", "What computed it; `metadata:NAME` for a metadata table."),
        PROBE,
    ),
    Column("tables", "varchar[]", "Tables that it wrote to."),
    Column("n_bytes", "bigint", "Size of its files."),
    Column("source", "varchar", "Path or Hub id that was read."),
    Column("weights_hash", "varchar", "Hash of the weights that it was computed from."),
    Column("fingerprint", "varchar", "Hash of its inputs and settings."),
    Column("settings", "varchar", "Its settings, as JSON."),
    Column("versions", "varchar", "Versions of the libraries that computed it, as JSON."),
    Column("published_at", "timestamp", "When it was published, in UTC."),
    Column("job_key", "varchar", "`analyzer` and `probe` as one text that is never NULL, to join on."),
)

CATALOG_TABLES = (CHECKPOINTS, PROBES, JOBS)
