"""Prediction intervals for a table that is split by time, whose errors may drift after the validation period.

The validation errors are modelled as noise around a level that follows a random walk with a trend. An interval then
widens with the time since the last validation row. Where the errors show no drift, nothing changes.
"""

from dataclasses import dataclass

import numpy as np
from scipy.special import ndtri

MIN_TIME_COUNT = 12
MIN_DRIFT_SCORE = 2.5  # in standard errors, for the block means to count as drifting
MAX_BLOCK_COUNT, MIN_BLOCK_COUNT, TIMES_PER_BLOCK = 16, 6, 8


@dataclass(frozen=True)
class Drift:
    """The mean error of one output over time. The field names are stored in checkpoints."""

    end_time: float  # of the validation period
    duration: float  # of the validation period; the time unit of `variance` and `slope`
    last_level: float
    variance: float
    slope: float

    def widen_offsets(self, offsets: np.ndarray, times: np.ndarray, probability: float) -> np.ndarray:
        """Add the drift until `times` to `offsets`, the noise's quantiles at `probability`. NaN is an unknown time."""
        elapsed = np.nan_to_num((times - self.end_time) / self.duration, nan=1.0).clip(min=0) + 1 / MAX_BLOCK_COUNT
        drift = ndtri(probability) * np.sqrt(self.variance * elapsed + (self.slope * elapsed) ** 2)
        is_same_side = offsets * drift > 0
        combined = np.where(is_same_side, np.sign(drift) * np.hypot(offsets, drift), offsets + drift)
        # A refit may or may not remove the last level, so an interval spans both cases.
        levels = sorted([0.0, self.last_level])
        return combined + np.interp(probability, [0.25, 0.75], levels)


def fit_drift(times: np.ndarray, errors: np.ndarray) -> tuple[Drift | None, np.ndarray]:
    """Return the drift of validation `errors` over `times` and the errors without it, or None and `errors`."""
    unique_times, time_index = np.unique(times, return_inverse=True)
    time_count = len(unique_times)
    if time_count < MIN_TIME_COUNT:
        return None, errors
    mean_errors = np.bincount(time_index, errors) / np.bincount(time_index)
    block_count = int(np.clip(time_count // TIMES_PER_BLOCK, MIN_BLOCK_COUNT, MAX_BLOCK_COUNT))
    block_index = np.arange(time_count) * block_count // time_count
    block_size = time_count / block_count
    levels = np.bincount(block_index, mean_errors) / np.bincount(block_index)
    noise_variance = np.sum((mean_errors - levels[block_index]) ** 2) / (time_count - block_count) / block_size

    # One-way analysis of variance: the block means of stationary noise differ only by chance.
    chance_ratio = 1 + MIN_DRIFT_SCORE * np.sqrt(2 / (block_count - 1) + 2 / (time_count - block_count))
    if levels.var(ddof=1) <= chance_ratio * noise_variance:
        return None, errors
    # Two estimates of a random walk's variance over the validation period: from the steps between block means, which
    # have 2/3 of a block's variance, and from their spread. The first is too high for errors that revert to a mean.
    step_estimate = 1.5 * block_count * max(np.diff(levels).var(ddof=1) - 2 * noise_variance, 0)
    spread_estimate = 6 * (levels.var(ddof=1) - noise_variance)
    drift = Drift(
        end_time=float(unique_times[-1]),
        duration=float(np.ptp(unique_times)),
        last_level=float(levels[-1]),
        variance=float(min(step_estimate, spread_estimate)),
        slope=float(np.diff(levels).mean() * block_count),
    )
    residuals = errors - levels[block_index][time_index]
    rows_per_block = len(errors) / block_count
    return drift, residuals * np.sqrt((rows_per_block + 1) / (rows_per_block - 1))
