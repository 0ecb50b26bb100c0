"""`eigenhouse export duckdb`: one file that needs no Eigenhouse."""

import json
import logging
import os
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

import duckdb

from eigenhouse.sql import definitions
from eigenhouse.warehouse.basics.errors import EigenhouseError
from eigenhouse.warehouse.basics.files import replacing
from eigenhouse.warehouse.basics.names import quote_name, quote_text
from eigenhouse.warehouse.basics.selection import Names
from eigenhouse.warehouse.exports.narrowing import of_models
from eigenhouse.warehouse.exports.selection import chosen_names
from eigenhouse.warehouse.privacy.public_text import public_sql, public_text
from eigenhouse.warehouse.querying.catalog import STORAGE_VERSION, Catalog
from eigenhouse.warehouse.querying.catalog_rows import CATALOG_INPUTS
from eigenhouse.warehouse.querying.connection import comments, comments_on, view_meanings
from eigenhouse.warehouse.querying.public_tables import public_tables, with_public_columns
from eigenhouse.warehouse.querying.user_views import parse_views
from eigenhouse.warehouse.storage.project_settings import ProjectSettings, read_project_settings
from eigenhouse.warehouse.storage.store import Location, Store
from eigenhouse.warehouse.tables import BUILT_IN_TABLES
from eigenhouse.warehouse.tables.built_in import RESERVED, SCHEMA, column_meanings, home, public_names
from eigenhouse.warehouse.tables.schema import table_document

_log = logging.getLogger("eigenhouse")


def export_duckdb(
    out: str | os.PathLike[str],
    *,
    warehouse: Location = None,
    model: Names = None,
    checkpoint: Names = None,
    probe: Names = None,
    trust: bool = False,
) -> Path:
    """Write the tables, views, macros and comments as a DuckDB database, and return its path.

    It holds no absolute path and no credential. A stored view that reaches outside the warehouse is
    exported only with `trust`.
    """
    path = Path(out).expanduser()
    store = Store(warehouse)
    project = _public_project(store)
    catalog = Catalog(store, trust=trust, public=True, views=project.views)
    with replacing(path) as temporary, catalog.connection as connection:
        chosen = _fill(catalog, store, model=model, checkpoint=checkpoint, probe=probe)
        project = replace(project, views=_loaded_files(project.views, catalog))
        try:
            connection.execute(
                f"attach {quote_text(str(temporary))} as exported (storage_version '{STORAGE_VERSION}')"
            )
            connection.execute("begin")  # or each of thousands of comments would be synced to disk
            _copy(catalog, chosen)
            settings = quote_text(json.dumps(vars(project)))
            connection.execute(f"create view internal.project as select {settings} as settings")
            connection.execute("commit; use memory; checkpoint exported; detach exported")
        except duckdb.Error as error:
            raise EigenhouseError(f"Cannot write {path}: {error}") from error
        finally:
            Path(f"{temporary}.wal").unlink(missing_ok=True)
    return path


def _public_project(store: Store) -> ProjectSettings:
    def public(name: str, text: str) -> str:
        shown = public_sql(text) if name.endswith(".sql") else public_text(text)
        if shown != text:
            _log.warning(
                "%s holds an absolute path or a credential, which the export's copy leaves out.", name
            )
        return shown

    try:
        stored = read_project_settings(store)
    except EigenhouseError as error:
        _log.warning("The project's views and pages are left out. %s", error)
        return ProjectSettings()
    views, pages = (
        {name: public(name, text) for name, text in files.items()} for files in (stored.views, stored.pages)
    )
    return ProjectSettings(stored.title and public_text(stored.title), views, pages)


def _fill(catalog: Catalog, store: Store, **given: Names) -> dict[str, list[str]]:
    """Define all that may be published of the `given` models. Return the names that were chosen."""
    whole = Catalog(store, verify=True, public=True, views={})
    with whole.connection:
        whole.define(["jobs"])
        whole.warn()
        chosen = chosen_names(whole.connection, "jobs", given)
        held = public_tables(store, whole.snapshot, whole.own_tables.values())
        catalog.snapshot = whole.snapshot = with_public_columns(whole.snapshot)
        del whole.own_tables  # drop the cached declarations, whose column names may still hold paths
        if "model" in chosen:
            for name, rows in held.items():
                whole.hold(name, rows)
            catalog.snapshot, of_metadata = of_models(whole, chosen["model"])
            # An analyzer's table is narrowed by its jobs, so it is read again from those that are left.
            again = [t for t in catalog.own_tables.values() if t.name in held.keys() - of_metadata.keys()]
            held = public_tables(store, catalog.snapshot, again) | of_metadata
    for name, rows in held.items():
        catalog.hold(name, rows)
    catalog.define(catalog.all_names())
    catalog.warn_of_views()
    catalog.forget_views_left_out()
    return {column: names for column, names in chosen.items() if column != "model"}


def _loaded_files(files: Mapping[str, str], catalog: Catalog) -> dict[str, str]:
    """Return the project's SQL files, without the views that are left out."""
    loaded = {}
    for name in dict.fromkeys(view.file_name for view in catalog.loaded_views):
        views = [view for view in catalog.loaded_views if view.file_name == name]
        is_whole = len(views) == len(parse_views(name, files[name]))
        loaded[name] = files[name] if is_whole else "\n;\n".join(view.text for view in views)
    return loaded


def _copy(catalog: Catalog, chosen: dict[str, list[str]]) -> None:
    connection = catalog.connection
    connection.execute(f"create schema exported.internal; create schema exported.{SCHEMA}")
    tables = [
        *map(home, BUILT_IN_TABLES),
        *(f"main.{quote_name(t.name)}" for t in catalog.own_tables.values()),
    ]
    for table in [*tables, *CATALOG_INPUTS]:
        # A row that names no probe, such as a spectrum, belongs to every probe's export.
        conditions = [
            f"coalesce({quote_name(column)}::varchar in ({', '.join(map(quote_text, names))}), true)"
            for column in connection.sql(f"from {table}").columns
            if (names := chosen.get(column))
        ]
        connection.execute(
            f"create table exported.{table} as from {table} where {' and '.join(conditions) or 'true'}"
        )
    connection.execute("use exported")
    aliased = {name for name in public_names() if name not in RESERVED and not catalog.is_own(name)}
    for name in aliased & set(BUILT_IN_TABLES):
        connection.execute(_alias(name))
    for name, statement in catalog.statements:
        connection.execute(statement)
        if name in aliased:
            connection.execute(_alias(name))
    declared = quote_text(json.dumps([table_document(table) for table in catalog.own_tables.values()]))
    connection.execute(f"create table internal.own_tables as select {declared} as declarations")
    connection.execute(comments(catalog, tables_are="table"))
    meanings = view_meanings(catalog) | {name: column_meanings(name) for name in BUILT_IN_TABLES}
    for name in aliased & meanings.keys():
        description = (BUILT_IN_TABLES.get(name) or definitions()[name]).description
        connection.execute(";\n".join(comments_on("view", name, description, meanings[name])))


def _alias(name: str) -> str:
    """Return the SQL that gives a built-in its plain name, since a file cannot carry a search path."""
    if name not in BUILT_IN_TABLES and definitions()[name].is_macro:
        return definitions()[name].statement.replace(home(name), name, 1)
    return f"create view {name} as from {home(name)}"
