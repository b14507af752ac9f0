import runpy
from pathlib import Path

import numpy as np
import pytest
from scipy import stats

from seedbed.metrics import GroundTruth
from seedbed.stats import confidence_intervals
from seedbed.stats.confidence_intervals import Difference, Variance, VarianceEstimator
from seedbed.stats.resampling_units import ResamplingUnits, count_blocks

CALIBRATION = runpy.run_path(str(Path(__file__).parents[2] / "benchmarks" / "calibration.py"))
SCENARIOS, compute_verdict_rate = CALIBRATION["SCENARIOS"], CALIBRATION["compute_verdict_rate"]


@pytest.mark.parametrize("name", SCENARIOS)
def test_false_positive_rate_is_controlled_and_large_effects_are_detected(name):
    experiment, effect_size = SCENARIOS[name]
    trial_count = 30 if "function" in name else 150  # a bootstrap is slow
    assert compute_verdict_rate(experiment, 3, 0.0, trial_count) <= 0.05 + 3 * (0.05 * 0.95 / trial_count) ** 0.5
    assert compute_verdict_rate(experiment, 3, effect_size, 15) >= 0.6


def test_simulation_detects_a_method_that_ignores_autocorrelation():
    experiment, _ = CALIBRATION["CONTROLS"]["Control: 53 dates, 0.8, rows as units"]
    assert compute_verdict_rate(experiment, 5, 0.0, 100) > 0.3


def test_seed_variance_alone_gives_students_interval():
    scores = [1.0, 2.0, 4.0, 3.0, 7.0]
    a, b = (
        confidence_intervals.compute_score_statistics(side, [], range(len(side)), [None] * len(side), None)
        for side in (scores, [1.0])
    )
    difference = confidence_intervals.compare_on_test_set(a, b, None)
    interval = stats.ttest_1samp(np.array(scores) - 1, 0).confidence_interval()
    assert difference.value + difference.compute_margin(0.05) == pytest.approx(interval.high)


@pytest.mark.parametrize("one_date", [False, True])
def test_test_variance_alone_gives_the_paired_interval_over_examples_or_series(one_date):
    errors, rows = np.random.default_rng(0).random((2, 30)), np.arange(30)
    forecast = GroundTruth(np.zeros(30), rows * 0, series=rows, step=rows * 0 + 1)
    estimator = VarianceEstimator(ResamplingUnits(forecast if one_date else GroundTruth(np.zeros(30), rows)))
    a, b = (
        confidence_intervals.compute_score_statistics(
            [e.mean()], [estimator.units.sum_by_unit(e - e.mean()) / 30], [1], [None], estimator
        )
        for e in errors
    )
    difference = confidence_intervals.compare_on_test_set(a, b, estimator)
    interval = stats.ttest_rel(*errors).confidence_interval()
    assert difference.value + difference.compute_margin(0.05) == pytest.approx(interval.high)


def test_folds_take_the_nadeau_bengio_correction():
    difference = confidence_intervals.compare_on_folds({0: 2.0, 1: 4.0, 2: 6.0, 3: 9.0}, {0: 1.0, 1: 2.0, 2: 3.0}, 0.5)
    assert difference.value == 2
    assert difference.compute_margin(0.05) == pytest.approx(stats.t.ppf(0.975, 2) * (1 / 3 + 0.5) ** 0.5)


def test_holm_steps_down_and_stops_at_the_first_non_significant_difference():
    family = [Difference(stats.t.isf(p / 2, 9), [Variance(1.0, 9)]) for p in (0.03, 0.001, 0.015, 0.04)]
    assert confidence_intervals.compute_holm_alphas(family) == [0.05 / 2, 0.05 / 4, 0.05 / 3, 0.05 / 2]


def test_required_seed_count_is_the_smallest_that_gives_significance():
    variances = [Variance(0.01, 99)], [Variance(1.0, 4)]
    difference = Difference(1.0, *variances)
    assert difference.estimate_required_seeds(0.05) == 23
    assert difference.compute_margin(0.05, 23) < 1 < difference.compute_margin(0.05, 22)
    assert Difference(0.1, *variances).estimate_required_seeds(0.05) is None


@pytest.mark.parametrize(("dates", "horizon", "blocks"), [(53, 1, 7), (274, 1, 16), (274, 14, 9), (9, 7, 4), (2, 1, 2)])
def test_block_count_grows_with_the_dates_and_blocks_exceed_the_horizon(dates, horizon, blocks):
    assert count_blocks(dates, horizon) == blocks
