"""Every weight gets a spectrum or is named, and nothing else gets one."""

import json

import gguf
import numpy as np
import pytest
import torch
import torch.distributed.checkpoint as dcp
from hypothesis import given, settings
from hypothesis import strategies as st
from safetensors.torch import save_file

from eigenhouse.ingest import ingest_model
from eigenhouse.ingest.models.weights import open_weights
from eigenhouse.ingest.sources import files
from eigenhouse.warehouse import EigenhouseError
from tests.ingest.weights.support import (
    LLAMA_CONFIG,
    assert_spectrum,
    findings_of,
    llama_state,
    rows_of,
    values_of,
    write_folder,
)
from tests.ingest.weights.test_fuzz import JSON, scratch
from tests.ingest.weights.test_gguf import KINDS, write
from tests.support.model_hub import serving
from tests.support.models import tiny_model
from tests.support.rows import fetch

pytestmark = pytest.mark.filterwarnings("ignore:torch.distributed is:UserWarning")


@pytest.mark.parametrize(
    "template",
    [
        "optimizer.state.exp_avg.{}",
        "optimizer.state.fp32_param.{}",
        "chained_0.optimizer.state.param.{}",
        "optim.{}.main",
        "optimizer_states.0.state.{}.sum",
        "opt_state/mu/{}",
        "adam.{}.exp_avg_sq",
        "state.{}.momentum_buffer",
    ],
)
def test_an_optimizers_state_among_the_weights_has_no_spectrum(tmp_path, template):
    state = llama_state() | {template.format(name): value for name, value in llama_state(1).items()}
    dcp.save(state, checkpoint_id=tmp_path / "distributed", no_dist=True)
    torch.save({"model": state}, tmp_path / "a.pt")
    expected = rows_of(llama_state(), n_heads=4)
    for source in (state, tmp_path / "distributed", tmp_path / "a.pt", write_folder(tmp_path / "m", state)):
        assert rows_of(source, n_heads=4) == expected
        assert findings_of(source, n_heads=4) == {}


@pytest.mark.parametrize("kind", ["AdamW", "Adagrad", "RMSprop", "Adadelta", "Rprop", "ASGD"])
def test_an_optimizer_is_no_set_of_weights_under_any_key(tmp_path, kind):
    model = torch.nn.Linear(3, 4)
    optimizer = getattr(torch.optim, kind)(model.parameters())
    model(torch.ones(3)).sum().backward()
    optimizer.step()
    checkpoint = {"model": model.state_dict(), "ema_stepper": optimizer.state_dict()}
    assert "other_weights" not in findings_of(checkpoint)
    torch.save(optimizer.state_dict(), tmp_path / "optim.pt")
    with pytest.raises(EigenhouseError, match="Save the model's state dict"):
        rows_of(tmp_path / "optim.pt")
    torch.save(model.state_dict(), tmp_path / "model.pt")
    assert rows_of(tmp_path) == rows_of(model)


def test_a_module_that_is_only_named_like_an_optimizer_is_measured():
    names = {"opt.decoder.fc1.weight", "optimal_transport.cost", "optimizer.fc.weight", "momentum.weight"}
    assert {key[1] for key in rows_of({name: torch.randn(3, 4) for name in names})} == names


def nvfp4_codes(*leading):
    rng = np.random.default_rng(0)
    parts = [rng.integers(0x70, 0x7E, (*leading, 4)), rng.integers(0, 256, (*leading, 32))]
    return np.concatenate(parts, -1).astype(np.uint8)


@pytest.mark.parametrize("tensors_per_file", [0, 1])
@pytest.mark.parametrize("scales", [[4e-5], [1e-5, 2e-5, 3e-5]])
def test_the_scale_beside_a_gguf_tensor_is_applied(tmp_path, scales, tensors_per_file):
    codes = nvfp4_codes(3, 8)
    writer = gguf.GGUFWriter(tmp_path / "a.gguf", "other", split_max_tensors=tensors_per_file)
    writer.add_tensor("experts.weight", codes, raw_dtype=KINDS.NVFP4)
    writer.add_tensor("experts.scale", np.float32(scales))
    writer.add_tensor("experts.input_scale", np.float32([7]))
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    expected = gguf.dequantize(codes, KINDS.NVFP4) * np.float32(scales)[:, None, None]
    rows = rows_of(tmp_path)
    for expert in range(3):
        assert_spectrum(rows[None, "experts.weight", None, expert], expected[expert])
    assert open_weights(tmp_path).facts.n_parameters == expected.size


def test_a_gguf_scale_of_another_shape_is_a_gain_or_is_refused(tmp_path):
    weight, gain = np.float32(np.arange(12).reshape(3, 4)), np.float32([1, 2, 3, 4])
    router = {"blk.0.ffn_gate_inp.weight": weight, "blk.0.ffn_gate_inp.scale": gain}
    (row,) = rows_of(write(tmp_path / "a.gguf", "gemma4", router)).values()
    assert_spectrum(row, weight)
    with pytest.raises(EigenhouseError, match=r"Cannot tell how a\.scale"):
        rows_of(write(tmp_path / "b.gguf", "gemma4", {"a.weight": weight, "a.scale": gain}))


def test_other_scales_of_fp8_are_applied_or_refused():
    codes = torch.randn(4, 6).to(torch.float8_e4m3fn)
    (values,) = values_of({"a.weight": codes, "a.scale": torch.tensor(0.25)}).values()
    np.testing.assert_array_equal(values, codes.float() / 4)
    for second in ("a.weight_scale_2", "a.weight_global_scale", "a.pre_quant_scale"):
        with pytest.raises(EigenhouseError, match=second):
            rows_of({"a.weight": codes, "a.weight_scale": torch.tensor(0.25), second: torch.tensor(2.0)})


