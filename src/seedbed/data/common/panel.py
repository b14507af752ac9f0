"""Panel data, a table sorted by series and time, which forecasting and run-to-failure data share."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np
import pandas as pd

from seedbed.data.base import Data
from seedbed.data.readers.timeline import Timeline, format_time
from seedbed.utils.validation import StrictBool


def to_string_list(columns: str | Sequence[str] | None) -> list[str]:
    """Return `columns`, a config value that is one name, a list or None, as a list of strings."""
    if columns is None:
        return []
    if isinstance(columns, list | tuple):
        return [str(column) for column in columns]
    return [str(columns)]


@dataclass
class Panel:
    """The rows of a table, sorted by series and then by time."""

    ids: pd.DataFrame  # one row per series
    series: np.ndarray  # each row's index in `ids`
    times: pd.Index
    steps: np.ndarray  # consecutive periods differ by one
    values: pd.DataFrame  # floats and categoricals, with NaN for a missing value

    def select_rows(self, rows: np.ndarray) -> "Panel":
        """Return the panel of `rows`, an index array or a mask."""
        values = self.values.iloc[rows].reset_index(drop=True)
        return Panel(self.ids, self.series[rows], self.times[rows], self.steps[rows], values)

    def get_series_names(self) -> list[str]:
        """Return each series' name, joined from its ID columns."""
        return [" / ".join(row) for row in self.ids.to_numpy(str)]

    def format_series_names(self, series: np.ndarray) -> str:
        """Return the first three names of `series`, an index array or a mask, for a message."""
        return ", ".join(np.array(self.get_series_names())[series][:3])

    def describe_row(self, row: int) -> str:
        """Return the time and series of `row`, for a message."""
        series_name = " / ".join(self.ids.iloc[self.series[row]])
        return f"{format_time(self.times[row])} of {series_name}" if series_name else format_time(self.times[row])

    def get_last_row_mask(self) -> np.ndarray:
        """Return whether each row is the last of its series."""
        return np.diff(self.series, append=-1) != 0

    def get_first_rows(self) -> np.ndarray:
        """Return the index of each series' first row."""
        return np.searchsorted(self.series, np.arange(len(self.ids)))

    def compute_run_lengths(self) -> np.ndarray:
        """Return how many rows precede each row without a gap or a change of series."""
        is_start = np.ones(len(self.steps), bool)
        is_start[1:] = (np.diff(self.steps) != 1) | (np.diff(self.series) != 0)
        rows = np.arange(len(self.steps))
        return rows - np.maximum.accumulate(np.where(is_start, rows, 0))

    def forward_fill(self, column: str) -> pd.Series:
        """Return `column` with each missing value replaced by the previous value of its series."""
        values = self.values[column]
        return values.groupby(self.series).ffill() if values.hasnans else values


@dataclass(eq=False, kw_only=True)
class PanelData(Data):
    """The config keys that the DataModules of a table with a time column share.

    Args:
        time: The time column, or several such as a date and a time of day.
        missing: Further markers of missing values, such as [-200].
        frequency: The sampling frequency. None infers it.
        dayfirst: Whether dates put the day before the month. None infers it.
        decimal: The decimal mark. None infers it.
        encoding: The file's text encoding. None infers it.
    """

    time: str | list[str] = "time"
    missing: list | None = None
    frequency: str | None = None
    dayfirst: StrictBool | None = None
    decimal: Literal[".", ","] | None = None
    encoding: str | None = None

    @property
    def timeline(self) -> Timeline:
        """The fitted mapping between times and steps."""
        return Timeline(**self.fitted["timeline"])
