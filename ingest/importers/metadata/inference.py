"""The type of a column of text, judged from all of its cells."""

import re
from contextlib import suppress

import pyarrow as pa
import pyarrow.compute as pc

from eigenhouse.ingest.importers.metadata.dates import read_times
from eigenhouse.ingest.progress import log
from eigenhouse.ingest.tabular.cells import Cells, as_fractions, is_number, numerals, plain_name

# Not `d_model` or `steps_per_checkpoint`, which count.
_NAMING = re.compile(r"(.*_)?(id|uuid|name|runname|hash|sha|commit|version|revision)|run|model|checkpoint")
_GROUPED = {".": r"\d[, ]\d", ",": r"\d[. ]\d"}


def _every(mask: pa.ChunkedArray) -> bool:
    return bool(pc.all(mask).as_py())


def _some(mask: pa.ChunkedArray) -> bool:
    return bool(pc.any(mask).as_py())


def _names_things(cells: Cells) -> bool:
    return bool(_NAMING.fullmatch(plain_name(cells.name)))


def decimal_mark(columns: list[Cells], separator: str) -> str:
    """Return the decimal mark that a delimited file's numbers show. Refuse to guess between readings."""
    shown, doubtful = set(), []
    for cells in columns:
        if _names_things(cells):
            continue
        text = as_fractions(cells.present)
        point, comma = is_number(text, "."), is_number(text, ",")
        if not _every(pc.or_(point, comma)):
            continue
        if _every(point) != _every(comma):
            shown.add("." if _every(point) else ",")
        elif _every(point):
            # Only where semicolons suggest a continental spreadsheet can 1.234 be a thousand and more.
            doubtful.append((cells, pc.match_substring_regex(text, "[.,]" if separator == ";" else ",")))
    if len(shown) == 1:
        return shown.pop()
    for cells, mask in doubtful:
        cells.refuse(
            mask, "That mark may part decimals or thousands. Pass --decimal point or --decimal comma."
        )
    return "."


def clean_text(cells: Cells) -> pa.ChunkedArray:
    """Return text with one spelling for each accent and for the space."""
    return pc.utf8_normalize(pc.replace_substring_regex(cells.text, r"\p{Zs}", " "), "NFC")


def infer(cells: Cells, decimal: str) -> pa.ChunkedArray:
    """Return a column as booleans, whole numbers, doubles, dates or timestamps if every cell is one."""
    text = cells.present
    if _names_things(cells):
        return clean_text(cells)
    if text.null_count == len(text):
        only_nan = not _some(pc.not_equal(pc.utf8_lower(cells.text), "nan"))
        return text.cast(pa.float64()) if only_nan else clean_text(cells)
    if _every(pc.match_substring_regex(text, "(?i)^(true|false)$")):
        return pc.equal(pc.utf8_lower(text), "true")
    if _some(pc.match_substring_regex(text, r"^0\d+$")):
        return clean_text(cells)  # 007 is a name
    values = _numbers(cells, text, decimal)
    values = read_times(cells) if values is None else values
    return clean_text(cells) if values is None else values


def _numbers(cells: Cells, text: pa.ChunkedArray, decimal: str) -> pa.ChunkedArray | None:
    if percent := _every(pc.ends_with(text, "%")):
        text = as_fractions(text)
    if not _every(numeric := is_number(text, decimal)):
        if 2 * pc.sum(pc.or_(is_number(text, "."), is_number(text, ","))).as_py() >= pc.count(text).as_py():
            found = cells.first(pc.invert(numeric))
            log.warning(
                "%s, not a number with %r for decimals, so the column is stored as text.", found, decimal
            )
        return None
    if percent:
        log.info("%r holds percentages, which are stored as fractions.", cells.name)
    if grouped := cells.first(pc.match_substring_regex(text, _GROUPED[decimal])):
        log.warning("%s, which is read as one number with its thousands marked.", grouped)
    spelled = numerals(text, decimal)
    if _every(pc.match_substring_regex(spelled, r"^-?\d+$")):
        with suppress(pa.ArrowInvalid):
            return spelled.cast(pa.int64())
        if "seed" in plain_name(cells.name):
            return None  # torch's seeds run to 2^64, and every digit counts
    return spelled.cast(pa.float64())
