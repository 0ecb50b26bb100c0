"""Real processes that start in milliseconds: each is forked from a server that has the heavy imports."""

import contextlib
import gc
import importlib
import io
import multiprocessing
import multiprocessing.connection
import os
import resource
import runpy
import signal
import sys
from concurrent.futures import ProcessPoolExecutor

from eigenhouse.cli import app
from eigenhouse.warehouse.basics import files
from eigenhouse.warehouse.storage import compaction, index, labels, publishing
from eigenhouse.warehouse.upkeep import maintenance, merging

context = multiprocessing.get_context("forkserver")
context.set_forkserver_preload(
    [
        "pandas",  # which Arrow imports
        "pytest",  # the main script
        "eigenhouse.cli.app",
        "tests.support.crowd",
        "tests.support.processes",
        "eigenhouse.ingest.commands.model",
        "eigenhouse.ingest.models.running.runner",
        "eigenhouse.ingest.analyzers.position_pca.observer",
        "eigenhouse.ingest.models.running.loading",
        "eigenhouse.ingest.analyzers.spectra.measure",
        "eigenhouse.warehouse.storage.shared_files",
        "transformers.models.llama.modeling_llama",
        "transformers.models.auto.tokenization_auto",
        "distributed",
        "pandas",
        "scipy.special",
    ]
)
_WRITING_MODULES = tuple(
    module.__file__ for module in (compaction, files, index, labels, maintenance, merging, publishing)
)
_NOBODY = 65534


class Forked:
    """A `python -m` command in the test's environment, with what tests use of `subprocess.Popen`."""

    def __init__(self, command, *, cwd=".", stderr=None):
        assert command[:2] == [sys.executable, "-m"]
        given = [str(word) for word in command[2:]], dict(os.environ), cwd, stderr and stderr.name
        self._process = context.Process(target=_run_module, args=given)
        self._process.start()

    def poll(self):
        return self._process.exitcode

    def wait(self):
        multiprocessing.connection.wait([self._process.sentinel])  # unlike `join`, any thread may do this

    def send_signal(self, number):
        os.kill(self._process.pid, number)

    def kill(self):
        self._process.kill()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._process.join()


def _run_module(arguments, environment, folder, stderr):
    gc.freeze()  # or every collection of garbage walks through all of torch and transformers
    os.chdir(folder)
    os.environ.clear()
    os.environ.update(environment)
    importlib.reload(importlib.import_module("huggingface_hub.constants"))  # which reads the environment
    if stderr:
        os.dup2(os.open(stderr, os.O_WRONLY), 2)
    sys.argv = arguments
    runpy.run_module(arguments[0], run_name="__main__")


def in_process(function, *arguments):
    """Return `function(*arguments)`, called in a process of its own."""
    with ProcessPoolExecutor(1, context) as pool:
        return pool.submit(function, *arguments).result(timeout=300)


def run(arguments):
    """Run a command, and return its exit code."""
    try:
        app.run([str(argument) for argument in arguments])
    except SystemExit as exited:
        return exited.code or 0


def run_when_ready(arguments, pipe):
    """Run a command, saying when it starts and how it ends."""
    pipe.send("started")
    pipe.send(run(arguments))


def run_traced(arguments, fatal_line=None, signal_number=signal.SIGKILL):
    """Run a command, and count the lines it runs in the modules that write. Signal it at `fatal_line`."""
    count = 0

    def on_line(frame, event, argument):
        nonlocal count
        count += event == "line"
        if event == "line" and count == fatal_line:
            os.kill(os.getpid(), signal_number)
        return on_line

    sys.settrace(lambda frame, *_: on_line if frame.f_code.co_filename.endswith(_WRITING_MODULES) else None)
    try:
        return run(arguments), count
    finally:
        sys.settrace(None)


def run_limited(arguments, limit, most):
    """Run a command under a resource limit. Return its exit code and output."""
    resource.setrlimit(limit, (most, most))
    return run_captured(arguments)


def run_unprivileged(commands, warm_up):
    """Run commands as a user whom permissions bind. `warm_up` imports what that user could not read."""
    for arguments in warm_up:
        run_captured(arguments)
    if os.getuid() == 0:
        os.setuid(_NOBODY)
    return [run_captured(arguments) for arguments in commands]


def run_captured(arguments):
    """Run a command. Return its exit code, and its stdout and stderr together."""
    output = io.TextIOWrapper(io.BytesIO(), write_through=True)
    with contextlib.redirect_stdout(output), contextlib.redirect_stderr(output):
        code = run(arguments)
    return code, output.buffer.getvalue().decode()
