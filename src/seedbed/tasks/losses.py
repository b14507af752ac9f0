"""The losses of conf/loss. Any other class or function of (output, target) also works.

Regression losses return one value per target, so that the task can weight them before it takes the mean.
`task` names the task that a loss is for, and `stackable` declares that it is stateless, so a sweep may vectorize it.
"""

from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from seedbed.utils.validation import FractionBelowOne, NonNegativeFloat, PositiveFloat


class CrossEntropy(nn.Module):
    """Mean cross-entropy of logits (batch, classes), with optional `label_smoothing` and `class_weights` (classes,)."""

    stackable = True
    task = "classification"
    class_weights: Tensor | None

    def __init__(
        self, label_smoothing: FractionBelowOne = 0.0, class_weights: Sequence[NonNegativeFloat] | None = None
    ) -> None:
        super().__init__()
        self.label_smoothing = label_smoothing
        weights = None if class_weights is None else torch.tensor(class_weights, dtype=torch.float)
        self.register_buffer("class_weights", weights, persistent=False)

    def forward(self, logits: Tensor, classes: Tensor) -> Tensor:
        return F.cross_entropy(logits, classes, self.class_weights, label_smoothing=self.label_smoothing)


class BinaryCrossEntropy(nn.Module):
    """Mean binary cross-entropy of logits (batch, labels), with optional `label_smoothing`."""

    stackable = True
    task = "multilabel"

    def __init__(self, label_smoothing: FractionBelowOne = 0.0) -> None:
        super().__init__()
        self.label_smoothing = label_smoothing

    def forward(self, logits: Tensor, target: Tensor) -> Tensor:
        smoothed = target + self.label_smoothing * (0.5 - target)
        return F.binary_cross_entropy_with_logits(logits, smoothed)


class MSE(nn.Module):
    """The elementwise squared error."""

    stackable = True
    task = "regression"

    def forward(self, output: Tensor, target: Tensor) -> Tensor:
        return F.mse_loss(output, target, reduction="none")


class MAE(nn.Module):
    """The elementwise absolute error."""

    stackable = True
    task = "regression"

    def forward(self, output: Tensor, target: Tensor) -> Tensor:
        return F.l1_loss(output, target, reduction="none")


class Huber(nn.Module):
    """The elementwise Huber loss divided by `delta`: quadratic up to an error of `delta`, and linear beyond it."""

    stackable = True
    task = "regression"

    def __init__(self, delta: PositiveFloat = 1.0) -> None:
        super().__init__()
        self.delta = delta

    def forward(self, output: Tensor, target: Tensor) -> Tensor:
        return F.smooth_l1_loss(output, target, reduction="none", beta=self.delta)


class Pinball(nn.Module):
    """The elementwise quantile loss of `output` (batch, targets, quantiles) for `target` (batch, targets, 1)."""

    stackable = True
    task = "quantile"

    def forward(self, output: Tensor, target: Tensor, quantiles: Tensor) -> Tensor:
        error = target - output
        return torch.maximum(quantiles * error, (quantiles - 1) * error)
