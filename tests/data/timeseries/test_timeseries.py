"""The splits, batches and scaling of `TimeSeries`."""

import copy

import numpy as np
import pandas as pd
import pytest
import torch
from forecast_fixtures import create_long_table, load_timeseries
from hypothesis import given, settings
from hypothesis import strategies as st
from synthetic_data import convert_to_lists, create_sales_table, gather_batch, load_data_for, write_timeseries

from seedbed.errors import UserError

SCALINGS = ["seasonal", "window", "series", "global"]
COVARIATES = {"past": ["visits", "sky"], "future": ["promo"], "static": ["region", "area"], "seasons": [1, 14]}
COVARIATE_OVERRIDES = "data.past=[visits,sky] data.future=[promo] data.static=[region,area] data.seasons=[1,14]"


def create_noise_series(*lengths):
    return [np.random.default_rng(length).normal(50, 3, length) for length in lengths]


def get_identifiers(data, split):
    return data.get_row_identifiers(data.splits[split])


def load_csv(frame, directory, **config):
    frame.to_csv(directory / "sales.csv", index=False)
    return load_timeseries([directory / "sales.csv"], **config)


def test_splits_are_consecutive_and_no_example_spans_two():
    data = load_timeseries(create_sales_table(), window=7, horizon=3)
    times = [
        data.flatten_to_rows(examples, data.get_row_identifiers(examples).time.to_numpy().reshape(-1, 3))
        for examples in data.splits.values()
    ]
    ranges = [(split_times.min(), split_times.max()) for split_times in times]
    assert ranges == [("2024-01-08", "2024-04-07"), ("2024-04-08", "2024-04-28"), ("2024-04-29", "2024-05-19")]
    assert [len(examples) for examples in data.splits.values()] == [3 * 91, 3 * 19, 3 * 19]
    assert "daily, season 7" in data.messages[0]
    last_batch = gather_batch(data, data.splits["train"][-1:])
    assert (last_batch["weight"] > 0).tolist() == [[True, False, False]] and not last_batch["y"][0, 1:].any()


def test_refit_trains_on_every_target_of_its_splits_and_no_later_one():
    data = load_timeseries(create_long_table([np.arange(100.0)]), window=5, horizon=4)
    for train_splits, end in ((["train", "val"], 85), (["train", "val", "test"], 100)):
        refit_data = copy.copy(data)
        refit_data.train_splits = train_splits
        expected = np.arange(5.0, end)[:, None] + np.arange(4)
        expected[expected >= end] = np.nan
        np.testing.assert_array_equal(gather_batch(refit_data, refit_data.get_train_examples())["observed"], expected)


def test_network_keys_do_not_change_the_ground_truth():
    frame = create_long_table(create_noise_series(200, 200, 200)).drop([*range(150), 360, 590])  # a late start, 2 gaps
    first = load_timeseries(frame, horizon=3, window=2)
    second = load_timeseries(frame, horizon=3, window=90, scaling="global")
    for split in ("val", "test"):
        assert set(get_identifiers(first, split).store) == {"s0", "s1", "s2"}
        np.testing.assert_equal(*(vars(data.get_ground_truth(data.splits[split])) for data in (first, second)))


def test_split_by_series_and_mase_denominator():
    series = [np.arange(60.0) ** 2, 3 * np.arange(30.0)]
    data = load_timeseries(create_long_table(series, "QS"), horizon=4, split="series", test_size=4, val_size=6)
    test, val = (data.get_ground_truth(data.splits[split]) for split in ("test", "val"))
    np.testing.assert_array_equal(test.observed, np.concatenate([values[-4:] for values in series]))
    np.testing.assert_allclose(test.naive_error[::4], [np.mean(values[4:-4] - values[:-8]) for values in series])
    assert test.step.tolist() == [1, 2, 3, 4] * 2 and set(val.observed[val.series == 1]) == set(series[1][-10:-4])
    for fold, expected in enumerate([[54, 57, 60, 63], [66, 69, 72, 75]]):
        data = load_timeseries(create_long_table(series), split="series", test_size=4, val_size=4, fold=fold, folds=2)
        assert data.get_targets(data.splits["heldout"])[-4:, 0].tolist() == expected


def test_ragged_ends_test_most_series_and_report_the_others():
    data = load_timeseries(create_long_table(create_noise_series(400, 100, *range(330, 338))))
    assert get_identifiers(data, "test").store.nunique() == 9
    assert get_identifiers(data, "val").time.max() < get_identifiers(data, "test").time.min()
    assert any(message.startswith("1 series have no target in the test split (s1)") for message in data.messages)


