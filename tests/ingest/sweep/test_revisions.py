"""Sweeping the branches and tags of a Hub repo."""

import os
import threading
from concurrent.futures import Future

import pytest

from eigenhouse.ingest import ingest_model, ingest_sweep, plan_sweep
from eigenhouse.ingest.commands import measuring
from eigenhouse.ingest.sources.downloads import downloads_folder
from tests.conftest import contents
from tests.support.model_hub import CUT, DROP
from tests.support.rows import fetch
from tests.support.sweeps import PROBE_FLAGS, SMOLLM3, SMOLLM3_NAMES, stored_order

FILE = "model.safetensors"
WEIGHTS = ("--only", "weights")


def weights_sent(hub):
    return [commit for commit, name in hub.downloads if name == FILE]


def test_smollm3_comes_out_in_training_order_with_two_on_disk(hub, cli, smollm3_run, tmp_path):
    on_disk = []
    hub.on_download = lambda *_: on_disk.append(len(list(downloads_folder().glob("*/"))))
    assert cli("ingest", "sweep", hub.repo, *PROBE_FLAGS).code == 0
    assert fetch("select checkpoint, phase, step, revision from checkpoints order by ordinal") == [
        (name, *place, hub.branches[name]) for name, place in zip(SMOLLM3_NAMES, SMOLLM3, strict=True)
    ]
    assert fetch("select count(*), count(distinct phase) from pc0_by_checkpoint") == [(10, 5)]
    # A folder is made before its first request, so the count peaks at one of these moments.
    assert max(on_disk) == 2
    assert len(weights_sent(hub)) == 10
    assert [path for path in hub.home.rglob("*") if path.is_file()] == []

    ingest_sweep(smollm3_run, warehouse=tmp_path / "local", only="weights")
    hashes = "select checkpoint, weights_hash from checkpoints order by all"
    assert fetch(hashes) == fetch(hashes, tmp_path / "local")


def test_the_next_checkpoint_is_fetched_during_this_one(hub, monkeypatch):
    arrivals, compute, overlaps = threading.Semaphore(0), measuring.checkpoint_facts, []
    hub.on_download = lambda _, name: name == FILE and arrivals.release()

    def compute_once_the_next_is_asked_for(*arguments, **named):
        if not overlaps:
            overlaps.append(arrivals.acquire(timeout=60) and arrivals.acquire(timeout=60))
        return compute(*arguments, **named)

    monkeypatch.setattr(measuring, "checkpoint_facts", compute_once_the_next_is_asked_for)
    ingest_sweep(hub.repo, only="weights", match="lc-4k*")
    assert overlaps == [True]


def test_the_users_cache_is_used_and_never_changed(hub):
    ingest_model(hub.repo, revision=SMOLLM3_NAMES[0], model="other", only="weights")
    before = contents(hub.home / "hub")
    ingest_sweep(hub.repo, only="weights")
    assert contents(hub.home / "hub") == before != {}
    assert len(weights_sent(hub)) == len(set(weights_sent(hub))) == 10


def test_only_abandoned_downloads_are_swept_up(hub):
    from filelock import FileLock

    names = {"mine": "notes", "elsewhere": f"{'0' * 8}-{'a' * 32}", "old": f"{'0' * 8}-{'b' * 32}"}
    names["running"] = f"{'0' * 8}-{'c' * 32}"
    for kind, name in names.items():
        (downloads_folder() / name).mkdir(parents=True)
        if kind != "elsewhere":
            os.utime(downloads_folder() / name, (0, 0))
    with FileLock(downloads_folder() / f"{names['running']}.lock"):
        ingest_sweep(hub.repo, only="weights", match="stage2*")
    assert [kind for kind, name in names.items() if not (downloads_folder() / name).exists()] == ["old"]


def test_a_branch_that_moves_meanwhile_is_read_at_its_planned_commit(hub):
    name = SMOLLM3_NAMES[3]
    planned, other = hub.branches[name], hub.branches[SMOLLM3_NAMES[0]]
    hub.on_download = lambda *_: hub.branches.update({name: other})
    ingest_sweep(hub.repo, only="weights")
    assert fetch(f"select revision from checkpoints where checkpoint = '{name}'") == [(planned,)]
    assert fetch("select count(distinct weights_hash) from checkpoints") == [(10,)]
    assert [key.checkpoint for key in ingest_sweep(hub.repo, only="weights").stored] == [name]


