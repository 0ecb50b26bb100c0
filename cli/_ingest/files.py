"""`eigenhouse ingest captures`, `results` and `metadata`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option, Typer

from eigenhouse import ingest
from eigenhouse.cli import _flags as flags
from eigenhouse.cli._outcome import finish

commands = Typer()
_NLayers = Annotated[int | None, Option(help="Number of layers in the model, where the files do not say.")]


@commands.command()
def metadata(
    file: Annotated[Path, Argument(help="A CSV, TSV, JSON, JSON Lines or Parquet file.")],
    warehouse: flags.Warehouse = None,
    table: Annotated[str | None, Option(help="Name of the table. Default: the file's name.")] = None,
    model: Annotated[str | None, Option(help="The model that every row is about.")] = None,
    model_column: Annotated[str | None, Option(help="The column that names the model.")] = None,
    checkpoint_column: Annotated[str | None, Option(help="The column that names the checkpoint.")] = None,
    step_column: Annotated[str | None, Option(help="The column that holds the step.")] = None,
    decimal: Annotated[str | None, Option(help="point or comma, where numbers leave it in doubt.")] = None,
    force: flags.Force = False,
) -> None:
    """Store loss curves or hyperparameters as a table that joins the checkpoints."""
    outcome = ingest.ingest_metadata(**locals())
    finish(outcome)
    on = f" on {', '.join(outcome.keys)}" if outcome.keys else ""
    print(f"{outcome.table}: {outcome.n_matched} of {outcome.n_rows} rows match a stored checkpoint{on}")
