"""The remaining-useful-life DataModule, composed of a reader, RUL targets and scaled sensor channels."""

import copy
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from seedbed.data.base import DataSpec, Source, build_regression_targets, compute_mean_and_std
from seedbed.data.batches import Batch
from seedbed.data.common.panel import Panel, PanelData
from seedbed.data.common.panel_reader import create_component
from seedbed.data.readers import cmapss
from seedbed.data.run_to_failure.reader import Fleet, FleetReader
from seedbed.data.run_to_failure.sensors import SensorChannels, compute_ages, fit_sensor_statistics
from seedbed.data.run_to_failure.targets import RulTargets
from seedbed.data.run_to_failure.transform import SensorTransform
from seedbed.data.splits import split_groups
from seedbed.errors import UserError
from seedbed.metrics import GroundTruth
from seedbed.utils.validation import NonNegativeInt, PositiveFloat, PositiveInt, StrictBool


@dataclass(eq=False, kw_only=True)
class RunToFailure(PanelData):
    """Sensor histories, split by machine. An example is the last row of a window, and its target the RUL there.

    Args:
        unit: The columns that identify a machine.
        failed: A column that is true for the machines that failed. None means that all did.
        sensors: The input columns. None takes every other numeric column.
        ignore: Columns that are not sensors.
        conditions: Columns that define the operating regime, within which sensors are standardized.
        window: The number of rows in an example.
        cap: The upper limit of the targets.
        clip: Whether to clip predictions to the range from 0 to `cap`.
        scale_target: Whether a network's targets are divided by the highest in training.
        pad: Whether histories shorter than `window` are examples too.
        age: Whether to add the machine's age as a channel.
        drift: If positive, add each sensor's change from its mean over the machine's first `drift` rows.
    """

    kind = "remaining_life"
    has_static_examples = True
    is_exportable = True
    network_keys = ("scale_target", "age", "drift")

    unit: str | list[str] = "unit"
    failed: str | None = None
    sensors: list[str] | None = None
    ignore: list[str] | None = None
    conditions: list[str] | None = None
    window: PositiveInt = 28
    cap: PositiveFloat | None = None
    clip: StrictBool = True
    scale_target: StrictBool = True
    pad: StrictBool = True
    age: StrictBool = True
    drift: NonNegativeInt = 0

    def read(self) -> Fleet:
        """Return the fleet to train on. Its machines that have a `final_rul` are the test split."""
        return self.read_fleet([self.resolve_path()], is_labelled=True)

    def read_fleet(self, source: Source, is_labelled: bool) -> Fleet:
        """Return the fleet in `source`, with its failures if `is_labelled`."""
        return create_component(FleetReader, self).read(source, is_labelled)

    def load(self) -> None:
        fleet = self.read()
        create_component(FleetReader, self).check_leaks(fleet)
        self.fleet, self.rul = fleet, RulTargets(fleet, self.cap)
        self.split_machines()
        self.rul.restrict_scoring(self.machine_splits != "test")
        self.fitted["scoring_horizon"] = self.rul.horizon
        self.rul.impute_lives(self.machine_splits)
        self.fit_scalers(["train"])
        self.encode_fleet()

        counts = ", ".join(f"{split} {np.sum(self.machine_splits == split)}" for split in self.splits)
        self.messages[:0] = [
            f"{len(fleet.clock):,} rows, {len(fleet.panel.ids):,} machines ({counts}), {fleet.time_description}",
            f"sensors: {', '.join(self.fitted['sensors'])}; operating regimes: {len(self.fitted['means'])}",
        ]
        if message := self.rul.describe_scoring(self.splits["test"]):
            self.record_message(message)
        for split, examples in self.splits.items():
            self.rul.require_failure(examples, f"the {split} split")

    def split_machines(self) -> None:
        """Set `machine_splits`, the split of each machine stratified by failure, and `splits`."""
        fleet, machine_count = self.fleet, len(self.panel.ids)
        fixed_splits = np.where(np.isnan(fleet.final_rul), "", "test")
        machines_by_split = split_groups(self, np.arange(machine_count), ~fleet.has_failed, fixed_splits)
        self.machine_splits = np.full(machine_count, "", object)
        examples, is_example = {}, self.get_example_mask()
        for split, machine_ids in machines_by_split.items():
            self.machine_splits[machine_ids] = split
            examples[split] = np.flatnonzero(is_example & np.isin(self.panel.series, machine_ids))
        remedy = f"There are {machine_count} machines. Add machines, or lower data.folds, data.val_size or data.window."
        self.set_splits(examples, remedy)

    def get_example_mask(self) -> np.ndarray:
        """Return which rows are examples. A machine that has a `final_rul` has one, at its last row."""
        has_window = self.pad | (self.panel.compute_run_lengths() >= self.window - 1)
        return np.where(np.isnan(self.fleet.final_rul)[self.panel.series], has_window, self.panel.get_last_row_mask())

    def fit_scalers(self, train_splits: Sequence[str]) -> None:
        """Fit the sensor, target and age statistics on the machines of `train_splits`."""
        fleet, panel = self.fleet, self.panel
        is_train_machine = np.isin(self.machine_splits, train_splits)
        is_train_row = is_train_machine[panel.series]
        values = panel.values[fleet.sensors][is_train_row]
        self.fitted["sensors"] = sensors = list(values.columns[values.max() > values.min()])
        if not sensors:
            raise UserError("No numeric sensor column varies. Check the file, or list the columns in data.sensors.")
        if constant_sensors := [name for name in fleet.sensors if name not in sensors]:
            self.messages.append(f"constant in training, so dropped: {', '.join(constant_sensors)}")
        readings, conditions = (fleet.get_filled_values(names)[is_train_row] for names in (sensors, fleet.conditions))
        self.fitted |= fit_sensor_statistics(readings, conditions)
        examples = np.concatenate([self.splits[split] for split in train_splits])
        max_target = float(self.rul.get_training_targets(examples).max()) or 1.0
        self.fitted["scale"] = max_target if self.scale_target else 1.0
        if not isinstance(panel.times, pd.DatetimeIndex):
            # Numeric times are ages if they start at about the same value in all machines.
            starts = fleet.clock[panel.get_first_rows()][is_train_machine]
            ends = fleet.clock[panel.get_last_row_mask()][is_train_machine]
            self.fitted["counts_age"] = bool(np.ptp(starts) <= 0.2 * np.median(ends - starts))
        self.fitted["age"] = list(compute_mean_and_std(compute_ages(fleet, self.fitted)[is_train_row, None]))

    def encode_fleet(self) -> None:
        """Set `channels` and `spec` from `fleet` and `fitted`."""
        self.channels = SensorChannels(self.fleet, self.fitted, self.drift, self.age)
        self.spec = DataSpec((self.window, self.channels.values.shape[1]), 1)

    def prepare_refit(self, train_splits: tuple[str, ...]) -> "RunToFailure":
        """Refit the scalers on `train_splits` if those add a varying sensor or an operating regime."""
        data = copy.copy(self)
        data.fitted, data.messages = dict(self.fitted), []
        data.fit_scalers(train_splits)
        if data.fitted["sensors"] == self.fitted["sensors"] and len(data.fitted["means"]) == len(self.fitted["means"]):
            return self
        data.encode_fleet()
        return data

    def load_unlabelled(self, source: Source, every_window: bool) -> np.ndarray:
        self.fleet = self.read_fleet(source, is_labelled=False)
        self.rul = RulTargets(self.fleet, self.cap)
        self.encode_fleet()
        return np.flatnonzero(every_window | self.panel.get_last_row_mask())

    def load_labelled(self, source: Source) -> np.ndarray:
        self.fleet = self.read_fleet(source, is_labelled=True)
        self.rul = RulTargets(self.fleet, self.cap)
        examples = np.flatnonzero(self.get_example_mask())
        if not len(examples):
            raise UserError(f"No machine has the {self.window} rows that data.window needs.")
        self.rul.restrict_scoring(np.ones(len(self.panel.ids), bool))
        if message := self.rul.describe_scoring(examples):
            self.record_message(message)
        self.rul.require_failure(examples, "the input")
        self.encode_fleet()
        return examples

    @property
    def panel(self) -> Panel:
        """The rows that were loaded last."""
        return self.fleet.panel

    def baselines(self) -> dict[str, Any]:
        from seedbed.data.run_to_failure.baselines import create_baselines  # scikit-learn is slow to import

        return create_baselines(self)

    def create_transform(self) -> SensorTransform:
        return SensorTransform(self)

    def gather(self, examples: Tensor) -> Batch:
        rows = examples.numpy()
        x = torch.from_numpy(self.channels.values.take(self.channels.get_window_rows(rows, self.window), axis=0))
        scale = torch.full((1, 1), self.fitted["scale"], dtype=torch.float64)
        return {
            "x": x,
            **build_regression_targets(torch.from_numpy(self.rul.get_training_targets(rows)), 0 * scale, scale),
        }

    def unscale(self, examples: np.ndarray, predicted: np.ndarray) -> np.ndarray:
        return self.fitted["scale"] * predicted.astype(float)

    def clip_predictions(self, predicted: np.ndarray) -> np.ndarray:
        return predicted.clip(0, self.cap) if self.clip else predicted

    def get_targets(self, examples: np.ndarray) -> np.ndarray:
        return self.rul.get_scored_targets(examples)

    def flatten_to_rows(self, examples: np.ndarray, values: np.ndarray) -> np.ndarray:
        """Return the scored rows of `values`. Floats are remaining lives, which are limited to the scoring horizon."""
        rows = super().flatten_to_rows(examples, values)
        return np.minimum(rows, self.rul.horizon) if rows.dtype.kind == "f" else rows

    def get_ground_truth(self, examples: np.ndarray) -> GroundTruth:
        ground_truth = super().get_ground_truth(examples)
        if not self.rul.has_unequal_weights():
            return ground_truth
        return replace(ground_truth, weight=self.rul.weights[self.rul.select_scored(examples)])

    def group_ids(self, examples: np.ndarray) -> np.ndarray:
        return self.panel.series[examples]

    def get_row_identifiers(self, examples: np.ndarray) -> pd.DataFrame:
        names, rul = np.array(self.panel.get_series_names())[self.panel.series[examples]], self.rul
        frame = pd.DataFrame({"unit": names, "time": self.timeline.format_iso(self.panel.times[examples])})
        if np.isfinite(rul.horizon):
            frame["censored"] = (rul.observed_lives[examples] >= rul.horizon).astype(int)
        return frame.assign(weight=rul.weights[examples]) if rul.has_unequal_weights() else frame

    def compute_extra_scores(self, examples: np.ndarray, predicted: np.ndarray) -> dict[str, float]:
        return self.rul.compute_extra_scores(examples, predicted.ravel().astype(float))

    def get_extra_arrays(self, examples: np.ndarray) -> dict[str, np.ndarray]:
        return {"time": self.channels.ages[self.rul.select_scored(examples)].astype(float)}

    def get_input_columns(self) -> dict[str, list[tuple[str, list[int]]]]:
        sensors = self.fitted["sensors"]
        columns = {
            name: [("x", [index, len(sensors) + index] if self.drift else [index])]
            for index, name in enumerate(sensors)
        }
        if self.age:
            columns["age of the unit"] = [("x", [self.spec.shape[1] - 1])]
        return columns


