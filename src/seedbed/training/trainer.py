"""Builders from a job's config to its callbacks and its Trainer."""

from collections.abc import Callable, Sequence
from typing import Any

from lightning import Callback, Trainer
from lightning.pytorch.callbacks import EarlyStopping, ModelCheckpoint, ModelSummary, ProgressBar
from lightning.pytorch.utilities.model_helpers import is_overridden

from seedbed.errors import UserError
from seedbed.metrics import BUILT_IN_METRICS, Logged, Metric
from seedbed.training.builders import RunComponents
from seedbed.training.instantiate import (
    build_object,
    import_target,
    is_subclass,
    resolve_target,
    translate_config_errors,
)
from seedbed.training.job import Job
from seedbed.utils.console import print_once
from seedbed.utils.devices import resolve_device_arguments


def get_monitor_key(metric: Metric) -> str:
    """Return the name under which callbacks find the validation value of `metric`."""
    return metric.key if isinstance(metric, Logged) else f"val/{metric.name}"


def has_validation(components: RunComponents) -> bool:
    """Return whether `components` have both a validation split and a validation_step."""
    has_split = components.data_adapter.can_evaluate("val", components.datamodule, components.module)
    return has_split and is_overridden("validation_step", components.module)


def is_validation_enabled(components: RunComponents) -> bool:
    """Return whether the fit of `components` validates. A refit does not."""
    is_disabled = components.job.config["trainer"].get("limit_val_batches") == 0
    return has_validation(components) and "val" not in components.train_splits and not is_disabled


def build_callbacks(components: RunComponents, is_validating: bool) -> list[Callback]:
    """Build the configured callbacks of `components`. A `monitor` or `mode` of null follows the primary metric.

    Unless `is_validating`, the callbacks that monitor a validation value are omitted.
    """
    callbacks, metric = [], components.metric
    for name, node in (components.job.config["callbacks"] or {}).items():
        if not node:
            continue
        if not isinstance(node, dict) or not node.get("_target_"):
            raise UserError(f"callbacks.{name} needs a _target_ that names its class.")
        node, callback_class = dict(node), import_target(node["_target_"])
        if is_subclass(callback_class, (EarlyStopping, ModelCheckpoint)):
            if node.get("monitor", "") is None and node.get("mode") is None:
                if metric is None or not is_validating:
                    continue
                node["monitor"] = get_monitor_key(metric)
            if str(node.get("monitor")).startswith("val") and not is_validating:
                continue
            if node.get("mode", "") is None:
                node["mode"] = "max" if is_higher_better(node["monitor"], metric, name) else "min"
        if is_subclass(callback_class, ModelCheckpoint) and not node.get("dirpath"):
            node["dirpath"] = str(components.job.run_directory / "checkpoints")
        callbacks.append(build_object(f"callbacks.{name}", node))
    return callbacks


def is_higher_better(monitor: str, metric: Metric | None, callback_name: str) -> bool:
    """Return the direction of `monitor`, the key of the callback `callback_name`, given the primary `metric`."""
    if metric and monitor == get_monitor_key(metric):
        return metric.higher_is_better
    name = monitor.replace("_loss", "/loss").rpartition("/")[2]
    if name in BUILT_IN_METRICS:
        return BUILT_IN_METRICS[name].higher_is_better
    if name == "loss":
        return False
    raise UserError(f"The direction of monitor={monitor} is unknown: set callbacks.{callback_name}.mode to min or max.")


def get_trainer_config(job: Job) -> dict[str, Any]:
    """Return the trainer node of `job`, with its default `_target_`."""
    for key in job.config["trainer"].keys() & {"callbacks", "logger"}:
        raise UserError(f"trainer.{key} would replace the config group of that name. Use {key}=... instead.")
    return {"_target_": "lightning.Trainer"} | job.config["trainer"]


def get_trainer_class(job: Job) -> Callable[..., Trainer]:
    """Return the Trainer class of `job`, wrapped so that an invalid argument raises a UserError."""
    return translate_config_errors("trainer")(import_target(get_trainer_config(job)["_target_"]))


def get_trainer_arguments(job: Job, callbacks: Sequence[Callback] = (), plugins: Sequence[Any] = ()) -> dict[str, Any]:
    """Return the configured Trainer arguments of `job`, for a Trainer with `callbacks` and additional `plugins`."""
    _, configured = resolve_target("trainer", get_trainer_config(job))
    if job.devices:
        configured["devices"] = job.devices
    defaults = {"enable_progress_bar": False, "enable_model_summary": False, "default_root_dir": job.run_directory}
    arguments = resolve_device_arguments(defaults | configured, print_once)
    for callback in callbacks:
        arguments["enable_progress_bar"] |= isinstance(callback, ProgressBar)
        arguments["enable_model_summary"] |= isinstance(callback, ModelSummary)
    configured_plugins = arguments.get("plugins") or []
    if not isinstance(configured_plugins, list):
        configured_plugins = [configured_plugins]
    return arguments | {"plugins": [*configured_plugins, *plugins]}


def build_trainer(job: Job, **overrides: Any) -> Trainer:
    """Build the Trainer of `job`, with `overrides` in place of its configured arguments."""
    arguments = get_trainer_arguments(job, overrides.get("callbacks", ()), overrides.pop("plugins", ()))
    return get_trainer_class(job)(**arguments | overrides)
