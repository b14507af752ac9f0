"""Regression with one or several targets."""

import numpy as np
import torch
from torch import Tensor

from seedbed.data.base import Batch, Data
from seedbed.tasks.base import Task


class Regression(Task):
    """One value per target. The criterion takes the output and the scaled target `batch["y"]`.

    Both are (batch, outputs), or (batch, *spec.target_shape) for a field or a sequence.
    """

    stackable = True

    name = "regression"
    target_kind = "regression"
    default_loss = "seedbed.tasks.losses.MSE"
    metric_names = ("rmse", "mae", "r2")

    def loss(self, output: Tensor, batch: Batch) -> Tensor:
        target = batch["y"]
        if self.spec.target_shape:
            shape = (len(output), *self.spec.target_shape)
            return self.criterion(output.reshape(shape), target.reshape(shape)).mean()

        losses = self.criterion(output, target)
        if "weight" not in batch:
            return losses.mean()
        if losses.shape == target.shape:
            return (losses * batch["weight"]).mean()
        # A reduced loss cannot be weighted. Replace missing targets by the output, so their gradient is zero.
        return self.criterion(output, torch.where(batch["weight"] > 0, target, output.detach())).mean()

    def predictions(self, output: Tensor, batch: Batch) -> Tensor:
        return output

    def to_original_units(self, data: Data, examples: np.ndarray, predicted: np.ndarray) -> np.ndarray:
        return data.clip_predictions(data.unscale(examples, predicted.reshape(len(examples), -1)))

    def columns(self, data: Data, examples: np.ndarray, predicted: np.ndarray) -> dict[str, np.ndarray]:
        return {"observed": data.get_targets(examples).ravel(), "predicted": predicted.ravel()}


def get_scoring_horizon(data: Data) -> float:
    """Return the censoring limit of the validation targets of `data`, or infinity if they are not censored."""
    return getattr(data, "fitted", {}).get("scoring_horizon", np.inf)
