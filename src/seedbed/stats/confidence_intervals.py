"""Confidence intervals for the difference between two scores. docs/verdicts.md describes the method."""

from bisect import bisect_left
from collections import defaultdict
from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
from scipy.special import chdtri, stdtrit

from seedbed.stats.resampling_units import MIN_RELIABLE_BLOCK_COUNT, ResamplingUnits

ALPHA = 0.05
MAX_SEED_COUNT = 1000
ASSUMED_CORRELATION = 0.75  # lag-1 autocorrelation of the dates' influence, where it cannot be estimated


class Variance(NamedTuple):
    """A variance estimate."""

    value: float
    df: int  # degrees of freedom of the estimate


@dataclass(frozen=True)
class VarianceEstimator:
    """Estimates the test-set variance of a score from the influence of its resampling `units`.

    The influence comes from `units.sum_by_unit`, or with `bootstrap` from `compute_bootstrap_influence`.
    """

    units: ResamplingUnits
    bootstrap: bool = False

    def estimate_variances(self, influence: np.ndarray) -> list[Variance]:
        """Return the variance components of `influence`, or [] if there is only one resampling unit."""
        units = self.units
        if units.count < 2:
            return []
        variance = self.estimate_independent_variance(influence)
        if self.bootstrap:
            count = units.block_count if units.block_count > 1 else units.count
            if units.block_count > 1:
                variance /= _compute_within_block_fraction(ASSUMED_CORRELATION, units.dates_per_block)
            return [Variance(variance, min(count, len(influence)) - 1)]
        if units.series_count:
            return [Variance(variance, units.series_count - 1), *self._estimate_common_variance(influence)]
        if units.block_count:
            correlation = _estimate_autocorrelation(influence)
            if units.block_count < MIN_RELIABLE_BLOCK_COUNT:  # too few blocks to estimate the autocorrelation
                correlation = max(correlation, ASSUMED_CORRELATION)
            variance /= _compute_within_block_fraction(correlation, units.dates_per_block)
        return [Variance(variance, units.count - 1)]

    def estimate_independent_variance(self, influence: np.ndarray) -> float:
        """Return the variance of `influence`, assuming independent resampling units."""
        units = self.units
        if self.bootstrap:
            unit_influence = influence
        elif units.series_count:
            unit_influence = influence.sum(0)
        elif units.block_count:
            unit_influence = np.add.reduceat(influence, units.block_starts)
        else:
            unit_influence = influence
        return float(np.sum(unit_influence**2)) * units.count / max(units.count - 1, 1)

    def _estimate_common_variance(self, cell_influence: np.ndarray) -> list[Variance]:
        """Return the variance from shocks common to all series, given `cell_influence` of shape (blocks, series)."""
        block_count, row_counts = self.units.block_count, self.units.row_counts
        if block_count < 2:
            return []
        within_series = cell_influence - cell_influence.sum(0) * row_counts / row_counts.sum(0)
        between_pairs = np.sum(within_series.sum(1) ** 2) - np.sum(within_series**2)
        variance = max(float(between_pairs), 0.0) * block_count / (block_count - 1)
        return [
            Variance(
                variance / _compute_within_block_fraction(ASSUMED_CORRELATION, self.units.dates_per_block),
                block_count - 1,
            )
        ]


@dataclass(frozen=True)
class ScoreStatistics:
    """The sufficient statistics of one side of a comparison."""

    mean: float
    influence: np.ndarray | None  # of each resampling unit on the mean; None without stored predictions
    fold_scores: dict[Hashable, float]
    seed_variance: Variance | None = None  # of the mean; None for a single seed
    shared_variance: float = 0.0  # the part of the seed variance that the test-set variance also contains


@dataclass(frozen=True)
class Difference:
    """The difference between two scores, and its variance components."""

    value: float
    test_variances: list[Variance]  # from resampling units and folds; more seeds do not reduce them
    seed_variances: list[Variance] = field(default_factory=list)

    def compute_margin(self, alpha: float, seed_count: int | None = None) -> float:
        """Return the half-width of the confidence interval at `alpha`, as observed or with `seed_count` seeds."""
        variances = self.seed_variances
        if seed_count:
            variances = [Variance(value * (df + 1) / seed_count, seed_count - 1) for value, df in variances]
        return _compute_margin(self.test_variances + variances, alpha)

    def compute_min_margin(self, alpha: float) -> float:
        """Return the limit of the margin at `alpha` as the seed count grows."""
        return _compute_margin(self.test_variances, alpha)

    def estimate_required_seeds(self, alpha: float) -> int | None:
        """Return the seeds per side that would make this difference significant at `alpha`, or None if none do."""
        if not self.seed_variances or self.compute_margin(alpha, MAX_SEED_COUNT) >= abs(self.value):
            return None
        counts = range(min(df for _, df in self.seed_variances) + 2, MAX_SEED_COUNT + 1)
        return counts[bisect_left(counts, True, key=lambda n: self.compute_margin(alpha, n) < abs(self.value))]


def compute_bootstrap_influence(replicates: np.ndarray) -> np.ndarray:
    """Center and scale a score's bootstrap `replicates` so that their squares sum to its variance."""
    is_finite = np.isfinite(replicates)
    centered = np.where(is_finite, replicates - replicates[is_finite].mean(), 0.0)
    return centered / np.sqrt(is_finite.sum() - 1)


