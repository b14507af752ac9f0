"""One interface to the two kinds of LightningModule: a seedbed task, and an external module."""

import math
from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import Any, ClassVar

import numpy as np
from lightning import LightningModule
from scipy.special import expit, softmax
from torch import Tensor
from torch.optim import Optimizer

from seedbed.data.batches import to_batch
from seedbed.tasks.base import Task
from seedbed.utils.private_torch import compute_gradient_norm


class ModuleAdapter(ABC):
    """What training and evaluation need from a LightningModule. An adapter has no state."""

    # Whether seedbed may flush denormal numbers in training, and evaluate a mixed-precision run in float32.
    can_change_arithmetic: ClassVar[bool]
    # Whether test_step may run on any split. Otherwise it may have side effects that belong to the test split.
    can_test_any_split: ClassVar[bool]
    # Whether evaluation passes Lightning's whole checkpoint to on_load_checkpoint.
    needs_checkpoint: ClassVar[bool]

    @abstractmethod
    def compute_gradient_norm(self, optimizer: Optimizer) -> Tensor | None:
        """Return the scalar L2 norm of the gradients in `optimizer`, or None if it is not recorded."""

    @abstractmethod
    def get_train_output(self, step_output: Mapping[str, Any]) -> Tensor | None:
        """Return the network output (batch, outputs) in `step_output`, for the training metric, if it has one."""

    @abstractmethod
    def get_validation_output(self, module: Any, step_output: Any, batch: Any, batch_index: int) -> Any:
        """Return the predictions of `module` for `batch`, whose validation_step returned `step_output`."""

    @abstractmethod
    def normalize_predictions(self, predicted: np.ndarray, task: Task, labels: list[str] | None) -> np.ndarray:
        """Convert `predicted` (n, ...) to the form that `task.predictions` returns, for the classes `labels`."""

    @abstractmethod
    def has_diverged(self, module: LightningModule, values: Mapping[str, float], has_loss_scaler: bool = False) -> bool:
        """Return whether `module` has diverged in the epoch whose metrics are `values`."""


class TaskAdapter(ModuleAdapter):
    """Adapts a subclass of `Task`, whose steps have known inputs and outputs."""

    can_change_arithmetic = True
    can_test_any_split = True
    needs_checkpoint = False

    def compute_gradient_norm(self, optimizer: Optimizer) -> Tensor:
        gradients = [p.grad for group in optimizer.param_groups for p in group["params"] if p.grad is not None]
        return compute_gradient_norm(
            [gradient.to_dense() if gradient.is_sparse else gradient for gradient in gradients]
        )

    def get_train_output(self, step_output: Mapping[str, Any]) -> Tensor | None:
        return step_output.get("output")

    def get_validation_output(self, module: Any, step_output: Any, batch: Any, batch_index: int) -> Any:
        if isinstance(step_output, Mapping) and "predicted" in step_output:
            return step_output
        batch = to_batch(batch, module.dtype)  # the validation_step of a subclass may only log
        return {"predicted": module.predict_step(batch, batch_index), "observed": batch["observed"]}

    def normalize_predictions(self, predicted: np.ndarray, task: Task, labels: list[str] | None) -> np.ndarray:
        return predicted

    def has_diverged(self, module: LightningModule, values: Mapping[str, float], has_loss_scaler: bool = False) -> bool:
        # A loss scaler skips the steps whose gradients overflow.
        names = ("train/loss", "val/loss") if has_loss_scaler else ("train/loss", "val/loss", "grad_norm")
        return not all(math.isfinite(values.get(name, 0.0)) for name in names)


class ExternalModuleAdapter(ModuleAdapter):
    """Adapts any other LightningModule, which must train exactly as it does in a plain Lightning script."""

    can_change_arithmetic = False
    can_test_any_split = False
    needs_checkpoint = True

    def compute_gradient_norm(self, optimizer: Optimizer) -> None:
        return None

    def get_train_output(self, step_output: Mapping[str, Any]) -> None:
        return None

    def get_validation_output(self, module: Any, step_output: Any, batch: Any, batch_index: int) -> Any:
        return step_output

    def normalize_predictions(self, predicted: np.ndarray, task: Task, labels: list[str] | None) -> np.ndarray:
        return predicted if task.target_kind == "regression" else convert_to_probabilities(predicted, labels)

    def has_diverged(self, module: LightningModule, values: Mapping[str, float], has_loss_scaler: bool = False) -> bool:
        # The module may recover from a step with a non-finite loss, so only its weights are conclusive.
        return any(parameter.isnan().any() for parameter in module.parameters())


def convert_to_probabilities(predicted: np.ndarray, labels: list[str] | None) -> np.ndarray:
    """Convert `predicted` class indices, logits or probabilities to probabilities (n, classes).

    Without `labels`, each column is an independent binary label.
    """
    predicted = predicted.reshape(len(predicted), -1)
    is_in_unit_interval = predicted.min() >= 0 and predicted.max() <= 1
    if labels and predicted.shape[1] > 1:
        is_normalized = is_in_unit_interval and np.allclose(predicted.sum(1), 1, atol=1e-2)
        return predicted.astype(float) if is_normalized else softmax(predicted, axis=1)
    if labels and (predicted.dtype.kind != "f" or len(labels) > 2):
        return np.eye(len(labels))[predicted[:, 0].astype(int)]
    positive = predicted.astype(float) if is_in_unit_interval else expit(predicted)
    return np.hstack([1 - positive, positive]) if labels else positive


def adapt_module(module: LightningModule, task: Task | None) -> ModuleAdapter:
    """Return the adapter for `module`, whose predictions `task` scores."""
    return TaskAdapter() if module is task else ExternalModuleAdapter()
