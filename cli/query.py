"""`eigenhouse sql`, `tables` and `ls`."""

import sys
from pathlib import Path
from typing import Annotated

from typer import Argument, Option, Typer

import eigenhouse.warehouse as api
from eigenhouse.cli import flags
from eigenhouse.cli.grid import print_grid, size

commands = Typer()


@commands.command()
def sql(
    query: Annotated[str | None, Argument(help="DuckDB SQL, such as 'from position_by_depth'.")] = None,
    warehouse: flags.Warehouse = None,
    file: Annotated[Path | None, Option(help="Read the SQL from this file.")] = None,
    format: Annotated[
        str | None, Option(help="table, csv, json or parquet. Default: the ending of --out, or table.")
    ] = None,
    out: Annotated[Path | None, Option(help="Write to this file.")] = None,
) -> None:
    """Run a query."""
    if file is not None and query is None:
        from eigenhouse.warehouse.project_files import read_sql_text

        query = read_sql_text(file)
    elif file is not None or query is None:
        raise api.EigenhouseError("Give a query or --file, and not both.")
    api.run_sql(query, warehouse=warehouse, format=format, out=out)


@commands.command()
def tables(
    name: Annotated[str | None, Argument(help="Show the columns of this table or view.")] = None,
    warehouse: flags.Warehouse = None,
) -> None:
    """Describe the tables, views and macros."""
    relations = api.describe(name, warehouse=warehouse)
    if name is None:
        print_grid(["name", "kind", "description"], (relation[:3] for relation in relations))
        return
    (relation,) = relations
    print(f"{relation.name} ({relation.kind}): {relation.description}")
    if relation.grain:
        print(f"One row per {', '.join(relation.grain)}.")
    if relation.columns:
        print()
        print_grid(["column", "type", "description"], relation.columns)


@commands.command()
def ls(
    model: Annotated[str | None, Argument(help="List this model's checkpoints.")] = None,
    warehouse: flags.Warehouse = None,
) -> None:
    """List the stored models and metadata tables."""
    rows = api.list_stored(model, warehouse=warehouse)
    if not rows:
        print(
            "Nothing is stored. Try `eigenhouse demo`, or `eigenhouse ingest model SOURCE`.", file=sys.stderr
        )
        return
    for row in rows:
        row["size"] = size(row.pop("n_bytes"))
    print_grid(list(rows[0]), (list(row.values()) for row in rows))
