"""Which columns of wide metadata tables a report draws. A tracker's export may have thousands."""

import re
from collections.abc import Sequence
from dataclasses import replace

from eigenhouse.reports.reading.reader import Reader
from eigenhouse.warehouse.basics.names import quote_name
from eigenhouse.warehouse.basics.selection import choose
from eigenhouse.warehouse.querying.metadata_views import is_measured, metadata_tables
from eigenhouse.warehouse.tables.schema import Table

_MOST_COLUMNS = 50  # of one table
_MOST_ROWS_HELD = 50_000
_SCORES = {"accuracy": r"accuracy|(?<![a-z])acc(?![a-z])", "loss": r"(?<!g)loss"}
_NO_SCORE = r"scal(e|ing)|weight(?!ed)|coef|factor|lambda|grad"  # as in `loss_scale` and `grad_acc`


def score_kind(name: str) -> str | None:
    """Return whether a column's name says that it is an `accuracy` or a `loss`."""
    column = name.partition(" (")[0].lower()
    kinds = (kind for kind, pattern in _SCORES.items() if re.search(pattern, column))
    return None if re.search(_NO_SCORE, column) else next(kinds, None)


def with_few_columns(whole: Reader, asked: Sequence[str]) -> tuple[Reader, str]:
    """Return a reader that sees the `asked` columns of each table, or else some, and words on the rest."""
    tables = metadata_tables(whole.snapshot.manifests)
    stored = {table: [c.name for c in table.columns if is_measured(c)] for table in tables}
    chosen = choose(asked, {n for names in stored.values() for n in names}, "No metadata has a column {}.")
    narrow, held, notes = {}, {}, []
    for table, names in stored.items():
        kept = set(chosen) & set(names) or set(names)
        if kept.isdisjoint(chosen) and len(names) > _MOST_COLUMNS:
            kept = set(sorted(_varying(whole, table, names), key=lambda n: not score_kind(n))[:_MOST_COLUMNS])
            notes.append(f"{len(kept)} of the {len(names):,} columns of {table.name}")
        columns = tuple(c for c in table.columns if c.name in kept or not is_measured(c))
        narrow[table] = replace(table, columns=columns)
        if len(names) > _MOST_COLUMNS:  # every query would read the footer of its file again
            listed = ", ".join(quote_name(column.name) for column in columns)
            rows = whole.table(
                f"select {listed} from main.{quote_name(table.name)} limit {_MOST_ROWS_HELD + 1}"
            )
            if len(rows) <= _MOST_ROWS_HELD:
                held[table.name] = rows
    manifests = [
        replace(job, custom_tables=tuple(narrow.get(table, table) for table in job.custom_tables))
        if job.key.model is None
        else job
        for job in whole.snapshot.manifests
    ]
    note = (
        f"The charts offer {' and '.join(notes)}: the first that vary, with losses and accuracies ahead of "
        "the rest. Choose others with `--column`."
    )
    snapshot = replace(whole.snapshot, manifests=manifests)
    return replace(whole, snapshot=snapshot, held=whole.held | held), note if notes else ""


def _varying(whole: Reader, table: Table, names: Sequence[str]) -> list[str]:
    (row,) = whole.rows(f"select min(columns(*)) < max(columns(*)) from main.{quote_name(table.name)}")
    varies = dict(zip((column.name for column in table.columns), row.values(), strict=True))
    return [name for name in names if varies[name]]
