"""`eigenhouse ingest model`."""

from typing import Annotated

from typer import Argument, Context, Option, Typer

from eigenhouse import ingest
from eigenhouse.cli import flags
from eigenhouse.cli.ingest.measuring import MeasuringCommand
from eigenhouse.cli.outcome import finish

commands = Typer()


@commands.command("model", cls=MeasuringCommand)
def ingest_model(
    context: Context,
    source: Annotated[str, Argument(help="A Hub id, model folder or weights file.")],
    warehouse: flags.Warehouse = None,
    model: flags.NewModel = None,
    checkpoint: flags.NewCheckpoint = None,
    revision: flags.Revision = None,
    step: Annotated[int | None, Option(help="Its training step.")] = None,
    phase: Annotated[str | None, Option(help="Its phase of training.")] = None,
    force: flags.Force = False,
) -> None:
    """Measure one checkpoint's queries, keys and weights."""
    finish(
        ingest.ingest_model(
            source,
            warehouse=warehouse,
            model=model,
            checkpoint=checkpoint,
            revision=revision,
            step=step,
            phase=phase,
            force=force,
            **context.obj,
        )
    )
