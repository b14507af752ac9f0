"""Tests for a time column, and for autocorrelation of a table's residuals along it."""

import re

import numpy as np
import pandas as pd

from seedbed.data.common.column_statistics import (
    build_terms,
    compute_z_scores,
    factorize_column,
    factorize_rows,
    fit_additive_effects,
    subtract_level_means,
)
from seedbed.data.common.entity_columns import is_label_like, split_words

TIME_WORDS = set(
    """
    time timestamp ts t datetime date day week month quarter year period step epoch tick datum zeit fecha jahr
    """.split()  # noqa: SIM905
)
# Dates that describe an entity, and whose smooth effect on the target is not drift.
ATTRIBUTE_DATE_PATTERN = re.compile(
    r"(?i)birth|born|dob|join|since|hire|built|found|sign|regist|releas|manufact|geburt"
)
MIN_TIME_COUNT = 10
MIN_SERIAL_CORRELATION = 0.1
MIN_Z_SCORE = 4.0
MAX_SERIES_KEYS = 10


def is_numeric_time(name: str, values: np.ndarray) -> bool:
    """Return whether the numeric column `name` is named like a time, with `values` that are sorted or timestamps."""
    words, present = split_words(name), values[~np.isnan(values)]
    if not TIME_WORDS.intersection(words) and words[-1:] != ["at"]:
        return False
    distinct_count = len(pd.unique(present))
    if distinct_count < 2 * MIN_TIME_COUNT:
        return False
    steps = np.diff(present)
    is_in_order = min((steps < 0).sum(), (steps > 0).sum()) <= 0.1 * np.count_nonzero(steps)
    is_timestamp = present.min() > 1e7 and present.max() < 2 * present.min()  # Unix time, or 20240131
    is_counter = distinct_count > 60 and is_label_like(present) and np.ptp(present) == distinct_count - 1
    return bool(is_in_order or is_timestamp or (is_counter and np.ptp(np.unique_counts(present).counts) <= 1))


def compute_residuals(features: list[np.ndarray], times: np.ndarray, scores: np.ndarray) -> np.ndarray:
    """Return the residuals of an additive model of `scores` on those `features` that are not monotonic in `times`."""
    order = np.argsort(times, kind="stable")

    def is_monotonic(values: np.ndarray) -> bool:
        steps = np.diff(factorize_column(values[order]))
        return bool((steps >= 0).all() or (steps <= 0).all())

    return fit_additive_effects(build_terms([values for values in features if not is_monotonic(values)]), scores)[0]


def remove_trend(times: np.ndarray, residuals: np.ndarray) -> np.ndarray:
    """Return `residuals` without a smooth effect of `times`, as a date of birth has through age."""
    basis = np.vander(compute_z_scores(times, clip=False), 6)
    return residuals - basis @ np.linalg.lstsq(basis, residuals)[0]


def compute_serial_correlation(
    times: np.ndarray, residuals: np.ndarray, series: np.ndarray | None = None, groups: np.ndarray | None = None
) -> float:
    """Return the correlation of `residuals` between neighbors in `times`, or 0 where it is not significant.

    With `series`, only rows with the same code are neighbors, and with `groups` only rows with different codes.
    """
    series = np.zeros(len(times), int) if series is None else series
    # The random key keeps the file's order from breaking ties.
    order = np.lexsort((np.random.default_rng(0).random(len(times)), times, series))
    errors, series = subtract_level_means(series, residuals)[order], series[order]
    errors = compute_z_scores(errors) * (errors.std(axis=0) > 1e-6)
    groups = order if groups is None else groups[order]
    correlations = [0.0]
    for lag_count in (1, 10):
        lagged_sums = np.zeros_like(errors)
        for lag in range(1, min(lag_count + 1, len(errors))):
            are_neighbors = (series[lag:] == series[:-lag]) & (groups[lag:] != groups[:-lag])
            lagged_sums[lag:] += errors[:-lag] * are_neighbors[:, None]
        correlation = (errors * lagged_sums).sum(axis=0) / np.sqrt(
            len(errors) * np.square(lagged_sums).sum(axis=0) + 1e-12
        )
        if correlation.max() >= max(MIN_SERIAL_CORRELATION, MIN_Z_SCORE / np.sqrt(len(errors))):
            correlations.append(float(correlation.max()))
    return max(correlations)


def list_series_keys(features: list[np.ndarray]) -> list[np.ndarray]:
    """Return the codes of those `features`, and of their combinations, that could identify the series of a panel."""
    labels = sorted(filter(is_label_like, features), key=lambda values: values.dtype != object)
    keys = [codes for codes in map(factorize_column, labels) if 0 < codes.max() < len(codes) / 4][:MAX_SERIES_KEYS]
    combinations = [factorize_rows(np.column_stack(keys[:count])) for count in (2, 3) if count <= len(keys)]
    return keys + combinations
