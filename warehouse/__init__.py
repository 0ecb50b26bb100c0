"""Query, describe, export and look after a warehouse.

Only the names in `__all__` are public.
"""

from typing import TYPE_CHECKING

from eigenhouse.warehouse._lazy import lazy_attributes

if TYPE_CHECKING:
    from eigenhouse.warehouse._connect import connect as connect
    from eigenhouse.warehouse._describe import describe as describe
    from eigenhouse.warehouse._describe import list_stored as list_stored
    from eigenhouse.warehouse._errors import EigenhouseError as EigenhouseError
    from eigenhouse.warehouse._exports.correlations import export_correlations as export_correlations
    from eigenhouse.warehouse._exports.database import export_duckdb as export_duckdb
    from eigenhouse.warehouse._exports.npz import export_npz as export_npz
    from eigenhouse.warehouse._exports.qk import export_qk as export_qk
    from eigenhouse.warehouse._jobs import Finding as Finding
    from eigenhouse.warehouse._labels import label as label
    from eigenhouse.warehouse._maintenance import check as check
    from eigenhouse.warehouse._maintenance import remove as remove
    from eigenhouse.warehouse._maintenance import vacuum as vacuum
    from eigenhouse.warehouse._query import run_sql as run_sql
    from eigenhouse.warehouse._schema import Column as Column
    from eigenhouse.warehouse._schema import Table as Table

_MODULES = {
    "Column": "_schema",
    "EigenhouseError": "_errors",
    "Finding": "_jobs",
    "Table": "_schema",
    "check": "_maintenance",
    "connect": "_connect",
    "describe": "_describe",
    "export_correlations": "_exports.correlations",
    "export_duckdb": "_exports.database",
    "export_npz": "_exports.npz",
    "export_qk": "_exports.qk",
    "label": "_labels",
    "list_stored": "_describe",
    "remove": "_maintenance",
    "run_sql": "_query",
    "vacuum": "_maintenance",
}
__all__ = list(_MODULES)
__getattr__ = lazy_attributes(__name__, _MODULES)
