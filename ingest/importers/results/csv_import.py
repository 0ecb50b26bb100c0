"""From a result file's rows to one unit for each model, checkpoint and probe in it."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc
import xxhash

from eigenhouse.ingest.basics.progress import log
from eigenhouse.ingest.engine.labelling import warn_of_guessed_phases
from eigenhouse.ingest.engine.unit import Guard, Unit
from eigenhouse.ingest.importers.results.csv_rows import DEPTH, NAME_COLUMNS, read_results
from eigenhouse.ingest.math.pca import orientation
from eigenhouse.ingest.sources.checkpoint_names import guess_phase_order, natural_order, parse_checkpoint_name
from eigenhouse.ingest.tabular.cells import plain_name
from eigenhouse.ingest.tabular.text import read_bytes
from eigenhouse.warehouse.basics.errors import EigenhouseError
from eigenhouse.warehouse.exports.csv_files import cell_to_name
from eigenhouse.warehouse.storage.jobs import CheckpointFacts, Finding, Job, JobKey, ProbeFacts
from eigenhouse.warehouse.writing import Labels, Store, check_key, labels_of

DEFAULT_PROBE = "imported"
MAX_JOBS = 20_000
_VERSION = 1
Names = dict[str, str]  # those of model, checkpoint and probe that the user gave


@dataclass(eq=False, kw_only=True)
class _Part(Unit):
    """The rows that a file has for one checkpoint and probe."""

    rows: dict[str, pa.Table]
    n_layers: int | None
    findings: list[Finding]

    def compute(self, ahead: Callable[[], None]) -> Iterator[Job]:
        yield self.job(
            self.todo[0],
            self.rows,
            checkpoint_facts=CheckpointFacts(n_layers=self.n_layers),
            probe_facts=ProbeFacts(source=self.origin),
            findings=self.findings,
        )


def csv_units(store: Store, paths: list[Path], given: Names, n_layers: int | None) -> list[Unit]:
    """Return the units of result files, each model's in training order."""
    by_model: dict[str, list[Unit]] = defaultdict(list)
    for path in paths:
        for unit in _units(path, given, n_layers):
            by_model[str(unit.model)].append(unit)
    return [unit for model, units in by_model.items() for unit in _placed(units, labels_of(store, model))]


def _units(path: Path, given: Names, n_layers: int | None) -> Iterator[Unit]:
    content = read_bytes(path)
    digest = xxhash.xxh3_128_hexdigest(content)
    table, rows = read_results(content, path, n_layers)
    rows = _name_columns(rows, given, path)
    named = [name for name in NAME_COLUMNS if name in rows.column_names]
    defaults = {"model": _default_model(path), "checkpoint": "main", "probe": DEFAULT_PROBE}
    depths = _depths(rows, n_layers, path)
    rows = rows.drop_columns(DEPTH) if DEPTH in rows.column_names else rows
    for names, part in _parts(rows, named, path):
        key = JobKey(analyzer=f"imported_{table}", **defaults | given | names)
        check_key(key)
        depth = depths.get(names.get("model"), n_layers)
        part, findings = _oriented(part, path)
        settings = {"version": _VERSION, "n_layers": depth} | ({"signs": "turned"} if findings else {})
        unnamed = [name for name in defaults if name not in given and name not in named]
        flags = " ".join(f"--{name} {getattr(key, name)}" for name in unnamed)
        is_named = not unnamed or {"model", "checkpoint"} <= set(given)
        yield _Part(
            model=key.model,
            checkpoint=key.checkpoint,
            origin=str(path),
            wanted={key: settings},
            guard=None if is_named else Guard("job", f"--{unnamed[-1 if named else 0]}", flags),
            memo={"digest": digest},
            rows={table: part},
            n_layers=depth,
            findings=findings,
        )


def _depths(rows: pa.Table, n_layers: int | None, path: Path) -> dict[str | None, int]:
    """Return the depth of each model that the file gives one. Refuse one `n_layers` for unlike models."""
    by_model = ["model"] if "model" in rows.column_names else []
    if DEPTH not in rows.column_names:
        rows = rows.append_column(DEPTH, pa.nulls(len(rows), pa.int64()))
    models = rows.group_by(by_model, use_threads=False).aggregate(
        [("layer", "max"), (DEPTH, "min"), (DEPTH, "max")]
    )
    depths, highest = {}, {}
    for model in models.to_pylist():
        name, least, most = model.get("model"), model[f"{DEPTH}_min"], model[f"{DEPTH}_max"]
        if least != most or (most is not None and model["layer_max"] >= most):
            raise EigenhouseError(
                f"{path} gives {name or 'its model'} {least} to {most} layers, and rows up to layer "
                f"{model['layer_max']}. Give each model one {DEPTH}, greater than its highest layer."
            )
        if most is None:
            highest[model["layer_max"]] = name
        else:
            depths[name and cell_to_name(name)] = most
    if n_layers is not None and len(highest) > 1:
        ends = (f"{highest[layer]} at layer {layer}" for layer in (min(highest), max(highest)))
        raise EigenhouseError(
            f"The models of {path} seem to differ in depth: they end with {' and '.join(ends)}. One "
            f"--n-layers would put layers in the wrong bins. Leave it out, and add a column {DEPTH}."
        )
    return depths


