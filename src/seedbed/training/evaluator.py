"""Prediction through Trainer.test, with the run's own DataModule and every hook.

Validation, held-out folds, the test, the probes, `seedbed predict` and `seedbed evaluate` all use it.
"""

import copy
import math
import re
import time
import zlib
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from lightning import Callback, Trainer
from lightning.pytorch.callbacks import Checkpoint, EarlyStopping
from lightning.pytorch.loggers import Logger
from lightning.pytorch.utilities.model_helpers import is_overridden
from torch import Tensor

from seedbed.data.batches import Batch
from seedbed.errors import UserError
from seedbed.metrics import Logged
from seedbed.training.builders import RunComponents
from seedbed.training.data_adapters import Outputs
from seedbed.training.history import FitResult
from seedbed.training.scoring import OutputBuffer, Prediction, build_prediction, convert_to_numpy
from seedbed.training.trainer import build_callbacks, build_trainer, get_trainer_arguments


@dataclass
class Evaluation:
    """The result of evaluating one split."""

    prediction: Prediction | None  # None if an external module only logs
    logged_values: dict[str, float] = field(default_factory=dict)  # by name, without "val/" or "test/"
    # For an external loader: its example count, and a checksum of its targets in any order and batch size.
    example_count: int = 0
    target_checksum: int = 0


class OutputCollector(Callback):
    """Loads the weights and collects the step outputs. With `needs_checksum`, it also hashes the targets."""

    def __init__(self, needs_checksum: bool) -> None:
        self.needs_checksum = needs_checksum
        self.reset(None)

    def reset(self, fit_result: FitResult | None) -> None:
        """Prepare for a pass with the weights of `fit_result`, or with the module's current weights."""
        self.fit_result, self.outputs = fit_result, OutputBuffer()
        self.example_count = self.target_checksum = 0

    def on_test_start(self, trainer: Trainer, module: Any) -> None:
        # Not earlier, because a module may rebuild its layers in `setup`.
        if self.fit_result and self.fit_result.checkpoint:
            module.on_load_checkpoint(self.fit_result.checkpoint)
            load_weights(module, self.fit_result.checkpoint["state_dict"], strict=module.strict_loading is not False)
        elif self.fit_result:
            load_weights(module, self.fit_result.weights)

    def on_test_batch_end(
        self, trainer: Trainer, module: Any, outputs: Any, batch: Any, batch_idx: int, dataloader_idx: int = 0
    ) -> None:
        if isinstance(outputs, Tensor) and isinstance(batch, dict) and "example" in batch:
            outputs = {"predicted": outputs}  # a task's test_step may return only the predictions
        self.outputs.add(outputs, batch)
        if self.needs_checksum and (targets := get_batch_targets(batch)) is not None:
            self.example_count += len(targets)
            self.target_checksum += sum(zlib.crc32(row.tobytes()) for row in convert_to_numpy(targets))

    def on_validation_start(self, *args: Any, **kwargs: Any) -> None:
        self.on_test_start(*args, **kwargs)

    def on_validation_batch_end(self, *args: Any, **kwargs: Any) -> None:
        self.on_test_batch_end(*args, **kwargs)


def strip_compile_wrappers(name: str) -> str:
    """Return the state dict key `name` without the segments that torch.compile inserts."""
    return name.replace("_orig_mod.", "")


def load_weights(module: Any, weights: dict[str, Tensor], strict: bool = True) -> None:
    """Load `weights` into `module`, whether or not the same submodules were compiled when they were saved."""
    names = {strip_compile_wrappers(name): name for name in module.state_dict()}
    if any("_orig_mod." in name for name in [*weights, *names.values()]):
        weights = {names.get(strip_compile_wrappers(name), name): value for name, value in weights.items()}
    module.load_state_dict(weights, strict=strict)


