"""One head's Parquet files, as checked chunks of vectors."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
import xxhash
from numpy.typing import NDArray

from eigenhouse.ingest.importers.captures.plan import Method
from eigenhouse.warehouse.basics.errors import EigenhouseError

MAX_WIDTH = 1024
MAX_POSITION = 2**31 - 2
BATCH_ROWS = 16384
_MAX_VALUE = 1e100  # its square, summed, still fits a float64
_REMEDY = "Capture or download that head again."
_SEQUENCE = "example_id"


class Chunk(NamedTuple):
    """Some rows of a head."""

    vectors: NDArray[Any]  # (n, d)
    positions: NDArray[Any]  # (n,)
    sequences: NDArray[Any] | None  # (n,)


class HeadFiles:
    """A head's rows from position `skip_first` on, in its files' order: all, or `max_samples` of them."""

    def __init__(self, paths: list[Path], method: Method) -> None:
        self.paths, self.method = paths, method
        self.n_rows, self.has_sequences = 0, True
        for path in paths:
            with _opened(path) as file:
                _check_columns(file, path)
                self.n_rows += file.metadata.num_rows
                self.has_sequences &= _has_sequences(file.schema_arrow)
        self._kept: NDArray[np.int64] | None = None
        if method.skip_first:
            self._keep(self._rows_from(method.skip_first))
        if method.max_samples is not None and method.max_samples < self.n_rows:
            self._keep(draw_rows(self.n_rows, method.max_samples, method.seed))

    def _keep(self, rows: NDArray[np.int64]) -> None:
        """Keep only these of the rows that are kept so far."""
        self._kept, self.n_rows = rows if self._kept is None else self._kept[rows], len(rows)

    def _rows_from(self, first: int) -> NDArray[np.int64]:
        parts = self._read(["position"], 4 * BATCH_ROWS)
        is_late = np.concatenate(
            [_positions(rows["position"], path, at) >= first for path, at, rows in parts]
        )
        if not is_late.any():
            raise EigenhouseError(
                f"--skip-first {first} leaves none of the rows in {self.paths[0].parent}. Give less."
            )
        return np.flatnonzero(is_late)

    def sequences(self) -> NDArray[Any] | None:
        """Return the distinct sequence ids, sorted, without reading the vectors."""
        if not self.has_sequences:
            return None
        batches = self._read([_SEQUENCE], 4 * BATCH_ROWS)
        ids = (_ids(rows[_SEQUENCE], path) for path, _, rows in batches)
        # A sequence's rows mostly lie together, so the starts of the runs are few.
        return np.unique(
            np.concatenate([np.unique(part[np.r_[True, part[1:] != part[:-1]]]) for part in ids])
        )

    def chunks(self) -> Iterator[Chunk]:
        columns = ["vector", "position", _SEQUENCE] if self.has_sequences else ["vector", "position"]
        width = None
        for path, numbers, rows in self._read(columns, BATCH_ROWS):
            width = _width(rows["vector"], width, path, numbers)
            vectors = _vectors(rows["vector"], width, path, numbers)
            sequences = _ids(rows[_SEQUENCE], path) if self.has_sequences else None
            yield Chunk(vectors, _positions(rows["position"], path, numbers), sequences)

    def _read(self, columns: list[str], size: int) -> Iterator[tuple[Path, NDArray[Any], pa.RecordBatch]]:
        """Yield the kept rows, with their numbers within their file."""
        start = 0
        for path in self.paths:
            file_start = start
            with _opened(path) as file:
                for rows in file.iter_batches(size, columns=columns, use_threads=False):
                    first, start = start, start + len(rows)
                    numbers = np.arange(first, start)
                    if self._kept is not None:
                        numbers = rows_between(self._kept, first, start)
                        rows = rows.take(numbers - first)
                    if len(rows):
                        yield path, numbers - file_start, rows
                if start - file_start != file.metadata.num_rows:
                    raise EigenhouseError(f"{path} is damaged: it has lost some of its rows. {_REMEDY}")


def draw_rows(n_rows: int, count: int, seed: int) -> NDArray[np.int64]:
    """Return a seeded sample of row numbers, in order."""
    return np.sort(np.random.default_rng(seed).choice(n_rows, min(count, n_rows), replace=False))


def rows_between(rows: NDArray[np.int64], start: int, stop: int) -> NDArray[np.int64]:
    return rows[rows.searchsorted(start) : rows.searchsorted(stop)]


@contextmanager
def _opened(path: Path) -> Iterator[pq.ParquetFile]:
    try:
        # Buffered reading holds a page at a time, however large the row groups are.
        with pq.ParquetFile(
            path, buffer_size=2**16, pre_buffer=False, page_checksum_verification=True
        ) as file:
            yield file
    except (pa.ArrowException, OSError, UnicodeDecodeError) as error:
        cause = str(error).partition("\n")[0].rstrip(".")
        if path.is_file() and path.stat().st_size == 0:
            cause = "it is empty"
        elif path.is_file() and path.stat().st_size < 200 and b"git-lfs" in path.read_bytes():
            cause = "it is a Git LFS pointer; `git lfs pull` fetches the data"
        raise EigenhouseError(f"{path} cannot be read as Parquet: {cause}. {_REMEDY}") from error


def _is_number(kind: pa.DataType) -> bool:
    return bool(pa.types.is_floating(kind) or pa.types.is_integer(kind))


def _has_sequences(schema: pa.Schema) -> bool:
    return schema.names.count(_SEQUENCE) == 1 and not pa.types.is_null(schema.field(_SEQUENCE).type)


def _check_columns(file: pq.ParquetFile, path: Path) -> None:
    schema, n_rows = file.schema_arrow, file.metadata.num_rows
    for name in ("vector", "position"):
        if schema.names.count(name) != 1:
            raise EigenhouseError(f"{path} needs one column called {name}, and has {schema.names}. {_REMEDY}")
    if n_rows <= 0:
        raise EigenhouseError(f"{path} has no rows. {_REMEDY}")
    vector, position = schema.field("vector").type, schema.field("position").type
    is_list = isinstance(vector, pa.ListType | pa.LargeListType | pa.FixedSizeListType)
    if not is_list or not _is_number(vector.value_type) or not _is_number(position):
        raise EigenhouseError(
            f"{path} has vectors of {vector} and positions of {position}. Save lists of floats, and integers."
        )
    if _first_width(file) > MAX_WIDTH:
        raise EigenhouseError(
            f"{path} has vectors of over {MAX_WIDTH} numbers. Save each head in its own folder."
        )


def _first_width(file: pq.ParquetFile) -> int:
    """Return the length of the first vector, before a whole batch of them is decoded."""
    kind = file.schema_arrow.field("vector").type
    if isinstance(kind, pa.FixedSizeListType):
        return int(kind.list_size)
    # The footer counts each column's values, but pyarrow aborts the process when that entry is damaged.
    first = next(file.iter_batches(1, columns=["vector"], use_threads=False), None)
    return 0 if first is None else len(first["vector"].flatten())


def _refuse(bad: NDArray[np.bool_], path: Path, numbers: NDArray[Any], cause: str) -> None:
    if bad.any():
        raise EigenhouseError(f"{path}, row {numbers[bad.argmax()]} (from 0): {cause}. {_REMEDY}")


def _width(column: pa.Array, width: int | None, path: Path, numbers: NDArray[Any]) -> int:
    """Return the length that these vectors share with each other, and with earlier ones of `width`."""
    if isinstance(column, pa.FixedSizeListArray) and column.type.list_size == width and not column.null_count:
        return int(column.type.list_size)
    lengths = pc.list_value_length(column).fill_null(0).to_numpy()
    width = width or int(lengths[0])
    _refuse(lengths == 0, path, numbers, "the vector is missing")
    _refuse(lengths != width, path, numbers, f"the vectors are ragged, and this one is not {width} long")
    _refuse(lengths > MAX_WIDTH, path, numbers, f"the vector is over {MAX_WIDTH} long")
    return width


def _vectors(column: pa.Array, width: int, path: Path, numbers: NDArray[Any]) -> NDArray[Any]:
    vectors: NDArray[Any] = column.flatten().to_numpy(zero_copy_only=False).reshape(-1, width)
    # One quick pass clears a good batch. NaN fails the comparison, and a null has become NaN.
    with np.errstate(all="ignore"):
        is_clear = float(np.vdot(vectors, vectors)) < _MAX_VALUE
    if not is_clear:
        usable = np.abs(vectors.astype(np.float64)).max(axis=1) < _MAX_VALUE
        _refuse(~usable, path, numbers, "the vector holds NaN, infinity or a null")
    return vectors


def _positions(column: pa.Array, path: Path, numbers: NDArray[Any]) -> NDArray[Any]:
    positions: NDArray[Any] = column.to_numpy(zero_copy_only=False).astype(np.float64)
    usable = (positions >= 0) & (positions <= MAX_POSITION) & (positions == np.floor(positions))
    _refuse(~usable, path, numbers, "the position is missing, or not a whole number from 0")
    return positions.astype(np.int64)


def _ids(ids: pa.Array, path: Path) -> NDArray[Any]:
    if ids.null_count:
        raise EigenhouseError(f"{path} has rows without an {_SEQUENCE}. {_REMEDY}")
    if pa.types.is_integer(ids.type):
        return np.asarray(ids.to_numpy(), np.int64)
    if isinstance(ids, pa.ExtensionArray):  # a UUID
        return _ids(ids.storage, path)
    if pa.types.is_dictionary(ids.type):
        return _ids(ids.dictionary_decode(), path)
    try:
        names = ids.dictionary_encode()
        # Ids only need to be told apart.
        hashes = [xxhash.xxh3_64_intdigest(repr(name).encode()) >> 1 for name in names.dictionary.to_pylist()]
    except (pa.ArrowException, UnicodeDecodeError, OverflowError) as error:
        raise EigenhouseError(
            f"{path} has an {_SEQUENCE} of {ids.type}. Save numbers, or names in UTF-8."
        ) from error
    return np.asarray(np.take(hashes, names.indices.to_numpy()), np.int64)
