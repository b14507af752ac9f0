"""Each metric matches its reference implementation, and its influence is the derivative of its score."""

from dataclasses import replace

import numpy as np
import pytest
from sklearn import metrics as reference

from seedbed.errors import UserError
from seedbed.metrics import BUILT_IN_METRICS, GroundTruth, by_name, compute_scores, instantiate_metric
from seedbed.results.outputs import read_truth, write_outputs

ROW_COUNT = 60
QUANTILES = (0.1, 0.5, 0.9)


def create_case(task):
    generator = np.random.default_rng(0)
    group, weight = np.arange(ROW_COUNT), generator.uniform(0.5, 2, ROW_COUNT)
    if task == "classification":
        return GroundTruth(generator.integers(3, size=ROW_COUNT), group, task, weight=weight), generator.dirichlet(
            [1] * 3, ROW_COUNT
        )
    if task == "multilabel":
        observed = generator.integers(2, size=(ROW_COUNT, 3))
        return GroundTruth(observed, group, task, weight=weight), generator.uniform(0.1, 0.9, (ROW_COUNT, 3)).round(1)
    observed = generator.normal(5, 1, (ROW_COUNT, 2, 2) if task == "field" else ROW_COUNT)
    truth = GroundTruth(observed, group, weight=weight, series=group * 0, naive_error=np.full(ROW_COUNT, 2.0))
    predicted = observed + generator.normal(size=observed.shape)
    if task == "quantile":
        return replace(truth, task=task, quantiles=QUANTILES), predicted[:, None] + [-1, 0, 1]
    return truth, predicted


def test_classification_scores_match_scikit_learn():
    truth, predicted = create_case("classification")
    y, y_pred, weighted = truth.observed, predicted.argmax(1), {"sample_weight": truth.weight}
    assert compute_scores(BUILT_IN_METRICS, truth, predicted) == pytest.approx(
        {
            "accuracy": reference.accuracy_score(y, y_pred, **weighted),
            "balanced_accuracy": reference.balanced_accuracy_score(y, y_pred, **weighted),
            "macro_f1": reference.f1_score(y, y_pred, average="macro", **weighted),
            "auroc": reference.roc_auc_score(y, predicted, multi_class="ovr", **weighted),
            "log_loss": reference.log_loss(y, predicted, **weighted),
        }
    )
    truth, predicted = create_case("multilabel")
    y, scores = truth.observed, compute_scores(BUILT_IN_METRICS, truth, predicted)
    assert scores["accuracy"] == pytest.approx(1 - reference.hamming_loss(y, predicted > 0.5, **weighted))
    assert scores["macro_f1"] == pytest.approx(reference.f1_score(y, predicted > 0.5, average="macro", **weighted))
    assert scores["auroc"] == pytest.approx(reference.roc_auc_score(y, predicted, **weighted))


def test_quantile_scores_match_scikit_learn():
    truth, predicted = create_case("quantile")
    y, median, weighted = truth.observed, predicted[:, 1], {"sample_weight": truth.weight}
    scores = compute_scores(BUILT_IN_METRICS, truth, predicted)
    assert scores["rmse"] == pytest.approx(reference.root_mean_squared_error(y, median, **weighted))
    assert scores["mae"] == pytest.approx(reference.mean_absolute_error(y, median, **weighted))
    assert scores["r2"] == pytest.approx(reference.r2_score(y, median, **weighted))
    losses = [reference.mean_pinball_loss(y, predicted[:, i], alpha=q, **weighted) for i, q in enumerate(QUANTILES)]
    assert scores["pinball"] == pytest.approx(np.mean(losses))


def test_mase_averages_series_and_skips_constant_ones():
    series, naive_error = np.array([0, 0, 0, 1, 2]), np.array([2.0, 2, 2, 10, 0])
    truth = GroundTruth(np.array([1.0, 1, 1, 3, 0]), np.arange(5), series=series, naive_error=naive_error)
    scores = compute_scores(["mase", "smape", "wape"], truth, np.array([3.0, 3, 3, 1, 0]))
    assert scores == pytest.approx({"mase": (1 + 0.2) / 2, "smape": 80, "wape": 8 / 6})


