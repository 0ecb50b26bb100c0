"""What each family calls its matrices, and how it stores them."""

import functools
import re
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import NamedTuple

ATTENTION = ("W_Q", "W_K", "W_V", "W_O")
CROSS_ATTENTION = tuple(f"{role}_cross" for role in ATTENTION)
OUTPUT_GATE = "W_attn_gate"  # scales each head's output before `W_O` reads it
BY_HEAD = (*ATTENTION, OUTPUT_GATE, *CROSS_ATTENTION)
MLP = ("W_gate", "W_in", "W_out")
OUTER = ("W_E", "W_pos", "W_U")
ROLES = ("W_E", "W_pos", *BY_HEAD, "W_router", *MLP, "W_U")  # from input to output


class Form(NamedTuple):
    """What one tensor holds. Unless stated, it is `[out, in]` with one role's rows after another's."""

    roles: tuple[str, ...]
    transposed: bool = False  # `[in, out]`
    # The roles take turns: by key/value head (its queries, its key, its value), or by row in an MLP.
    interleaved: bool = False
    head_axis: bool = False  # the heads have a leading axis of their own
    paired: bool = False  # the two rows that rotate together are adjacent, not half a head apart


@dataclass(frozen=True, eq=False)
class Layout:
    """The names within one layer and those outside the layers, as patterns without `.weight`."""

    name: str
    forms: Mapping[str, Form]
    outer: Mapping[str, Form] = field(default_factory=dict)  # besides the names that every family shares
    stack: str = ".*"  # what precedes the layer number, where no config names the family
    encoder: bool = False

    @functools.cached_property
    def _patterns(self) -> tuple[re.Pattern[str], re.Pattern[str]]:
        inner, outer = ("|".join(f"({p})" for p in forms) or "(?!)" for forms in (self.forms, self.outer))
        return re.compile(rf"(?:{inner})(?:\.weight)?"), re.compile(rf"(?:.*\.)?(?:{outer})(?:\.weight)?")

    def form(self, name_in_layer: str) -> Form | None:
        return _matching(self._patterns[0], self.forms, name_in_layer)

    def outer_form(self, name: str) -> Form | None:
        return _matching(self._patterns[1], self.outer, name)


def _matching(pattern: re.Pattern[str], forms: Mapping[str, Form], name: str) -> Form | None:
    found = pattern.fullmatch(name)
    return list(forms.values())[found.lastindex - 1] if found and found.lastindex else None


def _plain(**patterns: str) -> dict[str, Form]:
    return {pattern: Form((role,)) for role, pattern in patterns.items()}


def _attention(module: str, *names: str, roles: tuple[str, ...] = ATTENTION) -> dict[str, Form]:
    return {rf"{module}\.{name}": Form((role,)) for role, name in zip(roles, names, strict=True)}


def _changed(forms: Mapping[str, Form], *roles: str, **changes: bool) -> dict[str, Form]:
    """Return the forms with a change to those of `roles`, or to all."""
    return {
        pattern: form._replace(**changes) if not roles or form.roles[0] in roles else form  # type: ignore[arg-type]
        for pattern, form in forms.items()
    }


def _gated_mlp(dense: str, experts: str) -> dict[str, Form]:
    each = rf"{experts}(?:\.[0-9]{{1,6}})?"
    return _plain(
        W_gate=rf"{dense}\.gate_proj|{each}\.(?:gate_proj|w1)",
        W_in=rf"{dense}\.up_proj|{each}\.(?:up_proj|w3)",
        W_out=rf"{dense}\.down_proj|{each}\.(?:down_proj|w2)",
    ) | {rf"(?:{dense}|{each})\.gate_up_proj": _GATE_UP}


def _transposed_experts(module: str, *, interleaved: bool) -> dict[str, Form]:
    return {
        rf"{module}\.experts\.gate_up_proj": Form(_GATE_UP.roles, True, interleaved),
        rf"{module}\.experts\.down_proj": Form(("W_out",), True),
        rf"{module}\.router": Form(("W_router",)),
    }


