"""What a probe is called and what it holds, found without a tokenizer or a model."""

from __future__ import annotations

import functools
import os
from dataclasses import dataclass
from pathlib import Path

from eigenhouse.ingest._options import Options
from eigenhouse.warehouse._errors import EigenhouseError
from eigenhouse.warehouse._jobs import fingerprint

DEFAULT_CONTEXT = 512
DEFAULT_SEQUENCES = 16


@dataclass(frozen=True)
class ProbeIdentity:
    """A probe's default name, where it came from, and a hash of its content and shape."""

    name: str
    source: str
    digest: str


def identify_probe(options: Options) -> ProbeIdentity:
    """Return the identity of the probe that `options` describe."""
    shape = (options.sequences or DEFAULT_SEQUENCES, options.context or DEFAULT_CONTEXT)
    given = options.text or options.token_ids or options.dataset
    if given is None:
        name, source, content = "pydoc", "pydoc_data.topics", fingerprint(default_text())
    else:
        path = Path(given).expanduser()
        if not path.is_file():
            raise EigenhouseError(f"There is no file {path}. Check the probe's path.")
        if options.token_ids is not None:
            import numpy as np

            height, width = np.load(path, mmap_mode="r").shape
            shape = (options.sequences or height, options.context or width)
        status = path.stat()
        name, source = path.stem, os.path.abspath(path)
        content = _hash_file(source, status.st_size, status.st_mtime_ns, status.st_ctime_ns)
    return ProbeIdentity(f"{name}-{shape[0]}x{shape[1]}", source, fingerprint(content, shape))


def default_text() -> str:
    """Return Python's own help pages, which every installation has."""
    from pydoc_data.topics import topics

    return "\n\n".join(topics[name] for name in sorted(topics))


@functools.lru_cache(maxsize=64)
def _hash_file(path: str, *_stamp: int) -> str:
    import xxhash

    digest = xxhash.xxh3_128()
    with open(path, "rb") as file:
        while block := file.read(2**22):
            digest.update(block)
    return digest.hexdigest()
