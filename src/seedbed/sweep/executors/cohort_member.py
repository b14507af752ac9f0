"""One job in a cohort, with its own task, optimizer, scheduler, early stopping and best weights."""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from lightning.pytorch.callbacks import EarlyStopping, ModelCheckpoint
from torch import Tensor, nn

from seedbed.data.batches import Batch
from seedbed.metrics import Logged
from seedbed.sweep.executors.base import UnsupportedJobError
from seedbed.sweep.executors.metric_accumulator import MetricAccumulator
from seedbed.tasks.base import Task
from seedbed.training.builders import RunComponents
from seedbed.training.history import FitResult, History, compute_train_metrics
from seedbed.training.refit import FitRequest
from seedbed.training.scoring import OutputBuffer, build_prediction
from seedbed.training.trainer import build_callbacks, get_monitor_key, is_validation_enabled
from seedbed.utils.private_torch import compute_gradient_norm, step_optimizer


@dataclass
class TrainerStub:
    """Replaces `task.trainer`. Reading any other attribute raises an error, which causes a fallback."""

    max_epochs: int
    estimated_stepping_batches: int
    current_epoch: int = 0
    global_step: int = 0


@dataclass
class MetricMonitor:
    """Tracks the best value of `key`, as ModelCheckpoint and EarlyStopping do. `mode` is "min" or "max"."""

    key: str
    mode: str
    min_delta: float = 0.0
    best: float = math.inf  # negated if `mode` is "max"
    wait_count: int = 0  # the epochs since the last improvement

    def update_best(self, validation: dict[str, float]) -> bool:
        """Record an epoch's `validation` values, and return whether the monitored one has improved."""
        if self.key not in validation:
            raise UnsupportedJobError(f"a callback monitors {self.key}, which is not a validation value")
        value = validation[self.key] if self.mode == "min" else -validation[self.key]
        if np.float32(value) + np.float32(self.min_delta) < self.best:  # Lightning compares in float32
            self.best, self.wait_count = value, 0
            return True
        self.wait_count += 1
        return False


