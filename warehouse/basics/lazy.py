"""Public names that import their module on first use, so that a query never waits for torch."""

import ast
import importlib
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any


def imported_for_typing(package: str, file: str) -> dict[str, str]:
    """Return each name that a package's `if TYPE_CHECKING` block imports, with its module in the package."""
    (block,) = (node for node in ast.parse(Path(file).read_bytes()).body if isinstance(node, ast.If))
    lines = (node for node in block.body if isinstance(node, ast.ImportFrom))
    return {one.name: str(line.module).removeprefix(f"{package}.") for line in lines for one in line.names}


def lazy_attributes(package: str, modules: Mapping[str, str]) -> Callable[[str], Any]:
    """Return a module `__getattr__` for `modules`, which maps each public name to its private module."""

    def find(name: str) -> Any:
        if name not in modules:
            raise AttributeError(f"module {package!r} has no attribute {name!r}")
        return getattr(importlib.import_module(f"{package}.{modules[name]}"), name)

    return find
