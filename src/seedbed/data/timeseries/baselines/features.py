"""The design matrices of ridge regression and boosting. They use all history, independent of a network's window."""

from functools import cached_property
from typing import Any, Self

import numpy as np

from seedbed.baselines.features import Design, Features
from seedbed.data.timeseries import defaults
from seedbed.data.timeseries.covariates import encode_calendar, encode_calendar_ordinal, encode_one_hot, select_cycles
from seedbed.data.timeseries.dataset import ForecastDataset
from seedbed.data.timeseries.profile import Profile
from seedbed.data.timeseries.transform import compute_recent_level

MAX_LAG_COUNT = 28
MAX_WINDOW = 512
COVARIATE_LAG_COUNT = 5
MAX_ONE_HOT_WIDTH = 100
MAX_INTERACTION_COUNT = 120
MAX_SCALED_VALUE = 12.0  # values just after a product launch are far beyond it


class FeatureContext:
    """The window lengths and the lazily fitted profile of `dataset`, which the baselines share."""

    def __init__(self, dataset: ForecastDataset) -> None:
        self.dataset, self.seasons, season = dataset, dataset.fitted["seasons"], dataset.season
        self.level_window = 8 if season < 3 or season > 30 else season * (4 if season < 10 else 1)
        self.window = max(4 * self.level_window, min(season, 200))

    @cached_property
    def profile(self) -> Profile:
        """The profile with the default level window."""
        return Profile(self.dataset, self.seasons, defaults.choose_level_window(self.dataset.season))

    @cached_property
    def fitted(self) -> dict[str, Any]:
        """The calendar cycles and the profile's weights."""
        weights = self.profile.fit_weights(self.dataset.scaler_splits)
        return {"cycles": select_cycles(self.dataset.origins.train_times), "profile": weights}


