"""Whatever the bytes, config or shapes: the right answer or a clear error."""

import functools
import json
import tempfile
from contextlib import contextmanager, suppress
from pathlib import Path

import numpy as np
import pytest
import safetensors.torch
import torch
from hypothesis import example, given, settings
from hypothesis import strategies as st

from eigenhouse.ingest.analyzers.spectra.measure import (
    measure_circuits,
    measure_matrices,
    measure_whole_layers,
)
from eigenhouse.ingest.models.weights import open_weights, tensor
from eigenhouse.warehouse import EigenhouseError
from tests.ingest.weights.support import (
    LLAMA_CONFIG,
    assert_spectrum,
    damaged,
    lens_state,
    llama_state,
    pickled,
    rows_of,
    values_of,
)
from tests.ingest.weights.test_trainers import write_parts

SMALL = {"a.weight": torch.arange(12.0).reshape(3, 4), "b.weight": torch.eye(2, dtype=torch.bfloat16)}
LLAMA_FILE = safetensors.torch.save(llama_state())
COUNTS = st.sampled_from([0, 1, 2, 3, 4, 8, 16, 24, 48])
JSON = st.recursive(
    COUNTS | st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=3),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text(max_size=3), inner, max_size=2),
    max_leaves=4,
)
FAMILIES = st.sampled_from(["llama", "falcon", "gpt2", "gemma2", "phi3", "other"])
CONFIG_KEYS = [*LLAMA_CONFIG, "head_dim", "text_config", "tie_word_embeddings", "quantization_config"]
NAMES = [
    *(f"h.0.attn.{name}" for name in ("c_attn.weight", "c_proj.weight", "W_Q", "W_K", "_W_V", "W_O")),
    *(f"layers.1.attention.{name}.weight" for name in ("query_key_value", "dense")),
    *(f"model.layers.0.mlp.{name}" for name in ("experts.gate_up_proj", "gate_up_proj", "experts.3.w1")),
    *(f"model.layers.0.self_attn.{role}_proj.weight" for role in ("q", "k", "o", "qkv")),
    *(f"blocks.0.attn.W_{role}" for role in "QKO"),
    *("in_proj_weight", "k_proj_weight", "out_proj.weight", "lm_head.weight", "wte.weight", "W_E", "W_Q"),
]


@contextmanager
def scratch():
    """Yield an empty folder. A refusal ends the example."""
    with tempfile.TemporaryDirectory() as folder, suppress(EigenhouseError):
        yield Path(folder)


def assert_all_of(rows, state):
    """The squares of the singular values add up to those of the weights, so none is lost or doubled."""
    found = sum(np.square(row["singular_values"]).sum() for row in rows.values() if not row["tied"])
    matrices = [v for v in state.values() if v.ndim == 2 or sum(size > 1 for size in v.shape) > 1]
    assert found == pytest.approx(sum(value.double().square().sum().item() for value in matrices))


@settings(max_examples=150)
@given(damaged(safetensors.torch.save(SMALL)))
def test_safetensors_bytes(content):
    with scratch() as folder:
        (folder / "a.safetensors").write_bytes(content)
        rows, loaded = rows_of(folder), safetensors.torch.load(content)
        for row in rows.values():
            if row["problem"] is None and row["tensor_name"] in loaded:
                assert_spectrum(row, loaded[row["tensor_name"]])


@given(st.sampled_from(["dtype", "shape", "data_offsets"]), JSON | st.sampled_from(["I32", "F16", "F4"]))
def test_safetensors_headers(field, value):
    entry = {"dtype": "F32", "shape": [2, 8], "data_offsets": [0, 64]} | {field: value}
    header, values = json.dumps({"w": entry}).encode(), np.arange(16, dtype="<f4")
    with scratch() as folder:
        (folder / "a.safetensors").write_bytes(len(header).to_bytes(8, "little") + header + values.tobytes())
        assert_all_of(rows_of(folder), {"w": torch.from_numpy(values).reshape(entry["shape"])})


@pytest.mark.filterwarnings("ignore:Detected pickle protocol")
@settings(max_examples=200)
@given(damaged(pickled({"model": SMALL})))
def test_torch_bytes(content):
    with scratch() as folder:
        (folder / "a.pt").write_bytes(content)
        rows = rows_of(folder)
        assert rows == rows_of(torch.load(folder / "a.pt", "cpu", weights_only=True, mmap=True))


@settings(max_examples=200)
@given(st.dictionaries(st.sampled_from(CONFIG_KEYS), JSON | FAMILIES, max_size=3), st.booleans())
def test_configs(changes, wrapped):
    config = LLAMA_CONFIG | changes
    with scratch() as folder:
        (folder / "model.safetensors").write_bytes(LLAMA_FILE)
        (folder / "config.json").write_text(json.dumps({"text_config": config} if wrapped else config))
        rows, facts = rows_of(folder), open_weights(folder).facts
        assert_all_of(rows, llama_state())
        if (0, "W_Q", 0, None) in rows:
            assert (facts.n_heads * facts.d_head, facts.n_kv_heads * facts.d_head) == (16, 8)


