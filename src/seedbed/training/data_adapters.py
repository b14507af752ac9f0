"""One interface to the two kinds of data: seedbed's DataModules, and external DataModules or Datasets."""

import copy
from abc import ABC, abstractmethod
from typing import Any, ClassVar

import numpy as np
import torch
from lightning import LightningDataModule, LightningModule
from lightning.pytorch.utilities.model_helpers import is_overridden

from seedbed.data.base import Data
from seedbed.data.batches import to_xy_pair
from seedbed.data.common.external import ExternalTargets
from seedbed.data.datasets import SplitDataset
from seedbed.errors import UserError
from seedbed.metrics import Metric
from seedbed.tasks.base import Task
from seedbed.training.datamodules import is_lightning_model
from seedbed.training.job import Job
from seedbed.training.task_selection import build_scoring_task, get_configured_target_kind, infer_task_from_outputs

Outputs = dict[str, np.ndarray]  # "predicted", and "example" or "observed" and "group"; one row per example


class DataAdapter(ABC):
    """What training and evaluation need from `data`, the object that `load_data` returns."""

    target_key: ClassVar[str]  # the batch entry that identifies the targets
    needs_target_checksum: ClassVar[bool]  # whether only the batches of an evaluation can identify its split
    can_fit_baselines: ClassVar[bool]
    can_read_new_inputs: ClassVar[bool]

    def __init__(self, data: Any) -> None:
        self.data = data

    @abstractmethod
    def build_datamodule(self, job: Job, train_splits: tuple[str, ...]) -> LightningDataModule | None:
        """Build the DataModule for one fit of `job` on `train_splits`. None means that the module has the loaders."""

    @abstractmethod
    def build_test_datamodule(self, datamodule: Any, split: str, is_distributed: bool) -> Any:
        """Return a DataModule whose test loader yields `split` of `datamodule`."""

    @abstractmethod
    def can_evaluate(self, split: str, datamodule: Any, module: LightningModule) -> bool:
        """Return whether `module` can be evaluated on `split` of `datamodule`."""

    @abstractmethod
    def get_examples(self, split: str) -> np.ndarray | None:
        """Return the example indices (n,) of `split`, or None if the data does not index its examples."""

    @abstractmethod
    def get_epoch_size(self, datamodule: Any) -> int:
        """Return the number of examples in one training epoch of `datamodule`."""

    @abstractmethod
    def get_split_sizes(self, evaluated_sizes: dict[str, int]) -> dict[str, int]:
        """Return the example count of each split. `evaluated_sizes` holds the counts that evaluation has seen."""

    @abstractmethod
    def count_classes(self) -> np.ndarray:
        """Return the number of training examples of each class, with shape (classes,)."""

    @abstractmethod
    def get_sample_batches(self) -> dict[str, Any]:
        """Return a small batch of each split that can be sampled without a Trainer."""

    @abstractmethod
    def resolve_targets(
        self, outputs: Outputs, job: Job, datamodule: Any, task: Task | None, metric: Metric | None
    ) -> tuple[Task, Data, np.ndarray]:
        """Return the task that scores `outputs`, the data that holds their targets, and their indices."""

    def gather_outputs(self, outputs: Outputs, world_size: int) -> Outputs:
        """Return the validation outputs of all `world_size` processes, given the `outputs` of this one."""
        return outputs

    def describe(self) -> dict[str, Any]:
        """Return the entries of result.json that only this kind of data has."""
        return {}


class BuiltinDataAdapter(DataAdapter):
    """Adapts a subclass of `Data`, whose splits and targets are known before training."""

    target_key = "example"
    needs_target_checksum = False
    can_fit_baselines = True
    can_read_new_inputs = True

    def build_datamodule(self, job: Job, train_splits: tuple[str, ...]) -> LightningDataModule:
        datamodule = copy.copy(self.data)  # shares the loaded arrays
        datamodule.seed = job.config["seed"]
        datamodule.train_splits = list(train_splits)
        if is_lightning_model(job.config):
            datamodule.batch_adapter = to_xy_pair
        return datamodule

    def build_test_datamodule(self, datamodule: Any, split: str, is_distributed: bool) -> Any:
        return datamodule.copy_with_test_split(self.data.splits[split])

    def can_evaluate(self, split: str, datamodule: Any, module: LightningModule) -> bool:
        return split in self.data.splits

    def get_examples(self, split: str) -> np.ndarray:
        return self.data.splits[split]

    def get_epoch_size(self, datamodule: Any) -> int:
        return datamodule.get_epoch_size()

    def get_split_sizes(self, evaluated_sizes: dict[str, int]) -> dict[str, int]:
        return {split: len(examples) for split, examples in self.data.splits.items()}

    def count_classes(self) -> np.ndarray:
        return np.bincount(self.data.get_targets(self.data.splits["train"]), minlength=len(self.data.labels))

    def get_sample_batches(self) -> dict[str, Any]:
        splits = self.data.splits
        return {split: self.data.get_batch(torch.from_numpy(examples[:2])) for split, examples in splits.items()}

    def resolve_targets(
        self, outputs: Outputs, job: Job, datamodule: Any, task: Task | None, metric: Metric | None
    ) -> tuple[Task, Data, np.ndarray]:
        assert task is not None
        return task, datamodule, outputs["example"]

    def describe(self) -> dict[str, Any]:
        return {"data_notes": list(dict.fromkeys(self.data.recorded_messages))}


