"""Pages to HTML, with their data beside them."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict
from importlib import metadata
from pathlib import Path
from typing import Any

import pyarrow as pa
from markupsafe import Markup

from eigenhouse.reports.chart_script import CHART_SCRIPT
from eigenhouse.reports.folder import Draft
from eigenhouse.reports.inventory import Model
from eigenhouse.reports.navigation import navigation
from eigenhouse.reports.packing import blocks, pack, script_json
from eigenhouse.reports.parts import Chart, Content, Page, Panel
from eigenhouse.reports.provenance import provenance
from eigenhouse.reports.queries import SLOT, Query, literal
from eigenhouse.reports.templating import TEMPLATES

_ASSETS = Path(__file__).parent / "assets"
_SCRIPTS = ("data.js", "controls.js", "downloads.js", "panels.js")


class Site:
    """Writes the pages of one report into a draft."""

    def __init__(
        self, draft: Draft, title: str, warnings: pa.Table, models: Sequence[Model], pages: Sequence[Page]
    ) -> None:
        self._draft = draft
        self._pages = pages
        self._models = {model.name: model for model in models}
        self._warnings = warnings.to_pylist()
        ours = "\n".join(_asset(name) for name in _SCRIPTS)
        self._shared = {
            "title": title,
            "models": self._models,
            "pages": pages,
            "version": metadata.version("eigenhouse"),
            "stylesheet": draft.add("assets/report-", _asset("report.css"), ".css"),
            "script": draft.add("assets/report-", ours),
            "chart_script": CHART_SCRIPT,
        }

    def write(self, page: Page, content: Content) -> list[Chart]:
        """Write a page, and return the charts that had data to draw."""
        panels = [panel for section in content.sections for panel in section.panels]
        tables: dict[str, pa.Table] = {}
        described = {}
        for panel in panels:
            if description := self._describe(panel, page, tables):
                described[panel.id] = description
        charts = [panel for panel in panels if isinstance(panel, Chart) and panel.id in described]
        controls = [asdict(control) for control in content.controls]
        for option in (option for control in controls for option in control["options"]):
            option["sql"] = literal(option["value"])
        html = TEMPLATES.get_template(content.template).render(
            **self._shared,
            **content.context,
            page=page,
            content=content,
            navigation=navigation(self._pages, page),
            shown=described,
            has_charts=bool(charts),
            tables=tables,
            provenance=provenance(page, list(self._models.values()), self._warnings),
            document=Markup(script_json({"stem": page.stem, "controls": controls, "panels": described})),
        )
        self._draft.write(page.file, html)
        return charts

    def _describe(self, panel: Panel, page: Page, tables: dict[str, pa.Table]) -> dict[str, Any] | None:
        """Store a panel's rows, and return what the browser needs to show it. None if it has none."""
        if not isinstance(panel, Chart):
            table = tables[panel.id] = _result(panel.query, page)
            return {"queries": [self._store(panel.query, table)]} if table.num_rows else None
        queries = [self._store(query, _result(query, page)) for query in panel.queries]
        if not any(query["parts"] for query in queries if query["name"] == queries[0]["name"]):
            return None
        return {
            "queries": queries,
            "variants": [variant._asdict() for variant in panel.variants],
            "clicks": panel.clicks,
            "empty": panel.empty,
        }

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
            "parts": index,
        }


def _result(query: Query, page: Page) -> pa.Table:
    return page.reader.table(query.stored) if query.result is None else query.result


def _asset(name: str) -> str:
    return (_ASSETS / name).read_text(encoding="utf-8")
