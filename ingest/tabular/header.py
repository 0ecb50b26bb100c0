"""Which line of a delimited file names the columns, and with which separator.

DuckDB's sniffer goes by the shape of the rows, so one ragged line makes it read a file as a single column.
We know the names to look for.
"""

import csv
import io
import re
import statistics
from collections.abc import Callable
from contextlib import suppress
from typing import NamedTuple

from eigenhouse.ingest.tabular.cells import plain_name

RULE = "-–—:"  # as drawn under a Markdown header
DECORATION = r"(?i)^(```\w*|sep=.?|#( .*)?)$"
_SEPARATORS = "\t;,|"  # on a tie the first wins: a comma is the likeliest to be part of a value
_LINES_SEARCHED = 200

HeaderTest = Callable[[list[str]], bool]


class Header(NamedTuple):
    """The row of names."""

    recognised: bool
    n_agreeing: int  # rows that have as many cells
    separator: str
    names: list[str]
    line: int  # the last, if a name has a line break
    has_title: bool
    most_cells: int


def find_header(start: str, is_header: HeaderTest) -> Header | None:
    """Return the header in the start of a file. `is_header` knows it by its plain names."""
    start = "\n".join(start.split("\n", _LINES_SEARCHED)[:_LINES_SEARCHED])
    found = [header for separator in _SEPARATORS if (header := _header(start, separator, is_header))]
    best = max(found, key=lambda header: header[:2], default=None)
    # Spaces are so often part of a value that they only part columns when nothing else does.
    spaced = _header(start, " ", is_header) if best and best[:2] == (False, 0) else None
    if spaced and spaced.recognised and spaced.n_agreeing == len(_rows(start, " ")):
        return spaced
    return best


def _header(start: str, separator: str, is_header: HeaderTest) -> Header | None:
    if not (rows := _rows(start, separator)):
        return None
    widths = {line: max(at for at, cell in enumerate(cells, 1) if cell) for line, cells in rows.items()}
    usual = statistics.median_high(widths.values())
    known = [line for line, cells in rows.items() if is_header([plain_name(cell) for cell in cells])]
    # A title, or a line such as `Model,gpt2`, is narrower than the table below it.
    line = min(known or rows, key=lambda line: widths[line] < usual)
    names, below = rows[line], [cells for number, cells in rows.items() if number > line]
    # R numbers the rows from 1, and gives that column no place in the header.
    if len(below) > 1 and all((c[0], len(c)) == (str(n), len(names) + 1) for n, c in enumerate(below, 1)):
        names = ["", *names]
    n_agreeing = sum(len(cells) == len(names) > 1 for cells in rows.values())
    most = max(map(len, [names, *below]))
    return Header(bool(known), n_agreeing, separator, names, line, line > min(rows), most)


def _rows(start: str, separator: str) -> dict[int, list[str]]:
    """Return the first rows that hold something, by their last line."""
    reader, rows = csv.reader(io.StringIO(start), delimiter=separator, skipinitialspace=True), {}
    with suppress(csv.Error):
        for raw in reader:
            cells = [cell.strip() for cell in raw]
            if "".join(cells).strip(RULE) and (any(cells[1:]) or not re.match(DECORATION, cells[0])):
                rows[reader.line_num] = cells
    return rows
