"""The generic estimators, and the caching and storage of fitted baselines."""

from dataclasses import dataclass

import numpy as np
import pytest
from sklearn.linear_model import Ridge
from sklearn.preprocessing import StandardScaler

from seedbed.baselines.cached import fit_baselines
from seedbed.baselines.ridge import RidgePath, predict_ridge
from seedbed.baselines.stored import BASELINES_FILE, load_baselines
from seedbed.baselines.trees import BoostedTrees, bin_features, predict_trees
from seedbed.data.arrays import Arrays
from seedbed.errors import UserError
from seedbed.metrics import by_name
from seedbed.utils.storage import get_cache_directory

GENERATOR = np.random.default_rng(0)
X = GENERATOR.normal(size=(300, 4))
TARGETS = {
    "two classes": (X[:, 0] > 0).astype(int),
    "three classes": X[:, :3].argmax(1),
    "labels": (X[:, :2] > 0).astype(int),
    "numbers": X[:, :2] * [1, 100] + [0, 5000],
}


@dataclass(eq=False, kw_only=True)
class InMemoryArrays(Arrays):
    x_and_y: tuple = ()

    def read(self):
        return dict(zip("xy", self.x_and_y, strict=True))


def load_arrays(x, y, **config):
    data = InMemoryArrays(x_and_y=(x, y), **config)
    data.load()
    return data


def fit_test_baselines(data, tmp_path, refit=False):
    return fit_baselines(data, None, refit, str(tmp_path), threads=1)


def compute_test_score(data, name, predicted):
    test = data.splits["test"]
    return by_name(name).compute_score(data.get_ground_truth(test), data.flatten_to_rows(test, predicted["test"]))


@pytest.fixture(autouse=True)
def limit_boosting_rounds(monkeypatch):
    monkeypatch.setattr("seedbed.data.common.array_baselines.REGRESSOR_ROUNDS", 60)
    monkeypatch.setattr("seedbed.data.common.array_baselines.CLASSIFIER_ROUNDS", 30)


def test_ridge_path_agrees_with_scikit_learn():
    x, y, weights = X * [1, 10, 100, 1] + 1e4, GENERATOR.normal(size=(300, 2)), GENERATOR.random(300)
    standardized = x / np.sqrt(np.cov(x.T, aweights=weights, ddof=0).diagonal())
    expected = Ridge(0.3 * weights.sum()).fit(standardized, y, weights).predict(standardized)
    np.testing.assert_allclose(predict_ridge(RidgePath.from_arrays(x, y, weights).solve(0.3), x), expected, atol=1e-8)


@pytest.mark.parametrize("mean, noise", [(0, 1e-15), (0, 1e-7), (10, 1e-14), (10, 0.01)])
def test_ridge_stays_bounded_when_a_nearly_constant_feature_moves(mean, noise):
    generator = np.random.default_rng(1)
    x = np.column_stack([X[:, 0], mean + noise * generator.normal(size=300)])
    model = RidgePath.from_arrays(x, X[:, :1] + 0.1 * generator.normal(size=(300, 1))).solve(1e-5)
    assert np.abs(predict_ridge(model, x + [0, 5]) - X[:, :1]).max() < 0.2


@pytest.mark.parametrize("name", ["two classes", "three classes", "numbers"])
@pytest.mark.parametrize("leaves", [20, 64])
def test_tree_arrays_match_scikit_learn(name, leaves, monkeypatch):
    monkeypatch.setattr("seedbed.baselines.trees.TREE_CHUNK_SIZE", 4)
    x, y = np.where(X > 2, np.nan, X), TARGETS[name].reshape(300, -1)[:, 0]
    trees = BoostedTrees(name != "numbers", max_leaf_nodes=leaves, min_samples_leaf=1).fit(x, y, None, 6)
    predict_reference = trees.model.decision_function if trees.classify else trees.model.predict
    np.testing.assert_allclose(
        predict_trees(trees.to_arrays(), 2 * x), predict_reference(bin_features(2 * x, trees.edges)).reshape(300, -1)
    )
    np.testing.assert_allclose(predict_trees(trees.to_arrays(3), x), list(trees.iterate_staged_scores(x))[2])
    by_step = x.reshape(60, 5, 4).copy()
    by_step[:, :, 0] = np.nan_to_num(by_step[:, :1, 0])  # a feature that all steps share
    expected = predict_reference(bin_features(by_step.reshape(300, 4), trees.edges)).reshape(300, -1)
    np.testing.assert_allclose(predict_trees(trees.to_arrays(), by_step), expected)


