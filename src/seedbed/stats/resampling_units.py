"""The resampling units of a test split: the sets of rows that are treated as independent samples."""

from collections.abc import Iterator
from functools import cached_property

import numpy as np

from seedbed.metrics.ground_truth import MAX_CHUNK_ELEMENTS, GroundTruth

MIN_BLOCK_COUNT = 4
MIN_RELIABLE_BLOCK_COUNT = 6  # fewer blocks give no reliable autocorrelation estimate
MIN_SERIES_COUNT = 8
REPLICATE_COUNT_RANGE = (40, 200)  # bootstrap replicates for the largest and for small test splits
BOOTSTRAP_VALUE_BUDGET = 2 * 10**7  # total over all replicates, within that range


def count_blocks(date_count: int, horizon: int = 1) -> int:
    """Return the number of nearly independent blocks in `date_count` autocorrelated dates, given the `horizon`."""
    return min(max(min(int(date_count**0.5), date_count // (2 * horizon)), MIN_BLOCK_COUNT), date_count)


def encode_as_indices(values: np.ndarray) -> np.ndarray:
    """Return the index of each of `values` among the sorted distinct values."""
    chunks = np.array_split(values, len(values) // MAX_CHUNK_ELEMENTS + 1)
    distinct = np.unique(np.concatenate([np.unique(chunk) for chunk in chunks]))
    return np.concatenate([np.searchsorted(distinct, chunk).astype(np.int32) for chunk in chunks])


class ResamplingUnits:
    """Groups of rows. In a forecast they are blocks of dates, and also the series if there are few blocks."""

    def __init__(self, truth: GroundTruth, horizon: int | None = None) -> None:
        """Derive the units from `truth`. A `horizon` marks the groups as dates if `truth` has no `step`."""
        self.group = encode_as_indices(truth.group)
        self.group_count = int(self.group.max()) + 1
        self.block_count = 0  # 0 if the groups are independent
        self.series_count = 0  # 0 unless the series are the resampling units
        if truth.step is not None:
            horizon = int(truth.step.max())
        if not horizon:
            return
        self.series = np.zeros_like(self.group) if truth.series is None else encode_as_indices(truth.series)
        series_count = int(self.series.max()) + 1
        if series_count > 1 and np.array_equal(self.series, self.group):
            return  # the groups are whole series
        self.block_count = count_blocks(self.group_count, horizon)
        self.dates_per_block = self.group_count / self.block_count
        self.block_starts = np.arange(self.block_count) * self.group_count // self.block_count
        # Series with different end dates span many dates in total, but each has a short test period.
        dates_per_series = min(self.group_count, max(len(self.group) // series_count, 1))
        if series_count >= MIN_SERIES_COUNT and count_blocks(dates_per_series, horizon) < MIN_RELIABLE_BLOCK_COUNT:
            self.series_count = series_count
            self.row_counts = self.sum_by_unit(np.ones(len(self.group)))

    @property
    def count(self) -> int:
        """The number of independent units."""
        return self.series_count or self.block_count or self.group_count

    @cached_property
    def block_index(self) -> np.ndarray:
        """The block of each row, of shape (rows,)."""
        return np.searchsorted(self.block_starts, self.group, side="right") - 1

    def sum_by_unit(self, row_values: np.ndarray) -> np.ndarray:
        """Sum `row_values` (rows,) to shape (groups,), or to (blocks, series) if the series are the units."""
        if not self.series_count:
            return np.bincount(self.group, row_values)
        cell = self.block_index * self.series_count + self.series
        return np.bincount(cell, row_values, self.block_count * self.series_count).reshape(
            self.block_count, self.series_count
        )

    def iterate_resamples(self, value_count: int) -> Iterator[np.ndarray]:
        """Yield the row indices of each bootstrap replicate; a larger `value_count` gives fewer replicates.

        The replicates are deterministic, so they are paired across the runs on one test split.
        """
        generator = np.random.default_rng(0)

        def draw_counts(unit_ids: np.ndarray) -> np.ndarray:
            count = int(unit_ids.max()) + 1
            return np.bincount(generator.integers(count, size=count), minlength=count)[unit_ids]

        for _ in range(np.clip(BOOTSTRAP_VALUE_BUDGET // value_count, *REPLICATE_COUNT_RANGE)):
            copies = draw_counts(self.block_index if self.block_count else self.group)
            if self.series_count:
                copies *= draw_counts(self.series)
            yield np.repeat(np.arange(len(copies)), copies)
