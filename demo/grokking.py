"""A one-layer transformer that first memorises addition modulo 47, and much later generalises."""

from pathlib import Path
from typing import Any

import torch
from safetensors.torch import save_file
from torch import Tensor
from torch.nn.functional import cross_entropy

from eigenhouse.ingest.basics.progress import progress

EPOCHS = 2500
_EPOCHS_PER_CHECKPOINT = 100
_MODULUS, _D_MODEL, _HEADS, _D_HEAD, _D_MLP = 47, 64, 4, 16, 256
_SEED = 0
# Named and shaped as TransformerLens saves them. The last token of the vocabulary is `=`.
_SHAPES = {
    "embed.W_E": (_MODULUS + 1, _D_MODEL),
    "pos_embed.W_pos": (3, _D_MODEL),
    "blocks.0.attn.W_Q": (_HEADS, _D_MODEL, _D_HEAD),
    "blocks.0.attn.W_K": (_HEADS, _D_MODEL, _D_HEAD),
    "blocks.0.attn.W_V": (_HEADS, _D_MODEL, _D_HEAD),
    "blocks.0.attn.W_O": (_HEADS, _D_HEAD, _D_MODEL),
    "blocks.0.mlp.W_in": (_D_MODEL, _D_MLP),
    "blocks.0.mlp.W_out": (_D_MLP, _D_MODEL),
    "unembed.W_U": (_D_MODEL, _MODULUS),
}


def train(folder: Path, epochs: int) -> list[dict[str, Any]]:
    """Train on half of all pairs, and save a checkpoint every hundred epochs. Return their scores."""
    generator = torch.Generator().manual_seed(_SEED)
    weights = {
        name: (0.8 / _D_MODEL**0.5 * torch.randn(shape, generator=generator)).requires_grad_()
        for name, shape in _SHAPES.items()
    }
    pairs = torch.cartesian_prod(torch.arange(_MODULUS), torch.arange(_MODULUS))
    seen, unseen = pairs[torch.randperm(len(pairs), generator=generator)].chunk(2)
    optimizer = torch.optim.AdamW(weights.values(), lr=3e-3, weight_decay=1.0, betas=(0.9, 0.98))
    rows = []
    with progress("Epochs", epochs) as advance:
        for epoch in range(epochs + 1):
            if epoch % _EPOCHS_PER_CHECKPOINT == 0:
                save_file(weights, folder / f"checkpoint_epoch_{epoch:05d}.safetensors")
                rows.append(
                    {"step": epoch} | _scores("train", weights, seen) | _scores("test", weights, unseen)
                )
                advance(_EPOCHS_PER_CHECKPOINT if epoch else 0)
            optimizer.zero_grad()
            cross_entropy(_logits(weights, seen), _sums(seen)).backward()
            optimizer.step()
    return rows


def _sums(pairs: Tensor) -> Tensor:
    return pairs.sum(dim=1) % _MODULUS


def _logits(weights: dict[str, Tensor], pairs: Tensor) -> Tensor:
    """Return the logits after `a b =`. With one layer, only that last position needs a query or the MLP."""
    w_e, w_pos, w_q, w_k, w_v, w_o, w_in, w_out, w_u = (weights[name] for name in _SHAPES)
    tokens = torch.cat([pairs, torch.full((len(pairs), 1), _MODULUS)], dim=1)
    # A product with one-hot rows, because the gradient of indexing is summed in no fixed order.
    stream = torch.nn.functional.one_hot(tokens).float() @ w_e + w_pos  # (pairs, 3, d_model)
    last = stream[:, -1]
    queries = torch.einsum("bd,hde->bhe", last, w_q)
    keys, values = (torch.einsum("btd,hde->bthe", stream, w) for w in (w_k, w_v))
    attention = ((keys * queries[:, None]).sum(dim=-1) / _D_HEAD**0.5).softmax(dim=1)
    last = last + torch.einsum("bhe,hed->bd", (attention[..., None] * values).sum(dim=1), w_o)
    return (last + (last @ w_in).relu() @ w_out) @ w_u


@torch.no_grad()
def _scores(split: str, weights: dict[str, Tensor], pairs: Tensor) -> dict[str, float]:
    logits, sums = _logits(weights, pairs), _sums(pairs)
    return {
        f"{split}_loss": cross_entropy(logits, sums).item(),
        f"{split}_accuracy": (logits.argmax(dim=1) == sums).double().mean().item(),
    }
