"""A chart's SQL, in two forms: as the reader sees it, and as the build runs it for every choice at once."""

import re
import textwrap
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import pyarrow as pa

from eigenhouse.reports.layout.controls import State, Value, When
from eigenhouse.warehouse.basics.names import quote_text

# Encloses a control's name in SQL. No stored name can hold a control character.
SLOT = "\x1f"
FINITE = "if(isfinite(value), value, null) as value"
_QUOTED = re.compile(r"""'[^']*'|"[^"]*\"""")


def literal(value: Value | Iterable[Value] | None) -> str:
    """Return a value, or the inside of an `in (...)` list, as SQL."""
    if isinstance(value, str):
        return quote_text(value)
    if isinstance(value, int):
        return str(value)
    return ", ".join(map(literal, value or ())) or "null"


def equal(**values: Value) -> list[str]:
    """Return the condition that each column has its value."""
    return [f"{column} = {literal(value)}" for column, value in values.items()]


def one_of(column: str, values: Iterable[Value]) -> str:
    return f"{column} in ({literal(values)})"


def among(columns: str, rows: Iterable[Iterable[Value]]) -> str:
    """Return the condition that the columns together have one of the listed rows of values."""
    listed = ",\n".join(f"        ({literal(row)})" for row in rows)
    return f"({columns}) in (\n{listed}\n    )"


class Match(NamedTuple):
    """Keeps the rows whose `column` has the value of a control, or one of its values if it has `many`."""

    column: str
    control: str
    or_null: bool = False  # also rows that the column does not apply to, such as an embedding's layer
    many: bool = False

    def __str__(self) -> str:
        value = f"{SLOT}{self.control}{SLOT}"
        test = f"{self.column} in ({value})" if self.many else f"{self.column} = {value}"
        return f"({test} or {self.column} is null)" if self.or_null else test


@dataclass(frozen=True)
class Query:
    """Rows for a chart's dataset `name`, used while `when` holds."""

    shown: str  # with slots
    stored: str  # without the matches, which the browser applies
    name: str = "rows"
    when: When = field(default_factory=dict)
    matches: Sequence[Match] = ()
    split: Sequence[str] = ()  # matched columns that divide the rows into parts to load on demand
    lists: Sequence[str] = ()  # columns that are stored as lists, and shown a row per element
    result: pa.Table | None = None  # of `stored`, where it has been run already

    def sql(self, state: State) -> str:
        """Return the SQL for the given values of the controls."""
        pieces = self.shown.split(SLOT)
        return "".join(
            literal(state.get(piece)) if index % 2 else piece for index, piece in enumerate(pieces)
        )


def select(
    columns: str,
    source: str,
    where: Sequence[str],
    order: str,
    *,
    name: str = "rows",
    when: When | None = None,
    matches: Sequence[Match | str] = (),
    split: Sequence[str] = (),
    lists: Mapping[str, str] | None = None,
    group_by: str = "",
    store_only: Sequence[str] = (),
) -> Query:
    """Return a query. `lists` maps names to list expressions; `store_only` limits what the report holds.

    A plain name in `matches` is that of a column and of its control.
    """
    lists = lists or {}
    matched = [Match(one, one) if isinstance(one, str) else one for one in matches]

    def statement(form: str, conditions: Sequence[str], keys: Sequence[str]) -> str:
        selected = [_wrapped(columns), *(f"{form.format(lists[alias])} as {alias}" for alias in lists)]
        clauses = {
            "select": ",\n    ".join(selected),
            "from": source,
            "where": "\n    and ".join([*where, *conditions]),
            "group by": group_by,
            "order by": ", ".join(keys),
        }
        return "\n".join(f"{keyword} {body}" for keyword, body in clauses.items() if body)

    shown = statement("unnest({})", [str(match) for match in matched], [order])
    # The matched columns break ties, so that the same rows give the same file.
    of_rows = [key for key in order.split(", ") if key not in lists]
    keys = [*split, *of_rows, *(m.column for m in matched if m.column not in split)]
    stored = statement("{}", store_only, keys)
    return Query(shown, stored, name, when or {}, matched, split, list(lists))


def _wrapped(columns: str) -> str:
    """Break long lines at spaces, but never inside quotes. Columns that have their own lines keep them."""
    if "\n" in columns:
        return columns
    unbroken = _QUOTED.sub(lambda quoted: quoted[0].replace(" ", "\0"), columns)
    lines = textwrap.wrap(unbroken, 72, break_long_words=False, break_on_hyphens=False)
    return "\n    ".join(lines).replace("\0", " ")
