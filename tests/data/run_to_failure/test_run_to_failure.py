"""The splits, windows, targets and leak detection of `RunToFailure`."""

import copy

import numpy as np
import pandas as pd
import pytest
import synthetic_data
import torch
from fleet_fixtures import create_fleet, get_all_examples, load_fleet
from synthetic_data import create_engine_table, gather_batch, load_data_for, write_run_to_failure

from seedbed.errors import UserError


def get_machine_ids(data, split):
    return set(data.get_row_identifiers(data.splits[split]).unit)


def test_splits_share_no_machine_and_each_is_held_out_once():
    folds = [load_fleet(create_engine_table(), folds=3, fold=fold) for fold in range(3)]
    for data in folds:
        assert sorted(int(unit) for split in data.splits for unit in get_machine_ids(data, split)) == list(range(1, 15))
        assert get_machine_ids(data, "test") == get_machine_ids(folds[0], "test")
    assert sum(len(get_machine_ids(data, "heldout")) for data in folds) == 12
    assert len(set.union(*(get_machine_ids(data, "heldout") for data in folds))) == 12


def test_windows_cross_no_machine_or_gap_and_are_left_padded():
    frame = (
        create_engine_table()
        .assign(heat=lambda frame: 100.0 * frame.unit + frame.time)
        .query("not (unit == 2 and time == 4)")
    )
    data = load_fleet(frame, window=4)
    rows = np.flatnonzero(data.panel.values.heat.isin([201, 203, 206, 210]))
    heat = gather_batch(data, rows)["x"][:, :, 0] * data.fitted["sds"][0, 0] + data.fitted["means"][0, 0]
    assert heat.round().tolist() == [
        [201] * 4,
        [201, 201, 202, 203],
        [205, 205, 205, 206],
        [207, 208, 209, 210],
    ]


def test_target_is_capped_and_zero_at_failure_for_all_test_windows():
    data = load_fleet(create_engine_table(), cap=20)
    test = data.get_row_identifiers(data.splits["test"]).assign(life=data.get_targets(data.splits["test"]))
    for unit, rows in test.groupby("unit"):
        length = (create_engine_table().unit == int(unit)).sum()
        assert rows.life.tolist() == [min(20, left) for left in range(length - 1, -1, -1)]


def test_row_order_does_not_matter():
    ordered, shuffled = (
        load_fleet(frame) for frame in (create_engine_table(), create_engine_table().sample(frac=1, random_state=0))
    )
    torch.testing.assert_close(
        gather_batch(ordered, ordered.splits["test"]), gather_batch(shuffled, shuffled.splits["test"]), rtol=0, atol=0
    )


@pytest.mark.parametrize(
    "follow_up", [52, np.random.default_rng(0).integers(10, 100, 120)], ids=["fixed age", "random"]
)
def test_imputed_lives_match_the_true_distribution(follow_up):
    frame = create_fleet(0, follow_up)
    data = load_fleet(frame, failed="broke", ignore=["life"])
    life, truth = data.rul.lives, (frame.life - frame.time).to_numpy()
    observed_life, is_running = frame.groupby("unit").time.transform("max") - frame.time, (frame.broke == 0).to_numpy()
    assert (life[~is_running] == truth[~is_running]).all() and (life > observed_life)[is_running].all()
    assert (truth - observed_life)[is_running].mean() > 18  # the bias of treating the last row as a failure
    assert abs((life - truth)[is_running].mean()) < 4
    assert life[is_running].std() == pytest.approx(truth[is_running].std(), rel=0.2)


def test_running_machines_are_scored_and_rmse_at_least_is_a_bound():
    frame = create_fleet(0, 52)
    data = load_fleet(frame, failed="broke", ignore=["life"], cap=40)
    test = data.splits["test"]
    assert frame.broke[test].mean() == pytest.approx(frame.broke.mean(), abs=0.1)
    truth = np.minimum(frame.life - frame.time, 40).to_numpy()[test, None]
    assert data.compute_extra_scores(test, truth)["rmse_at_least"] == 0
    assert (
        5
        < data.compute_extra_scores(test, truth - 10)["rmse_at_least"]
        < 10
        < data.compute_extra_scores(test, truth - 10)["rmse_at_most"]
    )


def test_imputed_lives_use_no_later_split_and_test_scoring_no_fold():
    frame, config = create_fleet(0, 52, count=40), {"failed": "broke", "ignore": ["life"]}
    data = load_fleet(frame, fold=0, **config)
    test = data.splits["test"]
    np.testing.assert_array_equal(data.rul.weights[test], load_fleet(frame, fold=1, **config).rul.weights[test])
    frame.loc[test, "wear"] += 3
    others = np.setdiff1d(get_all_examples(data), test)
    np.testing.assert_array_equal(data.rul.lives[others], load_fleet(frame, fold=0, **config).rul.lives[others])


