"""The report of 11 models and a run of 154 checkpoints: its build, and its pages in Chromium."""

import sys
from collections.abc import Iterator
from pathlib import Path
from urllib.parse import urlsplit
from urllib.request import url2pathname

from benchmarks.browser import Tab, chromium
from benchmarks.commands import run_command
from benchmarks.measure import Row, seconds
from benchmarks.synthetic import publish_suite, report_suite


def run(scratch: Path) -> Iterator[Row]:
    warehouse, out = scratch / "warehouse", scratch / "report"
    publish_suite(warehouse, report_suite())
    built = run_command("report", "--warehouse", warehouse, "--out", out)
    yield Row("report, 11 models and 154 checkpoints", built.seconds, at_most=15, peak_mb=built.peak_mb)
    times, sizes = [], []
    with chromium() as browser:
        for path in sorted(out.glob("*.html")):
            tab = Tab(browser)
            times.append(seconds(lambda tab=tab, path=path: tab.open(path)))
            sizes.append(sum(Path(url2pathname(urlsplit(url).path)).stat().st_size for url in tab.loaded))
            if tab.problems:
                sys.exit(f"{path.name} does not draw: {tab.problems[0]}")
            tab.close()
    yield Row(f"report, slowest of {len(times)} pages to draw", max(times), at_most=3)
    yield Row("report, most that a page loads up front", max(sizes) / 1e6, unit="MB", at_most=10)
