"""How a layer rotates queries and keys, learnt by watching it and verified on its own vectors."""

import copy
import inspect
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from eigenhouse.ingest.math.moments import Moments, MomentStream
from eigenhouse.ingest.math.rope import Pairing
from eigenhouse.ingest.models.running.tap import Attention

_CHECKED_POSITIONS = 48
_ROUNDINGS = 4  # the model's own rotation may differ from ours by this many rounding errors
_FORECAST_CHUNK = 2**14


@dataclass(frozen=True)
class Rotation:
    """How to read a layer's pair of rotary tables, and which dimensions they turn."""

    cos_index: int
    columns: slice  # most tables hold each frequency twice
    pairing: Pairing

    def read(self, tables: Any) -> tuple[Tensor, Tensor]:
        """Return the cosines and sines, each (tokens, pairs). Every sequence has the same positions."""
        tables = _as_pair(tables)
        cos, sin = (
            tables[index].reshape(-1, *tables[0].shape[-2:])[0]
            for index in (self.cos_index, 1 - self.cos_index)
        )
        return _widened(cos[:, self.columns]), _widened(sin[:, self.columns])

    def turn(self, vectors: Tensor, cos: Tensor, sin: Tensor) -> Tensor:
        """Return `vectors` (..., tokens, d), rotated."""
        first, second = vectors[..., self.pairing.first], vectors[..., self.pairing.second]
        turned = (
            _widened(vectors).clone()
            if 2 * cos.shape[-1] < vectors.shape[-1]
            else torch.empty_like(_widened(vectors))
        )
        torch.mul(first, cos, out=turned[..., self.pairing.first]).addcmul_(second, sin, value=-1)
        torch.mul(second, cos, out=turned[..., self.pairing.second]).addcmul_(first, sin)
        return turned

    def undo(self, seen: Attention) -> tuple[Tensor, Tensor]:
        """Return the queries and keys before rotation, to within the rounding of the rotated ones."""
        cos, sin = self.read(seen.tables)
        gain = cos**2 + sin**2  # YaRN and longrope also lengthen the vectors
        return self.turn(seen.q, cos / gain, -sin / gain), self.turn(seen.k, cos / gain, -sin / gain)


def unrotated(seen: Attention) -> tuple[Tensor, Tensor] | None:
    """Return the exact queries and keys before rotation, or None if the tables are not cosines and sines.

    Only this module runs again. Turning rotation off for the whole pass would change later layers' input.
    """
    cos_index = _cos_index(seen)
    if cos_index is None:
        return None
    if isinstance(seen.tables, Tensor):
        ones: Any = torch.ones_like(seen.tables)
        return seen.with_tables(ones)
    return seen.with_tables(tuple(torch.full_like(seen.tables[i], i == cos_index) for i in range(2)))


def examine(seen: Attention, *, rotary: bool) -> tuple[bool | None, Rotation | None]:
    """Return whether the layer rotates (None if that cannot be told), and how, if that can be verified."""
    if seen.tables is None:
        return (None if rotary and seen.call is None else False), None
    before = unrotated(seen)
    if before is None:
        return None, None
    if all(
        torch.equal(a.nan_to_num(), b.nan_to_num()) for a, b in zip(before, (seen.q, seen.k), strict=True)
    ):
        # Vectors of zeros look the same rotated or not.
        return (False if seen.q.nan_to_num().any() or seen.k.nan_to_num().any() else None), None
    return True, _find_rotation(seen, before)


