"""What each family calls its matrices, and how it stores them.

A family belongs in `FAMILIES` only once a test has run it: two fused layouts can have the same names
and shapes, and a wrong split gives numbers that look right.
"""

import functools
import re
from collections.abc import Mapping
from dataclasses import dataclass, replace

ATTENTION = ("W_Q", "W_K", "W_V", "W_O")
FUSED_ATTENTION = "QKV"
FUSED_MLP = "GATE_UP"  # the gate's rows come first


@dataclass(frozen=True, eq=False)
class Layout:
    """The names within one layer. Unless stated, storage is `[out, in]` and fused rows are all q, k, v."""

    name: str
    patterns: Mapping[str, str]  # by role, without `.weight`; a number in the name is the expert
    grouped: bool = False  # fused rows run by key/value head: its queries, its key, its value
    transposed: bool = False  # `[in, out]`
    head_axis: bool = False  # attention tensors are `[heads, in, out]`
    stack: str = ".*"  # what precedes the layer number, where no config names the family

    @functools.cached_property
    def _pattern(self) -> re.Pattern[str]:
        roles = "|".join(f"(?P<{role}>{pattern})" for role, pattern in self.patterns.items())
        return re.compile(rf"(?:{roles})(?:\.weight)?")

    def role(self, name_in_layer: str) -> str | None:
        found = self._pattern.fullmatch(name_in_layer)
        return found.lastgroup if found else None


def _separate(module: str, output: str) -> dict[str, str]:
    names = ("q_proj", "k_proj", "v_proj", output)
    return {role: rf"{module}\.{name}" for role, name in zip(ATTENTION, names, strict=True)}


_EXPERT = r"(?:mlp|block_sparse_moe)\.experts(?:\.[0-9]{1,6})?"
_GATED_MLP = {
    "W_gate": rf"mlp\.gate_proj|{_EXPERT}\.(?:gate_proj|w1)",
    "W_in": rf"mlp\.up_proj|{_EXPERT}\.(?:up_proj|w3)",
    "W_out": rf"mlp\.down_proj|{_EXPERT}\.(?:down_proj|w2)",
    FUSED_MLP: rf"(?:mlp|{_EXPERT})\.gate_up_proj",
    "W_router": r"(?:mlp|block_sparse_moe)\.gate",
}
_MEGATRON_MLP = {"W_in": r"mlp\.dense_h_to_4h", "W_out": r"mlp\.dense_4h_to_h"}
_GPT2_MLP = {"W_in": r"mlp\.c_fc", "W_out": r"mlp\.c_proj"}
_ANY_MODULE = r"(?:[A-Za-z_]\w*\.){0,8}"

