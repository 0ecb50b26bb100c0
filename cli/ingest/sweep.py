"""`eigenhouse ingest sweep`."""

from typing import Annotated, Any

from typer import Argument, Context, Option, Typer

from eigenhouse import ingest
from eigenhouse.cli import flags
from eigenhouse.cli.grid import print_grid
from eigenhouse.cli.ingest.measuring import MeasuringCommand
from eigenhouse.cli.outcome import finish, show_stored
from eigenhouse.warehouse.basics.errors import EigenhouseError

commands = Typer()


@commands.command(cls=MeasuringCommand)
def sweep(
    context: Context,
    source: Annotated[
        list[str],
        Argument(help="Folders of checkpoints, a glob of folders, or Hub repos with one on each branch."),
    ],
    warehouse: flags.Warehouse = None,
    model: flags.NewModel = None,
    match: Annotated[
        list[str] | None,
        Option(metavar="GLOB", help="Only these names; repeatable. Default: those with a step."),
    ] = None,
    every: Annotated[int, Option(metavar="N", help="Only every Nth checkpoint, from the first.")] = 1,
    phases: flags.Phases = None,
    scheduler: flags.Scheduler = None,
    dry_run: Annotated[bool, Option("--dry-run", help="Show the order and what is left to do.")] = False,
    force: flags.Force = False,
    watch: flags.Watch = False,
) -> None:
    """Measure every checkpoint of one training run or of many. A rerun does only what is missing."""
    choices: dict[str, Any] = {
        "model": model,
        "match": match,
        "every": every,
        "phases": phases,
        "force": force,
    }
    if watch and dry_run:
        raise EigenhouseError(
            "--dry-run shows the plan once, and --watch goes on for ever. Give one of them."
        )
    if watch:
        from eigenhouse.ingest.commands.watching import watch_sweep

        watch_sweep(source, show_stored, warehouse, context.obj, scheduler=scheduler, **choices)
    elif dry_run:
        planned = ingest.plan_sweep(source, warehouse=warehouse, **choices, **context.obj)
        for name in dict.fromkeys(line.model for line in planned) or source:
            _print_plan(name, [line for line in planned if line.model == name])
    else:
        finish(
            ingest.ingest_sweep(source, warehouse=warehouse, scheduler=scheduler, **choices, **context.obj)
        )


def _print_plan(model: str, planned: list[Any]) -> None:
    rows = []
    for line in planned:
        todo = f"broken: {line.problem}" if line.problem else ", ".join(line.analyzers) or "nothing"
        rows.append((line.checkpoint, line.phase, line.step, line.revision and line.revision[:12], todo))
    print_grid(("checkpoint", "phase", "step", "revision", "to do"), rows)
    left = sum(bool(line.analyzers) for line in planned)
    print(f"{model}: {left} of {len(planned)} checkpoints to measure")
