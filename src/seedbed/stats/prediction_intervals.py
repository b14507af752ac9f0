"""Conformal-style prediction intervals and quantiles for any point predictor, from its out-of-sample residuals.

Residuals are divided by a scale, and their quantiles are estimated as a function of the horizon step of a forecast, or
otherwise of the predicted value. A forecast is recalibrated during the test period on the residuals observed so far,
with the most weight on recent ones.
"""

from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass, replace
from typing import Any

import numpy as np

from seedbed.stats import interval_corrections as corrections
from seedbed.stats.interval_drift import Drift, fit_drift
from seedbed.stats.residual_quantiles import (
    LOG_ODDS,
    estimate_residual_quantiles,
    include_prediction,
    shrink_toward_naive,
)

DEFAULT_CONFIDENCE_LEVEL = 0.9
MIN_RESIDUAL_COUNT = 9  # for a regression; a forecast can rely on its scale alone
RECALIBRATION_COUNT = 8  # during a forecast's test period
RESIDUAL_HALF_LIFE = 40  # in effective samples
MAX_KNOT_COUNT, ROWS_PER_KNOT = 12, 50
SERIES_PRIOR = 8  # in effective samples: the prior strength for equal scaled errors in all series

Calibration = dict[str, Any]  # only arrays and numbers, as it is stored in model.ckpt


@dataclass(frozen=True)
class TargetFeatures:
    """The model-independent features of each target. Arrays have shape (rows,), and outputs.npz stores their names."""

    series: np.ndarray  # a forecast's series ID, stable across files; otherwise the output index
    # Only for forecasts:
    scale: np.ndarray | None = None  # the recent error of naive forecasts, or 0
    level: np.ndarray | None = None  # the series level at which it was measured, or 0 if errors do not scale with it
    step: np.ndarray | None = None
    origin: np.ndarray | None = None  # the time of the forecast's first target
    time: np.ndarray | None = None
    naive_value: np.ndarray | None = None  # the seasonal naive forecast
    fallback_scale: np.ndarray | None = None  # from the series' own magnitude, for where `scale` is 0
    # Only for other regressions:
    is_non_negative: np.ndarray | None = None  # whether the output is bounded below by 0
    row_time: np.ndarray | None = None  # in a table that is split by time; NaN where it is unknown

    def take(self, rows: np.ndarray) -> "TargetFeatures":
        """Return the subset at the indices or mask `rows`."""
        return replace(self, **{name: values[rows] for name, values in vars(self).items() if values is not None})


@dataclass(frozen=True)
class CalibrationSet:
    """Predictions with their observed targets. Arrays have shape (rows,)."""

    targets: TargetFeatures
    predicted: np.ndarray
    observed: np.ndarray
    group: np.ndarray  # errors of one group are not independent
    weight: np.ndarray
    is_test: np.ndarray

    def take(self, rows: np.ndarray) -> "CalibrationSet":
        """Return the subset at the indices or mask `rows`."""
        arrays = {name: values[rows] for name, values in vars(self).items() if name != "targets"}
        return CalibrationSet(self.targets.take(rows), **arrays)


def fit_calibrations(samples: CalibrationSet) -> list[Calibration]:
    """Return calibrations in time order, or [] if `samples` are too few. Each uses only earlier test residuals."""
    samples = samples.take((samples.weight > 0) & np.isfinite(samples.predicted))
    validation = samples.take(~samples.is_test)
    time, origin = samples.targets.time, samples.targets.origin
    if time is None or origin is None:
        if len(validation.observed) < MIN_RESIDUAL_COUNT:
            return []
        # Stored samples without `is_non_negative` must keep the intervals of the general method.
        is_legacy = samples.targets.is_non_negative is None
        return [fit_calibration(validation) if is_legacy else fit_regression_calibration(validation)]
    if not len(validation.observed):
        return []
    calibrations = [fit_calibration(validation)]
    if samples.is_test.any():
        fractions = np.arange(1, RECALIBRATION_COUNT) / RECALIBRATION_COUNT
        during_test = np.quantile(origin[samples.is_test], fractions, method="lower")
        after_test = np.nextafter(time[samples.is_test].max(), np.inf)
        for since in np.unique(np.append(during_test, after_test)):
            observed_samples = samples.take(~samples.is_test | (time < since))
            calibrations.append(fit_calibration(observed_samples) | {"since": float(since)})
    return calibrations


