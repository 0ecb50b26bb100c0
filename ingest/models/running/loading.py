"""From a checkpoint to a model that is ready to run."""

import copy
import functools
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch

from eigenhouse.ingest.basics.devices import choose_device
from eigenhouse.ingest.basics.library_calls import explained, quiet
from eigenhouse.ingest.basics.options import ModelOptions
from eigenhouse.ingest.models.live import LiveModel
from eigenhouse.ingest.models.running.configs import WEIGHTS_ALONE, ByContent, load_config
from eigenhouse.ingest.models.running.placement import Footprint, Outline, Placement, load_placed, place
from eigenhouse.warehouse.basics.errors import EigenhouseError
from eigenhouse.warehouse.storage.jobs import CheckpointFacts

_MAX_SEED = 2**64 - 1


def load_model(source: Path | LiveModel, options: ModelOptions, placement: Placement | None = None) -> Any:
    """Return the transformers model on its device. A live one stays where it is, as it is."""
    if isinstance(source, LiveModel) and options.random_init is None:
        return source.to_run
    config, device = copy.deepcopy(load_config(source, options.stack)), choose_device(options.device)
    dtype = _dtype(config, options)
    if getattr(config.get_text_config(), "attn_logit_softcapping", None):
        config._attn_implementation = "eager"  # an older transformers would pick sdpa, and drop the cap
    with quiet(), _building(config), torch.random.fork_rng([]):
        if isinstance(source, Path) and options.random_init is None:
            model = _trained(source, config, dtype, placement or Placement())
        else:
            model = _untrained(config, dtype, options.random_init or 0)
        return (model if placement and placement.device_map else model.to(device)).eval()


def facts_of(model: Any) -> CheckpointFacts:
    """Return what a loaded model says of itself, for when its weights cannot be read."""
    config = model.config.get_text_config()
    return CheckpointFacts(
        model.config.model_type, config.num_hidden_layers, d_model=getattr(config, "hidden_size", None)
    )


def check_memory(
    source: Path | LiveModel, options: ModelOptions, held_bytes: Callable[[Any], int] = lambda _: 0
) -> Placement:
    """Place a model, or refuse it, from its config alone: call it before downloading the weights."""
    if isinstance(source, LiveModel) and options.random_init is None:
        return Placement()
    config, device = load_config(source, options.stack), choose_device(options.device)
    dtype = _dtype(config, options)
    # Weights that keep their type stream from disk to a GPU. Others are made in main memory first.
    staged = options.random_init is not None or dtype != config.dtype
    outline = _outline(ByContent(repr(config.to_dict()), config))
    # Quantized weights may stay packed, and only what surely will not fit is refused.
    packed = options.random_init is None and getattr(config, "quantization_config", None)
    n_bytes = outline.n_parameters // 4 if packed else outline.n_parameters * dtype.itemsize
    weights = Footprint(n_bytes, dtype, staged, divisible=options.random_init is None and not packed)
    return place(outline, weights, held_bytes(config.get_text_config()), device, options)


@functools.lru_cache(maxsize=8)
def _outline(described: ByContent) -> Outline:
    config = copy.deepcopy(described.value)
    with quiet(), _building(config), torch.random.fork_rng([]), torch.device("meta"):
        return Outline.of(_model_class(config)._from_config(config))


def _building(config: Any) -> Any:
    return explained(f"Cannot load this {config.model_type} model", f"Check its files, or {WEIGHTS_ALONE}.")


def _dtype(config: Any, options: ModelOptions) -> torch.dtype:
    chosen = (config.dtype or config.get_text_config().dtype) if options.dtype == "auto" else options.dtype
    dtype = getattr(torch, chosen, None) if isinstance(chosen, str) else chosen
    return dtype if isinstance(dtype, torch.dtype) else torch.float32


def _model_class(config: Any) -> Any:
    """Return the class that was saved or, if the config does not say, the family's language model."""
    import transformers

    for name in config.architectures or ():
        found = getattr(transformers, name, None)
        if getattr(found, "config_class", None) is type(config):
            return found
    for task in ("FOR_IMAGE_TEXT_TO_TEXT_", "FOR_MASKED_LM_", "FOR_CAUSAL_LM_", ""):
        if type(config) in (classes := getattr(transformers, f"MODEL_{task}MAPPING")):
            return classes[type(config)]
    raise EigenhouseError(f"transformers has no class for {config.model_type}. You can {WEIGHTS_ALONE}.")


def _trained(folder: Path, config: Any, dtype: torch.dtype, placement: Placement) -> Any:
    load = functools.partial(
        _model_class(config).from_pretrained,
        folder,
        config=config,
        dtype=dtype,
        local_files_only=True,
        weights_only=True,
        ignore_mismatched_sizes=True,  # so that they can be named below
        output_loading_info=True,
    )
    model, report = load_placed(load, folder, placement)
    # A layer that the config lacks would go unmeasured, and shift every depth.
    known = {_pattern(name) for name in model.state_dict()}
    missing = set(report["missing_keys"])
    body = "" if model.base_model is model else f"{model.base_model_prefix}."
    problems = {
        "lacks": [name for name in missing if name.startswith(body)],
        "has another shape for": [name for name, *_ in report["mismatched_keys"]],
        "has no place in its config for": [
            name for name in report["unexpected_keys"] if _pattern(name) in known
        ],
    }
    for problem, names in problems.items():
        if names:
            more = f" and {len(names) - 1} more" if len(names) > 1 else ""
            raise EigenhouseError(
                f"The checkpoint in {folder} {problem} {min(names)}{more}, so it is not the "
                f"{type(model).__name__} that config.json describes. Restore its files, or {WEIGHTS_ALONE}."
            )
    # An output head is not needed, but one that transformers made up must not reach an analyzer.
    return model.base_model if missing else model


def _pattern(name: str) -> str:
    return ".".join("N" if part.isdigit() else part for part in name.split("."))


def _untrained(config: Any, dtype: torch.dtype, seed: int) -> Any:
    if seed > _MAX_SEED:
        raise EigenhouseError(f"--random-init is {seed}. Give a seed of at most {_MAX_SEED}.")
    # Only the CPU's generator is seeded and used, so a seed means the same weights on every device.
    torch.default_generator.manual_seed(seed)
    with torch.device("cpu"):
        return _model_class(config)._from_config(config, dtype=dtype)
