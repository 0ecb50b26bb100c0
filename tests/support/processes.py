"""Real processes that start in milliseconds: each is forked from a server that has the heavy imports."""

import contextlib
import io
import multiprocessing
import os
import resource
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
        "tests.support.crowd",
        "tests.support.processes",
        "eigenhouse.ingest.commands.model",
        "eigenhouse.ingest.models.running.runner",
        "eigenhouse.ingest.analyzers.position_pca.observer",
        "eigenhouse.ingest.models.running.loading",
        "eigenhouse.ingest.analyzers.spectra.measure",
        "eigenhouse.warehouse.storage.shared_files",
        "transformers.models.llama.modeling_llama",
    ]
)
_WRITING_MODULES = tuple(
    module.__file__ for module in (compaction, files, index, labels, maintenance, merging, publishing)
)
_NOBODY = 65534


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
