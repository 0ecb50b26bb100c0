"""What every export reads: the whole jobs that `--model`, `--checkpoint` and `--probe` choose."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager

from duckdb import DuckDBPyConnection, IOException

from eigenhouse.warehouse.basics.errors import EigenhouseError, suggest
from eigenhouse.warehouse.basics.names import quote_text
from eigenhouse.warehouse.basics.selection import Names, choose
from eigenhouse.warehouse.querying.catalog import Catalog
from eigenhouse.warehouse.querying.readable import readable
from eigenhouse.warehouse.storage.store import Location


@contextmanager
def exporting(
    warehouse: Location, tables: Sequence[str], given: Mapping[str, Names], *, single: Sequence[str]
) -> Iterator[tuple[DuckDBPyConnection, str]]:
    """Yield a connection with these built-ins, and a SQL condition for the `chosen_names` of the first.

    It shows only the jobs whose files match their checksums.
    """
    source = readable(warehouse)
    catalog = Catalog(source, verify=True, public=True, views={})
    with catalog.connection as connection:
        try:
            catalog.define(tables)
            catalog.warn()
            yield connection, _condition(chosen_names(connection, tables[0], given, single=single))
        except IOException as error:  # DuckDB checks each block of an exported file as it reads it
            raise EigenhouseError(f"Cannot read {source.path}: {error}") from error


def chosen_names(
    connection: DuckDBPyConnection, table: str, given: Mapping[str, Names], *, single: Sequence[str] = ()
) -> dict[str, list[str]]:
    """Return the names of each column that is narrowed, checked in turn against the rows of `table`.

    A column in `single` must come down to one value, because the format has no place for it.
    """
    chosen: dict[str, list[str]] = {}
    for column, patterns in given.items():
        rows = connection.sql(f"select distinct {column} from {table} where {_condition(chosen)}").fetchall()
        if not rows:
            raise EigenhouseError(f"There are no rows in {table} to export. Ingest something first.")
        stored = [name for (name,) in rows if name is not None]
        if names := choose(patterns, stored, f"No {column} {{}} has rows in {table}."):
            chosen[column] = names
        if column in single and len(names or stored) > 1:
            found = f"{len(names)} were chosen. Pass one" if names else f"{len(stored)} are stored. Pass"
            raise EigenhouseError(
                f"This format holds one {column}, and {found} --{column}. {suggest('', names or stored)}"
            )
    return chosen


def _condition(chosen: Mapping[str, Sequence[str]]) -> str:
    tests = (f"{column} in ({', '.join(map(quote_text, names))})" for column, names in chosen.items())
    return " and ".join(tests) or "true"
