"""Adding a command's rows to a stored table: which of its rows they replace, and which stay."""

from collections.abc import Collection, Sequence
from typing import NamedTuple

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from eigenhouse.ingest.basics.progress import log, some_names
from eigenhouse.ingest.importers.metadata.combine import Built, declare, stacked
from eigenhouse.warehouse.basics.errors import EigenhouseError
from eigenhouse.warehouse.storage.jobs import Memo, fingerprint
from eigenhouse.warehouse.writing import Manifest, Store

# A part of a table is its rows for one model, phase and checkpoint. A key that they lack is empty.
_PART_KEYS = ("model", "phase", "checkpoint")
_BETWEEN_KEYS = "\n"  # which no name holds


class Reading(NamedTuple):
    """One command's files, and the parts of the table that came from them."""

    fingerprint: str | None  # None once some of its parts have been replaced
    origin: str
    digest: str | None
    model: str | None  # as `--model` gave it
    parts: Sequence[str] | None = None  # None for the whole table


def provenance_of(readings: list[Reading]) -> Memo:
    """Return what a table's job has to remember for `readings_of`."""
    if len(readings) > 1:
        return {"digest": fingerprint(readings), "readings": readings}
    return {"digest": readings[0].digest}


def readings_of(job: Manifest) -> list[Reading]:
    """Return the commands whose rows a table holds."""
    # A merge that narrows a table gives it another fingerprint, and its list is then out of date.
    if "readings" in job.memo and job.fingerprint == fingerprint(job.memo.get("digest"), job.settings):
        return [Reading(*fields) for fields in job.memo["readings"]]
    return [Reading(job.fingerprint, job.source, job.memo.get("digest"), job.settings.get("model"))]


def add_to_stored(
    store: Store, job: Manifest, built: Built, reading: Reading, *, table_is_named: bool
) -> tuple[Built, list[Reading]]:
    """Return the table with new rows in place of their models' old ones, and the commands that made it."""
    declared, earlier = job.custom_tables[0], readings_of(job)
    if store.whole_manifest(job.key) is None:
        if any(one.origin != reading.origin for one in earlier):
            raise EigenhouseError(
                f"The table {declared.name} is damaged, so its other rows cannot be kept. Restore the "
                "warehouse from a copy, or pass --replace and then ingest the table's other files again."
            )
        return built, [reading]
    file = pq.ParquetFile(store.data_folder / job.files[0].name)
    stored_parts = _parts(file.read([key for key in _PART_KEYS if key in file.schema_arrow.names]))
    new_parts = set(_parts(built[1]).unique().to_pylist())
    in_table = set(stored_parts.unique().to_pylist())
    replaced, staying = set[str](), []
    for one in earlier:
        own = in_table if one.parts is None else in_table & set(one.parts)
        gone = _replaced_parts(one, own, reading, new_parts)
        if gone and one.origin != reading.origin and one.digest != reading.digest:
            _check_replacing(declared.name, one, gone, reading, table_is_named=table_is_named)
        if own - gone:
            staying.append(
                one._replace(fingerprint=None if gone else one.fingerprint, parts=sorted(own - gone))
            )
        replaced |= gone
    if not staying:
        return built, [reading]
    kept = file.read().filter(pc.invert(pc.is_in(stored_parts, pa.array(replaced, pa.string()))))
    # A column that only the replaced rows filled goes with them.
    kept = kept.select([n for n, values in enumerate(kept.columns) if values.null_count < len(kept)])
    log.info("%s keeps %d rows from earlier commands. --replace would drop them.", declared.name, len(kept))
    if models := sorted(filter(None, set(map(_model, replaced)))):
        log.warning("%s no longer has its earlier rows for %s.", declared.name, some_names(models))
    rows = stacked([kept, _keeping_numbers_apart(built[1], kept)], built[0].name)
    return declare([declared, built[0]], rows), [*staying, reading._replace(parts=sorted(new_parts))]


def _parts(rows: pa.Table) -> pa.ChunkedArray:
    blank = pa.chunked_array([pa.repeat("", len(rows))])
    keys = (rows[k].cast(pa.string()).fill_null("") if k in rows.column_names else blank for k in _PART_KEYS)
    return pc.binary_join_element_wise(*keys, _BETWEEN_KEYS)


def _model(part: str) -> str:
    return part.partition(_BETWEEN_KEYS)[0]


def _phase(part: str) -> str:
    return part.split(_BETWEEN_KEYS)[1]


def _replaced_parts(earlier: Reading, own: set[str], reading: Reading, new_parts: set[str]) -> set[str]:
    """Return which of an earlier command's parts give way."""
    models = set(map(_model, new_parts))
    if earlier.origin == reading.origin:
        # The same files under other flags correct a misreading, unless `--model` lends them to a second run.
        if earlier.digest == reading.digest and None in (earlier.model, reading.model):
            return own
        # Globs over `pretrain/log.csv` and `anneal/log.csv` have one origin, and only the phase parts them.
        phases = set(map(_phase, new_parts))
        if earlier.digest != reading.digest and all(phases):
            own = {part for part in own if _phase(part) in phases or not _phase(part)}
        return {part for part in own if _model(part) in models or not _model(part)}
    # Another file of a model stands beside the first where both name phases or checkpoints, and they differ.
    own = {part for part in own if _model(part) in models}
    keys = {part: part.split(_BETWEEN_KEYS) for part in own | new_parts}
    named = [n for n in range(len(_PART_KEYS)) if n == 0 or all(names[n] for names in keys.values())]
    arriving = {tuple(keys[part][n] for n in named) for part in new_parts}
    return {part for part in own if tuple(keys[part][n] for n in named) in arriving}


def _check_replacing(
    table: str, earlier: Reading, parts: Collection[str], reading: Reading, *, table_is_named: bool
) -> None:
    """Rows from other files give way only if the user named both their table and their model."""
    models = sorted(set(map(_model, parts)))
    if not all(models):
        raise EigenhouseError(
            f"The table {table} has rows from {earlier.origin}, and neither they nor those of "
            f"{reading.origin} name a model. To keep both, pass --model, or --table with another name. To "
            "replace the table, pass --replace."
        )
    if not table_is_named:
        raise EigenhouseError(
            f"The table {table} has rows for {some_names(models)} from {earlier.origin}, and this is "
            f"{reading.origin}. To keep both, pass --table with another name. To replace those rows, pass "
            f"--table {table}."
        )


def _keeping_numbers_apart(rows: pa.Table, kept: pa.Table) -> pa.Table:
    """Rename new columns that would turn stored numbers into text, and so take them out of the views."""
    numeric = (pa.int64(), pa.float64())
    taken = {field.name.lower() for field in kept.schema if field.type in numeric}
    for name, values in zip(rows.column_names, rows.columns, strict=True):
        if name.lower() in taken and values.type not in numeric and values.null_count < len(values):
            log.warning(
                "The stored column %r holds numbers, so this one is stored as %r.", name, name + "_text"
            )
            rows = rows.rename_columns({name: name + "_text"})
    return rows
