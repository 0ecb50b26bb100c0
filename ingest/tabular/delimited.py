"""CSV and TSV, read as text by DuckDB, without the rows and columns that are not data."""

import csv
import io
import re
import statistics
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import duckdb
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from eigenhouse.ingest.basics.progress import log
from eigenhouse.ingest.tabular.cells import Cells, check_size, numerals, plain_name
from eigenhouse.ingest.tabular.text import NoRowsError, for_duckdb
from eigenhouse.warehouse.basics.errors import EigenhouseError

MAX_LINE_BYTES = 4 * 2**20
_LINES_SEARCHED = 200  # for the header
_SEPARATORS = "\t;,|"  # on a tie the first wins: a comma is the likeliest to be part of a value
# A row that is empty, a rule or a fence from Markdown, Excel's note of the separator, or a comment.
_NO_DATA = r"(?i)^([-–—:]*|```\w*|sep=.?|#( .*)?)$"
_TOTAL = re.compile(r"(?i)(grand )?(totals?|sum|mean|average|avg):?")


class Header(NamedTuple):
    """The row of names. Of two readings of a file, the greater by the first two fields is the better."""

    is_known: bool
    n_agreeing: int  # rows that have as many cells
    separator: str
    names: list[str]
    line: int
    has_title: bool

    @property
    def width(self) -> int:
        """The number of cells, without those that trailing separators leave."""
        return max(at for at, name in enumerate(self.names, 1) if name)


def find_header(text: str, path: Path, is_header: Callable[[list[str]], bool]) -> Header:
    """Return the header, which `is_header` knows by its plain names.

    DuckDB's sniffer goes by the shape of the rows, so one ragged line makes it see a single column.
    """
    start = "\n".join(text[:MAX_LINE_BYTES].split("\n", _LINES_SEARCHED)[:_LINES_SEARCHED])
    if len(start) == MAX_LINE_BYTES and "\n" not in start:
        raise _rejected(path, 1, "LINE SIZE OVER MAXIMUM")
    readings = []
    for separator in _SEPARATORS:
        reader, rows = csv.reader(io.StringIO(start), delimiter=separator, skipinitialspace=True), {}
        with suppress(csv.Error):
            for row in reader:
                cells = [cell.strip() for cell in row] or [""]
                if "".join(cells[1:]).strip("-–—:") or not re.match(_NO_DATA, cells[0]):
                    rows[reader.line_num] = cells
        if not rows:
            continue
        widths = {line: max(at for at, cell in enumerate(cells, 1) if cell) for line, cells in rows.items()}
        known = [line for line, cells in rows.items() if is_header([*map(plain_name, cells)])]
        # A title, or a line such as `Model,gpt2`, is narrower than the table below it.
        usual = statistics.median_high(widths.values())
        line = min(known or rows, key=lambda line: widths[line] < usual)
        names, below = rows[line], [cells for at, cells in rows.items() if at > line]
        # R numbers the rows from 1, and gives that column no place in the header.
        if below[1:] and all((c[0], len(c)) == (str(n), len(names) + 1) for n, c in enumerate(below, 1)):
            names = ["", *names]
        n_agreeing = sum(len(cells) == len(names) > 1 for cells in rows.values())
        readings.append(Header(bool(known), n_agreeing, separator, names, line, line > min(rows)))
    if not readings:
        raise EigenhouseError(f"{path} has no table in it. Export it again.")
    return max(readings, key=lambda header: header[:2])


def read_rows(text: str, path: Path, header: Header, *, pad: bool) -> list[Cells]:
    """Return the columns below a header. `pad` allows rows that end early."""
    names = header.names
    if header.has_title:
        log.warning("%s: the header is on line %d, so what is above it was left out.", path.name, header.line)
    cells, lines = _parse(b"".join(text.encode().split(b"\n", header.line)[header.line :]), header, path)
    is_short, is_long = cells[header.width - 1].is_null(), pc.not_equal(cells[-1], "").fill_null(False)
    is_comment = pc.and_(pc.starts_with(cells[0], "# "), pc.or_(is_short, is_long))
    is_data = ~is_comment.to_numpy()
    is_data[_rules_and_repeated_headers(cells, names)] = False
    if not is_data.any():
        raise NoRowsError(f"{path} has no rows below its header. Export it again.")
    if len(too_long := lines[is_data & is_long.to_numpy()]):
        raise _rejected(path, too_long[0], "TOO MANY COLUMNS")
    if len(short := lines[is_data & is_short.to_numpy()]):
        problem = f"{path}, line {short[0]}, has fewer cells than the header"
        if not pad:
            raise EigenhouseError(f"{problem}. If the file was cut short, copy it again.")
        log.warning("%s. The last columns of such rows are NULL.", problem)
    places, columns = pa.chunked_array([lines[is_data]]), []
    for name, values in zip(names, cells, strict=False):
        values = values if is_data.all() else values.filter(is_data)
        is_empty = pc.equal(values, "")
        values = pc.if_else(is_empty, None, values) if pc.any(is_empty).as_py() else values
        columns.append(Cells(path, name, values, places))
    return _without_total([column for column in columns if not _is_scaffolding(column)])


def _rules_and_repeated_headers(cells: list[pa.ChunkedArray], names: list[str]) -> NDArray[np.intp]:
    """Return the numbers of the rows that hold nothing, or the header again."""
    starts_bare, starts_as_header = pc.match_substring_regex(cells[0], _NO_DATA), pc.equal(cells[0], names[0])
    doubtful = pc.or_(starts_bare, starts_as_header)
    rest = pc.binary_join_element_wise(*(c.filter(doubtful).fill_null("") for c in cells[1:]), "")
    is_bare = pc.and_(starts_bare.filter(doubtful), pc.equal(pc.utf8_trim(rest, "-–—:"), ""))
    is_header = pc.and_(starts_as_header.filter(doubtful), pc.equal(rest, "".join(names[1:])))
    return np.extract(np.asarray(pc.or_(is_bare, is_header), bool), np.flatnonzero(doubtful.to_numpy()))


