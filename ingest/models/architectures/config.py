"""What a config says about a model's shape, whichever keys it uses."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from eigenhouse.ingest.models.architectures.families import FAMILIES, Family
from eigenhouse.warehouse.basics.errors import EigenhouseError

_MAX_COUNT = 2**31 - 1
LAYER_COUNTS = ("num_hidden_layers", "n_layer", "n_layers", "num_layers")
_KEYS = {
    "n_layers": LAYER_COUNTS,
    "n_heads": ("num_attention_heads", "n_head", "n_heads", "num_heads"),
    "n_kv_heads": ("num_key_value_heads", "n_key_value_heads"),
    "d_head": ("head_dim", "d_head", "d_kv"),
    "d_model": ("hidden_size", "n_embd", "n_embed", "d_model"),
    "d_mlp": ("intermediate_size", "n_inner", "ffn_dim", "ffn_hidden_size"),
    "n_tokens": ("vocab_size",),
}

# A known family reads each of these sizes from one key, which is Llama's unless the family names another.
# Its config may still hold other spellings that the model never reads, so those are ignored.
_LLAMA_KEYS = {
    "n_kv_heads": ("num_key_value_heads",),
    "d_head": ("head_dim",),
    "d_mlp": ("intermediate_size",),
}
# timm saves only a name. These sizes have one head count throughout its registry.
_TIMM_VIT = re.compile(r"(?:vit|deit3?)_(tiny|small|base|large|huge)_(?:distilled_)?patch\d+_\w+")
_TIMM_HEADS = {
    ("tiny", 192): 3,
    ("small", 384): 6,
    ("base", 768): 12,
    ("large", 1024): 16,
    ("huge", 1280): 16,
}


@dataclass(frozen=True)
class Config:
    """The shape of one stack of layers. None means that the config does not say."""

    architecture: str | None = None  # a wrapper's own type, such as llava
    model_type: str | None = None  # that of the stack
    family: Family | None = None
    tied: bool | None = None
    n_layers: int | None = None
    n_heads: int | None = None
    n_kv_heads: int | None = None
    d_head: int | None = None
    d_model: int | None = None
    d_mlp: int | None = None
    n_tokens: int | None = None
    n_sharing_layers: int = 0  # the last layers, which use earlier layers' keys and values
    n_draft_layers: int = 0  # saved after the last layer, to predict further tokens
    keys_are_values: bool = False


def read_config(document: Mapping[str, Any], stack: str | None = None) -> Config:
    """Return what matters of a transformers, timm, nanoGPT or TransformerLens config.

    It describes the text model, unless `stack` names another.
    """
    own, model_type = _section(document, stack)
    family = FAMILIES.get(model_type or "")
    if family is not None and family.two_stacks and stack not in ("encoder", "decoder"):
        family = None
    if family is not None and own is not document and "num_attention_heads" not in own:
        own = _defaults(str(model_type)) | dict(own)
    keys = _KEYS if family is None else {**_KEYS, **_LLAMA_KEYS, **family.keys}
    counts = {
        field: _count(own, [key.format(stack=stack) for key in names], strict=family is not None)
        for field, names in keys.items()
    }
    if model_type == "falcon" and not own.get("new_decoder_architecture"):
        counts["n_kv_heads"] = 1 if own.get("multi_query", True) else counts["n_heads"]
    elif model_type == "falcon":
        counts["n_kv_heads"] = _count(own, ["num_kv_heads"], strict=True)
    counts["n_heads"] = counts["n_heads"] or _timm_heads(own)
    ties = [said for part in (document, own) if isinstance(said := part.get("tie_word_embeddings"), bool)]
    tied_by_default = None if family is None else family.tied
    shares_keys = family is not None and family.shares_keys
    return Config(
        architecture=_type_of(document) or model_type,
        model_type=model_type,
        family=family,
        tied=any(ties) if ties else tied_by_default,
        n_sharing_layers=(_count(own, ["num_kv_shared_layers"], strict=False) or 0) if shares_keys else 0,
        n_draft_layers=_count(own, ["num_nextn_predict_layers"], strict=False) or 0,
        keys_are_values=shares_keys and own.get("attention_k_eq_v") is True,
        **counts,
    )


def _section(document: Mapping[str, Any], stack: str | None) -> tuple[Mapping[str, Any], str | None]:
    """Return the part of a config that describes a stack, and the stack's model type."""
    side = "vision" if stack == "vision" else "text"
    inner = next(
        (part for key in (stack, f"{side}_config") if isinstance(part := document.get(key or ""), Mapping)),
        None,
    )
    outer_type = _type_of(document)
    if inner is None:
        return document, None if outer_type == "timm_wrapper" else outer_type
    implied = f"{outer_type}_{side}_model"
    return inner, _type_of(inner) or (implied if implied in FAMILIES else outer_type)


