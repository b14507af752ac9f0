"""Writing a run's predictions, prediction intervals and fitted baselines."""

from collections.abc import Mapping

import numpy as np

from seedbed.data.common.examples import Examples
from seedbed.metrics import Metric
from seedbed.results import files
from seedbed.results.outputs import write_outputs
from seedbed.tasks.quantile import Quantile
from seedbed.training.artifacts.prediction_tables import write_test_table
from seedbed.training.baselines import Baselines
from seedbed.training.builders import RunComponents
from seedbed.training.intervals import compute_interval_bounds, fit_intervals
from seedbed.training.scoring import Prediction

MAX_MISCLASSIFIED_EXAMPLES = 12


def write_predictions(
    components: RunComponents,
    predictions: dict[str, Prediction],
    baselines: Baselines,
    metric: Metric | None,
    result: dict,
) -> dict | None:
    """Write `predictions` (by split) and `baselines` to predictions.csv, outputs.npz and baselines.npz.

    Adds the interval coverage to `result`, and returns the interval state for model.ckpt.
    """
    test, run_directory = predictions["test"], components.job.run_directory
    extra_arrays, bounds, intervals = collect_misclassified_inputs(test), {}, None
    baseline_points = baselines.fitted.predictions if baselines.fitted else {}
    # trainer.limit_test_batches may have truncated the test split.
    split_examples = components.data_adapter.get_examples("test")  # None for external loaders
    is_complete = split_examples is not None and len(test.examples) == len(split_examples)
    if test.task.name == "regression" and is_complete:
        values = {split: prediction.values for split, prediction in predictions.items()}
        intervals, error_samples = fit_intervals(test.data, values, baseline_points)
        extra_arrays |= error_samples
    if isinstance(test.task, Quantile):  # from these offsets, `predict` reproduces a baseline's scored quantiles
        for name in baselines.predictions:
            offsets = test.task.compute_baseline_offsets(test.data, baseline_points[name]["val"])
            extra_arrays[f"offsets/{name}"] = offsets
    if intervals:
        bounds = predict_bounds(test, intervals)
        result["intervals"] = {"level": intervals["level"], "coverage": compute_coverage(test, **bounds)}
    elif len(quantiles := test.ground_truth.quantiles) > 1:
        coverage = compute_coverage(test, test.values[:, :, 0], test.values[:, :, -1])
        result["quantiles"] = quantiles
        result["intervals"] = {"level": round(quantiles[-1] - quantiles[0], 6), "coverage": coverage}
    for split, prediction in predictions.items():
        arrays = prediction.data.get_extra_arrays(prediction.examples)
        extra_arrays |= {f"{split}/{name}": values for name, values in arrays.items()}

    write_test_table(test, bounds, run_directory)
    truths = {split: prediction.ground_truth for split, prediction in predictions.items()}
    baseline_rows = {name: _get_rows(by_split) for name, by_split in baselines.predictions.items()}
    write_outputs(run_directory / files.OUTPUTS, truths, _get_rows(predictions), baseline_rows, metric, extra_arrays)
    if baselines.fitted:
        baselines.fitted.save(run_directory)
    return intervals


def _get_rows(predictions: Mapping[str, Prediction]) -> dict[str, np.ndarray]:
    return {split: prediction.rows for split, prediction in predictions.items()}


def predict_bounds(prediction: Prediction, intervals: dict) -> dict[str, np.ndarray]:
    """Return `lower` and `upper`, each of shape (examples, outputs), for `prediction` from the state `intervals`."""
    lower, upper = compute_interval_bounds(intervals, prediction.data, prediction.examples, prediction.values)
    return {"lower": lower, "upper": upper}


def compute_coverage(prediction: Prediction, lower: np.ndarray, upper: np.ndarray) -> float:
    """Return the weighted fraction of the targets of `prediction` from `lower` to `upper` (examples, outputs)."""
    observed, weight = prediction.ground_truth.get_values_and_weights()
    lower, upper = (prediction.data.flatten_to_rows(prediction.examples, bound) for bound in (lower, upper))
    return float(np.average((lower <= observed) & (observed <= upper), weights=weight))


def collect_misclassified_inputs(test: Prediction) -> dict[str, np.ndarray]:
    """Return the row indices and inputs of the most confident misclassifications in `test`, for the report."""
    if test.task.name != "classification" or not isinstance(test.data, Examples):
        return {}
    rows = np.flatnonzero(test.values.argmax(1) != test.ground_truth.observed)
    rows = rows[np.argsort(-test.values[rows].max(1), kind="stable")[:MAX_MISCLASSIFIED_EXAMPLES]]
    inputs = test.data.get_display_inputs(test.examples[rows])
    return {} if inputs is None else {"mistakes/row": rows, "mistakes/input": inputs}
