"""Baselines for vectors, sequences and fields."""

import math
from typing import Any

import numpy as np

from seedbed.baselines.base import MAX_MATRIX_ELEMENTS, Baseline, Constant, sample_examples, split_into_chunks
from seedbed.baselines.boosting import Boosting, limit_round_count
from seedbed.baselines.features import Features, compute_window_features, fit_principal_components
from seedbed.baselines.linear import Logistic
from seedbed.baselines.minirocket import KERNEL_SIZE, MiniRocket
from seedbed.baselines.ridge import Ridge
from seedbed.data.common.local_baselines import LocalRidge, is_target_on_input_grid

MAX_FEATURE_COUNT = 256  # wider examples are reduced to their principal components
MAX_BOOSTED_OUTPUTS = 16
REGRESSOR_ROUNDS, CLASSIFIER_ROUNDS = 250, 100
CLASSIFIER_TREES = [{"learning_rate": 0.1, "max_leaf_nodes": 31}]


def create_baselines(data: Any) -> dict[str, Baseline]:
    """Return the baselines of `data` by name. Its inputs are one tensor, `data.x`."""
    features, shape = FlattenedFeatures(data), data.spec.shape
    baselines: dict[str, Baseline]
    if data.default_task == "regression":
        baselines = {"mean": Constant(data), "ridge": Ridge(data, [features])}
        if is_target_on_input_grid(data):
            baselines["local_ridge"] = LocalRidge(data)
        if data.spec.outputs <= MAX_BOOSTED_OUTPUTS:
            baselines["boosting"] = Boosting(data, features, REGRESSOR_ROUNDS)
    else:
        baselines = {"majority": Constant(data), "logistic": Logistic(data, features, (0.01, 0.1, 1.0, 10.0))}
        if rounds := limit_round_count(data, CLASSIFIER_ROUNDS):
            baselines["boosting"] = Boosting(data, features, rounds, CLASSIFIER_TREES)
    allows_minirocket = data.kind == "recordings" or data.default_task != "regression"
    if allows_minirocket and len(shape) == 2 and shape[0] >= KERNEL_SIZE:
        baselines["minirocket"] = MiniRocket(data)
    return baselines


class FlattenedFeatures(Features):
    """An example's values, or their principal components if it is wide, and summary statistics of each sequence."""

    def get_inputs(self, examples: np.ndarray) -> np.ndarray:
        """Return the network inputs of `examples`."""
        return self.data.x.numpy()[examples]

    def fit_state(self, train: np.ndarray) -> dict[str, Any]:
        shape = self.data.x.shape[1:]
        fitted = {"steps": shape[0]}
        if math.prod(shape) <= MAX_FEATURE_COUNT:
            return fitted
        sample = sample_examples(train, min(3000, max(300, 4 * MAX_MATRIX_ELEMENTS // math.prod(shape))))
        return fitted | fit_principal_components(self.get_inputs(sample).reshape(len(sample), -1), MAX_FEATURE_COUNT)

    def compute_matrix(self, examples: np.ndarray) -> np.ndarray:
        chunks = split_into_chunks(examples, self.data.x[0].numel())
        return np.concatenate([self.extract_features(self.get_inputs(chunk)) for chunk in chunks])

    def extract_features(self, x: np.ndarray) -> np.ndarray:
        """Return the features (examples, features) of the inputs `x` (examples, ...)."""
        if x.ndim == 3:  # a new sequence may have another length than those in training
            steps = self.fitted["steps"]
            x = np.pad(x[:, -steps:], ((0, 0), (max(0, steps - x.shape[1]), 0), (0, 0)))
        matrix = x.reshape(len(x), -1)
        if "directions" in self.fitted:
            matrix = (matrix - self.fitted["mean"]) @ self.fitted["directions"]
        return np.hstack([matrix, compute_window_features(x)]) if x.ndim == 3 else matrix