def test_tags_are_pinned_to_their_commits(hub, smollm3_run):
    tagged = {
        name: hub.push(smollm3_run / SMOLLM3_NAMES[0], name, tag=True)
        for name in ("step9-tokens1B", "v/step10")
    }
    ingest_sweep(hub.repo, only="weights", match=list(tagged))
    assert fetch("select checkpoint, revision from checkpoints order by step") == list(tagged.items())


def test_a_dry_run_and_a_rerun_download_nothing(hub):
    planned = plan_sweep(hub.repo, only="weights")
    assert [(line.checkpoint, line.revision) for line in planned] == [
        (n, hub.branches[n]) for n in SMOLLM3_NAMES
    ]
    assert hub.downloads == []
    ingest_sweep(hub.repo, only="weights")
    hub.requests.clear()
    assert len(ingest_sweep(hub.repo, only="weights").skipped) == 10
    assert [path.split("/")[5] for path in hub.requests] == ["refs", "revision"]


def test_rate_limits_and_dropped_connections_are_retried(hub, cli):
    hub.faults = {"refs": [429, DROP], "info": [503], FILE: [429, DROP, 500, CUT], "config.json": [CUT]}
    assert cli("ingest", "sweep", hub.repo, *WEIGHTS).code == 0
    assert stored_order() == SMOLLM3_NAMES
    assert not any(hub.faults.values())


def test_a_broken_revision_is_named_and_alone_fetched_again(hub, cli):
    name = SMOLLM3_NAMES[2]
    files = hub.commits[hub.branches[name]]
    files[FILE] = files[FILE][:5000]
    for fetched in (10, 1):
        hub.downloads.clear()
        ran = cli("ingest", "sweep", hub.repo, *WEIGHTS)
        assert (ran.code, len(stored_order()), len(weights_sent(hub))) == (1, 9, fetched)
        assert f"{hub.repo}@{name}" in ran.err and str(hub.home) not in ran.err
    assert list(downloads_folder().iterdir()) == []


def test_a_gated_repo_says_how_to_log_in_once(hub, refused):
    hub.gated = True
    assert refused("ingest", "sweep", hub.repo, *PROBE_FLAGS).count("hf auth login") == 1


def test_a_bad_probe_costs_no_weights(hub, refused, too_short_a_probe):
    assert "longer text" in refused("ingest", "sweep", hub.repo, *too_short_a_probe)
    assert weights_sent(hub) == []


def test_a_repo_that_is_unreadable_throughout_is_not_downloaded_whole(hub, refused):
    for files in hub.commits.values():
        files[FILE] = b"not weights at all"
    assert "--match" in refused("ingest", "sweep", hub.repo, *WEIGHTS)
    assert len(weights_sent(hub)) <= 4


def test_losing_the_network_stops_the_sweep_and_keeps_its_results(hub, cli):
    hub.on_download = lambda _, name: name == FILE and len(weights_sent(hub)) == 2 and hub.stop()
    ran = cli("ingest", "sweep", hub.repo, *WEIGHTS)
    assert (ran.code, len(stored_order())) == (1, 3)
    assert ran.err.count("stopped answering") == 1
    assert fetch("from warnings where kind = 'failed'") == []


def test_a_full_disk_stops_the_sweep(hub, refused, monkeypatch):
    failed = Future()
    failed.set_exception(OSError("I/O error: No space left on device (os error 28)"))  # as hf_xet words it
    monkeypatch.setattr("eigenhouse.ingest.sources.downloads.in_background", lambda _: failed)
    assert "HF_ASSETS_CACHE" in refused("ingest", "sweep", hub.repo, *WEIGHTS)


@pytest.mark.parametrize(
    ("repo", "said"), [("lab/none", "nor a model on the Hub"), (None, "only one revision")]
)
def test_a_repo_that_cannot_be_swept(hub, refused, repo, said):
    hub.branches = {"main": hub.branches["main"]}
    assert said in refused("ingest", "sweep", repo or hub.repo)
