"""Views and macros, one to a file. Nothing here is public in Python: query them by name.

A file defines the view or macro that it is named after. Its leading comment is the description, and ends
with a line such as `-- Grain: model, checkpoint`. Files in `internal/` are steps that are not public,
and define `internal.NAME`, but for the three that assemble `checkpoints`, `probes` and `jobs`.
"""

import functools
from pathlib import Path
from typing import NamedTuple

__all__: list[str] = []


class Definition(NamedTuple):
    """One SQL file."""

    name: str
    kind: str  # "views", "macros" or "internal"
    text: str

    @property
    def _comments(self) -> list[str]:
        header = self.text[: self.text.index("\ncreate ")]
        return [line.removeprefix("--").strip() for line in header.splitlines()]

    @property
    def description(self) -> str:
        return " ".join(line for line in self._comments if not line.startswith("Grain:"))

    @property
    def grain(self) -> tuple[str, ...]:
        lines = [line.removeprefix("Grain:") for line in self._comments if line.startswith("Grain:")]
        return tuple(column.strip() for line in lines for column in line.split(","))


@functools.cache
def definitions() -> dict[str, Definition]:
    """Return every view and macro by name."""
    found = {}
    for path in sorted(Path(__file__).parent.glob("*/*.sql")):
        text = path.read_text(encoding="utf-8")
        name = f"internal.{path.stem}" if f"create view internal.{path.stem} " in text else path.stem
        found[name] = Definition(name, path.parent.name, text)
    return found