def add_hindsight_columns(frame):
    by_machine = frame.groupby("unit")
    speed = np.random.default_rng(0).uniform(0, 9, len(frame)) * (1 + frame.unit % 3)
    frame = frame.assign(end=by_machine.time.transform("max"), km=speed.groupby(frame.unit).cumsum().round(1))
    return frame.assign(left=frame.end - frame.time, km_end=frame.groupby("unit").km.transform("max"))


LEAKS = {
    "remaining life": lambda frame: frame.left,
    "from one, capped": lambda frame: (frame.left + 1).clip(upper=20),
    "in days, rounded": lambda frame: (frame.left / 24).round(1),
    "with blanks and a typo": lambda frame: frame.left.mask(frame.index % 7 == 0).mask(frame.index == 50, 999),
    "logarithm": lambda frame: np.log1p(frame.left).round(2),
    "in kilometres": lambda frame: (frame.km_end - frame.km).round(1),
    "fails soon": lambda frame: (frame.left < 10) * 1,
    "lifetime": lambda frame: (frame.end / 24).round(2),
    "fraction of life used": lambda frame: (100 * frame.time / frame.end).round(),
    "health": lambda frame: 1 - ((frame.time - 1) / (frame.end - 1)) ** 2,
    "last row": lambda frame: frame.left == 0,
    "still on": lambda frame: (frame.left > 0) * 1,
}
REAL_SENSORS = {
    "odometer": lambda frame: frame.km,
    "age in days": lambda frame: (frame.time / 24).round(1),
    "warm": lambda frame: (frame.time > 5) * 1,
    "model": lambda frame: frame.unit % 2,
    "serial number": lambda frame: frame.unit + 1000,
    "alarm": lambda frame: (frame.wear > 4) * 1,
    "alarms so far": lambda frame: (frame.wear > 2).groupby(frame.unit).cumsum(),
    "hours to service": lambda frame: 20 - frame.time % 20,
    "precise wear": lambda frame: np.exp(-frame.left / 12) + np.random.default_rng(0).normal(0, 0.001, len(frame)),
    "stops at the end": lambda frame: frame.wear.where(frame.left > 0, 0),
}


@pytest.mark.parametrize("name", LEAKS)
def test_column_computed_from_the_end_of_life_raises_an_error(name):
    frame = add_hindsight_columns(create_fleet(0, count=20))
    frame = frame[["unit", "time", "wear", "km"]].assign(x=LEAKS[name](frame))
    for sensors in (None, ["wear", "km", "x"]):
        with pytest.raises(UserError, match="^x [^;]*leak"):
            load_fleet(frame, sensors=sensors)
    assert load_fleet(frame, ignore=["x"]).fitted["sensors"] == ["wear", "km"]


@pytest.mark.parametrize("failed", [None, "broke"])
def test_real_sensors_pass_the_leak_check(failed):
    frame = add_hindsight_columns(create_fleet(0, 52 if failed else np.inf, count=30))
    real_sensors = frame[["unit", "time", "broke"]].assign(
        **{name: compute_column(frame) for name, compute_column in REAL_SENSORS.items()}
    )
    assert load_fleet(real_sensors, failed=failed).fitted["sensors"] == list(REAL_SENSORS)


@pytest.mark.parametrize(
    "follow_up", [52, np.random.default_rng(0).integers(10, 100, 120)], ids=["fixed age", "random"]
)
def test_failure_flag_raises_an_error_under_any_name(follow_up):
    frame = create_fleet(0, follow_up).drop(columns="life")
    with pytest.raises(UserError, match="x identifies the machines that failed.*data.failed=x"):
        load_fleet(frame.rename(columns={"broke": "x"}))
    with pytest.raises(UserError, match=r"mode identifies the machines that failed.*data.ignore=\[mode\]"):
        load_fleet(frame.assign(mode=frame.broke * (1 + frame.unit % 3)), failed="broke")


@pytest.mark.parametrize("kind", ["half hours", "irregular hours", "irregular dates"])
def test_fractional_and_irregular_times(kind):
    frame = create_engine_table()
    hours = frame.time * 12.5
    if kind != "half hours":
        hours += np.random.default_rng(0).uniform(0, 9, len(frame)).round(2)
    times = pd.Timestamp("2024") + pd.to_timedelta(hours, unit="h") if kind == "irregular dates" else hours
    frame = frame.assign(time=times)
    data = load_fleet(frame)
    left = hours.groupby(frame.unit).transform("max") - hours
    np.testing.assert_allclose(data.get_targets(get_all_examples(data)).ravel(), left, atol=1e-6)
    assert data.channels.get_window_rows(np.array([12]), 3).tolist() == [[10, 11, 12]]
    assert data.get_row_identifiers(data.load_unlabelled(frame.head(5), every_window=False)).unit.tolist() == ["1"]


