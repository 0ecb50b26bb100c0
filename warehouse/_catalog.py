"""Defining a snapshot's tables, views and macros in a DuckDB connection, each after what it needs."""

from __future__ import annotations

import functools
import json
import re
from collections import defaultdict
from collections.abc import Iterable
from typing import TYPE_CHECKING

from eigenhouse.sql import definitions
from eigenhouse.warehouse._catalog_rows import CATALOG_INPUTS
from eigenhouse.warehouse._names import quote_name, quote_text
from eigenhouse.warehouse._schema import Table
from eigenhouse.warehouse._snapshot import Snapshot, take_snapshot
from eigenhouse.warehouse._store import Store
from eigenhouse.warehouse._tables import BUILT_IN_TABLES, RESULT_TABLES

if TYPE_CHECKING:
    from duckdb import DuckDBPyConnection


def mentioned(text: str, names: Iterable[str]) -> list[str]:
    """Return the names that occur in SQL as words. A false match costs only a little time."""
    lowered = text.lower()
    words = set(re.findall(r"\w+", lowered))
    return [
        name
        for name in names
        if name.lower() in words or (not name.isidentifier() and name.lower() in lowered)
    ]


class Catalog:
    """Defines relations on request: listing thousands of files for an unused table is most of a query."""

    def __init__(self, connection: DuckDBPyConnection, store: Store, *, verify: bool = False) -> None:
        self.connection = connection
        self._store = store
        self._verify = verify
        self._defined: set[str] = set()
        connection.execute("create schema internal")

    @functools.cached_property
    def snapshot(self) -> Snapshot:
        return take_snapshot(self._store, verify=self._verify)

    @functools.cached_property
    def tables(self) -> dict[str, Table]:
        """Built-in tables, then users' own, each as its latest job declared it."""
        by_date = sorted(self.snapshot.manifests, key=lambda manifest: manifest.published_at)
        custom = {table.name.lower(): table for manifest in by_date for table in manifest.custom_tables}
        return BUILT_IN_TABLES | custom

    @property
    def is_read(self) -> bool:
        """Whether anything defined so far needed the warehouse."""
        return "snapshot" in vars(self)

    def define_all(self) -> None:
        self.define([*self.tables, *definitions()])

    def define(self, names: Iterable[str]) -> None:
        for name in names:
            if name not in self._defined:
                self._defined.add(name)
                self._define(name)

    def _define(self, name: str) -> None:
        if name in CATALOG_INPUTS:
            self._load_rows(name)
        elif name in self.tables and name not in definitions():
            self._define_files(self.tables[name])
        elif name in definitions():
            definition = definitions()[name]
            body = re.sub(r"--.*|'[^']*'", "", definition.text)
            self.define(mentioned(body, [*CATALOG_INPUTS, *RESULT_TABLES, *definitions()]))
            self.connection.execute(definition.text)

    def _load_rows(self, name: str) -> None:
        types, rows = CATALOG_INPUTS[name]
        # As a literal: binding a parameter would import pandas and NumPy, where they are installed.
        document = quote_text(json.dumps(list(rows(self.snapshot))))
        self.connection.execute(
            f"create table internal.{name} as select unnest(entry) from "
            f"(select unnest(from_json({document}, {quote_text(json.dumps([types]))})) as entry)"
        )

    def _define_files(self, table: Table) -> None:
        # A user's analyzer may have declared its table differently over time; columns match by name.
        files: dict[Table | None, list[str]] = defaultdict(list)
        for manifest in self.snapshot.manifests:
            for file in manifest.files:
                if file.table.lower() == table.name.lower():
                    declared = next((t for t in manifest.custom_tables if t.name == file.table), None)
                    files[declared].append(file.name)
        nulls = ", ".join(f"null::{column.type} as {quote_name(column.name)}" for column in table.columns)
        # Explicit, escaped paths and no Hive partitioning: `run[1]` is not `run1`, and `step=7` no column.
        folder = re.sub(r"([*?\[])", r"[\1]", self._store.data_folder.as_posix())
        scans = [
            f"select * from read_parquet([{', '.join(quote_text(f'{folder}/{name}') for name in names)}], "
            "hive_partitioning = false)"
            for names in files.values()
        ]
        query = " union all by name ".join(scans) or f"select {nulls} where false"
        self.connection.execute(f"create view {quote_name(table.name)} as {query}")
