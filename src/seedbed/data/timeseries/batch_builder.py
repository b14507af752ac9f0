"""Building a network's batches from a `ForecastDataset`, and converting its outputs back to original units."""

from collections.abc import Sequence

import numpy as np
import torch

from seedbed.data.base import DataSpec, build_regression_targets
from seedbed.data.batches import Batch
from seedbed.data.timeseries.covariates import encode_calendar
from seedbed.data.timeseries.dataset import ForecastDataset
from seedbed.data.timeseries.profile import Profile
from seedbed.data.timeseries.transform import TargetScaler

UNSCALE_CHUNK_SIZE = 100_000  # targets; limits the memory of windows and profile terms


class BatchBuilder:
    """Gathers scaled windows of `dataset` as `dataset.fitted["inputs"]` says.

    `series_embedding` and `level_weight` are the config keys of `TimeSeries`.
    """

    def __init__(self, dataset: ForecastDataset, series_embedding: bool, level_weight: float) -> None:
        self.dataset, self.series, self.fitted = dataset, dataset.series, dataset.fitted
        self.level_weight = level_weight
        inputs = dataset.fitted["inputs"]
        self.window, self.scaling = inputs["window"], inputs["scaling"]
        self.seasons, self.level_window = inputs["seasons"], inputs["level_window"]
        self.scaler = TargetScaler(dataset.fitted)
        self.categorical = dataset.covariates.categorical + (dataset.covariates.ids if series_embedding else [])
        self.calendar = encode_calendar(self.series.distinct_dates, dataset.fitted["cycles"])
        self.has_unknown_targets = dataset.horizon > 1 or bool(np.isnan(self.series.values).any())
        if self.scaling == "seasonal":
            self.profile = Profile(dataset, self.seasons, self.level_window)

    def fit_scaler(self) -> None:
        """Add to `fitted` the factors that normalize the scaled inputs, the targets and the example weights."""
        fitted, dataset = self.fitted, self.dataset
        fitted |= {"relative": 1.0, "typical": 1.0}
        if self.scaling in ("series", "global"):
            return
        origins = dataset.origins.get_train_origins(dataset.scaler_splits, self.window)
        max_count = 20_000 if dataset.horizon <= 10 else max(1000, 200_000 // dataset.horizon)
        origins = origins[:: max(1, len(origins) // max_count)]
        if self.scaling == "seasonal":
            fitted |= {"profile": self.profile.fit_weights(dataset.scaler_splits), "input_scale": 1.0}
        inputs = self.get_scaler_inputs(origins)
        center, scale = self.scaler.compute_center_and_scale(inputs)
        magnitudes = np.abs((dataset.origins.get_targets(origins) - center) / scale)
        magnitudes = np.minimum(magnitudes, np.nanquantile(magnitudes, 0.99))
        if self.scaling == "seasonal":
            fitted["input_scale"] = float(np.abs(self.scaler.scale_history(inputs, center, scale)).mean()) or 1.0
            fitted["relative"] = max(float(np.nanmean(magnitudes)), 1e-3)
        else:
            fitted["relative"] = float(np.sqrt(np.nanmean(magnitudes**2))) or 1.0
        fitted["typical"] = float(np.mean((scale * fitted["relative"]) ** self.level_weight))

    def build_spec(self, origins: np.ndarray, context_width: int) -> DataSpec:
        """Return the spec of the batch of `origins`, for a network whose context layers have `context_width`."""
        batch = self.build_batch(origins, ())
        context_size = batch["context"].shape[1] if "context" in batch else 0
        code_count = sum(covariate.step_count * (covariate.category_count + 1) for covariate in self.categorical)
        return DataSpec(tuple(batch["x"].shape[1:]), self.dataset.horizon, context_size, code_count, context_width)

    def get_scaler_inputs(self, origins: np.ndarray) -> dict[str, np.ndarray]:
        """Return the `inputs` of `TargetScaler` for `origins`."""
        if self.scaling == "seasonal":
            return {
                "history": self.series.get_windows(self.profile.values, origins, self.window),
                "level": self.profile.level[origins, None],
                "spread": self.profile.scale[origins, None],
                "center": self.profile.predict(origins, self.fitted["profile"]),
            }
        inputs = {"history": self.series.get_windows(self.series.filled, origins, self.window)}
        if self.scaling == "series":
            statistics = self.dataset.statistics.table[self.dataset.panel.series[origins]]
            inputs |= {"center": statistics[:, :1], "scale": statistics[:, 1:2]}
        return inputs

    def build_batch(self, origins: np.ndarray, train_splits: Sequence[str]) -> Batch:
        """Return the batch of `origins`, with x (n, window, channels) and y (n, horizon) within `train_splits`."""
        inputs = self.get_scaler_inputs(origins)
        center, scale = self.scaler.compute_center_and_scale(inputs)
        x = self.series.get_windows(self.dataset.covariates.channels, origins, self.window)
        x[:, :, 0] = self.scaler.scale_history(inputs, center, scale)
        arrays = {"x": x} | self.build_context(origins)

        targets = self.dataset.origins.get_targets(origins, train_splits)
        weights = np.isfinite(targets) if self.has_unknown_targets else None
        if self.scaling in ("seasonal", "window") and self.level_weight:
            level_weights = scale**self.level_weight / self.fitted["typical"]
            weights = level_weights if weights is None else weights * level_weights
        if weights is not None:
            arrays["weight"] = weights.astype(np.float32)
        batch = {name: torch.from_numpy(values) for name, values in arrays.items()}
        return batch | build_regression_targets(*map(torch.from_numpy, (targets, center, scale)))

    def build_context(self, origins: np.ndarray) -> dict[str, np.ndarray]:
        """Return the batch entries "context" and "codes": what is known about the target dates of `origins`."""
        dataset, arrays = self.dataset, {}
        varies_by_step = dataset.horizon > 1 and dataset.schema.future
        target_rows = self.series.get_target_rows(origins) if varies_by_step else origins[:, None]
        blocks = [values[target_rows[:, :step_count]] for _, values, step_count, _ in dataset.covariates.numeric]
        if self.scaling != "seasonal":
            for period in self.seasons:
                features = dataset.compute_seasonal_features(origins, period, self.level_window)
                blocks.append((np.hstack(features) / self.fitted["relative"]).astype(np.float32))
        if blocks or self.fitted["cycles"]:
            arrays["context"] = np.hstack([*blocks, self.calendar[self.series.date_index[origins]]])
        if self.categorical:
            codes, offset = [], 0  # each covariate and step has its own index range in one embedding table
            for _, values, step_count, category_count in self.categorical:
                codes.append(
                    values[target_rows[:, :step_count]] + offset + np.arange(step_count) * (category_count + 1)
                )
                offset += step_count * (category_count + 1)
            arrays["codes"] = np.hstack(codes)
        return arrays

    def unscale_predictions(self, origins: np.ndarray, predicted: np.ndarray) -> np.ndarray:
        """Return a network's `predicted` values (n, horizon) for `origins` in original units."""
        values = np.empty(predicted.shape)
        chunk_size = max(1, UNSCALE_CHUNK_SIZE // self.dataset.horizon)
        for start in range(0, len(origins), chunk_size):
            chunk = slice(start, start + chunk_size)
            center, scale = self.scaler.compute_center_and_scale(self.get_scaler_inputs(origins[chunk]))
            values[chunk] = center + scale * predicted[chunk]
        return values

    def get_input_columns(self, context_size: int) -> dict[str, list[tuple[str, list[int]]]]:
        """Return `Data.get_input_columns` for batches whose "context" has `context_size` columns."""
        covariates, calendar_size = self.dataset.covariates, self.calendar.shape[1]
        context_names = [covariate.name for covariate in covariates.numeric for _ in range(covariate.step_count)]
        context_names += ["earlier seasons"] * (context_size - len(context_names) - calendar_size)
        names_by_key = {
            "x": ["the target's window", *covariates.channel_names],
            "context": context_names + ["calendar"] * calendar_size,
            "codes": [covariate.name for covariate in self.categorical for _ in range(covariate.step_count)],
        }
        columns: dict[str, list[tuple[str, list[int]]]] = {}
        for key, names in names_by_key.items():
            for name in dict.fromkeys(names):
                indices = [index for index, other_name in enumerate(names) if other_name == name]
                columns.setdefault(name, []).append((key, indices))
        return columns
