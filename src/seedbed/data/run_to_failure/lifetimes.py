"""Imputing censored lifetimes: the residual life of the machines that are still running.

A running machine has lived at least as long as it was observed. Dropping it keeps only the early failures, and a loss
that only penalizes predictions below that bound converges to the bound. So its residual life gets a posterior:

- the prior is the fleet's lifetime distribution, fitted with censoring and conditioned on the machine's age;
- the evidence is its health index at the last row: a linear function of the sensors, whose mean and standard
  deviation at each remaining life are fitted on the fleet.

The health index is fitted on the imputed lives too, so the two steps alternate, as in the EM algorithm.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.special import softmax

from seedbed.data.run_to_failure.sensors import RunningMeans

QUANTILE_COUNT = 32  # of each machine's residual life
PRIOR_GRID_SIZE = 200  # equally probable points
ITERATION_COUNT = 4
KNOT_COUNT = 12  # of the health index as a function of remaining life
MAX_FIT_ROWS = 20_000
MACHINE_CHUNK_SIZE = 2000


@dataclass
class MachineHistories:
    """The input of the imputation."""

    readings: np.ndarray  # (rows, sensors), standardized
    machine_ids: np.ndarray  # per row: consecutive integers from 0, ascending
    clock: np.ndarray  # per row
    has_failed: np.ndarray  # per machine


def impute_residual_lives(histories: MachineHistories) -> np.ndarray:
    """Return for each row of `histories` a life after its machine's last row, for use as a training target.

    A machine's rows cycle through the quantiles, so that any loss sees the whole distribution.
    """
    quantiles = estimate_residual_quantiles(histories)
    if histories.clock.dtype.kind == "i":
        quantiles = np.ceil(quantiles)
    stride = QUANTILE_COUNT // 2 - 3  # adjacent rows get distant quantiles
    return quantiles[histories.machine_ids, np.arange(len(histories.clock)) * stride % QUANTILE_COUNT]


def estimate_residual_quantiles(histories: MachineHistories) -> np.ndarray:
    """Return quantiles (machines, QUANTILE_COUNT) of the life after each machine's last row; 0 if it failed."""
    machine_ids, has_failed = histories.machine_ids, histories.has_failed
    last_rows, running = np.flatnonzero(np.diff(machine_ids, append=-1)), np.flatnonzero(~has_failed)
    ages = histories.clock - histories.clock[np.searchsorted(machine_ids, machine_ids)]
    ages = ages + (ages[last_rows].sum() / len(ages) or 1.0)  # the first row comes after about one interval
    end_ages = ages[last_rows]
    priors = fit_lifetime_distributions(end_ages, has_failed)
    quantiles = np.zeros((len(end_ages), QUANTILE_COUNT))
    prior_quantiles = [prior.compute_residual_quantiles(end_ages[running], QUANTILE_COUNT) for prior in priors]
    quantiles[running] = np.mean(prior_quantiles, axis=0)

    rows = np.random.default_rng(0).permutation(len(ages))[:MAX_FIT_ROWS]
    features = compute_health_features(histories, np.concatenate([rows, last_rows[running]]))
    machine_ids, ages = machine_ids[rows], ages[rows]
    for _ in range(ITERATION_COUNT):
        lives = end_ages[machine_ids] - ages + quantiles[machine_ids, np.arange(len(rows)) % QUANTILE_COUNT]
        # Wear shows late, so the health index is fitted to the later half of the remaining lives.
        weights = fit_ridge(features[: len(rows)], np.minimum(lives, np.median(lives)))
        health, last_health = np.split(features @ weights, [len(rows)])
        curve = HealthCurve(health, lives, ages)
        log_evidence = np.array([prior.compute_log_likelihood(end_ages, has_failed) for prior in priors])
        posteriors = []
        for index, prior in enumerate(priors):
            posterior, log_likelihood = compute_posterior(prior, curve, last_health, end_ages[running])
            posteriors.append(posterior)
            log_evidence[index] += log_likelihood
        # Halved, because the curve was fitted to the same machines.
        quantiles[running] = np.average(posteriors, axis=0, weights=softmax(log_evidence / 2))
    return quantiles


@dataclass
class LifetimeDistribution:
    """log(lifetime) = location + scale * z, where z follows the SciPy distribution `family`."""

    family: Any
    location: float
    scale: float

    def standardize_ages(self, ages: np.ndarray) -> np.ndarray:
        """Return the z of `ages`."""
        return (np.log(ages) - self.location) / self.scale

    def compute_log_likelihood(self, ages: np.ndarray, has_failed: np.ndarray) -> float:
        """Return the log-likelihood of lifetimes `ages`, which are right-censored unless `has_failed`."""
        z = self.standardize_ages(ages)
        log_densities = self.family.logpdf(z[has_failed]) - np.log(self.scale * ages[has_failed])
        return log_densities.sum() + self.family.logsf(z[~has_failed]).sum()

    def compute_residual_quantiles(self, ages: np.ndarray, count: int) -> np.ndarray:
        """Return quantiles (machines, count) of the residual life of machines that have reached `ages`."""
        survival = np.maximum(self.family.sf(self.standardize_ages(ages)), 1e-200)
        z = self.family.isf(survival[:, None] * (1 - get_probabilities(count)))
        return np.maximum(np.exp(self.location + self.scale * z) - ages[:, None], 0)


