"""Detect prediction files whose encoding differs from the assumed one, which could invert a verdict."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from seedbed.report.comparison.csv_files import PredictionFile

MIN_ROW_COUNT = 20  # fewer rows can show any pattern by chance
MIN_RELABELLING_GAIN = 0.1  # in accuracy
MIN_RANK_CORRELATION = 0.8
MAX_SPREAD_RATIO = 3


def describe_relabelling(
    file: PredictionFile, observed: np.ndarray, predicted: np.ndarray, labels: Sequence[str]
) -> str:
    """Return a message if the class indices `predicted` match `observed` far better under other names, or ""."""
    if len(observed) < MIN_ROW_COUNT:
        return ""
    # The mapping is fitted on one half of the rows and scored on the other, as it overfits with many classes.
    first, second = np.array_split(np.random.default_rng(0).permutation(len(observed)), 2)
    pairs = pd.DataFrame({"predicted": predicted[first], "observed": observed[first]}).value_counts().reset_index()
    pairs = pairs.drop_duplicates("predicted")
    renamed = pd.Series(predicted[second]).map(pairs.set_index("predicted")["observed"]).to_numpy()
    accuracy = np.mean(predicted[second] == observed[second])
    gain = np.mean(renamed == observed[second]) - max(accuracy, np.bincount(observed[second]).max() / len(second))
    changes = pairs[pairs["predicted"] != pairs["observed"]]
    if changes.empty or gain < MIN_RELABELLING_GAIN + 2 / np.sqrt(len(second)):
        return ""
    old, new = (labels[index] for index in changes.iloc[0][["predicted", "observed"]])
    return (
        f"{file.path} seems to encode the classes differently in predicted and observed: where it predicts '{old}', "
        f"observed is mostly '{new}'"
    )


def describe_other_scale(file: PredictionFile) -> str:
    """Return a message if the numbers in `file` follow the truth but on another scale, such as logarithms, or ""."""
    frame = pd.DataFrame({"observed": file.observed, "predicted": file.predicted})
    observed_sd, predicted_sd = frame.std(ddof=0)
    # Also check the interquartile range, as one outlier can change the standard deviation.
    for spreads in (frame.std(), frame.quantile(0.75) - frame.quantile(0.25)):
        if not 0 < MAX_SPREAD_RATIO * spreads.min() < spreads.max():
            return ""
    if len(frame) < MIN_ROW_COUNT or np.mean(np.square(file.predicted - file.observed)) <= observed_sd**2:
        return ""
    if abs(frame.corr("spearman").iat[0, 1]) < MIN_RANK_CORRELATION:
        return ""
    return (
        f"{file.path} seems to predict on another scale, such as logarithms or standard scores: predicted has a "
        f"standard deviation of {predicted_sd:.3g}, and observed of {observed_sd:.3g}"
    )


def has_ordered_errors(file: PredictionFile) -> bool:
    """Return whether the wrong integer predictions in `file` correlate with the targets, as in a regression."""
    frame = pd.DataFrame({"observed": file.observed, "predicted": file.predicted})[file.observed != file.predicted]
    return len(frame) >= MIN_ROW_COUNT and frame.corr("spearman").iat[0, 1] > 0.2 + 2 / np.sqrt(len(frame))


def has_exact_matches(file: PredictionFile) -> bool:
    """Return whether `file` predicts the exact integer far more often than an adjacent one, as a classifier does."""
    distances = np.abs(file.predicted - file.observed)
    return bool(np.sum(distances == 0) > 2 * np.sum(distances == 1) + 5)


def is_ranking_ambiguous(files: Sequence[PredictionFile]) -> bool:
    """Return whether the integers in `files` may be numeric targets, and RMSE and accuracy rank them differently."""
    errors = pd.DataFrame(
        [(np.mean(file.predicted != file.observed), np.linalg.norm(file.predicted - file.observed)) for file in files]
    )
    means = errors.groupby([str(file.directory) for file in files]).mean().to_numpy()
    is_reversed = (means[:, None] - means).prod(axis=2) < 0
    return bool(is_reversed.any()) and any(map(has_ordered_errors, files))