def _find_rotation(seen: Attention, before: tuple[Tensor, Tensor]) -> Rotation | None:
    """Return the rotation that takes the vectors `before` to those that were seen, if there is one."""
    tables, cos_index = _as_pair(seen.tables), _cos_index(seen) or 0
    width = tables[0].shape[-1]
    # Which columns of a table hold distinct frequencies, and how many there are. A table of even width may
    # hold each frequency twice, either in its two halves or side by side.
    layouts = [(slice(0, width), width)]
    if width % 2 == 0:
        layouts = [(slice(0, width // 2), width // 2), (slice(0, width, 2), width // 2), *layouts]
    candidates = (
        Rotation(cos_index, columns, pair(n_pairs, start))
        for columns, n_pairs in layouts
        if 2 * n_pairs <= seen.k.shape[-1]
        for start in sorted({0, seen.k.shape[-1] - 2 * n_pairs})  # DeepSeek turns the last dimensions
        for pair in (Pairing.half, Pairing.interleaved)
    )
    at = torch.linspace(0, seen.k.shape[2] - 1, _CHECKED_POSITIONS).round().long().to(seen.k.device)
    plain, rotated = (torch.cat([q[:1, :, at], k[:1, :, at]], 1) for q, k in (before, (seen.q, seen.k)))
    precision = max((torch.finfo(part.dtype) for part in (seen.k, *tables)), key=lambda info: info.eps)
    return next((r for r in candidates if _reproduces(r, seen, at, plain, rotated, precision)), None)


def _reproduces(
    rotation: Rotation, seen: Attention, at: Tensor, plain: Tensor, rotated: Tensor, precision: Any
) -> bool:
    cos, sin = (table[at] for table in rotation.read(seen.tables))
    # Each coordinate is held to the rounding of its own two terms, so that large ones cannot hide small ones.
    terms = [rotation.turn(plain.abs(), cos.abs(), side * sin.abs()) for side in (1, -1)]
    allowed = _ROUNDINGS * max(precision.eps, torch.finfo(torch.float32).eps) * torch.maximum(*terms)
    return not ((rotation.turn(plain, cos, sin) - rotated).abs() > allowed + precision.tiny).any()


def _widened(values: Tensor) -> Tensor:
    return values.to(torch.promote_types(values.dtype, torch.float32))


def _as_pair(tables: Any) -> Any:
    """Llama 4 and DeepSeek-V2 hold their cosines and sines as one table of complex numbers."""
    return (tables.real, tables.imag) if isinstance(tables, Tensor) and tables.is_complex() else tables


def _cos_index(seen: Attention) -> int | None:
    tables = _as_pair(seen.tables)
    if not isinstance(tables, tuple | list) or len(tables) != 2:
        return None
    if not all(
        isinstance(t, Tensor) and t.is_floating_point() and t.shape[-2:-1] == seen.k.shape[2:3]
        for t in tables
    ):
        return None
    # At position 0 every sine is 0 and no cosine is.
    nonzero = [bool(table[..., 0, :].any()) for table in tables]
    return nonzero.index(True) if sum(nonzero) == 1 else None


@dataclass(frozen=True, eq=False)
class TableMaker:
    """A call of the model's own rotary module, which can be repeated for other positions."""

    module: Any
    call: inspect.BoundArguments
    tables: Any

    def forecast(self, rotation: Rotation, first: int, length: int) -> Moments:
        """Return the moments of the tables that a context of `length` tokens gets, from `first` on."""
        like = self.call.arguments["position_ids"]
        module, stream = copy.deepcopy(self.module), None
        for start in range(first, length, _FORECAST_CHUNK):
            positions = np.arange(start, min(start + _FORECAST_CHUNK, length))
            # Dynamic and long scaling choose their frequencies by the last position.
            ids = torch.from_numpy(np.append(positions, length - 1)).to(like.device)
            arguments = self.call.arguments | {"position_ids": ids.expand(*like.shape[:-2], 1, -1)}
            call = inspect.BoundArguments(self.call.signature, arguments)
            cos, sin = rotation.read(module.forward(*call.args, **call.kwargs))
            stream = stream or MomentStream(2 * cos.shape[-1])
            stream.add(torch.cat([cos, sin], dim=-1)[:-1].cpu().numpy(), positions)
        assert stream is not None
        return stream.moments()[0]


@contextmanager
def watching_rotary_modules(model: Any, makers: list[TableMaker]) -> Iterator[None]:
    """Add each call of a rotary module to `makers`, with the module as it was before the block."""
    with ExitStack() as hooks:
        for module in model.modules():
            if "Rotary" in type(module).__name__:
                hooks.enter_context(module.register_forward_hook(_recorder(module, makers), with_kwargs=True))
        yield


def _recorder(module: Any, makers: list[TableMaker]) -> Any:
    # Dynamic scaling remembers the longest input so far, which must not reach a forecast for a shorter one.
    hooks = (module._forward_hooks, module._forward_pre_hooks)
    fresh = copy.deepcopy(module, {id(held): type(held)() for held in hooks})

    def record(_: Any, given: Any, named: Any, tables: Any) -> None:
        call = inspect.signature(module.forward).bind(*given, **named)
        if "position_ids" in call.arguments and isinstance(_as_pair(tables), tuple):
            makers.append(TableMaker(fresh, call, tables))

    return record