def compute_score_statistics(
    scores: Sequence[float],
    influences: Sequence[np.ndarray],
    seeds: Sequence[Hashable],
    folds: Sequence[Hashable],
    estimator: VarianceEstimator | None,
) -> ScoreStatistics:
    """Summarize the runs of one configuration.

    `scores`, `influences`, `seeds` and `folds` have one item per run. Without an `estimator`, `influences` is ignored.
    """
    mean, influence = float(np.mean(scores)), np.mean(influences, axis=0) if estimator else None
    fold_scores, seed_scores = average_by_key(folds, scores), average_by_key(seeds, scores)
    if len(seed_scores) < 2:
        return ScoreStatistics(mean, influence, fold_scores)
    shared_variance = 0.0
    if estimator:
        seed_influences = np.array(list(average_by_key(seeds, influences).values()))
        shared_variance = sum(
            map(estimator.estimate_independent_variance, seed_influences - seed_influences.mean(0))
        ) / (len(seed_scores) * (len(seed_scores) - 1))
    variance, df = estimate_variance_of_mean(seed_scores.values())
    # A variance from few seeds can be too small by chance, so the shared variance is its lower bound.
    return ScoreStatistics(mean, influence, fold_scores, Variance(max(variance, shared_variance), df), shared_variance)


def compare_on_test_set(
    a: ScoreStatistics, b: ScoreStatistics, estimator: VarianceEstimator | None
) -> Difference | None:
    """Return `a` minus `b` with the closed-form Multi-Bootstrap variance: unpaired seeds, paired resampling units.

    Without an `estimator`, only seeds and folds contribute. The result is None if there is one resampling unit.
    """
    variances = []
    if estimator and a.influence is not None and b.influence is not None:
        variances = estimator.estimate_variances(a.influence - b.influence)
        if not variances:
            return None
        variances[0] = Variance(max(variances[0].value - a.shared_variance - b.shared_variance, 0.0), variances[0].df)
    if a.fold_scores.keys() == b.fold_scores.keys():
        fold_samples = [[a.fold_scores[fold] - b.fold_scores[fold] for fold in a.fold_scores]]
    else:
        fold_samples = [list(a.fold_scores.values()), list(b.fold_scores.values())]
    variances += [estimate_variance_of_mean(scores) for scores in fold_samples if len(scores) > 1]
    return Difference(a.mean - b.mean, variances, [side.seed_variance for side in (a, b) if side.seed_variance])


def compare_on_folds(
    a: Mapping[Hashable, float], b: Mapping[Hashable, float], heldout_to_train_ratio: float
) -> Difference | None:
    """Return the mean difference of the fold scores `a` and `b`, or None if they share fewer than two folds.

    Folds share training data, so the variance has Nadeau and Bengio's correction for `heldout_to_train_ratio`.
    """
    differences = [a[fold] - b[fold] for fold in a if fold in b]
    if len(differences) < 2:
        return None
    variance, df = estimate_variance_of_mean(differences)
    return Difference(
        float(np.mean(differences)), [Variance(variance * (1 + len(differences) * heldout_to_train_ratio), df)]
    )


def compute_holm_alphas(family: Sequence[Difference], alpha: float = ALPHA) -> list[float]:
    """Return the significance level at which Holm's procedure, at family-wise `alpha`, tests each of `family`.

    The confidence interval at that level excludes zero if and only if the difference is significant.
    """
    alphas = [alpha] * len(family)
    undecided = list(range(len(family)))
    while undecided:
        step_alpha = alpha / len(undecided)
        for index in undecided:
            alphas[index] = step_alpha
        remaining = [
            index for index in undecided if abs(family[index].value) <= family[index].compute_margin(step_alpha)
        ]
        undecided = remaining if len(remaining) < len(undecided) else []
    return alphas


def average_by_key(keys: Iterable[Hashable], values: Iterable[Any]) -> dict[Hashable, Any]:
    """Return the mean of the `values` for each of their `keys`."""
    grouped = defaultdict(list)
    for key, value in zip(keys, values, strict=True):
        grouped[key].append(value)
    return {key: sum(group) / len(group) for key, group in grouped.items()}


def estimate_variance_of_mean(values: Iterable[float]) -> Variance:
    """Return the squared standard error of the mean of `values`."""
    sample = list(values)
    return Variance(float(np.var(sample, ddof=1)) / len(sample), len(sample) - 1)


def _estimate_autocorrelation(date_influence: np.ndarray) -> float:
    lag_one = date_influence[1:] @ date_influence[:-1] / (date_influence @ date_influence or 1)
    lag_one += (1 + 3 * lag_one) / len(date_influence)  # correct the small-sample bias
    return float(np.clip(lag_one, 0, 0.95))


def _compute_within_block_fraction(rho: float, block_length: float) -> float:
    """Return the fraction of an AR(1) process's long-run variance that independent blocks capture."""
    return 1 - 2 * rho * (1 - rho**block_length) / (block_length * (1 - rho**2))


def _compute_margin(variances: Sequence[Variance], alpha: float) -> float:
    if not any(variance.value for variance in variances):
        return 0.0
    variance, df = np.array(variances).T
    # Satterthwaite's approximation overestimates the degrees of freedom if a few seeds agree by chance,
    # so each variance is weighted by its upper 75% confidence bound.
    weight = variance / variance.sum() * df / chdtri(df, 0.75)
    pooled_df = weight.sum() ** 2 / np.sum(weight**2 / df)
    return float(stdtrit(pooled_df, 1 - alpha / 2) * np.sqrt(variance.sum()))