class HealthCurve:
    """The mean and standard deviation of `health` as piecewise linear functions of remaining `lives`, given `ages`."""

    def __init__(self, health: np.ndarray, lives: np.ndarray, ages: np.ndarray) -> None:
        self.knots = np.unique(np.quantile(lives, np.linspace(0, 0.95, KNOT_COUNT) ** 2))
        basis = np.column_stack([np.interp(lives, self.knots, one_hot) for one_hot in np.eye(len(self.knots))])
        # The prior is conditioned on age already. Without the age term, an odometer would count it twice.
        *self.means, self.age_slope = np.linalg.lstsq(np.column_stack([basis, ages]), health)[0]
        squared_errors = (health - self.predict_mean(lives, ages)) ** 2
        self.stds = np.sqrt(squared_errors @ basis / np.maximum(basis.sum(axis=0), 1e-9)) + 0.01 * health.std() + 1e-9

    def predict_mean(self, lives: np.ndarray, ages: np.ndarray) -> np.ndarray:
        """Return the expected health index at the remaining `lives` and `ages`."""
        return np.interp(lives, self.knots, self.means) + self.age_slope * ages

    def compute_likelihood(self, health: np.ndarray, lives: np.ndarray, ages: np.ndarray) -> np.ndarray:
        """Return the unnormalized density of `health` at `lives` and `ages`: Student's t(9), robust to outliers."""
        std = np.interp(lives, self.knots, self.stds)
        z = (health - self.predict_mean(lives, ages)) / std
        return (1 + z**2 / 9) ** -5 / std


def compute_posterior(
    prior: LifetimeDistribution, curve: HealthCurve, health: np.ndarray, ages: np.ndarray
) -> tuple[np.ndarray, float]:
    """Return residual-life quantiles of machines with `health` and `ages`, and their log-likelihood under `prior`."""
    quantiles, log_likelihood = [], 0.0
    for start in range(0, len(ages), MACHINE_CHUNK_SIZE):
        chunk = slice(start, start + MACHINE_CHUNK_SIZE)
        lives = prior.compute_residual_quantiles(ages[chunk], PRIOR_GRID_SIZE)
        likelihood = curve.compute_likelihood(health[chunk, None], lives, ages[chunk, None])
        quantiles.append(compute_weighted_quantiles(lives, likelihood))
        log_likelihood += np.log(likelihood.mean(axis=1)).sum()
    return np.concatenate(quantiles), log_likelihood


def fit_lifetime_distributions(ages: np.ndarray, has_failed: np.ndarray) -> list[LifetimeDistribution]:
    """Fit a Weibull and a lognormal distribution to `ages` and `has_failed`. Both may fit, but their tails differ."""
    from scipy import optimize, stats  # slow to import, and most fleets have no running machine

    def fit_family(family: Any) -> LifetimeDistribution:
        def compute_loss(parameters: np.ndarray) -> float:
            location, log_scale = parameters
            penalty = (log_scale + 1) ** 2 / 2  # so that one or two failures give no extreme scale
            distribution = LifetimeDistribution(family, location, np.exp(log_scale))
            return penalty - distribution.compute_log_likelihood(ages, has_failed)

        location, log_scale = optimize.fmin(compute_loss, [np.log(ages.max()), -1], xtol=0.003, ftol=0.01, disp=False)
        return LifetimeDistribution(family, location, np.exp(log_scale))

    return [fit_family(stats.gumbel_l), fit_family(stats.norm)]  # the distributions of their logarithms


def get_probabilities(count: int) -> np.ndarray:
    """Return the midpoints of `count` equal intervals of [0, 1]."""
    return (np.arange(count) + 0.5) / count


def compute_weighted_quantiles(values: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Return QUANTILE_COUNT quantiles under `weights` of each row of `values`, whose rows are sorted."""
    cdf = np.cumsum(weights, axis=1) / weights.sum(axis=1, keepdims=True)
    indices = np.column_stack([(cdf < probability).sum(axis=1) for probability in get_probabilities(QUANTILE_COUNT)])
    return np.take_along_axis(values, indices, axis=1)


def compute_health_features(histories: MachineHistories, rows: np.ndarray) -> np.ndarray:
    """Return the standardized trailing and initial sensor means at `rows` of `histories`."""
    means = RunningMeans(histories.readings, histories.machine_ids)
    trailing_means = [means.compute_trailing_mean(rows, length) for length in (3, 10, 30)]
    features = np.hstack([*trailing_means, means.compute_initial_mean(rows, 30)])
    return (features - features.mean(axis=0)) / np.maximum(features.std(axis=0), 1e-6)


def fit_ridge(x: np.ndarray, y: np.ndarray, penalty: float = 0.01) -> np.ndarray:
    """Return the ridge coefficients of `y` on the centered `x`, with `penalty` per row."""
    return np.linalg.solve(x.T @ x / len(x) + penalty * np.eye(x.shape[1]), x.T @ (y - y.mean()) / len(x))
