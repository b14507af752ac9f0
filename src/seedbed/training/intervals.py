"""Prediction intervals for a run's data, with the conformal method of seedbed/stats/prediction_intervals.py."""

import zlib
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from seedbed.data.base import Data
from seedbed.errors import UserError
from seedbed.results.outcomes import ErrorSample, build_outcomes, get_error_key, get_sample_key
from seedbed.stats.prediction_intervals import (
    DEFAULT_CONFIDENCE_LEVEL,
    TargetFeatures,
    fit_calibrations,
    get_tail_probabilities,
    predict_quantiles,
)
from seedbed.stats.volatility import Volatility
from seedbed.tasks.regression import get_scoring_horizon

MAX_SAMPLED_TARGETS = 20_000  # per split; a target is one output of one example
TARGET_CHUNK_SIZE = 500_000

BySplit = Mapping[str, np.ndarray]


class TargetDescriber:
    """Computes the features that scale the interval of each target of `examples` (n,) in `data`."""

    def __init__(self, data: Any, examples: np.ndarray) -> None:
        self.data, self.examples = data, examples
        self.volatility = None
        if data.kind == "forecast":
            panel, values = data.panel, data.dataset.series.values
            self.volatility = Volatility(values, panel.series, examples, data.horizon, data.season or 1)
            series_hashes = np.array([zlib.crc32(name.encode()) for name in panel.get_series_names()])
            self.series, self.times = series_hashes[panel.series[examples]], convert_to_seconds(panel.times)
            return
        self.is_non_negative = data.clip_predictions(np.full((1, data.spec.outputs), -1.0))[0] >= 0
        times = getattr(data, "times", None)  # of a table that is split by time
        self.row_times = None if times is None else np.asarray(times[examples], float)

    def describe_targets(self, target_indices: np.ndarray) -> TargetFeatures:
        """Return the features of `target_indices`, which index a flattened (n, outputs) array."""
        example, output = np.divmod(target_indices, self.data.spec.outputs)
        if self.volatility is None:
            row_time = None if self.row_times is None else self.row_times[example]
            return TargetFeatures(output, is_non_negative=self.is_non_negative[output], row_time=row_time)
        origin, series = self.examples[example], self.data.dataset.series
        season_ago = origin - series.get_seasonal_lags(self.data.season or 1)[output]
        return TargetFeatures(
            series=self.series[example],
            scale=self.volatility.compute_scale(example, output + 1),
            level=self.volatility.level[example],
            step=output + 1,
            origin=self.times[origin],
            time=self.times.take(origin + output, mode="clip"),
            naive_value=series.filled[np.maximum(season_ago, series.first_row[origin])],
            fallback_scale=self.volatility.fallback_scale[example],
        )


def convert_to_seconds(times: pd.Index) -> np.ndarray:
    """Return `times` as floats. Dates become seconds, whatever their resolution."""
    if isinstance(times, pd.DatetimeIndex):
        return times.to_numpy("datetime64[s]").astype(np.int64).astype(float)
    return times.to_numpy(float)


def fit_intervals(data: Data, predicted: BySplit, baselines: Mapping[str, BySplit]) -> tuple[dict | None, dict]:
    """Calibrate intervals for `predicted` (n, outputs) by split of `data`.

    Return their state for model.ckpt, and for outputs.npz the sampled residuals of the run and of its `baselines`.
    """
    if "val" not in predicted:
        return None, {}
    sources = {"": predicted, **baselines}
    samples = {
        split: sample_errors(data, data.splits[split], {name: by_split[split] for name, by_split in sources.items()})
        for split in ("val", "test")
    }
    arrays = {get_sample_key(split, name): values for split in samples for name, values in samples[split].items()}
    return build_interval_state(fit_calibrations(build_outcomes([samples["val"]], samples["test"]))), arrays


def build_interval_state(calibrations: list[dict]) -> dict | None:
    """Return the "intervals" entry of model.ckpt for `calibrations`."""
    return {"level": DEFAULT_CONFIDENCE_LEVEL, "calibrations": calibrations} if calibrations else None