def add_module(folder, path, weight, file="model.safetensors"):
    (folder / path).mkdir(parents=True, exist_ok=True)
    (save_file if file.endswith("safetensors") else torch.save)(
        {"linear.weight": weight}, folder / path / file
    )
    modules = [{"path": name} for name in ("", "1_Pooling", path.partition("/")[0])]
    (folder / "modules.json").write_text(json.dumps(modules))


@pytest.mark.parametrize("file", ["model.safetensors", "pytorch_model.bin"])
@pytest.mark.parametrize("path", ["2_Dense", "projection", "2_Router/query_0_Dense"])
def test_a_sentence_transformers_module_is_measured(tmp_path, path, file):
    add_module(write_folder(tmp_path), path, dense := torch.randn(8, 16), file)
    rows, name = rows_of(tmp_path), f"{path.replace('/', '.')}.linear.weight"
    assert_spectrum(rows.pop((None, name, None, None)), dense)
    assert rows == rows_of(llama_state(), n_heads=4)


def test_a_module_that_changes_is_measured_again(tmp_path):
    folder = write_folder(tmp_path / "m")
    for size in (1, 2):
        add_module(folder, "2_Dense", size * torch.eye(4))
        ingest_model(folder, only="weights")
        assert fetch("select singular_values[1] from weight_spectra where matrix like '2_%'") == [(size,)]


def test_a_module_is_downloaded_with_its_model(tmp_path, monkeypatch):
    add_module(folder := write_folder(tmp_path / "m"), "2_Dense", 3 * torch.eye(4))
    with serving("lab/tiny", monkeypatch, tmp_path / "hf") as hub:
        hub.push(write_folder(folder / "onnx").parent)
        ingest_model(hub.repo, only="weights")
    assert fetch("select singular_values[1] from weight_spectra where matrix like '2_%'") == [(3,)]
    assert not any("onnx" in name for _, name in hub.downloads)


@settings(max_examples=30)
@given(JSON | st.lists(st.fixed_dictionaries({"path": JSON | st.sampled_from(["..", "/", "2_Dense"])})))
def test_any_list_of_modules_reads_only_the_folders_own(modules):
    with scratch() as outer:
        folder = write_folder(write_folder(outer) / "m")
        add_module(folder, "2_Dense", torch.eye(4))
        (folder / "modules.json").write_text(json.dumps(modules))
        assert set(files.module_files(files.listing(folder))) <= {"modules.json", "2_Dense/model.safetensors"}
        assert {key[1] for key in rows_of(folder) if key[1][:2] != "W_"} <= {"2_Dense.linear.weight"}


@pytest.mark.parametrize("name", ["pos.pe", "rope.cos", "gate_mask", "attn.pos_bias", "ssm.b_proj"])
def test_a_matrix_that_is_skipped_for_its_name_is_named_and_can_be_claimed(tmp_path, name):
    state = llama_state() | {name: torch.randn(1, 5, 16)}
    assert rows_of(state, n_heads=4) == rows_of(llama_state(), n_heads=4)
    assert f"{name} [1, 5, 16]" in findings_of(state, n_heads=4)["skipped_matrix"]
    weights_hash = open_weights(state, n_heads=4).facts.weights_hash
    for role, stored_as in (("W_pos", "W_pos"), ("whole", name)):
        (tmp_path / "a.toml").write_text(f'n_heads = 4\n[tensors]\n"{name}" = "{role}"')
        claimed = {"layout": tmp_path / "a.toml"}
        assert_spectrum(rows_of(state, **claimed)[None, stored_as, None, None], state[name][0])
        assert "skipped_matrix" not in findings_of(state, **claimed)
        assert open_weights(state, **claimed).facts.weights_hash == weights_hash


def test_masks_and_biases_by_head_are_skipped_without_a_word():
    state = llama_state() | {"attn.bias": torch.ones(1, 1, 9, 9).tril(), "attn.b_Q": torch.randn(4, 4)}
    state |= {"attn.causal_mask": torch.full((9, 9), -torch.inf).triu(1), "attn.W_Q": torch.randn(16, 16)}
    assert "skipped_matrix" not in findings_of(state, n_heads=4)


def test_an_embedding_that_is_padded_beyond_the_vocabulary(tmp_path):
    folder = write_folder(tmp_path, config=LLAMA_CONFIG | {"vocab_size": 37})
    assert rows_of(folder) == rows_of(llama_state(), n_heads=4)
    assert "40 rows, and the config's vocabulary has 37" in findings_of(folder)["padded_vocabulary"]


def test_ggufs_fused_experts_have_the_gate_first(tmp_path):
    model = tiny_model("qwen3_moe")
    attention = {
        f"blk.0.attn_{theirs}.weight": getattr(model.model.layers[0].self_attn, f"{theirs[0]}_proj").weight
        for theirs in ("q", "k", "v", "output")
    }
    tensors = attention | {"blk.0.ffn_gate_up_exps.weight": model.model.layers[0].mlp.experts.gate_up_proj}
    tensors = {name: value.detach().numpy() for name, value in tensors.items()}
    found, expected = (
        values_of(write(tmp_path / "a.gguf", "qwen3moe", tensors, head_count=4)),
        values_of(model),
    )
    for key in ((0, "W_gate", 3), (0, "W_in", 1)):
        np.testing.assert_array_equal(found[key], expected[key])
