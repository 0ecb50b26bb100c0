"""Reading what `torch.save` wrote, without running any of it."""

import pickle
import re
import warnings
import zipfile
from pathlib import Path

import torch

from eigenhouse.ingest.models.weights.contents import Contents
from eigenhouse.ingest.models.weights.in_memory import read_checkpoint
from eigenhouse.warehouse.errors import EigenhouseError

MAX_PICKLE_BYTES = 64 * 2**20  # names and shapes; the values lie beside the pickle
MAX_EXPANSION = 100  # of a file's size, by compression or by tensors that repeat their storage
_SLACK_BYTES = 2**24


def read_torch_file(path: Path) -> Contents:
    """Return the file's tensors. Their values stay on disk, unless the file is compressed or pre-1.6."""
    limit = MAX_EXPANSION * path.stat().st_size + _SLACK_BYTES
    contents = read_checkpoint(_load(path, limit), str(path))
    if (n_values := sum(tensor.size for tensor in contents.tensors)) > limit:
        raise _damaged(path, f"it is far too small for its {n_values:,} values")
    return contents


def _load(path: Path, limit: int) -> object:
    try:
        with warnings.catch_warnings(action="ignore"):
            return torch.load(path, map_location="cpu", weights_only=True, mmap=_can_map(path, limit))
    except EigenhouseError:
        raise
    except Exception as error:  # a damaged pickle can raise anything
        if isinstance(error, MemoryError) or "allocate memory" in str(error):
            raise EigenhouseError(
                f"{path} asks for more memory than there is. If it is whole, save it as sharded "
                "safetensors, which are read in blocks."
            ) from error
        needed = re.search(r"GLOBAL ([\w.]+)", str(error))
        if isinstance(error, pickle.UnpicklingError) and needed:
            raise EigenhouseError(
                f"{path} needs the Python object {needed[1]}, and loading that could run any code, so it was "
                "not loaded. If you trust the file, load it with `torch.load(path, weights_only=False)` and "
                "save only the state dict, with `torch.save` or `safetensors.torch.save_file`."
            ) from error
        raise _damaged(path, type(error).__name__) from error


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
