"""The interface of a baseline, which is tuned on validation examples, fitted, and stored as plain arrays."""

import copy
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any, Self

import numpy as np

from seedbed.data.base import Data
from seedbed.errors import UserError
from seedbed.metrics import GroundTruth, Logged, Metric, by_name

MAX_MATRIX_ELEMENTS = 10_000_000  # larger inputs are subsampled, or processed in chunks
MAX_TUNING_EXAMPLES = 20_000
MAX_TUNING_TARGETS = 400_000


class ValidationSet:
    """A sample of `examples` of `data`, on which hyperparameters are ranked by `metric`."""

    def __init__(self, data: Data, examples: np.ndarray, metric: Metric | None) -> None:
        max_count = min(MAX_TUNING_EXAMPLES, max(200, MAX_TUNING_TARGETS // data.get_targets(examples[:1]).size))
        self.data = data
        self.examples = sample_examples(examples, max_count)
        self.ground_truth = data.get_ground_truth(self.examples)
        self.metric = select_tuning_metric(metric, self.ground_truth)
        self.tie_breaker = by_name("rmse" if self.ground_truth.task == "regression" else "log_loss")

    def compute_loss(self, predicted: np.ndarray) -> tuple[float, float]:
        """Return the loss of `predicted` (examples, outputs), and a second loss that breaks ties. Lower is better."""
        if not np.isfinite(predicted).all():
            return np.inf, np.inf
        rows = self.data.flatten_to_rows(self.examples, self.data.clip_predictions(predicted))
        score = self.metric.compute_score(self.ground_truth, rows)
        loss = self.metric.to_sort_key(score) if np.isfinite(score) else np.inf
        return loss, self.tie_breaker.compute_score(self.ground_truth, rows)


def select_tuning_metric(metric: Metric | None, ground_truth: GroundTruth) -> Metric:
    """Return `metric`, or the default for the task of `ground_truth` if `metric` cannot score a baseline."""
    if metric is not None and metric.name == "pinball":
        return by_name("mae")  # a baseline predicts one value, and this is the pinball loss of a median
    if metric is not None and not isinstance(metric, Logged):
        with suppress(UserError):
            metric.validate_targets(ground_truth)
            return metric
    return by_name("rmse" if ground_truth.task == "regression" else "accuracy")


class Baseline:
    """A classical model of `data` to compare networks with. A subclass implements `fit` and `predict`.

    `hyperparameters` and `fitted` are stored with the run, so they hold only arrays and plain containers.
    """

    candidates: Sequence[Any] = (None,)  # the hyperparameters that `tune` tries

    def __init__(self, data: Data) -> None:
        self.data = data
        self.train_splits = ["train"]  # the splits that the examples given to `fit` come from
        self.hyperparameters: Any = None
        self.fitted: dict[str, Any] = {}

    def fit(self, examples: np.ndarray) -> None:
        """Assign a new `fitted`, learned from the indices `examples` with `hyperparameters`."""

    def predict(self, examples: np.ndarray) -> np.ndarray:
        """Return values in original units (examples, outputs), or probabilities (examples, classes), for `examples`."""
        raise NotImplementedError

    def tune(self, examples: np.ndarray, validation: ValidationSet) -> None:
        """Select `hyperparameters` by the loss on `validation`, and leave the model fitted on `examples` with them."""
        best = None
        for candidate in self.candidates:
            self.hyperparameters = candidate
            self.fit(examples)
            if len(self.candidates) == 1:
                return
            loss = validation.compute_loss(self.predict(validation.examples))
            if best is None or loss < best[0]:
                best = loss, self.hyperparameters, self.fitted
        if best is not None:
            _, self.hyperparameters, self.fitted = best

    def copy_for_data(self, data: Data) -> Self:
        """Return a copy with the tuned hyperparameters that reads `data`, the result of `Data.prepare_refit`."""
        baseline = copy.copy(self)
        baseline.data = data
        return baseline

    def state_dict(self) -> dict[str, Any]:
        """Return the hyperparameters and the fitted state."""
        return {"setting": self.hyperparameters, "fitted": self.fitted}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        """Restore `state`, a result of `state_dict`."""
        self.hyperparameters, self.fitted = state["setting"], state["fitted"]


class StatelessBaseline(Baseline):
    """A baseline without parameters, such as the last value. `predict_function` maps examples to predictions."""

    def __init__(self, data: Data, predict_function: Callable[[np.ndarray], np.ndarray]) -> None:
        super().__init__(data)
        self.predict_function = predict_function

    def predict(self, examples: np.ndarray) -> np.ndarray:
        return self.predict_function(examples)


class Constant(Baseline):
    """Predicts the training mean, or the training class frequencies."""

    def fit(self, examples: np.ndarray) -> None:
        data = self.data
        if data.default_task == "classification":
            value = np.bincount(data.get_targets(examples), minlength=len(data.labels or ())) / len(examples)
        else:
            max_count = max(100, MAX_MATRIX_ELEMENTS // 5 // data.get_targets(examples[:1]).size)
            targets, weights = get_weighted_targets(data, sample_examples(examples, max_count))
            value = (weights * targets).sum(axis=0) / np.maximum(weights.sum(axis=0), 1e-300)
        self.fitted = {"value": value}

    def predict(self, examples: np.ndarray) -> np.ndarray:
        return np.broadcast_to(self.fitted["value"], (len(examples), len(self.fitted["value"])))


def get_weighted_targets(data: Data, examples: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the targets of `examples` and their metric weights, each (examples, outputs). Both are 0 if missing."""
    targets = data.get_targets(examples).astype(float)
    weights = np.isfinite(targets).astype(float)
    row_weights = data.get_ground_truth(examples).weight
    if row_weights is not None:
        indices = data.flatten_to_rows(examples, np.arange(targets.size).reshape(targets.shape))
        weights.reshape(-1)[indices.reshape(len(row_weights), -1)] *= row_weights[:, None]
    return np.where(weights > 0, targets, 0), weights


def sample_examples(examples: np.ndarray, max_count: int) -> np.ndarray:
    """Return `examples`, or a sorted, reproducible sample of `max_count` of them."""
    if len(examples) <= max_count:
        return examples
    return np.sort(np.random.default_rng(0).choice(examples, max_count, replace=False))


def split_into_chunks(examples: np.ndarray, elements_per_example: int) -> list[np.ndarray]:
    """Split `examples` so that a few copies of a chunk's features, `elements_per_example` each, fit in memory."""
    chunk_size = max(1, MAX_MATRIX_ELEMENTS // 4 // max(1, elements_per_example))
    return np.split(examples, range(chunk_size, len(examples), chunk_size))
