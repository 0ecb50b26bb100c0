"""`eigenhouse label`, `rm`, `merge`, `check` and `vacuum`."""

import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated

from typer import Argument, Option, Typer

import eigenhouse.warehouse as api
from eigenhouse.cli import flags
from eigenhouse.cli.grid import size
from eigenhouse.warehouse.basics.names import some_lines

commands = Typer()
_MOST_JOBS_NAMED = 20


@commands.command()
def label(
    model: Annotated[str, Argument(help="The model to label.")],
    warehouse: flags.Warehouse = None,
    checkpoint: Annotated[
        list[str] | None,
        Option(help="The checkpoint that --phase and --step are for, or a glob; repeatable."),
    ] = None,
    phase: Annotated[str | None, Option(help="The checkpoint's phase of training.")] = None,
    step: Annotated[int | None, Option(help="The checkpoint's training step.")] = None,
    phases: flags.Phases = None,
    family: Annotated[str | None, Option(help="The model's group.")] = None,
    note: Annotated[str | None, Option(help="A remark on the model, shown in the report.")] = None,
    clear: Annotated[
        bool, Option("--clear", help="First drop the checkpoint's labels, or else the group and note.")
    ] = False,
) -> None:
    """Set phases, steps and notes. Nothing is recomputed."""
    api.label(
        model,
        checkpoint,
        warehouse=warehouse,
        phase=phase,
        step=step,
        phases=flags.split_names(phases),
        family=family,
        note=note,
        clear=clear,
    )
    print(f"Labelled {model}")


@commands.command()
def rm(
    model: Annotated[str | None, Argument(help="The model to remove, or to remove from.")] = None,
    warehouse: flags.Warehouse = None,
    checkpoint: Annotated[list[str] | None, Option(help="Only this checkpoint; repeatable.")] = None,
    probe: Annotated[list[str] | None, Option(help="Only this probe; repeatable.")] = None,
    analyzer: Annotated[list[str] | None, Option(help="Only this analyzer's results; repeatable.")] = None,
    table: Annotated[list[str] | None, Option(help="Remove this metadata table instead; repeatable.")] = None,
    yes: Annotated[bool, Option("--yes", "-y", help="Do not ask.")] = False,
) -> None:
    """Remove stored results, after listing them and asking."""
    removed = api.remove(
        model,
        warehouse=warehouse,
        checkpoint=checkpoint,
        probe=probe,
        analyzer=analyzer,
        table=table,
        confirm=None if yes else _ask,
    )
    if not removed:
        raise api.EigenhouseError("Nothing was removed. Answer y, or pass --yes.")
    print(f"{len(removed)} removed. `eigenhouse vacuum` reclaims the space.")


def _ask(jobs: Sequence[object]) -> bool:
    question = f"This will remove:{some_lines(jobs, _MOST_JOBS_NAMED)}\nGo on? [y/N] "
    print(question, end="", file=sys.stderr, flush=True)
    return sys.stdin.readline().strip().lower() in ("y", "yes")


@commands.command()
def merge(
    other: Annotated[Path, Argument(help="The warehouse folder to bring in. It is only read.")],
    warehouse: flags.Warehouse = None,
    model: flags.Models = None,
    prefer: Annotated[
        str | None, Option(help="ours or theirs: which to keep in a conflict. Default: list them and refuse.")
    ] = None,
    project: Annotated[
        bool, Option("--project", help="Also bring in its project's views and pages.")
    ] = False,
    same_run: Annotated[
        list[str] | None,
        Option(metavar="MODEL", help="Take this model for one run in both warehouses; repeatable."),
    ] = None,
) -> None:
    """Bring in another warehouse's jobs, labels and metadata."""
    done = api.merge(
        other, warehouse=warehouse, model=model, prefer=prefer, project=project, same_run=same_run
    )
    for conflict in done.conflicts:
        print(f"Kept {prefer}: {conflict}")
    removed = f", {len(done.removed)} of ours replaced" if done.removed else ""
    print(f"{len(done.stored)} brought in, {len(done.skipped)} already here{removed}")


@commands.command()
def check(warehouse: flags.Warehouse = None) -> None:
    """Compare every stored file with its checksum."""
    checked = api.check(warehouse=warehouse)
    for damage in checked.damage:
        print(damage)
    print(f"{checked.n_whole} whole, {len(checked.damage)} damaged")
    if checked.damage:
        raise api.EigenhouseError("The warehouse has damage, listed above. Its whole jobs can still be used.")


@commands.command()
def vacuum(
    warehouse: flags.Warehouse = None,
    grace_hours: Annotated[float, Option(help="Spare files that were in use this recently.")] = 24,
) -> None:
    """Merge small files for faster queries, and delete those that no job uses."""
    done = api.vacuum(warehouse=warehouse, grace_hours=grace_hours)
    print(f"{done.n_deleted} deleted ({size(done.n_bytes)}), {done.n_spared} spared as too recent")
    if done.n_spared:
        print(f"An open connection may still read those. A vacuum in {grace_hours:g} hours deletes them.")