_QKV = Form(ATTENTION[:3])
_GROUPED_QKV = Form(ATTENTION[:3], interleaved=True)
_GATE_UP = Form(("W_gate", "W_in"))
_PROJECTIONS = ("q_proj", "k_proj", "v_proj")
_LLAMA_ATTENTION = _attention("self_attn", *_PROJECTIONS, "o_proj")
_OPT_ATTENTION = _attention("self_attn", *_PROJECTIONS, "out_proj")
_MOE = r"(?:mlp|block_sparse_moe)"
_LLAMA_MLP = _gated_mlp("mlp", rf"{_MOE}\.experts") | _plain(W_router=rf"{_MOE}\.gate")
_MEGATRON_MLP = _plain(W_in=r"mlp\.dense_h_to_4h", W_out=r"mlp\.dense_4h_to_h")
_GPT2_MLP = _plain(W_in=r"mlp\.c_fc", W_out=r"mlp\.c_proj")
_FC_MLP = _plain(W_in=r"mlp\.fc1", W_out=r"mlp\.fc2")
_ANY_MODULE = r"(?:[A-Za-z_]\w*\.){0,8}"

LLAMA = Layout("llama", _LLAMA_ATTENTION | _LLAMA_MLP)
PHI = Layout("phi", _attention("self_attn", *_PROJECTIONS, "dense") | _FC_MLP)
PHI3 = Layout("phi3", {r"self_attn\.qkv_proj": _QKV} | _plain(W_O=r"self_attn\.o_proj") | _LLAMA_MLP)
STARCODER2 = Layout("starcoder2", _LLAMA_ATTENTION | _GPT2_MLP)
GPTJ = Layout(
    "gptj", _attention("attn", *_PROJECTIONS, "out_proj") | _plain(W_in=r"mlp\.fc_in", W_out=r"mlp\.fc_out")
)
OPT = Layout("opt", _OPT_ATTENTION | _plain(W_in="fc1", W_out="fc2"))
NANOGPT = Layout("nanogpt", {r"attn\.c_attn": _QKV} | _plain(W_O=r"attn\.c_proj") | _GPT2_MLP)
GPT2 = Layout("gpt2", _changed(NANOGPT.forms, transposed=True))
GPT_NEOX = Layout(
    "gpt_neox",
    {r"attention\.query_key_value": _GROUPED_QKV} | _plain(W_O=r"attention\.dense") | _MEGATRON_MLP,
    stack=r"(.*\.gpt_neox\.|gpt_neox\.)?layers\.",
)
FALCON = Layout(
    "falcon_or_bloom",
    {r"self_attention\.query_key_value": _GROUPED_QKV} | _plain(W_O=r"self_attention\.dense") | _MEGATRON_MLP,
    stack=r"(.*\.)?h\.",
)
BERT = Layout(
    "bert",
    _attention("attention", r"self\.query", r"self\.key", r"self\.value", r"output\.dense")
    | _plain(W_in=r"intermediate\.dense", W_out=r"output\.dense"),
    encoder=True,
)
MULTIHEAD_ATTENTION = Layout(
    "multihead_attention",
    {f"{_ANY_MODULE}in_proj_weight": _QKV}
    | _plain(
        W_Q=f"{_ANY_MODULE}q_proj_weight",
        W_K=f"{_ANY_MODULE}k_proj_weight",
        W_V=f"{_ANY_MODULE}v_proj_weight",
        W_O=f"{_ANY_MODULE}out_proj",
        W_in=f"{_ANY_MODULE}linear1",
        W_out=f"{_ANY_MODULE}linear2",
    ),
)
TRANSFORMER_LENS = Layout(
    "transformer_lens",
    {rf"attn\._?{role}": Form((role,), transposed=True, head_axis=True) for role in ATTENTION}
    | {rf"mlp\.{role}": Form((role,), transposed=True) for role in MLP},
)
# A checkpoint's hash identifies the matrices of these layouts by role, and those of any other layout by name,
# so adding a layout here would change stored hashes. When there is no config, a stack of layers that fits one
# of these layouts is also preferred to a stack that fits another.
ORIGINAL_LAYOUTS = (
    *(LLAMA, PHI, PHI3, STARCODER2, GPTJ, OPT, GPT2, NANOGPT, GPT_NEOX, FALCON, BERT),
    *(MULTIHEAD_ATTENTION, TRANSFORMER_LENS),
)

