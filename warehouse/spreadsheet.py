"""Keeping text from running as a formula when a CSV file is opened in a spreadsheet."""

import re

# Apostrophes already in front count too, so that `restore` undoes `inert` for every text.
_FORMULA = re.compile(r"'*(?:\s*[=+\-@]|[\t\r])")


def inert(text: str) -> str:
    """Return `text`, behind an apostrophe if a spreadsheet would evaluate it."""
    return f"'{text}" if _FORMULA.match(text) else text


def restore(cell: str) -> str:
    """Undo `inert`."""
    return cell[1:] if cell.startswith("'") and _FORMULA.match(cell) else cell
