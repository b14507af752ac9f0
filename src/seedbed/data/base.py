"""The contract of a DataModule. A new kind of data subclasses `Data` and implements three methods:

    @dataclass(eq=False, kw_only=True)
    class Points(Data):
        def load(self):
            self.x, self.y = torch.randn(500, 2), torch.randint(3, (500,))
            self.labels = ["red", "green", "blue"]
            self.spec = DataSpec(shape=(2,), outputs=3)
            self.set_splits(split_groups(self, groups=np.arange(500)))  # from seedbed.data.splits

        def gather(self, examples):
            return {"x": self.x[examples], "observed": self.y[examples]}

        def get_targets(self, examples):
            return self.y.numpy()[examples]

For regression, leave `labels` unset and return "y" too; "y", "observed" and `get_targets` then have shape (n, outputs).
"x" is float32. Everything else has a default. `examples` always holds example indices, with shape (n,).
"""

import copy
import itertools
from collections.abc import Callable
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Annotated, Any, ClassVar, TypeAlias

import numpy as np
import pandas as pd
import torch
from hydra.utils import to_absolute_path
from lightning import LightningDataModule
from pydantic import Field
from torch import Tensor

from seedbed.data.batches import Batch, BatchLoader, compute_batch_sizes
from seedbed.data.readers.presets import fetch_preset
from seedbed.data.transform import Transform
from seedbed.errors import UserError
from seedbed.metrics import GroundTruth
from seedbed.utils.validation import NonNegativeFloat, NonNegativeInt, PositiveFloat, PositiveInt, StrictBool

Source: TypeAlias = list[Path] | pd.DataFrame  # the input of `seedbed predict` and `seedbed evaluate`

MIN_EVALUATION_BATCH_SIZE = 256


@dataclass(frozen=True)
class DataSpec:
    """The description of the batches from which a network is built. Most data needs only `shape` and `outputs`."""

    shape: tuple[int, ...]  # of one example: (features,), (time, channels) or (channels, height, width)
    outputs: int  # the number of targets or classes; two classes may share one logit
    context: int = 0  # the number of numeric covariates in batch["context"]
    codes: int = 0  # the total number of categories in batch["codes"]
    context_width: int = 64  # of the dense layers that combine covariates with the model's output
    vocabulary: int = 0  # the number of distinct token IDs, if batch["x"] holds tokens
    embedding: int | None = None  # the token embedding size
    bag: bool = False  # sum the tokens with the weights batch["strength"]
    word_dropout: float = 0.0
    flip: bool = False  # flip, shift and erase configure models/augment.py
    shift: int = 0
    erase: float = 0.0
    target_shape: tuple[int, ...] = ()  # of one example's target, if that is a field or a sequence
    continuous: int | None = None  # the number of leading continuous features of a table; the rest are 0 or 1


