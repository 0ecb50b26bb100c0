"""`run`: bringing a warehouse up to date with a project file."""

import functools
import os
from collections.abc import Sequence
from pathlib import Path

from eigenhouse.ingest.basics.outcome import Outcome
from eigenhouse.ingest.basics.progress import log
from eigenhouse.ingest.commands.chosen_heads import with_heads_listed
from eigenhouse.ingest.commands.diff import entry_request
from eigenhouse.ingest.commands.model import model_unit
from eigenhouse.ingest.commands.project.ownership import Owner
from eigenhouse.ingest.commands.project.project import DEFAULT_FILE, Entry, read_project
from eigenhouse.ingest.commands.sweep.planning import sweep_request
from eigenhouse.ingest.commands.sweep.revisions import Revisions
from eigenhouse.ingest.commands.sweep.runs import local_run
from eigenhouse.ingest.engine import noting_failure, run_together
from eigenhouse.ingest.engine.unit import Request
from eigenhouse.ingest.importers.captures import captures_request
from eigenhouse.ingest.importers.metadata import ingest_metadata
from eigenhouse.ingest.importers.results import results_request
from eigenhouse.ingest.sources.hub import locate_on_hub
from eigenhouse.ingest.sources.locate import locate
from eigenhouse.warehouse.basics.errors import EigenhouseError, suggest
from eigenhouse.warehouse.basics.selection import listed
from eigenhouse.warehouse.basics.watching import Settled
from eigenhouse.warehouse.querying.project_files import refuse_to_drop_files, save_project_settings
from eigenhouse.warehouse.writing import Location, Store


def run_project(
    file: str | os.PathLike[str] = DEFAULT_FILE,
    *,
    warehouse: Location = None,
    models: str | Sequence[str] | None = None,
    scheduler: str | None = None,
    force: bool = False,
    _settled: Settled | None = None,
) -> Outcome:
    """Compute whatever the project file lists and the warehouse lacks. Nothing is ever removed.

    A mistake in the file raises EigenhouseError before any work. A source that fails is listed in the
    outcome's `failed`, and the others go on. `models` limits the run to the entries of those names.
    """
    project, store = read_project(file), Store(warehouse)
    is_watched = _settled is not None
    if not force:
        refuse_to_drop_files(store, project.file, project.title, project.sql_folder, project.pages_folder)
    owner = Owner(store, project.file, project.entries)
    # Models go first, so that imported results are held to what was measured.
    entries = sorted(_chosen(project.entries, models), key=lambda entry: not entry.passes)
    build = functools.partial(_request, owner, entries=entries, force=force, settled=_settled)
    builders = [(entry.name, functools.partial(build, entry)) for entry in entries]
    outcome, refused = run_together(builders, scheduler)
    # These model names belong to other runs in the warehouse. The project's logs for them are left out,
    # since they would be joined to the wrong checkpoints.
    taken = refused | owner.names_held_by_others(outcome)
    for paths, arguments in project.metadata:  # whatever `models` says, since the views may need any of them
        with noting_failure(outcome, arguments.get("table", paths[0].name)):
            read_in = ingest_metadata(
                paths,
                warehouse=store.path,
                force=force,
                _leave_out=taken,
                _is_watched=is_watched,
                **arguments,
            )
            if not is_watched:  # a watched log would be summed up again and again
                log.info("%s", read_in.summary)
            outcome.extend(read_in)
    if outcome.stored or outcome.skipped or not outcome.failed:
        with noting_failure(outcome, "The project's views and pages"):
            save_project_settings(
                store,
                title=project.title,
                sql_folder=project.sql_folder,
                report_folder=project.pages_folder,
                file=project.file,
            )
    return outcome


def _chosen(entries: list[Entry], models: str | Sequence[str] | None) -> list[Entry]:
    if models is None:
        return entries
    wanted, known = listed(models), [entry.name for entry in entries]
    for name in wanted:
        if name not in known:
            raise EigenhouseError(f"The project has no model {name!r}. {suggest(name, known)}")
    return [entry for entry in entries if entry.name in wanted]


def _request(
    owner: Owner, entry: Entry, entries: list[Entry], force: bool, settled: Settled | None
) -> Request:
    store, given, at = owner.store, entry.arguments, entry.source
    # A Hub id must not be tried as a path again, this time against the current folder.
    if entry.kind == "sweeps":
        series = local_run(at, entry.called) if isinstance(at, Path) else Revisions(at)
        request = sweep_request(
            store,
            series,
            entry.passes,
            phases=entry.phases,
            force=force,
            settled=settled,
            **given,
        )
    elif entry.kind == "models":
        revision = given.get("revision")
        choice = entry.passes[0].weights
        source = locate(at, revision, choice) if isinstance(at, Path) else locate_on_hub(at, revision, choice)
        names = given.get("model"), given.get("checkpoint", revision or "main")
        passes = with_heads_listed(entry.passes, store, source.name, given.get("model"))
        unit = model_unit(source, passes, *names, given.get("phase"), given.get("step"))
        request = Request(
            store, str(unit.model), [unit], force, place_is_given=True, is_named="model" in given
        )
    elif entry.kind == "diffs":
        request = entry_request(store, {"source": at, **given}, force)
    else:
        build = captures_request if entry.kind == "captures" else results_request
        request = build(at, warehouse=store.path, force=force, **given)
    owner.claim(request)
    request.group, request.note, request.phases = entry.group, entry.note, request.phases or entry.phases
    # Phases given checkpoint by checkpoint are in the order of the file, whichever finishes first.
    in_file = [
        one.arguments["phase"] for one in entries if one.name == entry.name and "phase" in one.arguments
    ]
    request.last_phases = [] if entry.phases else in_file
    return request
