"""Tables of what a training loop gives to `record` or to the callback, beside the model."""

from eigenhouse.warehouse.tables.common import CHECKPOINT, MODEL, declare
from eigenhouse.warehouse.tables.schema import Column

# Each table is a job of its own, whose analyzer is this and then the table's name.
TRAINING_PREFIX = "training:"

RECORDED_METRICS = declare(
    "recorded_metrics",
    "The numbers that a training loop logged. `logged_metrics` has them beside those of other logs.",
    (
        MODEL,
        Column("checkpoint", "varchar", "The checkpoint that it is stored with, and whose phase it has."),
        Column("logged_step", "bigint", "The step at which it was logged."),
        Column("name", "varchar", "What the loop calls it, such as `loss`."),
    ),
    Column("value", "double", "The number; NULL if it was NaN."),
)

RECORDED_SETTINGS = declare(
    "recorded_settings",
    "A training loop's hyperparameters. `model_settings` has them beside those of metadata tables.",
    (MODEL, CHECKPOINT, Column("name", "varchar", "What the loop calls it, such as `learning_rate`.")),
    Column("value", "double", "The setting, if it is a number."),
    Column("text", "varchar", "The setting as text, whatever its type."),
)

GRADIENT_NORMS = declare(
    "gradient_norms",
    "The size of the gradients at a recorded step, as the optimizer gets them, and so after any clipping.",
    (
        MODEL,
        CHECKPOINT,
        Column("layer", "integer", "Layer, from 0; NULL outside the layers."),
        Column("matrix", "varchar", "Role, such as `W_Q` or `W_in`; the tensor's own name if unknown."),
    ),
    Column("norm", "double", "Frobenius norm, over all heads and experts. A frozen matrix has no row."),
)

TRAINING_TABLES = (RECORDED_METRICS, RECORDED_SETTINGS, GRADIENT_NORMS)
