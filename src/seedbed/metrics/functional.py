"""The formulas of the built-in metrics. `GroundTruth` gives the shapes of `truth` and `predicted`.

A `compute_*_terms` function returns the elementwise numerators and denominators of a `RatioMetric`.
"""

import numpy as np

from seedbed.metrics.ground_truth import ArrayPair, GroundTruth, broadcast_to_quantiles, sum_by_row

MIN_PROBABILITY = 1e-15  # keeps the log loss finite


def compute_mse_terms(truth: GroundTruth, predicted: np.ndarray) -> ArrayPair:
    """Return the weighted squared errors of `predicted`, and the weights."""
    observed, weight = truth.get_values_and_weights()
    return weight * (truth.get_point_predictions(predicted) - observed) ** 2, weight


def compute_mae_terms(truth: GroundTruth, predicted: np.ndarray) -> ArrayPair:
    """Return the weighted absolute errors of `predicted`, and the weights."""
    observed, weight = truth.get_values_and_weights()
    return weight * np.abs(truth.get_point_predictions(predicted) - observed), weight


def compute_r2_terms(truth: GroundTruth, predicted: np.ndarray) -> ArrayPair:
    """Return the weighted squared errors of `predicted`, and those of the mean of `truth`."""
    observed, weight = truth.get_values_and_weights()
    variance = weight * (observed - (truth.parent or truth).mean) ** 2
    return compute_mse_terms(truth, predicted)[0], variance


def compute_wape_terms(truth: GroundTruth, predicted: np.ndarray) -> ArrayPair:
    """Return the weighted absolute errors of `predicted`, and the weighted absolute targets."""
    observed, weight = truth.get_values_and_weights()
    return compute_mae_terms(truth, predicted)[0], weight * np.abs(observed)


def compute_smape_terms(truth: GroundTruth, predicted: np.ndarray) -> ArrayPair:
    """Return the weighted absolute errors over (|observed| + |predicted|) / 2, and the weights."""
    observed, weight = truth.get_values_and_weights()
    magnitude = (np.abs(observed) + np.abs(truth.get_point_predictions(predicted))) / 2
    return compute_mae_terms(truth, predicted)[0] / np.where(magnitude > 0, magnitude, 1.0), weight


def compute_mase_terms(truth: GroundTruth, predicted: np.ndarray) -> ArrayPair:
    """Return the absolute errors over `truth.naive_error`, and weights that sum to 1 per non-constant series."""
    errors, weight = map(sum_by_row, compute_mae_terms(truth, predicted))
    if truth.naive_error is None:
        return errors, np.zeros_like(weight)
    series_weight = (truth.parent or truth).series_weights[truth.get_series_indices()]
    is_valid = (truth.naive_error > 0) & (series_weight > 0)
    normalizer = is_valid / np.where(is_valid, series_weight, 1.0)
    return normalizer * errors / np.where(is_valid, truth.naive_error, 1.0), normalizer * weight


def compute_pinball_terms(truth: GroundTruth, predicted: np.ndarray) -> ArrayPair:
    """Return the weighted pinball losses of `predicted`, averaged over `truth.quantiles`, and the weights."""
    observed, weight = truth.get_values_and_weights()
    quantiles = np.array(truth.quantiles)
    residuals = observed[..., None] - broadcast_to_quantiles(truth, predicted)
    return weight * np.maximum(quantiles * residuals, (quantiles - 1) * residuals).mean(-1), weight


def compute_log_loss_terms(truth: GroundTruth, predicted: np.ndarray) -> ArrayPair:
    """Return the weighted negative log-likelihoods of the probabilities `predicted`, and the weights."""
    observed, weight = truth.get_values_and_weights()
    if truth.task == "multilabel":
        likelihood = np.where(observed > 0.5, predicted, 1 - predicted)
    else:
        likelihood = predicted[np.arange(len(observed)), observed.astype(int)]
    return -weight * np.log(np.maximum(likelihood.astype(float), MIN_PROBABILITY)), weight


