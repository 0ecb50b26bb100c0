"""Finding the model among a checkpoint's tensors, and each tensor's place in it."""

import re
from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from eigenhouse.ingest.models.architectures import layouts
from eigenhouse.ingest.models.architectures.config import Config
from eigenhouse.ingest.models.architectures.layouts import ATTENTION, MLP, Form, Layout
from eigenhouse.ingest.models.architectures.names import Shape, is_text, numbered, outer_role

_STACK = re.compile(r"(.*\.)?(layers?|h|blocks?|blk)\.")
_EXPERT = re.compile(r"(?:experts|ffn_[a-z]+)\.([0-9]{1,6})\.")
_TASK_HEAD = re.compile(r"(^|\.)(score|classifier|qa_outputs)\.")
_MASKED_LM_HEAD = re.compile(r"(^|\.)(predictions|lm_head|vocab_transform)\.")
# Each way to read a name as a stack, a layer's number, and a name within the layer.
_Splits = Mapping[str, Sequence[tuple[str | None, int, str]]]


class Place(NamedTuple):
    """Where a tensor belongs. With no `form`, it is kept whole under its own name."""

    form: Form | None
    layer: int | None = None
    expert: int | None = None

    @property
    def roles(self) -> tuple[str, ...]:
        return () if self.form is None else self.form.roles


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


def find_tower(
    shapes: Mapping[str, Shape], config: Config, *, partial: bool, vision: bool, known: Layout | None = None
) -> Tower:
    """Place the matrices in `shapes`, by the layout that their format has made `known` if there is one.

    An adapter is `partial`: it has only some of a layer's. Vision towers count only with `vision`.
    """
    own = {name: shape for name, shape in shapes.items() if vision or is_text(name)}
    splits: _Splits = {name: [*numbered(name)] or [(None, 0, name)] for name in own}
    found = [
        candidate
        for layout in ([known] if known else _possible_layouts(config))
        for candidate in _candidates(layout, splits, own)
        if (_is_declared(layout, config) or re.fullmatch(layout.stack, candidate.stack or ""))
        and (partial or _has_attention(candidate, shapes))
    ]
    stacks = {c.stack for c in found if c.layout in layouts.ORIGINAL_LAYOUTS} or {c.stack for c in found}
    if len(stacks) != 1:
        return whole_tower(shapes, _doubt(config, stacks))
    layout, stack, places = max((c for c in found if c.stack in stacks), key=lambda c: len(c.places))
    if (variant := _variant(layout, places, shapes, config)) is not layout:
        layout, _, places = next(c for c in _candidates(variant, splits, own) if c.stack == stack)
    places = _unplaced(shapes, stack) | places
    beyond = range(config.n_layers, config.n_layers + config.n_draft_layers) if config.n_layers else ()
    drafts = {name for name, place in places.items() if place.layer is not None and place.layer in beyond}
    outer = _outer({name: shape for name, shape in own.items() if name not in drafts}, layout)
    return Tower(layout, _without_unread(places, config) | outer | dict.fromkeys(drafts, Place(None)))


def whole_tower(shapes: Mapping[str, Shape], doubt: str = "") -> Tower:
    """Place only the embeddings and the output matrix, by the names that every family shares."""
    return Tower(None, _unplaced(shapes, _only_stack(shapes)) | _outer(shapes, None), doubt)


def implies_output_matrix(names: Collection[str], tower: Tower, config: Config) -> bool:
    """Return whether the model predicts tokens with its embedding, and so saved no `W_U`."""
    if not config.tied or any(map(_TASK_HEAD.search, names)):
        return False
    if tower.layout is not None and tower.layout.encoder:
        return any(map(_MASKED_LM_HEAD.search, names))
    return True


def _is_declared(layout: Layout, config: Config) -> bool:
    return config.family is not None and layout is config.family.layout


def _possible_layouts(config: Config) -> Sequence[Layout]:
    if config.model_type is None:
        return (*layouts.ORIGINAL_LAYOUTS, *layouts.LATER_LAYOUTS)
    # TransformerLens separates the heads' matrices itself, so its layouts hold even for an unverified family.
    lens = (layouts.TRANSFORMER_LENS, layouts.BRIDGE)
    if config.family is None:
        return lens
    return (*lens, config.family.layout, *([layouts.META] if config.family.layout is layouts.LLAMA else []))


