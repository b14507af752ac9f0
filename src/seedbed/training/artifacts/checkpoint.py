"""model.ckpt: the evaluated weights and the state that prediction needs, as tensors and plain containers."""

import os
import re
import sys
import tempfile
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from seedbed.data.base import Data, DataSpec, map_nested
from seedbed.data.batches import to_xy_pair
from seedbed.data.common.external import ExternalData
from seedbed.errors import UserError
from seedbed.results import files
from seedbed.results.migrations import migrate_checkpoint
from seedbed.tasks.base import Task
from seedbed.training.artifacts.checkpoint_io import load_and_verify_checkpoint, save_signed_checkpoint
from seedbed.training.builders import RunComponents, build_module
from seedbed.training.datamodules import is_lightning_model, resolve_data_config
from seedbed.training.evaluator import Evaluator, load_weights, strip_compile_wrappers
from seedbed.training.history import FitResult
from seedbed.training.instantiate import import_target, is_subclass, resolve_target
from seedbed.training.job import Job
from seedbed.training.metric_selection import build_metric
from seedbed.training.scoring import Prediction
from seedbed.utils.config_tree import list_targets
from seedbed.utils.process import suppress_lightning_output

LOADED_GROUPS = ("data", "model", "task", "loss", "metric")  # the config groups that prediction instantiates
BASE_CLASSES: dict[str, type] = {"data": Data, "model": nn.Module, "task": Task, "loss": nn.Module}


@dataclass
class TrainedModel:
    """A trained run, ready to predict. `components.module` is its LightningModule."""

    components: RunComponents
    intervals: dict | None
    weights: dict[str, Tensor]

    def predict(self, data: Data, examples: np.ndarray) -> Prediction:
        """Predict `examples` of `data`, a copy of `components.data` that has loaded the new inputs."""
        components = replace(self.components, data=data, datamodule=data)
        with torch.random.fork_rng([]):
            # The weights are loaded again, since a user's module may create new layers in each call of setup().
            return Evaluator(components).predict(examples, FitResult(components=components, weights=self.weights))


def save_model(components: RunComponents, weights: dict[str, Tensor], intervals: dict | None) -> None:
    """Write model.ckpt with `weights`, `intervals`, and the config and fitted data state of `components`."""
    data = components.data
    if isinstance(data, ExternalData):
        state = {"labels": data.labels, "spec": data.spec and vars(data.spec), "default_task": data.default_task}
    else:
        state = data.state_dict()
    content = {
        "format": files.FORMAT,
        "state_dict": map_nested(dict(weights), Tensor, lambda tensor: tensor.cpu().clone()),
        "config": components.job.config,
        "kind": data.kind,
        "data": state,
        "intervals": map_nested(intervals, np.ndarray, torch.tensor),
    }
    save_signed_checkpoint(content, components.job.run_directory / files.MODEL)


def load_model(path: Path, trust_code: bool = False) -> TrainedModel:
    """Load the model.ckpt at `path`. One that this user did not sign needs `trust_code` to import external code."""
    checkpoint, is_signed = load_and_verify_checkpoint(path)
    if "optimizer_states" in checkpoint:
        raise UserError(f"{path} is for resuming training. Predict with the run's {files.MODEL}.")
    files.check_format(checkpoint, path)
    suppress_lightning_output()
    try:
        checkpoint = migrate_checkpoint(checkpoint)
        if not (is_signed or trust_code):
            require_builtin_targets(checkpoint["config"], path)
        elif os.getcwd() not in sys.path:
            sys.path.append(os.getcwd())  # resolve the user's modules as `python train.py` does
        with torch.random.fork_rng([]):  # preserve the caller's RNG state
            components = rebuild_components(checkpoint)
        load_weights(components.module, checkpoint["state_dict"])
    except (KeyError, TypeError, ValueError, RuntimeError, AttributeError) as error:
        raise UserError(
            f"{path} does not fit the model class it names ({' '.join(str(error).split())[:200]}). "
            "Use the version of that class which trained it, or copy the file again."
        ) from error
    components.module.eval()
    return TrainedModel(components, map_nested(checkpoint["intervals"], Tensor, Tensor.numpy), checkpoint["state_dict"])


def require_builtin_targets(config: dict, path: Path) -> None:
    """Raise a UserError if `config`, read from `path`, has a `_target_` that is nested or is not built in.

    Importing a module executes it, so this check imports nothing outside seedbed.
    """
    for group in LOADED_GROUPS:
        node = config.get(group) or {}
        nested = list_targets(list(node.values()))
        for target in list_targets(node):
            if nested or not is_builtin_target(group, target):
                raise UserError(
                    f"{path} was not trained by you on this machine, and loading it would run "
                    f"{(nested or [target])[0]}. If you trust the file and that code, add --trust-code "
                    "(in Python, trust_code=True)."
                )


def is_builtin_target(group: str, target: str) -> bool:
    """Return whether the `_target_` `target` is one that seedbed provides for the config group `group`."""
    if group == "metric":
        return target in ("seedbed.metrics.by_name", "seedbed.metrics.Logged")
    if group == "loss" and re.fullmatch(r"torch\.nn\.\w+Loss", target):
        return True
    if not re.fullmatch(r"seedbed\.(data|models|tasks)(\.[A-Za-z]\w*)+", target):
        return False
    target_class = import_target(target)
    # An attribute of a seedbed module may be a class that it imported from another package.
    return is_subclass(target_class, BASE_CLASSES[group]) and target_class.__module__.startswith("seedbed.")


def rebuild_components(checkpoint: dict[str, Any]) -> RunComponents:
    """Instantiate the DataModule, task and model of `checkpoint`, without reading the training data."""
    config = {group: checkpoint["config"].get(group) for group in LOADED_GROUPS}
    precision = "64-true" if "64" in str(checkpoint["config"]["trainer"].get("precision")) else "32-true"
    config |= {"trainer": {"accelerator": "auto", "devices": 1, "precision": precision}, "callbacks": None}
    if config["loss"] and "class_weights" in config["loss"]:  # these need the training data and only affect training
        config["loss"] = config["loss"] | {"class_weights": None}
    job = Job(config, Path(tempfile.gettempdir()), [], {})

    state = checkpoint["data"]
    if checkpoint["kind"] == "custom":
        spec = state["spec"] and DataSpec(**state["spec"])
        data: Any = ExternalData(lambda: None, [], spec, state["labels"], state["default_task"])
    else:
        data_class, arguments = resolve_target("data", resolve_data_config(config))
        data = data_class(**arguments)
        data.load_state_dict(state)
        if is_lightning_model(config):
            data.batch_adapter = to_xy_pair
    module, task = build_module(config, data)
    if precision == "64-true":
        module.double()
    stored_names = set(map(strip_compile_wrappers, checkpoint["state_dict"]))
    for stage in ("test", "fit"):  # a user's module may create its layers in these hooks
        if module is not task and stored_names - set(map(strip_compile_wrappers, module.state_dict())):
            module.setup(stage)
            module.configure_model()
    return RunComponents(job, data, data, module, task, build_metric(job, data, module, task))
