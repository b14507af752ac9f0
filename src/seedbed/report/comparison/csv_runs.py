"""Convert prediction files from any framework to runs: a directory is a configuration, and a file is a seed."""

from collections import Counter
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.special import expit

from seedbed.data.readers.cells import get_natural_sort_key
from seedbed.errors import UserError
from seedbed.metrics import BUILT_IN_METRICS, CLASSIFICATION_TASKS, GroundTruth, by_name, compute_scores
from seedbed.report.comparison import csv_checks
from seedbed.report.comparison.csv_files import (
    PredictionFile,
    compare_values,
    get_rounding_errors,
    get_tolerance,
    is_integer_valued,
    read_column,
    read_test_sets,
)
from seedbed.results.runs import Run
from seedbed.utils.hashing import compute_hash

CLASS_METRICS = ("accuracy", "balanced_accuracy", "macro_f1")
PROBABILITY_PREFIX = "probability_"  # of the columns with class probabilities
MAX_UNAMBIGUOUS_CLASS_COUNT = 20
MAX_BINARY_CLASS_VALUES = 5  # for a binary target, more distinct predicted integers are scores
MIN_EXACT_MATCH_RATE = 0.2  # with many distinct integers, a lower rate indicates a regression


def read_predictions(
    directories: Sequence[Path], trained_runs: Sequence[Run], metric: str | None
) -> tuple[list[Run], list[str]]:
    """Return the prediction files under `directories` as runs scored with `metric`, and notes on how they were read.

    Files with the same test targets as one of `trained_runs` join its leaderboard.
    """
    runs: list[Run] = []
    notes: list[str] = []
    for files in read_test_sets(directories, notes):
        runs += _build_runs(files, trained_runs, metric, notes)
    names = Counter(name for name, _ in {(run.record["name"], run.get("settings", "directory")) for run in runs})
    for run in runs:
        if names[run.record["name"]] > 1:
            run.record["name"] = f"{run.get('choices', 'data')}/{run.record['name']}"
    return runs, list(dict.fromkeys(notes))


def _build_runs(
    files: Sequence[PredictionFile], trained_runs: Sequence[Run], metric: str | None, notes: list[str]
) -> list[Run]:
    first, is_metric_given = files[0], metric is not None
    matching_run, rows = _find_matching_run(first, trained_runs)
    if matching_run and matching_run.builtin_metric:
        truth, labels, metric = (
            matching_run.read_truth("test"),
            matching_run.get("labels"),
            matching_run.builtin_metric.name,
        )
    else:
        truth, labels = _build_truth(files, metric, notes)
    names = [*CLASS_METRICS, "auroc", "log_loss"] if labels else ["rmse", "mae", "r2"]
    primary = by_name(metric or names[0])
    primary.validate_targets(truth)

    runs = []
    for seed, file in enumerate(files, start=1):
        has_scores = bool(labels) and has_raw_scores(file)
        if labels and has_scores:
            predicted = convert_scores(file, labels, primary.name if is_metric_given else None, notes)[rows]
        else:
            predicted = (_get_probabilities(file, labels, notes) if labels else _get_numeric_predictions(file))[rows]
        if labels:
            warning = csv_checks.describe_relabelling(file, truth.observed, predicted.argmax(1), labels)
        else:
            warning = csv_checks.describe_other_scale(file)
        if warning and not is_metric_given:
            raise UserError(f"{warning}. Correct the file, or add --metric {primary.name} to score it as it is.")
        notes += [f"{warning}."] if warning else []
        has_only_classes = predicted.dtype == bool
        metric_names = CLASS_METRICS if has_only_classes else [primary.name] if has_scores else names
        if has_only_classes and primary.name not in metric_names:
            raise UserError(f"--metric {primary.name} needs probabilities, and {file.path} has only classes.")
        test_fingerprint = (
            matching_run.get("fingerprint", "test")
            if matching_run
            else compute_hash(first.observed.tobytes(), str(first.directory))
        )
        record = {
            "name": file.directory.name,
            "kind": "plain",
            "seed": seed,
            "settings": {"directory": str(file.directory)},
            "choices": {"model": file.directory.name, "data": first.directory.parent.name},
            "fingerprint": {"test": test_fingerprint},
            "metric": primary.name,
            "metrics": {"test": compute_scores(dict.fromkeys([primary.name, *metric_names]), truth, predicted)},
            "labels": labels,
            "predicted_classes": has_only_classes,
        }
        arrays = {"test/observed": truth.observed, "test/unit": truth.group, "test/predicted": predicted}
        runs.append(Run(file.path, "finished", record, in_memory_arrays=arrays))
    return runs


