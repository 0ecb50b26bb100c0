"""How many heads the attention tensors hold, and how to cut them out."""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import NamedTuple

from eigenhouse.ingest.math.arrays import Floats
from eigenhouse.ingest.models.architectures import layouts
from eigenhouse.ingest.models.architectures.config import Config, contradiction
from eigenhouse.ingest.models.architectures.layouts import ATTENTION, BY_HEAD, MLP, Form
from eigenhouse.ingest.models.architectures.names import Shape
from eigenhouse.ingest.models.architectures.tower import Tower
from eigenhouse.warehouse.basics.errors import EigenhouseError


def is_output(role: str) -> bool:
    """Return whether a role's heads are its columns."""
    return role.startswith("W_O")


def _is_shared(role: str) -> bool:
    return role.startswith(("W_K", "W_V"))


@dataclass(frozen=True)
class Heads:
    """The geometry of one layer's attention."""

    n_heads: int
    n_kv_heads: int
    d_head: int  # of queries and keys
    d_value: int
    d_model: int

    def count(self, role: str) -> int:
        return self.n_kv_heads if _is_shared(role) else self.n_heads

    def size(self, role: str) -> int:
        return self.d_head if role.startswith(("W_Q", "W_K")) else self.d_value

    def shape(self, roles: tuple[str, ...]) -> Shape:
        """Return the `[out, in]` shape of the tensor that holds `roles`, all heads together."""
        width = sum(self.count(role) * self.size(role) for role in roles)
        return (self.d_model, width) if is_output(roles[0]) else (width, self.d_model)

    def cut(self, values: Floats, role: str, form: Form) -> Floats:
        """Return `[heads, out, in]` from an `[out, in]` matrix, or from one factor of it."""
        if is_output(role):
            return values.reshape(len(values), self.n_heads, self.d_value).swapaxes(0, 1)
        n_groups = min(map(self.count, form.roles)) if form.interleaved else 1
        heights = [self.count(part) * self.size(part) // n_groups for part in form.roles]
        start = sum(heights[: (index := form.roles.index(role))])
        rows = values.reshape(n_groups, -1, values.shape[1])[:, start : start + heights[index]]
        return rows.reshape(-1, self.size(role), values.shape[1])


class _Stored(NamedTuple):
    name: str
    form: Form
    shape: Shape

    @property
    def out_in(self) -> Shape:
        """The shape as `[out, in]`, with all heads together."""
        n_out, n_in = self.shape[-2:]
        if self.form.transposed:
            n_out, n_in = n_in, n_out
        n_heads = self.shape[0] if self.form.head_axis else 1
        return (n_out, n_heads * n_in) if is_output(self.form.roles[0]) else (n_heads * n_out, n_in)


def find_heads(
    tower: Tower, shapes: Mapping[str, Shape], config: Config, given: int | None
) -> dict[int | None, Heads]:
    """Return, for each layer that attends, the geometry that the shapes, config and `--n-heads` agree on."""
    layers: dict[int | None, list[_Stored]] = defaultdict(list)
    for name, place in tower.places.items():
        if place.form is not None and place.roles[0] in BY_HEAD:
            layers[place.layer].append(_Stored(name, place.form, shapes[name]))
    tensors = [tensor for layer in layers.values() for tensor in layer]
    if not tensors:
        return {}
    n_heads = _head_count(tensors, config, given)
    if config.family is not None and config.family.irregular:
        latent = tower.layout is layouts.DEEPSEEK
        shaped = replace(config, family=None)
        found = {layer: _derive(own, shaped, n_heads, latent=latent) for layer, own in layers.items()}
    else:
        found = dict.fromkeys(layers, _derive(tensors, config, n_heads, latent=False))
    for layer, own in layers.items():
        for tensor in own:
            if not _fits(found[layer], tensor, free_inputs=tower.layout is layouts.MULTIHEAD_ATTENTION):
                raise _misfit(tensor, found[layer], config)
    return found


def check_sizes(tower: Tower, shapes: Mapping[str, Shape], config: Config, *, partial: bool) -> None:
    """Refuse a known family's config if its depth, vocabulary or MLP is not that of the tensors."""
    family = config.family
    if family is None or tower.layout not in (family.layout, layouts.NANOGPT):
        return
    held = {(role, place.layer) for place in tower.places.values() for role in place.roles}
    depth = 1 + max(layer or 0 for _, layer in held)
    if config.n_layers is not None and (depth > config.n_layers or (depth < config.n_layers and not partial)):
        raise contradiction(f"it says {config.n_layers} layers, and they have {depth}")
    for layer in range(0 if partial else depth):
        missing = {role for role in ATTENTION if (role, layer) not in held}
        if layer >= depth - config.n_sharing_layers:
            missing -= {"W_K", "W_V"}
        if config.keys_are_values:
            missing -= {"W_V"}
        if missing and not (family.hybrid and len(missing) == len(ATTENTION)):
            role = min(missing, key=ATTENTION.index)
            raise contradiction(f"it describes a {config.model_type}, and layer {layer} has no {role}")
    for name, place in tower.places.items():
        shape = shapes[name]
        if place.roles == ("W_E",) and shape[0] < (config.n_tokens or 0):  # more rows are padding
            raise contradiction(f"its vocabulary has {config.n_tokens} tokens, and {name} is {list(shape)}")
        if place.roles and place.roles[0] in MLP and place.expert is None and len(shape) == 2:
            width = config.d_mlp and config.d_mlp * len(place.roles)
            if width is not None and width not in shape:
                raise contradiction(f"its MLP is {config.d_mlp} wide, and {name} is {list(shape)}")


def _head_count(tensors: list[_Stored], config: Config, given: int | None) -> int:
    if given is not None and config.n_heads not in (None, given):
        raise EigenhouseError(f"--n-heads is {given}, but the config says {config.n_heads}. Leave it out.")
    for name, form, shape in tensors:
        if len(shape) != 2 + form.head_axis:
            raise EigenhouseError(
                f"{name} has the shape {list(shape)}, unlike any {form.roles[0]}. Rename it."
            )
    on_axis = (t.shape[0] for t in tensors if t.form.head_axis and not _is_shared(t.form.roles[0]))
    n_heads = given or config.n_heads or next(on_axis, None)
    if n_heads is None:
        raise EigenhouseError(
            f"The files do not say how many heads {tensors[0].name} holds. "
            "Pass --n-heads, or put the model's config.json beside the weights."
        )
    return n_heads


def _derive(tensors: list[_Stored], config: Config, n_heads: int, *, latent: bool) -> Heads:
    """Take each size from the config if it has one, and otherwise from the shapes."""
    shapes = {tensor.form.roles: tensor.out_in for tensor in reversed(tensors)}
    reading = sorted((roles for roles in shapes if not is_output(roles[0])), key=lambda r: "W_Q" not in r)
    output = next((shape for roles, shape in shapes.items() if is_output(roles[0])), None)
    queries = shapes.get(("W_Q",))
    d_model = config.d_model or (shapes[reading[0]][1] if reading else output[0] if output else 0)
    if config.d_head is not None:
        d_head = config.d_head
    elif config.family is not None:
        d_head = config.family.d_head or d_model // n_heads
    elif output and not (latent and queries):
        d_head = output[1] // n_heads
    elif queries:
        d_head = queries[0] // n_heads
    elif any("W_Q" in roles for roles in reading):
        d_head = d_model // n_heads
    else:
        raise EigenhouseError(
            "Keys and values alone do not show the size of a head. Put the model's config.json beside them."
        )
    d_head, n_kv_heads = max(d_head, 1), n_heads
    keyed = next((roles for roles in reading if any(map(_is_shared, roles))), None)
    if keyed is not None and not latent:
        n_shared = sum(map(_is_shared, keyed))
        n_kv_heads = (shapes[keyed][0] // d_head - n_heads * (len(keyed) - n_shared)) // n_shared
    d_value = max(output[1] // n_heads, 1) if latent and output else d_head
    return Heads(n_heads, config.n_kv_heads or max(n_kv_heads, 1), d_head, d_value, d_model)


def _fits(heads: Heads, tensor: _Stored, *, free_inputs: bool) -> bool:
    roles = tensor.form.roles
    if heads.n_heads % heads.n_kv_heads or (tensor.form.paired and heads.d_head % 2):
        return False
    if tensor.form.head_axis and tensor.shape[0] != heads.count(roles[0]):
        return False
    # `kdim` and `vdim` are free, and so is the width of the encoder that cross-attention reads.
    if all(_is_shared(role) and (free_inputs or role.endswith("_cross")) for role in roles):
        return tensor.out_in[0] == heads.shape(roles)[0]
    return tensor.out_in == heads.shape(roles)


def _misfit(tensor: _Stored, heads: Heads, config: Config) -> EigenhouseError:
    detail = (
        f"{tensor.name} is {list(tensor.shape)}, which does not fit {heads.n_heads} heads of size "
        f"{heads.d_head} ({heads.n_kv_heads} for keys and values) in a width of {heads.d_model}"
    )
    if config.n_heads is not None:
        return contradiction(detail)
    return EigenhouseError(f"{detail}. Pass the right --n-heads, or put the model's config.json beside it.")
