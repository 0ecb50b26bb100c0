"""Vision models, models of two stacks and irregular attention, against what the running model does."""

import json

import numpy as np
import pytest
import torch
import transformers
from safetensors.torch import load_file, save_file

from eigenhouse.ingest.analyzers.spectra.measure import measure_circuits
from eigenhouse.ingest.models.weights import open_weights
from eigenhouse.warehouse import EigenhouseError
from tests.ingest.weights.families import IDS, SPECIAL
from tests.ingest.weights.running import LAYER, Site, run, trace_heads
from tests.ingest.weights.support import assert_spectrum, findings_of, rows_of, spectra_in, spectra_of
from tests.support.models import tiny_model


@pytest.mark.parametrize("family", [family for family in SPECIAL if SPECIAL[family].attentions])
def test_heads_are_those_of_the_running_model(family, tmp_path):
    special = SPECIAL[family]
    model = special.build()
    model.save_pretrained(tmp_path)
    for site, stack, suffix in special.attentions:
        rows = rows_of(tmp_path, stack=stack)
        traced = trace_heads(model, special.inputs, site)
        assert traced.keys() >= {"W_Q", "W_K", "W_V", "W_O"}
        for role, heads in traced.items():
            assert [key[2] for key in rows if key[:2] == (LAYER, role + suffix)] == list(range(len(heads)))
            for head, (name, mask) in enumerate(heads):
                assert_spectrum(rows[LAYER, role + suffix, head, None], model.get_parameter(name) * mask)
        assert spectra_in(rows) == spectra_of(model, stack=stack)
        d_model = open_weights(tmp_path, stack=stack).facts.d_model
        sides = {"W_in": "n_cols", "W_gate": "n_cols", "W_out": "n_rows"}
        assert {row[sides[key[1]]] for key, row in rows.items() if key[1] in sides} == {d_model}
        assert {key[1] for key in rows if key[0] == LAYER} >= {"W_in", "W_out"}


class _Gain(torch.nn.Module):
    def __init__(self, norm):
        super().__init__()
        self.weight = norm.weight

    def forward(self, x):
        return x * self.weight


@pytest.mark.parametrize("family", ["deepseek_v2", "deepseek_v3"])
def test_latent_attention_is_the_jacobian_of_each_head(family, tmp_path):
    model = SPECIAL[family].build()
    attention, inputs = model.model.layers[LAYER].self_attn, []
    for name in ("q_a_layernorm", "kv_a_layernorm"):
        if norm := getattr(attention, name):
            torch.nn.init.uniform_(norm.weight, 0.2, 2)
    model.save_pretrained(tmp_path)
    rows, circuits = rows_of(tmp_path), rows_of(tmp_path, measure=measure_circuits)
    for name in ("q_a_layernorm", "kv_a_layernorm"):
        if norm := getattr(attention, name):
            setattr(attention, name, _Gain(norm))
    attention.register_forward_pre_hook(
        lambda _, __, given: inputs.append(given["hidden_states"]), with_kwargs=True
    )
    _, vectors = run(model, IDS[:1, :1], site=Site())  # nothing is rotated at position 0
    maps = {}
    for role, by_head in vectors.items():
        assert by_head.shape[1::2] == (4, 7 if role == "W_V" else 10)
        for head, vector in enumerate(by_head[0, :, 0]):
            gradients = [
                torch.autograd.grad(entry, inputs, retain_graph=True)[0].flatten() for entry in vector
            ]
            maps[role, head] = torch.stack(gradients).double()
            found = rows[LAYER, role, head, None]["singular_values"]
            np.testing.assert_allclose(found, torch.linalg.svdvals(maps[role, head]), rtol=1e-5)
    for head in range(4):
        output = attention.o_proj.weight[:, 7 * head : 7 * head + 7].detach().double()
        assert_spectrum(rows[LAYER, "W_O", head, None], output)
        for name, product in (
            ("W_QK", maps["W_Q", head].T @ maps["W_K", head]),
            ("W_OV", output @ maps["W_V", head]),
        ):
            found = circuits[LAYER, name, head, None]["singular_values"]
            np.testing.assert_allclose(found, torch.linalg.svdvals(product)[: len(found)], rtol=1e-4)
    assert open_weights(tmp_path).facts.n_parameters == sum(
        value.numel() for value in model.state_dict().values()
    )