@pytest.mark.parametrize(
    "frequency, length, horizon, window, seasons, sizes",
    [("MS", 39, 6, 9, [12], (6, 6)), ("MS", 24, 12, 4, [12], (6, 6)), ("h", 2000, 24, 48, [24, 168], (300, 300))],
)
def test_defaults_depend_on_the_data(frequency, length, horizon, window, seasons, sizes):
    data = load_timeseries(create_long_table(create_noise_series(length), frequency), horizon=horizon)
    assert (data.spec.shape[0], data.fitted["inputs"]["seasons"]) == (window, seasons)
    assert tuple(len(set(data.get_ground_truth(data.splits[split]).group)) for split in ("val", "test")) == sizes
    assert len(data.get_epoch_order(1, 0)) == data.get_epoch_size() >= 4 * data.batch_size
    assert f"window {window}, seasonal scaling" in data.messages[2]


def test_season_is_detected_for_numeric_times():
    time, random_walk = np.arange(600), np.random.default_rng(0).normal(size=600).cumsum()
    for units, season in (
        (random_walk, 1),
        (random_walk + 9 * (time % 24 > 15), 24),
        (create_noise_series(600)[0] + 9 * np.sin(time * np.pi / 25), 50),
    ):
        assert load_timeseries(pd.DataFrame({"date": time, "store": "A", "units": units})).season == season


def test_zero_output_follows_strong_growth_under_seasonal_scaling():
    time = np.arange(180)
    units = 1.03**time * (1 + 0.3 * np.sin(time * np.pi / 6)) * create_noise_series(180)[0]
    data = load_timeseries(create_long_table([units], "MS"), horizon=12)
    test = data.splits["test"]
    targets = data.get_targets(test)
    assert np.abs(data.unscale(test, np.zeros_like(targets)) / targets - 1).mean() < 0.08
    np.testing.assert_allclose(data.unscale(test, gather_batch(data, test)["y"].numpy()), targets, rtol=1e-5)


def test_predictions_are_clipped_only_if_the_target_was_never_negative():
    units = np.random.default_rng(0).poisson(0.3, 100).astype(float)
    assert load_timeseries(create_long_table([units])).clip_predictions(np.array([-1.0, 2.0])).tolist() == [0, 2]
    assert load_timeseries(create_long_table([np.append(-1, units)])).clip_predictions(np.array([-1.0])) == -1


def test_unseen_covariate_values_are_clipped_and_reported():
    data = load_timeseries(create_sales_table(), past=["visits", "sky"])
    examples = data.load_unlabelled(create_sales_table().assign(visits=1e6, sky="hail"), every_window=False)
    assert gather_batch(data, examples)["x"].abs().max() < 11
    assert "visits reaches 1e+06, far outside its training range" in data.messages[-2] and "(hail)" in data.messages[-1]


def test_seen_mask_separates_new_rows_from_training_rows():
    data = load_timeseries(create_long_table([np.arange(100.0)]))
    examples = data.load_labelled(create_long_table([np.arange(120.0)]))
    for includes_test, first_new_value in ((False, 85), (True, 100)):
        new_examples = examples[~data.get_seen_mask(examples, includes_test)]
        assert data.get_targets(new_examples)[:, 0].tolist() == list(range(first_new_value, 120))


def test_max_origins_keeps_the_last_origin_and_every_weekday():
    data = load_timeseries(create_long_table(create_noise_series(1000, 1000)), test_size=140, max_origins=40)
    test = data.splits["test"]
    assert len(test) <= 40 and {999, 1999} <= set(test) and len(set(test % 1000 % 7)) == 7


def test_cutoff_dates():
    data = load_timeseries(create_sales_table(), val_from="2024-03-01", test_from="2024-04-01")
    assert [get_identifiers(data, split).time.min() for split in ("val", "test")] == ["2024-03-01", "2024-04-01"]


def test_folds_roll_forward_before_a_fixed_test_split():
    folds = [load_timeseries(create_sales_table(), folds=3, fold=fold) for fold in range(3)]
    times = [get_identifiers(data, "heldout").time for data in folds]
    assert times[0].max() < times[1].min() and times[1].max() < times[2].min() and times[2].max() == "2024-04-28"
    for data, heldout_times in zip(folds, times, strict=True):
        assert get_identifiers(data, "train").time.max() < get_identifiers(data, "val").time.min() < heldout_times.min()
        assert get_identifiers(data, "test").equals(get_identifiers(folds[0], "test"))


