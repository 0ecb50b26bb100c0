"""`run`: bringing a warehouse up to date with a project file."""

import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from eigenhouse import ingest
from eigenhouse.ingest.commands.project.batches import Planner
from eigenhouse.ingest.commands.project.project import DEFAULT_FILE, Entry, read_project
from eigenhouse.ingest.engine.execution import carry_out
from eigenhouse.ingest.engine.work import Batch
from eigenhouse.ingest.importers.captures import DEFAULT_PROBE
from eigenhouse.ingest.outcome import Outcome
from eigenhouse.ingest.progress import log
from eigenhouse.warehouse.errors import EigenhouseError, suggest
from eigenhouse.warehouse.labels import editing_labels
from eigenhouse.warehouse.project_files import save_project_settings
from eigenhouse.warehouse.store import Location, Store


def run_project(
    file: str | os.PathLike[str] = DEFAULT_FILE,
    *,
    warehouse: Location = None,
    models: str | Sequence[str] | None = None,
    scheduler: str | None = None,
    force: bool = False,
) -> Outcome:
    """Compute whatever the project file lists and the warehouse lacks. Nothing is ever removed.

    A mistake in the file raises EigenhouseError before any work. A source that fails is listed in the
    outcome's `failed`, and the others go on. `models` limits the run to the entries of those names.
    """
    project, store = read_project(file), Store(warehouse)
    entries = _chosen(project.entries, models)
    outcome = Outcome()
    outcomes = _measure(store, [entry for entry in entries if entry.passes], scheduler, force, outcome)
    for entry in entries:
        if not entry.passes:
            with _noting_failure(outcome, entry.name):
                _refuse_rival_captures(entry, project.entries)
                read = ingest.ingest_captures if entry.kind == "captures" else ingest.ingest_results
                outcomes[entry] = read(entry.source, warehouse=store.path, force=force, **entry.arguments)
    for entry, its_outcome in outcomes.items():
        _label(store, entry, its_outcome, project.entries)
        outcome.extend(its_outcome)
    for path, arguments in project.metadata:  # whatever `models` says, since the views may need any of them
        with _noting_failure(outcome, arguments.get("table", path.name)):
            read_in = ingest.ingest_metadata(path, warehouse=store.path, force=force, **arguments)
            log.info("%s: %d of %d rows match a checkpoint", read_in.table, read_in.n_matched, read_in.n_rows)
            outcome.extend(read_in)
    if outcome.stored or outcome.skipped or not outcome.failed:
        with _noting_failure(outcome, "The project's views and pages"):
            save_project_settings(
                store, title=project.title, sql_folder=project.sql_folder, report_folder=project.pages_folder
            )
    return outcome


def _chosen(entries: list[Entry], models: str | Sequence[str] | None) -> list[Entry]:
    if models is None:
        return entries
    wanted, known = [models] if isinstance(models, str) else list(models), [entry.name for entry in entries]
    for name in wanted:
        if name not in known:
            raise EigenhouseError(f"The project has no model {name!r}. {suggest(name, known)}")
    return [entry for entry in entries if entry.name in wanted]


def _measure(
    store: Store, entries: list[Entry], scheduler: str | None, force: bool, outcome: Outcome
) -> dict[Entry, Outcome]:
    planner = Planner(store, force)
    batches: dict[Entry, Batch] = {}
    for entry in entries:
        with _noting_failure(outcome, entry.name):
            batches[entry] = planner.plan(entry)
    planner.warn_of_strays()
    ledgers = carry_out(store, list(batches.values()), scheduler)
    return {entry: ledger.outcome for entry, ledger in zip(batches, ledgers, strict=True)}


def _refuse_rival_captures(entry: Entry, entries: list[Entry]) -> None:
    """Entries that fill one probe differently would replace each other's rows on every run."""

    def place(one: Entry) -> tuple[str, str, str, str]:
        checkpoint = one.arguments.get("checkpoint", one.arguments.get("revision", "main"))
        return one.kind, one.name, checkpoint, one.arguments.get("probe", DEFAULT_PROBE)

    if entry.kind != "captures":
        return
    _, model, checkpoint, probe = own = place(entry)
    first = next(other for other in entries if place(other) == own)
    if (first.source, first.arguments) != (entry.source, entry.arguments):
        raise EigenhouseError(
            f"An earlier entry, for {first.source}, fills the probe {probe} of {model} at {checkpoint}. "
            "Give this one another `model`, `checkpoint` or `probe` in the project file."
        )


def _label(store: Store, entry: Entry, outcome: Outcome, entries: list[Entry]) -> None:
    # Phases given checkpoint by checkpoint are in the order of the file, whichever finished first.
    listed = [e.arguments["phase"] for e in entries if e.name == entry.name and "phase" in e.arguments]
    for model in {key.model for key in (*outcome.stored, *outcome.skipped) if key.model is not None}:
        with editing_labels(store, model) as labels:
            labels.family = entry.family
            labels.note = labels.note if entry.note is None else entry.note or None
            in_file_order = [phase for phase in labels.phases if phase not in listed] + listed
            labels.order_phases(entry.phases or in_file_order)


@contextmanager
def _noting_failure(outcome: Outcome, name: str) -> Iterator[None]:
    try:
        yield
    except EigenhouseError as error:
        log.warning("Skipped %s: %s", name, error)
        before = outcome.failed.get(name)
        outcome.failed[name] = str(error) if before is None else f"{before} Also: {error}"
