"""The baselines that are reported beside one run."""

from dataclasses import dataclass, field

import numpy as np
import torch

from seedbed.baselines.cached import FittedBaselines, fit_baselines
from seedbed.data.base import get_network_keys
from seedbed.metrics import Logged, Metric, by_name
from seedbed.results.source_hash import compute_source_hash
from seedbed.training.builders import RunComponents
from seedbed.training.datamodules import compute_content_hash, resolve_data_config
from seedbed.training.evaluator import Evaluation
from seedbed.training.metric_selection import get_default_metric
from seedbed.training.scoring import Prediction
from seedbed.utils.hashing import compute_hash
from seedbed.utils.inference_device import use_inference_device


@dataclass
class Baselines:
    """The `predictions` by baseline name and split, and the `fitted` models, if they can be stored."""

    predictions: dict[str, dict[str, Prediction]] = field(default_factory=dict)
    fitted: FittedBaselines | None = None


def has_baselines(components: RunComponents) -> bool:
    """Return whether the run of `components` reports baselines."""
    return components.job.config["baselines"] and components.job.config["test"] and components.task is not None


def get_tuning_metric(components: RunComponents) -> Metric:
    """Return the metric by which the baselines of `components` select their hyperparameters."""
    task, metric = components.task, components.metric
    assert task is not None
    if task.name == "quantile":  # baselines predict points
        return by_name("mae")
    if task.name == "multilabel" != components.data.default_task:  # baselines treat these labels as numbers
        return by_name("rmse")
    return get_default_metric(task) if metric is None or isinstance(metric, Logged) else metric


def get_fitted_baselines(components: RunComponents) -> FittedBaselines:
    """Fit the baselines on the data of `components`, or load them from the cache."""
    job, data, metric = components.job, components.data, get_tuning_metric(components)
    node = resolve_data_config(job.config)
    data_config = {key: value for key, value in node.items() if key not in get_network_keys(type(data))}
    metric_targets = [metric.target] if hasattr(metric, "target") else []
    source_hash = compute_source_hash(node["_target_"], "seedbed.baselines.cached.fit_baselines", *metric_targets)
    cache_key = compute_hash(data_config, compute_content_hash(data), source_hash)
    with use_inference_device(job.config["trainer"], job.devices):
        return fit_baselines(data, metric, job.config["refit"], cache_key, torch.get_num_threads())


def predict_baselines(components: RunComponents, evaluations: dict[str, Evaluation]) -> Baselines:
    """Return the predictions of the baselines of `components` for the examples of `evaluations`."""
    task, data = components.task, components.data
    predictions = {split: evaluation.prediction for split, evaluation in evaluations.items() if evaluation.prediction}
    if task is None or not has_baselines(components) or "test" not in predictions:
        return Baselines()

    fitted = get_fitted_baselines(components) if components.data_adapter.can_fit_baselines else None
    if fitted:
        values_by_name = {name: task.from_baseline(data, by_split) for name, by_split in fitted.predictions.items()}
    elif task.name == "quantile":
        values_by_name = {}
    else:  # only the mean training target is known, so the one baseline is a constant
        constant = {split: np.tile(data.train_mean, (len(item.examples), 1)) for split, item in predictions.items()}
        values_by_name = {"majority" if data.labels else "mean": constant}

    baselines = Baselines(fitted=fitted)
    for name, values in values_by_name.items():
        if values:
            baselines.predictions[name] = {  # trainer.limit_test_batches may have truncated the split
                split: prediction.replace_values(values[split][: len(prediction.examples)])
                for split, prediction in predictions.items()
            }
    return baselines
