"""Defining a snapshot's tables, views and macros in a DuckDB connection, each after what it needs."""

from __future__ import annotations

import functools
import json
import logging
import re
from collections import defaultdict
from collections.abc import Iterable, Mapping

import duckdb

from eigenhouse.sql import definitions
from eigenhouse.warehouse.catalog_rows import CATALOG_INPUTS
from eigenhouse.warehouse.errors import EigenhouseError
from eigenhouse.warehouse.names import quote_name, quote_text
from eigenhouse.warehouse.project_settings import read_project_settings
from eigenhouse.warehouse.schema import Table
from eigenhouse.warehouse.snapshot import Snapshot, take_snapshot
from eigenhouse.warehouse.store import Store
from eigenhouse.warehouse.tables import BUILT_IN_TABLES, RESULT_TABLES
from eigenhouse.warehouse.user_views import UserView, parse_views

_log = logging.getLogger("eigenhouse")


def built_in_names() -> list[str]:
    return [*CATALOG_INPUTS, *RESULT_TABLES, *definitions()]


def mentioned(text: str, names: Iterable[str]) -> list[str]:
    """Return the lower-case `names` that occur in SQL as words. A false match only costs time."""
    lowered = text.lower()
    words = set(re.findall(r"\w+", lowered))
    return [name for name in names if name in words or (not name.isidentifier() and name in lowered)]


class Catalog:
    """An in-memory database that defines relations on request, by their lower-case names.

    Listing thousands of files for a table that is not used would be most of a query's time.
    """

    def __init__(self, store: Store, *, verify: bool = False, views: Mapping[str, str] | None = None) -> None:
        self.connection = duckdb.connect()
        self.connection.execute("create schema internal")
        self.view_problems: list[str] = []
        self._store = store
        self._verify = verify
        self._view_files = views
        self._requested: set[str] = set()
        # Both in an order in which they can be defined again.
        self.loaded_definitions: list[str] = []
        self.loaded_views: list[UserView] = []

    @functools.cached_property
    def snapshot(self) -> Snapshot:
        return take_snapshot(self._store, verify=self._verify)

    @functools.cached_property
    def tables(self) -> dict[str, Table]:
        """Built-in tables and users' own, each as its latest job declared it."""
        jobs = sorted((m for m in self.snapshot.manifests if m.custom_tables), key=lambda m: m.published_at)
        custom = {table.name.lower(): table for job in jobs for table in job.custom_tables}
        return BUILT_IN_TABLES | custom

    @functools.cached_property
    def user_views(self) -> dict[str, UserView]:
        views: dict[str, UserView] = {}
        taken = {*built_in_names(), *self.tables}
        try:
            files = read_project_settings(self._store).views if self._view_files is None else self._view_files
            parsed = [view for name, text in files.items() for view in parse_views(name, text)]
        except EigenhouseError as error:
            self.view_problems.append(str(error))
            return views
        for view in parsed:
            if view.name.lower() in taken or view.name.lower() in views:
                self.view_problems.append(f"{view.file_name} defines {view.name}, which exists. Rename it.")
            else:
                views[view.name.lower()] = view
        return views

    @property
    def is_read(self) -> bool:
        """Whether anything so far has needed the warehouse."""
        return "snapshot" in vars(self)

    def all_names(self) -> list[str]:
        return [*built_in_names(), *self.tables, *self.user_views]

    def define(self, names: Iterable[str]) -> None:
        for name in names:
            if name not in self._requested:
                self._requested.add(name)
                self._define(name)

    def warn(self) -> None:
        """Say so when anything is being left out."""
        if self.is_read and (damage := self.snapshot.damage):
            more = f" ({len(damage) - 1} more: see `eigenhouse check`.)" if len(damage) > 1 else ""
            _log.warning("Results are left out. %s%s", damage[0], more)
        for problem in self.view_problems:
            _log.warning("A project's view is left out. %s", problem)

    def _define(self, name: str) -> None:
        if name in CATALOG_INPUTS:
            self._load_rows(name)
        elif name in definitions():
            text = definitions()[name].text
            self.define(mentioned(re.sub(r"--.*|'[^']*'", "", text), built_in_names()))
            self.connection.execute(text)
            self.loaded_definitions.append(name)
        elif name in self.tables:
            self._define_files(self.tables[name])
        else:
            self._define_user_view(self.user_views[name])

    def _define_user_view(self, view: UserView) -> None:
        try:
            self.connection.execute(view.statement)
        except duckdb.CatalogException as missing:
            # DuckDB says what is missing. Words in the statement could be columns, and so false cycles.
            needed = set(mentioned(str(missing).partition("\n")[0], self.all_names())) - self._requested
            if needed:
                self.define(needed)
                self._define_user_view(view)
            else:
                self.view_problems.append(f"{view.file_name} does not load: {missing}")
        except duckdb.Error as error:
            self.view_problems.append(f"{view.file_name} does not load: {error}")
        else:
            self.loaded_views.append(view)

    def _load_rows(self, name: str) -> None:
        types, rows = CATALOG_INPUTS[name]
        # As a literal: binding a parameter would import pandas and NumPy, where they are installed.
        document = quote_text(json.dumps(list(rows(self.snapshot))))
        self.connection.execute(
            f"create table {name} as select unnest(entry) from "
            f"(select unnest(from_json({document}, {quote_text(json.dumps([types]))})) as entry)"
        )

    def _define_files(self, table: Table) -> None:
        # A user's analyzer may have declared its table differently over time; columns match by name.
        files: dict[tuple[Table, ...], list[str]] = defaultdict(list)
        name = table.name.lower()
        for manifest in self.snapshot.manifests:
            files[manifest.custom_tables] += [f.name for f in manifest.files if f.table.lower() == name]
        # Explicit, escaped paths and no Hive partitioning: `run[1]` is not `run1`, and `step=7` no column.
        folder = re.sub(r"([*?\[])", r"[\1]", self._store.data_folder.as_posix())
        scans = [
            f"select * from read_parquet([{', '.join(quote_text(f'{folder}/{file}') for file in group)}], "
            "hive_partitioning = false)"
            for group in files.values()
            if group
        ]
        nulls = ", ".join(f"null::{column.type} as {quote_name(column.name)}" for column in table.columns)
        query = " union all by name ".join(scans) or f"select {nulls} where false"
        self.connection.execute(f"create view {quote_name(table.name)} as {query}")