def _parse(body: bytes, header: Header, path: Path) -> tuple[list[pa.ChunkedArray], NDArray[np.int64]]:
    """Return the trimmed cells by column, with null past the end of a row, and each row's line."""
    ends = np.append(np.flatnonzero(np.frombuffer(body, np.uint8) == ord("\n")), len(body))
    lines = np.flatnonzero(np.diff(ends, prepend=-1) > 1) + header.line + 1  # DuckDB skips the empty ones
    has_quotes = b'"' in body
    check_size(path, 1 if has_quotes else len(lines), len(header.names))
    # One column to spare takes a trailing separator. No unquoted cell is a line break, so none is null.
    columns = {f"c{n}": "varchar" for n in range(len(header.names) + 1)}
    with for_duckdb(body) as (connection, file):
        try:
            rows = connection.sql(f"""
                from read_csv(
                    {file}, auto_detect = false, header = false, delim = '{header.separator}', quote = '"',
                    escape = '"', columns = {columns}, nullstr = '\n', allow_quoted_nulls = false,
                    null_padding = true, parallel = {not has_quotes}, max_line_size = {MAX_LINE_BYTES},
                    store_rejects = true
                )
            """).to_arrow_table()
            rejects = connection.sql("""
                select line_byte_position, min(error_type::varchar), min(csv_line) from reject_errors
                group by 1 order by 1
            """).fetchall()
        except duckdb.Error as error:
            cause = str(error).partition("\n")[0]
            raise EigenhouseError(f"{path} is not a table ({cause}). Check the quotation marks.") from error
    check_size(path, len(rows), len(header.names))
    skipped = []
    for byte, problem, found in rejects:
        start = byte - 1 + len(found) - len(found.lstrip("\n"))
        skipped.append(header.line + 1 + np.searchsorted(ends, start))
        if not re.fullmatch("# .*", found.strip()) and found.strip(f"{header.separator} \n"):
            raise _rejected(path, skipped[-1], problem)
    lines = np.setdiff1d(lines, skipped, assume_unique=True)
    heights, cells = np.ones(len(rows), int), rows.columns
    if has_quotes:
        heights += sum(pc.count_substring_regex(c, "\n+").fill_null(0).to_numpy() for c in cells)
        cells = [pc.replace_substring_regex(c, r'^  +"([^"]*)" *$', r"\1") for c in cells]
    starts = np.cumsum(heights) - heights
    # DuckDB drops, without a word, all that follows a quotation mark that is never closed.
    ends_short = len(rows) > 0 and not cells[header.width - 1][-1].is_valid
    if heights.sum() < len(lines) or (ends_short and has_quotes and body.count(b'"') % 2):
        raise _rejected(path, lines[starts[-1] if ends_short else heights.sum()], "")
    return [pc.utf8_trim_whitespace(c) for c in cells], lines[starts]


def _rejected(path: Path, line: int, problem: str) -> EigenhouseError:
    cause = {
        "TOO MANY COLUMNS": "has more cells than the header. Quote the values that hold the separator",
        "LINE SIZE OVER MAXIMUM": f"is over {MAX_LINE_BYTES >> 20} MB long. Check the quotation marks",
    }.get(problem, "has a quotation mark that is never closed, or that text follows. Correct it")
    return EigenhouseError(f"{path}, line {line}, {cause}.")


def _is_scaffolding(cells: Cells) -> bool:
    """Whether a column is a data frame's row numbers, or what a trailing separator leaves."""
    if not re.fullmatch(r"(Unnamed: \d+)?", cells.name):
        return False
    values = cells.values.drop_null().combine_chunks()
    return any(values == pa.arange(start, start + len(values)).cast(pa.string()) for start in (0, 1))


def _without_total(columns: list[Cells]) -> list[Cells]:
    """Leave out a last row that is labelled as a total, if its numbers are the sums or means of the rest."""
    written = [cells for cells in columns if cells.values[-1].is_valid]
    if not written or not _TOTAL.fullmatch(written[0].values[-1].as_py()):
        return columns
    label, filled = written[0], [cells for cells in written[1:] if cells.present[-1].is_valid]
    is_alone = pc.sum(pc.equal(label.values, label.values[-1])).as_py() == 1
    if not (is_alone and filled and all(_is_total(cells, ".") or _is_total(cells, ",") for cells in filled)):
        return columns
    log.warning("%s: line %s is a row of totals, and was left out.", label.path.name, label.places[-1])
    return [replace(cells, values=cells.values[:-1], places=cells.places[:-1]) for cells in columns]


def _is_total(cells: Cells, decimal: str) -> bool:
    spelled = numerals(pc.utf8_rtrim(cells.present, "% "), decimal)
    numbers = spelled.cast(pa.float64())
    if (last := numbers[-1].as_py()) is None or numbers.null_count == len(numbers) - 1:
        return False
    digits = re.search(r"\.(\d*)$", spelled[-1].as_py())
    rounding = max(0.5 * 10.0 ** -len(digits[1]) if digits else 0, 1e-6 * abs(last))
    return any(abs(total(numbers[:-1]).as_py() - last) <= 1.001 * rounding for total in (pc.sum, pc.mean))
