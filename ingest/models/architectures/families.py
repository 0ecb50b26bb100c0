"""The model types whose heads can be split.

A family belongs here only once a test has run it: two fused layouts can have the same names and shapes, and
a wrong split gives numbers that look right.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field

from eigenhouse.ingest.models.architectures import layouts
from eigenhouse.ingest.models.architectures.layouts import LLAMA, Layout

Keys = Mapping[str, tuple[str, ...]]  # by field of `Config`; `{stack}` stands for encoder or decoder


@dataclass(frozen=True)
class Family:
    """A layout, and how transformers reads the family's config."""

    layout: Layout
    tied: bool = False
    d_head: int | None = None  # where the config is silent; None for the hidden size over the heads
    keys: Keys = field(default_factory=dict)  # where they are not Llama's
    vision: bool = False
    two_stacks: bool = False
    hybrid: bool = False  # some layers have no attention
    irregular: bool = False  # only each layer's own tensors show the size and number of its key heads
    shares_keys: bool = False  # late layers may use the keys and values of earlier ones


_PLAIN_HEADS: Keys = {"n_kv_heads": (), "d_head": ()}
_NO_WIDTH: Keys = {"d_mlp": ()}
_GPT2_KEYS = {**_PLAIN_HEADS, "d_mlp": ("n_inner",)}
_BERT = Family(layouts.BERT, tied=True, keys=_PLAIN_HEADS)
_CLIP_TEXT = Family(layouts.CLIP, keys=_PLAIN_HEADS)
_CLIP_VISION = Family(layouts.CLIP, keys=_PLAIN_HEADS, vision=True)
_QWEN3_5 = Family(layouts.QWEN3_5, d_head=256, hybrid=True)
_DEEPSEEK = Family(layouts.DEEPSEEK, keys=_PLAIN_HEADS, irregular=True)
_T5 = Family(
    layouts.T5,
    tied=True,
    d_head=64,
    keys={
        "n_layers": ("num_{stack}_layers", "num_layers"),
        "n_kv_heads": (),
        "d_head": ("d_kv",),
        "d_mlp": ("d_ff",),
    },
    two_stacks=True,
)
_BART = Family(
    layouts.BART,
    tied=True,
    keys={
        **_PLAIN_HEADS,
        "n_layers": ("{stack}_layers",),
        "n_heads": ("{stack}_attention_heads",),
        "d_mlp": ("{stack}_ffn_dim",),
    },
    two_stacks=True,
)

FAMILIES = {
    "bart": _BART,
    "bert": _BERT,
    "bloom": Family(layouts.FALCON, tied=True, keys={**_PLAIN_HEADS, **_NO_WIDTH}),
    "clip_text_model": _CLIP_TEXT,
    "clip_vision_model": _CLIP_VISION,
    "cohere": Family(LLAMA, tied=True),
    "cohere2": Family(LLAMA, tied=True),
    "deepseek_v2": _DEEPSEEK,
    "deepseek_v3": _DEEPSEEK,
    "dinov2": Family(layouts.VIT, keys={**_PLAIN_HEADS, **_NO_WIDTH}, vision=True),
    "distilbert": Family(
        layouts.DISTILBERT,
        tied=True,
        keys={**_PLAIN_HEADS, "d_model": ("hidden_size", "dim"), "d_mlp": ("hidden_dim",)},
    ),
    "falcon": Family(layouts.FALCON, tied=True, keys={**_PLAIN_HEADS, "d_mlp": ("ffn_hidden_size",)}),
    "gemma": Family(LLAMA, tied=True, d_head=256),
    "gemma2": Family(LLAMA, tied=True, d_head=256),
    "gemma3_text": Family(LLAMA, tied=True, d_head=256),
    "gemma3n_text": Family(layouts.GEMMA4, tied=True, d_head=256, keys=_NO_WIDTH, shares_keys=True),
    "gemma4_text": Family(
        layouts.GEMMA4, tied=True, keys={**_PLAIN_HEADS, **_NO_WIDTH}, irregular=True, shares_keys=True
    ),
    "glm": Family(LLAMA, d_head=128),
    "glm4": Family(LLAMA, d_head=128),
    "gpt2": Family(layouts.GPT2, tied=True, keys=_GPT2_KEYS),
    "gpt_neox": Family(layouts.GPT_NEOX, keys=_PLAIN_HEADS),
    "gpt_oss": Family(layouts.GPT_OSS, d_head=64),
    "gptj": Family(layouts.GPTJ, keys=_GPT2_KEYS),
    "granite": Family(LLAMA),
    "llama": Family(LLAMA),
    "llama4_text": Family(layouts.LLAMA4, d_head=128, keys={"d_mlp": ("intermediate_size_mlp",)}),
    "mbart": _BART,
    "ministral": Family(LLAMA),
    "ministral3": Family(LLAMA, d_head=128),
    "mistral": Family(LLAMA),
    "mixtral": Family(LLAMA),
    "mt5": _T5,
    "olmo": Family(LLAMA),
    "olmo2": Family(LLAMA),
    "olmo3": Family(LLAMA),
    "olmoe": Family(LLAMA),
    "opt": Family(layouts.OPT, tied=True, keys={**_PLAIN_HEADS, "d_mlp": ("ffn_dim",)}),
    "phi": Family(layouts.PHI),
    "phi3": Family(layouts.PHI3),
    "qwen2": Family(LLAMA),
    "qwen2_moe": Family(LLAMA),
    "qwen3": Family(LLAMA, d_head=128),
    "qwen3_5_moe_text": _QWEN3_5,
    "qwen3_5_text": _QWEN3_5,
    "qwen3_moe": Family(LLAMA),
    "qwen3_next": _QWEN3_5,
    "roberta": _BERT,
    "siglip_text_model": _CLIP_TEXT,
    "siglip_vision_model": _CLIP_VISION,
    "smollm3": Family(LLAMA, tied=True),
    "stablelm": Family(LLAMA, keys={"d_head": ()}),
    "starcoder2": Family(layouts.STARCODER2, tied=True),
    "t5": _T5,
    "vit": Family(layouts.VIT, keys={"n_kv_heads": ()}, vision=True),
    "whisper": _BART,
    "xlm-roberta": _BERT,
}
