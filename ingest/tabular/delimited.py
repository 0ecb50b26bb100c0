"""CSV and TSV: finding the separator, the header and the rows that are data."""

import csv
import io
import itertools
import re
import statistics
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

import pyarrow as pa
import pyarrow.compute as pc

from eigenhouse.ingest.progress import log
from eigenhouse.ingest.tabular.cells import Cells, check_size, plain_name
from eigenhouse.ingest.tabular.text import as_utf8
from eigenhouse.warehouse.errors import EigenhouseError

MAX_LINE_BYTES = 4 * 2**20
_SEPARATORS = "\t;,|"  # on a tie the first wins: a comma is the likeliest to be part of a value
_ROWS_SEARCHED = 200
_ROWS_PER_CHUNK = 256
_DECORATION = re.compile(r"(?i)```\w*|sep=.?|#( .*)?")
_TOTAL = re.compile(r"(?i)(grand )?(totals?|sum|mean|average|avg):?")

HeaderTest = Callable[[list[str]], bool]


class Sheet(NamedTuple):
    """The columns of a delimited file, as text."""

    columns: list[Cells]
    separator: str


class _Row(NamedTuple):
    line: int
    cells: list[str]

    @property
    def width(self) -> int:
        """The number of cells up to the last that is filled."""
        return next((index for index in range(len(self.cells), 0, -1) if self.cells[index - 1]), 0)


class _Layout(NamedTuple):
    fit: tuple[bool, int]  # whether the header was recognised, and how many rows agree with it
    separator: str
    header: _Row
    above: list[_Row]
    uniform: bool  # every row that was looked at has the header's cells


def read_delimited(content: bytes, path: Path, is_header: HeaderTest, *, pad: bool) -> Sheet:
    """Read a table. `is_header` knows its header by the plain names; `pad` allows rows that end early."""
    text = as_utf8(content, path)
    with _long_cells():
        _, separator, header, above, _ = _best_layout(text, path, is_header)
        if above:
            log.warning(
                "%s: the header is on line %d, so what is above it was left out.", path.name, header.line
            )
        check_size(path, 1, len(header.cells))
        rows = (row for row in _rows(text, path, separator, strict=True) if row.line > header.line)
        columns = _collect(_fitted(rows, header, path, pad=pad), header, path)
    return Sheet(_without_total([cells for cells in columns if not _is_scaffolding(cells)]), separator)


@contextmanager
def _long_cells() -> Iterator[None]:
    before = csv.field_size_limit(MAX_LINE_BYTES)
    try:
        yield
    finally:
        csv.field_size_limit(before)


def _best_layout(text: bytes, path: Path, is_header: HeaderTest) -> _Layout:
    layouts = [layout for mark in _SEPARATORS if (layout := _layout(text, path, mark, is_header))]
    if not layouts:
        raise EigenhouseError(f"{path} has no table in it. Export it again.")
    best = max(layouts, key=lambda layout: layout.fit)
    # Spaces are so often part of a value that they only part columns when nothing else does.
    spaced = _layout(text, path, " ", is_header) if best.fit == (False, 0) else None
    return spaced if spaced and spaced.fit[0] and spaced.uniform and not spaced.above else best


def _lines(text: bytes, path: Path) -> Iterator[str]:
    stream = io.TextIOWrapper(io.BytesIO(text), encoding="utf-8", newline="")
    while line := stream.readline(MAX_LINE_BYTES):
        if len(line) == MAX_LINE_BYTES:
            raise EigenhouseError(f"{path} has a line of over {MAX_LINE_BYTES >> 20} MB. Is it a table?")
        yield line


def _rows(text: bytes, path: Path, separator: str, *, strict: bool) -> Iterator[_Row]:
    """Yield the rows that hold something. Unless `strict`, stop quietly at one that cannot be read."""
    # The sentinel shows an unclosed quote, which would otherwise swallow the rest of the file.
    lines = itertools.chain(_lines(text, path), ["\0"])
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True)
    line = 1
    try:
        for raw in reader:
            if raw and raw[-1].endswith("\0"):
                if raw != ["\0"]:
                    raise csv.Error("a quotation mark is never closed")
                return
            cells = [cell.strip() for cell in raw]
            if _holds_something(cells):
                yield _Row(line, cells)
            line = reader.line_num + 1
    except csv.Error as error:
        if strict:
            raise EigenhouseError(f"{path}, line {line}: {error}. Check the quotation marks.") from error


