"""Planned work: what a sweep or a project has left to do."""

from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from dataclasses import dataclass

from eigenhouse.ingest.engine.pipeline import Target, Task, plan
from eigenhouse.ingest.options import Options
from eigenhouse.ingest.probes.identity import ProbeIdentity, identify_probe
from eigenhouse.warehouse.jobs import Job
from eigenhouse.warehouse.store import Store


@dataclass(frozen=True, eq=False)
class Work:
    """One checkpoint, with a task for each probe."""

    target: Target
    tasks: tuple[Task, ...] = ()
    problem: str | None = None  # what showed it to be broken before anything ran
    keep_download: bool = False

    @property
    def is_done(self) -> bool:
        return self.problem is None and not any(task.steps for task in self.tasks)


@dataclass(frozen=True, eq=False)
class Batch:
    """The checkpoints of one source, in training order."""

    model: str
    works: Sequence[Work]
    phases: Sequence[str] = ()
    vanished: Sequence[str] = ()  # checkpoints that once failed and are no longer in the source
    family: str | None = None  # these two are labelled before the first result; None leaves them as they are
    note: str | None = None  # empty to clear it


class CheckpointFailure(Exception):
    """One checkpoint could not be measured. If `final`, neither can the others of its source."""

    def __init__(self, reason: str, final: bool = False) -> None:
        super().__init__(reason, final)
        self.reason, self.final = reason, final


# Yields each checkpoint with its jobs, in any order. Reading the jobs may raise CheckpointFailure.
Runner = Callable[[Iterator[Work]], Generator[tuple[Work, Iterable[Job]], None, None]]


def plan_tasks(
    store: Store,
    target: Target,
    passes: Sequence[Options],
    force: bool,
    probes: dict[int, ProbeIdentity] | None = None,
) -> tuple[Task, ...]:
    """Return a checkpoint's task under each set of options.

    Calls with the same `passes` may share `probes`, so that each is hashed, or asked of the Hub, once.
    """
    known = {} if probes is None else probes

    def identify(options: Options) -> ProbeIdentity:
        if (index := passes.index(options)) not in known:
            known[index] = identify_probe(options)
        return known[index]

    return tuple(plan(store, target, options, force=force, identify=identify) for options in passes)
