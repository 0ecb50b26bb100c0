"""What a sweep of many tiny checkpoints costs beyond the mathematics, and what its rerun costs."""

import time
from collections.abc import Iterator
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any
from unittest.mock import patch

from benchmarks.commands import run_command
from benchmarks.measure import Row, seconds
from eigenhouse.ingest import EffectiveDimensionalityAnalyzer, Subject, ingest_sweep
from tests.support.models import save_ids, save_model

CHECKPOINTS = 200


def run(scratch: Path) -> Iterator[Row]:
    from transformers.utils.logging import disable_progress_bar

    disable_progress_bar()
    folder, ids = scratch / "run", save_ids(scratch / "ids.npy")
    for step in range(CHECKPOINTS):
        save_model(folder / f"checkpoint-{step}", tokenizer=False, seed=step)
    for what, options in [("weights", {"only": "weights"}), ("weights and activations", {"token_ids": ids})]:
        yield _overhead(what, folder, scratch / what, options)

    arguments = ["ingest", "sweep", folder, "--token-ids", ids, "-w", scratch / "rerun"]
    ingest_sweep(folder, warehouse=scratch / "rerun", token_ids=ids)
    rerun = min(run_command(*arguments) for _ in range(3))
    yield Row(
        f"Rerun of {CHECKPOINTS} checkpoints, with start-up", rerun.seconds, at_most=2, peak_mb=rerun.peak_mb
    )


def _overhead(what: str, folder: Path, warehouse: Path, options: dict[str, Any]) -> Row:
    ingest_sweep(folder, warehouse=warehouse / "warm", match="checkpoint-0", **options)
    mathematics: list[float] = []
    with (
        _timed(EffectiveDimensionalityAnalyzer, "analyze", mathematics),
        _timed(Subject, "_observed", mathematics),
    ):
        sweep = seconds(lambda: ingest_sweep(folder, warehouse=warehouse / "timed", **options))
    each = 1000 * (sweep - sum(mathematics)) / CHECKPOINTS
    return Row(f"Sweep of {CHECKPOINTS}, {what}: each beyond the mathematics", each, unit="ms", at_most=50)


def _timed(kind: type, method: str, times: list[float]) -> AbstractContextManager[Any]:
    """Time an analyzer within the sweep itself, so that a slow spell cannot fall on one side alone."""
    analyze = getattr(kind, method)

    def timed(owner: Any, *given: Any) -> Any:
        if kind is Subject:
            owner.model  # noqa: B018 (building the model counts against us)
        started = time.perf_counter()
        results = analyze(owner, *given)
        times.append(time.perf_counter() - started)
        return results

    return patch.object(kind, method, timed)
