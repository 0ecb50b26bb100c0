"""Reading a `torch.distributed.checkpoint` folder in any of its forms, without running any of its pickles."""

import functools
import io
import json
import math
import pickle
import pickletools
import re
import warnings
import zipfile
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from eigenhouse.ingest.math.arrays import Floats
from eigenhouse.ingest.models.architectures.names import Shape
from eigenhouse.ingest.models.weights.contents import Contents
from eigenhouse.ingest.models.weights.formats.blocks import Assembler, Block
from eigenhouse.ingest.models.weights.formats.safetensors_file import Header, read_header, read_header_at
from eigenhouse.ingest.models.weights.formats.stand_ins import stand_in, stands_for
from eigenhouse.ingest.models.weights.formats.state_dicts import MAX_NESTING, choose_set
from eigenhouse.ingest.models.weights.tensor import Tensor, read_range
from eigenhouse.ingest.sources import files
from eigenhouse.warehouse.basics.errors import EigenhouseError

MAX_METADATA_BYTES = 256 * 2**20  # of all ranks together
_MEMO = ("PUT", "BINPUT", "LONG_BINPUT")


@dataclass(eq=False)
class _Entry:
    """A tensor's description, as a leaf of the state dict."""

    key: str
    shape: Shape
    dtype: str
    blocks: list[Callable[[], Block]] = field(default_factory=list)  # only the chosen set's are looked for

    @property
    def ndim(self) -> int:
        return len(self.shape)


class _InertUnpickler(pickle.Unpickler):
    """Builds containers and stand-ins alone. No name in the pickle is ever looked up."""

    def find_class(self, module: str, name: str) -> type:
        return stand_in(f"{module}.{name}", takes_items=False)


def read_distributed(paths: Sequence[Path], choice: str | None) -> Contents:
    """Return the tensors of a checkpoint, given all its files. Each is put together when it is read."""
    folder = paths[0].parent
    metadata = [path for path in paths if path.name.endswith(".metadata")]
    assembler = Assembler(str(folder))

    def tensor_of(name: str, entry: object) -> Tensor | None:
        if not isinstance(entry, _Entry):
            return None
        return assembler.tensor(name, entry.shape, entry.dtype, [block() for block in entry.blocks])

    try:
        state = _described_by(metadata) if metadata else _in_safetensors(paths)
        return choose_set(state, str(folder), choice, tensor_of)
    except (EigenhouseError, OSError):
        raise
    except Exception as error:  # a damaged pickle or header can raise anything
        raise _damaged(metadata[0] if len(metadata) == 1 else folder, type(error).__name__) from error


def _described_by(metadata: Sequence[Path]) -> dict[str, Any]:
    """Read the form with one `.metadata` file, or with one for each rank."""
    folder = metadata[0].parent
    if sum(path.stat().st_size for path in metadata) > MAX_METADATA_BYTES:
        raise _damaged(metadata[0], f"the metadata is over {MAX_METADATA_BYTES >> 20} MB")
    if metadata[0].name != ".metadata":
        _require_series(folder, "rank", [int(re.sub(r"\D", "", path.name)) for path in metadata], first=0)
    entries: dict[str, _Entry] = {}
    keys_of: dict[str, Sequence[object]] = {}
    parts = _Parts(folder)
    for path in metadata:
        described = _unpickled(path.read_bytes()).state
        keys_of |= described.get("planner_data") or {}
        parts.add_entries(described, entries)
    return _nested(entries, keys_of)


def _in_safetensors(paths: Sequence[Path]) -> dict[str, Any]:
    """Read the form of `HuggingFaceStorageWriter`, where each header says where its blocks belong."""
    folder = paths[0].parent
    names = [found for path in paths if (found := files.RANK_SAFETENSORS.fullmatch(path.name))]
    _require_series(folder, "rank", [int(name["rank"]) for name in names], first=1)
    _require_series(folder, "file", [int(name["number"]) for name in names], 1, int(names[0]["count"]))
    entries: dict[str, _Entry] = {}
    for path in paths:
        header = read_header(path)
        if (corners := saved_corners(header)) is None:
            raise files.parallel_error(str(folder), [path.name, paths[-1].name])
        for key, tensor in header.tensors.items():
            # The files do not give a tensor's whole shape, so it is taken to end where its blocks do.
            entry = entries.setdefault(key, _Entry(key, tensor.shape, tensor.dtype))
            edges = zip(entry.shape, corners[key], tensor.shape, strict=True)
            entry.shape = tuple(max(reached, start + size) for reached, start, size in edges)
            entry.blocks.append(functools.partial(Block, corners[key], tensor.shape, tensor.values))
            if tensor.dtype != entry.dtype:
                raise _damaged(folder, f"its ranks disagree about the type of {key:.200}")
    return entries


def saved_corners(header: Header) -> dict[str, Shape] | None:
    """Return where each tensor of a safetensors file begins in the whole, if torch noted that."""
    if (noted := header.metadata.get("DCP_SHARDING_INFO")) is None:
        return None
    return {key: _sizes(block["saved_offsets"]) for key, block in json.loads(noted).items()}


def _require_series(folder: Path, what: str, numbers: Sequence[int], first: int, last: int = 0) -> None:
    present = set(numbers)
    missing = next((n for n in range(first, max(*present, last) + 1) if n not in present), None)
    if missing is not None:
        raise EigenhouseError(f"{folder} lacks {what} {missing}. Copy every rank's files into it.")


