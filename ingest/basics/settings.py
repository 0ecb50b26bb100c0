"""Declaring a setting once, with pydantic. Its flag, project key and part in a fingerprint follow."""

import functools
import json
import os
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Annotated, Any

import pydantic
from pydantic import BeforeValidator, ConfigDict, Field, StrictInt, TypeAdapter, ValidationError
from pydantic.fields import FieldInfo

from eigenhouse.warehouse.basics.errors import EigenhouseError, suggest

CONFIG = ConfigDict(extra="forbid", defer_build=True)
Selection = str | int | Sequence[int | str]
Count = Annotated[StrictInt, Field(ge=1)]
Index = Annotated[StrictInt, Field(ge=0)]
_MAX_INDEX = 100_000
_WANTED = {
    "int": "a whole number, without quotes",
    "bool": "true or false, without quotes",
    "string": "one line of text, in quotes",
    "dict": "a table, under a heading of its own",
}


def _listed(given: Any) -> Any:
    if isinstance(given, str | int | float | dict | os.PathLike):
        return [given]
    return list(given) if isinstance(given, Iterable) and not isinstance(given, tuple) else given


OneOrMany = BeforeValidator(_listed)


@dataclass(frozen=True)
class Flag:
    """What a setting's type does not say."""

    help: str = ""
    affects: tuple[str, ...] = ()  # of a shared setting: "weights" or "activations", if it changes their rows
    # Whether the setting goes into a job's fingerprint even at its default, which stored jobs rely on.
    # Never set this on a new setting: every stored job would then look out of date.
    always: bool = False
    typed: Any = None  # the flag's type, if it is not the setting's
    metavar: str | None = None


@pydantic.dataclasses.dataclass(frozen=True, kw_only=True, config=CONFIG)
class Settings:
    """Settings whose mistakes are told in the words of the command line."""

    @pydantic.model_validator(mode="wrap")
    @classmethod
    def _explaining(cls, given: Any, handler: Any) -> Any:
        with explaining():
            return handler(given)


def declared(kind: Any) -> dict[str, FieldInfo]:
    """Return the settings of a pydantic model or dataclass by name. Anything else has none."""
    return dict(getattr(kind, "__pydantic_fields__", {}))


def flag_of(field: FieldInfo) -> Flag:
    """Return a setting's `Flag`. A plugin's setting has only a description."""
    return next((note for note in field.metadata if isinstance(note, Flag)), Flag(field.description or ""))


def built(kind: Any, values: Mapping[str, Any]) -> Any:
    """Return the settings of `kind` from those of `values` that it declares."""
    with explaining():
        return kind(**{name: values[name] for name in declared(kind) if name in values})


def recorded(settings: Any, names: Iterable[str]) -> dict[str, Any]:
    """Return settings as a job stores them.

    A setting at its default is left out, unless its `Flag` says `always`. That way, adding a new setting does
    not make stored jobs run again.
    """
    fields = declared(type(settings))
    kept = {
        name
        for name in names
        if flag_of(fields[name]).always
        or getattr(settings, name) != fields[name].get_default(call_default_factory=True)
    }
    return dict(_adapter(type(settings)).dump_python(settings, mode="json", include=kept))


_adapter: Any = functools.cache(TypeAdapter)


@contextmanager
def explaining(*, as_flag: bool = True) -> Iterator[None]:
    """Turn pydantic's first complaint into a cause and a remedy."""
    try:
        yield
    except ValidationError as raised:
        error = raised.errors()[0]
        key, kind, value = str(next(iter(error["loc"]), "settings")), error["type"], error["input"]
        name, limits = f"--{key.replace('_', '-')}" if as_flag else key, error.get("ctx", {})
        if kind == "literal_error":
            choices = re.findall("'(.*?)'", limits["expected"])
            raise EigenhouseError(f"{name} cannot be {value!r}. {suggest(str(value), choices)}") from None
        if kind == "missing":
            raise EigenhouseError(f"{name} is missing. Give it a value.") from None
        wanted = f"at least {limits['ge']}" if "ge" in limits else _WANTED.get(kind.partition("_")[0])
        remedy = f"Give {wanted}" if wanted else error["msg"]
        raise EigenhouseError(f"{name} is {shown(value)}. {remedy}.") from None


def shown(value: Any) -> str:
    """Return the start of a value, as a project file would spell it."""
    try:
        text = json.dumps(value, default=str, ensure_ascii=False)
    except (RecursionError, TypeError, ValueError):
        return "too large"
    return text if len(text) <= 60 else f"{text[:60]}..."


def parse_selection(selection: Selection, flag: str) -> tuple[int, ...]:
    """Return the sorted indices that `0,2,4-7` (ends included), a number or a list of numbers names."""
    parts = selection.split(",") if isinstance(selection, str) else selection
    chosen: set[int] = set()
    for part in parts if isinstance(parts, Iterable) else [parts]:
        found = re.fullmatch(r"\s*([0-9]{1,9})\s*(?:-\s*([0-9]{1,9})\s*)?", str(part))
        first, last = (int(found[1]), int(found[2] or found[1])) if found else (1, 0)
        if not first <= last <= _MAX_INDEX:
            raise EigenhouseError(
                f"Cannot read {part!r} in {flag}. Give numbers from 0 and rising ranges, such as 0,2,4-7."
            )
        chosen.update(range(first, last + 1))
    if not chosen:
        raise EigenhouseError(f"{flag} selects nothing. Give numbers such as 0,2,4-7, or leave it out.")
    return tuple(sorted(chosen))


def require_count(value: object, flag: str, minimum: int) -> None:
    """Refuse anything but a whole number of at least `minimum`."""
    if isinstance(value, bool) or not isinstance(value, int) or value < minimum:
        raise EigenhouseError(f"{flag} is {value!r}. Give a whole number of at least {minimum}.")