class CohortMember:
    """Does for the `components` of `request` what Lightning's loops, ModelCheckpoint and EarlyStopping would."""

    def __init__(self, components: RunComponents, stub: TrainerStub, request: FitRequest) -> None:
        assert isinstance(components.module, Task)
        config = components.job.config
        self.components, self.task, self.stub, self.seed = components, components.module, stub, config["seed"]
        self.loggers, self.last_epoch = request.loggers, request.first_fit.best_epoch if request.first_fit else None
        self.max_gradient_norm = config["trainer"].get("gradient_clip_val")
        self.log_interval = config["trainer"].get("log_every_n_steps") or 50
        self.accumulator = MetricAccumulator(is_training=True)
        self.history, self.is_stopped, self.seconds = History(), False, 0.0
        self.validation: dict[str, float] = {}
        self.best: tuple[int, dict[str, Tensor], dict[str, float]] | None = None  # epoch, weights, validation
        self.is_stacked = False  # its parameters are then views of one row of a matrix

        callbacks = build_callbacks(components, is_validation_enabled(components))
        savers = [callback for callback in callbacks if isinstance(callback, ModelCheckpoint)]
        if len(savers) > 1 or (savers and not savers[0].monitor):
            raise UnsupportedJobError("there are several ModelCheckpoint callbacks, or one without a monitor")
        self.checkpoint_monitor = MetricMonitor(str(savers[0].monitor), savers[0].mode) if savers else None
        self.early_stoppers = [
            (MetricMonitor(callback.monitor, callback.mode, abs(callback.min_delta)), callback)
            for callback in callbacks
            if isinstance(callback, EarlyStopping)
        ]

    def start_fit(self, device: torch.device, dtype: torch.dtype) -> None:
        """Move the task to `device` and `dtype`, and create its optimizer and scheduler."""
        self.task.to(device, dtype)
        attach_trainer_stub(self.task, self.stub, self.accumulator)
        configured = self.task.configure_optimizers()
        if not isinstance(configured, dict) or set(configured) - {"optimizer", "lr_scheduler"}:
            raise UnsupportedJobError("configure_optimizers does not return a dict of optimizer and lr_scheduler")
        self.optimizer = configured["optimizer"]
        schedule = configured.get("lr_scheduler", {})
        self.scheduler, self.scheduler_interval = schedule.get("scheduler"), schedule.get("interval", "epoch")
        if isinstance(self.scheduler, torch.optim.lr_scheduler.ReduceLROnPlateau) or "frequency" in schedule:
            raise UnsupportedJobError("the scheduler monitors a metric or has its own frequency")

    def run_step(self, batch: Batch, batch_index: int) -> tuple[Tensor, Tensor | None, Tensor]:
        """Take one optimizer step on `batch`, without vectorization. Return the loss, output and gradient norm."""
        self.accumulator.batch_size = len(batch["x"])
        loss, output = unpack_step_output(self.task.training_step(batch, batch_index))
        parameters = [parameter for group in self.optimizer.param_groups for parameter in group["params"]]
        self.optimizer.zero_grad()
        loss.backward()
        norm = compute_gradient_norm([parameter.grad for parameter in parameters if parameter.grad is not None])
        if self.max_gradient_norm:
            nn.utils.clip_grads_with_norm_(parameters, self.max_gradient_norm, norm)
        step_optimizer(self.optimizer)
        return loss.detach(), output, norm

    def end_step(self) -> None:
        """Advance a per-step scheduler, and send the step's logged values to the loggers when they are due."""
        if self.scheduler and self.scheduler_interval == "step":
            self.scheduler.step()
        if self.accumulator.step_values:
            if self.stub.global_step % self.log_interval == 0:
                self.send_to_loggers(self.accumulator.step_values, self.accumulator)
            self.accumulator.step_values = {}

    def send_to_loggers(self, logged: dict[str, Any], accumulator: MetricAccumulator) -> None:
        """Send the values `logged` through `accumulator` to the loggers, at the step that Lightning would use."""
        values = {name: float(value) for name, value in logged.items() if name not in accumulator.hidden_names}
        for logger in self.loggers if values else ():
            logger.log_metrics(values | {"epoch": self.stub.current_epoch}, self.stub.global_step - 1)

    @torch.no_grad()
    def run_validation(self, batches: Iterable[Batch]) -> tuple[dict[str, float], set[str]]:
        """Validate on `batches`. Return the values, and the names of those that the loggers have received."""
        accumulator, outputs, metric = MetricAccumulator(is_training=False), OutputBuffer(), self.components.metric
        training_flags = {module: module.training for module in self.task.modules()}
        attach_trainer_stub(self.task.eval(), self.stub, accumulator)
        for index, batch in enumerate(batches):
            accumulator.batch_size = len(batch["x"])
            step_output = self.task.validation_step(batch, index)
            outputs.add(
                self.components.module_adapter.get_validation_output(self.task, step_output, batch, index), batch
            )
        attach_trainer_stub(self.task, self.stub, self.accumulator)
        for module, is_training in training_flags.items():
            module.training = is_training

        values = accumulator.end_epoch()
        self.send_to_loggers(values, accumulator)
        logged_names = values.keys() - accumulator.hidden_names
        if metric and not isinstance(metric, Logged):
            values[get_monitor_key(metric)] = build_prediction(self.components, outputs.take()).compute_score(metric)
        return {name: float(np.float32(value)) for name, value in values.items()}, logged_names  # Lightning's dtype

    def end_epoch(self, steps: Batch, learning_rate: float, validation_batches: Iterable[Batch] | None) -> None:
        """Validate on `validation_batches`, record the epoch's `steps` and `learning_rate`, and decide on stopping."""
        logged_names: set[str] = set()
        if validation_batches is not None:
            self.validation, logged_names = self.run_validation(validation_batches)
        self.send_to_loggers(self.accumulator.end_epoch(), self.accumulator)
        values = compute_train_metrics(self.components, steps) | {"lr": learning_rate} | self.validation
        if self.components.module_adapter.has_diverged(self.task, values):
            self.history.diverged = self.is_stopped = True
            return

        self.history.add_epoch(values, self.loggers, logged_names)
        if self.scheduler and self.scheduler_interval == "epoch":
            self.scheduler.step()
        if self.checkpoint_monitor and (self.checkpoint_monitor.update_best(self.validation) or self.best is None):
            self.best = self.history.epochs, self.copy_weights(), self.validation
        for monitor, callback in self.early_stoppers:
            self.is_stopped |= not monitor.update_best(self.validation) and monitor.wait_count >= callback.patience
            self.is_stopped |= callback.check_finite and not math.isfinite(self.validation[monitor.key])
        self.is_stopped |= self.history.epochs == self.last_epoch

    def copy_weights(self) -> dict[str, Tensor]:
        """Return a CPU copy of the task's state dict."""
        return {name: tensor.detach().to("cpu", copy=True) for name, tensor in self.task.state_dict().items()}

    def finish_fit(self) -> FitResult:
        """Detach the task from the cohort, so that a standard Trainer can evaluate it, and return the result."""
        epoch, weights, validation = self.best or (self.history.epochs, self.copy_weights(), self.validation)
        self.task.trainer = None
        del self.task.log, self.task.log_dict
        self.task.cpu().zero_grad()
        if self.is_stacked:  # a transposed view would round differently from the saved model
            for tensor in (*self.task.parameters(), *self.task.buffers()):
                tensor.data = tensor.data.clone(memory_format=torch.contiguous_format)
        return FitResult.from_history(self.components, self.history, weights, epoch, self.seconds, validation)

    def get_monitors(self) -> list[MetricMonitor]:
        """Return the monitors of the ModelCheckpoint and of each EarlyStopping."""
        monitors = [self.checkpoint_monitor, *(monitor for monitor, _ in self.early_stoppers)]
        return [monitor for monitor in monitors if monitor]

    def state_dict(self) -> dict[str, Any]:
        """Return the state from which this member resumes."""
        return {
            "weights": self.copy_weights(),
            "optimizer": self.optimizer.state_dict(),
            "scheduler": self.scheduler and self.scheduler.state_dict(),
            "monitors": [vars(monitor) for monitor in self.get_monitors()],
            "history": vars(self.history),
            "progress": (self.is_stopped, self.seconds, self.best, self.validation),
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        """Resume from `state`, a result of `state_dict`."""
        self.task.load_state_dict(state["weights"])
        self.optimizer.load_state_dict(state["optimizer"])
        if self.scheduler:
            self.scheduler.load_state_dict(state["scheduler"])
        for monitor, saved in zip(self.get_monitors(), state["monitors"], strict=True):
            vars(monitor).update(saved)
        self.history = History(**state["history"])
        self.is_stopped, self.seconds, self.best, self.validation = state["progress"]


def attach_trainer_stub(task: Any, stub: TrainerStub, log_receiver: Any) -> None:
    """Make `stub` the trainer of `task`, and redirect its `log` and `log_dict` to `log_receiver`."""
    task.trainer = stub
    task.log, task.log_dict = log_receiver.log, log_receiver.log_dict


def unpack_step_output(step_output: Any) -> tuple[Tensor, Tensor | None]:
    """Return the loss and the network output, if any, in `step_output`, the result of a training_step."""
    return (step_output["loss"], step_output.get("output")) if isinstance(step_output, dict) else (step_output, None)
