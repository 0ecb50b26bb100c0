"""Query, describe, export and look after a warehouse.

Only the names in `__all__` are public.
"""

from typing import TYPE_CHECKING

from eigenhouse.warehouse.basics.lazy import lazy_attributes

if TYPE_CHECKING:
    from eigenhouse.warehouse.basics.errors import EigenhouseError as EigenhouseError
    from eigenhouse.warehouse.exports.correlations import export_correlations as export_correlations
    from eigenhouse.warehouse.exports.database import export_duckdb as export_duckdb
    from eigenhouse.warehouse.exports.npz import export_npz as export_npz
    from eigenhouse.warehouse.exports.qk import export_qk as export_qk
    from eigenhouse.warehouse.querying.connection import connect as connect
    from eigenhouse.warehouse.querying.descriptions import describe as describe
    from eigenhouse.warehouse.querying.descriptions import list_stored as list_stored
    from eigenhouse.warehouse.querying.query import run_sql as run_sql
    from eigenhouse.warehouse.querying.shell import open_shell as open_shell
    from eigenhouse.warehouse.storage.jobs import Finding as Finding
    from eigenhouse.warehouse.storage.labels import label as label
    from eigenhouse.warehouse.tables.schema import Column as Column
    from eigenhouse.warehouse.tables.schema import Table as Table
    from eigenhouse.warehouse.upkeep.maintenance import check as check
    from eigenhouse.warehouse.upkeep.maintenance import remove as remove
    from eigenhouse.warehouse.upkeep.maintenance import vacuum as vacuum
    from eigenhouse.warehouse.upkeep.merging import merge as merge

_MODULES = {
    "Column": "tables.schema",
    "EigenhouseError": "basics.errors",
    "Finding": "storage.jobs",
    "Table": "tables.schema",
    "check": "upkeep.maintenance",
    "connect": "querying.connection",
    "describe": "querying.descriptions",
    "export_correlations": "exports.correlations",
    "export_duckdb": "exports.database",
    "export_npz": "exports.npz",
    "export_qk": "exports.qk",
    "label": "storage.labels",
    "list_stored": "querying.descriptions",
    "merge": "upkeep.merging",
    "open_shell": "querying.shell",
    "remove": "upkeep.maintenance",
    "run_sql": "querying.query",
    "vacuum": "upkeep.maintenance",
}
__all__ = list(_MODULES)
__getattr__ = lazy_attributes(__name__, _MODULES)
