"""Saved vectors with a planted position signal, in the layout that `ingest captures` reads."""

import json
import zlib

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

WIDTH, CONTEXT = 6, 40


def head_rows(name, sequences=range(8), offset=0.0):
    """Return a head's columns. Its variances are far apart, and its first direction follows position."""
    rng = np.random.default_rng(zlib.crc32(name.encode()))
    ids, positions = np.repeat(list(sequences), CONTEXT), np.tile(np.arange(CONTEXT), len(sequences))
    vectors = rng.standard_normal((len(ids), WIDTH)) * 0.5 ** np.arange(WIDTH)
    vectors[:, 0] += positions * rng.uniform(0.1, 0.3)
    return {"example_id": ids, "position": positions, "vector": (vectors + offset).astype(np.float32)}


def write_head(folder, name, rows=None, file="data.parquet", fixed=True):
    """Write one Parquet file of a head, and return its path."""
    columns = dict(head_rows(name) if rows is None else rows)
    if isinstance(vectors := columns.get("vector"), np.ndarray):
        lists = pa.FixedSizeListArray.from_arrays(vectors.ravel(), vectors.shape[1])
        columns["vector"] = lists if fixed else lists.cast(pa.list_(pa.float32()))
    table = pa.table(columns)
    path = folder / name / file
    path.parent.mkdir(parents=True, exist_ok=True)
    pq.write_table(table.append_column("sliding_window", pa.nulls(len(table))), path)
    return path


def write_model(folder, layers=(0, 1), offset=0.0, state=True):
    """Write four query heads and two key heads a layer, of a model with three layers."""
    for layer in layers:
        for name in (f"l{layer:02d}h{head}" for head in ("00q", "01q", "02q", "03q", "00k", "01k")):
            write_head(folder, name, head_rows(name, offset=offset))
    if state:
        counts = {"layers": 3, "query_heads": 4, "key_heads": 2}
        noted = {f"head_sampling_num_{name}": count for name, count in counts.items()}
        (folder / "_saver_state.json").write_text(json.dumps({"model_name": "x/y", "model_metadata": noted}))
    return folder


def with_damaged_footer(content):
    """Mark `position` as required in the schema alone. Asked about that column, pyarrow aborts."""
    optional = b"\x25\x02\x18\x08position"
    assert optional in content
    return content.replace(optional, b"\x25\x00" + optional[2:])
