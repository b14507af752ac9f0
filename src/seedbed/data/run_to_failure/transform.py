"""The scaling of sensor histories. The scaler takes NumPy arrays in training and prediction, and tensors in export."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from seedbed.data.batches import Batch
from seedbed.data.common.array_backend import Array, ArrayFactory, compute_z_scores
from seedbed.data.common.panel import to_string_list
from seedbed.data.transform import Transform, to_float32_tensor


class SensorScaler:
    """Standardizes readings within their operating regime, with the statistics in `fitted` converted by `to_array`."""

    def __init__(self, fitted: dict[str, Any], to_array: ArrayFactory = np.asarray) -> None:
        self.means, self.stds = to_array(fitted["means"]), to_array(fitted["sds"])
        self.regimes = {key: to_array(values) for key, values in fitted.get("regimes", {}).items()}
        self.age_statistics = [to_array(values) for values in fitted.get("age", ())]

    def scale_readings(self, readings: Array, conditions: Array) -> Array:
        """Return the z-scores of `readings` (..., sensors) in the regimes of `conditions`, with 0 for NaN."""
        regimes = assign_regimes(conditions, self.regimes) if self.regimes else 0
        return compute_z_scores(readings, self.means[regimes], self.stds[regimes])

    def build_channels(self, z_scores: Array, initial_means: Array | None, ages: Array | None) -> list[Array]:
        """Return the blocks of input channels: `z_scores`, their drift from `initial_means`, and the scaled `ages`."""
        blocks = [z_scores]
        if initial_means is not None:
            blocks.append(z_scores - initial_means)
        if ages is not None:
            mean, std = self.age_statistics
            blocks.append((ages[..., None] - mean) / std)
        return blocks


class SensorTransform(Transform):
    """Applies a `SensorScaler` inside an exported model."""

    def declare_inputs(self, data: Any) -> None:
        fitted, window = data.fitted, data.window
        self.sensor_scaler, self.sensor_count = SensorScaler(fitted, to_float32_tensor), len(fitted["sensors"])
        self.target_scale = to_float32_tensor(fitted["scale"])
        if data.clip:
            self.low, self.high = 0.0, float(data.cap or np.inf)
        self.tables["columns"] = [*fitted["sensors"], *to_string_list(data.conditions)]
        width = len(self.tables["columns"])
        description = "a machine's latest rows of the columns in the metadata, left-padded with its first row"
        self.add_input("x", [window, width], description)
        if data.age:
            self.add_input("age", [window], "the machine's age at each of those rows")
        if data.drift:
            self.add_input("first_rows", [data.drift, width], "the machine's first rows, right-padded with any numbers")
            self.add_input("position", [window], "how many rows of the machine precede each row of x", torch.int64)

    def get_raw_inputs(self, data: Any, examples: np.ndarray, batch: Batch) -> dict[str, Any]:
        values = data.fleet.get_filled_values(self.tables["columns"])
        rows = data.channels.get_window_rows(examples, data.window)
        starts = data.panel.get_first_rows()[data.panel.series[examples], None]
        first_rows = np.minimum(starts + np.arange(data.drift), examples[:, None])
        ages = data.channels.ages[rows]
        return {"x": values[rows], "age": ages, "first_rows": values[first_rows], "position": rows - starts}

    def scale_rows(self, rows: Tensor) -> Tensor:
        """Return the z-scores (batch, time, sensors) of `rows` (batch, time, sensors + conditions)."""
        return self.sensor_scaler.scale_readings(rows[:, :, : self.sensor_count], rows[:, :, self.sensor_count :])

    def forward(self, inputs: dict[str, Tensor]) -> Batch:
        initial_means = None
        if "first_rows" in inputs:
            first_rows = self.scale_rows(inputs["first_rows"])
            causal_mask = (torch.arange(first_rows.shape[1]) <= inputs["position"].unsqueeze(2)).float()
            initial_means = causal_mask @ first_rows / causal_mask.sum(2, keepdim=True)
        blocks = self.sensor_scaler.build_channels(self.scale_rows(inputs["x"]), initial_means, inputs.get("age"))
        return {"x": torch.cat(blocks, dim=2)}


def assign_regimes(conditions: Array, regimes: dict[str, Array]) -> Array:
    """Return the index of the center in the fitted `regimes` that is nearest to each of `conditions` (..., columns)."""
    z_scores, centers = compute_z_scores(conditions, regimes["mean"], regimes["sd"]), regimes["centres"]
    return ((centers**2).sum(1) - 2 * z_scores @ centers.T).argmin(-1)  # the squared distance, up to a constant
