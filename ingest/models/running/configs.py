"""The transformers config of a model that is to be run. A model's own code never is."""

import functools
import json
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from eigenhouse.ingest.basics.library_calls import explained, quiet
from eigenhouse.ingest.models.architectures.config import LAYER_COUNTS
from eigenhouse.ingest.models.live import LiveModel
from eigenhouse.ingest.sources.files import MAX_CONFIG_BYTES
from eigenhouse.warehouse.basics.errors import EigenhouseError

MAX_LAYERS = 4096
WEIGHTS_ALONE = "measure the stored weights alone with --only weights"


@dataclass(frozen=True)
class ByContent:
    """A value that a cache looks up by its `content` alone."""

    content: str | bytes
    value: Any = field(compare=False)


def load_config(source: Path | LiveModel, stack: str | None = None) -> Any:
    """Return the transformers config of a model that can be run on tokens alone. Copy it to change it."""
    config = source.to_run.config if isinstance(source, LiveModel) else _read_config(source)
    text = config.get_text_config()
    sized = all(isinstance(getattr(text, name, None), int) for name in ("vocab_size", "num_hidden_layers"))
    two_stacks = getattr(config, "is_encoder_decoder", False)
    if (two_stacks and stack != "encoder") or not sized:
        remedy = "Pass --stack encoder" if two_stacks else "Give a decoder-only or encoder-only model"
        raise EigenhouseError(
            f"A {config.model_type} model is not one stack of layers over tokens, so it cannot be probed. "
            f"{remedy}, or {WEIGHTS_ALONE}."
        )
    return config


def _read_config(folder: Path) -> Any:
    path = folder / "config.json"
    with explained(f"Cannot read {path}", "Restore the file that was saved with the model."):
        if path.stat().st_size > MAX_CONFIG_BYTES:
            raise EigenhouseError(f"{path} is over {MAX_CONFIG_BYTES >> 20} MB. Give the model's own config.")
        return _parse_config(ByContent(path.read_bytes(), folder))


@functools.lru_cache(maxsize=8)  # every checkpoint of a run has the same one
def _parse_config(folder: ByContent) -> Any:
    from transformers import CONFIG_MAPPING, AutoConfig

    model_type = json.loads(folder.content, object_hook=_refuse_depth).get("model_type")
    if model_type not in CONFIG_MAPPING:
        raise EigenhouseError(
            f"The installed transformers has no model type {model_type!r}, and a model's own code is "
            f"never run. Upgrade transformers, or {WEIGHTS_ALONE}."
        )
    with quiet():
        # A config may name Hub kernels to run. None picks one of torch's own.
        return AutoConfig.from_pretrained(
            folder.value, trust_remote_code=False, attn_implementation=None, experts_implementation=None
        )


def _refuse_depth(section: dict[str, Any]) -> dict[str, Any]:
    # transformers builds a list a layer while it is still reading the config.
    for name in LAYER_COUNTS:
        if isinstance(count := section.get(name), int) and count > MAX_LAYERS:
            raise EigenhouseError(
                f"config.json has {name} = {count}, over the limit of {MAX_LAYERS}. Fix it."
            )
    return section
