"""From a file's columns to a declared table with its keys first."""

import re
import unicodedata
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc

from eigenhouse.ingest.basics.progress import log
from eigenhouse.ingest.importers.metadata.events import is_event_file
from eigenhouse.ingest.importers.metadata.files import SPLITS
from eigenhouse.ingest.importers.metadata.formats import RawTable
from eigenhouse.ingest.importers.metadata.inference import clean_text, decimal_mark, infer, unwrapped
from eigenhouse.ingest.importers.metadata.keys import find_keys
from eigenhouse.ingest.importers.metadata.reshape import reshape
from eigenhouse.ingest.importers.metadata.steps import SavedSteps, choose_step
from eigenhouse.ingest.tabular.cells import Cells, plain_name, whole_numbers
from eigenhouse.ingest.tabular.text import NoRowsError
from eigenhouse.warehouse.basics.errors import EigenhouseError
from eigenhouse.warehouse.querying.metadata_views import ABANDONED, is_measured
from eigenhouse.warehouse.tables.schema import Column, Table

KEYS = ("model", "checkpoint", "step", "phase")
_MAX_STEP = 2**53
SQL_TYPES = {
    pa.bool_(): "boolean",
    pa.int64(): "bigint",
    pa.float64(): "double",
    pa.string(): "varchar",
    pa.date32(): "date",
    pa.timestamp("us"): "timestamp",
}


def build_table(
    raw: RawTable,
    name: str,
    *,
    model: str | None,
    key_columns: Mapping[str, str | None],
    decimal: str | None,
    phase: str | None = None,
    saved: Callable[[Sequence[str]], SavedSteps] = lambda models: [],
) -> tuple[Table, pa.Table]:
    """Return a metadata table's declaration and rows. `saved` gives the steps of models' checkpoints."""
    columns = reshape(raw.columns if raw.typed else [*map(unwrapped, raw.columns)])
    path, n_rows = columns[0].path, len(columns[0].values)
    if not n_rows:
        raise NoRowsError(f"{path} has no values. Export it again.")
    # W&B's `_step`, or `Step` in its charts, counts calls to `log`.
    calls = ("_step", "Step") if any(" - " in cells.name for cells in raw.columns) else ("_step",)
    keys = find_keys(columns, key_columns, calls)
    if "step" in keys and key_columns.get("step") is None and keys["step"].name not in calls:
        named = pc.unique(keys["model"].text.drop_null()).to_pylist() if "model" in keys else []
        rivals = [cells for cells in columns if cells.name not in calls]
        keys["step"] = choose_step(keys["step"], rivals, lambda: saved([model] if model else named))
    measured = [cells for cells in columns if cells is keys.get("step") or cells not in keys.values()]
    decimal = raw.decimal or decimal or (decimal_mark(measured, raw.separator) if raw.separator else ".")
    found: dict[str, tuple[str, pa.ChunkedArray]] = {}
    if model is not None:
        _refuse_several_models(keys.pop("model", None))
        found["model"] = "Name of the model.", pa.chunked_array([pa.repeat(model, n_rows)])
    if phase is not None and "phase" in keys:
        raise EigenhouseError(f"{path} has phases in its column {keys['phase'].name!r}. Leave out --phase.")
    for key, cells in keys.items():
        if cells.name.lower() != key:
            log.info("The %s is read from the column %r.", key, cells.name)
        values = whole_numbers(cells, decimal, _MAX_STEP) if key == "step" else clean_text(cells)
        found[key] = f"The {key}, from the column {cells.name!r}.", values
    if phase is not None:
        found["phase"] = "Phase of training.", pa.chunked_array([pa.repeat(phase, n_rows)])
    taken = set(KEYS) if is_event_file(path) else {*KEYS, ABANDONED}
    for number, cells in enumerate(columns, 1):
        if cells not in keys.values():
            values = cells.values if raw.typed else infer(cells, decimal)
            found[_free_name(cells.name, number, taken)] = f"The file's column {cells.name!r}.", values
    for loss, norm in (("loss", "grad_norm"), ("train/loss", "train/grad_norm")):
        if loss in found and norm in found:
            found[loss] = found[loss][0], _with_hidden_nan(found[loss][1], found[norm][1], path)
    # The views tell training from evaluation by `split`, which a file may call `stage` or `type`.
    of_splits = [column for column, (_, values) in found.items() if _holds_splits(values)]
    is_known = "split" in taken or not all(is_measured(Column(one, "varchar", "")) for one in of_splits)
    if of_splits and "step" in found and not is_known:
        log.info("The split is read from the column %r.", of_splits[0])
        found["split"] = f"The split, from the column {of_splits[0]!r}.", found[of_splits[0]][1]
    declared = tuple(Column(name, SQL_TYPES[values.type], text) for name, (text, values) in found.items())
    rows = pa.table({name: values for name, (_, values) in found.items()})
    return Table(name, f"Metadata from {path.name!a}.", (), declared), rows


def _holds_splits(values: pa.ChunkedArray) -> bool:
    words = values.drop_null().unique() if values.type == pa.string() else ()
    return len(words) > 1 and all(word.as_py().lower() in SPLITS for word in words)


def _with_hidden_nan(loss: pa.ChunkedArray, norm: pa.ChunkedArray, path: Path) -> pa.ChunkedArray:
    """The Trainer leaves NaN out of its mean loss, and so logs 0 once a run has diverged."""
    if loss.type != pa.float64() or norm.type != pa.float64():
        return loss
    is_hidden = pc.and_(pc.equal(loss, 0.0), pc.is_nan(norm)).fill_null(False)
    if not pc.any(is_hidden).as_py():
        return loss
    log.warning("%s has a loss of 0 where the gradient's norm is NaN. That loss is stored as NaN.", path.name)
    return pc.if_else(is_hidden, float("nan"), loss)


def _refuse_several_models(cells: Cells | None) -> None:
    # A column that is only called `name` may name anything, so it is kept as an ordinary one.
    if cells is None or plain_name(cells.name) == "name":
        return
    names = pc.unique(cells.text.drop_null()).to_pylist()
    if len(names) > 1:
        raise EigenhouseError(
            f"{cells.path} names {len(names)} models in its column {cells.name!r}, such as {names[0]!r} and "
            f"{names[1]!r}. Leave out --model, which would merge them."
        )


def _free_name(name: str, number: int, taken: set[str]) -> str:
    """Return a name that no other column has. SQL ignores case."""
    stem = unicodedata.normalize("NFC", re.sub(r"[\s\x00-\x1f]+", " ", name)).strip() or f"column_{number}"
    free, suffix = stem, 1
    while free.lower() in taken:
        suffix += 1
        free = f"{stem}_{suffix}"
    if free != stem:
        log.info("The column %r is stored as %r, because its name is taken.", name, free)
    taken.add(free.lower())
    return free
