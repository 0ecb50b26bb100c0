"""Broken checkpoints, reruns and `kill -9`."""

import os
import re
import shutil
import signal
import subprocess
import sys
import threading

import pytest

from eigenhouse.ingest import EffectiveDimensionalityAnalyzer, ingest_sweep, plan_sweep
from eigenhouse.ingest.sources.downloads import downloads_folder
from tests.support.processes import Forked
from tests.support.rows import fetch
from tests.support.sweeps import PROBE, PROBE_FLAGS, all_rows, save_run, save_weights, stored_order

NAMES = [f"step{step}" for step in range(5)]
COMMAND = [sys.executable, "-m", "eigenhouse.cli", "ingest", "sweep"]


def truncate(file):
    file.write_bytes(file.read_bytes()[:-100])


def break_link(file):
    file.unlink()
    file.symlink_to("nowhere")


def failures():
    return [name for (name,) in fetch("select checkpoint from warnings where kind = 'failed' order by all")]


@pytest.fixture
def run(tmp_path):
    return save_run(tmp_path / "run", NAMES)


@pytest.mark.parametrize("damage", [truncate, os.unlink, break_link])
@pytest.mark.parametrize("broken", [["step0"], ["step3"], ["step0", "step2", "step4"]])
def test_broken_checkpoints_are_recorded_and_the_rest_stored(run, cli, damage, broken):
    for name in broken:
        damage(run / name / "model.safetensors")
    good = [name for name in NAMES if name not in broken]
    for stored in (len(good), 0):
        ran = cli("ingest", "sweep", run)
        assert ran.code == 1
        assert ran.out.endswith(f"{stored} stored, {len(good) - stored} up to date, {len(broken)} failed\n")
        assert re.findall(r"^  run at (\w+):", ran.err, re.MULTILINE) == failures() == broken
        assert stored_order() == good
    for seed, name in enumerate(broken):
        shutil.rmtree(run / name)
        save_weights(run / name, seed)
    mended = ingest_sweep(run)
    assert sorted(key.checkpoint for key in mended.stored) == broken
    assert (stored_order(), failures(), mended.failed) == (NAMES, [], {})


@pytest.mark.parametrize("broken", ["a", "b", "c"])
def test_an_unreadable_run_does_not_stop_the_others(tmp_path, broken):
    for seed, name in enumerate("abc"):
        save_run(tmp_path / "runs" / name, NAMES[:2], seed)
    for file in (tmp_path / "runs" / broken).glob("*/model.safetensors"):
        truncate(file)
    (tmp_path / "runs/empty").mkdir()  # this one fails while it is planned, and the other while it is read
    outcome = ingest_sweep(tmp_path / "runs/*")
    assert sorted(outcome.failed) == [broken, "empty"]
    assert str(tmp_path / "runs" / broken) in outcome.failed[broken]
    assert "holds no checkpoints" in outcome.failed["empty"]
    others = [(name, step) for name in "abc" if name != broken for step in NAMES[:2]]
    assert fetch("select model, checkpoint from checkpoints order by all") == others


def test_a_broken_checkpoint_that_is_deleted_is_forgotten(run):
    truncate(run / "step3/model.safetensors")
    ingest_sweep(run)
    assert failures() == ["step3"]
    shutil.rmtree(run / "step3")
    assert not ingest_sweep(run).failed
    assert failures() == []


@pytest.mark.parametrize("name", ["step7\nx", "a\tb-step7", "\udcff-step7"])
def test_a_name_that_cannot_be_stored_is_one_broken_checkpoint(run, cli, name):
    try:
        (run / "step4").rename(run / name)
    except OSError:
        pytest.skip("this file system refuses the name")
    assert cli("ingest", "sweep", run).code == 1
    assert (stored_order(), failures()) == (NAMES[:4], [ascii(name)])
    (run / name).rename(run / "step4")
    assert cli("ingest", "sweep", run).code == 0
    assert (stored_order(), failures()) == (NAMES, [])


def test_a_mistake_is_said_once_and_is_not_a_broken_checkpoint(smollm3_run, refused, too_short_a_probe):
    assert refused("ingest", "sweep", smollm3_run, *too_short_a_probe).count("longer text") == 1


def test_a_fault_of_every_checkpoint_is_said_once(run, refused):
    for name in NAMES:
        (run / name / "model.safetensors").write_text("version https://git-lfs.github.com/spec/v1\n")
    assert refused("ingest", "sweep", run).count("git lfs pull") == 1


def test_a_rerun_does_what_is_new_changed_or_damaged(run, warehouse):
    ingest_sweep(run, match="step0")
    (file,) = (warehouse / "data").iterdir()
    ingest_sweep(run)
    truncate(file)
    save_weights(run / "step1", 77)
    os.utime(run / "step2/model.safetensors")
    save_weights(run / "step5", 78)
    assert sorted(key.checkpoint for key in ingest_sweep(run).stored) == ["step0", "step1", "step5"]


