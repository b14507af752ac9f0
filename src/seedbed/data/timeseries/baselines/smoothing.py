"""Exponential smoothing, Theta and TSB: one model per series, fitted by a grid search vectorized over series."""

from collections.abc import Callable
from dataclasses import dataclass
from itertools import product

import numpy as np

from seedbed.data.timeseries.baselines.histories import (
    HistoryBatch,
    compute_nanmean,
    compute_seasonal_indices,
    compute_slopes,
    is_seasonal,
    iterate_history_batches,
)

Method = Callable[[HistoryBatch, int, int], np.ndarray]  # (batch, season, horizon) -> (origins, horizon)

ALPHAS = (0.02, 0.08, 0.16, 0.28, 0.42, 0.6, 0.8, 1.0)
TRENDS = {  # pairs of beta, as a fraction of alpha, and the damping phi
    "none": [(0.0, 0.0)],
    "damped": [(0.03, 0.98), (0.15, 0.95), (0.5, 0.85)],
    "linear": [(0.0, 1.0), (0.05, 1.0)],
}
GAMMAS = (0.0, 0.15, 0.4)  # as a fraction of 1 - alpha
AIC_TEMPERATURE = 8.0  # Akaike weights use 2; flatter ones forecast better, as every candidate is misspecified


def forecast_series(
    method: Method, values: np.ndarray, starts: np.ndarray, origins: np.ndarray, season: int, horizon: int
) -> np.ndarray:
    """Return forecasts (n, horizon) by `method` from the rows `origins` of `values`, whose series start at `starts`.

    No forecast depends on a value at or after its origin.
    """
    predicted = np.empty((len(origins), horizon))
    for batch in iterate_history_batches(values, starts, origins, max_length=max(600, min(12 * season, 4000))):
        # After dividing each series by its mean magnitude, float32 is precise enough.
        scale = compute_nanmean(np.abs(batch.past))
        scale = np.where(scale > 0, scale, 1.0)
        batch.past, batch.updates = batch.past / scale, batch.updates / scale
        with np.errstate(all="ignore"):  # a candidate that diverges gets an infinite score
            predicted[batch.origin_indices] = method(batch, season, horizon) * scale[batch.columns, None]
    return predicted


@dataclass
class Smoother:
    """Holt-Winters with a damped trend. Every array ends in (columns, candidates)."""

    alpha: np.ndarray
    beta: np.ndarray
    gamma: np.ndarray
    phi: np.ndarray
    level: np.ndarray
    trend: np.ndarray
    seasonal: np.ndarray  # axis 0 is the phase within the season
    is_multiplicative: bool
    time: int = 0

    def update(self, values: np.ndarray, started_mask: np.ndarray | None = None) -> tuple[np.ndarray, np.ndarray]:
        """Update the columns in `started_mask` with `values`. Return the predictions and errors (0 for NaN)."""
        seasonal = self.seasonal[self.time % len(self.seasonal)]
        self.time += 1
        trend = self.phi * self.trend
        level = self.level + trend
        prediction = level * seasonal if self.is_multiplicative else level + seasonal
        error = values[:, None] - prediction
        error[np.isnan(values)] = 0
        if started_mask is not None:
            level[~started_mask], trend[~started_mask] = self.level[~started_mask], self.trend[~started_mask]
        innovation = error / seasonal if self.is_multiplicative else error
        self.level = level + self.alpha * innovation
        self.trend = trend + self.beta * innovation
        if self.is_multiplicative:
            # The bounds keep a closure or a spike from distorting the seasonal indices.
            seasonal *= 1 + self.gamma * (innovation / np.maximum(level, 1e-6)).clip(-1, 2)
        else:
            seasonal += self.gamma * error
        return prediction, error

    def fit(self, past: np.ndarray) -> np.ndarray:
        """Update with `past` (time, columns). Return each candidate's deviance under additive or relative errors."""
        known_mask = np.isfinite(past)
        started_mask = known_mask.cumsum(0) > 0
        absolute, relative, log_predictions = np.zeros((3, *self.level.shape), np.float32)
        for values, is_known, has_started in zip(past.astype(np.float32), known_mask, started_mask, strict=True):
            prediction, error = self.update(values, None if has_started.all() else has_started)
            prediction[~is_known] = 1
            absolute += error**2
            relative += (error / prediction) ** 2
            log_predictions += np.log(prediction)
        count = known_mask.sum(0)[:, None]
        absolute = count * np.log(absolute + 1e-12)
        relative = count * np.log(relative + 1e-12) + 2 * log_predictions
        relative[~is_positive(past)] = np.inf
        tie_breaker = (self.alpha - 0.4) ** 2  # a constant series must still react to a launch
        return np.nan_to_num(np.fmin(absolute, relative) + tie_breaker, nan=np.inf, posinf=np.inf)

    def select_candidates(self, indices: np.ndarray) -> None:
        """Keep only the candidates `indices` (columns, count)."""
        columns = np.arange(len(indices))[:, None]
        for name in ("alpha", "beta", "gamma", "phi", "trend", "level"):
            setattr(self, name, np.broadcast_to(getattr(self, name), self.seasonal.shape[1:])[columns, indices])
        self.seasonal = self.seasonal[:, columns, indices]

    def predict(self, batch: HistoryBatch, horizon: int, weights: np.ndarray) -> np.ndarray:
        """Return the forecasts (origins, horizon) of `batch`, summed over the candidates with `weights`."""
        steps = np.arange(horizon)
        damping = np.cumsum(self.phi ** (steps[:, None, None] + 1), axis=0)
        predicted = np.zeros((len(batch.origin_indices), horizon))
        for offset, origins in batch.iterate_offsets():
            if offset:
                self.update(batch.updates[offset - 1])
            columns = batch.columns[origins]
            if len(columns):
                level = self.level[columns] + damping[:, columns] * self.trend[columns]
                seasonal = self.seasonal[(self.time + steps[:, None]) % len(self.seasonal), columns]
                forecasts = level * seasonal if self.is_multiplicative else level + seasonal
                predicted[origins] = np.nansum(forecasts * weights[columns], axis=2).T
        return predicted