def test_deepseeks_draft_layer_is_not_one_of_its_layers(tmp_path):
    model = SPECIAL["deepseek_v3"].build(num_nextn_predict_layers=1)
    model.save_pretrained(tmp_path)
    state = load_file(tmp_path / "model.safetensors")
    state |= {n.replace("layers.1.", "layers.2."): v + 1 for n, v in state.items() if "layers.1." in n}
    save_file(
        state | {"model.layers.2.embed_tokens.weight": torch.ones(260, 48)}, tmp_path / "model.safetensors"
    )
    assert spectra_of(tmp_path) == spectra_of(model)
    assert open_weights(tmp_path).facts.n_layers == 2


@pytest.mark.parametrize(
    "family", ["gpt_oss", "llama4_text", "gemma4_text-keys-as-values", "dinov2-swiglu", "mt5"]
)
@pytest.mark.parametrize("bare", [False, True])
def test_the_mlp_computes_what_its_matrices_say(family, bare):
    model = SPECIAL[family].build()
    if bare and family.startswith("gemma"):
        model = SPECIAL["gpt_oss"].build(intermediate_size=24)  # a square fused tensor
        family = "gpt_oss"
    stack = "encoder" if family == "mt5" else None
    n_heads = model.config.num_attention_heads
    weights = open_weights(model.state_dict() if bare else model, n_heads=n_heads, stack=stack)
    expert = None if family in ("dinov2-swiglu", "mt5") else 2
    own = {m.name: torch.tensor(m.values()) for m in weights.matrices([LAYER]) if m.expert == expert}
    x = torch.randn(1, own["W_in"].shape[1])
    gate, up = x @ own["W_gate"].T, x @ own["W_in"].T
    block = next(module for name, module in model.named_modules() if name.endswith(_MLPS[family]))
    if family == "gpt_oss":
        gate, up = gate.clamp(max=block.limit), up.clamp(-block.limit, block.limit)
        inner = (up + 1) * gate * torch.sigmoid(block.alpha * gate)
    else:
        inner = up * next(getattr(block, n) for n in ("act_fn", "act", "activation_fn") if hasattr(block, n))(
            gate
        )
    if family == "llama4_text":
        output = block(x.expand(4, -1).contiguous())[2:3]
    else:
        output = block(x) if expert is None else block(x, torch.tensor([[2]]), torch.ones(1, 1))
    torch.testing.assert_close(inner @ own["W_out"].T, output, atol=1e-4, rtol=1e-4)


_MLPS = {
    "gpt_oss": "layers.1.mlp.experts",
    "llama4_text": "layers.1.feed_forward.experts",
    "gemma4_text-keys-as-values": "layers.1.experts",
    "dinov2-swiglu": "layer.1.mlp",
    "mt5": "encoder.block.1.layer.1.DenseReluDense",
}


