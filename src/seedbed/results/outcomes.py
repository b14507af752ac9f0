"""A sample of each run's validation and test errors, stored in outputs.npz.

Runs on the same splits sample the same targets, so the errors of an ensemble or a blend, and with them its intervals,
follow from those of its components.
"""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import fields
from typing import NamedTuple

import numpy as np

from seedbed.results.runs import Run
from seedbed.stats.prediction_intervals import (
    DEFAULT_CONFIDENCE_LEVEL,
    CalibrationSet,
    TargetFeatures,
    fit_calibrations,
    get_tail_probabilities,
    predict_quantiles,
)

ErrorSample = dict[str, np.ndarray]  # of one split: TARGET_FIELDS, observed, group, weight and error
TARGET_FIELDS = [field.name for field in fields(TargetFeatures)]


class EnsembleComponent(NamedTuple):
    """The average of the networks of `runs`, or of their baseline `baseline`, with its `weight` in an ensemble."""

    runs: Sequence[Run]
    baseline: str = ""
    weight: float = 1.0


def get_error_key(baseline: str) -> str:
    """Return the key in an error sample for the baseline `baseline`, or for the network if it is empty."""
    return f"error/{baseline}" if baseline else "error"


def get_sample_key(split: str, name: str) -> str:
    """Return the key in outputs.npz for the array `name` of the error sample of `split`."""
    return f"{split}/sample/{name}"


def build_outcomes(validation: Sequence[ErrorSample], test: ErrorSample | None) -> CalibrationSet:
    """Concatenate the `validation` samples, one for each fold, and the `test` sample."""
    samples = [*validation, test] if test else list(validation)
    arrays = {name: np.concatenate([sample[name] for sample in samples]) for name in samples[0]}
    if "time" not in arrays:  # each split numbers its groups from 0
        groups = [sample["group"] * len(samples) + index for index, sample in enumerate(samples)]
        arrays["group"] = np.concatenate(groups)
    observed = arrays["observed"]
    return CalibrationSet(
        TargetFeatures(**{name: arrays[name] for name in TARGET_FIELDS if name in arrays}),
        predicted=observed - arrays["error"],
        observed=observed,
        group=arrays.get("time", arrays["group"]),
        weight=arrays["weight"],
        is_test=np.arange(len(observed)) >= sum(len(sample["observed"]) for sample in validation),
    )


def load_ensemble_outcomes(components: Sequence[EnsembleComponent]) -> CalibrationSet | None:
    """Return the errors of the weighted average of `components`, or None if they stored no sample."""
    folds: list[Mapping[str, list[Run]]] = []
    for component in components:
        by_fold = defaultdict(list)
        for run in component.runs:
            by_fold[run.get("fingerprint", "val")].append(run)
        folds.append(by_fold)
    validation = []
    for fold in folds[0]:
        if all(fold in by_fold for by_fold in folds):
            fold_components = [
                component._replace(runs=by_fold[fold]) for component, by_fold in zip(components, folds, strict=True)
            ]
            validation.append(load_average_sample(fold_components, "val"))
    if not validation or not all(validation):
        return None
    return build_outcomes(validation, load_average_sample(components, "test"))


def load_average_sample(components: Sequence[EnsembleComponent], split: str) -> ErrorSample:
    """Return the error sample of the weighted average of `components` on `split`, or {} if a run lacks one."""
    errors = []
    for component in components:
        name = get_sample_key(split, get_error_key(component.baseline))
        for run in component.runs:
            stored = run.read_arrays(name)
            if not stored:
                return {}
            errors.append(stored[name].astype(float) * component.weight / len(component.runs))
    names = {get_sample_key(split, name): name for name in (*TARGET_FIELDS, "observed", "group", "weight")}
    sample = {names[name]: values for name, values in components[0].runs[0].read_arrays(*names).items()}
    return sample | {"error": np.sum(errors, axis=0)}


def compute_ensemble_coverage(components: Sequence[EnsembleComponent]) -> float | None:
    """Return the test coverage of the default prediction intervals of the weighted average of `components`."""
    outcomes = load_ensemble_outcomes(components)
    calibrations = fit_calibrations(outcomes) if outcomes else []
    if not outcomes or not calibrations or not outcomes.is_test.any():
        return None
    test = outcomes.take(outcomes.is_test)
    probabilities = get_tail_probabilities(DEFAULT_CONFIDENCE_LEVEL)
    lower, upper = predict_quantiles(calibrations, test.targets, test.predicted, probabilities).T
    tolerance = 1e-6 * np.abs(test.observed - test.predicted)  # errors are stored in single precision
    is_covered = (lower - tolerance <= test.observed) & (test.observed <= upper + tolerance)
    return float(np.average(is_covered, weights=test.weight))
