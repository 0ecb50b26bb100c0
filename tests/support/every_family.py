"""Every text family of the installed transformers, built small."""

import copy
import warnings

from tests.support.models import BOS, EOS, FAMILIES, PAD, VOCABULARY, tiny_model

_MOST_PARAMETERS = 20_000_000
# A config takes those of these that it knows.
_SMALL = {
    **dict.fromkeys(("vocab_size", "vocab_size_per_layer_input"), VOCABULARY),
    "pad_token_id": PAD,
    "bos_token_id": BOS,
    "eos_token_id": EOS,
    "initializer_range": 0.2,
    **dict.fromkeys(("hidden_size", "embedding_size", "word_embed_proj_dim", "lru_width"), 64),
    **dict.fromkeys(("num_hidden_layers", "num_attention_heads", "num_key_value_heads"), 4),
    **dict.fromkeys(("head_dim", "global_head_dim", "v_head_dim", "kv_lora_rank", "q_lora_rank"), 16),
    **dict.fromkeys(("qk_rope_head_dim", "qk_nope_head_dim", "rotary_dim", "hidden_size_per_layer_input"), 8),
    **dict.fromkeys(("intermediate_size", "moe_intermediate_size", "shared_expert_intermediate_size"), 32),
    **dict.fromkeys(("ffn_dim", "intermediate_size_mlp", "decoder_ffn_dim", "ffn_hidden_size"), 32),
    **dict.fromkeys(("num_experts", "num_local_experts", "n_routed_experts", "moe_num_experts"), 4),
    **dict.fromkeys(("num_experts_per_tok", "num_kv_shared_layers", "moe_k"), 2),
    "n_group": 1,
    "topk_group": 1,
    "sliding_window": 8,
    "max_position_embeddings": 128,
    "n_shared_experts": 1,
    "default_language": "en_XX",
    "entity_vocab_size": 8,
    "mamba_n_heads": 8,
    "mamba_d_state": 8,
    "mamba_chunk_size": 8,
}


def text_families():
    """Return the model types that have a causal or a masked language model."""
    from transformers.models.auto import modeling_auto as auto

    return sorted({*auto.MODEL_FOR_CAUSAL_LM_MAPPING_NAMES, *auto.MODEL_FOR_MASKED_LM_MAPPING_NAMES})


def small_model(family):
    """Return a seeded model of about four layers that runs, or None if these sizes make none."""
    import torch
    import transformers

    if "text_config" in FAMILIES.get(family, (None, ()))[1]:
        return tiny_model(family)
    with warnings.catch_warnings(action="ignore"), torch.random.fork_rng([]), torch.no_grad():
        for settings in _attempts(family):
            try:
                config = transformers.AutoConfig.for_model(family, **copy.deepcopy(settings))
                is_causal = type(config) in transformers.MODEL_FOR_CAUSAL_LM_MAPPING
                auto = transformers.AutoModelForCausalLM if is_causal else transformers.AutoModelForMaskedLM
                with torch.device("meta"):
                    if auto.from_config(copy.deepcopy(config)).num_parameters() > _MOST_PARAMETERS:
                        continue
                torch.manual_seed(0)
                model = auto.from_config(config).eval()
                model(input_ids=torch.arange(4, 28)[None], use_cache=False)
            except Exception:  # each family has its own way to refuse a size
                continue
            return model
    return None


def _attempts(family):
    import transformers

    try:
        default = transformers.AutoConfig.for_model(family)
        text = default.get_text_config()
    except Exception:
        return
    small = _small(text)
    variants = [small, {name: value for name, value in small.items() if name != "head_dim"}]
    if kinds := list(dict.fromkeys(vars(text).get("layer_types") or ())):
        variants.insert(0, small | {"layer_types": (kinds * 4)[:4]})
    variants += [_SMALL | {"layer_types": ["full_attention"] * 4}, _SMALL]
    parts = {name: getattr(default, name, None) for name in default.sub_configs}
    towers = {name: _small(part) | {"model_type": part.model_type} for name, part in parts.items() if part}
    for settings in variants:
        yield (
            settings
            if text is default
            else towers | {"text_config": settings | {"model_type": text.model_type}}
        )


def _small(config):
    return {name: value for name, value in _SMALL.items() if name in {*vars(config), *config.attribute_map}}
