"""What a runner tells those who watch a pass. Nothing that they are shown may be changed in place."""

from __future__ import annotations

from contextlib import AbstractContextManager, nullcontext
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from eigenhouse.ingest.models.running.batches import Batch
    from eigenhouse.ingest.models.running.tap import Attention


class Watcher:
    """The part of an observer that the runner calls. The model runs only as far as its watchers need."""

    def watching(self) -> AbstractContextManager[Any]:
        """Return a context that spans the whole pass, for hooks of your own."""
        return nullcontext()

    def attention(self, layer: int, seen: Attention, batch: Batch) -> None:
        """See one of the chosen layers attend to one batch."""
