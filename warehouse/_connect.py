"""Opening a warehouse for queries."""

from __future__ import annotations

import logging
from typing import TYPE_CHECKING

import duckdb

from eigenhouse.sql import definitions
from eigenhouse.warehouse._catalog import Catalog
from eigenhouse.warehouse._names import quote_name, quote_text
from eigenhouse.warehouse._store import Location, Store

if TYPE_CHECKING:
    from duckdb import DuckDBPyConnection

_log = logging.getLogger("eigenhouse")


def open_catalog(store: Store, *, verify: bool = False) -> Catalog:
    """Return a new in-memory database with nothing defined yet."""
    return Catalog(duckdb.connect(), store, verify=verify)


def warn_of_damage(catalog: Catalog) -> None:
    """Say so when results are being left out."""
    if catalog.is_read and (damage := catalog.snapshot.damage):
        more = f" {len(damage) - 1} more: see `eigenhouse check`." if len(damage) > 1 else ""
        _log.warning("Left out of this query: %s%s", damage[0], more)


def connect(path: Location = None, *, verify: bool = False) -> DuckDBPyConnection:
    """Return a DuckDB connection with every table, view and macro of the warehouse at `path`.

    `path` defaults to `$EIGENHOUSE_WAREHOUSE`, then `./eigenhouse-data`. The connection shows the jobs that
    are published now, holds no lock, and keeps anything that you create in memory. A job with a missing or
    truncated file is left out, with a warning; `verify` also compares every checksum.
    """
    catalog = open_catalog(Store(path), verify=verify)
    catalog.define_all()
    add_comments(catalog)
    warn_of_damage(catalog)
    return catalog.connection


def add_comments(catalog: Catalog) -> None:
    """Attach each description, where DuckDB's own catalog functions show it."""
    statements = [
        f"comment on view {definition.name} is {quote_text(definition.description)}"
        for definition in definitions().values()
        if definition.kind == "views"
    ]
    for table in catalog.tables.values():
        name = quote_name(table.name)
        statements.append(f"comment on view {name} is {quote_text(table.description)}")
        statements += [
            f"comment on column {name}.{quote_name(column.name)} is {quote_text(column.description)}"
            for column in table.columns
        ]
    catalog.connection.execute(";\n".join(statements))
