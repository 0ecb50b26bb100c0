"""`eigenhouse sql`, `shell`, `tables` and `ls`."""

import re
import sys
from pathlib import Path
from typing import Annotated

from typer import Argument, Exit, Option, Typer

import eigenhouse.warehouse as api
from eigenhouse.cli.flags import Readable, Trust
from eigenhouse.cli.grid import print_grid, size

commands = Typer()


@commands.command()
def sql(
    query: Annotated[
        str | None, Argument(help="DuckDB SQL, such as 'from position_by_depth'. Default: standard input.")
    ] = None,
    warehouse: Readable = None,
    file: Annotated[Path | None, Option(help="Read the SQL from this file.")] = None,
    format: Annotated[
        str | None,
        Option(
            help="table, markdown, latex, csv, json or parquet. Default: by the ending of --out, or table."
        ),
    ] = None,
    out: Annotated[Path | None, Option(help="Write to this file.")] = None,
    digits: Annotated[int, Option(help="Significant digits in a table, Markdown or LaTeX.")] = 4,
    trust: Trust = False,
) -> None:
    """Run a query."""
    if file is not None and query is not None:
        raise api.EigenhouseError("Give a query or --file, and not both.")
    if query is None or query == "-":
        query = _read_query(file)
    api.run_sql(query, warehouse=warehouse, format=format, out=out, digits=digits, trust=trust)


def _read_query(file: Path | None) -> str:
    from eigenhouse.warehouse.querying.project_files import read_sql_stream, read_sql_text

    if file is not None and file != Path("-"):
        return read_sql_text(file)
    if (
        sys.stdin
        and not sys.stdin.isatty()
        and (text := read_sql_stream(sys.stdin.buffer, Path("The input")))
    ):
        return text
    raise api.EigenhouseError(
        "Give a query or --file, or pipe a query in. To type queries, use `eigenhouse shell`."
    )


@commands.command()
def shell(warehouse: Readable = None, trust: Trust = False) -> None:
    """Open DuckDB's command line, with every table, view and macro."""
    raise Exit(api.open_shell(warehouse=warehouse, trust=trust))


@commands.command()
def tables(
    name: Annotated[str | None, Argument(help="Show the columns of this table or view.")] = None,
    warehouse: Readable = None,
    trust: Trust = False,
) -> None:
    """List the tables, views and macros by the question that they answer, or describe one."""
    relations = api.describe(name, warehouse=warehouse, trust=trust)
    if name is None:
        _print_by_question({relation.name: relation for relation in relations})
        return
    (relation,) = relations
    print(f"{relation.name} ({relation.kind}): {relation.description}")
    if relation.grain:
        print(f"One row per {', '.join(relation.grain)}.")
    if relation.columns:
        print()
        print_grid(["column", "type", "description"], relation.columns)


def _print_by_question(relations: dict[str, "api.Relation"]) -> None:
    from eigenhouse.warehouse.querying.questions import by_question

    for question, names in by_question(relations).items():
        print(question)
        # The first sentence says what it is for, and `tables NAME` gives the rest.
        gists = (re.split(r"(?<=[.?]) ", relations[name].description)[0] for name in names)
        rows = ((f"  {n:<28}", f"{relations[n].kind:<5}", gist) for n, gist in zip(names, gists, strict=True))
        print_grid([], rows)
        print()


@commands.command()
def ls(
    model: Annotated[str | None, Argument(help="List this model's checkpoints.")] = None,
    warehouse: Readable = None,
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
