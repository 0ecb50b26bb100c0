"""Which of a model's files matter. A folder and a Hub repo follow the same rules."""

import json
import os
import re
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from eigenhouse.warehouse.basics.errors import EigenhouseError, suggest
from eigenhouse.warehouse.basics.files import read_document

TORCH_SUFFIXES = (".bin", ".pt", ".pth", ".ckpt", ".pth.tar", ".pt.tar")
WEIGHT_SUFFIXES = (".safetensors", *TORCH_SUFFIXES, ".gguf")
SHARD = re.compile(r"-(?P<number>[0-9]{1,6})-of-(?P<count>[0-9]{1,6})(?=\.\w+$)")
META_PART = re.compile(r"consolidated\.(?P<number>[0-9]{2})(?P<suffix>\.pth?)")
# The number of a rank that holds a part of each matrix, in the names of Megatron, NeoX, metaseq and others.
_RANK = re.compile(
    r"(?<=mp_rank_)\d+_\d+|(?:(?<=[mt]p_rank_)|(?<=model_part-)|(?<=-model_)(?=\d+-model_states)|(?<=^shard-)|(?<=^consolidated\.))\d+"
    r"|(?<=^model_world_size_)\d+_rank_\d+"
)
MAX_CONFIG_BYTES = 16 * 2**20
# torch.distributed.checkpoint describes its blocks in one file, or in one for each rank, or in the headers of
# each rank's safetensors files.
_METADATA = re.compile(r"(__[0-9]{1,6})?\.metadata")
RANK_SAFETENSORS = re.compile(
    r"shard-(?P<rank>[0-9]{5})-model-(?P<number>[0-9]{5})-of-(?P<count>[0-9]{5})\.safetensors"
)
# Where Accelerate, OLMo-core, NeMo and others put a checkpoint's torch.distributed folder.
_DISTRIBUTED_FOLDERS = (
    "pytorch_model_fsdp_0",
    "model_and_optim",
    "model",
    "weights",
    "model_weights",
    "sharded",
)
# What Megatron and Lightning save in such a folder, beside the weights.
_BESIDE_DISTRIBUTED = ("common.pt", "train_state.pt", "meta.pt")
_MEGATRON_CONFIGS = ("common.pt", "run_config.yaml")
_LITGPT_CONFIGS = ("model_config.yaml", "lit_config.json")
MODULES = "modules.json"  # sentence-transformers lists a model's parts in it
MAX_MODULES = 100
CHAT_TEMPLATE = "chat_template.jinja"
_MODULE_WEIGHTS = ("model.safetensors", "pytorch_model.bin")
# In order of preference: a repo often holds the same weights in several formats.
_STANDARD_WEIGHTS = (
    r"model\.safetensors",
    r"model(-\d+-of-\d+\.safetensors|\.safetensors\.index\.json|\.safetensors-\d+-of-\d+\.safetensors)",
    r"pytorch_model\.bin",
    r"pytorch_model(-\d+-of-\d+\.bin|\.bin\.index\.json)",
    r"adapter_model\.safetensors",
    r"adapter_model\.bin",
)
_TRAINING_STATE = re.compile(
    r"(optimizer|scheduler|rng_state|training_args|scaler|random_states|openvino).*|.*optim_states\.pt"
    r"|(distrib_)?optim\.\w+|(optim|extra_state)_world_size_.*|latest_train_state\.pt"
)
_CONFIG = re.compile(r"(adapter_|quantize_|quantization_)?config\.json")
_TOKENIZER = re.compile(
    r"tokenizer.*\.(json|model)|(special_tokens_map|added_tokens|vocab|tekken)\.json|(merges|vocab)\.txt"
    r"|(spiece|sentencepiece.*)\.model"
)


def listing(folder: Path) -> list[str]:
    """Return the names in a folder, and those of weights in the subfolders that belong to its model."""
    names = sorted(os.listdir(folder))
    inner: list[str] = []
    for name in _DISTRIBUTED_FOLDERS:
        if name in names and (folder / name).is_dir():
            held = [f"{name}/{file}" for file in sorted(os.listdir(folder / name))]
            inner += held if _distributed_sets(held) else []
    for module in _module_folders(folder) if MODULES in names else ():
        # A router keeps modules of its own one level further down.
        paths = [*(folder / module).glob("*"), *(folder / module).glob("*/*")]
        inner += sorted(path.relative_to(folder).as_posix() for path in paths if path.name in _MODULE_WEIGHTS)
    return names + inner


def module_files(names: Sequence[str]) -> list[str]:
    """Return the weights of sentence-transformers' modules in subfolders, after the file that lists them."""
    by_folder: dict[str, str] = {}
    for name in sorted(names) if MODULES in names else ():  # safetensors sorts first, and is preferred
        folder, _, file = name.rpartition("/")
        if folder and file in _MODULE_WEIGHTS:
            by_folder.setdefault(folder, name)
    return [MODULES, *by_folder.values()] if by_folder else []


