"""Baselines for tables: a constant, a linear model, and gradient boosting with a hyperparameter search."""

from typing import Any

import numpy as np
import torch

from seedbed.baselines.base import Baseline, Constant
from seedbed.baselines.boosting import Boosting, limit_round_count
from seedbed.baselines.features import Features
from seedbed.baselines.linear import Logistic
from seedbed.baselines.ridge import Ridge
from seedbed.data.base import Data

MAX_ROUNDS = 2000
MAX_ENCODED_OUTPUTS = 4
PRIOR_COUNT = 20  # pseudo-observations that shrink a category's mean toward the overall mean
# From stumps for additive effects to large trees. Each stops early on its validation loss.
TREE_CANDIDATES = [
    {"max_leaf_nodes": leaves, "min_samples_leaf": leaf_size, "max_features": fraction, "learning_rate": rate}
    | {"l2_regularization": 1.0, "bins": 255, "n_iter_no_change": 50, "tol": 0.0}
    for leaves, leaf_size, fraction, rate in [
        (3, 5, 1.0, 0.2),
        (8, 5, 0.5, 0.08),
        (16, 20, 0.3, 0.05),
        (32, 5, 0.5, 0.04),
        (64, 10, 0.3, 0.04),
    ]
]


def create_baselines(data: Data) -> dict[str, Baseline]:
    """Return the baselines of `data`, a loaded `Tabular`, by name."""
    inputs = NetworkInputs(data)
    baselines: dict[str, Baseline]
    if data.default_task == "regression":
        baselines = {"mean": Constant(data), "ridge": Ridge(data, [inputs, InputsWithRawNumbers(data)])}
    else:
        baselines = {"majority": Constant(data), "logistic": Logistic(data, inputs, (0.01, 0.1, 1.0, 10.0))}
    if round_count := limit_round_count(data, MAX_ROUNDS):
        features = TargetEncoded(data) if data.spec.outputs <= MAX_ENCODED_OUTPUTS else inputs
        baselines["boosting"] = Boosting(data, features, round_count, TREE_CANDIDATES)
    return baselines


class NetworkInputs(Features):
    """The inputs of a network. One-hot columns can make them wide, so they are never built for all rows at once."""

    def get_rows(self, examples: np.ndarray) -> np.ndarray:
        return self.data.get_inputs(torch.from_numpy(examples)).numpy()


class InputsWithRawNumbers(NetworkInputs):
    """The inputs of a network and the unscaled numeric columns, for a target that is linear in those."""

    def get_rows(self, examples: np.ndarray) -> np.ndarray:
        curves = {name: state for name, state in self.data.fitted["columns"].items() if "scores" in state}
        medians = np.array([np.interp(0, curve["scores"], curve["values"]) for curve in curves.values()])
        raw = np.array([self.data.raw_columns[name][examples] for name in curves]).reshape(-1, len(examples)).T
        return np.hstack([super().get_rows(examples), np.where(np.isnan(raw), medians, raw)])


class TargetEncoded(Features):
    """Each category as its mean training target. Trees fit several times faster on this than on one-hot columns."""

    def fit_state(self, train: np.ndarray) -> dict[str, Any]:
        data = self.data
        y = data.get_targets(train)
        if data.labels:
            y = np.eye(len(data.labels))[y][:, -data.spec.outputs :]
        indices = data.one_indices.numpy()[train]
        sums = np.zeros((data.transform.width + 1, y.shape[1]))
        np.add.at(sums, indices, (y - y.mean(axis=0))[:, None])
        effects = sums / (np.bincount(indices.ravel(), minlength=len(sums)) + PRIOR_COUNT)[:, None]
        effects[-1] = 0  # the index of an unknown category
        return {"effects": effects.astype(np.float32)}

    def get_rows(self, examples: np.ndarray) -> np.ndarray:
        effects = self.fitted["effects"][self.data.one_indices.numpy()[examples]]
        return np.hstack([self.data.continuous.numpy()[examples], effects.reshape(len(examples), -1)])
