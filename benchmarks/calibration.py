"""Simulates the false-positive rate and power of the verdicts. Prints the table of docs/benchmarks/calibration.md.

python benchmarks/calibration.py [TRIALS]
"""

import sys
from collections.abc import Callable
from dataclasses import replace
from itertools import combinations

import numpy as np
from scipy.signal import lfilter
from scipy.special import expit, softmax

from seedbed.metrics import FunctionMetric, GroundTruth, Metric, by_name
from seedbed.results.outputs import compute_bootstrap_scores
from seedbed.stats import confidence_intervals
from seedbed.stats.confidence_intervals import Difference, VarianceEstimator
from seedbed.stats.resampling_units import ResamplingUnits

Differences = list[Difference | None]
# (rng, seed_count, effect) -> the pairwise differences. The first has a nonzero expectation if `effect` is nonzero.
Experiment = Callable[[np.random.Generator, int, float], Differences]

RMSE, MASE = by_name("rmse"), by_name("mase")


def compute_median_error(observed: np.ndarray, predicted: np.ndarray) -> float:
    """Return the median absolute error of `predicted`: a custom metric that is not a sum over resampling units."""
    errors = np.abs(observed - predicted)
    errors.sort()
    return errors[len(errors) // 2]


MEDIAN_ERROR = FunctionMetric("median_error", higher_is_better=False, function=compute_median_error)


def compare_configurations(
    metric: Metric, truth: GroundTruth, predictions: list[np.ndarray], fold_count: int = 1
) -> Differences:
    """Compare all pairs of `predictions` on `metric`, as a report does.

    Each item is one configuration's array of shape (seeds * `fold_count`, rows, ...), in seed-major order.
    """
    estimator = VarianceEstimator(ResamplingUnits(truth), bootstrap=isinstance(metric, FunctionMetric))
    if estimator.bootstrap:
        runs_by_name = {str(index): run for index, run in enumerate(np.concatenate(predictions))}
        influences = map(
            confidence_intervals.compute_bootstrap_influence,
            compute_bootstrap_scores(metric, truth, runs_by_name).values(),
        )
    else:
        influences = (
            estimator.units.sum_by_unit(metric.compute_influence(truth, run)) for runs in predictions for run in runs
        )
    statistics = []
    for runs in predictions:
        scores = [metric.compute_score(truth, run) for run in runs]
        seed, fold = np.divmod(np.arange(len(runs)), fold_count)
        statistics.append(
            confidence_intervals.compute_score_statistics(
                scores, [next(influences) for _ in runs], seed, fold, estimator
            )
        )
    return [confidence_intervals.compare_on_test_set(a, b, estimator) for a, b in combinations(statistics, 2)]


def create_zero_truth(row_count: int) -> GroundTruth:
    """Return `row_count` targets of 0, so that each prediction equals its error."""
    return GroundTruth(np.zeros(row_count), np.arange(row_count))


def create_regression_experiment(
    seed_noise: float, configuration_count: int = 2, metric: Metric = RMSE, row_count: int = 200
) -> Experiment:
    """Errors have shared, per-configuration and per-run components. Each seed scales them, with sd `seed_noise`."""

    def simulate(rng: np.random.Generator, seed_count: int, effect: float) -> Differences:
        shared, predictions = rng.normal(size=row_count), []
        for error_scale in [1 + effect] + [1.0] * (configuration_count - 1):
            errors = shared + 0.5 * rng.normal(size=row_count) + 0.3 * rng.normal(size=(seed_count, row_count))
            predictions.append(errors * (error_scale + seed_noise * rng.normal(size=(seed_count, 1))))
        return compare_configurations(metric, create_zero_truth(row_count), predictions)

    return simulate


def simulate_against_baseline(rng: np.random.Generator, seed_count: int, effect: float) -> Differences:
    """The worst case for a small `seed_count`: only the network has seed noise, and it exceeds the test noise."""
    shared = rng.normal(size=200)
    network = (shared + 0.5 * rng.normal(size=200)) * (1 + effect + 0.1 * rng.normal(size=(seed_count, 1)))
    baseline = shared + 0.5 * rng.normal(size=(1, 200))
    return compare_configurations(RMSE, create_zero_truth(200), [network, baseline])


def create_classification_experiment(
    metric: str, class_fractions: tuple[float, ...], task: str = "classification"
) -> Experiment:
    """500 examples with the given `class_fractions`, some of which are hard for every model."""

    def simulate(rng: np.random.Generator, seed_count: int, effect: float) -> Differences:
        shape = 500, len(class_fractions)
        if task == "multilabel":
            observed = rng.random(shape) < class_fractions
            signal = observed - 0.5
        else:
            observed = rng.choice(len(class_fractions), 500, p=class_fractions)
            signal = np.eye(len(class_fractions))[observed]
        shared, predictions = rng.normal(size=shape), []
        for penalty in (effect, 0.0):
            signal_strength = 2 - penalty + 0.07 * rng.normal(size=(seed_count, 1, 1))
            logits = signal_strength * signal + shared + 0.3 * rng.normal(size=shape)
            logits += 0.5 * rng.normal(size=(seed_count, *shape))
            predictions.append(expit(logits) if task == "multilabel" else softmax(logits, axis=2))
        return compare_configurations(by_name(metric), GroundTruth(observed, np.arange(500), task), predictions)

    return simulate


def create_forecast_experiment(
    date_count: int,
    correlation: float,
    series_count: int = 5,
    common_scale: float = 1.0,
    metric: Metric = RMSE,
    units: str = "auto",
) -> Experiment:
    """AR(1) errors with coefficient `correlation` and a shared shock of `common_scale`. For MASE, scales differ."""
    index, date = np.divmod(np.arange(series_count * date_count), date_count)
    scale = 1.0 + index if metric is MASE else np.ones(len(date))
    truth = GroundTruth(np.zeros(len(date)), date, series=index, step=np.ones_like(date), naive_error=scale)
    if units == "rows":
        truth = create_zero_truth(len(date))
    elif units == "dates":
        truth = replace(truth, series=None)

    def sample_errors(rng: np.random.Generator) -> np.ndarray:
        shocks = rng.normal(size=(series_count, date_count + 50)) + common_scale * rng.normal(size=date_count + 50)
        return scale * lfilter([1], [1, -correlation], shocks)[:, 50:].ravel()

    def simulate(rng: np.random.Generator, seed_count: int, effect: float) -> Differences:
        shared, predictions = sample_errors(rng), []
        for error_scale in (1 + effect, 1.0):
            predictions.append(
                (shared + 0.5 * sample_errors(rng)) * (error_scale + 0.02 * rng.normal(size=(seed_count, 1)))
            )
        return compare_configurations(metric, truth, predictions)

    return simulate


def simulate_seeds_and_folds(rng: np.random.Generator, seed_count: int, effect: float) -> Differences:
    """Four folds scored on one test set. Each seed's effect is shared by all its folds."""
    shared, predictions = rng.normal(size=200), []
    for error_scale in (1 + effect, 1.0):
        run_effects = (
            rng.normal(size=(seed_count, 1)) + 0.5 * rng.normal(size=4) + 0.5 * rng.normal(size=(seed_count, 4))
        )
        predictions.append((shared + 0.5 * rng.normal(size=200)) * (error_scale + 0.05 * run_effects.reshape(-1, 1)))
    return compare_configurations(RMSE, create_zero_truth(200), predictions, fold_count=4)


def create_heldout_experiment(corrected: bool = True) -> Experiment:
    """Five-fold cross-validation of two least-squares fits on disjoint inputs. `corrected` allows for fold overlap."""

    def simulate(rng: np.random.Generator, seed_count: int, effect: float) -> Differences:
        inputs = rng.normal(size=(2, 5, 20, 8))  # configuration, fold, row, input
        target = (inputs[0].sum(2) + (1 + effect) * inputs[1].sum(2)) / 8**0.5 + rng.normal(size=(5, 20))
        gram, moment = np.einsum("sfri,sfrj->sfij", inputs, inputs), np.einsum("sfri,fr->sfi", inputs, target)
        weights = np.linalg.solve(gram.sum(1, keepdims=True) - gram, (moment.sum(1, keepdims=True) - moment)[..., None])
        weights = weights + 0.05 * rng.normal(size=(2, 5, 8, seed_count))
        scores = np.sqrt(np.mean((inputs @ weights - target[..., None]) ** 2, axis=2)).mean(2)
        return [
            confidence_intervals.compare_on_folds(dict(enumerate(scores[0])), dict(enumerate(scores[1])), corrected / 4)
        ]

    return simulate


# Each experiment, and the effect size at which its power is measured.
SCENARIOS: dict[str, tuple[Experiment, float]] = {
    "Mostly test noise": (create_regression_experiment(0.01), 0.2),
    "Mostly seed noise": (create_regression_experiment(0.15), 0.6),
    "Four configurations, all six pairs": (create_regression_experiment(0.05, configuration_count=4), 0.4),
    "Network against a baseline": (simulate_against_baseline, 0.6),
    "Accuracy on 500 examples": (create_classification_experiment("accuracy", (0.5, 0.5)), 0.6),
    "Macro F1, rarest class 4%": (create_classification_experiment("macro_f1", (0.6, 0.25, 0.11, 0.04)), 0.6),
    "Macro F1, multilabel": (create_classification_experiment("macro_f1", (0.5, 0.2, 0.05), "multilabel"), 0.6),
    "AUROC, 10% positive": (create_classification_experiment("auroc", (0.9, 0.1)), 0.8),
    "AUROC, three classes": (create_classification_experiment("auroc", (0.6, 0.3, 0.1)), 0.6),
    "A user's function (median error)": (create_regression_experiment(0.05, metric=MEDIAN_ERROR), 0.5),
    "A user's function, 53 dates, 0.8": (create_forecast_experiment(53, 0.8, metric=MEDIAN_ERROR), 1.5),
    "One series, 18 dates, autocorrelation 0.5": (create_forecast_experiment(18, 0.5, 1), 3.0),
    "MASE, 53 dates, autocorrelation 0.5": (create_forecast_experiment(53, 0.5, metric=MASE), 0.4),
    "MASE, 100 unrelated series, 8 dates": (create_forecast_experiment(8, 0.8, 100, common_scale=0, metric=MASE), 0.2),
    "MASE, 100 series, 8 dates, weak common shock": (
        create_forecast_experiment(8, 0.5, 100, common_scale=0.3, metric=MASE),
        0.2,
    ),
    "MASE, 100 series, 12 dates, strong common shock": (create_forecast_experiment(12, 0.5, 100, metric=MASE), 1.5),
    "MASE, 30 series, 24 dates, strong common shock": (create_forecast_experiment(24, 0.8, 30, metric=MASE), 1.5),
    "53 dates, autocorrelation 0.5": (create_forecast_experiment(53, 0.5), 0.4),
    "53 dates, autocorrelation 0.8": (create_forecast_experiment(53, 0.8), 0.6),
    "274 dates, autocorrelation 0.8": (create_forecast_experiment(274, 0.8), 0.3),
    "Seeds by 4 folds, test set": (simulate_seeds_and_folds, 0.4),
    "5 held-out folds": (create_heldout_experiment(), 1.5),
}
CONTROLS: dict[str, tuple[Experiment, float]] = {
    "Control: 53 dates, 0.8, rows as units": (create_forecast_experiment(53, 0.8, units="rows"), 0.6),
    "Control: 100 unrelated series, by their 8 dates alone": (
        create_forecast_experiment(8, 0.8, 100, 0, MASE, units="dates"),
        0.2,
    ),
    "Control: held-out folds, uncorrected": (create_heldout_experiment(corrected=False), 1.5),
}


def compute_verdict_rate(experiment: Experiment, seed_count: int, effect: float, trial_count: int) -> float:
    """Return the family-wise false-positive rate of `experiment` if `effect` is 0, and otherwise its power."""
    rng, significant_count = np.random.default_rng(seed_count), 0
    for _ in range(trial_count):
        differences = [difference for difference in experiment(rng, seed_count, effect) if difference]
        alphas = confidence_intervals.compute_holm_alphas(differences)
        is_significant = [
            abs(difference.value) > difference.compute_margin(alpha)
            for difference, alpha in zip(differences, alphas, strict=True)
        ]
        significant_count += any(is_significant[:1]) if effect else any(is_significant)
    return significant_count / trial_count


if __name__ == "__main__":
    trial_count = int(sys.argv[1]) if len(sys.argv) > 1 else 2000
    print("| Scenario | False: 3 seeds | 5 | 10 | Found: 3 seeds | 5 | 10 |\n|---|--:|--:|--:|--:|--:|--:|")
    for name, (experiment, effect) in (SCENARIOS | CONTROLS).items():
        false_positive_rates = [
            f"{compute_verdict_rate(experiment, seed_count, 0.0, trial_count):.1%}" for seed_count in (3, 5, 10)
        ]
        powers = [
            f"{compute_verdict_rate(experiment, seed_count, effect, trial_count // 10):.0%}"
            for seed_count in (3, 5, 10)
        ]
        print("|", " | ".join([name, *false_positive_rates, *powers]), "|", flush=True)
