"""Reports on every kind of task and metric, and on external LightningModules."""

from dataclasses import replace
from functools import partial

import numpy as np
import pytest
from synthetic_runs import get_groups, get_verdicts, make_sweep, run_report, store_run

from seedbed.errors import UserError
from seedbed.metrics import FunctionMetric, GroundTruth, Logged, by_name
from seedbed.results.outputs import write_outputs

ROWS = np.arange(300)
REGRESSION_TRUTH = GroundTruth(np.sin(ROWS), ROWS)
PAIR = ("model=good", "model=bad")


def write_sweep(root, truth, metric, predict=None, **options):
    generator = np.random.default_rng(0)
    for model, error in (("good", 0.3), ("bad", 0.9)):
        for seed in range(3):
            noisy = truth.observed + generator.normal(0, error, truth.observed.shape)
            store_run(root, model, seed, truth, predict(noisy) if predict else noisy, metric, **options)


@pytest.mark.parametrize(
    ("truth", "metric", "predict"),
    [
        (GroundTruth(ROWS % 2, ROWS, "classification"), "auroc", lambda y: np.column_stack([1 - y, y])),
        (GroundTruth(ROWS[:, None] % [2, 3] % 2, ROWS, "multilabel"), "macro_f1", lambda y: y.clip(0, 1)),
        (
            replace(REGRESSION_TRUTH, task="quantile", quantiles=(0.1, 0.9)),
            "pinball",
            lambda y: y[:, None] + [-0.3, 0.3],
        ),
        (GroundTruth(np.sin(np.arange(1200)).reshape(300, 2, 2), ROWS), "r2", None),
    ],
)
def test_verdicts_follow_the_metric_direction_for_every_task(tmp_path, truth, metric, predict):
    write_sweep(tmp_path, truth, by_name(metric), predict)
    report = run_report(tmp_path)
    assert get_verdicts(report) == {PAIR: "better"}
    assert not report["comparisons"][0]["seeds_only"]


def test_quantile_and_point_predictions_share_a_leaderboard_via_the_median(tmp_path):
    write_sweep(tmp_path, REGRESSION_TRUTH, by_name("mae"))
    truth = replace(REGRESSION_TRUTH, task="quantile", quantiles=(0.1, 0.5, 0.9))
    for seed in range(3):
        predicted = REGRESSION_TRUTH.observed + np.random.default_rng(seed).normal(0, 0.1, 300)
        store_run(tmp_path, "quantile", seed, truth, predicted[:, None] + [-1, 0, 1], by_name("mae"))
    assert get_verdicts(run_report(tmp_path))["model=quantile", "model=good"] == "better"


def test_custom_metric_gets_the_interval_of_the_equivalent_builtin(tmp_path):
    custom_metric = FunctionMetric("fit", higher_is_better=True, function=lambda y, p: -np.abs(y - p).mean())
    write_sweep(tmp_path / "custom", REGRESSION_TRUTH, custom_metric)
    write_sweep(tmp_path / "builtin", REGRESSION_TRUTH, by_name("mae"))
    (actual,), (expected,) = (run_report(tmp_path / name)["comparisons"] for name in ("custom", "builtin"))
    assert actual["verdict"] == "better" and actual["difference"] == pytest.approx(-expected["difference"])
    assert actual["high"] - actual["low"] == pytest.approx(expected["high"] - expected["low"], rel=0.2)


