"""The `report` command."""

from pathlib import Path
from typing import Annotated, Any

from typer import Option, Typer

from eigenhouse import reports
from eigenhouse.cli import flags
from eigenhouse.warehouse.basics.errors import EigenhouseError

commands = Typer()


@commands.command()
def report(
    out: Annotated[Path, Option(help="Folder for the report, or one .html file.")] = Path(
        "eigenhouse-report"
    ),
    model: flags.Models = None,
    probe: flags.Probes = None,
    column: Annotated[
        list[str] | None,
        Option(help="Of a metadata table that has it, only this column or glob; repeatable."),
    ] = None,
    compare: Annotated[
        list[str] | None,
        Option(
            metavar="SIDE", help="Compare these head by head, each as MODEL[@CHECKPOINT][/PROBE]; repeatable."
        ),
    ] = None,
    figures: Annotated[
        Path | None, Option(help="Also write every chart into this folder, as SVG and PDF.")
    ] = None,
    figure: Annotated[
        str | None,
        Option(metavar="NAME", help="Write only this chart, and no report, into --figures or ./figures."),
    ] = None,
    figure_width: Annotated[
        str, Option(metavar="WIDTH", help="Printed width of figures and downloads, such as 85mm.")
    ] = "5.5in",
    pages: Annotated[
        Path | None, Option(help="Folder of your own .sql and .j2 pages. Default: those of the project.")
    ] = None,
    warehouse: flags.Readable = None,
    trust: flags.Trust = False,
    watch: Annotated[
        bool, Option("--watch", help="Build it again whenever the warehouse changes, until Ctrl-C.")
    ] = False,
) -> None:
    """Write a static HTML report that opens from disk, with no network."""
    scope: dict[str, Any] = {
        "warehouse": warehouse,
        "model": model,
        "probe": probe,
        "column": column,
        "compare": compare,
        "pages": pages,
        "trust": trust,
    }
    if watch and figure is not None:
        raise EigenhouseError("--watch is for the whole report. Leave out --figure, or give --figures.")
    if watch:
        from eigenhouse.reports.watching import watch_report

        watch_report(out, figures=figures, figure_width=figure_width, **scope)
    elif figure is None:
        print(reports.build_report(out, figures=figures, figure_width=figure_width, **scope))
    else:
        print(*reports.build_figures(figure, figures or "figures", width=figure_width, **scope), sep="\n")
