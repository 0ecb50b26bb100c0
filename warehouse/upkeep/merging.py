"""`eigenhouse merge`: bringing another warehouse's jobs, labels and metadata into this one."""

import logging
import os
import shutil
from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

from eigenhouse.warehouse.basics.errors import EigenhouseError
from eigenhouse.warehouse.basics.files import replacing
from eigenhouse.warehouse.basics.names import some_lines
from eigenhouse.warehouse.basics.selection import Names, choose
from eigenhouse.warehouse.storage.inspection import Inspector
from eigenhouse.warehouse.storage.jobs import JobKey
from eigenhouse.warehouse.storage.labels import Labels, labels_of
from eigenhouse.warehouse.storage.manifest import DataFile, Manifest
from eigenhouse.warehouse.storage.project_settings import (
    ProjectSettings,
    read_project_settings,
    write_project_settings,
)
from eigenhouse.warehouse.storage.publishing import write_data
from eigenhouse.warehouse.storage.runs import parting, stored_run
from eigenhouse.warehouse.storage.snapshot import snapshot_of
from eigenhouse.warehouse.storage.store import Listing, Location, Store
from eigenhouse.warehouse.upkeep.merged_jobs import Arrival, is_equal, narrowed_metadata, rivals_of
from eigenhouse.warehouse.upkeep.merged_labels import Chooser, merged_labels

_log = logging.getLogger("eigenhouse")
_MOST_CONFLICTS_NAMED = 40
_TWO_RUNS = "would mix two runs"


class Merged(NamedTuple):
    """Their jobs that were stored, those that were here already, ours that made way, and the conflicts."""

    stored: list[JobKey]
    skipped: list[JobKey]
    removed: list[JobKey]
    conflicts: list[str]


class _Plan(NamedTuple):
    arrivals: list[tuple[Arrival, list[JobKey]]]  # each with the jobs of ours that must go
    skipped: list[JobKey]
    dropped: list[JobKey]  # our jobs of runs that give way to theirs
    refused: set[str]  # the models whose runs there give way to ours


def merge(
    other: str | os.PathLike[str],
    *,
    warehouse: Location = None,
    model: Names = None,
    prefer: str | None = None,
    project: bool = False,
    same_run: Names = None,
) -> Merged:
    """Bring in the jobs, labels and metadata of the warehouse `other`, or only those of `model`.

    Equal jobs are skipped. Any conflict refuses the whole merge, unless `prefer` is `ours` or `theirs`.
    Only `project` brings in the other's views and pages. If a merge is interrupted, repeat it.
    `same_run` names the models whose checkpoints on both sides are one run, although nothing shows it.
    """
    ours, theirs = Store(warehouse), Store(other)
    if prefer not in (None, "ours", "theirs"):
        raise EigenhouseError(f"--prefer is {prefer!r}. Give ours or theirs.")
    if not theirs.exists:
        raise EigenhouseError(f"There is no warehouse at {theirs.path}. Give the folder to bring in.")
    if ours.exists and ours.path.samefile(theirs.path):
        raise EigenhouseError(f"{theirs.path} is this warehouse. Pass the one to add to with --warehouse.")
    jobs, labels, models = _offered(theirs, model)
    trusted = choose(same_run, {one.model for one in labels}, "The other warehouse has no model {}.")
    chooser = Chooser(prefer)
    with ours.writing():
        plan = _plan(ours, theirs, jobs, models, trusted, chooser)
        stored = [arrival.manifest.key for arrival, _ in plan.arrivals]
        new_labels = [
            _labels(ours, one, stored + plan.skipped, plan.dropped, chooser)
            for one in labels
            if one.model not in plan.refused
        ]
        settings = _project(ours, theirs, chooser) if project else None
        if chooser.conflicts and prefer is None:
            raise EigenhouseError(_refusal(chooser.conflicts))
        # Labels come first, so that no reader sees a job out of its place in training.
        for one in new_labels:
            if one != labels_of(ours, one.model):
                ours.write(ours.labels_path(one.model), vars(one))
        removed = _store(ours, theirs, plan)
        if settings is not None and settings != read_project_settings(ours):
            write_project_settings(ours, settings)
    for guess in chooser.guesses:
        _log.warning("%s", guess)
    if not project and theirs.project_path.exists():
        _log.info("Its project's views and pages were not brought in. --project brings them.")
    return Merged(stored, plan.skipped, removed, chooser.conflicts)


def _offered(theirs: Store, model: Names) -> tuple[list[Manifest], list[Labels], list[str]]:
    """Return their whole jobs and their labels, and the models that these were narrowed to, if any."""
    listing = theirs.listing(indexed=False)
    stored = {job.key.model for job in listing.manifests if job.key.model is not None}
    models = choose(model, stored, "The other warehouse has no model {}.")
    chosen = [job for job in listing.manifests if not models or job.key.model in (None, *models)]
    snapshot = snapshot_of(theirs, Listing(chosen, listing.unreadable), verify=True)
    for damage in snapshot.damage:
        _log.warning("Not brought in: %s", damage.problem)
    # Without its labels a run would arrive in another order, so damaged ones stop the merge.
    named = {*(models or stored), *(() if models else (labels.model for labels in snapshot.labels))}
    jobs = sorted(snapshot.manifests, key=lambda job: job.published_at)
    return jobs, [labels_of(theirs, name) for name in sorted(named)], models


