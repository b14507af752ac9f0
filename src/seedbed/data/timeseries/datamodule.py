"""The forecasting DataModule, composed of a reader, a splitter, a dataset and a batch builder."""

import copy
from dataclasses import dataclass
from importlib.util import find_spec
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from seedbed.data.base import Source
from seedbed.data.batches import Batch
from seedbed.data.common.panel import Panel
from seedbed.data.common.panel_reader import create_component
from seedbed.data.readers.m5 import build_weekly_panel
from seedbed.data.timeseries import defaults
from seedbed.data.timeseries.batch_builder import BatchBuilder
from seedbed.data.timeseries.config import TimeSeriesConfig
from seedbed.data.timeseries.covariates import select_cycles
from seedbed.data.timeseries.dataset import ForecastDataset
from seedbed.data.timeseries.effects import fit_effect_slopes
from seedbed.data.timeseries.origins import OriginIndex
from seedbed.data.timeseries.reader import ForecastReader
from seedbed.data.timeseries.splitter import ForecastSplitter
from seedbed.data.timeseries.statistics import fit_seasons, fit_statistics, get_fitted_indices, look_up_statistics
from seedbed.data.timeseries.summary import describe_absent_series, describe_splits
from seedbed.data.timeseries.target_series import TargetSeries
from seedbed.data.timeseries.transform import ForecastTransform
from seedbed.errors import UserError, import_extra
from seedbed.metrics import GroundTruth

SHORT_HISTORY_REMEDY = "Give a longer history, or change data.val_size and data.test_size."
CHECKED_HISTORY_LENGTH = 28  # unseen covariate values further before a forecast's origin get no message


