"""A checkpoint on the Hugging Face Hub, pinned to one commit."""

from __future__ import annotations

import functools
import re
import sys
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from eigenhouse.ingest.basics.progress import log, some_names
from eigenhouse.ingest.sources.files import (
    CHAT_TEMPLATE,
    WEIGHT_SUFFIXES,
    config_in,
    describing_files,
    is_runnable,
    listing,
    module_files,
    other_sets,
    require_weight_files,
    set_name,
    weight_files,
)
from eigenhouse.ingest.sources.hub_access import HubFault, HubUnreachable, Repo, ask_hub, download
from eigenhouse.warehouse.basics.errors import EigenhouseError
from eigenhouse.warehouse.basics.files import read_document


@dataclass(frozen=True)
class HubSource:
    """A `Source` for one commit of a model repo."""

    origin: str
    revision: str
    runnable: bool
    ref: str  # the branch or tag that led to the commit
    listed: tuple[str, ...] | None = None  # None to list the files only if they come to be needed
    scratch: Path | None = None  # takes the downloads in place of the user's cache
    cache_only: bool = False  # `listed` is what the cache holds, since the Hub could not be asked
    choice: str | None = None  # among its sets of weights

    @property
    def name(self) -> str:
        return self.origin.rpartition("/")[2]

    @property
    def may_take_no_tokens(self) -> bool:
        return "preprocessor_config.json" in (self.listed or ())

    def config(self) -> Mapping[str, Any]:
        return config_in(self._download(["config.json"])) if "config.json" in self.files else {}

    def stamp(self) -> str:
        return self.digest()

    def digest(self) -> str:
        # The cache may hold only a set that --weights once chose, which must not pass for the commit's own.
        held = weight_files(self.files) if self.cache_only and self.choice is None else []
        is_usual = all(name.startswith(("model.", "model-", "pytorch_model")) for name in held)
        return self.revision if is_usual else f"{self.revision}/{held[0]}"

    def fetch(self, *, weights: bool, tokenizer: bool) -> Path:
        names = describing_files(self.files, tokenizer=tokenizer, choice=self.choice)
        needs_cached = tokenizer and self.cache_only
        if needs_cached and names == describing_files(self.files, tokenizer=False, choice=self.choice):
            raise EigenhouseError(
                f"The cached copy of {self.origin} has no tokenizer. Run this once with the Hub in reach, or "
                "give --token-ids or --only weights."
            )
        names += [name for name in self.files if tokenizer and name == CHAT_TEMPLATE]
        if names and not weights:
            return self._download(names)
        folder = self._download(names + self._weight_files() + module_files(self.files))
        if self.scratch is None:
            # A download by commit leaves no note of the branch, which offline mode needs to find it again.
            with suppress(EigenhouseError, OSError):
                cached = locate_in_cache(self.origin, self.ref)
                if cached is None or cached.revision != self.revision:
                    download(
                        Repo(self.origin, self.ref), next(iter(names), self._weight_files()[0]), self.ref
                    )
        return folder

    @functools.cached_property
    def files(self) -> tuple[str, ...]:
        """The names of the files that could matter."""
        return resolve(self.origin, self.revision)[1] if self.listed is None else self.listed

    def _weight_files(self) -> list[str]:
        """Return the weights files, less any shards that an earlier upload left behind."""
        names = _require_weights(self.origin, self.ref, self.files, self.choice)
        index = next((name for name in names if name.endswith(".index.json")), None)
        if index is None:
            return names
        shards = _shards_in(self._download([index]) / index)
        if missing := sorted(shards - set(names)):
            raise EigenhouseError(
                f"{self.origin}@{self.ref} lacks {len(missing)} of its {len(shards)} shards, first "
                f"{missing[0]!r:.200}. Choose another revision, or fetch it again once it is whole."
            )
        return [index, *sorted(shards)]

    def _download(self, names: list[str]) -> Path:
        """Return a folder that holds these files."""
        from huggingface_hub import try_to_load_from_cache

        cached = [try_to_load_from_cache(self.origin, name, revision=self.revision) for name in names]
        missing = [name for name, path in zip(names, cached, strict=True) if not isinstance(path, str)]
        if not missing:
            return Path(str(cached[0])).parent
        if self.scratch is None and any(name.endswith(WEIGHT_SUFFIXES) for name in missing):
            own = weight_files(self.files, self.choice)
            others = some_names(list(other_sets(self.files, own)))
            log.info("Downloading %s%s", self.origin, others and f": {set_name(own)}, and not {others}")
        # The Hub's own bars would garble ours, which takes over sys.stderr while it shows.
        show, repo = self.scratch is None and sys.stderr is sys.__stderr__, Repo(self.origin, self.ref)
        paths = [download(repo, name, self.revision, cache=self.scratch, show=show) for name in names]
        return paths[0].parent


