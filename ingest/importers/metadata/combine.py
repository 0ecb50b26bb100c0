"""Several files as one table."""

import logging
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

import pyarrow as pa
import pyarrow.compute as pc

from eigenhouse.ingest.basics.progress import log, some_names
from eigenhouse.ingest.importers.metadata.files import SPLITS, LogFile
from eigenhouse.ingest.importers.metadata.history import AFTER_TRAINING, with_history
from eigenhouse.ingest.importers.metadata.printed import SCORE
from eigenhouse.ingest.importers.metadata.table import KEYS, SQL_TYPES
from eigenhouse.ingest.tabular.cells import check_size, plain_name
from eigenhouse.ingest.tabular.text import NoRowsError
from eigenhouse.warehouse.basics.names import check_name
from eigenhouse.warehouse.querying.metadata_views import ABANDONED
from eigenhouse.warehouse.tables.schema import Column, Table

Built = tuple[Table, pa.Table]


def combine(files: Sequence[LogFile], build: Callable[[LogFile], Built]) -> Built:
    """Return the files' rows end to end. Columns match by name, and paths give the keys that a file lacks."""
    if len(files) == 1 and files[0].model is None:
        table, rows = build(files[0])
        return declare([table], with_history(rows))
    declared: list[Table] = []
    tables: dict[LogFile, pa.Table] = {}
    with _saying_each_thing_once():
        for file in files:
            try:
                table, tables[file] = build(file)
                declared.append(table)
            except NoRowsError:
                if not tables and file is files[-1]:
                    raise
                log.warning("%s has no values yet, and was left out.", file.path)
            sizes = [rows.shape for rows in tables.values()]
            check_size(file.path, sum(n for n, _ in sizes), max((n for _, n in sizes), default=0))
    _add_splits(tables)
    _say_whose_they_are(tables)
    parts = [_with_keys(rows, file) for file, rows in tables.items()]
    return declare(declared, with_history(stacked(parts, declared[-1].name)))


def declare(parts: Sequence[Table], rows: pa.Table) -> Built:
    """Return rows with their declaration. A column is described as in the first of `parts` that has it."""
    described = {c.name.lower(): c.description for table in reversed(parts) for c in table.columns}
    described.setdefault(ABANDONED, "The run went back to an earlier step after this row.")
    columns = []
    for field in rows.schema:
        name = field.name.lower()
        text = described.get(name) or described.get(name.removesuffix(AFTER_TRAINING), "From the path.")
        columns.append(Column(field.name, SQL_TYPES[field.type], text))
    description = parts[0].description.removesuffix(".").removesuffix(" and more")
    return Table(parts[-1].name, description + (" and more." if parts[1:] else "."), (), tuple(columns)), rows


@contextmanager
def _saying_each_thing_once() -> Iterator[None]:
    said: set[str] = set()

    def is_new(record: logging.LogRecord) -> bool:
        before = len(said)
        said.add(record.getMessage())
        return len(said) > before

    log.addFilter(is_new)
    try:
        yield
    finally:
        log.removeFilter(is_new)


def _with_keys(rows: pa.Table, file: LogFile) -> pa.Table:
    is_timed = {"step", "checkpoint"} & set(rows.column_names)
    for key, name in (("model", file.model), ("checkpoint", None if is_timed else file.checkpoint)):
        if name is not None and key not in rows.column_names:
            check_name(name, key)
            rows = rows.append_column(key, pa.repeat(name, len(rows)))
    return rows


def _add_splits(tables: dict[LogFile, pa.Table]) -> None:
    """Keep a run's `train.csv` and `val.csv` apart where both have one score, such as `loss`."""
    splits, logged_in = {}, defaultdict(set)
    for file, rows in tables.items():
        words = [word for word in plain_name(file.path.stem).split("_") if word in SPLITS]
        names = [name.lower() for name in rows.column_names]
        if words and "step" in names and "split" not in names:
            splits[file] = words[-1]
            model = rows["model"][0].as_py() if "model" in names else file.model
            for name in filter(SCORE.search, names):
                logged_in[model, name].add(words[-1])
    if any(len(words) > 1 for words in logged_in.values()):
        log.info("The split is read from the files' names.")
        for file, split in splits.items():
            tables[file] = tables[file].append_column("split", pa.repeat(split, len(tables[file])))


def _say_whose_they_are(tables: dict[LogFile, pa.Table]) -> None:
    files_of: dict[str | None, list[LogFile]] = defaultdict(list)
    for file, rows in tables.items():
        names = pc.unique(rows["model"]).to_pylist() if "model" in rows.column_names else [file.model]
        if not file.subfolder and {"checkpoint", "split"}.isdisjoint(_with_keys(rows, file).column_names):
            for name in names:
                files_of[name].append(file)
    named = [file.model for file, rows in tables.items() if file.model and "model" not in rows.column_names]
    if named:
        log.info("Models are named after the files' paths: %s.", some_names(list(dict.fromkeys(named))))
    if shared := [name for name, files in files_of.items() if len(files) > 1]:
        files = files_of[shared[0]]
        apart = len({file.model for file in files}) > 1
        log.log(
            logging.WARNING if apart else logging.INFO,
            "%d files are read as one run, %r, and of a repeated step the later file's value counts.%s%s",
            len(files),
            shared[0],
            f" So it is with {len(shared) - 1} more models." if shared[1:] else "",
            " If each file is a run of its own, pass --model-from-path and no --model." if apart else "",
        )


def stacked(parts: list[pa.Table], table: str) -> pa.Table:
    """Return tables end to end, with their columns matched by name."""
    spellings: dict[str, str] = {key: key for key in KEYS if any(key in part.column_names for part in parts)}
    found: dict[str, dict[int, pa.ChunkedArray]] = defaultdict(dict)
    for number, part in enumerate(parts):
        for name, values in zip(part.column_names, part.columns, strict=True):
            found[spellings.setdefault(name.lower(), name)][number] = values  # SQL ignores case
    check_size(f"The table {table}", sum(map(len, parts)), len(found))
    columns = {}
    for name in spellings.values():
        filled = {number: values for number, values in found[name].items() if values.null_count < len(values)}
        kind = _common_type(name, {values.type for values in (filled or found[name]).values()})
        pieces = (
            filled[n].cast(kind, safe=False).combine_chunks() if n in filled else pa.nulls(len(part), kind)
            for n, part in enumerate(parts)
        )
        columns[name] = pa.chunked_array(pieces, kind)
    return pa.table(columns)


def _common_type(name: str, kinds: set[pa.DataType]) -> pa.DataType:
    if len(kinds) == 1:
        return kinds.pop()
    for narrow, wide in ((pa.int64(), pa.float64()), (pa.date32(), pa.timestamp("us"))):
        if kinds == {narrow, wide}:
            return wide
    types = " and ".join(sorted(SQL_TYPES[kind] for kind in kinds))
    log.warning("The column %r is %s in different files, so it is stored as text.", name, types)
    return pa.string()
