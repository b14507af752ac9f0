"""The base DataModule of images, texts, arrays, tables and recordings: separate examples with a name and a target."""

from collections.abc import Iterable, Sequence

import numpy as np
import pandas as pd
import torch
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components
from torch import Tensor

from seedbed.data.base import Batch, Data, compute_mean_and_std
from seedbed.data.common.column_statistics import factorize_rows
from seedbed.data.common.equal_inputs import are_inputs_discrete
from seedbed.data.common.target_transform import TargetTransform
from seedbed.data.splits import split_groups
from seedbed.errors import UserError
from seedbed.metrics import GroundTruth


class Examples(Data):
    """A DataModule in which each example has one class, several labels of 0 or 1, or numeric targets."""

    names: np.ndarray  # (examples,)
    targets: np.ndarray  # class indices (examples,), or floats (examples, outputs)
    groups: np.ndarray  # (examples,): a group stays in one split, and is one resampling unit
    times: np.ndarray | None = None  # with a time split, each example's time: days since 1970, or the column's number

    def __post_init__(self) -> None:
        super().__post_init__()
        self.group_keys: dict[str, np.ndarray] = {}  # for each column that groups the split, each example's label

    @property
    def default_task(self) -> str:
        return "multilabel" if self.fitted.get("multilabel") else super().default_task

    def set_targets(self, y: np.ndarray, task: str | None) -> int:
        """Store `y` (examples, ...) as the targets of `task`, or of the inferred task. Return the output count."""
        task = task or infer_task(y)
        if task == "classification":
            if y.size != len(y):
                raise UserError(
                    f"Classification needs one label per example, but the targets have shape {y.shape}. "
                    "For several labels of 0 or 1, set task=multilabel."
                )
            return self.set_classes(y.ravel())
        if y.dtype.kind not in "biuf":
            raise UserError(f"task={task} needs numeric targets, but they are text. Set task=classification.")
        self.targets = y.reshape(len(y), -1).astype(float)
        if task == "multilabel":
            self.fitted["multilabel"] = True
            self.check_multilabel_targets()
        return self.targets.shape[1]

    def check_multilabel_targets(self) -> None:
        """Raise a UserError unless every target is 0 or 1."""
        invalid = self.targets[(self.targets != 0) & (self.targets != 1)]
        if len(invalid):
            raise UserError(f"task=multilabel needs targets of 0 or 1, but one is {invalid[0]:g}. Set task=regression.")

    def set_classes(self, labels: Sequence[str] | np.ndarray | None) -> int:
        """Store `labels` (examples,) as class indices, and return the number of network outputs."""
        self.targets, classes = pd.factorize(np.asarray([] if labels is None else labels), sort=True)
        self.labels = [str(label) for label in classes]
        if len(classes) < 2:
            raise UserError(f"Classification needs at least two classes, but {self.path} has {self.labels}.")
        if len(classes) > max(20, len(self.targets) / 2):
            raise UserError(
                f"{self.path} has {len(classes):,} different labels for {len(self.targets):,} examples, "
                "so they do not look like classes. Check which column or directory holds the labels."
            )
        return 1 if len(classes) == 2 else len(classes)

    def compute_groups(self, x: np.ndarray | Sequence[np.ndarray], group_labels: np.ndarray | None) -> np.ndarray:
        """Return each example's group ID, shared by duplicates in `x` and by equal `group_labels`.

        `group_labels` may cover only the leading examples.
        """
        groups = find_exact_duplicates(x)
        if self.has_discrete_inputs(x, groups):
            self.record_message(f"the inputs take only {groups.max() + 1:,} different values, which all splits share")
            groups = np.arange(len(x))
        if group_labels is None:
            return groups
        codes = np.arange(len(x))
        codes[: len(group_labels)] = pd.factorize(group_labels, use_na_sentinel=False)[0]
        return join_groups(groups, codes)

    def has_discrete_inputs(self, x: np.ndarray | Sequence[np.ndarray], copies: np.ndarray) -> bool:
        """Return whether equal examples in `x`, which share an ID in `copies`, are independent draws."""
        if "discrete_inputs" in self.fitted:  # new examples follow the training data
            return self.fitted["discrete_inputs"]
        matrix = x.reshape(len(x), -1) if isinstance(x, np.ndarray) else None
        if len(getattr(self, "targets", ())) != len(x):
            return are_inputs_discrete(copies, matrix, None)
        target_codes = factorize_rows(self.targets.reshape(len(x), -1))
        return self.fitted.setdefault("discrete_inputs", bool(are_inputs_discrete(copies, matrix, target_codes)))

    def split_examples(self, names: Sequence[str], groups: np.ndarray, given: np.ndarray) -> None:
        """Split the examples `names` without dividing any of `groups`. `given` is each one's fixed split, or ""."""
        self.names, self.groups = np.asarray(names, dtype=object), groups
        strata = self.targets if self.labels else np.zeros(len(groups), int)
        self.store_splits(split_groups(self, groups, strata, np.asarray(given)))

    def store_splits(self, splits: dict[str, np.ndarray]) -> None:
        """Store `splits`, and add messages on their size, shared groups, absent classes and class imbalance."""
        self.set_splits(splits, "Add examples or groups, or lower data.val_size and data.test_size.")
        classes = f" in {len(self.labels)} classes" if self.labels else ""
        self.messages.append(f"{len(self.groups):,} examples{classes}")
        self.report_shared_groups(self.groups)
        if not self.labels:
            return
        for name, examples in splits.items():
            absent = np.delete(self.labels, np.unique(self.targets[examples]))
            if len(examples) and len(absent):
                self.messages.append(f"the {name} split lacks {len(absent)} of the classes: {', '.join(absent[:5])}")
        counts = np.bincount(self.targets[splits["train"]], minlength=len(self.labels))
        if counts.max() > 2 * counts.min():
            self.messages.append(
                f"imbalanced: {counts.min():,} to {counts.max():,} training examples per class; "
                "see balanced_accuracy, or set metric=balanced_accuracy loss.class_weights=balanced"
            )

    def report_shared_groups(self, groups: np.ndarray) -> None:
        """Record how many examples of the given val and test splits share one of `groups` with the train split."""
        for name in ("val", "test"):
            if name not in self.splits:
                continue
            if count := np.isin(groups[self.splits[name]], groups[self.splits["train"]]).sum():
                self.record_message(
                    f"{count:,} of the {len(self.splits[name]):,} examples in the given {name} split have a duplicate "
                    "or share a group in the training split, so its scores may be optimistic"
                )

    def fit_target_scale(self) -> None:
        """Fit the mean, standard deviation and lower bound of regression targets on the splits in `train_splits`."""
        if self.default_task == "regression":
            self.fitted["y"] = list(compute_mean_and_std(self.targets[self.get_train_examples()]))
            rows = np.concatenate([self.splits[name] for name in ("val", *self.train_splits) if name in self.splits])
            self.fitted["y_floor"] = np.where((self.targets[rows] < 0).any(axis=0), -np.inf, 0.0)

    def clip_predictions(self, predicted: np.ndarray) -> np.ndarray:
        """Clip `predicted` (examples, outputs) at 0 for each output that was never negative outside the test split."""
        if "y_floor" not in self.fitted:
            return predicted
        return TargetTransform(self.fitted).clip(torch.from_numpy(np.array(predicted, float))).numpy()

    def set_unlabelled(self, names: Sequence[str]) -> np.ndarray:
        """Replace the examples by new ones with `names` and placeholder targets. Return their indices."""
        self.names = np.asarray(names, dtype=object)
        self.groups = np.arange(len(names))
        self.targets = np.zeros(len(names), int) if self.labels else np.zeros((len(names), self.spec.outputs))
        return np.arange(len(names))

    def set_labelled(
        self, names: Sequence[str], y: Sequence[str] | np.ndarray, groups: np.ndarray | None = None
    ) -> np.ndarray:
        """Replace the examples by new ones with `names`, targets `y` and `groups`. Return their indices."""
        examples, y = self.set_unlabelled(names), np.asarray(y)
        if groups is not None:
            self.groups = groups
        expected = 1 if self.labels else self.spec.outputs
        if y.size != expected * len(examples):
            raise UserError(f"Expected {expected} targets per example, but the new targets have shape {y.shape}.")
        if self.labels:
            self.targets = encode_classes(y.ravel(), self.labels)
        elif y.dtype.kind not in "biuf":
            raise UserError("The model predicts numbers, but the new targets are text.")
        else:
            self.targets = y.reshape(len(y), -1).astype(float)
        if self.default_task == "multilabel":
            self.check_multilabel_targets()
        return examples

    def gather_targets(self, examples: Tensor) -> Batch:
        """Return the batch entry "observed" of `examples`, and for regression the scaled target "y"."""
        observed = torch.from_numpy(self.targets[examples.numpy()])
        if self.labels:
            return {"observed": observed}
        if self.default_task == "multilabel":
            return {"observed": observed.float()}
        return TargetTransform(self.fitted).scale(observed)

    def unscale(self, examples: np.ndarray, predicted: np.ndarray) -> np.ndarray:
        return TargetTransform(self.fitted).unscale(torch.from_numpy(np.array(predicted, float))).numpy()

    def get_display_inputs(self, examples: np.ndarray) -> np.ndarray | None:
        """Return the inputs of `examples` in a form that the report can display, or None."""
        return None

    def get_targets(self, examples: np.ndarray) -> np.ndarray:
        return self.targets[examples]

    def flatten_to_rows(self, examples: np.ndarray, values: np.ndarray) -> np.ndarray:
        """Reshape `values` (examples, outputs, ...) to one row for each of `examples`, in the target's shape."""
        if self.default_task != "regression":
            return values
        shape = tuple(self.spec.target_shape) or (self.spec.outputs,)
        if shape == (1,):
            return values[:, 0]
        return values.reshape(len(examples), *shape, *values.shape[2:])

    def get_ground_truth(self, examples: np.ndarray) -> GroundTruth:
        rows = self.flatten_to_rows(examples, self.get_targets(examples))
        return GroundTruth(rows, self.groups[examples], self.default_task)

    def get_row_identifiers(self, examples: np.ndarray) -> pd.DataFrame:
        output_count = 1 if self.labels else self.spec.outputs
        frame = pd.DataFrame({"example": self.names[examples].repeat(output_count)})
        if output_count > 1:
            frame["output"] = np.tile(self.fitted.get("output_names", np.arange(output_count)), len(examples))
        return frame

    def group_ids(self, examples: np.ndarray) -> np.ndarray:
        return self.groups[examples].repeat(1 if self.labels else self.spec.outputs)


