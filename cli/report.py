"""The `report` command."""

from pathlib import Path
from typing import Annotated

from typer import Option, Typer

from eigenhouse import reports
from eigenhouse.cli import selection

commands = Typer()


@commands.command()
def report(
    out: Annotated[Path, Option(help="Folder for the report.")] = Path("eigenhouse-report"),
    model: selection.Models = None,
    probe: selection.Probes = None,
    figures: Annotated[
        Path | None, Option(help="Also write every chart into this folder, as SVG and PDF.")
    ] = None,
    pages: Annotated[
        Path | None, Option(help="Folder of your own .sql and .j2 pages. Default: those of the project.")
    ] = None,
    warehouse: selection.Readable = None,
) -> None:
    """Write a static HTML report that opens from disk, with no network."""
    print(
        reports.build_report(out, warehouse=warehouse, model=model, probe=probe, figures=figures, pages=pages)
    )
