"""What the command costs beyond DuckDB itself."""

import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path

from benchmarks.commands import run_command
from benchmarks.measure import Row, race


def run(scratch: Path) -> Iterator[Row]:
    arguments = ["sql", "select 1", "-w", scratch]
    ours, baseline = race(
        lambda: subprocess.run(
            [sys.executable, "-m", "eigenhouse.cli", *arguments], check=True, capture_output=True
        ),
        lambda: subprocess.run([sys.executable, "-c", "import duckdb"], check=True),
        rounds=15,
    )
    peak = run_command(*arguments).peak_mb
    yield Row('`sql "select 1"`, against `import duckdb`', ours, baseline, at_most=2.5, peak_mb=peak)