@settings(max_examples=300)
@given(
    st.sampled_from([dict, llama_state, lens_state]),
    st.dictionaries(st.sampled_from(NAMES), st.lists(COUNTS, max_size=3), max_size=4),
    st.sampled_from([None, 1, 2, 4]),
)
def test_tensor_layouts(base, shapes, n_heads):
    generator = torch.Generator().manual_seed(0)
    state = {name: value for name, value in base().items() if "W_" in name or "weight" in name}
    state |= {name: torch.randn(shape, generator=generator) for name, shape in shapes.items()}
    with suppress(EigenhouseError):
        rows = rows_of(state, n_heads, measure_matrices)
        # A stack of unknown meaning is left out, and then it is named.
        stored = {row["tensor_name"].partition("[")[0] for row in rows.values()}
        stacks = {name for name, value in state.items() if value.ndim == 3 and min(value.shape) > 1} - stored
        weights = open_weights(state, n_heads=n_heads)
        assert bool(stacks) == ("unknown_axes" in dict(weights._findings(weights.matrices())))
        assert_all_of(rows, {name: value for name, value in state.items() if name not in stacks})
        for measure in (measure_whole_layers, measure_circuits):
            assert all(row["participation_ratio"] >= 1 for row in rows_of(state, n_heads, measure).values())


META_NAMES = ["tok_embeddings.weight", "output.weight", "layers.0.feed_forward.w2.weight"]
META_NAMES += [f"layers.0.attention.w{role}.weight" for role in "qko"]
CUTS = st.tuples(st.sampled_from([2, 4, 8]), st.sampled_from([0, 1]))  # parts, and the embedding's axis


@functools.cache
def whole_llama():
    return values_of(llama_state(), n_heads=4)


@given(CUTS, st.integers(1, 200))
def test_metas_parts_give_the_whole_in_blocks_of_any_size(cut, block):
    with tempfile.TemporaryDirectory() as folder, pytest.MonkeyPatch.context() as patch:
        write_parts(Path(folder), *cut)
        patch.setattr(tensor, "BLOCK_VALUES", block)
        found, whole = rows_of(Path(folder)), whole_llama()
    assert {(layer, name, None) for layer, name, _, _ in found} == whole.keys()
    for (layer, name, head, _), row in found.items():
        assert_spectrum(row, whole[layer, name, None][... if head is None else head])


@example((2, 0), {"layers.0.attention.wq.weight"}, None, None)
@example((2, 0), {f"layers.{n}.attention.wq.weight" for n in (0, 1)}, None, None)
@example((2, 0), {"layers.0.attention.wq.weight"}, None, "consolidated.01.pth")
@given(
    CUTS,
    st.sets(st.sampled_from(META_NAMES), max_size=2),
    st.none() | st.tuples(st.integers(0, 1), st.sampled_from(META_NAMES), st.lists(COUNTS, max_size=3)),
    st.sampled_from([None, None, "params.json", "consolidated.00.pth", "consolidated.01.pth"]),
)
def test_metas_parts_with_tensors_or_files_lost_or_reshaped(cut, dropped, reshaped, lost):
    with scratch() as folder:
        write_parts(folder, *cut)
        for number, path in enumerate(sorted(folder.glob("*.pth"))):
            if not dropped and not (reshaped and reshaped[0] == number):
                continue
            part = torch.load(path, weights_only=False)
            if reshaped and reshaped[0] == number and part[reshaped[1]].shape != tuple(reshaped[2]):
                part[reshaped[1]] = torch.ones(reshaped[2])
            torch.save({name: value for name, value in part.items() if name not in dropped}, path)
        if lost:
            (folder / lost).unlink()
        found, whole = values_of(folder, n_heads=4), whole_llama()
        assert len(found) == len(whole) - len(dropped)
        for key in found.keys() & whole.keys():
            np.testing.assert_array_equal(found[key], whole[key], str(key))


@pytest.mark.filterwarnings("ignore:Detected pickle protocol")
@settings(max_examples=100)
@given(
    st.data(),
    st.dictionaries(st.sampled_from(["dim", "n_heads", "n_kv_heads", "head_dim"]), JSON, max_size=2),
)
def test_metas_params_and_the_bytes_of_a_part(data, changes):
    with scratch() as folder:
        write_parts(folder, 2)
        params, part = folder / "params.json", folder / "consolidated.01.pth"
        params.write_text(json.dumps(json.loads(params.read_text()) | changes))
        if not changes:
            part.write_bytes(data.draw(damaged(pickled(torch.load(part)))))
        rows = rows_of(folder)
        if not any(row["problem"] for row in rows.values()):
            loaded = (torch.load(path, mmap=True) for path in folder.glob("*.pth"))
            assert_all_of(rows, dict(enumerate(value for one in loaded for value in one.values())))
