"""Taking a probe's file, and any layout, along to another machine."""

import os
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any, TypeVar

from eigenhouse.ingest.basics.options import ProbeOptions
from eigenhouse.ingest.probes.identity import INPUTS

MAX_CARRIED_BYTES = 8 * 2**20
_INPUTS = (*INPUTS, "layout")
_Options = TypeVar("_Options", bound=ProbeOptions)


def packed(options: _Options, files: dict[str, bytes]) -> _Options:
    """Return options that do not depend on the current folder. A small probe file is added to `files`."""
    changes: dict[str, Any] = {}
    for name in _INPUTS:
        given = getattr(options, name, None)
        if given and os.path.exists(path := os.path.abspath(os.path.expanduser(given))):
            if os.path.isfile(path) and os.path.getsize(path) <= MAX_CARRIED_BYTES:
                files[path] = Path(path).read_bytes()
            changes[name] = path
    return replace(options, **changes)


def unpacked(options: _Options, files: Mapping[str, bytes], folder: Path) -> _Options:
    """Return options that read the carried file, from a copy in the new `folder`."""
    changes: dict[str, Any] = {}
    for name in _INPUTS:
        if (given := getattr(options, name, "")) in files:
            (folder / name).mkdir(parents=True)
            (copy := folder / name / os.path.basename(given)).write_bytes(files[given])
            changes[name] = str(copy)
    return replace(options, **changes)
