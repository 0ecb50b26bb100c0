"""Disks that are full or read-only, and files too large to hold."""

import resource
import tempfile
from pathlib import Path

import pytest

from tests.conftest import contents
from tests.support import processes


@pytest.mark.parametrize("room", [0, 200, 3000, 8000])
@pytest.mark.parametrize("name", ["ingest", "replace"])
def test_a_write_that_runs_out_of_room_loses_nothing(scene, warehouse, name, room):
    arguments = [*scene.commands[name], "-w", warehouse]
    before = scene.jobs(scene.copy(warehouse))

    code, output = processes.in_process(processes.run_limited, arguments, resource.RLIMIT_FSIZE, room)

    assert code == 1
    assert "Cannot write to the warehouse" in output
    assert scene.jobs(warehouse) == before
    assert contents(warehouse / "data").keys() == {
        warehouse / "data" / path.name for path in contents(scene.start / "data")
    }


def test_a_read_only_warehouse_answers_queries_and_refuses_writes(scene, warehouse):
    reads = [["sql", "from position_by_depth"], ["ls"], ["check"], ["tables"]]
    writes = [scene.commands["rm"], scene.commands["vacuum"], ["label", "a", "--note", "x"]]
    with tempfile.TemporaryDirectory() as folder:  # pytest's own folders are closed to other users
        Path(folder).chmod(0o755)
        locked = scene.copy(Path(folder) / "warehouse")
        for path in (locked, *locked.rglob("*")):
            path.chmod(0o555 if path.is_dir() else 0o444)
        before = contents(locked)
        warm_up = [[*command, "-w", scene.copy(warehouse)] for command in reads + writes[::-1]]

        commands = [[*command, "-w", locked] for command in reads + writes]
        ran = processes.in_process(processes.run_unprivileged, commands, warm_up)

        assert contents(locked) == before
    assert [code for code, _ in ran] == [0] * len(reads) + [1] * len(writes), ran
    assert "mean_r_q" in ran[0][1]
    assert all("Cannot write to the warehouse" in output for _, output in ran[len(reads) :])


def test_a_huge_manifest_is_refused_unread(scene, warehouse):
    scene.copy(warehouse)
    with next(warehouse.glob("jobs/*/*.json")).open("r+b") as manifest:
        manifest.truncate(2**36)  # sparse

    arguments = ["check", "-w", warehouse]
    code, output = processes.in_process(processes.run_limited, arguments, resource.RLIMIT_DATA, 4 * 2**30)

    assert code == 1
    assert "over 64 MB" in output
    assert "5 whole, 1 damaged" in output
