"""Query, describe, export and look after a warehouse.

Only the names in `__all__` are public.
"""

from typing import TYPE_CHECKING

from eigenhouse.warehouse.lazy import lazy_attributes

if TYPE_CHECKING:
    from eigenhouse.warehouse.connection import connect as connect
    from eigenhouse.warehouse.descriptions import describe as describe
    from eigenhouse.warehouse.descriptions import list_stored as list_stored
    from eigenhouse.warehouse.errors import EigenhouseError as EigenhouseError
    from eigenhouse.warehouse.exports.correlations import export_correlations as export_correlations
    from eigenhouse.warehouse.exports.database import export_duckdb as export_duckdb
    from eigenhouse.warehouse.exports.npz import export_npz as export_npz
    from eigenhouse.warehouse.exports.qk import export_qk as export_qk
    from eigenhouse.warehouse.jobs import Finding as Finding
    from eigenhouse.warehouse.labels import label as label
    from eigenhouse.warehouse.maintenance import check as check
    from eigenhouse.warehouse.maintenance import remove as remove
    from eigenhouse.warehouse.maintenance import vacuum as vacuum
    from eigenhouse.warehouse.merging import merge as merge
    from eigenhouse.warehouse.query import run_sql as run_sql
    from eigenhouse.warehouse.schema import Column as Column
    from eigenhouse.warehouse.schema import Table as Table
    from eigenhouse.warehouse.shell import open_shell as open_shell

_MODULES = {
    "Column": "schema",
    "EigenhouseError": "errors",
    "Finding": "jobs",
    "Table": "schema",
    "check": "maintenance",
    "connect": "connection",
    "describe": "descriptions",
    "export_correlations": "exports.correlations",
    "export_duckdb": "exports.database",
    "export_npz": "exports.npz",
    "export_qk": "exports.qk",
    "label": "labels",
    "list_stored": "descriptions",
    "merge": "merging",
    "open_shell": "shell",
    "remove": "maintenance",
    "run_sql": "query",
    "vacuum": "maintenance",
}
__all__ = list(_MODULES)
__getattr__ = lazy_attributes(__name__, _MODULES)