def _holds_something(cells: list[str]) -> bool:
    if not "".join(cells).strip("-–—:"):  # empty, or a rule under the header
        return False
    return any(cells[1:]) or not _DECORATION.fullmatch(cells[0])


def _layout(text: bytes, path: Path, separator: str, is_header: HeaderTest) -> _Layout | None:
    rows = list(itertools.islice(_rows(text, path, separator, strict=False), _ROWS_SEARCHED))
    if not rows:
        return None
    usual = statistics.median_high(row.width for row in rows)
    known = [row for row in rows if is_header([plain_name(cell) for cell in row.cells])]
    # A title, or a line such as `Model,gpt2`, is narrower than the table below it.
    header = next(
        row
        for row in itertools.chain((r for r in known if r.width >= usual), known, rows)
        if row in known or row.width >= usual
    )
    at, recognised = rows.index(header), header in known
    if _has_row_names(header, rows[at + 1 :]):
        header = _Row(header.line, ["", *header.cells])
    agreeing = sum(len(row.cells) == len(header.cells) > 1 for row in rows)
    return _Layout((recognised, agreeing), separator, header, rows[:at], agreeing == len(rows))


def _has_row_names(header: _Row, rows: list[_Row]) -> bool:
    """R numbers the rows from 1, and gives that column no place in the header."""
    numbered = all(row.cells[0] == str(number) for number, row in enumerate(rows, 1))
    return len(rows) > 1 and numbered and all(len(row.cells) == len(header.cells) + 1 for row in rows)


def _fitted(rows: Iterator[_Row], header: _Row, path: Path, *, pad: bool) -> Iterator[_Row]:
    width, named = len(header.cells), header.width
    for row in rows:
        if row.cells == header.cells:
            continue  # files were joined end to end
        if len(row.cells) != width:
            if row.cells[0].startswith("# "):
                continue
            counts = f"{path}, line {row.line}, has {len(row.cells)} cells and the header has {named}"
            if row.width > width:
                raise EigenhouseError(f"{counts}. Put quotes around values that hold the separator.")
            if len(row.cells) < named:
                if not pad:
                    raise EigenhouseError(f"{counts}. If the file was cut short, copy it again.")
                log.warning("%s. The last columns of such rows are NULL.", counts)
                named = 0  # once is enough
            row = _Row(row.line, (row.cells + [""] * width)[:width])
        yield row


def _collect(rows: Iterator[_Row], header: _Row, path: Path) -> list[Cells]:
    # In small chunks: a Python string costs ten times an Arrow one, and rows that linger slow the collector.
    width, n_rows = len(header.cells), 0
    chunks: list[list[pa.Array]] = []
    lines = []
    while chunk := list(itertools.islice(rows, _ROWS_PER_CHUNK)):
        n_rows += len(chunk)
        check_size(path, n_rows, width)
        lines.append(pa.array([row.line for row in chunk], pa.int64()))
        by_column = zip(*(row.cells for row in chunk), strict=True)
        chunks.append([pa.array([cell or None for cell in column], pa.string()) for column in by_column])
    if not chunks:
        raise EigenhouseError(f"{path} has no rows below its header. Export it again.")
    places = _joined(lines)
    return [
        Cells(path, name, _joined([chunk[index] for chunk in chunks]), places)
        for index, name in enumerate(header.cells)
    ]


def _joined(parts: list[pa.Array]) -> pa.ChunkedArray:
    return pa.chunked_array([pa.concat_arrays(parts)])


def _is_scaffolding(cells: Cells) -> bool:
    """Whether a column is a data frame's row numbers, or what a trailing separator leaves."""
    if not re.fullmatch(r"(Unnamed: \d+)?", cells.name):
        return False
    values = cells.values.drop_null()
    return len(values) == 0 or values.to_pylist() in (
        [str(number) for number in range(start, start + len(values))] for start in (0, 1)
    )


def _without_total(columns: list[Cells]) -> list[Cells]:
    labelled = next((cells for cells in columns if cells.values[-1].is_valid), None)
    if labelled is None or len(labelled.values) < 2:
        return columns
    label = labelled.values[-1]
    if not _TOTAL.fullmatch(label.as_py()) or pc.sum(pc.equal(labelled.values, label)).as_py() > 1:
        return columns
    log.warning("%s: line %s is a row of totals, and was left out.", labelled.path.name, labelled.places[-1])
    return [cells.take(pa.arange(0, len(cells.values) - 1)) for cells in columns]
