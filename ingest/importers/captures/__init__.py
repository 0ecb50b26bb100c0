"""`ingest captures`: queries and keys that were saved to Parquet, one folder a head."""

import os
from collections.abc import Sequence
from dataclasses import asdict, replace

from eigenhouse.ingest.devices import usable_cores
from eigenhouse.ingest.engine.replacing import other_source_error
from eigenhouse.ingest.importers.captures.plan import Method, Plan, make_plan
from eigenhouse.ingest.importers.captures.selection import Filters, parse_kinds
from eigenhouse.ingest.importers.captures.sources import locate_captures
from eigenhouse.ingest.options import parse_selection, require_count
from eigenhouse.ingest.outcome import Outcome
from eigenhouse.ingest.progress import log
from eigenhouse.warehouse.errors import EigenhouseError
from eigenhouse.warehouse.jobs import CheckpointFacts, JobKey, fingerprint
from eigenhouse.warehouse.labels import check_place, editing_labels
from eigenhouse.warehouse.publishing import check_key, publish
from eigenhouse.warehouse.store import Location, Store

DEFAULT_PROBE = "captured"
_MOST_DEFAULT_WORKERS = 4
_MAX_COUNT = 100_000


def ingest_captures(
    source: str | os.PathLike[str],
    *,
    warehouse: Location = None,
    model: str | None = None,
    checkpoint: str | None = None,
    probe: str | None = None,
    revision: str | None = None,
    split: str | None = None,
    layers: str | Sequence[int] | None = None,
    heads: str | Sequence[int] | None = None,
    kinds: str | Sequence[str] | None = None,
    n_layers: int | None = None,
    n_heads: int | None = None,
    n_kv_heads: int | None = None,
    max_samples: int | None = None,
    sample_heads: int | None = None,
    seed: int = 0,
    components: int | None = None,
    backend: str = "moments",
    device: str = "auto",
    workers: int | None = None,
    phase: str | None = None,
    step: int | None = None,
    force: bool = False,
) -> Outcome:
    """Fit the saved vectors in a folder or Hub dataset, and store the results as one probe.

    Each keyword is the flag of the same name. A head that cannot be read is listed in the outcome's `failed`,
    and the others are stored.
    """
    store = Store(warehouse)
    _check_counts(_MAX_COUNT, n_layers=n_layers, n_heads=n_heads, n_kv_heads=n_kv_heads, workers=workers)
    _check_counts(None, max_samples=max_samples, sample_heads=sample_heads, components=components)
    require_count(seed, "--seed", 0)
    check_place(phase, step)
    workers = workers or min(usable_cores(), _MOST_DEFAULT_WORKERS)
    method = Method(backend, device, components, max_samples, seed, workers)
    filters = Filters(
        None if layers is None else parse_selection(layers, "--layers"),
        None if heads is None else parse_selection(heads, "--heads"),
        parse_kinds(kinds),
        sample_heads,
        seed,
    )
    located = locate_captures(source, revision)
    key = JobKey(
        located.name if model is None else model,
        (revision or "main") if checkpoint is None else checkpoint,
        "position_pca",
        DEFAULT_PROBE if probe is None else probe,
    )
    check_key(key)
    counts = CheckpointFacts(n_layers=n_layers, n_heads=n_heads, n_kv_heads=n_kv_heads)
    plan = make_plan(located, split, filters, counts)
    default_flag = "--model" if model is None else "--checkpoint" if checkpoint is None else None
    outcome = _store(store, key, plan, method, default_flag, force=force)
    if phase is not None or step is not None:
        with editing_labels(store, str(key.model)) as labels:
            labels.place(str(key.checkpoint), phase, step)
    return outcome


def _check_counts(most: int | None, **counts: int | None) -> None:
    for name, count in counts.items():
        if count is None:
            continue
        flag = f"--{name.replace('_', '-')}"
        require_count(count, flag, 1)
        if most is not None and count > most:
            raise EigenhouseError(f"{flag} is {count}. Give at most {most:,}.")


def _store(
    store: Store, key: JobKey, plan: Plan, method: Method, default_flag: str | None, *, force: bool
) -> Outcome:
    stored, stamp = store.manifest(key), plan.stamp()
    untouched = stored is not None and not force and stored.memo.get("stamp") == stamp
    digest = stored.memo.get("digest") if stored and untouched else plan.digest(method.workers)
    settings = plan.settings(method)
    inputs = fingerprint(digest, settings)
    if not force and store.is_current(key, inputs):
        return Outcome(skipped=[key])
    if default_flag and stored and stored.source != plan.origin and stored.memo.get("digest") != digest:
        raise other_source_error(stored, plan.origin, default_flag)
    from eigenhouse.ingest.importers.captures.job import compute

    job, failed = compute(key, plan, method, inputs)
    if plan.stamp() != stamp:
        raise EigenhouseError(f"{plan.origin} changed while it was being read. Ingest it once it is written.")
    settings |= asdict(plan.filters)
    heads = list(map(str, plan.files))
    publish(store, replace(job, settings=settings, memo={"stamp": stamp, "digest": digest, "heads": heads}))
    if dropped := stored and sorted(set(stored.memo.get("heads", ())) - set(heads)):
        log.warning(
            "This replaces the probe %s, so %d of its heads, such as %s, are gone. To keep two selections, "
            "give each its own --probe.",
            *(key.probe, len(dropped), dropped[0]),
        )
    for finding in job.findings:
        if finding.kind != "gap":  # those are in the outcome
            log.warning("%s at %s: %s", key.model, key.checkpoint, finding.message)
    return Outcome(stored=[key], failed=failed)