def could_be_hub_id(text: str) -> bool:
    """Return whether `text`, which is no path here, has the form of a repo's id."""
    return bool(re.fullmatch(r"(\w[\w.-]*/)?\w[\w.-]*", text, re.ASCII)) and not text.endswith(
        WEIGHT_SUFFIXES
    )


def locate_on_hub(repo_id: str, revision: str | None, choice: str | None = None) -> HubSource:
    """Resolve a revision to its commit, downloading nothing. Without a network, a cached copy serves."""
    try:
        commit, files = resolve(repo_id, revision)
    except (HubUnreachable, HubFault):
        if (cached := locate_in_cache(repo_id, revision, choice)) is None:
            raise
        log.info("The Hub is out of reach. Using the cached %s (%.8s).", repo_id, cached.revision)
        return cached
    _require_weights(repo_id, revision or "main", files, choice)
    return HubSource(repo_id, commit, is_runnable(files, choice), revision or "main", files, choice=choice)


def locate_in_cache(repo_id: str, revision: str | None, choice: str | None = None) -> HubSource | None:
    """Return the copy in the user's Hugging Face cache, if that holds the weights."""
    from huggingface_hub import snapshot_download

    ref = revision or "main"
    with suppress(OSError, ValueError):
        snapshot = Path(
            str(snapshot_download(repo_id, revision=ref, local_files_only=True, allow_patterns=[]))
        )
        files = _relevant(name for name in listing(snapshot) if (snapshot / name).is_file())
        if weight_files(files):
            return HubSource(
                repo_id, snapshot.name, is_runnable(files, choice), ref, files, cache_only=True, choice=choice
            )
    return None


def resolve(repo_id: str, revision: str | None) -> tuple[str, tuple[str, ...]]:
    """Return a revision's commit and the names of the files that could matter."""
    from huggingface_hub import HfApi

    info = ask_hub(Repo(repo_id, revision), lambda: HfApi().model_info(repo_id, revision=revision or None))
    return str(info.sha), _relevant(file.rfilename for file in info.siblings or ())


def file_hashes(repo_id: str, revision: str) -> dict[str, str | None]:
    """Return the Hub's hash of each file of a revision that could matter, downloading none."""
    from huggingface_hub import HfApi

    info = ask_hub(
        Repo(repo_id, revision), lambda: HfApi().model_info(repo_id, revision=revision, files_metadata=True)
    )
    hashes = {file.rfilename: file.lfs.sha256 if file.lfs else file.blob_id for file in info.siblings or ()}
    return {name: hashes[name] for name in _relevant(hashes)}


def _relevant(names: Iterable[str]) -> tuple[str, ...]:
    """Return the top-level files, and the weights in sentence-transformers' numbered folders."""
    names = sorted(names)
    modules = [name for name in module_files(names) if re.match("[0-9]+_", name)]
    return (*(name for name in names if "/" not in name), *modules)


def _shards_in(index: Path) -> set[str]:
    # A damaged index names none. The reader of weights then says what is wrong with it.
    with suppress(EigenhouseError):
        shard_of = read_document(index).get("weight_map")
        if isinstance(shard_of, dict):
            return {name for name in shard_of.values() if isinstance(name, str)}
    return set()


def _require_weights(repo_id: str, ref: str, files: tuple[str, ...], choice: str | None) -> list[str]:
    command = f"`hf download {repo_id} --local-dir DIR`"
    if not weight_files(files):
        raise EigenhouseError(
            f"{repo_id} has no safetensors or PyTorch weights at the top of {ref}. If they are on other "
            "branches, name one with --revision, or use `eigenhouse ingest sweep`. If they are in a "
            f"subfolder, run {command} and give its path."
        )
    try:
        return require_weight_files(files, f"{repo_id}@{ref}", choice)
    except EigenhouseError as error:
        raise EigenhouseError(f"{error} To have the files in a folder, run {command}.") from error
