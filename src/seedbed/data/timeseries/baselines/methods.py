"""The forecasting baselines: naive rules, classical models of each series, and pooled models of all series."""

from collections.abc import Callable
from functools import partial
from typing import Any, Self

import numpy as np

from seedbed.baselines.base import Baseline, StatelessBaseline, ValidationSet, split_into_chunks
from seedbed.baselines.boosting import Boosting
from seedbed.baselines.features import Design, FeatureBaseline
from seedbed.baselines.ridge import PENALTIES, Ridge
from seedbed.data.base import Data
from seedbed.data.timeseries.baselines import smoothing
from seedbed.data.timeseries.baselines.features import (
    AutoregressiveFeatures,
    FeatureContext,
    LongWindowFeatures,
    ProfileResidualFeatures,
    RelativeChangeFeatures,
)
from seedbed.data.timeseries.baselines.pretrained import forecast_with_chronos
from seedbed.data.timeseries.dataset import ForecastDataset

MAX_TABULAR_HORIZON = 170  # beyond a week of hours, a feature row for each horizon step is too slow
# The absolute-error metrics, which are fitted by reweighting, with the power of a series' scale in each.
SCALE_POWERS = {"mase": 0, "smape": 0, "mae": 1, "wape": 1}
MIN_SCALED_ERROR = 0.3  # smaller errors get the weight of this one
BOOSTING_HYPERPARAMETERS = {"n_iter_no_change": 25, "tol": 0.0}


def create_baselines(data: Data, dataset: ForecastDataset, pretrained: str | None) -> dict[str, Baseline]:
    """Return the baselines of `data`, whose attribute `dataset` they read. `pretrained` names a Chronos-2 model."""
    context = FeatureContext(dataset)
    functions: dict[str, Callable] = {"last_value": forecast_last_value}
    if dataset.season > 1:
        functions["seasonal_naive"] = forecast_seasonal_naive
    functions["recent_mean"] = partial(forecast_recent_mean, length=context.level_window)
    baselines: dict[str, Baseline] = {
        name: StatelessBaseline(data, partial(function, dataset)) for name, function in functions.items()
    }
    baselines["mean"] = GlobalMean(data)

    methods = {"theta": smoothing.forecast_theta, "ets": smoothing.forecast_ets}
    if dataset.fitted["intermittent"]:
        methods["tsb"] = smoothing.forecast_tsb
    for name, method in methods.items():
        baselines[name] = StatelessBaseline(data, partial(forecast_with_smoothing, dataset, method=method))
    if pretrained:
        baselines["chronos2"] = StatelessBaseline(data, partial(forecast_with_chronos, dataset, model_name=pretrained))

    baselines["seasonal_profile"] = SeasonalProfile(data, context)
    if dataset.horizon > MAX_TABULAR_HORIZON:
        return baselines | {"ridge": PooledRidge(data, [LongWindowFeatures(context)])}
    designs = [ProfileResidualFeatures(context), RelativeChangeFeatures(context), AutoregressiveFeatures(context)]
    tree_design = ProfileResidualFeatures(context, for_trees=True)
    baselines["ridge"] = PooledRidge(data, designs)
    baselines["boosting"] = PooledBoosting(data, tree_design, candidates=[BOOSTING_HYPERPARAMETERS])
    return baselines


def forecast_last_value(dataset: ForecastDataset, origins: np.ndarray) -> np.ndarray:
    """Repeat the value of `dataset` before each of `origins`: (n, horizon)."""
    return dataset.series.filled[origins - 1, None].repeat(dataset.horizon, 1)


def forecast_recent_mean(dataset: ForecastDataset, origins: np.ndarray, length: int) -> np.ndarray:
    """Repeat the mean of the `length` values of `dataset` before each of `origins`: (n, horizon)."""
    means = dataset.series.compute_trailing_mean(dataset.series.filled, length)
    return means[origins, None].repeat(dataset.horizon, 1)


def forecast_seasonal_naive(dataset: ForecastDataset, origins: np.ndarray) -> np.ndarray:
    """Return for each target of `origins` the latest known value of up to four seasons before, else the last value."""
    series, season = dataset.series, dataset.season
    predicted = np.full((len(origins), dataset.horizon), np.nan)
    for extra_seasons in range(4):
        rows = origins[:, None] - series.get_seasonal_lags(season) - extra_seasons * season
        is_fillable = np.isnan(predicted) & (rows >= series.first_row[origins, None])
        predicted[is_fillable] = series.values[rows[is_fillable]]
    return np.where(np.isnan(predicted), series.filled[origins - 1, None], predicted)