def test_new_labelled_machines_get_their_targets():
    data = load_fleet(create_fleet(0, 52, count=30), failed="broke", ignore=["life"], cap=40)
    new_fleet = create_fleet(1, count=5).drop(columns="broke")
    assert (
        data.get_targets(data.load_labelled(new_fleet)).ravel().tolist()
        == np.minimum(new_fleet.life - new_fleet.time, 40).tolist()
    )


def test_life_ends_where_the_flag_turns_true():
    data = load_fleet(create_engine_table().assign(broke=lambda frame: frame.time >= 20), failed="broke")
    assert data.get_targets(data.splits["test"]).ravel().tolist() == 2 * list(range(19, -1, -1))


def test_scaling_per_regime_removes_the_regime():
    frame = create_engine_table()
    frame["load"] = np.random.default_rng(0).choice([10, 20, 50], len(frame))
    frame["heat"] += frame.load
    data = load_fleet(frame, sensors=["heat"], conditions=["load"])
    assert len(data.fitted["means"]) == 3
    assert np.corrcoef(data.channels.values[:, 0], create_engine_table().heat)[0, 1] > 0.97


def test_export_transform_reproduces_the_training_batch():
    frame = create_engine_table()
    frame["load"] = np.random.default_rng(0).choice([10, 20, 50], len(frame))
    data = load_fleet(frame.assign(heat=frame.heat + frame.load), conditions=["load"], drift=5)
    test, transform = data.splits["test"], data.create_transform()
    inputs = {name: torch.from_numpy(values) for name, values in transform.get_export_inputs(data, test).items()}
    torch.testing.assert_close(transform(inputs)["x"], gather_batch(data, test)["x"], rtol=1e-3, atol=1e-3)


def test_test_machines_affect_no_weights_and_later_rows_no_inputs(train, tmp_path):
    overrides = f"{write_run_to_failure(tmp_path)} data.drift=10 model=gru trainer.max_epochs=1"
    data, first = load_fleet(create_engine_table(), window=8, drift=10), train(overrides)
    frame = create_engine_table()
    frame.loc[frame.unit.astype(str).isin(get_machine_ids(data, "test")) & (frame.time > 5), "heat"] = 99
    write_run_to_failure(tmp_path, frame)
    torch.testing.assert_close(
        synthetic_data.read_weights(first.directory),
        synthetic_data.read_weights(train(overrides).directory),
        rtol=0,
        atol=0,
    )
    fifth_cycle = data.splits["test"][4:5]
    assert torch.equal(
        gather_batch(data, fifth_cycle)["x"], gather_batch(load_fleet(frame, window=8, drift=10), fifth_cycle)["x"]
    )


@pytest.mark.parametrize(
    "subset, engines, regimes", [("FD001", 100, 1), ("FD002", 259, 6), ("FD003", 100, 1), ("FD004", 248, 6)]
)
def test_cmapss_scores_every_test_engine(real_data, subset, engines, regimes):
    data = load_data_for(f"data=cmapss data.subset={subset} data.pad=false")
    truth = pd.read_csv(real_data / f"cmapss/RUL_{subset}.txt", header=None).to_numpy()
    assert (len(data.splits["test"]), len(data.fitted["means"])) == (engines, regimes)
    capped = truth.clip(0, 125)
    np.testing.assert_array_equal(data.get_targets(data.splits["test"]), capped)
    late, early = (data.compute_extra_scores(data.splits["test"], capped + error) for error in (10, -13))
    assert late["score"] == pytest.approx(engines * (np.e - 1)) == early["score"]
    assert late["rmse_uncapped"] == pytest.approx(np.sqrt(np.mean((capped + 10 - truth) ** 2)))


def test_cmapss_reads_its_original_files_as_new_input(real_data):
    trained = load_data_for("data=cmapss data.sensors=null")
    test, data = trained.splits["test"], copy.copy(trained)
    for source in (real_data / "cmapss", real_data / "cmapss/test_FD001.txt"):
        examples = data.load_unlabelled([source], every_window=False)
        assert torch.equal(gather_batch(data, examples)["x"], gather_batch(trained, test)["x"])
        assert data.get_row_identifiers(examples).equals(trained.get_row_identifiers(test))
        np.testing.assert_array_equal(data.get_targets(data.load_labelled([source])), trained.get_targets(test))
    assert len(data.load_labelled([real_data / "cmapss/train_FD001.txt.gz"])) == 20631
