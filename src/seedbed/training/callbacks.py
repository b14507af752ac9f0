"""The callbacks that seedbed adds to a Trainer. They do not change how an external module trains."""

import math
import random
import time
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import torch
from lightning import Callback, Trainer
from torch import Tensor

from seedbed.data.batches import to_batch
from seedbed.errors import UserError
from seedbed.metrics import Logged
from seedbed.results import audit
from seedbed.training.builders import RunComponents
from seedbed.training.datamodules import create_input_recorder
from seedbed.training.history import (
    FitResult,
    History,
    StepBuffer,
    compute_metric_stride,
    compute_train_metrics,
    seed_epoch,
)
from seedbed.training.scoring import OutputBuffer, build_prediction
from seedbed.training.trainer import get_monitor_key
from seedbed.utils.console import print_once
from seedbed.utils.process import prepare_process

ProgressReporter = Callable[[float], None]  # called with the completed fraction of a fit
PROGRESS_INTERVAL_BATCHES = 16


class HistoryCallback(Callback):
    """Records the history of `components`, scores validation, and stops at divergence or after `last_epoch`."""

    def __init__(self, components: RunComponents, last_epoch: int | None = None) -> None:
        self.components, self.last_epoch = components, last_epoch
        self.metric_stride = compute_metric_stride(components)
        self.history, self.steps, self.outputs = History(), StepBuffer(), OutputBuffer()
        self.validation: dict[str, float] = {}  # the values of the latest validation
        self.validation_step = -1  # its global step
        self.has_validated_epoch = False
        self.learning_rate = math.nan
        self.seconds, self.start_time = 0.0, time.perf_counter()
        self.was_stopped = False  # before the checkpoint that it resumes from

    def setup(self, trainer: Trainer, module: Any, stage: str) -> None:
        if trainer.world_size > 1:  # this is a new process
            prepare_process()
            audit.listeners.append(create_input_recorder([self.components.job]))

    def on_train_start(self, trainer: Trainer, module: Any) -> None:
        trainer.should_stop |= self.was_stopped

    def on_train_epoch_start(self, trainer: Trainer, module: Any) -> None:
        self.has_validated_epoch = False

    def on_before_optimizer_step(self, trainer: Trainer, module: Any, optimizer: Any) -> None:
        self.learning_rate = float(optimizer.param_groups[0].get("lr", math.nan))
        if (norm := self.components.module_adapter.compute_gradient_norm(optimizer)) is None:
            return
        if (scaler := get_loss_scaler(trainer)) and optimizer.defaults.get("fused"):  # it unscales inside its step
            norm = norm / scaler.get_scale()
        self.steps.add(norms=norm[None])

    def on_train_batch_end(self, trainer: Trainer, module: Any, outputs: Any, batch: Any, batch_idx: int) -> None:
        step_output = outputs if isinstance(outputs, Mapping) else {"loss": outputs}
        if isinstance(step_output.get("loss"), Tensor):
            divisor = trainer.accumulate_grad_batches if module.automatic_optimization else 1
            self.steps.add(losses=step_output["loss"].mean()[None] * divisor)
        output = self.components.module_adapter.get_train_output(step_output)
        if output is not None and batch_idx % self.metric_stride == 0:
            batch, target_key = to_batch(batch), self.components.data_adapter.target_key
            if target_key in batch:
                self.steps.add(output=output, **{target_key: batch[target_key]})

    def on_validation_batch_end(
        self, trainer: Trainer, module: Any, outputs: Any, batch: Any, batch_idx: int, dataloader_idx: int = 0
    ) -> None:
        metric, module_adapter = self.components.metric, self.components.module_adapter
        if metric and not isinstance(metric, Logged):
            self.outputs.add(module_adapter.get_validation_output(module, outputs, batch, batch_idx), batch)

    def on_validation_end(self, trainer: Trainer, module: Any) -> None:
        outputs, metric, data_adapter = self.outputs.take(), self.components.metric, self.components.data_adapter
        if trainer.sanity_checking:
            return
        if outputs and metric:
            outputs = data_adapter.gather_outputs(outputs, trainer.world_size)
            score = build_prediction(self.components, outputs, data_adapter.get_examples("val")).compute_score(metric)
            trainer.callback_metrics[get_monitor_key(metric)] = torch.tensor(score, device=module.device)
        logged = {name: float(value) for name, value in trainer.callback_metrics.items() if value.numel() == 1}
        primary = get_monitor_key(metric) if metric else None
        self.validation = {name: value for name, value in logged.items() if name.startswith("val") or name == primary}
        self.has_validated_epoch, self.validation_step = True, trainer.global_step
        if primary and primary not in logged:
            self.handle_missing_monitor(primary, trainer, list(logged))

    def handle_missing_monitor(self, key: str, trainer: Any, logged_names: list[str]) -> None:
        """Remove the callbacks of `trainer` that monitor `key`, which is not among `logged_names`."""
        if isinstance(self.components.metric, Logged):
            raise UserError(f"metric.key={key} is not logged in validation. The model logs: {', '.join(logged_names)}.")
        for callback in [callback for callback in trainer.callbacks if getattr(callback, "monitor", None) == key]:
            print_once(f"Evaluating the last epoch: for {key}, validation_step must return predicted and observed.")
            trainer.callbacks.remove(callback)

    def on_train_epoch_end(self, trainer: Trainer, module: Any) -> None:
        steps = self.steps.take()
        if not steps and not trainer.global_step:
            return
        has_loss_scaler = get_loss_scaler(trainer) is not None
        values = compute_train_metrics(self.components, steps, has_loss_scaler) | {"lr": self.learning_rate}
        if self.has_validated_epoch:
            values |= self.validation

        has_diverged = self.components.module_adapter.has_diverged(module, values, has_loss_scaler)
        self.history.diverged = trainer.strategy.reduce_boolean_decision(has_diverged, all=False)
        if not self.history.diverged:
            self.history.add_epoch(values, trainer.loggers, trainer.logged_metrics)

        now = time.perf_counter()
        self.seconds, self.start_time = self.seconds + now - self.start_time, now
        trainer.should_stop |= self.history.diverged or self.history.epochs == self.last_epoch

    def on_save_checkpoint(self, trainer: Trainer, module: Any, checkpoint: dict[str, Any]) -> None:
        checkpoint["history"] = vars(self.history) | {"seconds": self.seconds, "stopped": trainer.should_stop}
        checkpoint["validation"] = self.validation if self.validation_step == trainer.global_step else None

    def on_load_checkpoint(self, trainer: Trainer, module: Any, checkpoint: dict[str, Any]) -> None:
        if saved := checkpoint.get("history"):  # a tuner saves its checkpoint without this callback
            self.history, self.seconds, self.was_stopped = restore_history(saved), saved["seconds"], saved["stopped"]


