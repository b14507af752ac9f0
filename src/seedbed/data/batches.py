"""The batch format, and a loader that gathers each batch with one indexing operation."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from seedbed.errors import UserError

# Every tensor has the batch size as its first axis.
#   "x"                 the input, (batch, *spec.shape)
#   "observed"          class indices (batch,), or targets in original units (batch, outputs)
#   "y"                 regression only: the scaled targets, (batch, outputs)
#   "weight"            optional: the loss weight of each target, 0 for a missing one
#   "context", "codes"  optional: numeric and categorical covariates
#   "strength"          bags of words only: the weight of each token in "x"
#   "example"           the example indices, added by `Data.get_batch`
Batch = dict[str, Tensor]

PREFETCH_BYTES = 2**20  # per call of `get_batch`: large enough to amortize its overhead, small enough for a CPU cache


def compute_batch_sizes(example_count: int, batch_size: int) -> list[int]:
    """Return the sizes of the batches of at most `batch_size` + 1 that cover `example_count` examples."""
    full_batch_count, remainder = divmod(example_count, batch_size)
    sizes = [batch_size] * full_batch_count
    if remainder == 1 and full_batch_count:  # batch normalization cannot train on a single example
        sizes[-1] += 1
    elif remainder:
        sizes.append(remainder)
    return sizes


def to_batch(batch: Any, dtype: Any = torch.float32) -> Batch:
    """Convert a DataLoader's `batch`, (x, y) or {"x": x, "y": y}, to a `Batch` whose floats have `dtype`."""
    if isinstance(batch, dict) and "observed" in batch:
        return batch
    x = y = None
    if isinstance(batch, dict):
        x, y = batch.get("x"), batch.get("y")
    elif isinstance(batch, tuple | list) and len(batch) == 2:
        x, y = batch
    if not (isinstance(x, Tensor) and isinstance(y, Tensor)):
        raise UserError(
            "seedbed's tasks take batches of two tensors, (x, y) or {'x': ..., 'y': ...}, and the loader yields a "
            f"{type(batch).__name__} with other items. Change its collate function, or use your own LightningModule."
        )
    if x.is_floating_point():
        x = x.to(dtype)
    return {"x": x, "y": y.reshape(len(y), -1).to(dtype), "observed": y}


def to_xy_pair(batch: Batch) -> tuple[Tensor, Tensor]:
    """Convert `batch` to the pair (x, y) that most LightningModules expect. Regression targets are scaled."""
    return batch["x"], batch.get("y", batch["observed"])


@dataclass
class BatchLoader:
    """A DataLoader replacement that needs no per-example calls and no collation.

    Args:
        get_batch: returns the batch for a tensor of example indices.
        get_order: returns the example indices of one epoch, and is called once per iteration over the loader.
        batch_sizes: the size of each batch.
        batch_adapter: converts each batch before it is yielded.
    """

    get_batch: Callable[[Tensor], Batch]
    get_order: Callable[[], Tensor]
    batch_sizes: list[int]
    batch_adapter: Callable[[Batch], Any] | None = None

    def __len__(self) -> int:
        return len(self.batch_sizes)

    def __iter__(self) -> Iterator[Any]:
        order, batch_index, start = self.get_order(), 0, 0
        prefetch_count = 1  # batches per chunk, adjusted to the measured size of the previous chunk
        while batch_index < len(self.batch_sizes):
            sizes = self.batch_sizes[batch_index : batch_index + prefetch_count]
            chunk = self.get_batch(order[start : start + sum(sizes)])
            batch_index, start = batch_index + len(sizes), start + sum(sizes)
            chunk_bytes = sum(tensor.nbytes for tensor in chunk.values())
            prefetch_count = max(1, len(sizes) * PREFETCH_BYTES // chunk_bytes)
            for tensors in zip(*(tensor.split(sizes) for tensor in chunk.values()), strict=True):
                batch = dict(zip(chunk, tensors, strict=True))
                yield self.batch_adapter(batch) if self.batch_adapter else batch