class ForecastFeatures(Features):
    """Builds feature blocks, (n, features) or (n, horizon, features), from `context`.

    If `for_trees`, it uses ordinal codes in place of most one-hot columns, which is faster.
    """

    def __init__(self, context: FeatureContext, for_trees: bool = False) -> None:
        super().__init__(context.dataset)
        self.context, self.for_trees = context, for_trees
        self.dataset, self.series = context.dataset, context.dataset.series

    def copy_for_data(self, data: Any) -> Self:
        return type(self)(FeatureContext(data.dataset), self.for_trees)

    @cached_property
    def fitted(self) -> dict[str, Any]:
        return self.context.fitted

    @cached_property
    def calendar(self) -> np.ndarray:
        """The calendar features of each distinct date."""
        encode = encode_calendar_ordinal if self.for_trees else encode_calendar
        return encode(self.series.distinct_dates, self.fitted["cycles"])

    def summarize_history(self, history: np.ndarray) -> list[np.ndarray]:
        """Return the latest values of `history` (n, window), and its mean and standard deviation at several lengths."""
        level_window = self.context.level_window
        blocks = [history[:, -min(8 if self.for_trees else MAX_LAG_COUNT, level_window + 5) :]]
        for length in sorted({4, level_window, 2 * level_window, self.context.window}):
            blocks += [history[:, -length:].mean(1), history[:, -length:].std(1)]
        return blocks

    def summarize_past_covariates(self, origins: np.ndarray) -> list[np.ndarray]:
        """Return the latest values and two means of the covariate channels before `origins`."""
        channels = self.dataset.covariates.channels
        if channels.shape[1] == 1 or channels.shape[1] > MAX_ONE_HOT_WIDTH:
            return [channels[origins - 1, 1:]]
        windows = self.series.get_windows(channels, origins, self.context.window)[:, :, 1:]
        latest_values = windows[:, -COVARIATE_LAG_COUNT:].reshape(len(origins), -1)
        return [latest_values, windows[:, -self.context.level_window :].mean(1), windows.mean(1)]

    def build_known_features(self, origins: np.ndarray) -> list[np.ndarray]:
        """Return the horizon step, calendar, known covariates and series IDs for each target of `origins`."""
        covariates, target_rows = self.dataset.covariates, self.series.get_target_rows(origins)
        blocks = [np.broadcast_to(np.arange(target_rows.shape[1]), target_rows.shape)]
        blocks += [covariate.values[target_rows] for covariate in covariates.numeric]
        blocks.append(self.calendar[self.series.date_index[target_rows]])
        for _, codes, _, category_count in covariates.categorical + covariates.ids:
            is_ordinal = category_count > (12 if self.for_trees else MAX_ONE_HOT_WIDTH)
            blocks.append(codes[target_rows] if is_ordinal else encode_one_hot(codes[target_rows], category_count))
        return blocks if self.for_trees else blocks + self.build_interactions(origins, target_rows)

    def build_interactions(self, origins: np.ndarray, target_rows: np.ndarray) -> list[np.ndarray]:
        """Return products of the series IDs of `origins` and the future covariates at `target_rows`."""
        covariates, blocks, capacity = self.dataset.covariates, [], MAX_INTERACTION_COUNT
        for ids in sorted(covariates.ids, key=lambda covariate: covariate.category_count):
            for _, values, _, category_count in covariates.future:
                width = ids.category_count * max(category_count, 1)
                if width <= capacity:
                    capacity -= width
                    future = values[target_rows]
                    future = encode_one_hot(future, category_count) if category_count else future[:, :, None]
                    one_hot_ids = encode_one_hot(ids.values[origins], ids.category_count)
                    blocks.append(one_hot_ids[:, None, :, None] * future[:, :, None, :])
        return blocks

    def build_matrix(self, origins: np.ndarray, shared: list[np.ndarray], by_step: list[np.ndarray]) -> np.ndarray:
        """Join the blocks `shared` and `by_step` and the covariates of `origins` into (n, horizon, features)."""
        shape = (len(origins), self.series.horizon)
        columns = np.column_stack(shared + self.summarize_past_covariates(origins)).astype(np.float32)
        blocks = [np.broadcast_to(columns[:, None], (*shape, columns.shape[1]))]
        for block in by_step + self.build_known_features(origins):
            blocks.append(block.reshape(*shape, block.size // np.prod(shape)))
        return np.concatenate(blocks, axis=2, dtype=np.float32)

    def get_scaled_history(self, origins: np.ndarray, length: int) -> np.ndarray:
        """Return the `length` values before `origins`, relative to the profile's level and scale."""
        profile = self.context.profile
        history = self.series.get_windows(profile.values, origins, length)
        scaled = (history - profile.level[origins, None]) / profile.scale[origins, None]
        return scaled.clip(-MAX_SCALED_VALUE, MAX_SCALED_VALUE)

    def get_seasonal_values(self, origins: np.ndarray, period: int) -> np.ndarray:
        """Return for each target of `origins` the latest value with the same phase in `period`: (n, horizon)."""
        return self.series.filled[self.series.get_lagged_rows(origins, self.series.get_seasonal_lags(period))]


class ProfileResidualFeatures(ForecastFeatures):
    """Centers the targets on the seasonal profile, so that a strong penalty still leaves a good forecast."""

    def __call__(self, origins: np.ndarray) -> Design:
        profile = self.context.profile
        level, scale = profile.level[origins, None], profile.scale[origins, None]
        center = profile.predict(origins, self.fitted["profile"])
        shared_terms, step_terms = profile.compute_terms(origins)
        shared = [shared_terms, *self.summarize_history(self.get_scaled_history(origins, self.context.window))]
        if self.for_trees:  # a linear model would extrapolate these without bound in a growing series
            shared += [level / scale, scale]
        return Design(self.build_matrix(origins, shared, [(center - level) / scale, *step_terms]), center, scale)


class RelativeChangeFeatures(ForecastFeatures):
    """Expresses the targets as relative changes from the recent level, so that covariates act multiplicatively."""

    def __call__(self, origins: np.ndarray) -> Design:
        dataset, context, season = self.dataset, self.context, self.dataset.season
        history = self.series.get_windows(self.series.filled, origins, context.window)
        center, scale = compute_recent_level(history, context.level_window, dataset.fitted["smallest"])
        scale = scale * dataset.get_scale_factors(origins)[:, None]
        periods = {season, 2 * season, *context.seasons}
        if len(context.seasons) > 1:
            periods |= {3 * season, 4 * season}
        by_step = []
        for period in sorted(periods):
            if period > context.window / 2:
                by_step += dataset.compute_seasonal_features(origins, period, context.level_window)
            else:
                by_step.append(((self.get_seasonal_values(origins, period) - center) / scale).clip(-3, 3))
        shared = self.summarize_history(((history - center) / scale).clip(-3, 3))
        return Design(self.build_matrix(origins, shared, by_step), center, scale)


class AutoregressiveFeatures(ForecastFeatures):
    """Lags in original units. It is the only design that can learn reversion to a fixed mean."""

    def __call__(self, origins: np.ndarray) -> Design:
        context, season = self.context, self.dataset.season
        history = self.series.get_windows(self.series.filled, origins, context.window)
        center = history[:, -context.level_window :].mean(1, keepdims=True)
        periods = sorted({season, 2 * season, *context.seasons})
        by_step = [self.get_seasonal_values(origins, period) - center for period in periods]
        return Design(self.build_matrix(origins, [*self.summarize_history(history - center), center], by_step), center)


class LongWindowFeatures(ForecastFeatures):
    """One long window that all horizon steps share, so that its cost does not grow with the horizon."""

    def __call__(self, origins: np.ndarray) -> Design:
        context, profile = self.context, self.context.profile
        length = min(MAX_WINDOW, max(context.window, 2 * max([self.series.horizon, *context.seasons])))
        x = np.column_stack([self.get_scaled_history(origins, length), *self.summarize_past_covariates(origins)])
        return Design(x.astype(np.float32)[:, None], profile.level[origins, None], profile.scale[origins, None])
