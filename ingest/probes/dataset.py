"""The documents of `--dataset`: a Hub dataset, a folder or one data file."""

from __future__ import annotations

import bz2
import codecs
import glob
import gzip
import itertools
import logging
import lzma
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

from eigenhouse.ingest.basics.library_calls import explained
from eigenhouse.ingest.basics.options import ProbeOptions
from eigenhouse.ingest.basics.progress import log
from eigenhouse.ingest.probes.columns import Renderer, choose, choose_column, turns_of
from eigenhouse.ingest.probes.identity import ProbeInput, data_format
from eigenhouse.ingest.tabular.cells import plain_name
from eigenhouse.ingest.tabular.delimited import find_header, read_rows
from eigenhouse.ingest.tabular.text import as_text, read_bytes
from eigenhouse.warehouse.basics.errors import EigenhouseError
from eigenhouse.warehouse.formats.text import stream_encoding

MAX_RECORD_BYTES = 256 * 2**20
_SAMPLE_ROWS = 20
_BLOCK = 2**20
_OPENERS: dict[str, Any] = {".gz": gzip.open, ".bz2": bz2.open, ".xz": lzma.open}
_BUILDERS = {"txt": "text", "jsonl": "json", "ndjson": "json"}
_SAVED_TO_DISK = ("state.json", "dataset_dict.json")

Rows = Iterable[dict[str, Any]]


def read_documents(
    probe: ProbeInput, options: ProbeOptions, render: Renderer | None, chose: Callable[[str], None]
) -> Iterator[str]:
    """Yield the chosen column's texts in order, without the blank ones, and tell `chose` its name."""
    name = probe.identity.source
    one_file = probe.path is not None and probe.path.is_file()
    remedy = (
        "Check that the file is whole and valid." if one_file else "Check --dataset and --dataset-config."
    )
    with explained(f"Cannot read the dataset {name}", remedy):
        splits = _open_splits(probe, options)
        rest = iter(splits[choose(list(splits), options.dataset_split, "train", name, "split")])
        if not (first := list(itertools.islice(rest, 1))):
            return
        if options.dataset_column is None and "text" not in first[0]:
            first += itertools.islice(rest, _SAMPLE_ROWS - 1)  # enough rows to choose a column by
        chose(column := choose_column(first, options.dataset_column, name))
        if options.dataset_column is None and plain_name(column) != "text":
            log.info("Probing with the column %r of %s. --dataset-column chooses another.", column, name)
        for number, row in enumerate(itertools.chain(first, rest), 1):
            document = row.get(column)
            if turns := turns_of(document):
                if render is None:
                    raise EigenhouseError(
                        f"The column {column!r} of {name} holds conversations, and this model's tokenizer "
                        "has no chat template. Give --dataset-column a text column, or save them as text."
                    )
                document = render(turns)
            if not isinstance(document, str | None):
                raise EigenhouseError(
                    f"Row {number} of {name} has {type(document).__name__} in its column {column!r}, not "
                    "text. Give --dataset-column a text column, or save token ids as .npy for --token-ids."
                )
            document = (document or "").replace("\ufeff", "").replace("\r\n", "\n")
            if document.strip():
                yield document


def _open_splits(probe: ProbeInput, options: ProbeOptions) -> dict[str, Rows]:
    path, config = probe.path, options.dataset_config
    if path is None:
        return _streamed(probe.identity.source, name=config, revision=probe.commit)
    if path.is_dir() and not any((path / name).exists() for name in _SAVED_TO_DISK):
        return _streamed(str(path), name=config)
    if config is not None:
        raise EigenhouseError(f"{path} has no configurations. Leave out --dataset-config.")
    if path.is_dir():
        with _quiet_datasets() as datasets:
            saved = datasets.load_from_disk(str(path))
        return saved if isinstance(saved, dict) else {"train": saved}
    suffix = data_format(path)
    if suffix is None:
        raise EigenhouseError(
            "--dataset reads a folder, or one .jsonl, .json, .parquet, .arrow, .csv, .tsv or .txt file. "
            f"It was given {path}. For plain text, use --text."
        )
    if path.stat().st_size == 0:
        raise EigenhouseError(f"{path} is empty. Export it again.")
    if suffix in ("csv", "tsv"):
        return {"train": _sheet_rows(path, options.dataset_column or "text")}
    settings = {}
    if suffix not in ("parquet", "arrow"):
        _check_first_record(path)
        settings["encoding"] = stream_encoding(path)
    return _streamed(_BUILDERS.get(suffix, suffix), data_files=glob.escape(str(path)), **settings)


def _check_first_record(path: Path) -> None:
    """Refuse a file that would be read in one huge piece: a JSON array, or text without line breaks."""
    size = 0
    with _OPENERS.get(path.suffix.lower(), open)(path, "rb") as file:
        block = file.read(_BLOCK)
        start = block.removeprefix(codecs.BOM_UTF8).lstrip()
        whole = start.startswith(b"[") and data_format(path) != "txt"
        while block and (whole or b"\n" not in block):
            if (size := size + len(block)) > MAX_RECORD_BYTES:
                raise EigenhouseError(
                    f"{path} has a line or JSON array of over {MAX_RECORD_BYTES >> 20} MB, which cannot be "
                    "streamed. Save it as JSON Lines or Parquet, with one document a row."
                )
            block = file.read(_BLOCK)


def _sheet_rows(path: Path, column: str) -> Rows:
    # Not through `datasets`: its reader shifts columns after a trailing comma, and drops a text such as "NA".
    text = as_text(read_bytes(path), path)
    header = find_header(text, path, lambda names: plain_name(column) in names)
    sheet = read_rows(text, path, header, pad=True)
    for row in zip(*(cells.values for cells in sheet), strict=True):
        yield {cells.name: cell.as_py() for cells, cell in zip(sheet, row, strict=True)}


def _streamed(source: str, **settings: Any) -> dict[str, Rows]:
    with _quiet_datasets() as datasets:
        builder = datasets.load_dataset_builder(source, **settings)
        # When the Hub fails, `datasets` turns to any copy in its cache, whichever commit was asked for.
        if type(builder).__name__ == "Cache":
            raise EigenhouseError(f"Cannot stream {source} from the Hub. Check the network, then retry.")
        return {str(split): _quietly(rows) for split, rows in builder.as_streaming_dataset().items()}


def _quietly(rows: Any) -> Rows:
    with _quiet_datasets():
        yield from rows


@contextmanager
def _quiet_datasets() -> Iterator[Any]:
    """Yield `datasets`, quiet, and not reporting each read, even of a local file, to a download counter."""
    import datasets

    # A streamed read retries for up to twenty minutes, and only this logger says so.
    retries, config = logging.getLogger("datasets.utils.file_utils"), datasets.config
    with ExitStack() as undo:
        undo.callback(retries.setLevel, retries.level)
        retries.setLevel(retries.getEffectiveLevel())
        undo.callback(datasets.logging.set_verbosity, datasets.logging.get_verbosity())
        datasets.logging.set_verbosity(logging.CRITICAL)
        undo.callback(setattr, config, "HF_UPDATE_DOWNLOAD_COUNTS", config.HF_UPDATE_DOWNLOAD_COUNTS)
        config.HF_UPDATE_DOWNLOAD_COUNTS = False
        if not datasets.are_progress_bars_disabled():
            undo.callback(datasets.enable_progress_bars)
            datasets.disable_progress_bars()
        yield datasets
