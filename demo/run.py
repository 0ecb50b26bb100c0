"""Running the demo's project file. Like any project, it takes up again where it stopped."""

import tomllib
from collections import Counter
from pathlib import Path
from typing import Any

from eigenhouse.demo.toys import FOLDER_PREFIX, GROKKING, LANGUAGE_MODEL, STUDY, demo_folder, train_toys
from eigenhouse.ingest import Outcome, run_project
from eigenhouse.ingest.basics.progress import log
from eigenhouse.ingest.sources.hub import locate_in_cache, resolve
from eigenhouse.ingest.sources.hub_access import HubUnreachable
from eigenhouse.warehouse.basics.errors import EigenhouseError
from eigenhouse.warehouse.basics.files import replacing
from eigenhouse.warehouse.storage.jobs import METADATA_PREFIX
from eigenhouse.warehouse.storage.manifest import Manifest
from eigenhouse.warehouse.storage.project_settings import ProjectSettings, read_project_settings
from eigenhouse.warehouse.storage.store import Location, Store

PROJECT_FILE = Path(__file__).with_name("eigenhouse.toml")
_TOYS = [GROKKING, LANGUAGE_MODEL, *STUDY]
_TRY_AGAIN = "Run `eigenhouse demo` again later to add"


def run_demo(*, warehouse: Location = None, if_empty: bool = False) -> Outcome:
    """Fill a warehouse with the demo. Hub models that cannot be had are left out, with a warning.

    With `if_empty`, do nothing unless the warehouse is empty, or holds only a demo that is unfinished.
    """
    return run_in(demo_folder(), Store(warehouse), if_empty=if_empty)


def run_in(folder: Path, store: Store, *, if_empty: bool = False, brief: bool = False) -> Outcome:
    """Run the demo from `folder`. `brief` cuts the training short, and keeps the names of everything."""
    text = PROJECT_FILE.read_text(encoding="utf-8")
    project = tomllib.loads(text)
    wanted = _jobs_by_hub_id(project["families"]["pretrained"])
    hub_ids = {hub_id.rpartition("/")[2]: hub_id for hub_id in wanted}
    jobs, owed = store.listing().manifests, [*_TOYS, *hub_ids]
    foreign = [job for job in jobs if not _is_from_demo(job, folder, hub_ids)]
    # A project stores its title last, so after that only some of the Hub models can be unfinished.
    if if_empty and jobs and read_project_settings(store).title is not None:
        n_jobs = Counter(job.key.model for job in jobs)
        owed = [name for name, hub_id in hub_ids.items() if n_jobs[name] < wanted[hub_id]]
    if if_empty and (not owed or foreign or _has_own_project(store, project)):
        return Outcome()
    _refuse_to_replace(store, foreign, project)
    missing = _out_of_reach({name: hub_ids[name] for name in owed if name in hub_ids}, folder)
    if missing == owed:
        return Outcome()
    train_toys(folder, brief)
    with replacing(folder / "eigenhouse.toml") as temporary:
        temporary.write_text(text, encoding="utf-8")
    log.info("Running %s", folder / "eigenhouse.toml")
    outcome = run_project(folder, warehouse=store.path, models=[name for name in owed if name not in missing])
    for name in [name for name in hub_ids if name in outcome.failed]:
        log.warning("Going on without %s. %s it. %s", name, _TRY_AGAIN, outcome.failed.pop(name))
    return outcome


def _jobs_by_hub_id(group: dict[str, Any]) -> Counter[str]:
    """Return how many jobs each Hub model should have: its spectra, its other analyzers' and its diffs."""
    entries = [group | (entry if isinstance(entry, dict) else {"source": entry}) for entry in group["models"]]
    wanted: Counter[str] = Counter()
    for entry in entries:
        for name in entry["analyzers"]:
            wanted[entry["source"]] += 1 if name == "effective_dimensionality" else len(entry["probes"])
    return wanted + Counter(entry["source"] for entry in group["diffs"])


def _is_from_demo(job: Manifest, folder: Path, hub_ids: dict[str, str]) -> bool:
    """Return whether a job came from `folder`, another release's demo folder, or one of the Hub models."""
    run = Path(job.source).parent
    is_in_demo_folder = any(above.name.startswith(FOLDER_PREFIX) for above in run.parents[:2])
    is_cached_toy = is_in_demo_folder and run.name in (*_TOYS, "study")
    return is_cached_toy or run.is_relative_to(folder) or job.source in hub_ids.values()


def _has_own_project(store: Store, project: dict[str, Any]) -> bool:
    return read_project_settings(store) not in (ProjectSettings(), ProjectSettings(project["title"]))


def _refuse_to_replace(store: Store, foreign: list[Manifest], project: dict[str, Any]) -> None:
    tables = [METADATA_PREFIX + entry["table"] for entry in project["metadata"]]
    taken = [str(job.key) for job in foreign if job.key.model in _TOYS or job.key.analyzer in tables]
    if _has_own_project(store, project):
        taken.append("the title, views and pages of your project")
    if taken:
        raise EigenhouseError(
            f"In {store.path}, the demo would replace {taken[0]}. Give it another folder with --warehouse."
        )


def _out_of_reach(hub_ids: dict[str, str], folder: Path) -> list[str]:
    """Return the models that cannot be had, and say so before the minutes of training."""
    unreachable = False
    missing = []
    for name, hub_id in hub_ids.items():
        if (folder / hub_id).exists() or locate_in_cache(hub_id, None):
            continue
        try:
            if not unreachable:
                resolve(hub_id, None)
                continue
        except HubUnreachable:
            unreachable = True
        except EigenhouseError as error:
            log.warning("%s", error)
        missing.append(name)
    if missing:
        cause = "The Hugging Face Hub is out of reach" if unreachable else "The Hub refuses"
        log.warning("%s: going on without %s. %s them.", cause, ", ".join(missing), _TRY_AGAIN)
    return missing