def predict_quantiles(
    calibrations: list[Calibration], targets: TargetFeatures, predicted: np.ndarray, probabilities: Sequence[float]
) -> np.ndarray:
    """Return the quantiles at `probabilities` around `predicted` (rows,), of shape (rows, probabilities).

    Each row of `targets` uses the last of `calibrations` before its forecast origin.
    """
    quantiles = np.empty((len(predicted), len(probabilities)))
    latest = np.zeros(len(predicted), int)
    if targets.origin is not None:
        latest = np.searchsorted([later["since"] for later in calibrations[1:]], targets.origin, side="right")
    for index, calibration in enumerate(calibrations):
        rows = np.flatnonzero(latest == index)
        features, center = targets.take(rows), predicted[rows]
        scale = compute_residual_scale(features, center, calibration["smallest"]) * get_series_factors(
            features, calibration
        )
        scale *= corrections.compute_prediction_scale(center, calibration.get("prediction_scale", {}))
        anchor = center
        if calibration.get("has_own_scales"):
            assert (
                features.scale is not None and features.fallback_scale is not None and features.naive_value is not None
            )
            # If a series' naive error is 0, its interval spans the naive forecast and the prediction.
            scale = np.where(features.scale > 0, scale, np.minimum(scale, features.fallback_scale))
            anchor = np.where(features.scale > 0, center, features.naive_value)
        coordinates = get_knot_coordinate(features, center)
        for column, probability in enumerate(probabilities):
            log_odds = np.log(probability / (1 - probability))
            at_knots = [np.interp(log_odds, LOG_ODDS, errors) for errors in calibration["errors"]]
            offsets = np.interp(coordinates, calibration["knots"], at_knots)
            for output, parameters in calibration.get("drifts", {}).items():
                times = np.full(len(rows), np.nan) if features.row_time is None else features.row_time
                mask = features.series == output
                offsets[mask] = Drift(**parameters).widen_offsets(offsets[mask], times[mask], probability)
            fraction = np.interp(probability, [0.25, 0.75], [0, 1])
            start = (1 - fraction) * np.minimum(center, anchor) + fraction * np.maximum(center, anchor)
            quantiles[rows, column] = start + scale * offsets
    return quantiles


def get_tail_probabilities(confidence_level: float) -> tuple[float, float]:
    """Return the probabilities of the bounds of a central interval at `confidence_level`."""
    return (1 - confidence_level) / 2, (1 + confidence_level) / 2


def fit_calibration(samples: CalibrationSet) -> Calibration:
    """Return one calibration from all `samples`, which are usually of a forecast."""
    calibration: Calibration = {"smallest": 1.0}  # the scale of a constant series
    calibration["has_own_scales"] = samples.targets.fallback_scale is not None
    scale = samples.targets.scale
    if scale is not None and scale.any():
        samples = samples.take(scale > 0)
        calibration["smallest"] = float(np.quantile(scale[scale > 0], 0.1))
    targets, weight = samples.targets, samples.weight.astype(float)
    series_sample_size, sample_size = estimate_effective_sample_size(samples.group, targets.series, targets.step)
    if targets.time is not None:
        # With more samples, old residuals decay faster.
        half_lives = np.clip(sample_size / RESIDUAL_HALF_LIFE, 2, 16)
        age = (targets.time.max() - targets.time) / (np.ptp(targets.time) or 1)
        weight *= 0.5 ** (half_lives * age)
        series_sample_size, sample_size = series_sample_size * 2 / half_lives, sample_size * 2 / half_lives
    errors = (samples.observed - samples.predicted) / compute_residual_scale(
        targets, samples.predicted, calibration["smallest"]
    )
    series_index = np.unique(targets.series, return_inverse=True)[1]
    outlier_factors = np.ones(series_index.max() + 1)
    if calibration["has_own_scales"]:
        outlier_factors = corrections.compute_outlier_factors(series_index, errors, series_sample_size)
    calibration |= fit_series_factors(targets, errors / outlier_factors[series_index], weight, series_sample_size)
    calibration["factors"] *= outlier_factors
    errors = errors / get_series_factors(targets, calibration)

    coordinates = get_knot_coordinate(targets, samples.predicted)
    knots = choose_knots(targets, coordinates, sample_size)
    quantiles_by_knot = []
    for rows, kernel_weights in iterate_knot_rows(errors, coordinates, knots):
        knot_sample_size = min(sample_size, kernel_weights.sum())
        residual_quantiles = estimate_residual_quantiles(errors[rows], weight[rows] * kernel_weights, knot_sample_size)
        # Widen for the estimation error of the quantiles, which is largest in the tails.
        residual_quantiles = include_prediction(residual_quantiles * (1 + (LOG_ODDS / 3) ** 2 / knot_sample_size))
        quantiles_by_knot.append(
            residual_quantiles if targets.scale is None else shrink_toward_naive(residual_quantiles, knot_sample_size)
        )
    return calibration | {"knots": knots, "errors": np.array(quantiles_by_knot)}


