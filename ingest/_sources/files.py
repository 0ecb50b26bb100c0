"""Which of a model's files matter. A folder and a Hub repo follow the same rules."""

import re
from collections.abc import Sequence

WEIGHT_SUFFIXES = (".safetensors", ".bin", ".pt", ".pth", ".ckpt", ".gguf")
# In order of preference: a repo often holds the same weights in several formats.
_STANDARD_WEIGHTS = (
    r"model\.safetensors",
    r"model(-\d+-of-\d+\.safetensors|\.safetensors\.index\.json|\.safetensors-\d+-of-\d+\.safetensors)",
    r"pytorch_model\.bin",
    r"pytorch_model(-\d+-of-\d+\.bin|\.bin\.index\.json)",
    r"adapter_model\.safetensors",
    r"adapter_model\.bin",
)
_TRAINING_STATE = re.compile(r"(optimizer|scheduler|rng_state|training_args|scaler|random_states).*")
_CONFIG = re.compile(r"(adapter_|quantize_|quantization_)?config\.json")
_TOKENIZER = re.compile(
    r"tokenizer.*\.(json|model)|(special_tokens_map|added_tokens|vocab|tekken)\.json|(merges|vocab)\.txt"
    r"|(spiece|sentencepiece.*)\.model"
)


def weight_files(names: Sequence[str]) -> list[str]:
    """Return the top-level files that hold the weights, with their index if they are sharded."""
    for pattern in _STANDARD_WEIGHTS:
        if found := [name for name in names if re.fullmatch(pattern, name)]:
            return found
    for suffix in WEIGHT_SUFFIXES:
        if found := [
            name
            for name in names
            if name.endswith((suffix, f"{suffix}.index.json"))
            and "/" not in name
            and not name.startswith(".")
            and not _TRAINING_STATE.fullmatch(name)
        ]:
            return found
    return []


def describing_files(names: Sequence[str], *, tokenizer: bool = True) -> list[str]:
    """Return the config files and, unless told otherwise, the tokenizer's."""
    return [name for name in names if _CONFIG.fullmatch(name) or (tokenizer and _TOKENIZER.fullmatch(name))]


def is_runnable(names: Sequence[str]) -> bool:
    """Return whether transformers could build a model from these files."""
    return "config.json" in names and not any(name.startswith("adapter_") for name in weight_files(names))
