"""`eigenhouse tables` and `eigenhouse ls`."""

from typing import Any, NamedTuple

from eigenhouse.sql import definitions
from eigenhouse.warehouse.catalog import Catalog
from eigenhouse.warehouse.errors import EigenhouseError, suggest
from eigenhouse.warehouse.names import quote_name, quote_text
from eigenhouse.warehouse.store import Location, Store


class Relation(NamedTuple):
    """A table, view or macro. `columns` holds each column's name, type and description."""

    name: str
    kind: str
    description: str
    grain: tuple[str, ...]
    columns: list[tuple[str, str, str]]


def describe(name: str | None = None, *, warehouse: Location = None) -> list[Relation]:
    """Return every table, view and macro, or the one called `name`."""
    catalog = Catalog(Store(warehouse))
    with catalog.connection:
        public = [key for key, definition in definitions().items() if definition.kind != "internal"]
        names = [*catalog.tables, *sorted(public, key=lambda key: definitions()[key].kind == "macros")]
        catalog.define(catalog.user_views)
        names += [view.name.lower() for view in catalog.loaded_views]
        if name is not None and name.lower() not in names:
            raise EigenhouseError(f"There is no table, view or macro {name!r}. {suggest(name, names)}")
        relations = [_relation(catalog, key) for key in (names if name is None else [name.lower()])]
    catalog.warn()
    return relations


def _relation(catalog: Catalog, name: str) -> Relation:
    if table := catalog.tables.get(name):
        columns = [(column.name, column.type, column.description) for column in table.columns]
        return Relation(table.name, "table", table.description, table.key, columns)
    if definition := definitions().get(name):
        is_macro, description, grain = definition.kind == "macros", definition.description, definition.grain
    else:
        view = catalog.user_views[name]
        name, is_macro, description, grain = view.name, view.is_macro, f"From {view.file_name}.", ()
    if is_macro:
        return Relation(name, "macro", description, (), [])
    catalog.define([name.lower()])
    rows = catalog.connection.sql(f"from {quote_name(name)}")
    columns = [(column, str(kind).lower(), "") for column, kind in zip(rows.columns, rows.types, strict=True)]
    return Relation(name, "view", description, grain, columns)


def list_stored(model: str | None = None, *, warehouse: Location = None) -> list[dict[str, Any]]:
    """Return a row for each stored model and metadata table, or for each checkpoint of `model`."""
    catalog = Catalog(Store(warehouse))
    with catalog.connection as connection:
        view = "internal.models_listed" if model is None else "internal.checkpoints_listed"
        catalog.define([view])
        rows = connection.sql(f"from {view}")
        if model is not None:
            models = {manifest.key.model for manifest in catalog.snapshot.manifests}
            if model not in models:
                raise EigenhouseError(f"No model {model!r} is stored. {suggest(model, filter(None, models))}")
            rows = rows.filter(f"model = {quote_text(model)}").project("* exclude (model)")
        listed = [dict(zip(rows.columns, row, strict=True)) for row in rows.fetchall()]
    catalog.warn()
    return listed
