"""Reading a model or state dict that is in memory."""

import functools
import re
from collections.abc import Mapping
from contextlib import ExitStack
from dataclasses import replace
from typing import Any

import numpy as np
import torch

from eigenhouse.ingest.math.arrays import Floats
from eigenhouse.ingest.models.architectures.config import config_of_checkpoint, config_of_module
from eigenhouse.ingest.models.architectures.names import unwrapped
from eigenhouse.ingest.models.weights import lora
from eigenhouse.ingest.models.weights.contents import Contents
from eigenhouse.ingest.models.weights.formats.stand_ins import stands_for
from eigenhouse.ingest.models.weights.formats.state_dicts import choose_set
from eigenhouse.ingest.models.weights.tensor import Tensor
from eigenhouse.warehouse.basics.errors import EigenhouseError

_PARAMETER = re.compile(r"(^|\.)(\w*weight\w*|W_\w+|\w+_proj)$")


def read_object(model: object, choice: str | None = None) -> Contents:
    """Return the tensors of a `torch.nn.Module` or state dict. Nothing is changed."""
    if isinstance(model, Mapping):
        return read_checkpoint(model, "The state dict", choice)
    if not isinstance(model, torch.nn.Module):
        raise EigenhouseError(
            f"Cannot read weights from a {type(model).__name__}. "
            "Give a path, a Hub id, a torch.nn.Module or a state dict."
        )
    # Wrappers add to the names of buffers but not to the state dict's, so they are matched by identity.
    tables = {id(buffer) for buffer in model.buffers() if buffer.is_floating_point() and buffer.ndim > 1}
    state = {
        name: value
        for name, value in _evaluated(model).items()
        if id(value) not in tables or any(word in name for word in ("scale", "weight", "mask"))
    }
    contents = read_checkpoint(state, type(model).__name__, choice)
    return replace(
        contents,
        config=config_of_module(model),
        adapter_config=_adapter_config(model),
        adapter_scales=_adapter_scales(model),
    )


def read_checkpoint(checkpoint: object, origin: str, choice: str | None = None) -> Contents:
    """Return the tensors of a state dict, or of a training checkpoint that holds some."""
    contents = choose_set(checkpoint, origin, choice, functools.partial(_tensor_of, origin))
    return replace(contents, config=config_of_checkpoint(checkpoint))


def prompt_method(model: object) -> str | None:
    """Return the kind of PEFT method, if a live model has one that adds virtual tokens to its input."""
    return next((one.peft_type.value for one in _adapters(model).values() if one.is_prompt_learning), None)


def _evaluated(model: torch.nn.Module) -> dict[str, Any]:
    """Return the state dict, with each parametrized tensor in place of its ingredients."""
    state = dict(model.state_dict(keep_vars=True))
    for path, module in model.named_modules(remove_duplicate=False):
        if not isinstance(module, torch.nn.utils.parametrize.ParametrizationList):
            continue
        # In training mode, `spectral_norm` would take a step of its power iteration.
        device = next(module.parameters(), torch.empty(0)).device
        with ExitStack() as undo, torch.no_grad(), torch.autocast(device.type, enabled=False):
            for part in module.modules():
                undo.callback(setattr, part, "training", part.training)
                part.training = False
            value = module()
        inside = unwrapped(f"{path}.")
        state = {name: held for name, held in state.items() if not unwrapped(name).startswith(inside)}
        before, _, name = path.rpartition("parametrizations.")
        state[before + name] = value
    return state


def _tensor_of(origin: str, name: str, value: Any) -> Tensor | None:
    if "_packed_params" in name:
        raise EigenhouseError(f"{origin} is quantized by torch ({name}). Ingest the unquantized model.")
    if (kind := stands_for(value)) and _PARAMETER.search(name):
        raise EigenhouseError(
            f"{name} in {origin} is not a plain tensor: it needs the Python object {kind}, which could "
            "run any code. Save a state dict of whole, dense tensors."
        )
    if isinstance(value, np.ndarray) and value.dtype.kind in "fiubc":
        value = torch.from_numpy(value.astype(value.dtype.newbyteorder("="), order="C"))
    if not isinstance(value, torch.Tensor):
        return None
    if torch.nn.parameter.is_lazy(value) or value.is_meta:
        raise EigenhouseError(f"{name} has no values in memory. Load the model whole, or ingest its files.")
    if value.layout != torch.strided or value.is_nested or hasattr(value, "__tensor_flatten__"):
        raise EigenhouseError(
            f"{name} is sparse, sharded or quantized ({type(value).__name__}, {value.layout}). "
            "Give a state dict of whole, dense tensors."
        )
    return torch_tensor(name, value.detach())


def torch_tensor(name: str, value: torch.Tensor) -> Tensor:
    """Return a tensor that reads from torch's, without copying it."""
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


def _adapters(model: object) -> Mapping[str, Any]:
    holders = (getattr(part, "peft_config", None) for part in (model, getattr(model, "module", None)))
    return next(filter(None, holders), {})


def _adapter_config(model: torch.nn.Module) -> dict[str, Any] | None:
    configs = _adapters(model)
    if len(configs) > 1:
        raise EigenhouseError(f"The model has the adapters {list(configs)}. Save one, and ingest its folder.")
    return next((dict(config.to_dict()) for config in configs.values()), None)


def _adapter_scales(model: torch.nn.Module) -> dict[str, float]:
    """Return what each LoRA layer multiplies its update by now. PEFT can change that without the config."""
    scales = {}
    for path, layer in model.named_modules():
        if hasattr(layer, "lora_A") and isinstance(scaling := getattr(layer, "scaling", None), Mapping):
            for adapter, scale in scaling.items():
                is_active = adapter in getattr(layer, "active_adapters", scaling)
                is_in_use = is_active or getattr(layer, "merged", False)
                is_on = is_in_use and not getattr(layer, "disable_adapters", False)
                scales[unwrapped(f"{path}.")[:-1].removeprefix(lora.PREFIX)] = float(scale) if is_on else 0.0
    return scales
