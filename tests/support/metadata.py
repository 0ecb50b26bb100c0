"""Metadata files, read with or without a warehouse."""

import tempfile
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

from eigenhouse.ingest import ingest_metadata
from eigenhouse.ingest.importers.metadata.formats import read_table
from eigenhouse.ingest.importers.metadata.history import with_history
from eigenhouse.ingest.importers.metadata.table import build_table


def read(content, name="f.csv", model=None, decimal=None):
    """Return the rows that a file would be stored as."""
    raw = read_table(content.encode() if isinstance(content, str) else content, Path(name))
    return with_history(build_table(raw, "t", model=model, key_columns={}, decimal=decimal)[1])


def store_table(table, text, suffix="csv", **options):
    """Ingest text as a metadata table of the test's warehouse."""
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, f"file.{suffix}")
        path.write_text(text)
        return ingest_metadata(path, table=table, **options)


def parquet(columns):
    sink = pa.BufferOutputStream()
    pq.write_table(pa.table(columns), sink)
    return sink.getvalue().to_pybytes()
