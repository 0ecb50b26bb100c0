"""Flags that several commands share."""

import functools
import inspect
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any

from typer import Option

Warehouse = Annotated[
    Path | None,
    Option(
        "--warehouse", "-w", help="Warehouse folder. Default: $EIGENHOUSE_WAREHOUSE, or ./eigenhouse-data."
    ),
]
Force = Annotated[bool, Option("--force", help="Repeat jobs that are up to date.")]
NewModel = Annotated[str | None, Option(help="Name to store it under. Default: the source's last name.")]
NewCheckpoint = Annotated[str | None, Option(help="Name of the checkpoint. Default: the revision, or main.")]
Revision = Annotated[str | None, Option(help="Branch, tag or commit on the Hub.")]
Layers = Annotated[str | None, Option(help="Layers to measure, such as 0,2,4-7. Default: all.")]
Components = Annotated[int | None, Option(help="Principal components to keep. Default: 10.")]
Device = Annotated[str, Option(help="auto, cpu, cuda, cuda:N or mps.")]
Scheduler = Annotated[str | None, Option(help="Address of a Dask scheduler, or `local` to start one.")]
Phases = Annotated[str | None, Option(help="Phases in training order, such as pretrain,anneal.")]
Model = Annotated[str | None, Option(help="Only this model.")]
Checkpoint = Annotated[str | None, Option(help="Only this checkpoint.")]
Probe = Annotated[str | None, Option(help="Only this probe.")]


def split_names(names: str | None) -> list[str] | None:
    """Return the names in `a,b,c`."""
    return None if names is None else [name.strip() for name in names.split(",")]


def _measure_options(
    *,
    only: Annotated[str | None, Option(help="weights or activations.")] = None,
    analyzer: Annotated[
        list[str] | None,
        Option(help="Also run this analyzer; repeatable. Naming a default one runs only those named."),
    ] = None,
    n_heads: Annotated[int | None, Option(help="Number of heads, where the files do not say.")] = None,
    layers: Layers = None,
    dtype: Annotated[str, Option(help="Run in float32, float16, bfloat16, or auto (as stored).")] = "float32",
    device: Device = "auto",
    random_init: Annotated[
        int | None, Option(metavar="SEED", help="Measure the same architecture untrained, as its own model.")
    ] = None,
    text: Annotated[
        Path | None, Option(help="Probe with this text file. Default: Python's own help.")
    ] = None,
    dataset: Annotated[str | None, Option(help="Probe with this Hub dataset, or local data file.")] = None,
    dataset_config: Annotated[str | None, Option(help="The dataset's configuration.")] = None,
    dataset_split: Annotated[str | None, Option(help="The dataset's split.")] = None,
    dataset_column: Annotated[str | None, Option(help="The dataset's text column.")] = None,
    token_ids: Annotated[Path | None, Option(help="Probe with this .npy of sequences x tokens.")] = None,
    context: Annotated[int | None, Option(help="Tokens in a sequence. Default: 512, or all ids.")] = None,
    sequences: Annotated[int | None, Option(help="Number of sequences. Default: 16, or all ids.")] = None,
    probe: Annotated[str | None, Option(help="Name of the probe. Default: as in pydoc-16x512.")] = None,
    pre_rope: Annotated[bool, Option("--pre-rope", help="Also measure before rotation.")] = False,
    rope_control: Annotated[bool, Option(help="Compute what rotation alone would give.")] = True,
    forecast: Annotated[
        list[int] | None, Option(metavar="LENGTH", help="Extend the control to this context; repeatable.")
    ] = None,
    components: Components = None,
    projections: Annotated[int, Option(help="Heads to keep sample points of, most positional first.")] = 8,
) -> dict[str, Any]:
    options = dict(locals())
    from eigenhouse.ingest.analyzers.registry import DEFAULT_ANALYZERS

    if named := options.pop("analyzer"):
        options["analyzers"] = named if set(named) & set(DEFAULT_ANALYZERS) else [*DEFAULT_ANALYZERS, *named]
    return options


def with_measure_options(command: Callable[..., None]) -> Callable[..., None]:
    """Show typer the flags of `Options` in place of a command's `**options`."""
    shared = inspect.signature(_measure_options).parameters
    own = [p for p in inspect.signature(command).parameters.values() if p.kind is not p.VAR_KEYWORD]

    @functools.wraps(command)
    def run(**given: Any) -> None:
        options = _measure_options(**{name: given.pop(name) for name in shared})
        command(**given, **options)

    run.__signature__ = inspect.Signature([*own, *shared.values()])  # type: ignore[attr-defined]
    run.__annotations__ = {parameter.name: parameter.annotation for parameter in (*own, *shared.values())}
    return run