@settings(max_examples=12, deadline=None, derandomize=True, database=None)
@given(st.sets(st.integers(0, 119), max_size=10), st.integers(1, 4), st.integers(1, 3))
def test_gaps_are_forward_filled_within_the_series_and_never_scored(absent_rows, window, horizon):
    frame = create_long_table([np.arange(1.0, 61), np.arange(1001.0, 1061)]).drop(list(absent_rows))
    config = {"window": window, "horizon": horizon, "scaling": "global", "absent": "missing"}
    data = load_timeseries(frame.sample(frac=1, random_state=0), val_size=0, test_from="2020-02-06", **config)
    test, series = data.splits["test"], data.dataset.series
    assert set(data.get_ground_truth(test).observed) == set(frame.units[frame.date >= "2020-02-06"])
    actual = data.fitted["center"] + data.fitted["scale"] * gather_batch(data, test)["x"][:, :, 0].numpy()
    origin_values = series.filled[series.first_row[test]] + test - series.first_row[test]
    complete_windows = origin_values[:, None] + np.arange(-window, 0)
    expected = frame.units.to_numpy()[frame.units.searchsorted(complete_windows, "right") - 1]
    np.testing.assert_allclose(actual, expected, atol=0.01)


@pytest.mark.parametrize("scaling", SCALINGS)
def test_test_rows_affect_no_scaler_or_training_batch(scaling):
    changed = create_sales_table()
    is_test = changed.date >= "2024-04-29"
    changed.loc[is_test, ["units", "visits"]] *= 37
    changed.loc[is_test, "sky"] = "hail"
    states, batches = [], []
    for frame in (create_sales_table(), changed):
        data = load_timeseries(frame, past=["visits", "sky"], future="promo", static="area", horizon=3, scaling=scaling)
        data.train_splits = ["train", "val"]
        states.append(convert_to_lists(data.state_dict()))
        batches.append(gather_batch(data, data.get_train_examples()))
    np.testing.assert_equal(*states)
    torch.testing.assert_close(*batches, rtol=0, atol=0, equal_nan=True)


@pytest.mark.parametrize("scaling", SCALINGS)
def test_export_transform_reproduces_the_training_batch(scaling):
    data = load_timeseries(create_sales_table(), horizon=2, scaling=scaling, **COVARIATES)
    test, transform = data.splits["test"], data.create_transform()
    inputs = {name: torch.from_numpy(values) for name, values in transform.get_export_inputs(data, test).items()}
    actual, expected = transform(inputs), gather_batch(data, test)
    for name in ("x", "context", "codes"):
        torch.testing.assert_close(actual[name], expected[name], rtol=1e-4, atol=1e-4)
    torch.testing.assert_close(transform.unscale(expected["y"], actual), expected["observed"], rtol=1e-5, atol=0)


def test_only_future_covariates_of_the_target_dates_reach_the_model():
    def get_inputs(**changes):
        frame = create_sales_table()
        for column, value in changes.items():
            frame.loc[130:139, column] = value
        data = load_timeseries(frame, window=7, horizon=2, **COVARIATES)
        batch, unscaled = gather_batch(data, [130]), torch.tensor(data.unscale(np.array([130]), np.ones((1, 2)))[0])
        return torch.cat([batch[name].flatten() for name in ("x", "context", "codes", "weight")] + [unscaled])

    assert torch.equal(get_inputs(), get_inputs(visits=99.0, sky="hail", units=1e6))
    assert not torch.equal(get_inputs(promo=0), get_inputs(promo=1))


def test_missing_values_are_forward_filled_and_never_scored(train, tmp_path):
    frame = create_sales_table()
    frame.loc[[0, 20, 130], "units"] = np.nan
    frame.loc[[21, 131], "units"] = -200
    frame.loc[[0, 1, 30], "visits"] = np.nan
    dataset = load_csv(frame, tmp_path, past="visits", missing=[-200]).dataset
    assert dataset.series.filled[19:21].tolist() == [frame.units[19]] * 2  # the series starts a day later
    channels = dataset.covariates.channels
    assert channels[0, 1] == 0 and channels[29, 1] == channels[28, 1]
    overrides = "data.past=[visits] data.missing=[-200] data.scaling=global model=linear trainer.max_epochs=1"
    run = train(f"{write_timeseries(tmp_path, frame)} {overrides}")
    scored_times = pd.read_csv(run.directory / "predictions.csv").query("store == 'A'").time
    assert len(scored_times) == 19 and not {"2024-05-10", "2024-05-11"} & set(scored_times)
    assert run.result["status"] == "finished" and "units 5, visits 3" in run.text


