"""Fit the weights of a sweep's blend, a regularized weighted average of configurations and baselines.

Two weight vectors are mixed. The prior is close to uniform over the candidates with a competitive validation loss. The
other comes from ensemble selection (Caruana et al., 2004), and its fraction grows with the effective sample size of the
validation split.
"""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import fields, replace

import numpy as np

from seedbed.metrics import CLASSIFICATION_TASKS, GroundTruth, Metric, broadcast_to_quantiles, by_name
from seedbed.stats.prediction_intervals import estimate_effective_sample_size

MAX_MATRIX_ELEMENTS, MIN_ROW_COUNT = 200_000, 1000  # a larger validation split is subsampled
SELECTION_ROUNDS = 20
AVERAGE_PRIOR = 60  # the effective sample size at which both weight vectors count equally
MIN_RELATIVE_WEIGHT = 0.1  # relative to the largest weight; smaller weights are set to 0

# These have no fitted parameters, so a good score on a short validation split is more likely due to chance.
NAIVE_BASELINES = ("last_value", "seasonal_naive", "recent_mean", "mean", "majority")
NAIVE_PRIOR = 0.25

EnsembleCandidate = tuple[str, Sequence[np.ndarray]]  # a name, and its validation predictions in each fold


def fit_blend_weights(
    truths: Sequence[GroundTruth], candidates: Iterable[EnsembleCandidate], metric_name: str
) -> dict[str, float]:
    """Return positive weights by name that sum to 1, largest first, for the `candidates` under `metric_name`.

    `truths` holds the validation ground truth of each fold.
    """
    names, predictions = [], []
    sampled_rows: list[np.ndarray] = []
    for name, by_fold in candidates:
        sampled_rows = sampled_rows or [sample_rows(predicted, len(truths)) for predicted in by_fold]
        if all(np.isfinite(predicted).all() for predicted in by_fold):
            names.append(name)
            predictions.append(
                np.concatenate([predicted[rows] for predicted, rows in zip(by_fold, sampled_rows, strict=True)])
            )
    if not names:
        return {}
    truth = concatenate_folds(truths, sampled_rows)
    _, sample_size = estimate_effective_sample_size(truth.group, truth.series, truth.step)
    if truth.task == "classification":
        truth = encode_one_hot(truth, predictions[0].shape[1], metric_name)
    if truth.quantiles:
        predictions = [broadcast_to_quantiles(truth, predicted) for predicted in predictions]
    metric, truth = get_surrogate_loss(truth, metric_name)

    def compute_loss(predicted: np.ndarray) -> float:
        return metric.compute_score(truth, predicted)

    # The offset bounds the relative losses if one candidate is exact on a few values by chance.
    loss_offset = 1e-300
    if truth.naive_error is not None:
        loss_offset += (
            compute_loss(truth.observed + truth.expand_row_values(np.nan_to_num(truth.naive_error))) / sample_size
        )
    with np.errstate(over="ignore"):
        losses = np.array([compute_loss(predicted.astype(float)) for predicted in predictions]) + loss_offset
        relative_losses = losses / losses.min()
    eligible = np.flatnonzero(relative_losses < 1.25 + 4 / np.sqrt(sample_size))
    if not len(eligible):
        return {}

    prior_weights = relative_losses[eligible] ** (-1.5 * np.sqrt(sample_size))
    prior_weights *= [NAIVE_PRIOR if names[index] in NAIVE_BASELINES else 1.0 for index in eligible]
    selected_weights = run_ensemble_selection([predictions[index].astype(float) for index in eligible], compute_loss)
    selection_fraction = sample_size / (sample_size + AVERAGE_PRIOR)
    weights = selection_fraction * selected_weights + (1 - selection_fraction) * prior_weights / prior_weights.sum()
    weights[weights < MIN_RELATIVE_WEIGHT * weights.max()] = 0
    weights /= weights.sum()
    order = np.argsort(-weights, kind="stable")
    return {names[eligible[index]]: float(weights[index]) for index in order if weights[index] > 0}


def run_ensemble_selection(predictions: list[np.ndarray], compute_loss: Callable[[np.ndarray], float]) -> np.ndarray:
    """Return weights for `predictions` by greedy forward selection with replacement, minimizing `compute_loss`."""
    counts, total = np.zeros(len(predictions)), np.zeros(predictions[0].shape)
    for size in range(1, SELECTION_ROUNDS + 1):
        best = int(np.argmin([compute_loss((total + predicted) / size) for predicted in predictions]))
        counts[best] += 1
        total += predictions[best]
    return counts / SELECTION_ROUNDS


def get_surrogate_loss(truth: GroundTruth, metric_name: str) -> tuple[Metric, GroundTruth]:
    """Return a smooth loss for `metric_name` and the `truth` it needs. For classes it is the root Brier score."""
    if truth.task in CLASSIFICATION_TASKS:
        return by_name("rmse"), replace(truth, task="regression")
    if truth.quantiles:
        return by_name("pinball"), truth
    if metric_name in ("mae", "mase", "smape", "wape"):
        return by_name(metric_name), truth
    return by_name("rmse"), truth


def encode_one_hot(truth: GroundTruth, class_count: int, metric_name: str) -> GroundTruth:
    """Return `truth` with targets of shape (rows, `class_count`), class-balanced if `metric_name` is."""
    observed, weight = truth.observed.astype(int), truth.weight
    if metric_name in ("balanced_accuracy", "macro_f1"):  # these metrics weight all classes equally
        weight = truth.get_values_and_weights()[1] / np.bincount(observed)[observed]
    return replace(truth, observed=(observed[:, None] == np.arange(class_count)).astype(float), weight=weight)


def sample_rows(predicted: np.ndarray, fold_count: int) -> np.ndarray:
    """Return sorted row indices of `predicted`, such that `fold_count` folds fit MAX_MATRIX_ELEMENTS."""
    max_row_count = max(MIN_ROW_COUNT, MAX_MATRIX_ELEMENTS // predicted[0].size) // fold_count
    if len(predicted) <= max_row_count:
        return np.arange(len(predicted))
    return np.sort(np.random.default_rng(0).choice(len(predicted), max_row_count, replace=False))


def concatenate_folds(truths: Sequence[GroundTruth], sampled_rows: Sequence[np.ndarray]) -> GroundTruth:
    """Concatenate the `sampled_rows` of each of `truths`. Different folds get different groups."""
    arrays: dict = {}
    for name in (field.name for field in fields(GroundTruth) if field.name != "group"):
        if isinstance(getattr(truths[0], name), np.ndarray):
            by_fold = [getattr(truth, name)[rows] for truth, rows in zip(truths, sampled_rows, strict=True)]
            arrays[name] = np.concatenate(by_fold)
    groups = []
    for fold, (truth, rows) in enumerate(zip(truths, sampled_rows, strict=True)):
        groups.append(np.unique(truth.group[rows], return_inverse=True)[1] * len(truths) + fold)
    return replace(truths[0], group=np.concatenate(groups), **arrays)
