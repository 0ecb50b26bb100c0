"""A checkpoint on the Hugging Face Hub, pinned to one commit."""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path

from eigenhouse.ingest._sources.files import describing_files, is_runnable, weight_files
from eigenhouse.warehouse._errors import EigenhouseError


@dataclass(frozen=True)
class HubSource:
    """A `Source` for one commit of a model repo."""

    origin: str
    revision: str
    files: tuple[str, ...]

    @property
    def name(self) -> str:
        return self.origin.rpartition("/")[2]

    @property
    def runnable(self) -> bool:
        return is_runnable(self.files)

    def stamp(self) -> str:
        return self.revision

    def digest(self) -> str:
        return self.revision

    def fetch(self, *, weights: bool, tokenizer: bool) -> Path:
        from huggingface_hub import hf_hub_download

        names = describing_files(self.files, tokenizer=tokenizer) + (
            weight_files(self.files) if weights else []
        )
        paths = [hf_hub_download(self.origin, name, revision=self.revision) for name in names]
        return Path(paths[0]).parent


def locate_on_hub(repo_id: str, revision: str | None) -> HubSource:
    """Resolve a revision to its commit, downloading nothing."""
    from huggingface_hub import HfApi

    try:
        info = HfApi().model_info(repo_id, revision=revision)
    except Exception as error:
        raise EigenhouseError(
            f"{repo_id} is neither a path nor a Hub model that can be read: {error}"
        ) from error
    return HubSource(repo_id, str(info.sha), tuple(file.rfilename for file in info.siblings or ()))
