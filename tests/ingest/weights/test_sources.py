"""One model gives the same rows, however it was saved."""

import functools
import json
import subprocess
import sys
import zipfile

import pytest
import torch
from safetensors.torch import save_model

from eigenhouse.ingest import ingest_model
from eigenhouse.ingest.models.weights import open_weights
from eigenhouse.ingest.sources.files import weight_files
from tests.ingest.weights.support import (
    LLAMA_CONFIG,
    Q_PROJ,
    assert_spectrum,
    lens_state,
    llama_state,
    rows_of,
    without_names,
    write_folder,
)
from tests.support.models import tiny_model
from tests.support.rows import fetch


def renamed(state, rename):
    return {rename(name): value for name, value in state.items()}


def sharded_bin(model, folder):
    state, shard_of = model.state_dict(), {}
    for number in range(3):
        name = f"pytorch_model-{number + 1:05}-of-00003.bin"
        torch.save(dict(list(state.items())[number::3]), folder / name)
        shard_of |= dict.fromkeys(list(state)[number::3], name)
    (folder / "pytorch_model.bin.index.json").write_text(json.dumps({"weight_map": shard_of}))


def compressed(model, folder):
    torch.save(model.state_dict(), folder / "plain")
    with (
        zipfile.ZipFile(folder / "plain") as plain,
        zipfile.ZipFile(folder / "a.pt", "w", zipfile.ZIP_DEFLATED) as packed,
    ):
        for name in plain.namelist():
            packed.writestr(name, plain.read(name))


def saver(name, wrap=lambda state: state, **settings):
    return lambda model, folder: torch.save(wrap(model.state_dict()), folder / name, **settings)


SAVERS = {
    "whole": lambda model, folder: model.save_pretrained(folder),
    "sharded": lambda model, folder: model.save_pretrained(folder, max_shard_size="20KB"),
    "aliases": lambda model, folder: save_model(model, folder / "a.safetensors"),
    "bin": saver("pytorch_model.bin"),
    "sharded bin": sharded_bin,
    "compressed": compressed,
    "before torch 1.6": saver("a.pth", _use_new_zipfile_serialization=False),
    "under model": saver("a.pt", lambda state: {"model": state, "optimizer": {"m": torch.ones(3, 3)}}),
    "under state_dict": saver("a.ckpt", lambda state: {"state_dict": renamed(state, "model.{}".format)}),
    "under model_state_dict": saver("a.pth", lambda state: {"epoch": 3, "model_state_dict": state}),
    "prefixes": saver("a.pt", lambda state: renamed(state, "module._orig_mod.{}".format)),
    "infixes": saver(
        "a.pt", lambda state: renamed(state, lambda n: n.replace(".1.", ".1._orig_mod.module."))
    ),
    "column order": saver("a.pt", lambda state: {n: v.t().contiguous().t() for n, v in state.items()}),
}


@functools.cache
def in_memory(family):
    return without_names(rows_of(model := tiny_model(family))), open_weights(model).facts


@pytest.mark.parametrize("way", SAVERS)
@pytest.mark.parametrize("family", ["llama", "gpt2", "gpt_neox"])
def test_the_same_rows_and_facts(tmp_path, family, way):
    model, (rows, facts) = tiny_model(family), in_memory(family)
    model.config.save_pretrained(tmp_path)
    SAVERS[way](model, tmp_path)
    assert without_names(rows_of(tmp_path)) == rows
    assert open_weights(tmp_path).facts == facts


@pytest.mark.parametrize("family", ["llama", "qwen3", "phi3", "gpt2", "gpt_neox", "falcon", "bloom", "bert"])
def test_a_state_dict_needs_only_the_head_count(family):
    model = tiny_model(family)
    assert rows_of(model.state_dict(), n_heads=4) == rows_of(model)


def test_a_missing_head_count_is_asked_for(tmp_path, cli, refused):
    path = write_folder(tmp_path / "m", config=None) / "model.safetensors"
    assert "Pass --n-heads" in refused("ingest", "model", path)
    assert "Pass the right --n-heads" in refused("ingest", "model", path, "--n-heads", 3)
    assert cli("ingest", "model", path, "--n-heads", 4).code == 0
    assert fetch("select n_layers, n_heads, n_kv_heads, d_head, d_model from checkpoints") == [
        (2, 4, 2, 4, 16)
    ]


