"""The checkpoints in one file that holds a whole run."""

from __future__ import annotations

import functools
from dataclasses import dataclass
from typing import TYPE_CHECKING

from eigenhouse.ingest.commands.sweep.folder import Folder
from eigenhouse.ingest.commands.sweep.found import Found
from eigenhouse.ingest.sources.base import Source
from eigenhouse.ingest.sources.checkpoint_names import without_weight_suffix
from eigenhouse.ingest.sources.files import TORCH_SUFFIXES
from eigenhouse.warehouse.basics.errors import EigenhouseError

if TYPE_CHECKING:
    from eigenhouse.ingest.models.weights.formats.run_file import RunFile


@dataclass(frozen=True)
class SavedRun(Folder):
    """A file that takes the place of a folder of checkpoints."""

    @property
    def name(self) -> str:
        return without_weight_suffix(super().name)

    def find(self) -> list[Found]:
        """Return a checkpoint for each state dict."""
        if not self.path.name.endswith(TORCH_SUFFIXES) or not self._file.checkpoints:
            raise EigenhouseError(
                f"{self.path} is one file, with no list of state dicts in it. Give its folder, or use "
                "`eigenhouse ingest model`."
            )
        return [Found(saved.name, None, saved.step, saved.key) for saved in self._file.checkpoints.values()]

    def sources(self, chosen: list[Found], choice: str | None) -> list[Source]:
        """Return a source for each checkpoint."""
        from eigenhouse.ingest.models.weights.formats.run_file import SavedState

        return [SavedState(self._file, one.name, f"{self.origin}:{one.entry}", choice) for one in chosen]

    def holds(self, source: str) -> bool:
        """Return whether a stored `checkpoints.source` lies in this file."""
        return source.startswith(f"{self.origin}:")

    @functools.cached_property
    def _file(self) -> RunFile:
        from eigenhouse.ingest.models.weights.formats.run_file import RunFile

        return RunFile(self.path)
