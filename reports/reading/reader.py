"""Running SQL on one snapshot of a warehouse, or on a part of it."""

from __future__ import annotations

import functools
import itertools
import logging
from collections.abc import Callable, Collection
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any

import duckdb

from eigenhouse.warehouse.basics.names import quote_name
from eigenhouse.warehouse.querying.catalog import Catalog, built_in_names
from eigenhouse.warehouse.querying.readable import Readable
from eigenhouse.warehouse.storage.jobs import JobKey
from eigenhouse.warehouse.storage.snapshot import Snapshot
from eigenhouse.warehouse.tables.built_in import SCHEMA, SEARCH_PATH, home, mentioned
from eigenhouse.warehouse.tables.measures import Measure
from eigenhouse.warehouse.tables.schema import Table

if TYPE_CHECKING:
    import pyarrow as pa
    from duckdb import DuckDBPyRelation

_log = logging.getLogger("eigenhouse")
Row = dict[str, Any]
_MOST_BYTES_KEPT = 2**20


@dataclass(eq=False)
class Reader:
    """Every page of a report sees the same jobs, whatever is published while it is built.

    DuckDB opens every file of a table to find one model's rows, so a page per model would cost the square of
    the warehouse. A narrowed reader lists only the files that its page's SQL can match, and gives that SQL
    the rows that it has on the whole warehouse.

    `trust` is for the stored views. Without it, the connection can open no other file, unless it `is_open`.
    """

    store: Readable
    snapshot: Snapshot
    held: dict[str, pa.Table] = field(default_factory=dict)  # rows that stand for users' tables
    trust: bool = False
    is_open: bool = False
    measures: list[Measure] = field(default_factory=list)
    own_tables: dict[str, Table] = field(default_factory=dict)
    _results: dict[str, pa.Table] = field(default_factory=dict, init=False)
    _answers: dict[str, str] = field(default_factory=dict, init=False)

    @functools.cached_property
    def catalog(self) -> Catalog:
        catalog = Catalog(self.store, public=True, trust=self.trust)
        catalog.snapshot = self.snapshot
        catalog.connection.execute("set python_enable_replacements = false; set enable_progress_bar = false")
        if self.measures:  # which a report has settled for its pages
            catalog.measures, catalog.own_tables = self.measures, self.own_tables
            # A page reads each file's footer many times. Keeping them saves much time over many small
            # runs. For one long run it saves little, and the memory grows with every checkpoint.
            if len({job.key.model for job in self.snapshot.manifests} - {None}) > 1:
                catalog.connection.execute("set parquet_metadata_cache = true")
        for name, rows in self.held.items():
            catalog.hold(name, rows)
        if not (self.is_open or self.trust):
            catalog.lock()
        return catalog

    def warn(self) -> None:
        """Say which results, and which of the user's views and measures, are left out."""
        self.catalog.define([*self.catalog.user_views, "internal.declared_measures"])
        self.catalog.warn()

    def read_measures(self) -> None:
        """Settle the measures of every narrowed reader. A user's view may read any job, so it runs here."""
        self.own_tables, self.measures = dict(self.catalog.own_tables), []
        views = {f"main.{quote_name(view.name)}" for view in self.catalog.user_views.values()}
        for origin, group in itertools.groupby(self.catalog.measures, lambda measure: measure.origin):
            if origin.relation in views:
                name = f"rows of {origin.relation}".lower()
                try:
                    self.held[name] = self.users_relation(f"from {origin.relation}").to_arrow_table()
                except duckdb.Error as error:
                    _log.warning("The measures of %s are left out. It fails: %s", origin.relation, error)
                    continue
                self.own_tables[name] = Table(name, "", (), ())
                origin = origin._replace(relation=f"main.{quote_name(name)}")
            self.measures += [replace(measure, origin=origin) for measure in group]
        self.close()  # the next connection has the rows that are held, and none of the user's macros

    def narrowed(self, models: Collection[str], reads: Callable[[JobKey], bool] = lambda _: True) -> Reader:
        """Keep `models` and the metadata. Other jobs than those it `reads` keep their facts, not rows."""
        manifests = [
            manifest if manifest.key.model is None or reads(manifest.key) else replace(manifest, files=())
            for manifest in self.snapshot.manifests
            if manifest.key.model is None or manifest.key.model in models
        ]
        labels = [labels for labels in self.snapshot.labels if labels.model in models]
        damage = [d for d in self.snapshot.damage if d.job is None or d.job.model in (None, *models)]
        snapshot = replace(self.snapshot, manifests=manifests, labels=labels, damage=damage)
        return replace(self, snapshot=snapshot)

    def of_jobs(self, jobs: Collection[tuple[str | None, str | None, str | None]]) -> Reader:
        """Keep the rows of each model, checkpoint and probe that is listed."""
        models = {str(model) for model, _, _ in jobs}
        return self.narrowed(models, lambda key: (key.model, key.checkpoint, key.probe) in jobs)

    def _prepared(self, sql: str) -> str:
        """Return our own SQL, ready to run. A plain name is the built-in, and `main.NAME` is the user's."""
        for call, answer in self._answers.items():
            sql = sql.replace(f"from {call}", f"from {answer}")
        names = [*built_in_names(), *self.catalog.own_tables]  # no stored macro, even if it is trusted
        self._define(mentioned(sql, names))
        self.catalog.connection.execute(f"set search_path = '{SCHEMA},main'")
        return sql

    def _define(self, names: list[str]) -> None:
        self.catalog.connection.execute(SEARCH_PATH)  # under which everything is defined
        self.catalog.define(names)

    def keep(self, view: str, where: str = "true") -> None:
        """Compute those rows of a built-in view once, for every later query. It then has no others."""
        rows = self._prepared(f"from {view} where {where}")
        self.catalog.connection.execute(f"create table internal.kept_{view} as {rows}")
        kept = f"create or replace view {home(view)} as from internal.kept_{view}"
        self.catalog.connection.execute(f"{SEARCH_PATH}; {kept}")

    def answer(self, call: str, rows: pa.Table | None = None) -> pa.Table:
        """Let `rows` stand for a call of a table macro in every later query. By default, it is run once."""
        rows = self.table(f"from {call}") if rows is None else rows
        name = self._answers.setdefault(call, f"_answer_{len(self._answers)}")
        self.catalog.connection.register(name, rows)
        return rows

    def users_relation(self, sql: str) -> DuckDBPyRelation:
        self._define(mentioned(sql, self.catalog.all_names()))
        return self.catalog.connection.sql(sql)

    def table(self, sql: str, *, may_be_large: bool = False) -> pa.Table:
        """Return the rows of `sql`. Small results are kept, since a page often asks before it draws."""
        if sql in self._results:
            return self._results[sql]
        connection, prepared = self.catalog.connection, self._prepared(sql)
        if may_be_large:
            table = connection.sql(prepared).to_arrow_table()
        else:
            # DuckDB binds a relation's query twice, which takes longer than copying a small result does.
            connection.execute(f"create table internal.result as {prepared}")
            table = connection.sql("from internal.result").to_arrow_table()
            connection.execute("drop table internal.result")
        if table.nbytes <= _MOST_BYTES_KEPT:
            self._results[sql] = table
        return table

    def distinct(self, sql: str, column: str) -> list[Any]:
        """Return the values that a column has, in order, without NULL."""
        return sorted(self.table(sql)[column].drop_null().unique().to_pylist())

    def rows(self, sql: str) -> list[Row]:
        rows: list[Row] = self.table(sql).to_pylist()
        return rows

    def close(self) -> None:
        self._results.clear()
        self._answers.clear()
        if catalog := vars(self).pop("catalog", None):
            catalog.connection.close()
