"""Fixtures for every test."""

import gc
import hashlib
import logging
import os
import shutil
import signal
from pathlib import Path
from typing import NamedTuple

import duckdb
import pytest
from hypothesis import settings
from hypothesis.internal.conjecture import providers

from eigenhouse.cli import app
from tests.support.demo import demo_warehouse  # noqa: F401
from tests.support.oldest import pytest_collection_modifyitems  # noqa: F401

# Tests run torch and NumPy in several processes at once, where spinning threads would starve each other.
os.environ.setdefault("OMP_WAIT_POLICY", "PASSIVE")
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
# Each stored job waits for several files to reach the disk, so temporary folders go in memory if it has room.
if os.path.isdir("/dev/shm") and shutil.disk_usage("/dev/shm").free > 4 * 2**30:
    os.environ.setdefault("PYTEST_DEBUG_TEMPROOT", "/dev/shm")
gc.set_threshold(200_000)  # as the command does
# A background job starts with Ctrl-C ignored, and the processes that tests interrupt would inherit that.
signal.signal(signal.SIGINT, signal.default_int_handler)
settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=60)
settings.load_profile("seeded")
# Hypothesis also draws constants from the imported source, so an unrelated edit would change every example.
providers._get_local_constants = lambda: providers._local_constants

_LOG = logging.getLogger("eigenhouse")
_LOG.setLevel(logging.ERROR)  # see `log_for_listeners`


def pytest_collection_finish():
    gc.freeze()  # or every collection of garbage walks through all of torch and transformers


class Ran(NamedTuple):
    code: int
    out: str
    err: str


@pytest.fixture(autouse=True)
def warehouse(tmp_path, monkeypatch):
    """The default warehouse of this test, not yet created. No test can reach a real one."""
    path = tmp_path / "warehouse"
    monkeypatch.setenv("EIGENHOUSE_WAREHOUSE", str(path))
    return path


@pytest.fixture(autouse=True)
def log_for_listeners(request):
    """An ingest spends much of its time on finding warnings to log. Only a test with `caplog` reads them.

    A command turns the log on for itself.
    """
    _LOG.setLevel(logging.NOTSET if "caplog" in request.fixturenames else logging.ERROR)
    yield
    _LOG.setLevel(logging.ERROR)


@pytest.fixture
def cli(capsys):
    """Run a command in this process. An exception that users would see as a traceback fails the test."""

    def run(*arguments):
        capsys.readouterr()
        with pytest.raises(SystemExit) as exited:
            app.run([str(argument) for argument in arguments])
        return Ran(exited.value.code or 0, *capsys.readouterr())

    return run


@pytest.fixture
def refused(cli, warehouse):
    """Run a command that must fail and leave the warehouse as it was. Returns its stderr."""

    def run(*arguments):
        before = contents(warehouse)
        ran = cli(*arguments)
        assert ran.code in (1, 2), ran
        assert contents(warehouse) == before
        return ran.err

    return run


@pytest.fixture
def one_database(monkeypatch):
    """For a test that parses hundreds of tiny files: each gets a connection of its own, to one database."""
    with duckdb.connect() as database:
        monkeypatch.setattr(duckdb, "connect", lambda config: database.cursor())
        yield


def contents(folder: Path):
    files = (path for path in folder.rglob("*") if path.is_file() and path.name != ".lock")
    return {path: hashlib.sha256(path.read_bytes()).hexdigest() for path in files}
