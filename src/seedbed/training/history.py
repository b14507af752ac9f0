"""The per-epoch record of a fit, and its result."""

import bisect
import math
import random
from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch
from lightning.pytorch.loggers import Logger
from torch import Tensor

from seedbed.data.batches import Batch
from seedbed.metrics import Logged
from seedbed.models.layers.noise import RandomStream, StochasticLayer
from seedbed.tasks.base import Task
from seedbed.training.builders import RunComponents
from seedbed.training.data_adapters import Outputs
from seedbed.training.scoring import build_prediction, convert_to_numpy

MAX_TRAIN_METRIC_VALUES = 200_000  # per epoch; beyond it, the training metric uses a subset of the batches


@dataclass
class History:
    """The curves of one fit: for each metric name, one value per epoch."""

    curves: dict[str, list[float]] = field(default_factory=dict)
    diverged: bool = False
    epochs: int = 0
    curve_epochs: dict[str, list[int]] = field(default_factory=dict)  # only for the curves that skip an epoch

    def add_epoch(
        self, values: Mapping[str, float], loggers: Sequence[Logger], logged_names: Collection[str] = ()
    ) -> None:
        """Append the finite `values`, and send those that are not in `logged_names` to `loggers`."""
        self.epochs += 1
        finite = {name: value for name, value in values.items() if math.isfinite(value)}
        for name, value in finite.items():
            curve = self.curves.setdefault(name, [])
            if len(curve) + 1 < self.epochs:
                self.curve_epochs.setdefault(name, list(range(1, len(curve) + 1))).append(self.epochs)
            curve.append(value)
        for logger in loggers:
            logger.log_metrics({name: value for name, value in finite.items() if name not in logged_names}, self.epochs)

    def get_value(self, name: str, epoch: int) -> float | None:
        """Return the latest value of the curve `name` up to `epoch`, counted from 1."""
        curve = self.curves.get(name, [])
        count = bisect.bisect_right(self.curve_epochs.get(name, range(1, len(curve) + 1)), epoch)
        return curve[count - 1] if count else None


@dataclass
class FitResult:
    """The result of one fit of `components`: the `weights` to evaluate, those of `best_epoch`, and the curves."""

    components: RunComponents
    weights: dict[str, Tensor]
    best_epoch: int = 0  # counted from 1
    curves: dict[str, list[float]] = field(default_factory=dict)
    diverged: bool = False
    seconds: float = 0.0
    # The validation values of `best_epoch`, or None if these weights were never validated.
    validation: dict[str, float] | None = field(default_factory=dict)
    checkpoint: dict[str, Any] | None = None  # Lightning's, for the on_load_checkpoint of an external module
    curve_epochs: dict[str, list[int]] = field(default_factory=dict)  # as in History
    executor: str = "lightning"  # the name of the executor that trained it

    @classmethod
    def from_history(
        cls,
        components: RunComponents,
        history: History,
        weights: dict[str, Tensor],
        best_epoch: int,
        seconds: float,
        validation: dict[str, float] | None,
    ) -> "FitResult":
        """Create the result of a fit of `components`, with the curves and the divergence flag of `history`."""
        return cls(
            components=components,
            weights=weights,
            best_epoch=best_epoch,
            curves=history.curves,
            curve_epochs=history.curve_epochs,
            diverged=history.diverged,
            seconds=seconds,
            validation=validation,
        )


class StepBuffer:
    """Collects an epoch's losses, gradient norms and outputs without synchronizing with the device.

    Rows are copied into a few growing tensors. Keeping one small tensor per step would fragment the heap, and memory
    would grow by one batch of activations per step.
    """

    def __init__(self) -> None:
        self.columns: dict[str, Tensor] = {}
        self.lengths: dict[str, int] = {}

    def add(self, **rows_by_name: Tensor | None) -> None:
        """Append each tensor (rows, ...) of `rows_by_name` to the column of that name. None is skipped."""
        for name, rows in rows_by_name.items():
            if rows is None:
                continue
            rows = rows.detach()
            start = self.lengths.get(name, 0)
            end = self.lengths[name] = start + rows.shape[0]
            column = self.columns[name] if name in self.columns else rows[:0]
            if end > column.shape[0]:
                column = self.columns[name] = torch.cat([column[:start], rows.new_empty(end, *rows.shape[1:])])
            column[start:end] = rows

    def take(self) -> Batch:
        """Return views of all rows since the last call. The next `add` overwrites them."""
        return {name: self.columns[name][: self.lengths.pop(name)] for name in list(self.lengths)}


def compute_metric_stride(components: RunComponents) -> int:
    """Return n such that the training metric of `components` is computed on every n-th batch."""
    if components.task is None:
        return 1
    epoch_size = components.data_adapter.get_epoch_size(components.datamodule)
    return math.ceil(epoch_size * components.task.output_size() / MAX_TRAIN_METRIC_VALUES)


def compute_train_metrics(components: RunComponents, steps: Batch, has_loss_scaler: bool = False) -> dict[str, float]:
    """Return the mean loss, mean gradient norm and primary metric of an epoch's `steps`, from `StepBuffer.take`."""
    task, metric, values = components.task, components.metric, {}
    for name, column in (("train/loss", "losses"), ("grad_norm", "norms")):
        if column in steps:
            # Under 16-bit precision an overflow is routine: the scaler skips that step and lowers its scale.
            counted = steps[column][steps[column].isfinite()] if has_loss_scaler else steps[column]
            values[name] = float(counted.mean())
    if "output" in steps and task and metric and not isinstance(metric, Logged):
        outputs: Outputs = {name: convert_to_numpy(steps[name]) for name in ("example", "observed") if name in steps}
        with suppress(KeyError):  # a subclass's predictions may need the whole batch, which is not buffered
            outputs["predicted"] = convert_to_numpy(task.predictions(steps["output"], steps))
            values[f"train/{metric.name}"] = build_prediction(components, outputs).compute_score(metric)
    return values


def seed_epoch(task: Task, seed: int, epoch: int, rank: int = 0) -> None:
    """Seed the generators of `task` from `seed`, `epoch` and `rank` alone, so cohorts and resumed runs repeat it."""
    stream = RandomStream(seed, epoch, rank, 1)
    if task.network.stackable:  # vectorized members cannot share torch's generator
        for module in task.modules():
            if isinstance(module, StochasticLayer):
                module.stream = stream
    epoch_seed = int(stream.bit_generator.random_raw()) % 2**32
    if task.device.type == "cpu":
        torch.default_generator.manual_seed(epoch_seed)  # torch.manual_seed is slow: it queues a call per backend
    else:
        torch.manual_seed(epoch_seed)
    np.random.seed(epoch_seed)
    random.seed(epoch_seed)
