"""The metric classes, the built-in metrics, and their instantiation from conf/metric."""

import inspect
import re
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from typing import Any, ClassVar

import numpy as np

from seedbed.errors import UserError
from seedbed.metrics import functional as F
from seedbed.metrics.ground_truth import ArrayPair, GroundTruth, broadcast_to_quantiles, sum_by_row

CLASSIFICATION_TASKS = ("classification", "multilabel")
REGRESSION_TASKS = ("regression", "quantile")


@dataclass(frozen=True)
class Metric:
    """A named score for `tasks`, with a direction. `GroundTruth` gives the shapes of `truth` and `predicted`."""

    name: str
    higher_is_better: bool
    tasks: tuple[str, ...] = CLASSIFICATION_TASKS + REGRESSION_TASKS
    kind: ClassVar[str] = "built-in"

    def compute_score(self, truth: GroundTruth, predicted: np.ndarray) -> float:
        """Return the score of `predicted` against `truth`."""
        raise NotImplementedError

    def compute_influence(self, truth: GroundTruth, predicted: np.ndarray) -> np.ndarray:
        """Return each row's first-order influence on the score, (rows,). Its sum of squares estimates the variance."""
        raise NotImplementedError

    def validate_targets(self, truth: GroundTruth) -> None:
        """Raise UserError if the metric is not defined for `truth`."""
        if truth.task not in self.tasks:
            supported = ", ".join(name for name, metric in BUILT_IN_METRICS.items() if truth.task in metric.tasks)
            raise UserError(f"metric={self.name} does not suit task={truth.task}. Choose one of {supported}.")

    def get_definition(self) -> dict[str, Any]:
        """Return the `metric_definition` of result.json."""
        return {"kind": self.kind, "name": self.name, "higher_is_better": self.higher_is_better}

    def to_sort_key(self, value: float) -> float:
        """Return a key for the score `value` that sorts the best score first."""
        return -value if self.higher_is_better else value


@dataclass(frozen=True, kw_only=True)
class RatioMetric(Metric):
    """`offset + factor * (sum of numerators / sum of denominators) ** power`, such as a weighted mean."""

    terms: Callable[[GroundTruth, np.ndarray], ArrayPair]  # the numerators and the denominators
    offset: float = 0.0
    factor: float = 1.0
    power: float = 1.0
    undefined: str = ""  # describes the targets for which every denominator is zero

    def sum_terms(self, truth: GroundTruth, predicted: np.ndarray) -> tuple[float, float]:
        """Return the sums of the numerators and of the denominators of `predicted` against `truth`."""
        numerator = denominator = 0.0
        for rows, chunk in truth.iterate_chunks():
            numerators, denominators = self.terms(chunk, predicted[rows])
            numerator += numerators.sum()
            denominator += denominators.sum()
        return numerator, denominator

    def compute_score(self, truth: GroundTruth, predicted: np.ndarray) -> float:
        numerator, denominator = self.sum_terms(truth, predicted)
        if denominator == 0:
            return float("nan")
        return float(self.offset + self.factor * (numerator / denominator) ** self.power)

    def compute_influence(self, truth: GroundTruth, predicted: np.ndarray) -> np.ndarray:
        numerator, denominator = self.sum_terms(truth, predicted)
        ratio = numerator / denominator
        slope = self.factor * self.power * (ratio or 1.0) ** (self.power - 1) / denominator
        influence = np.empty(len(truth.observed))
        for rows, chunk in truth.iterate_chunks():
            numerators, denominators = self.terms(chunk, predicted[rows])
            influence[rows] = sum_by_row(slope * (numerators - ratio * denominators))
        return influence

    def validate_targets(self, truth: GroundTruth) -> None:
        super().validate_targets(truth)
        denominators = (self.terms(chunk, chunk.observed)[1] for _, chunk in truth.iterate_chunks())
        if self.undefined and not any(values.any() for values in denominators):
            raise UserError(f"metric={self.name} is not defined for {self.undefined}. Choose another, such as mae.")


@dataclass(frozen=True, kw_only=True)
class MacroMetric(Metric):
    """An unweighted mean over classes or labels."""

    measure: Callable[[GroundTruth, np.ndarray], tuple[float, np.ndarray]]  # the score and the influence

    def compute_score(self, truth: GroundTruth, predicted: np.ndarray) -> float:
        return self.measure(truth, predicted)[0]

    def compute_influence(self, truth: GroundTruth, predicted: np.ndarray) -> np.ndarray:
        return sum_by_row(self.measure(truth, predicted)[1])

    def validate_targets(self, truth: GroundTruth) -> None:
        super().validate_targets(truth)
        if self.name == "auroc" and not np.any(np.nanmax(truth.observed, 0) > np.nanmin(truth.observed, 0)):
            raise UserError("metric=auroc is not defined for a split with only one class. Enlarge the split.")


