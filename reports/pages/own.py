"""Users' own pages: a query in `NAME.sql`, laid out by the Jinja template `NAME.j2`."""

import inspect
import logging
import re
import traceback
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import duckdb
import pyarrow as pa
from jinja2 import DictLoader, StrictUndefined, TemplateSyntaxError
from jinja2.exceptions import SecurityError
from jinja2.sandbox import SandboxedEnvironment
from markupsafe import Markup

from eigenhouse.reports.charts.generic import MARKS, generic_chart
from eigenhouse.reports.layout.parts import Chart, Content, Page, Panel, Section, Table, file_stem
from eigenhouse.reports.output.plain_html import placeholder, plain_html
from eigenhouse.reports.output.templating import FILTERS, TEMPLATES
from eigenhouse.reports.reading.inventory import Model, names
from eigenhouse.reports.reading.queries import SLOT, Query
from eigenhouse.reports.reading.reader import Reader, Row
from eigenhouse.warehouse.basics.errors import EigenhouseError, suggest
from eigenhouse.warehouse.basics.names import quote_name
from eigenhouse.warehouse.privacy.public_text import public_cells, public_sql, public_text
from eigenhouse.warehouse.querying.public_tables import result_names
from eigenhouse.warehouse.querying.stored_sql import TRUST_REMEDY, NeedsTrust

_log = logging.getLogger("eigenhouse")
_MOST_ROWS, _MOST_SHOWN = 100_000, 200
_PLAIN = re.compile(r"BOOLEAN|FLOAT|DOUBLE|U?(TINYINT|SMALLINT|INTEGER|BIGINT)")
_NUMBER = re.compile(r"DECIMAL\([0-9, ]*\)|U?HUGEINT")
_CLOSING = re.compile(r";(\s|--.*)*\Z")
_JUST_A_TABLE = "{{ table() }}"
_PANEL = TEMPLATES.from_string(
    "{% import 'panels.html.j2' as show with context %}{{ show.panel(panel, rows) }}"
)


def pages(
    whole: Reader, models: Sequence[Model], files: Mapping[str, str], *, are_trusted: bool = False
) -> list[Page]:
    """Render each page now, since its title is in every other page's navigation.

    A page that is not trusted is left out if it reaches outside the warehouse, and keeps only plain HTML.
    """
    if not models:
        return []
    probes = {None, *(probe for model in models for probe in model.probes)}
    narrowed = whole.narrowed(names(models), lambda key: key.probe in probes)
    reader = replace(narrowed, is_open=are_trusted)
    queries = {name.removesuffix(".sql"): text for name, text in files.items() if name.endswith(".sql")}
    templates = {name: text for name, text in files.items() if name.endswith(".j2")}
    # A warehouse carries its templates to whoever is sent it, so they get no access to Python.
    environment = SandboxedEnvironment(
        loader=DictLoader(templates), autoescape=True, undefined=StrictUndefined, finalize=_called
    )
    environment.filters.update(FILTERS)
    found: list[Page] = []
    used: set[str] = set()

    def add(name: str, file: str | None) -> None:
        helpers = _Helpers(reader, {model.name: model for model in models}, queries, name, are_trusted)
        try:
            heading, body = helpers.render(environment, file)
        except NeedsTrust as reason:
            _log.warning("The page %s is left out. %s", name, reason)
            return
        finally:
            used.update(helpers.asked_for)
        if helpers.results and not any(table.num_rows for table in helpers.results.values()):
            _log.warning("The page %s is left out, because its SQL gives no rows.", name)
            return
        if not are_trusted:
            body, removed = plain_html(body, helpers.drawn, written="\n".join(templates.values()))
            if removed:
                _log.warning(
                    "The page %s is shown without its %s. %s", name, ", ".join(removed), TRUST_REMEDY
                )
        context = {"body": body, "runs_scripts": are_trusted}
        content = Content("", [Section("", helpers.panels)], "own.html.j2", context)
        stem = file_stem("page", file.removesuffix(".j2") if file else name)
        found.append(Page(heading, stem, replace(narrowed), lambda _: content, is_own=True))

    with closing(reader):
        for file in templates:
            if not file.startswith("_"):
                add(file.removesuffix(".j2").removesuffix(".html"), file)
        for name in queries:
            if name not in used and not name.startswith("_"):
                add(name, None)
    return found


