"""Statistics of how a table's target depends on its columns."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy.special import fdtrc

MAX_SCORE_COLUMNS = 16  # classes or outputs beyond these are not analyzed
MAX_BIN_COUNT = 32
BACKFITTING_SWEEPS = 5
MIN_EXPECTED_MISMATCHES = 10  # with fewer, equal targets in all pairs of rows may be chance


@dataclass
class Targets:
    """Two views of each row's target: a code that equal targets share, and standardized numbers."""

    codes: np.ndarray  # (rows,)
    scores: np.ndarray  # (rows, columns)
    are_classes: bool

    def select_rows(self, rows: np.ndarray) -> "Targets":
        """Return the targets of `rows`, an index array or a mask."""
        return Targets(self.codes[rows], self.scores[rows], self.are_classes)


def encode_targets(y: np.ndarray, robust: bool = True) -> Targets:
    """Encode `y`: class indices (rows,) or numbers (rows, outputs). With `robust`, outliers are clipped."""
    if y.ndim == 1:
        classes = np.argsort(-np.bincount(y), kind="stable")[:MAX_SCORE_COLUMNS]
        scores = (y[:, None] == (classes[:1] if len(classes) == 2 else classes)).astype(float)
        return Targets(y, compute_z_scores(scores, clip=False), are_classes=True)
    y = y.reshape(len(y), -1)[:, :MAX_SCORE_COLUMNS]
    return Targets(factorize_rows(y), compute_z_scores(y, clip=robust), are_classes=False)


def compute_z_scores(x: np.ndarray, clip: bool = True) -> np.ndarray:
    """Scale each column of `x` to mean 0 and variance 1, with 0 for NaN. `clip` first winsorizes 1% at each end."""
    x = np.array(x, float)
    for column in x.reshape(len(x), -1).T:
        present = ~np.isnan(column)
        values = column[present]
        if len(values):
            low, high = np.quantile(values, [0.01, 0.99]) if clip else (0, 0)
            values = values.clip(low, high) if low < high else values
            column[present] = (values - values.mean()) / values.std() if np.ptp(values) else 0
        column[~present] = 0
    return x


def factorize_rows(matrix: np.ndarray) -> np.ndarray:
    """Return a code from 0 for each row of `matrix`, shared by equal rows."""
    hashes = np.zeros(len(matrix), np.uint64)
    for column in matrix.T:
        hashes = hashes * np.uint64(1_000_003) + pd.util.hash_array(np.ascontiguousarray(column))
    return pd.factorize(hashes)[0]


def factorize_column(values: np.ndarray) -> np.ndarray:
    """Return a code from 0 for each of `values`, in sorted order for numbers. Missing values share one."""
    return pd.factorize(values, sort=values.dtype != object, use_na_sentinel=False)[0]


def get_first_rows(codes: np.ndarray) -> np.ndarray:
    """Return, for each row, the index of the first row with the same value of `codes`."""
    first = np.zeros(codes.max() + 1, int)
    first[codes[::-1]] = np.arange(len(codes))[::-1]
    return first[codes]


def get_representative_rows(codes: np.ndarray) -> np.ndarray:
    """Return the sorted indices of the first row with each value of `codes`."""
    return np.flatnonzero(get_first_rows(codes) == np.arange(len(codes)))


def compute_level_means(codes: np.ndarray, y: np.ndarray, prior_count: float = 0.0, size: int = 0) -> np.ndarray:
    """Return the mean of `y` (rows, columns) for each of at least `size` `codes`, shrunk by `prior_count` zeros."""
    counts = np.maximum(np.bincount(codes, minlength=size) + prior_count, 1e-12)
    return np.column_stack([np.bincount(codes, column, size) for column in y.T]) / counts[:, None]


def subtract_level_means(codes: np.ndarray, y: np.ndarray) -> np.ndarray:
    """Return `y` (rows, columns) minus its mean over the rows with equal `codes`."""
    return y - compute_level_means(codes, y)[codes]


