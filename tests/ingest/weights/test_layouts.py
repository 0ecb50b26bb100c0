"""Every layout, against what the running model does with its weights."""

import numpy as np
import pytest
import torch
import transformers

from eigenhouse.ingest.analyzers.spectra.measure import measure_circuits, measure_whole_layers
from eigenhouse.ingest.models.architectures.families import FAMILIES
from eigenhouse.ingest.models.weights import Weights, open_weights
from eigenhouse.ingest.models.weights.contents import Contents
from eigenhouse.ingest.models.weights.in_memory import read_object
from tests.ingest.weights.families import SPECIAL
from tests.ingest.weights.running import LAYER, PLAIN_MODELS, ROLES, run, trace_gate, trace_heads
from tests.ingest.weights.support import assert_spectrum, rows_of, spectra_in, spectra_of, svd, without_names
from tests.support.models import random_ids, tiny_model

# The others need inputs or sites of their own, and have the same test in test_more_families.py.
PLAIN_FAMILIES = [family for family in FAMILIES if family not in SPECIAL]
VARIANTS = ["falcon-multi-query", "falcon-alibi", "llava", "gemma3", "mistral3"]
_EXPERTS = {"num_experts": 4, "num_experts_per_tok": 2}
SETTINGS = {
    **{family: {"num_key_value_heads": None} for family in ("roberta", "xlm-roberta")},
    "phi": {"qk_layernorm": False},  # it would give a silent head a bias
    "olmoe": _EXPERTS,
    "qwen2_moe": _EXPERTS | {"moe_intermediate_size": 16, "shared_expert_intermediate_size": 24},
    "stablelm": {"partial_rotary_factor": 0.5},
    **{family: {"head_dim": 16} for family in ("gemma", "glm", "glm4", "ministral")},
}
IDS = torch.from_numpy(random_ids(2, 12))


def build(family):
    if family in PLAIN_MODELS:
        torch.manual_seed(0)
        return PLAIN_MODELS[family](), torch.randn(2, 12, 16)
    return tiny_model(family, **SETTINGS.get(family, {})), IDS


def saved_rows(model, folder):
    if hasattr(model, "save_pretrained"):
        model.save_pretrained(folder)
        return rows_of(folder)
    torch.save(model.state_dict(), folder / "weights.pt")
    return rows_of(folder, n_heads=4)


def zero_rows(rows):
    return {key for key, row in rows.items() if row["problem"] == "all zero" and key[0] is not None}


@pytest.mark.parametrize("family", [*PLAIN_FAMILIES, *VARIANTS, *PLAIN_MODELS])
def test_heads_are_those_of_the_running_model(family, tmp_path):
    model, inputs = build(family)
    traced = trace_heads(model, inputs)
    rows = rows_of(model)
    for role, heads in traced.items():
        assert [key[2] for key in rows if key[:2] == (LAYER, role)] == list(range(len(heads)))
        for head, (name, mask) in enumerate(heads):
            own = model.get_parameter(name) * mask
            assert_spectrum(rows[LAYER, role, head, None], own.sum(0) if own.ndim == 3 else own)

    n_kv_heads = len(traced["W_K"])
    chosen = {"W_Q": 1, "W_K": n_kv_heads - 1, "W_V": 0, "W_O": 2}
    with torch.no_grad():
        for role, head in chosen.items():
            name, mask = traced[role][head]
            model.get_parameter(name)[mask] = 0
    _, vectors = run(model, inputs)
    for role in ROLES:
        silent = [head for head, one in enumerate(vectors[role].unbind(1)) if not one.any()]
        group = vectors[role].shape[1] // len(traced[role])
        assert silent == list(range(chosen[role] * group, (chosen[role] + 1) * group))
    assert run(model, inputs, only_heads=(2,))[0].equal(run(model, inputs, only_heads=())[0])

    saved = saved_rows(model, tmp_path)
    assert zero_rows(saved) == {(LAYER, role, head, None) for role, head in chosen.items()}
    assert spectra_in(saved) == spectra_of(model)


@pytest.mark.parametrize("family", ["llama", "phi3", "mixtral", "qwen3_moe"])
def test_the_gate_is_what_feeds_the_activation(family, tmp_path):
    model, inputs = build(family)
    ((name, mask),) = trace_gate(model, inputs).items()
    with torch.no_grad():
        model.get_parameter(name)[mask] = 0
    experts = range(4) if mask.ndim == 3 else [None]
    expected = {(LAYER, "W_gate", None, expert) for expert in experts}
    assert zero_rows(rows_of(model)) == zero_rows(saved_rows(model, tmp_path)) == expected


