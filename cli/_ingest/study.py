"""`eigenhouse ingest sweep`, `run` and `demo`."""

from typer import Typer

ingest_commands = Typer()
commands = Typer()