def fit_regression_calibration(samples: CalibrationSet) -> Calibration:
    """Return the calibration of a regression other than a forecast, from its validation `samples`."""
    targets, predicted, weight = samples.targets, samples.predicted, samples.weight.astype(float)
    # After a time split, `fit_drift` accounts for the dependence between different times.
    unit_ids = np.unique(samples.group if targets.row_time is None else targets.row_time, return_inverse=True)[1]
    unit_count, sample_size = estimate_effective_sample_size(unit_ids, None, None)
    errors = samples.observed - predicted
    # Predictions are recovered from float32 errors, so equal ones differ by rounding that grows with the error.
    tolerance = 1e-6 * np.abs(errors).max()
    predicted = np.where(np.abs(predicted) > tolerance, predicted, 0)
    calibration: Calibration = {"smallest": 1.0, "prediction_scale": {}, "drifts": {}}
    if not targets.series.any() and np.all(targets.is_non_negative):
        calibration["prediction_scale"] = corrections.fit_prediction_scale(predicted, errors, weight, unit_count)
    errors = errors / corrections.compute_prediction_scale(predicted, calibration["prediction_scale"])
    calibration |= fit_series_factors(targets, errors, weight, unit_count)
    errors = errors / get_series_factors(targets, calibration)
    if targets.row_time is not None:
        for output in np.unique(targets.series):
            mask = (targets.series == output) & np.isfinite(targets.row_time)
            drift, errors[mask] = fit_drift(targets.row_time[mask], errors[mask])
            calibration["drifts"] |= {int(output): asdict(drift)} if drift else {}

    knots = choose_knots(targets, predicted, sample_size)
    knots = knots[np.diff(knots, prepend=-np.inf) > tolerance]
    quantiles_by_knot = []
    for rows, kernel_weights in iterate_knot_rows(errors, predicted, knots):
        weights = weight[rows] * kernel_weights
        knot_unit_count = corrections.count_effective_units(unit_ids[rows], weights)
        residual_quantiles = estimate_residual_quantiles(errors[rows], weights, min(sample_size, kernel_weights.sum()))
        quantiles_by_knot.append(
            include_prediction(corrections.widen_for_unit_count(residual_quantiles, LOG_ODDS, knot_unit_count))
        )
    return calibration | {"knots": knots, "errors": np.array(quantiles_by_knot)}


