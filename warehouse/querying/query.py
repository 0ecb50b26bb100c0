"""`eigenhouse sql`: run a query, defining only what it needs."""

import logging
import os
import re
from dataclasses import replace
from pathlib import Path
from typing import Any

import duckdb

from eigenhouse.warehouse.basics.errors import EigenhouseError
from eigenhouse.warehouse.formats.output import Output, choose_output, write_result
from eigenhouse.warehouse.querying.catalog import Catalog, built_in_names
from eigenhouse.warehouse.querying.connection import define_everything
from eigenhouse.warehouse.querying.readable import readable
from eigenhouse.warehouse.storage.store import Location, Store
from eigenhouse.warehouse.tables.built_in import mentioned

_log = logging.getLogger("eigenhouse")
_HINT = "`eigenhouse tables` lists the tables, views and columns."
# Statements with these words list what exists. They would silently leave out a relation that is not defined
# yet, so everything is defined before they run.
_INTROSPECTION = re.compile(
    r"\b(show|pragma|export|database|information_schema|(duckdb|sqlite|pg)_\w+|describe\s*(;|$))",
    re.IGNORECASE,
)


def run_sql(
    sql: str,
    *,
    warehouse: Location = None,
    format: str | None = None,
    out: str | os.PathLike[str] | None = None,
    digits: int = 4,
    trust: bool = False,
) -> None:
    """Run `sql`, and write the last statement's rows to the file `out`, or to standard output.

    `format` is `table`, `markdown`, `latex`, `csv`, `json` or `parquet`; by default it follows the ending of
    `out`. The first three round to `digits` significant digits. To get rows in Python, use `connect`.
    `sql` may read any file, but a stored view that does is loaded only with `trust`.
    """
    store = readable(warehouse)
    output = choose_output(format, None if out is None else Path(out).expanduser(), digits)
    catalog = Catalog(store, trust=trust)
    try:
        try:
            _run(catalog, sql, output)
        except duckdb.Error as error:
            # An altered file of the right size shows only when it is read, and `vacuum` may have deleted
            # one that it merged. Look again, and go on without it. Nothing has been written yet.
            unreadable = not isinstance(error, duckdb.ProgrammingError) or ".parquet" in str(error)
            if not (unreadable and catalog.is_read):
                raise
            failed, catalog = catalog, Catalog(store, verify=True, trust=trust)
            failed.connection.close()
            if failed.snapshot.files() <= catalog.snapshot.files():
                raise
            _run(catalog, sql, output)
    except duckdb.Error as error:
        raise EigenhouseError(f"{error}\n{_HINT}") from error
    finally:
        catalog.warn()
        catalog.connection.close()
    if catalog.is_read and not store.exists:
        _log.warning("There is no warehouse at %s. Ingest something, or pass --warehouse.", store.path)


def rows_about(store: Store, sql: str, model: str) -> tuple[list[dict[str, Any]], bool]:
    """Return the rows of a user's query about one model, by lower-case column, and whether it was narrowed.

    A query that never mentions `model` would mix the rows of all, so it is narrowed to that one's.
    """
    catalog = Catalog(store)
    jobs = catalog.snapshot.manifests
    is_narrowed = not mentioned(sql, ["model"]) and len({job.key.model for job in jobs} - {None}) > 1
    if is_narrowed:
        catalog.snapshot = replace(
            catalog.snapshot, manifests=[j for j in jobs if j.key.model in (model, None)]
        )
    try:
        result = execute(catalog, sql)
        names = [] if result is None else [name.lower() for name in result.columns]
        rows = [] if result is None else result.fetchall()
    except duckdb.Error as error:
        raise EigenhouseError(f"{error}\n{_HINT}") from error
    finally:
        catalog.connection.close()
    return [dict(zip(names, row, strict=True)) for row in rows], is_narrowed


def _run(catalog: Catalog, sql: str, output: Output) -> None:
    if (result := execute(catalog, sql)) is not None:
        write_result(result, output)
    elif output.path is not None:
        raise EigenhouseError(
            f"The last statement gives no rows to write to {output.path}. End with a query."
        )


def execute(catalog: Catalog, sql: str) -> duckdb.DuckDBPyRelation | None:
    """Run a user's statements, defining only what they need. Return the rows of the last, if it has any."""
    catalog.connection.execute("set python_enable_replacements = false; set enable_progress_bar = false")
    statements = catalog.connection.extract_statements(sql)
    if not statements:
        raise EigenhouseError('The query is empty. Try `eigenhouse sql "from checkpoints"`.')
    if _INTROSPECTION.search(sql):
        define_everything(catalog)
    catalog.define(mentioned(sql, built_in_names()))
    for statement in statements:
        result = _bind(catalog, statement, sql)
        if result is not None and statement is not statements[-1]:
            result.fetchall()
    return result


def _bind(catalog: Catalog, statement: duckdb.Statement, sql: str) -> duckdb.DuckDBPyRelation | None:
    # If a name is unknown, define the users' tables and views that the SQL mentions, and try again. If that
    # fails too, define everything, so that DuckDB's error can suggest a near name.
    for named_only in (True, False):
        try:
            return catalog.connection.sql(statement)
        except duckdb.CatalogException:
            names = catalog.all_names()
            catalog.define(mentioned(sql, names) if named_only else names)
    return catalog.connection.sql(statement)
