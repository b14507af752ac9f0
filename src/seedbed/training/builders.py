"""Builders from a job's config to its DataModule, task, network, loss and optimizer."""

import inspect
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from lightning import LightningDataModule, LightningModule, seed_everything

from seedbed.data.base import Data, DataSpec
from seedbed.errors import UserError
from seedbed.metrics import Metric
from seedbed.models.capabilities import get_capabilities
from seedbed.models.network import Network
from seedbed.models.spec import Spec
from seedbed.tasks.base import Task
from seedbed.tasks.optimization import AsTheDataSuggests, Optimization, create_cosine_scheduler, infer_interval
from seedbed.training.data_adapters import BuiltinDataAdapter, DataAdapter, adapt_data
from seedbed.training.datamodules import is_lightning_model, load_data
from seedbed.training.instantiate import import_target, instantiate_with_hydra, resolve_target, translate_config_errors
from seedbed.training.job import Job
from seedbed.training.metric_selection import build_metric
from seedbed.training.module_adapters import ModuleAdapter, TaskAdapter, adapt_module
from seedbed.training.task_selection import build_scoring_task, get_task_config


@dataclass
class RunComponents:
    """The objects of one fit of `job`."""

    job: Job
    data: Any  # a Data, or the ExternalData that describes an external DataModule; shared between jobs
    datamodule: Any
    module: LightningModule  # the task with its network, or an external LightningModule
    task: Task | None  # scores the predictions; None if both the data and the module are external
    metric: Metric | None  # None if an external module has no configured metric
    train_splits: tuple[str, ...] = ("train",)
    data_adapter: DataAdapter = field(init=False)
    module_adapter: ModuleAdapter = field(init=False)

    def __post_init__(self) -> None:
        self.data_adapter = adapt_data(self.data)
        self.module_adapter = adapt_module(self.module, self.task)

    @property
    def is_builtin(self) -> bool:
        """Whether a seedbed task trains on seedbed's data, so that every batch and every step is known."""
        return isinstance(self.data_adapter, BuiltinDataAdapter) and isinstance(self.module_adapter, TaskAdapter)


class IncompatibleModelError(UserError):
    """The model rejects the data or one of its own arguments."""


def build_components(job: Job, train_splits: tuple[str, ...] = ("train",)) -> RunComponents:
    """Build the components for a fit of `job` on `train_splits` as `seedbed.run.train_model` does, without training."""
    data = load_data(job, train_splits)
    seed_everything(job.config["seed"], workers=True, verbose=False)
    datamodule = build_datamodule(job, data, train_splits)
    module, task = build_module(job.config, data)
    return RunComponents(job, data, datamodule, module, task, build_metric(job, data, module, task), train_splits)


def build_datamodule(job: Job, data: Any, train_splits: tuple[str, ...]) -> LightningDataModule | None:
    """Build the DataModule that serves `data` to one fit of `job` on `train_splits`."""
    return adapt_data(data).build_datamodule(job, train_splits)


def build_module(config: dict, data: Any) -> tuple[LightningModule, Task | None]:
    """Build the LightningModule of `config` and the task that scores it on `data`. A task is its own module."""
    if not is_lightning_model(config):
        module = build_task(config, data)
        return module, module

    node, extra_arguments = config["model"], {}
    task = build_scoring_task(config, data.default_task, data.spec) if isinstance(data, Data) else None
    if "spec" in inspect.signature(import_target(node["_target_"])).parameters and "spec" not in node:
        if task is None:
            raise UserError(
                f"model._target_={node['_target_']} takes `spec`, which requires seedbed's data. "
                "Pass its sizes as config keys."
            )
        output_count = len(data.labels) if task.target_kind == "classification" else task.output_size()
        extra_arguments["spec"] = Spec(tuple(data.spec.shape), output_count, tuple(data.spec.target_shape))
    return instantiate_with_hydra("model", node, **extra_arguments), task


def build_task(config: dict, data: Any) -> Task:
    """Build the task of `config` for `data`, with its network, loss and optimization."""
    task_class, arguments = resolve_target("task", get_task_config(config, data.default_task))
    if (task_class.target_kind == "classification") != (data.default_task == "classification"):
        raise UserError(f"task={task_class.name} does not suit this data, whose targets are for {data.default_task}.")
    criterion = build_loss(config, task_class, data) if config.get("loss") else None
    optimization = build_optimization(config, data) if config.get("optimizer") else None
    create_network = partial(build_network, config["model"], data.spec)
    with translate_config_errors("task"):
        return task_class(data.spec, create_network, criterion, optimization, **arguments)