def compute_intraclass_correlation(codes: np.ndarray, y: np.ndarray) -> tuple[float, float]:
    """Return the fraction of the variance of `y` that lies between levels of `codes`, and its one-way ANOVA p-value."""
    counts = np.bincount(codes)
    row_count, level_count = len(codes), np.count_nonzero(counts)
    y = y - y.mean(axis=0)
    total = np.square(y).sum()
    if not 1 < level_count < row_count or total < 1e-12:
        return 0.0, 1.0
    explained = counts @ np.square(compute_level_means(codes, y)).sum(axis=1)
    between, within = explained / (level_count - 1), max(total - explained, 1e-12) / (row_count - level_count)
    level_size = (row_count - counts @ counts / row_count) / (level_count - 1)
    correlation = (between - within) / (between + (level_size - 1) * within)
    return max(correlation, 0.0), float(fdtrc(level_count - 1, row_count - level_count, between / within))


def compute_target_agreement(codes: np.ndarray, target_codes: np.ndarray) -> float:
    """Return Cohen's kappa of `target_codes` among rows with equal `codes`: 1 if always equal, 0 at chance.

    Each level counts once, whatever its size. The result is NaN where the repeated rows are too few for an estimate.
    """
    first = get_first_rows(codes)
    repeats = np.flatnonzero(first != np.arange(len(codes)))
    expected = 1 - (np.bincount(target_codes) / len(codes))[target_codes[first[repeats]]]
    if expected.sum() < MIN_EXPECTED_MISMATCHES:
        return np.nan
    weights = 1 / (np.bincount(codes)[codes[repeats]] - 1)
    return 1 - weights @ (target_codes[repeats] != target_codes[first[repeats]]) / (weights @ expected)


def is_smooth_effect(codes: np.ndarray, y: np.ndarray) -> bool:
    """Return whether the means of `y` at consecutive values of `codes` are correlated, as for a quantity."""
    means = compute_level_means(codes, y)[np.bincount(codes) > 0]
    means = means - means.mean(axis=0)
    return bool(abs((means[1:] * means[:-1]).sum()) >= 0.5 * np.square(means).sum())


def estimate_prior_count(codes: np.ndarray, y: np.ndarray) -> float:
    """Return the empirical Bayes shrinkage of the means of `y` by `codes`: within over between variance."""
    correlation, _ = compute_intraclass_correlation(codes, y)
    return (1 - correlation) / max(correlation, 1e-6)


def fit_additive_effects(terms: list[np.ndarray], y: np.ndarray) -> tuple[np.ndarray, list[np.ndarray]]:
    """Backfit an additive model of `y` (rows, columns). Return its residuals and the coefficients of each term.

    An integer array in `terms` is a factor with a shrunken mean for each level. A float array has a slope.
    """
    residuals = y - y.mean(axis=0)
    effects = [np.zeros((term.max() + 1 if term.dtype.kind == "i" else 1, y.shape[1])) for term in terms]
    for _ in range(BACKFITTING_SWEEPS):
        for index, term in enumerate(terms):
            if term.dtype.kind == "i":
                residuals += effects[index][term]
                effects[index] = compute_level_means(term, residuals, estimate_prior_count(term, residuals))
                residuals -= effects[index][term]
            else:
                residuals += term[:, None] * effects[index]
                slopes = term @ residuals / len(term)
                # Soft thresholding, or a table with more columns than rows would leave no residuals.
                threshold = residuals.std(axis=0) * np.sqrt(2 * np.log(len(terms)) / len(term))
                effects[index] = np.where(np.abs(slopes) > threshold, slopes, 0)[None]
                residuals -= term[:, None] * effects[index]
    return residuals, effects


def build_terms(columns: list[np.ndarray]) -> list[np.ndarray]:
    """Return the terms of `fit_additive_effects`: a slope and bins for numbers, a factor for other `columns`."""
    slopes, factors = [], []
    for values in columns:
        is_numeric, bin_count = values.dtype.kind == "f", min(max(len(values) // 50, 2), MAX_BIN_COUNT)
        if is_numeric:
            slopes.append(compute_z_scores(values))
            if len(columns) * bin_count >= len(values):
                continue
        codes = factorize_column(values)
        if is_numeric and codes.max() >= bin_count:
            counts = np.bincount(codes)
            codes = ((np.cumsum(counts) - counts) * bin_count // len(values))[codes]
        factors.append(codes)
    return slopes + factors
