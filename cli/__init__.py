"""The `eigenhouse` command. Each command is one call to a public function."""

import atexit
import gc
import io
import sys

__all__ = ["main"]


def main() -> None:
    """Run the command in `sys.argv`, as a process of its own."""
    # Imports and manifests make many objects and no garbage. Looking for it, on the way and again at exit,
    # would be a fifth of a short query.
    gc.set_threshold(200_000)
    atexit.register(gc.freeze)
    if isinstance(sys.stdout, io.TextIOWrapper):
        # Piped results are UTF-8 whatever the locale. A terminal keeps its own encoding.
        sys.stdout.reconfigure(encoding=None if sys.stdout.isatty() else "utf-8", errors="backslashreplace")
    from eigenhouse.cli.app import run

    run()
