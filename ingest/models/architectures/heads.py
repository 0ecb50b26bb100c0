"""How many heads the attention tensors hold, and how to cut them out."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, TypeVar

from numpy.typing import NDArray

from eigenhouse.ingest.models.architectures import layouts
from eigenhouse.ingest.models.architectures.config import Config, contradiction
from eigenhouse.ingest.models.architectures.layouts import ATTENTION, FUSED_ATTENTION, FUSED_MLP, Layout
from eigenhouse.ingest.models.architectures.names import Shape
from eigenhouse.ingest.models.architectures.tower import Place, Tower
from eigenhouse.warehouse.errors import EigenhouseError

_Array = TypeVar("_Array", bound=NDArray[Any])


@dataclass(frozen=True)
class Heads:
    """The geometry of attention, the same in every layer."""

    layout: Layout
    n_heads: int
    n_kv_heads: int
    d_head: int
    d_model: int

    def count(self, role: str) -> int:
        return self.n_kv_heads if role in ("W_K", "W_V") else self.n_heads

    def shape(self, role: str) -> Shape:
        """Return the `[out, in]` shape of a role's tensor, all heads together."""
        if role == "W_O":
            return self.d_model, self.n_heads * self.d_head
        n_heads = self.n_heads + 2 * self.n_kv_heads if role == FUSED_ATTENTION else self.count(role)
        return n_heads * self.d_head, self.d_model

    def cut(self, values: _Array, role: str, *, fused: bool) -> _Array:
        """Return `[heads, out, in]` from an `[out, in]` matrix, or from one factor of it."""
        cut: Any
        if role == "W_O":
            cut = values.reshape(len(values), self.n_heads, self.d_head).swapaxes(0, 1)
        elif not fused:
            cut = values.reshape(-1, self.d_head, values.shape[1])
        else:
            n_groups = self.n_kv_heads if self.layout.grouped else 1
            groups = values.reshape(n_groups, -1, self.d_head, values.shape[1])
            n_q, n_kv = self.n_heads // n_groups, self.n_kv_heads // n_groups
            start, stop = {"W_Q": (0, n_q), "W_K": (n_q, n_q + n_kv), "W_V": (n_q + n_kv, None)}[role]
            cut = groups[:, start:stop].reshape(-1, self.d_head, values.shape[1])
        return cut  # type: ignore[no-any-return]


def find_heads(tower: Tower, shapes: Mapping[str, Shape], config: Config, given: int | None) -> Heads | None:
    """Return the geometry that the shapes, the config and `--n-heads` agree on, or None with no attention."""
    layout = tower.layout
    roles = {
        name: place.role
        for name, place in tower.places.items()
        if place.role in (*ATTENTION, FUSED_ATTENTION)
    }
    if layout is None or not roles:
        return None
    if given is not None and config.n_heads not in (None, given):
        raise EigenhouseError(f"--n-heads is {given}, but the config says {config.n_heads}. Leave it out.")
    for name, role in roles.items():
        if len(shapes[name]) != (3 if layout.head_axis else 2):
            raise EigenhouseError(f"{name} has the shape {list(shapes[name])}, unlike any {role}. Rename it.")
    first = {role: shapes[name] for name, role in reversed(roles.items())}
    n_heads = given or config.n_heads
    if layout.head_axis and (by_head := first.get("W_Q") or first.get("W_O")):
        n_heads = n_heads or by_head[0]
    if n_heads is None:
        raise EigenhouseError(
            f"The files do not say how many heads {next(iter(roles))} holds. "
            "Pass --n-heads, or put the model's config.json beside the weights."
        )
    heads = _derive(
        layout, {role: _out_in(layout, role, shape) for role, shape in first.items()}, config, n_heads
    )
    for name, role in roles.items():
        if not _fits(heads, role, shapes[name]):
            raise _misfit(name, shapes[name], heads, config)
    return heads


