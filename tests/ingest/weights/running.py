"""Which weights belong to a head, found by running the model and with no table of layouts.

Gradients show which entries feed a head's queries, keys and values, and which read its output.
"""

import copy
import re
from contextlib import contextmanager
from typing import NamedTuple
from unittest.mock import patch

import torch
from torch import nn
from torch.nn import functional
from transformers.models.bloom.modeling_bloom import BloomAttention

LAYER = 1
ROLES = ("W_Q", "W_K", "W_V")


class Site(NamedTuple):
    """One attention: its turn in the forward pass, and a pattern for the names of the weights around it."""

    turn: int = LAYER
    scope: str = rf"\.{LAYER}\."


SECOND_LAYER = Site()


@contextmanager
def _tapped(tap):
    """Pass each layer's q, k and v, as `[batch, heads, tokens, size]`, through `tap`."""
    attend, split = functional.scaled_dot_product_attention, BloomAttention._reshape

    def tapped_attend(query, key, value, *args, **settings):
        key, value = (x.repeat_interleave(query.shape[1] // x.shape[1], dim=1) for x in (key, value))
        return attend(*tap(query, key, value), *args, **settings)

    def without_softcap(module, query, key, value, *_, **__):
        return tapped_attend(query, key, value, is_causal=True).transpose(1, 2), None

    with (
        patch("transformers.models.gemma2.modeling_gemma2.eager_attention_forward", without_softcap),
        patch("transformers.models.gpt_oss.modeling_gpt_oss.eager_attention_forward", without_softcap),
        patch.object(functional, "scaled_dot_product_attention", tapped_attend),
        patch.object(BloomAttention, "_reshape", lambda *args: tap(*split(*args))),
    ):
        yield


def run(model, inputs, only_heads=None, site=SECOND_LAYER):
    """Return the output, and the q, k and v of `site`. `only_heads` silences its other heads."""
    calls = []

    def tap(query, key, value):
        calls.append((query, key, value))
        if only_heads is None or len(calls) != site.turn + 1:
            return query, key, value
        kept = torch.tensor([head in only_heads for head in range(query.shape[1])])
        return query.detach(), key.detach(), value.detach() * kept[:, None, None]

    with _tapped(tap):
        output = inputs(model) if callable(inputs) else model(inputs)
    return getattr(output, "logits", output), dict(zip(ROLES, calls[site.turn], strict=True))


def _reached(model, output, site=SECOND_LAYER):
    """Return the entries of the layer's matrices that `output` depends on."""
    matrices = {
        name: value
        for name, value in model.named_parameters()
        if value.ndim > 1 and re.search(site.scope, name)
    }
    direction = torch.randn(output.shape, generator=torch.Generator().manual_seed(0))
    gradients = torch.autograd.grad(
        output, list(matrices.values()), direction, retain_graph=True, materialize_grads=True
    )
    return {name: g != 0 for name, g in zip(matrices, gradients, strict=True) if g.any()}


def trace_heads(model, inputs, site=SECOND_LAYER):
    """Return `{role: [(parameter name, mask) for each head]}`."""
    model = copy.deepcopy(model)
    for module in list(model.modules()):
        for name, _ in list(module.named_children()):
            if re.fullmatch(r"[qk]_(layer)?norm", name):  # OLMo's ties each head to all the others
                setattr(module, name, nn.Identity())
    _, vectors = run(model, inputs, site=site)
    traced = {}
    for role, by_head in vectors.items():
        traced[role] = []
        for head in by_head.unbind(1):
            ((name, mask),) = _reached(model, head, site).items()
            if not traced[role] or not mask.equal(traced[role][-1][1]):  # a group shares its keys and values
                traced[role].append((name, mask))
    always = _reached(model, run(model, inputs, (), site)[0], site)
    traced["W_O"] = []
    for head in range(len(traced["W_Q"])):
        reached = _reached(model, run(model, inputs, (head,), site)[0], site)
        found = set(reached) - set(always)
        # Qwen3.5 keeps a gate on each head's output among the rows of its queries.
        if (queries := traced["W_Q"][head][0]) in found:
            traced.setdefault("W_attn_gate", []).append((queries, reached[queries]))
        (name,) = found - {queries}
        traced["W_O"].append((name, reached[name]))
    return traced


def trace_gate(model, inputs):
    """Return the masks of the entries that feed the layer's activation function."""
    seen = []
    for name, module in model.named_modules():
        if re.search(rf"\.{LAYER}\..*act\w*_fn$", name):
            module.register_forward_pre_hook(lambda _, given: seen.append(given[0].flatten()))
    model(inputs)
    return {name: mask for name, mask in _reached(model, torch.cat(seen)).items() if ".mlp." in name}


def _attend(*vectors):
    return functional.scaled_dot_product_attention(*vectors, is_causal=True)


class _Stack(nn.Module):
    def __init__(self, name, block):
        super().__init__()
        self.name = name
        self.add_module(name, nn.ModuleList(nn.ModuleDict({"attn": block()}) for _ in range(2)))

    def forward(self, x):
        for block in getattr(self, self.name):
            x = x + block.attn(x)
        return x


class _NanoAttention(nn.Module):
    def __init__(self):
        super().__init__()
        self.n_head, self.c_attn, self.c_proj = 4, nn.Linear(16, 48, False), nn.Linear(16, 16, False)

    def forward(self, x):
        parts = (part.unflatten(2, (4, 4)).transpose(1, 2) for part in self.c_attn(x).split(16, dim=2))
        return self.c_proj(_attend(*parts).transpose(1, 2).flatten(2))


class _LensAttention(nn.Module):
    def __init__(self):
        super().__init__()
        self.W_Q, self.W_K, self.W_V = (nn.Parameter(torch.randn(4, 16, 3) / 4) for _ in ROLES)
        self.W_O = nn.Parameter(torch.randn(4, 3, 16) / 4)

    def forward(self, x):
        parts = (torch.einsum("btm,hmd->bhtd", x, w) for w in (self.W_Q, self.W_K, self.W_V))
        return torch.einsum("bhtd,hdm->btm", _attend(*parts), self.W_O)


class _GrokkingAttention(nn.Module):
    def __init__(self):
        super().__init__()
        self.W_Q, self.W_K, self.W_V = (nn.Parameter(torch.randn(4, 3, 16) / 4) for _ in ROLES)
        self.W_O = nn.Parameter(torch.randn(16, 12) / 4)

    def forward(self, x):
        parts = (torch.einsum("btm,hdm->bhtd", x, w) for w in (self.W_Q, self.W_K, self.W_V))
        return _attend(*parts).transpose(1, 2).flatten(2) @ self.W_O.T


class _TimmAttention(nn.Module):
    def __init__(self):
        super().__init__()
        self.num_heads, self.qkv, self.proj = 4, nn.Linear(16, 48, False), nn.Linear(16, 16, False)

    def forward(self, x):
        parts = self.qkv(x).unflatten(2, (3, 4, 4)).permute(2, 0, 3, 1, 4)
        return self.proj(_attend(*parts).transpose(1, 2).flatten(2))


class _NarrowKeys(nn.MultiheadAttention):
    def __init__(self):
        super().__init__(16, 4, kdim=10, vdim=6, batch_first=True)

    def forward(self, x):
        return super().forward(x, x[..., :10], x[..., :6], need_weights=False)[0]


PLAIN_MODELS = {
    "nanogpt": lambda: _Stack("h", _NanoAttention),
    "transformer_lens": lambda: _Stack("blocks", _LensAttention),
    "grokking": lambda: _Stack("blocks", _GrokkingAttention),
    "timm_vit": lambda: _Stack("blocks", _TimmAttention),
    "multihead_attention-kdim": lambda: _Stack("layers", _NarrowKeys),
    "multihead_attention": lambda: nn.TransformerEncoder(
        nn.TransformerEncoderLayer(16, 4, 24, dropout=0, batch_first=True), 2
    ),
}