def iterate_knot_rows(
    errors: np.ndarray, coordinates: np.ndarray, knots: np.ndarray
) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Yield for each of `knots` the rows with nearby `coordinates`, sorted by `errors`, and their kernel weights."""
    order = np.argsort(errors)
    for indicator in np.eye(len(knots)):
        kernel_weights = np.interp(coordinates[order], knots, indicator)
        if kernel_weights.sum() < MIN_RESIDUAL_COUNT:
            kernel_weights = np.ones(len(errors))
        yield order[kernel_weights > 0], kernel_weights[kernel_weights > 0]


def compute_residual_scale(targets: TargetFeatures, predicted: np.ndarray, min_scale: float) -> np.ndarray:
    """Return the error scale of each of `targets`, which grows as `predicted` exceeds the series level.

    `min_scale` replaces a scale of 0.
    """
    if targets.scale is None or targets.level is None:
        return np.ones(len(predicted))
    scale = np.where(targets.scale > 0, targets.scale, min_scale).astype(float)
    offset = scale + 0.3 * targets.level
    ratio = (np.abs(predicted) + offset) / (targets.level + offset)
    return scale * np.where(targets.level > 0, ratio**0.65, 1)


def estimate_effective_sample_size(
    group: np.ndarray, series: np.ndarray | None, step: np.ndarray | None
) -> tuple[float, float]:
    """Estimate the effective sample size of one series and of all rows, from each row's `group`, `series` and `step`.

    The groups of a forecast are its dates. Overlapping forecasts, concurrent series and the rows of one group have
    correlated errors, so they count only fractionally.
    """
    groups, group = np.unique(group, return_inverse=True)
    if series is None or step is None:
        return len(groups), len(groups) * (len(group) / len(groups)) ** 0.25
    series_ids, series = np.unique(series, return_inverse=True)
    dates_per_series = len(np.unique(series * len(groups) + group)) / len(series_ids)
    series_sample_size = dates_per_series / float(step.max()) ** 0.75
    return series_sample_size, max(1.0, series_sample_size * len(series_ids) ** 0.7)


def fit_series_factors(
    targets: TargetFeatures, errors: np.ndarray, weight: np.ndarray, series_sample_size: float
) -> Calibration:
    """Return each series' mean absolute `errors` relative to all `targets`, weighted by `weight`.

    For a forecast the factors are shrunk toward 1, the more the smaller `series_sample_size` is.
    """
    series, series_index = np.unique(targets.series, return_inverse=True)
    is_forecast = targets.scale is not None
    magnitudes = np.abs(errors)
    if is_forecast:
        magnitudes = np.minimum(magnitudes, np.quantile(magnitudes, 0.99))
    overall_mean = np.average(magnitudes, weights=weight) or 1.0
    factors = np.bincount(series_index, weight * magnitudes) / np.bincount(series_index, weight) / overall_mean
    if is_forecast:  # regression outputs may have different units, so they are not shrunk
        row_counts = np.bincount(series_index)
        sample_sizes = series_sample_size * row_counts / row_counts.max()
        factors = (sample_sizes * factors + SERIES_PRIOR) / (sample_sizes + SERIES_PRIOR)
    return {"series": series.astype(np.int64), "factors": np.maximum(factors, 1e-12)}


def get_series_factors(targets: TargetFeatures, calibration: Calibration) -> np.ndarray:
    """Return the factor in `calibration` for each of `targets`, or 1 for an unknown series."""
    series = calibration["series"]
    index = np.searchsorted(series, targets.series).clip(max=len(series) - 1)
    return np.where(series[index] == targets.series, calibration["factors"][index], 1.0)


def get_knot_coordinate(targets: TargetFeatures, predicted: np.ndarray) -> np.ndarray:
    """Return the variable that the quantiles depend on: the root of the step of `targets`, or else `predicted`."""
    return predicted if targets.step is None else np.sqrt(targets.step, dtype=float)


def choose_knots(targets: TargetFeatures, coordinates: np.ndarray, sample_size: float) -> np.ndarray:
    """Return the `coordinates` at which to estimate quantiles for `targets`, spaced half by rank and half by value.

    Their number grows with `sample_size`.
    """
    count = min(MAX_KNOT_COUNT, len(coordinates) // ROWS_PER_KNOT, int(sample_size // 8))
    if targets.step is not None:
        count = min(count, 3)
    elif targets.series.any():  # predictions of different outputs are not comparable
        count = 1
    if count < 2:
        return np.zeros(1)
    ranks = np.linspace(0, 1, 97)
    values = np.quantile(coordinates, 0.02 + 0.96 * ranks)
    distances = (values - values[0]) / (np.ptp(values) or 1)
    return np.unique(np.interp(np.linspace(0, 2, count), ranks + distances, values))
