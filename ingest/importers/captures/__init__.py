"""`ingest captures`: queries and keys that were saved to Parquet, one folder a head."""

import os
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import asdict, dataclass, replace

from eigenhouse.ingest.basics.devices import usable_cores
from eigenhouse.ingest.basics.settings import Selection, parse_selection, require_count
from eigenhouse.ingest.engine import as_command
from eigenhouse.ingest.engine.unit import Guard, Request, Unit
from eigenhouse.ingest.importers.captures.plan import Method, Plan, make_plan
from eigenhouse.ingest.importers.captures.selection import Filters, parse_kinds
from eigenhouse.ingest.importers.captures.sources import locate_captures
from eigenhouse.warehouse.basics.errors import EigenhouseError
from eigenhouse.warehouse.storage.jobs import CheckpointFacts, Job, JobKey, fingerprint
from eigenhouse.warehouse.writing import Location, Store, check_key, check_place

DEFAULT_PROBE = "captured"
_MOST_DEFAULT_WORKERS = 4
_MAX_COUNT = 100_000


def captures_request(
    source: str | os.PathLike[str],
    *,
    warehouse: Location = None,
    model: str | None = None,
    checkpoint: str | None = None,
    probe: str | None = None,
    revision: str | None = None,
    split: str | None = None,
    layers: Selection | None = None,
    heads: Selection | None = None,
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
    skip_first: int = 0,
) -> Request:
    """Fit the saved vectors in a folder or Hub dataset, and store the results as one probe.

    Each keyword is the flag of the same name. A head that cannot be read is listed in the outcome's `failed`,
    and the others are stored.
    """
    store = Store(warehouse)
    _check_counts(_MAX_COUNT, n_layers=n_layers, n_heads=n_heads, n_kv_heads=n_kv_heads, workers=workers)
    _check_counts(None, max_samples=max_samples, sample_heads=sample_heads, components=components)
    require_count(seed, "--seed", 0)
    require_count(skip_first, "--skip-first", 0)
    check_place(phase, step)
    workers = workers or min(usable_cores(), _MOST_DEFAULT_WORKERS)
    method = Method(backend, device, components, max_samples, seed, workers, skip_first)
    filters = Filters(
        None if layers is None else parse_selection(layers, "--layers"),
        None if heads is None else parse_selection(heads, "--heads"),
        parse_kinds(kinds),
        sample_heads,
        seed,
    )
    located = locate_captures(source, revision)
    if probe is None:
        probe = f"{DEFAULT_PROBE}-skip{skip_first}" if skip_first else DEFAULT_PROBE
    key = JobKey(
        os.path.basename(located.origin) if model is None else model,
        (revision or "main") if checkpoint is None else checkpoint,
        "position_pca",
        probe,
    )
    check_key(key)
    counts = CheckpointFacts(n_layers=n_layers, n_heads=n_heads, n_kv_heads=n_kv_heads)
    plan = make_plan(located, split, filters, counts, method)
    unnamed = "--model" if model is None else "--checkpoint" if checkpoint is None else None
    unit = _Captures(
        model=key.model,
        checkpoint=key.checkpoint,
        origin="/".join(filter(None, (located.origin, str(plan.split)))),
        revision=located.revision,
        wanted={key: plan.settings() | asdict(filters)},
        guard=Guard("job", unnamed, "both --model and --checkpoint") if unnamed else None,
        phase=phase,
        step=step,
        memo={"heads": list(map(str, plan.files))},
        plan=plan,
    )
    return Request(store, str(key.model), [unit], force, place_is_given=True)


ingest_captures = as_command(captures_request, "ingest_captures")


def _check_counts(most: int | None, **counts: int | None) -> None:
    for name, count in counts.items():
        if count is None:
            continue
        flag = f"--{name.replace('_', '-')}"
        require_count(count, flag, 1)
        if most is not None and count > most:
            raise EigenhouseError(f"{flag} is {count}. Give at most {most:,}.")


@dataclass(eq=False, kw_only=True)
class _Captures(Unit):
    plan: Plan

    def stamp(self) -> str:
        source, files = self.plan.source, self.plan.files
        return fingerprint([(head, [*map(source.stamp, names)]) for head, names in files.items()])

    def read_digest(self) -> str:
        source, files = self.plan.source, self.plan.files
        with ThreadPoolExecutor(self.plan.method.workers) as pool:
            return fingerprint([*pool.map(lambda head: (head, [*map(source.digest, files[head])]), files)])

    def fingerprint(self, key: JobKey) -> str:
        # The filters count by the heads that they choose, which are in the digest.
        return fingerprint(self.digest, self.plan.settings())

    def compute(self, ahead: Callable[[], None]) -> Iterator[Job]:
        from eigenhouse.ingest.importers.captures.job import compute

        parts, failed = compute(self.plan)
        job = self.job(self.todo[0], memo={"failed": failed}, **parts)
        # A job with gaps is never up to date, so the next run tries those heads again.
        yield replace(job, fingerprint=fingerprint(job.fingerprint, failed)) if failed else job
