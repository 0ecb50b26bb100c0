"""Tiny models of the families that see images, have two stacks, or are otherwise unlike Llama."""

import copy
from typing import NamedTuple

import torch
import transformers

from tests.ingest.weights.running import Site
from tests.support.models import VOCABULARY, random_ids

IDS = torch.from_numpy(random_ids(2, 12))
_generator = torch.Generator().manual_seed(0)
IMAGES, SOUNDS = torch.randn(2, 3, 16, 16, generator=_generator), torch.randn(2, 8, 24, generator=_generator)

_TOKENS = {"vocab_size": VOCABULARY, "pad_token_id": 0, "bos_token_id": 1, "eos_token_id": 2}
_BODY = {"hidden_size": 48, "num_hidden_layers": 2, "num_attention_heads": 4, "intermediate_size": 64}
_TEXT = _TOKENS | _BODY | {"max_position_embeddings": 128, "initializer_range": 0.2}
_GQA = _TEXT | {"num_key_value_heads": 2, "head_dim": 16}
_VISION = _BODY | {"hidden_size": 24, "num_attention_heads": 3, "image_size": 16, "patch_size": 8}
_T5 = _TOKENS | {"d_model": 48, "d_kv": 8, "d_ff": 64, "num_heads": 4, "num_layers": 2}
_T5 |= {"num_decoder_layers": 3, "decoder_start_token_id": 0}
_BART = _TOKENS | {"d_model": 48, "encoder_layers": 2, "encoder_attention_heads": 4, "encoder_ffn_dim": 64}
_BART |= {
    "decoder_layers": 3,
    "decoder_attention_heads": 3,
    "decoder_ffn_dim": 40,
    "decoder_start_token_id": 1,
}
_WHISPER = _BART | {"num_mel_bins": 8, "max_source_positions": 12, "max_target_positions": 32}
_EXPERTS = {"num_experts": 4, "num_experts_per_tok": 2, "moe_intermediate_size": 16}
_QWEN = _GQA | {"layer_types": ["linear_attention", "full_attention"], "linear_num_key_heads": 2}
_QWEN |= {"linear_num_value_heads": 2, "linear_key_head_dim": 8, "linear_value_head_dim": 8}
_GEMMA = _GQA | {"vocab_size_per_layer_input": VOCABULARY, "hidden_size_per_layer_input": 8}
_GEMMA |= {"layer_types": ["sliding_attention", "full_attention"], "num_kv_shared_layers": 0}
_GEMMA4_MOE = {"enable_moe_block": True, "num_experts": 4, "top_k_experts": 2, "moe_intermediate_size": 16}
_LATENT = _TEXT | {"num_key_value_heads": 4, "q_lora_rank": 20, "kv_lora_rank": 12, "qk_nope_head_dim": 6}
_LATENT |= {"qk_rope_head_dim": 4, "v_head_dim": 7, "n_routed_experts": 4, "num_experts_per_tok": 2}
_LATENT |= {"moe_intermediate_size": 16, "first_k_dense_replace": 1, "n_group": 1, "topk_group": 1}
_TOWERS = {"text_config": _TEXT, "vision_config": _VISION}


class Attention(NamedTuple):
    """An attention of layer 1, and how it is asked for."""

    site: Site
    stack: str | None = None
    suffix: str = ""


class Special(NamedTuple):
    model_type: str
    task: str
    config: dict
    inputs: object
    attentions: tuple = (Attention(Site(scope=r"\.1\..*(attn|attention)")),)

    def build(self, **settings):
        config = transformers.AutoConfig.for_model(self.model_type, **copy.deepcopy(self.config | settings))
        with torch.random.fork_rng([]):
            torch.default_generator.manual_seed(0)
            return getattr(transformers, f"AutoModel{self.task}").from_config(config).eval()


def _two_stacks(layers, own, cross):
    return (
        Attention(Site(1, rf"encoder\.{layers}\.1\.{own}"), "encoder"),
        Attention(Site(4, rf"decoder\.{layers}\.1\.{own}"), "decoder"),
        Attention(Site(5, rf"decoder\.{layers}\.1\.{cross}"), "decoder", "_cross"),
    )


