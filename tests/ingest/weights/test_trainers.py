"""What trainers really save: their own objects, several sets of weights, and parts."""

import argparse
import collections
import datetime
import enum
import functools
import json
import os
import pickle
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from safetensors.torch import save_file

from eigenhouse.ingest.models.weights import open_weights
from eigenhouse.warehouse import EigenhouseError
from tests.ingest.weights.support import (
    Q_PROJ,
    assert_same_values,
    findings_of,
    llama_state,
    pickled,
    rows_of,
    values_of,
    write_folder,
)
from tests.support.models import tiny_model


class Stage(enum.Enum):
    FIT = 1


class AttributeDict(dict):
    pass


class Runs:
    def __init__(self, *call):
        self.call = call

    def __reduce__(self):
        return self.call


def objects(archive):
    settings = AttributeDict(lr=np.float64(0.1))
    settings.note = "kept"
    return {
        "args": argparse.Namespace(out=Path("x"), stage=Stage.FIT, started=datetime.datetime(2020, 1, 1)),
        "hyper_parameters": settings,
        "meters": collections.defaultdict(list, loss=collections.deque([1.0, 2.0], maxlen=5)),
        "by_stage": {Stage.FIT: {Stage.FIT, range(3)}, AttributeDict: slice(2)},
        "numpy_state": np.random.RandomState(0).get_state(),
        "loss": torch.nn.CrossEntropyLoss() if archive else None,
    }


@pytest.mark.parametrize("archive", [True, False])
def test_objects_beside_the_weights_are_not_in_the_way(tmp_path, archive):
    torch.save(
        objects(archive) | {"state_dict": llama_state()},
        tmp_path / "a.pth.tar",
        _use_new_zipfile_serialization=archive,
    )
    trusted = set(torch.serialization.get_safe_globals())
    assert rows_of(tmp_path, n_heads=4) == rows_of(llama_state(), n_heads=4)
    assert set(torch.serialization.get_safe_globals()) >= trusted
    assert "StandIn" not in str(torch.serialization.get_safe_globals())


@pytest.mark.parametrize("archive", [True, False])
def test_no_object_is_ever_run(tmp_path, archive):
    trace = tmp_path / "ran"
    calls = [
        (exec, (f"open({str(trace)!r}, 'w')",)),
        (open, (str(trace), "w")),
        (shutil.copy, (__file__, str(trace))),
    ]
    checkpoint = {"model": llama_state(), "extras": [Runs(*call) for call in calls]}
    torch.save(checkpoint, tmp_path / "a.pt", _use_new_zipfile_serialization=archive)
    assert rows_of(tmp_path / "a.pt", n_heads=4) == rows_of(llama_state(), n_heads=4)
    assert not trace.exists()
    pickle.loads(pickle.dumps(checkpoint["extras"][0]))
    assert trace.exists()


class Subclass(torch.Tensor):
    pass


@pytest.mark.parametrize("weight", [np.ones((16, 16)), torch.ones(16, 16).as_subclass(Subclass)])
def test_a_weight_is_never_replaced_by_a_stand_in(tmp_path, weight):
    torch.save(llama_state() | {"extra.weight": weight}, tmp_path / "a.pt")
    with pytest.raises(EigenhouseError, match="needs the Python object"):
        rows_of(tmp_path, n_heads=4)


def prefixed(prefix, state):
    return {f"{prefix}.{name}": value for name, value in state.items()}


@pytest.mark.parametrize(
    ("checkpoint", "usual", "other"),
    [
        (lambda a, b: {"model": a, "ema": b, "optimizer": {"state": {0: b}}}, "model", "ema"),
        (
            lambda a, b: {"state_dict_ema": b, "state_dict": a, "batch": {"x": torch.eye(2)}},
            "state_dict",
            "state_dict_ema",
        ),
        (lambda a, b: {"state_dict": a | prefixed("model_ema", b)}, "state_dict", "state_dict.model_ema"),
        (lambda a, b: {"state": {"model": a}, "teacher": {"net": b}}, "state.model", "teacher.net"),
        (lambda a, b: {"model": a, "state_dicts": [b]}, "model", "state_dicts.0"),
    ],
)
def test_sets_of_weights_in_one_file(tmp_path, checkpoint, usual, other):
    first, second = llama_state(), llama_state(1)
    torch.save(checkpoint(first, second), tmp_path / "a.pt")
    assert rows_of(tmp_path, n_heads=4) == rows_of(first, n_heads=4)
    assert f"Read: {usual}. Left out: {other}. Choose" in findings_of(tmp_path, n_heads=4)["other_weights"]
    for source, choice in ((tmp_path, other), (tmp_path, f"a.pt:{other}"), (tmp_path / "a.pt", other)):
        assert rows_of(source, n_heads=4, weights=choice) == rows_of(second, n_heads=4)
    with pytest.raises(EigenhouseError, match="no set of weights called 'best'"):
        rows_of(tmp_path, weights="best")


def test_an_average_under_a_prefix_in_safetensors(tmp_path):
    write_folder(tmp_path, llama_state() | prefixed("ema_model", llama_state(1)))
    assert rows_of(tmp_path) == rows_of(llama_state(), n_heads=4)
    assert rows_of(tmp_path, weights="ema_model") == rows_of(llama_state(1), n_heads=4)


def test_another_format_is_named_only_if_it_differs(tmp_path):
    state = llama_state()
    torch.save(state, write_folder(tmp_path) / "pytorch_model.bin")
    assert findings_of(tmp_path) == {}
    state[Q_PROJ][0, 0] += 1
    torch.save(state, tmp_path / "pytorch_model.bin")
    assert "Left out: pytorch_model.bin" in findings_of(tmp_path)["other_weights"]
    assert rows_of(tmp_path, weights="pytorch_model.bin") == rows_of(state, n_heads=4)
    with pytest.raises(EigenhouseError, match=r"Did you mean 'pytorch_model\.bin'"):
        rows_of(tmp_path, weights="pytorch-model.bin")