def test_a_rerun_adds_only_the_missing_analyzer(smollm3_run):
    ingest_sweep(smollm3_run, match="stage[23]*", only="weights")
    assert [key.analyzer for key in ingest_sweep(smollm3_run, match="stage[23]*", **PROBE).stored] == [
        "position_pca"
    ] * 2


def test_progress_is_plain_lines_off_a_terminal(run, cli):
    lines = cli("ingest", "sweep", run).err.splitlines()
    assert lines[0] == "Measuring run: 5 of 5 checkpoints"
    assert re.fullmatch(r"Checkpoints: 1/5, \d:\d\d:\d\d left", lines[1])
    assert lines[-1] == "Checkpoints: 5/5, 0:00:00 left"


def test_a_finding_is_printed_once_and_has_one_row(smollm3_run, cli):
    ran = cli("ingest", "sweep", smollm3_run, "--match", "lc-4k*", "--context", 130, "--sequences", 1)
    assert ran.err.count("that the model was made for") == 1
    ((message,),) = fetch("select message from warnings where kind = 'long_context'")
    assert message.endswith("Later checkpoints like it: 1.")


def test_a_rerun_with_nothing_to_do_loads_no_torch(smollm3_run):
    ingest_sweep(smollm3_run, match="stage2*", **PROBE)
    command = [COMMAND[0], "-X", "importtime", *COMMAND[1:], smollm3_run, "--match", "stage2*", *PROBE_FLAGS]
    ran = subprocess.run(command, capture_output=True, text=True, check=True)
    assert ran.stdout == "0 stored, 2 up to date\n"
    imported = {line.rpartition("|")[2].strip() for line in ran.stderr.splitlines()}
    assert "typer" in imported and not imported & {"torch", "transformers", "distributed"}


@pytest.mark.parametrize("sent", [signal.SIGKILL, signal.SIGINT])
def test_a_killed_sweep_resumes_to_the_rows_of_an_unbroken_one(hub, tmp_path, sent):
    # Ctrl-C needs no second look at activations, which cost a new process several seconds.
    flags, options = (
        (PROBE_FLAGS, PROBE) if sent == signal.SIGKILL else (["--only=weights"], {"only": "weights"})
    )

    def kill_at_the_sixth(_commit, name):
        if name == "model.safetensors" and sum(file == name for _, file in hub.downloads) == 5:
            sweep.send_signal(sent)
            sweep.wait()

    hub.on_download = kill_at_the_sixth
    start = Forked if sent == signal.SIGKILL else subprocess.Popen  # at Ctrl-C, how Python ends matters too
    with (tmp_path / "stderr").open("w") as file, start([*COMMAND, hub.repo, *flags], stderr=file) as sweep:
        sweep.wait()
    said = (tmp_path / "stderr").read_text()
    assert "Traceback" not in said
    assert sweep.poll() == (-sent if sent == signal.SIGKILL else 130), said
    assert bool(list(downloads_folder().iterdir())) == (sent == signal.SIGKILL)
    finished = fetch(
        "select distinct revision from checkpoints join weight_spectra using (model, checkpoint)"
    )
    assert 4 <= len(finished) <= 5

    hub.on_download = lambda *_: None
    hub.downloads.clear()
    ingest_sweep(hub.repo, **options)
    assert not {(commit,) for commit, _ in hub.downloads} & set(finished)
    assert list(downloads_folder().iterdir()) == []
    ingest_sweep(hub.repo, warehouse=tmp_path / "unbroken", **options)
    assert all_rows() == all_rows(tmp_path / "unbroken")


def test_ctrl_c_while_a_download_is_deleted_is_no_error(hub, cli, monkeypatch):
    close, interrupted = os.close, []

    def close_then_interrupt(descriptor):
        close(descriptor)
        in_rmtree = sys._getframe(1).f_globals is vars(shutil)
        if in_rmtree and threading.current_thread() is threading.main_thread() and not interrupted:
            interrupted.append(descriptor)
            raise KeyboardInterrupt

    # With nothing else to fetch, no other thread can be given the descriptor in between.
    name = plan_sweep(hub.repo, only="weights")[0].checkpoint
    monkeypatch.setattr(os, "close", close_then_interrupt)
    assert cli("ingest", "sweep", hub.repo, "--only=weights", "--match", name).code == 130
    assert list(downloads_folder().iterdir()) == []


def test_an_error_that_ctrl_c_set_off_is_not_a_broken_checkpoint(run, cli, monkeypatch):
    def analyze(*_):
        with (lock := threading.Lock()):
            lock.release()
            raise KeyboardInterrupt

    monkeypatch.setattr(EffectiveDimensionalityAnalyzer, "analyze", analyze)
    assert cli("ingest", "sweep", run).code == 130


def test_a_sweep_in_a_handler_of_ctrl_c_still_skips_broken_checkpoints(run):
    truncate(run / "step3/model.safetensors")
    try:
        raise KeyboardInterrupt
    except KeyboardInterrupt:
        assert list(ingest_sweep(run).failed) == ["run at step3"]
