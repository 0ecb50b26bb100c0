"""What a sweep of many tiny checkpoints costs beyond the mathematics, and what its rerun costs."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

from benchmarks.commands import run_command
from benchmarks.measure import Row, seconds
from eigenhouse.ingest import AnalyzerRegistry, Options, Subject, ingest_sweep
from eigenhouse.ingest._sources.local import LocalSource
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
    sweep = seconds(lambda: ingest_sweep(folder, warehouse=warehouse / "timed", **options))
    mathematics = sum(_mathematics(path, Options(**options)) for path in folder.iterdir())
    each = 1000 * (sweep - mathematics) / CHECKPOINTS
    return Row(f"Sweep of {CHECKPOINTS}, {what}: each beyond the mathematics", each, unit="ms", at_most=50)


def _mathematics(checkpoint: Path, options: Options) -> float:
    """Return the time of the analyzers alone. Opening files and building the model count against us."""
    subject, names = Subject(LocalSource(checkpoint), options), ["effective_dimensionality"]
    subject.weights.facts  # noqa: B018
    if options.only is None:
        subject.tokens, subject.model  # noqa: B018
        names.append("position_pca")
    analyzers = [AnalyzerRegistry.get(name) for name in names]
    return seconds(lambda: [analyzer.analyze(subject) for analyzer in analyzers])
