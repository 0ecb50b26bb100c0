"""Reading what `torch.save` wrote, without running any of it."""

import pickle
import re
import threading
import warnings
import zipfile
from pathlib import Path

import torch

from eigenhouse.ingest.models.weights.contents import Contents
from eigenhouse.ingest.models.weights.formats.stand_ins import needs_object, stand_in
from eigenhouse.ingest.models.weights.in_memory import read_checkpoint
from eigenhouse.warehouse.basics.errors import EigenhouseError

MAX_PICKLE_BYTES = 64 * 2**20  # names and shapes; the values lie beside the pickle
MAX_EXPANSION = 100  # of a file's size, by compression or by tensors that repeat their storage
MAX_OBJECTS = 200  # kinds
_SLACK_BYTES = 2**24
_NEEDED = re.compile(r"GLOBAL ([\w.]+)")
_allowing = threading.Lock()  # torch keeps one list of trusted objects for the whole process


def contents_of(checkpoint: object, path: Path, origin: str, choice: str | None) -> Contents:
    """Return the tensors of a checkpoint that was loaded from `path`."""
    contents = read_checkpoint(checkpoint, origin, choice)
    if (n_values := sum(tensor.size for tensor in contents.tensors)) > _most_bytes(path):
        raise _damaged(path, f"it is far too small for its {n_values:,} values")
    return contents


def _most_bytes(path: Path) -> int:
    return MAX_EXPANSION * path.stat().st_size + _SLACK_BYTES


def load_safely(path: Path) -> object:
    """Return what a file holds, with an inert stand-in for each object that is not a tensor or container.

    The tensors' values stay on disk, unless the file is compressed or from before torch 1.6.
    """
    objects: set[str] = set()
    try:
        with warnings.catch_warnings(action="ignore"):
            return _load_with_stand_ins(path, objects, mmap=_can_map(path, _most_bytes(path)))
    except EigenhouseError:
        raise
    except Exception as error:  # a damaged pickle can raise anything
        if isinstance(error, MemoryError) or "allocate memory" in str(error):
            raise EigenhouseError(
                f"{path} asks for more memory than there is. If it is whole, save it as sharded "
                "safetensors, which are read in blocks."
            ) from error
        if needed := _NEEDED.search(str(error)):
            raise needs_object(str(path), needed[1]) from error
        if "persistent_load of storage" in str(error):  # before torch 1.6, a module came with its source
            raise needs_object(str(path), "torch.nn.Module") from error
        if objects:
            # Most likely a tensor of another class, such as one rank's part of a DTensor.
            raise needs_object(
                str(path), min(objects, key=lambda name: ("Tensor" not in name, name))
            ) from error
        if "Unsupported operand 149" in str(error):
            raise _damaged(path, "it uses pickle protocol 4 or 5, and only 2 can be read safely") from error
        raise _damaged(path, type(error).__name__) from error


def _load_with_stand_ins(path: Path, objects: set[str], *, mmap: bool) -> object:
    """Load a file, with an inert stand-in for each object that torch does not trust. Note their names."""
    while len(objects) <= MAX_OBJECTS:
        try:
            with _allowing, torch.serialization.safe_globals([(stand_in(name), name) for name in objects]):
                return torch.load(path, map_location="cpu", weights_only=True, mmap=mmap)
        except pickle.UnpicklingError as error:
            needed = _NEEDED.search(str(error))
            if needed is None or needed[1] in objects:
                raise
            # An archive lists them all at once. Torch reports those of an older file one by one.
            if not objects and zipfile.is_zipfile(path):
                objects.update(torch.serialization.get_unsafe_globals_in_checkpoint(path))
            objects.update([needed[1]] if "." in needed[1] else [needed[1], f"builtins.{needed[1]}"])
    raise _damaged(path, f"it needs over {MAX_OBJECTS} kinds of Python object")


def _can_map(path: Path, limit: int) -> bool:
    with path.open("rb") as file:
        if file.read(4) != b"PK\x03\x04":
            return False
    with zipfile.ZipFile(path) as archive:
        members = archive.infolist()
    if any(member.filename.endswith("/constants.pkl") for member in members):
        raise EigenhouseError(f"{path} is a TorchScript program. Save the model's `state_dict()` instead.")
    pickled = sum(member.file_size for member in members if member.filename.endswith(".pkl"))
    if pickled > MAX_PICKLE_BYTES:
        raise _damaged(path, f"it has over {MAX_PICKLE_BYTES >> 20} MB of other objects")
    if sum(member.file_size for member in members) > limit:
        raise _damaged(path, "it unpacks to far more than any checkpoint of its size")
    # torch would map compressed bytes as if they were values.
    return all(member.compress_type == zipfile.ZIP_STORED for member in members)


def _damaged(path: Path, detail: str) -> EigenhouseError:
    return EigenhouseError(
        f"{path} is truncated or is not a PyTorch checkpoint of plain tensors ({detail}). "
        "Download it again, or save the state dict with `torch.save`."
    )
