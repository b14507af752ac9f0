"""Prediction intervals from few resampling units, for positive targets, constant series and drifting tables."""

import copy
from functools import partial

import numpy as np
import pandas as pd
import pytest

from seedbed.baselines.cached import fit_and_predict
from seedbed.baselines.stored import StoredBaseline
from seedbed.data.base import map_nested
from seedbed.data.run_to_failure import RunToFailure
from seedbed.data.table import Tabular
from seedbed.data.timeseries import TimeSeries
from seedbed.tasks.quantile import Quantile
from seedbed.training.intervals import compute_interval_bounds, compute_quantile_bounds, fit_intervals


def load_frame(data_class, frame, directory, **config):
    path = directory / f"{len(list(directory.iterdir()))}.parquet"
    frame.to_parquet(path, index=False)
    data = data_class(path=str(path), **config)
    data.load()
    return data


load_table = partial(load_frame, Tabular, target="y")
load_series = partial(load_frame, TimeSeries, time="date", target="units", series="store")
load_fleet = partial(load_frame, RunToFailure, unit="unit", time="time", window=10)


def build_panel(series):
    """Return a long table of the daily `series`, which start on the same date."""
    return pd.concat(
        pd.DataFrame({"date": pd.date_range("2020", periods=len(units)), "units": units, "store": f"s{index}"})
        for index, units in enumerate(series)
    ).reset_index(drop=True)


def compute_test_intervals(data, predict):
    """Return the lower bounds, the upper bounds and whether they contain the test targets."""
    predicted = {split: data.clip_predictions(predict(data.splits[split])) for split in ("val", "test")}
    state, _ = fit_intervals(data, predicted, {})
    lower, upper = compute_interval_bounds(state, data, data.splits["test"], predicted["test"])
    observed = data.get_targets(data.splits["test"])
    return lower, upper, (lower <= observed) & (observed <= upper)


def replace_targets(data, targets):
    data = copy.copy(data)
    data.targets = targets[:, None]
    return data


def predict_zero(examples):
    return np.zeros((len(examples), 1))


def test_few_groups_keep_their_coverage_in_most_draws(tmp_path):
    generator, group = np.random.default_rng(0), np.arange(3000) // 30
    frame = pd.DataFrame({"site": group, "x": generator.normal(size=3000), "y": generator.normal(size=3000)})
    data = load_table(frame, tmp_path, group="site", val_size=0.06, test_size=0.6)
    coverages = []
    for _ in range(60):
        errors = generator.normal(size=100)[group] + 0.4 * generator.normal(size=3000)
        coverages.append(compute_test_intervals(replace_targets(data, errors), predict_zero)[2].mean())
    assert 0.9 < np.mean(coverages) < 0.97 and np.quantile(coverages, 0.1) > 0.85


def test_positive_target_has_no_negative_bound_and_proportional_widths(tmp_path):
    generator = np.random.default_rng(0)
    log_mean = generator.normal(5, 1.5, 4000)
    frame = pd.DataFrame({"x": log_mean, "y": np.exp(log_mean + generator.normal(0, 0.3, 4000))})
    data, mean = load_table(frame, tmp_path, val_size=200, test_size=3000), np.exp(log_mean)[:, None]
    lower, _, covered = compute_test_intervals(data, lambda examples: mean[examples])
    is_large = log_mean[data.splits["test"]] > 7.5
    assert lower.min() >= 0 and 0.86 < covered.mean() < 0.95 and covered[is_large].mean() > 0.8

    predicted = {split: np.full((len(data.splits[split]), 1), 50.0) for split in ("val", "test")}
    state, _ = fit_intervals(data, predicted, {})
    assert compute_quantile_bounds(state, data, data.splits["test"], predicted["test"], [0.001])[0].min() == 0


@pytest.mark.parametrize(("step_sd", "slope", "max_width"), [(1, 0, 75), (0, 0.1, 90), (0, 0, 11)])
def test_time_split_allows_for_drift_only_where_there_is_one(step_sd, slope, max_width, tmp_path):
    generator = np.random.default_rng(0)
    frame = pd.DataFrame({"date": pd.date_range("2020", periods=1000), "x": generator.normal(size=1000)})
    data = load_table(frame.assign(y=generator.normal(size=1000)), tmp_path, time="date")
    coverages, widths = [], []
    for _ in range(20):
        y = np.cumsum(generator.normal(slope, step_sd, 1000)) + 3 * generator.normal(size=1000)
        y -= y[600:700].mean()  # the prediction is the level at the end of training
        lower, upper, covered = compute_test_intervals(replace_targets(data, y), predict_zero)
        coverages.append(covered.mean())
        widths.append(np.mean(upper - lower))
    assert np.mean(coverages) > 0.85 and np.mean(widths) < max_width  # the noise alone needs a width of 9.9


