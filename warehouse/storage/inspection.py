"""Whether a job's files are what its manifest says."""

import hashlib
import os
from pathlib import Path

from eigenhouse.warehouse.storage.manifest import DataFile, Manifest


class Inspector:
    """Looks at a file that several jobs share only once, for as long as this object lives."""

    def __init__(self, folder: Path, *, verify: bool) -> None:
        self._folder = str(folder)
        self._verify = verify
        self._shared: dict[str, str | None] = {}
        self._digests: dict[str, dict[str, str]] = {}

    def damage(self, job: Manifest) -> str | None:
        """Say what is wrong with a job's files. Only `verify` reads them, and so notices altered bytes."""
        found = [problem for file in job.files if (problem := self._problem(job, file))]
        return "; ".join(found) or None

    def _problem(self, job: Manifest, file: DataFile) -> str | None:
        if file.own_digest is None:
            return self.file_problem(file)
        if file.name not in self._shared:
            self._shared[file.name] = self.file_problem(file)
        # An altered byte in a shared file damages only the jobs whose rows it changes.
        digest = self._digests.get(file.name, {}).get(str(job.key.checkpoint))
        return None if digest == file.own_digest else self._shared[file.name]

    def file_problem(self, file: DataFile) -> str | None:
        path = f"{self._folder}/{file.name}"
        try:
            size = os.stat(path).st_size
            if size != file.n_bytes:
                state = "truncated" if size < file.n_bytes else "altered"
                return f"data/{file.name} is {state}: {size} bytes, not {file.n_bytes}"
            if not self._verify:
                return None
            with open(path, "rb") as opened:
                if hashlib.file_digest(opened, "sha256").hexdigest() == file.sha256:
                    return None
            if file.own_digest is not None:
                from eigenhouse.warehouse.storage.shared_files import digests_if_readable

                self._digests[file.name] = digests_if_readable(Path(path).read_bytes())
        except FileNotFoundError:
            return f"data/{file.name} is missing"
        return f"data/{file.name} is altered: its checksum differs"