@dataclass(eq=False, kw_only=True)
class Data(LightningDataModule):
    """A LightningDataModule of indexed examples. The dataclass fields are its config keys."""

    kind: ClassVar[str] = "examples"  # stored in result.json
    # Keys that do not affect the baselines, which are then shared across their values. A subclass adds its own.
    network_keys: ClassVar[tuple[str, ...]] = ("batch_size", "shuffle")

    path: str | None = None  # the file or directory to read
    download: str | None = None  # the name of a public data set to download if `path` is missing
    batch_size: PositiveInt = 128
    shuffle: StrictBool = True  # reshuffle the train split in each epoch
    metric: str | None = None  # the default primary metric
    val_size: NonNegativeFloat = 0.15  # a fraction if below 1, and otherwise a count; 0 for no val split
    test_size: PositiveFloat = 0.15  # a fraction or a count
    fold: NonNegativeInt | None = None  # the index of the fold that becomes the heldout split
    folds: Annotated[int, Field(ge=2)] = 5
    split_seed: NonNegativeInt = 0

    def __post_init__(self) -> None:
        super().__init__()
        # Set by `load`:
        self.spec: DataSpec
        self.splits: dict[str, np.ndarray] = {}  # the example indices of train, val, heldout and test
        self.labels: list[str] | None = None  # the class names, for classification
        self.fitted: dict[str, Any] = {}  # scalers and the like, as arrays and plain containers; saved in model.ckpt
        self.files: list[Path] = []  # the input files; a run is reused only while they are unchanged
        self.messages: list[str] = []  # printed after loading
        self.recorded_messages: list[str] = []  # also stored in result.json
        # Set by seedbed.training, and shared by all runs:
        self.fingerprint = ""  # the hash of `files`
        self.undeclared_inputs: dict[str, str] = {}  # the version of each other file that `load` read
        self.refit_copies: dict[tuple[str, ...], Data] = {}  # the results of `prepare_refit`
        self.hash_cache: dict[str, str] = {}
        # Set for each run, on a shallow copy:
        self.seed = 0  # of the batch order
        self.train_splits = ["train"]  # a refit adds "val", or every split
        self.batch_adapter: Callable[[Batch], Any] | None = None

        if self.fold is not None and self.fold >= self.folds:
            raise UserError(f"data.fold={self.fold} is a zero-based index and must be below data.folds={self.folds}.")

    # Required.

    def load(self) -> None:
        """Read the data, set `spec`, `splits` and any `labels`, and fit scalers on the train split into `fitted`."""
        raise NotImplementedError

    def gather(self, examples: Tensor) -> Batch:
        """Return "x" and "observed" for `examples`, and "y" for regression. batches.py lists the optional keys."""
        raise NotImplementedError

    def get_targets(self, examples: np.ndarray) -> np.ndarray:
        """Return the class indices (n,) of `examples`, or their unscaled targets (n, outputs), NaN if missing."""
        raise NotImplementedError

    # Optional: scores and predictions.csv.

    def unscale(self, examples: np.ndarray, predicted: np.ndarray) -> np.ndarray:
        """Convert `predicted` (n, outputs) to original units in float64. Override it if `batch["y"]` is scaled."""
        return predicted.astype(float)

    def clip_predictions(self, predicted: np.ndarray) -> np.ndarray:
        """Clip `predicted` (n, outputs), in original units, to the valid range of the targets."""
        return predicted

    def get_row_identifiers(self, examples: np.ndarray) -> pd.DataFrame:
        """Return the leading columns of predictions.csv, with one row per target of `examples`."""
        if self.labels or self.spec.outputs == 1:
            return pd.DataFrame({"example": examples})
        return pd.DataFrame(itertools.product(examples, range(self.spec.outputs)), columns=["example", "output"])

    def group_ids(self, examples: np.ndarray) -> np.ndarray:
        """Return the resampling-unit ID of each target of `examples`. Override it if examples are dependent."""
        return examples.repeat(1 if self.labels else self.spec.outputs)

    def flatten_to_rows(self, examples: np.ndarray, values: np.ndarray) -> np.ndarray:
        """Reshape `values` (n, outputs, ...) to the rows of `get_ground_truth`: for regression, the known targets."""
        if self.default_task != "regression":
            return values
        is_known = ~np.isnan(self.get_targets(examples))
        return values.reshape(is_known.size, *values.shape[2:]) if is_known.all() else values[is_known]

    def get_ground_truth(self, examples: np.ndarray) -> GroundTruth:
        """Return the targets of `examples` as metrics take them. Override it to add row weights."""
        targets = self.get_targets(examples)
        groups = self.group_ids(examples).reshape(targets.shape)
        if self.default_task == "multilabel":
            return GroundTruth(targets, groups[:, 0], self.default_task)
        rows, groups = (self.flatten_to_rows(examples, values) for values in (targets, groups))
        return GroundTruth(rows, groups, self.default_task)

    def compute_extra_scores(self, examples: np.ndarray, predicted: np.ndarray) -> dict[str, float]:
        """Return domain-specific scores of `predicted` (n, outputs) for result.json."""
        return {}

    # Optional: each enables one feature.

    def baselines(self) -> dict[str, Any]:
        """Enable baselines: return a `seedbed.baselines.base.Baseline` for each name."""
        return {}

    def load_unlabelled(self, source: Source, every_window: bool) -> np.ndarray:
        """Enable `seedbed predict`: read `source` using only `fitted`, and return its example indices.

        `load` is not called, but `gather` is, so set placeholder targets.
        With `every_window`, sequential data returns all windows instead of the last one of each series.
        """
        raise UserError(f"{type(self).__name__} cannot read new data. Give it a load_unlabelled method.")

    def load_labelled(self, source: Source) -> np.ndarray:
        """Enable `seedbed evaluate`: like `load_unlabelled`, but also read the targets in `source`."""
        raise UserError(f"{type(self).__name__} cannot read new labelled data. Give it a load_labelled method.")

    def create_transform(self) -> Transform:
        """Enable `seedbed export`: return the scaling of inputs and targets as a torch module.

        The class must also set `is_exportable = True` in its own body, to declare that the module omits no step.
        """
        raise UserError(
            f"{type(self).__name__} has no create_transform method, so it cannot be exported. Use seedbed predict."
        )

    def prepare_refit(self, train_splits: tuple[str, ...]) -> "Data":
        """Enable new scalers under `refit`: return a copy whose `fitted` is learned from `train_splits`."""
        return self

    def get_interval_scale(self, examples: np.ndarray) -> np.ndarray:
        """Enable prediction intervals of varying width: return the relative width (n,) for `examples`."""
        return np.ones(len(examples))

    def get_input_columns(self) -> dict[str, list[tuple[str, list[int]]]]:
        """Enable named inputs in `probes.importance`: map each name to batch keys and indices on their last axis."""
        if len(self.spec.shape) > 2 or self.spec.vocabulary:
            return {}
        return {f"x{column + 1}": [("x", [column])] for column in range(self.spec.shape[-1])}

    def get_extra_arrays(self, examples: np.ndarray) -> dict[str, np.ndarray]:
        """Enable domain-specific figures: return the arrays that the report needs about `examples`."""
        return {}

    @property
    def default_task(self) -> str:
        """The task for `task=auto`: "classification", "multilabel" or "regression"."""
        return "classification" if self.labels else "regression"

    @property
    def default_loss(self) -> str | None:
        """The regression loss for `loss=auto`: "mae", "mse", or None for the task's default."""
        return None

    @property
    def default_scheduler(self) -> str | None:
        """The scheduler for `scheduler=auto`: "cosine", or None for a constant learning rate."""
        return None

    # Helpers for `load`.

    def resolve_path(self) -> Path:
        """Return `path`, after a download if necessary, and record it in `files`."""
        path = Path(str(self.path)).expanduser()
        if not path.is_absolute() and Path(to_absolute_path(".")) != Path.cwd():  # hydra.job.chdir=true
            path = Path(to_absolute_path(str(path)))
        if self.download:
            path = fetch_preset(self.download, path)
        if not path.exists():
            raise UserError(f"data.path={path} does not exist. Check its spelling and the working directory.")
        self.files = [path]
        return path

    def set_splits(self, splits: dict[str, np.ndarray], remedy: str = "Lower data.val_size or data.test_size.") -> None:
        """Store the non-empty `splits`. Raise UserError, ending with `remedy`, if a required split is empty."""
        required = {"train": True, "val": self.val_size > 0, "heldout": self.fold is not None, "test": True}
        for name, is_required in required.items():
            if len(splits.get(name, ())):
                self.splits[name] = splits[name]
            elif is_required:
                raise UserError(f"The {name} split has no examples. {remedy}")

    def record_message(self, message: str) -> None:
        """Print `message`, a decision or warning about the data or its splits, and store it with every run."""
        self.messages.append(message)
        self.recorded_messages.append(message)

    # Lightning hooks and batching, which a subclass rarely overrides.

    def setup(self, stage: str | None = None) -> None:
        """Call `load`, unless the data is already loaded. Every `stage` uses the same splits."""
        if not (self.splits and hasattr(self, "spec")):
            self.load()
        self.batch_size = self.batch_size or Data.batch_size  # a config may leave it null for `load` to choose

    def train_dataloader(self) -> BatchLoader:
        trainer: Any = self.trainer
        rank, world_size = (trainer.global_rank, trainer.world_size) if trainer else (0, 1)
        shard_size, epochs = self.get_epoch_size() // world_size, itertools.count()

        def get_order() -> Tensor:
            epoch = next(epochs) if trainer is None else 0 if trainer.overfit_batches else trainer.current_epoch
            return self.get_epoch_order(self.seed, epoch)[rank::world_size][:shard_size]

        sizes = compute_batch_sizes(shard_size, self.batch_size)
        return BatchLoader(self.get_batch, get_order, sizes, self.batch_adapter)

    def val_dataloader(self) -> BatchLoader | list:
        return self.create_loader(self.splits["val"]) if "val" in self.splits else []

    def test_dataloader(self) -> BatchLoader:
        return self.create_loader(self.splits["test"])

    def predict_dataloader(self) -> BatchLoader:
        return self.test_dataloader()

    def state_dict(self) -> dict[str, Any]:
        """Return everything that prediction needs besides the config, as tensors and plain containers."""
        fitted = map_nested(self.fitted, np.ndarray, torch.tensor)
        return {"fitted": fitted, "labels": self.labels, "spec": asdict(self.spec), "batch_size": self.batch_size}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        self.fitted = map_nested(state_dict["fitted"], Tensor, Tensor.numpy)
        self.labels = state_dict["labels"]
        self.spec = DataSpec(**state_dict["spec"])
        self.batch_size = state_dict["batch_size"]

    def get_train_examples(self) -> np.ndarray:
        """Return the example indices of `train_splits`."""
        return np.concatenate([self.splits[name] for name in self.train_splits])

    def get_epoch_size(self) -> int:
        """Return the length of `get_epoch_order`."""
        return len(self.get_train_examples())

    def get_epoch_order(self, seed: int, epoch: int) -> Tensor:
        """Return one epoch's example indices. They depend only on `seed` and `epoch`, so a resumed run repeats them."""
        examples = self.get_train_examples()
        if self.shuffle:
            examples = np.random.default_rng([seed, epoch]).permutation(examples)
        return torch.from_numpy(examples)

    def get_batch(self, examples: Tensor) -> Batch:
        """Return the result of `gather`, with `examples` under the key "example"."""
        return self.gather(examples) | {"example": examples}

    def create_loader(self, examples: np.ndarray) -> BatchLoader:
        """Return an evaluation loader that yields `examples` in order."""
        sizes = compute_batch_sizes(len(examples), self.get_evaluation_batch_size())
        return BatchLoader(self.get_batch, lambda: torch.from_numpy(examples), sizes, self.batch_adapter)

    def get_evaluation_batch_size(self) -> int:
        """Return the batch size for validation, testing and prediction."""
        return max(self.batch_size, MIN_EVALUATION_BATCH_SIZE)

    def copy_with_test_split(self, examples: np.ndarray) -> "Data":
        """Return a shallow copy whose test split is `examples`, so that `Trainer.test` can predict any split."""
        data = copy.copy(self)
        data.splits = self.splits | {"test": examples}
        return data


