"""Tasks, losses and metrics in complete runs."""

import json

import numpy as np
import pandas as pd
import pytest
import synthetic_data
import torch
from synthetic_data import convert_to_lists, read_weights, write_arrays

import seedbed as api
from seedbed.data.base import DataSpec
from seedbed.tasks.losses import MSE, Pinball
from seedbed.tasks.regression import Regression


def test_multilabel_trains_scores_and_predicts(train, tmp_path):
    x = np.random.default_rng(0).normal(size=(300, 4))
    job = f"{write_arrays(tmp_path, x=x, y=(x[:, :3] > 0) * 1)} task=multilabel model=linear logger=none optimizer.lr=0.1 baselines=true"
    run = train(f"{job} trainer.max_epochs=5")
    table = pd.read_csv(run.directory / "predictions.csv")
    assert run.result["metric"] == "macro_f1" and len(table) == 3 * run.result["sizes"]["test"]
    assert run.result["metrics"]["test"]["accuracy"] == pytest.approx((table.observed == table.predicted).mean())
    assert run.result["metrics"]["test"]["macro_f1"] > 0.9 and len(run.result["baselines"]) > 1
    assert api.load(run.directory).predict("arrays.npz").probability.between(0, 1).all()


def test_model_and_baseline_quantiles_are_calibrated(train, tmp_path):
    generator = np.random.default_rng(0)
    x = generator.normal(size=(3000, 2))
    data = f"{write_arrays(tmp_path, x=x, y=5 * x[:, 0] + generator.normal(size=3000))} data.batch_size=64"
    run = train(
        f"{data} task=quantile task.quantiles=[0.9,0.1] model=linear logger=none optimizer.lr=0.02 trainer.max_epochs=6 baselines=true"
    )
    table = pd.read_csv(run.directory / "predictions.csv")
    coverages = [(table.observed < table[column]).mean() for column in ("q0.1", "predicted", "q0.9")]
    assert coverages == pytest.approx([0.1, 0.5, 0.9], abs=0.06)
    # The pinball loss at a true quantile of the standard normal distribution equals its density there.
    expected = np.mean([0.1755, 0.3989, 0.1755])
    assert run.result["metrics"]["test"]["pinball"] == pytest.approx(expected, rel=0.1)
    assert run.result["baselines"]["ridge"]["test"]["pinball"] == pytest.approx(expected, rel=0.1)
    assert {"q0.1", "q0.5", "q0.9"} <= set(api.load(run.directory).predict("arrays.npz"))


def test_quantile_forecast_sweep_gives_a_verdict(train, tmp_path, monkeypatch):
    monkeypatch.setenv("SEEDBED_STRICT_EXECUTOR", "1")  # any fallback fails the job
    sweep = train(
        f"-m {synthetic_data.write_timeseries(tmp_path)} data.horizon=2 task=quantile model=mlp seed=1,2 baselines=true"
    )
    report = json.loads((sweep.directory / "report.json").read_text())
    assert sweep.status == 0 and report["boards"][0]["metric"] == "pinball" and report["comparisons"]
    results = [json.loads((directory / "result.json").read_text()) for directory in sweep.runs.values()]
    assert [result["executor"] for result in results] == ["cohort", "cohort"]


def test_pinball_loss():
    losses = Pinball()(torch.tensor([[1.0, 5.0]]), torch.tensor([[3.0]]), torch.tensor([0.25, 0.75]))
    assert losses.tolist() == [[0.5, 0.5]]


def test_loss_can_be_any_class_or_function(train, tmp_path):
    job = f"{write_arrays(tmp_path, count=40)} model=linear logger=none"
    expected = read_weights(train(f"{job} loss=mae").directory)
    for override in ("+loss._target_=torch.nn.L1Loss", "loss._target_=external_code.absolute_error"):
        torch.testing.assert_close(read_weights(train(f"{job} {override}").directory), expected)
    assert convert_to_lists(read_weights(train(job).directory)) != convert_to_lists(expected)


@pytest.mark.parametrize("criterion", [MSE(), torch.nn.MSELoss()], ids=["elementwise", "reduced"])
def test_missing_target_has_zero_gradient(criterion):
    output = torch.ones(1, 2, requires_grad=True)
    batch = {"y": torch.tensor([[3.0, 0.0]]), "weight": torch.tensor([[1.0, 0.0]])}
    Regression(DataSpec((1,), 2), criterion=criterion).loss(output, batch).backward()
    assert output.grad.tolist() == [[-2, 0]]


