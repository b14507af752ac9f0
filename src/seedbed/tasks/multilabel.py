"""Multilabel classification."""

from dataclasses import replace

import numpy as np
from torch import Tensor

from seedbed.data.base import Batch, Data
from seedbed.metrics import GroundTruth
from seedbed.tasks.base import Task


class Multilabel(Task):
    """Any number of labels per example. The criterion takes logits and targets of 0 or 1, both (batch, labels)."""

    stackable = True

    name = "multilabel"
    target_kind = "multilabel"
    default_loss = "seedbed.tasks.losses.BinaryCrossEntropy"
    metric_names = ("macro_f1", "accuracy", "auroc", "log_loss")

    def loss(self, output: Tensor, batch: Batch) -> Tensor:
        return self.criterion(output, batch["observed"].reshape(output.shape).to(output.dtype)).mean()

    def predictions(self, output: Tensor, batch: Batch) -> Tensor:
        return output.float().sigmoid()

    def ground_truth(self, data: Data, examples: np.ndarray) -> GroundTruth:
        return replace(data.get_ground_truth(examples), task=self.name)

    def from_baseline(self, data: Data, predicted: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
        return {split: values.clip(0, 1) for split, values in predicted.items()}

    def columns(self, data: Data, examples: np.ndarray, predicted: np.ndarray) -> dict[str, np.ndarray]:
        """Return one row per example and label."""
        return {
            "observed": data.get_targets(examples).ravel().astype(int),
            "predicted": (predicted.ravel() > 0.5).astype(int),
            "probability": predicted.ravel(),
        }
