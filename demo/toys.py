"""The toy runs, trained once and kept for later demos."""

import csv
import os
import shutil
import subprocess
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

from eigenhouse.ingest.basics.progress import log
from eigenhouse.ingest.probes.identity import default_text
from eigenhouse.warehouse.storage.jobs import fingerprint

GROKKING, LANGUAGE_MODEL = "modular-addition", "tiny-rope-lm"
# The study has two learning rates with three seeds each, and one rate that is far too high.
STUDY = {f"lr{rate}-seed{seed}": (rate, seed) for rate in (0.003, 0.02) for seed in range(3)}
DIVERGING = "lr10.0-seed0"
STUDY[DIVERGING] = (10.0, 0)
_SMALL_RUNS = (GROKKING, *STUDY)
FOLDER_PREFIX = "demo-"
_RECIPES_VERSION = 1  # raise it when a change to the training should train again


def demo_folder() -> Path:
    """Return where the toy runs are kept. Another Python has another text to train on, so another folder."""
    cache = Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache").expanduser()
    return cache / "eigenhouse" / f"{FOLDER_PREFIX}{fingerprint(_RECIPES_VERSION, default_text())[:8]}"


def train_toys(folder: Path, brief: bool) -> None:
    """Train whichever run `folder` lacks. `brief` cuts the training short."""
    from filelock import FileLock

    folder.mkdir(parents=True, exist_ok=True)
    with FileLock(folder / ".lock"):
        # Each run takes one core, and the language model takes as long as all the others together.
        with ExitStack() as stack:
            if not brief and not (folder / LANGUAGE_MODEL).exists():
                command = [sys.executable, "-P", "-m", __name__, str(folder)]
                beside = subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
                stack.callback(stack.enter_context(beside).kill)
            _train_once(folder, LANGUAGE_MODEL, brief)
        for name in _SMALL_RUNS:  # whatever the other process has not finished
            _train_once(folder, name, brief)


def _train_once(folder: Path, name: str, brief: bool) -> None:
    run = folder / "study" / name if name in STUDY else folder / name
    if (run / "metrics.csv").is_file():
        return
    # The folder has a hidden name until training ends, so that an interrupted run is trained again.
    unfinished = run.with_name(f".{name}")
    for leftover in (run, unfinished):
        shutil.rmtree(leftover, ignore_errors=True)
    unfinished.mkdir(parents=True)
    log.info("Training %s", name)
    with _one_thread():
        rows = _train(name, unfinished, brief)
    with (unfinished / "metrics.csv").open("w", newline="", encoding="utf-8") as file:
        writer = csv.DictWriter(file, list(rows[0]))
        writer.writeheader()
        writer.writerows(rows)
    unfinished.rename(run)


def _train(name: str, folder: Path, brief: bool) -> list[dict[str, Any]]:
    """Save a run's checkpoints in `folder`, and return its losses and accuracies."""
    from eigenhouse.demo import grokking, language_model

    if name == GROKKING:
        return grokking.train(folder, 300 if brief else grokking.EPOCHS)
    if name == LANGUAGE_MODEL:
        return language_model.train(folder, language_model.BRIEF if brief else language_model.FULL)
    saved_steps = {0, 2} if brief else {0, 20, 40, 80, 120}
    if name == DIVERGING:  # it diverges at once
        saved_steps |= {1, 2, 4, 8}
    return language_model.train_for_study(folder, *STUDY[name], tuple(sorted(saved_steps)))


@contextmanager
def _one_thread() -> Iterator[None]:
    # On matrices this small, threads mostly wait for each other, and on a busy machine for a core as well.
    # One thread also makes the weights the same whatever the number of cores.
    import torch

    before = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        yield
    finally:
        torch.set_num_threads(before)


if __name__ == "__main__":
    for small_run in _SMALL_RUNS:
        _train_once(Path(sys.argv[1]), small_run, brief=False)
