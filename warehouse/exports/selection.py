"""The `--model`, `--checkpoint` and `--probe` that every export takes."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

from eigenhouse.warehouse.errors import EigenhouseError, suggest
from eigenhouse.warehouse.names import quote_text

if TYPE_CHECKING:
    from duckdb import DuckDBPyConnection


def select(
    connection: DuckDBPyConnection, table: str, *, single: Sequence[str] = (), **chosen: str | None
) -> str:
    """Return a SQL condition for the `chosen` names, checked in turn against the rows of `table`.

    A column in `single` must come down to one value, because the format has no place for it.
    """
    condition = "true"
    for column, name in chosen.items():
        rows = connection.sql(f"select distinct {column} from {table} where {condition}").fetchall()
        stored = [row[0] for row in rows]
        if not stored:
            raise EigenhouseError(f"There are no rows in {table} to export. Ingest something first.")
        if name is not None and name not in stored:
            raise EigenhouseError(
                f"No {column} {name!r} has rows in {table}. {suggest(name, filter(None, stored))}"
            )
        if name is None and column in single and len(stored) > 1:
            raise EigenhouseError(
                f"This format holds one {column}, and {len(stored)} are stored. "
                f"Pass --{column}. {suggest('', stored)}"
            )
        if name is not None:
            condition += f" and {column} = {quote_text(name)}"
    return condition
