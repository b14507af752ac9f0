"""Which jobs a cohort trains exactly as the standard Lightning Trainer does, and which of those it can vectorize."""

import inspect

import torch
from lightning import LightningDataModule, LightningModule, Trainer
from lightning.pytorch.loggers import CSVLogger, MLFlowLogger, TensorBoardLogger, WandbLogger
from torch import nn

from seedbed.data.base import Data
from seedbed.models.layers.noise import Dropout
from seedbed.sweep.hydra_job import is_isolation_required
from seedbed.tasks.base import Task
from seedbed.training.builders import RunComponents
from seedbed.training.instantiate import import_target
from seedbed.utils.capabilities import is_declared
from seedbed.utils.devices import get_device_type, is_single_device

SUPPORTED_TRAINER_KEYS = {"max_epochs", "gradient_clip_val", "accelerator", "deterministic", "log_every_n_steps"}
SUPPORTED_TRAINER_VALUES: dict[str, list] = {  # beside Lightning's defaults
    "precision": ["32-true", 32, "64-true", 64],
    "num_sanity_val_steps": [0],
}
SUPPORTED_CALLBACK_KEYS = {
    "lightning.pytorch.callbacks.ModelCheckpoint": {"monitor", "mode", "filename", "enable_version_counter"},
    "lightning.pytorch.callbacks.EarlyStopping": {"monitor", "mode", "patience", "min_delta", "check_finite"},
}
SUPPORTED_LOGGERS = (TensorBoardLogger, CSVLogger, WandbLogger, MLFlowLogger)
SUPPORTED_HOOKS = {"training_step", "validation_step", "test_step", "predict_step", "configure_optimizers"}
SUPPORTED_HOOKS |= {"train_dataloader", "val_dataloader", "test_dataloader"}
# Hooks of the base classes that only a plain Lightning script needs.
SKIPPABLE_HOOKS: dict[type, set[str]] = {Data: {"setup", "predict_dataloader"}, Task: {"configure_callbacks"}}

ELEMENTWISE_OPTIMIZERS = (torch.optim.Adam, torch.optim.AdamW, torch.optim.RMSprop, torch.optim.SGD)
# Parameter count x batch size. Beyond this, arithmetic dominates the per-step overhead. The CPU limit is measured;
# the GPU limit assumes 30 times the throughput of one core.
MAX_VECTORIZED_WORK = {"cpu": 8_000_000, "gpu": 240_000_000}


def get_unsupported_reason(components: RunComponents) -> str | None:
    """Return the first Lightning feature that `components` use and a cohort does not implement, or None."""
    module, data = components.module, components.data
    if not components.is_builtin:
        return "external LightningModules and DataModules"
    if reason := find_unsupported_config(components.job.config):
        return reason
    if hook := find_unsupported_hook(module, LightningModule) or find_unsupported_hook(data, LightningDataModule):
        return hook
    for name in ("train_dataloader", "val_dataloader"):
        if getattr(type(data), name) is not getattr(Data, name):
            return f"{type(data).__name__}.{name}"
    if module.configure_callbacks():
        return f"{type(module).__name__}.configure_callbacks"
    return None if module.automatic_optimization else "manual optimization"


def find_unsupported_config(config: dict) -> str | None:
    """Return the first trainer key, callback or logger of `config` that a cohort does not implement, or None."""
    defaults = {name: parameter.default for name, parameter in inspect.signature(Trainer).parameters.items()}
    for key, value in config["trainer"].items():
        if key in SUPPORTED_TRAINER_KEYS or (key == "devices" and is_single_device(config["trainer"])):
            continue
        if value not in [defaults.get(key), *SUPPORTED_TRAINER_VALUES.get(key, ())]:
            return f"trainer.{key}={value}"
    if config["trainer"].get("max_epochs") in (None, -1):
        return f"trainer.max_epochs={config['trainer'].get('max_epochs')}"
    for name, node in (config["callbacks"] or {}).items():
        supported_keys = node and SUPPORTED_CALLBACK_KEYS.get(node["_target_"])
        if node and not (supported_keys and node.keys() - {"_target_"} <= supported_keys):
            return f"the callback {name}"
    for name, node in (config["logger"] or {}).items():
        if node and import_target(node.get("_target_")) not in SUPPORTED_LOGGERS:
            return f"the logger {name}"
        for option in ("log_model", "log_graph"):  # these need a Trainer
            if node and node.get(option):
                return f"logger.{name}.{option}"
    return "ckpt_path" if config["ckpt_path"] else None


def find_unsupported_hook(instance: object, base: type) -> str | None:
    """Return a hook of the Lightning class `base` that `instance` overrides and a cohort never calls, or None."""
    hooks = {name for name in set(dir(base)) - set(dir(nn.Module)) - SUPPORTED_HOOKS if not name.startswith("_")}
    classes = type(instance).__mro__
    for owner in classes[: classes.index(base)]:
        if overridden := sorted(hooks & set(vars(owner)) - SKIPPABLE_HOOKS.get(owner, set())):
            return f"{owner.__name__}.{overridden[0]}"
    return None


def is_stackable(components: RunComponents) -> bool:
    """Return whether jobs like `components` can be vectorized, and are small enough to gain from it."""
    task, config = components.task, components.job.config
    if task is None or get_unsupported_reason(components) or is_isolation_required(components.job):
        return False
    work = sum(parameter.numel() for parameter in task.parameters()) * components.data.batch_size
    device = "cpu" if get_device_type(config["trainer"]) == "cpu" else "gpu"
    return (
        task.network.stackable
        and is_declared(task, "stackable")
        and (is_declared(task.criterion, "stackable") or str(config["loss"]["_target_"]).startswith("torch.nn."))
        and task.optimization.optimizer_class in ELEMENTWISE_OPTIMIZERS
        and work <= MAX_VECTORIZED_WORK[device]
    )


def get_module_signature(module: nn.Module) -> list:
    """Return the classes, attributes and tensor shapes in `module`. Dropout rates are omitted, as they may differ."""
    signature: list = [(name, tuple(tensor.shape)) for name, tensor in module.state_dict().items()]
    for name, child in module.named_modules():
        omitted = ("training", "p") if isinstance(child, Dropout) else ("training",)
        attributes = {
            key: value
            for key, value in vars(child).items()
            if isinstance(value, bool | int | float | str | tuple) and key not in omitted
        }
        signature.append((name, type(child).__qualname__, repr(attributes)))
    return signature
