"""Conversion of step outputs to predictions in original units, and their scores."""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import torch
from torch import Tensor

from seedbed.data.base import Data
from seedbed.errors import UserError
from seedbed.metrics import GroundTruth, Logged, Metric, compute_scores
from seedbed.tasks.base import Task
from seedbed.training.builders import RunComponents
from seedbed.training.data_adapters import Outputs

FORECAST_METRICS = ("mase", "smape")


@dataclass
class Prediction:
    """The `values` predicted for `examples` (n,) of `data`, in original units: (n, outputs) or (n, classes)."""

    task: Task
    data: Data
    examples: np.ndarray
    values: np.ndarray

    @cached_property
    def ground_truth(self) -> GroundTruth:
        """The known targets of `examples`."""
        return self.task.ground_truth(self.data, self.examples)

    @cached_property
    def rows(self) -> np.ndarray:
        """`values`, with one row for each row of `ground_truth`."""
        return self.data.flatten_to_rows(self.examples, self.values)

    def replace_values(self, values: np.ndarray) -> "Prediction":
        """Return a prediction of the same examples with other `values`. It shares `ground_truth`."""
        prediction = Prediction(self.task, self.data, self.examples, values)
        prediction.ground_truth = self.ground_truth
        return prediction

    def compute_score(self, metric: Metric) -> float:
        """Return the value of `metric`, or NaN if a predicted value is not finite."""
        return metric.compute_score(self.ground_truth, self.rows) if np.isfinite(self.values).all() else float("nan")

    def compute_scores(self, primary: Metric | None) -> dict[str, float]:
        """Return the values of the task's metrics, of the data's own, and of the `primary` metric."""
        names = self.task.metric_names + (FORECAST_METRICS if self.ground_truth.naive_error is not None else ())
        scores = compute_scores(names, self.ground_truth, self.rows)
        if primary and not isinstance(primary, Logged):
            scores[primary.name] = self.compute_score(primary)
        if self.values.ndim == 2:
            scores |= self.data.compute_extra_scores(self.examples, self.values)
        return scores


class OutputBuffer:
    """Collects the dictionaries that a module's validation or test steps return."""

    def __init__(self) -> None:
        self.chunks: dict[str, list[np.ndarray]] = defaultdict(list)

    def add(self, step_output: Any, batch: Any) -> None:
        """Append `step_output`, the result of one step on `batch`, if it holds predictions."""
        if not (isinstance(step_output, Mapping) and "predicted" in step_output):
            return
        if isinstance(batch, dict) and "example" in batch and "observed" in batch:  # the indices identify the targets
            step_output = {"predicted": step_output["predicted"], "example": batch["example"]}
        for name in step_output.keys() & {"predicted", "observed", "group", "example"}:
            self.chunks[name].append(np.atleast_1d(convert_to_numpy(step_output[name])))

    def take(self) -> Outputs:
        """Return the concatenated outputs, and empty the buffer."""
        chunks, self.chunks = self.chunks, defaultdict(list)
        try:
            return {name: np.concatenate(arrays) for name, arrays in chunks.items()}
        except ValueError as error:
            raise UserError(
                "predicted and observed must have one row for each example, and the same shape in every batch. "
                "Flatten sequences of unequal length, and return a group for each row."
            ) from error


def convert_to_numpy(values: Any) -> np.ndarray:
    """Return `values` as an array. A tensor is copied to the CPU, and 16-bit floats become float32."""
    if not isinstance(values, Tensor):
        return np.asarray(values)
    values = values.detach().to("cpu", copy=True)
    return (values.float() if values.dtype in (torch.float16, torch.bfloat16) else values).numpy()


def build_prediction(components: RunComponents, outputs: Outputs, examples: np.ndarray | None = None) -> Prediction:
    """Convert step `outputs` to a Prediction. `examples` (n,) are the loader's, for batches without indices."""
    if examples is not None and "example" not in outputs:
        # A limit on batches may have truncated the loader.
        outputs = outputs | {"example": examples[: len(outputs["predicted"])]}
    task, data, examples = components.data_adapter.resolve_targets(
        outputs, components.job, components.datamodule, components.task, components.metric
    )
    predicted = components.module_adapter.normalize_predictions(outputs["predicted"], task, data.labels)
    return Prediction(task, data, examples, task.to_original_units(data, examples, predicted))