class _Helper:
    """A function as a template sees it: a wrong call is told in the template's own words."""

    def __init__(self, name: str, function: Any) -> None:
        self._name, self._function = name, function

    def __call__(self, *given: Any, **named: Any) -> Any:
        signature = inspect.signature(self._function)
        try:
            signature.bind(*given, **named)
        except TypeError as error:
            raise EigenhouseError(
                f"{self._name}(): {error}. It takes {', '.join(signature.parameters)}."
            ) from None
        if any(isinstance(value, list | dict | _Helper) for value in (*given, *named.values())):
            raise EigenhouseError(f"{self._name}() takes only names and titles, each in quotes.")
        return self._function(*given, **named)


def _called(value: Any) -> Any:
    """Refuse to print a function in place of what it gives."""
    if callable(value) and not isinstance(value, StrictUndefined):
        name = value._name if isinstance(value, _Helper) else getattr(value, "__name__", "it")
        raise EigenhouseError(f"{name} lacks its brackets. Call it, as in {name}().")
    return value


@dataclass
class _Helpers:
    """What one template can call. Each helper draws the page's own query, unless it names another."""

    _reader: Reader
    _models: Mapping[str, Model]
    _queries: Mapping[str, str]
    _name: str
    _is_trusted: bool
    results: dict[str, pa.Table] = field(default_factory=dict)
    asked_for: set[str] = field(default_factory=set)
    panels: list[Panel] = field(default_factory=list)
    drawn: list[Markup] = field(default_factory=list)  # their HTML, which an untrusted page cannot touch

    def render(self, environment: SandboxedEnvironment, file: str | None) -> tuple[str, Markup]:
        """Return the page's title and body."""
        title = self._name.replace("_", " ").replace("-", " ").strip().capitalize() or self._name
        functions = {"query": self.query, "table": self.table} | {m: partial(self.chart, m) for m in MARKS}
        helpers = {name: _Helper(name, function) for name, function in functions.items()}
        missing = f'There is no file {self._name}.sql to give `rows`. Add it, or use query("other").'
        rows = self.query(self._name) if self._name in self._queries else StrictUndefined(missing)
        with _blamed_on(environment, file or f"{self._name}.sql", self._is_trusted):
            template = (
                environment.from_string(_JUST_A_TABLE) if file is None else environment.get_template(file)
            )
            if self._name in self._queries and not rows:
                return title, Markup()
            module = template.make_module({"rows": rows, **helpers})
            return public_text(str(getattr(module, "title", title))), Markup(module)

    def query(self, name: str) -> list[Row]:
        rows: list[Row] = self._result(name).to_pylist()
        return rows

    def table(self, *, title: str = "", guide: str = "", query: str | None = None) -> Markup:
        name = query or self._name
        title, guide = self._text(title), self._text(guide)
        table = Table(f"table-{len(self.panels) + 1}", title, guide, self._query(name), most_rows=_MOST_SHOWN)
        return self._show(table, name)

    def chart(
        self,
        mark: str,
        x: str,
        y: str,
        color: str | None = None,
        *,
        low: str | None = None,
        high: str | None = None,
        title: str = "",
        x_title: str | None = None,
        y_title: str | None = None,
        color_title: str | None = None,
        guide: str = "",
        query: str | None = None,
    ) -> Markup:
        name = query or self._name
        optional = {"color": color, "low": low, "high": high}
        columns = {"x": x, "y": y} | {c: given for c, given in optional.items() if given is not None}
        named = {"x": x_title, "y": y_title, "color": color_title}
        titles = {channel: str(given) for channel, given in named.items() if given}
        title, guide = self._text(title), self._text(guide)
        spec = generic_chart(mark, self._result(name), columns, titles, self._models)
        chart = Chart(f"{mark}-{len(self.panels) + 1}", title, guide, self._query(name), spec, half=False)
        return self._show(chart, name)

    def _show(self, panel: Panel, name: str) -> Markup:
        if not (rows := self._result(name)).num_rows:
            return Markup()
        self.panels.append(panel)
        html = Markup(_PANEL.render(panel=panel, rows=rows, models=self._models))
        self.drawn.append(html)
        return html if self._is_trusted else placeholder(len(self.drawn) - 1)

    def _text(self, given: str) -> str:
        """Return a title or a guide. One that a template marks as `safe` stays HTML only if it is trusted."""
        return given if self._is_trusted else str(given)

    def _query(self, name: str) -> Query:
        result = self._result(name)
        return Query(public_sql(self._queries[name]).strip(), self._queries[name], result=result)

    def _result(self, name: str) -> pa.Table:
        if name not in self._queries:
            raise EigenhouseError(f"There is no file {name}.sql. {suggest(str(name), self._queries)}")
        self.asked_for.add(name)
        if name not in self.results:
            if not self._is_trusted:
                try:
                    self._reader.catalog.check_query(self._queries[name])
                except NeedsTrust as reason:
                    raise NeedsTrust(f"{name}.sql {reason}. {TRUST_REMEDY}") from reason
            rows = _run(self._reader, f"{name}.sql", self._queries[name])
            self.results[name] = public_cells(rows, result_names(self._reader.snapshot))
        return self.results[name]


