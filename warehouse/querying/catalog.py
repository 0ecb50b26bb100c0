"""Defining a snapshot's tables, views and macros in a DuckDB connection, each after what it needs."""

from __future__ import annotations

import functools
import json
import logging
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

import duckdb

from eigenhouse.sql import definitions
from eigenhouse.warehouse.basics.errors import EigenhouseError
from eigenhouse.warehouse.basics.names import quote_name, quote_text
from eigenhouse.warehouse.querying.catalog_rows import CATALOG_INPUTS
from eigenhouse.warehouse.querying.locking import lock
from eigenhouse.warehouse.querying.measure_views import MEASURE_VIEWS, measure_view, reads_measures
from eigenhouse.warehouse.querying.metadata_views import METADATA_VIEWS, metadata_tables, metadata_view
from eigenhouse.warehouse.querying.readable import Readable, read_settings, read_snapshot
from eigenhouse.warehouse.querying.scans import built_in_rows, file_scans, own_rows, paths_read
from eigenhouse.warehouse.querying.user_views import UserView, parse_views
from eigenhouse.warehouse.storage.snapshot import Snapshot
from eigenhouse.warehouse.storage.store import Store
from eigenhouse.warehouse.tables import BUILT_IN_TABLES, RESULT_TABLES
from eigenhouse.warehouse.tables.built_in import RESERVED, SCHEMA, SEARCH_PATH, home, mentioned, used_by
from eigenhouse.warehouse.tables.measures import Measure, all_measures, measures_of_table, measures_of_view
from eigenhouse.warehouse.tables.schema import Table

if TYPE_CHECKING:
    from eigenhouse.warehouse.querying.stored_sql import SqlReader, Use

_log = logging.getLogger("eigenhouse")
STORAGE_VERSION = "v1.4.0"  # the oldest storage format whose DuckDB also reads the views' syntax
_MANY_JOBS = 500  # opening as many files adds about half of the start-up to a query
# These are small, many views join them, and each mention would be planned anew.
_ASSEMBLED_ONCE = ("checkpoints", "probes", "internal.stretches")
# A query binds every view that it reads, so binding each one as it is defined too would double that time.
_UNBOUND = " with (defer_binding)" if int(duckdb.__version__.partition(".")[0]) >= 2 else ""


def built_in_names() -> list[str]:
    return [*CATALOG_INPUTS, *METADATA_VIEWS, *MEASURE_VIEWS, *RESULT_TABLES, *definitions()]


