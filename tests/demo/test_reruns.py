"""A demo that is interrupted, offline, repeated, or pointed at somebody's own warehouse."""

import shutil

import pytest

from eigenhouse.demo import grokking, toys
from eigenhouse.ingest import ingest_model, run_project
from eigenhouse.ingest.engine import in_process
from eigenhouse.warehouse import remove
from tests.support.demo import STAND_INS, shorten_probes
from tests.support.model_hub import serving
from tests.support.rows import fetch

GPT2 = "openai-community/gpt2"


@pytest.fixture
def made(demo_warehouse):
    return demo_warehouse.parent / "project"


@pytest.fixture
def cache(made, tmp_path, monkeypatch):
    """The user's cache, with a little of each toy run already trained."""
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    shorten_probes(monkeypatch, tmp_path, context=64, sequences=4)
    folder = toys.demo_folder()
    for whole in (toys.GROKKING, "study"):
        shutil.copytree(made / whole, folder / whole)
    shutil.copytree(
        made / toys.LANGUAGE_MODEL,
        folder / toys.LANGUAGE_MODEL,
        ignore=shutil.ignore_patterns("anneal-*", "long-context-step-[0-3]", "pretrain-step-[1-9]*"),
    )
    return folder


@pytest.fixture
def hub(made, cache, tmp_path, monkeypatch):
    """A Hub that has gpt2 alone. The other models are beside the project file."""
    for hub_id in STAND_INS.keys() - {GPT2}:
        shutil.copytree(made / hub_id, cache / hub_id)
    with serving(GPT2, monkeypatch, tmp_path / "home") as server:
        server.push(made / GPT2)
        yield server


def models():
    return {name for (name,) in fetch("select model from checkpoints")}


def n_jobs(model):
    return fetch(f"select count(*) from jobs where coalesce(model, '') like '{model}'")[0][0]


def test_offline_it_says_so_first_and_a_later_run_adds_only_what_was_missed(hub, cli, monkeypatch):
    with monkeypatch.context() as offline:
        offline.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
        ran = cli("demo", "--if-empty")
        assert ran.code == 0
        assert ran.err.startswith("Warning: The Hugging Face Hub is out of reach: going on without gpt2.")
        assert len(models()) == 12
        assert cli("demo", "--if-empty").out == ""
    assert cli("demo", "--if-empty").out.endswith(f"{n_jobs('gpt2')} stored, 4 up to date\n")
    assert models() == {
        "modular-addition",
        "tiny-rope-lm",
        *toys.STUDY,
        *(name.partition("/")[2] for name in STAND_INS),
    }
    hub.requests.clear()
    assert cli("demo", "--if-empty") == (0, "", "")
    assert not hub.requests
    remove("pythia-70m")
    n_kept = n_jobs("%")
    assert cli("demo").out.endswith(f"{n_jobs('pythia-70m')} stored, {n_kept} up to date\n")


def test_a_download_that_fails_is_left_for_later(hub, cli):
    hub.gated = True
    ran = cli("demo", "--if-empty")
    assert (ran.code, len(models())) == (0, 12)
    assert "Going on without gpt2" in ran.err
    hub.gated = False
    cli("demo", "--if-empty")
    assert "gpt2" in models()


def test_an_interrupted_demo_is_finished_unless_the_user_has_moved_on(hub, cli, monkeypatch, made):
    compute = in_process.compute

    def interrupted(unit, *following):
        if unit.model == "tiny-rope-lm":
            raise KeyboardInterrupt
        return compute(unit, *following)

    with monkeypatch.context() as patch:
        patch.setattr(in_process, "compute", interrupted)
        assert cli("demo", "--if-empty").code == 130
    ingest_model(made / GPT2, model="mine", only="weights")
    assert cli("demo", "--if-empty") == (0, "", "")
    remove("mine")
    n_kept = n_jobs("%")
    assert cli("demo", "--if-empty").out == f"{n_jobs('%') - n_kept} stored, {n_kept} up to date\n"
    assert n_kept and len(models()) == 13


def test_interrupted_training_starts_again(cache, monkeypatch):
    def interrupted(folder, epochs):
        (folder / "checkpoint_epoch_09999.safetensors").touch()
        raise KeyboardInterrupt

    train = grokking.train
    shutil.rmtree(cache / toys.GROKKING)
    monkeypatch.setattr(grokking, "train", interrupted)
    with pytest.raises(KeyboardInterrupt):
        toys.train_toys(cache, brief=True)
    monkeypatch.setattr(grokking, "train", lambda folder, epochs: train(folder, 0))
    toys.train_toys(cache, brief=True)
    names = sorted(path.name for path in (cache / toys.GROKKING).iterdir())
    assert names == ["checkpoint_epoch_00000.safetensors", "metrics.csv"]


def test_a_users_model_of_a_toys_name_is_never_replaced(hub, refused, made):
    ingest_model(made / GPT2, model="modular-addition", only="weights")
    assert "would replace effective_dimensionality of modular-addition" in refused("demo")


def test_a_users_project_is_never_replaced(hub, refused, cli, tmp_path):
    (tmp_path / "eigenhouse.toml").write_text('title = "Mine"')
    run_project(tmp_path)
    assert "title, views and pages" in refused("demo")
    assert cli("demo", "--if-empty") == (0, "", "")
