"""Reading a model or state dict that is in memory."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import torch

from eigenhouse.ingest.math.spectra import Floats
from eigenhouse.ingest.models.architectures.config import config_of_checkpoint, config_of_module
from eigenhouse.ingest.models.weights.contents import Contents
from eigenhouse.ingest.models.weights.tensor import Tensor
from eigenhouse.warehouse.errors import EigenhouseError

STATE_KEYS = ("model", "state_dict", "model_state_dict", "module")
_MAX_NESTING = 3


def read_object(model: object) -> Contents:
    """Return the tensors of a `torch.nn.Module` or state dict. Nothing is copied or changed."""
    if isinstance(model, Mapping):
        return read_checkpoint(model, "The state dict")
    if not isinstance(model, torch.nn.Module):
        raise EigenhouseError(
            f"Cannot read weights from a {type(model).__name__}. "
            "Give a path, a Hub id, a torch.nn.Module or a state dict."
        )
    # Wrappers add to the names of buffers but not to the state dict's, so they are matched by identity.
    tables = {id(buffer) for buffer in model.buffers() if buffer.is_floating_point() and buffer.ndim > 1}
    state = {
        name: value
        for name, value in model.state_dict(keep_vars=True).items()
        if id(value) not in tables or "scale" in name or "weight" in name
    }
    origin = type(model).__name__
    return Contents(origin, _tensors(state, origin), config_of_module(model), _adapter_config(model))


def read_checkpoint(checkpoint: object, origin: str) -> Contents:
    """Return the tensors of a state dict, or of a training checkpoint that holds one."""
    state = find_state(checkpoint, origin)
    assert isinstance(checkpoint, Mapping)
    return Contents(origin, _tensors(state, origin), config_of_checkpoint(checkpoint) or {})


def find_state(checkpoint: object, origin: str) -> Mapping[Any, Any]:
    """Return the state dict, from the top of a checkpoint or under one of the usual keys."""
    if not isinstance(checkpoint, Mapping):
        raise EigenhouseError(
            f"{origin} holds a {type(checkpoint).__name__}, and no matrix by name. Save `model.state_dict()`."
        )
    state = checkpoint
    for _ in range(_MAX_NESTING):
        inner = (state[key] for key in STATE_KEYS if isinstance(state.get(key), Mapping) and state[key])
        state = next(inner, state)
    n_axes = [value.ndim for value in state.values() if isinstance(value, torch.Tensor | np.ndarray)]
    # A shard may hold only vectors, and then it holds nothing else.
    if max(n_axes, default=0) < 2 and len(n_axes) < len(state):
        keys = ", ".join(f"{key!r:.40}" for key in list(state)[:8]) or "none"
        raise EigenhouseError(
            f"{origin} has no matrix at the top or under {', '.join(STATE_KEYS[:3])} (its keys: {keys}). "
            "Save the model's state dict in one of those places."
        )
    return state


def _tensors(state: Mapping[Any, Any], origin: str) -> list[Tensor]:
    tensors = []
    for key, value in state.items():
        name = str(key)
        if "_packed_params" in name:
            raise EigenhouseError(f"{origin} is quantized by torch ({name}). Ingest the unquantized model.")
        if isinstance(value, np.ndarray) and value.dtype.kind in "fiubc":
            value = torch.from_numpy(value.astype(value.dtype.newbyteorder("="), order="C"))
        if isinstance(value, torch.Tensor):
            _require_plain(name, value)
            tensors.append(_tensor(name, value.detach()))
    return tensors


def _require_plain(name: str, value: torch.Tensor) -> None:
    if torch.nn.parameter.is_lazy(value) or value.is_meta:
        raise EigenhouseError(f"{name} has no values in memory. Load the model whole, or ingest its files.")
    if value.layout != torch.strided or value.is_nested or hasattr(value, "__tensor_flatten__"):
        raise EigenhouseError(
            f"{name} is sparse, sharded or quantized ({type(value).__name__}, {value.layout}). "
            "Give a state dict of whole, dense tensors."
        )


def _tensor(name: str, value: torch.Tensor) -> Tensor:
    rows = torch.atleast_1d(value)
    wide = torch.float64 if value.dtype == torch.float64 else torch.float32

    def read(start: int, stop: int) -> Floats:
        # Whole rows first: flattening a tensor that is not contiguous would copy all of it.
        row_size = max(rows[:1].numel(), 1)
        first = start // row_size
        flat = rows[first : -(-stop // row_size)].reshape(-1)
        wanted = flat[start - first * row_size : stop - first * row_size]
        return np.asarray(wanted.cpu().to(wide).numpy(force=True))

    shape = tuple(value.shape)
    address = (value.device, value.data_ptr(), shape, value.stride())
    return Tensor(name, shape, str(value.dtype).removeprefix("torch."), read, address)


def _adapter_config(model: torch.nn.Module) -> dict[str, Any] | None:
    holders = (getattr(part, "peft_config", None) for part in (model, getattr(model, "module", None)))
    configs: Mapping[str, Any] = next(filter(None, holders), {})
    if len(configs) > 1:
        raise EigenhouseError(f"The model has the adapters {list(configs)}. Save one, and ingest its folder.")
    return next((dict(config.to_dict()) for config in configs.values()), None)
