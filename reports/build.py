"""Building a report, or some of its figures."""

import importlib
import logging
import os
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, suppress
from functools import partial
from pathlib import Path
from typing import NamedTuple, TypeVar

import duckdb
from altair.utils.schemapi import debug_mode

from eigenhouse.reports.layout.parts import Chart, Page
from eigenhouse.reports.output.chart_script import CHART_SCRIPT, chart_script
from eigenhouse.reports.output.figures import Wanted, write_figures
from eigenhouse.reports.output.folder import Draft, drafting
from eigenhouse.reports.output.one_file import drafting_one_file, is_one_file
from eigenhouse.reports.output.paper import DEFAULT_WIDTH, pixels
from eigenhouse.reports.output.site import Settings, Site
from eigenhouse.reports.pages import own, plan_pages
from eigenhouse.reports.reading.columns import with_few_columns
from eigenhouse.reports.reading.inventory import read_models
from eigenhouse.reports.reading.reader import Reader
from eigenhouse.reports.reading.survey import Survey, read_survey
from eigenhouse.warehouse.basics.errors import EigenhouseError, suggest
from eigenhouse.warehouse.basics.selection import listed
from eigenhouse.warehouse.querying.metadata_views import metadata_tables
from eigenhouse.warehouse.querying.project_files import read_folder
from eigenhouse.warehouse.querying.public_tables import public_tables, with_public_columns
from eigenhouse.warehouse.querying.readable import Readable, read_settings, read_snapshot, readable
from eigenhouse.warehouse.storage.snapshot import Snapshot
from eigenhouse.warehouse.storage.store import Location

_log = logging.getLogger("eigenhouse")
_PAGES_AT_ONCE = 2  # one waits for DuckDB while the other runs Python; more would only add memory
_T = TypeVar("_T")


class _Scope(NamedTuple):
    models: list[str]
    probes: list[str]
    columns: list[str]
    pages: str | os.PathLike[str] | None
    trust: bool
    compared: list[str]


def build_report(
    out: str | os.PathLike[str] = "eigenhouse-report",
    *,
    warehouse: Location = None,
    model: str | Iterable[str] | None = None,
    probe: str | Iterable[str] | None = None,
    figures: str | os.PathLike[str] | None = None,
    pages: str | os.PathLike[str] | None = None,
    column: str | Iterable[str] | None = None,
    figure_width: str = DEFAULT_WIDTH,
    trust: bool = False,
    compare: str | Iterable[str] | None = None,
    _reloads: bool = False,
) -> Path:
    """Write a static HTML report into the folder `out`, and return the path of its `index.html`.

    If `out` ends in `.html`, the report is that one file. `compare` names the sides of the page Two compared,
    each as `MODEL`, `MODEL@CHECKPOINT` or either with `/PROBE`.
    `model`, `probe` and the metadata's `column` narrow it to one name or glob, or several. `figures` is a
    folder that also gets every chart as SVG and PDF, `figure_width` wide. `pages` is a folder of your own
    `.sql` and `.j2` files, in place of the project's. A failed build leaves an earlier report whole, and no
    file is touched that Eigenhouse did not write. Stored views and pages that reach outside the
    warehouse, and a stored page's scripts, are left out unless you `trust` them.
    """
    store = readable(warehouse)
    folder, figures_folder = outside(store, out), None if figures is None else outside(store, figures)
    scope = _Scope(listed(model), listed(probe), listed(column), pages, trust, listed(compare))
    given = {"--model": scope.models, "--probe": scope.probes, "--column": scope.columns}
    given["--compare"] = scope.compared
    flags = [word for flag, names in given.items() for name in names for word in (flag, name)]
    if figure_width != DEFAULT_WIDTH:
        flags += ["--figure-width", figure_width]
    settings = Settings(pixels(figure_width), flags, _reloads)
    _planned(store, scope, partial(_write_report, folder, figures_folder, settings))
    return folder if is_one_file(folder) else folder / "index.html"


def build_figures(
    name: str,
    out: str | os.PathLike[str] = "figures",
    *,
    width: str = DEFAULT_WIDTH,
    warehouse: Location = None,
    model: str | Iterable[str] | None = None,
    probe: str | Iterable[str] | None = None,
    pages: str | os.PathLike[str] | None = None,
    column: str | Iterable[str] | None = None,
    trust: bool = False,
    compare: str | Iterable[str] | None = None,
) -> list[Path]:
    """Write one chart of the report as SVG and PDF into the folder `out`, and return the files' paths.

    `name` is the chart's short name, such as `map`, or its file's name or a glob. It may end in the choices
    that a page's address has, as in `joint#layer=4&head=11`. The rest is as for `build_report`.
    """
    store = readable(warehouse)
    pattern, _, choices = name.partition("#")
    wanted = Wanted(pattern.removesuffix(".pdf").removesuffix(".svg"), choices)
    write = partial(_write_figures, outside(store, out), pixels(width), wanted)
    scope = _Scope(listed(model), listed(probe), listed(column), pages, trust, listed(compare))
    return _planned(store, scope, write)