def _run(reader: Reader, file: str, sql: str) -> pa.Table:
    try:
        kinds = [statement.type for statement in duckdb.extract_statements(sql)]
        if (kinds != [duckdb.StatementType.SELECT] and not _is_subquery(sql)) or SLOT in sql:
            raise EigenhouseError(f"{file} is not one plain query. Keep a single `select` in it.")
        table = _with_plain_types(reader.users_relation(sql).limit(_MOST_ROWS + 1)).to_arrow_table()
    except duckdb.Error as error:
        raise EigenhouseError(f"{file} does not run: {_with_its_line(reader, sql, error)}") from error
    if table.num_rows > _MOST_ROWS:
        raise EigenhouseError(f"{file} gives over {_MOST_ROWS:,} rows. Aggregate them, or add a `limit`.")
    return table


def _with_its_line(reader: Reader, sql: str, error: duckdb.Error) -> duckdb.Error:
    """DuckDB gives the line of an unknown name only for a statement, and not for a relation."""
    if isinstance(error, duckdb.BinderException | duckdb.CatalogException):
        try:
            reader.catalog.connection.execute(sql)
        except duckdb.Error as again:
            return again
    return error


def _is_subquery(sql: str) -> bool:
    """A `pivot` counts as several statements. Unlike a real series of them, it may stand in brackets."""
    try:
        return bool(duckdb.extract_statements(f"from ({re.sub(_CLOSING, '', sql)}\n)"))
    except duckdb.ParserException:
        return False


def _with_plain_types(relation: duckdb.DuckDBPyRelation) -> duckdb.DuckDBPyRelation:
    """Cast what a chart has no form for: decimals to floating point, and dates and the like to text."""
    relation = relation.project("*")  # which numbers any repeated names
    casts = []
    for name, kind in zip(map(quote_name, relation.columns), map(str, relation.types), strict=True):
        plain = kind if _PLAIN.fullmatch(kind) else "double" if _NUMBER.fullmatch(kind) else "varchar"
        casts.append(f"{name}::{plain} as {name}")
    return relation.project(", ".join(casts))


@contextmanager
def _blamed_on(environment: SandboxedEnvironment, file: str, is_trusted: bool) -> Iterator[None]:
    """A template is a program, and can raise anything. Say where it did."""
    try:
        try:
            yield
        except Exception:
            environment.handle_exception()  # which gives the traceback the template's own line numbers
    except NeedsTrust:
        raise
    except TemplateSyntaxError as error:
        raise EigenhouseError(f"{error.name or file}, line {error.lineno}: {error.message}") from error
    except Exception as error:
        frames = traceback.extract_tb(error.__traceback__)
        lines = [frame.lineno for frame in frames if frame.filename == "<template>"]
        kind = NeedsTrust if isinstance(error, SecurityError) and not is_trusted else EigenhouseError
        raise kind(f"{file}{f', line {lines[0]}' if lines else ''}: {error}") from error
