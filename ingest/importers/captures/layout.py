"""The layout of saved vectors: which file is which head, and what the saver noted about the model."""

import json
import re
from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path
from typing import Any, NamedTuple

from eigenhouse.warehouse.basics.errors import EigenhouseError, suggest
from eigenhouse.warehouse.storage.jobs import CheckpointFacts

STATE_FILE = "_saver_state.json"
MAX_STATE_BYTES = 256 * 2**20
_HEAD_PATH = re.compile(
    r"(?:(?P<prefix>.+)/)?l(?P<layer>[0-9]{1,5})h(?P<head>[0-9]{1,5})(?P<kind>[qk])/(?P<inside>.*)"
)
_SHARD = re.compile(r"\w+(?=-\d{5}-of-\d{5})")
# The words by which `datasets` knows a split in the name of a file or folder.
_SPLIT_WORDS = {
    "train": "train|training",
    "validation": "validation|valid|dev|val",
    "test": "test|testing|eval|evaluation",
}
_AS_A_WORD = "(^|[-._ 0-9])({})[-._ 0-9]"
_STATE_COUNTS = {
    "n_layers": "head_sampling_num_layers",
    "n_heads": "head_sampling_num_query_heads",
    "n_kv_heads": "head_sampling_num_key_heads",
}


class Head(NamedTuple):
    """The queries of one query head, or the keys of one key/value head."""

    layer: int
    head: int
    kind: str

    def __str__(self) -> str:
        return f"l{self.layer:02d}h{self.head:02d}{self.kind}"


class Split(NamedTuple):
    """What tells apart the sets of captures in one source. Either part may be empty."""

    prefix: str
    inner: str

    def __str__(self) -> str:
        return "/".join(filter(None, self))


def find_heads(names: Iterable[str], wanted: str | None, origin: str) -> tuple[Split, dict[Head, list[str]]]:
    """Return one split and its heads' Parquet files. A head whose folder has none is listed too."""
    splits: dict[Split, dict[Head, list[str]]] = defaultdict(lambda: defaultdict(list))
    folders: dict[str, set[Head]] = defaultdict(set)
    for name in sorted(names):
        found = _HEAD_PATH.fullmatch(name)
        if found is None or re.search(r"(^|/)(\.|__MACOSX/)", name):
            continue
        head = Head(int(found["layer"]), int(found["head"]), found["kind"])
        prefix = found["prefix"] or ""
        folders[prefix].add(head)
        if name.lower().endswith(".parquet"):
            splits[Split(prefix, _inner_split(found["inside"]))][head].append(name)
    if not splits:
        raise EigenhouseError(
            f"{origin} has no captures: no file is named like l00h00q/data.parquet. Give the folder that "
            "holds the heads' folders or, on the Hub, its branch with --revision."
        )
    split = _choose_split(list(splits), wanted, origin)
    return split, {head: splits[split][head] for head in sorted(folders[split.prefix])}


def _inner_split(name: str) -> str:
    """Return the split of a head's file, as in `train/0.parquet` or `test-00000-of-00002.parquet`."""
    *folders, file = name.split("/")
    # Neither `data/` nor a partition such as `bucket=3/` starts a set of its own.
    if folder := next((folder for folder in folders if folder != "data" and "=" not in folder), None):
        return folder
    if shard := _SHARD.match(file):
        return shard[0]
    named = (split for split, words in _SPLIT_WORDS.items() if re.search(_AS_A_WORD.format(words), file))
    return next(named, "")


def _choose_split(splits: list[Split], wanted: str | None, origin: str) -> Split:
    names = [str(split) or "." for split in splits]
    if wanted is not None:
        wanted = wanted.strip("/")
        # `datasets` calls files that name no split `train`.
        splits = [split for split, name in zip(splits, names, strict=True) if name == wanted] or [
            split for split in splits if wanted in (split.prefix, split.inner or "train")
        ]
        if not splits:
            raise EigenhouseError(f"{origin} has no split {wanted!r}. {suggest(wanted, names)}")
    if len(splits) > 1:
        raise EigenhouseError(
            f"{origin} holds {len(names)} sets of captures. Pass --split. {suggest('', names)}"
        )
    return splits[0]


def read_state(path: Path, split: Split, given: CheckpointFacts) -> tuple[CheckpointFacts, bool]:
    """Return a saver's counts where none are given, and whether it sampled positions log-uniformly."""
    remedy = "Restore it, or pass --n-layers, --n-heads and --n-kv-heads, which make it unnecessary."
    counts = {fact: getattr(given, fact) for fact in _STATE_COUNTS}
    try:
        if path.stat().st_size > MAX_STATE_BYTES:
            raise ValueError(f"it is over {MAX_STATE_BYTES >> 20} MB")
        noted = _own_entry(json.loads(path.read_bytes()).get("model_metadata") or {}, split)
    except (ValueError, RecursionError, AttributeError) as error:
        if all(counts.values()):
            return given, False
        raise EigenhouseError(f"{path} is not a saver's state ({error}). {remedy}") from error
    for fact, name in _STATE_COUNTS.items():
        if counts[fact] is None and (count := noted.get(name)) is not None:
            if not (re.fullmatch("[0-9]{1,5}", str(count)) and int(count) > 0):
                raise EigenhouseError(f"{path} gives {name} as {count!r:.40}. {remedy}")
            counts[fact] = int(count)
    return CheckpointFacts(**counts), str(noted.get("sampling_strategy")).lower().startswith("log")


def _own_entry(noted: dict[str, Any], split: Split) -> dict[str, Any]:
    """A saver that shares a dataset between models notes each by name, and keeps `org/m` in `org_m/`."""
    folder = split.prefix.rpartition("/")[2]
    entries = (entry for name, entry in noted.items() if re.sub(r"\W", "_", name) == folder)
    return next((entry for entry in entries if isinstance(entry, dict)), noted)
