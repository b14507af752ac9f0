"""The accuracy, causality and robustness of the forecasting baselines."""

import numpy as np
import pandas as pd
import pytest
from forecast_fixtures import create_long_table, load_timeseries
from scipy.signal import lfilter
from synthetic_data import create_sales_table

from seedbed.baselines.cached import fit_and_predict
from seedbed.baselines.stored import StoredBaseline
from seedbed.data.timeseries.baselines import smoothing
from seedbed.metrics import by_name

METHODS = [smoothing.forecast_theta, smoothing.forecast_ets, smoothing.forecast_tsb]


def fit_baselines(data, names=None, metric="rmse", refit=False):
    baselines = {name: baseline for name, baseline in data.baselines().items() if names is None or name in names}
    if "boosting" in baselines:
        baselines["boosting"].rounds = 40
    return fit_and_predict(data, baselines, by_name(metric), refit)


def score_baselines(data, names=None, metric="rmse"):
    test = data.splits["test"]
    truth, predictions = data.get_ground_truth(test), fit_baselines(data, names, metric)[0]
    return {
        name: by_name(metric).compute_score(truth, data.flatten_to_rows(test, by_split["test"]))
        for name, by_split in predictions.items()
    }


def forecast_one_series(method, values, origins, season, horizon):
    origins = np.asarray(origins)
    return smoothing.forecast_series(method, values, np.zeros_like(origins), origins, season, horizon)


@pytest.mark.parametrize("method", METHODS[:2])
def test_smoothing_continues_a_trend_with_a_proportional_season(method):
    time = np.arange(108)
    truth = (100 + 2 * time) * (1 + 0.3 * np.sin(2 * np.pi * time / 12))
    values = truth * np.random.default_rng(0).normal(1, 0.005, len(time))
    values[[30, 31, 77]] = np.nan
    np.testing.assert_allclose(forecast_one_series(method, values, [96], 12, 12)[0], truth[96:], rtol=0.03)


def test_theta_finds_the_season_in_under_three_years():
    truth = 200 + 40 * np.sin(np.arange(39) * np.pi / 6)
    values = truth + np.random.default_rng(0).normal(0, 3, 39)
    np.testing.assert_allclose(
        forecast_one_series(smoothing.forecast_theta, values, [33], 12, 6)[0], truth[33:], rtol=0.06
    )


def test_tsb_forecasts_the_rate_of_intermittent_demand_and_decays_without_it():
    values = np.concatenate([4.0 * (np.arange(200) % 5 == 0), np.zeros(100)])
    selling, stopped = forecast_one_series(smoothing.forecast_tsb, values, [200, 299], 7, 1)[:, 0]
    assert selling == pytest.approx(0.8, abs=0.1) and stopped < 0.2


@pytest.mark.parametrize("method", METHODS)
def test_rolling_origins_are_causal(method):
    values = 20 + np.random.default_rng(0).normal(size=90).cumsum() + 3 * (np.arange(90) % 7 == 0)
    changed = np.where(np.arange(90) < 50, values, -1000)
    before, after = (forecast_one_series(method, series, np.arange(1, 90), 7, 3) for series in (values, changed))
    assert np.isfinite(before).all() and not np.allclose(before[50:], after[50:])
    np.testing.assert_allclose(before[:50], after[:50], rtol=1e-5)


@pytest.mark.parametrize("method", METHODS)
def test_forecast_does_not_depend_on_other_series_in_the_batch(method):
    generator = np.random.default_rng(0)
    series = [50 + 9 * (np.arange(length) % 4) + generator.normal(size=length) for length in (41, 2, 18)] + [
        np.zeros(30)
    ]
    ends = np.cumsum([len(values) for values in series])
    batched = smoothing.forecast_series(method, np.concatenate(series), np.append(0, ends[:-1]), ends, 4, 5)
    separate = [forecast_one_series(method, values, [len(values)], 4, 5)[0] for values in series]
    np.testing.assert_allclose(batched, separate, rtol=1e-3, atol=1e-6)


def test_naive_forecasts_align_by_date_across_a_gap_and_beyond_a_season():
    data = load_timeseries(create_long_table([np.arange(140.0)]).drop([116]), horizon=9)
    predicted, observed = (
        fit_baselines(data, ["last_value", "seasonal_naive"])[0],
        data.get_targets(data.splits["test"]),
    )
    np.testing.assert_array_equal(
        observed - predicted["last_value"]["test"], np.tile(np.arange(1, 10), (len(observed), 1))
    )
    seasonal_values = observed - np.where(np.arange(9) < 7, 7, 14)
    np.testing.assert_array_equal(
        predicted["seasonal_naive"]["test"], np.where(seasonal_values == 116, 109, seasonal_values)
    )