@pytest.mark.parametrize(
    "metric, name, find_best",
    [
        ("metric=auroc", "auroc", np.argmax),
        ("data.metric=auroc", "auroc", np.argmax),
        ("metric=log_loss", "log_loss", np.argmin),
    ],
)
def test_primary_metric_gives_curve_best_epoch_and_score(train, tmp_path, metric, name, find_best):
    x = np.random.default_rng(0).normal(size=(150, 4))
    result = train(
        f"{write_arrays(tmp_path, x=x, y=(x[:, 0] > 0) * 1)} model=linear logger=none optimizer.lr=0.02 trainer.max_epochs=4 {metric}"
    ).result
    curve = result["history"][f"val/{name}"]
    assert result["kept_epoch"] == find_best(curve) + 1 > 1 and len(result["history"][f"train/{name}"]) == 4
    assert result["metrics"]["val"][name] == pytest.approx(curve[find_best(curve)])


def test_custom_function_as_primary_metric(train, tmp_path):
    metric = "metric._target_=external_code.closeness +metric.higher_is_better=true +metric.power=2"
    sweep = train(
        f"-m {write_arrays(tmp_path)} model=linear logger=none optimizer.lr=0.03,1e-6 seed=1,2,3 {metric} baselines=true"
    )
    report = json.loads((sweep.directory / "report.json").read_text())
    assert {"a": "optimizer.lr=0.03", "b": "mean", "verdict": "better"} in [
        {key: comparison[key] for key in ("a", "b", "verdict")} for comparison in report["comparisons"]
    ]
    for run_directory in sweep.runs.values():
        scores = json.loads((run_directory / "result.json").read_text())["metrics"]["test"]
        assert scores["closeness"] == pytest.approx(-(scores["rmse"] ** 2))


def test_logged_loss_as_primary_metric(train, tmp_path):
    result = train(
        f"{write_arrays(tmp_path)} model=linear metric=logged metric.key=val/loss metric.higher_is_better=false"
    ).result
    assert result["metrics"]["val"]["loss"] == pytest.approx(min(result["history"]["val/loss"]))
    assert result["metrics"]["test"]["loss"] != result["metrics"]["val"]["loss"]


def test_float32_batches_preserve_precision_of_large_targets(train, tmp_path):
    x = np.random.default_rng(0).normal(size=(150, 1))
    job = write_arrays(tmp_path, x=x, y=1e12 + x[:, 0])
    data = synthetic_data.load_data_for(job)
    assert torch.float64 not in {tensor.dtype for tensor in synthetic_data.gather_batch(data, [0, 1]).values()}
    assert (
        train(f"{job} model=linear logger=none optimizer.lr=0.1 trainer.max_epochs=8").result["metrics"]["test"]["rmse"]
        < 0.1
    )


def test_permutation_importance_matches_coefficients(train, tmp_path):
    x = np.random.default_rng(0).normal(size=(300, 3))
    job = f"{write_arrays(tmp_path, x=x, y=3 * x[:, 0] + x[:, 2])} model=linear logger=none optimizer.lr=0.1 trainer.max_epochs=4"
    importances = train(f"{job} probes.importance=true").result["importance"]
    # Permuting an input adds an error of sqrt(2) times its standard deviation.
    assert list(importances.values()) == pytest.approx([3 * 2**0.5, 0, 2**0.5], abs=0.6)


def test_refit_all_scores_before_the_last_fit_and_stores_its_weights(train, tmp_path):
    job = f"{write_arrays(tmp_path, count=60)} model=linear logger=none"
    refit, refit_all = train(f"{job} refit=true"), train(f"{job} refit=all")
    sweep = train(f"-m {job} refit=all seed=1,2")
    weights = read_weights(refit_all.directory)
    assert refit_all.result["metrics"] == refit.result["metrics"]
    assert convert_to_lists(weights) != convert_to_lists(read_weights(refit.directory))
    torch.testing.assert_close(read_weights(next(iter(sweep.runs.values()))), weights, rtol=1e-4, atol=1e-5)
