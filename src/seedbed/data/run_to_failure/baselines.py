"""The baselines of remaining useful life. Like the networks, they train on the imputed lives of running machines."""

import copy
from typing import Any

import numpy as np

from seedbed.baselines.base import Baseline, Constant
from seedbed.baselines.boosting import Boosting
from seedbed.baselines.features import Design, compute_window_features
from seedbed.baselines.ridge import Ridge
from seedbed.data.run_to_failure.sensors import RunningMeans, SensorChannels

SHORT_WINDOW = 30  # summarized in addition to a longer window, whose summary blurs the recent trend
INITIAL_ROW_COUNT, RECENT_ROW_COUNT = 30, 10


class FleetBaseline(Baseline):
    """A baseline whose features close over its data, so a refit with new scalers builds it again under its `name`."""

    name: str

    def copy_for_data(self, data: Any) -> Any:
        baseline = create_baselines(data)[self.name]
        baseline.hyperparameters = self.hyperparameters
        return baseline


class FleetMean(FleetBaseline, Constant):
    """The mean training target."""

    name = "mean"


class FleetRidge(FleetBaseline, Ridge):
    """Ridge regression on window summaries."""

    name = "ridge"


class FleetBoosting(FleetBaseline, Boosting):
    """Boosted trees on window summaries."""

    name = "boosting"


class WindowSummaries:
    """Features from `channels`: summaries of windows up to about `window` rows, sensor drift, and age."""

    def __init__(self, channels: SensorChannels, window: int) -> None:
        self.channels, self.readings = channels, channels.readings.astype(np.float32)
        self.means = RunningMeans(channels.readings, channels.machine_ids)
        short_window = min(window, SHORT_WINDOW)
        self.lengths = sorted({short_window, 2 * short_window, window})

    def __call__(self, examples: np.ndarray) -> Design:
        history = self.readings[self.channels.get_window_rows(examples, self.lengths[-1])]
        summaries = [compute_window_features(history[:, -length:]) for length in self.lengths]
        initial_means = self.means.compute_initial_mean(examples, INITIAL_ROW_COUNT)
        drift = history[:, -RECENT_ROW_COUNT:].mean(axis=1) - initial_means
        return Design(np.hstack([*summaries, drift, self.channels.ages[examples, None]], dtype=np.float32)[:, None])


def create_baselines(data: Any) -> dict[str, Baseline]:
    """Return the baselines of `data`, a DataModule with `channels`, `rul` and `window`."""
    features = WindowSummaries(data.channels, data.window)
    train_data = copy.copy(data)  # `ValidationSet` still scores against `data`
    train_data.rul = data.rul.copy_unrestricted()
    baselines = (FleetMean(train_data), FleetRidge(train_data, [features]), FleetBoosting(train_data, features))
    return {baseline.name: baseline for baseline in baselines}
