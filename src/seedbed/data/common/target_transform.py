"""The scaling of regression targets, which training, prediction and the ONNX export share."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from seedbed.data.base import build_regression_targets
from seedbed.data.batches import Batch
from seedbed.data.transform import Transform


class TargetTransform:
    """Standardizes targets and bounds predictions, in `dtype`, with the state "y" and "y_floor" of `fitted`."""

    def __init__(self, fitted: dict[str, Any], dtype: torch.dtype = torch.float64) -> None:
        state = *fitted.get("y", (0.0, 1.0)), fitted.get("y_floor", -np.inf)
        self.mean, self.std, self.lower_bound = (torch.as_tensor(values, dtype=dtype) for values in state)

    def scale(self, targets: Tensor) -> Batch:
        """Return the batch entries "observed" and "y" for `targets` (examples, outputs) in original units."""
        return build_regression_targets(targets, self.mean, self.std)

    def unscale(self, predicted: Tensor) -> Tensor:
        """Convert `predicted` (examples, outputs) to original units."""
        return self.mean + self.std * predicted

    def clip(self, predicted: Tensor) -> Tensor:
        """Clip `predicted` (examples, outputs), in original units, at the lower bound of each output."""
        return predicted.maximum(self.lower_bound)


class ExamplesTransform(Transform):
    """The base of the transforms of `data`, an instance of `Examples`, whose targets a `TargetTransform` scales."""

    def __init__(self, data: Any) -> None:
        super().__init__(data)
        self.target_transform = TargetTransform(data.fitted, torch.float32)

    def unscale(self, predicted: Tensor, batch: Batch) -> Tensor:
        return self.target_transform.clip(self.target_transform.unscale(predicted))
