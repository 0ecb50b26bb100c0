"""`eigenhouse ingest captures`, `results` and `metadata`."""

from typer import Typer

commands = Typer()
