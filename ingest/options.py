"""The settings that `ingest model`, `ingest sweep`, project files and live recording share."""

import os
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, fields
from typing import Any

from eigenhouse.ingest.devices import check_device
from eigenhouse.warehouse.errors import EigenhouseError, suggest

_MAX_INDEX = 100_000
_CHOICES = {"only": ("weights", "activations"), "dtype": ("auto", "float32", "float16", "bfloat16")}
_MINIMA = {"n_heads": 1, "random_init": 0, "context": 2, "sequences": 1, "components": 1, "projections": 0}


def parse_selection(selection: str | int | Iterable[int], flag: str) -> tuple[int, ...]:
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


@dataclass(frozen=True, kw_only=True)
class Options:
    """What to measure and how. Each field is the flag of the same name."""

    only: str | None = None
    analyzers: Sequence[str] | None = None  # exactly these; None for the default pair
    n_heads: int | None = None
    layers: Sequence[int] | None = None
    dtype: str = "float32"
    device: str = "auto"
    random_init: int | None = None
    text: str | os.PathLike[str] | None = None
    dataset: str | None = None
    dataset_config: str | None = None
    dataset_split: str | None = None
    dataset_column: str | None = None
    token_ids: str | os.PathLike[str] | None = None
    context: int | None = None  # 512, or the width of `token_ids`
    sequences: int | None = None  # 16, or the height of `token_ids`
    probe: str | None = None
    pre_rope: bool = False
    rope_control: bool = True
    forecast: Sequence[int] = ()
    components: int | None = None  # 10, or as many as a head has
    projections: int = 8  # heads whose projected points are kept

    def __post_init__(self) -> None:
        for name, choices in _CHOICES.items():
            if (value := getattr(self, name)) is not None and value not in choices:
                raise EigenhouseError(f"--{name} cannot be {value!r}. {suggest(str(value), choices)}")
        for name, minimum in _MINIMA.items():
            if (value := getattr(self, name)) is not None:
                require_count(value, f"--{name.replace('_', '-')}", minimum)
        check_device(self.device)
        for length in self.forecast:
            require_count(length, "--forecast", 2)
        if sum(given is not None for given in (self.text, self.dataset, self.token_ids)) > 1:
            raise EigenhouseError("A probe has one input. Give one of --text, --dataset and --token-ids.")
        if self.dataset is None and (self.dataset_config or self.dataset_split or self.dataset_column):
            raise EigenhouseError("A dataset's config, split or column was given alone. Add --dataset.")
        if self.forecast and not self.rope_control:
            raise EigenhouseError("--forecast extends the RoPE-only control. Leave out --no-rope-control.")


def make_options(**given: Any) -> Options:
    """Build `Options` from keyword arguments as users write them."""
    known = [field.name for field in fields(Options)]
    for name in given:
        if name not in known:
            raise EigenhouseError(f"There is no option {name!r}. {suggest(name, known)}")
    if given.get("layers") is not None:
        given["layers"] = parse_selection(given["layers"], "--layers")
    if isinstance(given.get("analyzers"), str):
        given["analyzers"] = [given["analyzers"]]
    if isinstance(given.get("forecast"), int):
        given["forecast"] = [given["forecast"]]
    return Options(**{name: value for name, value in given.items() if value is not None})