def _candidates(layout: Layout, splits: _Splits, shapes: Mapping[str, Shape]) -> list[_Candidate]:
    claims: dict[str | None, dict[Place, list[str]]] = defaultdict(lambda: defaultdict(list))
    experts: dict[str | None, dict[str, Place]] = defaultdict(dict)  # in one tensor, beside any dense MLP
    for name, ways in splits.items():
        for stack, layer, rest in ways:
            form = layout.form(rest)
            if form and form.roles[0] in MLP and len(shapes[name]) == 3 and not _EXPERT.search(rest):
                experts[stack][name] = Place(form, layer)
            elif form:
                expert = _EXPERT.search(rest)
                claims[stack][Place(form, layer, int(expert[1]) if expert else None)].append(name)
    return [_Candidate(layout, stack, _settle(claims[stack]) | experts[stack]) for stack in claims | experts]


def _settle(claims: Mapping[Place, list[str]]) -> dict[str, Place]:
    """Keep the places that one tensor claims. Beside cross-attention, self-attention is the layer's own."""
    places = {}
    for place, names in claims.items():
        own = [name for name in names if "self_attn" in name] or names
        if len(own) == 1:
            places[own[0]] = place
    return places


def _has_attention(candidate: _Candidate, shapes: Mapping[str, Shape]) -> bool:
    roles = {
        role
        for name, place in candidate.places.items()
        if place.form and len(shapes[name]) == 2 + place.form.head_axis
        for role in place.roles
    }
    # Where keys are values, a model can lack `W_V` throughout.
    return roles >= set(ATTENTION) - ({"W_V"} if candidate.layout is layouts.GEMMA4 else set())


def _variant(
    layout: Layout, places: Mapping[str, Place], shapes: Mapping[str, Shape], config: Config
) -> Layout:
    """Choose between layouts that have the same names, by a matrix that is not square."""
    if layout is layouts.MEGATRON:
        # With a gate, the first matrix of an MLP has two outputs for each input of the second.
        pairs = [(name, name.replace("linear_fc1", "linear_fc2")) for name in places if "linear_fc1" in name]
        is_gated = any(out in shapes and shapes[name][-2] == 2 * shapes[out][-1] for name, out in pairs)
        return layouts.GATED_MEGATRON if is_gated else layout
    first = {place.roles[0]: shapes[name] for name, place in places.items()}
    if layout is layouts.GPT2:
        return layout if "W_Q" in first and first["W_Q"][0] < first["W_Q"][-1] else layouts.NANOGPT
    if layout is layouts.BRIDGE and first.keys() >= {"W_Q", "W_in"}:
        n_rows, n_columns = first["W_in"][0], first["W_in"][-1]
        # GPT-2's `W_in` is stored transposed. A square one does not show that, so then the config decides.
        is_gpt2 = (config.model_type == "gpt2") if n_rows == n_columns else (n_columns != first["W_Q"][-1])
        if is_gpt2:
            return layouts.GPT2_BRIDGE
    return layout


def _without_unread(places: Mapping[str, Place], config: Config) -> dict[str, Place]:
    """Take their roles from the keys and values of layers that use an earlier layer's instead."""
    sharing = range(config.n_layers - config.n_sharing_layers, config.n_layers) if config.n_layers else ()
    return {
        name: Place(None, at.layer) if at.roles in (("W_K",), ("W_V",)) and at.layer in sharing else at
        for name, at in places.items()
    }


def _outer(shapes: Mapping[str, Shape], layout: Layout | None) -> dict[str, Place]:
    usual: dict[Place, list[str]] = defaultdict(list)
    special: dict[Place, list[str]] = defaultdict(list)
    for name, shape in shapes.items():
        form = layout and layout.outer_form(name)
        if form and (len(shape) == 2 or (len(shape) == 3 and shape[0] == 1)):
            special[Place(form)].append(name)
        elif len(shape) == 2 and (role := outer_role(name)):
            usual[Place(Form((role,), transposed=name.endswith("W_U")))].append(name)
    # T5's encoder in memory has its embedding under both kinds of name.
    places = _settle(usual)
    taken = {place.roles for place in places.values()}
    return places | {name: place for name, place in _settle(special).items() if place.roles not in taken}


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