@pytest.mark.parametrize("task", ["classification", "multilabel", "regression", "field", "quantile"])
def test_influence_is_derivative_of_score_by_row_weight(task):
    truth, predicted = create_case(task)
    for name, score in compute_scores(BUILT_IN_METRICS, truth, predicted).items():
        influence = by_name(name).compute_influence(truth, predicted)
        for row in (0, 7, 31):
            perturbed = replace(truth, weight=truth.weight * (1 + 1e-6 * (truth.group == row)))
            assert influence[row] == pytest.approx(
                (by_name(name).compute_score(perturbed, predicted) - score) / 1e-6, abs=1e-6
            )


@pytest.mark.parametrize("task", ["multilabel", "field", "quantile"])
def test_chunk_size_does_not_affect_score_or_influence(task, monkeypatch):
    truth, predicted = create_case(task)
    truth = replace(truth, series=truth.group // 25)
    unchunked = {
        name: (score, by_name(name).compute_influence(truth, predicted))
        for name, score in compute_scores(BUILT_IN_METRICS, truth, predicted).items()
    }
    monkeypatch.setattr("seedbed.metrics.ground_truth.MAX_CHUNK_ELEMENTS", 7)
    for name, (score, influence) in unchunked.items():
        assert by_name(name).compute_score(replace(truth), predicted) == pytest.approx(score)
        assert by_name(name).compute_influence(replace(truth), predicted) == pytest.approx(influence)


def test_undefined_metric_is_omitted_and_invalid_as_primary():
    truth = GroundTruth(np.full(7, 0.1), np.arange(7))
    assert set(compute_scores(BUILT_IN_METRICS, truth, np.ones(7))) == {"rmse", "mse", "mae", "smape", "wape"}
    for name in ("r2", "mase", "pinball", "auroc"):
        with pytest.raises(UserError, match=f"metric={name}"):
            by_name(name).validate_targets(truth)


def test_custom_function_is_scored_and_bootstrapped(tmp_path):
    node = {"_target_": "sklearn.metrics.fbeta_score", "higher_is_better": True, "predicted_classes": True}
    metric = instantiate_metric(node | {"beta": 1, "average": "macro", "name": "f"})
    truth, predicted = create_case("classification")
    assert metric.compute_score(truth, predicted) == pytest.approx(by_name("macro_f1").compute_score(truth, predicted))
    write_outputs(tmp_path / "outputs.npz", {"test": truth}, {"test": predicted}, {}, metric, {})
    with np.load(tmp_path / "outputs.npz") as stored:
        standard_error = np.linalg.norm(by_name("macro_f1").compute_influence(read_truth(stored, "test"), predicted))
        assert stored["test/bootstrap/predicted"].std() == pytest.approx(standard_error, rel=0.2)


@pytest.mark.parametrize(
    ("node", "message"),
    [
        ({"_target_": "sklearn.metrics.max_error"}, "higher_is_better"),
        ({"_target_": "sklearn.metrics.max_error", "higher_is_better": False, "typo": 1}, "typo"),
        ({"_target_": "nowhere.score", "higher_is_better": False}, "cannot be imported"),
        ({"_target_": "seedbed.metrics.Logged", "key": None, "higher_is_better": True}, "metric.key"),
        ({"_target_": "seedbed.metrics.by_name", "name": "rmse", "higher_is_better": True}, "has no key"),
    ],
)
def test_invalid_metric_config_is_an_error(node, message):
    with pytest.raises(UserError, match=message):
        instantiate_metric(node)


@pytest.mark.parametrize("offset", [0, 1e9])
def test_compressed_outputs_preserve_score(tmp_path, offset):
    rows = np.arange(200_000)
    truth = GroundTruth(offset + np.sin(rows % 50), rows % 50)
    predicted = {"test": truth.observed + np.random.default_rng(0).normal(0, 0.1, len(rows))}
    path, mae = tmp_path / "outputs.npz", by_name("mae")
    write_outputs(path, {"test": truth}, predicted, {"ridge": predicted}, mae, max_baseline_bytes=1000)
    assert mae.compute_score(truth, np.load(path)["test/predicted"]) == pytest.approx(
        mae.compute_score(truth, predicted["test"])
    )
    assert offset or path.stat().st_size < 4 * len(rows)
