"""Where to find an analyzer."""

import functools
import importlib
import inspect
import os
import pkgutil
import sys
from importlib.metadata import EntryPoints, entry_points
from typing import Any, ClassVar, TypeVar

from eigenhouse.ingest import analyzers
from eigenhouse.ingest.analyzers.interface import Analyzer
from eigenhouse.warehouse.basics.errors import EigenhouseError, suggest

DEFAULT_ANALYZERS = ("position_pca", "effective_dimensionality")
# Users may not take these names. Any other built-in analyzer gives way to a user's analyzer of the same name,
# so that adding a built-in one never breaks somebody's plugin.
RESERVED = (*DEFAULT_ANALYZERS, "circuits", "whole_layers")
_AnalyzerClass = TypeVar("_AnalyzerClass", bound=type[Any])


class AnalyzerRegistry:
    """Analyzers by name: the built-in ones, those of the `eigenhouse.analyzers` entry point, and yours."""

    _classes: ClassVar[dict[str, type[Analyzer]]] = {}  # users' own

    @classmethod
    def register(cls, analyzer: _AnalyzerClass) -> _AnalyzerClass:
        """Add an analyzer class. Works as a decorator."""
        check_analyzer(analyzer)
        holder = cls._classes.get(analyzer.name, analyzer)
        # A class may replace itself, as when a notebook cell runs again.
        if (holder.__module__, holder.__qualname__) != (analyzer.__module__, analyzer.__qualname__):
            raise EigenhouseError(
                f"The analyzer name {analyzer.name!r} belongs to {holder.__module__}. Choose another."
            )
        cls._classes[analyzer.name] = analyzer
        return analyzer

    @classmethod
    def get(cls, name: str) -> Analyzer:
        """Return an instance of the analyzer called `name`."""
        # Only the plugin that was asked for is imported, so a broken one cannot stop other work.
        for entry in () if name in RESERVED or name in cls._classes else _plugins().select(name=name):
            try:
                plugin = entry.load()
            except Exception as error:
                raise EigenhouseError(
                    f"Cannot load the analyzer {name!r} from {entry.value}: {error}. Reinstall its package."
                ) from error
            cls.register(plugin)
        if name not in (known := loaded()):
            raise EigenhouseError(f"There is no analyzer {name!r}. {suggest(name, cls.names())}")
        return known[name]()

    @classmethod
    def names(cls) -> list[str]:
        """Return every analyzer's name."""
        return sorted({*loaded(), *_plugins().names})


def check_analyzer(kind: type[Any]) -> None:
    """Refuse a user's class that is not a whole analyzer, or that has a reserved name."""
    members = ("name", "needs", "tables", "observe" if hasattr(kind, "observe") else "analyze")
    if missing := [member for member in members if not hasattr(kind, member)]:
        raise EigenhouseError(f"{kind.__name__} is not an analyzer. Give it {', '.join(missing)}.")
    if kind.needs not in ("weights", "activations"):
        raise EigenhouseError(f"{kind.__name__}.needs must be 'weights' or 'activations'.")
    if kind.name in RESERVED and built_ins()[kind.name] is not kind:
        raise EigenhouseError(f"The analyzer name {kind.name!r} belongs to eigenhouse. Choose another.")


def loaded() -> dict[str, type[Analyzer]]:
    """Return the analyzers that are known without importing any plugin."""
    return built_ins() | AnalyzerRegistry._classes


@functools.cache
def built_ins() -> dict[str, type[Analyzer]]:
    """Return the classes in this package's modules that have a `needs`."""
    found = pkgutil.iter_modules(analyzers.__path__, f"{analyzers.__name__}.")
    modules = [importlib.import_module(module.name) for module in found]
    members: list[Any] = [
        kind for module in modules for _, kind in inspect.getmembers(module, inspect.isclass)
    ]
    return {kind.name: kind for kind in members if hasattr(kind, "needs")}


def _plugins() -> EntryPoints:
    # Reading every package's entry points is slow. Installing one changes the date of a folder on the path.
    return _plugins_in(tuple((at, os.path.getmtime(at)) for at in sys.path if os.path.exists(at)))


@functools.lru_cache(maxsize=1)
def _plugins_in(_folders: object) -> EntryPoints:
    return entry_points(group="eigenhouse.analyzers")
