"""Boosted trees, fitted by scikit-learn and stored as plain arrays, so that saving them needs no pickle."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from sklearn.ensemble import HistGradientBoostingClassifier, HistGradientBoostingRegressor

DEFAULT_HYPERPARAMETERS: dict[str, Any] = {
    "learning_rate": 0.08,
    "max_features": 0.3,
    "max_leaf_nodes": 20,
    "min_samples_leaf": 20,
}
MAX_LEAF_COUNT = 64  # a tree's leaves are the bits of one integer
TREE_CHUNK_SIZE, ROW_CHUNK_SIZE = 256, 512  # the leaves of a chunk fit in the CPU cache


class BoostedTrees:
    """Gradient boosting on a matrix whose columns are cut into `bins` bins: a classifier if `classify` is set.

    `options` are arguments of scikit-learn's HistGradientBoostingRegressor.
    """

    def __init__(self, classify: bool = False, bins: int = 63, **options: Any) -> None:
        self.classify, self.bins, self.hyperparameters = classify, bins, DEFAULT_HYPERPARAMETERS | options
        if self.hyperparameters["max_leaf_nodes"] > MAX_LEAF_COUNT:
            raise ValueError(f"Invalid max_leaf_nodes={options['max_leaf_nodes']}: expected at most {MAX_LEAF_COUNT}.")

    def fit(
        self,
        x: np.ndarray,
        y: np.ndarray,
        weights: np.ndarray | None,
        rounds: int,
        eval_set: tuple[np.ndarray, np.ndarray] | None = None,
    ) -> "BoostedTrees":
        """Fit `rounds` rounds on `x` (rows, features), `y` (rows,) and `weights` (rows,).

        With `eval_set`, a validation (x, y), boosting stops early once its loss stops falling.
        """
        if weights is not None:
            valid_mask = weights > 0
            if not valid_mask.all():
                x, y, weights = x[valid_mask], y[valid_mask], weights[valid_mask]
            weights = weights / weights.mean() if np.ptp(weights) > 0 else None
        # Binned here, because scikit-learn's binning of weighted rows takes longer than its boosting.
        self.edges = compute_bin_edges(x[:: max(1, len(x) // 20_000)], self.bins)
        model_class = HistGradientBoostingClassifier if self.classify else HistGradientBoostingRegressor
        # With the usual 20 rows per leaf, a few dozen examples could never be split.
        leaf_options = {"min_samples_leaf": min(self.hyperparameters["min_samples_leaf"], max(2, len(x) // 10))}
        self.model = model_class(
            max_iter=rounds, early_stopping=eval_set is not None, random_state=0, **self.hyperparameters | leaf_options
        )
        validation = {} if eval_set is None else {"X_val": bin_features(eval_set[0], self.edges), "y_val": eval_set[1]}
        self.model.fit(bin_features(x, self.edges), y, weights, **validation)
        return self

    def iterate_staged_scores(self, x: np.ndarray) -> Iterator[np.ndarray]:
        """Return the result of `predict_trees` for `x` (rows, features) after each round."""
        stages = self.model.staged_decision_function if self.classify else self.model.staged_predict
        return (scores.reshape(len(x), -1) for scores in stages(bin_features(x, self.edges)))

    def to_arrays(self, rounds: int | None = None) -> dict[str, np.ndarray]:
        """Return the first `rounds` rounds, as the model that `predict_trees` takes."""
        # scikit-learn has no public view of these trees. A test checks that the predictions are equal.
        trees = [tree.nodes for round_trees in self.model._predictors[:rounds] for tree in round_trees]
        values = np.zeros((len(trees), self.hyperparameters["max_leaf_nodes"]))
        splits, masks = [], []
        for tree_index, nodes in enumerate(trees):
            # Nodes are stored depth first, so those under a node's left child come before its right child.
            is_leaf = nodes["is_leaf"].astype(bool)
            values[tree_index, : is_leaf.sum()] = nodes["value"][is_leaf]
            leaves_before = (np.cumsum(is_leaf) - is_leaf).astype(np.uint64)
            inner = nodes[~is_leaf]
            first, end = leaves_before[inner["left"]], leaves_before[inner["right"]]
            masks.append((np.uint64(1) << end) - (np.uint64(1) << first))
            splits.append(
                np.column_stack([np.full(len(inner), tree_index), inner["feature_idx"], inner["num_threshold"]])
            )
        return {
            "edges": self.edges,
            "start": self.model._baseline_prediction.ravel(),
            "leaf_values": values,
            "splits": np.concatenate(splits).astype(np.int32),  # tree, feature, and the last bin that goes left
            "left_leaves": np.concatenate(masks),
        }


def compute_bin_edges(x: np.ndarray, bin_count: int) -> np.ndarray:
    """Return the thresholds (features, bin_count - 1) of `x`. A column with few values gets a bin for each."""
    edges = np.full((x.shape[1], bin_count - 1), np.inf)
    for column_edges, column in zip(edges, x.T, strict=True):
        column = column[~np.isnan(column)]
        values = np.unique(column)
        if len(values) >= bin_count:
            values = np.unique(np.quantile(column, np.arange(1, bin_count) / bin_count, method="lower"))
        column_edges[: len(values)] = values
    return edges


def bin_features(x: np.ndarray, edges: np.ndarray) -> np.ndarray:
    """Return the bin index of each value of `x` (rows, features), given the `edges` of `compute_bin_edges`."""
    bins = np.empty(x.shape, np.uint8, order="F")
    for feature, column_edges in enumerate(edges):
        bins[:, feature] = np.searchsorted(column_edges, x[:, feature])
    return bins


def predict_trees(model: dict[str, np.ndarray], x: np.ndarray) -> np.ndarray:
    """Return the values or logits (examples * steps, outputs) of `model` for `x` (examples, [steps,] features).

    No tree is traversed. Each split that sends a row right excludes the leaves on its left, and the row ends in
    the first leaf that remains (QuickScorer, Lucchese et al., 2015). NumPy can do that for many trees at once.
    """
    x = x[:, None] if x.ndim == 2 else x
    example_count, step_count, _ = x.shape
    # Most of a forecast's features are the same at all its steps, and are looked up once for them.
    is_shared = (x == x[:, :1]).all(axis=(0, 1))
    bins = [
        np.searchsorted(edges, x[:, :1, feature] if is_shared[feature] else x[:, :, feature]).astype(np.uint8)
        for feature, edges in enumerate(model["edges"])
    ]

    values, output_count = model["leaf_values"], len(model["start"])
    predicted = np.tile(model["start"].astype(float), (example_count, step_count, 1))
    tree_chunk_size = output_count * max(1, TREE_CHUNK_SIZE // output_count)
    example_chunk_size = max(1, ROW_CHUNK_SIZE // step_count)
    for first_tree in range(0, len(values), tree_chunk_size):
        leaves = values[first_tree : first_tree + tree_chunk_size]
        features, masks = build_leaf_masks(model, first_tree, len(leaves))
        offsets = np.arange(len(leaves)) * leaves.shape[1]
        for start in range(0, example_count, example_chunk_size):
            rows = slice(start, start + example_chunk_size)
            excluded = np.zeros((len(x[rows]), step_count, len(leaves)), masks.dtype)
            excluded_at_all_steps = np.zeros_like(excluded[:, :1])
            for table, feature in zip(masks, features, strict=True):
                target = excluded_at_all_steps if is_shared[feature] else excluded
                target |= table.take(bins[feature][rows], axis=0)
            excluded |= excluded_at_all_steps
            leaf = np.bitwise_count(excluded & ~(excluded + 1))  # the number of trailing ones
            predicted[rows] += (
                leaves.take(offsets + leaf).reshape(len(excluded), step_count, -1, output_count).sum(axis=2)
            )
    return predicted.reshape(-1, output_count)


def build_leaf_masks(model: dict[str, np.ndarray], first_tree: int, tree_count: int) -> tuple[np.ndarray, np.ndarray]:
    """Return the features that `tree_count` trees of `model` from `first_tree` use, and their excluded leaves.

    The excluded leaves are bit masks of shape (features, bins, trees).
    """
    dtype = np.uint32 if model["leaf_values"].shape[1] <= 32 else np.uint64
    tree, feature, threshold = model["splits"].T
    is_selected = (tree >= first_tree) & (tree < first_tree + tree_count)
    features, feature_indices = np.unique(feature[is_selected], return_inverse=True)
    masks = np.zeros((len(features), model["edges"].shape[1] + 1, tree_count), dtype)
    indices = feature_indices, threshold[is_selected] + 1, tree[is_selected] - first_tree
    np.bitwise_or.at(masks, indices, model["left_leaves"][is_selected].astype(dtype))
    return features, np.bitwise_or.accumulate(masks, axis=1, out=masks)