def _find_matching_run(file: PredictionFile, trained_runs: Sequence[Run]) -> tuple[Run | None, np.ndarray | slice]:
    """Return the one of `trained_runs` with the test targets of `file`, and the indices that restore the file order."""
    file_order = np.argsort(file.order)
    one_per_test_set = {
        run.get("fingerprint", "test"): run for run in trained_runs if run.status == "finished" and run.builtin_metric
    }
    for run in one_per_test_set.values():
        for observed in run.read_arrays("test/observed").values():
            if observed.shape != file.observed.shape:
                continue
            file_observed = file.observed[file_order]
            if run.get("labels"):
                observed, file_observed = np.array(run.get("labels"))[observed], _format_labels(file_observed)
            if compare_values(observed, file_observed, get_tolerance(file)).all():
                return run, file_order
    return None, slice(None)


def _build_truth(
    files: Sequence[PredictionFile], metric: str | None, notes: list[str]
) -> tuple[GroundTruth, list[str] | None]:
    observed, group = files[0].observed, np.arange(len(files[0].observed))
    if all(file.observed.dtype.kind != "U" for file in files):  # use the copy with the highest precision
        observed = min((file.observed for file in files), key=lambda values: get_rounding_errors(values).sum())
    grouped = [file for file in files if file.table.has_column("group")]
    if grouped:
        group = pd.factorize(read_column(grouped[0].table, "group")[grouped[0].order])[0]
    for file in grouped[1:]:
        if not np.array_equal(pd.factorize(read_column(file.table, "group")[file.order])[0], group):
            raise UserError(f"{file.path} and {grouped[0].path} have different group columns. Make them equal.")

    if observed.dtype.kind == "U":
        is_classification = True
    elif metric in BUILT_IN_METRICS:
        is_classification = BUILT_IN_METRICS[metric].tasks == CLASSIFICATION_TASKS and is_integer_valued(observed)
    else:
        is_classification = is_integer_valued(observed) and all(
            _has_class_predictions(file) or has_binary_scores(file) for file in files
        )
        if is_classification and len(np.unique(observed)) > MAX_UNAMBIGUOUS_CLASS_COUNT:
            is_classification = any(
                np.mean(file.predicted == observed) >= MIN_EXACT_MATCH_RATE or csv_checks.has_exact_matches(file)
                for file in files
            )
        is_numeric = all(file.predicted.dtype.kind != "U" for file in files)
        if is_classification and is_numeric and len(np.unique(observed)) > 2 and csv_checks.is_ranking_ambiguous(files):
            raise UserError(
                f"The integers in {files[0].path} may be classes or numeric targets, and accuracy and RMSE rank the "
                "configurations differently. Add --metric accuracy for classification, or --metric rmse for regression."
            )
        if is_classification:
            notes.append("The integers in observed are read as classes. For regression, add --metric rmse.")
    if not is_classification:
        return GroundTruth(observed, group), None
    class_predictions = [file.predicted for file in files if _has_class_predictions(file)]
    labels = sorted(
        {name for values in (observed, *class_predictions) for name in _format_labels(np.unique(values))},
        key=get_natural_sort_key,
    )
    if len(np.unique(observed)) == 1 and any(map(has_binary_scores, files)):
        labels = sorted({*labels, "0", "1"}, key=get_natural_sort_key)
    return GroundTruth(pd.Index(labels).get_indexer(_format_labels(observed)), group, "classification"), labels


def _has_class_predictions(file: PredictionFile) -> bool:
    return file.predicted.dtype.kind == "U" or (is_integer_valued(file.predicted) and not has_binary_scores(file))


def has_binary_scores(file: PredictionFile) -> bool:
    """Return whether `file` has two classes, such as 0 and 1, and predicts a score for the greater one."""
    if "U" in (file.observed.dtype.kind, file.predicted.dtype.kind) or not is_integer_valued(file.observed):
        return False
    if not (np.isin(file.observed, [0, 1]).all() or len(np.unique(file.observed)) == 2):
        return False
    return not is_integer_valued(file.predicted) or len(np.unique(file.predicted)) > MAX_BINARY_CLASS_VALUES


