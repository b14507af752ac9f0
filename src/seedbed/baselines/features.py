"""Feature matrices, and the base class of the baselines that learn from one."""

import copy
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np
from sklearn.decomposition import PCA

from seedbed.baselines.base import Baseline, get_weighted_targets
from seedbed.data.base import Data


@dataclass
class Design:
    """The features of some examples. A regression predicts (observed - center) / scale from them."""

    x: np.ndarray  # (examples, outputs, features), or (examples, 1, features) where one row serves all outputs
    center: np.ndarray | float = 0.0
    scale: np.ndarray | float = 1.0
    weight: np.ndarray | float = 1.0  # broadcasts to (examples, outputs)


DesignFunction = Callable[[np.ndarray], Design]  # from example indices to their features


class Features:
    """One row of features per example of `data`, computed once for all baselines that share this object."""

    def __init__(self, data: Any) -> None:
        self.data = data

    def fit_state(self, train: np.ndarray) -> dict[str, Any]:
        """Return the state that is learned from the examples `train`, such as principal components."""
        return {}

    def compute_matrix(self, examples: np.ndarray) -> Any:
        """Return a dense or sparse matrix (examples, features) for `examples`, computed with `fitted`."""
        raise NotImplementedError

    @cached_property
    def fitted(self) -> dict[str, Any]:
        """The result of `fit_state`."""
        return self.fit_state(self.data.get_train_examples())

    @cached_property
    def matrix(self) -> Any:
        """The features of all examples."""
        return self.compute_matrix(np.arange(len(self.data.targets)))

    def copy_for_data(self, data: Data) -> Self:
        """Return a copy that is fitted and computed again from `data`."""
        features = copy.copy(self)
        features.data = data
        for name in ("fitted", "matrix"):
            vars(features).pop(name, None)
        return features

    def get_rows(self, examples: np.ndarray) -> Any:
        """Return the features (examples, features) of `examples`."""
        return self.matrix[examples]

    def __call__(self, examples: np.ndarray) -> Design:
        return Design(self.get_rows(examples)[:, None])


class FeatureBaseline(Baseline):
    """A baseline of `data` that reads one of `designs`, and stores their fitted state with its own."""

    def __init__(self, data: Data, designs: Sequence[DesignFunction]) -> None:
        super().__init__(data)
        self.designs = designs
        self.stateful_features = [design for design in designs if isinstance(design, Features)]

    def copy_for_data(self, data: Data) -> Self:
        baseline = super().copy_for_data(data)
        baseline.stateful_features = [features.copy_for_data(data) for features in self.stateful_features]
        copies = dict(zip(map(id, self.stateful_features), baseline.stateful_features, strict=True))
        baseline.designs = [copies.get(id(design), design) for design in self.designs]
        return baseline

    def state_dict(self) -> dict[str, Any]:
        return super().state_dict() | {"features": [features.fitted for features in self.stateful_features]}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        super().load_state_dict(state)
        for features, fitted in zip(self.stateful_features, state["features"], strict=True):
            features.fitted = fitted

    def get_scaled_targets(self, examples: np.ndarray, design: Design) -> tuple[np.ndarray, np.ndarray]:
        """Return the targets and weights, each (examples, outputs), of a regression on `design` for `examples`."""
        targets, weights = get_weighted_targets(self.data, examples)
        # Weighting by the squared scale minimizes the error in original units.
        weights = weights * design.weight * np.square(design.scale)
        return np.where(weights > 0, (targets - design.center) / design.scale, 0), weights


def compute_window_features(windows: np.ndarray) -> np.ndarray:
    """Return the mean, standard deviation, last value and slope of `windows` (n, time, channels): (n, 4 * channels)."""
    time = np.arange(windows.shape[1], dtype=windows.dtype) - (windows.shape[1] - 1) / 2
    slope = time @ windows / max(time @ time, 1)
    by_time = np.ascontiguousarray(windows.swapaxes(0, 1))  # NumPy sums fastest over the first axis
    return np.hstack([by_time.mean(axis=0), by_time.std(axis=0), by_time[-1], slope])


def fit_principal_components(rows: np.ndarray, count: int) -> dict[str, np.ndarray]:
    """Return the mean and the first `count` principal directions of `rows` (n, features), which it overwrites."""
    pca = PCA(min(count, *rows.shape), svd_solver="randomized", iterated_power=2, copy=False, random_state=0)
    with np.errstate(invalid="ignore", divide="ignore"):  # constant rows have no variance to explain
        pca.fit(rows)
    return {"mean": pca.mean_, "directions": np.ascontiguousarray(pca.components_.T)}
