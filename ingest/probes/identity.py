"""What a probe is called and what it holds, found without a tokenizer or a model."""

from __future__ import annotations

import functools
import os
import re
from dataclasses import dataclass
from pathlib import Path

from eigenhouse.ingest.basics.options import ProbeOptions
from eigenhouse.ingest.sources.hashing import file_hash
from eigenhouse.ingest.sources.hub_access import Repo, dataset_commit
from eigenhouse.warehouse.basics.errors import EigenhouseError
from eigenhouse.warehouse.storage.jobs import fingerprint

INPUTS = ("text", "token_ids", "dataset", "task")  # the options that can name a file
DEFAULT_CONTEXT = 512
DEFAULT_SEQUENCES = 16
PATTERN_TOKENS = 64  # of a sequence, which the analyzer `patterns` keeps
MAX_TOKENS = 2**27
MAX_DATASET_FILES = 100_000
_DATA_SUFFIX = re.compile(
    r"(\.(txt|csv|tsv|jsonl?|ndjson|parquet|arrow))(\.(gz|bz2|xz|zst))?$", re.IGNORECASE
)


@dataclass(frozen=True)
class ProbeIdentity:
    """A probe's default name, where it came from, and a hash of its content and shape."""

    name: str
    source: str
    digest: str


@dataclass(frozen=True)
class ProbeInput:
    """A probe that is located but not yet read. The default one has neither `path` nor `commit`."""

    identity: ProbeIdentity
    sequences: int
    context: int
    path: Path | None
    commit: str | None  # of a Hub dataset; reading any other would break the digest
    may_be_shorter: bool = False  # it is one sequence, of as many tokens as there are up to `context`


def identify_probe(options: ProbeOptions) -> ProbeIdentity:
    """Return the identity of the probe that `options` describe."""
    return locate_probe(options).identity


def locate_probe(options: ProbeOptions) -> ProbeInput:
    """Find the probe's input and shape. A local input is hashed; a Hub dataset is pinned to a commit."""
    path, commit, shape = _local_path(options), None, (DEFAULT_SEQUENCES, DEFAULT_CONTEXT)
    if path is not None:
        stem = path.name if path.is_dir() else Path(_DATA_SUFFIX.sub(r"\1", path.name)).stem
        source, content = str(path), _hash_path(path)
    elif options.dataset is not None:
        content = commit = dataset_commit(Repo(options.dataset, kind="dataset"))
        stem, source = options.dataset.rpartition("/")[2], options.dataset
    elif options.repeated_tokens:
        stem, source, content = "repeated", "repeated random tokens", "repeated"
    else:
        stem, source, content = "pydoc", "pydoc_data.topics", fingerprint(default_text())
    skipped = [f"skip{options.skip_first}"] if options.skip_first else []
    if options.task is not None:  # its shape depends on the tokenizer, so it is no part of the name
        cuts = [str(options.sequences), *skipped] if options.sequences else skipped
        identity = ProbeIdentity("-".join([stem, *cuts]), source, fingerprint(content, "task", cuts))
        return ProbeInput(identity, *shape, path, None)
    if path is not None and _is_short_text(path, options):
        identity = ProbeIdentity("-".join([stem, *skipped]), source, fingerprint(content, "short", skipped))
        return ProbeInput(identity, 1, PATTERN_TOKENS, path, None, may_be_shorter=True)
    if path is not None and options.token_ids is not None:
        from eigenhouse.ingest.probes.token_ids import open_ids

        shape = open_ids(path).shape
    sequences, context = options.sequences or shape[0], options.context or shape[1]
    if sequences * context > MAX_TOKENS:
        raise EigenhouseError(
            f"A probe of {sequences:,} x {context:,} tokens is over the limit of {MAX_TOKENS:,}. "
            "Lower --sequences or --context."
        )
    parts = (options.dataset_config, options.dataset_split, options.dataset_column)
    needle = ["needle"] if options.needle else []
    identity = ProbeIdentity(
        "-".join([stem, *filter(None, parts), *needle, f"{sequences}x{context}", *skipped]),
        source,
        fingerprint(content, options.dataset is not None, parts, sequences, context, *skipped, *needle),
    )
    return ProbeInput(identity, sequences, context, path, commit)


def _is_short_text(path: Path, options: ProbeOptions) -> bool:
    """Return whether `patterns` is to show a text with too few bytes to fill a probe of the usual shape."""
    is_unshaped = options.text is not None and not (options.context or options.needle)
    is_shown = "patterns" in (getattr(options, "analyzers", None) or ()) and options.sequences in (None, 1)
    return is_unshaped and is_shown and path.stat().st_size < DEFAULT_SEQUENCES * DEFAULT_CONTEXT


def default_text() -> str:
    """Return Python's own help pages, which come with the interpreter."""
    from pydoc_data.topics import topics

    return "\n\n".join(topics[name] for name in sorted(topics))


def data_format(path: Path) -> str | None:
    """Return a data file's suffix, under any compression, if `--dataset` can read it."""
    found = _DATA_SUFFIX.search(path.name)
    return found[2].lower() if found else None


def _local_path(options: ProbeOptions) -> Path | None:
    name = next((name for name in INPUTS if getattr(options, name) is not None), None)
    if name is None:
        return None
    given, flag = getattr(options, name), f"--{name.replace('_', '-')}"
    if not isinstance(given, str | os.PathLike) or not os.fspath(given):
        raise EigenhouseError(f"{flag} takes a path, and was given {given!r:.60}. Save it to a file first.")
    path = Path(os.path.abspath(os.path.expanduser(given)))
    if os.path.isfile(path) or (name == "dataset" and os.path.isdir(path)):
        return path
    if name == "dataset" and re.fullmatch(r"\w[\w.-]*(/[\w.-]+)?", str(given)) and not data_format(path):
        return None
    problem = "is not a regular file" if os.path.exists(path) else "does not exist"
    raise EigenhouseError(f"{flag} names {str(path)[:300]}, which {problem}. Give the path of a file.")


def _hash_path(path: Path) -> str:
    try:
        if not path.is_dir():
            return _hash_file(path)
        return fingerprint({str(file.relative_to(path)): _hash_file(file) for file in _files_under(path)})
    except OSError as error:
        raise EigenhouseError(
            f"Cannot read {error.filename}: {error.strerror}. Check the probe's files."
        ) from error


def _files_under(folder: Path) -> list[Path]:
    files: list[Path] = []
    n_seen = 0
    for parent, children, names in os.walk(folder, followlinks=True):
        children[:] = [name for name in children if not name.startswith(".")]
        files += [Path(parent, name) for name in names if not name.startswith(".")]
        n_seen += len(children) + len(names)
        if n_seen > MAX_DATASET_FILES:
            raise EigenhouseError(
                f"{folder} has over {MAX_DATASET_FILES:,} files. Give --dataset one of them."
            )
    return [file for file in files if file.is_file()]


def _hash_file(path: Path) -> str:
    status = path.stat()
    return _hash_version(path, status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns)


@functools.lru_cache(maxsize=MAX_DATASET_FILES)  # a sweep asks again for every checkpoint
def _hash_version(path: Path, *_stamp: int) -> str:
    return file_hash(path)
