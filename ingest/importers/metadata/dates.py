"""Dates and times, in ISO 8601 or as a spreadsheet rewrites them."""

import itertools
from contextlib import suppress
from datetime import datetime

import pyarrow as pa
import pyarrow.compute as pc

from eigenhouse.ingest.basics.progress import log
from eigenhouse.ingest.tabular.cells import Cells

# Any character past ASCII counts as a letter, since `\pL` takes 10 ms to compile for each column.
_MONTH = r"(?:[A-Za-z]|[^[:ascii:]]){3,9}"
_DATED = rf"^(\d{{1,4}}[./-]\d{{1,2}}[./-]\d{{2,4}}|\d\d?[ -]{_MONTH}[ -]\d{{2,4}}|{_MONTH} \d\d?, \d{{4}})"
_DAYS = ("%Y/%m/%d", "%d.%m.%Y", "%d/%m/%Y", "%m/%d/%Y", "%d %b %Y", "%d-%b-%Y", "%b %d, %Y")
_CLOCKS = ("", " %H:%M", " %H:%M:%S", " %I:%M %p", " %I:%M:%S %p")


def read_times(cells: Cells) -> pa.ChunkedArray | None:
    """Return a column as dates or timestamps, if it has exactly one such reading. Zones become UTC."""
    text = cells.present
    if not pc.all(dated := pc.match_substring_regex(text, _DATED)).as_py():
        return None
    for kind in (pa.date32(), pa.timestamp("us"), pa.timestamp("ns"), pa.timestamp("ns", "UTC")):
        with suppress(pa.ArrowInvalid):
            values = text.cast(kind)
            return values if kind == pa.date32() else values.cast(pa.timestamp("us"), safe=False)
    distinct = pc.unique(text.drop_null())
    spellings, readings = distinct.to_pylist(), {}
    for day, clock in itertools.product(_DAYS, _CLOCKS):
        with suppress(ValueError):
            readings[tuple(datetime.strptime(spelling, day + clock) for spelling in spellings)] = clock
    if len(readings) != 1:
        doubt = "which may have the day or the month first" if readings else "not a date in a known form"
        log.warning(
            "%s, %s, so the column is stored as text. Write it as 2024-01-31.", cells.first(dated), doubt
        )
        return None
    times, clock = readings.popitem()
    values = pc.take(pa.array(times, pa.timestamp("us")), pc.index_in(text, distinct))
    return values if clock else values.cast(pa.date32())
