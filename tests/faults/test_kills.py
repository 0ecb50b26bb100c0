"""`kill -9` and Ctrl-C at seeded moments. `make faults` sets how many."""

import os
import random
import signal
import time

import pytest

from eigenhouse.warehouse import vacuum
from tests.support import processes
from tests.support.rows import fetch

KILLS_PER_COMMAND = int(os.environ.get("EIGENHOUSE_KILLS", "16")) // 4


def kill_at_line(arguments, line):
    process = processes.context.Process(target=processes.run_traced, args=(arguments, line))
    process.start()
    process.join()
    assert process.exitcode == -signal.SIGKILL


def kill_after(arguments, delay):
    """Return None if the command was killed at work, and else how long it took."""
    ours, theirs = processes.context.Pipe()
    process = processes.context.Process(target=processes.run_when_ready, args=(arguments, theirs))
    process.start()
    ours.recv()
    started = time.perf_counter()
    ours.poll(delay)
    taken = time.perf_counter() - started
    process.kill()
    process.join()
    return taken if ours.poll() else None


def assert_whole_or_absent(found, before, after):
    for job in found.keys() | before.keys() | after.keys():
        assert found.get(job) in (before.get(job), after.get(job)), job


@pytest.mark.parametrize("name", ["ingest", "replace", "rm", "vacuum"])
def test_a_killed_command_loses_nothing_and_can_be_repeated(scene, warehouse, name):
    arguments = [*scene.commands[name], "-w", warehouse]
    before = scene.jobs(scene.copy(warehouse))
    code, n_lines = processes.in_process(processes.run_traced, arguments)
    after = scene.jobs(warehouse)
    assert code == 0
    assert (after == before) == (name == "vacuum")
    scene.copy(warehouse)
    duration = kill_after(arguments, 300)

    chance, n_between = random.Random(name), 0
    for index in range(KILLS_PER_COMMAND):
        scene.copy(warehouse)
        # Half fall on a line of the code that writes, spread evenly; half anywhere in time.
        share = (index + chance.random()) / KILLS_PER_COMMAND
        if index % 2 == 0:
            kill_at_line(arguments, 1 + int(share * n_lines))
        else:
            while (taken := kill_after(arguments, share * duration)) is not None:
                duration = min(taken, duration) * 0.8
                scene.copy(warehouse)
        found = scene.jobs(warehouse)
        assert_whole_or_absent(found, before, after)
        n_between += found not in (before, after)

        if name != "rm" or found != after:
            assert processes.in_process(processes.run, arguments) == 0
        vacuum(warehouse=warehouse, grace_hours=0)
        assert scene.jobs(warehouse) == after
        assert fetch("select sum(len(tables)) from jobs") == [(len(list(warehouse.glob("data/*"))),)]
        assert not list(warehouse.rglob("*.tmp"))
    print(f"\n{name}: {KILLS_PER_COMMAND} kills, {n_between} of them left some jobs changed and others not")


def test_ctrl_c_keeps_finished_jobs_and_exits_quietly(scene, warehouse):
    arguments = [*scene.commands["ingest"], "-w", warehouse]
    before = scene.jobs(scene.copy(warehouse))
    _, n_lines = processes.in_process(processes.run_traced, arguments)
    after = scene.jobs(warehouse)

    n_kept = []
    for tenths in (3, 5, 7):
        scene.copy(warehouse)
        code, _ = processes.in_process(processes.run_traced, arguments, n_lines * tenths // 10, signal.SIGINT)
        found = scene.jobs(warehouse)
        assert code == 130
        assert_whole_or_absent(found, before, after)
        n_kept.append(len(found))
    assert any(len(before) < n < len(after) for n in n_kept)