def _plan(
    ours: Store,
    theirs: Store,
    jobs: Sequence[Manifest],
    models: list[str],
    trusted: list[str],
    chooser: Chooser,
) -> _Plan:
    plan, stored = _Plan([], [], [], set()), ours.listing().manifests
    in_both = {job.key.model for job in stored} & {job.key.model for job in jobs}
    for model in sorted(name for name in in_both if name is not None and name not in trusted):
        if (found := _two_runs(ours, theirs, model)) is None:
            continue
        reason, only_ours = found
        if chooser.takes_theirs(f"{model} {_TWO_RUNS}. {reason}"):
            plan.dropped.extend(job.key for job in ours.jobs_of(model) if job.key.checkpoint in only_ours)
            chooser.guesses.append(f"{model} is now their run. Check any metadata that you had for it.")
        else:
            plan.refused.add(model)
    here, dropped = defaultdict(list), set(plan.dropped)
    for job in (job for job in stored if job.key not in dropped):
        here[job.key.model, job.key.checkpoint].append(job)
    with_own_tables = [job for beside in here.values() for job in beside if job.custom_tables]
    for job in (job for job in jobs if job.key.model not in plan.refused):
        arrival: Arrival | None = Arrival(job)
        if (models or plan.refused) and job.key.model is None:
            arrival = narrowed_metadata(theirs, job, ours.manifest(job.key), models, jobs, plan.refused)
        if arrival is None:
            continue
        old = None if job.key in dropped else ours.whole_manifest(job.key)
        if old and (is_equal(old, job) or is_equal(old, arrival.manifest)):
            plan.skipped.append(job.key)
            continue
        rivals = rivals_of(job, theirs, ours, here[job.key.model, job.key.checkpoint], with_own_tables)
        reasons = " ".join(dict.fromkeys(rivals.values()))
        if not rivals or chooser.takes_theirs(f"{job.key}: {reasons}"):
            plan.arrivals.append((arrival, list(rivals)))
    return plan


def _two_runs(ours: Store, theirs: Store, model: str) -> tuple[str, set[str]] | None:
    """Return why a model is another run there, and which of our checkpoints are no part of theirs."""
    here, there = stored_run(ours, model), stored_run(theirs, model)
    if len({point.name for point in (*here, *there)}) < 2:
        return None  # there is no curve, and one checkpoint's jobs are compared one by one
    if (found := parting(here, there, is_named=False)) is None:
        return None
    if {*found.old} <= {*here}:
        return found.reason, {point.name for point in found.old}
    # File times split the checkpoints into an earlier and a later run, and `found.old` is the earlier one.
    # Here some of it is theirs, so find ours by looking for the checkpoints that they do not have.
    offered = {point.name: point.job for point in there}
    only_ours = {
        one.name for one in here if not (one.name in offered and offered[one.name].has_content_of(one.job))
    }
    return (found.reason, only_ours) if only_ours else None


def _labels(
    ours: Store, theirs: Labels, taken: Sequence[JobKey], dropped: Sequence[JobKey], chooser: Chooser
) -> Labels:
    here = {str(job.key.checkpoint) for job in ours.jobs_of(theirs.model)}
    here -= {str(key.checkpoint) for key in dropped if key.model == theirs.model}
    arriving = {str(key.checkpoint) for key in taken if key.model == theirs.model}
    return merged_labels(labels_of(ours, theirs.model), theirs, here, arriving, chooser)


def _project(ours: Store, theirs: Store, chooser: Chooser) -> ProjectSettings:
    here, there = read_project_settings(ours), read_project_settings(theirs)
    views, pages = dict(here.views), dict(here.pages)
    for kind, files, arriving in (("view", views, there.views), ("page", pages, there.pages)):
        for name, text in arriving.items():
            if files.get(name, text) == text or chooser.takes_theirs(f"the {kind} {name}: its text differs"):
                files[name] = text
    return ProjectSettings(here.title or there.title, views, pages)


def _refusal(conflicts: Sequence[str]) -> str:
    lines = some_lines(conflicts, _MOST_CONFLICTS_NAMED)
    joining = " If a model is one run after all, name it with --same-run." if _TWO_RUNS in lines else ""
    return (
        f"Nothing was merged, because the two warehouses disagree:{lines}\n"
        f"Pass --prefer ours or --prefer theirs, or bring in only some models with --model.{joining}"
    )


def _store(ours: Store, theirs: Store, plan: _Plan) -> list[JobKey]:
    """Store each job whole, and return those of ours that made way."""
    copied: set[str] = set()
    removed = dict.fromkeys(plan.dropped)
    ours.withdraw(plan.dropped)
    for (job, contents), rivals in plan.arrivals:
        if contents:
            write_data(ours, contents)
        else:
            for file in (file for file in job.files if file.name not in copied):
                _copy(theirs, ours, file)
                copied.add(file.name)
        # Skip a rival that an earlier arrival has replaced: the job under that key is theirs by now.
        ours.withdraw(key for key in rivals if key != job.key and key not in removed)
        ours.save(job)
        removed |= dict.fromkeys(rivals)
    return list(removed)


def _copy(theirs: Store, ours: Store, file: DataFile) -> None:
    # Names are random, so a file that is here already is from an earlier merge or copy.
    if Inspector(ours.data_folder, verify=True).file_problem(file) is None:
        return
    try:
        source = (theirs.data_folder / file.name).open("rb")
    except FileNotFoundError as error:
        raise EigenhouseError(f"{theirs.path} changed during the merge. Repeat it for the rest.") from error
    with source, replacing(ours.data_folder / file.name) as temporary, temporary.open("xb") as target:
        shutil.copyfileobj(source, target)
        target.flush()
        os.fsync(target.fileno())
