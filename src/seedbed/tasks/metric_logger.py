"""Logs a task's metrics under a plain Lightning Trainer. `Task.from_model` enables it."""

from collections import defaultdict
from typing import Any

import numpy as np
import torch
from lightning import Callback, Trainer
from torch import Tensor

from seedbed.data.base import Data
from seedbed.data.batches import to_batch
from seedbed.metrics import GroundTruth, compute_scores


class MetricLogger(Callback):
    """Logs each of the task's `metric_names` as val/NAME and test/NAME, over the whole split and in original units."""

    def __init__(self) -> None:
        self.chunks: dict[str, list[Tensor]] = defaultdict(list)

    def on_validation_batch_end(
        self, trainer: Trainer, task: Any, outputs: Any, batch: Any, batch_idx: int, dataloader_idx: int = 0
    ) -> None:
        batch = to_batch(batch, task.dtype)
        has_predictions = isinstance(outputs, dict) and "predicted" in outputs  # a subclass's step may only log
        predicted = outputs["predicted"] if has_predictions else task.predict_step(batch, batch_idx)
        self.chunks["predicted"].append(predicted.detach().cpu().double())
        self.chunks["observed"].append(batch["observed"].cpu().double())
        if "example" in batch:
            self.chunks["example"].append(batch["example"].cpu())

    def on_test_batch_end(self, *arguments: Any, **keywords: Any) -> None:
        self.on_validation_batch_end(*arguments, **keywords)

    def on_validation_epoch_end(self, trainer: Any, task: Any) -> None:
        self.log_scores(task, trainer.datamodule, "val")

    def on_test_epoch_end(self, trainer: Any, task: Any) -> None:
        self.log_scores(task, trainer.datamodule, "test")

    def log_scores(self, task: Any, data: Any, split: str) -> None:
        """Score the collected predictions of `task` on `split` of the DataModule `data`, and clear them."""
        arrays = {name: torch.cat(chunks).numpy() for name, chunks in self.chunks.items()}
        self.chunks.clear()
        predicted, observed, examples = arrays["predicted"], arrays["observed"], arrays.get("example")
        if examples is not None and isinstance(data, Data):
            truth = task.ground_truth(data, examples)
            predicted = data.flatten_to_rows(examples, task.to_original_units(data, examples, predicted))
        elif examples is not None and task.target_kind == "regression":
            return  # the Trainer got a loader without its DataModule, which is needed to undo the target scaling
        else:
            observed = observed.ravel() if task.target_kind == "classification" else observed.reshape(len(observed), -1)
            truth = GroundTruth(observed, np.arange(len(observed)), task.name, getattr(task, "quantiles", ()))
        for name, score in compute_scores(task.metric_names, truth, predicted).items():
            task.log(f"{split}/{name}", score, sync_dist=True)
