"""JSON and JSON Lines, read by DuckDB into a column for each name."""

import json
import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import duckdb
import pyarrow as pa
import pyarrow.compute as pc

from eigenhouse.ingest.importers.metadata.documents import MAX_NESTING, json_rows, too_deep
from eigenhouse.ingest.importers.metadata.growing import without_cut_line
from eigenhouse.ingest.importers.metadata.keys import names_things
from eigenhouse.ingest.tabular.cells import Cells, check_size
from eigenhouse.ingest.tabular.text import NoRowsError, connect, copy_for_duckdb
from eigenhouse.warehouse.basics.errors import EigenhouseError
from eigenhouse.warehouse.basics.names import quote_text

_BATCH_ROWS = 2**16
_SEARCHED_BYTES = 2**20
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
    with connect(len(text)) as connection:
        if (is_lines and "\n{" in text) or re.match(r"\s*\[\s*\{", text):
            form = "newline_delimited" if is_lines else "array"
            # Where DuckDB fails, Python's parser is more lenient, or names the line and the column.
            with (
                suppress(duckdb.InvalidInputException, _IrregularError),
                copy_for_duckdb(text.encode()) as file,
            ):
                return _columns(connection, f"read_json_objects({file}, format = '{form}')", path)
        connection.register("records", pa.table({"json": pa.array(json_rows(text, path), pa.string())}))
        return _columns(connection, "records", path)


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


def _columns(connection: duckdb.DuckDBPyConnection, objects: str, path: Path) -> list[Cells]:
    columns: dict[str, pa.ChunkedArray] = {}
    for name, values in _members(connection, objects, path, 0):
        if name in columns:  # as `a.b`, and as `b` inside `a`
            if pc.any(pc.not_equal(columns[name], values)).as_py():
                raise EigenhouseError(f"{path} gives {name!r} two values in one object. Remove one.")
            values = pc.coalesce(columns[name], values)
        columns[name] = values
        check_size(path, len(values), len(columns))
    if not columns:
        raise NoRowsError(f"{path} has no rows. Export it again.")
    places = pa.chunked_array([pa.arange(1, len(values) + 1)])
    return [_as_text(Cells(path, name, columns.pop(name), places, "record")) for name in list(columns)]


def _members(
    connection: duckdb.DuckDBPyConnection, objects: str, path: Path, depth: int
) -> Iterator[tuple[str, pa.ChunkedArray]]:
    """Yield each name in a relation of objects, with its values as JSON. Every row counts, not a sample."""
    if depth > MAX_NESTING:
        raise too_deep(path)
    shapes = connection.execute(f"""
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


def _as_text(cells: Cells) -> Cells:
    """Turn a column of JSON values into their text."""
    values = cells.values
    quoted, is_list = pc.starts_with(values, '"'), pc.starts_with(values, "[")
    if not pc.any(pc.or_(quoted, is_list)).as_py():
        return cells
    # Only lists and strings with escapes need a parser. Any other string just loses its quotes.
    escaped = pc.unique(values.filter(pc.or_(is_list, pc.match_substring(values, "\\"))))
    parsed = pa.array([_parsed(value, cells.path) for value in escaped.to_pylist()], pa.string())
    plain = pc.if_else(quoted, pc.utf8_slice_codeunits(values, 1, -1), values)
    text = pc.utf8_trim_whitespace(pc.coalesce(pc.take(parsed, pc.index_in(values, escaped)), plain))
    literal = pc.all(quoted).as_py() or pc.any(pc.match_substring_regex(values, _MORE_THAN_A_NUMBER)).as_py()
    return replace(cells, values=pc.if_else(pc.equal(text, ""), None, text), literal=literal)


def _parsed(value: str, path: Path) -> str:
    try:
        found = json.loads(value)
        return found if isinstance(found, str) else json.dumps(found, ensure_ascii=False)
    except RecursionError as error:
        raise too_deep(path) from error
    except ValueError:
        return value
