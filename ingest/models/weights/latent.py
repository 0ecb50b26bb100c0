"""DeepSeek's latent attention, as the queries, keys and values that its factors multiply to."""

from collections.abc import Mapping

import numpy as np

from eigenhouse.ingest.math.arrays import Floats
from eigenhouse.ingest.models.architectures.config import contradiction
from eigenhouse.ingest.models.weights.tensor import Tensor, by_rows

_MARK = "kv_b_proj.weight"


def multiplied_out(tensors: Mapping[str, Tensor], n_heads: int) -> dict[str, Tensor]:
    """Return the tensors, with `q_proj`, `k_proj` and `v_proj` in place of each layer's factors.

    The gain of the norm between two factors is part of their product. Its divisor depends on the token.
    """
    found = dict(tensors)
    for module in [name.removesuffix(_MARK) for name in tensors if name.endswith(_MARK)]:

        def take(name: str, n_axes: int = 2, module: str = module) -> Tensor:
            tensor = found.pop(f"{module}{name}.weight", None)
            if tensor is None or tensor.ndim != n_axes or not tensor.size:
                raise contradiction(f"it describes latent attention, and {module}{name} is missing or flat")
            return tensor

        if f"{module}q_b_proj.weight" in found:
            up, gain, down = take("q_b_proj"), take("q_a_layernorm", 1), take("q_a_proj")
            if not up.shape[1] == gain.size == down.shape[0]:
                raise contradiction(f"the factors of the queries in {module} do not fit each other")
            found[f"{module}q_proj.weight"] = _product(up, gain, down, 1, slice(0, up.shape[0]), rotary=0)
        up, gain, down = take("kv_b_proj"), take("kv_a_layernorm", 1), take("kv_a_proj_with_mqa")
        found[f"{module}o_proj.weight"] = output = take("o_proj")
        height, d_value = up.shape[0] // n_heads, output.shape[1] // n_heads
        if up.shape[0] % n_heads or not 0 < d_value < height or not up.shape[1] == gain.size <= down.shape[0]:
            raise contradiction(f"the factors of the keys and values in {module} do not fit {n_heads} heads")
        keys, values = slice(0, height - d_value), slice(height - d_value, height)
        rotary = down.shape[0] - gain.size
        found[f"{module}k_proj.weight"] = _product(up, gain, down, n_heads, keys, rotary=rotary)
        found[f"{module}v_proj.weight"] = _product(up, gain, down, n_heads, values, rotary=0)
    return found


def _product(up: Tensor, gain: Tensor, down: Tensor, n_heads: int, span: slice, *, rotary: int) -> Tensor:
    """Return each head's `span` of `up x gain x down`, and then the last `rotary` rows of `down`."""
    height, rank = span.stop - span.start + rotary, gain.size
    shape = (n_heads * height, down.shape[1])

    def rows(first: int, last: int) -> Floats:
        stored = up.shape[0] // n_heads
        head, row = np.divmod(np.arange(first, last), height)
        latent = row < height - rotary
        right = down.values().astype(np.float64)
        values = np.empty((last - first, shape[1]))
        left = up.values()[head[latent] * stored + span.start + row[latent]]
        values[latent] = (left * gain.values().astype(np.float64)) @ right[:rank]
        values[~latent] = right[rank + row[~latent] - (height - rotary)]
        return values

    rows_taken = f"[{span.start}:{span.stop} of each head]" if n_heads > 1 else ""
    name = f"{up.name}{rows_taken} x {down.name}"
    label = Tensor(name, (span.start, 0), up.dtype, up.read)  # tells keys from values in the hash
    return Tensor(name, shape, up.dtype, by_rows(shape, rows), made_of=(up, gain, down, label))
