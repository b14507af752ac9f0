"""Defaults for the config keys that are null, from the frequency, the horizon and the amount of data."""

from itertools import islice

import numpy as np
import pandas as pd

SPLIT_FRACTION = 0.15
MAX_SCORED_TARGETS = 150_000  # per split; more would slow every epoch for little extra precision
MIN_SCORED_DATES = 7  # under that limit, so that each weekday is scored
MIN_WINDOW_SCALING_EXAMPLES = 3000  # from which a network can learn seasonality without the profile
MAX_DETECTED_SEASON = 400


def choose_split_size(date_count: int, series_count: int, horizon: int) -> int:
    """Return how many of `date_count` dates val and test each get: at least `horizon`, if half remain for train."""
    limit = max(horizon, MIN_SCORED_DATES) + MAX_SCORED_TARGETS // (series_count * horizon)
    return max(min(round(SPLIT_FRACTION * date_count), limit), min(horizon, date_count // 4), 1)


def detect_seasons(values: np.ndarray, series_indices: np.ndarray) -> list[int]:
    """Return the period, if any, at which `values` are autocorrelated within their `series_indices`."""
    from scipy.signal import find_peaks  # slow to import, and rarely needed

    groups = islice(pd.Series(values).groupby(series_indices), 200)
    tails = [series.iloc[-5 * MAX_DETECTED_SEASON :] for _, series in groups]
    # First differences reveal a sharp pattern, and differences at longer lags a slow wave in noise.
    for lag in (1, 4, 12, 30):
        autocorrelations = []
        for series in tails:
            changes = series.diff(lag).to_numpy()[lag:]
            if np.isfinite(changes).sum() >= 12 * lag:
                changes = np.nan_to_num(changes - np.nanmean(changes))
                products = np.correlate(changes, changes, "full")[len(changes) - 1 :][: len(changes) // 2]
                autocorrelations.append(pd.Series(products[:MAX_DETECTED_SEASON] / (products[0] or 1)))
        if not autocorrelations:
            break
        table = pd.concat(autocorrelations, axis=1)
        autocorrelation = table.mean(axis=1).where(table.count(axis=1) >= len(autocorrelations) / 2, 0).to_numpy()
        noise_bound = 3.2 * np.sqrt(lag / (2 * table.count().sum()))  # white noise rarely exceeds it
        peaks, _ = find_peaks(autocorrelation, height=np.clip(1.3 * noise_bound, 0.1, 0.65), prominence=noise_bound)
        if len(peaks):
            return [find_fundamental_period(autocorrelation, peaks)]
    return []


def find_fundamental_period(autocorrelation: np.ndarray, peaks: np.ndarray) -> int:
    """Return the period near the first high one of `peaks` whose multiples have the highest `autocorrelation`."""
    first_peak = int(peaks[autocorrelation[peaks] > 0.8 * autocorrelation[peaks].max()][0])
    radius = first_peak // 10
    periods = np.arange(first_peak - radius, min(first_peak + radius + 1, len(autocorrelation)))
    multiples = np.arange(1, min(4, (len(autocorrelation) - 1) // periods[-1]) + 1)
    return int(periods[autocorrelation[np.outer(periods, multiples)].sum(1).argmax()])


def select_seasons(seasons: list[int], date_count: int) -> list[int]:
    """Return the first of `seasons`, and each longer one that fits 1.25 times into `date_count` dates."""
    return seasons[:1] + [season for season in seasons[1:] if 1.25 * season <= date_count]


def choose_level_window(season: int) -> int:
    """Return how many values define the recent level: a multiple of `season`, so that the pattern cancels."""
    if season == 1 or season in (52, 364, 365):  # a mean over a year of weeks or days lags too far
        return 8
    return season if season >= 7 else season * -(-8 // season)


def choose_window(level_window: int, horizon: int, date_count: int, has_profile: bool) -> int:
    """Return twice `level_window`, or `horizon`, limited by `date_count`. It is longer unless `has_profile`."""
    length = max(2 * level_window, horizon, 12)
    if has_profile:
        return min(length, 96, max(date_count // 3, 4))
    return min(4 * length, 200, max(2 * date_count // 3, 4))


def choose_batch_size(example_count: int) -> int:
    """Return a power of two that divides `example_count` examples into about eight batches or more."""
    max_size = 256 if example_count > 100_000 else 128
    return int(np.clip(2 ** int(np.log2(max(example_count / 8, 1))), 16, max_size))


def choose_epoch_size(example_count: int, batch_size: int) -> int:
    """Return at least four times `batch_size`, and only a sample if `example_count` is large, as windows overlap."""
    return max(4 * batch_size, min(example_count, round(64 * np.sqrt(example_count))))
