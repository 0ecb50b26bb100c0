"""The type of a column of text, judged from all of its cells."""

import re
from contextlib import suppress

import pyarrow as pa
import pyarrow.compute as pc

from eigenhouse.ingest._progress import log
from eigenhouse.ingest._tabular.cells import Cells, is_number, numerals, plain_name

_NAMING = re.compile(r"(.*_)?(id|uuid|name|runname|run|hash|sha|commit|version|revision|model|checkpoint)")
_PERCENT = r"\p{Zs}?%$"
_OTHER_DATE = r"^(\d{1,4}[./-]\d{1,2}[./-]\d{2,4}|\d{1,2}[ -]\pL{3,9}[ -]\d{2,4}|\pL{3,9} \d{1,2}, \d{4})\b"


def _every(mask: pa.ChunkedArray) -> bool:
    return bool(pc.all(mask).as_py())


def _some(mask: pa.ChunkedArray) -> bool:
    return bool(pc.any(mask).as_py())


def _names_things(cells: Cells) -> bool:
    return bool(_NAMING.fullmatch(plain_name(cells.name)))


def _without_percent(text: pa.ChunkedArray) -> pa.ChunkedArray:
    return pc.replace_substring_regex(text, _PERCENT, "")


def decimal_mark(columns: list[Cells], separator: str) -> str:
    """Return the decimal mark that a delimited file's numbers show. Refuse to guess between readings."""
    shown, doubtful = set(), []
    for cells in columns:
        if _names_things(cells):
            continue
        text = _without_percent(cells.present)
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
    for reader in (_numbers, _times):
        if (values := reader(cells, text, decimal)) is not None:
            return values
    return clean_text(cells)


def _numbers(cells: Cells, text: pa.ChunkedArray, decimal: str) -> pa.ChunkedArray | None:
    if _some(pc.match_substring_regex(text, r"^0\d+$")):
        return None  # 007 is a name
    if percent := _every(pc.match_substring_regex(text, _PERCENT)):
        text = _without_percent(text)
    numeric = is_number(text, decimal)
    if not _every(numeric):
        if 2 * pc.sum(numeric).as_py() >= pc.count(numeric).as_py():
            log.warning(
                "%s, not a number, so that column is stored as text.", cells.first(pc.invert(numeric))
            )
        return None
    spelled = numerals(text, decimal)
    if percent:
        log.info("%r holds percentages, which are stored as fractions.", cells.name)
        return pc.divide(spelled.cast(pa.float64()), 100.0)
    if _every(pc.match_substring_regex(spelled, r"^-?\d+$")):
        with suppress(pa.ArrowInvalid):
            return spelled.cast(pa.int64())
    return spelled.cast(pa.float64())


def _times(cells: Cells, text: pa.ChunkedArray, _: str) -> pa.ChunkedArray | None:
    for kind in (pa.date32(), pa.timestamp("us"), pa.timestamp("ns"), pa.timestamp("ns", "UTC")):
        with suppress(pa.ArrowInvalid):
            values = text.cast(kind)
            return values if kind == pa.date32() else values.cast(pa.timestamp("us"), safe=False)
    if _every(dated := pc.match_substring_regex(text, _OTHER_DATE)):
        log.warning("%s. Only dates written as 2024-01-31 are read; these stay text.", cells.first(dated))
    return None
