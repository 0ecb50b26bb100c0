"""Reports of a few large models and of 300 small ones: their builds, and their pages in Chromium."""

import sys
from collections.abc import Iterator
from pathlib import Path
from urllib.parse import urlsplit
from urllib.request import url2pathname

import numpy as np
import pyarrow as pa
from pyarrow import parquet

from benchmarks.browser import Tab, chromium
from benchmarks.commands import Ran, run_command
from benchmarks.measure import Row, seconds
from benchmarks.synthetic import Shape, publish_suite, report_suite, study_suite
from eigenhouse.ingest import ingest_metadata

_SCREEN = 800  # pixels


def run(scratch: Path) -> Iterator[Row]:
    name = "report, 11 models and 154 checkpoints"
    publish_suite(scratch / "suite", report_suite())
    built = _report(scratch / "suite")
    yield Row(name, built.seconds, at_most=15, peak_mb=built.peak_mb)
    yield from _pages(name, scratch / "suite-report")

    name, runs = "report, 300 runs", study_suite(300)
    publish_suite(scratch / "study", runs)
    log_study(scratch / "study", runs)
    built = _report(scratch / "study")
    yield Row(name, built.seconds, at_most=60, peak_mb=built.peak_mb)
    size = sum(path.stat().st_size for path in (scratch / "study-report").rglob("*"))
    yield Row(f"{name}: size", size / 1e6, unit="MB", at_most=30)
    yield from _pages(name, scratch / "study-report")

    publish_suite(scratch / "one", runs[:1])
    for warehouse, label in ((scratch / "one", "one run"), (scratch / "study", "300 runs")):
        narrow = built if warehouse.name == "study" else _report(warehouse)
        numbers = np.random.default_rng(0).random((2000, 10))
        wide = {"step": range(0, 2000, 200)} | {f"metric_{n}": row for n, row in enumerate(numbers)}
        _ingest(warehouse, "wide", wide, model=runs[0].name)
        ran = _report(warehouse)
        name = f"report of {label} with 2,000 metadata columns, against without"
        yield Row(name, ran.seconds, narrow.seconds, at_most=2, peak_mb=ran.peak_mb)


def log_study(warehouse: Path, runs: list[Shape]) -> None:
    """Give each run a learning rate, a seed, and a loss at every 20th step."""
    noise, names = np.random.default_rng(0), [shape.name for shape in runs]
    rates = np.resize([1e-4, 3e-4, 1e-3, 3e-3, 1e-2], len(runs))
    _ingest(warehouse, "settings", {"model": names, "lr": rates, "seed": np.arange(len(runs)) // 5})
    steps = np.arange(20, 2001, 20)
    losses = (
        2 + 3 * np.exp(-np.sqrt(rates)[:, None] * steps / 30) + noise.normal(0, 0.05, (len(runs), len(steps)))
    )
    log = {"model": np.repeat(names, len(steps)), "step": np.tile(steps, len(runs)), "loss": losses.ravel()}
    _ingest(warehouse, "log", log)


def _ingest(warehouse: Path, name: str, columns: dict[str, object], model: str | None = None) -> None:
    path = warehouse.with_name(f"{name}.parquet")
    parquet.write_table(pa.table(columns), path)
    ingest_metadata(path, warehouse=warehouse, model=model)


def _report(warehouse: Path) -> Ran:
    return run_command("report", "--warehouse", warehouse, "--out", f"{warehouse}-report")


def _pages(name: str, folder: Path) -> Iterator[Row]:
    times, sizes, heights = [], [], []
    with chromium() as browser:
        for path in sorted(folder.glob("*.html")):
            tab = Tab(browser, height=_SCREEN)
            times.append(seconds(lambda tab=tab, path=path: tab.open(path)))
            sizes.append(sum(Path(url2pathname(urlsplit(url).path)).stat().st_size for url in tab.loaded))
            heights.append(tab.page.evaluate("document.documentElement.scrollHeight"))
            if tab.problems:
                sys.exit(f"{path.name} does not draw: {tab.problems[0]}")
            tab.close()
    yield Row(f"{name}: slowest of {len(times)} pages to draw", max(times), at_most=3)
    yield Row(f"{name}: most that a page loads up front", max(sizes) / 1e6, unit="MB", at_most=10)
    yield Row(f"{name}: tallest page", max(heights) / _SCREEN, unit="screens", at_most=10)
