"""Assigning the rows of a panel to splits in time order."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from seedbed.data.common.panel import Panel
from seedbed.data.readers.timeline import Timeline
from seedbed.data.splits import find_common_end, resolve_split_size, split_dates, split_series
from seedbed.data.timeseries import defaults
from seedbed.data.timeseries.schema import TRAIN_FLAG_COLUMN
from seedbed.errors import UserError


@dataclass(kw_only=True)
class SplitSizes:
    """The sizes and the fold that `split_dates` and `split_series` read, with the defaults resolved."""

    val_size: float
    test_size: float
    fold: int | None
    folds: int


@dataclass(kw_only=True)
class ForecastSplitter:
    """Splits a panel by date or by series. The fields are the attributes of `TimeSeries` with the same names."""

    split: str
    val_size: float | None
    test_size: float | None
    default_split_size: int | None
    val_from: str | int | None
    test_from: str | int | None
    train_flag: str | None
    fold: int | None
    folds: int
    horizon: int
    timeline: Timeline

    def split_rows(self, panel: Panel) -> tuple[dict[str, np.ndarray], SplitSizes]:
        """Return each split's mask over the rows of `panel`, and the sizes that were used."""
        if self.split == "series":
            for key in ("val_from", "test_from", "train_flag"):
                if getattr(self, key) is not None:
                    raise UserError(f"data.split=series counts back from each series' end. Remove data.{key}.")
            sizes = self.resolve_sizes(int(np.median(np.bincount(panel.series))), len(panel.ids))
            return split_series(sizes, panel.series), sizes

        is_test = self.get_explicit_test_mask(panel)
        end_step = panel.steps.max()
        if is_test is None:
            end_step = find_common_end(panel.steps, panel.series, self.test_size or defaults.SPLIT_FRACTION)
        steps = np.sort(pd.unique(panel.steps[panel.steps <= end_step]))
        sizes = self.resolve_sizes(len(steps), len(panel.ids))
        if is_test is None:
            is_test = panel.steps >= steps[-min(resolve_split_size(sizes.test_size, len(steps)), len(steps))]
        is_val = None if self.val_from is None else np.asarray(panel.times >= self.timeline.parse_cutoff(self.val_from))
        if is_val is not None and not np.any(is_val & ~is_test):
            raise UserError(f"data.val_from={self.val_from} leaves no validation dates. Set it before the test split.")
        return split_dates(sizes, panel.steps, is_test, is_val, len(steps)), sizes

    def get_explicit_test_mask(self, panel: Panel) -> np.ndarray | None:
        """Return the test rows of `panel` according to `train_flag` or `test_from`, or None if neither is set."""
        if self.train_flag:
            is_test = panel.values[TRAIN_FLAG_COLUMN].to_numpy() == 0
            if np.any(is_test[:-1] & ~is_test[1:] & (np.diff(panel.series) == 0)):
                raise UserError(
                    f"The column {self.train_flag} marks training rows after test rows, which would leak the future. "
                    "Mark only each series' earlier rows as true, or remove data.train_flag."
                )
            return is_test
        if self.test_from is not None:
            return np.asarray(panel.times >= self.timeline.parse_cutoff(self.test_from))
        return None

    def resolve_sizes(self, date_count: int, series_count: int) -> SplitSizes:
        """Replace each size that is None by the default for `date_count` dates of `series_count` series."""
        default = self.default_split_size or defaults.choose_split_size(date_count, series_count, self.horizon)
        val_size, test_size = (default if size is None else size for size in (self.val_size, self.test_size))
        return SplitSizes(val_size=val_size, test_size=test_size, fold=self.fold, folds=self.folds)