@pytest.mark.parametrize("config, refit", [({"val_size": 0}, False), ({"horizon": 4}, True)])
def test_baselines_are_causal_and_independent_of_the_window(config, refit):
    changed, predicted = create_sales_table(), []
    changed.loc[changed.date >= "2024-04-29", ["units", "visits"]] = 12345.0
    for frame, window in ((create_sales_table(), 3), (changed, 20)):
        data = load_timeseries(frame, past="visits", future="promo", window=window, **config)
        predicted.append({name: by_split["test"][0] for name, by_split in fit_baselines(data, refit=refit)[0].items()})
    np.testing.assert_equal(*predicted)


def test_ridge_learns_a_promotion_effect_per_series():
    frame = create_sales_table(days=300)
    frame["units"] *= np.where((frame.store == "C") & (frame.promo == 1), 0.4, 1)
    rmse = score_baselines(load_timeseries(frame, future="promo"), ["recent_mean", "ridge"])
    assert rmse["ridge"] < 0.3 * rmse["recent_mean"]


def test_ridge_learns_mean_reversion():
    units = lfilter([1], [1, -0.98], np.random.default_rng(0).normal(size=8000))
    data = load_timeseries(create_long_table([units]), horizon=30, test_size=0.3, val_size=0.2)
    test = data.splits["test"]
    expected = units[test - 1, None] * 0.98 ** np.arange(1, 31)
    oracle_rmse = np.sqrt(np.mean((data.get_targets(test) - expected) ** 2))
    assert score_baselines(data, ["ridge"])["ridge"] < 1.04 * oracle_rmse


def test_learned_forecasts_use_the_known_promotion():
    rmse = score_baselines(load_timeseries(create_sales_table(), future="promo"))
    assert max(rmse[name] for name in ("seasonal_profile", "ridge", "boosting")) < 0.3 * rmse["recent_mean"]


def test_fitted_baselines_are_robust_to_product_launches():
    generator = np.random.default_rng(0)
    launches = [generator.poisson(55, 420) * (np.arange(420) >= launch) for launch in (0, 0, 90, 220, 370)]
    rmse = score_baselines(load_timeseries(create_long_table(launches), horizon=3))
    assert max(rmse[name] for name in ("theta", "ets", "ridge", "boosting")) < 1.2 * rmse["last_value"]


@pytest.mark.parametrize("units", [[3.0, 1, 4, 1, 5, 9], [0.0] * 30, [7.0, 8] * 4 + [np.nan] * 48 + [7.0, 8] * 12])
def test_every_baseline_gives_finite_forecasts_on_a_degenerate_series(units):
    predictions = fit_baselines(load_timeseries(create_long_table([units]), horizon=3), metric="mase", refit=True)[0]
    assert all(np.isfinite(by_split["test"]).all() for by_split in predictions.values())


def test_stored_baselines_forecast_a_new_series_and_ignore_an_untrained_price():
    generator = np.random.default_rng(0)
    frame = create_long_table([generator.poisson(100, 150)]).assign(price=4.99)
    frame.loc[20, "price"] = 4.98
    data = load_timeseries(frame, future="price", horizon=2)
    states = fit_baselines(data, refit="all")[1]
    new = create_long_table([np.append(generator.poisson(400, 200), [np.nan] * 2)]).assign(store="new", price=5.49)
    examples = data.load_unlabelled(new, every_window=False)
    for name in states.keys() - {"mean"}:
        np.testing.assert_allclose(StoredBaseline(name, states[name]).predict(data, examples), 400, rtol=0.15)
    assert any(message.startswith("price reaches 5.49, far outside its training range") for message in data.messages)


@pytest.mark.parametrize(
    "name, horizon, published",
    [("m3_quarterly", 8, (1.425, 1.119, 1.144)), ("tourism_quarterly", 8, (1.699, 1.648, 1.599))],
)
def test_classical_baselines_match_the_published_figures(real_data, name, horizon, published):
    frame = pd.read_csv(real_data / f"panels/{name}.csv.gz").rename(columns={"series": "store", "value": "units"})
    mase = score_baselines(
        load_timeseries(frame, horizon=horizon, split="series", test_size=horizon),
        ["seasonal_naive", "theta", "ets"],
        "mase",
    )
    assert round(mase["seasonal_naive"], 3) == published[0]
    assert mase["theta"] < 1.03 * published[1] and mase["ets"] < 1.03 * published[2]


def test_chronos_uses_a_known_promotion():
    pytest.importorskip("chronos", reason="needs the extra chronos")
    data = load_timeseries(
        create_sales_table(), future="promo", horizon=7, pretrained="amazon/chronos-2", max_origins=6
    )
    rmse = score_baselines(data, ["ets", "chronos2"])
    assert rmse["chronos2"] < 0.6 * rmse["ets"] and "pretrained on public data" in data.messages[-1]
