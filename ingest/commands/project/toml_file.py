"""Reading TOML as editors save it, with messages that show the line."""

import re
import tomllib
from pathlib import Path
from typing import Any

from eigenhouse.warehouse.errors import EigenhouseError
from eigenhouse.warehouse.text import decode

MAX_FILE_BYTES = 2**20
MAX_KEY_PARTS = 32  # tomllib takes time and memory by the square of a dotted key's parts
_KEY_PART = r"""[\w-]++|"(?:[^"\\\n]|\\.)*+"|'[^'\n]*+'"""
_LONG_KEY = re.compile(rf"(?:\.[ \t]*+(?:{_KEY_PART})[ \t]*+){{{MAX_KEY_PARTS}}}")


def read_toml(file: Path) -> dict[str, Any]:
    """Return a file's top table."""
    if file.stat().st_size > MAX_FILE_BYTES:
        raise EigenhouseError(f"{file} is over {MAX_FILE_BYTES >> 20} MB. Is it the project file?")
    text = re.sub("\r+\n?", "\n", decode(file.read_bytes(), file))
    lines = text.split("\n")
    if _LONG_KEY.search(text):
        raise EigenhouseError(
            f"{file} has a key of over {MAX_KEY_PARTS} parts. A project needs three at most."
        )
    try:
        return tomllib.loads(text)
    except RecursionError as error:
        raise EigenhouseError(f"{file} nests too deeply. A project needs four levels at most.") from error
    except ValueError as error:
        found = re.search(r"at line (\d+)", str(error))
        line = lines[int(found[1]) - 1].strip()[:200] if found else ""
        raise EigenhouseError(f"{file} is not valid TOML: {error}. {_remedy(line)}") from error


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