TORCH_DECODER = Layout(
    "multihead_attention",
    {r"self_attn\.in_proj_weight": _QKV, r"multihead_attn\.in_proj_weight": Form(CROSS_ATTENTION[:3])}
    | _plain(
        W_O=r"self_attn\.out_proj", W_O_cross=r"multihead_attn\.out_proj", W_in="linear1", W_out="linear2"
    ),
)
GROKKING = Layout(
    "grokking",
    {rf"attn\.{role}": Form((role,), head_axis=role != "W_O") for role in ATTENTION}
    | _plain(W_in=r"mlp\.W_in", W_out=r"mlp\.W_out"),
    {"W_E": Form(("W_E",), transposed=True)},
)
BRIDGE = Layout(
    "transformer_lens",
    _attention("attn", *"qkvo") | _plain(W_gate=r"mlp\.gate", W_in=r"mlp\.in", W_out=r"mlp\.out"),
    _plain(W_E="embed", W_pos="pos_embed", W_U="unembed"),
    stack=r"(.*\.)?blocks\.",
)
# The bridge splits GPT-2's fused tensor into linear layers, and leaves the others as they were.
GPT2_BRIDGE = replace(BRIDGE, forms=_changed(BRIDGE.forms, "W_O", *MLP, transposed=True))
_META_MLP = r"feed_forward(?:\.experts\.[0-9]{1,6})?"
META = Layout(
    "meta_llama",
    _changed(_attention("attention", "wq", "wk", "wv", "wo"), "W_Q", "W_K", paired=True)
    | _plain(W_gate=rf"{_META_MLP}\.w1", W_in=rf"{_META_MLP}\.w3", W_out=rf"{_META_MLP}\.w2")
    | _plain(W_router=r"feed_forward\.gate"),
    _plain(W_E="tok_embeddings", W_U="output"),
)
DISTILBERT = Layout(
    "distilbert",
    _attention("attention", "q_lin", "k_lin", "v_lin", "out_lin")
    | _plain(W_in=r"ffn\.lin1", W_out=r"ffn\.lin2"),
    _plain(W_U="vocab_projector"),
    encoder=True,
)
# Published files and the model in memory name these differently.
VIT = Layout(
    "vit",
    _attention(
        "attention",
        r"(?:attention\.query|q_proj)",
        r"(?:attention\.key|k_proj)",
        r"(?:attention\.value|v_proj)",
        r"(?:output\.dense|o_proj)",
    )
    | _plain(
        W_gate=r"mlp\.gate_proj",
        W_in=r"intermediate\.dense|mlp\.(?:fc1|up_proj)",
        W_out=r"output\.dense|mlp\.(?:fc2|down_proj|weights_out)",
    )
    | {r"mlp\.weights_in": _GATE_UP},
    _plain(W_pos="position_embeddings"),
    encoder=True,
)
TIMM_VIT = Layout(
    "timm_vit",
    {r"attn\.qkv": _QKV} | _plain(W_O=r"attn\.proj") | _FC_MLP,
    _plain(W_pos="pos_embed"),
    stack=r"(.*\.)?blocks\.",
    encoder=True,
)
CLIP = Layout(
    "clip", _OPT_ATTENTION | _FC_MLP, _plain(W_E="token_embedding", W_pos="position_embedding"), encoder=True
)
_T5_MLP = r"layer\.[12]\.DenseReluDense"
T5 = Layout(
    "t5",
    _attention(r"layer\.0\.SelfAttention", *"qkvo")
    | _attention(r"layer\.1\.EncDecAttention", *"qkvo", roles=CROSS_ATTENTION)
    | _plain(W_gate=rf"{_T5_MLP}\.wi_0", W_in=rf"{_T5_MLP}\.wi(?:_1)?", W_out=rf"{_T5_MLP}\.wo"),
    _plain(W_E="shared"),
)
BART = Layout(
    "bart",
    {**OPT.forms} | _attention("encoder_attn", *_PROJECTIONS, "out_proj", roles=CROSS_ATTENTION),
    _plain(W_E="shared", W_U="proj_out"),
)
GPT_OSS = Layout("gpt_oss", _LLAMA_ATTENTION | _transposed_experts("mlp", interleaved=True))
LLAMA4 = Layout(
    "llama4",
    _LLAMA_ATTENTION
    | _transposed_experts("feed_forward", interleaved=False)
    | _gated_mlp("feed_forward", r"feed_forward\.experts"),
)
QWEN3_5 = Layout(
    "qwen3_5", {**LLAMA.forms, r"self_attn\.q_proj": Form(("W_Q", OUTPUT_GATE), interleaved=True)}
)
GEMMA4 = Layout("gemma4", _LLAMA_ATTENTION | _gated_mlp("mlp", "experts") | _plain(W_router=r"router\.proj"))
DEEPSEEK = Layout("deepseek", LLAMA.forms)  # once its latent factors are multiplied out
_LITGPT_MLP = r"mlp(?:\.experts\.[0-9]{1,6})?"
LITGPT = Layout(
    "litgpt",
    # The fused tensor was called `attn` until litgpt changed the order of its rows.
    {r"attn\.qkv": _QKV, r"attn\.attn": _GROUPED_QKV}
    | _plain(
        W_O=r"attn\.proj",
        W_router=r"mlp\.gate",
        W_gate=rf"{_LITGPT_MLP}\.fc_1|mlp\.swiglu\.w1",
        W_in=rf"{_LITGPT_MLP}\.fc(?:_2)?|mlp\.swiglu\.w2",
        W_out=rf"{_LITGPT_MLP}\.proj|mlp\.swiglu\.w3",
    ),
    stack=r"(.*\.)?transformer\.h\.",
)
_MEGATRON_CORE_MLP = r"mlp(?:\.experts(?:\.(?:local_)?experts)?(?:\.[0-9]{1,6})?)?"
MEGATRON = Layout(
    "megatron",
    {r"self_attention\.linear_qkv": _GROUPED_QKV}
    | _plain(
        W_O=r"self_attention\.linear_proj",
        W_router=r"mlp\.router",
        W_gate=rf"{_MEGATRON_CORE_MLP}\.linear_fc1\.weight_w",
        W_in=rf"{_MEGATRON_CORE_MLP}\.linear_fc1(?:\.weight_v)?",
        W_out=rf"{_MEGATRON_CORE_MLP}\.linear_fc2",
    ),
    _plain(W_U="output_layer"),
    stack=r"(.*\.)?layers\.",
)
GATED_MEGATRON = replace(MEGATRON, forms={rf"{_MEGATRON_CORE_MLP}\.linear_fc1": _GATE_UP, **MEGATRON.forms})

# The further layouts that can be recognized from names and shapes alone, when there is no config.
LATER_LAYOUTS = (
    *(TORCH_DECODER, GROKKING, BRIDGE, META, DISTILBERT, VIT, TIMM_VIT),
    *(CLIP, T5, BART, GPT_OSS, LLAMA4, LITGPT, MEGATRON),
)

_GGUF_EXPERT = r"(?:_exps|\.[0-9]{1,6})?"
GGUF = Layout(
    "gguf",
    {"attn_qkv": _QKV, "ffn_gate_up_exps": _GATE_UP}
    | _plain(W_Q="attn_q", W_K="attn_k", W_V="attn_v", W_O="attn_output", W_router="ffn_gate_inp")
    | _plain(W_gate=f"ffn_gate{_GGUF_EXPERT}", W_in=f"ffn_up{_GGUF_EXPERT}", W_out=f"ffn_down{_GGUF_EXPERT}"),
    _plain(W_E="token_embd", W_pos="position_embd", W_U="^output"),
)
GGUF_LLAMA = replace(GGUF, forms=_changed(GGUF.forms, "W_Q", "W_K", paired=True))
GGUF_PHI3 = replace(GGUF, forms={"ffn_up": _GATE_UP, **GGUF.forms})
