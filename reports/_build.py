"""Building a report."""

import logging
import os
from collections.abc import Iterable
from contextlib import ExitStack, closing
from pathlib import Path

from altair.utils.schemapi import debug_mode

from eigenhouse.reports._figures import write_figures
from eigenhouse.reports._folder import drafting
from eigenhouse.reports._inventory import read_models
from eigenhouse.reports._pages import plan_pages
from eigenhouse.reports._provenance import read_warnings
from eigenhouse.reports._reader import Reader
from eigenhouse.reports._site import Site
from eigenhouse.warehouse._errors import EigenhouseError
from eigenhouse.warehouse._project_settings import read_folder, read_project_settings
from eigenhouse.warehouse._snapshot import take_snapshot
from eigenhouse.warehouse._store import Location, Store

_log = logging.getLogger("eigenhouse")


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

    `model` and `probe` narrow it to one name or several. `figures` is a folder that also gets every chart as
    SVG and PDF. `pages` is a folder of your own `.sql` and `.j2` files, in place of the project's.
    A failed build leaves an earlier report whole, and no file is touched that Eigenhouse did not write.
    """
    store = Store(warehouse)
    folder = _outside(store, out)
    settings = read_project_settings(store)
    own_files = settings.pages if pages is None else read_folder(Path(pages).expanduser(), ".sql", ".j2")
    with ExitStack() as stack:
        reader = stack.enter_context(closing(Reader(store, take_snapshot(store))))
        models = read_models(reader, _names(model), _names(probe))
        reader.catalog.warn()
        warnings = read_warnings(reader, models)
        reader.close()  # each page opens a reader of its own
        # Altair would check each part of each chart as it is made. The tests check whole charts instead.
        stack.enter_context(debug_mode(False))
        planned = plan_pages(reader, models, warnings, own_files)
        draft = stack.enter_context(drafting(folder, "report", remove_stale=True))
        # A paper may include a figure of an earlier, wider report, so none is removed.
        figure_draft = None
        if figures is not None:
            figure_draft = stack.enter_context(
                drafting(_outside(store, figures), "figures", remove_stale=False)
            )
        site = Site(draft, settings.title or "Eigenhouse", warnings.result, models, planned)
        for page in planned:
            with closing(page.reader):
                content = page.content(page.reader)
                for chart in site.write(page, content):
                    if figure_draft:
                        write_figures(figure_draft, page, chart, content.controls)
    if not models:
        _log.warning("The warehouse %s has no results yet. The report says what to run.", store.path)
    return folder / "index.html"


def _names(given: str | Iterable[str] | None) -> list[str]:
    return [given] if isinstance(given, str) else list(given or ())


def _outside(store: Store, given: str | os.PathLike[str]) -> Path:
    folder = Path(given).expanduser().absolute()
    if folder.resolve().is_relative_to(store.path.resolve()):
        raise EigenhouseError(f"{folder} is inside the warehouse {store.path}. Choose a folder outside it.")
    return folder
