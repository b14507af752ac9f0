"""From recordings of any length to standardized examples of shape (length, channels)."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
import torch
import torch.nn.functional as F
from torch import Tensor

from seedbed.data.common.array_transform import ArrayTransform
from seedbed.utils.limits import require_memory


class RecordingTransform(ArrayTransform):
    """Standardizes each channel. If the training recordings differ in length, an extra channel encodes the length."""

    def declare_inputs(self, data: Any) -> None:
        mean, sd = data.fitted["x"]
        self.length, self.has_length_channel = data.fitted["length"], data.fitted["unequal"]
        self.is_padded = self.has_length_channel and data.align == "pad"
        self.tables["channels"] = data.fitted["channels"]
        description = f"the channels in original units, resampled to {self.length} steps"
        if self.has_length_channel:
            mean, sd = np.append(mean, 0), np.append(sd, 1)
            description += f", and then log(the recording's step count / {self.length})"
        if self.is_padded:
            description = "the channels in original units, NaN before the recording starts, then a flag: 1 from then on"
        self.set_statistics(mean, sd)
        self.add_input("x", (self.length, len(mean)), description)

    def encode_recordings(self, recordings: Sequence[np.ndarray]) -> tuple[Tensor, np.ndarray]:
        """Return `recordings`, each (time, channels), as (n, length, input channels), and their unpadded lengths."""
        shape = len(recordings), self.length, len(self.mean)
        require_memory(4 * math.prod(shape), "the recordings", "Lower data.length.")
        x = torch.zeros(shape)
        lengths = np.array([min(len(values), self.length) if self.is_padded else self.length for values in recordings])
        for example, values, step_count in zip(x, recordings, lengths, strict=True):
            inputs = resample_steps(interpolate_missing(values), step_count)
            if self.has_length_channel:
                inputs = F.pad(inputs, (0, 1), value=1.0 if self.is_padded else math.log(len(values) / self.length))
            example[-step_count:] = self({"x": inputs})["x"]
        return x, lengths


def interpolate_missing(values: np.ndarray) -> np.ndarray:
    """Fill the NaN in `values` (time, channels) by linear interpolation in time. An empty channel stays NaN."""
    if not np.isnan(values).any():
        return values
    return pd.DataFrame(values).interpolate(limit_direction="both").to_numpy()


def resample_steps(values: np.ndarray, step_count: int) -> Tensor:
    """Resample `values` (time, channels) to (step_count, channels), by average pooling or linear interpolation."""
    x = torch.tensor(values).T.unsqueeze(0)
    if step_count < len(values):
        x = F.adaptive_avg_pool1d(x, step_count)
    elif step_count > len(values):
        x = F.interpolate(x, step_count, mode="linear", align_corners=True)
    return x[0].T