def test_missing_week_shifts_no_date():
    frame = create_sales_table().drop(range(110, 117))
    data = load_timeseries(frame)
    test = get_identifiers(data, "test").assign(units=data.get_targets(data.splits["test"]))
    assert test.query("store == 'A'").time.min() == "2024-04-29"
    merged = test.merge(frame.assign(time=frame.date.astype(str)), on=["store", "time"])
    assert len(merged) == len(test) and merged.units_x.equals(merged.units_y)
    assert any(message.startswith("7 periods have no row") for message in data.messages)


def test_duplicate_rows(tmp_path):
    frame = create_sales_table()
    assert "1 duplicate rows dropped" in load_csv(pd.concat([frame, frame[5:6]]), tmp_path).messages
    with pytest.raises(UserError, match="two different rows for 2024-01-06 of A: line 7 and line 422"):
        load_csv(pd.concat([frame, frame[5:6].assign(units=1)]), tmp_path)


@pytest.mark.parametrize("scaling", SCALINGS)
def test_degenerate_series_train_and_predict(train, tmp_path, scaling):
    stores = ["zero", "rare", "huge", "negative", "late", "short", "NA", "007", "flat"]
    frame = create_sales_table(stores=stores).assign(visits=1.0)
    units, day = frame.units, frame.groupby("store").cumcount()
    changes = {"zero": 0, "rare": 3.0 * (day % 17 == 0), "huge": 1000 * units, "negative": -units, "flat": 5}
    for store, values in changes.items():
        frame["units"] = frame.units.mask(frame.store == store, values)
    frame = frame[~((frame.store == "late") & (day < 110)) & ~((frame.store == "short") & (day > 4))]
    has_baselines = scaling == "seasonal"  # they do not depend on data.scaling
    overrides = f"{COVARIATE_OVERRIDES} model=mlp baselines={has_baselines} data.scaling={scaling}"
    run = train(f"{write_timeseries(tmp_path, frame)} {overrides}")
    table = pd.read_csv(run.directory / "predictions.csv", keep_default_na=False, dtype={"store": str})
    assert set(table.store) == set(frame.store) - {"short"} and "no target in the test split (short)" in run.text
    assert np.isfinite(table[["predicted", "lower", "upper"]]).all(axis=None)
    if scaling in ("seasonal", "window"):
        ratios = (table.predicted / table.observed).groupby(table.store).mean()
        assert ratios[["huge", "negative", "late", "NA", "007", "flat"]].between(0.7, 1.3).all()
        assert table.query("store == 'zero'").predicted.abs().max() < 1.5


@pytest.mark.parametrize(
    "config, message",
    [
        ({"future": ["Units"]}, "Units is the target: .* would leak"),
        ({"future": ["copy"]}, "copy is the target under another name"),
        ({"past": ["visit"]}, "no column 'visit'. Its columns: date, store, units, promo, visits"),
        ({"static": ["promo"]}, "promo is in data.static, but it changes"),
        ({"window": 2000}, "longer than the longest series .140 dates"),
        ({"test_size": 139}, "No series has two known values before"),
        ({"split": "series", "test_from": "2024-04-01"}, "Remove data.test_from"),
        ({"series": []}, "two different rows for 2024-01-01.*data.series"),
        ({"train_flag": "promo"}, "training rows after test rows"),
    ],
)
def test_invalid_config_raises_an_error(config, message):
    with pytest.raises(UserError, match=message):
        load_timeseries(create_sales_table().assign(copy=lambda frame: frame.units), **config)


def test_spreadsheet_export_gives_the_same_batches(tmp_path):
    clean = load_csv(create_sales_table(), tmp_path, **COVARIATES)
    frame = create_sales_table().sample(frac=1, random_state=0).rename(columns=lambda name: f" {name.title()} ")
    body = frame.to_csv(sep=";", decimal=",", date_format="%d.%m.%Y", index=False, lineterminator="\r\n")
    (tmp_path / "export.csv").write_bytes(f"Umsätze 2024\r\n\r\n{body}".encode("cp1252"))
    exported = load_timeseries([tmp_path / "export.csv"], **COVARIATES)
    test = clean.splits["test"]
    torch.testing.assert_close(gather_batch(exported, test), gather_batch(clean, test), rtol=0, atol=0)


def test_ett_has_the_published_splits_and_units(real_data):
    data = load_data_for("data=ett")
    test = data.splits["test"]
    assert len(data.splits["val"]) == len(test) == 7 * (2881 - 96)
    assert round(np.mean((data.get_targets(test) - data.dataset.series.filled[test - 1, None]) ** 2), 3) == 1.294
