"""Whole commands, start-up included."""

import subprocess
import sys
import time
from pathlib import Path
from typing import NamedTuple

_MEASURED = """
import sys
from eigenhouse.cli import main

try:
    main()
finally:
    from benchmarks.measure import peak_mb
    print(peak_mb(), file=sys.stderr)
"""


class Ran(NamedTuple):
    seconds: float
    peak_mb: float


def run_command(*arguments: str | Path) -> Ran:
    """Run `eigenhouse ARGUMENTS` in a new process."""
    started = time.perf_counter()
    ran = subprocess.run([sys.executable, "-c", _MEASURED, *arguments], check=True, capture_output=True)
    return Ran(time.perf_counter() - started, float(ran.stderr.split()[-1]))