def is_positive(values: np.ndarray) -> np.ndarray:
    """Return for each column of `values` whether all its known entries are positive."""
    return ~np.any(values <= 0, axis=0)


def remove_seasonality(past: np.ndarray, indices: np.ndarray, is_multiplicative: bool) -> np.ndarray:
    """Return `past` (time, columns) without the seasonal `indices`."""
    pattern = indices[np.arange(len(past)) % len(indices)]
    return past / pattern if is_multiplicative else past - pattern


def get_first_values(values: np.ndarray, count: int) -> np.ndarray:
    """Return `count` rows of each column of `values`, from its first known one."""
    rows = np.isfinite(values).argmax(0) + np.arange(count)[:, None]
    return np.take_along_axis(np.pad(values, ((0, count), (0, 0)), constant_values=np.nan), rows, axis=0)


def create_smoother(
    adjusted: np.ndarray, indices: np.ndarray, is_multiplicative: bool, grid: np.ndarray, trend: np.ndarray
) -> Smoother:
    """Return a smoother with the seasonal `indices`, `trend` and candidates `grid` (rows: alpha, beta, gamma, phi).

    Its initial level is backcast from the first values of `adjusted`.
    """
    first = get_first_values(adjusted, 40)
    time = np.arange(len(first))[:, None]
    weights = (1 - grid[0]) ** time
    total = np.maximum(np.isfinite(first).T @ weights, 1e-9)
    level = (np.nan_to_num(first).T @ weights - trend * (np.isfinite(first).T @ (weights * (time + 1)))) / total
    seasonal = np.repeat(indices[:, :, None], grid.shape[1], axis=2)
    alpha, beta, gamma, phi, level, trend, seasonal = (
        np.asarray(values, np.float32) for values in (*grid, level, trend, seasonal)
    )
    return Smoother(alpha, beta, gamma, phi, level, trend, seasonal, is_multiplicative)


def compute_akaike_weights(scores: np.ndarray) -> np.ndarray:
    """Return a softmin of the AIC `scores` (columns, candidates)."""
    scores = np.minimum(scores, 1e30)
    weights = np.exp((scores.min(1, keepdims=True) - scores) / AIC_TEMPERATURE)
    return weights / weights.sum(1, keepdims=True)


