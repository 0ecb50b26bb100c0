"""Flags that several commands share."""

from pathlib import Path
from typing import Annotated

from typer import Option

Warehouse = Annotated[
    Path | None,
    Option(
        "--warehouse", "-w", help="Warehouse folder. Default: $EIGENHOUSE_WAREHOUSE, or ./eigenhouse-data."
    ),
]
Watch = Annotated[bool, Option("--watch", help="Keep going as a trainer writes more, until Ctrl-C.")]
Force = Annotated[bool, Option("--force", help="Repeat jobs that are up to date, even over fewer layers.")]
NewModel = Annotated[str | None, Option(help="Name to store it under. Default: the source's last name.")]
NewCheckpoint = Annotated[str | None, Option(help="Name of the checkpoint. Default: the revision, or main.")]
Revision = Annotated[str | None, Option(help="Branch, tag or commit on the Hub.")]
Layers = Annotated[str | None, Option(help="Layers to measure, such as 0,2,4-7. Default: all.")]
Components = Annotated[int | None, Option(help="Principal components to keep. Default: 10.")]
Device = Annotated[str, Option(help="auto, cpu, cuda, cuda:N or mps.")]
Scheduler = Annotated[str | None, Option(help="Address of a Dask scheduler, or `local` to start one.")]
Phases = Annotated[str | None, Option(help="Phases in training order, such as pretrain,anneal.")]

# These are for the commands that only read.
Models = Annotated[
    list[str] | None, Option(help="Only this model, or those that a glob matches; repeatable.")
]
Checkpoints = Annotated[
    list[str] | None, Option(help="Only this checkpoint, or those that a glob matches; repeatable.")
]
Probes = Annotated[
    list[str] | None, Option(help="Only this probe, or those that a glob matches; repeatable.")
]
Readable = Annotated[
    Path | None,
    Option(
        "--warehouse",
        "-w",
        help="Warehouse folder or exported file. Default: $EIGENHOUSE_WAREHOUSE, or ./eigenhouse-data.",
    ),
]
Trust = Annotated[
    bool,
    Option("--trust", help="Let the warehouse's stored views and pages read your files and run scripts."),
]


def split_names(names: str | None) -> list[str] | None:
    """Return the names in `a,b,c`."""
    return None if names is None else [name.strip() for name in names.split(",")]
