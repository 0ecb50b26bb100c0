"""Reading a model folder or a weights file: its shards, its config, and what is wrong with them."""

import json
import os
from dataclasses import replace
from pathlib import Path
from typing import Any

from eigenhouse.ingest.models.weights.contents import Contents
from eigenhouse.ingest.models.weights.safetensors_file import read_safetensors
from eigenhouse.ingest.sources.files import SHARD, gguf_error, require_weight_files
from eigenhouse.warehouse.errors import EigenhouseError

MAX_CONFIG_BYTES = 16 * 2**20
MAX_INDEX_BYTES = 64 * 2**20


def read_path(path: Path) -> Contents:
    """Return the tensors of a folder or file, with the config that is in it or beside it."""
    try:
        contents = _read_folder(path) if path.is_dir() else _read_lone_file(path)
        folder = path if path.is_dir() else path.parent
        return replace(
            contents,
            config=contents.config or _read_json(folder / "config.json") or {},
            adapter_config=_read_json(folder / "adapter_config.json"),
        )
    except OSError as error:
        raise EigenhouseError(
            f"Cannot read {error.filename or path}: {error.strerror or error}. Check its permissions."
        ) from error
    except MemoryError as error:  # safetensors maps the whole file to check its header
        raise EigenhouseError(
            f"Ran out of memory while opening {path}. Raise any limit on virtual memory (ulimit -v) above "
            "the size of its largest file, or save it in smaller shards."
        ) from error


def _read_lone_file(path: Path) -> Contents:
    shard = SHARD.search(path.name)
    if path.name.endswith(".index.json") or (shard and int(shard["count"]) > 1):
        raise EigenhouseError(f"{path} is one part of a sharded checkpoint. Give its folder, {path.parent}.")
    return _read_file(path)


def _read_folder(folder: Path) -> Contents:
    names = require_weight_files(sorted(os.listdir(folder)), str(folder))
    index = next((name for name in names if name.endswith(".index.json")), None)
    shard_of = {} if index is None else _read_index(folder / index)
    wanted = sorted(set(shard_of.values())) or _all_shards(names)
    if missing := [name for name in wanted if name not in names]:
        raise EigenhouseError(
            f"{folder} lacks {len(missing)} of its {len(wanted)} shards, first {missing[0]!r:.200}. "
            "Download or copy the checkpoint again."
        )
    shards = [_read_file(folder / name) for name in wanted]
    tensors = [tensor for shard in shards for tensor in shard.tensors]
    if absent := sorted(set(shard_of) - {tensor.name for tensor in tensors}):
        raise EigenhouseError(
            f"{folder / shard_of[absent[0]]} lacks {absent[0]!r:.200}, which {index} puts there. "
            "Download or copy the checkpoint again."
        )
    return Contents(str(folder), tensors, shards[0].config)


def _all_shards(names: list[str]) -> list[str]:
    """Return every name in the series of `x-00001-of-00003`, present or not."""
    first = SHARD.search(names[0])
    if first is None:
        return names
    before, after = names[0][: first.start("number")], names[0][first.end("number") :]
    start = min(int(first["number"]), 1)
    numbers = range(start, max(int(first["count"]), 1) + 1)
    return [f"{before}{number:0{len(first['number'])}}{after}" for number in numbers]


def _read_index(path: Path) -> dict[str, str]:
    shard_of = (_read_json(path, MAX_INDEX_BYTES) or {}).get("weight_map")
    if not (isinstance(shard_of, dict) and shard_of and all(isinstance(n, str) for n in shard_of.values())):
        raise EigenhouseError(f"{path} has no weight_map from tensors to files. Download or save it again.")
    return shard_of


def _read_file(path: Path) -> Contents:
    if not path.is_file():
        raise EigenhouseError(f"{path} is missing, a broken link or not a file. Download or copy it again.")
    with path.open("rb") as file:
        start = file.read(64)
    if start.startswith(b"version https://git-lfs"):
        raise EigenhouseError(f"{path} is a Git LFS pointer, not the weights. Run `git lfs pull` there.")
    if start.startswith(b"GGUF") or path.suffix == ".gguf":
        raise gguf_error(str(path))
    if path.suffix == ".safetensors" or (start[8:10] == b'{"' and not start.startswith(b"PK")):
        return Contents(str(path), read_safetensors(path))
    from eigenhouse.ingest.models.weights.torch_file import read_torch_file

    return read_torch_file(path)


def _read_json(path: Path, limit: int = MAX_CONFIG_BYTES) -> dict[str, Any] | None:
    if not path.is_file():
        return None
    if path.stat().st_size > limit:
        raise EigenhouseError(f"{path} is over {limit >> 20} MB. Restore the model's own file.")
    try:
        document = json.loads(path.read_bytes())
    except (ValueError, RecursionError) as error:
        raise EigenhouseError(f"{path} is not valid JSON ({error}). Mend it or download it again.") from error
    if not isinstance(document, dict):
        raise EigenhouseError(f"{path} is not a JSON object. Restore the model's own file.")
    return document