def test_stale_shards_beside_a_whole_file_are_named(tmp_path):
    tiny_model(seed=1).save_pretrained(tmp_path, max_shard_size="50KB")
    save_file(tiny_model().state_dict(), tmp_path / "model.safetensors")
    assert "Left out: model.safetensors.index.json" in findings_of(tmp_path)["other_weights"]
    assert rows_of(tmp_path, weights="model.safetensors.index.json") == rows_of(tiny_model(seed=1))


def test_the_stored_type_is_recorded(tmp_path):
    state = {name: value.bfloat16() if value.ndim > 1 else value for name, value in llama_state().items()}
    assert open_weights(write_folder(tmp_path, state)).facts.stored_dtype == "bfloat16"


_META = {
    "self_attn.": "attention.w",
    "_proj": "",
    "mlp.gate": "feed_forward.w1",
    "mlp.down": "feed_forward.w2",
}
_META |= {"mlp.up": "feed_forward.w3", "model.": "", "embed_tokens": "tok_embeddings", "lm_head": "output"}


def as_meta_saves_it(state):
    saved = {}
    for name, value in state.items():
        if "q_proj" in name or "k_proj" in name:  # transformers' two halves of a head of 4, taking turns
            value = value.unflatten(0, (-1, 2, 2)).transpose(1, 2).flatten(0, 2)
        for theirs, ours in _META.items():
            name = name.replace(theirs, ours)
        saved[name] = value
    return saved


def write_parts(folder, n_parts, embedding_axis=0):
    (folder / "params.json").write_text(json.dumps({"dim": 16, "n_heads": 4, "n_kv_heads": 2, "n_layers": 2}))
    for number, content in enumerate(_parts(n_parts, embedding_axis)):
        (folder / f"consolidated.{number:02}.pth").write_bytes(content)


@functools.cache
def _parts(n_parts, embedding_axis):
    parts = [{} for _ in range(n_parts)]
    for name, value in as_meta_saves_it(llama_state()).items():
        axis = embedding_axis if "tok_emb" in name else int(name.endswith(("wo.weight", "w2.weight")))
        for number, part in enumerate(parts):
            part[name] = value if value.ndim == 1 else value.chunk(n_parts, axis)[number].clone()
    return list(map(pickled, parts))


@pytest.mark.parametrize(("n_parts", "embedding_axis"), [(1, 0), (2, 0), (2, 1)])
def test_metas_parts_are_joined_in_transformers_order(tmp_path, n_parts, embedding_axis):
    write_parts(tmp_path, n_parts, embedding_axis)
    assert_same_values(values_of(tmp_path), values_of(llama_state(), n_heads=4))
    assert findings_of(tmp_path) == {}


@pytest.mark.parametrize("lost", ["consolidated.00.pth", "consolidated.01.pth"])
def test_a_part_is_never_taken_for_the_model(tmp_path, lost):
    write_parts(tmp_path, 2)
    with pytest.raises(EigenhouseError, match="Give its folder"):
        rows_of(tmp_path / lost)
    os.remove(tmp_path / lost)
    with pytest.raises(EigenhouseError, match=r"lacks 1 of its 2 shards|not a whole model"):
        rows_of(tmp_path)
    os.remove(tmp_path / "params.json")
    with pytest.raises(EigenhouseError, match="not a whole model"):
        rows_of(next(tmp_path.glob("*.pth")), n_heads=4)


def test_mistrals_own_file_beside_transformers(tmp_path):
    write_parts(write_folder(tmp_path, llama_state(1)), 0)
    save_file(as_meta_saves_it(llama_state()), tmp_path / "consolidated.safetensors")
    assert "Left out: consolidated.safetensors" in findings_of(tmp_path)["other_weights"]
    found = values_of(tmp_path, weights="consolidated.safetensors")
    assert_same_values(found, values_of(llama_state(), n_heads=4))


@pytest.mark.parametrize(
    "name",
    ["mp_rank_0{}_model_states.pt", "mp_rank_0{}/model_optim_rng.pt", "model_world_size_2_rank_{}.pt"],
)
def test_other_trainers_parts_are_refused(tmp_path, name):
    for rank in range(2):
        (path := tmp_path / name.format(rank)).parent.mkdir(exist_ok=True)
        torch.save({"module": llama_state(rank)}, path)
    for source in (path, path.parent):
        with pytest.raises(EigenhouseError, match="parts of a model-parallel checkpoint"):
            rows_of(source, n_heads=4)
    os.remove(tmp_path / name.format(0))
    if "/" not in name:
        assert rows_of(path, n_heads=4)


_LENS = {
    "model.layers": "blocks",
    "self_attn": "attn",
    "_proj": "",
    "mlp.up": "mlp.in",
    "mlp.down": "mlp.out",
}
_LENS |= {"model.embed_tokens": "embed", "lm_head": "unembed"}


@pytest.mark.parametrize("gpt2", [False, True])
def test_the_state_dict_of_transformer_lens_bridge(gpt2):
    state = {}
    for name, value in llama_state().items():
        for theirs, ours in _LENS.items():
            name = name.replace(theirs, ours)
        # The bridge makes linear layers of GPT-2's queries, keys and values, and keeps its other Conv1Ds.
        state[name] = value.T if gpt2 and (".mlp." in name or ".o." in name) else value
    assert_same_values(values_of(state, n_heads=4), values_of(llama_state(), n_heads=4))