@dataclass(eq=False, kw_only=True)
class TimeSeries(TimeSeriesConfig):
    """A panel of series. An example is an origin: `window` rows before it are the input, `horizon` rows the targets.

    `TimeSeriesConfig` documents the constructor arguments.
    """

    kind = "forecast"
    has_static_examples = True
    is_exportable = True

    def get_source(self) -> Source:
        """Return the training table."""
        return [self.resolve_path()]

    def read_panel(self, source: Source, is_training: bool) -> Panel:
        """Read `source` onto a regular time grid. If `is_training`, its formats and timeline go into `fitted`."""
        return create_component(ForecastReader, self, is_training=is_training).read(source)

    def load(self) -> None:
        if self.pretrained and not find_spec("chronos"):
            import_extra("chronos")  # raises the installation hint before training starts
        panel = self.read_panel(self.get_source(), is_training=True)
        row_masks, sizes = create_component(ForecastSplitter, self).split_rows(panel)
        self.val_size, self.test_size = sizes.val_size, sizes.test_size
        origins = OriginIndex(TargetSeries(panel, self.schema.target_column, self.horizon), row_masks)
        if not len(origins.get_train_origins(["train"], min_history=1)):
            raise UserError(f"No series has two known values before the val and test splits. {SHORT_HISTORY_REMEDY}")

        self.fitted |= fit_statistics(self.schema, origins, row_masks["train"])
        self.fitted |= fit_seasons(origins, self.timeline, self.season)
        self.fitted |= self.choose_network_inputs(origins)
        self.season = self.fitted["season"]
        examples = origins.select_examples(self.fitted["inputs"]["window"], self.max_origins, self.fitted["season"])
        self.set_splits(examples, SHORT_HISTORY_REMEDY)
        self.fit_dataset(ForecastDataset(self.schema, origins, self.fitted))
        self.batch_size = self.batch_size or defaults.choose_batch_size(len(self.splits["train"]))
        self.report_loaded_data()

    def choose_network_inputs(self, origins: OriginIndex) -> dict[str, Any]:
        """Return the `fitted` entries "inputs" and "cycles", with defaults from the training rows of `origins`."""
        scaling = self.scaling
        if scaling == "by_size":
            is_large = len(origins.get_train_origins(["train"], 1)) >= defaults.MIN_WINDOW_SCALING_EXAMPLES
            scaling = "window" if is_large else "seasonal"
        has_profile = scaling == "seasonal"
        level_window = self.level_window or defaults.choose_level_window(self.fitted["season"])
        date_count = origins.median_train_length
        window = self.window or defaults.choose_window(level_window, self.horizon, date_count, has_profile)
        max_length = int(np.bincount(origins.series.panel.series).max())
        if window > max(max_length, 400):
            raise UserError(f"data.window={window} is longer than the longest series ({max_length:,} dates). Lower it.")
        default_seasons = self.fitted["seasons"] if has_profile else []
        inputs = {
            "window": window,
            "level_window": level_window if has_profile else self.level_window or window,
            "seasons": list(default_seasons if self.seasons is None else self.seasons),
            "scaling": scaling,
        }
        min_repeats = 2.5 if has_profile else 1.5  # the profile already covers a cycle with few repeats
        return {"inputs": inputs, "cycles": select_cycles(origins.train_times, min_repeats) if self.calendar else []}

    def set_dataset(self, dataset: ForecastDataset) -> None:
        """Serve batches from `dataset`."""
        self.dataset = dataset
        self.batch_builder = BatchBuilder(dataset, self.series_embedding, self.level_weight)
        self.window, self.scaling = self.batch_builder.window, self.batch_builder.scaling
        self.has_negative_history = False  # true if `load_unlabelled` forecasts from negative values

    def fit_dataset(self, dataset: ForecastDataset) -> None:
        """Serve batches from `dataset`, and fit the covariate effects, the scaler and `spec` on it."""
        self.fitted["effects"] = fit_effect_slopes(dataset)
        self.set_dataset(dataset)
        self.batch_builder.fit_scaler()
        self.spec = self.batch_builder.build_spec(self.splits["train"][:1], self.context_width)

    def report_loaded_data(self) -> None:
        """Put a summary before the reader's messages, and warnings about the splits after them."""
        seasons = ", ".join(map(str, self.fitted["inputs"]["seasons"])) or "none"
        self.messages[:0] = [
            *describe_splits(self.dataset, self.timeline, self.splits),
            f"network: window {self.window}, {self.scaling} scaling, seasons {seasons}, batch size {self.batch_size}, "
            f"{self.get_epoch_size():,} examples per epoch out of {len(self.splits['train']):,}",
        ]
        self.messages += self.dataset.describe_unseen_covariates(~self.dataset.origins.row_masks["train"])
        self.messages += describe_absent_series(self.dataset, self.splits, self.split)
        if self.pretrained:
            self.messages.append(
                f"{self.pretrained} was pretrained on public data, which may include these series: "
                "its scores, and the blend's, can then be optimistic"
            )

    def prepare_refit(self, train_splits: tuple[str, ...]) -> "TimeSeries":
        """Refit the categories and scalers on `train_splits` if those hold values that training did not cover."""
        origins = self.dataset.origins
        row_mask = origins.get_row_mask(train_splits)
        if not self.dataset.has_unfitted_values(row_mask):
            return self
        data = copy.copy(self)
        data.fitted, data.messages = self.fitted | fit_statistics(self.schema, origins, row_mask), []
        # These two select the loss and the baselines, which a refit must keep.
        data.fitted["intermittent"] = self.fitted["intermittent"]
        data.fitted["proportional"] &= self.fitted["proportional"]
        data.fit_dataset(ForecastDataset(self.schema, origins, data.fitted, scaler_splits=train_splits))
        return data

    def load_unlabelled(self, source: Source, every_window: bool) -> np.ndarray:
        schema = self.schema
        self.season = self.fitted["season"]
        panel = self.read_panel(source, is_training=False)
        statistics = look_up_statistics(panel, schema.target_column, self.fitted)
        if (is_new := get_fitted_indices(panel, self.fitted) < 0).any():
            self.messages.append(f"{is_new.sum():,} series are new to the model ({panel.format_series_names(is_new)})")
        if not every_window:
            reader = create_component(ForecastReader, self, is_training=False)
            panel, examples = reader.extend_to_future(panel, self.horizon)
        series = TargetSeries(panel, schema.target_column, self.horizon)
        origins, is_checked = OriginIndex(series, {}), np.full(len(series.values), every_window)
        if every_window:
            examples = origins.get_scored_origins(is_checked)
        else:
            is_checked[series.get_lagged_rows(examples, np.arange(1 - self.horizon, CHECKED_HISTORY_LENGTH + 1))] = True
        if not len(examples):
            raise UserError("No series has a known value after its first, so there is no window to predict from.")

        self.set_dataset(ForecastDataset(schema, origins, self.fitted, statistics))
        self.messages += self.dataset.describe_unseen_covariates(is_checked)
        if not every_window:
            self.has_negative_history = bool(np.any(series.values < 0))
            if len(padded := examples[examples - series.first_row[examples] < self.batch_builder.window]):
                names = panel.format_series_names(panel.series[padded])
                self.messages.append(
                    f"{len(padded):,} series are shorter than the window, and are left-padded ({names})"
                )
        return examples

    def load_labelled(self, source: Source) -> np.ndarray:
        """Return the origins in `source` except those at the start of a series, where no model has enough history."""
        examples, series = self.load_unlabelled(source, every_window=True), self.dataset.series
        first_rows, last_rows = series.first_row[examples], series.last_row[examples]
        min_history = np.minimum(2 * defaults.choose_level_window(self.dataset.season), (last_rows - first_rows) // 4)
        is_latest = np.diff(self.panel.series[examples], append=-1) != 0
        return examples[(examples - first_rows >= min_history) | is_latest]

    @property
    def panel(self) -> Panel:
        """The rows that were loaded last."""
        return self.dataset.panel

    @property
    def default_split_size(self) -> int | None:
        """The dates in val and in test where their size is None. None derives it from the amount of data."""
        return None

    @property
    def default_loss(self) -> str:
        """MAE is more robust on a few noisy series, but would forecast zero for intermittent demand."""
        return "mae" if self.scaling == "seasonal" and not self.fitted["intermittent"] else "mse"

    def baselines(self) -> dict[str, Any]:
        from seedbed.data.timeseries.baselines.methods import create_baselines  # scikit-learn is slow to import

        return create_baselines(self, self.dataset, self.pretrained)

    def create_transform(self) -> ForecastTransform:
        return ForecastTransform(self)

    def gather(self, examples: Tensor) -> Batch:
        return self.batch_builder.build_batch(examples.numpy(), self.train_splits)

    def unscale(self, examples: np.ndarray, predicted: np.ndarray) -> np.ndarray:
        return self.batch_builder.unscale_predictions(examples, predicted)

    def clip_predictions(self, predicted: np.ndarray) -> np.ndarray:
        is_non_negative = self.fitted["never_negative"] and not self.has_negative_history
        return np.maximum(predicted, 0) if is_non_negative else predicted

    def get_input_columns(self) -> dict[str, list[tuple[str, list[int]]]]:
        return self.batch_builder.get_input_columns(self.spec.context)

    def get_targets(self, examples: np.ndarray) -> np.ndarray:
        return self.dataset.origins.get_targets(examples)

    def get_ground_truth(self, examples: np.ndarray) -> GroundTruth:
        return self.dataset.get_ground_truth(examples)

    def get_interval_scale(self, examples: np.ndarray) -> np.ndarray:
        return self.dataset.get_interval_scale(examples)

    def group_ids(self, examples: np.ndarray) -> np.ndarray:
        return self.panel.steps[self.dataset.series.get_target_rows(examples).ravel()]

    def get_row_identifiers(self, examples: np.ndarray) -> pd.DataFrame:
        series = self.dataset.series
        rows = series.get_target_rows(examples).ravel()
        frame = self.panel.ids.iloc[self.panel.series[rows]].reset_index(drop=True)
        frame = frame.rename(columns=lambda name: f"{name}_id" if name in ("time", "step") else name)
        dates = pd.Series(np.asarray(self.timeline.format_iso(series.distinct_dates))).array
        steps = np.tile(np.arange(1, self.horizon + 1), len(examples))
        return frame.assign(time=dates.take(series.date_index[rows]), step=steps)

    def get_seen_mask(self, examples: np.ndarray, includes_test: bool) -> np.ndarray:
        """Return which `examples` of a new input start in a period used for training, also test if `includes_test`."""
        indices = get_fitted_indices(self.panel, self.fitted)[self.panel.series[examples]]
        last_times = self.fitted["series"]["last" if includes_test else "last_before_test"]
        return (indices >= 0) & (self.dataset.series.get_numeric_times(examples) <= last_times[indices])

    def get_train_examples(self) -> np.ndarray:
        """A refit also gets the windows that cross the boundaries between its splits."""
        if list(self.train_splits) == ["train"]:
            return self.splits["train"]
        return self.dataset.origins.get_train_origins(self.train_splits, self.batch_builder.window)

    def get_epoch_size(self) -> int:
        example_count = len(self.get_train_examples())
        if self.epoch_examples is None:
            return defaults.choose_epoch_size(example_count, self.batch_size or 1)
        return example_count if self.epoch_examples == "all" else self.epoch_examples

    def get_epoch_order(self, seed: int, epoch: int) -> Tensor:
        examples, size = self.get_train_examples(), self.get_epoch_size()
        if not self.shuffle:
            return torch.from_numpy(examples.take(epoch * size + np.arange(size), mode="wrap"))
        generator = np.random.default_rng([seed, epoch])
        permutations = [generator.permutation(examples) for _ in range(0, size, len(examples))]
        return torch.from_numpy(np.concatenate(permutations)[:size])


@dataclass(eq=False, kw_only=True)
class M5(TimeSeries):
    """A `TimeSeries` whose `path` may be a directory of the raw competition files, which it aggregates by week."""

    has_static_examples = True
    is_exportable = True

    def get_source(self) -> Source:
        path = self.resolve_path()
        return build_weekly_panel(path) if path.is_dir() else [path]