def check_sizes(tower: Tower, shapes: Mapping[str, Shape], config: Config, *, partial: bool) -> None:
    """Refuse a known family's config if its depth, vocabulary or MLP is not that of the tensors."""
    if tower.layout is None or config.family is None or tower.layout.head_axis:
        return
    places = set(tower.places.values())
    depth = 1 + max(place.layer or 0 for place in places if place.role)
    if config.n_layers is not None and (depth > config.n_layers or (depth < config.n_layers and not partial)):
        raise contradiction(f"it says {config.n_layers} layers, and they have {depth}")
    for layer in range(0 if partial else depth):
        for role in ("W_O",) if Place(FUSED_ATTENTION, layer) in places else ATTENTION:
            if Place(role, layer) not in places:
                raise contradiction(f"it describes a {config.model_type}, and layer {layer} has no {role}")
    for name, place in tower.places.items():
        shape = shapes[name]
        if place.role == "W_E" and config.n_tokens not in (None, shape[0]):
            raise contradiction(f"its vocabulary has {config.n_tokens} tokens, and {name} is {list(shape)}")
        if place.role in ("W_in", "W_gate", "W_out", FUSED_MLP) and place.expert is None and len(shape) == 2:
            width = config.d_mlp and config.d_mlp * (2 if place.role == FUSED_MLP else 1)
            if width is not None and width not in shape:
                raise contradiction(f"its MLP is {config.d_mlp} wide, and {name} is {list(shape)}")


def _out_in(layout: Layout, role: str, shape: Shape) -> Shape:
    if layout.head_axis:
        n_heads, n_in, n_out = shape
        return (n_out, n_heads * n_in) if role == "W_O" else (n_heads * n_out, n_in)
    return shape[::-1] if layout.transposed else shape


def _derive(layout: Layout, shapes: Mapping[str, Shape], config: Config, n_heads: int) -> Heads:
    """Take each size from the config if it has one, and otherwise from the shapes."""
    inputs = [shapes[role][1] for role in ("W_Q", FUSED_ATTENTION, "W_K", "W_V") if role in shapes]
    d_model = config.d_model or (inputs[0] if inputs else shapes["W_O"][0])
    if config.d_head is not None:
        d_head = config.d_head
    elif config.family is not None:
        d_head = config.family.d_head or d_model // n_heads
    elif "W_O" in shapes or "W_Q" in shapes:
        d_head = (shapes["W_O"][1] if "W_O" in shapes else shapes["W_Q"][0]) // n_heads
    elif FUSED_ATTENTION in shapes:
        d_head = d_model // n_heads
    else:
        raise EigenhouseError(
            "Keys and values alone do not show the size of a head. Put the model's config.json beside them."
        )
    d_head = max(d_head, 1)
    if FUSED_ATTENTION in shapes:
        n_kv_heads = (shapes[FUSED_ATTENTION][0] // d_head - n_heads) // 2
    else:
        n_kv_heads = next((shapes[role][0] // d_head for role in ("W_K", "W_V") if role in shapes), n_heads)
    return Heads(layout, n_heads, config.n_kv_heads or max(n_kv_heads, 1), d_head, d_model)


def _fits(heads: Heads, role: str, stored: Shape) -> bool:
    if heads.n_heads % heads.n_kv_heads or (heads.layout.head_axis and stored[0] != heads.count(role)):
        return False
    shape, expected = _out_in(heads.layout, role, stored), heads.shape(role)
    if heads.layout is layouts.MULTIHEAD_ATTENTION and role in ("W_K", "W_V"):
        return shape[0] == expected[0]  # `kdim` and `vdim` are free
    return shape == expected


def _misfit(name: str, shape: Shape, heads: Heads, config: Config) -> EigenhouseError:
    detail = (
        f"{name} is {list(shape)}, which does not fit {heads.n_heads} heads of size {heads.d_head} "
        f"({heads.n_kv_heads} for keys and values) in a width of {heads.d_model}"
    )
    if config.n_heads is not None:
        return contradiction(detail)
    return EigenhouseError(f"{detail}. Pass the right --n-heads, or put the model's config.json beside it.")
