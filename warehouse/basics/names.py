"""Users' names: which are allowed, and how they enter SQL."""

import re
from collections.abc import Sequence

from eigenhouse.warehouse.basics.errors import EigenhouseError

_MAX_NAME_LENGTH = 500
_MOST_NAMED = 5


def check_name(name: object, what: str) -> None:
    """Refuse a name that could not be typed again or stored as UTF-8. Anything else is welcome."""
    if not isinstance(name, str) or not name.strip():
        raise EigenhouseError(f"The {what} name {name!r} is empty or not text. Give it a name.")
    if len(name) > _MAX_NAME_LENGTH or re.search("[\x00-\x1f\x7f\ud800-\udfff]", name):
        raise EigenhouseError(
            f"The {what} name {name[:60]!r} has a control character or over {_MAX_NAME_LENGTH} "
            "characters. Choose another."
        )


def some_names(names: Sequence[str]) -> str:
    """Return the first few names, for a message."""
    more = f" and {len(names) - _MOST_NAMED} more" if len(names) > _MOST_NAMED else ""
    return ", ".join(names[:_MOST_NAMED]) + more


def some_lines(items: Sequence[object], most: int) -> str:
    """Return the first few items as a list for a message, each on a new line."""
    more = [f"and {len(items) - most} more"] if len(items) > most else []
    return "".join(f"\n  {item}" for item in [*items[:most], *more])


def quote_text(text: str) -> str:
    """Return `text` as a SQL string literal."""
    return "'" + text.replace("'", "''") + "'"


def quote_name(name: str) -> str:
    """Return `name` as a SQL identifier."""
    return '"' + name.replace('"', '""') + '"'
