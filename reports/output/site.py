"""Pages to HTML, with their data beside them."""

import uuid
from collections.abc import Mapping, Sequence
from importlib import metadata
from pathlib import Path
from typing import Any, NamedTuple

import pyarrow as pa
from markupsafe import Markup

from eigenhouse.reports.layout import navigation
from eigenhouse.reports.layout.controls import Control
from eigenhouse.reports.layout.parts import Chart, Content, Numbers, Page, Panel
from eigenhouse.reports.output.chart_script import CHART_SCRIPT
from eigenhouse.reports.output.folder import Draft
from eigenhouse.reports.output.packing import blocks, pack, script_json
from eigenhouse.reports.output.templating import TEMPLATES
from eigenhouse.reports.reading.provenance import provenance
from eigenhouse.reports.reading.queries import SLOT, Query, literal
from eigenhouse.reports.reading.survey import Survey
from eigenhouse.warehouse.privacy.public_text import public_text
from eigenhouse.warehouse.querying.readable import read_settings

_ASSETS = Path(__file__).parents[1] / "assets"
_SCRIPTS = ("data.js", "controls.js", "address.js", "downloads.js", "tables.js", "panels.js")


class Settings(NamedTuple):
    paper_width: int  # of downloads, in pixels
    flags: Sequence[str]  # which make the command line draw the same figures
    reloads: bool  # whether each page reloads itself once a later build replaces it


class Site:
    """Writes the pages of one report into a draft."""

    def __init__(self, draft: Draft, survey: Survey, pages: Sequence[Page], settings: Settings) -> None:
        assert survey.warnings.result is not None
        self._draft = draft
        self._models = survey.models
        self._warnings = survey.warnings.result.to_pylist()
        self._settings = settings
        listed = [
            {name: getattr(page, name) for name in ("kind", "file", "models", "probe", "weight")}
            for page in pages
        ]
        ours = "\n".join(['"use strict";', f"const PAGES = {script_json(listed)};", *map(asset, _SCRIPTS)])
        self._shared = {
            "title": public_text(read_settings(survey.reader.store).title or "Eigenhouse"),
            "models": {model.name: model for model in survey.models},
            "pages": pages,
            "navigation": navigation,
            "version": metadata.version("eigenhouse"),
            "stylesheet": draft.add("assets/report-", asset("report.css"), ".css"),
            "script": draft.add("assets/report-", ours),
            "chart_script": CHART_SCRIPT,
            "own_files": Markup("blob:" if draft.is_one_file else "'self' file:"),
        }
        if settings.reloads:
            build = self._shared["build"] = uuid.uuid4().hex
            draft.write("assets/build.js", f'eigenhouseBuilt("{build}");')
            self._shared["refresh_script"] = draft.add("assets/report-", asset("refresh.js"))

    def write(self, page: Page, content: Content) -> None:
        tables: dict[str, pa.Table] = {}
        described = {p.id: words for p in content.panels if (words := self._describe(p, page, tables))}
        in_sql = {
            name for panel in described.values() for query in panel["queries"] for name in query["sql"][1::2]
        }
        document = {
            "kind": page.kind,
            "stems": {model or "": page.figure_stem(model) for model in page.subjects},
            "paperWidth": self._settings.paper_width,
            "flags": self._settings.flags,
            "about": content.about,
            "controls": [_described(control, control.name in in_sql) for control in content.controls],
            "panels": described,
        }
        html = TEMPLATES.get_template(content.template).render(
            **self._shared,
            **content.context,
            page=page,
            content=content,
            shown=described,
            has_charts=any("variants" in panel for panel in described.values()),
            tables=tables,
            provenance=provenance(page, self._models, self._warnings),
            document=Markup(script_json(document)),
        )
        self._draft.write(page.file, html)

    def _describe(self, panel: Panel, page: Page, tables: dict[str, pa.Table]) -> dict[str, Any] | None:
        """Store a panel's rows, and return what the browser needs to show it. None if it has none."""
        first = {id(q): _result(q, page) for q in panel.queries if q.name == panel.queries[0].name}
        if not any(table.num_rows for table in first.values()):
            return None
        stored = [self._store(q, first[id(q)] if id(q) in first else _result(q, page)) for q in panel.queries]
        described: dict[str, Any] = {"queries": stored, "clicks": panel.clicks}
        if isinstance(panel, Chart):
            described["variants"] = [variant._asdict() for variant in panel.variants]
            described |= {"title": panel.title, "about": panel.about, "empty": panel.empty}
        elif isinstance(panel, Numbers):
            described["labels"] = list(panel.labels.items())
        else:
            (tables[panel.id],) = first.values()
        return described

    def _store(self, query: Query, table: pa.Table) -> Mapping[str, Any]:
        # Scripts, since a page that is opened from disk may not fetch JSON.
        index = [
            {"keys": keys, "file": self._draft.add("data/", f"eigenhouseData({script_json(pack(rows))});")}
            for keys, rows in blocks(table, query.split)
        ]
        return {
            "name": query.name,
            "when": query.when,
            "sql": query.shown.split(SLOT),
            "matches": [match._asdict() for match in query.matches],
            "lists": query.lists,
            "parts": index if index[1:] else [part | {"keys": [{}]} for part in index],
        }


def _described(control: Control, is_in_sql: bool) -> dict[str, Any]:
    options = [
        {"value": o.value, "label": o.label, "when": o.when}
        | ({"sql": literal(o.value)} if is_in_sql else {})
        for o in control.options
    ]
    return vars(control) | {"options": options}


def _result(query: Query, page: Page) -> pa.Table:
    if query.result is not None:
        return query.result
    return page.reader.table(query.stored, may_be_large=bool(query.split))


def asset(name: str) -> str:
    """Return the text of one of the report's scripts or styles."""
    return (_ASSETS / name).read_text(encoding="utf-8")
