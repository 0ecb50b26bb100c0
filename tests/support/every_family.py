"""Every text family of the installed transformers, built small."""

import copy
import functools
import re
import warnings
from contextlib import suppress

import torch
import transformers
from transformers.models.auto import modeling_auto

from tests.support.models import BOS, EOS, FAMILIES, PAD, VOCABULARY, random_ids, tiny_model

# A family that has several is built for the first.
TASKS = {
    "AutoModelForSeq2SeqLM": modeling_auto.MODEL_FOR_SEQ_TO_SEQ_CAUSAL_LM_MAPPING_NAMES,
    "AutoModelForMaskedLM": modeling_auto.MODEL_FOR_MASKED_LM_MAPPING_NAMES,
    "AutoModelForCausalLM": modeling_auto.MODEL_FOR_CAUSAL_LM_MAPPING_NAMES,
}
ONE_STACK = ("AutoModelForCausalLM", "AutoModelForMaskedLM")
_MAX_PARAMETERS = 20_000_000
_DEPTH = r"(num_|n_)(hidden_|decoder_|encoder_)?layers?|(en|de)coder_layers"
# By the whole of a config's key. The first that matches counts.
_SMALL = {
    _DEPTH: 4,
    r"(num_|n_|(num_)?(en|de)coder_)(attention_)?heads?|num_(key_value|kv)_heads": 4,
    r"hidden_size|d_model|n_embd|dim|emb_dim|lru_width": 64,
    r"(input_|output_)?embedding_size|word_embed_proj_dim": 64,
    r"(\w+_)?intermediate_size\w*|\w*ffn_(dim|hidden_size)|d_ff|dff|d_inner|hidden_dim": 32,
    r"(global_|swa_|v_)?head_dim|d_kv|d_head|kv_channels|(q|kv)_lora_rank|hidden_size_per_layer_input": 16,
    r"linear_(key_|value_)?head_dim": 16,
    r"linear_num_(key_|value_)?heads": 4,
    r"(ext_pw|depthwise_separable)_out_channel|nemo_conv_channels": 64,
    r"num_blocks": 2,
    r"qk_(nope|rope)_head_dim|rotary_dim": 8,
    r"sliding_window|entity_vocab_size|mamba_(n_heads|d_state)|(mamba_)?chunk_size": 8,
    r"(num|n|moe_num)_(local_|routed_)?experts": 4,
    r"num_experts_per_tok(en)?|top_k_experts|moe_k|moe_top_?k|num_kv_shared_layers": 2,
    r"n_group|num_expert_group|topk_group|first_k_dense_replace|n_shared_experts": 1,
    r"(src_|tgt_|decoder_|unpadded_)?vocab_size(_per_layer_input)?": VOCABULARY,
    r"max_position_embeddings": 128,
    r"pad_token_id": PAD,
    r"(bos|decoder_start)_token_id": BOS,
    r"eos_token_id": EOS,
    r"initializer_range": 0.2,  # so that attention is far from uniform
    r"default_language": "en_XX",
}
_BY_FAMILY = {
    "dots3_note_text": {"layer_types": ["full_attention"] * 4},
    "lfm2_moe": {"layer_types": ["full_attention", "conv"] * 2},
    "mimo_v2_flash": {"num_key_value_heads": 2},
}
# Which keys are left to the config, and whether those that are None by default are set too.
_ATTEMPTS = [
    (kept, fills)
    for kept in ("", "head_dim", "layer_types", f"{_DEPTH}|layer_types")
    for fills in (True, False)
]


def families(tasks=TASKS):
    """Return the model types that have a model for one of `tasks`."""
    return sorted({name for task in tasks for name in TASKS[task]})


def small_model(family, tasks=TASKS):
    """Return a seeded model of about four layers that runs, or None if these sizes make none.

    Asked for the same model twice in a row, it builds it once, so do not change it.
    """
    return _built(family, next(task for task in tasks if family in TASKS[task]))


@functools.lru_cache(maxsize=1)
def _built(family, task):
    if "text_config" in FAMILIES.get(family, (None, ()))[1]:
        return tiny_model(family)
    auto = getattr(transformers, task)
    ids = torch.from_numpy(random_ids(1, 24))
    with warnings.catch_warnings(action="ignore"), torch.random.fork_rng([]), torch.no_grad():
        for attempt in _ATTEMPTS:
            with suppress(Exception):  # each family has its own way to refuse a size
                settings = _shrunk(transformers.AutoConfig.for_model(family), *attempt)
                config = transformers.AutoConfig.for_model(family, **settings | _BY_FAMILY.get(family, {}))
                with torch.device("meta"):
                    if auto.from_config(copy.deepcopy(config)).num_parameters() > _MAX_PARAMETERS:
                        continue
                torch.default_generator.manual_seed(0)
                model = auto.from_config(config).eval()
                decoding = {"decoder_input_ids": ids} if model.config.is_encoder_decoder else {}
                model(input_ids=ids, use_cache=False, **decoding)
                return model
    return None


def _shrunk(config, kept, fills):
    settings = {}
    for key, value in vars(config).items():
        if isinstance(value, transformers.PreTrainedConfig):
            settings[key] = _shrunk(value, kept, fills) | {"model_type": value.model_type}
        elif re.fullmatch(kept, key) or (value is None and not fills):
            continue
        elif key in ("layer_types", "layers_block_type") and value:
            settings[key] = (list(dict.fromkeys(value)) * 4)[:4]
        elif (small := next((v for keys, v in _SMALL.items() if re.fullmatch(keys, key)), None)) is not None:
            settings[key] = small
    if getattr(config, "is_heterogeneous", False):
        settings["global_head_dim"] = 32  # Gemma 4's default is 512
    return settings
