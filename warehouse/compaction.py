"""Merging the small files of many checkpoints, since opening a file costs a query more than reading it.

A batch is some jobs of one model, analyzer and probe, and gets one file for each table. Each job keeps its
own manifest. When one is replaced or removed, readers leave its rows out until the next `vacuum` drops them.
"""

import hashlib
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

from eigenhouse.warehouse.inspection import Inspector
from eigenhouse.warehouse.manifest import DataFile, Manifest, new_file_name
from eigenhouse.warehouse.publishing import start_grace_period, write_data
from eigenhouse.warehouse.store import Store
from eigenhouse.warehouse.tables import RESULT_TABLES

# These bound what a lost file takes with it, and what is rewritten or held in memory at once.
MOST_JOBS = 32
_MOST_BYTES = 128 * 2**20
_SMALL_JOB_BYTES = _MOST_BYTES // 4


def plan_batches(manifests: Iterable[Manifest]) -> Iterator[list[Manifest]]:
    """Yield the batches that would make fewer files, or drop rows that no job has any longer."""
    curves: dict[object, dict[str, list[Manifest]]] = defaultdict(lambda: defaultdict(list))
    for job in sorted(filter(_can_share, manifests), key=lambda job: job.published_at):
        layout = tuple((file.table, file.n_columns, job.own_table(file)) for file in job.files)
        curves[job.key._replace(checkpoint=None), layout][job.files[0].name].append(job)
    for stored in curves.values():
        batches: list[list[Manifest]] = [[]]
        for together in stored.values():
            if not _fits([*batches[-1], *together]):
                batches.append([])
            batches[-1] += together
        yield from (batch for batch in batches if batch and not _is_stored_as_one(batch))


def is_worth_merging(manifests: Iterable[Manifest], n_jobs: int) -> bool:
    """Return whether at least `n_jobs` small jobs could join an earlier one of their curve."""
    curves: dict[object, list[Manifest]] = defaultdict(list)
    for job in manifests:
        if job.files and job.files[0].own_digest is None:
            curves[job.key.model, job.key.analyzer, job.key.probe].append(job)
    return sum(len(curve) - 1 for curve in curves.values() if _can_share(curve[0])) >= n_jobs


def compact(store: Store, manifests: Iterable[Manifest]) -> int:
    """Return the number of jobs that moved to merged files. Writers wait for one batch at most."""
    return sum(_merge(store, batch) for batch in plan_batches(manifests))


def _can_share(job: Manifest) -> bool:
    tables = [job.own_table(file) or RESULT_TABLES.get(file.table) for file in job.files]
    return (
        job.key.checkpoint is not None
        and 0 < job.n_bytes <= _SMALL_JOB_BYTES
        and all(
            table and any((c.name, c.type) == ("checkpoint", "varchar") for c in table.columns)
            for table in tables
        )
    )


def _fits(batch: Sequence[Manifest]) -> bool:
    return len(batch) <= MOST_JOBS and sum(job.n_bytes for job in batch) <= _MOST_BYTES


def _is_stored_as_one(batch: Sequence[Manifest]) -> bool:
    return {(job.files[0].name, job.files[0].n_jobs) for job in batch} == {
        (batch[0].files[0].name, len(batch))
    }


def _merge(store: Store, batch: list[Manifest]) -> int:
    from eigenhouse.warehouse.shared_files import digests

    # A damaged job stays as it is. In a new file it would have a good checksum.
    inspector = Inspector(store.data_folder, verify=True)
    batch = [job for job in batch if not inspector.damage(job)]
    if not batch or _is_stored_as_one(batch):
        return 0
    contents: dict[str, memoryview] = {}
    moved: list[list[DataFile]] = [[] for _ in batch]
    for table in range(len(batch[0].files)):
        try:
            content = _table_of(store, batch, table)
        except FileNotFoundError:
            return 0  # another vacuum was first
        name, checksum, own = new_file_name(), hashlib.sha256(content).hexdigest(), digests(content)
        contents[name] = content
        for job, files in zip(batch, moved, strict=True):
            old, digest = job.files[table], own.get(str(job.key.checkpoint), "")
            size = old.own_bytes or old.n_bytes
            files.append(
                DataFile(old.table, name, len(content), checksum, old.n_columns, len(batch), size, digest)
            )
    with store.writing():
        # A job that was replaced or removed meanwhile only leaves unused rows in the new files.
        current = [(now := store.manifest(job.key)) is not None and now.files == job.files for job in batch]
        store.raise_format()
        write_data(store, contents)
        for job, files, is_current in zip(batch, moved, current, strict=True):
            if is_current:
                start_grace_period(store, job)
                store.save(replace(job, files=tuple(files)))
    return sum(current)


def _table_of(store: Store, batch: Sequence[Manifest], table: int) -> memoryview:
    from eigenhouse.warehouse.shared_files import decode, encode_together, rows_at

    sources = defaultdict(list)
    for job in batch:
        sources[job.files[table].name].append(str(job.key.checkpoint))
    return encode_together(
        [rows_at(decode((store.data_folder / name).read_bytes()), names) for name, names in sources.items()]
    )
