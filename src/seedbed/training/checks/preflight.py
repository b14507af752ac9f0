"""Validation of a job's config, model and data before any training starts."""

from collections.abc import Callable
from contextlib import suppress
from importlib.resources import files
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import numpy as np
import torch
from hydra.utils import to_absolute_path
from lightning.pytorch.utilities.model_helpers import is_overridden
from omegaconf import OmegaConf
from torch.nn.parameter import is_lazy

from seedbed.data.batches import Batch, to_batch
from seedbed.errors import UserError
from seedbed.models.capabilities import get_capabilities
from seedbed.tasks.base import Task
from seedbed.training.builders import (
    IncompatibleModelError,
    RunComponents,
    build_components,
    build_datamodule,
    build_network,
    build_task,
)
from seedbed.training.checks.unused_keys import check_builtin_data, check_external_data, check_external_module
from seedbed.training.data_adapters import BuiltinDataAdapter, ExternalDataAdapter
from seedbed.training.datamodules import load_data
from seedbed.training.instantiate import import_target, translate_config_errors
from seedbed.training.job import Job
from seedbed.training.module_adapters import ExternalModuleAdapter, TaskAdapter
from seedbed.training.resume import load_resume_checkpoint
from seedbed.training.trainer import build_callbacks, build_trainer, is_validation_enabled
from seedbed.utils.capabilities import is_declared
from seedbed.utils.console import print_once
from seedbed.utils.devices import hide_gpus
from seedbed.utils.limits import require_memory

BATCH_HOOKS = ("on_before_batch_transfer", "transfer_batch_to_device", "on_after_batch_transfer")
MIN_BYTES_PER_PARAMETER = 20  # float32 weights, gradients, two optimizer moments and the best weights


def check_job(job: Job) -> RunComponents:
    """Raise a UserError if `job` cannot run. Return its components, for planning only: they must not be trained."""
    if not (job.config.get("model") or {}).get("_target_"):
        raise UserError("model needs a _target_ that names its class.")
    try:
        check_model_size(job.config["model"], load_data(job))
        components = build_components(job)
        for adapter in (components.module_adapter, components.data_adapter):
            CHECKS_BY_ADAPTER[type(adapter)](components)
    except IncompatibleModelError as error:
        message = f"model={job.choices.get('model')} cannot run on data={job.choices.get('data')}: {error}."
        if compatible := list_compatible_models(job):
            message += f" Compatible models, with their default hyperparameters: {', '.join(compatible)}."
        raise UserError(message) from error

    if job.config["ckpt_path"]:
        load_resume_checkpoint(Path(to_absolute_path(job.config["ckpt_path"])), components)
    callbacks = build_callbacks(components, is_validation_enabled(components))
    with hide_gpus():  # the configured devices may be those of another machine
        build_trainer(
            job, logger=False, callbacks=callbacks, accelerator="cpu", devices=1, strategy="auto", num_nodes=1
        )
    return components


def check_model_size(node: dict, data: Any) -> None:
    """Check that the model `node` fits in memory on `data`, if it can be built without allocating its weights."""
    if data.spec is None or not is_declared(import_target(node["_target_"]), "supports_meta_device"):
        return
    with torch.device("meta"):
        network = build_network(node, data.spec, data.spec.outputs)
    count = sum(parameter.numel() for parameter in network.parameters())
    require_memory(MIN_BYTES_PER_PARAMETER * count, f"A model of {count:,} parameters", "Choose a smaller one.")


def get_sample_batches(components: RunComponents) -> dict[str, Any]:
    """Return a small batch by split for `components`, or none if a hook may modify batches before the model."""
    owners = (components.module, components.datamodule)
    if any(is_overridden(hook, owner) for hook in BATCH_HOOKS for owner in owners):
        return {}
    return components.data_adapter.get_sample_batches()


@torch.no_grad()
def check_forward_pass(components: RunComponents) -> None:
    """Raise IncompatibleModelError unless the task of `components` maps each sample batch to (batch, outputs)."""
    task = components.module
    assert isinstance(task, Task)
    if type(task).forward is not Task.forward:
        return
    for split, batch in get_sample_batches(components).items():
        batch = to_batch(batch)
        if batch["x"].dtype == torch.float64:
            raise UserError(f'{type(components.data).__name__}.gather returns "x" as float64. Convert it to float32.')
        try:
            output = task.eval()(batch)
        except (RuntimeError, IndexError, ValueError) as error:
            shape, cause = tuple(batch["x"].shape[1:]), str(error).splitlines()[0]
            raise IncompatibleModelError(f"it fails on {split} examples of shape {shape}: {cause}") from error
        if output.shape != (len(batch["x"]), task.output_size()):
            raise IncompatibleModelError(
                f"its forward must return shape (batch, spec.outputs) = (batch, {task.network.spec.outputs}), "
                f"and returned {tuple(output.shape)}"
            )
        if split == "train":
            check_loss(task, output, batch)
    task.train()


