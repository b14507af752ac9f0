"""A loaded forecasting table, independent of any network: the input of baselines, metrics and batches."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np

from seedbed.data.timeseries.covariates import Covariates, describe_unseen_values
from seedbed.data.timeseries.origins import OriginIndex
from seedbed.data.timeseries.schema import ForecastSchema
from seedbed.data.timeseries.statistics import SeriesStatistics, compute_series_statistics
from seedbed.data.timeseries.transform import compute_recent_level
from seedbed.metrics import GroundTruth
from seedbed.stats.volatility import CONSTANT_SERIES_ERROR, MIN_CONSTANT_LENGTH

ZERO_SERIES_SCALE_FACTOR = 1e-4  # for a series of zeros, whose scale is imputed from other series


class ForecastDataset:
    """The targets, origins, statistics and encoded covariates of one panel.

    Args:
        schema: The roles of the columns.
        origins: The splits, over the target series.
        fitted: The DataModule's fitted state.
        statistics: Those of the series of a new input. By default, the ones in `fitted`.
        scaler_splits: The splits on which `fitted` was computed.
    """

    def __init__(
        self,
        schema: ForecastSchema,
        origins: OriginIndex,
        fitted: dict[str, Any],
        statistics: SeriesStatistics | None = None,
        scaler_splits: Sequence[str] = ("train",),
    ) -> None:
        self.schema, self.origins, self.fitted, self.season = schema, origins, fitted, fitted["season"]
        self.series, self.panel, self.horizon = origins.series, origins.series.panel, origins.series.horizon
        self.statistics = statistics or SeriesStatistics(fitted["series"]["statistics"], fitted["series"]["spread"])
        self.scaler_splits = scaler_splits
        self.covariates = Covariates(self.panel, schema, fitted, self.horizon)

    def describe_unseen_covariates(self, row_mask: np.ndarray) -> list[str]:
        """Return a message for each covariate that has a new category or is clipped in the rows `row_mask`."""
        messages = [
            describe_unseen_values(name, self.panel.values[name][row_mask], state)
            for name, state in self.fitted["columns"].items()
        ]
        return [message for message in messages if message]

    def has_unfitted_values(self, row_mask: np.ndarray) -> bool:
        """Return whether the rows `row_mask` hold a category, series, range or sign that `fitted` cannot represent."""
        panel, fitted = self.panel, self.fitted
        ids = panel.ids.iloc[np.unique(panel.series[row_mask])]
        target = panel.values[self.schema.target_column].where(row_mask)
        is_varying = ~np.isnan(compute_series_statistics(target, panel.series)[:, 1])
        return bool(
            self.describe_unseen_covariates(row_mask)
            or any(describe_unseen_values(name, ids[name], state) for name, state in fitted["ids"].items())
            or np.any(is_varying & (self.statistics.observed_std == 0))
            or (fitted["never_negative"] and np.any(self.series.values[row_mask] < 0))
        )

    def has_constant_history(self, origins: np.ndarray) -> np.ndarray:
        """Return whether the series of each of `origins` was constant in training, and up to that origin."""
        observed_std = self.statistics.observed_std
        if not self.fitted["scales_constant_series"] or self.fitted["intermittent"] or observed_std.all():
            return np.zeros(len(origins), bool)
        is_long_enough = origins - self.series.first_row[origins] >= MIN_CONSTANT_LENGTH
        is_unchanged = self.series.change_counts[origins - 1] == 0
        return is_long_enough & is_unchanged & (observed_std[self.panel.series[origins]] == 0)

    def get_scale_factors(self, origins: np.ndarray) -> np.ndarray:
        """Return a factor (n,) for the target scale of each of `origins`: 1, unless its history is all zero."""
        is_all_zero = self.has_constant_history(origins) & (self.series.filled[origins - 1] == 0)
        return np.where(is_all_zero, ZERO_SERIES_SCALE_FACTOR, 1.0)

    def get_interval_scale(self, origins: np.ndarray) -> np.ndarray:
        """Return the mean absolute change (n,) of the series of `origins`, or a fraction of a constant one's value."""
        constant_scale = CONSTANT_SERIES_ERROR * np.abs(self.series.filled[origins - 1])
        mean_changes = self.statistics.table[self.panel.series[origins], 2]
        return np.where(self.has_constant_history(origins), constant_scale, mean_changes)

    def compute_seasonal_features(self, origins: np.ndarray, period: int, level_window: int) -> list[np.ndarray]:
        """Return three arrays (n, horizon): the values one `period` before the targets of `origins`, shifted by -1..1.

        They are relative to the mean of the `level_window` values that preceded them.
        """
        series = self.series
        history = series.filled[series.get_lagged_rows(origins, period + np.arange(level_window, 0, -1))]
        center, scale = compute_recent_level(history, level_window, self.fitted["smallest"])
        shifted_lags = [np.maximum(series.get_seasonal_lags(period) + shift, 1) for shift in (-1, 0, 1)]
        lagged_values = [series.filled[series.get_lagged_rows(origins, lags)] for lags in shifted_lags]
        return [((values - center) / scale).clip(-3, 3) for values in lagged_values]

    def get_ground_truth(self, origins: np.ndarray) -> GroundTruth:
        """Return a row for each known target of `origins`, grouped by time step."""
        targets = self.origins.get_targets(origins)
        is_known = ~np.isnan(targets)
        counts = is_known.sum(1)
        # 32-bit types, because a long horizon gives tens of millions of rows.
        horizon_steps = np.broadcast_to(np.arange(1, self.horizon + 1, dtype=np.int32), is_known.shape)[is_known]
        previous_steps = self.panel.steps[origins] - 1
        if np.abs(previous_steps).max(initial=0) + self.horizon < 2**31:
            previous_steps = previous_steps.astype(np.int32)
        return GroundTruth(
            targets[is_known],
            previous_steps.repeat(counts) + horizon_steps,
            series=self.panel.series[origins].astype(np.int32).repeat(counts),
            step=horizon_steps,
            naive_error=self.naive_errors[origins].repeat(counts),
        )

    @cached_property
    def naive_errors(self) -> np.ndarray:
        """The MASE denominator of each row: its series' mean absolute seasonal difference before the row's split."""
        errors, starts, ends = (
            np.full(len(self.series.values), np.nan),
            self.origins.segment_start,
            self.origins.segment_end,
        )
        # A series with too little history falls back to its differences up to the end of the split.
        for lag, end_rows in ((self.season, starts), (self.season, ends), (1, ends)):
            if np.isnan(errors).any():
                errors = np.where(np.isnan(errors), self.compute_mean_difference(lag, end_rows), errors)
        return errors.astype(np.float32)

    def compute_mean_difference(self, lag: int, end_rows: np.ndarray) -> np.ndarray:
        """Return for each row its series' mean absolute difference at `lag` before `end_rows`, or NaN."""
        series = self.series
        lagged_rows = np.arange(len(series.values)) - lag
        differences = np.abs(series.values - series.values.take(lagged_rows, mode="clip"))
        differences[lagged_rows < series.first_row] = np.nan
        last_rows = np.maximum(end_rows - 1, series.first_row)
        totals = series.compute_cumulative_sum(np.nan_to_num(differences))[last_rows]
        counts = series.compute_cumulative_sum(np.isfinite(differences))[last_rows]
        return totals / np.where(counts > 0, counts, np.nan)
