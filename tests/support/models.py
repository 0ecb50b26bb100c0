"""Tiny random models of every family, and a tokenizer for them, built with no download."""

import copy
import importlib

import numpy as np

VOCABULARY = 260  # <pad>, <s>, </s>, <image>, then a token for each byte
PAD, BOS, EOS, IMAGE = range(4)

_COMMON = {"vocab_size": VOCABULARY, "pad_token_id": PAD, "bos_token_id": BOS, "eos_token_id": EOS}
_COMMON |= {"hidden_size": 48, "num_hidden_layers": 2, "num_attention_heads": 4}
# Weights large enough that attention is far from uniform, so a wrong mask or rotation shows.
_COMMON |= {"initializer_range": 0.2}
_SIZED = _COMMON | {"max_position_embeddings": 128}
_MLP = _SIZED | {"intermediate_size": 64}
_GQA = _MLP | {"num_key_value_heads": 2}
_WIDE = _GQA | {"head_dim": 16}
_VISION = {"hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2}
_VISION |= {"image_size": 16, "patch_size": 8}
_SCALED = {"rope_theta": 1e4, "factor": 4.0, "original_max_position_embeddings": 32}
_GEMMA3 = _WIDE | {"sliding_window": 8, "layer_types": ["sliding_attention", "full_attention"]}
_MINISTRAL3 = _WIDE | {
    "rope_parameters": _SCALED
    | {"rope_type": "yarn", "beta_fast": 32.0, "beta_slow": 1.0, "llama_4_scaling_beta": 0.1}
}
_LONGROPE = {
    "rope_type": "longrope",
    "short_factor": [1.0] * 6,
    "long_factor": [1.0, 2.0, 3.0, 4.0, 5.0, 6.0],
}
# For `deepseek_v3`, which turns the last dimensions of a head.
LATENT = {"qk_nope_head_dim": 6, "qk_rope_head_dim": 8, "v_head_dim": 8, "num_key_value_heads": 4}
LATENT |= {"kv_lora_rank": 8, "q_lora_rank": 8, "first_k_dense_replace": 2}

# name: (model_type, config)
FAMILIES = {
    "llama": ("llama", _GQA),
    "llama-llama3": (
        "llama",
        _GQA
        | {
            "rope_parameters": _SCALED
            | {"rope_type": "llama3", "low_freq_factor": 1.0, "high_freq_factor": 4.0}
        },
    ),
    "llama-yarn": ("llama", _GQA | {"rope_parameters": _SCALED | {"rope_type": "yarn"}}),
    "llama-dynamic": (
        "llama",
        _GQA
        | {
            "max_position_embeddings": 16,
            "rope_parameters": {"rope_type": "dynamic", "rope_theta": 1e4, "factor": 4.0},
        },
    ),
    "mistral": ("mistral", _GQA | {"sliding_window": 8}),
    "qwen2": ("qwen2", _GQA),
    "qwen3": ("qwen3", _WIDE),
    "smollm3": ("smollm3", _GQA | {"no_rope_layers": [1, 0]}),
    "gemma2": ("gemma2", _WIDE | {"sliding_window": 8, "attn_logit_softcapping": 0.5}),
    "gemma3_text": ("gemma3_text", _GEMMA3),
    "olmo2": ("olmo2", _GQA),
    "phi": ("phi", _GQA | {"qk_layernorm": True}),
    "phi3": ("phi3", _GQA),
    "phi3-longrope": (
        "phi3",
        _GQA | {"original_max_position_embeddings": 32, "rope_parameters": _SCALED | _LONGROPE},
    ),
    "gpt2": ("gpt2", _SIZED),
    "gpt_neox": ("gpt_neox", _MLP | {"hidden_size": 64}),
    "gptj": ("gptj", _SIZED | {"rotary_dim": 8}),
    "opt": ("opt", _SIZED | {"ffn_dim": 64, "word_embed_proj_dim": 48, "init_std": 0.2}),
    "bloom": ("bloom", _COMMON),
    "falcon": ("falcon", _SIZED | {"new_decoder_architecture": True, "num_kv_heads": 2}),
    "falcon-multi-query": ("falcon", _SIZED | {"multi_query": True}),
    "falcon-alibi": ("falcon", _SIZED | {"multi_query": False, "alibi": True}),
    "mixtral": ("mixtral", _GQA | {"num_local_experts": 4}),
    "qwen3_moe": (
        "qwen3_moe",
        _WIDE | {"num_experts": 4, "num_experts_per_tok": 2, "moe_intermediate_size": 16},
    ),
    "bert": ("bert", _MLP),
    "ministral3": ("ministral3", _MINISTRAL3),
    "llava": (
        "llava",
        {"text_config": _GQA | {"model_type": "llama"}, "vision_config": _VISION, "image_token_index": IMAGE},
    ),
    "gemma3": (
        "gemma3",
        {
            "text_config": _GEMMA3,
            "vision_config": _VISION,
            "image_token_index": IMAGE,
            "mm_tokens_per_image": 4,
        },
    ),
    "mistral3": (
        "mistral3",
        {
            "text_config": _MINISTRAL3 | {"model_type": "ministral3"},
            "vision_config": _VISION,
            "image_token_index": IMAGE,
        },
    ),
}


def tiny_model(family="llama", *, seed=0, **settings):
    """Return a seeded model in evaluation mode, with its head. An unlisted `family` is a model type."""
    import torch
    import transformers

    model_type, defaults = FAMILIES.get(family, (family, _GQA))
    config = transformers.AutoConfig.for_model(model_type, **copy.deepcopy(defaults | settings))
    task = "ImageTextToText" if "text_config" in defaults else "MaskedLM" if "bert" in family else "CausalLM"
    with torch.random.fork_rng([]):
        torch.default_generator.manual_seed(seed)
        return getattr(transformers, f"AutoModelFor{task}").from_config(config).eval()


def tiny_tokenizer(*, bos=False):
    """Return a tokenizer with a token for each byte. With `bos`, it starts each text with `<s>`."""
    from tokenizers import Tokenizer, models, pre_tokenizers, processors
    from transformers import PreTrainedTokenizerFast

    names = ["<pad>", "<s>", "</s>", "<image>", *sorted(pre_tokenizers.ByteLevel.alphabet())]
    core = Tokenizer(models.BPE({name: index for index, name in enumerate(names)}, []))
    core.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    if bos:
        core.post_processor = processors.TemplateProcessing("<s> $A", special_tokens=[("<s>", BOS)])
    return PreTrainedTokenizerFast(
        tokenizer_object=core, pad_token="<pad>", bos_token="<s>", eos_token="</s>"
    )


def save_model(folder, family="llama", *, tokenizer=True, **settings):
    """Save `tiny_model(family, **settings)` in `folder`, and return the folder. Its context is 128."""
    tiny_model(family, **settings).save_pretrained(folder)
    if tokenizer:
        tiny_tokenizer().save_pretrained(folder)
    return folder


def random_ids(sequences=8, context=24, *, seed=0):
    """Return seeded token ids, none of them special."""
    return np.random.default_rng(seed).integers(IMAGE + 1, VOCABULARY, (sequences, context))


def save_ids(path, ids=None):
    """Save `ids`, or `random_ids()`, for `--token-ids`, and return the path."""
    np.save(path, random_ids() if ids is None else ids)
    return path


def is_beyond_transformers(family):
    """Whether this is a family that the installed transformers is too old to show the attention of."""
    if (model_type := str(family).partition("-")[0]) not in ("falcon", "gptj", "stablelm"):
        return False
    module = importlib.import_module(f"transformers.models.{model_type}.modeling_{model_type}")
    return not all(hasattr(module, name) for name in ("ALL_ATTENTION_FUNCTIONS", "create_causal_mask"))
