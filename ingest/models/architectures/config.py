"""What a config says about a model's shape, whichever keys it uses."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from eigenhouse.ingest.models.architectures.layouts import FAMILIES, Family
from eigenhouse.warehouse.errors import EigenhouseError

_MAX_COUNT = 2**31 - 1
_KEYS = {
    "n_layers": ("num_hidden_layers", "n_layer", "n_layers", "num_layers"),
    "n_heads": ("num_attention_heads", "n_head", "n_heads", "num_heads"),
    "n_kv_heads": ("num_key_value_heads", "n_key_value_heads"),
    "d_head": ("head_dim", "d_head", "d_kv"),
    "d_model": ("hidden_size", "n_embd", "n_embed", "d_model"),
    "d_mlp": ("intermediate_size", "n_inner", "ffn_dim", "ffn_hidden_size"),
    "n_tokens": ("vocab_size",),
}


@dataclass(frozen=True)
class Config:
    """The text model's shape. None means that the config does not say."""

    architecture: str | None = None  # a wrapper's own type, such as llava
    model_type: str | None = None  # that of its text model
    tied: bool | None = None
    n_layers: int | None = None
    n_heads: int | None = None
    n_kv_heads: int | None = None
    d_head: int | None = None
    d_model: int | None = None
    d_mlp: int | None = None
    n_tokens: int | None = None

    @property
    def family(self) -> Family | None:
        return FAMILIES.get(self.model_type or "")


def read_config(document: Mapping[str, Any]) -> Config:
    """Return what matters of a transformers, nanoGPT or TransformerLens config."""
    inner = document.get("text_config")
    text = inner if isinstance(inner, Mapping) else document
    model_type = _type_of(text) or _type_of(document)
    family = FAMILIES.get(model_type or "")
    if family is not None and text is not document and "num_attention_heads" not in text:
        text = _defaults(str(model_type)) | dict(text)
    counts = {field: _count(text, keys, strict=family is not None) for field, keys in _KEYS.items()}
    if model_type == "falcon" and not text.get("new_decoder_architecture"):
        counts["n_kv_heads"] = 1 if text.get("multi_query", True) else counts["n_heads"]
    elif model_type == "falcon":
        counts["n_kv_heads"] = _count(text, ("num_kv_heads",), strict=True)
    ties = [said for part in (document, text) if isinstance(said := part.get("tie_word_embeddings"), bool)]
    tied = any(ties) if ties else None if family is None else family.tied
    return Config(_type_of(document) or model_type, model_type, tied, **counts)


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


def config_of_checkpoint(checkpoint: Mapping[Any, Any]) -> dict[str, Any] | None:
    """Return the config that nanoGPT saves beside the state dict."""
    arguments = checkpoint.get("model_args")
    return dict(arguments) if isinstance(arguments, Mapping) else None


def contradiction(detail: str) -> EigenhouseError:
    """Return the refusal of a config that does not describe the tensors."""
    return EigenhouseError(
        f"The config contradicts the weights: {detail}. Use the config.json that was saved with them."
    )


def _type_of(document: Mapping[str, Any]) -> str | None:
    name = document.get("model_type")
    return name[:100] if isinstance(name, str) and name and name.isprintable() else None


def _count(document: Mapping[str, Any], keys: tuple[str, ...], *, strict: bool) -> int | None:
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
