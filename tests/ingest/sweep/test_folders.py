"""Which checkpoints a folder holds, and their order."""

import json
import os
import shutil

import pytest
import torch
from hypothesis import example, given
from hypothesis import strategies as st

from eigenhouse.ingest import ingest_model, ingest_sweep, plan_sweep
from eigenhouse.ingest.commands.sweep import found
from eigenhouse.ingest.commands.sweep.folder import _trainer_step
from eigenhouse.ingest.probes import identity
from eigenhouse.ingest.sources.local import LocalSource
from eigenhouse.warehouse import label
from tests.support.models import tiny_model
from tests.support.rows import fetch
from tests.support.sweeps import PROBE, SMOLLM3, all_rows, save_run, save_weights, stored_order

PLACES = "select checkpoint, phase, step from checkpoints order by ordinal"


@pytest.fixture
def run(tmp_path):
    return tmp_path / "my run [1]"


@pytest.mark.parametrize(
    "pattern", ["checkpoint-{}", "step{}", "checkpoint_epoch_{:05}.safetensors", "{}", "step={}"]
)
def test_steps_are_in_numeric_order(run, pattern):
    names = [pattern.format(step) for step in (0, 9, 100, 1000)]
    ingest_sweep(save_run(run, names))
    expected = zip(names, (0, 9, 100, 1000), strict=True)
    assert fetch(PLACES) == [(name.removesuffix(".safetensors"), None, step) for name, step in expected]
    assert fetch("select distinct model from checkpoints") == [(run.name,)]


def test_torch_files_beside_their_optimizers(run, cli):
    run.mkdir()
    for step in (2, 12):
        torch.save({"model": tiny_model(seed=step).state_dict(), "step": step}, run / f"ckpt_{step}.pt")
        torch.save({"state": {}}, run / f"optimizer_step{step}.pt")
    tiny_model().config.save_pretrained(run)
    assert cli("ingest", "sweep", run).code == 0
    assert fetch(PLACES) == [("ckpt_2", None, 2), ("ckpt_12", None, 12)]


def test_each_checkpoint_has_the_rows_that_it_has_alone(smollm3_run, tmp_path):
    ingest_sweep(smollm3_run, model="m", **PROBE)
    for phase, step in SMOLLM3:
        name = f"{phase}-step-{step}"
        place = {"model": "m", "checkpoint": name, "phase": phase, "step": step}
        ingest_model(smollm3_run / name, warehouse=tmp_path / "singly", **place, **PROBE)
    assert all_rows() == all_rows(tmp_path / "singly")
    assert fetch("select count(distinct checkpoint) from qk_pca") == [(10,)]


def test_what_lies_beside_checkpoints_is_left_out(run, cli):
    save_run(
        run, ["checkpoint-5", "checkpoint-10", "tmp-checkpoint-15", "best", "final", "model.safetensors"]
    )
    (run / "runs/today").mkdir(parents=True)
    (run / "eval-step-5.json").write_text("{}")
    (run / "latest").symlink_to("checkpoint-10")
    ran = cli("ingest", "sweep", run)
    assert stored_order() == ["checkpoint-5", "checkpoint-10", "final"]
    assert "having no step: best" in ran.err and "the model at the top" in ran.err


@pytest.mark.parametrize(
    ("state", "step"),
    [({"global_step": 7}, 7), ({"global_step": -1}, None), ({"global_step": "7"}, None), ([], None)],
)
def test_the_trainer_state_places_a_name_without_a_step(run, state, step):
    save_run(run, ["checkpoint-5", "checkpoint-10", "best"])
    (run / "best/trainer_state.json").write_text(json.dumps(state))
    ingest_sweep(run, match="*")
    assert fetch(PLACES)[1 if step else 2] == ("best", None, step)


def test_a_trainer_state_of_any_length_is_read(run):
    from transformers import TrainerState

    save_run(run, ["epoch-1", "epoch-2"])
    for epoch in (1, 2):
        path = run / f"epoch-{epoch}/trainer_state.json"
        TrainerState(global_step=50 * epoch, best_global_step=3).save_to_json(path)
        os.truncate(path, 2**30)
    assert [line.step for line in plan_sweep(run)] == [50, 100]


JSON = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(),
    lambda inner: st.lists(inner) | st.dictionaries(st.sampled_from(["global_step", "a", "z"]), inner),
)


@given(state=JSON, indent=st.sampled_from([None, 0, 1, 2, 4]))
@example(state={"a": {"global_step": 1, "z": 0}, "global_step": 2, "z": 0}, indent=1)
def test_any_trainer_state_gives_its_own_step_or_none(tmp_path_factory, state, indent):
    path = tmp_path_factory.getbasetemp() / "trainer_state.json"
    path.write_text(json.dumps(state, indent=indent))
    step = state.get("global_step") if isinstance(state, dict) else None
    assert _trainer_step(path) == (step if type(step) is int and 0 <= step < 2**63 else None)


def test_too_many_entries(run, refused, monkeypatch):
    monkeypatch.setattr(found, "MAX_ENTRIES", 2)
    assert "has 3 entries" in refused("ingest", "sweep", save_run(run, ["1", "2", "3"]))


