"""The optimizer and the learning rate scheduler of a task."""

import inspect
import math
from dataclasses import dataclass, field
from typing import Any

import torch
from torch.optim import Optimizer, lr_scheduler
from torch.optim.lr_scheduler import LambdaLR

from seedbed.errors import UserError
from seedbed.models.capabilities import get_capabilities

DEFAULT_LEARNING_RATE = 1e-3
FUSED_OPTIMIZERS = (torch.optim.Adam, torch.optim.AdamW)
SCHEDULER_INTERVALS = {
    lr_scheduler.StepLR: "epoch",
    lr_scheduler.MultiStepLR: "epoch",
    lr_scheduler.ExponentialLR: "epoch",
    lr_scheduler.CosineAnnealingLR: "epoch",
    lr_scheduler.CosineAnnealingWarmRestarts: "epoch",
    lr_scheduler.ReduceLROnPlateau: "epoch",
    lr_scheduler.CyclicLR: "step",
}


class AsTheDataSuggests:
    """The `_target_` of `scheduler=auto`: a placeholder that is resolved to `Data.default_scheduler`."""


def create_cosine_scheduler(optimizer: Optimizer, epochs: int) -> LambdaLR:
    """Return a cosine decay of the learning rate of `optimizer` over `epochs`.

    Unlike CosineAnnealingLR, its state omits the length, so a finished run can be resumed with more epochs.
    """
    return LambdaLR(optimizer, lambda epoch: (1 + math.cos(math.pi * min(epoch, epochs - 1) / epochs)) / 2)


def infer_interval(scheduler_class: Any) -> str:
    """Return whether `scheduler_class` advances every "step" or every "epoch", where that is conventional."""
    if "total_steps" in inspect.signature(scheduler_class).parameters:
        return "step"
    if scheduler_class not in SCHEDULER_INTERVALS:
        name = getattr(scheduler_class, "__name__", scheduler_class)
        raise UserError(
            f"The scheduler {name} may count optimizer steps or epochs. "
            "Set scheduler.interval=step or scheduler.interval=epoch."
        )
    return SCHEDULER_INTERVALS[scheduler_class]


@dataclass
class Optimization:
    """Creates an optimizer and a scheduler. The default is Adam with a constant learning rate of 0.001.

    Args:
        optimizer_class: called with the parameter groups and `optimizer_arguments`.
        optimizer_arguments: keyword arguments, such as {"lr": 0.01}.
        scheduler_class: called with the optimizer and `scheduler_arguments`. None keeps the learning rate constant.
        scheduler_arguments: keyword arguments, such as {"step_size": 10}.
        scheduler_interval: "epoch" or "step".
        can_fuse: use the fused kernel of Adam and AdamW. Lightning cannot clip its gradients under mixed precision.
    """

    optimizer_class: Any = torch.optim.Adam
    optimizer_arguments: dict[str, Any] = field(default_factory=lambda: {"lr": DEFAULT_LEARNING_RATE})
    scheduler_class: Any = None
    scheduler_arguments: dict[str, Any] = field(default_factory=dict)
    scheduler_interval: str = "epoch"
    can_fuse: bool = False

    def create_optimizer(self, task: Any) -> Optimizer:
        """Return an optimizer for the parameters of `task`."""
        arguments = dict(self.optimizer_arguments)
        is_real_valued = all(parameter.is_floating_point() for parameter in task.parameters())
        conflicting_keys = {"foreach", "differentiable"} & arguments.keys()
        if self.optimizer_class in FUSED_OPTIMIZERS and self.can_fuse and is_real_valued and not conflicting_keys:
            arguments.setdefault("fused", True)  # the same update in one kernel, several times faster
        return self.optimizer_class(self.build_parameter_groups(task), **arguments)

    def build_parameter_groups(self, task: Any) -> list[dict[str, Any]]:
        """Return the parameter groups that the model of `task` defines, after one group of all other parameters."""
        capabilities = get_capabilities(task.network.model)
        groups = capabilities.get_parameter_groups(self.optimizer_arguments.get("lr", DEFAULT_LEARNING_RATE))
        groups = [group | {"params": list(group["params"])} for group in groups]
        grouped_ids = {id(parameter) for group in groups for parameter in group["params"]}
        ungrouped = [parameter for parameter in task.parameters() if id(parameter) not in grouped_ids]
        return [group for group in [{"params": ungrouped}, *groups] if group["params"]]

    def create_scheduler_config(self, optimizer: Optimizer, trainer: Any) -> dict[str, Any]:
        """Return Lightning's scheduler config. A scheduler that takes `total_steps` gets it from `trainer`."""
        arguments = dict(self.scheduler_arguments)
        if isinstance(arguments.get("max_lr"), float) and len(optimizer.param_groups) > 1:
            peak_factor = arguments["max_lr"] / optimizer.defaults["lr"]
            arguments["max_lr"] = [peak_factor * group["lr"] for group in optimizer.param_groups]
        if "total_steps" in inspect.signature(self.scheduler_class).parameters and "total_steps" not in arguments:
            is_per_step = self.scheduler_interval == "step"
            arguments["total_steps"] = trainer.estimated_stepping_batches if is_per_step else trainer.max_epochs
        scheduler = self.scheduler_class(optimizer, **arguments)
        return {"scheduler": scheduler, "interval": self.scheduler_interval, "monitor": "val/loss"}
