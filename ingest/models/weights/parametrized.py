"""Weights that are stored as their ingredients: a mask, a length and a direction, or a norm to divide by."""

import functools
import re
from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from eigenhouse.ingest.math.arrays import Floats
from eigenhouse.ingest.models.weights.tensor import BYTE_TYPES, FLOAT_BYTES, Rows, Tensor
from eigenhouse.warehouse.basics.errors import EigenhouseError

_PARAMETRIZED = re.compile(r"(?P<module>(?:.+\.)?)parametrizations\.(?P<name>\w+)\.(?P<part>.+)")
_REMEDY = (
    "Ingest the live model, or make the weights permanent before saving them, with `prune.remove` or "
    "`parametrize.remove_parametrizations`."
)

Parts = dict[str, Tensor]


def resolved(tensors: Mapping[str, Tensor]) -> tuple[dict[str, Tensor], list[str]]:
    """Return the tensors as the model uses them, and the names of those that had to be worked out."""
    kept, ingredients = dict(tensors), _ingredients(tensors)
    for name, parts in ingredients.items():
        for part in parts.values():
            kept.pop(part.name, None)
        if name in kept:
            raise EigenhouseError(f"{name} is stored both whole and as its ingredients. {_REMEDY}")
        kept[name] = _combined(name, parts)
    return kept, list(ingredients)


def _ingredients(tensors: Mapping[str, Tensor]) -> dict[str, Parts]:
    """Return each stored-apart weight's tensors, by the names that `parametrize` gives them."""
    found: dict[str, Parts] = {}

    def collect(name: str, **parts: str) -> None:
        found[name] = {part: tensors[stored] for part, stored in parts.items() if stored in tensors}

    for name, tensor in tensors.items():
        if match := _PARAMETRIZED.fullmatch(name):
            found.setdefault(match["module"] + match["name"], {})[match["part"].removeprefix("0.")] = tensor
        elif name.endswith("_orig") and (base := name.removesuffix("_orig")):
            if base.endswith("weight") or f"{base}_mask" in tensors:
                collect(base, original=name, mask=f"{base}_mask", _u=f"{base}_u", _v=f"{base}_v")
        elif name.endswith("weight_g") and (direction := f"{name[:-1]}v") in tensors:
            collect(name[:-2], original0=name, original1=direction)
        elif name.endswith("weight") and tensor.ndim > 1:
            module = name.removesuffix("weight")
            for mask in (f"{name}_mask", f"{module}mask"):
                if mask in tensors and tensors[mask].shape == tensor.shape:
                    collect(name, original=name, mask=mask)
            if f"{module}mask_scores" in tensors:  # movement pruning, whose threshold is not saved
                collect(name, original=name, mask_scores=f"{module}mask_scores")
    return found


def _combined(name: str, parts: Parts) -> Tensor:
    original = parts.get("original") or parts.get("original1")
    rows = None
    if original is not None and original.size and original.ndim:
        if parts.keys() == {"original", "mask"}:
            rows = _masked(original, parts["mask"])
        elif parts.keys() == {"original0", "original1"}:
            rows = _weight_norm(parts["original0"], original)
        elif parts.keys() == {"original", "_u", "_v"}:
            rows = _spectral_norm(original, parts["_u"], parts["_v"])
    if original is None or rows is None:
        stored = " and ".join(part.name for part in list(parts.values())[:3])
        raise EigenhouseError(
            f"{name} is stored as {stored}, and the file does not say how a parametrization or pruning "
            f"method turns that into the weight. {_REMEDY}"
        )
    return replace(original.computed(original.shape, rows), name=name)


def _masked(original: Tensor, mask: Tensor) -> Rows | None:
    if mask.shape != original.shape or not _is_readable(mask):
        return None
    return lambda first, last: original.rows(first, last) * mask.rows(first, last)


def _weight_norm(length: Tensor, direction: Tensor) -> Rows | None:
    kept = length.shape or (1,) * direction.ndim
    fits = len(kept) == direction.ndim and all(
        a in (1, b) for a, b in zip(kept, direction.shape, strict=True)
    )
    if not fits or sum(size > 1 for size in kept) > 1 or not _is_readable(length):
        return None

    @functools.cache
    def scales() -> Floats:
        axes = tuple(axis for axis, size in enumerate(kept) if size == 1)
        norms = np.sqrt(np.square(direction.values(), dtype=np.float64).sum(axes, keepdims=True))
        by_row = np.broadcast_to(length.values().reshape(kept) / norms, (*direction.shape[:-1], kept[-1]))
        return by_row.reshape(-1, kept[-1])

    return lambda first, last: direction.rows(first, last) * scales()[first:last]


def _spectral_norm(original: Tensor, left: Tensor, right: Tensor) -> Rows | None:
    # Torch puts the outputs first, which for a transposed convolution are the second axis.
    axis = next((axis for axis, size in enumerate(original.shape[:2]) if (size,) == left.shape), None)
    if axis is None or right.shape != (original.size // left.size,) or not _is_readable(left, right):
        return None

    @functools.cache
    def largest() -> np.float64:
        matrix = np.moveaxis(original.values(), axis, 0).reshape(left.size, -1)
        return np.float64(left.values().astype(np.float64) @ matrix @ right.values())

    return lambda first, last: original.rows(first, last) / largest()


def _is_readable(*tensors: Tensor) -> bool:
    return all(tensor.dtype in (*FLOAT_BYTES, *BYTE_TYPES) for tensor in tensors)
