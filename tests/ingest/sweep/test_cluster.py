"""Sweeps on real Dask clusters, all on 127.0.0.1."""

import json
import os
import signal
import subprocess
import sys
import threading
import time
from contextlib import ExitStack

import psutil
import pytest

from eigenhouse.ingest import AnalyzerRegistry, EffectiveDimensionalityAnalyzer, ingest_sweep
from eigenhouse.ingest.engine import cluster, ledger
from eigenhouse.warehouse import EigenhouseError
from tests.support.processes import Forked
from tests.support.rows import fetch
from tests.support.sweeps import PROBE, all_rows, save_run, stored_order

LOOPBACK = ["--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"]
NAMES = [f"step{step}" for step in range(6)]


class Cluster:
    """`dask scheduler` and `dask worker`, run from a folder of their own."""

    def __init__(self, stack, folder):
        self._stack, self._folder = stack, folder
        folder.mkdir()
        file = folder / "scheduler.json"
        self.scheduler = self._start("scheduler", "--port", "0", "--scheduler-file", file)
        while not (file.exists() and file.read_text().endswith("}")):
            assert self.scheduler.poll() is None
            time.sleep(0.05)
        self.address = json.loads(file.read_text())["address"]

    def add_worker(self):
        return self._start("worker", self.address, "--no-nanny", "--nthreads", "1", "--local-directory", ".")

    def _start(self, *arguments):
        command = [sys.executable, "-m", "dask", *arguments, *LOOPBACK]
        process = self._stack.enter_context(Forked(command, cwd=self._folder))
        self._stack.callback(process.kill)
        return process


@pytest.fixture
def dask(tmp_path):
    with ExitStack() as stack:
        yield Cluster(stack, tmp_path / "cluster")


def assert_same_rows(ours, theirs):
    # A worker has fewer threads than this process, and the order of a sum moves its last digits.
    assert {table: len(rows) for table, rows in ours.items()} == {t: len(rows) for t, rows in theirs.items()}
    for table in ours:
        for row, other in zip(ours[table], theirs[table], strict=True):
            for value, expected in zip(row, other, strict=True):
                assert value == expected or value == pytest.approx(expected, rel=1e-5, abs=1e-6), table


def test_losing_a_worker_midway_gives_the_rows_of_an_unbroken_sweep(hub, dask, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "probe.txt").write_text("A file that only the coordinator can find by this name. " * 9)
    workers = [dask.add_worker(), dask.add_worker()]
    both_are_busy = threading.Barrier(2, action=workers[0].kill, timeout=240)
    asked = []

    def kill_one_during_the_fourth_or_fifth(commit, name):
        if name == "model.safetensors":
            asked.append(commit)
            if len(asked) in (4, 5):
                both_are_busy.wait()

    hub.on_download = kill_one_during_the_fourth_or_fifth
    outcome = ingest_sweep(hub.repo, scheduler=dask.address, text="probe.txt", **PROBE)
    assert (workers[0].poll(), workers[1].poll()) == (-9, None)
    assert (len(outcome.stored), outcome.failed) == (20, {})
    assert len(asked) > len(set(asked)) == 10

    ingest_sweep(hub.repo, warehouse=tmp_path / "unbroken", text="probe.txt", **PROBE)
    assert_same_rows(all_rows(), all_rows(tmp_path / "unbroken"))


def test_losing_the_scheduler_keeps_what_was_stored(dask, tmp_path, monkeypatch):
    receive = ledger.Ledger.receive

    def receive_and_kill(*arguments):
        receive(*arguments)
        dask.scheduler.kill()

    dask.add_worker()
    monkeypatch.setattr(ledger.Ledger, "receive", receive_and_kill)
    monkeypatch.setattr(cluster, "CONNECT_SECONDS", 3.0)
    run = save_run(tmp_path / "run", NAMES)
    with pytest.raises(EigenhouseError, match="Lost the Dask scheduler"):
        ingest_sweep(run, scheduler=dask.address)
    assert 0 < len(ingest_sweep(run).skipped) < 6
    assert stored_order() == NAMES


def test_a_local_cluster_stays_on_loopback_and_blames_only_the_deadly_checkpoint(tmp_path, monkeypatch, cli):
    class Deadly(EffectiveDimensionalityAnalyzer):
        name = "deadly"

        def analyze(self, subject):
            if subject._source.name == "step1":
                os._exit(1)
            return super().analyze(subject)

    import dask
    import distributed  # noqa: F401 (or its defaults would be undone with the setting below)

    AnalyzerRegistry.names()
    monkeypatch.setitem(AnalyzerRegistry._classes, Deadly.name, Deadly)
    run = save_run(tmp_path / "run", NAMES)
    (run / "step4/model.safetensors").write_text("damaged")
    receive, listening = ledger.Ledger.receive, set()

    def look_and_receive(*arguments):
        if not listening:
            family = {process.pid for process in psutil.Process().children(recursive=True)} | {os.getpid()}
            sockets = (
                s for s in psutil.net_connections() if s.pid in family and s.status == psutil.CONN_LISTEN
            )
            listening.update(socket.laddr for socket in sockets)
        receive(*arguments)

    monkeypatch.setattr(ledger.Ledger, "receive", look_and_receive)
    threads = os.environ.get("OMP_NUM_THREADS")
    # With no second chances, Dask blames every checkpoint that was queued on the worker.
    with dask.config.set({"distributed.scheduler.allowed-failures": 0}):
        outcome = ingest_sweep(run, scheduler="local", analyzers=["deadly"])
    assert list(outcome.failed) == ["run at step1", "run at step4"]
    assert "died" in outcome.failed["run at step1"]
    assert stored_order() == ["step0", "step2", "step3", "step5"]
    assert fetch("select count(*) from warnings where kind = 'failed'") == [(2,)]
    assert {address.ip for address in listening} == {"127.0.0.1"}
    assert os.environ.get("OMP_NUM_THREADS") == threads


def test_ctrl_c_ends_a_local_cluster_quietly(hub):
    command = [sys.executable, "-m", "eigenhouse.cli", "ingest", "sweep", hub.repo, "--only", "weights"]
    family = []

    def interrupt(*_):
        if len(hub.downloads) >= 12 and not family:
            family.extend(psutil.Process(sweep.pid).children(recursive=True))
            os.killpg(sweep.pid, signal.SIGINT)  # as a terminal does

    hub.on_download = interrupt
    with subprocess.Popen(
        [*command, "--scheduler", "local"], stderr=subprocess.PIPE, text=True, start_new_session=True
    ) as sweep:
        assert "Traceback" not in sweep.communicate()[1]  # returns once the workers have closed it too
    assert sweep.returncode == 130
    assert len(family) >= 2


def test_an_address_with_no_scheduler(dask, tmp_path, refused, monkeypatch):
    dask.scheduler.kill()
    dask.scheduler.wait()
    monkeypatch.setattr(cluster, "CONNECT_SECONDS", 0.2)
    run = save_run(tmp_path / "run", NAMES)
    for address in (dask.address, "127.0.0.1", "bogus://127.0.0.1"):
        assert "Cannot reach a Dask scheduler" in refused("ingest", "sweep", run, "--scheduler", address)


def test_dask_is_needed_only_with_the_flag(tmp_path, monkeypatch, refused, cli):
    for module in ("dask", "distributed"):
        monkeypatch.setitem(sys.modules, module, None)
    run = save_run(tmp_path / "run", NAMES)
    assert "dask[distributed]" in refused("ingest", "sweep", run, "--scheduler", "local")
    assert cli("ingest", "sweep", run).code == 0
