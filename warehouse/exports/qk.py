"""`export qk`."""

import os
from pathlib import Path

from eigenhouse.warehouse.basics.errors import EigenhouseError
from eigenhouse.warehouse.basics.files import replacing
from eigenhouse.warehouse.basics.selection import Names
from eigenhouse.warehouse.exports.csv_files import write_csv
from eigenhouse.warehouse.exports.selection import exporting
from eigenhouse.warehouse.storage.store import Location

# `checkpoint` comes last, so that scripts which count columns still work.
_COLUMNS = ("model", "layer", "head", "pc", "explained_variance", "r_q", "r_k", "checkpoint")
_ROWS_AT_ONCE = 10_000


def export_qk(
    out: str | os.PathLike[str],
    *,
    warehouse: Location = None,
    model: Names = None,
    checkpoint: Names = None,
    probe: Names = None,
) -> Path:
    """Write one probe's joint PCA to the CSV file `out`, in training order, and return its path."""
    path = Path(out).expanduser()
    if path.is_dir():
        raise EigenhouseError(f"{path} is a folder. Give --out a file, such as {path / 'qk.csv'}.")
    names = {"model": model, "checkpoint": checkpoint, "probe": probe}
    with exporting(warehouse, ["qk_pca", "checkpoints"], names, single=["probe"]) as (connection, chosen):
        result = connection.execute(f"""
            select {", ".join(_COLUMNS)} from qk_pca inner join checkpoints using (model, checkpoint)
            where {chosen} order by model, ordinal, layer, head, pc
        """)
        batches = iter(lambda: result.fetchmany(_ROWS_AT_ONCE), [])
        with replacing(path) as temporary:
            write_csv(temporary, _COLUMNS, (row for batch in batches for row in batch))
    return path
