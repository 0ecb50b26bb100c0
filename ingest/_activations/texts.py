"""The text of a probe, a piece at a time: only as much is read as the probe needs."""

from __future__ import annotations

import codecs
import glob
import logging
from collections.abc import Generator, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from eigenhouse.ingest._activations.identity import ProbeInput, data_format, default_text
from eigenhouse.ingest._activations.library import explained
from eigenhouse.ingest._options import Options
from eigenhouse.warehouse._errors import EigenhouseError, suggest

_PIECE = 2**16
# UTF-32's marks come first, since one of them starts with UTF-16's.
_MARKS = {
    codecs.BOM_UTF32_LE: "utf-32",
    codecs.BOM_UTF32_BE: "utf-32",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
}
_BUILDERS = {"txt": "text", "tsv": "csv", "jsonl": "json", "ndjson": "json"}
_SAVED_TO_DISK = ("state.json", "dataset_dict.json")


def read_text(probe: ProbeInput, options: Options) -> Generator[str]:
    """Yield the probe's text in order. A dataset's documents are parted by a blank line."""
    if options.dataset is not None:
        yield from _documents(probe, options)
    elif probe.path is not None:
        yield from _file_pieces(probe.path)
    else:
        yield default_text()


def _file_pieces(path: Path) -> Iterator[str]:
    with explained(f"Cannot read {path} as text", "Save it as UTF-8."):
        with path.open("rb") as raw:
            start = raw.read(4)
        encoding = next((name for mark, name in _MARKS.items() if start.startswith(mark)), "utf-8-sig")
        with path.open(encoding=encoding) as file:
            while piece := file.read(_PIECE):
                if "\0" in piece:
                    raise EigenhouseError(f"{path} has NUL bytes, so it is not plain text. Save it as UTF-8.")
                yield piece


def _documents(probe: ProbeInput, options: Options) -> Iterator[str]:
    name = probe.identity.source
    with explained(f"Cannot read the dataset {name}", "Check --dataset and its config."), _quiet_datasets():
        splits = _open_splits(probe, options.dataset_config)
        split = _choose(list(splits), options.dataset_split, "train", name, "split")
        column = options.dataset_column
        for number, row in enumerate(splits[split]):
            if number == 0:
                texts = [
                    key for key, value in row.items() if isinstance(value, str) or key in (column, "text")
                ]
                column = _choose(texts or list(row), column, "text", name, "column")
            document = row.get(column)
            if not isinstance(document, str | None):
                raise EigenhouseError(
                    f"Row {number} of {name} has {type(document).__name__} in its column {column!r}, not text. "
                    "Give --dataset-column a text column, or save token ids as .npy for --token-ids."
                )
            if document and document.strip():
                yield f"{document}\n\n"


def _open_splits(probe: ProbeInput, config: str | None) -> Any:
    import datasets

    path = probe.path
    if path is None:
        return datasets.load_dataset(probe.identity.source, config, revision=probe.commit, streaming=True)
    if any((path / name).exists() for name in _SAVED_TO_DISK):
        saved = datasets.load_from_disk(str(path))
        return saved if isinstance(saved, dict) else {"train": saved}
    if path.is_dir():
        return datasets.load_dataset(str(path), config, streaming=True)
    suffix = data_format(path)
    if suffix is None or config is not None:
        raise EigenhouseError(
            f"--dataset reads one .jsonl, .json, .parquet, .arrow, .csv, .tsv or .txt file, with no config, or a "
            f"folder; it was given {path}. For plain text, use --text."
        )
    # Left to guess, the CSV reader takes a document such as "NA" or "12" for something other than text.
    table = (
        {"sep": "\t" if suffix == "tsv" else ",", "keep_default_na": False} if suffix.endswith("sv") else {}
    )
    builder = _BUILDERS.get(suffix, suffix)
    return datasets.load_dataset(builder, data_files=glob.escape(str(path)), streaming=True, **table)


def _choose(names: list[str], given: str | None, usual: str, dataset: str, what: str) -> str:
    if given is None and len(names) == 1:
        return names[0]
    wanted = usual if given is None else given
    if wanted not in names:
        raise EigenhouseError(
            f"{dataset} has no {what} {wanted!r}. Pass --dataset-{what}. {suggest(wanted, names)}"
        )
    return wanted


@contextmanager
def _quiet_datasets() -> Iterator[None]:
    """Silence `datasets`, and stop it from reporting each read, even of a local file, to a download counter."""
    import datasets

    level, counted = datasets.logging.get_verbosity(), datasets.config.HF_UPDATE_DOWNLOAD_COUNTS
    had_bars = not datasets.are_progress_bars_disabled()
    datasets.logging.set_verbosity(logging.CRITICAL)
    datasets.config.HF_UPDATE_DOWNLOAD_COUNTS = False
    if had_bars:
        datasets.disable_progress_bars()
    try:
        yield
    finally:
        datasets.logging.set_verbosity(level)
        datasets.config.HF_UPDATE_DOWNLOAD_COUNTS = counted
        if had_bars:
            datasets.enable_progress_bars()
