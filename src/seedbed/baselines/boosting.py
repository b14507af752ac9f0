"""Gradient boosting for every task."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from scipy.special import expit, softmax

from seedbed.baselines.base import MAX_MATRIX_ELEMENTS, ValidationSet, sample_examples, split_into_chunks
from seedbed.baselines.features import Design, DesignFunction, FeatureBaseline
from seedbed.baselines.ridge import Ridge
from seedbed.baselines.trees import BoostedTrees, predict_trees
from seedbed.data.base import Data

CHECKPOINT_COUNT = 100  # validation scores about this many evenly spaced round counts
MAX_TREE_COUNT = 6000
WIDE_COLUMN_COUNT = 500  # with more features, the search ends after two candidates without improvement


class Boosting(FeatureBaseline):
    """Boosted trees, whose hyperparameters and number of rounds are selected on validation.

    A design with a row for each output gives one model for all outputs. Any other gives one model per output.

    Args:
        data: The DataModule.
        features: A design function, or a `Ridge` that is tuned first and whose selected design is used.
        rounds: The maximum number of rounds.
        candidates: The hyperparameters of `BoostedTrees` to try, in order of increasing tree size.
    """

    max_matrix_elements = MAX_MATRIX_ELEMENTS  # of the training matrix

    def __init__(
        self,
        data: Data,
        features: DesignFunction | Ridge,
        rounds: int = 250,
        candidates: Sequence[dict[str, Any]] = ({},),
    ) -> None:
        super().__init__(data, features.designs if isinstance(features, Ridge) else [features])
        self.ridge = features if isinstance(features, Ridge) else None
        self.rounds, self.candidates, self.task = rounds, candidates, data.default_task

    def tune(self, examples: np.ndarray, validation: ValidationSet) -> None:
        design_index = self.ridge.hyperparameters["design"] if self.ridge else 0
        is_balanced = validation.metric.name == "balanced_accuracy"
        self.hyperparameters = {"design": design_index, "balanced": is_balanced}
        design = self.designs[design_index](validation.examples)
        x, y, weights = self.build_training_matrices(examples)
        best: tuple[Any, list[BoostedTrees], dict[str, Any]] | None = None
        for index, candidate in enumerate(self.candidates):
            # The candidates grow in size. On a wide table the largest take most of the time, and overfit most.
            if best and x.shape[1] > WIDE_COLUMN_COUNT and index > self.candidates.index(best[2]["trees"]) + 2:
                break
            models = self.fit_models(x, y, weights, self.rounds, candidate, validation)
            max_rounds = max(trees.model.n_iter_ for trees in models)
            stages = [trees.iterate_staged_scores(flatten_design(design)) for trees in models]
            scores: list[Any] = [None] * len(models)
            for rounds in range(1, max_rounds + 1):
                # A model that stopped early stays at its last round.
                scores = [next(stage, last) for stage, last in zip(stages, scores, strict=True)]
                if rounds % max(1, max_rounds // CHECKPOINT_COUNT) and rounds < max_rounds:
                    continue
                loss = validation.compute_loss(self.decode_scores(np.hstack(scores), design, get_model_classes(models)))
                if best is None or loss < best[0]:
                    best = loss, models, {"rounds": rounds, "trees": candidate}
        assert best is not None
        self.hyperparameters |= best[2]
        self.store_models(best[1])

    def fit(self, examples: np.ndarray) -> None:
        x, y, weights = self.build_training_matrices(examples)
        self.store_models(self.fit_models(x, y, weights, self.hyperparameters["rounds"], self.hyperparameters["trees"]))

    def predict(self, examples: np.ndarray) -> np.ndarray:
        build_design, predicted = self.designs[self.hyperparameters["design"]], []
        for chunk in split_into_chunks(examples, build_design(examples[:1]).x.size):
            design = build_design(chunk)
            scores = np.hstack([predict_trees(model, design.x) for model in self.fitted["models"]])
            predicted.append(self.decode_scores(scores, design, self.fitted["classes"]))
        return np.concatenate(predicted)

    def build_training_matrices(self, examples: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Return the features (rows, features), targets and weights (rows, models) of a sample of `examples`."""
        build_design = self.designs[self.hyperparameters["design"]]
        examples = sample_examples(examples, max(100, self.max_matrix_elements // build_design(examples[:1]).x.size))
        design = build_design(examples)
        x = flatten_design(design)
        if self.task == "classification":
            y = self.data.get_targets(examples)
            weights = 1 / np.bincount(y)[y] if self.hyperparameters["balanced"] else np.ones(len(y))
        else:
            y, weights = self.get_scaled_targets(examples, design)
        return x, y.reshape(len(x), -1), weights.reshape(len(x), -1)

    def fit_models(
        self,
        x: np.ndarray,
        y: np.ndarray,
        weights: np.ndarray,
        rounds: int,
        hyperparameters: dict[str, Any],
        validation: ValidationSet | None = None,
    ) -> list[BoostedTrees]:
        """Fit a model on `x` for each column of `y` and `weights`, for `rounds` rounds.

        If `hyperparameters` has scikit-learn's `n_iter_no_change`, each model stops early on `validation`.
        """
        models = []
        stops_early = "n_iter_no_change" in hyperparameters
        matrices = self.build_training_matrices(validation.examples) if validation and stops_early else None
        for column in range(y.shape[1]):
            eval_set = None
            if matrices is not None:
                val_x, val_y, val_weights = matrices
                is_valid = val_weights[:, column] > 0
                if self.task != "regression":
                    is_valid &= np.isin(val_y[:, column], y[:, column])
                eval_set = (val_x[is_valid], val_y[is_valid, column]) if is_valid.any() else None
            trees = BoostedTrees(classify=self.task != "regression", **hyperparameters)
            models.append(trees.fit(x, y[:, column], weights[:, column], rounds, eval_set))
        return models

    def store_models(self, models: list[BoostedTrees]) -> None:
        """Set `fitted` to the arrays of `models`, truncated at the selected number of rounds."""
        arrays = [trees.to_arrays(self.hyperparameters["rounds"]) for trees in models]
        self.fitted = {"models": arrays, "classes": get_model_classes(models)}

    def decode_scores(self, scores: np.ndarray, design: Design, classes: list[np.ndarray]) -> np.ndarray:
        """Convert the trees' summed `scores` for `design` to predictions. `classes` are each model's classes."""
        scores = scores.reshape(len(design.x), -1)
        if self.task == "regression":
            return design.center + design.scale * scores
        if self.task == "multilabel":
            probabilities = expit(scores)
            for label, present in enumerate(classes):
                if len(present) == 1:
                    probabilities[:, label] = present[0]
            return probabilities
        if len(classes[0]) == 2:
            scores = np.hstack([np.zeros_like(scores), scores])
        probabilities = np.zeros((len(scores), len(self.data.labels or ())), np.float32)
        probabilities[:, classes[0]] = softmax(scores, axis=1)
        return probabilities


def limit_round_count(data: Data, requested: int) -> int:
    """Return `requested`, reduced so that one tree per round and output of `data` is affordable, or 0 if too few."""
    rounds = min(requested, MAX_TREE_COUNT // data.spec.outputs)
    return rounds if rounds >= 30 else 0


def flatten_design(design: Design) -> np.ndarray:
    """Return the features of `design` as (rows, features)."""
    return design.x.reshape(design.x.shape[0] * design.x.shape[1], -1)


def get_model_classes(models: list[BoostedTrees]) -> list[np.ndarray]:
    """Return the training classes of each classifier in `models`."""
    return [trees.model.classes_ for trees in models if trees.classify]
