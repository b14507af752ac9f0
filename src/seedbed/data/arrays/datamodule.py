"""The DataModules for NumPy arrays."""

import copy
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from seedbed.data.base import Batch, DataSpec, Source, compute_mean_and_std
from seedbed.data.common.array_transform import ArrayTransform
from seedbed.data.common.duplicates import (
    Clusters,
    find_vector_clusters,
    group_near_duplicates,
    merge_groups,
    standardize_columns,
)
from seedbed.data.common.examples import Examples
from seedbed.data.readers.arrays import read_arrays
from seedbed.data.readers.cells import normalize_ids
from seedbed.errors import UserError
from seedbed.utils.validation import PositiveInt, StrictBool

CHUNK_ELEMENTS = 2**20  # bounds the memory of the float64 copies


@dataclass(eq=False, kw_only=True)
class Arrays(Examples):
    """Vectors (n, features), sequences (n, time, channels) or fields (n, [channels,] height, width).

    Args:
        task: The kind of target. None infers it from `y`.
        fields: Whether a 3D `x` is (n, height, width) instead of (n, time, channels).
        standardize: Whether to standardize each input channel and each regression target.
    """

    has_static_examples = True
    is_exportable = True

    kind = "arrays"

    task: Literal["classification", "regression", "multilabel"] | None = None
    fields: StrictBool = False
    standardize: StrictBool = True

    def read(self) -> dict[str, np.ndarray]:
        """Override this to supply `x`, `y`, and optionally `groups`, `x_val`, `y_val`, `x_test`, `y_test`."""
        return read_arrays(self.resolve_path())

    def load(self) -> None:
        arrays = self.read()
        suffixes = [suffix for suffix in ("", "_val", "_test") if f"x{suffix}" in arrays]
        x = self.add_channel_axis(np.concatenate([arrays[f"x{suffix}"] for suffix in suffixes]))
        y = np.concatenate([arrays[f"y{suffix}"] for suffix in suffixes])
        split_sizes = [len(arrays[f"y{suffix}"]) for suffix in suffixes]
        predefined_splits = np.repeat([suffix[1:] for suffix in suffixes], split_sizes)
        output_count = self.set_targets(y, self.task)

        names = [str(index) for index in range(len(x))]
        clusters = find_array_clusters(x, self.targets if self.labels else None)
        groups = self.compute_groups(x, arrays.get("groups"))
        groups = group_near_duplicates(self, groups, clusters, names, predefined_splits)
        self.group_keys = get_group_keys(arrays.get("groups"), len(x))
        self.split_examples(names, groups, predefined_splits)
        self.messages.append(f"shape {x.shape[1:]}, as {self.default_task} (data.task)")

        # A target of (n, time) or (n, height, width) has a value for each position of the input.
        is_on_grid = y.ndim > 2 or (y.ndim == 2 and x.ndim == 3 and y.shape[1] == x.shape[1] > 1)
        target_shape = y.shape[1:] if is_on_grid and self.default_task == "regression" else ()
        self.spec = DataSpec(x.shape[1:], output_count, target_shape=target_shape)
        self.fit_scalers(x)
        self.set_inputs(x)

    def fit_scalers(self, x: np.ndarray) -> None:
        """Fit the statistics of the inputs `x` (n, *spec.shape) and of the targets on `train_splits`."""
        train_x = move_channels_last(x[self.get_train_examples()])
        self.fitted["x"] = list(compute_mean_and_std(train_x.reshape(-1, train_x.shape[-1])))
        self.fit_target_scale()
        if not self.standardize:
            for name in {"x", "y"} & set(self.fitted):
                mean, sd = self.fitted[name]
                self.fitted[name] = [np.zeros_like(mean), np.ones_like(sd)]

    def prepare_refit(self, train_splits: tuple[str, ...]) -> "Arrays":
        """Return a shallow copy whose scalers are fitted on `train_splits`."""
        if type(self).load is not Arrays.load:  # a subclass may have changed the inputs after they were scaled
            return self
        x = ArrayTransform(self).invert(self.x).numpy()  # the originals are not kept, to save memory
        x.flat[self.missing_indices] = np.nan
        data = copy.copy(self)
        data.train_splits = [name for name in train_splits if name in self.splits]
        data.fitted, data.messages = dict(self.fitted), []
        data.fit_scalers(x)
        data.set_inputs(x)
        return data

    def baselines(self) -> dict[str, Any]:
        from seedbed.data.common.array_baselines import create_baselines  # scikit-learn is slow to import

        return create_baselines(self)

    def add_channel_axis(self, x: np.ndarray) -> np.ndarray:
        """Return `x` with a channel axis if it is (n,), or with `fields` (n, height, width)."""
        return x[:, None] if x.ndim == 1 or (self.fields and x.ndim == 3) else x

    def set_inputs(self, x: np.ndarray) -> None:
        """Store the standardized `x` (n, ...) as the float32 tensor `self.x`."""
        transform, chunk_size = ArrayTransform(self), max(1, CHUNK_ELEMENTS // x[0].size)
        self.x = torch.empty(x.shape, dtype=torch.float32)
        for start in range(0, len(x), chunk_size):
            chunk = torch.from_numpy(x[start : start + chunk_size].astype(np.float64))
            self.x[start : start + chunk_size] = transform({"x": chunk})["x"].nan_to_num_()
        self.missing_indices = np.flatnonzero(np.isnan(x))
        if len(self.missing_indices):
            self.messages.append(f"{len(self.missing_indices):,} missing values in x take the training mean")

    def set_new_inputs(self, inputs: list[np.ndarray]) -> list[str]:
        """Validate and scale `inputs`, one array (n, ...) per file, and return the names of the examples."""
        shape, inputs = tuple(self.spec.shape), [self.add_channel_axis(x) for x in inputs]
        for x in inputs:
            is_other_length = len(shape) == 2 and x.shape[2:] == shape[1:] and not self.spec.target_shape
            if (x.shape[1:] != shape and not is_other_length) or x.shape[1:] != inputs[0].shape[1:]:
                raise UserError(f"The model takes examples of shape {shape}, and these have shape {x.shape[1:]}.")
        self.set_inputs(np.concatenate(inputs))
        return [str(index) for index in range(len(self.x))]

    def load_unlabelled(self, source: Source, every_window: bool) -> np.ndarray:
        if isinstance(source, list):
            inputs = [read_arrays(path, labelled=False)["x"] for path in source]
        else:
            inputs = [source.to_numpy(float)]
        return self.set_unlabelled(self.set_new_inputs(inputs))

    def load_labelled(self, source: Source) -> np.ndarray:
        if not isinstance(source, list):
            raise UserError("Labelled arrays come from a file. Save them with numpy.savez(path, x=x, y=y).")
        files = [read_arrays(Path(path)) for path in source]
        names = self.set_new_inputs([arrays["x"] for arrays in files])
        has_groups = all("groups" in arrays for arrays in files)
        group_labels = np.concatenate([arrays["groups"] for arrays in files]) if has_groups else None
        groups = merge_groups(self.compute_groups(self.x.numpy(), group_labels), find_array_clusters(self.x.numpy()))
        self.group_keys = get_group_keys(group_labels, len(names))
        return self.set_labelled(names, np.concatenate([arrays["y"] for arrays in files]), groups)

    def gather(self, examples: Tensor) -> Batch:
        return {"x": self.x.index_select(0, examples), **self.gather_targets(examples)}

    def create_transform(self) -> ArrayTransform:
        return ArrayTransform(self)


def move_channels_last(x: np.ndarray) -> np.ndarray:
    """Return fields `x` as (n, height, width, channels), and vectors and sequences unchanged."""
    return np.moveaxis(x, 1, -1) if x.ndim == 4 else x


def find_array_clusters(x: np.ndarray, classes: np.ndarray | None = None) -> Clusters:
    """Cluster the near-duplicates among the examples `x`, whose class indices are `classes`."""
    return find_vector_clusters(standardize_columns(move_channels_last(x)), classes)


def get_group_keys(groups: np.ndarray | None, example_count: int) -> dict[str, np.ndarray]:
    """Return the user's `groups` as text, padded with "" to `example_count`, for `seedbed evaluate`."""
    if groups is None:
        return {}
    return {
        "groups": np.array([*normalize_ids(pd.Series(groups)), *[""] * (example_count - len(groups))], dtype=object)
    }


@dataclass(eq=False, kw_only=True)
class SequenceSum(Arrays):
    """The sum of standard normals, tested on sequences longer than any in training.

    Args:
        examples: The number of sequences for training and validation.
        length: Their number of steps.
        test_examples: The number of test sequences.
        test_length: Their number of steps.
    """

    has_static_examples = True
    is_exportable = True

    examples: PositiveInt = 512
    length: PositiveInt = 12
    test_examples: PositiveInt = 256
    test_length: PositiveInt = 24

    def read(self) -> dict[str, np.ndarray]:
        generator, max_length = np.random.default_rng(self.split_seed), max(self.length, self.test_length)
        arrays = {}
        for suffix, count, length in (
            ("", self.examples, self.length),
            ("_test", self.test_examples, self.test_length),
        ):
            x = generator.standard_normal((count, length, 1))
            arrays[f"x{suffix}"] = np.pad(x, ((0, 0), (max_length - length, 0), (0, 0)))
            arrays[f"y{suffix}"] = x.sum((1, 2))
        return arrays

    def load(self) -> None:
        super().load()
        self.spec = DataSpec((self.length, 1), 1)
        self.messages[-1] = f"sequences of {self.length} steps, tested on {self.test_length} (data.test_length)"

    def gather(self, examples: Tensor) -> Batch:
        batch = super().gather(examples)
        length = self.test_length if examples[0] >= self.examples else self.length
        return {**batch, "x": batch["x"][:, -length:]}
