"""FP8 is multiplied out, integer codes are refused, and an adapter is its scaled update."""

import json

import pytest
import torch
from safetensors.torch import save_file

from eigenhouse.warehouse import EigenhouseError
from tests.ingest.weights.support import (
    LLAMA_CONFIG,
    Q_PROJ,
    UP_PROJ,
    assert_spectrum,
    llama_state,
    rows_of,
    write_folder,
)
from tests.support.rows import fetch

LORA = {"peft_type": "LORA", "r": 2, "lora_alpha": 6}
UP = UP_PROJ.removesuffix(".weight")


@pytest.mark.parametrize("dtype", [torch.float8_e4m3fn, torch.float8_e5m2])
@pytest.mark.parametrize(
    ("suffix", "grid", "block"),
    [
        ("_scale", (), (24, 16)),
        ("_scale", (24,), (1, 16)),
        ("_scale", (24, 1), (1, 16)),
        ("_scale_inv", (3, 2), (8, 8)),
        ("_scale_inv", (3, 2), (10, 10)),  # the last blocks are short
    ],
)
def test_fp8_is_dequantized(tmp_path, dtype, suffix, grid, block):
    state = llama_state()
    codes, scale = state[UP_PROJ].to(dtype), torch.rand(grid) + 0.1
    state |= {UP_PROJ: codes, UP_PROJ + suffix: scale, f"{UP}.input_scale": torch.ones(1, 1)}
    settings = {"quant_method": "fp8", "weight_block_size": list(block)}
    rows = rows_of(write_folder(tmp_path, state, LLAMA_CONFIG | {"quantization_config": settings}))
    spread = torch.kron(scale.reshape(-(-24 // block[0]), -1), torch.ones(block))[:24, :16]
    assert_spectrum(rows[0, "W_in", None, None], codes.float() * spread)
    assert rows.keys() == rows_of(llama_state(), n_heads=4).keys()


def test_fused_fp8_experts_take_their_own_scales():
    name = "model.layers.0.mlp.experts.gate_up_proj"
    codes, scale = torch.randn(3, 8, 16).to(torch.float8_e4m3fn), torch.rand(3, 2, 2) + 0.1
    rows = rows_of(llama_state() | {name: codes, f"{name}_scale_inv": scale}, n_heads=4)
    values = codes.float() * torch.kron(scale, torch.ones(1, 4, 8))
    for expert in range(3):
        assert_spectrum(rows[0, "W_gate", None, expert], values[expert, :4])
        assert_spectrum(rows[0, "W_in", None, expert], values[expert, 4:])


CODES = torch.ones(24, 16, dtype=torch.int8)
FP8 = torch.ones(24, 16).to(torch.float8_e4m3fn)


@pytest.mark.parametrize(
    ("tensors", "method", "named"),
    [
        ({}, "gptq", "GPTQ"),
        ({}, "awq", "AWQ"),
        ({}, "bitsandbytes", "bitsandbytes"),
        ({}, "mxfp4", "mxfp4"),
        ({f"{UP}.qweight": CODES.int(), f"{UP}.g_idx": CODES[0].int()}, None, "GPTQ,"),
        ({f"{UP}.qweight": CODES.int()}, None, "GPTQ or AWQ"),
        ({f"{UP_PROJ}.absmax": torch.ones(6)}, None, "bitsandbytes"),  # its codes may be stored as floats
        ({UP_PROJ: CODES, f"{UP}.SCB": torch.ones(24)}, None, "bitsandbytes"),
        ({f"{UP}.weight_packed": CODES.int()}, "compressed-tensors", "compressed-tensors"),
        ({UP_PROJ: CODES}, None, "holds int8 values"),
        ({UP_PROJ: FP8}, None, "no scale"),
        ({UP_PROJ: FP8, f"{UP_PROJ}_scale": torch.ones(5, 3)}, None, "Cannot tell how"),
        ({f"{UP_PROJ}_scale": torch.ones(1)}, None, "Only FP8"),
    ],
)
def test_codes_are_refused_by_name(tmp_path, refused, tensors, method, named):
    config = LLAMA_CONFIG | {"quantization_config": {"quant_method": method}}
    folder = write_folder(tmp_path / "m", llama_state() | tensors, config)
    assert named in refused("ingest", "model", folder, "--only", "weights")


@pytest.mark.parametrize("name", ["model.gguf", "model.bin"])
def test_gguf_is_refused_by_name(tmp_path, refused, name):
    (tmp_path / name).write_bytes(b"GGUF\x03\0\0\0")
    assert "GGUF format" in refused("ingest", "model", tmp_path / name)
    assert "GGUF format" in refused("ingest", "model", tmp_path)


def write_adapter(folder, settings):
    """Save an adapter as PEFT does, and return each module's `B @ A`."""
    shapes = {"self_attn.q_proj": (16, 16), "self_attn.v_proj": (8, 16), "self_attn.o_proj": (16, 16)}
    tensors, products = {}, {}
    for module, (n_out, n_in) in (shapes | {"mlp.up_proj": (24, 16)}).items():
        name = f"base_model.model.model.layers.1.{module}"
        down, up = torch.randn(2, n_in), torch.randn(n_out, 2)
        tensors |= {f"{name}.lora_A.weight": down, f"{name}.lora_B.weight": up}
        products[module.partition(".")[2]] = up.double() @ down.double()
    folder.mkdir(exist_ok=True)
    save_file(tensors, folder / "adapter_model.safetensors")
    if settings is not None:
        (folder / "adapter_config.json").write_text(json.dumps(settings))
    return products


@pytest.mark.parametrize(
    ("settings", "scale", "mlp_scale"),
    [({}, 3, 3), ({"use_rslora": True}, 6 / 2**0.5, 6 / 2**0.5), ({"alpha_pattern": {"up_proj": 1}}, 3, 0.5)],
)
def test_an_adapter_gives_its_scaled_update(tmp_path, settings, scale, mlp_scale):
    products = write_adapter(tmp_path, LORA | settings)
    rows = rows_of(tmp_path, n_heads=4)
    assert len(rows) == 4 + 2 + 4 + 1
    assert_spectrum(rows[1, "W_in", None, None], mlp_scale * products["up_proj"])
    assert_spectrum(rows[1, "W_Q", 3, None], scale * products["q_proj"][12:])
    assert_spectrum(rows[1, "W_V", 1, None], scale * products["v_proj"][4:])
    assert_spectrum(rows[1, "W_O", 2, None], scale * products["o_proj"][:, 8:12])


def test_an_update_is_labelled(tmp_path, cli, refused):
    write_adapter(tmp_path / "m", LORA)
    ingest = ("ingest", "model", tmp_path / "m", "--n-heads", 4)
    assert cli(*ingest).code == 0
    assert "depend on its base model" in refused(*ingest, "--analyzer", "circuits")
    assert fetch("select distinct is_update, random_participation_ratio from weight_metrics") == [
        (True, None)
    ]
    assert fetch("select kind from warnings") == [("adapter_update",)]


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        (None, "their scale is in adapter_config.json"),
        (LORA | {"use_dora": True}, "not a plain LoRA"),
        (LORA | {"peft_type": "ADALORA"}, "not a plain LoRA"),
        (LORA | {"r": 8}, "its factors have rank 2"),
        (LORA | {"lora_alpha": "16"}, "lora_alpha = '16'"),
        (LORA | {"rank_pattern": {"(": 2}}, "not a table of patterns"),
    ],
)
def test_an_adapter_whose_update_is_unclear_is_refused(tmp_path, settings, cause):
    write_adapter(tmp_path, settings)
    with pytest.raises(EigenhouseError, match=cause):
        rows_of(tmp_path, n_heads=4)


def test_the_frozen_weights_of_a_whole_peft_model_are_left_out(tmp_path):
    state = {name: value for name, value in llama_state().items() if "norm" not in name}
    down, up = torch.randn(2, 16).double(), torch.randn(24, 2).double()
    state |= {f"{UP}.lora_A.default.weight": down, f"{UP}.lora_B.default.weight": up}
    state[f"{UP}.base_layer.weight"] = state.pop(UP_PROJ)
    write_folder(tmp_path, {f"base_model.model.{name}": value for name, value in state.items()})
    (tmp_path / "adapter_config.json").write_text(json.dumps(LORA))
    (row,) = rows_of(tmp_path).values()
    assert_spectrum(row, 3 * up @ down)


def test_a_merged_model_beside_an_adapter_config_is_no_update(tmp_path):
    write_adapter(write_folder(tmp_path), LORA)
    row = rows_of(tmp_path)[0, "W_Q", 0, None]
    assert not row["is_update"]
    assert_spectrum(row, llama_state()[Q_PROJ][:4])
