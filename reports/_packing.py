"""Query results as compact columns for the browser. `_assets/data.js` reads them back."""

import base64
import itertools
import json
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from eigenhouse.warehouse._spreadsheet import inert

Packed = dict[str, Any]


def script_json(value: Any) -> str:
    """Return JSON that is safe inside a script element: it is ASCII, and has no `<` to close one."""
    return json.dumps(value, separators=(",", ":"), allow_nan=False).replace("<", "\\u003c")


def parts(table: pa.Table, split: Sequence[str]) -> Iterator[tuple[dict[str, Any], pa.Table]]:
    """Yield each run of equal values in the `split` columns, with those values."""
    starts = np.zeros(table.num_rows, dtype=bool)
    starts[:1] = True
    for name in split:
        codes = pc.dictionary_encode(table[name].combine_chunks(), null_encoding="encode").indices.to_numpy()
        starts[1:] |= codes[1:] != codes[:-1]
    for start, stop in itertools.pairwise([*np.flatnonzero(starts).tolist(), table.num_rows]):
        yield {name: table[name][start].as_py() for name in split}, table.slice(start, stop - start)


def pack(table: pa.Table) -> Packed:
    """Return a table that has rows, column by column."""
    columns = [
        {"name": name, "heading": inert(name), **_pack_column(column.combine_chunks())}
        for name, column in zip(table.column_names, table.columns, strict=True)
    ]
    return {"length": table.num_rows, "columns": columns}


def _pack_column(column: pa.Array) -> Packed:
    if pa.types.is_floating(column.type):
        return {"float64": _base64(column, "<f8")}
    if pa.types.is_list(column.type) and pa.types.is_floating(column.type.value_type):
        # Spectra are most of a report's size, and seven digits are more than a chart can show.
        lengths = pc.list_value_length(column).fill_null(0)
        return {"float32": _base64(column.flatten(), "<f4"), "lengths": _pack_column(lengths)}
    if pa.types.is_integer(column.type) and any(
        abs(end.as_py() or 0) > 2**53 for end in pc.min_max(column).values()
    ):
        return {"values": column.cast(pa.string()).to_pylist()}  # JavaScript would round them
    # One value is repeated down the column.
    values = column[:1] if column[1:].equals(column[:-1]) else column
    if pa.types.is_string(column.type):
        encoded = pc.dictionary_encode(values, null_encoding="encode")
        levels = encoded.dictionary.to_pylist()
        unsafe = {index: safe for index, text in enumerate(levels) if text and (safe := inert(text)) != text}
        return {"values": encoded.indices.to_numpy().tolist(), "levels": levels, "inert": unsafe}
    return {"values": values.to_pylist()}


def _base64(numbers: pa.Array, dtype: str) -> str:
    """NULL travels as NaN."""
    with np.errstate(over="ignore"):
        return base64.b64encode(numbers.to_numpy(zero_copy_only=False).astype(dtype).tobytes()).decode()
