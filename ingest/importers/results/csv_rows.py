"""Reading and checking the rows of a `correlations.csv` or `qk.csv`."""

import sys
from pathlib import Path
from typing import NamedTuple

import pyarrow as pa
import pyarrow.compute as pc

from eigenhouse.ingest.tabular.cells import Cells, as_fractions, numerals, plain_name, whole_numbers
from eigenhouse.ingest.tabular.delimited import find_header, read_rows
from eigenhouse.ingest.tabular.text import as_text
from eigenhouse.warehouse.basics.errors import EigenhouseError
from eigenhouse.warehouse.tables.activations import HEAD_PCA, QK_PCA
from eigenhouse.warehouse.tables.schema import Column, Table

NAME_COLUMNS = ("model", "checkpoint", "probe")
DEPTH = "n_layers"
MAX_INDEX = 100_000
_MAX_SAMPLES = 2**53
_ROUNDING = 1e-5  # float32 arithmetic can leave a ratio or a correlation just out of range
_RANGES = {
    **dict.fromkeys(("correlation", "r_q", "r_k"), (-1, 1)),
    **dict.fromkeys(("p_value", "explained_variance", "explained_variance_ratio"), (0, 1)),
}
_KINDS = {"q": "q|query|queries", "k": "k|keys?"}


class Format(NamedTuple):
    """A result file's table, the measurements that it must have, and other names for its columns."""

    table: Table
    measured: tuple[str, ...]
    aliases: dict[str, str]

    @property
    def indices(self) -> list[str]:
        return [name for name in self.table.key if name not in NAME_COLUMNS]


_FORMATS = (
    Format(HEAD_PCA, ("correlation", "p_value", "explained_variance_ratio"), {"pc": "pca_dim"}),
    Format(
        QK_PCA,
        ("explained_variance", "r_q", "r_k"),
        {"query_head": "head", "pca_dim": "pc", "explained_variance_ratio": "explained_variance"},
    ),
)


class ResultRows(NamedTuple):
    """A file's checked rows, with those of `NAME_COLUMNS` and `DEPTH` that it has."""

    table: str
    rows: pa.Table


def read_results(content: bytes, path: Path, n_layers: int | None) -> ResultRows:
    """Return the rows of either format. Any further column that the table has is kept too."""
    text = as_text(content, path)
    columns = read_rows(text, path, find_header(text, path, lambda names: "layer" in names), pad=False)
    form, by_name = _recognise(columns, path)
    rows = pa.table({c.name: _values(by_name[c.name], c) for c in form.table.columns if c.name in by_name})
    if depths := by_name.get(DEPTH):
        rows = rows.append_column(DEPTH, whole_numbers(depths, _decimal_mark(depths), MAX_INDEX))
        too_deep = pc.greater_equal(rows["layer"], rows[DEPTH])
        depths.refuse(too_deep, "Layers count from 0, so it must be greater than the row's layer.")
        if n_layers is not None:
            depths.refuse(pc.not_equal(rows[DEPTH], n_layers), f"--n-layers is {n_layers}. Leave that out.")
    if n_layers is not None:
        too_deep = pc.greater_equal(rows["layer"], n_layers)
        by_name["layer"].refuse(too_deep, f"Layers count from 0, and --n-layers is {n_layers}. Raise it.")
    _refuse_repeats(rows, form, by_name["layer"])
    return ResultRows(form.table.name, rows)


def _recognise(columns: list[Cells], path: Path) -> tuple[Format, dict[str, Cells]]:
    names = [plain_name(cells.name) for cells in columns]
    form = max(_FORMATS, key=lambda form: len({*form.measured, *form.indices} & set(names)))
    known = {DEPTH, *(column.name for column in form.table.columns)}
    by_name: dict[str, Cells] = {}
    for name, cells in zip(names, columns, strict=True):
        if (meant := form.aliases.get(name, name)) not in names:
            name = meant
        if name in known and by_name.setdefault(name, cells) is not cells:
            raise EigenhouseError(f"{path} has two columns called {name}. Remove one.")
    if missing := [name for name in (*form.indices, *form.measured) if name not in by_name]:
        needs = [", ".join((*form.indices, *form.measured)) for form in _FORMATS]
        raise EigenhouseError(
            f"{path} has no column {', '.join(missing)} among {[c.name[:40] for c in columns[:12]]}. "
            f"A correlations.csv needs {needs[0]}, and a qk.csv needs {needs[1]}."
        )
    return form, by_name


def _values(cells: Cells, column: Column) -> pa.ChunkedArray:
    if column.name in NAME_COLUMNS:
        cells.refuse(cells.values.is_null(), "Give it a name on every row.")
        cells.refuse(
            pc.match_substring_regex(cells.values, r"[\x00-\x1f\x7f]"), "Remove the control character."
        )
        return cells.values
    if column.name == "kind":
        return _spelled(cells, _KINDS, required=True)
    if column.type == "boolean":
        return _spelled(cells, {"true": "true|1", "false": "false|0"}, required=False).cast(pa.bool_())
    if column.type == "double":
        return _measurements(cells, *_RANGES.get(column.name, (0, sys.float_info.max)))
    if column.name == "n_samples":
        grouped_by_points = pc.any(pc.match_substring_regex(cells.text, r"^[1-9]\d{0,2}(\.\d{3})+$")).as_py()
        return whole_numbers(cells, "," if grouped_by_points else ".", _MAX_SAMPLES)
    if column.name != "kv_head":
        cells.refuse(cells.present.is_null(), "Give it a number, or delete that row if it is not data.")
    return whole_numbers(cells, _decimal_mark(cells), MAX_INDEX)


def _decimal_mark(cells: Cells) -> str:
    # These numbers are small, so a comma never stands between thousands.
    return "," if pc.any(pc.match_substring(cells.text, ",")).as_py() else "."


def _measurements(cells: Cells, low: float, high: float) -> pa.ChunkedArray:
    text = pc.replace_substring(as_fractions(cells.present), ",", ".")
    numbers = numerals(text, ".").cast(pa.float64())
    good = pc.and_(pc.greater_equal(numbers, low - _ROUNDING), pc.less_equal(numbers, high + _ROUNDING))
    allowed = f"from {low} to {high}" if high == 1 else f"of at least {low}"
    cells.refuse(
        pc.and_not(text.is_valid(), good.fill_null(False)),
        f"It must be a number {allowed}, or empty. Correct it, or delete that row if it is not data.",
    )
    return numbers


def _spelled(cells: Cells, spellings: dict[str, str], *, required: bool) -> pa.ChunkedArray:
    values = cells.present
    for word, pattern in spellings.items():
        values = pc.replace_substring_regex(values, f"(?i)^({pattern})$", word)
    allowed = pa.array([*spellings] if required else [*spellings, None], pa.string())
    cells.refuse(pc.invert(pc.is_in(values, allowed)), f"It must be {' or '.join(spellings)}.")
    return values


def _refuse_repeats(rows: pa.Table, form: Format, cells: Cells) -> None:
    key = [name for name in form.table.key if name in rows.column_names]
    lines = rows.select(key).append_column("line", cells.places)
    groups = lines.group_by(key, use_threads=False).aggregate([("line", "min"), ("line", "max")])
    if repeated := groups.filter(pc.field("line_min") != pc.field("line_max")).slice(0, 1).to_pylist():
        (row,) = repeated
        raise EigenhouseError(
            f"{cells.path}, lines {row['line_min']} and {row['line_max']}, are both for "
            f"{', '.join(f'{name} {row[name]}' for name in key)}. Remove one, or tell them apart with a "
            "model, checkpoint or probe column."
        )
