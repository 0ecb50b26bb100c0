"""`ingest metadata`: loss curves and hyperparameters, as a table that joins the checkpoints."""

from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import xxhash

from eigenhouse.ingest import engine
from eigenhouse.ingest.basics.outcome import Outcome
from eigenhouse.ingest.basics.progress import log
from eigenhouse.ingest.engine.unit import Request, Unit
from eigenhouse.ingest.importers.metadata.combine import Built, combine
from eigenhouse.ingest.importers.metadata.earlier import Reading, add_to_stored, provenance_of, readings_of
from eigenhouse.ingest.importers.metadata.files import LogFile, find_files
from eigenhouse.ingest.importers.metadata.formats import read_table
from eigenhouse.ingest.importers.metadata.matches import MetadataOutcome, match
from eigenhouse.ingest.importers.metadata.other_runs import without_models
from eigenhouse.ingest.importers.metadata.steps import saved_steps
from eigenhouse.ingest.importers.metadata.table import build_table
from eigenhouse.ingest.sources.patterns import Given, listed
from eigenhouse.ingest.tabular.text import read_bytes
from eigenhouse.warehouse.basics.errors import EigenhouseError, suggest
from eigenhouse.warehouse.basics.names import check_name
from eigenhouse.warehouse.privacy.credentials import without_credentials
from eigenhouse.warehouse.storage.jobs import METADATA_PREFIX, Job, JobKey, fingerprint
from eigenhouse.warehouse.writing import Location, Store, check_table_name

_VERSION = 2
_MOST_ROWS_JUDGED = 100_000  # finding a log's incidents takes longer than storing it
_DECIMAL_MARKS = {"point": ".", "comma": ","}


def ingest_metadata(
    file: Given | Sequence[Given],
    *,
    warehouse: Location = None,
    table: str | None = None,
    model: str | None = None,
    model_column: str | None = None,
    checkpoint_column: str | None = None,
    step_column: str | None = None,
    decimal: str | None = None,
    force: bool = False,
    model_from_path: bool = False,
    phase: str | None = None,
    replace: bool = False,
    _leave_out: Collection[str] = (),  # for a project: the models whose names are another run's
    _is_watched: bool = False,
) -> MetadataOutcome:
    """Store logs, scores or hyperparameters as one table, and report how well it joins.

    `file` is a path, a glob or a list of them. `table` defaults to the files' name. `model` and `phase` hold
    for every row. The `*_column` arguments pick the key columns, and `decimal` (`point` or `comma`) the
    decimal mark, where a file leaves them in doubt. Of several files, one with no column of models is named
    after its path; with `model_from_path`, all are.

    The files replace the stored rows of their own models, or with `replace` the whole table.
    """
    store, (files, origin, default) = Store(warehouse), find_files(listed(file))
    _check_options(model, model_column, model_from_path, phase, decimal)
    if model_from_path and any(one.model is None for one in files):
        raise EigenhouseError("--model-from-path needs several files or a glob. For one file, pass --model.")
    name = default if table is None else table
    try:
        check_table_name(name)
    except EigenhouseError as error:
        raise EigenhouseError(f"{error} Pass it with --table.") from error
    key = JobKey(None, None, METADATA_PREFIX + name.lower())
    key_columns = {"model": model_column, "checkpoint": checkpoint_column, "step": step_column}
    settings: dict[str, Any] = {"version": _VERSION, "table": name, "model": model, "keys": key_columns}
    settings |= {"decimal": decimal, "model_from_path": model_from_path, "phase": phase}
    # The digest comes first: if a log grows meanwhile, the next ingest must not take it for stored.
    digest = _digest(files)
    reading = Reading(fingerprint(digest, settings), origin, digest, model)
    stored = None if force else store.whole_manifest(key)
    held = [one.fingerprint for one in readings_of(stored)] if stored else []
    if reading.fingerprint in held and not (replace and held[1:]):
        done = Outcome(skipped=[key])
    else:
        built, left_out = without_models(
            combine(files, lambda file: _build(file, settings, store)), _leave_out
        )
        if left_out:
            settings["left_out"] = left_out
            reading = reading._replace(fingerprint=fingerprint(digest, settings))
        readings = [reading]
        with store.writing():  # no other writer's rows may arrive between reading the table and storing it
            if not replace and (old := store.manifest(key)):
                built, readings = add_to_stored(store, old, built, reading, table_is_named=table is not None)
            built, memo = without_credentials(*built), provenance_of(readings)
            unit = _Table(
                model=None, checkpoint=None, origin=origin, wanted={key: settings}, memo=memo, built=built
            )
            is_judged = _is_watched or len(built[1]) <= _MOST_ROWS_JUDGED
            done = engine.run(Request(store, name, [unit], force=True, seeks_incidents=is_judged))
        if not is_judged:
            log.info("%s is long, so its incidents are not printed. The view `incidents` has them.", name)
        del unit, built  # their rows take more memory than anything that follows
    outcome = match(store, name)
    outcome.extend(done)
    for remark in outcome.remarks:
        log.warning("%s: %s", name, remark)
    return outcome


def _check_options(
    model: str | None, model_column: str | None, from_path: bool, phase: str | None, decimal: str | None
) -> None:
    for what, name in (("model", model), ("phase", phase)):
        if name is not None:
            check_name(name, what)
    ways = {"--model": model, "--model-column": model_column, "--model-from-path": from_path or None}
    if len(given := [flag for flag, value in ways.items() if value is not None]) > 1:
        raise EigenhouseError(f"{given[0]} and {given[1]} both say where models come from. Give one.")
    if decimal is not None and decimal not in _DECIMAL_MARKS:
        raise EigenhouseError(f"--decimal cannot be {decimal!r}. {suggest(decimal, _DECIMAL_MARKS)}")


def _digest(files: list[LogFile]) -> str:
    digests = [xxhash.xxh3_128_hexdigest(read_bytes(file.path)) for file in files]
    names = [(file.model, file.checkpoint) for file in files]
    return digests[0] if names == [(None, None)] else fingerprint(digests, names)


def _build(file: LogFile, given: dict[str, Any], store: Store) -> Built:
    return build_table(
        read_table(read_bytes(file.path), file.path, file.subfolder),
        given["table"],
        model=file.model if given["model_from_path"] else given["model"],
        key_columns=given["keys"],
        decimal=_DECIMAL_MARKS.get(given["decimal"]),
        phase=given["phase"],
        saved=lambda models: saved_steps(store, models or [*filter(None, [file.model])]),
    )


@dataclass(eq=False, kw_only=True)
class _Table(Unit):
    """A whole table that is ready to store."""

    built: Built

    def compute(self, ahead: Callable[[], None]) -> Iterator[Job]:
        (key,), (declared, rows) = self.wanted, self.built
        yield self.job(key, {declared.name: rows}, custom_tables=[declared])
