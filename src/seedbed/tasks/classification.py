"""Binary and multiclass classification."""

import numpy as np
import torch.nn.functional as F
from torch import Tensor

from seedbed.data.base import Batch, Data
from seedbed.tasks.base import Task

MAX_PROBABILITY_COLUMNS = 100


def expand_binary_logit(output: Tensor) -> Tensor:
    """Expand a binary `output` (batch, 1) to the logits (0, output). Return any other `output` unchanged."""
    return F.pad(output, (1, 0)) if output.shape[1] == 1 else output


class Classification(Task):
    """One class per example. The criterion takes logits (batch, classes) and class indices (batch,)."""

    stackable = True

    name = "classification"
    target_kind = "classification"
    default_loss = "seedbed.tasks.losses.CrossEntropy"
    metric_names = ("accuracy", "balanced_accuracy", "macro_f1")

    def loss(self, output: Tensor, batch: Batch) -> Tensor:
        return self.criterion(expand_binary_logit(output), batch["observed"].flatten().long()).mean()

    def predictions(self, output: Tensor, batch: Batch) -> Tensor:
        return expand_binary_logit(output).float().softmax(1)

    def columns(self, data: Data, examples: np.ndarray, predicted: np.ndarray) -> dict[str, np.ndarray]:
        class_names = np.array(data.labels, dtype=object)
        columns = {
            "observed": class_names[data.get_targets(examples)],
            "predicted": class_names[predicted.argmax(1)],
            "probability": predicted.max(1),
        }
        if len(class_names) <= MAX_PROBABILITY_COLUMNS:
            for name, probability in zip(class_names, predicted.T, strict=True):
                columns[f"probability_{name}"] = probability
        return columns
