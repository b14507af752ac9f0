"""A DataModule for any torch Dataset of (x, y) pairs."""

from collections.abc import Callable
from functools import cached_property

import torch
from hydra.utils import get_object
from lightning import LightningDataModule
from torch.utils.data import DataLoader, Dataset, IterableDataset, Subset

from seedbed.data.base import DataSpec
from seedbed.data.inspection import inspect_loaders
from seedbed.data.splits import resolve_split_size
from seedbed.errors import UserError
from seedbed.utils.validation import NonNegativeFloat, NonNegativeInt, PositiveFloat, PositiveInt


class SplitDataset(LightningDataModule):
    """DataLoaders for a torch Dataset. Examples are read on demand and are not scaled.

    Args:
        dataset: the training examples, from which missing val and test splits are drawn at random.
        val_dataset: a predefined val split.
        test_dataset: a predefined test split.
        collate_fn: the DataLoader's collate function, or its dotted name.
        batch_size: the number of examples per batch.
        num_workers: the number of DataLoader worker processes.
        val_size: a fraction of `dataset` if below 1, and otherwise a count. 0 means no val split.
        test_size: a fraction or a count.
        split_seed: the seed of the random split.
    """

    def __init__(
        self,
        dataset: Dataset,
        val_dataset: Dataset | None = None,
        test_dataset: Dataset | None = None,
        collate_fn: Callable | str | None = None,
        batch_size: PositiveInt = 64,
        num_workers: NonNegativeInt = 0,
        val_size: NonNegativeFloat = 0.15,
        test_size: PositiveFloat = 0.15,
        split_seed: NonNegativeInt = 0,
    ) -> None:
        super().__init__()
        self.collate_fn = get_object(collate_fn) if isinstance(collate_fn, str) else collate_fn
        self.batch_size = batch_size
        self.num_workers = num_workers
        self.datasets = {"train": dataset, "val": val_dataset, "test": test_dataset}
        sizes = {"test": test_size, "val": val_size}
        missing_sizes = {name: size for name, size in sizes.items() if self.datasets[name] is None and size > 0}
        if missing_sizes:
            self.datasets |= split_randomly(dataset, missing_sizes, split_seed)

    @cached_property
    def spec(self) -> DataSpec:
        """The description of the batches, from one pass over the loaders. Integer targets are classes or labels."""
        return inspect_loaders(self).spec

    def setup(self, stage: str | None = None) -> None:
        """Do nothing, since the constructor splits the data. As for `Data`, `stage` is optional."""

    def create_loader(self, split: str) -> DataLoader:
        """Return the DataLoader of `split`: train, val or test."""
        dataset = self.datasets[split]
        assert dataset is not None
        shuffle = split == "train" and not isinstance(dataset, IterableDataset)
        return DataLoader(
            dataset,
            batch_size=self.batch_size,
            shuffle=shuffle,
            num_workers=self.num_workers,
            collate_fn=self.collate_fn,
        )

    def train_dataloader(self) -> DataLoader:
        return self.create_loader("train")

    def val_dataloader(self) -> DataLoader | list:
        return [] if self.datasets["val"] is None else self.create_loader("val")

    def test_dataloader(self) -> DataLoader:
        return self.create_loader("test")

    def predict_dataloader(self) -> DataLoader:
        return self.test_dataloader()


def split_randomly(dataset: Dataset, sizes: dict[str, float], seed: int) -> dict[str, Dataset]:
    """Return disjoint random subsets of `dataset` with the given `sizes`, and the remainder as "train" subset."""
    if isinstance(dataset, IterableDataset) or not hasattr(dataset, "__len__"):
        raise UserError(
            f"{type(dataset).__name__} is not a map-style Dataset with a length, so it cannot be split. "
            "Set data.val_dataset and data.test_dataset."
        )
    remaining = torch.randperm(len(dataset), generator=torch.Generator().manual_seed(seed)).tolist()
    splits: dict[str, Dataset] = {}
    for name, size in sizes.items():
        count = resolve_split_size(size, len(dataset))
        splits[name], remaining = Subset(dataset, sorted(remaining[:count])), remaining[count:]
    if not remaining:
        raise UserError(
            f"The split sizes {sizes} leave none of {len(dataset):,} examples for training. "
            "Lower data.val_size or data.test_size."
        )
    return splits | {"train": Subset(dataset, sorted(remaining))}
