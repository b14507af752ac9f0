import numpy as np
import pytest

from seedbed.stats.prediction_intervals import (
    CalibrationSet,
    TargetFeatures,
    fit_calibrations,
    get_tail_probabilities,
    predict_quantiles,
)
from seedbed.stats.volatility import Volatility


def build_forecast_samples(series, horizon, split_length, predict):
    """Forecast from each origin of the last two periods of `split_length` dates, which are validation and test."""
    target, lengths = np.concatenate(series), [len(values) for values in series]
    series_index = np.repeat(np.arange(len(series)), lengths)
    time = np.concatenate([np.arange(-length, 0.0) for length in lengths])
    in_val, in_test = (
        (time >= -2 * split_length) & (time <= -split_length - horizon),
        (time >= -split_length) & (time <= -horizon),
    )
    origins = np.flatnonzero((in_val | in_test) & (np.diff(series_index, prepend=-1) == 0))
    volatility = Volatility(target, series_index, origins, horizon, season=7)
    rows = (origins[:, None] + np.arange(horizon)).ravel()
    first = origins.repeat(horizon)
    scale = volatility.compute_scale(np.arange(len(origins)).repeat(horizon), rows - first + 1)
    level = volatility.level.repeat(horizon)
    targets = TargetFeatures(series_index[rows], scale, level, rows - first + 1, time[first], time[rows])
    return CalibrationSet(targets, predict(target, first), target[rows], time[rows], np.ones(len(rows)), in_test[first])


def predict_last_value(target, origins):
    return target[origins - 1]


def compute_test_bounds(samples, level=0.9):
    test = samples.take(samples.is_test)
    return test, *predict_quantiles(
        fit_calibrations(samples), test.targets, test.predicted, get_tail_probabilities(level)
    ).T


def compute_test_coverage(samples, level=0.9):
    test, lower, upper = compute_test_bounds(samples, level)
    return test, (lower <= test.observed) & (test.observed <= upper)


def test_coverage_is_equal_for_flat_growing_new_tiny_and_huge_series():
    generator = np.random.default_rng(0)
    levels = [np.full(1500, 1e12), np.full(1500, 1e-3), np.geomspace(10, 5000, 1500), np.full(380, 5000.0)]
    series = [level * generator.normal(1, 0.1, len(level)) for level in levels]
    test, covered = compute_test_coverage(build_forecast_samples(series, 1, 400, predict_last_value))
    assert [covered[test.targets.series == series_index].mean() for series_index in range(4)] == pytest.approx(
        [0.9] * 4, abs=0.04
    )


@pytest.mark.parametrize("level", [0.5, 0.9])
def test_a_random_walk_is_covered_at_the_first_and_the_last_step(level):
    walks = np.random.default_rng(0).normal(size=(60, 300)).cumsum(1)
    test, covered = compute_test_coverage(build_forecast_samples(list(walks), 16, 60, predict_last_value), level)
    assert [covered[test.targets.step == step].mean() for step in (1, 16)] == pytest.approx([level] * 2, abs=0.05)


def test_one_validation_forecast_gives_nominal_coverage_on_average():
    walks = 100 + np.random.default_rng(0).normal(size=(150, 72)).cumsum(1)
    covered = [
        compute_test_coverage(build_forecast_samples([walk], 6, 6, predict_last_value))[1].mean() for walk in walks
    ]
    assert 0.86 < np.mean(covered) < 0.96


def test_intervals_do_not_depend_on_values_after_their_origin():
    values = np.random.default_rng(0).normal(50, 5, 300)
    changed = np.concatenate([values[:-20], 9 * values[-20:]])
    (test, _, upper), (_, _, changed_upper) = (
        compute_test_bounds(build_forecast_samples([series], 5, 80, predict_last_value)) for series in (values, changed)
    )
    before = test.targets.origin <= -20
    np.testing.assert_allclose(upper[before], changed_upper[before], rtol=1e-9)
    assert (changed_upper[~before] > upper[~before]).all()


def build_regression_samples(predicted, observed, weight=None):
    rows = np.arange(len(observed))
    weight = np.ones(len(rows)) if weight is None else weight
    return CalibrationSet(
        TargetFeatures(0 * rows, is_non_negative=np.full(len(rows), observed.min() >= 0)),
        predicted,
        observed,
        rows,
        weight,
        rows >= len(rows) // 2,
    )


def test_skewed_errors_that_grow_with_the_prediction():
    generator = np.random.default_rng(0)
    predicted = generator.uniform(1, 100, 12_000)
    test, lower, upper = compute_test_bounds(
        build_regression_samples(predicted, predicted * generator.lognormal(0, 0.4, 12_000))
    )
    for rows in (test.predicted < 30, test.predicted > 70):
        missed = (test.observed < lower)[rows].mean(), (test.observed > upper)[rows].mean()
        assert missed == pytest.approx((0.05, 0.05), abs=0.025)


def test_row_weights_apply_and_few_residuals_give_no_interval():
    observed = np.random.default_rng(0).normal(size=4000) * np.tile([1, 50], 2000)
    _, _, upper = compute_test_bounds(
        build_regression_samples(np.zeros(4000), observed, weight=np.tile([1, 1e-6], 2000))
    )
    assert upper == pytest.approx(1.645, abs=0.15)
    assert fit_calibrations(build_regression_samples(np.zeros(16), observed[:16])) == []
