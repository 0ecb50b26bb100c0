"""What an analyzer is, and where to find one."""

from __future__ import annotations

import importlib
import inspect
import pkgutil
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from importlib.metadata import entry_points
from typing import TYPE_CHECKING, Any, ClassVar, Protocol, TypeVar

from eigenhouse.ingest import analyzers
from eigenhouse.warehouse.errors import EigenhouseError, suggest

if TYPE_CHECKING:
    import pyarrow as pa

    from eigenhouse.ingest.analyzers.subject import Subject
    from eigenhouse.ingest.options import Options
    from eigenhouse.warehouse.jobs import CheckpointFacts, Finding, ProbeFacts
    from eigenhouse.warehouse.schema import Table

DEFAULT_ANALYZERS = ("position_pca", "effective_dimensionality")
ENTRY_POINT_GROUP = "eigenhouse.analyzers"


@dataclass(frozen=True, eq=False)
class Result:
    """One job's rows by table name, without the `model`, `checkpoint` and `probe` columns."""

    rows: Mapping[str, pa.Table]
    findings: Sequence[Finding] = ()
    probe_facts: ProbeFacts | None = None
    probe_suffix: str = ""  # names a second probe from the same pass, such as "-pre-rope"
    checkpoint_facts: CheckpointFacts | None = None  # what running the model showed and its files did not


class Analyzer(Protocol):
    """Turns one checkpoint into rows. Import heavy libraries inside `analyze`, so a skipped job is free."""

    name: str
    needs: str  # "weights" or "activations"
    tables: tuple[Table, ...]

    def settings(self, options: Options) -> Mapping[str, Any]:
        """Return, as JSON values, the options that change the rows. Include a `version` of the method."""

    def analyze(self, subject: Subject) -> Sequence[Result]:
        """Return one result, and one more for each further probe."""

    def get_summary_keys(self) -> list[str]:
        """Return the keys of `compute_summary`."""

    def compute_summary(self, result: Result) -> dict[str, Any]:
        """Return a result's headline figures, for use without a warehouse."""


_AnalyzerClass = TypeVar("_AnalyzerClass", bound=type[Analyzer])
_MEMBERS = ("name", "needs", "tables", "settings", "analyze", "get_summary_keys", "compute_summary")


class AnalyzerRegistry:
    """Analyzers by name: the built-in ones, those of the `eigenhouse.analyzers` entry point, and yours."""

    _classes: ClassVar[dict[str, type[Analyzer]]] = {}
    _discovered: ClassVar[bool] = False

    @classmethod
    def register(cls, analyzer: _AnalyzerClass) -> _AnalyzerClass:
        """Add an analyzer class. Works as a decorator."""
        if missing := [member for member in _MEMBERS if not hasattr(analyzer, member)]:
            raise EigenhouseError(f"{analyzer.__name__} is not an analyzer. Give it {', '.join(missing)}.")
        if analyzer.needs not in ("weights", "activations"):
            raise EigenhouseError(f"{analyzer.__name__}.needs must be 'weights' or 'activations'.")
        cls._discover()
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
        cls._discover()
        if name not in cls._classes:
            cls._load_plugin(name)
        if name not in cls._classes:
            raise EigenhouseError(f"There is no analyzer {name!r}. {suggest(name, cls.names())}")
        return cls._classes[name]()

    @classmethod
    def names(cls) -> list[str]:
        """Return every analyzer's name."""
        cls._discover()
        return sorted({*cls._classes, *entry_points(group=ENTRY_POINT_GROUP).names})

    @classmethod
    def _discover(cls) -> None:
        if cls._discovered:
            return
        for found in pkgutil.iter_modules(analyzers.__path__, f"{analyzers.__name__}."):
            module = importlib.import_module(found.name)
            members: list[tuple[str, Any]] = inspect.getmembers(module, inspect.isclass)
            for _, member in members:
                if member.__module__ == found.name and hasattr(member, "needs"):
                    cls._classes[member.name] = member
        cls._discovered = True

    @classmethod
    def _load_plugin(cls, name: str) -> None:
        # Only the plugin that was asked for is imported, so a broken one cannot stop other work.
        for entry in entry_points(group=ENTRY_POINT_GROUP, name=name):
            try:
                analyzer = entry.load()
            except Exception as error:
                raise EigenhouseError(
                    f"Cannot load the analyzer {name!r} from {entry.value}: {error}. Reinstall its package."
                ) from error
            cls.register(analyzer)