def get_network_keys(data_class: type[Data]) -> set[str]:
    """Return the union of the `network_keys` of `data_class` and its base classes."""
    return {key for owner in data_class.__mro__ for key in vars(owner).get("network_keys", ())}


def map_nested(value: Any, leaf_type: type, function: Callable) -> Any:
    """Apply `function` to every instance of `leaf_type` in `value`, a nest of dicts and lists."""
    if isinstance(value, dict):
        return {key: map_nested(item, leaf_type, function) for key, item in value.items()}
    if isinstance(value, list) and not (value and isinstance(value[0], str)):  # skip long vocabularies
        return [map_nested(item, leaf_type, function) for item in value]
    return function(value) if isinstance(value, leaf_type) else value


def compute_mean_and_std(values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the mean and standard deviation of each column of `values`, ignoring NaN. A constant column has std 1."""
    frame = pd.DataFrame(values, dtype=float, copy=False)
    mean, std = frame.mean().fillna(0).to_numpy(), frame.std(ddof=0).to_numpy()
    return mean.copy(), np.where(frame.max() > frame.min(), std, 1.0)


def build_regression_targets(observed: Tensor, center: Tensor, scale: Tensor) -> Batch:
    """Return `observed` (n, outputs) and "y" = (observed - center) / scale in float32, which every device supports."""
    return {"observed": observed.float(), "y": ((observed - center) / scale).float().nan_to_num_()}
