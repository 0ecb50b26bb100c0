"""The rows in one JSON document, in the shapes that loggers and data frames write."""

import json
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from eigenhouse.ingest.importers.metadata.harness import harness_row, is_harness_result
from eigenhouse.ingest.importers.metadata.history import AFTER_TRAINING
from eigenhouse.ingest.importers.metadata.keys import names_a_key
from eigenhouse.warehouse.basics.errors import EigenhouseError

MAX_JSON_BYTES = 128 * 2**20
MAX_NESTING = 32
DOWNLOAD_COLUMNS = ("Wall time", "Step", "Value")  # of a curve from TensorBoard, whose JSON has no names
_GAP = re.compile(r"(\s|```\w*)*")

Record = dict[str, Any]


def as_json_lines(text: str, path: Path) -> bytes:
    """Return a document's rows, one object a line."""
    if len(text) > MAX_JSON_BYTES:
        raise EigenhouseError(
            f"{path} is over {MAX_JSON_BYTES >> 20} MB of JSON, and not a valid object on each line. "
            "Save it as Parquet or JSON Lines."
        )
    documents = list(_documents(text, path))
    shared, records = _split(documents[0]) if len(documents) == 1 else ({}, documents)
    for number, record in enumerate(records, 1):
        if not isinstance(record, dict):
            raise EigenhouseError(
                f'{path}, record {number}, is not an object. Give rows such as {{"step": 1, "loss": 2.5}}.'
            )
    if len(records) * len(json.dumps(shared)) > MAX_JSON_BYTES:
        raise EigenhouseError(
            f"{path} would repeat over {MAX_JSON_BYTES >> 20} MB of shared values across its rows. "
            "Save the rows in a file of their own."
        )
    lines = "\n".join(json.dumps(_merged(shared, record), ensure_ascii=False) for record in records)
    return lines.encode(errors="replace")  # JSON can spell half of a surrogate pair, which UTF-8 cannot


def _merged(shared: Any, own: Any) -> Any:
    if not (shared and isinstance(shared, dict) and isinstance(own, dict)):
        return own
    return shared | {name: _merged(shared.get(name), value) for name, value in own.items()}


def _documents(text: str, path: Path) -> Iterator[Any]:
    decoder = json.JSONDecoder(object_pairs_hook=lambda pairs: _unique(pairs, path), strict=False)
    end = 0
    while (gap := _GAP.match(text, end)) and gap.end() < len(text):
        try:
            document, end = decoder.raw_decode(text, gap.end())
        except json.JSONDecodeError as error:
            raise EigenhouseError(
                f"{path}, line {error.lineno}, column {error.colno}, is not JSON: {error.msg}. Correct it; "
                "JSON has no comments, single quotes or trailing commas."
            ) from error
        except ValueError as error:
            raise EigenhouseError(f"{path} has a number of thousands of digits. Put it in quotes.") from error
        except RecursionError as error:
            raise too_deep(path) from error
        yield document


def _unique(pairs: list[tuple[str, Any]], path: Path) -> Record:
    record: Record = {}
    for name, value in pairs:
        kept = record.setdefault(name, value)
        if kept is not value and kept != value:  # a NaN does not equal even itself
            raise EigenhouseError(f"{path} gives {name!r} two values in one object. Remove one.")
    return record


def too_deep(path: Path) -> EigenhouseError:
    return EigenhouseError(f"{path} is nested over {MAX_NESTING} levels deep. Export it as flat rows.")


def _split(document: Any) -> tuple[Record, list[Any]]:
    """Find the rows in one document, and the values beside them that hold for every row."""
    if document and _is_table(list(DOWNLOAD_COLUMNS), document):
        return {}, [dict(zip(DOWNLOAD_COLUMNS, row, strict=True)) for row in document]
    if not isinstance(document, dict):
        return {}, document if isinstance(document, list) else [document]
    if _is_rows(document.get("log_history")) or document.get("log_history") == []:
        return {}, _by_step(document)
    if is_harness_result(document):
        return {}, [harness_row(document)]
    if _is_table(document.get("columns"), document.get("data")):  # pandas' `split`, and W&B tables
        return {}, [dict(zip(document["columns"], row, strict=True)) for row in document["data"]]
    lists = {name: value for name, value in document.items() if isinstance(value, list)}
    rest = {name: value for name, value in document.items() if name not in lists}
    if len(histories := [name for name in lists if _is_rows(lists[name])]) == 1:
        return {name: value for name, value in document.items() if name != histories[0]}, lists[histories[0]]
    if len({len(column) for column in lists.values()}) == 1 and (not rest or names_a_key(list(lists))):
        return rest, [dict(zip(lists, row, strict=True)) for row in zip(*lists.values(), strict=True)]
    if _is_rows(list(document.values())):
        return {}, _from_mapping(document)
    if histories and len(histories) == len(document):
        return {}, [{"model": name} | row for name in histories for row in lists[name]]
    return {}, [document]


def _from_mapping(document: dict[str, Record]) -> list[Record]:
    """Read an object of objects: pandas' `columns` or `index`, or one entry a model."""
    inner = list(dict.fromkeys(name for entry in document.values() for name in entry))
    if all(name.isdecimal() for name in inner):
        rows: dict[str, Record] = {index: {} for index in inner}
        for name, column in document.items():
            for index, value in column.items():
                rows[index][name] = value
        return list(rows.values())
    outer = "index" if names_a_key(inner) and "0" in document else "model"
    if all(name.isdecimal() for name in document) and not names_a_key(inner):
        outer = "step"
    return [{outer: name} | entry for name, entry in document.items()]


def _is_rows(value: Any) -> bool:
    return isinstance(value, list) and bool(value) and all(isinstance(row, dict) for row in value)


def _is_table(header: Any, body: Any) -> bool:
    return (
        isinstance(header, list)
        and isinstance(body, list)
        and all(isinstance(name, str) for name in header)
        and len(set(header)) == len(header)
        and all(isinstance(row, list) and len(row) == len(header) for row in body)
    )


def _by_step(state: Record) -> list[Record]:
    """Return a Trainer's log as one row for each step. It logs training and evaluation as two entries."""
    merged: dict[object, Record] = {}
    for index, entry in enumerate(state["log_history"]):
        step = entry.get("step")
        row = merged.setdefault(step if isinstance(step, int | float | str) else (index,), {})
        if "train_runtime" in row:  # training is over, and the Trainer may have loaded its best weights
            is_other = not str(state.get("best_model_checkpoint") or f"-{step}").endswith(f"-{step}")
            renamed = {}
            for name, value in entry.items():
                is_of_other_weights = row[name] != value if name in row else is_other
                renamed[name + AFTER_TRAINING if is_of_other_weights else name] = value
            entry = renamed
        row.update(entry)
    return list(merged.values())
