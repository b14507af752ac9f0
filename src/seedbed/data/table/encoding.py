"""The fitting of each column's encoder on the training rows. `TableTransform` applies the resulting state."""

from typing import Any

import numpy as np
import pandas as pd
from scipy.special import ndtri

from seedbed.data.common.column_statistics import MAX_SCORE_COLUMNS, build_terms, encode_targets, fit_additive_effects
from seedbed.data.common.table_examples import unify_spellings
from seedbed.data.table.calendar_features import select_calendar_fields
from seedbed.data.table.columns import Columns

KNOT_COUNT = 1000  # of the curve from a column's values to normal scores
MAX_CATEGORY_COUNT = 256
MAX_ONE_HOT_CATEGORIES = 64  # a column with more is target encoded
MIN_ONE_HOT_ROWS = 50  # a category of a target-encoded column is also one-hot encoded from this many rows


def fit_encoders(
    kinds: dict[str, str], columns: Columns, targets: np.ndarray, groups: np.ndarray
) -> tuple[dict[str, Any], np.ndarray]:
    """Fit an encoder for each of the training `columns`, of the given `kinds`, on their `targets`.

    Return the state for `TableTransform`, and the target encodings (rows, count), cross-fitted over whole `groups`.
    """
    texts = [name for name in columns if kinds[name] == "text"]
    dates = [name for name in columns if kinds[name] in ("date", "calendar")]
    high_cardinality = [
        name for name in columns if kinds[name] == "category" and len(pd.unique(columns[name])) > MAX_ONE_HOT_CATEGORIES
    ]
    output_count = targets.max() + 1 if targets.ndim == 1 else targets.shape[1]
    min_counts = dict.fromkeys(high_cardinality, MIN_ONE_HOT_ROWS if output_count <= MAX_SCORE_COLUMNS else 1)
    state: dict[str, Any] = {"calendar": {}, "effects": {}, "columns": {}}
    for name, values in columns.items():
        if kinds[name] == "category":
            state["columns"][name] = {"categories": select_categories(values, min_counts.get(name, 1))}
        elif kinds[name] in ("number", "date"):
            state["columns"][name] = fit_quantile_curve(values)
    cross_fitted = [np.zeros((len(targets), 0))]
    if not (texts or dates or high_cardinality):
        return state, cross_fitted[0]

    # Each effect is estimated from the residuals of the other columns, which have far less variance than the target.
    others = [values for name, values in columns.items() if name not in (*texts, *dates, *high_cardinality)]
    factors = build_terms([columns[name] for name in high_cardinality])
    scores = encode_targets(targets, robust=False).scores
    residuals, effects = fit_additive_effects(factors + build_terms(others), scores)
    for name in dates:
        if fields := select_calendar_fields(columns[name], residuals):
            state["calendar"][name] = fields
    if texts or high_cardinality:
        from seedbed.data.table.target_encoding import assign_folds, fit_effects  # scikit-learn is slow to import

        folds = assign_folds(groups)
        for index, name in enumerate(high_cardinality + texts):
            y = residuals + effects[index][factors[index]] if index < len(factors) else residuals
            state["effects"][name], encoded = fit_effects(kinds[name], columns[name], y, folds)
            cross_fitted.append(encoded)
    return state, np.hstack(cross_fitted)


def select_categories(values: np.ndarray, min_count: int) -> list[str]:
    """Return the categories to one-hot encode: those in at least `min_count` of `values`, most frequent first."""
    counts = pd.Series(unify_spellings(values)).value_counts()
    counts = counts.sort_index().sort_values(ascending=False, kind="stable")
    if len(counts) > 32:
        counts = counts[counts > 1]
    return counts.index[counts >= min_count][:MAX_CATEGORY_COUNT].tolist()


def fit_quantile_curve(values: np.ndarray) -> dict[str, Any]:
    """Return the knots of a curve that maps `values` to standard normal scores, which no outlier can distort."""
    distinct, counts = np.unique(values[~np.isnan(values)], return_counts=True)
    if not len(distinct):
        distinct, counts = np.zeros(1), np.ones(1, int)
    # Averaging both ranks keeps the other values apart in a column that is mostly zero.
    row_ranks = (np.cumsum(counts) - counts / 2) / counts.sum()
    value_ranks = (np.arange(len(distinct)) + 0.5) / len(distinct)
    knots = np.linspace(0, len(distinct) - 1, min(len(distinct), KNOT_COUNT)).round().astype(int)
    return {
        "values": distinct[knots],
        "scores": ndtri((row_ranks + value_ranks)[knots] / 2),
        "has_gaps": bool(np.isnan(values).any()),
    }
