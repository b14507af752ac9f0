"""Linear effects of the future covariates, which are removed so that a promotion is not mistaken for seasonality."""

import numpy as np

from seedbed.data.timeseries.covariates import KnownCovariate, encode_one_hot
from seedbed.data.timeseries.dataset import ForecastDataset

MAX_CATEGORY_COUNT = 30
MAX_FIT_ROWS = 50_000
MAX_LOG_FACTOR = 2.0


class CovariateEffects:
    """The effect on each row of `dataset` of the slopes in `dataset.fitted["effects"]`, which all series share.

    It multiplies a target that grows proportionally, and otherwise adds a multiple of the series' standard deviation.
    """

    def __init__(self, dataset: ForecastDataset) -> None:
        covariates, slopes = select_covariates(dataset), dataset.fitted["effects"]
        self.is_identity, self.is_proportional = not covariates, dataset.fitted["proportional"]
        if self.is_identity:
            return
        effects, start = np.zeros(len(dataset.series.values)), 0
        for _, values, _, category_count in covariates:
            coefficients = slopes[start : start + max(category_count, 1)]
            effects += np.append(0, coefficients)[values] if category_count else coefficients * values
            start += len(coefficients)
        if self.is_proportional:
            self.factors = np.exp(effects.clip(-MAX_LOG_FACTOR, MAX_LOG_FACTOR))
        else:
            self.shifts = effects * dataset.statistics.observed_std[dataset.panel.series]

    def remove_from(self, values: np.ndarray, rows: np.ndarray) -> np.ndarray:
        """Return `values` without the effects at their `rows`."""
        if self.is_identity:
            return values
        return values / self.factors[rows] if self.is_proportional else values - self.shifts[rows]

    def apply_to(self, values: np.ndarray, rows: np.ndarray) -> np.ndarray:
        """Return `values` with the effects at their `rows`."""
        if self.is_identity:
            return values
        return values * self.factors[rows] if self.is_proportional else values + self.shifts[rows]


def select_covariates(dataset: ForecastDataset) -> list[KnownCovariate]:
    """Return the future covariates of `dataset` that get slopes."""
    return [covariate for covariate in dataset.covariates.future if covariate.category_count <= MAX_CATEGORY_COUNT]


def fit_effect_slopes(dataset: ForecastDataset) -> np.ndarray:
    """Return a slope for each covariate or category of `dataset`, by ridge regression on seasonal differences."""
    covariates, series, season = select_covariates(dataset), dataset.series, dataset.season
    if not covariates:
        return np.zeros(0)

    def build_design(rows: np.ndarray) -> np.ndarray:
        blocks = [encode_one_hot(values[rows], count) if count else values[rows] for _, values, _, count in covariates]
        return np.column_stack(blocks).astype(float)

    rows = np.flatnonzero(dataset.origins.get_row_mask(dataset.scaler_splits))
    rows = rows[rows - season >= series.first_row[rows]]
    rows = np.random.default_rng(0).permutation(rows)[:MAX_FIT_ROWS]
    current, lagged = series.values[rows], series.values[rows - season]
    if dataset.fitted["proportional"]:
        offset = 0.05 * (current + lagged) + 1e-300  # keeps the logarithm finite at zero
        y = np.log((current + offset) / (lagged + offset))
    else:
        std = dataset.statistics.observed_std[dataset.panel.series[rows]]
        y = (current - lagged) / np.where(std > 0, std, np.nan)
    is_known = np.isfinite(y)
    x, y = (build_design(rows) - build_design(rows - season))[is_known], y[is_known]
    inverse = np.linalg.inv(x.T @ x + np.eye(x.shape[1]))
    slopes = inverse @ x.T @ y
    # Shrink the slopes, to zero where they are within two standard errors of it.
    variances = np.sum((y - x @ slopes) ** 2) / max(len(y) - x.shape[1], 1) * inverse.diagonal()
    return slopes * np.maximum(1 - 4 * variances / np.maximum(slopes**2, 1e-300), 0)
