"""What an analyzer is. Its modules import all that they need to be one from here."""

from collections.abc import Mapping, Sequence
from typing import Any, Protocol

from eigenhouse.ingest.analyzers.settings import Options, settings_of
from eigenhouse.ingest.analyzers.subject import Subject
from eigenhouse.ingest.basics.options import ModelOptions
from eigenhouse.ingest.basics.result import NOT_APPLICABLE, Result, left_out
from eigenhouse.ingest.basics.settings import declared, flag_of, recorded
from eigenhouse.ingest.models.running.observer import Observer
from eigenhouse.warehouse.tables.schema import Table

__all__ = ["NOT_APPLICABLE", "Analyzer", "Observer", "Options", "Result", "Subject", "left_out"]


class Analyzer(Protocol):
    """Turns one checkpoint into rows. Import heavy libraries inside its methods, so a skipped job is free.

    It needs the three attributes, and either `analyze` or `observe(subject)`, which returns an `Observer`
    of the pass that activation analyzers share. It may declare `Settings`, a pydantic model of its own
    options, and a `version` of its method. The other methods are optional.
    """

    name: str
    needs: str  # "weights" or "activations"
    tables: tuple[Table, ...]

    def settings(self, options: Options) -> Mapping[str, Any]:
        """Return, as JSON values, what changes the rows. By default that follows from the declarations."""
        own = settings_of(self, options)
        return {
            "version": getattr(self, "version", 1),
            **shared_settings(self, options),
            **({} if own is None else recorded(own, declared(type(own)))),
        }

    def analyze(self, subject: Subject) -> Sequence[Result]:
        """Return one result, and one more for each further probe. By default, observe a pass of its own."""
        return subject._observed([self])[0]

    def get_summary_keys(self) -> list[str]:
        """Return the keys of `compute_summary`."""
        return []

    def compute_summary(self, result: Result) -> dict[str, Any]:
        """Return a result's headline figures, for use without a warehouse."""
        return {}


def shares_the_pass(analyzer: Analyzer) -> bool:
    """Return whether an analyzer joins the shared pass: it has `observe`, and no `analyze` of its own."""
    analyze = getattr(type(analyzer), "analyze", Analyzer.analyze)
    return hasattr(analyzer, "observe") and analyze is Analyzer.analyze


def job_settings(analyzer: Analyzer, options: Options) -> dict[str, Any]:
    """Return all that changes an analyzer's rows, apart from the checkpoint and the probe."""
    given = (
        analyzer.settings(options) if hasattr(analyzer, "settings") else Analyzer.settings(analyzer, options)
    )
    # The code of a plugin's file counts too, so that editing it never leaves stale rows.
    code = {"plugin": file.digest} if (file := getattr(analyzer, "_plugin_file", None)) else {}
    return {**given, **code, **shared_settings(analyzer, options, always=False)}


def shared_settings(analyzer: Analyzer, options: Options, *, always: bool = True) -> dict[str, Any]:
    """Return the shared options that change an analyzer's rows.

    With `always`, these are the options that are recorded even at their defaults. Without it they are the
    remaining ones, which are recorded only when they differ from their defaults.
    """
    flags = {name: flag_of(field) for name, field in declared(ModelOptions).items()}
    return recorded(
        options, (n for n, flag in flags.items() if analyzer.needs in flag.affects and flag.always == always)
    )
