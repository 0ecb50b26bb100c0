"""Reading TOML into tables whose keys and types are checked, with messages that say where."""

from __future__ import annotations

import json
import os
import re
import tomllib
from collections.abc import Callable, Container, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from eigenhouse.warehouse.errors import EigenhouseError, suggest
from eigenhouse.warehouse.text import decode

MAX_FILE_BYTES = 2**20
MAX_KEY_PARTS = 32  # tomllib takes time and memory by the square of a dotted key's parts
_KEY_PART = r"""[\w-]++|"(?:[^"\\\n]|\\.)*+"|'[^'\n]*+'"""
_LONG_KEY = re.compile(rf"(?:\.[ \t]*+(?:{_KEY_PART})[ \t]*+){{{MAX_KEY_PARTS}}}")


class Kind(NamedTuple):
    """What a key may hold."""

    description: str
    accepts: Callable[[Any], bool]


def _one_or_many(*types: type) -> Callable[[Any], bool]:
    return lambda value: all(type(item) in types for item in as_list(value))


def _is_text(value: Any) -> bool:
    return isinstance(value, str) and bool(value.strip()) and not re.search("[\x00-\x1f]", value)


def _is_selection(value: Any) -> bool:
    # Ranges are spelled out for every entry, so a vast one would fill the memory.
    parts = as_list(value)
    return len(parts) <= 1000 and all(
        (type(part) is int and part < 1000) or (type(part) is str and not re.search(r"\d{4}", part))
        for part in parts
    )


TEXT = Kind("one line of text, in quotes", _is_text)
PROSE = Kind("text in quotes", lambda value: isinstance(value, str))
TEXTS = Kind('text in quotes, or a list such as ["a", "b"]', lambda value: all(map(_is_text, as_list(value))))
COUNT = Kind("a whole number, without quotes", lambda value: type(value) is int)
COUNTS = Kind("a whole number, or a list such as [2048, 8192]", _one_or_many(int))
SWITCH = Kind("true or false, without quotes", lambda value: isinstance(value, bool))
SELECTION = Kind('numbers under 1000: a list such as [0, 2], or ranges such as "0,2,4-7"', _is_selection)
SECTIONS = Kind("a table of named tables, as in [KEY.NAME]", lambda value: isinstance(value, dict))
ENTRIES = Kind("a list of sources in quotes, or of tables as in [[KEY]]", _one_or_many(str, dict))


def as_list(value: Any) -> list[Any]:
    """Return a list as it is, and anything else as a list of one."""
    return value if isinstance(value, list) else [value]


@dataclass(frozen=True)
class Section:
    """One table of a project file."""

    file: Path
    place: str  # such as `families.small.sweeps[2]`; empty at the top
    values: Mapping[str, Any]

    def checked(self, kinds: Mapping[str, Kind], hints: Mapping[str, str]) -> Section:
        """Refuse a key that is not in `kinds`, or holds something else. `hints` say where others belong."""
        for key, value in self.values.items():
            if key not in kinds:
                raise self.error(
                    f"There is no key {key[:60]!r}. {hints.get(key) or suggest(key[:60], kinds)}"
                )
            if not kinds[key].accepts(value):
                wanted = kinds[key].description.replace("KEY", self._below(key))
                shown = _shown(value)
                escaped = " A path with backslashes needs single quotes." if "\\" in shown else ""
                raise self.error(f"{key} is {shown}. Give {wanted}.{escaped}")
        return self

    def sections(self, key: str) -> Iterator[tuple[str, Section]]:
        """Yield the tables `[key.NAME]` with their names."""
        for name, values in self.values.get(key, {}).items():
            if not isinstance(values, dict):
                raise self.error(f"{key}.{name} is {_shown(values)}. Put it under a heading [{key}.NAME].")
            # TOML reads the dot in `llama-3.2` as a table `2` inside `llama-3`.
            for inner in values:
                if inner[:1].isdigit() and isinstance(values[inner], dict):
                    raise self.error(f'A name with a dot needs quotes: [{key}."{name}.{inner}"].')
            yield name, Section(self.file, f"{self._below(key)}.{name}", values)

    def entries(self, key: str, main: str) -> Iterator[Section]:
        """Yield the tables in a list. An item that is only text stands for a table with that `main` key."""
        for number, item in enumerate(as_list(self.values.get(key, [])), start=1):
            values = item if isinstance(item, dict) else {main: item}
            yield Section(self.file, f"{self._below(key)}, entry {number}", values)

    def path(self, key: str) -> Path:
        """Return the absolute path under `key`. It is relative to the file, with either kind of slash."""
        if key not in self.values:
            raise self.error(f'The key {key!r} is missing. Add it, as in {key} = "...".')
        written = os.path.expanduser(self.values[key])
        path = self.file.parent / written
        if "\\" in written and not os.path.exists(path):
            path = self.file.parent / written.replace("\\", "/")
        return Path(os.path.abspath(path))

    def only(self, keys: Container[str]) -> dict[str, Any]:
        """Return the values of those keys that are given."""
        return {key: value for key, value in self.values.items() if key in keys}

    def error(self, message: str) -> EigenhouseError:
        """Return an error that names the file and this table."""
        return EigenhouseError(f"{self.file}{f', in {self.place}' if self.place else ''}: {message}")

    @contextmanager
    def locating_errors(self) -> Iterator[None]:
        """Add the file and table to the block's errors."""
        try:
            yield
        except EigenhouseError as error:
            raise self.error(str(error)) from error

    def _below(self, key: str) -> str:
        return f"{self.place}.{key}" if self.place else key


def read_toml(file: Path) -> Section:
    """Return a file's top table."""
    text = _read_text(file)
    lines = text.split("\n")
    if _LONG_KEY.search(text):
        raise EigenhouseError(
            f"{file} has a key of over {MAX_KEY_PARTS} parts. A project needs three at most."
        )
    try:
        return Section(file, "", tomllib.loads(text))
    except RecursionError as error:
        raise EigenhouseError(f"{file} nests too deeply. A project needs four levels at most.") from error
    except ValueError as error:
        found = re.search(r"at line (\d+)", str(error))
        line = lines[int(found[1]) - 1].strip()[:200] if found else ""
        raise EigenhouseError(f"{file} is not valid TOML: {error}. {_remedy(line)}") from error


def _read_text(file: Path) -> str:
    with file.open("rb") as stream:
        content = stream.read(MAX_FILE_BYTES + 1)
    if len(content) > MAX_FILE_BYTES:
        raise EigenhouseError(f"{file} is over {MAX_FILE_BYTES >> 20} MB. Is it the project file?")
    return re.sub("\r+\n?", "\n", decode(content, file))


def _remedy(line: str) -> str:
    if re.search("[“”‘’]", line):  # noqa: RUF001
        remedy = "Use straight quotes in"
    elif "\N{NO-BREAK SPACE}" in line:
        remedy = "Replace the non-breaking space in"
    elif "\\" in line:
        remedy = "Put a path with backslashes in single quotes, in"
    else:
        remedy = "Correct"
    return f"{remedy} this line:\n  {line}" if line else "Look for a quote or bracket that is never closed."


def _shown(value: Any) -> str:
    try:
        shown = json.dumps(value, default=str, ensure_ascii=False)
    except (RecursionError, ValueError):
        return "too large"
    return shown if len(shown) <= 60 else f"{shown[:60]}..."
