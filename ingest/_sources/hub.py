"""A checkpoint on the Hugging Face Hub, pinned to one commit."""

from __future__ import annotations

import functools
import re
import sys
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from eigenhouse.ingest._progress import log
from eigenhouse.ingest._sources.files import WEIGHT_SUFFIXES, describing_files, is_runnable, weight_files
from eigenhouse.ingest._sources.hub_access import HubUnreachable, Repo, ask_hub, call_hub
from eigenhouse.warehouse._errors import EigenhouseError
from eigenhouse.warehouse._files import replacing


@dataclass(frozen=True)
class HubSource:
    """A `Source` for one commit of a model repo."""

    origin: str
    revision: str
    runnable: bool
    ref: str  # the branch or tag that led to the commit
    listed: tuple[str, ...] | None = None  # None to list the files only if they come to be needed
    scratch: Path | None = None  # takes the downloads in place of the user's cache

    @property
    def name(self) -> str:
        return self.origin.rpartition("/")[2]

    def stamp(self) -> str:
        return self.revision

    def digest(self) -> str:
        return self.revision

    def fetch(self, *, weights: bool, tokenizer: bool) -> Path:
        from huggingface_hub import hf_hub_download

        names = describing_files(self._files, tokenizer=tokenizer)
        if weights or not names:
            names += _require_weights(self.origin, self.ref, self._files)
        cached = _cache_folder(self.origin) / "snapshots" / self.revision
        missing = [name for name in names if not (cached / name).is_file()]
        if not missing:
            return cached
        if self.scratch is None and weight_files(missing):
            log.info("Downloading %s", self.origin)
        # The Hub's own bars would garble ours, which takes over sys.stderr while it shows.
        bar = None if self.scratch is None and sys.stderr is sys.__stderr__ else _hidden_bar()
        download = functools.partial(
            hf_hub_download, self.origin, revision=self.revision, cache_dir=self.scratch, tqdm_class=bar
        )
        repo = Repo(self.origin, self.ref)
        paths = [call_hub(repo, functools.partial(download, name)) for name in names]
        if self.scratch is None:
            self._remember_ref()
        return Path(str(paths[0])).parent

    @functools.cached_property
    def _files(self) -> tuple[str, ...]:
        return resolve(self.origin, self.revision)[1] if self.listed is None else self.listed

    def _remember_ref(self) -> None:
        # A download by commit leaves no note of the branch, which offline mode needs to find it again.
        if self.ref != self.revision:
            with suppress(OSError), replacing(_cache_folder(self.origin) / "refs" / self.ref) as temporary:
                temporary.write_text(self.revision)


def could_be_hub_id(text: str) -> bool:
    """Return whether `text`, which is no path here, has the form of a repo's id."""
    return bool(re.fullmatch(r"(\w[\w.-]*/)?\w[\w.-]*", text, re.ASCII)) and not text.endswith(
        WEIGHT_SUFFIXES
    )


def locate_on_hub(repo_id: str, revision: str | None) -> HubSource:
    """Resolve a revision to its commit, downloading nothing. Without a network, a cached copy serves."""
    try:
        commit, files = resolve(repo_id, revision)
    except HubUnreachable:
        if (cached := locate_in_cache(repo_id, revision)) is None:
            raise
        log.info("The Hub is out of reach. Using the cached %s (%.8s).", repo_id, cached.revision)
        return cached
    _require_weights(repo_id, revision or "main", files)
    return HubSource(repo_id, commit, is_runnable(files), revision or "main", files)


def locate_in_cache(repo_id: str, revision: str | None) -> HubSource | None:
    """Return the copy in the user's Hugging Face cache, if that holds the weights."""
    folder, ref = _cache_folder(repo_id), revision or "main"
    with suppress(OSError, ValueError):
        noted = folder / "refs" / ref
        commit = noted.read_text().strip() if noted.is_file() else ref
        files = tuple(
            sorted(path.name for path in (folder / "snapshots" / commit).iterdir() if path.is_file())
        )
        if weight_files(files):
            return HubSource(repo_id, commit, is_runnable(files), ref, files)
    return None


def resolve(repo_id: str, revision: str | None) -> tuple[str, tuple[str, ...]]:
    """Return a revision's commit and the names of its files."""
    from huggingface_hub import HfApi

    info = ask_hub(Repo(repo_id, revision), lambda: HfApi().model_info(repo_id, revision=revision or None))
    return str(info.sha), tuple(file.rfilename for file in info.siblings or ())


def _hidden_bar() -> Any:
    from huggingface_hub.utils import tqdm

    return functools.partial(tqdm, disable=True)


def _cache_folder(repo_id: str) -> Path:
    from huggingface_hub import constants

    return Path(constants.HF_HUB_CACHE).expanduser() / "--".join(["models", *repo_id.split("/")])


def _require_weights(repo_id: str, ref: str, files: tuple[str, ...]) -> list[str]:
    if found := weight_files(files):
        return found
    raise EigenhouseError(
        f"{repo_id} has no safetensors or PyTorch weights at the top of {ref}. If they are on other "
        "branches, name one with --revision, or use `eigenhouse ingest sweep`. If they are in a subfolder, "
        "download it and give its path."
    )