def sample_errors(data: Data, examples: np.ndarray, sources: Mapping[str, np.ndarray]) -> ErrorSample:
    """Sample targets of `examples` (n,) in `data`, with the residuals of each prediction (n, outputs) in `sources`.

    The sample depends only on the targets, so it is the same for every run on this split.
    """
    output_count, generator = data.spec.outputs, np.random.default_rng(0)

    def sample_indices(count: int, max_count: int) -> np.ndarray:
        return np.arange(count) if count <= max_count else np.sort(generator.choice(count, max_count, replace=False))

    # Each output of a regression has its own scale, whose estimate needs enough examples.
    max_count = MAX_SAMPLED_TARGETS if data.kind == "forecast" else max(MAX_SAMPLED_TARGETS, 50 * output_count)
    example_indices = sample_indices(len(examples), 20 * max_count // output_count)
    examples = examples[example_indices]
    ground_truth = data.get_ground_truth(examples)
    observed, weight = ground_truth.get_values_and_weights()
    group = np.broadcast_to(ground_truth.expand_row_values(pd.factorize(ground_truth.group)[0]), observed.shape)
    rows = np.flatnonzero(weight > 0)
    rows = rows[sample_indices(len(rows), max_count)]
    all_targets = np.arange(len(examples) * output_count).reshape(-1, output_count)
    target_indices = data.flatten_to_rows(examples, all_targets).ravel()[rows]

    features = TargetDescriber(data, examples).describe_targets(target_indices)
    sample = {name: values for name, values in vars(features).items() if values is not None}
    sample |= {"observed": observed.ravel()[rows], "weight": weight.ravel()[rows], "group": group.ravel()[rows]}
    with np.errstate(over="ignore"):  # a baseline may have diverged
        for name, predicted in sources.items():
            values = np.minimum(predicted[example_indices].ravel()[target_indices], get_scoring_horizon(data))
            sample[get_error_key(name)] = (sample["observed"] - values).astype(np.float32)
    return sample


def compute_quantile_bounds(
    state: dict, data: Data, examples: np.ndarray, predicted: np.ndarray, probabilities: Sequence[float]
) -> list[np.ndarray]:
    """Return one quantile (n, outputs) of `predicted` for `examples` of `data` per entry of `probabilities`.

    `state` is the "intervals" entry of model.ckpt.
    """
    if "widths" in state:  # a symmetric interval of one level
        tail_probabilities = get_tail_probabilities(state["level"])
        if not all(np.isclose(probability, tail_probabilities).any() for probability in probabilities):
            raise UserError("This run is from before 0.2.0 and has 90% intervals only. Train it again for others.")
        half_width = np.outer(data.get_interval_scale(examples), state["widths"])
        signs = np.sign(np.array(probabilities) - 0.5)
        return [data.clip_predictions(predicted + sign * half_width) for sign in signs]

    horizon = get_scoring_horizon(data)
    describer, points = TargetDescriber(data, examples), np.minimum(predicted.ravel(), horizon)
    bounds = np.empty((len(probabilities), len(points)))
    for start in range(0, len(points), TARGET_CHUNK_SIZE):
        chunk = np.arange(start, min(start + TARGET_CHUNK_SIZE, len(points)))
        features = describer.describe_targets(chunk)
        bounds[:, chunk] = predict_quantiles(state["calibrations"], features, points[chunk], probabilities).T
    if np.isfinite(horizon):  # validation targets are censored there, so an upper bound beyond it is unknown
        bounds = np.where(bounds < horizon, bounds, np.where(np.array(probabilities)[:, None] > 0.5, np.inf, horizon))
    return [data.clip_predictions(values.reshape(predicted.shape)) for values in bounds]


def compute_interval_bounds(state: dict, data: Data, examples: np.ndarray, predicted: np.ndarray) -> list[np.ndarray]:
    """Return the lower and upper bounds (n, outputs) of `predicted` for `examples` of `data`, at the `state` level."""
    return compute_quantile_bounds(state, data, examples, predicted, get_tail_probabilities(state["level"]))
