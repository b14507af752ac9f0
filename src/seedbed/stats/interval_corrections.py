"""Corrections to the error quantiles behind prediction intervals: for few resampling units and unequal scales."""

import numpy as np
from scipy.special import expit, log_ndtr, stdtrit

MIN_DEGREES_OF_FREEDOM = 4  # many rows in a few units still inform the error scale
OUTLIER_ERROR_RATIO = 3.0  # relative to the naive forecast's error
SCALE_POWERS = (0.0, 0.5, 0.75, 1.0)
MIN_LOG_LIKELIHOOD_GAIN = 3.0  # required to prefer a prediction-dependent scale over a constant one


def count_effective_units(unit_ids: np.ndarray, weights: np.ndarray) -> float:
    """Return Kish's effective number of resampling units, for rows with these `unit_ids` (from 0) and `weights`."""
    totals = np.bincount(unit_ids, weights)
    return float(totals.sum() ** 2 / np.sum(totals**2))


def widen_for_unit_count(quantiles: np.ndarray, log_odds: np.ndarray, unit_count: float) -> np.ndarray:
    """Return error `quantiles`, given at evenly spaced `log_odds`, corrected for a sample of `unit_count` units.

    Each tail probability is lowered so that a normal quantile becomes that of Student's prediction interval from
    `unit_count` observations: with 15 units, the 5% quantile is read at 3.4%.
    """
    degrees_of_freedom = max(unit_count - 1, MIN_DEGREES_OF_FREEDOM)
    z = -stdtrit(degrees_of_freedom, expit(-np.abs(log_odds))) * np.sqrt(1 + 1 / unit_count)
    shifted = np.sign(log_odds) * (log_ndtr(z) - log_ndtr(-z))
    slope = (quantiles[-1] - quantiles[0]) / np.ptp(log_odds)
    return np.interp(shifted, log_odds, quantiles) + slope * (shifted - shifted.clip(log_odds[0], log_odds[-1]))


def fit_prediction_scale(predicted: np.ndarray, errors: np.ndarray, weights: np.ndarray, unit_count: float) -> dict:
    """Return the parameters of `compute_prediction_scale` under which `errors` have the highest Laplace likelihood.

    `predicted` is for a non-negative target. The result is empty unless `unit_count` independent errors show a gain.
    """
    positive = predicted[predicted > 0]
    if not len(positive) or not errors.any():
        return {}
    candidates = [{"power": power, "offset": float(np.quantile(positive, 0.1))} for power in SCALE_POWERS]
    losses = []
    for parameters in candidates:
        scale = compute_prediction_scale(predicted, parameters)
        mean_size = np.average(np.abs(errors) / scale, weights=weights)
        losses.append(unit_count * (np.log(mean_size) + np.average(np.log(scale), weights=weights)))
    return candidates[int(np.argmin(losses))] if losses[0] - min(losses) > MIN_LOG_LIKELIHOOD_GAIN else {}


def compute_prediction_scale(predicted: np.ndarray, parameters: dict) -> np.ndarray:
    """Return the relative error scale at each value of `predicted`, for `parameters` from `fit_prediction_scale`."""
    if not parameters:
        return np.ones(len(predicted))
    return (1 + np.maximum(predicted, 0) / parameters["offset"]) ** parameters["power"]


def compute_outlier_factors(series_index: np.ndarray, errors: np.ndarray, errors_per_series: float) -> np.ndarray:
    """Return for each series its mean absolute error if that is an outlier, and otherwise 1.

    `errors` are in units of the naive forecast's error. A model of all series can miss a nearly constant or very small
    one by thousands of those units, which must not widen the other series' intervals. The threshold rises as
    `errors_per_series`, the number of independent errors in one series, falls.
    """
    sizes, counts = np.abs(errors), np.bincount(series_index)
    medians = sizes[np.lexsort((sizes, series_index))][np.cumsum(counts) - counts + (counts - 1) // 2]
    reference = max(medians.min(), 1.0)  # a model may be far worse than the naive forecast on every series
    is_outlier = medians > reference * OUTLIER_ERROR_RATIO ** (1 + 3 / np.sqrt(max(errors_per_series, 1)))
    return np.where(is_outlier, np.bincount(series_index, sizes) / counts / reference, 1.0)