def _planned(store: Readable, scope: _Scope, write: Callable[[Survey, list[Page]], _T]) -> _T:
    snapshot = read_snapshot(store, verify=True)
    # Altair would check each part of each chart as it is made. The tests check whole charts instead.
    with debug_mode(False):
        try:
            return write(*_plan(store, snapshot, scope))
        except duckdb.Error as error:
            # Meanwhile, `vacuum` may have merged some files and deleted them.
            current = read_snapshot(store, verify=True)
            if not snapshot.files() <= current.files():
                return write(*_plan(store, current, scope))
            if isinstance(error, duckdb.IOException):  # DuckDB checks an exported file's blocks as it reads
                raise EigenhouseError(f"Cannot read {store.path}: {error}") from error
            raise


def _plan(store: Readable, snapshot: Snapshot, scope: _Scope) -> tuple[Survey, list[Page]]:
    held = public_tables(store, snapshot, tables) if (tables := metadata_tables(snapshot.manifests)) else {}
    whole = Reader(store, with_public_columns(snapshot), held, trust=scope.trust)
    own_files = read_settings(store).pages
    if scope.pages is not None:
        own_files = read_folder(Path(scope.pages).expanduser(), ".sql", ".j2")
    with closing(whole):  # each page opens a reader of its own
        reader, left_out = with_few_columns(whole, scope.columns)
        whole.warn()
    with closing(reader):
        reader.read_measures()
        models = read_models(reader, scope.models, scope.probes)
        if own_files or scope.probes:
            reader.close()  # they need another connection
        own_pages = own.pages(whole, models, own_files, are_trusted=scope.trust or scope.pages is not None)
        probes = {None, *(probe for model in models for probe in model.probes)}
        stored = {str(job.key.model) for job in snapshot.manifests}
        surveyed = reader.narrowed(stored, lambda key: key.probe in probes) if scope.probes else reader
        with closing(surveyed):
            survey = read_survey(surveyed, models, scope.compared, left_out)
    if survey.metadata.left_out:
        _log.info("%s", survey.metadata.left_out)
    return survey, plan_pages(survey, own_pages)


def _write_report(
    folder: Path, figures_folder: Path | None, settings: Settings, survey: Survey, pages: list[Page]
) -> None:
    def write(page: Page) -> None:
        with closing(page.reader):
            content = page.content(page.reader)
            site.write(page, content)
            if figures:
                list(write_figures(figures, page, content, settings.paper_width, Wanted()))

    with ExitStack() as stack:
        as_folder = partial(drafting, kind="report", remove_stale=True)
        draft = stack.enter_context(drafting_one_file(folder) if is_one_file(folder) else as_folder(folder))
        # A paper may include a figure of an earlier, wider report, so none is removed.
        figures: Draft | None = None
        if figures_folder is not None:
            figures = stack.enter_context(drafting(figures_folder, "figures", remove_stale=False))
        site = Site(draft, survey, pages, settings)
        # Arrow imports pandas on first use. In a thread, Altair could meet it half imported.
        with suppress(ImportError):
            importlib.import_module("pandas")
        pool = ThreadPoolExecutor(_PAGES_AT_ONCE)
        stack.callback(pool.shutdown, cancel_futures=True)
        script = pool.submit(chart_script) if survey.models else None
        # A run's distances take most memory, so those pages come last, when little else is being built.
        in_turn = sorted(pages, key=lambda page: page.kind == "changes")
        for written in [pool.submit(write, page) for page in in_turn]:
            written.result()
        if script:
            draft.write(CHART_SCRIPT, script.result())
    if not survey.models:
        path = survey.reader.store.path
        _log.warning("The warehouse %s has no results yet. The report says what to run.", path)


def _write_figures(folder: Path, width: int, wanted: Wanted, _: Survey, pages: list[Page]) -> list[Path]:
    names: list[str] = []
    charts: set[str] = set()
    named = [p for p in pages if any(wanted.pattern.startswith(p.figure_stem(m)) for m in p.models)]
    with drafting(folder, "figures", remove_stale=False) as draft:
        for page in named or pages[1:]:  # the overview has no chart
            with closing(page.reader):
                content = page.content(page.reader)
                charts.update(panel.id for panel in content.panels if isinstance(panel, Chart))
                names += write_figures(draft, page, content, width, wanted)
        if not names and wanted.pattern in charts:
            raise EigenhouseError(f"The figure {wanted.pattern} would be empty. Its page says why.")
        if not names:
            raise EigenhouseError(f"There is no figure {wanted.pattern!r}. {suggest(wanted.pattern, charts)}")
    return [folder / f"{name}.{kind}" for name in names for kind in ("pdf", "svg")]


def outside(store: Readable, given: str | os.PathLike[str]) -> Path:
    """Return the absolute path of a folder for output, which must not be in the warehouse."""
    folder = Path(given).expanduser().absolute()
    if folder.resolve().is_relative_to(store.path.resolve()):
        raise EigenhouseError(f"{folder} is inside the warehouse {store.path}. Choose a folder outside it.")
    return folder
