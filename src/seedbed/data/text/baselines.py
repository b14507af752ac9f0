"""Baselines for texts: linear models on bags of words and n-grams."""

from typing import Any

import numpy as np
from scipy import sparse
from sklearn.feature_extraction.text import TfidfTransformer
from sklearn.preprocessing import normalize
from sklearn.svm import LinearSVC

from seedbed.baselines.base import MAX_MATRIX_ELEMENTS, Baseline, Constant, sample_examples
from seedbed.baselines.features import Features
from seedbed.baselines.linear import (
    MIN_LOGIT,
    LinearClassifier,
    create_logistic_regression,
    fit_multinomial,
    fit_without_warnings,
)
from seedbed.data.text.tokens import RESERVED, build_bag_matrix, compute_naive_bayes_ratio, fit_bag

MAX_JOINT_COEFFICIENTS = 3_000_000  # the optimizer of a multinomial model keeps many copies of them
MAX_UNSAMPLED_CLASSES = 50
MAX_NEGATIVE_PAIRS = 2_000_000  # (class, negative example) pairs, above MAX_UNSAMPLED_CLASSES


def create_baselines(data: Any) -> dict[str, Baseline]:
    """Return the baselines for the `Text` DataModule `data`, by name."""
    bags = BagOfNgrams(data)
    return {
        "majority": Constant(data),
        "tfidf_logistic": TfidfLogistic(data, Tfidf(bags), (10, 100)),
        "nbsvm": NaiveBayesSVM(data, bags, (0.003, 0.03, 0.3)),
    }


class BagOfNgrams(Features):
    """Binary indicators of the unigrams, bigrams and trigrams of each text."""

    def fit_state(self, train: np.ndarray) -> dict[str, Any]:
        return fit_bag(self.data.tokens, train, None, ngrams=3)

    def compute_matrix(self, examples: np.ndarray) -> sparse.csr_array:
        return build_bag_matrix(self.data.tokens, self.fitted)


class Tfidf(Features):
    """The unigrams and bigrams of `bags`, weighted by inverse document frequency."""

    def __init__(self, bags: BagOfNgrams) -> None:
        super().__init__(bags.data)
        self.bags = bags

    def fit_state(self, train: np.ndarray) -> dict[str, Any]:
        bag = self.bags.fitted
        column_count = RESERVED + len(bag["words"]) + len(bag["ngrams"][0])
        idf = TfidfTransformer().fit(self.bags.matrix[train][:, :column_count]).idf_
        return {"bag": bag, "idf": idf.astype(np.float32)}

    def compute_matrix(self, examples: np.ndarray) -> sparse.csr_array:
        self.bags.fitted, idf = self.fitted["bag"], self.fitted["idf"]
        return normalize(scale_columns(self.bags.matrix[:, : len(idf)], idf), copy=False)


def scale_columns(presence: sparse.csr_array, factors: np.ndarray) -> sparse.csr_array:
    """Return the binary matrix `presence` (texts, columns) with each column multiplied by its entry of `factors`."""
    return sparse.csr_array((factors[presence.indices], presence.indices, presence.indptr), shape=presence.shape)


class OneVsRest(LinearClassifier):
    """A binary model for each class. Each keeps only its largest coefficients, which bounds the memory."""

    is_calibrated = False

    def fit_binary(self, x: sparse.csr_array, is_positive: np.ndarray) -> tuple[np.ndarray, float]:
        """Return the coefficients (features,) and the intercept that predict `is_positive` (n,) from `x`."""
        raise NotImplementedError

    def fit_coefficients(self, examples: np.ndarray) -> dict[str, Any]:
        x, observed = self.features.matrix[examples], self.data.get_targets(examples)
        is_sampled = np.zeros(len(examples), bool)
        is_sampled[sample_examples(np.arange(len(examples)), max(2000, MAX_NEGATIVE_PAIRS // self.output_count))] = True
        max_coefficients = MAX_MATRIX_ELEMENTS // 2 // self.output_count
        columns, intercepts = [], np.zeros(self.output_count, np.float32)
        for label in range(self.output_count):
            is_positive, slopes = observed == label, np.zeros(x.shape[1], np.float32)
            if is_positive.all() or not is_positive.any():
                intercepts[label] = -MIN_LOGIT if is_positive.any() else MIN_LOGIT
            elif self.output_count > MAX_UNSAMPLED_CLASSES:
                # With many classes, the words that a class never uses only add noise and time.
                rows, used_columns = is_positive | is_sampled, np.union1d(x[is_positive].indices, [0])
                slopes[used_columns], intercepts[label] = self.fit_binary(x[rows][:, used_columns], is_positive[rows])
            elif self.output_count > 2 or label == 1:  # a binary task needs coefficients for one class only
                slopes[:], intercepts[label] = self.fit_binary(x, is_positive)
            if self.output_count > 2 and np.count_nonzero(slopes) > max_coefficients:
                slopes[np.argpartition(np.abs(slopes), -max_coefficients)[:-max_coefficients]] = 0
            columns.append(sparse.csr_array(slopes[None]))
        packed = sparse.vstack(columns).T.tocsr()
        return {"sparse_slopes": [packed.data, packed.indices, packed.indptr], "intercepts": intercepts}

    def compute_scores(self, examples: np.ndarray) -> np.ndarray:
        x = self.features.matrix[examples]
        slopes = sparse.csr_array(tuple(self.fitted["sparse_slopes"]), shape=(x.shape[1], self.output_count))
        return (x @ slopes).toarray() + self.fitted["intercepts"]


class TfidfLogistic(OneVsRest):
    """One logistic regression for all classes where that fits in memory, and otherwise one for each."""

    def fit_coefficients(self, examples: np.ndarray) -> dict[str, Any]:
        if self.output_count > 2 and self.output_count * self.features.matrix.shape[1] > MAX_JOINT_COEFFICIENTS:
            return super().fit_coefficients(examples)
        x, observed = self.features.matrix[examples], self.data.get_targets(examples)
        # With this many coefficients, Newton-CG converges several times faster than L-BFGS.
        model = create_logistic_regression(self.hyperparameters, self.is_balanced, tol=1e-5, solver="newton-cg")
        return fit_multinomial(model, x, observed, self.output_count)

    def compute_scores(self, examples: np.ndarray) -> np.ndarray:
        return (
            LinearClassifier.compute_scores(self, examples)
            if "slopes" in self.fitted
            else super().compute_scores(examples)
        )

    def fit_binary(self, x: sparse.csr_array, is_positive: np.ndarray) -> tuple[np.ndarray, float]:
        model = fit_without_warnings(
            create_logistic_regression(self.hyperparameters, self.is_balanced, tol=1e-5), x, is_positive
        )
        return model.coef_[0], model.intercept_[0]


class NaiveBayesSVM(OneVsRest):
    """A linear SVM on n-grams weighted by their naive Bayes ratios (Wang and Manning, 2012)."""

    def fit_binary(self, x: sparse.csr_array, is_positive: np.ndarray) -> tuple[np.ndarray, float]:
        ratio = compute_naive_bayes_ratio(x, is_positive)
        weighting = "balanced" if self.is_balanced else None
        svm = LinearSVC(C=self.hyperparameters, dual=True, tol=0.1, class_weight=weighting, random_state=0)
        fit_without_warnings(svm, scale_columns(x, ratio), is_positive)
        return svm.coef_[0] * ratio, svm.intercept_[0]