def test_mxfp4_experts_are_those_that_transformers_unpacks(tmp_path):
    from transformers.integrations.mxfp4 import convert_moe_packed_tensors

    model = SPECIAL["gpt_oss"].build(hidden_size=64, intermediate_size=32)
    state, generator = dict(model.state_dict()), torch.Generator().manual_seed(0)
    for name in [name for name in state if name.endswith(("gate_up_proj", "down_proj"))]:
        n_experts, n_in, n_out = state.pop(name).shape
        blocks = torch.randint(
            256, (n_experts, n_out, n_in // 32, 16), dtype=torch.uint8, generator=generator
        )
        scales = torch.randint(120, 130, blocks.shape[:3], dtype=torch.uint8, generator=generator)
        state |= {f"{name}_blocks": blocks, f"{name}_scales": scales}
        model.get_parameter(name).data = convert_moe_packed_tensors(blocks, scales).float()
    save_file(state, tmp_path / "model.safetensors")
    config = model.config.to_dict() | {"quantization_config": {"quant_method": "mxfp4"}}
    (tmp_path / "config.json").write_text(json.dumps(config))
    assert spectra_of(tmp_path) == spectra_of(model)
    assert "mxfp4" in findings_of(tmp_path)["quantized"]


@pytest.mark.parametrize("family", ["gemma3n_text", "gemma4_text"])
def test_a_layer_that_borrows_its_keys_has_none_even_if_the_file_does(family, tmp_path):
    layers = {"num_hidden_layers": 4, "layer_types": ["sliding_attention", "full_attention"] * 2}
    SPECIAL[family].build(**layers).save_pretrained(tmp_path)
    sharing = SPECIAL[family].build(**layers, num_kv_shared_layers=2)
    sharing.config.save_pretrained(tmp_path)
    for source in (sharing, tmp_path):
        rows = rows_of(source)
        assert {layer for layer, role, *_ in rows if role in ("W_K", "W_V")} == {0, 1}
        assert {layer for layer, role, *_ in rows if role == "W_Q"} == {0, 1, 2, 3}


def test_a_size_that_differs_by_layer_is_not_stated_for_the_model():
    facts = open_weights(SPECIAL["gemma4_text-keys-as-values"].build()).facts
    assert (facts.n_heads, facts.n_kv_heads, facts.d_head) == (4, None, None)


@pytest.mark.parametrize("family", ["t5", "bart", "whisper"])
def test_two_stacks_are_measured_one_at_a_time(family, tmp_path):
    model = SPECIAL[family].build()
    model.save_pretrained(tmp_path)
    assert {key[2] for key in rows_of(tmp_path)} == {None}
    assert "--stack encoder or --stack decoder" in findings_of(tmp_path)["unknown_layout"]
    encoder, decoder = (open_weights(tmp_path, stack=stack) for stack in ("encoder", "decoder"))
    assert (encoder.facts.n_layers, decoder.facts.n_layers) == (2, 3)
    assert encoder.facts.weights_hash != decoder.facts.weights_hash
    assert encoder.facts.n_parameters == sum(value.numel() for value in model.get_encoder().parameters())
    assert "W_U" not in {matrix.name for matrix in encoder.matrices()}
    rows = rows_of(tmp_path, stack="decoder")
    assert_spectrum(rows[None, "W_U", None, None], model.get_output_embeddings().weight)
    with pytest.raises(EigenhouseError, match=r"no vision stack\. Pass --stack encoder or --stack decoder"):
        open_weights(tmp_path, stack="vision")


def test_an_encoder_that_was_saved_alone_needs_no_flag():
    whole = SPECIAL["t5"].build()
    alone = transformers.T5EncoderModel(whole.config)
    alone.load_state_dict(whole.state_dict(), strict=False)
    assert spectra_of(alone) == spectra_of(whole, stack="encoder")


def test_torchs_own_transformer_has_two_stacks():
    model = torch.nn.Transformer(16, 4, 1, 1, 24, batch_first=True)
    rows, layer = rows_of(model, stack="decoder"), model.decoder.layers[0]
    assert_spectrum(rows[0, "W_K", 1, None], layer.self_attn.in_proj_weight[20:24])
    assert_spectrum(rows[0, "W_K_cross", 1, None], layer.multihead_attn.in_proj_weight[20:24])
    assert_spectrum(rows[0, "W_O_cross", 3, None], layer.multihead_attn.out_proj.weight[:, 12:])


@pytest.mark.parametrize("family", ["llava", "gemma3"])
def test_the_vision_tower_of_a_text_model(family, tmp_path):
    model = tiny_model(family)
    model.save_pretrained(tmp_path)
    assert "--stack vision" in findings_of(tmp_path)["unknown_matrix"]
    tower = model.model.vision_tower
    assert spectra_of(tmp_path, stack="vision") == spectra_of(tower) != {}
    assert open_weights(tmp_path, stack="vision").facts.n_parameters == tower.num_parameters()
    assert spectra_of(tmp_path, stack="decoder") == spectra_of(tmp_path)


def test_timm_names_its_size_in_place_of_its_heads(tmp_path):
    state = {
        "blocks.0.attn.qkv.weight": torch.randn(576, 192),
        "blocks.0.attn.proj.weight": torch.randn(192, 192),
    }
    save_file(state | {"pos_embed": torch.randn(1, 5, 192)}, tmp_path / "model.safetensors")
    assert "Pass --n-heads" in findings_of(tmp_path)["unknown_layout"]
    (tmp_path / "config.json").write_text('{"architecture": "vit_tiny_patch16_224", "num_features": 192}')
    rows = rows_of(tmp_path)
    assert_spectrum(rows[0, "W_K", 2, None], state["blocks.0.attn.qkv.weight"][320:384])
    assert rows[None, "W_pos", None, None]["n_rows"] == 5


def test_the_grokking_papers_embeddings_have_a_column_for_each_token():
    state = {f"blocks.0.attn.W_{x}": torch.randn(4, 4, 16) for x in "QKV"} | {
        "blocks.0.attn.W_O": torch.eye(16)
    }
    state |= {"embed.W_E": torch.randn(16, 11), "unembed.W_U": torch.randn(16, 11)}
    shapes = {
        m.name: m.shape for m in open_weights(state | {"pos_embed.W_pos": torch.randn(3, 16)}).matrices()
    }
    assert [shapes[role] for role in ("W_E", "W_U", "W_pos")] == [(11, 16), (11, 16), (3, 16)]
