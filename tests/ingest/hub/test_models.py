"""`ingest model` on a Hub id: what is downloaded, and what the cache is good for."""

import json
import shutil

import pytest
from huggingface_hub import constants

from eigenhouse.ingest import ingest_model
from tests.support.models import save_ids, save_model, tiny_model
from tests.support.rows import fetch

WEIGHTS = ("--only", "weights")
SPECTRA = "select matrix, layer, head, singular_values from weight_spectra where model = '{}' order by all"


@pytest.fixture
def sharded(tmp_path):
    tiny_model().save_pretrained(tmp_path / "sharded", max_shard_size="100KB")
    return tmp_path / "sharded"


def downloaded(hub):
    return sorted(name for _, name in hub.downloads)


def test_rows_are_those_of_the_same_files_on_disk(hub, folder):
    commit = hub.push(folder)
    for source in (hub.repo, folder):
        ingest_model(source, context=24, sequences=4)
    assert fetch("select source, revision from checkpoints where model = 'tiny'") == [(hub.repo, commit)]
    for query in (SPECTRA, "select * exclude (model) from qk_pca where model = '{}' order by all"):
        assert fetch(query.format("tiny")) == fetch(query.format("model")) != []


@pytest.mark.parametrize(
    ("flags", "needed"),
    [
        (WEIGHTS, ["model.safetensors"]),
        (("--token-ids", "ids.npy"), ["model.safetensors"]),
        (("--context", 24), ["model.safetensors", "tokenizer.json", "tokenizer_config.json"]),
        (("--random-init", 0, *WEIGHTS), []),
    ],
)
def test_only_the_needed_files_are_downloaded(hub, folder, cli, tmp_path, monkeypatch, flags, needed):
    monkeypatch.chdir(tmp_path)
    save_ids("ids.npy")
    spare = ["pytorch_model.bin", "optimizer.pt", "consolidated.safetensors", "tf_model.h5", "modeling.py"]
    for name in [*spare, "onnx/model.safetensors", "tokenizer/vocab.json", "original/config.json"]:
        (folder / name).parent.mkdir(exist_ok=True)
        (folder / name).write_text("not needed")
    hub.push(folder)
    assert cli("ingest", "model", hub.repo, *flags).code == 0
    assert downloaded(hub) == ["config.json", *needed]


def test_shards_of_an_earlier_upload_are_left(hub, sharded, cli):
    wanted = sorted(path.name for path in sharded.iterdir() if path.name != "generation_config.json")
    (sharded / "model-00001-of-00099.safetensors").write_text("stale")
    hub.push(sharded)
    assert cli("ingest", "model", hub.repo, *WEIGHTS).code == 0
    assert downloaded(hub) == wanted
    ingest_model(tiny_model(), model="whole", only="weights")
    assert fetch(SPECTRA.format("tiny")) == fetch(SPECTRA.format("whole"))


def test_a_missing_shard_is_found_before_the_others_are_downloaded(hub, sharded, refused):
    lost = max(sharded.glob("*.safetensors"))
    lost.unlink()
    hub.push(sharded)
    assert lost.name in refused("ingest", "model", hub.repo, *WEIGHTS)
    assert not [name for name in downloaded(hub) if name.endswith(".safetensors")]


@pytest.mark.parametrize("index", ["{", "[]", json.dumps({"weight_map": {"a": 1}})])
def test_a_damaged_index_is_named(hub, sharded, refused, index):
    (sharded / "model.safetensors.index.json").write_text(index)
    hub.push(sharded)
    assert "model.safetensors.index.json" in refused("ingest", "model", hub.repo, *WEIGHTS)


@pytest.mark.parametrize(
    ("names", "said"),
    [
        (["q4.gguf", "q8.gguf"], "Choose one with --weights"),
        (["ckpt_1.pt", "ckpt_2.pt"], "hf download lab/tiny"),
        (["README.md", "step1/model.safetensors"], "--revision"),
    ],
)
def test_a_repo_without_one_readable_checkpoint_is_refused_unfetched(hub, tmp_path, refused, names, said):
    (tmp_path / "repo/step1").mkdir(parents=True)
    for name in names:
        (tmp_path / "repo" / name).write_text("x")
    hub.push(tmp_path / "repo")
    assert said in refused("ingest", "model", hub.repo)
    assert hub.downloads == []


def test_a_bad_probe_costs_no_weights(hub, folder, refused, tmp_path):
    hub.push(folder)
    (tmp_path / "short.txt").write_text("too short")
    assert "longer text" in refused("ingest", "model", hub.repo, "--text", tmp_path / "short.txt")
    assert "model.safetensors" not in downloaded(hub)


def test_a_rerun_downloads_nothing_until_the_branch_moves(hub, folder, tmp_path):
    hub.push(folder)
    ingest_model(hub.repo, only="weights")
    shutil.rmtree(hub.home)
    hub.downloads.clear()
    assert ingest_model(hub.repo, only="weights").stored == hub.downloads == []
    moved = hub.push(save_model(tmp_path / "later", seed=1))
    assert ingest_model(hub.repo, only="weights").stored
    assert fetch("select revision from checkpoints") == [(moved,)]


@pytest.mark.parametrize("revision", [None, "runs/v2", "commit"])
@pytest.mark.parametrize("trouble", ["offline", "no network", "outage"])
def test_the_cache_serves_when_the_hub_cannot(hub, folder, monkeypatch, revision, trouble):
    commit = hub.push(folder, "runs/v2" if revision else "main")
    given = {"revision": commit if revision == "commit" else revision, "only": "weights"}
    ingest_model(hub.repo, **given)
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", trouble == "offline")
    hub.faults["info"] = [503] * 10
    if trouble == "no network":
        hub.stop()
    assert ingest_model(hub.repo, force=True, **given).stored
    assert fetch("select revision from checkpoints") == [(commit,)]


def test_a_tokenizer_that_was_never_downloaded_is_missed_offline(hub, folder, monkeypatch, refused):
    hub.push(folder)
    ingest_model(hub.repo, only="weights")
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    assert "cached copy of lab/tiny has no tokenizer" in refused("ingest", "model", hub.repo, "--context", 24)


def test_a_second_name_for_a_cached_commit_is_found_offline(hub, folder, monkeypatch):
    hub.tags["v1"] = hub.push(folder)
    for revision in ("main", "v1"):
        ingest_model(hub.repo, revision=revision, only="weights")
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    assert ingest_model(hub.repo, revision="v1", only="weights").skipped


def test_a_refused_ingest_leaves_the_cached_model_usable(hub, folder, tmp_path, refused, monkeypatch):
    first = hub.push(folder)
    ingest_model(hub.repo, only="weights")
    hub.push(save_model(tmp_path / "later", seed=1))
    refused("ingest", "model", hub.repo, "--sequences", 100_000)
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    assert ingest_model(hub.repo, only="weights").skipped
    assert fetch("select revision from checkpoints") == [(first,)]


def test_a_cached_set_of_weights_never_passes_for_the_repos_own(hub, folder, tmp_path, monkeypatch):
    shutil.copy(save_model(tmp_path / "other", seed=1) / "model.safetensors", folder / "ema.safetensors")
    hub.push(folder)
    ingest_model(hub.repo, weights="ema.safetensors", only="weights")
    with monkeypatch.context() as offline:
        offline.setattr(constants, "HF_HUB_OFFLINE", True)
        ingest_model(hub.repo, only="weights")
    assert ingest_model(hub.repo, only="weights").stored
    assert fetch("select count(distinct weights_hash) from checkpoints") == [(2,)]