def restore_history(saved: dict[str, Any]) -> History:
    """Return the History in `saved`, the "history" entry of a checkpoint of any release."""
    epochs = saved.get("epochs", len(saved["curves"].get("lr", ())))
    return History(saved["curves"], saved["diverged"], epochs, saved.get("curve_epochs", {}))


def get_loss_scaler(trainer: Trainer) -> Any:
    """Return the GradScaler of `trainer`, or None unless it trains in float16."""
    return getattr(trainer.precision_plugin, "scaler", None)


class ProgressCallback(Callback):
    """Calls `report_progress` with the completed fraction of the fit."""

    def __init__(self, report_progress: ProgressReporter) -> None:
        self.report_progress = report_progress

    def on_train_batch_end(self, trainer: Trainer, module: Any, outputs: Any, batch: Any, batch_idx: int) -> None:
        if batch_idx % PROGRESS_INTERVAL_BATCHES == 0 and trainer.is_global_zero:
            epochs = trainer.current_epoch + batch_idx / trainer.num_training_batches
            self.report_progress(epochs / max(trainer.max_epochs or 1, 1))


class PlateauReplay(Callback):
    """Feeds a plateau scheduler the validation values of `first_fit`, so that a refit repeats its schedule."""

    def __init__(self, first_fit: FitResult) -> None:
        self.history = History(first_fit.curves, curve_epochs=first_fit.curve_epochs)

    def on_train_epoch_end(self, trainer: Trainer, module: Any) -> None:
        for config in trainer.lr_scheduler_configs:
            if config.reduce_on_plateau and config.monitor and config.monitor.startswith("val"):
                value = self.history.get_value(config.monitor, trainer.current_epoch + 1)
                trainer.callback_metrics[config.monitor] = torch.tensor(math.nan if value is None else value)


class EpochSeedCallback(Callback):
    """Seeds each epoch of a task from `seed` and the epoch index."""

    def __init__(self, seed: int) -> None:
        self.seed = seed

    def on_train_epoch_start(self, trainer: Trainer, module: Any) -> None:
        seed_epoch(module, self.seed, trainer.current_epoch, trainer.global_rank)


class RandomState(Callback):
    """Saves the generator states in each checkpoint, so that a resumed run equals an uninterrupted one."""

    saved: dict[str, Any] | None = None

    def state_dict(self) -> dict[str, Any]:
        name, keys, *rest = np.random.get_state()
        gpu_state = torch.cuda.get_rng_state() if torch.cuda.is_initialized() else None
        numpy_state = (name, np.asarray(keys).tolist(), *rest)
        return {"torch": torch.get_rng_state(), "gpu": gpu_state, "numpy": numpy_state, "python": random.getstate()}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        self.saved = state_dict

    def on_fit_start(self, trainer: Trainer, module: Any) -> None:
        if self.saved and trainer.world_size == 1:
            torch.set_rng_state(self.saved["torch"])
            np.random.set_state(self.saved["numpy"])
            random.setstate(self.saved["python"])
            if self.saved["gpu"] is not None and module.device.type == "cuda":
                torch.cuda.set_rng_state(self.saved["gpu"])