def _timm_heads(document: Mapping[str, Any]) -> int | None:
    name, width = document.get("architecture"), _count(document, ["num_features"], strict=False)
    found = _TIMM_VIT.fullmatch(name) if isinstance(name, str) else None
    return _TIMM_HEADS.get((found[1], width)) if found and width and not document.get("model_args") else None


def config_of_module(module: Any) -> dict[str, Any]:
    """Return what a model in memory says about itself, as its config file would."""
    # DistributedDataParallel hides the config one level down.
    for part in (module, getattr(module, "module", None)):
        config = getattr(part, "config", None) or getattr(part, "cfg", None)
        if hasattr(config, "model_type") and hasattr(config, "to_dict"):
            return dict(config.to_dict())  # type: ignore[union-attr]
        said = dict(config) if isinstance(config, Mapping) else dict(getattr(config, "__dict__", {}))
        if any(key in said for key in _KEYS["n_heads"]):
            return said
    counts = {
        value
        for part in module.modules()
        for key in _KEYS["n_heads"]
        if isinstance(value := getattr(part, key, None), int)
    }
    if len(counts) > 1 and any(hasattr(part, "in_proj_weight") for part in module.modules()):
        return {"model_type": "mixed_head_counts"}  # no one count splits every layer rightly
    return {"num_heads": counts.pop()} if len(counts) == 1 else {}


def config_of_checkpoint(checkpoint: Any) -> dict[str, Any]:
    """Return the config that nanoGPT saves beside the state dict."""
    arguments = checkpoint.get("model_args")
    return dict(arguments) if isinstance(arguments, Mapping) else {}


def config_of_params(params: Mapping[str, Any]) -> dict[str, Any]:
    """Return Meta's or Mistral's `params.json` in transformers' words."""
    width, n_heads = (_count(params, [key], strict=True) for key in ("dim", "n_heads"))
    if width is None or n_heads is None:
        raise EigenhouseError("params.json lacks dim or n_heads. Restore the model's own file.")
    return {
        "hidden_size": width,
        "num_attention_heads": n_heads,
        "num_key_value_heads": _count(params, ["n_kv_heads"], strict=True) or n_heads,
        "head_dim": _count(params, ["head_dim"], strict=True) or width // n_heads,
        "num_hidden_layers": _count(params, ["n_layers"], strict=True),
    }


def contradiction(detail: str) -> EigenhouseError:
    """Return the refusal of a config that does not describe the tensors."""
    return EigenhouseError(
        f"The config contradicts the weights: {detail}. Use the config.json that was saved with them."
    )


def _type_of(document: Mapping[str, Any]) -> str | None:
    name = document.get("model_type")
    return name[:100] if isinstance(name, str) and name and name.isprintable() else None


def _count(document: Mapping[str, Any], keys: list[str], *, strict: bool) -> int | None:
    for key in keys:
        value = document.get(key)
        if type(value) is int and 0 < value <= _MAX_COUNT:
            return value
        if strict and value is not None:
            raise EigenhouseError(f"The config's {key} is {value!r:.60}. Make it a whole number above 0.")
    return None


def _defaults(model_type: str) -> dict[str, Any]:
    # Published wrappers leave out every value of the text model that equals its default.
    from transformers import AutoConfig

    defaults = AutoConfig.for_model(model_type).to_dict()
    return {key: defaults[key] for key in ("num_attention_heads", "num_key_value_heads") if key in defaults}