def _unpickled(content: bytes) -> Any:
    # Listing the instructions checks each length against the file. A pickle could otherwise ask for any
    # amount of memory, by a long string or by a large index into its memo.
    for instruction, argument, position in pickletools.genops(content):
        if instruction.name.startswith("EXT") or (instruction.name in _MEMO and argument > position):  # type: ignore[operator]
            raise ValueError(instruction.name)
    return _InertUnpickler(io.BytesIO(content)).load()


def _nested(entries: dict[str, _Entry], keys_of: dict[str, Sequence[object]]) -> dict[str, Any]:
    """Return the state dict as it was before torch joined its keys with dots."""
    top: dict[str, Any] = {}
    for key, entry in entries.items():
        *outer, name = map(str, keys_of.get(key) or [key])
        state = top
        for step in outer[:MAX_NESTING]:
            state = state.setdefault(step, {})
        state[".".join([*outer[MAX_NESTING:], name])] = entry
    return top


def _sizes(size: Any) -> Shape:
    sizes = tuple(size.arguments[0] if stands_for(size) else size)
    if not all(type(number) is int and number >= 0 for number in sizes):
        raise ValueError("a size is not a count")
    return sizes


class _Parts:
    """The `.distcp` files of a folder. Each holds its blocks as `torch.save` or safetensors wrote them."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._headers: dict[tuple[Path, int], tuple[Header, dict[str, Shape]]] = {}

    def add_entries(self, described: dict[str, Any], entries: dict[str, _Entry]) -> None:
        """Add the tensors and blocks that one metadata file describes."""
        places = {
            (index.state["fqn"], _sizes(index.state["offset"])): place.state
            for index, place in described["storage_data"].items()
            if index.state.get("offset") is not None
        }
        for key, held in described["state_dict_metadata"].items():
            if not str(stands_for(held)).endswith(".TensorStorageMetadata"):
                continue
            properties = held.state["properties"].state
            torch_type = properties["dtype"] if isinstance(properties, dict) else properties[0]
            whole, dtype = _sizes(held.state["size"]), torch_type.named.removeprefix("torch.")
            entry = entries.setdefault(key, _Entry(key, whole, dtype))
            if (entry.shape, entry.dtype) != (whole, dtype):
                raise _damaged(self._folder, f"its ranks disagree about the shape of {key:.200}")
            for chunk in held.state["chunks"]:
                corner, shape = _sizes(chunk.state["offsets"]), _sizes(chunk.state["sizes"])
                if math.prod(shape):
                    place = places.get((key, corner), {})
                    entry.blocks.append(functools.partial(self._block, entry, corner, shape, place))

    def _block(self, entry: _Entry, corner: Shape, shape: Shape, place: dict[str, Any]) -> Block:
        """Return a block, having checked that its file can hold it."""
        if transforms := place.get("transform_descriptors"):
            raise EigenhouseError(
                f"{self._folder} was saved through the extension {transforms[0]!s:.60}. Convert it with "
                "`torch.distributed.checkpoint.format_utils.dcp_to_torch_save`, and ingest that file."
            )
        name, (offset, n_bytes) = place["relative_path"], _sizes([place["offset"], place["length"]])
        path = self._folder / name
        if path.name != name or not path.is_file():
            raise EigenhouseError(
                f"{self._folder} lacks its part {name!r:.200}. Copy every rank's files into it."
            )
        if offset + n_bytes > path.stat().st_size or math.prod(shape) > n_bytes:
            raise _damaged(path, "it is shorter than its tensors")
        return Block(
            corner, shape, functools.partial(self._load, entry, corner, shape, path, offset, n_bytes)
        )

    def _load(self, entry: _Entry, corner: Shape, shape: Shape, path: Path, offset: int, size: int) -> Floats:
        try:
            # A safetensors header begins with its length in 8 bytes, and is JSON.
            if bytes(read_range(path, offset, 10))[8:] != b'{"':
                return _torch_saved(read_range(path, offset, size).data, shape, entry.dtype)
            if (path, offset) not in self._headers:
                header = read_header_at(path, offset)
                self._headers[path, offset] = header, saved_corners(header) or {}
            header, corners = self._headers[path, offset]
            tensor = header.tensors[entry.key]
            if (corners[entry.key], tensor.shape, tensor.dtype) != (corner, shape, entry.dtype):
                raise ValueError("another tensor")
            return tensor.values()
        except (EigenhouseError, MemoryError):
            raise
        except Exception as error:  # a damaged pickle can raise anything
            raise _damaged(path, f"no plain tensor of the right shape is at byte {offset}") from error


def _torch_saved(content: memoryview, shape: Shape, dtype: str) -> Floats:
    import torch

    saved = io.BytesIO(content)
    with zipfile.ZipFile(saved) as archive:
        if sum(member.file_size for member in archive.infolist()) > len(content):
            raise ValueError("compressed")
    saved.seek(0)
    with warnings.catch_warnings(action="ignore"):
        value = torch.load(saved, map_location="cpu", weights_only=True)
    if tuple(value.shape) != shape or str(value.dtype) != f"torch.{dtype}":
        raise ValueError("another tensor")
    return np.asarray((value if dtype == "float64" else value.float()).numpy(force=True))


def _damaged(path: Path, detail: str) -> EigenhouseError:
    return EigenhouseError(
        f"{path} is truncated or is not of a torch.distributed checkpoint ({detail}). Copy or save it again."
    )
