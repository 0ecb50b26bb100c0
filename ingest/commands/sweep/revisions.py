"""The checkpoints in a Hub repo: its branches and tags."""

from dataclasses import dataclass

from eigenhouse.ingest.commands.sweep.found import Found, require_few
from eigenhouse.ingest.sources.base import Source
from eigenhouse.ingest.sources.checkpoint_names import parse_checkpoint_name
from eigenhouse.ingest.sources.files import is_runnable
from eigenhouse.ingest.sources.hub import HubSource, resolve
from eigenhouse.ingest.sources.hub_access import Repo, ask_hub
from eigenhouse.warehouse.errors import EigenhouseError


@dataclass(frozen=True)
class Revisions:
    """A model repo whose branches or tags are checkpoints."""

    origin: str

    @property
    def name(self) -> str:
        return self.origin.rpartition("/")[2]

    def find(self) -> list[Found]:
        """Return every branch and tag, from one request."""
        from huggingface_hub import HfApi

        refs = ask_hub(Repo(self.origin), lambda: HfApi().list_repo_refs(self.origin))
        # An annotated tag is an object with a hash of its own, so a tag's commit is looked up when chosen.
        commits: dict[str, str | None] = dict.fromkeys(tag.name for tag in refs.tags)
        commits |= {branch.name: branch.target_commit for branch in refs.branches}
        require_few(len(commits), self.origin)
        if len(commits) < 2:
            raise EigenhouseError(
                f"{self.origin} has only one revision. Use `eigenhouse ingest model` or, if its checkpoints "
                f"are files or subfolders, run `hf download {self.origin} --local-dir DIR` and sweep DIR."
            )
        return [Found(name, *parse_checkpoint_name(name), name, commit) for name, commit in commits.items()]

    def sources(self, chosen: list[Found]) -> list[Source]:
        """Return a source for each checkpoint, pinned to its commit."""
        commits = [checkpoint.commit or resolve(self.origin, checkpoint.entry)[0] for checkpoint in chosen]
        # A few revisions speak for all: listing each would spend a rerun's rate limit on nothing.
        sample = dict.fromkeys(commits[index] for index in (-1, 0, len(commits) // 2))
        runnable = any(is_runnable(resolve(self.origin, commit)[1]) for commit in sample)
        return [
            HubSource(self.origin, commit, runnable, checkpoint.entry)
            for checkpoint, commit in zip(chosen, commits, strict=True)
        ]

    def holds(self, source: str) -> bool:
        """Return whether a stored `checkpoints.source` is this repo."""
        return source.partition(" ")[0].lower() == self.origin.lower()
