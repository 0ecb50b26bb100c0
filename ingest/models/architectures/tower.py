"""Finding the text model among a checkpoint's tensors, and each tensor's place in it."""

import re
from collections import defaultdict
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from typing import NamedTuple

from eigenhouse.ingest.models.architectures import layouts
from eigenhouse.ingest.models.architectures.config import Config
from eigenhouse.ingest.models.architectures.layouts import ATTENTION, FUSED_ATTENTION, Layout
from eigenhouse.ingest.models.architectures.names import Shape, is_text, numbered, outer_role

_STACK = re.compile(r"(.*\.)?(layers?|h|blocks?)\.")
_TASK_HEAD = re.compile(r"(^|\.)(score|classifier|qa_outputs)\.")
_MASKED_LM_HEAD = re.compile(r"(^|\.)(predictions|lm_head)\.")


class Place(NamedTuple):
    """Where a matrix belongs. With no `role`, it is kept whole under its own name."""

    role: str | None
    layer: int | None = None
    expert: int | None = None


@dataclass(frozen=True)
class Tower:
    """The place of every matrix. With no `layout`, `doubt` says why none was split into heads."""

    layout: Layout | None
    places: dict[str, Place]
    doubt: str = ""


class _Candidate(NamedTuple):
    layout: Layout
    stack: str | None  # None for a lone layer, which has no number
    places: dict[str, Place]


def find_tower(shapes: Mapping[str, Shape], config: Config, *, partial: bool) -> Tower:
    """Place the matrices in `shapes`. An adapter is `partial`: it has only some of a layer's."""
    found = [
        candidate
        for layout in _possible_layouts(config)
        for candidate in _candidates(layout, shapes)
        if (config.family or re.fullmatch(layout.stack, candidate.stack or ""))
        and (partial or _has_attention(candidate, shapes))
    ]
    stacks = {candidate.stack for candidate in found}
    if len(stacks) != 1:
        return Tower(None, _unplaced(shapes, _only_stack(shapes)) | _outer(shapes), _doubt(config, stacks))
    layout, stack, places = max(found, key=lambda candidate: len(candidate.places))
    if layout is layouts.GPT2 and not _is_transposed(places, shapes):
        layout = layouts.NANOGPT
    return Tower(layout, _unplaced(shapes, stack) | _outer(shapes) | places)


def implies_output_matrix(names: Collection[str], tower: Tower, config: Config) -> bool:
    """Return whether the model predicts tokens with its embedding, and so saved no `W_U`."""
    if not config.tied or any(map(_TASK_HEAD.search, names)):
        return False
    return tower.layout is not layouts.BERT or any(map(_MASKED_LM_HEAD.search, names))


def _possible_layouts(config: Config) -> tuple[Layout, ...]:
    if config.model_type is None:
        return layouts.LAYOUTS
    # TransformerLens gives the heads an axis of their own, so it needs no trust in the family.
    return (layouts.TRANSFORMER_LENS, *([config.family.layout] if config.family else []))


def _candidates(layout: Layout, shapes: Mapping[str, Shape]) -> list[_Candidate]:
    claims: dict[str | None, dict[Place, list[str]]] = defaultdict(lambda: defaultdict(list))
    for name in filter(is_text, shapes):
        splits: list[tuple[str | None, int, str]] = [*numbered(name)]
        for stack, layer, rest in splits or [(None, 0, name)]:
            if role := layout.role(rest):
                expert = next((number for _, number, _ in numbered(rest)), None)
                claims[stack][Place(role, layer, expert)].append(name)
    return [_Candidate(layout, stack, _settle(claimed)) for stack, claimed in claims.items()]


def _settle(claims: Mapping[Place, list[str]]) -> dict[str, Place]:
    """Keep the places that one tensor claims. Beside cross-attention, self-attention is the layer's own."""
    places = {}
    for place, names in claims.items():
        own = [name for name in names if "self_attn" in name] or names
        if len(own) == 1:
            places[own[0]] = place
    return places


def _has_attention(candidate: _Candidate, shapes: Mapping[str, Shape]) -> bool:
    n_axes = 3 if candidate.layout.head_axis else 2
    roles = {place.role for name, place in candidate.places.items() if len(shapes[name]) == n_axes}
    return roles >= set(ATTENTION) or roles >= {FUSED_ATTENTION, "W_O"}


def _is_transposed(places: Mapping[str, Place], shapes: Mapping[str, Shape]) -> bool:
    # The fused matrix decides, because the output projection is square.
    return any(
        shapes[name][0] < shapes[name][-1] for name, place in places.items() if place.role == FUSED_ATTENTION
    )


def _outer(shapes: Mapping[str, Shape]) -> dict[str, Place]:
    claims: dict[Place, list[str]] = defaultdict(list)
    for name, shape in shapes.items():
        if len(shape) == 2 and (role := outer_role(name)):
            claims[Place(role)].append(name)
    return _settle(claims)


def _only_stack(shapes: Mapping[str, Shape]) -> str | None:
    stacks = {stack for name in filter(is_text, shapes) for stack, _, _ in numbered(name)}
    named = list(filter(_STACK.fullmatch, stacks))
    return named[0] if len(named) == 1 else None


def _unplaced(shapes: Mapping[str, Shape], stack: str | None) -> dict[str, Place]:
    return {
        name: Place(None, next((layer for before, layer, _ in numbered(name) if before == stack), None))
        for name in shapes
    }


def _doubt(config: Config, stacks: Collection[str | None]) -> str:
    if stacks:
        names = ", ".join(sorted(f"{stack or ''}N" for stack in stacks)[:4])
        return f"there are {len(stacks)} stacks of layers ({names}), and one table has room for one"
    if config.model_type is not None and config.family is None:
        return f"the layout of the family {config.model_type!r} has not been verified"
    if config.family is not None:
        return f"the config describes a {config.model_type}, and the tensors' names are not those of one"
    return "the tensors' names fit no known layout"
