"""The scaling of forecasting data. The scalers take NumPy arrays in training and prediction, and tensors in export."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from seedbed.data.batches import Batch
from seedbed.data.common.array_backend import Array, ArrayFactory, compute_z_scores, get_backend
from seedbed.data.timeseries.schema import ForecastSchema
from seedbed.data.transform import Transform, to_float32_tensor

MAX_SCALED_INPUT = 10.0  # under seasonal scaling, in multiples of the typical deviation from the level


class TargetScaler:
    """Scales the history and targets of examples as `fitted["inputs"]["scaling"]` says.

    Its `inputs` hold "history" (n, window). Series scaling adds "center" and "scale" (n, 1); seasonal scaling adds
    "level" and "spread" (n, 1), and "center" (n, horizon).
    """

    def __init__(self, fitted: dict[str, Any]) -> None:
        self.fitted, self.scaling = fitted, fitted["inputs"]["scaling"]

    def compute_center_and_scale(self, inputs: dict[str, Array]) -> tuple[Array, Array]:
        """Return the center and the scale of the targets of `inputs`. Both broadcast to (n, horizon)."""
        fitted, history = self.fitted, inputs["history"]
        if self.scaling == "global":
            ones = get_backend(history).ones((1, 1), dtype=history.dtype)
            return ones * fitted["center"], ones * fitted["scale"]
        if self.scaling == "series":
            return inputs["center"], inputs["scale"]
        if self.scaling == "seasonal":
            return inputs["center"], inputs["spread"] * fitted["relative"]
        center, scale = compute_recent_level(history, fitted["inputs"]["level_window"], fitted["smallest"])
        return center, scale * fitted["relative"]

    def scale_history(self, inputs: dict[str, Array], center: Array, scale: Array) -> Array:
        """Return the scaled history (n, window) of `inputs`. Seasonal scaling ignores `center` and `scale`."""
        if self.scaling != "seasonal":
            return (inputs["history"] - center) / scale
        scaled = (inputs["history"] - inputs["level"]) / (inputs["spread"] * self.fitted["input_scale"])
        return scaled.clip(-MAX_SCALED_INPUT, MAX_SCALED_INPUT)


class CovariateScaler:
    """Clips and standardizes the last axis by each column's fitted entry in `states`, converted with `to_array`.

    A column whose state has no mean passes through unchanged.
    """

    def __init__(self, states: list[dict], to_array: ArrayFactory = np.asarray) -> None:
        self.mean = to_array([state.get("mean", 0) for state in states])
        self.std = to_array([state.get("sd", 1) for state in states])
        self.low, self.high = map(to_array, zip(*map(get_clipping_range, states), strict=True))

    def scale(self, values: Array) -> Array:
        """Return the z-scores of `values` (..., columns), with 0 for NaN."""
        backend = get_backend(values)
        return compute_z_scores(backend.minimum(backend.maximum(values, self.low), self.high), self.mean, self.std)

    def unscale(self, z_scores: Array) -> Array:
        """Return `z_scores` (..., columns) in original units."""
        return z_scores * self.std + self.mean


class ForecastTransform(Transform):
    """Applies the scalers inside an exported model. Statistics of a series' whole history are inputs of the model."""

    def declare_inputs(self, data: Any) -> None:
        schema, states = data.schema, data.fitted["columns"]
        self.target_scaler = TargetScaler(data.fitted)
        self.covariate_scalers: dict[str, CovariateScaler] = {}
        self.low = 0.0 if data.fitted["never_negative"] else -np.inf
        scaling, window = self.target_scaler.scaling, data.spec.shape[0]

        description = "the target's latest values, oldest first, with any gaps forward-filled"
        if scaling == "seasonal" and schema.future:
            description += " and the fitted effects of future covariates removed"
        self.add_input("history", [window], description)
        if scaling == "series":
            self.add_input("center", [1], "the series' training mean")
            self.add_input("scale", [1], "the series' training standard deviation")
        if scaling == "seasonal":
            self.add_input("level", [1], "the series' recent level")
            self.add_input("spread", [1], "its typical deviation from that level")
            self.add_input("center", [data.horizon], "the forecast from its level and earlier seasons")

        if names := get_channel_names(schema, states):
            self.tables["past"] = names
            self.covariate_scalers["past"] = CovariateScaler([states[name] for name in names], to_float32_tensor)
            description = "the covariates under past in the metadata; one-hot categories"
            self.add_input("past", [window, len(names)], description)
        if data.spec.context:
            names = [name for name in schema.future for _ in range(data.horizon)] + schema.static
            self.tables["context"] = names = [name for name in names if "categories" not in states[name]]
            context_states = [states[name] for name in names] + [{}] * (data.spec.context - len(names))
            self.covariate_scalers["context"] = CovariateScaler(context_states, to_float32_tensor)
            description = "the covariates under context in the metadata, then earlier seasons and calendar features"
            self.add_input("context", [data.spec.context], description)
        if data.spec.codes:
            self.add_input("codes", [None], "the codes of known categories and of the series", torch.int64)

    def get_raw_inputs(self, data: Any, examples: np.ndarray, batch: Batch) -> dict[str, Any]:
        inputs = batch | {"past": batch["x"][:, :, 1:]} | data.batch_builder.get_scaler_inputs(examples)
        return inputs | {name: scaler.unscale(inputs[name]) for name, scaler in self.covariate_scalers.items()}

    def forward(self, inputs: dict[str, Tensor]) -> Batch:
        center, scale = self.target_scaler.compute_center_and_scale(inputs)
        x = self.target_scaler.scale_history(inputs, center, scale).unsqueeze(2)
        batch = inputs | {name: scaler.scale(inputs[name]) for name, scaler in self.covariate_scalers.items()}
        if "past" in batch:
            x = torch.cat([x, batch["past"]], dim=2)
        return batch | {"x": x, "center": center, "scale": scale}


def compute_recent_level(history: Array, length: int, fallback_std: float) -> tuple[Array, Array]:
    """Return the mean and mean magnitude, (n, 1) each, of the last `length` values of `history` (n, window).

    The magnitude is always positive: a window of zeros gets a tenth of `fallback_std`.
    """
    backend, magnitudes = get_backend(history), abs(history)
    magnitude = backend.maximum(magnitudes[:, -length:].mean(1), 0.2 * magnitudes.mean(1))[:, None]
    return history[:, -length:].mean(1)[:, None], backend.where(magnitude > 0, magnitude, 0.1 * fallback_std)


def get_clipping_range(state: dict) -> tuple[float, float]:
    """Return the training range in a column's fitted `state`, with a margin. Models do not extrapolate beyond it."""
    if "low" not in state:  # not a numeric covariate
        return -np.inf, np.inf
    margin = min((state["high"] - state["low"]) / 2, 3 * state["sd"])
    return state["low"] - margin, state["high"] + margin


def get_channel_names(schema: ForecastSchema, states: dict[str, dict]) -> list[str]:
    """Return the covariate of `schema` in each window channel after the target's. A category in `states` is one-hot."""
    names = [name for name in states if name not in schema.static]
    names = [name for name in names if name not in schema.future or "categories" not in states[name]]
    return [name for name in names for _ in states[name].get("categories", [name])]
