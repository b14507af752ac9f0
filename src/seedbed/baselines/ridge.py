"""Ridge regression whose predictions stay bounded on features that barely varied in training."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import chain

import numpy as np

from seedbed.baselines.base import MAX_MATRIX_ELEMENTS, ValidationSet, sample_examples, split_into_chunks
from seedbed.baselines.features import Design, FeatureBaseline

PENALTIES = (1e-5, 1e-4, 1e-3, 1e-2, 1e-1, 1.0, 10.0)
MAX_TRAINING_ELEMENTS = 4 * MAX_MATRIX_ELEMENTS  # they are read in chunks, so this limits time and not memory

# x (n, models, features), y (n, models, targets) and weights (n, models): a batch of independent regressions.
Chunk = tuple[np.ndarray, np.ndarray, np.ndarray]


class RidgePath:
    """Weighted ridge regressions on the standardized rows of `chunks`, for any penalty at the cost of one fit.

    scikit-learn's Ridge needs a fit for each penalty, which takes twice as long, and all rows in memory.
    """

    def __init__(self, chunks: Iterable[Chunk]) -> None:
        chunks, leading, row_count = iter(chunks), [], 0
        for chunk in chunks:
            leading.append(chunk)
            row_count += len(chunk[0])
            if row_count >= chunk[0].shape[2]:
                self.decompose_covariance(chain(leading, chunks))
                return
        self.decompose_rows(*(np.concatenate(arrays) for arrays in zip(*leading, strict=True)))

    def decompose_rows(self, x: np.ndarray, y: np.ndarray, weights: np.ndarray) -> None:
        """Fit `y` on `x` with `weights` where rows are fewer than features, in time linear in the features."""
        self.low, self.high = x.min(axis=0), x.max(axis=0)
        fractions = (weights / np.maximum(weights.sum(axis=0, dtype=float), 1e-300))[:, :, None]
        self.x_mean, self.y_mean = (fractions * x).sum(axis=0), (fractions * y).sum(axis=0)
        x, y = ((np.sqrt(fractions) * centered).transpose(1, 0, 2) for centered in (x - self.x_mean, y - self.y_mean))
        self.set_inverse_std(np.linalg.norm(x, axis=1))
        self.basis, singular_values, row_basis = np.linalg.svd(
            x.transpose(0, 2, 1) * self.inverse_std, full_matrices=False
        )
        self.spectrum, self.projected = singular_values**2, singular_values[:, :, None] * (row_basis @ y)

    def set_inverse_std(self, std: np.ndarray) -> None:
        """Store 1 / `std` (models, features), or 0 for a constant feature."""
        # Standardizing a column that varies by rounding alone would turn that rounding into a signal.
        is_varying = std > 1e-6 * np.maximum(np.abs(self.low), np.abs(self.high))
        self.inverse_std = np.divide(1, std, out=np.zeros_like(std), where=is_varying)[:, :, None]

    def decompose_covariance(self, chunks: Iterable[Chunk]) -> None:
        """Fit on the rows in `chunks`, of which only sums of products are held in memory."""
        sums: list[np.ndarray] = []
        for x, y, weights in chunks:
            if not sums:
                # Sums of squares about one of the rows do not cancel, however large a column's mean is.
                origin = np.concatenate([x[0], y[0]], axis=1, dtype=float)
                self.low, self.high = x[0], x[0]
            self.low, self.high = np.minimum(self.low, x.min(axis=0)), np.maximum(self.high, x.max(axis=0))
            columns = (np.concatenate([x, y], axis=2) - origin).transpose(1, 0, 2)
            weighted = (columns * weights.T[:, :, None]).transpose(0, 2, 1)
            chunk_sums = [weights.sum(axis=0), weighted.sum(axis=2), weighted[:, : x.shape[2]] @ columns]
            sums = [old + added for old, added in zip(sums, chunk_sums, strict=True)] if sums else chunk_sums

        feature_count = self.low.shape[1]
        total = np.maximum(sums[0], 1e-300)[:, None]
        mean = sums[1] / total
        covariance = sums[2] / total[:, :, None] - mean[:, :feature_count, None] * mean[:, None, :]
        self.x_mean, self.y_mean = np.split(origin + mean, [feature_count], axis=1)

        self.set_inverse_std(np.sqrt(np.einsum("mff->mf", covariance[:, :, :feature_count]).clip(min=0)))
        standardized = covariance * self.inverse_std
        correlation = standardized[:, :, :feature_count] * self.inverse_std.transpose(0, 2, 1)
        self.spectrum, self.basis = np.linalg.eigh(correlation)
        self.projected = self.basis.transpose(0, 2, 1) @ standardized[:, :, feature_count:]

    @classmethod
    def from_arrays(cls, x: np.ndarray, y: np.ndarray, weights: np.ndarray | None = None) -> "RidgePath":
        """Return the path of one regression of `y` (n, targets) on `x` (n, features), with `weights` (n,)."""
        weights = np.ones(len(x)) if weights is None else weights
        chunks = split_into_chunks(np.arange(len(x)), x.shape[1] + y.shape[1])
        return cls((x[rows, None], y[rows, None], weights[rows, None]) for rows in chunks)

    def solve(self, penalty: float) -> dict[str, np.ndarray]:
        """Return the model for `penalty`, in the form that `predict_ridge` takes."""
        shrunk = self.projected / (self.spectrum.clip(min=0) + penalty)[:, :, None]
        width = self.high.astype(float) - self.low
        return {
            "slopes": self.basis @ shrunk * self.inverse_std,
            "x_mean": self.x_mean,
            "y_mean": self.y_mean,
            "low": self.low - width,
            "high": self.high + width,
        }


def predict_ridge(model: dict[str, np.ndarray], x: np.ndarray) -> np.ndarray:
    """Return the predictions (n, models * targets) of `model` for `x` (n, features) or (n, models, features)."""
    return predict_from_centered(model, center_features(model, x))


def center_features(model: dict[str, np.ndarray], x: np.ndarray) -> np.ndarray:
    """Return `x` as (models, n, features), clipped and centered for `model`, whatever its penalty.

    A feature is extrapolated by at most the width of its training range. One that barely varied in training has
    a slope that is mostly noise, which a large change must not multiply.
    """
    x = x[:, None] if x.ndim == 2 else x
    values = np.maximum(x, model["low"])  # several times faster than np.clip
    np.minimum(values, model["high"], out=values)
    values -= model["x_mean"]
    return values.transpose(1, 0, 2)


def predict_from_centered(model: dict[str, np.ndarray], x: np.ndarray) -> np.ndarray:
    """Return the predictions (n, models * targets) of `model` for `x`, a result of `center_features`."""
    predicted = (x @ model["slopes"]).transpose(1, 0, 2) + model["y_mean"]
    return predicted.reshape(len(predicted), -1)


class Ridge(FeatureBaseline):
    """Ridge regression, whose penalty and design are selected on validation."""

    penalties: Sequence[float] = PENALTIES

    def tune(self, examples: np.ndarray, validation: ValidationSet) -> None:
        best_loss = None
        for design_index in range(len(self.designs)):
            path = RidgePath(self.iterate_training_chunks(examples, design_index))
            models = [path.solve(penalty) for penalty in self.penalties]
            designs = self.iterate_designs(validation.examples, design_index)
            by_chunk = [self.predict_design(models, design) for design in designs]
            losses = [validation.compute_loss(np.concatenate(predicted)) for predicted in zip(*by_chunk, strict=True)]
            index = losses.index(min(losses))
            if best_loss is None or losses[index] < best_loss:
                best_loss, self.fitted = losses[index], models[index]
                self.hyperparameters = {"design": design_index, "penalty": self.penalties[index]}

    def fit(self, examples: np.ndarray) -> None:
        path = RidgePath(self.iterate_training_chunks(examples, self.hyperparameters["design"]))
        self.fitted = path.solve(self.hyperparameters["penalty"])

    def predict(self, examples: np.ndarray) -> np.ndarray:
        designs = self.iterate_designs(examples, self.hyperparameters["design"])
        return np.concatenate([self.predict_design([self.fitted], design)[0] for design in designs])

    def predict_design(self, models: list[dict[str, np.ndarray]], design: Design) -> list[np.ndarray]:
        """Return the predictions for `design` of each of `models`, which differ only in their penalty."""
        x = center_features(models[0], design.x)
        return [design.center + design.scale * predict_from_centered(model, x) for model in models]

    def count_example_elements(self, examples: np.ndarray, design_index: int) -> int:
        """Return the number of features and targets of one of `examples` under the design `design_index`."""
        return self.designs[design_index](examples[:1]).x.size + self.data.spec.outputs

    def iterate_designs(self, examples: np.ndarray, design_index: int) -> Iterator[Design]:
        """Return the design `design_index` of `examples`, in chunks."""
        return map(
            self.designs[design_index], split_into_chunks(examples, self.count_example_elements(examples, design_index))
        )

    def iterate_training_chunks(self, examples: np.ndarray, design_index: int) -> Iterator[Chunk]:
        """Yield the inputs of `RidgePath` for a sample of `examples` under the design `design_index`."""
        build_design, element_count = self.designs[design_index], self.count_example_elements(examples, design_index)
        examples = sample_examples(examples, max(1000, MAX_TRAINING_ELEMENTS // element_count))
        _, row_count, feature_count = build_design(examples[:1]).x.shape
        output_count = self.data.spec.outputs
        # Outputs that share their features also share one regression, unless some of their targets are missing.
        is_separate = row_count == output_count
        if not is_separate and output_count * feature_count**2 <= MAX_MATRIX_ELEMENTS:
            target_chunks = map(self.data.get_targets, split_into_chunks(examples, output_count))
            is_separate = any(np.isnan(targets).any() for targets in target_chunks)
        for chunk in split_into_chunks(examples, output_count * feature_count if is_separate else element_count):
            design = build_design(chunk)
            y, weights = self.get_scaled_targets(chunk, design)
            if is_separate:
                yield np.broadcast_to(design.x, (*y.shape, feature_count)), y[:, :, None], weights
            else:
                # There are too many outputs for a regression each, so missing targets take their example's mean.
                valid_mask = weights > 0
                mean = y.sum(axis=1, keepdims=True) / valid_mask.sum(axis=1, keepdims=True).clip(min=1)
                yield design.x, np.where(valid_mask, y, mean)[:, None], weights.mean(axis=1, keepdims=True)
