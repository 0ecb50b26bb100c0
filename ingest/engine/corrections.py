"""Stored jobs that a later release computes better, although their inputs and settings are unchanged."""

from collections.abc import Callable

from eigenhouse.warehouse.writing import Manifest


def _disturbed_shared_keys(job: Manifest) -> bool:
    # Running a layer again without rotation overwrote the keys that it hands on to later layers.
    architecture = job.checkpoint_facts.get("architecture") or ""
    return job.key.analyzer == "position_pca" and architecture.startswith(("gemma3n", "gemma4"))


# Each says whether it affects a job. A job notes how many there were, so only ever append.
CORRECTIONS: list[Callable[[Manifest], bool]] = [_disturbed_shared_keys]


def is_outdated(job: Manifest) -> bool:
    """Return whether a correction that came after the job affects it."""
    return any(affects(job) for affects in CORRECTIONS[job.memo.get("corrections", 0) :])
