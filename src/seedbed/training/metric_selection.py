"""Selection of a job's primary metric."""

from typing import Any

from lightning import LightningModule

from seedbed.errors import UserError
from seedbed.metrics import Metric, by_name, instantiate_metric
from seedbed.tasks.base import Task
from seedbed.training.job import Job


def build_metric(job: Job, data: Any, module: LightningModule, task: Task | None) -> Metric | None:
    """Return the primary metric of `job`: `metric=`, else `data.metric`, else the default of `task`.

    An external `module` has no default. Its metric is the value that one of its callbacks monitors, if any.
    """
    has_data_metric_override = bool(job.get_overrides("data.metric"))
    if job.config["metric"]["_target_"]:
        metric = instantiate_metric(job.config["metric"])
        if has_data_metric_override and data.metric not in (None, metric.name):
            raise UserError(f"metric={metric.name} and data.metric={data.metric} disagree. Keep one of them.")
        return metric
    # A preset's data.metric scores point predictions.
    if data.metric and (has_data_metric_override or not (task and task.name == "quantile")):
        return by_name(data.metric)
    return get_default_metric(task) if module is task else find_monitored_metric(job.config)


def get_default_metric(task: Task) -> Metric:
    """Return the metric of `task` that applies where the config names none."""
    return by_name(task.metric_names[0])


def find_monitored_metric(config: dict) -> Metric | None:
    """Return the validation value that a callback of `config` monitors with an explicit `mode`."""
    for node in (config["callbacks"] or {}).values():
        if isinstance(node, dict) and str(node.get("monitor")).startswith("val") and node.get("mode"):
            return build_logged_metric(node["monitor"], node["mode"] == "max")
    return None


def build_logged_metric(key: str, higher_is_better: bool) -> Metric:
    """Build the metric whose value a module logs under `key`."""
    return instantiate_metric({"_target_": "seedbed.metrics.Logged", "key": key, "higher_is_better": higher_is_better})
