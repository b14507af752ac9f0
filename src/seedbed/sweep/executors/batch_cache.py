"""A cache of examples on the device, from which a batch is one index_select."""

from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor

from seedbed.data.base import Data
from seedbed.data.batches import PREFETCH_BYTES, Batch
from seedbed.utils.capabilities import is_declared

MAX_HOST_CACHE_BYTES = 64 << 20  # per worker
GPU_MEMORY_FRACTION = 1 / 8  # of the free memory, which other workers need too

BatchGetter = Callable[[Tensor], Batch]  # from example indices (n,) to a batch on the device


class DeviceBatchCache:
    """Holds the result of `load_batch` for `examples` (n,), each of which takes `example_bytes`."""

    def __init__(self, load_batch: BatchGetter, examples: np.ndarray, example_bytes: int) -> None:
        self.load_batch = load_batch
        self.tensors: Batch = {}
        self.row_indices = np.full(examples.max() + 2, -1)  # the last entry stands for every higher example index
        self.row_indices[examples] = np.arange(len(examples))
        start = 0
        for chunk in torch.from_numpy(examples).split(max(1, PREFETCH_BYTES // example_bytes)):
            for name, values in load_batch(chunk).items():
                if name not in self.tensors:
                    self.tensors[name] = values.new_empty(len(examples), *values.shape[1:])
                self.tensors[name][start : start + len(chunk)] = values
            start += len(chunk)

    def get_batch(self, examples: Tensor) -> Batch:
        """Return the batch of `examples` (n,), from the cache if it holds them all."""
        rows = self.row_indices.take(examples.numpy(), mode="clip")
        if rows.min() < 0:
            return self.load_batch(examples)
        index = torch.from_numpy(rows).to(self.tensors["x"].device, non_blocking=self.tensors["x"].is_cuda)
        return {name: values.index_select(0, index) for name, values in self.tensors.items()}


def build_batch_loader(
    data: Data, draw_count: int, example_bytes: int, device: torch.device, move_to_device: Callable[[Batch], Batch]
) -> BatchGetter:
    """Return a function that gets batches of `data` on `device` through `move_to_device`.

    It caches the examples, of `example_bytes` each, if they fit and training draws enough (`draw_count`) of them.
    """

    def load_batch(examples: Tensor) -> Batch:
        return move_to_device(data.get_batch(examples))

    examples = np.union1d(data.get_train_examples(), data.splits.get("val", data.splits["train"]))
    capacity = MAX_HOST_CACHE_BYTES
    if device.type == "cuda":
        capacity = int(GPU_MEMORY_FRACTION * torch.cuda.mem_get_info(device)[0])
    is_worthwhile = draw_count >= 2 * len(examples) and example_bytes * len(examples) <= capacity
    if is_worthwhile and can_cache_examples(data, examples):
        return DeviceBatchCache(load_batch, examples, example_bytes).get_batch
    return load_batch


def can_cache_examples(data: Data, examples: np.ndarray) -> bool:
    """Return whether `data` declares static examples, and a sample of `examples` is indeed the same in any batch."""
    if not is_declared(data, "has_static_examples") or data.spec.bag:  # bags are padded to the longest in a batch
        return False
    sample = torch.from_numpy(examples[:: 1 + len(examples) // 16].copy())
    with torch.random.fork_rng([]):
        batch = data.get_batch(sample)
        single_batches = [data.get_batch(example) for example in sample.split(1)]
    return all(
        np.array_equal(single_batch[name].numpy(), values[row : row + 1].numpy(), equal_nan=True)
        for name, values in batch.items()
        for row, single_batch in enumerate(single_batches)
    )
