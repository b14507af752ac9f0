"""The metadata and the targets of an external LightningDataModule, in the form that the shipped tasks expect."""

from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from lightning import LightningDataModule

from seedbed.data.base import DataSpec
from seedbed.data.common.examples import Examples
from seedbed.data.inspection import get_field_shape, inspect_loaders
from seedbed.data.transform import Transform
from seedbed.errors import UserError
from seedbed.utils.hashing import compute_hash, hash_files, stat_files

MAX_HASHED_BYTES = 2**30  # larger data is fingerprinted by its files' names, sizes and modification times


@dataclass
class ExternalData:
    """Describes the DataModule that `create_datamodule` builds for each run, and that reads `files`."""

    create_datamodule: Callable[[], LightningDataModule | None]
    files: list[Path]
    kind = "custom"
    is_exportable = True
    fold = None
    path = None
    metric = None

    # Set by `inspect_loaders`, for the shipped tasks:
    spec: Any = None
    labels: list[str] | None = None
    default_task: str = ""
    train_size: int = 0
    train_mean: Any = None  # the mean target, or the class frequencies
    first_batch: Any = None
    messages: list[str] = field(default_factory=list)

    undeclared_inputs: dict[str, str] = field(default_factory=dict)  # what its constructor and prepare_data read
    loader_hashes: dict[str, str] = field(default_factory=dict)

    def __post_init__(self) -> None:
        self.stamp = stat_files(self.files)
        is_too_large = sum(size for _, size, _ in self.stamp) > MAX_HASHED_BYTES
        self.fingerprint = compute_hash(self.stamp) if is_too_large else hash_files(self.files)

    def create_transform(self) -> Transform:
        """Return the identity transform: an external DataModule's batches reach the model unscaled."""
        return Transform(self)

    def inspect_loaders(self, target_kind: str | None) -> None:
        """Read the loaders once, for the input shape and the targets. `target_kind=None` infers the task."""
        datamodule = self.create_datamodule()
        if datamodule is None:
            raise UserError("data=none suits only a LightningModule that has its own train_dataloader.")
        summary = inspect_loaders(datamodule, target_kind)
        self.spec, self.labels, self.default_task = summary.spec, summary.labels, summary.default_task
        self.train_size, self.train_mean, self.first_batch = summary.train_size, summary.train_mean, summary.first_batch
        self.messages = [f"examples of shape {self.spec.shape}, as {self.default_task} (task=...)"]


class ExternalTargets(Examples):
    """The targets `observed` of an external loader, with optional `groups` and class `labels`, for scoring."""

    kind = "custom"

    def __init__(self, observed: np.ndarray, groups: np.ndarray | None, labels: list[str] | None) -> None:
        super().__init__()
        count = len(observed)
        self.labels = labels
        self.names = np.arange(count)
        self.groups = self.names if groups is None else pd.factorize(groups.reshape(count), sort=True)[0]
        if labels:
            self.targets = observed.reshape(count).astype(int)
            self.spec = DataSpec((), len(labels))
        else:
            self.targets = observed.reshape(count, -1).astype(float)
            self.spec = DataSpec((), self.targets.shape[1], target_shape=get_field_shape(observed.shape[1:]))
