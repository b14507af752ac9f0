import numpy as np
import pytest

from seedbed.metrics import GroundTruth
from seedbed.stats.ensemble_weights import fit_blend_weights


def fit_weights(observed, candidates, metric="rmse", **truth):
    truth = GroundTruth(observed, truth.pop("group", np.arange(len(observed))), **truth)
    return fit_blend_weights([truth], ((name, [rows]) for name, rows in candidates.items()), metric)


def add_noise(observed, **scales):
    generator = np.random.default_rng(1)
    return {name: observed + scale * generator.normal(size=observed.shape) for name, scale in scales.items()}


def test_large_validation_split_gives_minimum_variance_weights():
    observed = np.random.default_rng(0).normal(size=5000)
    weights = fit_weights(observed, add_noise(observed, worse=1.2, better=1.0))
    assert list(weights) == ["better", "worse"]
    assert weights["better"] == pytest.approx(1.44 / 2.44, abs=0.05) and sum(weights.values()) == pytest.approx(1)


def test_one_short_forecast_keeps_the_weights_near_uniform():
    observed, steps = np.full(6, 100.0), np.arange(1, 7)
    candidates = {"exact": observed, "theta": observed + 4, "ets": observed - 5, "exploded": observed * 1e13}
    weights = fit_weights(observed, candidates, "mase", series=0 * steps, step=steps, naive_error=np.full(6, 10.0))
    assert set(weights) == {"exact", "theta", "ets"} and weights["exact"] < 0.6


def test_inaccurate_and_non_finite_candidates_get_zero_weight():
    observed = np.random.default_rng(0).normal(size=200)
    candidates = add_noise(observed, good=0.5, untrained=1.5) | {"nan": observed * np.nan, "huge": observed * 1e200}
    assert fit_weights(observed, candidates) == {"good": 1.0}
    assert fit_weights(observed, {"nan": candidates["nan"]}) == {}


def test_classes_are_blended_by_their_probabilities():
    observed = np.random.default_rng(0).integers(3, size=600)
    scores = add_noise(2.0 * np.eye(3)[observed], a=1.0, b=1.0)
    candidates = {
        name: np.exp(2 * logits) / np.exp(2 * logits).sum(1, keepdims=True) for name, logits in scores.items()
    }
    weights = fit_weights(
        observed, candidates | {"majority": np.full((600, 3), 1 / 3)}, "macro_f1", task="classification"
    )
    assert weights == pytest.approx({"a": 0.5, "b": 0.5}, abs=0.15)


def test_all_folds_contribute_equally():
    observed = np.zeros(300)
    truth, (small, large) = GroundTruth(observed, np.arange(300)), add_noise(observed, small=1.0, large=1.3).values()
    weights = fit_blend_weights([truth, truth], [("a", [small, large]), ("b", [large, small])], "mae")
    assert weights == pytest.approx({"a": 0.5, "b": 0.5}, abs=0.03)
