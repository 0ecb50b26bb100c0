"""What running a model needs to know about its family. Most families need nothing here."""

from typing import Any

_ROTARY_SETTINGS = ("rope_parameters", "rope_theta", "rotary_dim")
# Position 0 is the row after the padding id, and the config counts the rows before it too.
_COUNTING_FROM_PADDING = ("camembert", "data2vec-text", "roberta", "xlm-roberta", "xlm-roberta-xl")
_LAYERS_WITHOUT_ATTENTION = ("conv", "linear_attention", "mamba", "mlp", "moe", "recurrent")


def is_bloom_attention(module: Any) -> bool:
    """Return whether a module is BLOOM's attention, which bypasses transformers' attention interface."""
    return type(module).__name__ == "BloomAttention"


def split_bloom(attention: Any, fused: Any, given: dict[str, Any]) -> tuple[Any, ...]:
    """Return what the interface would get, from the fused projection's output and the module's arguments.

    That is queries, keys and values of (batch, heads, tokens, d), then the mask and the keywords.
    """
    heads = fused.unflatten(-1, (attention.num_heads, 3, -1)).transpose(1, 2)
    bias = attention.beta * given["alibi"].unflatten(0, heads.shape[:2])
    keywords = {"scaling": attention.inv_norm_factor, "position_bias": bias}
    return *heads.unbind(-2), given["attention_mask"], keywords


def declares_rotation(config: Any) -> bool:
    """Return whether a text config has rotary settings. Only running it shows which layers use them."""
    return any(getattr(config, name, None) for name in _ROTARY_SETTINGS)


def scales_with_length(config: Any) -> bool:
    """Return whether the rotary frequencies may depend on the length of the input."""
    return any(kind in str(getattr(config, "rope_parameters", "")) for kind in ("dynamic", "longrope"))


def trained_length(config: Any) -> int | None:
    """Return the longest context that a text config was made for, if it says."""
    length = getattr(config, "max_position_embeddings", None)
    return length if isinstance(length, int) and length > 0 else None


def position_table_length(config: Any) -> int | None:
    """Return the size of the table that positions index. Where they are computed there is no limit."""
    # GPT-J and CodeGen rotate, but look their angles up in a table.
    computed = getattr(config, "rope_parameters", None) or getattr(config, "alibi", False)
    length = None if computed else trained_length(config)
    if length and config.model_type in _COUNTING_FROM_PADDING:
        return length - int(config.pad_token_id or 0) - 1
    return length


def attention_layers(config: Any) -> list[int]:
    """Return the layers that attend. A hybrid model mixes them with recurrent or convolutional ones."""
    kinds = getattr(config, "layer_types", None) or getattr(config, "layers_block_type", None) or ()
    skipped = {layer for layer, kind in enumerate(kinds) if kind in _LAYERS_WITHOUT_ATTENTION}
    return [layer for layer in range(config.num_hidden_layers) if layer not in skipped]


def cached_windows(config: Any) -> list[int | None] | None:
    """Return each layer's own sliding window, or None if the cache is not a key and a value for each head."""
    if getattr(config, "num_kv_shared_layers", None) or getattr(config, "kv_lora_rank", None):
        return None
    window = getattr(config, "sliding_window", None)
    sizes = {"sliding_attention": window, "chunked_attention": getattr(config, "attention_chunk_size", None)}
    kinds = getattr(config, "layer_types", None)
    return [sizes.get(kind) for kind in kinds] if kinds else [window] * config.num_hidden_layers


def layer_list(model: Any, config: Any) -> tuple[str, list[Any]]:
    """Return the name and members of the container of a text config's layers. Both are empty without one."""
    from torch import nn

    found: list[tuple[int, str, list[Any]]] = []

    def search(module: Any, name: str, is_text: bool) -> None:
        own, members = vars(module).get("config"), list(module.children())
        is_text = own is config if hasattr(own, "model_type") else is_text
        is_list = isinstance(module, nn.ModuleList | nn.ModuleDict | nn.Sequential)
        if is_text and is_list and len(members) == config.num_hidden_layers:
            found.append((sum(parameter.numel() for parameter in module.parameters()), name, members))
            return
        for child_name, child in module.named_children():
            search(child, f"{name}.{child_name}".lstrip("."), is_text)

    search(model, "", True)
    return max(found, key=lambda entry: entry[0], default=(0, "", []))[1:]
