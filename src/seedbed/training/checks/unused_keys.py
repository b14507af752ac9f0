"""Errors for the config keys that a job's module or data would otherwise ignore."""

from importlib.resources import files

from lightning.pytorch.utilities.model_helpers import is_overridden
from omegaconf import OmegaConf

from seedbed.data.base import Data
from seedbed.errors import UserError
from seedbed.metrics import Logged
from seedbed.training.builders import RunComponents
from seedbed.training.instantiate import import_target
from seedbed.training.job import Job
from seedbed.training.trainer import has_validation
from seedbed.utils.capabilities import is_declared
from seedbed.utils.console import print_once

DEFAULT_CHOICES = {"optimizer": "adam", "scheduler": "auto", "loss": "auto"}


def is_set_by_user(job: Job, group: str, default: str) -> bool:
    """Return whether the command line or an experiment of `job` changes the config `group` from its `default` file."""
    if not job.config.get(group):
        return False
    default_path = files("seedbed.conf") / group / f"{default}.yaml"
    node = {key: value for key, value in job.config[group].items() if (key, value) != ("interval", None)}
    is_changed = node != OmegaConf.to_container(OmegaConf.create(default_path.read_text()))
    return bool(job.get_overrides(group)) or (is_changed and "experiment" in job.choices)


def check_external_module(components: RunComponents) -> None:
    """Check that the external module of `components` has the required steps, and that no key is meant for a task."""
    job, module, name = components.job, components.module, type(components.module).__name__
    for group, default in DEFAULT_CHOICES.items():
        if is_set_by_user(job, group, default) and not job.has_reference_to(group):
            override = (job.get_overrides(group) or [group])[0]
            raise UserError(
                f"{name} has its own loss and optimizers, so {override} would be ignored. Set the model's keys instead."
            )
    task_target = job.config["task"]["_target_"]
    if task_target and not is_declared(import_target(task_target), "stackable"):  # it may have custom steps
        raise UserError(
            f"{name} has its own steps, so those of task._target_={task_target} would be ignored. Remove one of them."
        )
    if not is_overridden("training_step", module):
        raise UserError(f"{name} is a LightningModule without a training_step. Add one, or make it an nn.Module.")
    if job.config["test"] and not is_overridden("test_step", module):
        raise UserError(f"{name} has no test_step. Add one, or set test=false.")
    if components.task is not None:  # the data is seedbed's
        check_xy_batches(components, name)
    callbacks = (job.config["callbacks"] or {}).values()
    if components.metric is None and any(node and node.get("monitor", "") is None for node in callbacks):
        print_once(
            "No metric is set, so the last epoch is evaluated. To evaluate the best, add for example: "
            "metric=logged metric.key=val/acc metric.higher_is_better=true"
        )


def check_xy_batches(components: RunComponents, module_name: str) -> None:
    """Check what the data of `components` loses when `module_name` receives its batches as (x, y) pairs."""
    spec = components.data.spec
    if spec.bag or spec.flip or spec.shift or spec.erase:
        raise UserError(f"Bags of words and augmentation require a seedbed task, and {module_name} gets (x, y) pairs.")
    batch = components.data_adapter.get_sample_batches()["train"]
    if unused := [key for key in batch if key not in ("x", "y", "observed", "example")]:
        print_once(f"{module_name} gets (x, y) pairs, without the data's {', '.join(unused)}.")


def check_external_data(components: RunComponents) -> None:
    """Check that the external data of `components` has the required loaders, and that no key needs its splits."""
    config, loader_owner = components.job.config, components.datamodule or components.module
    requested = {"refit": config["refit"]} | {f"probes.{key}": config["probes"][key] for key in ("order", "importance")}
    for key, value in requested.items():
        if value:
            raise UserError(f"{key}={value} requires one of seedbed's DataModules, whose splits are known.")
    if not is_overridden("train_dataloader", loader_owner):
        raise UserError("The data has no train_dataloader. Choose another data=..., or add that method.")
    if config["test"] and not is_overridden("test_dataloader", loader_owner):
        raise UserError("The data has no test_dataloader. Add one, or set test=false.")


def check_builtin_data(components: RunComponents) -> None:
    """Check that the splits of seedbed's data in `components` support the refit, metric and probes of the job."""
    if components.job.config["baselines"] and type(components.data).baselines is Data.baselines:
        print_once(f"There are no baselines: {type(components.data).__name__} does not override Data.baselines.")
    config, data, task, metric = components.job.config, components.data, components.task, components.metric
    if config["refit"] and "val" not in data.splits:
        raise UserError("refit needs a validation split to choose the number of epochs. Set data.val_size.")
    is_scored = metric is not None and not isinstance(metric, Logged)
    if metric and is_scored and task:
        for split in data.splits.keys() - {"train"}:
            metric.validate_targets(task.ground_truth(data, data.splits[split]))
    has_sequences = len(data.spec.shape) == 2 or (data.spec.embedding and not data.spec.bag)
    if config["probes"]["order"] and not (is_scored and has_sequences):
        raise UserError("probes.order needs sequences, and a metric that is computed from predictions.")
    if config["probes"]["importance"] and not (is_scored and has_validation(components) and data.get_input_columns()):
        raise UserError(
            "probes.importance needs a validation split, data with columns, and a metric computed from predictions."
        )
