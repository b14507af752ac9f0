"""outputs.npz: a run's predictions and their ground truth. docs/runs.md lists its arrays."""

import zipfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from seedbed.metrics import BUILT_IN_METRICS, FunctionMetric, GroundTruth, Metric
from seedbed.stats.resampling_units import ResamplingUnits, encode_as_indices
from seedbed.utils.storage import write_atomically

ArraysBySplit = Mapping[str, np.ndarray]

OPTIONAL_TRUTH_FIELDS = ("weight", "series", "step", "naive_error")  # arrays that only some ground truths have
MAX_BASELINE_BYTES = 16 * 2**20  # for all the baselines' predictions in one run
MIN_DOWNCAST_SIZE = 10**5  # smaller arrays keep their precision


def write_outputs(
    path: Path,
    truths: Mapping[str, GroundTruth],
    predicted: ArraysBySplit,
    baselines: Mapping[str, ArraysBySplit],
    metric: Metric | None,
    extra: Mapping[str, np.ndarray] | None = None,
    max_baseline_bytes: float = MAX_BASELINE_BYTES,
) -> None:
    """Write `truths`, the network's `predicted` and each of `baselines`, all by split, and `extra` to `path`.

    Predictions have one row for each row of their split's truth. If those of `baselines` exceed `max_baseline_bytes`,
    only their influence sums for `metric` are stored, and `predicted` is rounded.
    """
    first_truth = next(iter(truths.values()))
    arrays = {"task": np.array(first_truth.task), "quantiles": np.array(first_truth.quantiles, float), **(extra or {})}
    sources = {"predicted": predicted} | {f"baseline/{name}": by_split for name, by_split in baselines.items()}
    baseline_bytes = sum(4 * rows.size for by_split in baselines.values() for rows in by_split.values())
    is_too_large = baseline_bytes > max_baseline_bytes

    test_rows = {source: by_split["test"] for source, by_split in sources.items() if "test" in by_split}
    if test_rows and isinstance(metric, FunctionMetric):
        # The report never imports a user's code, so the bootstrap runs here.
        arrays |= compute_bootstrap_scores(metric, truths["test"], test_rows)
    elif test_rows and metric and metric.name in BUILT_IN_METRICS and is_too_large:
        baseline_rows = {source: rows for source, rows in test_rows.items() if source != "predicted"}
        arrays |= compute_influence_sums(BUILT_IN_METRICS[metric.name], truths["test"], baseline_rows)

    for split, truth in truths.items():
        arrays |= {f"{split}/observed": truth.observed, f"{split}/unit": encode_as_indices(truth.group)}
        optional = {name: getattr(truth, name) for name in OPTIONAL_TRUTH_FIELDS}
        arrays |= {f"{split}/{name}": values for name, values in optional.items() if values is not None}
    predictions = {}
    for source in ["predicted"] if is_too_large else sources:
        for split, rows in sources[source].items():
            rows = downcast_to_float32(rows)
            predictions[f"{split}/{source}"] = round_mantissa(rows) if is_too_large else rows

    with write_atomically(path) as temporary_path, zipfile.ZipFile(temporary_path, "w", compresslevel=1) as archive:
        for name, array in (arrays | predictions).items():
            # The targets of overlapping windows compress well. Predictions compress only after rounding.
            archive.compression = zipfile.ZIP_DEFLATED if name in arrays or is_too_large else zipfile.ZIP_STORED
            with archive.open(f"{name}.npy", "w", force_zip64=True) as file:
                np.lib.format.write_array(file, np.asarray(array), allow_pickle=False)


def downcast_to_float32(values: np.ndarray) -> np.ndarray:
    """Return large float64 `values` as float32, unless their magnitude is far above their standard deviation."""
    if values.dtype == np.float64 and can_reduce_precision(values, max_std_count=1000):
        return values.astype(np.float32)
    return values


def round_mantissa(values: np.ndarray) -> np.ndarray:
    """Return large float32 `values` with the low mantissa byte rounded to zero: nearly five significant digits."""
    if values.dtype != np.float32 or not can_reduce_precision(values, max_std_count=30):
        return values
    bits = np.ascontiguousarray(values).view(np.uint32) + np.uint32(0x80)
    bits &= np.uint32(0xFFFFFF00)
    return bits.view(np.float32)


def can_reduce_precision(values: np.ndarray, max_std_count: float) -> bool:
    """Return whether `values` has at least MIN_DOWNCAST_SIZE elements, all within `max_std_count` deviations of 0."""
    if values.size < MIN_DOWNCAST_SIZE:
        return False
    magnitude = max(values.max(), -values.min())
    std = values.flat[:: values.size // MIN_DOWNCAST_SIZE].std(dtype=float)
    return bool(magnitude < min(max_std_count * std, 1e30))


def compute_influence_sums(metric: Metric, truth: GroundTruth, predictions: ArraysBySplit) -> dict[str, np.ndarray]:
    """Return each source's influence on `metric`, summed by resampling unit of `truth`, from its `predictions`."""
    units = ResamplingUnits(truth)
    return {
        f"test/influence/{metric.name}/{source}": units.sum_by_unit(metric.compute_influence(truth, predicted))
        for source, predicted in predictions.items()
    }


def compute_bootstrap_scores(metric: Metric, truth: GroundTruth, predictions: ArraysBySplit) -> dict[str, np.ndarray]:
    """Return the `metric` of each source's `predictions` on each resample of `truth`, or NaN where it fails."""
    replicates: dict[str, list[float]] = {source: [] for source in predictions}
    for rows in ResamplingUnits(truth).iterate_resamples(truth.observed.size):
        resampled = truth.select_rows(rows)
        for source, predicted in predictions.items():
            try:
                replicates[source].append(metric.compute_score(resampled, predicted[rows]))
            except (ValueError, ArithmeticError, IndexError):  # for example, a rare class was not drawn
                replicates[source].append(np.nan)
    return {f"test/bootstrap/{source}": np.array(scores) for source, scores in replicates.items()}


def read_truth(arrays: Mapping[str, np.ndarray], split: str) -> GroundTruth:
    """Return the ground truth of `split` from the `arrays` of outputs.npz."""
    task, quantiles = str(arrays["task"]), tuple(arrays["quantiles"].tolist())
    optional: dict[str, Any] = {name: arrays.get(f"{split}/{name}") for name in OPTIONAL_TRUTH_FIELDS}
    return GroundTruth(arrays[f"{split}/observed"], arrays[f"{split}/unit"], task, quantiles, **optional)
