"""`eigenhouse ingest`, `run` and `demo`."""

import typer

from eigenhouse.cli.ingest import diff, files, model, study

ingest = typer.Typer(help="Measure something and store the results.", no_args_is_help=True)
ingest.add_typer(model.commands)
ingest.add_typer(study.ingest_commands)
ingest.add_typer(diff.commands)
ingest.add_typer(files.commands)
projects = study.commands
