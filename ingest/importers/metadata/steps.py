"""Which of a log's counts is the one in its checkpoints' names."""

from collections.abc import Callable, Sequence

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from eigenhouse.ingest.importers.metadata.keys import STEP_NAMES
from eigenhouse.ingest.sources.checkpoint_names import unit_of_name
from eigenhouse.ingest.tabular.cells import Cells, cast_or_none, plain_name
from eigenhouse.warehouse.basics.errors import EigenhouseError
from eigenhouse.warehouse.writing import Store, labels_of

_OTHER_COUNTS = ("epoch", "tokens", "tokens_seen", "total_tokens", "consumed_tokens", "num_input_tokens_seen")
_MOST_MODELS = 20  # whose checkpoints are looked at

SavedSteps = list[tuple[int, str | None]]  # each checkpoint's step, and what its name says that it counts


def saved_steps(store: Store, models: Sequence[str]) -> SavedSteps:
    """Return the checkpoints that are joined by step. Those named by epoch are joined by the log's epochs."""
    named = [item for model in models[:_MOST_MODELS] for item in labels_of(store, model).step_of.items()]
    return [(step, unit) for name, step in named if (unit := unit_of_name(name)) != "epochs"]


def choose_step(default: Cells, columns: list[Cells], saved: Callable[[], SavedSteps]) -> Cells:
    """Return the column to join on. `default` is the best by name alone."""
    others = [c for c in columns if c is not default and plain_name(c.name) in (*STEP_NAMES, *_OTHER_COUNTS)]
    counts = {c: n for c in (default, *others) if others and (n := _counts(c)) is not None}
    # A number that never changes is a setting.
    counts = {c: n for c, n in counts.items() if c is default or np.nanmin(n) < np.nanmax(n)}
    if default not in counts:
        return default
    if epochs := next((c for c in counts if plain_name(c.name) == "epoch"), None):
        # A count that falls whenever a new epoch begins is a place within the epoch, and not in the run.
        turns = np.diff(counts[epochs]) > 0
        counts = {c: n for c, n in counts.items() if not (turns.any() and (np.diff(n)[turns] < 0).all())}
    # Counts that end within one of each other are the same count.
    ends = {c: int(np.nanmax(n)) for c, n in counts.items()}
    rivals = [c for n, c in enumerate(ends) if all(abs(ends[c] - ends[b]) > 1 for b in list(ends)[:n])]
    of_steps = [c for c in rivals if plain_name(c.name) in STEP_NAMES]
    if rivals[1:] and (checkpoints := saved()):
        steps, are_steps = sorted(dict(checkpoints)), any(unit == "steps" for _, unit in checkpoints)
        # A log ends near the run's last checkpoint: less than the widest gap between two away from it.
        gap = max(np.diff([0, *steps]))
        near = [c for c in rivals if abs(ends[c] + 0.5 - steps[-1]) < gap]
        # Epochs or tokens must also reach that checkpoint, whose name may round them.
        near = [c for c in near if c in of_steps or (not are_steps and ends[c] + 1 >= 0.9 * steps[-1])]
        if len(near) == 1:
            return near[0]
        if reaching := [c for c in near if ends[c] + 1 >= steps[-1]]:
            return min(reaching, key=lambda c: (c not in of_steps, ends[c]))
    overall = [c for c in of_steps if "global" in c.name.lower() or "optimizer" in c.name.lower()]
    if overall or not of_steps[1:]:
        return (overall or of_steps or rivals)[0]
    a, b = of_steps[:2]
    raise EigenhouseError(
        f"{a.path} counts steps in two ways: {a.name!r} runs to {ends[a]} and {b.name!r} to {ends[b]}. Pass "
        "--step-column with the one that the checkpoints' names count."
    )


def _counts(cells: Cells) -> NDArray[np.float64] | None:
    """Return a column of whole numbers, with NaN where it has none."""
    numbers = cast_or_none(cells.present, pa.float64())
    if numbers is None or numbers.null_count == len(numbers):
        return None
    counts: NDArray[np.float64] = numbers.to_numpy()
    given = counts[~np.isnan(counts)]
    return counts if len(given) and np.isfinite(given).all() and (given == np.floor(given)).all() else None