def is_distributed(found: Sequence[str]) -> bool:
    """Return whether the files of a set of weights are a checkpoint of torch.distributed."""
    file = found[0].rpartition("/")[2] if found else ""
    return bool(_METADATA.fullmatch(file) or RANK_SAFETENSORS.fullmatch(file))


def is_litgpt(found: Sequence[str]) -> bool:
    """Return whether the files of a set of weights are named as litgpt's."""
    return bool(found) and found[0].startswith("lit_model")


def weight_files(names: Sequence[str], choice: str | None = None) -> list[str]:
    """Return the files of the set of weights that `choice` names, or of the usual one, with any index."""
    if (chosen := _chosen_set(names, choice)) is not None:
        return chosen
    suffixes: Sequence[str] = WEIGHT_SUFFIXES
    for pattern in _STANDARD_WEIGHTS:
        if found := [name for name in names if re.fullmatch(pattern, name)]:
            if not found[0].endswith(".index.json") or len(found) > 1:
                return found
            suffixes = ["." + found[0].split(".")[1]]  # the index calls its shards something else
            break
    else:
        if distributed := _distributed_sets(names):
            return distributed[0]
    for suffix in suffixes:
        if found := [name for name in names if _holds_weights(name, (suffix,))]:
            return found
    return []


def require_weight_files(names: Sequence[str], origin: str, choice: str | None = None) -> list[str]:
    """Return `weight_files` if they are one readable checkpoint. Call it before downloading them."""
    found = weight_files(names, choice)
    if not found:
        raise EigenhouseError(
            f"{origin} has no weights file ({', '.join(WEIGHT_SUFFIXES)}). Give the folder that holds one, "
            "or use `eigenhouse ingest sweep` for a folder of checkpoints."
        )
    if choice and choice.partition(":")[0].endswith(WEIGHT_SUFFIXES) and _chosen_set(names, choice) is None:
        raise EigenhouseError(
            f"{origin} has no set of weights called {choice!r}. {suggest(choice, _sets(names))}"
        )
    if is_distributed(found) or all(map(META_PART.fullmatch, found)):
        return found
    if parts := [name for name in found if _other_ranks(name, names)]:
        raise parallel_error(origin, [parts[0], *_other_ranks(parts[0], names)])
    indexes = [name for name in found if name.endswith(".index.json")]
    series = indexes or sorted({SHARD.sub(r"-N-of-\g<count>", name) for name in found})
    if len(series) > 1:
        raise EigenhouseError(
            f"{origin} holds {len(series)} sets of weights, such as {series[0]} and {series[1]}. "
            "Choose one with --weights, or use `eigenhouse ingest sweep` for them all."
        )
    return found


def key_in(names: Sequence[str], choice: str | None) -> str | None:
    """Return the part of a choice that is a key within a file: `ema`, of `ema` and of `last.pt:ema`."""
    if choice is None or _chosen_set(names, choice) is None:
        return choice
    return None if choice in names else choice.partition(":")[2] or None


def set_name(found: Sequence[str]) -> str:
    """Return what `--weights` calls the set in these files."""
    return next((name for name in found if name.endswith(".index.json")), found[0])


def other_sets(names: Sequence[str], found: Sequence[str]) -> dict[str, list[str]]:
    """Return the files of each set of weights but the one in `found`."""
    return {name: held for name, held in _sets(names).items() if set(held).isdisjoint(found)}


def are_formats_of_one_model(first: Sequence[str], second: Sequence[str]) -> bool:
    """Return whether two sets are named as transformers or PEFT names one model's safetensors and pickle."""
    kinds = [
        next((n for n, pattern in enumerate(_STANDARD_WEIGHTS) if re.fullmatch(pattern, held[0])), None)
        for held in (first, second)
    ]
    return None not in kinds and first[0].startswith("adapter_") == second[0].startswith("adapter_")


def parts_beside(path: Path) -> list[str]:
    """Return the other ranks' files, if a file is one rank's part of a model-parallel checkpoint."""
    if _RANK.search(path.name):
        return _other_ranks(path.name, os.listdir(path.parent))
    if _RANK.search(path.parent.name):
        return _other_ranks(path.parent.name, os.listdir(path.parent.parent))
    return []


def parallel_error(origin: str, parts: Sequence[str]) -> EigenhouseError:
    """Return the refusal of model-parallel parts whose axes are not known."""
    return EigenhouseError(
        f"{origin} has parts of a model-parallel checkpoint ({parts[0]}, beside {parts[1]}), and they "
        "do not say how each matrix was cut. Merge them with the trainer's converter, and ingest the result."
    )