@pytest.mark.parametrize("name", TARGETS)
def test_stored_baselines_predict_new_data_as_in_the_run(name, tmp_path):
    data = load_arrays(X, TARGETS[name])
    actual, test = fit_test_baselines(data, tmp_path), data.splits["test"]
    for baseline in ("ridge" if name == "numbers" else "logistic", "boosting"):
        assert compute_test_score(data, "r2" if name == "numbers" else "accuracy", actual.predictions[baseline]) > 0.85
    actual.save(tmp_path)
    np.savez(tmp_path / "new.npz", x=X[test])
    new, stored = data.load_unlabelled([tmp_path / "new.npz"], False), load_baselines(tmp_path)
    assert list(stored) == list(actual.predictions)
    for baseline in stored.values():
        np.testing.assert_allclose(baseline.predict(data, new), actual.predictions[baseline.name]["test"], atol=1e-6)


def test_missing_targets_are_ignored(tmp_path):
    y = np.where(np.random.default_rng(2).random((300, 2)) < 0.4, np.nan, TARGETS["numbers"])
    data = load_arrays(X, y, task="regression")
    actual = fit_test_baselines(data, tmp_path).predictions
    rmse = {name: compute_test_score(data, "rmse", predicted) for name, predicted in actual.items()}
    assert rmse["ridge"] < 1 and rmse["boosting"] < 0.6 * rmse["mean"]
    np.testing.assert_allclose(actual["mean"]["test"][0], np.nanmean(y[data.splits["train"]], 0))


@pytest.mark.parametrize("refit, tested_split_count, stored_split_count", [(False, 1, 1), (True, 2, 2), ("all", 2, 3)])
def test_refit_selects_the_training_splits_of_each_prediction(refit, tested_split_count, stored_split_count, tmp_path):
    data = load_arrays(X, X[:, 0])
    means = [data.get_targets(np.concatenate(list(data.splits.values())[:count])).mean() for count in (1, 2, 3)]
    actual = fit_test_baselines(data, tmp_path, refit)
    actual.save(tmp_path)
    assert actual.predictions["mean"]["val"][0, 0] == pytest.approx(means[0])
    assert actual.predictions["mean"]["test"][0, 0] == pytest.approx(means[tested_split_count - 1])
    assert load_baselines(tmp_path)["mean"].predict(data, np.arange(1))[0, 0] == pytest.approx(
        means[stored_split_count - 1]
    )


def test_runs_share_one_file_and_a_corrupt_cache_entry_is_recomputed(tmp_path):
    data = load_arrays(X, X[:, 0])
    first = fit_test_baselines(data, tmp_path)
    first.save(tmp_path / "a")
    (get_cache_directory() / f"{first.name}.npz").write_bytes(b"damaged")
    second = fit_test_baselines(data, tmp_path)
    second.save(tmp_path / "b")
    np.testing.assert_equal(second.predictions, first.predictions)
    assert (tmp_path / "a" / BASELINES_FILE).samefile(tmp_path / "b" / BASELINES_FILE)
    (tmp_path / "b" / BASELINES_FILE).write_bytes(first.models[:-50])
    with pytest.raises(UserError, match="damaged"):
        load_baselines(tmp_path / "b")


def test_minirocket_detects_a_pattern_at_any_position(tmp_path):
    generator = np.random.default_rng(3)
    x, y = generator.normal(size=(90, 40, 2)), np.arange(90) % 2
    for sequence, label, start in zip(x, y, generator.integers(0, 34, 90), strict=True):
        sequence[start : start + 6, 1] += 4 * np.array([1, 1, 1, -1, -1, -1]) * (2 * label - 1)
    data = load_arrays(x, y, test_size=40)
    actual = fit_test_baselines(data, tmp_path).predictions
    assert (
        compute_test_score(data, "accuracy", actual["minirocket"])
        >= 0.95
        > 0.8
        > compute_test_score(data, "accuracy", actual["logistic"])
    )


@pytest.mark.parametrize("shape, axis", [((60, 2, 12, 10), 3), ((60, 50, 3), 1)])
def test_target_on_the_input_grid_gets_a_local_filter(shape, axis, tmp_path):
    x = np.random.default_rng(4).normal(size=shape)
    y = np.diff(x, axis=axis, prepend=x.take([0], axis))
    data = load_arrays(x, y)
    actual = fit_test_baselines(data, tmp_path).predictions
    assert data.spec.target_shape == shape[1:]
    assert (
        compute_test_score(data, "r2", actual["local_ridge"])
        > 0.999
        > 0.5
        > compute_test_score(data, "r2", actual["ridge"])
    )


def test_ridge_on_more_columns_than_rows_matches_scikit_learn_without_a_square_matrix():
    generator = np.random.default_rng(0)
    x, y, weights = generator.normal(5, 2, (20, 300)), generator.normal(size=(20, 2)), generator.uniform(1, 3, 20)
    path, new = RidgePath.from_arrays(x, y, weights), generator.normal(5, 1, (4, 300))
    scaler = StandardScaler().fit(x, sample_weight=weights)
    reference = Ridge(0.1).fit(scaler.transform(x), y, weights / weights.sum())
    np.testing.assert_allclose(predict_ridge(path.solve(0.1), new), reference.predict(scaler.transform(new)))
    assert path.basis.size == x.size
