"""A LoRA adapter, as the scaled updates that it would add to its base model."""

import math
import re
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from eigenhouse.ingest.math.arrays import Doubles
from eigenhouse.ingest.models.weights.errors import Unsupported
from eigenhouse.ingest.models.weights.tensor import Tensor, product
from eigenhouse.warehouse.basics.errors import EigenhouseError

# In memory, the adapter's name follows the factor's.
_FACTOR = re.compile(
    r"(?P<module>.+)\.lora_(?P<embedding>embedding_)?(?P<side>[AB])(?P<adapter>\.(?!(?:weight|bias)$)\w+)?(\.weight)?"
)
_SAVED_WHOLE = re.compile(r"\.modules_to_save\.\w+")
PREFIX = "base_model.model."
# These start from the base model as it is. PiSSA and its like move a part of it into the factors.
_PLAIN_STARTS = (None, True, False, "gaussian", "eva", "orthogonal", "mica", "nora")
# PEFT switches each variant on by a setting of this form, so one that is newer than this list is refused.
_VARIANT = re.compile(r"use_\w+|\w+_config|target_parameters|alora_invocation_tokens|layer_replication")
_HARMLESS = re.compile(r"use_rslora|(runtime|velora|eva|corda|astra|loftq|lora_ga)_config")
_OTHER_FACTOR = re.compile(r"\.lora_(?!(embedding_)?[AB](\.|$))\w+")
_MARKS_OF_PEFT = re.compile(r"\.base_layer\.|^prompt_embeddings$")
_MERGE = "Merge it into its base model with `merge_and_unload()`, and ingest that."


def is_adapter(tensors: Mapping[str, Tensor], settings: Mapping[str, Any] | None) -> bool:
    """Return whether the tensors are an adapter's, of any kind."""
    peft_names = settings is not None and all(name.startswith("base_model.") for name in tensors)
    marked = settings is not None and any(map(_MARKS_OF_PEFT.search, tensors))
    return peft_names or marked or any(".lora_" in name and _FACTOR.fullmatch(name) for name in tensors)


def is_rescaled(scales: Mapping[str, float], settings: Mapping[str, Any] | None) -> bool:
    """Return whether a live adapter has other scales than its config gives."""
    settings = settings or {}
    return any(
        scale != _scale(module, _setting(module, settings, "r", "rank_pattern"), settings)
        for module, scale in scales.items()
    )


def updates(
    tensors: Mapping[str, Tensor], settings: Mapping[str, Any] | None, live_scales: Mapping[str, float]
) -> dict[str, Tensor]:
    """Return each update as `[out, in]` under its weight's name, and the modules that were trained whole."""
    if settings is None:
        raise EigenhouseError(
            "These are LoRA factors, and their scale is in adapter_config.json. Put that file beside them."
        )
    _require_plain_lora(tensors, settings)
    # Names as in memory come with the frozen base model, which an adapter's own file leaves out.
    with_base = any(factor and factor["adapter"] for factor in map(_FACTOR.fullmatch, tensors))
    pairs: dict[tuple[str, bool], dict[str, Tensor]] = {}
    found = {}
    for name, tensor in tensors.items():
        if factor := _FACTOR.fullmatch(name):
            module = factor["module"].removeprefix(PREFIX)
            pair = pairs.setdefault((module, bool(factor["embedding"])), {})
            if pair.setdefault(factor["side"], tensor) is not tensor:
                raise EigenhouseError(f"{module} has several adapters. Save one, and ingest its folder.")
        elif _SAVED_WHOLE.search(name) or not (with_base or ".base_layer." in name):
            own = _SAVED_WHOLE.sub("", name.removeprefix(PREFIX))
            found[own] = replace(tensor, name=own)
    for (module, is_embedding), pair in pairs.items():
        scale = live_scales.get(module)
        found[f"{module}.weight"] = _update(module, pair, settings, scale, is_embedding=is_embedding)
    return found


def _require_plain_lora(tensors: Mapping[str, Tensor], settings: Mapping[str, Any]) -> None:
    stated = settings.get("peft_type", "LORA")
    kind = getattr(stated, "value", stated)  # an enum, in memory
    variants = [kind] if kind != "LORA" else []
    variants += [
        key for key, on in settings.items() if on and _VARIANT.fullmatch(key) and not _HARMLESS.fullmatch(key)
    ]
    variants += [found[0][1:] for found in map(_OTHER_FACTOR.search, tensors) if found]
    if variants:
        raise Unsupported(
            f"This adapter ({variants[0]!s:.40}) is not a plain LoRA, so its update is not the product of "
            f"two factors. {_MERGE}"
        )
    start = settings.get("init_lora_weights")
    if (start.lower() if isinstance(start, str) else start) not in _PLAIN_STARTS:
        raise Unsupported(
            f"This adapter was initialized with {start!s:.40}, which is not known to leave the base model as "
            f"it was, so the product of its factors is not the update. {_MERGE} Or save it with PEFT's "
            "`path_initial_model_for_weight_conversion`."
        )


def _update(
    module: str,
    pair: Mapping[str, Tensor],
    settings: Mapping[str, Any],
    live_scale: float | None,
    *,
    is_embedding: bool,
) -> Tensor:
    shapes = {side: list(tensor.shape) for side, tensor in sorted(pair.items())}
    if [len(shape) for shape in shapes.values()] != [2, 2] or not 0 < shapes["A"][0] == shapes["B"][1]:
        raise Unsupported(f"The LoRA factors of {module} are {shapes}, not a pair of matrices. {_MERGE}")
    down, up = pair["A"], pair["B"]
    scale = _scale(module, down.shape[0], settings) if live_scale is None else live_scale

    def factors() -> tuple[Doubles, Doubles]:
        with np.errstate(all="ignore"):
            left, right = scale * up.values().astype(np.float64), down.values().astype(np.float64)
        return (right.T, left.T) if is_embedding else (left, right)

    shape = (down.shape[1], up.shape[0]) if is_embedding else (up.shape[0], down.shape[1])
    return replace(product(f"{module}.weight", shape, factors), dtype=down.dtype)


def _scale(module: str, rank: int, settings: Mapping[str, Any]) -> float:
    stated_rank = _setting(module, settings, "r", "rank_pattern")
    alpha = _setting(module, settings, "lora_alpha", "alpha_pattern")
    if stated_rank not in (None, rank) or type(alpha) not in (int, float) or not abs(alpha) < 1e30:
        raise EigenhouseError(
            f"adapter_config.json gives {module} r = {stated_rank!r:.20} and lora_alpha = {alpha!r:.20}, "
            f"and its factors have rank {rank}. Use the adapter_config.json that was saved with them."
        )
    return float(alpha) / (math.sqrt(rank) if settings.get("use_rslora") else rank)


def _setting(module: str, settings: Mapping[str, Any], key: str, exceptions_key: str) -> Any:
    """Return a module's setting: that of the first pattern to match the end of its name, as PEFT does."""
    exceptions = settings.get(exceptions_key) or {}
    try:
        for pattern, value in exceptions.items():
            if re.match(rf"(.*\.)?({pattern})$", module):
                return value
    except (re.error, OverflowError, RecursionError, AttributeError) as error:
        raise EigenhouseError(
            f"The {exceptions_key} in adapter_config.json is not a table of patterns. Restore that file."
        ) from error
    return settings.get(key)
