"""Batching series as the columns of a matrix, so that one loop over time serves all, and their seasonal statistics."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

MAX_BATCH_COLUMNS = 256  # enough to amortize the loop, and small enough for a CPU cache
REFIT_GROWTH_FACTOR = 1.5  # a model is refitted once its series has grown by this factor


@dataclass
class HistoryBatch:
    """Series as columns. A model is fitted on `past`, and then updated with one row of `updates` at a time."""

    past: np.ndarray  # (time, columns), left-padded with NaN
    updates: np.ndarray  # (time, columns): the values from each column's first origin to its last
    origin_indices: np.ndarray  # per origin of this batch: its index among all requested origins
    columns: np.ndarray  # per origin
    offsets: np.ndarray  # per origin, ascending: the number of rows of `updates` that precede it

    def iterate_offsets(self) -> Iterator[tuple[int, slice]]:
        """Yield every offset, with the slice of the origins that have it."""
        edges = np.searchsorted(self.offsets, np.arange(len(self.updates) + 2))
        for offset in range(len(self.updates) + 1):
            yield offset, slice(edges[offset], edges[offset + 1])


def iterate_history_batches(
    values: np.ndarray, first_rows: np.ndarray, origins: np.ndarray, max_length: int
) -> Iterator[HistoryBatch]:
    """Yield batches for the rows `origins` of `values`, in series that start at `first_rows`.

    `max_length` limits the length of `past`.
    """
    _, series = np.unique(first_rows, return_inverse=True)
    lengths = origins - first_rows
    min_lengths = np.full(series.max() + 1, lengths.max())
    np.minimum.at(min_lengths, series, lengths)
    stages = (np.log(lengths / min_lengths[series]) / np.log(REFIT_GROWTH_FACTOR)).astype(int)
    _, columns = np.unique(series * (stages.max() + 1) + stages, return_inverse=True)

    first_origins, last_origins, starts = np.full((3, columns.max() + 1), [[len(values)], [0], [0]])
    np.minimum.at(first_origins, columns, origins)
    np.maximum.at(last_origins, columns, origins)
    starts[columns] = first_rows
    starts = np.maximum(starts, first_origins - max_length)

    # Columns are batched by length, to minimize padding.
    order = np.argsort(last_origins - starts, kind="stable")
    batch_indices, batch_columns = np.divmod(np.argsort(order)[columns], MAX_BATCH_COLUMNS)
    offsets = origins - first_origins[columns]
    by_batch = np.split(np.lexsort((offsets, batch_indices)), np.cumsum(np.bincount(batch_indices))[:-1])
    for batch_index, indices in enumerate(by_batch):
        selected = order[batch_index * MAX_BATCH_COLUMNS : (batch_index + 1) * MAX_BATCH_COLUMNS]
        rows = first_origins[selected] + np.arange(-(first_origins - starts)[selected].max(), 0)[:, None]
        past = np.where(rows >= starts[selected], values.take(rows, mode="clip"), np.nan)
        rows = first_origins[selected] + np.arange((last_origins - first_origins)[selected].max())[:, None]
        updates = np.where(rows < last_origins[selected], values.take(rows, mode="clip"), np.nan)
        yield HistoryBatch(past, updates, indices, batch_columns[indices], offsets[indices])


def compute_nanmean(values: np.ndarray, default: float = 0.0) -> np.ndarray:
    """Return the mean of `values` over axis 0 without NaN, or `default` where all are NaN."""
    counts = np.isfinite(values).sum(0)
    return np.where(counts > 0, np.nansum(values, 0) / np.maximum(counts, 1), default)


def compute_slopes(values: np.ndarray) -> np.ndarray:
    """Return the least-squares slope over time of each column of `values` (time, columns)."""
    times = np.where(np.isnan(values), np.nan, np.arange(len(values))[:, None])
    times = times - compute_nanmean(times)
    return np.nansum(times * values, 0) / np.maximum(np.nansum(times**2, 0), 1e-9)


def compute_moving_average(values: np.ndarray, season: int) -> np.ndarray:
    """Return the centered mean of `values` (time, columns) over one `season`; NaN where over 10% are unknown."""
    half_season = season // 2

    def sum_windows(terms: np.ndarray) -> np.ndarray:
        cumulative_sums = np.pad(terms, ((half_season + 1, half_season), (0, 0))).cumsum(0)
        trailing_sums = cumulative_sums[season:] - cumulative_sums[:-season]
        return (trailing_sums[: len(values)] + trailing_sums[-len(values) :]) / 2

    counts = sum_windows(np.isfinite(values).astype(float))
    means = sum_windows(np.nan_to_num(values)) / np.maximum(counts, 1)
    is_interior = np.pad(np.isfinite(values).cumsum(0) > 0, ((half_season, 0), (0, 0)))[: len(values)]
    is_interior[len(values) - half_season :] = False
    return np.where(is_interior & (counts >= 0.9 * season), means, np.nan)


def compute_seasonal_indices(values: np.ndarray, season: int, is_multiplicative: bool) -> np.ndarray:
    """Return the indices (season, columns) of the classical decomposition; row 0 is the phase of `values[0]`."""
    trend = compute_moving_average(values, season)
    detrended = values / np.where(trend > 0, trend, np.nan) if is_multiplicative else values - trend
    detrended = np.pad(detrended, ((0, -len(values) % season), (0, 0)), constant_values=np.nan)
    indices = compute_nanmean(detrended.reshape(-1, season, values.shape[1]), default=float(is_multiplicative))
    return indices / np.maximum(indices.mean(0), 1e-9) if is_multiplicative else indices - indices.mean(0)


def compute_autocorrelation(values: np.ndarray, max_lag: int) -> np.ndarray:
    """Return the autocorrelation (max_lag + 1, columns) of `values` (time, columns), from lag 0."""
    centered = np.nan_to_num(values - compute_nanmean(values))
    fft_size = len(values) + max_lag + 1
    products = np.fft.irfft(np.abs(np.fft.rfft(centered, fft_size, axis=0)) ** 2, fft_size, axis=0)[: max_lag + 1]
    return products / np.maximum(products[0], 1e-30)


def is_seasonal(values: np.ndarray, season: int) -> np.ndarray:
    """Return for each column whether `values` or their differences are autocorrelated at `season` (90% level)."""
    counts = np.isfinite(values).sum(0)
    changes = np.diff(values, axis=0, prepend=np.nan)
    is_significant = np.zeros(values.shape[1], bool)
    for sample in (values, changes):
        autocorrelation = compute_autocorrelation(sample, season)
        variance = (1 + 2 * np.sum(autocorrelation[1:-1] ** 2, 0)) / np.maximum(counts, 1)
        is_significant |= autocorrelation[-1] > 1.645 * np.sqrt(variance)

    # That test has no power on about three seasons, so also test the correlation of the complete pairs.
    changes = changes - compute_nanmean(changes)
    current, lagged = changes[season:], changes[:-season]
    is_paired = np.isfinite(current * lagged)
    norm = np.sqrt(np.nansum(is_paired * current**2, 0) * np.nansum(is_paired * lagged**2, 0))
    is_significant |= np.nansum(current * lagged, 0) * np.sqrt(is_paired.sum(0)) > 1.8 * norm
    return is_significant & (counts >= 2 * season)
