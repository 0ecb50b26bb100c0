"""`eigenhouse export duckdb`: one file that needs no Eigenhouse."""

import os
from pathlib import Path

import duckdb

from eigenhouse.sql import definitions
from eigenhouse.warehouse.catalog import Catalog
from eigenhouse.warehouse.catalog_rows import CATALOG_INPUTS
from eigenhouse.warehouse.connection import add_comments
from eigenhouse.warehouse.errors import EigenhouseError
from eigenhouse.warehouse.exports.selection import select
from eigenhouse.warehouse.files import replacing
from eigenhouse.warehouse.names import quote_name, quote_text
from eigenhouse.warehouse.store import Location, Store

# The oldest storage format whose DuckDB also reads the views' syntax.
_STORAGE_VERSION = "v1.4.0"


def export_duckdb(
    out: str | os.PathLike[str],
    *,
    warehouse: Location = None,
    model: str | None = None,
    checkpoint: str | None = None,
    probe: str | None = None,
) -> Path:
    """Write the tables, views, macros and comments as a DuckDB database, and return its path."""
    path = Path(out)
    catalog = Catalog(Store(warehouse), verify=True)
    catalog.define(catalog.all_names())
    catalog.warn()
    with replacing(path) as temporary, catalog.connection as connection:
        select(connection, "jobs", model=model, checkpoint=checkpoint, probe=probe)
        try:
            connection.execute(
                f"attach {quote_text(str(temporary))} as exported (storage_version '{_STORAGE_VERSION}')"
            )
            _copy(catalog, {"model": model, "checkpoint": checkpoint, "probe": probe})
            connection.execute("use memory; checkpoint exported; detach exported")
        except duckdb.Error as error:
            raise EigenhouseError(f"Cannot write {path}: {error}") from error
        finally:
            Path(f"{temporary}.wal").unlink(missing_ok=True)
    return path


def _copy(catalog: Catalog, chosen: dict[str, str | None]) -> None:
    connection = catalog.connection
    connection.execute("create schema exported.internal")
    tables = [f"main.{quote_name(table.name)}" for table in catalog.tables.values()]
    for table in [*tables, *CATALOG_INPUTS]:
        # A row that names no probe, such as a spectrum, belongs to every probe's export.
        conditions = [
            f"coalesce({quote_name(column)}::varchar = {quote_text(name)}, true)"
            for column in connection.sql(f"from {table}").columns
            if (name := chosen.get(column)) is not None
        ]
        connection.execute(
            f"create table exported.{table} as from {table} where {' and '.join(conditions) or 'true'}"
        )
    connection.execute("use exported")
    for defined in catalog.loaded_definitions:
        if defined not in catalog.tables:
            connection.execute(definitions()[defined].text)
    for view in catalog.loaded_views:
        connection.execute(view.statement)
    add_comments(connection, catalog.tables.values(), stored_as="table")
