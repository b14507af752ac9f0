"""Writing a formula once for NumPy arrays, which loading and batching use, and for tensors, which the export traces."""

from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np
import torch

Array: TypeAlias = Any  # np.ndarray or torch.Tensor
ArrayFactory: TypeAlias = Callable[[Any], Array]  # np.asarray or to_float32_tensor


def get_backend(array: Array) -> Any:
    """Return the module, `torch` or `numpy`, whose functions apply to `array`."""
    return torch if isinstance(array, torch.Tensor) else np


def compute_z_scores(values: Array, mean: Array, std: Array) -> Array:
    """Return `(values - mean) / std`, with 0 where `values` is NaN."""
    backend = get_backend(values)
    return backend.where(backend.isnan(values), 0.0, (values - mean) / std)
