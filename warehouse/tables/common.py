"""What the declarations of several tables share."""

from eigenhouse.warehouse.tables.schema import Column, Computed, Table

MODEL = Column("model", "varchar", "Name of the model.")
CHECKPOINT = Column("checkpoint", "varchar", "Name of the checkpoint within its model.")
PROBE = Column("probe", "varchar", "Name of the input that activations were measured on.")
PROBED = (MODEL, CHECKPOINT, PROBE)
LAYER = Column("layer", "integer", "Layer, from 0.")
QUERY_HEAD = Column("head", "integer", "Query head, from 0.")
PROBED_HEAD = (*PROBED, LAYER, QUERY_HEAD)
KV_HEAD = Column("kv_head", "integer", "Key/value head that this query head attends with.")
MATRIX_KEY = Computed(
    "matrix_key",
    "varchar",
    "The matrix and its place as one text that is never NULL, to join on, such as `W_Q[layer 3, head 0]`.",
    "builtin.matrix_key(matrix, layer, head, expert)",
)


def declare(name: str, description: str, key: tuple[Column, ...], *others: Column, **options: str) -> Table:
    """Return a table whose first columns are its key."""
    return Table(name, description, tuple(column.name for column in key), (*key, *others), **options)