def get_batch_targets(batch: Any) -> Tensor | None:
    """Return the targets (batch,), by convention the last tensor of `batch`. Several axes may be padded: zeros."""
    if isinstance(batch, Mapping):
        batch = list(batch.values())
    items = batch if isinstance(batch, tuple | list) else [batch]
    tensors = [item for item in items if isinstance(item, Tensor) and item.dim() > 0]
    if not tensors:
        return None
    return tensors[-1] if tensors[-1].dim() == 1 else tensors[-1].new_zeros(len(tensors[-1]))


def strip_split_prefixes(logged: Mapping[str, float]) -> dict[str, float]:
    """Return the finite values of `logged`, with names such as val/acc, val_acc and test/acc reduced to acc."""
    values = {re.sub(r"^(val|valid|validation|test)[/_]", "", key): value for key, value in logged.items()}
    return {name: value for name, value in values.items() if math.isfinite(value)}


class Evaluator:
    """Predicts with the module of `components` on one device. `loggers` receive the values of the test split."""

    def __init__(self, components: RunComponents, loggers: list[Logger] | None = None) -> None:
        self.components, self.loggers = components, loggers or []
        self.collector = OutputCollector(components.data_adapter.needs_target_checksum)
        self.bare_trainer: Trainer | None = None
        self.has_test_predictions = False
        self.start_time = time.perf_counter()

    def get_elapsed_seconds(self) -> float:
        """Return the time since this evaluator was created."""
        return time.perf_counter() - self.start_time

    def build_trainer(self, is_test_split: bool) -> Trainer:
        """Build a single-device Trainer. Only `is_test_split` gets the configured callbacks, loggers and limit."""
        configured = get_trainer_arguments(self.components.job)
        devices = configured.get("devices")
        overrides = {"strategy": "auto", "num_nodes": 1, "devices": devices[:1] if isinstance(devices, list) else 1}
        overrides |= {"fast_dev_run": False, "overfit_batches": 0, "limit_val_batches": None, "profiler": None}
        is_mixed_precision = re.fullmatch(r"(bf)?16(-mixed)?", str(configured.get("precision")))
        if is_mixed_precision and self.components.module_adapter.can_change_arithmetic:
            overrides["precision"] = "32-true"  # as the weights are, so `predict` gives the same on any machine
        callbacks: list[Callback] = [self.collector]
        if is_test_split:
            configured_callbacks = build_callbacks(self.components, is_validating=False)
            callbacks += [item for item in configured_callbacks if not isinstance(item, Checkpoint | EarlyStopping)]
        else:
            overrides["limit_test_batches"] = None
        logger = (is_test_split and self.loggers) or False
        return build_trainer(
            self.components.job, callbacks=callbacks, logger=logger, enable_checkpointing=False, **overrides
        )

    def run_stage(
        self, datamodule: Any, fit_result: FitResult | None, stage: str = "test", is_test_split: bool = False
    ) -> tuple[Outputs, dict[str, float]]:
        """Call the Trainer method `stage` on `datamodule`. Return the step outputs and the logged values."""
        self.collector.reset(fit_result)
        if is_test_split:
            trainer = self.build_trainer(is_test_split=True)
        else:
            trainer = self.bare_trainer = self.bare_trainer or self.build_trainer(is_test_split=False)
        getattr(trainer, stage)(self.components.module, datamodule=datamodule, verbose=False)
        logged = {key: float(value) for key, value in trainer.callback_metrics.items() if value.numel() == 1}
        return self.collector.outputs.take(), strip_split_prefixes(logged)

    def predict(
        self,
        examples: np.ndarray,
        fit_result: FitResult | None = None,
        transform_batch: Callable[[Batch], Batch] | None = None,
    ) -> Prediction:
        """Predict `examples` (n,) of seedbed's data, after `transform_batch`, with the weights of `fit_result`.

        Without `fit_result`, the module keeps its current weights.
        """
        datamodule = self.components.datamodule.copy_with_test_split(examples)
        if transform_batch:
            adapt_batch = datamodule.batch_adapter or dict
            datamodule.batch_adapter = lambda batch: adapt_batch(transform_batch(batch))
        outputs, _ = self.run_stage(datamodule, fit_result)
        if not outputs:
            raise UserError("To predict, the model's test_step must return {'predicted': ..., 'observed': ...}.")
        return build_prediction(self.components, outputs, examples)

    def evaluate(self, split: str, fit_result: FitResult) -> Evaluation | None:
        """Evaluate `split` with the weights of `fit_result`. Return None if the data has no such split."""
        components, data_adapter, metric = self.components, self.components.data_adapter, self.components.metric
        if not data_adapter.can_evaluate(split, components.datamodule, components.module):
            return None
        is_distributed = split == "val" and get_trainer_arguments(components.job).get("strategy", "auto") != "auto"
        datamodule = data_adapter.build_test_datamodule(components.datamodule, split, is_distributed)
        examples = data_adapter.get_examples(split)
        if split == "val" and not components.module_adapter.can_test_any_split:
            return self.evaluate_validation_step(datamodule, examples, fit_result)

        outputs, logged = self.run_stage(datamodule, fit_result, is_test_split=split == "test")
        self.has_test_predictions |= bool(outputs)
        if not outputs and metric and not isinstance(metric, Logged):
            raise UserError(
                f"metric={metric.name} needs test_step to return {{'predicted': ..., 'observed': ...}}. "
                "Return them, or choose a value that the model logs with metric=logged."
            )
        prediction = build_prediction(components, outputs, examples) if outputs else None
        evaluation = Evaluation(prediction, logged, self.collector.example_count, self.collector.target_checksum)
        if isinstance(metric, Logged) and components.module_adapter.can_test_any_split:
            datamodule = copy.copy(datamodule)
            datamodule.val_dataloader = datamodule.test_dataloader  # a task logs only in validation_step
            evaluation.logged_values |= self.run_stage(datamodule, fit_result, "validate")[1]
        return evaluation

    def evaluate_validation_step(
        self, datamodule: Any, examples: np.ndarray | None, fit_result: FitResult
    ) -> Evaluation:
        """Evaluate the val split, `examples` of `datamodule`, reusing the logged values in `fit_result`."""
        module, metric = self.components.module, self.components.metric
        outputs: Outputs = {}
        logged = strip_split_prefixes(fit_result.validation or {})
        needs_predictions = self.has_test_predictions or not (metric is None or isinstance(metric, Logged))
        if (needs_predictions or fit_result.validation is None) and is_overridden("validation_step", module):
            outputs, revalidated = self.run_stage(datamodule, fit_result, "validate")
            logged = revalidated if fit_result.validation is None else logged
        # A hook at the end of the test may save a file, which a second call would overwrite.
        has_end_hook = any(is_overridden(hook, module) for hook in ("on_test_epoch_end", "on_test_end"))
        if needs_predictions and not outputs and datamodule is not None and not has_end_hook:
            outputs, _ = self.run_stage(datamodule, fit_result)
        return Evaluation(build_prediction(self.components, outputs, examples) if outputs else None, logged)


def get_test_fit_index(fits: list[FitResult]) -> int:
    """Return the index of the last of `fits` that has not trained on the test split: the first refit, if any."""
    return min(1, len(fits) - 1)


def evaluate_splits(evaluators: list[Evaluator], fits: list[FitResult]) -> dict[str, Evaluation]:
    """Evaluate each split with the last of `fits` that has not trained on it. `evaluators` has one entry per fit."""
    if any(fit_result.diverged for fit_result in fits):
        return {}
    fit_indices = {"val": 0}
    if evaluators[0].components.job.config["test"]:
        fit_indices = dict.fromkeys(["test", "heldout"], get_test_fit_index(fits)) | fit_indices
    evaluations = {split: evaluators[index].evaluate(split, fits[index]) for split, index in fit_indices.items()}
    return {split: evaluation for split, evaluation in evaluations.items() if evaluation}
