"""The recent forecast error of each series, which scales its prediction intervals.

The scale is the trailing mean absolute error of the best naive forecast at each horizon step. It depends only on the
series' own history, so it also suits a series that is new, has grown, or is far smaller than the others.
"""

from collections.abc import Iterator

import numpy as np

MEASURED_STEP_COUNT = 5  # horizon steps at which errors are measured; those between are interpolated
UNMEASURED_ERROR = 0.5  # as a fraction of the series level, for a series too short to have errors
CONSTANT_SERIES_ERROR = 0.01  # as a fraction of the series level, for a series whose naive error is 0
MIN_CONSTANT_LENGTH = 10  # a shorter history does not show that a series is constant


class SeriesHistory:
    """Lags and trailing means within each series. `series` (rows,) is sorted, and its rows are consecutive dates."""

    def __init__(self, series: np.ndarray) -> None:
        self.rows = np.arange(len(series))
        self.first_row = np.searchsorted(series, series)

    def get_lagged_values(self, values: np.ndarray, lag: int) -> np.ndarray:
        """Return `values` shifted by `lag` rows, with NaN before the start of each series."""
        earlier = self.rows - lag
        return np.where(earlier >= self.first_row, values[np.maximum(earlier, 0)], np.nan)

    def compute_trailing_mean(
        self, values: np.ndarray, rows: np.ndarray, windows: list[tuple[int, float]], discount: float = 0.0
    ) -> np.ndarray:
        """Return the weighted mean of the non-NaN `values` before each of `rows`, or NaN if there are none.

        Each of `windows` is a (length, weight) pair. `discount` is subtracted from the count, which inflates a mean of
        few values.
        """
        valid_mask = ~np.isnan(values)
        totals = np.concatenate([[0], np.cumsum(np.where(valid_mask, values, 0))])
        counts = np.concatenate([[0], np.cumsum(valid_mask)])
        total, count = np.zeros(len(rows)), np.zeros(len(rows))
        for length, weight in windows:
            start = np.maximum(rows - length, self.first_row[rows])
            total += weight * (totals[rows] - totals[start])
            count += weight * (counts[rows] - counts[start])
        return total / np.where(count > discount, count - discount, np.nan)


class Volatility:
    """The naive forecast error before each forecast origin.

    Args:
        target: Values of shape (rows,), with NaN where they are missing.
        series: The sorted series index of each row.
        origins: The row of the first target of each forecast.
        horizon: The number of forecast steps.
        season: The seasonal period, or 1.
    """

    def __init__(self, target: np.ndarray, series: np.ndarray, origins: np.ndarray, horizon: int, season: int) -> None:
        history = SeriesHistory(series)
        # Cumulative sums span all series, so normalize each to keep a large one from destroying the next's precision.
        magnitude = np.bincount(series, np.nan_to_num(np.abs(target)))[series]
        magnitude[magnitude == 0] = 1
        target = target / magnitude
        # Leading zeros, as before a product launch, do not inform later errors.
        nonzero_counts = np.cumsum(np.nan_to_num(target) != 0)
        initial_counts = np.concatenate([[0], nonzero_counts])[history.first_row]
        target[nonzero_counts == initial_counts] = np.nan

        # Recent dates have the highest weight, and the full history stabilizes the estimate.
        windows = [(max(24, season), 1.0), (max(100, 3 * season, 3 * horizon), 0.3), (len(target), 0.02)]
        level = history.compute_trailing_mean(np.abs(target), origins, windows)
        recent_mean = history.compute_trailing_mean(target, history.rows, [(max(8, season), 1.0)])
        steps = np.unique(np.geomspace(1, horizon, MEASURED_STEP_COUNT).round().astype(int))
        errors = np.full((len(origins), len(steps)), np.nan)
        for column, step in enumerate(steps):
            for forecast in iterate_naive_forecasts(history, target, recent_mean, step, season):
                # The discount keeps a few small errors from narrowing the interval by chance.
                error = history.compute_trailing_mean(np.abs(target - forecast), origins, windows, discount=2.0)
                errors[:, column] = np.fmin(errors[:, column], error)
        errors[:, 0] = np.where(np.isnan(errors[:, 0]), UNMEASURED_ERROR * level, errors[:, 0])

        errors = np.fmax.accumulate(errors, axis=1)  # non-decreasing in the horizon step
        self.steps, self.errors = steps, np.nan_to_num(errors * magnitude[origins, None])
        # Errors are proportional to the series level only for non-negative series.
        has_been_negative = history.compute_trailing_mean((target < 0).astype(float), origins, windows) > 0
        self.level = np.nan_to_num(np.where(has_been_negative, 0, level * magnitude[origins]))
        # The fallback applies where the scale is 0. An all-zero history has no level, and a short one sets no limit.
        is_long_enough = origins - history.first_row[origins] >= MIN_CONSTANT_LENGTH
        constant_scale = CONSTANT_SERIES_ERROR * level * magnitude[origins]
        self.fallback_scale = np.where(np.isnan(constant_scale), np.where(is_long_enough, 0, np.inf), constant_scale)

    def compute_scale(self, origin_index: np.ndarray, step: np.ndarray) -> np.ndarray:
        """Return the error in target units for each `origin_index` and `step` (from 1); 0 for a constant series."""
        position = np.interp(step, self.steps, np.arange(len(self.steps)))
        below = self.errors[origin_index, np.floor(position).astype(int)]
        above = self.errors[origin_index, np.ceil(position).astype(int)]
        return below + (position % 1) * (above - below)


def iterate_naive_forecasts(
    history: SeriesHistory, target: np.ndarray, recent_mean: np.ndarray, step: int, season: int
) -> Iterator[np.ndarray]:
    """Yield each naive forecast of `target` from `step` dates earlier: last value, `recent_mean`, and by `season`."""
    yield history.get_lagged_values(target, step)
    yield history.get_lagged_values(recent_mean, step - 1)
    if season > 1:
        lag = season * int(np.ceil(step / season))
        season_ago = history.get_lagged_values(target, lag)
        yield season_ago
        yield season_ago + history.get_lagged_values(target - season_ago, step)
