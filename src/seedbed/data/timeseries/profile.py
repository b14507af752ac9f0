"""A linear forecast from a series' level and earlier seasons. Networks and baselines learn its residuals."""

from collections.abc import Sequence

import numpy as np
import torch

from seedbed.data.timeseries.dataset import ForecastDataset
from seedbed.data.timeseries.effects import CovariateEffects

AVERAGED_SEASON_COUNT, SEASON_DECAY = 6, 0.8
MAX_SCALED_TERM = 8.0
MAX_FIT_TARGETS = 200_000
PRIOR_STRENGTH = 3.0  # in examples


class SeasonalPattern:
    """The cumulative sum of the first differences of `profile.values`, averaged over `season_count` of `period`."""

    def __init__(self, profile: "Profile", period: int, season_count: int) -> None:
        series = profile.series
        positions = np.arange(len(series.values)) - series.first_row
        changes = np.diff(profile.values, prepend=0.0)
        change_sums, magnitude_sums, weight_sums = np.zeros((3, len(positions)))
        for index in range(season_count):
            weights = SEASON_DECAY**index * (positions > index * period)
            change_sums += weights * np.roll(changes, index * period)
            magnitude_sums += weights * np.roll(profile.magnitude, index * period)
            weight_sums += weights
        weight_sums[weight_sums == 0] = 1
        self.profile, self.period = profile, period
        self.values = series.compute_cumulative_sum(change_sums / weight_sums)
        self.magnitude = magnitude_sums / weight_sums
        self.level = series.compute_trailing_mean(self.values, profile.level_window)

    def compute_deviations(self, origins: np.ndarray, offsets: np.ndarray) -> np.ndarray:
        """Return the deviation (n, len(offsets)) from the level at `offsets` from `origins`; 0 in a first season."""
        profile, first_rows = self.profile, self.profile.series.first_row[origins, None]
        season_counts, columns = np.unique(np.maximum(offsets, 0) // self.period + 1, return_inverse=True)
        lagged_origins = origins[:, None] - self.period * season_counts
        lagged_rows = lagged_origins[:, columns] + offsets
        level_rows = np.maximum(lagged_origins, np.minimum(first_rows + profile.level_window, origins[:, None]))
        deviations = self.values[np.maximum(lagged_rows, first_rows)] - self.level[level_rows][:, columns]
        if profile.is_proportional:  # the amplitude grows with the series
            epsilon = profile.epsilon
            growth = (profile.magnitude[origins, None] + epsilon) / (self.magnitude[level_rows] + epsilon)
            deviations *= growth.clip(1 / 3, 3)[:, columns]
        return deviations * (lagged_rows >= first_rows)


class Profile:
    """The mean of the last `level_window` values of `dataset`, plus about ten weighted terms per horizon step.

    The terms are the last value, a short and a long mean, each relative to the level, and a `SeasonalPattern` for each
    of `seasons`. All series share the weights, so the fit is stable on a single short series and follows any growth.
    """

    def __init__(self, dataset: ForecastDataset, seasons: Sequence[int], level_window: int) -> None:
        self.dataset, self.series, self.level_window = dataset, dataset.series, level_window
        rows, compute_mean = np.arange(len(dataset.series.values)), dataset.series.compute_trailing_mean
        self.effects = CovariateEffects(dataset)
        self.values = self.effects.remove_from(dataset.series.filled, rows)
        self.is_proportional = dataset.fitted["proportional"]
        self.epsilon = 1e-9 * dataset.fitted["smallest"]
        self.level = compute_mean(self.values, level_window)
        self.magnitude = compute_mean(np.abs(self.values), level_window)
        self.short_window = max(2, level_window // 4)
        self.means = [compute_mean(self.values, length) for length in (1, self.short_window, 6 * level_window)]

        # The scale is the recent absolute deviation from the level, with lower bounds for a nearly constant series.
        deviations = np.abs(self.values - self.level)
        scale = compute_mean(deviations, max(2 * level_window, 24))
        scale = scale + 0.1 * compute_mean(deviations, max(10 * level_window, 120))
        is_varying = scale > 1e-9 * self.magnitude + self.epsilon
        constant_scale = np.where(self.magnitude > 0, 0.1 * self.magnitude, 0.1 * dataset.fitted["smallest"])
        scale = np.where(is_varying, scale + 1e-3 * self.magnitude, constant_scale)
        self.scale = scale * dataset.get_scale_factors(rows)

        self.averaged_patterns = [SeasonalPattern(self, period, AVERAGED_SEASON_COUNT) for period in seasons]
        self.latest_patterns = [SeasonalPattern(self, period, 1) for period in seasons[:1]]

    def compute_terms(self, origins: np.ndarray) -> tuple[np.ndarray, list[np.ndarray]]:
        """Return the scaled terms of `origins`: the shared ones (n, terms), and those by step, (n, horizon) each."""
        shared_terms = [mean[origins] - self.level[origins] for mean in self.means]
        step_terms, horizon, short_window = [], self.series.horizon, self.short_window
        for pattern in self.averaged_patterns:
            # The deviations before the origin are the seasonal component of the last value and of the short mean.
            deviations = pattern.compute_deviations(origins, np.arange(-short_window, horizon))
            shared_terms += [deviations[:, short_window - 1], deviations[:, :short_window].mean(1)]
            step_terms.append(deviations[:, short_window:])
        step_terms += [pattern.compute_deviations(origins, np.arange(horizon)) for pattern in self.latest_patterns]
        terms = [term / self.scale[origins, None] for term in (np.column_stack(shared_terms), *step_terms)]
        terms = [term.clip(-MAX_SCALED_TERM, MAX_SCALED_TERM) for term in terms]
        return terms[0], terms[1:]

    def predict(self, origins: np.ndarray, weights: np.ndarray) -> np.ndarray:
        """Return the forecasts (n, horizon) from `origins` under `weights` (horizon, terms)."""
        shared_terms, step_terms = self.compute_terms(origins)
        shared_count = shared_terms.shape[1]
        # In torch, because this runs between training steps, where NumPy's spinning BLAS threads would take the cores.
        total = (torch.tensor(shared_terms) @ torch.tensor(weights[:, :shared_count]).T).numpy()
        for term, weight in zip(step_terms, weights.T[shared_count:], strict=True):
            total += term * weight
        values = self.level[origins, None] + self.scale[origins, None] * total
        return (
            values if self.effects.is_identity else self.effects.apply_to(values, self.series.get_target_rows(origins))
        )

    def fit_weights(self, splits: Sequence[str]) -> np.ndarray:
        """Return the weights (horizon, terms) that minimize absolute error on `splits`, by reweighted least squares."""
        horizon = self.series.horizon
        origins = self.dataset.origins.get_train_origins(splits, 2 * self.level_window)
        max_count = min(20_000, max(1000, MAX_FIT_TARGETS // horizon))
        origins = np.sort(np.random.default_rng(0).permutation(origins)[:max_count])
        shared_terms, step_terms = self.compute_terms(origins)
        shared_block = np.broadcast_to(shared_terms, (horizon, *shared_terms.shape))
        x = np.concatenate([shared_block, *(term.T[:, :, None] for term in step_terms)], 2)
        targets = self.dataset.origins.get_targets(origins, splits)
        targets = self.effects.remove_from(targets, self.series.get_target_rows(origins))
        y = ((targets - self.level[origins, None]) / self.scale[origins, None]).T
        is_known = np.isfinite(y)

        # The prior is halfway between the last value and the level, plus most of the main seasonal pattern.
        prior = np.zeros(x.shape[2])
        prior[0] = 0.5
        if self.averaged_patterns:
            prior[len(self.means)], prior[shared_terms.shape[1]] = -0.4, 0.8
        # Adjacent horizon steps have similar weights, so a kernel pools their normal equations.
        log_steps = np.log(np.arange(1, horizon + 1))
        kernel = np.exp(-0.5 * ((log_steps[:, None] - log_steps) / 0.35) ** 2)
        kernel /= kernel.sum(1, keepdims=True)

        weights = np.tile(prior, (horizon, 1))
        for _ in range(4):
            errors = np.abs(y - (x @ weights[:, :, None])[:, :, 0])
            sample_weights = np.nan_to_num(1 / np.maximum(errors, 0.3 * errors[is_known].mean() + 1e-9))
            weighted_x = (x * (sample_weights / sample_weights[is_known].mean())[:, :, None]).transpose(0, 2, 1)
            gram = np.tensordot(kernel, weighted_x @ x, 1) + PRIOR_STRENGTH * np.eye(len(prior))
            moment = np.tensordot(kernel, weighted_x @ np.nan_to_num(y)[:, :, None], 1)
            weights = np.linalg.solve(gram, moment + PRIOR_STRENGTH * prior[:, None])[:, :, 0]
        return weights
