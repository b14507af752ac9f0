"""The per-channel standardization of arrays and recordings."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from seedbed.data.batches import Batch
from seedbed.data.common.target_transform import ExamplesTransform
from seedbed.data.transform import standardize


class ArrayTransform(ExamplesTransform):
    """Standardizes (n, features), (n, time, channels) or (n, channels, height, width) with `data.fitted["x"]`."""

    def declare_inputs(self, data: Any) -> None:
        mean, sd = data.fitted["x"]
        self.set_statistics(mean, sd, is_field=len(data.spec.shape) == 3)
        self.add_input("x", data.spec.shape, "an example in original units; NaN marks a missing value")

    def set_statistics(self, mean: np.ndarray, sd: np.ndarray, is_field: bool = False) -> None:
        """Store `mean` and `sd` (channels,). With `is_field`, the channel axis precedes height and width."""
        statistics = torch.tensor(np.array([mean, sd], np.float64))
        self.float64_statistics = (statistics[..., None, None] if is_field else statistics).unbind()
        self.mean, self.sd = (statistic.float() for statistic in self.float64_statistics)

    def forward(self, inputs: dict[str, Tensor]) -> Batch:
        # Loaded data comes as float64, because float32 loses a small signal on a large offset.
        mean, sd = self.float64_statistics if inputs["x"].dtype == torch.float64 else (self.mean, self.sd)
        return {"x": standardize(inputs["x"], mean, sd).float()}

    def invert(self, x: Tensor) -> Tensor:
        """Return the standardized `x` in original units, as float64 of the same shape."""
        mean, sd = self.float64_statistics
        return x * sd + mean

    def get_raw_inputs(self, data: Any, examples: np.ndarray, batch: Batch) -> dict[str, Any]:
        return {"x": self.invert(batch["x"])}
