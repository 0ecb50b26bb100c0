"""`eigenhouse ingest`."""

import typer

from eigenhouse.cli.ingest import diff, files, model, sweep

ingest = typer.Typer(help="Measure something and store the results.", no_args_is_help=True)
ingest.add_typer(model.commands)
ingest.add_typer(sweep.commands)
ingest.add_typer(diff.commands)
ingest.add_typer(files.commands)
