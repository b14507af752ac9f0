"""The target column of a panel, with lag and window lookups. An origin is the row of a forecast's first target."""

from functools import cached_property

import numpy as np
import pandas as pd
from numpy.lib.stride_tricks import as_strided

from seedbed.data.common.panel import Panel


class TargetSeries:
    """The column `target_column` of `panel`, to be forecast `horizon` steps ahead.

    A lookup never leaves its series: it is clamped to the first or last row. Every array has one entry per row.
    """

    def __init__(self, panel: Panel, target_column: str, horizon: int) -> None:
        self.panel, self.horizon = panel, horizon
        self.values = panel.values[target_column].to_numpy(float)  # NaN where unknown
        self.filled = panel.forward_fill(target_column).to_numpy(float)  # as an input to a model
        self.first_row = panel.get_first_rows().astype(np.int32)[panel.series]
        self.last_row = (np.cumsum(np.bincount(panel.series), dtype=np.int32) - 1)[panel.series]
        date_index, self.distinct_dates = pd.factorize(panel.times)
        self.date_index = date_index.astype(np.int32)

    @cached_property
    def change_counts(self) -> np.ndarray:
        """How many values of the series, up to each row, differ from its first."""
        return self.compute_cumulative_sum(self.filled != self.filled[self.first_row])

    def get_numeric_times(self, rows: np.ndarray) -> np.ndarray:
        """Return the times of `rows` as floats, which unlike `panel.steps` are comparable across files."""
        times = self.panel.times[rows]
        if isinstance(times, pd.DatetimeIndex):
            return times.as_unit("us").asi8.astype(float)
        return times.to_numpy(float)

    def get_target_rows(self, origins: np.ndarray) -> np.ndarray:
        """Return the rows (n, horizon) of the targets of `origins`."""
        return np.minimum(origins[:, None] + np.arange(self.horizon), self.last_row[origins, None])

    def get_lagged_rows(self, origins: np.ndarray, lags: np.ndarray) -> np.ndarray:
        """Return the rows (n, len(lags)) that lie `lags` periods before each of `origins`."""
        return np.maximum(origins[:, None] - lags, self.first_row[origins, None])

    def get_seasonal_lags(self, period: int) -> np.ndarray:
        """Return for each horizon step the lag, from the origin, of the latest value with its phase in `period`."""
        return period - np.arange(self.horizon) % period

    def get_windows(self, values: np.ndarray, origins: np.ndarray, length: int) -> np.ndarray:
        """Return a copy (n, length, ...) of the `length` entries of `values` before each of `origins`."""
        needs_padding = origins - length < self.first_row[origins]
        if needs_padding.all():
            return values[self.get_lagged_rows(origins, np.arange(length, 0, -1))]
        # Copying whole windows out of a strided view is faster than indexing each entry.
        shape = (len(values) - length + 1, length, *values.shape[1:])
        view = as_strided(values, shape, (values.strides[0], *values.strides), writeable=False)
        windows = view[np.maximum(origins - length, 0)]
        if needs_padding.any():
            windows[needs_padding] = values[self.get_lagged_rows(origins[needs_padding], np.arange(length, 0, -1))]
        return windows

    def compute_cumulative_sum(self, values: np.ndarray) -> np.ndarray:
        """Return the cumulative sum of `values` within each series, so that no series costs another precision."""
        return pd.Series(values, dtype=float).groupby(self.panel.series).cumsum().to_numpy()

    def compute_trailing_mean(self, values: np.ndarray, length: int) -> np.ndarray:
        """Return for each row the mean of up to `length` preceding `values`. A series' first row keeps its value."""
        rows = np.arange(len(values))
        starts = np.maximum(rows - length, self.first_row)
        sums = np.roll(self.compute_cumulative_sum(values), 1)
        sums[rows == self.first_row] = 0
        return np.where(rows > starts, (sums - sums[starts]) / np.maximum(rows - starts, 1), values)