def get_class_indices(truth: GroundTruth, predicted: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the true classes, predicted classes and weights. Label j has classes 2j (absent) and 2j + 1 (present)."""
    observed, weight = truth.get_values_and_weights()
    if truth.task == "multilabel":
        negative_class = 2 * np.arange(observed.shape[1])
        return negative_class + (observed > 0.5), negative_class + (predicted > 0.5), weight
    return observed.astype(int), predicted.argmax(1), weight


def compute_accuracy_terms(truth: GroundTruth, predicted: np.ndarray) -> ArrayPair:
    """Return the weights of the correct decisions in `predicted`, and all weights."""
    y_true, y_pred, weight = get_class_indices(truth, predicted)
    return weight * (y_true == y_pred), weight


def compute_balanced_accuracy(truth: GroundTruth, predicted: np.ndarray) -> tuple[float, np.ndarray]:
    """Return the mean recall of `predicted` over the classes in `truth`, and the influence of each target."""
    y_true, y_pred, weight = get_class_indices(truth, predicted)
    is_correct = y_true == y_pred
    support = np.bincount(y_true.ravel(), weight.ravel())
    is_present = support > 0
    support = np.where(is_present, support, 1.0)
    recall = np.bincount(y_true.ravel(), (weight * is_correct).ravel()) / support
    return float(recall[is_present].mean()), weight * (is_correct - recall[y_true]) / support[y_true] / is_present.sum()


def compute_macro_f1(truth: GroundTruth, predicted: np.ndarray) -> tuple[float, np.ndarray]:
    """Return the mean F1 of `predicted` over classes or labels, and the influence of each target."""
    y_true, y_pred, weight = get_class_indices(truth, predicted)
    is_correct, class_count = y_true == y_pred, 2 * predicted.shape[1]
    support = np.bincount(y_true.ravel(), weight.ravel(), class_count) + np.bincount(
        y_pred.ravel(), weight.ravel(), class_count
    )
    is_scored = support > 0
    if truth.task == "multilabel":
        is_scored[::2] = False  # F1 counts only the positive class of each label
    normalizer = is_scored / np.where(is_scored, support, 1.0)
    f1 = 2 * np.bincount(y_true.ravel(), (weight * is_correct).ravel(), class_count) * normalizer
    influence = weight * ((2 * is_correct - f1[y_true]) * normalizer[y_true] - f1[y_pred] * normalizer[y_pred])
    scored_count = max(is_scored.sum(), 1)
    return float(f1.sum() / scored_count), influence / scored_count


def compute_auroc(truth: GroundTruth, predicted: np.ndarray) -> tuple[float, np.ndarray]:
    """Return the mean one-vs-rest AUROC of `predicted`, and each row's influence, as in DeLong's variance."""
    observed, weights = truth.get_values_and_weights()
    areas, influence = [], np.zeros(len(observed))
    is_binary = truth.task == "classification" and predicted.shape[1] == 2
    for column in [1] if is_binary else range(predicted.shape[1]):
        if truth.task == "multilabel":
            is_positive, weight = observed[:, column] > 0.5, weights[:, column]
        else:
            is_positive, weight = observed == column, weights
        positives, negatives = weight * is_positive, weight * ~is_positive
        if not (positives.any() and negatives.any()):
            continue
        positives, negatives = positives / positives.sum(), negatives / negatives.sum()
        _, rank = np.unique(predicted[:, column], return_inverse=True)
        negatives_below = compute_weight_below(rank, negatives)
        positives_above = 1 - compute_weight_below(rank, positives)
        area = positives @ negatives_below
        areas.append(area)
        influence += positives * (negatives_below - area) + negatives * (positives_above - area)
    if not areas:
        return float("nan"), influence
    return float(np.mean(areas)), influence / len(areas)


def compute_weight_below(rank: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Return, for each row, the sum of the `weights` of rows with a lower `rank`. Ties count half."""
    rank_weights = np.bincount(rank, weights)
    return (np.cumsum(rank_weights) - rank_weights / 2)[rank]