def check_loss(task: Task, output: torch.Tensor, batch: Batch) -> None:
    """Check that the loss of `task` accepts `output` (batch, outputs) for `batch`."""
    loss_owner = next(owner for owner in type(task).__mro__ if "loss" in vars(owner))
    if not is_declared(loss_owner, "stackable"):  # any other `loss` method may need a Trainer
        return
    if task.target_kind == "regression" and ("y" not in batch or batch["y"].dim() < 2):  # it would broadcast silently
        actual = f"shape {tuple(batch['y'].shape)}" if "y" in batch else "none"
        raise UserError(
            f'For task={task.name}, gather must return "y" with shape (batch, spec.outputs) = '
            f"({len(output)}, {task.spec.outputs}), and returned {actual}."
        )
    try:
        task.loss(output, batch)
    except (RuntimeError, TypeError, ValueError) as error:
        raise UserError(f"The loss does not suit task={task.name}: {str(error).splitlines()[0]}") from error
    if task.name == "regression" and "weight" in batch and task.criterion(output, batch["y"]).shape != output.shape:
        print_once("The loss returns one number, so examples are not weighted. To weight them, return one per target.")


def list_compatible_models(job: Job) -> list[str]:
    """Return the names in conf/model whose default config runs on the data of `job`."""
    names, data = [], load_data(job)
    for path in sorted((files("seedbed.conf") / "model").iterdir(), key=lambda path: path.name):
        node: Any = OmegaConf.to_container(OmegaConf.create(path.read_text())) if path.is_file() else {}
        with suppress(UserError):
            if node.get("_target_") and is_declared(import_target(node["_target_"]), "supports_meta_device"):
                check_model_size(node, data)
                task = build_task(job.config | {"model": node}, data)
                check_forward_pass(RunComponents(job, data, build_datamodule(job, data, ("train",)), task, task, None))
                names.append(path.name.removesuffix(".yaml"))
    return names


def check_task(components: RunComponents) -> None:
    """Check the forward pass, optimizer and scheduler of the task of `components`."""
    task = components.module
    assert isinstance(task, Task)
    check_forward_pass(components)
    with translate_config_errors("optimizer or scheduler"):
        optimizer = task.optimization.create_optimizer(task)
        if task.optimization.scheduler_class:
            trainer = SimpleNamespace(estimated_stepping_batches=100, max_epochs=100)
            task.optimization.create_scheduler_config(optimizer, trainer)
    period = components.job.unresolved.get("scheduler.T_max")
    if task.optimization.scheduler_interval == "step" and period == "${trainer.max_epochs}":
        raise UserError(
            f"Under scheduler.interval=step, scheduler.T_max counts steps, and it is {period}. Set scheduler.T_max."
        )
    if components.is_builtin:
        check_task_on_builtin_data(task, components)


def check_task_on_builtin_data(task: Task, components: RunComponents) -> None:
    """Check the targets, batch size, memory use and receptive field of `task` on the data of `components`."""
    data = components.data
    if task.name == "multilabel" and not np.isin(data.get_targets(data.splits["train"]), (0, 1)).all():
        raise UserError("task=multilabel needs targets of 0 or 1, with a column for each label.")
    batch_size = min(data.batch_size, len(data.splits["train"]))
    if batch_size == 1 and any(isinstance(layer, torch.nn.BatchNorm1d) for layer in task.modules()):
        raise UserError(
            "Batch norm cannot train on batches of size 1. Increase data.batch_size or set model.norm=null."
        )
    remedy = "Lower data.batch_size, or choose a smaller model."
    require_memory(estimate_memory_bytes(components), f"Training on batches of {batch_size:,}", remedy)

    receptive_field = get_capabilities(task.network.model).receptive_field
    if receptive_field and len(task.network.spec.shape) == 2:
        name, window = components.job.choices.get("model"), task.network.spec.shape[0]
        advice = ", so it never sees the earliest steps: raise model.depth" if receptive_field < window else ""
        print_once(f"model={name} has a receptive field of {receptive_field} steps for a window of {window}{advice}.")


def estimate_memory_bytes(components: RunComponents) -> int:
    """Estimate the memory of the weights, the optimizer state and, where known, the activations of `components`."""
    module: Any = components.module
    state_bytes = 6 * sum(parameter.nbytes for parameter in module.parameters() if not is_lazy(parameter))
    if not components.is_builtin or not (batch := get_sample_batches(components).get("train")):
        return state_bytes
    parameter_pointers, activation_bytes = {parameter.data_ptr() for parameter in module.parameters()}, []

    def count_bytes(tensor: torch.Tensor) -> torch.Tensor:
        activation_bytes.append(0 if tensor.data_ptr() in parameter_pointers else tensor.nbytes)
        return tensor

    with torch.autograd.graph.saved_tensors_hooks(count_bytes, lambda tensor: tensor):
        module.eval().network(batch)
    module.train()
    batch_size = min(components.data.batch_size, len(components.data.splits["train"]))
    return state_bytes + 2 * sum(activation_bytes) * batch_size // len(batch["x"])


CHECKS_BY_ADAPTER: dict[type, Callable[[RunComponents], None]] = {
    TaskAdapter: check_task,
    ExternalModuleAdapter: check_external_module,
    BuiltinDataAdapter: check_builtin_data,
    ExternalDataAdapter: check_external_data,
}