def has_raw_scores(file: PredictionFile) -> bool:
    """Return whether `file` predicts scores for two classes that are not probabilities, such as logits."""
    return has_binary_scores(file) and not (file.predicted.min() >= 0 and file.predicted.max() <= 1)


def convert_scores(file: PredictionFile, labels: list[str], metric: str | None, notes: list[str]) -> np.ndarray:
    """Return the scores in `file` as probabilities of `labels`, as `metric` requires. Appends to `notes`."""
    scores, is_positive = file.predicted, file.observed == get_binary_classes(file)[1]
    description = (
        f"{file.path}: observed holds two classes, and predicted holds scores from {scores.min():.3g} to "
        f"{scores.max():.3g}, which are not probabilities."
    )
    if metric is None:
        raise UserError(
            f"{description} Add --metric auroc for any scores, --metric accuracy or log_loss for logits, "
            "or --metric rmse for regression."
        )
    if metric == "auroc":  # AUROC depends only on the ranks, which a saturated sigmoid would lose
        return expand_binary_probabilities(file, pd.Series(scores).rank().to_numpy() / (len(scores) + 1), labels)
    is_centered_on_half = np.mean((scores > 0.5) == is_positive) > np.mean((scores > 0) == is_positive) + 0.05
    if scores.min() >= 0 or (is_centered_on_half and np.mean(np.abs(scores - 0.5) <= 0.5) > 0.4):
        raise UserError(
            f"{description} They do not appear to be logits either. Save probabilities, or use --metric auroc."
        )
    if np.log(0.5) < scores.max() <= 0:
        raise UserError(f"{description} They may be log probabilities. Save probabilities, or use --metric auroc.")
    notes.append(f"The predictions in {file.directory} are read as logits.")
    return expand_binary_probabilities(file, expit(scores), labels)


def get_binary_classes(file: PredictionFile) -> np.ndarray:
    """Return the negative and the positive class of a `file` that holds binary scores."""
    return np.array([0.0, 1.0]) if np.isin(file.observed, [0, 1]).all() else np.unique(file.observed)


def expand_binary_probabilities(file: PredictionFile, positive: np.ndarray, labels: list[str]) -> np.ndarray:
    """Return a column for each of `labels`, given the probabilities `positive` of the greater class of `file`."""
    probabilities = np.zeros((len(positive), len(labels)))
    columns = pd.Index(labels).get_indexer(_format_labels(get_binary_classes(file)))
    probabilities[:, columns] = np.c_[1 - positive, positive]
    return probabilities


def _format_labels(values: np.ndarray) -> np.ndarray:
    return values if values.dtype.kind == "U" else np.char.mod("%.15g", values + 0.0)


def _get_numeric_predictions(file: PredictionFile) -> np.ndarray:
    if file.predicted.dtype.kind == "U":
        raise UserError(f"{file.path}: observed holds numbers, but predicted holds text such as '{file.predicted[0]}'.")
    return file.predicted


def _get_probabilities(file: PredictionFile, labels: list[str], notes: list[str]) -> np.ndarray:
    """Return probabilities of shape (rows, classes), or a boolean one-hot matrix if `file` has only classes."""
    if has_binary_scores(file):
        return expand_binary_probabilities(file, file.predicted, labels)
    class_indices = pd.Index(labels).get_indexer(_format_labels(file.predicted))
    predicted_labels, observed_labels = (
        _format_labels(np.unique(values)) for values in (file.predicted, file.observed)
    )
    if (class_indices < 0).any() or not np.isin(predicted_labels, observed_labels).any():
        unknown_label = file.predicted[class_indices.argmin()]
        raise UserError(
            f"{file.path}: predicted holds '{unknown_label}', which is not an observed class. Use the same labels."
        )
    if all(file.table.has_column(PROBABILITY_PREFIX + label) for label in labels):
        probabilities = np.column_stack(
            [read_column(file.table, PROBABILITY_PREFIX + label)[file.order] for label in labels]
        )
        if probabilities.dtype.kind == "U" or probabilities.min() < 0 or np.abs(probabilities.sum(1) - 1).max() > 0.05:
            notes.append(
                f"The {PROBABILITY_PREFIX} columns in {file.directory} are not used: they do not sum to 1 in each row."
            )
        elif np.array_equal(
            probabilities.argmax(1), class_indices
        ):  # otherwise the classes come from a custom threshold
            return probabilities
    return class_indices[:, None] == np.arange(len(labels))