def describing_files(names: Sequence[str], *, tokenizer: bool = True, choice: str | None = None) -> list[str]:
    """Return the config files and, unless told otherwise, the tokenizer's."""
    found = [name for name in names if _CONFIG.fullmatch(name) or (tokenizer and _TOKENIZER.fullmatch(name))]
    return found + [name for name in own_configs(weight_files(names, choice)) if name in names]


def own_configs(found: Sequence[str]) -> list[str]:
    """Return the files in which the format of a set of weights may keep its config, besides config.json."""
    if is_distributed(found):
        return [found[0][: found[0].rfind("/") + 1] + name for name in _MEGATRON_CONFIGS]
    if found and found[0].startswith("consolidated"):  # Meta's or Mistral's own format
        return ["params.json"]
    return list(_LITGPT_CONFIGS) if is_litgpt(found) else []


def is_runnable(names: Sequence[str], choice: str | None = None) -> bool:
    """Return whether transformers could build a model from these files."""
    found = weight_files(names, choice)
    foreign = own_configs(found) or any(n.startswith("adapter_") or n.endswith(".gguf") for n in found)
    return "config.json" in names and not foreign and key_in(names, choice) is None


def config_in(folder: Path) -> dict[str, Any]:
    """Return a folder's config.json. Whatever is wrong with it is for the reader of the weights to say."""
    with suppress(OSError, EigenhouseError):
        if (folder / "config.json").stat().st_size <= MAX_CONFIG_BYTES:
            return read_document(folder / "config.json")
    return {}


def _holds_weights(name: str, suffixes: Sequence[str] = WEIGHT_SUFFIXES) -> bool:
    return (
        name.removesuffix(".index.json").endswith(tuple(suffixes))
        and "/" not in name
        and not name.startswith(".")
        and not _TRAINING_STATE.fullmatch(name)
    )


def _module_folders(folder: Path) -> list[str]:
    """Return the subfolders that modules.json names."""
    path = folder / MODULES
    try:
        modules = json.loads(path.read_bytes()) if path.stat().st_size <= MAX_CONFIG_BYTES else None
    except (OSError, ValueError, RecursionError):
        modules = None
    if not isinstance(modules, list) or len(modules) > MAX_MODULES:
        # Other tools may have a file of this name. sentence-transformers' own folders begin with a number.
        return [name for name in sorted(os.listdir(folder)) if re.match("[0-9]+_", name)][:MAX_MODULES]
    named = [module.get("path") for module in modules if isinstance(module, dict)]
    return [name for name in sorted(os.listdir(folder)) if name in named]


def _distributed_sets(names: Sequence[str]) -> list[list[str]]:
    sets = []
    for folder in ("", *(f"{name}/" for name in _DISTRIBUTED_FOLDERS)):
        files = [name.removeprefix(folder) for name in names if name[: name.rfind("/") + 1] == folder]
        parts = [file for file in files if file.endswith(".distcp")]
        metadata = [".metadata"] if ".metadata" in files else list(filter(_METADATA.fullmatch, files))
        own = metadata + parts if metadata and parts else list(filter(RANK_SAFETENSORS.fullmatch, files))
        if own:
            sets.append([folder + file for file in own])
    return sets


def _sets(names: Sequence[str]) -> dict[str, list[str]]:
    distributed = _distributed_sets(names)
    taken = {name for held in distributed for name in (*held, *_BESIDE_DISTRIBUTED)}
    series: dict[tuple[str, bool], list[str]] = {}
    for name in names:
        if _holds_weights(name) and name not in taken:
            whole = META_PART.sub(r"consolidated\g<suffix>", SHARD.sub("", name)).removesuffix(".index.json")
            series.setdefault((whole, whole == name), []).append(name)
    # Once torch has consolidated a checkpoint, the parts that it leaves in `sharded` are the same weights.
    distributed = [held for held in distributed if not (series and held[0].startswith("sharded/"))]
    return {set_name(held): held for held in (*series.values(), *distributed)}


def _chosen_set(names: Sequence[str], choice: str | None) -> list[str] | None:
    if choice is None:
        return None
    file = choice if choice in names else choice.partition(":")[0]
    sets = list(_sets(names).values())
    if file == "adapter":
        sets.sort(key=lambda held: not held[0].endswith(".safetensors"))
        return next((held for held in sets if held[0].startswith("adapter_model.")), None)
    return next((held for held in sets if file in held), None)


def _other_ranks(name: str, names: Sequence[str]) -> list[str]:
    if not _RANK.search(name):
        return []
    return sorted(other for other in names if other != name and _RANK.sub("", other) == _RANK.sub("", name))
