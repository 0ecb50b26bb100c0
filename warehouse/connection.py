"""Opening a warehouse for queries."""

from collections.abc import Iterable

from duckdb import DuckDBPyConnection

from eigenhouse.sql import definitions
from eigenhouse.warehouse.catalog import Catalog
from eigenhouse.warehouse.names import quote_name, quote_text
from eigenhouse.warehouse.schema import Table
from eigenhouse.warehouse.store import Location, Store


def connect(path: Location = None, *, verify: bool = False) -> DuckDBPyConnection:
    """Return a DuckDB connection with every table, view and macro of the warehouse at `path`.

    `path` defaults to `$EIGENHOUSE_WAREHOUSE`, then `./eigenhouse-data`. The connection shows the jobs that
    are published now, holds no lock, and keeps anything that you create in memory. A job with a missing or
    truncated file is left out, with a warning; `verify` also compares every checksum.
    """
    catalog = Catalog(Store(path), verify=verify)
    define_everything(catalog)
    catalog.warn()
    return catalog.connection


def define_everything(catalog: Catalog) -> None:
    """Define every relation, with its description."""
    catalog.define(catalog.all_names())
    add_comments(catalog.connection, catalog.tables.values(), stored_as="view")


def add_comments(connection: DuckDBPyConnection, tables: Iterable[Table], *, stored_as: str) -> None:
    """Attach the descriptions, where DuckDB's own catalog functions show them."""
    statements = [
        f"comment on view {definition.name} is {quote_text(definition.description)}"
        for definition in definitions().values()
        if definition.kind == "views"
    ]
    for table in tables:
        name = quote_name(table.name)
        statements.append(f"comment on {stored_as} {name} is {quote_text(table.description)}")
        statements += [
            f"comment on column {name}.{quote_name(column.name)} is {quote_text(column.description)}"
            for column in table.columns
        ]
    connection.execute(";\n".join(statements))
