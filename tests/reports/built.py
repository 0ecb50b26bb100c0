"""A report, and the warehouse that its pages are held to."""

import re
from contextlib import ExitStack

from tests.support.rows import querying

# Each of these views takes long to plan, and the pattern finds the queries that read it.
_SLOW_VIEWS = {
    "head_measures": "head_measures|compare_heads",
    "layer_measures": "layer_measures",
    "curves": r"\bcurves|transitions|outcome_correlations",
}


class Built:
    """One connection answers every query, so the warehouse must not change after the first."""

    def __init__(self, warehouse, folder):
        self.warehouse, self.folder = warehouse, folder
        self._open = ExitStack()  # the connection closes once this is dropped
        self._query = self._open.enter_context(querying(warehouse))
        self._not_kept = dict(_SLOW_VIEWS)
        self._records = {}

    def page(self, prefix):
        (found,) = self.folder.glob(f"{prefix}*.html")
        return found

    def fetch(self, sql):
        """Return a query's rows as tuples."""
        return self._relation(sql).fetchall()

    def records(self, sql):
        """Return a query's rows as dictionaries. A query that recurs is run once."""
        if sql not in self._records:
            self._records[sql] = self._relation(sql).to_arrow_table().to_pylist()
        return self._records[sql]

    def _relation(self, sql):
        """A slow view is computed once, whole and from the whole warehouse, which no page's reader does."""
        for view in [view for view, users in self._not_kept.items() if re.search(users, sql)]:
            self._query(f"create table main.kept_{view} as from {view}")
            self._query(f"create or replace view builtin.{view} as from main.kept_{view}")
            del self._not_kept[view]
        return self._query(sql)
