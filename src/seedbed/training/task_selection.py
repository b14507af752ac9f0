"""Selection of a job's task: the one that `task=` names, or else the one that its targets imply."""

import numpy as np

from seedbed.data.base import DataSpec
from seedbed.data.inspection import infer_task_from_dtype
from seedbed.errors import UserError
from seedbed.metrics import Metric
from seedbed.tasks.base import Task
from seedbed.training.instantiate import import_target, is_subclass, resolve_target, translate_config_errors

TASK_TARGETS = {
    "classification": "seedbed.tasks.classification.Classification",
    "multilabel": "seedbed.tasks.multilabel.Multilabel",
    "regression": "seedbed.tasks.regression.Regression",
}


def get_task_config(config: dict, default_task: str) -> dict:
    """Return the task's node of `config`. Under task=auto it is that of `default_task`, a name or a `_target_`."""
    if config["task"]["_target_"]:
        return config["task"]
    return {"_target_": TASK_TARGETS.get(default_task, default_task)}


def get_configured_target_kind(config: dict) -> str | None:
    """Return the `target_kind` of the task in `config`, or None under task=auto."""
    target = config["task"]["_target_"]
    if not target:
        return None
    task_class = import_target(target)
    if not is_subclass(task_class, Task):
        raise UserError(
            f"task._target_={target} must be a subclass of a task in seedbed.tasks. Pass a LightningModule as model."
        )
    return task_class.target_kind


def infer_task_from_outputs(observed: np.ndarray, predicted: np.ndarray, metric: Metric | None) -> str:
    """Return the task name that the `observed` and `predicted` arrays of an external module and `metric` imply."""
    if predicted.ndim == 2 and predicted.size > observed.size == len(observed):
        return "classification"
    if metric and "classification" not in metric.tasks:
        return "regression"
    if np.isin(observed, (0, 1)).all():
        return infer_task_from_dtype(observed.astype(int))
    return "regression" if predicted.dtype.kind == "f" else infer_task_from_dtype(observed)


def build_scoring_task(config: dict, default_task: str, spec: DataSpec) -> Task:
    """Build the task of `config` without a network, to score an external module on data described by `spec`."""
    task_class, arguments = resolve_target("task", get_task_config(config, default_task))
    with translate_config_errors("task"):
        return task_class(spec, **arguments)
