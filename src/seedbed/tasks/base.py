"""The training, validation and prediction steps. Single runs and sweeps both call them, so edit or subclass them."""

from collections.abc import Callable
from functools import partial
from pkgutil import resolve_name
from typing import Any, ClassVar, Self

import numpy as np
import torch
from lightning import Callback, LightningModule
from torch import Tensor, nn

from seedbed.data.base import Batch, Data, DataSpec
from seedbed.data.batches import to_batch
from seedbed.metrics import GroundTruth
from seedbed.models.capabilities import get_capabilities
from seedbed.models.network import Network
from seedbed.models.spec import Spec
from seedbed.tasks.metric_logger import MetricLogger
from seedbed.tasks.optimization import Optimization


class Task(LightningModule):
    """The LightningModule around a model. It owns the output shape, the loss, the metrics and the prediction table.

    A new task sets the four class attributes and implements `loss`, `predictions` and `columns`.

    Args:
        spec: the description of the batches.
        make_network: returns the `Network` for `output_size()` outputs. Without it, the task only scores the
            predictions of another LightningModule.
        criterion: the loss function, which `loss` calls.
        optimization: creates the optimizer and the scheduler.
    """

    name: ClassVar[str]
    target_kind: ClassVar[str]  # the required kind of targets: classification, multilabel or regression
    default_loss: ClassVar[str]  # the dotted name of the class for `loss=auto`
    metric_names: ClassVar[tuple[str, ...]]  # reported for every run; the first is the default primary metric

    def __init__(
        self,
        spec: DataSpec,
        make_network: Callable[[int], nn.Module] | None = None,
        criterion: Callable[..., Tensor] | None = None,
        optimization: Optimization | None = None,
    ) -> None:
        super().__init__()
        self.spec = spec
        self.network: Any = make_network(self.output_size()) if make_network else None
        self.criterion: Any = criterion
        self.optimization: Any = optimization
        self.logs_metrics = False  # in a seedbed run, training/ computes the metrics instead

    @classmethod
    def from_model(
        cls,
        model: Callable[[Spec], nn.Module],
        spec: DataSpec,
        criterion: Callable[..., Tensor] | None = None,
        optimization: Optimization | None = None,
        **arguments: Any,
    ) -> Self:
        """Return a task for a plain Lightning script. It logs each of `metric_names` as val/NAME and test/NAME.

        Args:
            model: a model class or factory that takes a `Spec`, such as `MLP` or `partial(MLP, width=64)`.
            spec: the `spec` of the DataModule, after `setup()`.
            criterion: the loss function. The default is `default_loss`.
            optimization: the optimizer and scheduler. The default is Adam.
            arguments: further constructor arguments of the task, such as `quantiles`.
        """
        is_affine = get_capabilities(model.func if isinstance(model, partial) else model).is_affine
        make_network = partial(Network, model, spec, affine=is_affine)
        criterion = resolve_name(cls.default_loss)() if criterion is None else criterion
        task = cls(spec, make_network, criterion, optimization or Optimization(), **arguments)
        task.logs_metrics = True
        return task

    @property
    def lr(self) -> float:
        """The optimizer's initial learning rate. Lightning's LearningRateFinder sets it under this name."""
        return self.optimization.optimizer_arguments["lr"]

    @lr.setter
    def lr(self, value: float) -> None:
        self.optimization.optimizer_arguments["lr"] = value

    def output_size(self) -> int:
        """Return the number of values that the network outputs per example."""
        return self.spec.outputs

    def loss(self, output: Tensor, batch: Batch) -> Tensor:
        """Return the scalar loss of `output` (batch, output_size) for the targets in `batch`."""
        raise NotImplementedError

    def predictions(self, output: Tensor, batch: Batch) -> Tensor:
        """Convert `output` (batch, output_size) to probabilities, or to values on the scale of `batch["y"]`."""
        raise NotImplementedError

    def forward(self, batch: Batch) -> Tensor:
        return self.network(batch)

    def training_step(self, batch: Batch, batch_idx: int) -> dict[str, Tensor]:
        batch = to_batch(batch, self.dtype)
        output = self(batch)
        if output.dim() == 3:  # an ensemble such as TabM: average the losses of its members
            loss = torch.stack([self.loss(member, batch) for member in output.unbind(1)]).mean()
            output = output.mean(1)
        else:
            loss = self.loss(output, batch)
        # The training curves are computed from this dictionary, which is cheaper than self.log.
        return {"loss": loss, "output": output.detach()}

    def validation_step(self, batch: Batch, batch_idx: int) -> dict[str, Tensor]:
        batch = to_batch(batch, self.dtype)
        output = self(batch)
        self.log("val/loss", self.loss(output, batch), batch_size=len(output), logger=False)
        return {"predicted": self.predictions(output, batch), "observed": batch["observed"]}

    def test_step(self, batch: Batch, batch_idx: int) -> dict[str, Tensor]:
        """Return the predictions and targets of `batch`. Every stored prediction, for any split, comes from here."""
        batch = to_batch(batch, self.dtype)
        return {"predicted": self.predict_step(batch, batch_idx), "observed": batch["observed"]}

    def predict_step(self, batch: Batch, batch_idx: int) -> Tensor:
        """Return the `predictions` for `batch`. For regression, `to_original_units` then undoes the target scaling."""
        if not isinstance(batch, dict) or "y" in batch:  # a batch for prediction may have no targets
            batch = to_batch(batch, self.dtype)
        return self.predictions(self(batch), batch)

    def configure_optimizers(self) -> Any:
        optimizer = self.optimization.create_optimizer(self)
        if self.optimization.scheduler_class is None:
            return {"optimizer": optimizer}
        scheduler_config = self.optimization.create_scheduler_config(optimizer, self.trainer)
        return {"optimizer": optimizer, "lr_scheduler": scheduler_config}

    def configure_callbacks(self) -> list[Callback]:
        if not self.logs_metrics:
            return []
        trainer: Any = self.trainer  # it calls this hook in every stage, and keeps the callbacks of earlier stages
        return [] if any(isinstance(callback, MetricLogger) for callback in trainer.callbacks) else [MetricLogger()]

    # The methods below take NumPy arrays for a whole split. `examples` holds its n example indices.

    def to_original_units(self, data: Data, examples: np.ndarray, predicted: np.ndarray) -> np.ndarray:
        """Convert `predicted` (n, ...), the concatenated results of `predictions`, to the targets' original units."""
        return predicted

    def ground_truth(self, data: Data, examples: np.ndarray) -> GroundTruth:
        """Return the targets of `examples` in `data`, as this task's metrics take them."""
        return data.get_ground_truth(examples)

    def from_baseline(self, data: Data, predicted: dict[str, np.ndarray]) -> dict[str, np.ndarray] | None:
        """Convert a baseline's `predicted` array for each split to this task's format, or return None if impossible."""
        return predicted

    def columns(self, data: Data, examples: np.ndarray, predicted: np.ndarray) -> dict[str, np.ndarray]:
        """Return the columns of predictions.csv for `predicted`, with the rows of `data.get_row_identifiers`."""
        raise NotImplementedError
