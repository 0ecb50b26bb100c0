"""Where a model's layers go: all on one device, spread over GPUs, or read from their files when needed."""

from __future__ import annotations

import logging
import tempfile
import weakref
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import torch

from eigenhouse.ingest.basics.options import ModelOptions, memory_budget
from eigenhouse.ingest.basics.progress import log
from eigenhouse.ingest.models.architectures.running import layer_list
from eigenhouse.ingest.models.running import memory
from eigenhouse.ingest.models.running.batches import BATCH_TOKENS
from eigenhouse.ingest.probes.identity import DEFAULT_CONTEXT, locate_probe
from eigenhouse.warehouse.basics.errors import EigenhouseError

_MOST_TOKENS = {"cpu": 8192, "gpu": 2**17}  # past these, reading a layer is a trifle beside running it
_SPARE = 0.1  # of the room, for what the allocator holds and the estimate misses


@dataclass(frozen=True)
class Outline:
    """A model's sizes, in numbers, from a copy that has no values."""

    n_parameters: int
    layers: dict[str, int]  # by name; empty if they were not found
    others: list[str]  # the modules and tensors that cover the rest
    per_token: int  # what one layer holds at once for each token

    @classmethod
    def of(cls, model: Any) -> Outline:
        config = model.config.get_text_config()
        path, _ = layer_list(model, config)
        named = model.get_submodule(path).named_children() if path else ()
        layers = {f"{path}.{name}": layer for name, layer in named}
        others, prefix, module = [], "", model
        for step in path.split(".") if path else ():
            tensors = (*module.named_parameters(recurse=False), *module.named_buffers(recurse=False))
            others += [prefix + name for name, _ in (*module.named_children(), *tensors) if name != step]
            prefix, module = f"{prefix}{step}.", getattr(module, step)
        widest = max(
            (max(p.shape) for layer in layers.values() for p in layer.parameters() if p.ndim), default=0
        )
        sizes = {name: _count(layer) for name, layer in layers.items()}
        return cls(_count(model), sizes, others, 4 * widest + 12 * getattr(config, "hidden_size", 0))


@dataclass(frozen=True)
class Footprint:
    """A model's weights, once loaded."""

    n_bytes: int
    dtype: torch.dtype
    staged: bool  # whether they are made in main memory before they move to their device
    divisible: bool  # only stored, plain weights can be read a layer at a time


@dataclass(frozen=True)
class Placement:
    """The default is a whole model on its device, run in the usual batches."""

    device_map: dict[str, str] = field(default_factory=dict)
    forward_tokens: int | None = None

    @property
    def streams(self) -> bool:
        return "disk" in self.device_map.values()