@dataclass(eq=False, kw_only=True)
class Cmapss(RunToFailure):
    """NASA's C-MAPSS turbofans. The official test is one prediction at each test engine's last cycle.

    Args:
        subset: Which of the four fleets in the directory `path` to read.
    """

    has_static_examples = True
    is_exportable = True

    subset: Literal["FD001", "FD002", "FD003", "FD004"] = "FD001"

    def read(self) -> Fleet:
        directory = self.resolve_path()
        self.files = sorted(directory.glob(f"*_{self.subset}.txt*"))
        train, test, test_rul = cmapss.read_cmapss(directory, self.subset)
        # Both files number their engines from 1, so the training engines are renumbered after the test engines.
        engines = pd.concat([test, train.assign(unit=train.unit + test.unit.max())], ignore_index=True)
        final_rul = np.concatenate([test_rul, np.full(train.unit.nunique(), np.nan)])
        return replace(self.read_fleet(engines, is_labelled=True), final_rul=final_rul)

    def read_fleet(self, source: Source, is_labelled: bool) -> Fleet:
        """Also accepts a `source` in NASA's headerless format. Their directory stands for this subset's test file."""
        if isinstance(source, list) and len(source) == 1:
            path = source[0] / f"test_{self.subset}.txt" if source[0].is_dir() else source[0]
            if cmapss.is_headerless(path):
                fleet = super().read_fleet(cmapss.read_engines(path), is_labelled)
                if is_labelled and path.name.startswith("test_"):
                    fleet.final_rul = cmapss.read_rul(path, len(fleet.panel.ids))
                return fleet
        return super().read_fleet(source, is_labelled)