LLAMA = Layout("llama", _separate("self_attn", "o_proj") | _GATED_MLP)
PHI = Layout("phi", _separate("self_attn", "dense") | {"W_in": r"mlp\.fc1", "W_out": r"mlp\.fc2"})
PHI3 = Layout("phi3", {FUSED_ATTENTION: r"self_attn\.qkv_proj", "W_O": r"self_attn\.o_proj"} | _GATED_MLP)
STARCODER2 = Layout("starcoder2", _separate("self_attn", "o_proj") | _GPT2_MLP)
GPTJ = Layout("gptj", _separate("attn", "out_proj") | {"W_in": r"mlp\.fc_in", "W_out": r"mlp\.fc_out"})
OPT = Layout("opt", _separate("self_attn", "out_proj") | {"W_in": "fc1", "W_out": "fc2"})
GPT2 = Layout("gpt2", {FUSED_ATTENTION: r"attn\.c_attn", "W_O": r"attn\.c_proj"} | _GPT2_MLP, transposed=True)
NANOGPT = replace(GPT2, name="nanogpt", transposed=False)
GPT_NEOX = Layout(
    "gpt_neox",
    {FUSED_ATTENTION: r"attention\.query_key_value", "W_O": r"attention\.dense"} | _MEGATRON_MLP,
    grouped=True,
    stack=r"(.*\.gpt_neox\.|gpt_neox\.)?layers\.",
)
FALCON = Layout(
    "falcon_or_bloom",
    {FUSED_ATTENTION: r"self_attention\.query_key_value", "W_O": r"self_attention\.dense"} | _MEGATRON_MLP,
    grouped=True,
    stack=r"(.*\.)?h\.",
)
BERT = Layout(
    "bert",
    {
        "W_Q": r"attention\.self\.query",
        "W_K": r"attention\.self\.key",
        "W_V": r"attention\.self\.value",
        "W_O": r"attention\.output\.dense",
        "W_in": r"intermediate\.dense",
        "W_out": r"output\.dense",
    },
)
MULTIHEAD_ATTENTION = Layout(
    "multihead_attention",
    {
        FUSED_ATTENTION: f"{_ANY_MODULE}in_proj_weight",
        "W_Q": f"{_ANY_MODULE}q_proj_weight",
        "W_K": f"{_ANY_MODULE}k_proj_weight",
        "W_V": f"{_ANY_MODULE}v_proj_weight",
        "W_O": f"{_ANY_MODULE}out_proj",
        "W_in": f"{_ANY_MODULE}linear1",
        "W_out": f"{_ANY_MODULE}linear2",
    },
)
TRANSFORMER_LENS = Layout(
    "transformer_lens",
    {role: rf"attn\._?{role}" for role in ATTENTION}
    | {role: rf"mlp\.{role}" for role in ("W_in", "W_gate", "W_out")},
    transposed=True,
    head_axis=True,
)
LAYOUTS = (
    *(LLAMA, PHI, PHI3, STARCODER2, GPTJ, OPT, GPT2, GPT_NEOX, FALCON, BERT),
    *(MULTIHEAD_ATTENTION, TRANSFORMER_LENS),
)


@dataclass(frozen=True)
class Family:
    """A layout, and what transformers assumes where a config is silent."""

    layout: Layout
    tied: bool = False
    d_head: int | None = None  # None for the hidden size over the heads


FAMILIES = {
    "bert": Family(BERT, tied=True),
    "bloom": Family(FALCON, tied=True),
    "cohere": Family(LLAMA, tied=True),
    "cohere2": Family(LLAMA, tied=True),
    "falcon": Family(FALCON, tied=True),
    "gemma": Family(LLAMA, tied=True, d_head=256),
    "gemma2": Family(LLAMA, tied=True, d_head=256),
    "gemma3_text": Family(LLAMA, tied=True, d_head=256),
    "glm": Family(LLAMA, d_head=128),
    "glm4": Family(LLAMA, d_head=128),
    "gpt2": Family(GPT2, tied=True),
    "gpt_neox": Family(GPT_NEOX),
    "gptj": Family(GPTJ),
    "granite": Family(LLAMA),
    "llama": Family(LLAMA),
    "ministral": Family(LLAMA),
    "ministral3": Family(LLAMA, d_head=128),
    "mistral": Family(LLAMA),
    "mixtral": Family(LLAMA),
    "olmo": Family(LLAMA),
    "olmo2": Family(LLAMA),
    "olmo3": Family(LLAMA),
    "olmoe": Family(LLAMA),
    "opt": Family(OPT, tied=True),
    "phi": Family(PHI),
    "phi3": Family(PHI3),
    "qwen2": Family(LLAMA),
    "qwen2_moe": Family(LLAMA),
    "qwen3": Family(LLAMA, d_head=128),
    "qwen3_moe": Family(LLAMA),
    "roberta": Family(BERT, tied=True),
    "smollm3": Family(LLAMA, tied=True),
    "stablelm": Family(LLAMA),
    "starcoder2": Family(STARCODER2, tied=True),
    "xlm-roberta": Family(BERT, tied=True),
}