@pytest.mark.parametrize("family", ["llama", "gpt2", "gpt_neox", "falcon", "transformer_lens"])
def test_circuits_and_whole_layers_equal_the_explicit_matrices(family):
    model, inputs = build(family)
    heads = {}
    for role, traced in trace_heads(model, inputs).items():
        blocks = [torch.atleast_3d(model.get_parameter(name).double() * mask) for name, mask in traced]
        blocks = [block.sum(0 if block.shape[2] > 1 else 2) for block in blocks]
        blocks = [block[block.any(1)][:, block.any(0)] for block in blocks]
        heads[role] = [block if block.shape[0] < block.shape[1] else block.T for block in blocks]
    circuits, whole = rows_of(model, measure=measure_circuits), rows_of(model, measure=measure_whole_layers)
    group = len(heads["W_Q"]) // len(heads["W_K"])
    assert len(circuits) == 2 * 2 * 4
    for head, (query, output) in enumerate(zip(heads["W_Q"], heads["W_O"], strict=True)):
        assert_spectrum(circuits[LAYER, "W_QK", head, None], query.T @ heads["W_K"][head // group])
        assert_spectrum(circuits[LAYER, "W_OV", head, None], output.T @ heads["W_V"][head // group])
    for role, blocks in heads.items():
        assert_spectrum(whole[LAYER, f"{role}_layer", None, None], torch.cat(blocks))


@pytest.mark.parametrize("family", [*PLAIN_FAMILIES, *VARIANTS])
def test_every_parameter_is_counted_and_every_matrix_is_stored(family):
    model, _ = build(family)
    weights, rows = open_weights(model), rows_of(model)
    assert weights.facts.n_parameters == sum(value.numel() for value in model.parameters())
    stored = sum(np.sum(np.square(row["singular_values"])) for row in rows.values() if not row["tied"])
    matrices = [value for value in model.parameters() if value.ndim == 2 or value.squeeze().ndim > 1]
    assert stored == pytest.approx(sum(value.double().square().sum().item() for value in matrices))
    assert_spectrum(rows[None, "W_E", None, None], model.get_input_embeddings().weight)
    assert_spectrum(rows[None, "W_U", None, None], model.get_output_embeddings().weight)
    tied = model.get_input_embeddings().weight is model.get_output_embeddings().weight
    assert rows[None, "W_U", None, None]["tied"] == tied
    for (layer, matrix, *_), row in rows.items():
        if matrix in ("W_in", "W_out"):
            assert row["n_cols" if matrix == "W_in" else "n_rows"] == weights.facts.d_model, (layer, matrix)
    assert {key[1] for key in rows if key[0] == LAYER} >= {"W_in", "W_out"}


@pytest.mark.parametrize("family", FAMILIES)
def test_defaults_are_those_of_transformers(family):
    config = transformers.AutoConfig.for_model(family, hidden_size=384, num_attention_heads=8)
    ours = FAMILIES[family]
    assert ours.tied == getattr(config, "tie_word_embeddings", False)
    if ours.irregular:
        return
    assert (ours.d_head or 48) == (getattr(config, "head_dim", None) or 48)


@pytest.mark.parametrize("family", ["mixtral", "qwen3_moe", "llava", "gpt_neox"])
def test_both_of_transformers_saved_formats_agree(family, tmp_path):
    model, _ = build(family)
    model.save_pretrained(tmp_path / "published")
    model.save_pretrained(tmp_path / "native", save_original_format=False)
    assert spectra_of(tmp_path / "published") == spectra_of(tmp_path / "native")


STRAY = {"head_dim": 5, "d_kv": 5, "d_head": 5, "num_key_value_heads": 1, "n_key_value_heads": 1}
STRAY |= dict.fromkeys(["intermediate_size", "n_inner", "ffn_dim", "ffn_hidden_size", "d_ff"], 37)


@pytest.mark.parametrize("family", PLAIN_FAMILIES)
def test_a_key_that_the_family_ignores_is_no_contradiction(family):
    saved = build(family)[0]
    document, shapes = saved.config.to_dict(), {n: v.shape for n, v in saved.state_dict().items()}
    tensors, n_ignored = read_object(saved).tensors, 0
    for key, value in STRAY.items():
        try:
            with torch.device("meta"):
                other = type(saved)(type(saved.config).from_dict(document | {key: value}))
        except Exception:
            continue
        if {name: value.shape for name, value in other.state_dict().items()} == shapes:
            n_ignored += 1
            assert Weights(Contents("m", tensors, document | {key: value}), None).matrices(), key
    assert n_ignored >= 5


def test_vision_layers_are_never_text_layers():
    model, _ = build("llava")
    rows = rows_of(model)
    vision = [key for key, row in rows.items() if "vision" in row["tensor_name"]]
    assert vision and all(layer is None and head is None for layer, _, head, _ in vision)
    assert all(matrix == rows[None, matrix, None, None]["tensor_name"] for _, matrix, _, _ in vision)


def test_a_base_model_has_the_rows_of_its_language_model(tmp_path):
    model, _ = build("gpt2")
    model.transformer.save_pretrained(tmp_path)
    assert without_names(rows_of(tmp_path)) == without_names(rows_of(model))


def test_an_unverified_family_is_stored_whole_with_a_warning(tmp_path, cli):
    # Its names and shapes are nanoGPT's, but its fused rows run by head.
    model = tiny_model("gpt_bigcode", multi_query=False)
    model.save_pretrained(tmp_path / "m")
    ran = cli("ingest", "model", tmp_path / "m", "--only", "weights")
    assert ran.code == 0 and "'gpt_bigcode' has not been verified" in ran.err
    rows, name = rows_of(tmp_path / "m"), "transformer.h.1.attn.c_attn.weight"
    assert {key[2] for key in rows} == {None}
    assert rows[1, name, None, None]["singular_values"] == pytest.approx(svd(model.get_parameter(name)))
