"""Where captures are: a folder, or one commit of a Hub dataset."""

import os
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

from eigenhouse.ingest.basics.progress import log
from eigenhouse.ingest.sources.hashing import file_hash
from eigenhouse.ingest.sources.hub_access import HubUnreachable, Repo, ask_hub, dataset_commit, download
from eigenhouse.ingest.sources.locate import local_path
from eigenhouse.warehouse.basics.errors import EigenhouseError
from eigenhouse.warehouse.basics.files import read_document, write_document
from eigenhouse.warehouse.storage.jobs import fingerprint

MAX_DEPTH = 6
MAX_FILES = 1_000_000


@dataclass(frozen=True)
class Folder:
    """Captures on this machine."""

    origin: str
    names: list[str]  # the relative path of every file, and of every folder with a slash after it
    revision = None

    def fetch(self, name: str) -> Path:
        return Path(self.origin, name)

    def stamp(self, name: str) -> str | None:
        """Return a cheap token that changes whenever the file does."""
        with suppress(OSError):  # reading it will say what is wrong
            stat = self.fetch(name).stat()
            return fingerprint(stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns)
        return None

    def digest(self, name: str) -> str | None:
        """Return a token of the file's content. It may read, but not download."""
        with suppress(OSError):
            return file_hash(self.fetch(name))
        return None


@dataclass(frozen=True)
class HubDataset:
    """Captures on the Hub. Files are downloaded one by one, as they are needed."""

    origin: str
    revision: str
    repo: Repo
    names: list[str]

    def fetch(self, name: str) -> Path:
        return download(self.repo, name, self.revision)

    def stamp(self, name: str) -> str:
        return self.revision

    digest = stamp


Source = Folder | HubDataset


def locate_captures(source: str | os.PathLike[str], revision: str | None) -> Source:
    """Return the folder that `source` names, or else its Hub dataset, pinned to a commit."""
    path = local_path(source)
    if path is None:
        return _locate_on_hub(Repo(str(source), revision, "dataset"))
    if not path.is_dir():
        raise EigenhouseError(f"{path} is a file. Give the folder that holds heads' folders such as l00h00q.")
    if revision is not None:
        raise EigenhouseError(f"--revision is for Hub datasets, and {path} is a folder. Use --checkpoint.")
    if len(names := [*islice(_walk(path, "", 0), MAX_FILES + 1)]) > MAX_FILES:
        raise EigenhouseError(f"{path} has over {MAX_FILES:,} files. Give a folder inside it.")
    return Folder(str(path), names)


def _walk(root: Path, folder: str, depth: int) -> Iterator[str]:
    for entry in os.scandir(root / folder):
        if entry.name.startswith("."):
            continue
        name = f"{folder}{entry.name}/" if entry.is_dir() else f"{folder}{entry.name}"
        yield name
        if entry.is_dir() and depth < MAX_DEPTH and os.access(entry, os.R_OK):
            yield from _walk(root, name, depth + 1)


def _locate_on_hub(repo: Repo) -> HubDataset:
    from huggingface_hub import HfApi, constants

    # The Hub's cache holds only the heads that were downloaded, which offline would pass for all of them.
    name = fingerprint(constants.ENDPOINT, repo.id, repo.revision or "main")
    note = Path(constants.HF_ASSETS_CACHE).expanduser() / "eigenhouse" / f"{name}.json"
    known = None
    with suppress(OSError, EigenhouseError, KeyError):
        noted = read_document(note)
        known = HubDataset(repo.id, noted["commit"], repo, noted["files"])
    try:
        commit = dataset_commit(repo)
    except HubUnreachable:
        if known is None:
            raise
        log.info("The Hub is out of reach. Using the cached %s (%.8s).", repo.id, known.revision)
        return known
    if known is not None and known.revision == commit:
        return known
    files = ask_hub(repo, lambda: HfApi().list_repo_files(repo.id, revision=commit, repo_type="dataset"))
    with suppress(OSError):
        write_document(note, {"commit": commit, "files": files})
    return HubDataset(repo.id, commit, repo, files)