def _name_columns(rows: pa.Table, given: Names, path: Path) -> pa.Table:
    """Return the rows with only the name columns that no flag overrides."""
    is_study = "model" in given and "model" in rows.column_names and "checkpoint" not in rows.column_names
    if is_study and [cell_to_name(name) for name in pc.unique(rows["model"]).to_pylist()] != [given["model"]]:
        rows = rows.rename_columns({"model": "checkpoint"})
    for column in [name for name in given if name in rows.column_names]:
        if len(held := pc.unique(rows[column]).to_pylist()) > 1:
            raise EigenhouseError(
                f"{path} holds {len(held)} {column}s, such as {held[0]!r} and {held[1]!r}. "
                f"Leave out --{column}, which would merge them."
            )
        rows = rows.drop_columns(column)
    return rows


def _parts(rows: pa.Table, named: list[str], path: Path) -> Iterator[tuple[dict[str, str], pa.Table]]:
    if not named:
        yield {}, rows
        return
    numbered = rows.select(named).append_column("row", pa.arange(0, len(rows)))
    groups = numbered.group_by(named, use_threads=False).aggregate([("row", "list"), ("row", "min")])
    if len(groups) > MAX_JOBS:
        raise EigenhouseError(f"{path} names {len(groups):,} checkpoints, over {MAX_JOBS:,}. Split it.")
    groups, values = groups.sort_by("row_min"), rows.drop_columns(named).combine_chunks()
    for column in named:
        _check_spellings(pc.unique(groups[column]).to_pylist(), column, path)
    for cells, members in zip(groups.select(named).to_pylist(), groups["row_list"], strict=True):
        yield {column: cell_to_name(cell) for column, cell in cells.items()}, values.take(members.values)


def _check_spellings(cells: list[str], column: str, path: Path) -> None:
    by_name: dict[str, str] = {}
    by_look: dict[str, str] = {}
    for cell in cells:
        if (other := by_name.setdefault(cell_to_name(cell), cell)) != cell:
            raise EigenhouseError(f"{path} spells one {column} as {other!r} and {cell!r}. Use one spelling.")
        if (other := by_look.setdefault(plain_name(cell), cell)) != cell:
            log.warning(
                "%s: %a and %a look alike, and are stored as two %ss.", path.name, other, cell, column
            )


def _default_model(path: Path) -> str:
    """`gpt2.qk.csv` and `gpt2/qk.csv` are both of gpt2."""
    stem = Path(path.name.removesuffix(".gz")).stem
    return re.sub(r"(?i)(^|[._-])(correlations|qk)$", "", stem) or path.parent.name or stem


def _oriented(rows: pa.Table, path: Path) -> tuple[pa.Table, list[Finding]]:
    """A component's sign is arbitrary, and means over heads cancel unless all follow one rule."""
    if "r_q" not in rows.column_names:
        return rows, []
    signs = orientation(rows["r_q"].to_numpy(), rows["r_k"].to_numpy())
    if not (signs < 0).any():
        return rows, []
    for name in ("r_q", "r_k"):
        turned = pc.add(pc.multiply(rows[name], signs), 0.0)  # no -0.0
        rows = rows.set_column(rows.column_names.index(name), name, turned)
    message = (
        f"{path.name} has components that point against Eigenhouse's sign rule, as a negative r_q does. "
        "Their r_q and r_k were both negated, so that means over heads do not cancel."
    )
    return rows, [Finding("sign_convention", message)]


def _placed(units: list[Unit], known: Labels) -> list[Unit]:
    """Give checkpoints the phase and step in their names, unless they have labels already."""
    first_steps: dict[str, int] = {}
    for unit in units:
        if unit.checkpoint not in known.step_of and unit.checkpoint not in known.phase_of:
            unit.phase, unit.step = parse_checkpoint_name(str(unit.checkpoint))
        if unit.phase is not None and unit.step is not None:
            first_steps[unit.phase] = min(unit.step, first_steps.get(unit.phase, unit.step))
    # The order of a file is its author's, unless a sort made it: then `lc-4k` would come before `stage1`.
    names = list(dict.fromkeys(str(unit.checkpoint) for unit in units if unit.step is not None))
    if names not in (sorted(names), sorted(names, key=natural_order)):
        return units
    order = guess_phase_order(first_steps)
    if set(order) - set(known.phases):
        warn_of_guessed_phases(known.model, order)
    return sorted(units, key=lambda unit: -1 if unit.phase is None else order.index(unit.phase))
