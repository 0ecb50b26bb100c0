"""The rows of `warnings` that some jobs have a part in, for the ingest that stored them to print."""

from collections.abc import Collection
from typing import NamedTuple

from eigenhouse.warehouse.jobs import JobKey
from eigenhouse.warehouse.store import Store


class WarningRow(NamedTuple):
    """One row of the `warnings` view."""

    model: str
    checkpoint: str | None
    kind: str
    message: str
    probe: str | None


def warnings_about(store: Store, keys: Collection[JobKey]) -> list[WarningRow]:
    """Return the warnings about the models of these jobs."""
    from eigenhouse.warehouse.catalog import Catalog

    models = {key.model for key in keys if key.model is not None}
    catalog = Catalog(store)
    with catalog.connection as connection:
        catalog.define(["warnings"])
        rows = connection.sql(f"select {', '.join(WarningRow._fields)} from warnings").fetchall()
    return [WarningRow(*row) for row in rows if row[0] in models]
