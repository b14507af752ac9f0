"""The targets of one split, in the format that every metric takes."""

from collections.abc import Iterator
from dataclasses import dataclass, field, fields, replace
from functools import cached_property
from typing import Any

import numpy as np

MAX_CHUNK_ELEMENTS = 2**18  # values scored at a time, which bounds the memory for a large split

ArrayPair = tuple[np.ndarray, np.ndarray]


@dataclass(frozen=True)
class GroundTruth:
    """The targets that the predictions for one split are scored against. Every array has one entry per row.

    A row is an example, or one horizon step of a forecast.

    | task           | observed                  | predicted                   |
    | classification | (rows,) class indices     | (rows, classes) probability |
    | multilabel     | (rows, labels) 0 or 1     | (rows, labels) probability  |
    | regression     | (rows,) or (rows, *shape) | the same                    |
    | quantile       | (rows,) or (rows, *shape) | (rows, *shape, quantiles)   |
    """

    observed: np.ndarray
    group: np.ndarray  # the resampling-unit ID: an example, a group, a machine or a date
    task: str = "regression"
    quantiles: tuple[float, ...] = ()
    weight: np.ndarray | None = None  # the sample weight
    series: np.ndarray | None = None  # forecasts: the series index
    step: np.ndarray | None = None  # forecasts: the horizon step, starting at 1
    naive_error: np.ndarray | None = None  # forecasts: the MAE of the seasonal naive method, for MASE
    parent: "GroundTruth | None" = field(default=None, repr=False)  # the whole split, if this is a chunk

    def select_rows(self, rows: np.ndarray | slice) -> "GroundTruth":
        """Return a copy that holds only `rows`, an index array, mask or slice."""
        arrays = {entry.name: getattr(self, entry.name) for entry in fields(self)}
        selected: Any = {name: array[rows] for name, array in arrays.items() if isinstance(array, np.ndarray)}
        return replace(self, **selected)

    def iterate_chunks(self) -> Iterator[tuple[slice, "GroundTruth"]]:
        """Yield the row slice and the ground truth of each chunk of about `MAX_CHUNK_ELEMENTS` values."""
        chunk_size = max(MAX_CHUNK_ELEMENTS * len(self.observed) // max(self.observed.size, 1), 1)
        for start in range(0, len(self.observed), chunk_size):
            rows = slice(start, start + chunk_size)
            yield rows, replace(self.select_rows(rows), parent=self)

    @cached_property
    def mean(self) -> float:
        """The weighted mean, summed relative to one observed value, so that a constant target has variance 0."""
        reference, total, total_weight = 0.0, 0.0, 0.0
        for _, chunk in self.iterate_chunks():
            observed, weight = chunk.get_values_and_weights()
            if not total_weight:
                reference = observed.flat[weight.argmax()]
            total += (weight * (observed - reference)).sum()
            total_weight += weight.sum()
        return reference + total / (total_weight or 1.0)

    @cached_property
    def series_weights(self) -> np.ndarray:
        """The total weight of each series, (series,)."""
        series_count = 1 if self.series is None else int(self.series.max()) + 1
        chunk_weights = (
            np.bincount(chunk.get_series_indices(), sum_by_row(chunk.get_values_and_weights()[1]), series_count)
            for _, chunk in self.iterate_chunks()
        )
        return np.asarray(sum(chunk_weights))

    def get_series_indices(self) -> np.ndarray:
        """Return the series index of each row, which is 0 for data without series."""
        return np.zeros(len(self.observed), dtype=int) if self.series is None else self.series

    def get_values_and_weights(self) -> ArrayPair:
        """Return `observed` as floats and weights of the same shape. A missing value (NaN) becomes 0 with weight 0."""
        observed = np.asarray(self.observed, dtype=float)
        weight = np.broadcast_to(1.0 if self.weight is None else self.expand_row_values(self.weight), observed.shape)
        is_missing = np.isnan(observed)
        if is_missing.any():
            return np.where(is_missing, 0.0, observed), np.where(is_missing, 0.0, weight)
        return observed, weight

    def expand_row_values(self, values: np.ndarray) -> np.ndarray:
        """Append axes to `values` (rows,) so that it broadcasts to `observed`."""
        return values.reshape(values.shape + (1,) * (self.observed.ndim - values.ndim))

    def get_point_predictions(self, predicted: np.ndarray) -> np.ndarray:
        """Return `predicted` in the shape of `observed`. Quantile predictions are reduced to their median."""
        if not self.quantiles or predicted.ndim == self.observed.ndim:
            return predicted.reshape(self.observed.shape)
        order = np.argsort(self.quantiles)
        position = np.interp(0.5, np.array(self.quantiles)[order], np.arange(len(order)))
        lower, upper = predicted[..., order[int(position)]], predicted[..., order[int(np.ceil(position))]]
        return lower + (position % 1) * (upper - lower)


def sum_by_row(values: np.ndarray) -> np.ndarray:
    """Sum `values` (rows, ...) over all axes but the first."""
    return values.reshape(len(values), -1).sum(1)


def broadcast_to_quantiles(truth: GroundTruth, predicted: np.ndarray) -> np.ndarray:
    """Return `predicted` as (*truth.observed.shape, quantiles), repeating a point prediction for each quantile."""
    if predicted.ndim == truth.observed.ndim:
        predicted = predicted[..., None]
    return np.broadcast_to(predicted, (*truth.observed.shape, len(truth.quantiles)))
