"""JSON and JSON Lines, read by DuckDB into a column for each name."""

import io
import json
import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import duckdb
import pyarrow as pa
import pyarrow.compute as pc

from eigenhouse.ingest.importers.metadata.documents import MAX_NESTING, as_json_lines, too_deep
from eigenhouse.ingest.importers.metadata.growing import without_cut_line
from eigenhouse.ingest.importers.metadata.keys import names_things
from eigenhouse.ingest.tabular.cells import Cells, check_size
from eigenhouse.ingest.tabular.text import NoRowsError, for_duckdb
from eigenhouse.warehouse.basics.errors import EigenhouseError
from eigenhouse.warehouse.basics.names import quote_text

_BATCH_ROWS = 2**16
_SEARCHED_BYTES = 2**20
_USUAL_OBJECT_BYTES, _MOST_OBJECT_BYTES = 2**24, 2**27
_FRACTION = r"-?\d+[.eE][\d.eE+-]*"
# As a number, such a string would lose something: a version's last zero, or the comma of a list.
_MORE_THAN_A_NUMBER = r'^".*(\d[, ]\d|\.\d+0"$)'


class _IrregularError(Exception):
    """A record is no object, or has a name twice."""


def read_json(text: str, path: Path) -> list[Cells]:
    """Return the columns of a JSON document, or of one document a line. Nested names are dotted."""
    if is_lines := text.startswith("{") and _is_json(text[: text.find("\n") + 1]):
        text = without_cut_line(text, path, lambda last: not last.startswith("{") or _is_json(last))
    text = _with_names_quoted(text)
    if (is_lines and "\n{" in text) or re.match(r"\s*\[\s*\{", text):
        # If it cannot be read so, Python's parser is more lenient, or names the line and the column.
        with suppress(duckdb.InvalidInputException, _IrregularError):
            return _read_rows(text.encode(), "newline_delimited" if is_lines else "array", path)
    return _read_rows(as_json_lines(text, path), "newline_delimited", path)


def _is_json(line: str) -> bool:
    with suppress(ValueError, RecursionError):
        return json.loads(line, strict=False) is not None
    return False


def _with_names_quoted(text: str) -> str:
    """Put quotes around names that look like numbers, or a run called 1e5 would be parsed as 100000.0."""
    for key in set(re.findall(r'"([^"\\\n]*)":\s*' + _FRACTION, text[:_SEARCHED_BYTES])):
        if names_things(key):
            text = re.sub(rf'("{re.escape(key)}":\s*)({_FRACTION})', r'\1"\2"', text)
    return text


def _read_rows(text: bytes, form: str, path: Path) -> list[Cells]:
    with for_duckdb(text) as (connection, file):
        most = _most_object_bytes(text, form)
        records = f"read_json_objects({file}, format = '{form}', maximum_object_size = {most})"
        columns: dict[str, pa.ChunkedArray] = {}
        for name, values in _members(connection, records, path, 0):
            if name in columns:  # as `a.b`, and as `b` inside `a`
                if pc.any(pc.not_equal(columns[name], values)).as_py():
                    raise EigenhouseError(f"{path} gives {name!r} two values in one object. Remove one.")
                values = pc.coalesce(columns[name], values)
            columns[name] = values
            check_size(path, len(values), len(columns))
        if not columns:
            raise NoRowsError(f"{path} has no rows. Export it again.")
        places = pa.chunked_array([pa.arange(1, len(values) + 1)])
        return [_cells(connection, Cells(path, n, columns.pop(n), places, "record")) for n in list(columns)]


def _most_object_bytes(text: bytes, form: str) -> int:
    """Return the limit on an object's size. DuckDB shares a file among its threads in pieces of that size."""
    if not _USUAL_OBJECT_BYTES < len(text) < _MOST_OBJECT_BYTES:
        return _USUAL_OBJECT_BYTES
    longest = len(text) if form == "array" else max(map(len, io.BytesIO(text)))
    return max(longest + 1, _USUAL_OBJECT_BYTES)


def _members(
    connection: duckdb.DuckDBPyConnection, objects: str, path: Path, depth: int
) -> Iterator[tuple[str, pa.ChunkedArray]]:
    """Yield each name in a relation of objects, with its values as JSON. Every row counts, not a sample."""
    if depth > MAX_NESTING:
        raise too_deep(path)
    shapes = connection.sql(f"""
        select json_keys(json), count(*), bool_and(starts_with(json, '{{'))
        from (select json, row_number() over () as place from {objects})
        group by 1
        order by min(place)
    """).fetchall()
    if any(
        keys is not None and (len(set(keys)) < len(keys) or not is_object) for keys, _, is_object in shapes
    ):
        raise _IrregularError
    if not (names := list(dict.fromkeys(name for keys, _, _ in shapes for name in keys or ()))):
        return
    check_size(path, sum(count for _, count, _ in shapes), len(names))
    pointers = ", ".join(quote_text("/" + name.replace("~", "~0").replace("/", "~1")) for name in names)
    members = connection.sql(f"""
        select {", ".join(f"nullif(found[{n + 1}]::varchar, 'null')" for n in range(len(names)))}
        from (select json_extract(json, [{pointers}]) as found from {objects})
    """).to_arrow_table(_BATCH_ROWS)
    for name, values in zip(names, members.columns, strict=True):
        nested = pc.starts_with(values, "{")
        if not pc.any(nested).as_py():
            yield name, values
            continue
        if not pc.all(nested).as_py():
            yield name, pc.if_else(nested, None, values)
        connection.register(f"level_{depth}", pa.table({"json": pc.if_else(nested, values, None)}))
        for inner, inner_values in _members(connection, f"level_{depth}", path, depth + 1):
            yield f"{name}.{inner}", inner_values


def _cells(connection: duckdb.DuckDBPyConnection, cells: Cells) -> Cells:
    """Turn a column of JSON values into their text."""
    values = cells.values
    quoted = pc.starts_with(values, '"')
    literal = False
    if pc.any(pc.starts_with(values, "[")).as_py():
        distinct = pc.unique(values.drop_null())
        spaced = [_spaced(value, cells.path) for value in distinct.to_pylist()]
        values = pc.take(pa.array(spaced, pa.string()), pc.index_in(values, distinct))
    if pc.any(quoted).as_py():
        literal = (
            pc.all(quoted).as_py() or pc.any(pc.match_substring_regex(values, _MORE_THAN_A_NUMBER)).as_py()
        )
        connection.register("strings", pa.table({"json": values}))
        unquoted = "select if(starts_with(json, '\"'), json ->> '$', json) from strings"
        values = pc.utf8_trim_whitespace(connection.sql(unquoted).to_arrow_table()[0])
        values = pc.if_else(pc.equal(values, ""), None, values)
    return replace(cells, values=values, literal=literal)


def _spaced(value: str, path: Path) -> str:
    try:
        return json.dumps(json.loads(value), ensure_ascii=False)
    except RecursionError as error:
        raise too_deep(path) from error
    except ValueError:
        return value