@dataclass(frozen=True, kw_only=True)
class FunctionMetric(Metric):
    """A custom `function(observed, predicted, **keywords)` of NumPy arrays, with bootstrap confidence intervals."""

    function: Callable[..., Any]
    target: str = ""  # the dotted name of `function`
    keywords: Mapping[str, Any] = field(default_factory=dict, hash=False)
    predicted_classes: bool = False  # pass predicted classes instead of probabilities
    kind: ClassVar[str] = "function"

    def compute_score(self, truth: GroundTruth, predicted: np.ndarray) -> float:
        keywords = dict(self.keywords)
        if truth.weight is not None:
            keywords["sample_weight"] = truth.weight
        if truth.quantiles and self.has_parameter("quantiles"):
            keywords["quantiles"] = truth.quantiles
            predicted = broadcast_to_quantiles(truth, predicted)
        elif truth.task in REGRESSION_TASKS:
            predicted = truth.get_point_predictions(predicted)
        elif self.predicted_classes:
            predicted = predicted.argmax(1) if truth.task == "classification" else (predicted > 0.5).astype(int)
        value = self.function(truth.observed, predicted, **keywords)
        try:
            return float(value)
        except (TypeError, ValueError):
            raise UserError(f"The metric {self.target} must return one number, not {type(value).__name__}.") from None

    def validate_targets(self, truth: GroundTruth) -> None:
        if truth.weight is not None and not self.has_parameter("sample_weight"):
            raise UserError(f"The targets have sample weights. Add a sample_weight argument to {self.target}.")
        if self.predicted_classes and truth.task in REGRESSION_TASKS:
            raise UserError(f"metric.predicted_classes=true does not suit task={truth.task}. Remove it.")

    def has_parameter(self, name: str) -> bool:
        """Return whether `function` has a parameter called `name`."""
        return name in inspect.signature(self.function).parameters

    def get_definition(self) -> dict[str, Any]:
        return super().get_definition() | {"target": self.target, "keywords": dict(self.keywords)}


@dataclass(frozen=True, kw_only=True)
class Logged(Metric):
    """The value that a LightningModule logs under `key`. It cannot be computed from predictions."""

    key: str
    kind: ClassVar[str] = "logged"

    def get_definition(self) -> dict[str, Any]:
        return super().get_definition() | {"key": self.key}


HIGHER, LOWER = True, False
RegressionMetric = partial(RatioMetric, tasks=REGRESSION_TASKS)
BUILT_IN_METRICS: dict[str, Metric] = {
    metric.name: metric
    for metric in (
        RatioMetric("accuracy", HIGHER, CLASSIFICATION_TASKS, terms=F.compute_accuracy_terms),
        MacroMetric("balanced_accuracy", HIGHER, CLASSIFICATION_TASKS, measure=F.compute_balanced_accuracy),
        MacroMetric("macro_f1", HIGHER, CLASSIFICATION_TASKS, measure=F.compute_macro_f1),
        MacroMetric("auroc", HIGHER, CLASSIFICATION_TASKS, measure=F.compute_auroc),
        RatioMetric("log_loss", LOWER, CLASSIFICATION_TASKS, terms=F.compute_log_loss_terms),
        RegressionMetric("rmse", LOWER, terms=F.compute_mse_terms, power=0.5),
        RegressionMetric("mse", LOWER, terms=F.compute_mse_terms),
        RegressionMetric("mae", LOWER, terms=F.compute_mae_terms),
        RegressionMetric("r2", HIGHER, terms=F.compute_r2_terms, offset=1, factor=-1, undefined="a constant target"),
        RegressionMetric("mase", LOWER, terms=F.compute_mase_terms, undefined="data without a varying time series"),
        RegressionMetric("smape", LOWER, terms=F.compute_smape_terms, factor=100),
        RegressionMetric("wape", LOWER, terms=F.compute_wape_terms, undefined="a target that is always zero"),
        RatioMetric("pinball", LOWER, ("quantile",), terms=F.compute_pinball_terms),
    )
}


def by_name(name: str) -> Metric:
    """Return the built-in metric `name`. This is the `_target_` of the files in conf/metric."""
    if name not in BUILT_IN_METRICS:
        raise UserError(
            f"Unknown metric {name}. Choose one of {', '.join(BUILT_IN_METRICS)}, or add a file to conf/metric."
        )
    return BUILT_IN_METRICS[name]


def compute_scores(names: Iterable[str], truth: GroundTruth, predicted: np.ndarray) -> dict[str, float]:
    """Return the scores of `predicted` for those built-in metrics in `names` that are defined for `truth`."""
    scores = {}
    for metric in map(by_name, names):
        with suppress(UserError):
            metric.validate_targets(truth)
            scores[metric.name] = metric.compute_score(truth, predicted)
    return scores


def instantiate_metric(node: Mapping[str, Any]) -> Metric:
    """Return the metric that `node`, the content of a file in conf/metric, describes."""
    from hydra.utils import get_object  # imported here, since reports use metrics without Hydra
    from omegaconf import OmegaConf

    arguments: Any = OmegaConf.to_container(OmegaConf.create(dict(node)), resolve=True)
    target = arguments.pop("_target_")
    try:
        function = get_object(target)
    except ImportError as error:
        raise UserError(f"metric._target_={target} cannot be imported ({error.__cause__}). Check its name.") from error
    if function is by_name:
        name = arguments.pop("name", None)
        if arguments:
            raise UserError(f"metric={name} has no key {', '.join(arguments)}. Remove it.")
        return by_name(name)

    higher_is_better = arguments.pop("higher_is_better", None)
    if not isinstance(higher_is_better, bool):
        raise UserError(f"Invalid value metric.higher_is_better={higher_is_better}: expected true or false.")
    if function is Logged:
        key = arguments.pop("key", None)
        if arguments or not isinstance(key, str):
            raise UserError("metric=logged takes only higher_is_better and a logged key, as in metric.key=val/acc.")
        return Logged(re.sub(r"^val(id|idation)?[/_]", "", key), higher_is_better, key=key)

    name = str(arguments.pop("name", None) or target.rpartition(".")[2])
    predicted_classes = bool(arguments.pop("predicted_classes", False))
    arguments.pop("_partial_", None)  # a metric function is never called at instantiation
    try:
        inspect.signature(function).bind_partial("observed", "predicted", **arguments)
    except TypeError as error:
        raise UserError(f"The metric {target} must take (observed, predicted) and its config keys: {error}.") from error
    return FunctionMetric(
        name,
        higher_is_better,
        function=function,
        target=target,
        keywords=arguments,
        predicted_classes=predicted_classes,
    )
