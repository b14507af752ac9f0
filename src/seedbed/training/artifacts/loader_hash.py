"""A hash of the batches that a user's loaders yield. It detects changes regardless of which library reads the data."""

import hashlib
import multiprocessing
import pickle
import secrets
import warnings
from concurrent.futures import ProcessPoolExecutor
from itertools import islice
from typing import Any

import torch
from lightning import seed_everything
from lightning.pytorch.utilities import CombinedLoader
from lightning.pytorch.utilities.model_helpers import is_overridden

from seedbed.data.common.external import ExternalData
from seedbed.training.builders import build_module
from seedbed.training.datamodules import create_input_recorder, load_data
from seedbed.training.job import Job
from seedbed.training.trainer import build_trainer
from seedbed.utils.console import print_once
from seedbed.utils.devices import can_fork, hide_gpus
from seedbed.utils.hashing import compute_hash

MAX_BATCH_COUNT, MAX_BYTE_COUNT = 500, 64 << 20  # per loader


def get_loader_config(job: Job) -> list:
    """Return the config that decides the loaders of `job`. Under data=none they belong to the model."""
    data_config = job.config.get("data") or {}
    return [data_config if data_config.get("_target_") else job.config["model"], job.config["test"]]


def compute_loader_hash(job: Job, data: ExternalData) -> str:
    """Hash the first batches of each loader of `job`. Where nothing identifies the data, the value is random."""
    key = compute_hash(get_loader_config(job))
    if key not in data.loader_hashes:
        if can_fork():  # isolate side effects of the user's code, such as a CUDA context
            with ProcessPoolExecutor(1, multiprocessing.get_context("fork"), torch.set_num_threads, (1,)) as child:
                loader_hash, reads_files = child.submit(hash_loaders, job).result()
        else:
            loader_hash, reads_files = hash_loaders(job)
        if loader_hash is None and not (reads_files or data.files):
            print_once("The loaders read no known file and give no repeatable batches, so their runs are never reused.")
            loader_hash = secrets.token_hex(8)
        data.loader_hashes[key] = loader_hash or ""
    return data.loader_hashes[key]


def hash_loaders(job: Job) -> tuple[str | None, bool]:
    """Return the hash of the loaders of `job`, or None if there is none, and whether they read any file."""
    with create_input_recorder().record() as inputs, warnings.catch_warnings(action="ignore"):
        try:
            hashes = hash_each_loader(job)
        except Exception:  # training raises a real error again, with its traceback
            hashes = []
    return compute_hash(hashes) if any(hashes) else None, bool(inputs)


def hash_each_loader(job: Job) -> list[str | None]:
    """Return a hash for each loader of `job`, or None for one whose batches are not repeatable."""
    data = load_data(job)
    seed_everything(0, workers=True, verbose=False)
    owner = data.create_datamodule() or build_module(job.config, data)[0]
    with hide_gpus():
        owner.trainer = build_trainer(job, logger=False, accelerator="cpu", devices=1, strategy="auto")
    hooks = {"fit": ["train_dataloader", "val_dataloader"], "test": ["test_dataloader"] * job.config["test"]}
    hashes = []
    for stage in hooks:
        if names := [name for name in hooks[stage] if is_overridden(name, owner)]:
            owner.setup(stage)
        for name in names:
            is_repeatable = hash_batches(getattr(owner, name), 1) == hash_batches(getattr(owner, name), 1)
            hashes.append(hash_batches(getattr(owner, name), MAX_BATCH_COUNT) if is_repeatable else None)
    return hashes


def hash_batches(create_loaders: Any, max_batch_count: int) -> str:
    """Hash up to `max_batch_count` batches of the loader, or of the list or dict of loaders, from `create_loaders`."""
    seed_everything(0, workers=True, verbose=False)
    hasher = BatchHasher()
    for batch, _, _ in islice(CombinedLoader(create_loaders(), "sequential"), max_batch_count):
        TensorPickler(hasher).dump(batch)
        if hasher.byte_count > MAX_BYTE_COUNT:
            break
    return hasher.sha256.hexdigest()


class BatchHasher:
    """A file-like object that hashes and counts the bytes written to it."""

    def __init__(self) -> None:
        self.sha256, self.byte_count = hashlib.sha256(), 0

    def write(self, chunk: Any) -> None:
        """Add the bytes `chunk` to the hash."""
        self.sha256.update(chunk)
        self.byte_count += len(chunk)


class TensorPickler(pickle.Pickler):
    """Serializes any batch. A tensor is reduced to its values, as its own pickle holds a memory address."""

    def reducer_override(self, value: Any) -> Any:
        if not isinstance(value, torch.Tensor):
            return NotImplemented
        content = value.detach().to_dense().cpu().flatten().clone(memory_format=torch.contiguous_format)
        return tuple, ((str(value.dtype), tuple(value.shape), content.view(torch.uint8).numpy().tobytes()),)
