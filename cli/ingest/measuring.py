"""The flags that say what to measure. They follow from the declared settings, once a command needs them."""

import functools
import inspect
import itertools
import typing
from collections.abc import Iterator, Sequence
from typing import Annotated, Any

import typer

from eigenhouse.cli.command import Command

_ANALYZER = typer.Option(
    help="Add an analyzer, such as attention, `health` for those that `incidents` judges, or `all` for "
    "every one; repeatable. position_pca and effective_dimensionality run by default. If you name either of "
    "those two, only the analyzers that you name are run."
)


class MeasuringCommand(Command):
    """A command that has a flag for each of the analyzers' settings, besides its own flags.

    Those flags are built only when `params` is read. Building them imports pydantic, which would otherwise
    double the time of a short query.
    """

    _own: list[Any]
    _all: list[Any]
    _known: tuple[Any, ...] = ()

    @property
    def params(self) -> list[Any]:
        if (settings := tuple(_settings())) != self._known:
            taken = {parameter.name for parameter in self._own}
            self._known = settings
            self._all = [*self._own, *(flag for flag in _flags(settings) if flag.name not in taken)]
        return self._all

    @params.setter
    def params(self, own: list[Any]) -> None:
        self._own = self._all = own

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        from eigenhouse.ingest.analyzers.plugins import analyzers_in
        from eigenhouse.ingest.analyzers.registry import AnalyzerRegistry

        words = [part for word in args for part in (word.split("=", 1) if word.startswith("--") else [word])]
        for flag, name in itertools.pairwise(words):
            # A plugin's flags exist once it is loaded.
            if flag == "--analyzer" and name in AnalyzerRegistry.names():
                AnalyzerRegistry.get(name)
            elif flag == "--plugin":
                analyzers_in(name)
        return super().parse_args(ctx, args)

    def invoke(self, ctx: Any) -> Any:
        """Hand the command the flags that differ from their defaults, as `context.obj`."""
        from eigenhouse.ingest.analyzers.registry import DEFAULT_ANALYZERS

        defaults: dict[str, Any] = {name: (None, (), [], field.default) for name, field in _settings()}
        given = {flag.name: ctx.params.pop(flag.name) for flag in self.params[len(self._own) :]}
        named = given.pop("analyzer")
        ctx.obj = {name: value for name, value in given.items() if value not in defaults[name]}
        if named:
            ctx.obj["analyzers"] = (
                named if set(named) & set(DEFAULT_ANALYZERS) else [*DEFAULT_ANALYZERS, *named]
            )
        return super().invoke(ctx)


def _settings() -> Iterator[tuple[str, Any]]:
    from eigenhouse.ingest.analyzers.options import every_option

    return ((name, field) for name, field in every_option().items() if name != "analyzers")


@functools.cache
def _flags(settings: tuple[tuple[str, Any], ...]) -> list[Any]:
    """Return a command-line parameter for `--analyzer` and for each setting.

    Typer builds parameters from a function's signature, so this gives it an empty function that takes them.
    """
    named = [("analyzer", Annotated[list[str] | None, _ANALYZER], None), *itertools.starmap(_flag, settings)]

    def takes_them() -> None: ...

    vars(takes_them)["__signature__"] = inspect.Signature(
        [inspect.Parameter(n, inspect.Parameter.KEYWORD_ONLY, default=d, annotation=a) for n, a, d in named]
    )
    app = typer.Typer(add_completion=False)
    app.command()(takes_them)
    return list(typer.main.get_command(app).params)


def _flag(name: str, field: Any) -> tuple[str, Any, Any]:
    from eigenhouse.ingest.basics.settings import flag_of

    flag, parts = flag_of(field), list(_parts(field.annotation))
    kind = flag.typed or next((kind for kind in (bool, float, int) if kind in parts), str)
    repeats = not flag.typed and any(part in (list, tuple, Sequence) for part in parts)
    default = field.default if isinstance(field.default, bool | int | float | str) else None
    spellings = [f"--{name.replace('_', '-')}"] if default is False else []
    option = typer.Option(*spellings, help=flag.help, metavar=flag.metavar)
    return name, Annotated[(list[kind] if repeats else kind) | None, option], default  # type: ignore[valid-type]


def _parts(annotation: Any) -> Iterator[Any]:
    yield typing.get_origin(annotation) or annotation
    for inner in typing.get_args(annotation):
        yield from _parts(inner)
