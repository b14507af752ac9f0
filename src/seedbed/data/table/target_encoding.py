"""Target encoding of the columns with too many values for one-hot encoding: categories and free text.

A training row is encoded by a model that was fitted on the other folds, so its own target never reaches its inputs.
scikit-learn's TargetEncoder shrinks each category by its own variance, which leaves a single row unshrunk.
"""

from typing import Any

import numpy as np
import pandas as pd
from scipy.sparse import csr_array
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.linear_model import Ridge
from sklearn.preprocessing import normalize

from seedbed.data.common.column_statistics import compute_level_means, estimate_prior_count
from seedbed.data.common.table_examples import unify_spellings

FOLD_COUNT = 10
MAX_WORD_COUNT = 20_000
WORD_PATTERN = r"[\u3040-\u9fff]|[^\W\u3040-\u9fff]+"  # Chinese and Japanese have no spaces: a character is a word
RIDGE_PENALTIES = (0.3, 3.0, 30.0, 3000.0)


def assign_folds(groups: np.ndarray) -> np.ndarray:
    """Return a cross-fitting fold for each row. Rows with equal `groups` share a fold."""
    codes = pd.factorize(groups)[0]
    return np.random.default_rng(0).permutation(codes.max() + 1)[codes] % FOLD_COUNT


def fit_effects(kind: str, values: np.ndarray, y: np.ndarray, folds: np.ndarray) -> tuple[dict[str, Any], np.ndarray]:
    """Fit the effect on `y` (rows, columns) of each category or word in `values`, a column of the given `kind`.

    Return the state for `TableTransform`, and each row's encoding by a fit that excludes its fold in `folds`.
    """
    if kind == "category":
        codes, categories = pd.factorize(unify_spellings(values), sort=True)
        state, prior_count = {"categories": categories.tolist()}, estimate_prior_count(codes, y)
        x = csr_array((np.ones(len(codes)), (np.arange(len(codes)), codes)))

        def fit_rows(rows: np.ndarray) -> np.ndarray:
            return compute_level_means(codes[rows], y[rows], prior_count, len(categories))

    else:
        state = {"words": select_words(values)}
        x = vectorize_texts(values, state["words"])
        penalty = select_penalty(x, y, folds < FOLD_COUNT // 3)

        def fit_rows(rows: np.ndarray) -> np.ndarray:
            return solve_ridge(x[rows], y[rows], penalty)

    encoded = np.zeros_like(y)
    for fold in np.unique(folds):
        encoded[folds == fold] = x[folds == fold] @ fit_rows(folds != fold)
    return state | {"effects": fit_rows(np.ones(len(y), bool))}, encoded


def encode_text(texts: np.ndarray, state: dict[str, Any]) -> np.ndarray:
    """Return the effects (rows, columns) of `texts` under the `state` of `fit_effects`. An unknown word has none."""
    return vectorize_texts(texts, state["words"]) @ state["effects"]


def vectorize_texts(texts: np.ndarray, words: list[str]) -> csr_array:
    """Return which of `words` each of `texts` contains, as rows of unit length."""
    vectorizer = CountVectorizer(token_pattern=WORD_PATTERN, binary=True, vocabulary=words, dtype=np.float64)
    return csr_array(normalize(vectorizer.transform(texts)))


def select_words(texts: np.ndarray) -> list[str]:
    """Return the most frequent words that occur in at least two of `texts`."""
    vectorizer = CountVectorizer(token_pattern=WORD_PATTERN, binary=True, min_df=2, max_features=MAX_WORD_COUNT)
    try:
        return vectorizer.fit(texts).get_feature_names_out().tolist()
    except ValueError:  # no word recurs
        return [""]


def solve_ridge(x: csr_array, y: np.ndarray, penalty: float) -> np.ndarray:
    """Return the slopes (words, columns) of a ridge regression of `y` on `x` with `penalty`."""
    if not x.nnz:
        return np.zeros((x.shape[1], y.shape[1]))
    model = Ridge(penalty, fit_intercept=False, solver="sparse_cg", tol=1e-3).fit(x, y)
    return model.coef_.reshape(y.shape[1], -1).T


def select_penalty(x: csr_array, y: np.ndarray, held_out: np.ndarray) -> float:
    """Return the ridge penalty with the least squared error of `y` from `x` on the rows `held_out`."""

    def compute_error(penalty: float) -> float:
        return np.square(y[held_out] - x[held_out] @ solve_ridge(x[~held_out], y[~held_out], penalty)).sum()

    return min(RIDGE_PENALTIES, key=compute_error)
