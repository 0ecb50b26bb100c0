"""How much memory there is, and keeping within it."""

import math
import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import numpy as np
import torch

_PROC = Path("/proc")
_CGROUP = Path("/sys/fs/cgroup")


def room(device: torch.device, budget: int | None) -> float:
    """Return how much more `device` can take. `budget` caps this process's anonymous main memory."""
    free = math.inf if (known := free_bytes(device)) is None else known
    return free if budget is None or device.type != "cpu" else min(free, budget - anonymous_bytes())


@contextmanager
def keeping_within(model: Any, budget: int | None, share: float) -> Iterator[None]:
    """Raise MemoryError as soon as what the block keeps for a backward pass is over a share of the room.

    Weights count only if they are not in memory anyway, as when a model runs a layer at a time.
    """
    counted = {weight.untyped_storage().data_ptr() for weight in model.parameters() if not weight.is_meta}
    left: dict[torch.device, float] = {}

    def count(tensor: torch.Tensor) -> tuple[torch.Tensor, int]:
        if (storage := tensor.untyped_storage()).data_ptr() not in counted:
            counted.add(storage.data_ptr())
            if tensor.device not in left:
                left[tensor.device] = share * room(tensor.device, budget)
            left[tensor.device] -= storage.nbytes()
            if left[tensor.device] < 0:
                raise MemoryError
        return tensor.detach(), tensor._version

    def unchanged(kept: tuple[torch.Tensor, int]) -> torch.Tensor:
        if kept[0]._version != kept[1]:  # torch makes this check itself only where there are no such hooks
            raise RuntimeError("it changes in place a tensor that its backward pass needs")
        return kept[0]

    with torch.autograd.graph.saved_tensors_hooks(count, unchanged):
        yield


def anonymous_bytes() -> int:
    """Return the memory that this process holds and no file backs."""
    with suppress(OSError, LookupError):
        return 1024 * _number(_PROC / "self/status", "RssAnon")
    import psutil

    return int(psutil.Process().memory_info().rss)


def free_bytes(device: torch.device) -> int | None:
    """Return how much more this process can hold on `device`, or None where the system does not say."""
    if device.type == "cuda":
        cached = torch.cuda.memory_reserved(device) - torch.cuda.memory_allocated(device)
        return int(torch.cuda.mem_get_info(device)[0] + cached)
    if device.type == "mps":
        return int(torch.mps.recommended_max_memory() - torch.mps.current_allocated_memory())
    limits = []
    with suppress(OSError, LookupError):
        limits.append(1024 * sum(_number(_PROC / "meminfo", name) for name in ("MemAvailable", "SwapFree")))
    with suppress(OSError, LookupError):  # ulimit -v
        cap = _number(_PROC / "self/limits", "Max address space")
        limits.append(cap - 1024 * _number(_PROC / "self/status", "VmSize"))
    with suppress(OSError, LookupError):  # a container or a Slurm job; the cap may be on any ancestor
        group = Path(re.findall(r"(?m)^0::/(.*)", (_PROC / "self/cgroup").read_text())[0])
        for folder in (_CGROUP / part for part in (group, *group.parents)):
            with suppress(OSError, LookupError):
                limits.append(_number(folder / "memory.max", "") - _number(folder / "memory.stat", "anon"))
    return max(min(limits), 0) if limits else None


def _number(path: Path, label: str) -> int:
    return int(re.findall(rf"(?m)^{label}[:\s]*([0-9]+)\b", path.read_text())[0])


def keep_freed_memory() -> None:
    """Let each layer reuse the memory of the one before, which spares most of a pass's page faults.

    glibc hands freed memory back to the system once there is twice as much as the largest block that it has
    seen freed, counting blocks of up to 32 MiB. This block is never touched, so it costs nothing.
    """
    np.empty(31 * 2**20, np.uint8)
