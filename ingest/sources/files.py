"""Which of a model's files matter. A folder and a Hub repo follow the same rules."""

import re
from collections.abc import Sequence

from eigenhouse.warehouse.errors import EigenhouseError

WEIGHT_SUFFIXES = (".safetensors", ".bin", ".pt", ".pth", ".ckpt", ".gguf")
SHARD = re.compile(r"-(?P<number>[0-9]{1,6})-of-(?P<count>[0-9]{1,6})(?=\.\w+$)")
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
    suffixes: Sequence[str] = WEIGHT_SUFFIXES
    for pattern in _STANDARD_WEIGHTS:
        if found := [name for name in names if re.fullmatch(pattern, name)]:
            if not found[0].endswith(".index.json") or len(found) > 1:
                return found
            suffixes = ["." + found[0].split(".")[1]]  # the index calls its shards something else
            break
    for suffix in suffixes:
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


def require_weight_files(names: Sequence[str], origin: str) -> list[str]:
    """Return `weight_files` if they are one readable checkpoint. Call it before downloading them."""
    found = weight_files(names)
    if not found:
        raise EigenhouseError(
            f"{origin} has no weights file ({', '.join(WEIGHT_SUFFIXES[:-1])}). Give the folder that holds "
            "one, or use `eigenhouse ingest sweep` for a folder of checkpoints."
        )
    if found[0].endswith(".gguf"):
        raise gguf_error(origin)
    indexes = [name for name in found if name.endswith(".index.json")]
    series = indexes or sorted({SHARD.sub(r"-N-of-\g<count>", name) for name in found})
    if len(series) > 1:
        raise EigenhouseError(
            f"{origin} holds {len(series)} sets of weights, such as {series[0]} and {series[1]}. "
            "Give one file, or use `eigenhouse ingest sweep` for them all."
        )
    return found


def gguf_error(origin: str) -> EigenhouseError:
    """Return the refusal of a GGUF file."""
    return EigenhouseError(
        f"{origin} is in the GGUF format, which packs and reorders weights. "
        "Ingest the safetensors checkpoint that it was converted from."
    )


def describing_files(names: Sequence[str], *, tokenizer: bool = True) -> list[str]:
    """Return the config files and, unless told otherwise, the tokenizer's."""
    return [name for name in names if _CONFIG.fullmatch(name) or (tokenizer and _TOKENIZER.fullmatch(name))]


def is_runnable(names: Sequence[str]) -> bool:
    """Return whether transformers could build a model from these files."""
    return "config.json" in names and not any(name.startswith("adapter_") for name in weight_files(names))
