"""Quantile regression."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Annotated, Any

import numpy as np
import torch
from pydantic import Field
from torch import Tensor

from seedbed.data.base import Batch, Data
from seedbed.metrics import GroundTruth
from seedbed.tasks.base import Task
from seedbed.tasks.regression import get_scoring_horizon

QuantileValue = Annotated[float, Field(gt=0, lt=1)]


class Quantile(Task):
    """Predicts the given `quantiles` of each target. The median is always added, and is the point prediction.

    The criterion takes the output (batch, targets, quantiles), the scaled target (batch, targets, 1) and the
    quantiles (quantiles,).
    """

    stackable = True

    name = "quantile"
    target_kind = "regression"
    default_loss = "seedbed.tasks.losses.Pinball"
    metric_names = ("pinball", "rmse", "mae")

    def __init__(self, *args: Any, quantiles: Sequence[QuantileValue] = (0.1, 0.5, 0.9), **kwargs: Any) -> None:
        self.quantiles = tuple(sorted({*quantiles, 0.5}))  # before super().__init__, which needs output_size
        super().__init__(*args, **kwargs)
        self.register_buffer("quantile_tensor", torch.tensor(self.quantiles), persistent=False)

    def output_size(self) -> int:
        return self.spec.outputs * len(self.quantiles)

    def loss(self, output: Tensor, batch: Batch) -> Tensor:
        output = output.unflatten(1, (-1, len(self.quantiles)))
        target = batch["y"].unsqueeze(2)
        losses = self.criterion(output, target, self.quantile_tensor)
        if "weight" in batch:
            losses = losses * batch["weight"].unsqueeze(2)
        return losses.mean()

    def predictions(self, output: Tensor, batch: Batch) -> Tensor:
        # Sorting removes quantile crossing, and never increases the pinball loss.
        return output.unflatten(1, (-1, len(self.quantiles))).sort(dim=2).values

    def to_original_units(self, data: Data, examples: np.ndarray, predicted: np.ndarray) -> np.ndarray:
        by_quantile = np.moveaxis(predicted.reshape(len(examples), -1, len(self.quantiles)), 2, 0)
        return np.stack([data.clip_predictions(data.unscale(examples, values)) for values in by_quantile], axis=2)

    def ground_truth(self, data: Data, examples: np.ndarray) -> GroundTruth:
        return replace(data.get_ground_truth(examples), task=self.name, quantiles=self.quantiles)

    def from_baseline(self, data: Data, predicted: dict[str, np.ndarray]) -> dict[str, np.ndarray] | None:
        """Add the quantiles of a baseline's validation residuals to its point predictions `predicted`."""
        if "val" not in predicted:
            return None
        offsets = self.compute_baseline_offsets(data, predicted["val"])
        return {
            split: self.add_offsets(data, data.splits[split], values, offsets) for split, values in predicted.items()
        }

    def compute_baseline_offsets(self, data: Data, val_predicted: np.ndarray) -> np.ndarray:
        """Return the residual quantiles (quantiles, outputs) of `val_predicted`, in units of the interval scale."""
        val = data.splits["val"]
        scale = data.get_interval_scale(val)[:, None]
        val_predicted = np.minimum(val_predicted, get_scoring_horizon(data))
        errors = (data.get_targets(val) - val_predicted) / np.where(scale > 0, scale, np.nan)
        return np.nan_to_num(np.nanquantile(errors, self.quantiles, axis=0))

    def add_offsets(self, data: Data, examples: np.ndarray, predicted: np.ndarray, offsets: np.ndarray) -> np.ndarray:
        """Return `predicted` (n, outputs) plus each of the scaled `offsets`, as (n, outputs, quantiles)."""
        scale = data.get_interval_scale(examples)[:, None]
        return np.stack([data.clip_predictions(predicted + scale * offset) for offset in offsets], axis=2)

    def columns(self, data: Data, examples: np.ndarray, predicted: np.ndarray) -> dict[str, np.ndarray]:
        columns = {f"q{quantile:g}": predicted[:, :, index].ravel() for index, quantile in enumerate(self.quantiles)}
        return {"observed": data.get_targets(examples).ravel(), "predicted": columns["q0.5"], **columns}
