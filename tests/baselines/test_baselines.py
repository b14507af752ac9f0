"""The baselines of texts and images, and the cache key that a job's config gives them."""

import numpy as np
import pytest
import synthetic_data

from seedbed.baselines.cached import fit_baselines
from seedbed.baselines.stored import load_baselines
from seedbed.data.images import Images
from seedbed.data.text import Text
from seedbed.utils.storage import get_cache_directory


def fit_classifiers(data, directory):
    """Load `data`, and return its fitted baselines and their test accuracy. `directory` is the cache key."""
    data.load()
    baselines, observed = fit_baselines(data, None, False, str(directory), 1), data.get_targets(data.splits["test"])
    predictions = baselines.predictions
    return baselines, {name: np.mean(predictions[name]["test"].argmax(1) == observed) for name in predictions}


@pytest.mark.parametrize("kind, data_class, name", [("text", Text, "reviews.csv"), ("images", Images, "pictures")])
@pytest.mark.parametrize("val_size", [0.15, 0])
def test_classifiers_solve_an_easy_task_and_predict_from_their_stored_state(tmp_path, kind, data_class, name, val_size):
    synthetic_data.DATA_WRITERS[kind](tmp_path)
    data = data_class(path=str(tmp_path / name), val_size=val_size)
    baselines, accuracy = fit_classifiers(data, tmp_path)
    assert accuracy["majority"] < 0.7 and accuracy["nbsvm" if kind == "text" else "logistic"] == 1

    baselines.save(tmp_path)
    test, data.splits = data.splits["test"], {}
    for name, baseline in load_baselines(tmp_path).items():
        np.testing.assert_allclose(baseline.predict(data, test), baselines.predictions[name]["test"], atol=1e-6)


def test_texts_with_many_classes_get_one_model_per_class(tmp_path, monkeypatch):
    monkeypatch.setattr("seedbed.data.text.baselines.MAX_JOINT_COEFFICIENTS", 0)
    monkeypatch.setattr("seedbed.data.text.baselines.MAX_UNSAMPLED_CLASSES", 2)
    rows = [f"about topic{index % 5} and word{index % 7} number{index},c{index % 5}" for index in range(100)]
    (tmp_path / "many.csv").write_text("\n".join(["text,label", *rows]))
    _, accuracy = fit_classifiers(Text(path=str(tmp_path / "many.csv")), tmp_path)
    assert accuracy == {"majority": pytest.approx(0.2), "tfidf_logistic": 1, "nbsvm": 1}


def test_baselines_are_computed_once_per_split_and_metric(tmp_path):
    overrides, initial = synthetic_data.write_images(tmp_path, 7), set(get_cache_directory().glob("baselines-*.npz"))

    def count_entries_after(extra):
        synthetic_data.compute_baseline_scores(f"{overrides} {extra}")
        return len(set(get_cache_directory().glob("baselines-*.npz")) - initial)

    extras = ["", "seed=2 model=mlp data.batch_size=9", "data.split_seed=1", "metric=log_loss"]
    assert [count_entries_after(extra) for extra in extras] == [1, 1, 2, 3]
