"""Running somebody else's model, and handing it back as it was."""

from __future__ import annotations

import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any


@contextmanager
def borrowed(model: Any) -> Iterator[None]:
    """Put a model in evaluation mode, without gradients, autocast or compilation, and then undo it all."""
    import torch

    devices = {parameter.device for parameter in model.parameters()}
    with ExitStack() as stack:
        for module in model.modules():
            stack.enter_context(restoring(module))
            module.training = False  # not `eval()`, whose overrides can merge adapters into the weights
        stack.enter_context(torch.random.fork_rng([device for device in devices if device.type == "cuda"]))
        # Not inference mode: a tensor that a module cached in it could never be trained through.
        stack.enter_context(torch.no_grad())
        for kind in {device.type for device in devices} - {"meta"}:
            stack.enter_context(torch.autocast(kind, enabled=False))
        if "torch._dynamo" in sys.modules:  # otherwise nothing is compiled, and importing it is slow
            stack.enter_context(torch.compiler.set_stance("force_eager"))
        yield


@contextmanager
def restoring(module: Any) -> Iterator[None]:
    """Put a module's own attributes and buffers back after the block."""
    # Dynamic and long rotary scaling rewrite their module's attributes and frequencies on a long input.
    attributes, buffers = dict(vars(module)), dict(module._buffers)
    frequencies = [
        (held, held.clone()) for name, held in buffers.items() if "inv_freq" in name and held is not None
    ]
    try:
        yield
    finally:
        for place, before in ((vars(module), attributes), (module._buffers, buffers)):
            place.update(before)
            for name in place.keys() - before.keys():
                del place[name]
        for held, values in frequencies:
            held.data.copy_(values)
