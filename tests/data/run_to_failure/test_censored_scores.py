"""A censored fleet's scores, compared with the true lives that censoring hides."""

import numpy as np
import pandas as pd
import pytest
from fleet_fixtures import create_fleet, get_all_examples, load_fleet
from synthetic_data import write_run_to_failure

import seedbed
from seedbed.baselines.cached import fit_and_predict
from seedbed.errors import UserError
from seedbed.metrics import by_name

MACHINE_COUNT = 400
FOLLOW_UP_TIMES = {
    "fixed age": 52,
    "fixed date": np.random.default_rng(1).integers(5, 80, MACHINE_COUNT),
    "random": 3 + np.random.default_rng(1).exponential(90, MACHINE_COUNT).astype(int),
}
CONFIG = {"failed": "broke", "ignore": ["life"]}


@pytest.mark.parametrize("cap", [None, 20])
@pytest.mark.parametrize("scheme", FOLLOW_UP_TIMES)
def test_score_uses_true_targets_and_matches_the_uncensored_fleet(scheme, cap, monkeypatch):
    monkeypatch.setattr(
        "seedbed.data.run_to_failure.lifetimes.estimate_residual_quantiles",
        lambda histories: np.full((len(histories.has_failed), 32), 7.0),
    )
    frame, complete = create_fleet(0, FOLLOW_UP_TIMES[scheme], MACHINE_COUNT), create_fleet(0, count=MACHINE_COUNT)
    data = load_fleet(frame, cap=cap, **CONFIG)
    examples, rmse = get_all_examples(data), by_name("rmse")
    truth, horizon = data.get_ground_truth(examples), cap or data.rul.horizon

    def get_targets(rows):
        return (rows.life - rows.time).clip(upper=horizon).to_numpy()

    def predict_life(rows):
        return (-12 * np.log(rows.wear.clip(0.2, 6) / 6)).clip(upper=horizon).to_numpy()

    np.testing.assert_array_equal(truth.observed, data.flatten_to_rows(examples, get_targets(frame)[:, None]))
    actual = rmse.compute_score(truth, data.flatten_to_rows(examples, predict_life(frame)[:, None]))
    expected = np.sqrt(np.mean((predict_life(complete) - get_targets(complete)) ** 2))
    assert 0.95 * expected < actual < 1.12 * expected
    assert truth.mean == pytest.approx(get_targets(complete).mean(), rel=0.08)  # no selection of short lives
    assert "No imputed life is scored" in data.recorded_messages[0]


def test_baselines_train_on_imputed_lives_and_are_not_limited_to_the_horizon():
    data = load_fleet(create_fleet(0, 52, count=40), **CONFIG)
    predictions, _ = fit_and_predict(data, {"mean": data.baselines()["mean"]}, None, refit=False)
    assert predictions["mean"]["test"][0, 0] == pytest.approx(data.rul.lives[data.splits["train"]].mean())
    assert predictions["mean"]["test"][0, 0] > data.rul.horizon == 17


def test_split_without_a_failure_raises_an_error():
    frame = create_fleet(0, 52, count=40)
    with pytest.raises(UserError, match=r"No machine of the (val|test) split has failed.*\(1 of all 40"):
        load_fleet(frame.assign(broke=frame.broke * (frame.unit == frame.unit[frame.broke == 1].max())), **CONFIG)


def test_new_input_is_scored_as_far_as_its_own_follow_up_allows():
    data = load_fleet(create_fleet(0, 52, count=30), cap=60, **CONFIG)
    assert np.nanmax(data.get_targets(data.splits["test"])) == 17
    assert np.nanmax(data.get_targets(data.load_labelled(create_fleet(1, 31, count=60)))) == 10
    assert data.get_targets(data.load_labelled(create_fleet(1, count=30))).max() == 60


def test_run_scores_up_to_the_horizon_and_its_intervals_hold_the_true_lives(train, tmp_path):
    frame = create_fleet(0, 52, count=40)
    run = train(f"{write_run_to_failure(tmp_path, frame.drop(columns='life'))} data.failed=broke model=mlp")
    table = pd.read_csv(run.directory / "predictions.csv").merge(frame)
    true_life = table.life - table.time
    squared_errors = (table.predicted.clip(upper=17) - true_life.clip(upper=17)) ** 2
    assert run.result["metrics"]["test"]["rmse"] ** 2 == pytest.approx(np.average(squared_errors, weights=table.weight))
    expected_coverage = np.average(true_life.between(table.lower, table.upper), weights=table.weight)
    assert run.result["intervals"]["coverage"] == pytest.approx(expected_coverage)
    assert "only up to a remaining life of 17" in run.result["data_notes"][0]
    predicted = seedbed.load(run.directory).predict(frame, every_window=True)
    assert predicted.predicted.max() > 30 and np.isinf(predicted.upper[predicted.predicted >= 17]).all()
