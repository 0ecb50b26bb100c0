"""`ingest metadata`: loss curves and hyperparameters, as a table that joins the checkpoints."""

import os
from pathlib import Path

import xxhash

from eigenhouse.ingest.importers.metadata.formats import read_table
from eigenhouse.ingest.importers.metadata.matches import MetadataOutcome, match
from eigenhouse.ingest.importers.metadata.table import build_table
from eigenhouse.ingest.progress import log
from eigenhouse.ingest.tabular.cells import plain_name
from eigenhouse.ingest.tabular.text import existing_path, read_bytes
from eigenhouse.warehouse.errors import EigenhouseError, suggest
from eigenhouse.warehouse.jobs import METADATA_PREFIX, Job, JobKey, fingerprint
from eigenhouse.warehouse.names import check_name
from eigenhouse.warehouse.publishing import check_table_name, publish
from eigenhouse.warehouse.store import Location, Store

_VERSION = 1
_DECIMAL_MARKS = {"point": ".", "comma": ","}


def ingest_metadata(
    file: str | os.PathLike[str],
    *,
    warehouse: Location = None,
    table: str | None = None,
    model: str | None = None,
    model_column: str | None = None,
    checkpoint_column: str | None = None,
    step_column: str | None = None,
    decimal: str | None = None,
    force: bool = False,
) -> MetadataOutcome:
    """Store a CSV, TSV, JSON, JSON Lines or Parquet file as a table, and report how well it joins.

    `table` defaults to the file's name. `model` names the model of every row. The `*_column` arguments pick
    the key columns, and `decimal` (`point` or `comma`) the decimal mark, where the file leaves them in doubt.
    """
    store, path = Store(warehouse), existing_path(file)
    _check_options(model, model_column, decimal)
    name = _default_name(path) if table is None else table
    _check_table_name(name)
    key = JobKey(None, None, METADATA_PREFIX + name.lower())
    content = read_bytes(path)
    digest = xxhash.xxh3_128_hexdigest(content)
    key_columns = {"model": model_column, "checkpoint": checkpoint_column, "step": step_column}
    settings = {"version": _VERSION, "table": name, "model": model, "keys": key_columns, "decimal": decimal}
    inputs = fingerprint(digest, settings)
    if force or not store.is_current(key, inputs):
        _refuse_analyzer_table(store, name)
        other = _other_source(store, key, path, digest, model)
        if other is not None and table is None:
            raise EigenhouseError(
                f"The table {name} is already stored from {other}, and this is {path}. To keep both, "
                f"pass --table with another name. To replace it, pass --table {name}."
            )
        mark = None if decimal is None else _DECIMAL_MARKS[decimal]
        raw = read_table(content, path)
        declared, rows = build_table(raw, name, model=model, key_columns=key_columns, decimal=mark)
        memo = {"digest": digest}
        job = Job(
            key, inputs, str(path), {name: rows}, settings=settings, custom_tables=[declared], memo=memo
        )
        publish(store, job)
        if other is not None:
            log.warning("A table holds one file, so %s no longer has the rows of %s.", name, other)
        outcome = match(store, name)
        outcome.stored.append(key)
    else:
        outcome = match(store, name)
        outcome.skipped.append(key)
    for remark in outcome.remarks:
        log.warning("%s: %s", name, remark)
    return outcome


def _check_options(model: str | None, model_column: str | None, decimal: str | None) -> None:
    if model is not None:
        check_name(model, "model")
        if model_column is not None:
            raise EigenhouseError("--model and --model-column both say where models come from. Give one.")
    if decimal is not None and decimal not in _DECIMAL_MARKS:
        raise EigenhouseError(f"--decimal cannot be {decimal!r}. {suggest(decimal, _DECIMAL_MARKS)}")


def _default_name(path: Path) -> str:
    """Return a name that needs no quotes in SQL."""
    name = plain_name(Path(path.name.removesuffix(".gz")).stem) or "metadata"
    return f"metadata_{name}" if name[0].isdigit() else name


def _check_table_name(name: str) -> None:
    try:
        check_table_name(name)
    except EigenhouseError as error:
        raise EigenhouseError(f"{error} Pass it with --table.") from error


def _refuse_analyzer_table(store: Store, name: str) -> None:
    for manifest in store.listing().manifests:
        if manifest.key.model is not None and name.lower() in (
            t.name.lower() for t in manifest.custom_tables
        ):
            raise EigenhouseError(
                f"The analyzer {manifest.key.analyzer} writes to {name}. Pass --table with another name."
            )


def _other_source(store: Store, key: JobKey, path: Path, digest: str, model: str | None) -> str | None:
    """Return the file that the table is stored from, if that is not this one."""
    stored = store.manifest(key)
    if stored is None or stored.source == str(path):
        return None
    # The same bytes elsewhere are a file that moved, unless they now describe another model.
    moved = stored.memo.get("digest") == digest and stored.settings.get("model") == model
    return None if moved else stored.source
