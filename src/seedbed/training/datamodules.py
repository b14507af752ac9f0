"""Loading a job's data once per process, and fingerprinting what was read."""

import json
import os
import random
import time
from collections.abc import Sequence
from functools import lru_cache, partial
from importlib import resources
from pathlib import Path
from typing import Any

import numpy as np
import torch
from hydra.utils import to_absolute_path
from lightning import LightningDataModule, LightningModule, seed_everything
from lightning.pytorch.utilities.seed import isolate_rng
from platformdirs import user_config_path
from torch.utils.data import Dataset

from seedbed.data.base import Data
from seedbed.data.common.external import ExternalData
from seedbed.data.datasets import SplitDataset
from seedbed.errors import UserError
from seedbed.models.capabilities import get_capabilities
from seedbed.results import files
from seedbed.results.inputs import InputRecorder, Inputs
from seedbed.training.instantiate import build_object, import_target, instantiate_with_hydra, is_subclass
from seedbed.training.job import Job
from seedbed.training.task_selection import get_configured_target_kind
from seedbed.utils.capabilities import is_declared
from seedbed.utils.config_tree import list_strings
from seedbed.utils.hashing import compute_hash, hash_files, stat_files
from seedbed.utils.inference_device import use_inference_device
from seedbed.utils.storage import get_cache_directory

MTIME_TOLERANCE_NS = 20_000_000  # a file system's timestamps may lag the clock by this much
HASHED_TARGET_COUNT = 2000  # approximate, per split


def is_lightning_model(config: dict) -> bool:
    """Return whether the model of `config` is a LightningModule. A factory function is called to find out."""
    target = import_target(config["model"]["_target_"])
    if isinstance(target, type):
        return issubclass(target, LightningModule)
    return is_lightning_factory(json.dumps(config["model"]))


@lru_cache
def is_lightning_factory(node_json: str) -> bool:
    """Return whether the function that the model node `node_json` names returns a LightningModule."""
    try:
        with torch.random.fork_rng([]):
            return isinstance(instantiate_with_hydra("model", json.loads(node_json)), LightningModule)
    except UserError:  # most likely it requires a spec
        return False


def is_builtin_data(node: dict) -> bool:
    """Return whether the data config `node` names a subclass of `Data`."""
    return bool(node.get("_target_")) and is_subclass(import_target(node["_target_"]), Data)


def resolve_data_config(config: dict) -> dict:
    """Return the data node of `config`, completed with the keys that the task and the model require."""
    node = dict(config.get("data") or {})
    if not is_builtin_data(node):
        return node
    data_class, model_class = import_target(node["_target_"]), import_target(config["model"]["_target_"])
    keys = data_class.__dataclass_fields__.keys()
    if "task" in keys and node.get("task") is None:
        node["task"] = get_configured_target_kind(config)
    model_arguments = {key: value for key, value in config["model"].items() if not key.startswith("_")}
    required = get_capabilities(model_class).get_data_config(**model_arguments)
    if not required.keys() <= keys:
        raise UserError(f"{model_class.__name__} cannot run on {data_class.__name__} data. Use images or text.")
    return node | required


def load_data(job: Job, train_splits: tuple[str, ...] = ("train",)) -> Any:
    """Return the `Data` of `job`, with scalers fitted on `train_splits`, or the `ExternalData` of its DataModule.

    The result is cached and shared between jobs, so it must not be modified.
    """
    node = resolve_data_config(job.config)
    if not is_builtin_data(node):
        needs_spec = not is_lightning_model(job.config)
        return load_external_data(json.dumps(node), needs_spec, get_configured_target_kind(job.config))
    with use_inference_device(job.config["trainer"], job.devices):
        data = load_builtin_data(json.dumps(node, sort_keys=True))
        if train_splits == ("train",):
            return data
        if train_splits not in data.refit_copies:
            data.refit_copies[train_splits] = data.prepare_refit(train_splits)
        return data.refit_copies[train_splits]


@lru_cache(maxsize=2)
def load_builtin_data(node_json: str) -> Data:
    """Build and load the `Data` that `node_json` configures. It is reloaded if a file changed while it was read."""
    previous_fingerprint = None
    while True:
        seed_everything(0, verbose=False)  # random draws in `load` must not depend on the run's seed
        start_time = time.time_ns()
        with create_input_recorder().record() as inputs:
            data = build_object("data", json.loads(node_json))
            Data.setup(data)  # an override of the hook is for the Trainer to call
        data.undeclared_inputs = select_undeclared_inputs(inputs, data.files)
        data.fingerprint = hash_files(data.files)
        modified_at = max((mtime for _, _, mtime in stat_files(data.files)), default=0)
        was_modified = start_time - MTIME_TOLERANCE_NS <= modified_at <= time.time_ns()
        if data.fingerprint == previous_fingerprint or not was_modified:
            return data
        previous_fingerprint = data.fingerprint


