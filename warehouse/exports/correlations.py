"""`export correlations`."""

import json
import os
from pathlib import Path
from typing import Any

from duckdb import DuckDBPyConnection

from eigenhouse.warehouse.basics.errors import EigenhouseError
from eigenhouse.warehouse.basics.files import replacing
from eigenhouse.warehouse.basics.selection import Names
from eigenhouse.warehouse.exports.csv_files import write_csv
from eigenhouse.warehouse.exports.selection import exporting
from eigenhouse.warehouse.storage.store import Location

_COLUMNS = ("layer", "head", "kind", "pca_dim", "correlation", "p_value", "explained_variance_ratio")
_ROWS = f"select {', '.join(_COLUMNS)} from internal.exported"
_IN_ORDER = "order by layer, head, kind, pca_dim"
_TOP_ROWS = 20
_ABOUT = """
    with heads as (
        select model, checkpoint, probe, count(*) as n_components, any_value(n_samples) as n_samples
        from internal.exported
        group by model, checkpoint, probe, layer, head, kind
    )
    select
        probes.source as dataset,
        settings ->> 'split' as split,
        strftime(published_at, '%Y-%m-%dT%H:%M:%S.%f+00:00') as timestamp,
        device,
        backend as pca_backend,
        max(n_components) as n_components,
        count(*) as heads_analyzed,
        sum(n_samples) as total_samples
    from heads
    left join probes using (model, checkpoint, probe)
    inner join (from jobs where list_contains(tables, 'head_pca')) using (model, checkpoint, probe)
    group by all
"""
_HIGH = """
    select
        count(*) as total_components,
        count(*) filter (high) as high_abs_components,
        count(*) filter (high and correlation < 0) as high_neg_components,
        count(distinct (layer, head, kind)) as heads_total,
        count(distinct (layer, head, kind)) filter (high) as heads_with_high_abs,
        count(distinct (layer, head, kind)) filter (high and correlation < 0) as heads_with_high_neg
    from internal.exported
"""


def export_correlations(
    out: str | os.PathLike[str],
    *,
    warehouse: Location = None,
    model: Names = None,
    checkpoint: Names = None,
    probe: Names = None,
    threshold: float = 0.3,
) -> Path:
    """Write one probe's `correlations.csv` and `summary.json` into the folder `out`, and return it.

    The summary counts a correlation as high when its absolute value is at least `threshold`.
    """
    folder = Path(out).expanduser()
    if folder.exists() and not folder.is_dir():
        raise EigenhouseError(f"{folder} is a file. Give --out a folder.")
    if not isinstance(threshold, int | float) or not 0 <= threshold <= 1:
        raise EigenhouseError(f"--threshold is {threshold!r}. Give a number from 0 to 1.")
    names = {"model": model, "checkpoint": checkpoint, "probe": probe}
    tables = ("head_pca", "top_correlations", "probes", "jobs")
    with exporting(warehouse, tables, names, single=list(names)) as (connection, chosen):
        connection.execute(f"""
            create table internal.exported as
            select *, abs(correlation) >= '{float(threshold)}'::double as high
            from top_correlations where {chosen}
        """)
        rows = connection.sql(f"{_ROWS} {_IN_ORDER}").fetchall()
        summary = _summary(connection, threshold)
    with replacing(folder / "correlations.csv") as table, replacing(folder / "summary.json") as document:
        write_csv(table, _COLUMNS, rows)
        document.write_text(json.dumps(summary, indent=2, allow_nan=False) + "\n")
    return folder


def _summary(connection: DuckDBPyConnection, threshold: float) -> dict[str, Any]:
    def records(query: str) -> list[dict[str, Any]]:
        result = connection.sql(query)
        return [dict(zip(result.columns, row, strict=True)) for row in result.fetchall()]

    return {
        **records(_ABOUT)[0],
        "top_correlations": records(f"{_ROWS} where rank <= {_TOP_ROWS} order by rank"),
        "high_correlation_summary": {
            "threshold": threshold,
            **records(_HIGH)[0],
            "high_abs_hits": records(f"{_ROWS} where high {_IN_ORDER}"),
        },
    }