class ExternalDataAdapter(DataAdapter):
    """Adapts the `ExternalData` that describes any other DataModule, whose targets are known only from its batches."""

    target_key = "observed"
    needs_target_checksum = True
    can_fit_baselines = False
    can_read_new_inputs = False

    def build_datamodule(self, job: Job, train_splits: tuple[str, ...]) -> LightningDataModule | None:
        return self.data.create_datamodule()

    def build_test_datamodule(self, datamodule: Any, split: str, is_distributed: bool) -> Any:
        if split == "test" or datamodule is None:
            return datamodule
        datamodule = copy.copy(datamodule)
        if is_distributed:  # setup("fit") ran only in the training processes
            datamodule.setup("fit")
        datamodule.test_dataloader = datamodule.val_dataloader
        return datamodule

    def can_evaluate(self, split: str, datamodule: Any, module: LightningModule) -> bool:
        if split != "val":
            return split != "heldout"
        if isinstance(datamodule, SplitDataset) and datamodule.datasets["val"] is None:
            return False
        return is_overridden("val_dataloader", datamodule or module) and is_overridden("validation_step", module)

    def get_examples(self, split: str) -> None:
        return None

    def get_epoch_size(self, datamodule: Any) -> int:
        return self.data.train_size

    def get_split_sizes(self, evaluated_sizes: dict[str, int]) -> dict[str, int]:
        return evaluated_sizes | {"train": self.data.train_size}

    def count_classes(self) -> np.ndarray:
        return self.data.train_mean * self.data.train_size

    def get_sample_batches(self) -> dict[str, Any]:
        return {"train": self.data.first_batch}

    def resolve_targets(
        self, outputs: Outputs, job: Job, datamodule: Any, task: Task | None, metric: Metric | None
    ) -> tuple[Task, Data, np.ndarray]:
        predicted, observed, groups = outputs["predicted"], outputs.get("observed"), outputs.get("group")
        row_counts = {name: len(values) for name, values in sorted(outputs.items())}
        if observed is None or len(set(row_counts.values())) > 1:
            raise UserError(
                f"A step that returns `predicted` must return `observed` too, with as many rows. Got {row_counts}."
            )
        examples = np.arange(len(predicted))
        if task is not None:
            return task, ExternalTargets(observed, groups, self.data.labels), examples

        kind = get_configured_target_kind(job.config) or infer_task_from_outputs(observed, predicted, metric)
        labels = infer_labels(observed, predicted) if kind == "classification" else None
        targets = ExternalTargets(observed, groups, labels)
        task = build_scoring_task(job.config, kind, targets.spec)
        if observed.max() >= len(labels) if labels else predicted.size != len(observed) * task.output_size():
            raise UserError(
                f"predicted has shape {predicted.shape} and observed {observed.shape}, which does not match "
                f"task={task.name}. Return one row per example, or choose another task."
            )
        return task, targets, examples

    def gather_outputs(self, outputs: Outputs, world_size: int) -> Outputs:
        if world_size == 1:
            return outputs
        outputs_by_rank: list = [None] * world_size  # Lightning's DistributedSampler has sharded the loader
        torch.distributed.all_gather_object(outputs_by_rank, outputs)
        return {name: np.concatenate([shard[name] for shard in outputs_by_rank]) for name in outputs}


def infer_labels(observed: np.ndarray, predicted: np.ndarray) -> list[str]:
    """Return the class names for `observed` (n,) and `predicted`, which is (n, classes), (n, 1) or (n,)."""
    if predicted.ndim == 2 and predicted.shape[1] > 1:
        class_count = predicted.shape[1]
    else:
        class_count = 1 + int(max(1, observed.max(), 1 if predicted.dtype.kind == "f" else predicted.max()))
    return [str(index) for index in range(class_count)]


def adapt_data(data: Any) -> DataAdapter:
    """Return the adapter for `data`, the result of `load_data`."""
    return BuiltinDataAdapter(data) if isinstance(data, Data) else ExternalDataAdapter(data)