def test_a_checkpoint_that_is_saved_again_moves(run):
    save_run(run, ["checkpoint-5", "checkpoint-10"])
    for step, order in [(7, 1), (12, 2)]:
        save_weights(run / "last", step)
        (run / "last/trainer_state.json").write_text(json.dumps({"global_step": step}))
        ingest_sweep(run)
        assert fetch(PLACES)[order] == ("last", None, step)


def test_epochs_among_steps_are_warned_of(run, cli):
    assert "epoch_3 counts epochs" in cli("ingest", "sweep", save_run(run, ["epoch_3", "step100"])).err


@pytest.mark.parametrize(
    ("flags", "steps"),
    [
        (["--every", 2], [1, 3, 20]),
        (["--match", "step2*"], [2, 20]),
        (["--match", "step?", "--match", "step20", "--every", 3], [1, 20]),
    ],
)
def test_choosing(run, cli, flags, steps):
    cli("ingest", "sweep", save_run(run, [f"step{step}" for step in (1, 2, 3, 10, 20)]), *flags)
    assert stored_order() == [f"step{step}" for step in steps]


def test_phases_can_be_given_and_are_then_kept(run, cli):
    save_run(run, ["a-step1", "a-step2", "b-step1"])
    assert "is a guess" in cli("ingest", "sweep", run).err
    assert cli("ingest", "sweep", run, "--phases", "b,a").out == "0 stored, 3 up to date\n"
    assert "is a guess" not in cli("ingest", "sweep", run).err
    assert stored_order() == ["b-step1", "a-step1", "a-step2"]


def test_a_phase_that_is_swept_later_takes_its_place(run):
    names = ["stage1-step9", "stage2-step1", "stage3-step1"]
    for match in ("stage3*", "stage1*", "stage2*"):
        ingest_sweep(save_run(run, names), match=match)
    assert stored_order() == names


def test_labels_set_by_hand_outlast_a_rerun(run):
    ingest_sweep(save_run(run, ["step1", "step2"]), model="m")
    label("m", "step1", step=3)
    ingest_sweep(run, model="m", force=True)
    assert fetch(PLACES) == [("step2", None, 2), ("step1", None, 3)]


def test_a_dry_run_shows_the_stored_order_and_writes_nothing(run, cli, warehouse):
    save_run(run, ["sft-step1", "pretrain-step10", "pretrain-step9", "step50", "final"])
    planned = [line.checkpoint for line in plan_sweep(run)]
    assert not warehouse.exists()
    ingest_sweep(run)
    assert planned == stored_order() == ["step50", "pretrain-step9", "pretrain-step10", "sft-step1", "final"]
    save_weights(run / "sft-step2", 9)
    lines = [line.split() for line in cli("ingest", "sweep", run, "--dry-run").out.splitlines()]
    assert lines[4:6] == [
        ["sft-step1", "sft", "1", "nothing"],
        ["sft-step2", "sft", "2", "effective_dimensionality"],
    ]
    assert " ".join(lines[-1]).endswith("1 of 6 checkpoints to measure")


def test_planning_reads_no_new_weights_and_asks_about_a_dataset_once(smollm3_run, monkeypatch):
    asked = []
    monkeypatch.setattr(identity, "dataset_commit", lambda repo: asked.append(repo.id) or "0" * 40)
    monkeypatch.delattr(LocalSource, "digest")
    assert len(plan_sweep(smollm3_run, dataset="lab/texts")) == 10
    assert asked == ["lab/texts"]


@pytest.mark.parametrize("names", [["step1", "step2"], ["step3", "step4"]])
def test_two_runs_never_meet_under_a_default_name(tmp_path, refused, names):
    ingest_sweep(save_run(tmp_path / "a/checkpoints", ["step1", "step2"]))
    assert "--model" in refused("ingest", "sweep", save_run(tmp_path / "b/checkpoints", names, seed=1))


def test_a_run_that_moved_is_the_same_run(tmp_path):
    ingest_sweep(save_run(tmp_path / "a/run", ["step1", "step2"]))
    shutil.move(tmp_path / "a", tmp_path / "b")
    save_weights(tmp_path / "b/run/step3", 5)
    assert [key.checkpoint for key in ingest_sweep(tmp_path / "b/run").stored] == ["step3"]


@pytest.mark.parametrize(
    ("inside", "flags", "said"),
    [
        ("", ["--match", "stage1-stp1"], "Did you mean 'stage1-step1'"),
        ("", ["--every", 0], "at least 1"),
        ("", ["--phases", "stage1,stag2"], "Did you mean 'stage2'"),
        ("", ["--only", "activations"], "--only weights"),
        ("", ["--scheduler", ""], "--scheduler is empty"),
        ("stage1-step1", [], "holds one model"),
        ("stage1-step1/model.safetensors", [], "is one file"),
        ("..", [], "subfolders that do: my run [1]"),
        ("nowhere", [], "does not exist"),
    ],
)
def test_mistakes(run, refused, inside, flags, said):
    save_run(run, ["stage1-step1", "stage2-step1"])
    assert said in refused("ingest", "sweep", run / inside, *flags)