def forecast_ets(batch: HistoryBatch, season: int, horizon: int) -> np.ndarray:
    """Forecast `horizon` steps of `batch` with three trend types by three `season` types, weighted by corrected AIC."""
    past = batch.past
    count = np.isfinite(past).sum(0)[:, None]
    forms = [(1, False)]
    if 1 < season <= count.max() / 2:
        forms += [(season, False), (season, True)]
    smoothers, scores = [], []
    for period, is_multiplicative in forms:
        indices = (
            compute_seasonal_indices(past, period, is_multiplicative) if period > 1 else np.zeros((1, past.shape[1]))
        )
        adjusted = remove_seasonality(past, indices, is_multiplicative)
        kinds, grid = [], []
        for kind, pairs in enumerate(TRENDS.values()):
            for alpha, (beta, phi), gamma in product(ALPHAS, pairs, GAMMAS if period > 1 else [0.0]):
                kinds.append(kind)
                grid.append((alpha, beta * alpha, gamma * (1 - alpha), phi))
        _, beta, _, phi = parameters = np.array(grid).T
        initial_slopes = compute_slopes(get_first_values(adjusted, max(12, min(2 * period, 24))))
        trend = np.where(beta > 0, initial_slopes[:, None], compute_slopes(adjusted)[:, None]) * (phi > 0)
        smoother = create_smoother(adjusted, indices, is_multiplicative, parameters, trend)
        score = smoother.fit(past)

        by_kind = np.where(np.equal.outer(range(len(TRENDS)), kinds), score[:, None], np.inf)
        smoother.select_candidates(by_kind.argmin(2))
        parameter_counts = np.array([3, 6, 5]) + (period if period > 1 else 0)
        penalty = 2 * parameter_counts * count / (count - parameter_counts - 1)
        is_usable = (count > parameter_counts + 2) & (count >= 2 * period)
        if is_multiplicative:
            is_usable &= is_positive(past)[:, None]
        smoothers.append(smoother)
        scores.append(np.where(is_usable, by_kind.min(2) + penalty, np.inf))
    scores[0][:, 0] = np.minimum(scores[0][:, 0], 1e20)  # fall back to the simplest model
    weights = np.hsplit(compute_akaike_weights(np.hstack(scores)), len(forms))
    weighted_smoothers = zip(smoothers, weights, strict=True)
    return np.sum(
        [smoother.predict(batch, horizon, form_weights) for smoother, form_weights in weighted_smoothers], axis=0
    )


def forecast_theta(batch: HistoryBatch, season: int, horizon: int) -> np.ndarray:
    """Forecast `horizon` steps of `batch`, adjusted for `season`, with drift of 0, 0.5 or 1 times the slope."""
    past = batch.past
    seasonal = is_seasonal(past, season) if season > 1 else np.zeros(past.shape[1], bool)
    ratios = compute_seasonal_indices(past, season, is_multiplicative=True)
    is_proportional = seasonal & ~np.any(past < 0, axis=0) & (ratios.min(0) > 0.01)
    differences = compute_seasonal_indices(past, season, is_multiplicative=False) * seasonal
    alpha, drift = np.array(list(product(np.linspace(0.05, 1, 20), (0.0, 0.5, 1.0)))).T
    grid = np.array([alpha, 0 * alpha, 0 * alpha, np.ones_like(alpha)])

    predicted = np.zeros((len(batch.origin_indices), horizon))
    for is_multiplicative, indices in ((True, ratios), (False, differences)):
        column_mask = is_proportional == is_multiplicative
        if column_mask.any():
            adjusted = remove_seasonality(past, indices, is_multiplicative)
            smoother = create_smoother(
                adjusted, indices, is_multiplicative, grid, compute_slopes(adjusted)[:, None] * drift
            )
            scores = smoother.fit(past) + 2 * (drift != 0.5)  # any other theta is one more parameter
            best = np.argsort(scores, axis=1)[:, :8]
            smoother.select_candidates(best)
            weights = compute_akaike_weights(np.take_along_axis(scores, best, axis=1))
            predicted = np.where(column_mask[batch.columns, None], smoother.predict(batch, horizon, weights), predicted)
    return predicted


def forecast_tsb(batch: HistoryBatch, season: int, horizon: int) -> np.ndarray:
    """Forecast the intermittent demand in `batch` as probability times size (Teunter, Syntetos and Babai, 2011)."""
    rates = np.array(list(product((0.02, 0.05, 0.1, 0.2, 0.3), (0.05, 0.1, 0.3)))).T
    first = get_first_values(batch.past, 24)
    probability = compute_nanmean(np.where(np.isnan(first), np.nan, first != 0))[:, None].repeat(rates.shape[1], 1)
    size = compute_nanmean(np.where(first == 0, np.nan, first), default=np.nan)[:, None].repeat(rates.shape[1], 1)

    def update_state(values: np.ndarray) -> None:
        is_known = np.isfinite(values)
        has_demand = is_known & (values != 0)
        probability[is_known] += rates[0] * (has_demand[is_known, None] - probability[is_known])
        demand = values[has_demand, None]
        size[has_demand] = np.where(np.isnan(size[has_demand]), demand, size[has_demand])  # the first demand
        size[has_demand] += rates[1] * (demand - size[has_demand])

    squared_errors = np.zeros_like(probability)
    for values in batch.past:
        squared_errors += np.nan_to_num(values[:, None] - np.nan_to_num(probability * size)) ** 2
        update_state(values)
    best = squared_errors.argmin(1)
    predicted = np.zeros(len(batch.origin_indices))
    for offset, origins in batch.iterate_offsets():
        if offset:
            update_state(batch.updates[offset - 1])
        columns = batch.columns[origins]
        predicted[origins] = np.nan_to_num(probability[columns, best[columns]] * size[columns, best[columns]])
    return predicted[:, None].repeat(horizon, 1)
