"""Stored forms: scaled FP8 and MXFP4 are multiplied out, and other codes are refused."""

import functools
import re
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from eigenhouse.ingest.math.arrays import Floats
from eigenhouse.ingest.models.weights.errors import Unsupported
from eigenhouse.ingest.models.weights.formats.blocks import Assembler, Block
from eigenhouse.ingest.models.weights.tensor import FLOAT_BYTES, Tensor, by_rows
from eigenhouse.warehouse.basics.errors import EigenhouseError

_FP8_METHODS = ("fp8", "fbgemm_fp8", "compressed-tensors", "modelopt")
_METHOD_NAMES = {"gptq": "GPTQ", "awq": "AWQ"}
_PACKED = {
    "GPTQ": re.compile(r"\.g_idx$"),
    "GPTQ or AWQ": re.compile(r"\.(qweight|qzeros)$"),
    "bitsandbytes": re.compile(r"\.(absmax|quant_map|SCB)$|\.quant_state\."),
    "compressed-tensors": re.compile(r"\.weight_(packed|zero_point|g_idx|compressed)$"),
}
_ACTIVATION_SCALE = re.compile(
    r"(input|output|activation|[._][qkv]|kv)_scale(_ub)?$|scale_input$|scaled_fp8$"
)
_FP4 = np.array([sign * size for sign in (1, -1) for size in (0, 0.5, 1, 1.5, 2, 3, 4, 6)], np.float32)
_USUAL_BLOCK = 128
_REMEDY = "Ingest the unquantized checkpoint, or dequantize this one and save it in a float type."


def dequantized(tensors: Mapping[str, Tensor], config: Mapping[str, Any], origin: str) -> dict[str, Tensor]:
    """Return the tensors that hold real values, without scales and index tables."""
    settings = config.get("quantization_config")
    settings = settings if isinstance(settings, Mapping) else {}
    try:
        return _dequantized(tensors, settings, origin)
    except EigenhouseError as error:
        if not settings.get("quant_method"):
            raise
        raise Unsupported(f"{error} If transformers can run it, --only activations measures it.") from error


def _dequantized(
    tensors: Mapping[str, Tensor], settings: Mapping[str, Any], origin: str
) -> dict[str, Tensor]:
    if settings.get("quant_method") == "mxfp4" and any(name.endswith("_proj_blocks") for name in tensors):
        tensors, settings = _unpacked_mxfp4(tensors, Assembler(origin)), {}
    if method := _packing(tensors, settings):
        raise EigenhouseError(
            f"{origin} is quantized with {method}, and a spectrum of its codes would mean nothing. {_REMEDY}"
        )
    kept = {name: tensor for name, tensor in tensors.items() if _holds_values(tensor)}
    for name, tensor in list(kept.items()):
        is_fp8 = tensor.dtype.startswith("float8_e") and tensor.dtype != "float8_e8m0fnu"
        scales = [scale for scale in _scale_names(name, is_fp8=is_fp8) if scale in tensors]
        if len(tensor.shape) < 2 or not (is_fp8 or scales):
            continue
        if not is_fp8 or len(scales) != 1 or scales[0] not in kept or "pre_quant" in scales[0]:
            raise EigenhouseError(
                f"{name} is {tensor.dtype} with {' and '.join(scales) or 'no scale'} beside it. "
                f"Only FP8 with one float scale can be read as weights. {_REMEDY}"
            )
        kept[name] = _scaled(tensor, kept.pop(scales[0]), settings)
    if any(tensor.dtype.startswith("float8") for tensor in tensors.values()):
        return {name: tensor for name, tensor in kept.items() if not _ACTIVATION_SCALE.search(name)}
    return kept


def _packing(tensors: Mapping[str, Tensor], settings: Mapping[str, Any]) -> str | None:
    stated = settings.get("quant_method")
    method = getattr(stated, "value", stated)  # an enum, in memory
    if method is not None and method not in _FP8_METHODS:
        return _METHOD_NAMES.get(str(method), f"{method!s:.40}")
    return next((method for method, marker in _PACKED.items() if any(map(marker.search, tensors))), None)


def _holds_values(tensor: Tensor) -> bool:
    if tensor.dtype in FLOAT_BYTES:
        return True
    # Indices and flags are buffers, whatever they are called. Narrower integers are codes.
    named_weight = tensor.name.rpartition(".")[2].startswith(("weight", "W_"))
    if len(tensor.shape) < 2 or (tensor.dtype in ("int64", "bool") and not named_weight):
        return False
    raise EigenhouseError(
        f"{tensor.name} holds {tensor.dtype} values, and only real floats have a spectrum here. {_REMEDY}"
    )


def _scale_names(name: str, *, is_fp8: bool) -> list[str]:
    # Despite its name, `scale_inv` multiplies too.
    own = [f"{name}_{suffix}" for suffix in ("scale", "scale_inv", "scale_2", "global_scale")]
    # DeepSeek's own code says `scale`. Beside a weight that is not FP8, that could be any parameter.
    of_module = ["scale_weight", "pre_quant_scale", *(["scale"] if is_fp8 else [])]
    return own + [name.removesuffix("weight") + last for last in of_module if name.endswith(".weight")]