def _translating(model):
    return model(IDS, decoder_input_ids=IDS)


def _reading(model):
    return model.text_model(IDS).last_hidden_state


def _seeing(model):
    return getattr(model, "vision_model", model)(IMAGES).last_hidden_state


_T5_SITES = _two_stacks("block", r"layer\.0", r"layer\.1")
_BART_SITES = _two_stacks("layers", "self_attn", "encoder_attn")
_TEXT_SITES = tuple(Attention(Site(1, r"text_model.*\.1\."), stack) for stack in (None, "encoder"))
_VISION_SITES = (Attention(Site(1, r"vision_model.*\.1\."), "vision"),)
_AFTER_A_LINEAR_LAYER = (Attention(Site(0)),)

SPECIAL = {
    "distilbert": Special(
        "distilbert",
        "ForMaskedLM",
        _TOKENS | {"dim": 48, "n_layers": 2, "n_heads": 4, "hidden_dim": 64},
        IDS,
    ),
    "vit": Special("vit", "ForImageClassification", _VISION, IMAGES),
    "dinov2": Special("dinov2", "", _VISION, _seeing),
    "dinov2-swiglu": Special("dinov2", "", _VISION | {"use_swiglu_ffn": True}, _seeing),
    "clip_text_model": Special("clip", "", _TOWERS, _reading, _TEXT_SITES),
    "clip_vision_model": Special("clip", "", _TOWERS, _seeing, _VISION_SITES),
    "siglip_text_model": Special("siglip", "", _TOWERS, _reading, _TEXT_SITES),
    "siglip_vision_model": Special("siglip", "", _TOWERS, _seeing, _VISION_SITES),
    "t5": Special("t5", "ForSeq2SeqLM", _T5, _translating, _T5_SITES),
    "mt5": Special("mt5", "ForSeq2SeqLM", _T5, _translating, _T5_SITES),
    "bart": Special("bart", "ForSeq2SeqLM", _BART, _translating, _BART_SITES),
    "mbart": Special("mbart", "ForSeq2SeqLM", _BART, _translating, _BART_SITES),
    "whisper": Special(
        "whisper", "ForSpeechSeq2Seq", _WHISPER, lambda m: m(SOUNDS, decoder_input_ids=IDS), _BART_SITES
    ),
    "gpt_oss": Special(
        "gpt_oss", "ForCausalLM", _GQA | {"num_local_experts": 4, "num_experts_per_tok": 2}, IDS
    ),
    "llama4_text": Special(
        "llama4_text",
        "ForCausalLM",
        _GQA | {"num_local_experts": 4, "intermediate_size_mlp": 40, "moe_layers": [1]},
        IDS,
    ),
    "qwen3_5_text": Special("qwen3_5_text", "ForCausalLM", _QWEN, IDS, _AFTER_A_LINEAR_LAYER),
    "qwen3_5_moe_text": Special(
        "qwen3_5_moe_text", "ForCausalLM", _QWEN | _EXPERTS, IDS, _AFTER_A_LINEAR_LAYER
    ),
    "qwen3_next": Special("qwen3_next", "ForCausalLM", _QWEN | _EXPERTS, IDS, _AFTER_A_LINEAR_LAYER),
    "gemma3n_text": Special("gemma3n_text", "ForCausalLM", _GEMMA, IDS),
    "gemma4_text": Special("gemma4_text", "ForCausalLM", _GEMMA | {"global_head_dim": 24}, IDS),
    "gemma4_text-keys-as-values": Special(
        "gemma4_text",
        "ForCausalLM",
        _GEMMA
        | _GEMMA4_MOE
        | {"global_head_dim": 24, "attention_k_eq_v": True, "num_global_key_value_heads": 1},
        IDS,
    ),
    # Their heads are products, which a Jacobian checks.
    "deepseek_v2": Special("deepseek_v2", "ForCausalLM", _LATENT | {"q_lora_rank": None}, IDS, ()),
    "deepseek_v3": Special("deepseek_v3", "ForCausalLM", _LATENT, IDS, ()),
}
