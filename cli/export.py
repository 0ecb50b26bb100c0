"""`eigenhouse export`."""

from pathlib import Path
from typing import Annotated

from typer import Option, Typer

import eigenhouse.warehouse as api
from eigenhouse.cli import flags

export = Typer(help="Write results in the formats of other tools.", no_args_is_help=True)
_Folder = Annotated[Path, Option(help="Folder to write into.")]
_File = Annotated[Path, Option(help="File to write.")]


@export.command()
def correlations(
    out: _Folder,
    warehouse: flags.Readable = None,
    model: flags.Models = None,
    checkpoint: flags.Checkpoints = None,
    probe: flags.Probes = None,
    threshold: Annotated[float, Option(help="Absolute correlation that counts as high.")] = 0.3,
) -> None:
    """Write one probe's correlations.csv and summary.json."""
    print(
        api.export_correlations(
            out, warehouse=warehouse, model=model, checkpoint=checkpoint, probe=probe, threshold=threshold
        )
    )


@export.command()
def qk(
    out: _File,
    warehouse: flags.Readable = None,
    model: flags.Models = None,
    checkpoint: flags.Checkpoints = None,
    probe: flags.Probes = None,
) -> None:
    """Write the joint PCA of one probe as qk.csv."""
    print(api.export_qk(out, warehouse=warehouse, model=model, checkpoint=checkpoint, probe=probe))


@export.command()
def npz(
    out: _Folder,
    warehouse: flags.Readable = None,
    model: flags.Models = None,
    checkpoint: flags.Checkpoints = None,
) -> None:
    """Write one model's spectra as effective_dimensionality/epoch_NNNNN.npz and summary.npz."""
    print(api.export_npz(out, warehouse=warehouse, model=model, checkpoint=checkpoint))


@export.command()
def duckdb(
    out: _File,
    warehouse: flags.Warehouse = None,
    model: flags.Models = None,
    checkpoint: flags.Checkpoints = None,
    probe: flags.Probes = None,
    trust: flags.Trust = False,
) -> None:
    """Write one DuckDB file with the tables, views, macros and comments. It needs no Eigenhouse."""
    print(
        api.export_duckdb(
            out, warehouse=warehouse, model=model, checkpoint=checkpoint, probe=probe, trust=trust
        )
    )
