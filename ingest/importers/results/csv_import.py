"""From a result file's rows to one job for each model, checkpoint and probe in it."""

import re
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import pyarrow as pa
import pyarrow.compute as pc
import xxhash

from eigenhouse.ingest.engine.replacing import other_source_error
from eigenhouse.ingest.importers.results.csv_rows import NAME_COLUMNS, ResultRows, read_results
from eigenhouse.ingest.outcome import Outcome
from eigenhouse.ingest.progress import log, progress
from eigenhouse.ingest.sources.checkpoint_names import guess_phase_order, natural_order, parse_checkpoint_name
from eigenhouse.ingest.tabular.cells import plain_name
from eigenhouse.ingest.tabular.text import read_bytes
from eigenhouse.warehouse.errors import EigenhouseError
from eigenhouse.warehouse.exports.csv_files import cell_to_name
from eigenhouse.warehouse.jobs import CheckpointFacts, Finding, Job, JobKey, ProbeFacts, fingerprint
from eigenhouse.warehouse.labels import editing_labels
from eigenhouse.warehouse.publishing import check_key, publish, refuse_overlap
from eigenhouse.warehouse.store import Store

DEFAULT_PROBE = "imported"
MAX_JOBS = 20_000
_VERSION = 1


class Names(NamedTuple):
    """The names that the user gave."""

    model: str | None
    checkpoint: str | None
    probe: str | None


def ingest_csvs(
    store: Store, paths: list[Path], given: Names, *, n_layers: int | None, force: bool
) -> Outcome:
    """Store result files. All of them are checked before any job is published."""
    outcome, jobs = Outcome(), []
    for path in paths:
        for job, named in _jobs(path, given, n_layers):
            if not force and store.is_current(job.key, job.fingerprint):
                outcome.skipped.append(job.key)
                continue
            _refuse_other_file(store, job, given, named)
            refuse_overlap(store, job)
            jobs.append(job)
    _label(store, [job.key for job in jobs])
    with progress("Storing", len(jobs)) as advance:
        for job in jobs:
            publish(store, job)
            outcome.stored.append(job.key)
            if len(jobs) > 1:
                advance(1)
    for message in dict.fromkeys(finding.message for job in jobs for finding in job.findings):
        log.warning("%s", message)
    return outcome


def _jobs(path: Path, given: Names, n_layers: int | None) -> Iterator[tuple[Job, set[str]]]:
    """Yield each job, and which of its names the file gave."""
    content = read_bytes(path)
    digest = xxhash.xxh3_128_hexdigest(content)
    results = read_results(content, path, n_layers)
    table, rows = results.format.table.name, _name_columns(results, given, path)
    named = [name for name in NAME_COLUMNS if name in rows.column_names]
    defaults = {"model": _default_model(path), "checkpoint": "main", "probe": DEFAULT_PROBE}
    chosen = {name: value for name, value in given._asdict().items() if value is not None}
    settings = {"version": _VERSION, "n_layers": n_layers}
    for names, part in _parts(rows, named, path):
        key = JobKey(analyzer=f"imported_{table}", **defaults | chosen | names)
        check_key(key)
        job = Job(
            key,
            fingerprint(digest, settings),
            str(path),
            {table: part},
            checkpoint_facts=CheckpointFacts(n_layers=n_layers),
            probe_facts=ProbeFacts(source=str(path)),
            settings=settings,
            findings=_sign_findings(part, path),
            memo={"digest": digest},
        )
        yield job, set(named)


def _name_columns(results: ResultRows, given: Names, path: Path) -> pa.Table:
    """Return the rows with only the name columns that no flag overrides."""
    rows = results.rows
    is_study = (
        given.model is not None and "model" in rows.column_names and "checkpoint" not in rows.column_names
    )
    if is_study and [cell_to_name(name) for name in pc.unique(rows["model"]).to_pylist()] != [given.model]:
        rows = rows.rename_columns({"model": "checkpoint"})
    for column, name in given._asdict().items():
        if name is None or column not in rows.column_names:
            continue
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


def _sign_findings(rows: pa.Table, path: Path) -> list[Finding]:
    if "r_q" not in rows.column_names or not pc.any(pc.less_equal(rows["r_q"], -0.05)).as_py():
        return []
    message = (
        f"{path.name} has components with a negative r_q. They are stored as given, while Eigenhouse turns "
        "its own so that r_q is positive, so means of r_q and r_k over these heads can cancel."
    )
    return [Finding("sign_convention", message)]


def _refuse_other_file(store: Store, job: Job, given: Names, named: set[str]) -> None:
    stored = store.manifest(job.key)
    if stored is None or stored.source == job.source or stored.memo.get("digest") == job.memo["digest"]:
        return
    defaults = [name for name, value in given._asdict().items() if value is None and name not in named]
    if not defaults or None not in (given.model, given.checkpoint):
        return
    if not named:
        raise other_source_error(stored, job.source, f"--{defaults[0]}")
    flags = " ".join(f"--{name} {getattr(job.key, name)}" for name in defaults)
    raise EigenhouseError(
        f"{job.key} is already stored from {stored.source}, and this is {job.source}. To keep both, pass "
        f"--{defaults[-1]} with another name. To replace it, pass {flags}."
    )


def _label(store: Store, keys: list[JobKey]) -> None:
    """Give checkpoints the phase and step in their names, unless they have labels already."""
    checkpoints: dict[str, list[str]] = defaultdict(list)
    for key in keys:
        if parse_checkpoint_name(str(key.checkpoint))[1] is not None:
            checkpoints[str(key.model)].append(str(key.checkpoint))
    for model, names in checkpoints.items():
        with editing_labels(store, model) as labels:
            for name in _in_training_order(list(dict.fromkeys(names))):
                if name not in labels.step_of and name not in labels.phase_of:
                    labels.place(name, *parse_checkpoint_name(name))


def _in_training_order(names: list[str]) -> list[str]:
    # The order of a file is its author's, unless a sort made it: then `lc-4k` would come before `stage1`.
    if names not in (sorted(names), sorted(names, key=natural_order)):
        return names
    places = {name: parse_checkpoint_name(name) for name in names}
    first_steps: dict[str, int] = {}
    for phase, step in places.values():
        if phase is not None and step is not None:
            first_steps[phase] = min(step, first_steps.get(phase, step))
    order = [None, *guess_phase_order(first_steps)]
    return sorted(names, key=lambda name: order.index(places[name][0]))
