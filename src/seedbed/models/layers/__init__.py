"""Subclasses of torch's layers that train faster on a CPU.

Each has the arguments and parameters of the stock layer, and the same results up to rounding. They are optional:
a new model can use the layers of torch.nn instead.
"""

import torch
from torch import Tensor

from seedbed.utils.private_torch import is_functorch_active


def is_traced() -> bool:
    """Return whether torch.export, torch.compile or torch.jit is tracing, which requires stock operations."""
    return torch.compiler.is_compiling() or torch.jit.is_tracing()


def can_use_fast_path(x: Tensor) -> bool:
    """Return whether `x` is a dense CPU tensor outside tracing, functorch transforms and autocast."""
    if is_traced() or is_functorch_active() or torch.is_autocast_enabled("cpu"):
        return False
    return x.is_cpu and x.layout == torch.strided and not x.is_nested
