"""Entries that average predictions: the ensemble of a configuration's runs, and the blend of models and baselines."""

from collections import defaultdict
from collections.abc import Hashable, Sequence
from dataclasses import replace

import numpy as np

from seedbed.report.comparison.baselines import get_baseline_failure
from seedbed.report.comparison.entries import LeaderboardEntry, Scorer, average_present, get_heldout_fingerprint
from seedbed.results.outcomes import EnsembleComponent, compute_ensemble_coverage
from seedbed.results.runs import Run
from seedbed.stats import confidence_intervals
from seedbed.stats.ensemble_weights import fit_blend_weights


def build_ensemble(configuration: LeaderboardEntry, scorer: Scorer) -> LeaderboardEntry | None:
    """Return the ensemble of the runs of `configuration`, or None if `scorer` cannot score one."""
    has_same_test = len({run.get("fingerprint", "test") for run in configuration.runs}) == 1
    if len(configuration.runs) < 2 or not (
        scorer.builtin_metric and has_same_test and configuration.has_predictions("test")
    ):
        return None
    if configuration.runs[0].get("predicted_classes"):  # there are no probabilities to average
        return None
    ensemble = LeaderboardEntry(
        f"ensemble of {configuration.name}", "ensemble", configuration.runs, weights={configuration: 1.0}
    )
    ensemble.short_name = f"ensemble of {configuration.short_name}"
    ensemble.label, ensemble.has_custom_label = f"ensemble of {configuration.label}", configuration.has_custom_label
    _score_ensemble(ensemble, scorer)
    return ensemble


def build_blend(
    winner: LeaderboardEntry, entries: Sequence[LeaderboardEntry], scorer: Scorer
) -> LeaderboardEntry | None:
    """Return the weighted average of those `entries` that can be blended with `winner`, fitted on validation."""
    candidates = [entry for entry in entries if _can_blend(entry, winner)]
    if len(candidates) < 2 or winner not in candidates or not scorer.builtin_metric:
        return None
    folds = _group_by_fold(winner.runs)
    truths = [scorer.load_truth(runs[0], "val") for runs in folds.values()]
    predictions = (
        (entry.name, [_average_predictions(entry, _group_by_fold(entry.runs)[fold], "val") for fold in folds])
        for entry in candidates
    )
    weights = fit_blend_weights(truths, predictions, scorer.builtin_metric.name)
    if not weights:
        return None
    by_name = {entry.name: entry for entry in candidates}
    blend = LeaderboardEntry("blend", "ensemble", winner.runs)
    blend.weights = {by_name[name]: weight for name, weight in weights.items()}
    _score_ensemble(blend, scorer)
    if not any(component.failure_reason for component in blend.weights):
        blend.statistics = _compute_blend_statistics(blend, scorer)
    return blend


def compute_entry_coverage(entry: LeaderboardEntry) -> float | None:
    """Return the test coverage of the prediction intervals that `seedbed predict` would give `entry`."""
    weights = entry.weights or {entry: 1.0}
    return compute_ensemble_coverage(
        [EnsembleComponent(component.runs, component.baseline, weight) for component, weight in weights.items()]
    )


def _can_blend(entry: LeaderboardEntry, winner: LeaderboardEntry) -> bool:
    if entry.val is None or entry.has_failed_runs or entry.val_fingerprints != winner.val_fingerprints:
        return False
    # `seedbed predict` must be able to run every component, which excludes external modules and prediction files.
    if any(run.get("can_blend") is False or run.get("kind") in ("custom", "plain") for run in entry.runs):
        return False
    if entry.runs[0].quantiles != winner.runs[0].quantiles:
        return False
    if entry.baseline and any(get_baseline_failure(entry.baseline, run, ["val"]) for run in entry.runs):
        return False
    return (
        _group_by_fold(entry.runs).keys() == _group_by_fold(winner.runs).keys()
        and entry.has_predictions("val")
        and entry.has_predictions("test")
    )


def _score_ensemble(entry: LeaderboardEntry, scorer: Scorer) -> None:
    """Set the scores of `entry`. Validation and held-out scores use only the runs of their fold."""
    assert scorer.builtin_metric
    metric, folds = scorer.builtin_metric, _group_by_fold(entry.runs)

    def score_fold(split: str, fold: Hashable) -> float:
        terms = (
            weight * _average_predictions(component, _group_by_fold(component.runs)[fold], split)
            for component, weight in entry.weights.items()
        )
        return metric.compute_score(scorer.load_truth(folds[fold][0], split), np.asarray(sum(terms)))

    entry.test_scores = [metric.compute_score(scorer.load_truth(entry.runs[0], "test"), mix_predictions(entry, "test"))]
    # An external DataModule may draw a different validation split for each seed.
    if all(
        component.has_predictions("val") and len(component.val_fingerprints) == len(folds)
        for component in entry.weights
    ):
        entry.val = average_present(score_fold("val", fold) for fold in folds)
    if all(component.heldout and component.has_predictions("heldout") for component in entry.weights):
        entry.heldout = {get_heldout_fingerprint(runs[0]): score_fold("heldout", fold) for fold, runs in folds.items()}


def mix_predictions(entry: LeaderboardEntry, split: str, seed: Hashable = None) -> np.ndarray:
    """Return the predictions of the ensemble `entry` on `split`. Components with runs of `seed` use only those."""
    total = np.zeros(())
    for component, weight in entry.weights.items():
        runs = [run for run in component.runs if run.get("seed") == seed] or component.runs
        total = total + weight * _average_predictions(component, runs, split)
    return total


def _compute_blend_statistics(entry: LeaderboardEntry, scorer: Scorer) -> confidence_intervals.ScoreStatistics | None:
    """Return the statistics of the blend `entry`. Its seed variance is estimated from single-seed blends."""
    models = [component for component in entry.weights if not component.baseline]
    if not (scorer.variance_estimator and scorer.builtin_metric and all(component.statistics for component in models)):
        return None
    metric, truth = scorer.builtin_metric, scorer.load_truth(entry.runs[0], "test")
    seeds = sorted({run.get("seed") for component in models for run in component.runs}) or [None]
    scores, influences = [], []
    for seed in seeds:
        predicted = mix_predictions(entry, "test", seed)
        scores.append(metric.compute_score(truth, predicted))
        influences.append(scorer.variance_estimator.units.sum_by_unit(metric.compute_influence(truth, predicted)))
    statistics = confidence_intervals.compute_score_statistics(
        scores, influences, seeds, [None] * len(seeds), scorer.variance_estimator
    )
    return replace(statistics, mean=entry.test_scores[0])


def _group_by_fold(runs: Sequence[Run]) -> dict[Hashable, list[Run]]:
    folds = defaultdict(list)
    for run in runs:
        folds[run.get("fold")].append(run)
    return folds


def _average_predictions(entry: LeaderboardEntry, runs: Sequence[Run], split: str) -> np.ndarray:
    return np.asarray(sum(entry.load_predictions(run, split).astype(float) for run in runs)) / len(runs)