def build_network(node: dict, spec: DataSpec, output_count: int) -> Network:
    """Build the model that `node` names, wrapped for batches of `spec`, with `output_count` outputs."""
    target, arguments = resolve_target("model", node)

    def create_model(model_spec: Spec) -> Any:
        return target(model_spec, **arguments) if has_spec_parameter(target, arguments) else target(**arguments)

    try:
        return Network(create_model, spec, output_count, affine=get_capabilities(target).is_affine)
    except (ValueError, TypeError, AssertionError, IndexError) as error:
        raise IncompatibleModelError(str(error)) from error


def has_spec_parameter(target: Callable, arguments: dict) -> bool:
    """Return whether the first parameter of `target` takes the spec, which `arguments` then does not fill."""
    first = next(iter(inspect.signature(target).parameters.values()), None)
    if first is None or first.name in arguments:
        return False
    return first.name == "spec" or (first.default is first.empty and first.kind != first.VAR_KEYWORD)


def build_loss(config: dict, task_class: type[Task], data: Any) -> Callable:
    """Build the loss of `config`. Under loss=auto it is the default of `data` or of `task_class`."""
    node = {key: value for key, value in config["loss"].items() if value is not None}
    if task_class.name == "regression" and getattr(data, "default_loss", None):
        node.setdefault("_target_", f"seedbed.tasks.losses.{data.default_loss.upper()}")
    node.setdefault("_target_", task_class.default_loss)
    if node.get("class_weights") is not None and data.labels:
        node["class_weights"] = compute_class_weights(node["class_weights"], data)
    target, arguments = resolve_target("loss", node)

    declared_task = getattr(target, "__dict__", {}).get("task")
    if isinstance(declared_task, str) and declared_task != task_class.name:
        raise UserError(f"The loss {target.__name__} is for {declared_task}, not {task_class.name}. Use loss=auto.")
    reduction = inspect.signature(target).parameters.get("reduction")
    if task_class.target_kind == "regression" and reduction and reduction.default == "mean":
        arguments.setdefault("reduction", "none")  # the task applies the example weights before the mean
    with translate_config_errors(f"The loss {target.__name__}"):
        if isinstance(target, type) or not is_loss_function(target, arguments):
            return target(**arguments)
        inspect.signature(target).bind_partial(**arguments)
        return partial(target, **arguments)


def is_loss_function(function: Callable, arguments: dict) -> bool:
    """Return whether `function` takes an output and a target beside `arguments`. Otherwise it is a factory."""
    return len(inspect.signature(function).parameters.keys() - arguments.keys()) >= 2


def compute_class_weights(requested: Any, data: Any) -> list[float]:
    """Return one weight per class of `data`. `requested` is "balanced" or the list itself."""
    if requested == "balanced":
        counts = adapt_data(data).count_classes()
        return (counts.mean() / counts.clip(1)).tolist()
    if not isinstance(requested, list) or len(requested) != len(data.labels):
        raise UserError(
            f"Invalid value loss.class_weights={requested}: expected balanced, or a list of {len(data.labels)} numbers."
        )
    return requested


def build_optimization(config: dict, data: Any) -> Optimization:
    """Resolve the optimizer and scheduler of `config`. Under scheduler=auto, `data` chooses the scheduler."""
    optimization = Optimization(*resolve_target("optimizer", config["optimizer"]))
    if config["scheduler"].get("_target_"):
        scheduler_class, arguments = resolve_target("scheduler", config["scheduler"])
        if arguments.get("interval") is None:
            arguments.pop("interval", None)
        epochs = config["trainer"].get("max_epochs") or 0
        if scheduler_class is not AsTheDataSuggests:
            optimization.scheduler_interval = arguments.pop("interval", None) or infer_interval(scheduler_class)
            optimization.scheduler_class, optimization.scheduler_arguments = scheduler_class, arguments
        elif arguments:
            raise UserError(
                f"scheduler.{next(iter(arguments))} is unused under scheduler=auto. Choose another scheduler."
            )
        elif getattr(data, "default_scheduler", None) == "cosine" and epochs > 0:
            optimization.scheduler_class, optimization.scheduler_arguments = create_cosine_scheduler, {"epochs": epochs}
    # Under mixed precision, Lightning can neither unscale nor clip the gradients of a fused optimizer.
    optimization.can_fuse = "16" not in str(config["trainer"].get("precision"))
    return optimization