def forecast_with_smoothing(dataset: ForecastDataset, origins: np.ndarray, method: smoothing.Method) -> np.ndarray:
    """Fit `method` on each series of `dataset` up to its first of `origins`, and forecast. No state is stored."""
    series = dataset.series
    first_rows = series.first_row[origins]
    return smoothing.forecast_series(method, series.values, first_rows, origins, dataset.season, dataset.horizon)


class GlobalMean(Baseline):
    """The mean of all series."""

    data: Any

    def fit(self, examples: np.ndarray) -> None:
        dataset = self.data.dataset
        row_mask = dataset.origins.get_row_mask(self.train_splits)
        self.fitted = {"value": float(np.nanmean(dataset.series.values[row_mask]))}

    def predict(self, examples: np.ndarray) -> np.ndarray:
        return np.full((len(examples), self.data.dataset.horizon), self.fitted["value"])


class SeasonalProfile(Baseline):
    """The forecast of the profile in `context`, which equals that of a zero output under `scaling=seasonal`."""

    def __init__(self, data: Data, context: FeatureContext) -> None:
        super().__init__(data)
        self.context = context

    def copy_for_data(self, data: Any) -> Self:
        return type(self)(data, FeatureContext(data.dataset))

    def fit(self, examples: np.ndarray) -> None:
        self.fitted = {"weights": self.context.profile.fit_weights(self.train_splits)}

    def predict(self, examples: np.ndarray) -> np.ndarray:
        chunks = split_into_chunks(examples, 10 * self.context.dataset.horizon)
        return np.concatenate([self.context.profile.predict(chunk, self.fitted["weights"]) for chunk in chunks])


class PooledBaseline(FeatureBaseline):
    """One model of all series. It selects its own origins, because the training examples depend on `data.window`."""

    data: Any
    scale_power: int | None = None  # None stands for squared errors

    def get_train_origins(self) -> np.ndarray:
        """Return the origins in `train_splits` that follow half a feature window."""
        dataset = self.data.dataset
        return dataset.origins.get_train_origins(self.train_splits, FeatureContext(dataset).window // 2)

    def tune(self, examples: np.ndarray, validation: ValidationSet) -> None:
        self.scale_power = SCALE_POWERS.get(validation.metric.name)
        examples = self.get_train_origins()
        if "val" not in self.data.splits:
            steps = self.data.dataset.panel.steps[examples]
            is_late = steps >= np.quantile(steps, 0.85)
            validation = ValidationSet(self.data, examples[is_late], validation.metric)
            examples = examples if is_late.all() else examples[~is_late]
        super().tune(examples, validation)

    def fit(self, examples: np.ndarray) -> None:
        super().fit(self.get_train_origins())

    def get_scaled_targets(self, examples: np.ndarray, design: Design) -> tuple[np.ndarray, np.ndarray]:
        dataset = self.data.dataset
        targets = (dataset.origins.get_targets(examples, self.train_splits) - design.center) / design.scale
        is_used, targets = np.isfinite(targets), np.nan_to_num(targets)
        is_used &= dataset.get_scale_factors(examples)[:, None] == 1  # a launch from zero is an extreme outlier
        if self.scale_power is None:
            return targets, is_used * np.square(design.scale)
        return targets, is_used * self.compute_absolute_error_weights(examples, targets, design)

    def compute_absolute_error_weights(self, examples: np.ndarray, targets: np.ndarray, design: Design) -> Any:
        """Return weights under which squared errors on the scaled `targets` of `examples` approximate absolute ones."""
        features: Any = self.designs[0]
        profile = features.context.profile
        scale = profile.scale[examples, None]
        errors = design.center + design.scale * targets - profile.predict(examples, features.fitted["profile"])
        scaled_errors = np.maximum(np.abs(errors) / scale, MIN_SCALED_ERROR)
        return (design.scale / scale) ** 2 * scale**self.scale_power / scaled_errors


class PooledRidge(PooledBaseline, Ridge):
    """A ridge regression for each horizon step."""

    def tune(self, examples: np.ndarray, validation: ValidationSet) -> None:
        """With few `examples`, `validation` is small too, so weak penalties and further designs are not tried."""
        origins, all_designs = self.get_train_origins(), self.designs
        features_per_example = self.designs[0](origins[:1]).x.shape[2] / len(origins)
        min_penalty = min(features_per_example, 1) ** 2
        self.penalties = tuple(penalty for penalty in (*PENALTIES, 100.0) if penalty >= min_penalty)
        if features_per_example > 0.05 and not self.data.dataset.schema.future:
            self.designs = self.designs[:1]
        if validation.metric.name in SCALE_POWERS:  # these need a scale, which AutoregressiveFeatures lacks
            self.designs = self.designs[:2]
        super().tune(examples, validation)
        self.designs = all_designs  # the stored state has an entry for each


class PooledBoosting(PooledBaseline, Boosting):
    """One boosted model for all horizon steps."""

    max_matrix_elements = 3_000_000
