"""Key columns that several tables share."""

from eigenhouse.warehouse.schema import Column

MODEL = Column("model", "varchar", "Name of the model.")
CHECKPOINT = Column("checkpoint", "varchar", "Name of the checkpoint within its model.")
PROBE = Column("probe", "varchar", "Name of the input that activations were measured on.")
