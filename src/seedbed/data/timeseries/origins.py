"""The forecast origins of each split, and their targets. No network hyperparameter changes the scored targets."""

import math
from collections.abc import Sequence

import numpy as np
import pandas as pd

from seedbed.data.timeseries.target_series import TargetSeries

SPLITS_IN_TIME_ORDER = ("train", "val", "heldout", "test")


class OriginIndex:
    """Selects origins of `series`, given each split's mask in `row_masks`.

    A segment is the rows that one series has in one split, or the whole series if `row_masks` is empty.
    A target is NaN where its cell is empty, and beyond the segment of its origin.
    """

    def __init__(self, series: TargetSeries, row_masks: dict[str, np.ndarray]) -> None:
        self.series, self.row_masks = series, row_masks
        self.segment_start, self.segment_end = series.first_row.copy(), series.last_row + 1  # per row
        self.split_ends: dict[str, np.ndarray] = {}  # per series: the row after the split's last
        self.train_origin_cache: dict[tuple, np.ndarray] = {}
        ends = series.panel.get_first_rows()
        for split in filter(row_masks.__contains__, SPLITS_IN_TIME_ORDER):
            rows = np.flatnonzero(row_masks[split])
            series_indices = series.panel.series[rows]
            starts, ends = np.full(len(ends), len(series.values)), ends.copy()
            np.minimum.at(starts, series_indices, rows)
            np.maximum.at(ends, series_indices, rows + 1)
            self.segment_start[rows], self.segment_end[rows] = starts[series_indices], ends[series_indices]
            self.split_ends[split] = ends

    @property
    def train_times(self) -> pd.Index:
        """The time of each training row."""
        return self.series.panel.times[self.row_masks["train"]]

    @property
    def median_train_length(self) -> int:
        """The median number of training rows among the series that have any."""
        lengths = np.bincount(self.series.panel.series[self.row_masks["train"]])
        return int(np.median(lengths[lengths > 0]))

    def get_row_mask(self, splits: Sequence[str]) -> np.ndarray:
        """Return which rows belong to any of `splits`."""
        return np.logical_or.reduce([self.row_masks[split] for split in splits])

    def select_examples(self, min_history: int, max_origins: int | None, season: int) -> dict[str, np.ndarray]:
        """Return each split's origins. `min_history` applies to train; `max_origins` and `season` to the others."""
        examples = {"train": self.get_train_origins(["train"], min_history)}
        for split in self.row_masks.keys() - {"train"}:
            examples[split] = self.subsample_origins(
                self.get_scored_origins(self.row_masks[split]), max_origins, season
            )
        return examples

    def get_scored_origins(self, row_mask: np.ndarray) -> np.ndarray:
        """Return the rows of `row_mask` whose horizon lies in their segment. A shorter segment has one origin."""
        origins = np.flatnonzero(row_mask)
        earliest = np.maximum(self.segment_start[origins], self.series.first_row[origins] + 1)
        latest = np.maximum(self.segment_end[origins] - self.series.horizon, earliest)
        origins = origins[(origins >= earliest) & (origins <= latest)]
        return self.drop_origins_without_target(origins, self.segment_end[origins])

    def subsample_origins(self, origins: np.ndarray, max_origins: int | None, season: int) -> np.ndarray:
        """Return about `max_origins` evenly spaced `origins`, with each series' last and every phase of `season`."""
        stride = math.ceil(len(origins) / (max_origins or math.inf))
        if stride <= 1:
            return origins
        while math.gcd(stride, season) > 1:
            stride += 1
        series_indices = self.series.panel.series[origins]
        distance_to_last = np.searchsorted(series_indices, series_indices, side="right") - 1 - np.arange(len(origins))
        return origins[distance_to_last % stride == 0]

    def get_train_origins(self, splits: Sequence[str], min_history: int) -> np.ndarray:
        """Return the origins in `splits` that follow `min_history` rows, or a quarter of a shorter series."""
        key = (*splits, min_history)
        if key not in self.train_origin_cache:
            origins = np.flatnonzero(self.get_row_mask(splits))
            starts, ends = self.series.first_row[origins], self.get_segment_ends(origins, splits)
            has_history = origins - starts >= np.clip((ends - starts) // 4, 1, min_history)
            origins = self.drop_origins_without_target(origins[has_history], ends[has_history])
            if not len(origins) and min_history > 1:  # the known values are all at the start
                origins = self.get_train_origins(splits, min_history=1)
            self.train_origin_cache[key] = origins
        return self.train_origin_cache[key]

    def drop_origins_without_target(self, origins: np.ndarray, ends: np.ndarray) -> np.ndarray:
        """Return the `origins` that have a known target before their row in `ends`."""
        known_counts = np.cumulative_sum(np.isfinite(self.series.values), include_initial=True)
        return origins[known_counts[np.minimum(origins + self.series.horizon, ends)] > known_counts[origins]]

    def get_segment_ends(self, origins: np.ndarray, splits: Sequence[str]) -> np.ndarray:
        """Return the row after the segment of each of `origins`, where the segments of `splits` are merged."""
        ends = self.segment_end[origins]
        if len(splits) > 1 and self.split_ends:
            last_split = max(splits, key=SPLITS_IN_TIME_ORDER.index)
            return np.maximum(ends, self.split_ends[last_split][self.series.panel.series[origins]])
        return ends

    def get_targets(self, origins: np.ndarray, train_splits: Sequence[str] = ()) -> np.ndarray:
        """Return the targets (n, horizon) of `origins`. They may cross the boundaries between `train_splits`."""
        rows = origins[:, None] + np.arange(self.series.horizon)
        targets = self.series.values.take(rows, mode="clip")
        if self.series.horizon > 1:
            targets[rows >= self.get_segment_ends(origins, train_splits)[:, None]] = np.nan
        return targets