def test_nanogpt_keeps_its_head_count_in_the_checkpoint(tmp_path):
    model = tiny_model("gpt2")
    state = {
        f"_orig_mod.{name}": value.t() if ".c_" in name else value
        for name, value in model.state_dict().items()
    }
    state["_orig_mod.transformer.h.0.attn.bias"] = torch.ones(1, 1, 128, 128).tril()
    torch.save(
        {"model": state, "model_args": {"n_head": 4, "n_embd": 48}, "iter_num": 9}, tmp_path / "ckpt.pt"
    )
    ours, theirs = rows_of(tmp_path / "ckpt.pt"), rows_of(model)
    assert ours.keys() == theirs.keys()
    for key, row in ours.items():
        assert row["singular_values"] == pytest.approx(theirs[key]["singular_values"], rel=1e-9)


def test_transformer_lens_needs_no_config_and_its_buffers_are_not_weights(tmp_path):
    state = lens_state()
    rows = rows_of(write_folder(tmp_path, state, None))
    assert {key[1] for key in rows} == {"W_E", "W_pos", "W_Q", "W_K", "W_V", "W_O", "W_in", "W_out", "W_U"}
    assert_spectrum(rows[None, "W_U", None, None], state["unembed.W_U"])
    assert [rows[0, "W_in", None, None][side] for side in ("n_rows", "n_cols")] == [24, 16]


def test_an_unknown_matrix_is_stored_whole_under_its_own_name(tmp_path, cli):
    extra = {"model.layers.1.mixer.weight": torch.randn(5, 7), "conv.weight": torch.randn(6, 2, 3, 3)}
    folder = write_folder(tmp_path / "m", llama_state() | extra)
    assert "conv.weight" in cli("ingest", "model", folder, "--only", "weights").err
    assert fetch("select kind from warnings") == [("unknown_matrix",)]
    rows = rows_of(folder)
    assert_spectrum(rows[1, "model.layers.1.mixer.weight", None, None], extra["model.layers.1.mixer.weight"])
    assert_spectrum(rows[None, "conv.weight", None, None], extra["conv.weight"].flatten(1))


def test_a_name_alone_does_not_give_a_role():
    assert list(rows_of({"W_Q": torch.eye(4)})) == [(None, "W_Q (whole)", None, None)]


def test_two_stacks_of_layers_are_not_mixed():
    model = torch.nn.Transformer(16, 4, 1, 1, 24, batch_first=True)
    assert {key[1] for key in rows_of(model)} == {n for n, p in model.named_parameters() if p.ndim == 2}


def test_layers_selects_and_keeps_the_depth(tmp_path, cli, refused):
    ingest = ("ingest", "model", write_folder(tmp_path / "m"), "--only", "weights", "--layers")
    assert "no layer 2: the weights have layers 0 to 1" in refused(*ingest, "1-2")
    assert cli(*ingest, "0").code == 0
    assert fetch("select distinct layer, n_layers from weight_spectra, checkpoints order by 1") == [
        (0, 2),
        (None, 2),
    ]


def test_a_repeat_is_skipped_until_a_value_changes():
    state = llama_state()
    stored = [len(ingest_model(state, model="m", n_heads=4).stored) for _ in range(2)]
    state[Q_PROJ][3, 3] += 1e-3
    assert [*stored, len(ingest_model(state, model="m", n_heads=4).stored)] == [1, 0, 1]


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_config_saved_on_windows(tmp_path, encoding):
    expected = rows_of(write_folder(tmp_path))
    (tmp_path / "config.json").write_text(json.dumps(LLAMA_CONFIG, indent=2), encoding, newline="\r\n")
    assert rows_of(tmp_path) == expected


def test_only_one_copy_of_the_weights_is_chosen():
    others = ["onnx/model.safetensors", "optimizer.pt", "training_args.bin", "._a.pt", "tf_model.h5"]
    copies = ["a.pt", "consolidated.safetensors", "pytorch_model.bin", "model.safetensors"]
    for count, best in enumerate(copies, 1):
        assert weight_files(others + copies[:count]) == [best]
    assert weight_files(others) == []


def test_safetensors_are_measured_without_torch(tmp_path):
    script = (
        "import sys; from eigenhouse.ingest import ingest_model;"
        "assert ingest_model(sys.argv[1], only='weights').stored; assert 'torch' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", script, write_folder(tmp_path / "m")], check=True)
