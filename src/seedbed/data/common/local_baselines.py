"""A baseline for targets that have a value at each position of the input, such as a denoised image."""

import math
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from seedbed.baselines.base import MAX_MATRIX_ELEMENTS, Baseline, ValidationSet, sample_examples, split_into_chunks
from seedbed.baselines.ridge import PENALTIES, RidgePath, predict_ridge
from seedbed.data.base import Data

MAX_NEIGHBORHOOD_SIZE = 200  # values that one position's prediction reads


def is_target_on_input_grid(data: Data) -> bool:
    """Return whether the target of `data` is (time, [channels]) or ([channels,] height, width), like its input."""
    shape, target = tuple(data.spec.shape), tuple(data.spec.target_shape)
    if len(shape) == 2:
        return target[:1] == shape[:1] and len(target) <= 2 and shape[1] <= MAX_NEIGHBORHOOD_SIZE
    return len(shape) == 3 and target[-2:] == shape[1:] and len(target) <= 3 and shape[0] <= MAX_NEIGHBORHOOD_SIZE


class LocalRidge(Baseline):
    """One linear filter for all positions: ridge regression of each target on the neighboring inputs."""

    data: Any  # has the inputs `x`: (examples, time, channels) or (examples, channels, height, width)

    def tune(self, examples: np.ndarray, validation: ValidationSet) -> None:
        path = self.fit_path(examples)
        losses = []
        for penalty in PENALTIES[::2]:
            self.fitted = path.solve(penalty)
            losses.append((validation.compute_loss(self.predict(validation.examples)), penalty))
        self.hyperparameters = min(losses)[1]
        self.fitted = path.solve(self.hyperparameters)

    def fit(self, examples: np.ndarray) -> None:
        self.fitted = self.fit_path(examples).solve(self.hyperparameters)

    def fit_path(self, examples: np.ndarray) -> RidgePath:
        """Return the ridge path of a sample of `examples`."""
        element_count = self.extract_neighborhoods(examples[:1]).size
        examples = sample_examples(examples, max(8, MAX_MATRIX_ELEMENTS // element_count))
        x, y = self.extract_neighborhoods(examples), self.data.get_targets(examples)
        if self.data.x.ndim == 4:  # a field's channels come first
            y = y.reshape(len(y), -1, len(x) // len(y)).transpose(0, 2, 1)
        y = y.reshape(len(x), -1)
        return RidgePath.from_arrays(x, np.nan_to_num(y), np.isfinite(y).all(axis=1).astype(float))

    def predict(self, examples: np.ndarray) -> np.ndarray:
        predicted = []
        for chunk in split_into_chunks(examples, self.extract_neighborhoods(examples[:1]).size):
            y = predict_ridge(self.fitted, self.extract_neighborhoods(chunk))
            y = y.reshape(len(chunk), -1, y.shape[1])
            predicted.append((y.transpose(0, 2, 1) if self.data.x.ndim == 4 else y).reshape(len(chunk), -1))
        return np.concatenate(predicted)

    def extract_neighborhoods(self, examples: np.ndarray) -> np.ndarray:
        """Return the inputs around each position of `examples`: (examples * positions, neighborhood size)."""
        x = self.data.x.numpy()[examples]
        x = np.moveaxis(x, 1, -1) if x.ndim == 4 else x
        axes = tuple(range(1, x.ndim - 1))
        side = (MAX_NEIGHBORHOOD_SIZE / x.shape[-1]) ** (1 / len(axes))
        radius = min(int((side - 1) / 2), 15 if len(axes) == 1 else 3)
        padded = np.pad(x, [(0, 0), *[(radius, radius)] * len(axes), (0, 0)], mode="edge")
        windows = sliding_window_view(padded, [2 * radius + 1] * len(axes), axis=axes)  # type: ignore[call-overload]
        return windows.reshape(math.prod(x.shape[:-1]), -1)
