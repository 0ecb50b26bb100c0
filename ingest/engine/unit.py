"""What the engine is given: a request, made of units."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from eigenhouse.ingest.engine.failures import Failure
from eigenhouse.warehouse.basics.errors import EigenhouseError
from eigenhouse.warehouse.storage.jobs import Job, JobKey, Memo, fingerprint
from eigenhouse.warehouse.writing import Guard as Guard
from eigenhouse.warehouse.writing import Manifest, Provenance, Store


@dataclass(eq=False, kw_only=True)
class Unit:
    """One piece of work: the jobs that one input gives for one checkpoint. It pickles."""

    model: str | None
    checkpoint: str | None
    origin: str
    wanted: Mapping[JobKey, Mapping[str, Any]]  # each job's settings
    revision: str | None = None
    guard: Guard | None = None
    phase: str | None = None
    step: int | None = None
    problem: Failure | None = None  # what showed it to be broken before anything ran
    memo: Memo = field(default_factory=Memo)  # what all of its jobs note
    todo: list[JobKey] = field(default_factory=list)  # planning fills this in

    def compute(self, ahead: Callable[[], None]) -> Iterator[Job]:
        """Yield the jobs of `todo`, never touching the warehouse.

        `ahead` starts to download the next unit's files. Call it once this unit's own have arrived.
        """
        raise NotImplementedError

    def read_digest(self) -> str:
        """Return a token of the input's content. It may read, but not download."""
        raise NotImplementedError

    def stamp(self) -> str | None:
        """Return a cheap token that changes whenever the input does, or None if the unit has no such token.

        While the stamp is unchanged, planning reuses the stored digest and does not hash the input again.
        """
        return None

    def fingerprint(self, key: JobKey) -> str:
        """Return a hash of all that a job's rows depend on."""
        return fingerprint(self.digest, self.wanted[key])

    def is_met_by(self, stored: Manifest) -> bool:
        """Return whether a stored job holds what computing it again would give."""
        return stored.fingerprint == self.fingerprint(stored.key)

    def provenance(self, key: JobKey, folder: str | None) -> Provenance:
        """Return what is known of a job before it is computed."""
        return Provenance(
            key,
            self.origin,
            self.wanted.get(key, {}),
            self.memo,
            digest=lambda: self.digest,
            weights_hash=lambda: None,
            folder=folder,
            phase=self.phase,
            step=self.step,
        )

    @property
    def digest(self) -> str:
        if self.memo.get("digest") is None:
            self.memo["digest"] = self.read_digest()
        return str(self.memo["digest"])

    @property
    def is_done(self) -> bool:
        return self.problem is None and not self.todo

    def job(self, key: JobKey, rows: Any, memo: Memo | None = None, **parts: Any) -> Job:
        """Return the job for `key`, with the unit's provenance. `parts` are further fields of `Job`."""
        if self.stamp() != self.memo.get("stamp"):
            raise changed_while_read(self.origin)
        parts |= {"settings": self.wanted[key], "memo": {**self.memo, **(memo or {})}}
        return Job(key, self.fingerprint(key), self.origin, rows, self.revision, **parts)

    def __str__(self) -> str:
        return f"{self.model} at {self.checkpoint}"


def changed_while_read(origin: str) -> EigenhouseError:
    return EigenhouseError(f"{origin} changed while it was being read. Ingest it once it is written.")


@dataclass(eq=False)
class Request:
    """The units of one command, or of one entry of a project, and the labels of their models."""

    store: Store
    name: str
    units: Sequence[Unit]
    force: bool = False
    is_run: bool = False  # checkpoints in training order, of which a broken one is recorded and skipped
    place_is_given: bool = False  # the user gave the phase and step, which were not read from a name
    is_named: bool = True  # the user chose the model's name, knowing what is stored under it
    is_recorded: bool = False  # its one checkpoint is the latest of a run that is being trained
    begins_run: bool = False  # and that run is about to start from step 0
    rehearse: bool = False  # compute it all before storing any, so that one bad file stores nothing
    origin: str | None = None  # the folder or repo that holds its units
    passed_over: Sequence[Unit] | None = None  # of a folder: the checkpoints that were seen and not chosen
    seeks_incidents: bool = True  # look for incidents in what it stores, and print them
    newest: Unit | None = None  # the last checkpoint of a watched run, which may be only half saved
    project: str | None = None  # a hash of the path of the project file that asks for it
    restarted: bool = False  # it is stored beside another run's checkpoints, because the user insists
    phases: Sequence[str] = ()  # these come first, in this order,
    last_phases: Sequence[str] = ()  # and these last
    other_steps: Mapping[str, int] = field(default_factory=dict)  # of checkpoints seen and not taken
    vanished: Sequence[str] = ()  # checkpoints that once failed and are no longer in the source
    group: str | None = None  # stored as `checkpoints.family`. None leaves this and the note as they are
    note: str | None = None  # empty to clear it
