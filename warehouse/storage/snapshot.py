"""What a reader sees: the whole jobs, their labels, and any damage, as of one moment."""

import json
from dataclasses import dataclass
from typing import NamedTuple

from eigenhouse.warehouse.basics.errors import EigenhouseError
from eigenhouse.warehouse.storage.inspection import Inspector
from eigenhouse.warehouse.storage.jobs import METADATA_PREFIX, JobKey
from eigenhouse.warehouse.storage.labels import Labels, read_labels
from eigenhouse.warehouse.storage.manifest import Manifest
from eigenhouse.warehouse.storage.store import Listing, Store


class Damage(NamedTuple):
    """Something stored that cannot be used. `job` is None for a file that does not say whose it is."""

    job: JobKey | None
    problem: str
    remedy: str

    def __str__(self) -> str:
        return f"{self.problem} {self.remedy}".strip()


@dataclass(frozen=True, eq=False)
class Snapshot:
    manifests: list[Manifest]
    labels: list[Labels]
    damage: list[Damage]

    def files(self) -> set[tuple[JobKey, str]]:
        """Return which job is read from which file."""
        return {(job.key, file.name) for job in self.manifests for file in job.files}


def take_snapshot(store: Store, *, verify: bool = False) -> Snapshot:
    """Read the warehouse without a lock. A damaged job is left out whole, so it blocks no other."""
    return snapshot_of(store, store.listing(indexed=not verify), verify=verify)


def snapshot_of(store: Store, listing: Listing, *, verify: bool = False) -> Snapshot:
    """Return the snapshot that holds only the listed jobs."""
    remedy = "Delete that file, then repeat your ingests: only what is missing will be computed."
    damage = [Damage(None, problem, remedy) for problem in listing.unreadable.values()]
    manifests = []
    inspector = Inspector(store.data_folder, verify=verify)
    for listed in listing.manifests:
        manifest: Manifest | None = listed
        while manifest is not None and (problem := inspector.damage(manifest)):
            # Since the listing, a `vacuum` may have moved the job and deleted its old files.
            now = store.manifest(manifest.key)
            if now is not None and now.files == manifest.files:
                damage.append(Damage(now.key, f"{now.key} is damaged: {problem}.", _redo(now)))
                now = None
            manifest = now
        if manifest is not None:
            manifests.append(manifest)
    # Labels are written before their job, so reading them second finds those of every job above.
    labels = []
    for path in store.label_files():
        try:
            labels.append(read_labels(path))
        except FileNotFoundError:
            continue
        except EigenhouseError as error:
            damage.append(Damage(None, str(error), ""))
    return Snapshot(manifests, labels, damage)


def _redo(manifest: Manifest) -> str:
    key = manifest.key
    if key.analyzer.startswith(METADATA_PREFIX):
        return f"To redo it, run `eigenhouse ingest metadata` on {manifest.source} again."
    settings = f", settings {json.dumps(manifest.settings)}" if manifest.settings else ""
    return f"To redo it, repeat the ingest of {manifest.source}{settings}: only this job will be computed."
