"""Reading a GGUF file through the `gguf` package, which multiplies its quantized blocks out."""

import math
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from eigenhouse.ingest.math.arrays import Floats
from eigenhouse.ingest.models.architectures import layouts
from eigenhouse.ingest.models.weights.contents import Contents
from eigenhouse.ingest.models.weights.tensor import Tensor, by_rows, file_tensor, read_range
from eigenhouse.warehouse.basics.errors import EigenhouseError

MAX_HEADER_ITEMS = 2**22  # numbers and strings; a large tokenizer has under half as many
_FLOATS = {"F64": "float64", "F32": "float32", "F16": "float16", "BF16": "bfloat16"}
# The converter reorders some families' rows, so the others' are not split. Mistral and Mixtral are `llama`.
ARCHITECTURES = {
    "llama": layouts.GGUF_LLAMA,
    "phi3": layouts.GGUF_PHI3,
    **dict.fromkeys(
        ("gemma", "gemma2", "gemma3", "gpt2", "qwen2", "qwen2moe", "qwen3", "qwen3moe"), layouts.GGUF
    ),
}
_KEYS = {
    "n_layers": "block_count",
    "n_heads": "attention.head_count",
    "d_model": "embedding_length",
}


def read_gguf(path: Path) -> Contents:
    """Return the file's tensors and its model's shape, having read only its header."""
    try:
        import gguf
    except ImportError as error:
        raise EigenhouseError(
            f"{path} is in the GGUF format, which needs an extra: `pip install 'eigenhouse[gguf]'`. "
            "Or ingest the safetensors checkpoint that it was converted from."
        ) from error
    try:
        with np.errstate(all="raise"):
            reader = _bounded(gguf.GGUFReader)(path)
        family = _field(reader, "general.architecture")
        counts = {key: _field(reader, f"{family}.{name}") for key, name in _KEYS.items()}
        is_adapter = _field(reader, "general.type") == "adapter"
    except Exception as error:  # a damaged header can raise anything
        raise EigenhouseError(
            f"{path} is truncated or is not in the GGUF format ({error!s:.100}). Download it again."
        ) from error
    if is_adapter or reader.byte_order != "I":
        raise EigenhouseError(
            f"{path} is a GGUF {'adapter' if is_adapter else 'file of the other byte order'}. "
            "Ingest the safetensors checkpoint that it was converted from."
        )
    family = family if isinstance(family, str) else "unnamed"
    # The suffix keeps transformers' names and defaults from being expected of it.
    config = counts | {"model_type": f"{family} (GGUF)"}
    if family in ARCHITECTURES:
        config["tie_word_embeddings"] = True  # unless there is an output matrix, and it differs
    tensors = [_tensor(held, path, gguf) for held in reader.tensors]
    return Contents(str(path), with_scales(tensors), config, layout=ARCHITECTURES.get(family))


def with_scales(tensors: Sequence[Tensor]) -> list[Tensor]:
    """Return the tensors, with each `NAME.scale` multiplied into `NAME.weight` as llama.cpp does.

    NVFP4, FP8 and BitNet's weights have one, for the whole tensor or for each expert.
    """
    by_name = {tensor.name: tensor for tensor in tensors}
    scaled, used = {}, set()
    for name, weight in by_name.items():
        module = name.removesuffix(".weight")
        if module == name or weight.ndim < 2:
            continue
        used.add(f"{module}.input_scale")  # it rounds the inputs, and is no parameter
        scale = by_name.get(f"{module}.scale")
        # Gemma 4 gives this name to the gain of the norm before its router.
        if scale is not None and not (module.endswith("ffn_gate_inp") and scale.shape == weight.shape[-1:]):
            scaled[name] = _scaled(weight, scale)
            used.add(scale.name)
    return [scaled.get(tensor.name, tensor) for tensor in tensors if tensor.name not in used]


def _scaled(weight: Tensor, scale: Tensor) -> Tensor:
    if scale.size != 1 and (weight.ndim != 3 or scale.shape != weight.shape[:1]):
        raise EigenhouseError(
            f"Cannot tell how {scale.name} {list(scale.shape)} covers the tensor {list(weight.shape)}. "
            "Ingest the safetensors checkpoint that it was converted from."
        )

    def rows(first: int, last: int) -> Floats:
        expert = np.arange(first, last) // weight.shape[-2] % scale.size
        return np.asarray(weight.rows(first, last) * scale.values().reshape(-1, 1)[expert])

    return weight.computed(weight.shape, rows)


def _bounded(reader: type) -> Any:
    """Return the reader, made to stop at the end of the file: a damaged count could keep it going."""

    class Bounded(reader):  # type: ignore[misc]
        n_items = 0

        def _get(self, offset: int, dtype: Any, count: int = 1, override_order: Any = None) -> Any:
            self.n_items += 1
            values = super()._get(offset, dtype, count, override_order)
            if len(values) != count:
                raise ValueError("it ends too soon")
            if self.n_items > MAX_HEADER_ITEMS:
                raise ValueError(f"its header has over {MAX_HEADER_ITEMS:,} items")
            return values

    return Bounded


def _field(reader: Any, key: str) -> Any:
    field = reader.get_field(key)
    return None if field is None else field.contents()


def _tensor(held: Any, path: Path, gguf: Any) -> Tensor:
    shape, kind, offset = tuple(reversed(held.shape.tolist())), held.tensor_type, int(held.data_offset)
    if kind.name in _FLOATS or not math.prod(shape):
        return file_tensor(held.name, shape, _FLOATS.get(kind.name, "float32"), path, offset)
    n_values, n_bytes = gguf.GGML_QUANT_SIZES[kind]
    try:
        gguf.dequantize(np.zeros((1, n_bytes), np.uint8), kind)
    except NotImplementedError as error:
        raise EigenhouseError(
            f"{held.name} in {path} is of the type {kind.name}, which the gguf package cannot dequantize. "
            "Upgrade that package, or ingest another quantization."
        ) from error
    row_bytes = math.prod(shape[-1:]) // n_values * n_bytes

    def rows(first: int, last: int) -> Floats:
        codes = read_range(path, offset + first * row_bytes, (last - first) * row_bytes)
        return np.asarray(gguf.dequantize(codes.reshape(-1, row_bytes), kind))

    return Tensor(held.name, shape, "float32", by_rows(shape, rows), stored_as=kind.name)
