"""Regularized estimates of the quantile function of scaled residuals, on a fixed grid of probabilities."""

import numpy as np

LOG_ODDS = np.linspace(-8, 8, 65)  # of the probabilities at which quantiles are stored
PROBABILITIES = 1 / (1 + np.exp(-LOG_ODDS))

# Prior strengths, in effective samples.
LOGISTIC_PRIOR = 30  # for symmetric, logistic residuals
NAIVE_PRIOR = 4  # for an error equal to that of the best naive forecast


def estimate_residual_quantiles(errors: np.ndarray, weight: np.ndarray, sample_size: float) -> np.ndarray:
    """Return the quantiles at PROBABILITIES of the sorted `errors`, weighted by `weight`.

    The empirical distribution is mixed with a logistic prior, whose fraction falls with `sample_size`.
    """
    magnitudes = np.minimum(np.abs(errors), np.quantile(np.abs(errors), 0.99))
    logistic = LOG_ODDS * np.average(magnitudes, weights=weight) / np.log(4)
    empirical_cdf = (np.cumsum(weight) - weight / 2) / weight.sum()
    values = np.sort(np.concatenate([logistic, np.interp(PROBABILITIES, empirical_cdf, errors)]))
    empirical_fraction = sample_size / (sample_size + LOGISTIC_PRIOR)
    mixture = empirical_fraction * np.interp(values, errors, empirical_cdf, left=0, right=1)
    mixture += (1 - empirical_fraction) * np.interp(values, logistic, PROBABILITIES)
    return np.interp(PROBABILITIES, mixture, values)


def include_prediction(residual_quantiles: np.ndarray) -> np.ndarray:
    """Clip `residual_quantiles` so that any interval of at least 60% contains the prediction, even if it is biased."""
    residual_quantiles = np.where(PROBABILITIES < 0.21, np.minimum(residual_quantiles, 0), residual_quantiles)
    residual_quantiles = np.where(PROBABILITIES > 0.79, np.maximum(residual_quantiles, 0), residual_quantiles)
    return np.sort(residual_quantiles)


def shrink_toward_naive(residual_quantiles: np.ndarray, sample_size: float) -> np.ndarray:
    """Shrink `residual_quantiles` from `sample_size` samples toward a naive forecast's, whose mean error is 1."""
    naive = LOG_ODDS / np.log(4)
    return (sample_size * residual_quantiles + NAIVE_PRIOR * naive) / (sample_size + NAIVE_PRIOR)
