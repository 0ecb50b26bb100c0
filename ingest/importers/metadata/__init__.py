"""`ingest metadata`: loss curves and hyperparameters, as a table that joins the checkpoints."""

import os
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

import xxhash

from eigenhouse.ingest import engine
from eigenhouse.ingest.engine.unit import Guard, Request, Unit
from eigenhouse.ingest.importers.metadata.formats import read_table
from eigenhouse.ingest.importers.metadata.matches import MetadataOutcome, match
from eigenhouse.ingest.importers.metadata.table import build_table
from eigenhouse.ingest.progress import log
from eigenhouse.ingest.tabular.cells import plain_name
from eigenhouse.ingest.tabular.text import existing_path, read_bytes
from eigenhouse.warehouse.errors import EigenhouseError, suggest
from eigenhouse.warehouse.jobs import METADATA_PREFIX, Job, JobKey
from eigenhouse.warehouse.names import check_name
from eigenhouse.warehouse.writing import Location, Manifest, Store, check_table_name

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
    key_columns = {"model": model_column, "checkpoint": checkpoint_column, "step": step_column}
    settings = {"version": _VERSION, "table": name, "model": model, "keys": key_columns, "decimal": decimal}
    unit = _MetadataFile(
        model=None,
        checkpoint=None,
        origin=str(path),
        wanted={key: settings},
        guard=Guard("job", "--table", f"--table {name}") if table is None else None,
        memo={"digest": xxhash.xxh3_128_hexdigest(content)},
        content=content,
    )
    done = engine.run(Request(store, name, [unit], force))
    outcome = match(store, name)
    outcome.extend(done)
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


@dataclass(eq=False, kw_only=True)
class _MetadataFile(Unit):
    content: bytes

    def matches(self, stored: Manifest) -> bool:
        # The same bytes elsewhere are a file that moved, unless they now describe another model.
        return super().matches(stored) and stored.settings.get("model") == self.wanted[stored.key]["model"]

    def compute(self, ahead: Callable[[], None]) -> Iterator[Job]:
        ((key, given),) = self.wanted.items()
        raw, mark = read_table(self.content, Path(self.origin)), _DECIMAL_MARKS.get(given["decimal"])
        declared, rows = build_table(
            raw, given["table"], model=given["model"], key_columns=given["keys"], decimal=mark
        )
        yield self.job(key, {declared.name: rows}, custom_tables=[declared])
