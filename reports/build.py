"""Building a report."""

import importlib
import logging
import os
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, suppress
from pathlib import Path
from typing import NamedTuple

import duckdb
from altair.utils.schemapi import debug_mode

from eigenhouse.reports.chart_script import CHART_SCRIPT, chart_script
from eigenhouse.reports.figures import write_figures
from eigenhouse.reports.folder import Draft, drafting
from eigenhouse.reports.inventory import read_models
from eigenhouse.reports.pages import plan_pages
from eigenhouse.reports.parts import Page
from eigenhouse.reports.provenance import read_warnings
from eigenhouse.reports.reader import Reader
from eigenhouse.reports.site import Site
from eigenhouse.warehouse.errors import EigenhouseError
from eigenhouse.warehouse.project_files import read_folder
from eigenhouse.warehouse.readable import Readable, read_settings, read_snapshot, readable
from eigenhouse.warehouse.selection import listed
from eigenhouse.warehouse.store import Location

_log = logging.getLogger("eigenhouse")
_PAGES_AT_ONCE = 2  # one waits for DuckDB while the other runs Python; more would only add memory


class _Request(NamedTuple):
    title: str
    models: list[str]
    probes: list[str]
    own_files: dict[str, str]
    folder: Path
    figures: Path | None


def build_report(
    out: str | os.PathLike[str] = "eigenhouse-report",
    *,
    warehouse: Location = None,
    model: str | Iterable[str] | None = None,
    probe: str | Iterable[str] | None = None,
    figures: str | os.PathLike[str] | None = None,
    pages: str | os.PathLike[str] | None = None,
) -> Path:
    """Write a static HTML report into the folder `out`, and return the path of its `index.html`.

    `model` and `probe` narrow it to one name or glob, or several. `figures` is a folder that also gets every
    chart as SVG and PDF. `pages` is a folder of your own `.sql` and `.j2` files, in place of the project's.
    A failed build leaves an earlier report whole, and no file is touched that Eigenhouse did not write.
    """
    store = readable(warehouse)
    folder = _outside(store, out)
    settings = read_settings(store)
    own_files = settings.pages if pages is None else read_folder(Path(pages).expanduser(), ".sql", ".j2")
    title = settings.title or "Eigenhouse"
    request = _Request(
        title,
        listed(model),
        listed(probe),
        own_files,
        folder,
        None if figures is None else _outside(store, figures),
    )
    snapshot = read_snapshot(store)
    try:
        _build(Reader(store, snapshot), request)
    except duckdb.Error:
        # An altered file of the right size shows only when it is read. Find it, and go on without it.
        verified = read_snapshot(store, verify=True)
        if snapshot.files() <= verified.files():
            raise
        _build(Reader(store, verified), request)
    return folder / "index.html"


def _build(whole: Reader, request: _Request) -> None:
    with closing(whole):  # each page opens a reader of its own
        models = read_models(whole, request.models, request.probes)
        whole.catalog.warn()
        warnings = read_warnings(whole, models)
    with ExitStack() as stack:
        # Altair would check each part of each chart as it is made. The tests check whole charts instead.
        stack.enter_context(debug_mode(False))
        planned = plan_pages(whole, models, warnings, request.own_files)
        draft = stack.enter_context(drafting(request.folder, "report", remove_stale=True))
        # A paper may include a figure of an earlier, wider report, so none is removed.
        figures = None
        if request.figures is not None:
            figures = stack.enter_context(drafting(request.figures, "figures", remove_stale=False))
        site = Site(draft, request.title, warnings.result, models, planned)
        # Arrow imports pandas on first use. In a thread, Altair could meet it half imported.
        with suppress(ImportError):
            importlib.import_module("pandas")
        pool = ThreadPoolExecutor(_PAGES_AT_ONCE)
        stack.callback(pool.shutdown, cancel_futures=True)
        script = pool.submit(chart_script) if planned[1:] else None
        for written in [pool.submit(_write, site, page, figures) for page in planned]:
            written.result()
        if script:
            draft.write(CHART_SCRIPT, script.result())
    if not models:
        _log.warning("The warehouse %s has no results yet. The report says what to run.", whole.store.path)


def _write(site: Site, page: Page, figures: Draft | None) -> None:
    with closing(page.reader):
        content = page.content(page.reader)
        for chart in site.write(page, content):
            if figures:
                write_figures(figures, page, chart, content.controls)


def _outside(store: Readable, given: str | os.PathLike[str]) -> Path:
    folder = Path(given).expanduser().absolute()
    if folder.resolve().is_relative_to(store.path.resolve()):
        raise EigenhouseError(f"{folder} is inside the warehouse {store.path}. Choose a folder outside it.")
    return folder
