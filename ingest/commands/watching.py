"""`ingest sweep --watch` and `run --watch`: the same ingest again, whenever a trainer has written more."""

import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path
from time import monotonic
from typing import Any

from eigenhouse.ingest.analyzers.options import HEALTH
from eigenhouse.ingest.basics.outcome import Outcome
from eigenhouse.ingest.basics.progress import log
from eigenhouse.ingest.commands.project import run_project
from eigenhouse.ingest.commands.project.project import read_project
from eigenhouse.ingest.commands.sweep import sweep_builders
from eigenhouse.ingest.engine import run_together
from eigenhouse.warehouse.basics.errors import EigenhouseError
from eigenhouse.warehouse.basics.watching import Settled, watch
from eigenhouse.warehouse.upkeep.maintenance import vacuum
from eigenhouse.warehouse.writing import Location, Store

Show = Callable[[Outcome], None]
_SECONDS_BETWEEN_VACUUMS = 3600.0


def watch_sweep(
    sources: Sequence[str], show: Show, warehouse: Location, options: dict[str, Any], **choices: Any
) -> None:
    """Sweep folders, which need not exist yet, until Ctrl-C. A mistake in the options is raised at once."""
    folders = [Path(os.path.abspath(os.path.expanduser(source))) for source in sources]
    scheduler, force = choices.pop("scheduler"), choices.pop("force")
    options = options | {"analyzers": options.get("analyzers") or [HEALTH]}
    builders = partial(sweep_builders, sources, warehouse, options, **choices)

    def sweep(settled: Settled, force: bool) -> Outcome:
        return run_together(builders(settled=settled, force=force), scheduler)[0]

    builders(settled=Settled({}, {}))  # only to raise a mistake in the options before watching begins
    _follow(Store(warehouse), lambda: folders, sweep, show, force)


def watch_project(file: Path, show: Show, *, warehouse: Location, force: bool, **given: Any) -> None:
    """Run a project until Ctrl-C. Its file is read again each time, and must be sound at the start."""
    file = read_project(file).file

    def places() -> Iterator[Path]:
        yield file
        with suppress(EigenhouseError):  # the run says what is wrong
            project = read_project(file)
            # A folder that does not exist yet may look like a Hub id.
            yield from (file.parent / entry.source for entry in project.entries)
            yield from (path for paths, _ in project.metadata for path in paths)
            yield from filter(None, (project.sql_folder, project.pages_folder))

    def run(settled: Settled, force: bool) -> Outcome:
        return run_project(file, warehouse=warehouse, force=force, _settled=settled, **given)

    _follow(Store(warehouse), places, run, show, force)


def _follow(
    store: Store,
    places: Callable[[], Iterable[Path]],
    ingest: Callable[[Settled, bool], Outcome],
    show: Show,
    force: bool,
) -> None:
    vacuumed_at = monotonic()

    def work(settled: Settled) -> None:
        nonlocal force, vacuumed_at
        is_forced, force = force, False  # or else everything would be computed again each time
        show(outcome := ingest(settled, is_forced))
        for name, reason in outcome.failed.items():
            log.warning("Skipped %s: %s", name, reason)
        # Each time that a growing log is stored again, its earlier file stays on disk until a vacuum.
        if outcome.stored and monotonic() > vacuumed_at + _SECONDS_BETWEEN_VACUUMS:
            vacuumed_at = monotonic()
            vacuum(warehouse=store.path)

    log.info("Watching for checkpoints and logs. Ctrl-C stops.")
    watch(places, work, outside=store.path)
