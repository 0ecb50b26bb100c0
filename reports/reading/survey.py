"""What is read once for all of a report's pages. No page's own reader sees enough to find it."""

from collections.abc import Sequence
from typing import NamedTuple

import pyarrow as pa

from eigenhouse.reports.layout.glossary import INCIDENTS
from eigenhouse.reports.reading.inventory import Model
from eigenhouse.reports.reading.metadata import Metadata, read_metadata
from eigenhouse.reports.reading.provenance import scope
from eigenhouse.reports.reading.queries import Query
from eigenhouse.reports.reading.reader import Reader

# A kind of finding that many checkpoints have is listed at the latest of them, and an incident at the first.
_WARNINGS = """\
select model, checkpoint, probe, kind, message,
    count(distinct checkpoint) over alike as n_checkpoints
from warnings left join checkpoints using (model, checkpoint)
where {}
window alike as (partition by model, probe, kind)
qualify ordinal is null
    or ordinal = if(internal.warning_rank(kind) = 1, min(ordinal) over alike, max(ordinal) over alike)
order by internal.warning_rank(kind), natural_order(lower(model)), kind, probe, checkpoint, message"""


class Survey(NamedTuple):
    reader: Reader  # which each page narrows
    models: Sequence[Model]
    metadata: Metadata
    warnings: Query  # with its result
    incidents: pa.Table  # each with its `message`
    compared: Sequence[str]  # the sides of `--compare`


def read_survey(
    reader: Reader, models: Sequence[Model], compared: Sequence[str], columns_left_out: str
) -> Survey:
    warnings = reader.table(sql := _WARNINGS.format("\n    and ".join(scope(models))))
    incidents = pa.table({"model": pa.array([], pa.string())})
    if INCIDENTS.keys() & warnings["kind"].to_pylist():
        incidents = reader.table(
            f"from internal.incident_warnings where {scope(models)[0]} order by model, place"
        )
    metadata = read_metadata(reader, models, columns_left_out)
    return Survey(reader, models, metadata, Query(sql, sql, result=warnings), incidents, compared)