def test_constant_and_tiny_series_have_their_own_scale(tmp_path):
    generator = np.random.default_rng(0)
    large, nearly_constant = generator.normal(20_000, 3000, (2, 200)), generator.normal(5, 1e-4, 200)
    data = load_series(build_panel([*large, np.full(200, 5.0), np.zeros(200), nearly_constant]), tmp_path, horizon=2)
    lower, upper, covered = compute_test_intervals(data, lambda rows: data.unscale(rows, np.full((len(rows), 2), 0.2)))
    series = data.panel.series[data.splits["test"]]
    assert (upper - lower)[series >= 2].max() < 1 and covered[(series == 2) | (series == 3)].all()
    assert (upper - lower)[series < 2].mean() == pytest.approx(2 * 1.645 * 3000, rel=0.25)

    # A baseline's quantiles under task=quantile
    quantiles = Quantile.add_offsets(None, data, data.splits["test"], data.get_targets(data.splits["test"]), [-2, 2])
    assert np.ptp(quantiles[series >= 2], axis=2).max() < 1


def test_badly_predicted_small_series_does_not_widen_the_others(tmp_path):
    generator = np.random.default_rng(0)
    data = load_series(
        build_panel([*generator.normal(20_000, 3000, (2, 200)), generator.normal(5, 1e-3, 200)]), tmp_path
    )
    levels = np.array([[20_000], [20_000], [6.0]])
    lower, upper, covered = compute_test_intervals(data, lambda rows: levels[data.panel.series[rows]])
    is_small = data.panel.series[data.splits["test"]] == 2
    assert (upper - lower)[~is_small].mean() < 13_000 and covered[is_small].mean() > 0.8


def convert_to_lists(fitted):
    return map_nested(fitted, np.ndarray, np.ndarray.tolist)


def test_fitted_state_does_not_depend_on_test_values(tmp_path):
    units = np.random.default_rng(0).poisson(2, 100).astype(float)
    data, changed = (
        load_series(build_panel([values]), tmp_path) for values in (units, np.append(units[:85], -9.5 * units[85:]))
    )
    assert (
        convert_to_lists(changed.fitted) == convert_to_lists(data.fitted)
        and changed.clip_predictions(np.array(-1.0)) == 0
    )
    data.load_labelled(build_panel([-units]))
    assert data.clip_predictions(np.array(-1.0)) == 0
    data.load_unlabelled(build_panel([-units]), every_window=False)  # here the negative values precede the forecast
    assert data.clip_predictions(np.array(-1.0)) == -1


def test_fitted_state_does_not_depend_on_test_machines(tmp_path):
    frame = pd.DataFrame({"unit": np.arange(600) // 30, "time": np.arange(600) % 30})
    frame["wear"] = np.random.default_rng(0).normal(size=600)
    data = load_fleet(frame, tmp_path)
    frame.loc[data.splits["test"], ["time", "wear"]] += 500
    assert convert_to_lists(load_fleet(frame, tmp_path).fitted) == convert_to_lists(data.fitted)


def test_refit_learns_a_category_that_first_appears_after_training(tmp_path):
    generator = np.random.default_rng(0)
    event = np.where(np.arange(200) < 140, "none", generator.choice(["none", "sale", "strike"], 200))
    units = pd.Series(event).map({"none": 100, "sale": 300, "strike": 20}) + generator.normal(size=200)
    frame = build_panel([units]).assign(event=event)
    data = load_series(frame, tmp_path, future=["event"])
    refit_data = data.prepare_refit(("train", "val"))
    assert (data.spec.codes, refit_data.spec.codes) == (2, 4)

    baselines = {name: data.baselines()[name] for name in ("seasonal_profile", "ridge")}
    predictions, states = fit_and_predict(data, baselines, None, refit=True)
    test = data.splits["test"]
    assert np.abs(predictions["seasonal_profile"]["test"] - data.get_targets(test)).mean() < 50  # 113 without them
    for name in baselines:
        stored = StoredBaseline(name, states[name]).predict(refit_data, test)
        np.testing.assert_allclose(stored, predictions[name]["test"])


def test_refit_learns_a_sensor_that_varies_only_after_training(tmp_path):
    frame = pd.DataFrame({"unit": np.arange(600) // 30, "time": np.arange(600) % 30, "leak": 0.0})
    frame["wear"] = np.random.default_rng(0).normal(size=600)
    val = load_fleet(frame, tmp_path).splits["val"]
    frame.loc[val, "leak"] = np.random.default_rng(1).normal(size=len(val))
    data = load_fleet(frame, tmp_path)
    refit_data = data.prepare_refit(("train", "val"))
    assert (data.fitted["sensors"], refit_data.fitted["sensors"]) == (["wear"], ["leak", "wear"])
    predictions, states = fit_and_predict(data, {"ridge": data.baselines()["ridge"]}, None, refit=True)
    stored = StoredBaseline("ridge", states["ridge"]).predict(refit_data, data.splits["test"])
    np.testing.assert_allclose(stored, predictions["ridge"]["test"])
