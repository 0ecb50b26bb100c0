"""What there is to measure and how, settled before any vector is read or downloaded."""

from dataclasses import asdict, dataclass
from pathlib import PurePosixPath
from typing import Any

from eigenhouse.ingest.basics.devices import check_device
from eigenhouse.ingest.importers.captures.layout import STATE_FILE, Head, Split, find_heads, read_state
from eigenhouse.ingest.importers.captures.selection import Filters, check_counts, choose_heads
from eigenhouse.ingest.importers.captures.sources import Source
from eigenhouse.warehouse.basics.errors import EigenhouseError, suggest
from eigenhouse.warehouse.storage.jobs import CheckpointFacts

_VERSION = 1
_BACKENDS = ("moments", "sklearn", "torch")


@dataclass(frozen=True)
class Method:
    """The flags that say how to fit."""

    backend: str
    device: str
    components: int | None
    max_samples: int | None
    seed: int
    workers: int
    skip_first: int

    def __post_init__(self) -> None:
        if self.backend not in _BACKENDS:
            raise EigenhouseError(
                f"--backend cannot be {self.backend!r}. {suggest(str(self.backend), _BACKENDS)}"
            )
        check_device(self.device)
        if self.backend != "torch" and self.device not in ("auto", "cpu"):
            raise EigenhouseError(
                f"The {self.backend} backend needs the CPU. For --device {self.device}, add --backend torch."
            )


@dataclass(frozen=True)
class Plan:
    """The chosen heads of one split, with their files, and how to fit them."""

    source: Source
    split: Split
    files: dict[Head, list[str]]
    facts: CheckpointFacts
    log_uniform: bool  # by the saver's own account
    method: Method

    def settings(self) -> dict[str, Any]:
        """Return what changes the rows, apart from the files."""
        counts = {name: count for name, count in asdict(self.facts).items() if count is not None}
        fitting = asdict(self.method)
        del fitting["workers"], fitting["device"]
        if not self.method.skip_first:
            del fitting["skip_first"]  # stored fingerprints lack it
        sampling = {"sampling": "log_uniform"} if self.log_uniform else {}
        return {"version": _VERSION, "split": str(self.split) or None, **counts, **fitting} | sampling


def make_plan(
    source: Source, wanted: str | None, filters: Filters, facts: CheckpointFacts, method: Method
) -> Plan:
    """Choose the heads of the wanted split. The counts in `facts` override the saver's."""
    split, files = find_heads(source.names, wanted, source.origin)
    log_uniform = False
    states = (str(folder / STATE_FILE) for folder in PurePosixPath(split.prefix, STATE_FILE).parents)
    if state := next((name for name in states if name in source.names), None):
        facts, log_uniform = read_state(source.fetch(state), split, facts)
    check_counts(list(files), facts)
    chosen = {head: files[head] for head in choose_heads(list(files), filters, facts)}
    return Plan(source, split, chosen, facts, log_uniform, method)