@lru_cache(maxsize=8)
def load_external_data(node_json: str, needs_spec: bool, target_kind: str | None) -> ExternalData:
    """Describe the DataModule that `node_json` configures. With `needs_spec`, read its loaders as `target_kind`."""
    node = json.loads(node_json)
    create_datamodule = partial(build_external_datamodule, node)
    seed_everything(0, verbose=False)
    with create_input_recorder().record() as inputs:
        if (datamodule := create_datamodule()) is not None:
            datamodule.prepare_data()  # once, so that parallel workers do not all download
        data = ExternalData(create_datamodule, find_input_paths(node))
        if needs_spec:
            data.inspect_loaders(target_kind)
    data.undeclared_inputs = select_undeclared_inputs(inputs, data.files)
    return data


def clear_data_cache() -> None:
    """Make the next `load_data` read the files again."""
    for function in (load_builtin_data, load_external_data, is_lightning_factory):
        function.cache_clear()


def build_external_datamodule(node: dict) -> LightningDataModule | None:
    """Build the DataModule that `node` names, or one that splits the Dataset that it names."""
    if not node.get("_target_"):
        return None
    instance = instantiate_with_hydra("data", node)
    if isinstance(instance, Dataset):
        return SplitDataset(instance)
    if not isinstance(instance, LightningDataModule):
        raise UserError(
            f"data._target_={node['_target_']} must return a lightning.LightningDataModule or a torch Dataset, "
            f"not {type(instance).__name__}."
        )
    return instance


def get_project_root() -> Path:
    """Return the directory in which the command began, also under hydra.job.chdir=true."""
    return Path(to_absolute_path("."))


def create_input_recorder(jobs: Sequence[Job] = (), with_journals: bool = True) -> InputRecorder:
    """Create a recorder that ignores seedbed's own files and the directories of `jobs`, and writes their journals."""
    ignored = [get_cache_directory(), user_config_path("seedbed"), Path(str(resources.files("seedbed.conf")))]
    journal_paths = [job.run_directory / files.INPUTS for job in jobs if with_journals and job.run_directory.is_dir()]
    return InputRecorder(get_project_root(), ignored + [job.run_directory for job in jobs], journal_paths)


def select_undeclared_inputs(inputs: Inputs, declared_paths: list[Path]) -> Inputs:
    """Return the files among `inputs` that are outside `declared_paths`, which the data's fingerprint covers."""
    root = get_project_root()
    prefixes = tuple(os.path.join(os.path.abspath(path), "") for path in declared_paths)
    return {
        key: version
        for key, version in inputs.items()
        if not key.startswith("listing:")  # `load` runs again in every command, and then finds any new file
        and not os.path.join(os.path.abspath(root / key.partition(":")[2]), "").startswith(prefixes)
    }


def find_input_paths(node: dict) -> list[Path]:
    """Return the existing paths among the strings of `node`, except directories that contain the project or runs."""
    texts = [text for text in list_strings(node) if 0 < len(text) < 256]
    paths = [Path(to_absolute_path(Path(text).expanduser().as_posix())) for text in texts]
    roots = [Path.cwd(), get_project_root()]
    inputs = [path for path in paths if path.exists() and not any(root.is_relative_to(path) for root in roots)]
    return [path for path in inputs if not (path.is_dir() and any(path.rglob(files.JOB)))]


def compute_content_hash(data: Data) -> str:
    """Hash the splits and targets of `data`, and its batches too unless they follow from `data.files`."""
    if "content" not in data.hash_cache:
        follows_files = is_declared(data, "has_static_examples") and bool(data.files) and not data.undeclared_inputs
        hashes = [data.fingerprint]
        for split, examples in data.splits.items():
            if split == "train" and follows_files:  # its examples may depend on a network's window
                continue
            targets = data.get_targets(examples[:: 1 + len(examples) // HASHED_TARGET_COUNT])
            hashes.append(compute_hash(examples.tobytes(), targets.tobytes()))
            if not follows_files:
                hashes += hash_batches(data, examples)
        data.hash_cache["content"] = compute_hash(hashes)
    return data.hash_cache["content"]


def hash_batches(data: Data, examples: np.ndarray) -> list[str]:
    """Hash each batch of `examples` (n,) in `data`, with fixed seeds because `gather` may augment."""
    with isolate_rng(include_cuda=False):
        for set_seed in (torch.default_generator.manual_seed, np.random.seed, random.seed):
            set_seed(0)
        return [
            compute_hash(*(np.ascontiguousarray(tensor).tobytes() for tensor in batch.values()))
            for batch in data.create_loader(examples)
        ]