def _scaled(codes: Tensor, scale: Tensor, settings: Mapping[str, Any]) -> Tensor:
    n_rows, n_columns = codes.shape[-2:]
    grid = _grid(codes, scale)
    height = _block_size(codes, scale, n_rows, grid[1], _stated_block(settings, 0))
    width = _block_size(codes, scale, n_columns, grid[2], _stated_block(settings, 1))

    def rows(first: int, last: int) -> Floats:
        expert, row = np.divmod(np.arange(first, last), n_rows)
        scales = scale.values().reshape(grid)[expert % grid[0], row // height]
        spread: Floats = np.repeat(scales, width, axis=1)[:, :n_columns]
        return codes.rows(first, last) * spread

    return replace(codes, dtype="float32", read=by_rows(codes.shape, rows), stored_as=codes.dtype)


def _unpacked_mxfp4(tensors: Mapping[str, Tensor], assembler: Assembler) -> dict[str, Tensor]:
    """Return the tensors, with gpt-oss's blocks of 32 four-bit values and their scales multiplied out."""
    unpacked = dict(tensors)
    for name in [name.removesuffix("_blocks") for name in tensors if name.endswith("_proj_blocks")]:
        blocks, scales = unpacked.pop(f"{name}_blocks"), unpacked.pop(f"{name}_scales", None)
        fits = scales is not None and len(scales.shape) == 3 and blocks.shape == (*scales.shape, 16)
        if scales is None or not fits or not blocks.size or {blocks.dtype, scales.dtype} != {"uint8"}:
            raise EigenhouseError(f"{blocks.name} and its scales are not the blocks of MXFP4. {_REMEDY}")
        # The codes run along the inputs and the weight along the outputs, so an expert is unpacked whole.
        n_experts, n_out, n_blocks = scales.shape
        size = (32 * n_blocks, n_out)
        unpack = functools.partial(_mxfp4_expert, blocks, scales)
        experts = [Block((n, 0, 0), (1, *size), functools.partial(unpack, n)) for n in range(n_experts)]
        whole = assembler.tensor(name, (n_experts, *size), "float32", experts)
        unpacked[name] = replace(whole, stored_as="mxfp4")
    return unpacked


@np.errstate(all="ignore")
def _mxfp4_expert(blocks: Tensor, scales: Tensor, number: int) -> Floats:
    _, n_out, n_blocks = scales.shape
    span = number * n_out * n_blocks, (number + 1) * n_out * n_blocks
    codes = blocks.rows(*span).astype(np.uint8)
    values = _FP4[np.stack([codes & 15, codes >> 4], axis=-1)].reshape(-1, 32)
    powers = scales.read(*span).astype(np.int32)[:, None] - 127
    return np.asarray(np.ldexp(values, powers).reshape(n_out, -1).T)


def _grid(codes: Tensor, scale: Tensor) -> tuple[int, ...]:
    """Return the scale's shape as experts, blocks of rows and blocks of columns."""
    experts = codes.shape[:-2]
    if codes.size and scale.size == 1:
        return 1, 1, 1
    if codes.size and scale.size and len(experts) <= 1 and scale.shape[: len(experts)] == experts:
        blocks = scale.shape[len(experts) :]
        if len(blocks) == 2 or blocks in ((), codes.shape[-2:-1]):
            return (*(experts or (1,)), *blocks, 1, 1)[:3]
    raise _unclear(codes, scale)


def _stated_block(settings: Mapping[str, Any], axis: int) -> object:
    groups = settings.get("config_groups")
    groups = groups.values() if isinstance(groups, Mapping) else ()
    schemes = [group.get("weights") for group in groups if isinstance(group, Mapping)]
    sizes = [settings.get("weight_block_size")]
    sizes += [scheme.get("block_structure") for scheme in schemes if isinstance(scheme, Mapping)]
    return next((size[axis] for size in sizes if isinstance(size, list | tuple) and len(size) == 2), None)


def _block_size(codes: Tensor, scale: Tensor, length: int, n_blocks: int, stated: object) -> int:
    if n_blocks in (1, length):
        return length // n_blocks
    even = length // n_blocks if length % n_blocks == 0 else None
    # The last block may be short, so the shapes alone can allow two sizes.
    sizes = [stated] if stated is not None else [even, _USUAL_BLOCK]
    fitting = {size for size in sizes if type(size) is int and size > 0 and -(-length // size) == n_blocks}
    if len(fitting) != 1:
        raise _unclear(codes, scale)
    return fitting.pop()


def _unclear(codes: Tensor, scale: Tensor) -> EigenhouseError:
    return EigenhouseError(
        f"Cannot tell how {scale.name} {list(scale.shape)} covers the FP8 tensor {list(codes.shape)}. "
        "Put the model's config.json, with its weight_block_size, beside the weights."
    )
