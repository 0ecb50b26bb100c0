"""Which models share a page. A study's runs have one shape, and so the same charts and selectors."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import partial
from typing import Any

from eigenhouse.reports.layout.controls import Control, Option, choice, follower
from eigenhouse.reports.reading.inventory import Last, Model
from eigenhouse.reports.reading.queries import among, select

_FEWEST_SHARING, _MOST_SHARING = 6, 50
_MOST_HEADS = 4000  # of a page's models, over all their checkpoints
of_model = partial(select, matches=["model"], split=["model"])  # the one that the page shows


def sharing(models: Sequence[Model]) -> Iterator[list[Model]]:
    """Yield the models of each page. They are alike in their shape, and in what was measured."""
    alike: dict[Any, list[Model]] = {}
    for model in models:
        measured = frozenset((key, len(stored) > 1) for key, stored in model.results.items())
        is_known = model.shape.n_layers and model.shape.n_heads
        alike.setdefault((model.shape, measured) if is_known else model, []).append(model)
    for group in alike.values():
        _, n_layers, n_heads, _ = group[0].shape
        heads = (n_layers or 1) * (n_heads or 1) * max(len(model.timeline) for model in group)
        size = max(1, min(_MOST_SHARING, _MOST_HEADS // heads)) if len(group) >= _FEWEST_SHARING else 1
        for start in range(0, len(group), size):
            yield group[start : start + size]


def at(last: Last) -> str:
    """Return the condition for each model's own checkpoint."""
    return among("model, checkpoint", [(model.name, name) for model, name in last.items()])


def subject_controls(models: Iterable[Model], probe: str | None = None) -> list[Control]:
    """Return the controls `model` and `probe`, which the figures of a page name."""
    offered = [Option(model.name, model.label) for model in models]
    return [Control("model", "Model", offered, kind="address"), choice("probe", "", [probe] if probe else [])]


def of_each(name: str, values: Mapping[Model, Any]) -> Control:
    """Return a hidden control that has a value for each model."""
    return follower(name, "model", {model.name: value for model, value in values.items()})
