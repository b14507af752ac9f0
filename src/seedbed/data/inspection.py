"""Infers the `DataSpec` and the target statistics of any LightningDataModule by iterating over its loaders."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sized
from contextlib import suppress
from dataclasses import dataclass
from itertools import chain, islice
from typing import Any

import numpy as np
from lightning import LightningDataModule
from lightning.pytorch.utilities.model_helpers import is_overridden
from torch import Tensor

from seedbed.data.base import DataSpec
from seedbed.data.batches import Batch, to_batch
from seedbed.errors import UserError

MAX_STREAM_BATCHES = 1000  # read from a loader that has no length


@dataclass(frozen=True)
class LoaderSummary:
    """The result of `inspect_loaders`."""

    spec: DataSpec
    labels: list[str] | None  # the class names, for classification
    default_task: str
    train_size: int
    train_mean: np.ndarray  # the mean target (outputs,), or the class frequencies (classes,)
    first_batch: Batch


def inspect_loaders(datamodule: LightningDataModule, target_kind: str | None = None) -> LoaderSummary:
    """Summarize the loaders of `datamodule`. With `target_kind=None`, the task is inferred from the targets."""
    datamodule.setup("fit")
    batches = iterate_batches(datamodule.train_dataloader())
    if (first_batch := next(batches, None)) is None:
        raise UserError("train_dataloader yields no batch. Check the data path and the batch size.")
    task = target_kind or infer_task_from_dtype(first_batch["observed"].numpy())

    class_counts: Counter[int] = Counter()
    target_sum: Any = 0.0
    train_size = 0
    for batch in chain([first_batch], batches):
        observed = batch["observed"]
        train_size += len(observed)
        if task == "classification":
            class_counts.update(to_class_indices(observed))
        else:
            target_sum = target_sum + observed.reshape(len(observed), -1).double().sum(0).numpy()

    labels, target_shape = None, tuple(first_batch["observed"].shape[1:])
    outputs = int(np.prod(target_shape))
    if task == "classification":
        class_count = max(2, getattr(datamodule, "num_classes", None) or count_classes(datamodule, class_counts))
        labels = [str(index) for index in range(class_count)]
        target_sum = np.array([class_counts[index] for index in range(class_count)])
        outputs, target_shape = 1 if class_count == 2 else class_count, ()
    spec = DataSpec(tuple(first_batch["x"].shape[1:]), outputs, target_shape=get_field_shape(target_shape))
    return LoaderSummary(spec, labels, task, train_size, target_sum / train_size, first_batch)


def get_field_shape(target_shape: tuple[int, ...]) -> tuple[int, ...]:
    """Return `target_shape` if it has several axes, and otherwise ()."""
    return target_shape if len(target_shape) > 1 else ()


def infer_task_from_dtype(observed: np.ndarray) -> str:
    """Return the task for the targets `observed` (rows, ...): integers are classes or labels, floats are regression."""
    if observed.dtype.kind == "f":
        return "regression"
    if observed.size == len(observed):
        return "classification"
    return "multilabel" if observed.ndim == 2 and np.isin(observed, (0, 1)).all() else "regression"


def iterate_batches(loader: Iterable) -> Iterator[Batch]:
    """Yield every batch of `loader`, or the first `MAX_STREAM_BATCHES` if it has no length."""
    with suppress(TypeError, NotImplementedError):
        if isinstance(loader, Sized) and len(loader) >= 0:
            return map(to_batch, loader)
    return map(to_batch, islice(loader, MAX_STREAM_BATCHES))


def to_class_indices(observed: Tensor) -> list[int]:
    """Return the targets `observed` (batch,) as class indices, or raise UserError if they are not."""
    if observed.numel() != len(observed) or observed.min() < 0 or (observed.float() % 1).any():
        raise UserError(
            "Classification requires one non-negative integer class index per example, got a target batch of shape "
            f"{tuple(observed.shape)} that starts with {observed.flatten()[:5].tolist()}. Choose another task."
        )
    return observed.flatten().long().tolist()


def count_classes(datamodule: LightningDataModule, train_classes: Iterable[int]) -> int:
    """Return one more than the highest class index in `train_classes` and the other loaders of `datamodule`."""
    max_index = max(train_classes)
    for hook in ("val_dataloader", "test_dataloader"):
        if is_overridden(hook, datamodule):
            if hook == "test_dataloader":
                datamodule.setup("test")
            for batch in iterate_batches(getattr(datamodule, hook)()):
                max_index = max(max_index, *to_class_indices(batch["observed"]))
    return max_index + 1
