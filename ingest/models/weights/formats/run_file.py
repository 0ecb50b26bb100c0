"""One torch file that holds a whole run: a list of state dicts, with their steps in another list."""

from __future__ import annotations

import functools
import re
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from eigenhouse.ingest.basics.progress import log, some_names
from eigenhouse.ingest.models.weights.contents import Contents
from eigenhouse.ingest.models.weights.formats.state_dicts import STATE_KEYS, holds_a_model, is_average
from eigenhouse.ingest.models.weights.on_disk import with_config
from eigenhouse.ingest.models.weights.tensor import FLOAT_BYTES
from eigenhouse.ingest.sources.local import LocalSource
from eigenhouse.warehouse.basics.errors import EigenhouseError
from eigenhouse.warehouse.storage.jobs import fingerprint

MAX_STATES = 100_000
_COUNTER = re.compile(
    r"((checkpoint|ckpt|snapshot|saved?|log(ged)?|global)_)?(epoch|step|iter|iteration|iter_num)s?(_list)?"
)
_NUMBERED_KEY = re.compile(r"(?P<word>|epoch|step|iter|checkpoint|ckpt)[-_]?(?P<number>[0-9]{1,18})")


class Saved(NamedTuple):
    """One checkpoint of the run."""

    name: str  # such as `epoch-49`, or `item-0` if the file does not say when it was saved
    step: int | None
    key: str  # where it lies in the file, such as `checkpoints.0`
    state: Mapping[Any, Any]


class RunFile:
    """Loads the file once for all its checkpoints. Their values stay on disk."""

    def __init__(self, path: Path) -> None:
        self.path, self.stamp = path, LocalSource(path).stamp()

    def __getstate__(self) -> dict[str, Any]:
        return {"path": self.path, "stamp": self.stamp}  # a worker loads the file for itself

    @functools.cached_property
    def checkpoints(self) -> dict[str, Saved]:
        """The checkpoints by name. There are none if the file holds one model."""
        from eigenhouse.ingest.models.weights.formats.torch_file import load_safely

        held = load_safely(self.path)
        top = held if isinstance(held, Mapping) else {}
        places = [("", held), *((f"{key}.", value) for key, value in top.items())]
        series = {key: items for key, value in places if (items := _states_in(value))}
        if not series:
            return {}
        key = min(series, key=lambda key: (is_average(key), -len(series[key])))
        if len(series[key]) > MAX_STATES:
            raise EigenhouseError(
                f"{self.path} holds {len(series[key]):,} state dicts, and a sweep reads up to "
                f"{MAX_STATES:,}. Save fewer."
            )
        unit, steps = self._steps(series[key], key, top)
        others = [name[:-1] for name in series if name not in (key, "")]
        if others := others + [name for name in STATE_KEYS if key and holds_a_model(top.get(name))]:
            log.info("Read: %s. Left out of %s: %s.", key[:-1] or "the top", self.path, some_names(others))
        names = [f"{unit}-{number}" for number in steps or range(len(series[key]))]
        if len(set(names)) < len(names):
            raise EigenhouseError(
                f"{self.path} has two state dicts of the same {unit}. Save it with one for each {unit}."
            )
        return {
            name: Saved(name, steps[position] if steps else None, f"{key}{index}", state)
            for position, (name, (index, state)) in enumerate(zip(names, series[key].items(), strict=True))
        }

    def _steps(self, states: dict[Any, Any], key: str, top: Mapping[Any, Any]) -> tuple[str, list[int]]:
        """Return what the checkpoints count, and each one's number."""
        container = top.get(key[:-1]) if key else (top or None)
        if isinstance(container, Mapping):  # the states are kept by step, and not in a list
            keys = [found for index in states if (found := _NUMBERED_KEY.fullmatch(str(index)))]
            return _unit(f"{key} {keys[0]['word']}"), [int(found["number"]) for found in keys]
        inside = {
            name: [state.get(name) for state in states.values()] for name in next(iter(states.values()))
        }
        for candidates in (inside, top):
            counters = {
                name: numbers
                for name, value in candidates.items()
                if _COUNTER.fullmatch(str(name)) and len(numbers := _whole_numbers(value)) == len(states)
            }
            if counters:
                # A list of all epochs can have the right length by chance. So a name that begins with
                # checkpoint, ckpt, save or snapshot is preferred. After that, steps are preferred to epochs.
                name = min(counters, key=lambda name: (not re.match("c|sa|sn", name), "epoch" in name))
                return _unit(name), counters[name]
        log.warning(
            "%s has no plain list of epochs or steps as long as its %d state dicts, so they have no steps. "
            "Set them with `eigenhouse label`.",
            *(self.path, len(states)),
        )
        return "item", []


@dataclass(frozen=True)
class SavedState:
    """A `Source` for one checkpoint of a run file."""

    file: RunFile
    name: str
    origin: str
    choice: str | None  # among the sets of weights that each checkpoint holds
    revision = None
    runnable = False
    may_take_no_tokens = False

    def config(self) -> Mapping[str, Any]:
        return {}

    def stamp(self) -> str:
        if LocalSource(self.file.path).stamp() != self.file.stamp:
            raise EigenhouseError(
                f"{self.file.path} changed while it was being read. Ingest it once it is written."
            )
        return fingerprint(self.file.stamp, self.origin)

    def digest(self) -> str:
        # Only this state counts, so that a run that has gone on keeps the results of its earlier ones.
        contents = self.contents(self.choice)
        hashes = {tensor.name: tensor.hash for tensor in contents.tensors if tensor.dtype in FLOAT_BYTES}
        return fingerprint(hashes, sorted(map(repr, contents.config.items())), contents.adapter_config)

    def fetch(self, *, weights: bool, tokenizer: bool) -> SavedState:
        return self

    def contents(self, choice: str | None) -> Contents:
        """Return its tensors, with the config that is beside the file."""
        from eigenhouse.ingest.models.weights.formats.torch_file import contents_of

        state, path = self.file.checkpoints[self.name].state, self.file.path
        return with_config(contents_of(state, path, self.origin, choice), path, path.parent)


def _states_in(value: object) -> dict[Any, Any]:
    """Return the items of a list, or of a mapping by step, if every one holds a model."""
    if isinstance(value, list | tuple):
        value = dict(enumerate(value))
    if not isinstance(value, Mapping) or not all(_NUMBERED_KEY.fullmatch(str(key)) for key in value):
        return {}
    return dict(value) if all(map(holds_a_model, value.values())) else {}


def _whole_numbers(value: Any) -> list[int]:
    numbers = value.tolist() if getattr(value, "ndim", None) == 1 and value.numel() <= MAX_STATES else value
    is_whole = isinstance(numbers, list | tuple) and all(type(n) is int and 0 <= n < 10**18 for n in numbers)
    return list(numbers) if is_whole else []


def _unit(words: str) -> str:
    return "epoch" if "epoch" in words else "step"
