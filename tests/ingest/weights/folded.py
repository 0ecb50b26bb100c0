"""A layer's maps from and to the stream, measured on the running model and with no table of norms.

Near zero a norm is linear, since its epsilon outweighs the variance. So a layer without biases or an MLP,
given tiny inputs, shows its matrices with every norm folded in.
"""

import copy
import re

import numpy as np
import torch
from torch.utils._pytree import tree_map
from transformers import Cache

from tests.ingest.weights.running import _tapped

TINY = 1e-12


def with_random_norms(model):
    """Return the model, with gains and biases that are far from their initial values."""
    generator = torch.Generator().manual_seed(0)
    for name, value in model.named_parameters():
        if value.ndim == 1 or "norm" in name:
            value.data = 0.2 + 1.5 * torch.rand(value.shape, generator=generator)
    return model


@torch.no_grad()
def running_heads(model, inputs, stack=""):
    """Return `(q, k, v, o)` for each layer, as `[heads, out, in]`. `stack` is part of the layers' name."""
    model = copy.deepcopy(model)
    named = dict(model.named_modules())
    layers = [named[name] for name in named if re.fullmatch(rf".*{stack}.*\b(layers?|h|block)\.\d+", name)]
    layers = [one for one in layers if not any(one in list(other.modules())[1:] for other in layers)]
    calls = {}
    for layer in layers:
        for name, value in layer.named_parameters():
            is_own = re.search("attn|attention", name, re.I) and not re.search("EncDec|encoder_attn", name)
            if name.endswith("bias") or (value.ndim > 1 and not is_own):
                value.zero_()
        layer.register_forward_pre_hook(
            lambda one, *call: calls.setdefault(one, call) and None, with_kwargs=True
        )
    with _tapped(lambda *vectors: vectors):
        inputs(model) if callable(inputs) else model(inputs)
    return [_maps(layer, *calls[layer]) for layer in layers]


def _maps(layer, arguments, settings):
    stream, *others = arguments

    def run(x, values):
        """Give every token of sequence n the stream `x[n]` and `values[n]`.

        Position 0 is read, where nothing rotates.
        """
        seen = []

        def tap(*vectors):
            seen.append([one[:, :, 0] / TINY for one in vectors])
            is_own = len(seen) == 1
            return *vectors[:2], (TINY * values * is_own).expand_as(vectors[2]) if is_own else vectors[2]

        def for_every_sequence(value):
            if isinstance(value, torch.Tensor) and value.ndim > 1 and len(value) > 1:
                return torch.cat([value] * (len(x) // len(stream)))
            return None if isinstance(value, Cache) else value

        given, named = tree_map(for_every_sequence, (others, settings))
        with _tapped(tap):
            output = layer((TINY * x[:, None]).repeat(1, stream.shape[1], 1), *given, **named)
        return seen[0], (output[0] if isinstance(output, tuple) else output)[:, 0] / TINY

    identity = torch.eye(stream.shape[-1])
    read, passed = run(identity, torch.zeros(()))
    assert torch.allclose(passed, identity, atol=1e-6), "the layer rewrites the stream"
    q, k, v = (columns.movedim(0, -1) for columns in read)
    n_heads, size, _ = v.shape
    z = torch.eye(n_heads * size).reshape(-1, n_heads, 1, size)
    o = run(torch.zeros(len(z), len(identity)), z)[1].reshape(n_heads, size, -1).mT
    if v.sum(dim=-1).abs().max() < 1e-4 * v.abs().max():  # nothing reads the stream's mean
        o = o - o.mean(dim=1, keepdim=True)
    return [one.double().numpy() for one in (q, k, v, o)]


def explicit_scores(layers):
    """Return copying by `(layer, head)` and every score by its key, from circuits that are multiplied out."""
    ov = {(n, head): o[head] @ v[head] for n, (_, _, v, o) in enumerate(layers) for head in range(len(o))}
    copying, scores = {}, {}
    for (layer, head), own in ov.items():
        eigenvalues = np.linalg.eigvals(own)
        copying[layer, head] = eigenvalues.sum().real / np.abs(eigenvalues).sum()
        qk = layers[layer][0][head].T @ layers[layer][1][head]  # query stream by key stream
        for kind, reader in {"q": qk.T, "k": qk, "v": own}.items():
            for source, writer in ov.items():
                if source[0] < layer:
                    size = np.linalg.norm(reader) * np.linalg.norm(writer)
                    scores[layer, head, kind, *source] = np.linalg.norm(reader @ writer) / size
    return copying, scores
