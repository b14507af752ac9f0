"""Fitting operating regimes and sensor statistics, and the scaled input channels of a fleet."""

from typing import Any

import numpy as np
from scipy.cluster.vq import kmeans2

from seedbed.data.base import compute_mean_and_std
from seedbed.data.common.array_backend import compute_z_scores
from seedbed.data.run_to_failure.reader import Fleet
from seedbed.data.run_to_failure.transform import SensorScaler, assign_regimes

MAX_REGIME_COUNT = 12


class SensorChannels:
    """The inputs of `fleet`, scaled with `fitted`. `drift` and `age` are the config keys of `RunToFailure`.

    Attributes:
        readings: The standardized sensors, (rows, sensors).
        ages: The age of each row, in original units.
        values: The network's input, (rows, channels).
    """

    def __init__(self, fleet: Fleet, fitted: dict[str, Any], drift: int, age: bool) -> None:
        scaler, rows = SensorScaler(fitted), np.arange(len(fleet.clock))
        self.machine_ids = fleet.panel.series
        raw_readings, conditions = map(fleet.get_filled_values, (fitted["sensors"], fleet.conditions))
        self.readings = scaler.scale_readings(raw_readings, conditions)
        self.ages = compute_ages(fleet, fitted)
        initial_means = (
            RunningMeans(self.readings, self.machine_ids).compute_initial_mean(rows, drift) if drift else None
        )
        blocks = scaler.build_channels(self.readings, initial_means, self.ages if age else None)
        self.values = np.hstack(blocks, dtype=np.float32)
        self.run_start = rows - fleet.panel.compute_run_lengths()

    def get_window_rows(self, examples: np.ndarray, length: int) -> np.ndarray:
        """Return the `length` rows that end at each of `examples`, left-padded with the first row after any gap."""
        return np.maximum(examples[:, None] + np.arange(1 - length, 1), self.run_start[examples, None])


class RunningMeans:
    """Causal means of `readings` (rows, sensors) within each machine of the sorted `machine_ids`."""

    def __init__(self, readings: np.ndarray, machine_ids: np.ndarray) -> None:
        self.cumulative_sums = np.zeros((len(readings) + 1, readings.shape[1]))
        np.cumsum(readings, axis=0, out=self.cumulative_sums[1:])
        self.machine_ids = machine_ids

    def compute_initial_mean(self, rows: np.ndarray, length: int) -> np.ndarray:
        """Return for each of `rows` the mean of its machine's first `length` rows, or of those up to it."""
        first_rows = np.searchsorted(self.machine_ids, self.machine_ids[rows])
        return self._compute_mean(first_rows, np.minimum(first_rows + length, rows + 1))

    def compute_trailing_mean(self, rows: np.ndarray, length: int) -> np.ndarray:
        """Return the mean of up to `length` rows that end at each of `rows`."""
        first_rows = np.searchsorted(self.machine_ids, self.machine_ids[rows])
        return self._compute_mean(np.maximum(first_rows, rows + 1 - length), rows + 1)

    def _compute_mean(self, starts: np.ndarray, stops: np.ndarray) -> np.ndarray:
        return (self.cumulative_sums[stops] - self.cumulative_sums[starts]) / (stops - starts)[:, None]


def compute_ages(fleet: Fleet, fitted: dict[str, Any]) -> np.ndarray:
    """Return the age at each row of `fleet`: its time if `fitted["counts_age"]`, else the time since its first row."""
    if fitted.get("counts_age"):
        return fleet.clock
    return fleet.clock - fleet.clock[fleet.panel.get_first_rows()][fleet.panel.series]


def fit_sensor_statistics(readings: np.ndarray, conditions: np.ndarray) -> dict[str, Any]:
    """Return any regimes in `conditions`, and the mean and standard deviation of `readings` in each regime."""
    fitted: dict[str, Any] = {}
    regimes = np.zeros(len(readings), int)
    if conditions.shape[1]:
        mean, std = compute_mean_and_std(conditions)
        centers = find_regime_centers(compute_z_scores(conditions, mean, std))
        fitted["regimes"] = {"mean": mean, "sd": std, "centres": centers}
        regimes = assign_regimes(conditions, fitted["regimes"])
    statistics = [compute_mean_and_std(readings[regimes == regime]) for regime in range(regimes.max() + 1)]
    means, stds = zip(*statistics, strict=True)
    return fitted | {"means": np.array(means), "sds": np.array(stds)}


def find_regime_centers(conditions: np.ndarray) -> np.ndarray:
    """Return the fewest k-means centers that explain 99.9% of the variance of `conditions`, or else a single one."""
    sample = conditions[:: max(1, len(conditions) // 2000)]
    for count in range(2, min(MAX_REGIME_COUNT, len(np.unique(sample, axis=0))) + 1):
        centers, regimes = kmeans2(sample, count, minit="++", seed=0)
        if np.mean((sample - centers[regimes]) ** 2) < 0.001 * sample.var():
            return centers[np.unique(regimes)]
    return np.zeros((1, conditions.shape[1]))
