"""Running somebody else's model, and handing it back as it was."""

import random
import sys
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import Any

# torch's precision and transformers' attention functions are changed for the whole process.
one_pass_at_a_time = threading.RLock()


@contextmanager
def borrowed(model: Any, *, gradients: bool = False) -> Iterator[None]:
    """Put a model in evaluation mode, without autocast, TF32 or compilation, and then undo it all.

    With `gradients`, the block may run a backward pass. The model's own gradients are set aside meanwhile.
    """
    import numpy as np
    import torch

    devices = {parameter.device for parameter in model.parameters()}
    with one_pass_at_a_time, ExitStack() as stack, _full_precision():
        for module in model.modules():
            stack.enter_context(restoring(module))
            module.training = False  # not `eval()`, whose overrides can merge adapters into the weights
            if "_original_forward" in vars(module):  # accelerate has wrapped `forward` in autocast
                module.forward = module._original_forward
        stack.enter_context(torch.random.fork_rng([device for device in devices if device.type == "cuda"]))
        if gradients:
            stack.callback(random.setstate, random.getstate())
            stack.callback(np.random.set_state, np.random.get_state())
            for parameter in model.parameters():
                stack.callback(parameter.requires_grad_, parameter.requires_grad)
                stack.callback(setattr, parameter, "grad", parameter.grad)
                parameter.grad = None
            for hooks in forward_hooks(model):
                stack.callback(hooks.update, dict(hooks))
                stack.callback(hooks.clear)
        else:  # not inference mode: a tensor that a module cached in it could never be trained through
            stack.enter_context(torch.no_grad())
        for kind in {device.type for device in devices} - {"meta"}:
            stack.enter_context(torch.autocast(kind, enabled=False))
        if "torch._dynamo" in sys.modules:  # otherwise nothing is compiled, and importing it is slow
            stack.enter_context(torch.compiler.set_stance("force_eager"))
        yield


def forward_hooks(model: Any) -> list[dict[int, Any]]:
    """Return the dictionaries in which torch keeps the hooks that run before and after each module."""
    return [hooks for part in model.modules() for hooks in (part._forward_pre_hooks, part._forward_hooks)]


@contextmanager
def _full_precision() -> Iterator[None]:
    """Make float32 mean float32. Training scripts often let torch multiply in TF32 or bfloat16 instead."""
    import torch

    backends: Any = torch.backends
    switches = (backends.cuda.matmul, backends.cudnn.conv, backends.mkldnn.matmul, backends.mkldnn.conv)
    before, overall = [switch.fp32_precision for switch in switches], "highest"
    with suppress(RuntimeError):  # torch will not say, if only the separate switches were used
        overall = torch.get_float32_matmul_precision()
    torch.set_float32_matmul_precision("highest")
    for switch in switches:
        switch.fp32_precision = "ieee"
    try:
        yield
    finally:
        torch.set_float32_matmul_precision(overall)
        for switch, precision in zip(switches, before, strict=True):
            # With "none", a switch follows torch's general one. It gets its own value only if that differs.
            switch.fp32_precision = "none"
            if switch.fp32_precision != precision:
                switch.fp32_precision = precision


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