def test_short_test_period_uses_series_as_resampling_units(tmp_path, capsys):
    truth = GroundTruth(np.sin(ROWS), ROWS % 3, series=ROWS // 3, step=ROWS % 3 + 1, naive_error=np.ones(300))
    write_sweep(tmp_path, truth, by_name("mase"), kind="forecast")
    assert get_verdicts(run_report(tmp_path)) == {PAIR: "better"}
    assert "100 series and 3 blocks of dates" in capsys.readouterr().out


def test_influence_sums_give_the_same_verdicts_as_predictions(tmp_path, monkeypatch):
    baselines = {"ridge": REGRESSION_TRUTH.observed + np.cos(ROWS)}
    write_sweep(tmp_path / "small", REGRESSION_TRUTH, by_name("rmse"), baselines=baselines)
    monkeypatch.setattr("synthetic_runs.write_outputs", partial(write_outputs, max_baseline_bytes=100))
    write_sweep(tmp_path / "large", REGRESSION_TRUTH, by_name("rmse"), baselines=baselines)
    assert "test/baseline/ridge" not in np.load(tmp_path / "large/good-0/outputs.npz")
    assert run_report(tmp_path / "large")["comparisons"] == run_report(tmp_path / "small")["comparisons"]


def write_logged_sweep(root, metric):
    for model, accuracy in (("good", 0.9), ("bad", 0.7)):
        for seed in range(3):
            scores = {"acc": accuracy + seed / 100}
            history = {"val_acc": [None, scores["acc"]], "train_loss_epoch": [-1.0, -2.0]}
            store_run(root, model, seed, None, None, metric, metrics={"val": scores, "test": scores}, history=history)


def test_module_without_predictions_gets_seeds_only_intervals(tmp_path, capsys):
    write_logged_sweep(tmp_path, Logged("acc", higher_is_better=True, key="val_acc"))
    report = run_report(tmp_path)
    assert get_verdicts(report) == {PAIR: "better"} and report["comparisons"][0]["seeds_only"]
    assert "The confidence intervals account for seeds only" in capsys.readouterr().out
    assert "figures/metric-curves.svg" in report["figures"]


def test_baselines_are_not_compared_on_a_logged_metric(tmp_path, capsys):
    logged = Logged("rmse", higher_is_better=False, key="val/rmse").get_definition()
    write_sweep(
        tmp_path,
        REGRESSION_TRUTH,
        by_name("rmse"),
        baselines={"ridge": REGRESSION_TRUTH.observed + 1},
        metric_definition=logged,
    )
    assert get_verdicts(run_report(tmp_path)) == {PAIR: "better"}
    assert "The baselines cannot be scored" in capsys.readouterr().out
    assert ("model=good", "ridge") in get_verdicts(run_report(tmp_path, metric="rmse"))


def test_modules_with_and_without_predictions_share_a_leaderboard(tmp_path):
    logged = Logged("rmse", higher_is_better=False, key="val/rmse")
    loader = {"data": "toy", "val_loader": "v", "test_loader": "t"}
    for seed in range(3):
        scores, prediction_fingerprints = {"rmse": 2 + seed / 100}, loader | {"val": "rows", "test": "rows"}
        store_run(
            tmp_path,
            "good",
            seed,
            REGRESSION_TRUTH,
            REGRESSION_TRUTH.observed + seed / 10,
            by_name("rmse"),
            fingerprint=prediction_fingerprints,
        )
        metrics, loader_fingerprints = {"val": scores, "test": scores}, loader | {"val": "v", "test": "t"}
        store_run(tmp_path, "bad", seed, None, None, logged, metrics=metrics, fingerprint=loader_fingerprints)
    report = run_report(tmp_path)
    assert get_verdicts(report) == {PAIR: "better"} and report["comparisons"][0]["seeds_only"]


def test_metric_of_unknown_direction_is_ranked_only_with_better_option(tmp_path, capsys):
    write_logged_sweep(tmp_path, None)
    report = run_report(tmp_path)
    assert (report["comparisons"], report["boards"][0]["winner"]) == ([], None)
    assert "0.9100" in capsys.readouterr().out
    with pytest.raises(UserError, match="Add --better"):
        run_report(tmp_path, metric="acc")
    assert run_report(tmp_path, metric="acc", higher_is_better=False)["boards"][0]["winner"] == "model=bad"


def test_another_metric_is_computed_from_the_stored_predictions(tmp_path):
    (directory,) = make_sweep(tmp_path, {"mlp": 1.0}, seeds=[1], baselines={"ridge": 2.0})
    stored = np.load(directory / "outputs.npz")
    report = get_groups(run_report(tmp_path, metric="mse"))
    for name, array in (("model=mlp", "test/predicted"), ("ridge", "test/baseline/ridge")):
        assert report[name]["mean"] == pytest.approx(np.mean((stored[array] - stored["test/observed"]) ** 2))
    with pytest.raises(UserError, match="--metric auroc does not suit"):
        run_report(tmp_path, metric="auroc")


def test_blend_score_matches_its_reported_weights(tmp_path):
    ridge = REGRESSION_TRUTH.observed + np.random.default_rng(1).normal(0, 0.2, 300)
    write_sweep(tmp_path, REGRESSION_TRUTH, by_name("rmse"), baselines={"ridge": ridge})
    report = run_report(tmp_path)
    blend = report["ensembles"][0]
    good = np.mean([np.load(path)["test/predicted"] for path in tmp_path.glob("good-*/outputs.npz")], axis=0)
    assert blend["name"] == "blend" and blend["weights"].keys() == {"model=good", "ridge"}
    blended = blend["weights"]["model=good"] * good + blend["weights"]["ridge"] * ridge
    assert blend["test"] == pytest.approx(by_name("rmse").compute_score(REGRESSION_TRUTH, blended))
    assert set(get_verdicts(report, "blend_comparisons")) == {("blend", "model=good"), ("blend", "ridge")}