def infer_task(y: np.ndarray) -> str:
    """Return the task of the targets `y`.

    Text, two values, or consecutive integers from 0 or 1 are classes. Several columns of 0 and 1 are labels.
    """
    if y.dtype.kind not in "biuf":
        return "classification"
    values = np.unique(y).astype(float)
    if y.size != len(y):
        return "multilabel" if y.ndim == 2 and np.isin(values, (0, 1)).all() else "regression"
    if np.any(values % 1):
        return "regression"
    is_consecutive = values[0] in (0, 1) and values[-1] - values[0] == len(values) - 1
    if len(values) <= 2 or (is_consecutive and len(y) >= 5 * len(values)):
        return "classification"
    return "regression"


def encode_classes(y: np.ndarray, labels: list[str]) -> np.ndarray:
    """Return the index of each of `y` in the training classes `labels`. A numeric class matches as 1 or as 1.0."""
    codes, distinct = pd.factorize(y, use_na_sentinel=False)
    indices: dict[str | float, int] = {label: index for index, label in enumerate(labels)}
    for index, number in enumerate(pd.to_numeric(pd.Series(labels), errors="coerce")):
        indices.setdefault(number, index)
    numbers = pd.to_numeric(pd.Series(distinct), errors="coerce")
    matched = [indices.get(str(label), indices.get(number)) for label, number in zip(distinct, numbers, strict=True)]
    if None in matched:
        raise UserError(
            f"The new data has the class '{distinct[matched.index(None)]}', which training did not. "
            f"Remove those examples, or use the model's classes: {', '.join(labels[:10])}."
        )
    return np.array(matched)[codes]


def find_exact_duplicates(values: Iterable[np.ndarray]) -> np.ndarray:
    """Return an ID from 0 for each array in `values`, shared by identical arrays."""
    return pd.factorize(np.array([hash(example.tobytes()) for example in values]))[0]


def join_groups(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Return group IDs such that examples with equal IDs in `first` or in `second` share one."""
    links = coo_array((np.ones(len(first)), (first, second + len(first))), shape=(2 * len(first),) * 2)
    return connected_components(links, directed=False)[1][first]
