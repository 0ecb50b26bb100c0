"""Reading a model folder or a weights file: its shards, its config, and what is wrong with them."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from eigenhouse.ingest.models.architectures.config import config_of_params
from eigenhouse.ingest.models.weights.contents import Contents
from eigenhouse.ingest.models.weights.formats.config_files import litgpt_config, megatron_config, read_json
from eigenhouse.ingest.models.weights.formats.gguf_file import read_gguf, with_scales
from eigenhouse.ingest.models.weights.formats.meta_parts import joined_parts, require_whole
from eigenhouse.ingest.models.weights.formats.safetensors_file import read_safetensors
from eigenhouse.ingest.models.weights.formats.state_dicts import choose_set
from eigenhouse.ingest.models.weights.tensor import FLOAT_BYTES, Tensor
from eigenhouse.ingest.sources import files
from eigenhouse.ingest.sources.files import META_PART, SHARD
from eigenhouse.warehouse.basics.errors import EigenhouseError

MAX_INDEX_BYTES = 64 * 2**20


def read_path(path: Path, choice: str | None = None, listed: Sequence[str] = ()) -> Contents:
    """Return one set of weights of a folder or file, with the config that is in it or beside it."""
    try:
        return _read_folder(path, choice, listed) if path.is_dir() else _read_lone_file(path, choice)
    except OSError as error:
        raise EigenhouseError(
            f"Cannot read {error.filename or path}: {error.strerror or error}. Check its permissions."
        ) from error
    except MemoryError as error:  # safetensors maps the whole file to check its header
        raise EigenhouseError(
            f"Ran out of memory while opening {path}. Raise any limit on virtual memory (ulimit -v) above "
            "the size of its largest file, or save it in smaller shards."
        ) from error


def _read_lone_file(path: Path, choice: str | None) -> Contents:
    shard = SHARD.search(path.name)
    beside = files.parts_beside(path)
    if beside and not (META_PART.fullmatch(path.name) or files.is_distributed([path.name])):
        raise files.parallel_error(str(path.parent), [path.name, *beside])
    if (
        beside
        or path.name.endswith((".index.json", ".distcp", ".metadata"))
        or (shard and int(shard["count"]) > 1)
    ):
        raise EigenhouseError(f"{path} is one part of a sharded checkpoint. Give its folder, {path.parent}.")
    return with_config(_read_file(path, choice), path, path.parent)


def _read_folder(folder: Path, choice: str | None, listed: Sequence[str]) -> Contents:
    names = files.listing(folder)
    own = files.require_weight_files(names, str(folder), choice)
    is_joined = META_PART.fullmatch(own[0]) or files.is_distributed(own)
    if not is_joined and (beside := files.parts_beside(folder / own[0])):
        raise files.parallel_error(str(folder), [own[0], *beside])
    contents = _read_set(folder, own, files.key_in(names, choice))
    contents = with_config(contents, folder / own[0], folder)
    contents = replace(contents, tensors=[*contents.tensors, *_module_tensors(folder, names)])
    name = files.set_name(own)
    others = [
        other
        for other, held in files.other_sets(sorted({*names, *listed}), own).items()
        # Another format of the same model is not downloaded just to be compared.
        if not files.are_formats_of_one_model(own, held)
        or (set(held) <= set(names) and not _is_copy(folder, held, contents))
    ]
    if not others:
        return contents
    chosen = f"{name}:{contents.chosen}" if contents.left_out else name
    return replace(
        contents, chosen=chosen, left_out=(*others, *(f"{name}:{key}" for key in contents.left_out))
    )


def with_config(contents: Contents, path: Path, folder: Path) -> Contents:
    """Add the config that describes the file at `path`, and lies in `folder`."""
    config, file = contents.config, path.name
    if files.is_litgpt([file]):
        return replace(contents, config=litgpt_config(folder))
    if files.is_distributed([file]) and any(".linear_qkv." in tensor.name for tensor in contents.tensors):
        return replace(contents, config=megatron_config(path.parent))
    if file.startswith("consolidated"):
        params = read_json(folder / "params.json")
        config = config if params is None else config_of_params(params)
        if params is not None or META_PART.fullmatch(file):
            rows = None if params is None else config["num_attention_heads"] * config["head_dim"]
            require_whole(contents.tensors, rows, contents.origin)
    return replace(
        contents,
        config=config or read_json(folder / "config.json") or {},
        adapter_config=read_json(folder / "adapter_config.json"),
    )


def _module_tensors(folder: Path, names: Sequence[str]) -> list[Tensor]:
    """Return the tensors of sentence-transformers' further modules, with their folders' names in front."""
    return [
        replace(tensor, name=".".join([*name.split("/")[:-1], tensor.name]))
        for name in files.module_files(names)
        if name != files.MODULES
        for tensor in _read_file(folder / name, None).tensors
    ]


def _is_copy(folder: Path, names: Sequence[str], read: Contents) -> bool:
    """Return whether the same model in another format has every one of the matrices that were read."""
    try:
        others = {tensor.name: tensor for tensor in _read_set(folder, names, None).tensors}
        matrices = (tensor for tensor in read.tensors if tensor.ndim > 1 and tensor.dtype in FLOAT_BYTES)
        return all(
            (other := others.get(own.name)) is not None
            and other.dtype in FLOAT_BYTES
            and other.hash == own.hash
            for own in matrices
        )
    except EigenhouseError:
        return False


def _read_set(folder: Path, names: Sequence[str], key: str | None) -> Contents:
    if files.is_distributed(names):
        from eigenhouse.ingest.models.weights.formats.distributed import read_distributed

        return read_distributed([folder / name for name in names], key)
    index = next((name for name in names if name.endswith(".index.json")), None)
    shard_of = {} if index is None else _read_index(folder / index)
    wanted = sorted(set(shard_of.values())) or _all_shards(list(names))
    if missing := [name for name in wanted if name not in names]:
        raise EigenhouseError(
            f"{folder} lacks {len(missing)} of its {len(wanted)} shards, first {missing[0]!r:.200}. "
            "Download or copy the checkpoint again."
        )
    if len(wanted) == 1 and index is None:
        return replace(_read_file(folder / wanted[0], key), origin=str(folder))
    shards = [_read_file(folder / name, None, is_shard=True) for name in wanted]
    if len(shards) > 1 and META_PART.fullmatch(wanted[0]):
        tensors = joined_parts([shard.tensors for shard in shards], str(folder))
    else:
        tensors = [tensor for shard in shards for tensor in shard.tensors]
    if wanted[0].endswith(".gguf"):  # a scale may lie in another file than its weight
        tensors = with_scales(tensors)
    if absent := sorted(set(shard_of) - {tensor.name for tensor in tensors}):
        raise EigenhouseError(
            f"{folder / shard_of[absent[0]]} lacks {absent[0]!r:.200}, which {index} puts there. "
            "Download or copy the checkpoint again."
        )
    return _one_set(replace(shards[0], origin=str(folder), tensors=tensors), key)


def _one_set(contents: Contents, key: str | None) -> Contents:
    """Choose among the sets that share one flat list of names, as a model and its average may."""
    by_name = {tensor.name: tensor for tensor in contents.tensors}
    if len(by_name) < len(contents.tensors):
        return contents  # it is refused later, by the name that it has twice
    chosen = choose_set(by_name, contents.origin, key, lambda name, tensor: replace(tensor, name=name))
    return replace(chosen, config=contents.config, layout=contents.layout)


def _all_shards(names: list[str]) -> list[str]:
    """Return every name in the series of `x-00001-of-00003` or `consolidated.00.pth`, present or not."""
    if last := META_PART.fullmatch(names[-1]):
        return [f"consolidated.{number:02}{last['suffix']}" for number in range(int(last["number"]) + 1)]
    first = SHARD.search(names[0])
    if first is None:
        return names
    before, after = names[0][: first.start("number")], names[0][first.end("number") :]
    start = min(int(first["number"]), 1)
    numbers = range(start, max(int(first["count"]), 1) + 1)
    return [f"{before}{number:0{len(first['number'])}}{after}" for number in numbers]


def _read_index(path: Path) -> dict[str, str]:
    shard_of = (read_json(path, MAX_INDEX_BYTES) or {}).get("weight_map")
    if not (isinstance(shard_of, dict) and shard_of and all(isinstance(n, str) for n in shard_of.values())):
        raise EigenhouseError(f"{path} has no weight_map from tensors to files. Download or save it again.")
    return shard_of


def _read_file(path: Path, key: str | None, *, is_shard: bool = False) -> Contents:
    if not path.is_file():
        raise EigenhouseError(f"{path} is missing, a broken link or not a file. Download or copy it again.")
    with path.open("rb") as file:
        start = file.read(64)
    if start.startswith(b"version https://git-lfs"):
        raise EigenhouseError(f"{path} is a Git LFS pointer, not the weights. Run `git lfs pull` there.")
    if start.startswith(b"GGUF") or path.suffix == ".gguf":
        return read_gguf(path) if is_shard else _one_set(read_gguf(path), key)
    if path.suffix == ".safetensors" or (start[8:10] == b'{"' and not start.startswith(b"PK")):
        contents = Contents(str(path), read_safetensors(path))
        return contents if is_shard else _one_set(contents, key)
    from eigenhouse.ingest.models.weights.formats.torch_file import contents_of, load_safely

    return contents_of(load_safely(path), path, str(path), key)
