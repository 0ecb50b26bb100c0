"""The `eigenhouse` command. Each command is one call to a public function."""

from eigenhouse.cli._app import main

__all__ = ["main"]