class Catalog:
    """An in-memory database that defines relations on request, by their lower-case names.

    Listing thousands of files for a table that is not used would be most of a query's time.

    Without `trust`, a stored view or macro is defined only if it stays inside the warehouse. A `public`
    catalog is for a report or an export: its descriptions of jobs hold no path and no credential.
    """

    def __init__(
        self,
        store: Readable,
        *,
        verify: bool = False,
        trust: bool = False,
        public: bool = False,
        views: Mapping[str, str] | None = None,
        database: Path | None = None,
    ) -> None:
        self.connection = duckdb.connect(
            database or ":memory:",
            config={"storage_compatibility_version": STORAGE_VERSION} if database else {},
        )
        # What another connection to `database` must run first.
        self.preamble = SEARCH_PATH if isinstance(store, Store) else f"{SEARCH_PATH}; {store.attach}"
        self.connection.execute(f"create schema internal; create schema {SCHEMA}; {self.preamble}")
        self._store = store
        self._verify = verify
        self._trust = trust
        self._public = public
        self._is_in_memory = database is None
        self._view_files = views
        self._requested: set[str] = set()
        self._built_in: set[str] = set()
        self._held: dict[str, Any] = {}
        self._file_problems: list[str] = []
        self._failed_views: dict[UserView, str] = {}
        self._untrusted_views: list[str] = []
        # Each view and macro with its statement, in an order in which they can be defined again.
        self.statements: list[tuple[str, str]] = []
        self.loaded_views: list[UserView] = []

    @functools.cached_property
    def snapshot(self) -> Snapshot:
        return read_snapshot(self._store, verify=self._verify)

    @functools.cached_property
    def own_tables(self) -> dict[str, Table]:
        """Users' tables, each as its latest job declared it."""
        jobs = sorted((m for m in self.snapshot.manifests if m.custom_tables), key=lambda m: m.published_at)
        return {table.name.lower(): table for job in jobs for table in job.custom_tables}

    @property
    def tables(self) -> dict[str, Table]:
        """Every table, by the plain name that reaches it."""
        return BUILT_IN_TABLES | self.own_tables

    @functools.cached_property
    def user_views(self) -> dict[str, UserView]:
        views: dict[str, UserView] = {}
        taken = {*RESERVED, *self.own_tables}
        try:
            files = read_settings(self._store).views if self._view_files is None else self._view_files
        except EigenhouseError as error:
            self._file_problems.append(str(error))
            return views
        parsed = []
        for name, text in files.items():
            try:
                parsed += parse_views(name, text)
            except EigenhouseError as error:
                self._file_problems.append(str(error))
        for view in parsed:
            if view.name.lower() in taken or view.name.lower() in views:
                self._file_problems.append(f"{view.file_name} defines {view.name}, which exists. Rename it.")
            else:
                views[view.name.lower()] = view
        return views

    @functools.cached_property
    def measures(self) -> list[Measure]:
        """The built-in measures, and those of the user's tables and views."""
        analyzers = {
            table.name.lower(): job.key.analyzer
            for job in self.snapshot.manifests
            for table in job.custom_tables
            if job.key.model is not None
        }
        own = []
        for name, table in self.own_tables.items():
            if name in analyzers:
                own += measures_of_table(table, f"main.{quote_name(table.name)}", analyzers[name])
        for view in self.user_views.values():
            try:
                own += self._measures_of(view) if view.definition.has_measures else []
            except EigenhouseError as error:
                self._file_problems.append(f"{view.file_name} cannot declare its measures. {error}")
        return all_measures(own)

    def _measures_of(self, view: UserView) -> list[Measure]:
        if view.is_macro or reads_measures(view, self.user_views):
            raise EigenhouseError(
                "Only a view can, and it must not read `head_measures`, `curves` or the like, which it "
                "would be part of. Read the tables that they come from."
            )
        self.define([view.name.lower()])
        if view not in self.loaded_views:
            return []
        relation = f"main.{quote_name(view.name)}"
        rows = self.connection.sql(f"from {relation}")
        types = {name: str(kind).lower() for name, kind in zip(rows.columns, rows.types, strict=True)}
        return measures_of_view(view.definition, relation, types)

    @property
    def view_problems(self) -> list[str]:
        """Why any of the user's views that were needed so far are left out."""
        return [*self._file_problems, *self._failed_views.values(), *self._untrusted_views]

    @property
    def is_read(self) -> bool:
        """Whether anything so far has needed the warehouse."""
        return "snapshot" in vars(self)

    def all_names(self) -> list[str]:
        return [*built_in_names(), *self.own_tables, *self.user_views]

    def is_own(self, name: str) -> bool:
        """Whether `name` is a user's table, view or macro, which comes before any built-in of that name."""
        return name not in RESERVED and (name in self.own_tables or name in self.user_views)

    def define(self, names: Iterable[str]) -> None:
        """Define whatever has these names: the built-in, the user's own, or both."""
        for name in names:
            if name not in self._requested:
                self._requested.add(name)
                self._define(name)

    def forget_views_left_out(self) -> None:
        """Go on as if only the views that loaded exist. Call it after trying them all and warning."""
        self.user_views = {view.name.lower(): view for view in self.loaded_views}
        self._file_problems, self._failed_views, self._untrusted_views = [], {}, []

    def hold(self, name: str, rows: Any) -> None:
        """Let an Arrow table stand for a user's table, whose files are then never opened."""
        self._held[name] = rows

    def lock(self) -> None:
        """Let the connection open only the snapshot's own files from now on, and change no setting."""
        if isinstance(self._store, Store):
            names = {file.name for job in self.snapshot.manifests for file in job.files}
            lock(self.connection, paths_read(self._store.data_folder, names))
        else:
            lock(self.connection)

    def check_query(self, query: str) -> None:
        """Define what a stored query needs. Raise NeedsTrust if it needs anything else."""
        self._require(self._sql_reader.uses_of_query(query))

    def warn(self) -> None:
        """Say so when anything is being left out, or could be much faster."""
        if self.is_read and (damage := self.snapshot.damage):
            more = f" ({len(damage) - 1} more: see `eigenhouse check`.)" if len(damage) > 1 else ""
            _log.warning("Results are left out. %s%s", damage[0], more)
        if self.is_read and self._is_worth_a_vacuum():
            _log.info("`eigenhouse vacuum` would merge and index this warehouse's files, for faster queries.")
        self.warn_of_views()

    def warn_of_views(self) -> None:
        for problem in self.view_problems:
            _log.warning("A project's view is left out. %s", problem)

    def _is_worth_a_vacuum(self) -> bool:
        if not isinstance(self._store, Store) or len(self.snapshot.manifests) < _MANY_JOBS:
            return False
        from eigenhouse.warehouse.storage.compaction import is_worth_merging

        return self._store.n_unindexed >= _MANY_JOBS or is_worth_merging(self.snapshot.manifests, _MANY_JOBS)

    def _define(self, name: str) -> None:
        if name in built_in_names():
            self._define_built_in(name)
            if name in RESERVED or "." in name:
                return
        if table := self.own_tables.get(name):
            self._define_own_table(table)
        elif view := self.user_views.get(name):
            if self._trust:
                self._define_user_view(view)
            else:
                self._define_if_harmless(view)

    def _define_own_table(self, table: Table) -> None:
        if table.name in self._held:
            self.connection.register("_held", self._held[table.name])
            self.connection.execute(f"create table if not exists main.{quote_name(table.name)} as from _held")
            self.connection.unregister("_held")
            return
        rows = own_rows(table, self._scans(table.name.lower(), own=True))
        self.connection.execute(f"create view if not exists main.{quote_name(table.name)} as {rows}")

    def _define_built_in(self, name: str) -> None:
        if name in self._built_in:
            return
        self._built_in.add(name)
        if name in CATALOG_INPUTS:
            self._load_rows(name)
            return
        if name in METADATA_VIEWS:
            for table in metadata_tables(self.snapshot.manifests):
                self._define_own_table(table)
            self._define_needs(statement := metadata_view(name, self.snapshot.manifests))
            self._create(name, statement)
            return
        if name in MEASURE_VIEWS:
            query = measure_view(name, self.measures, self.snapshot.manifests)
            for relation, table in ((f"main.{quote_name(t.name)}", t) for t in self.own_tables.values()):
                if relation in query:
                    self._define_own_table(table)
        elif name in RESULT_TABLES:
            query = built_in_rows(RESULT_TABLES[name], self._scans(name))
        elif name in BUILT_IN_TABLES:  # its declaration, not its SQL, orders the columns
            columns = ", ".join(quote_name(column.name) for column in BUILT_IN_TABLES[name].columns)
            query = f"select {columns} from ({definitions()[name].query})"
        elif definitions()[name].is_macro:
            self._define_needs(definitions()[name].statement)
            self._create(name, definitions()[name].statement)
            return
        else:
            query = definitions()[name].query
        self._define_needs(query)
        if name not in BUILT_IN_TABLES:
            self.statements.append((name, f"create view {home(name)} as {query}"))
        if name in _ASSEMBLED_ONCE and self._is_in_memory:
            assembled = f"internal.assembled_{name.removeprefix('internal.')}"
            self.connection.execute(f"create table {assembled} as {query}")
            query = f"from {assembled}"
        unbound = _UNBOUND if self._is_in_memory else ""  # the old storage format has no such views
        self.connection.execute(f"create view {home(name)}{unbound} as {query}")

    def _define_needs(self, sql: str) -> None:
        for needed in used_by(sql, built_in_names()):
            self._define_built_in(needed)

    def _create(self, name: str, statement: str) -> None:
        self.connection.execute(statement)
        self.statements.append((name, statement))

    def _scans(self, name: str, *, own: bool = False) -> list[str]:
        if not isinstance(self._store, Store):
            return self._store.scans(self.snapshot.manifests, name, own=own)
        return file_scans(self._store.data_folder, self.snapshot.manifests, name, own=own)

    def _define_user_view(self, view: UserView) -> None:
        self.define(mentioned(view.definition.without_header, self.all_names()))
        # A word that looks like a view may be a column, so two views can seem to need each other, and the
        # wrong one may have been tried first. Each view that loads gives those that failed another try.
        if self._try_to_load(view):
            while any(self._try_to_load(failed) for failed in list(self._failed_views)):
                pass

    def _define_if_harmless(self, view: UserView) -> None:
        from eigenhouse.warehouse.querying.stored_sql import TRUST_REMEDY, NeedsTrust

        try:
            self._require(self._sql_reader.uses_of_view(view))
        except NeedsTrust as reason:
            self._untrusted_views.append(f"{view.file_name} {reason}. {TRUST_REMEDY}")
        else:
            self._try_to_load(view)

    @functools.cached_property
    def _sql_reader(self) -> SqlReader:
        from eigenhouse.warehouse.querying.stored_sql import SqlReader

        return SqlReader(self.connection)

    def _require(self, uses: Iterable[Use]) -> None:
        """Define each name. DuckDB would look for a missing one among files, extensions or variables."""
        from eigenhouse.warehouse.querying.stored_sql import NeedsTrust

        for use in uses:
            name = f"internal.{use.name}" if use.schema == "internal" else use.name.lower()
            if use.schema in ("", "main") and self.is_own(name):
                self.define([name])
                own = self.own_tables.get(name) or self.user_views[name]
                if isinstance(own, UserView) and own not in self.loaded_views:
                    raise NeedsTrust(f"{use}, which is left out")
                if use.is_answered_by(own):
                    continue
            if use.schema not in ("", "main", SCHEMA, "internal") or name not in built_in_names():
                raise NeedsTrust(f"{use}, which is not part of the warehouse")
            self._define_built_in(name)

    def _try_to_load(self, view: UserView) -> bool:
        try:
            self.connection.execute(view.statement)
        except duckdb.Error as error:
            self._failed_views[view] = f"{view.file_name} does not load: {error}"
            return False
        self._failed_views.pop(view, None)
        self.loaded_views.append(view)
        self.statements.append((f"main.{view.name}", view.statement))
        return True

    def _load_rows(self, name: str) -> None:
        types, list_rows = CATALOG_INPUTS[name]
        listed = list_rows(self.snapshot)
        if self._public:
            from eigenhouse.warehouse.privacy.public_text import public_rows

            listed = public_rows(listed)
        rows = list(listed)
        columns = (
            f"unnest({_list_literal([row.get(column) for row in rows], kind)}) as {quote_name(column)}"
            for column, kind in types.items()
        )
        self.connection.execute(f"create table {name} as select {', '.join(columns)}")


def _list_literal(values: list[Any], kind: str) -> str:
    """Return SQL for a list. Binding it as a parameter would import pandas and NumPy, where installed."""

    def parsed(items: Iterable[Any], kind: str) -> str:
        return f"from_json({quote_text(json.dumps(list(items), separators=(',', ':')))}, '[\"{kind}\"]')"

    if not (values and isinstance(values[0], dict)):
        return parsed(values, kind)
    # The jobs of a curve share one dictionary of settings. Write each dictionary once, and pick by position.
    distinct = {id(value): value for value in values}
    places = {identity: place for place, identity in enumerate(distinct, 1)}
    chosen = parsed((places[id(value)] for value in values), "bigint")
    return f"list_select({parsed(distinct.values(), kind)}, {chosen})"
