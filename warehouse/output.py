"""A query's rows as a table, CSV, JSON or Parquet."""

import contextlib
import csv
import json
import shutil
import sys
from pathlib import Path
from typing import TextIO

from duckdb import DuckDBPyRelation

from eigenhouse.warehouse.errors import EigenhouseError, suggest
from eigenhouse.warehouse.files import replacing
from eigenhouse.warehouse.names import quote_text
from eigenhouse.warehouse.spreadsheet import inert

FORMATS = ("table", "csv", "json", "parquet")
_ROWS_ON_A_TERMINAL = 200
_UNLIMITED = 10**9


def choose_format(format: str | None, out: Path | None) -> str:
    """Return the format that was asked for, or that the file's ending implies."""
    if format is None:
        ending = "" if out is None else out.suffix.lower().removeprefix(".")
        return ending if ending in FORMATS else "table"
    if format not in FORMATS:
        raise EigenhouseError(f"There is no format {format!r}. {suggest(format, FORMATS)}")
    if format == "parquet" and out is None:
        raise EigenhouseError("Parquet is not text. Name a file for it with --out.")
    return format


def write_result(rows: DuckDBPyRelation, format: str, out: Path | None) -> None:
    """Write to standard output, or replace the file `out` once all of the rows are written."""
    writers = {"table": _write_table, "csv": _write_csv, "json": _write_json}
    if out is None:
        writers[format](rows, sys.stdout)
        return
    with replacing(out) as temporary:
        if format == "parquet":
            rows.write_parquet(str(temporary))
        else:
            with temporary.open("w", encoding="utf-8", newline="") as file:
                writers[format](rows, file)


def _write_table(rows: DuckDBPyRelation, file: TextIO) -> None:
    # DuckDB says when it leaves rows or columns out. Only a terminal needs that.
    width, height = _UNLIMITED, _UNLIMITED
    if file.isatty():
        width, height = shutil.get_terminal_size().columns, _ROWS_ON_A_TERMINAL
    with contextlib.redirect_stdout(file):
        rows.show(max_width=width, max_rows=height)


def _write_csv(rows: DuckDBPyRelation, file: TextIO) -> None:
    writer = csv.writer(file, lineterminator="\r\n")  # with "\n" alone, a cell's "\r" would go unquoted
    is_text = [kind.id in ("varchar", "enum", "blob") for kind in rows.types]
    as_text = rows.project(", ".join(f"#{number}::varchar" for number in range(1, len(is_text) + 1)))
    writer.writerow(map(inert, rows.columns))
    writer.writerows(
        [inert(cell) if text and cell else cell for cell, text in zip(row, is_text, strict=True)]
        for row in as_text.iter_rows()
    )


def _write_json(rows: DuckDBPyRelation, file: TextIO) -> None:
    names = rows.columns
    if repeated := [name for name in names if names.count(name) > 1]:
        raise EigenhouseError(f"Two columns are called {repeated[0]!r}. JSON needs each renamed with `as`.")
    members = ", ".join(f"{quote_text(name)}, #{number}" for number, name in enumerate(names, 1))
    separator = "\n"
    file.write("[")
    for (text,) in rows.project(f"json_object({members})").iter_rows():
        if "NaN" in text or "Infinity" in text:  # JSON has neither
            text = json.dumps(json.loads(text, parse_constant=lambda _: None), ensure_ascii=False)
        file.write(separator + text)
        separator = ",\n"
    file.write("\n]\n")
