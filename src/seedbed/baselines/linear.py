"""Linear classifiers on a dense or sparse feature matrix."""

import warnings
from collections.abc import Sequence
from typing import Any, Self

import numpy as np
from scipy.linalg import cho_factor, cho_solve
from scipy.special import expit, log_softmax, softmax
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import LogisticRegression

from seedbed.baselines.base import MAX_MATRIX_ELEMENTS, ValidationSet, sample_examples, split_into_chunks
from seedbed.baselines.features import FeatureBaseline, Features
from seedbed.data.base import Data

MIN_LOGIT = -30.0  # the logit of a class that training lacks


class LinearClassifier(FeatureBaseline):
    """A linear classifier of `data` on `features`, tuned over the regularization values `candidates`."""

    is_calibrated = True  # whether the scores are logits, and need no temperature scaling

    def __init__(self, data: Data, features: Features, candidates: Sequence[float]) -> None:
        super().__init__(data, [features])
        self.features, self.candidates = features, candidates
        self.output_count = len(data.labels or ()) if data.default_task == "classification" else data.spec.outputs
        self.is_balanced = False  # whether all classes have equal total weight
        self.inverse_temperature = 1.0
        self.calibration_examples = np.empty(0, int)  # set during `tune`, to fit the temperature

    def copy_for_data(self, data: Data) -> Self:
        baseline = super().copy_for_data(data)
        (baseline.features,) = baseline.stateful_features
        return baseline

    def fit_coefficients(self, examples: np.ndarray) -> dict[str, Any]:
        """Return "slopes" (features, outputs) and "intercepts" (outputs,), fitted on `examples`."""
        raise NotImplementedError

    def compute_scores(self, examples: np.ndarray) -> np.ndarray:
        """Return the uncalibrated scores (examples, outputs) of `examples`."""
        return self.features.get_rows(examples) @ self.fitted["slopes"] + self.fitted["intercepts"]

    def tune(self, examples: np.ndarray, validation: ValidationSet) -> None:
        self.is_balanced = validation.metric.name == "balanced_accuracy"
        self.calibration_examples = validation.examples
        super().tune(examples, validation)
        self.inverse_temperature, self.calibration_examples = self.fitted["sharpness"], validation.examples[:0]

    def fit(self, examples: np.ndarray) -> None:
        self.fitted = self.fit_coefficients(examples)
        self.fitted["sharpness"] = self.inverse_temperature
        if len(self.calibration_examples) and not self.is_calibrated:
            sample = sample_examples(self.calibration_examples, MAX_MATRIX_ELEMENTS // 10 // self.output_count)
            self.fitted["sharpness"] = fit_inverse_temperature(
                self.compute_scores(sample), self.data.get_targets(sample)
            )

    def predict(self, examples: np.ndarray) -> np.ndarray:
        probabilities = np.empty((len(examples), self.output_count), np.float32)
        for rows in split_into_chunks(np.arange(len(examples)), 1000 + self.output_count):
            logits = self.fitted["sharpness"] * self.compute_scores(examples[rows])
            probabilities[rows] = expit(logits) if self.data.default_task == "multilabel" else softmax(logits, axis=1)
        return probabilities


def fit_inverse_temperature(scores: np.ndarray, observed: np.ndarray) -> float:
    """Return the factor that turns `scores` (n, classes) into logits for `observed`, with label smoothing."""
    smoothing = 1 / (len(observed) + 2)

    def compute_loss(factor: float) -> float:
        log_probabilities = log_softmax(factor * scores, axis=1).clip(min=MIN_LOGIT)
        return (
            -(1 - smoothing) * log_probabilities[np.arange(len(observed)), observed].mean()
            - smoothing * log_probabilities.mean()
        )

    return float(min(np.geomspace(0.5, 64, 15), key=compute_loss))


def create_logistic_regression(
    inverse_penalty: float, is_balanced: bool, tol: float = 1e-3, solver: str = "lbfgs"
) -> LogisticRegression:
    """Return an unfitted model with `inverse_penalty`, `tol` and `solver`, and class weights if `is_balanced`."""
    model = LogisticRegression(solver=solver, max_iter=150, tol=tol, class_weight="balanced" if is_balanced else None)
    if hasattr(model, "alpha"):  # scikit-learn 1.10 replaced C by its inverse
        return model.set_params(alpha=1 / inverse_penalty)
    return model.set_params(C=inverse_penalty)


def fit_without_warnings(model: Any, x: Any, y: np.ndarray) -> Any:
    """Fit `model` on `x` and `y`, ignoring convergence warnings: the iteration limit is deliberate."""
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        return model.fit(x, y)


def fit_multinomial(model: LogisticRegression, x: Any, observed: np.ndarray, class_count: int) -> dict[str, np.ndarray]:
    """Fit `model` on `x`, and return coefficients for all `class_count` classes, even those that `observed` lacks."""
    slopes, intercepts = np.zeros((x.shape[1], class_count), np.float32), np.full(class_count, MIN_LOGIT, np.float32)
    present = np.unique(observed)
    intercepts[present] = 0
    if len(present) > 1:
        fit_without_warnings(model, x, observed)
        columns = present[-len(model.coef_) :]  # of two classes only the second has slopes
        slopes[:, columns], intercepts[columns] = model.coef_.T, model.intercept_
    return {"slopes": slopes, "intercepts": intercepts}


class Logistic(LinearClassifier):
    """Logistic regression: one model for all classes, or one for each label of a multilabel task."""

    def fit_coefficients(self, examples: np.ndarray) -> dict[str, Any]:
        # The optimizer holds several copies of the probabilities, and only one of the features.
        element_count = self.output_count + self.features.get_rows(examples[:1]).size // 4
        examples = sample_examples(examples, 2 * MAX_MATRIX_ELEMENTS // element_count)
        x, observed = self.features.get_rows(examples), self.data.get_targets(examples)
        model = create_logistic_regression(self.hyperparameters, self.is_balanced)
        if self.data.default_task == "classification":
            return fit_multinomial(model, x, observed, self.output_count)
        by_label = [fit_multinomial(model, x, column.astype(int), class_count=2) for column in observed.T]
        return {
            "slopes": np.column_stack([label["slopes"][:, 1] for label in by_label]),
            "intercepts": np.array([label["intercepts"][1] - label["intercepts"][0] for label in by_label]),
        }


class RidgeClassifier(LinearClassifier):
    """Least squares on the classes' indicators, which is much faster than logistic regression on wide features.

    Unlike scikit-learn's, it reads the examples in chunks, and once for all penalties.
    """

    is_calibrated = False

    def __init__(self, data: Data, features: Features, candidates: Sequence[float]) -> None:
        super().__init__(data, features, candidates)
        self.cached_examples = np.empty(0, int)  # the examples that `cached_moments` describes

    def fit_coefficients(self, examples: np.ndarray) -> dict[str, Any]:
        if not np.array_equal(examples, self.cached_examples):
            self.cached_examples, self.cached_moments = examples, self.compute_moments(examples)
        x_mean, y_mean, gram, moment = self.cached_moments
        penalty = self.hyperparameters * gram.diagonal().mean() + 1e-6
        slopes = cho_solve(cho_factor(gram + penalty * np.eye(len(gram))), moment)
        return {"slopes": slopes.astype(np.float32), "intercepts": (y_mean - x_mean @ slopes).astype(np.float32)}

    def compute_moments(self, examples: np.ndarray) -> tuple[np.ndarray, ...]:
        """Return the feature mean, target mean, Gram matrix and feature-target products of `examples`."""
        matrix, width = self.features.matrix, self.features.matrix.shape[1]
        frequencies = np.bincount(self.data.get_targets(examples), minlength=self.output_count) / len(examples)
        class_weights = (
            1 / (self.output_count * frequencies.clip(min=1e-9)) if self.is_balanced else np.ones(self.output_count)
        )
        chunks = split_into_chunks(examples, width)
        x_mean = np.sum([matrix[chunk].sum(axis=0, dtype=float) for chunk in chunks], axis=0) / len(examples)
        gram, moment = np.zeros((width, width)), np.zeros((self.output_count, width))
        for chunk in chunks:
            x, observed = matrix[chunk] - x_mean.astype(np.float32), self.data.get_targets(chunk)
            gram += x.T @ x
            for label in np.unique(observed):
                moment[label] += class_weights[label] * x[observed == label].sum(axis=0)
        return x_mean, frequencies * class_weights, gram, moment.T