def place(
    outline: Outline, weights: Footprint, held_bytes: int, device: torch.device, options: ModelOptions
) -> Placement:
    """Return the fastest placement that fits, or refuse. `held_bytes` is what the analyzers hold."""
    budget = memory_budget(options)
    kind, size = "cpu" if device.type == "cpu" else "gpu", weights.dtype.itemsize
    context = options.context or (locate_probe(options).context if options.token_ids else DEFAULT_CONTEXT)
    per_token, usual = outline.per_token * size, max(BATCH_TOKENS[kind], context)
    room = memory.room(device, budget)
    whole, main_memory = weights.n_bytes + held_bytes, torch.device("cpu")
    is_staged = weights.staged and kind == "gpu"
    fits = whole <= room and not (is_staged and weights.n_bytes > memory.room(main_memory, budget))
    can_stream = weights.divisible and outline.layers
    if fits and (whole + usual * per_token <= room or not can_stream):
        return Placement()
    if not can_stream:
        needed, short = (whole, device) if whole > room else (weights.n_bytes, main_memory)
        raise _refusal(outline, weights, needed, short, budget, "and these cannot be read a layer at a time")
    layer = max(outline.layers.values()) * size
    # While a layer is being read, one of its tensors is in memory twice, so half a layer more is allowed for.
    fixed = (outline.n_parameters - sum(outline.layers.values())) * size + held_bytes + 3 * layer // 2
    n_tokens = int(min(((1 - _SPARE) * room - fixed) // per_token, max(_MOST_TOKENS[kind], context)))
    if n_tokens < context:
        if budget is None and fits:
            return Placement()  # the size of a forward pass is a guess, which is no ground to refuse
        least = (fixed + context * per_token) / (1 - _SPARE)
        raise _refusal(outline, weights, least, device, budget, "even a layer at a time")
    places = ["disk"] * len(outline.layers)
    if device.type == "cuda":
        numbers = range(torch.cuda.device_count()) if device.index is None else [device.index]
        gpus = [torch.device("cuda", number) for number in numbers]
        # Each GPU keeps room for a batch, and for the sums that analyzers hold beside its layers.
        rooms = [(1 - _SPARE) * memory.room(gpu, None) - usual * per_token - held_bytes for gpu in gpus]
        rooms[0] -= fixed - held_bytes
        slots = [str(gpu) for gpu, free in zip(gpus, rooms, strict=True) for _ in range(int(free // layer))]
        if len(slots) >= len(places):
            places, n_tokens = slots[: len(places)], usual
        device = gpus[0]
    device_map = dict.fromkeys(outline.others, str(device)) | dict(zip(outline.layers, places, strict=True))
    return Placement(device_map, n_tokens)


def _refusal(
    outline: Outline, weights: Footprint, needed: float, place: torch.device, budget: int | None, how: str
) -> EigenhouseError:
    """Return the error for a model that needs more than `place` has."""
    free = memory.room(place, budget)
    is_capped = free < memory.room(place, None)
    limit = "--max-memory leaves" if is_capped else f"{place} has"
    smaller = "Pass --dtype bfloat16 to halve that, " if weights.dtype.itemsize > 2 else "You can "
    return EigenhouseError(
        f"This model will not fit: {outline.n_parameters:,} parameters in "
        f"{str(weights.dtype).removeprefix('torch.')} need about {needed / 1e9:,.1f} GB to run, {how}, and "
        f"{limit} {max(free, 0) / 1e9:,.1f} GB free. {smaller}"
        f"{'raise --max-memory' if is_capped else 'use another --device or machine'}, choose fewer --layers "
        "or analyzers, or pass --only weights, which reads a tensor at a time."
    )


def load_placed(load: Callable[..., tuple[Any, Any]], folder: Path, placement: Placement) -> tuple[Any, Any]:
    """Return the model and the report that `load`, a `from_pretrained`, gives with this placement."""
    if not placement.streams:
        return load(device_map=placement.device_map or None)
    if not any(folder.glob("*.safetensors")):
        raise EigenhouseError(
            f"This model does not fit, and only safetensors can be read a layer at a time. {folder} "
            "has none. Convert it, allow more memory, or pass --only weights."
        )
    log.info("The model does not fit in memory, so it runs a layer at a time from its files.")
    scratch = tempfile.TemporaryDirectory(prefix="eigenhouse-")
    theirs = logging.getLogger("accelerate.big_modeling")  # it warns of the very thing that is asked for
    was_off, theirs.disabled = theirs.disabled, True
    try:
        model, report = load(device_map=placement.device_map, offload_folder=scratch.name)
    except BaseException:
        scratch.cleanup()
        raise
    finally:
        theirs.disabled = was_off
    if any(Path(scratch.name).glob("*.safetensors")):
        log.warning(
            "transformers rearranges some of these weights, so %s holds them while it runs.", scratch.name
        )
    weakref.finalize(model.base_model, scratch.cleanup)
    for name in (name for name, place in placement.device_map.items() if place == "disk"):
        _load_whole(model.get_submodule(name), name)
    return model, report


def _load_whole(layer: Any, name: str) -> None:
    """Make accelerate load all of a layer's weights when the layer is called.

    By default it loads each submodule only when that is called, but some layers use a submodule's weights
    without calling it.
    """
    from accelerate import hooks
    from accelerate.utils import PrefixedDataset

    attached = (getattr(module, "_hf_hook", None) for module in layer.modules())
    singles = (single for hook in attached for single in getattr(hook, "hooks", [hook]))
    own = next(hook for hook in singles if getattr(hook, "offload", False))
    weights = PrefixedDataset(own.weights_map.dataset, f"{name}.")
    hooks.remove_hook_from_module(layer, recurse=True)
    whole = hooks.AlignDevicesHook(
        own.execution_device, offload=True, weights_map=weights, place_submodules=True
    )
    hooks.add_hook_to_module(layer, whole)


def _count(module: Any) -> int:
    return sum(parameter.numel() for parameter in module.parameters())
