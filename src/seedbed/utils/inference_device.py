"""Runs a frozen network outside a Trainer, on the selected accelerator."""

import multiprocessing
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

import numpy as np
import torch
from torch import nn

from seedbed.utils import devices
from seedbed.utils.console import print_once
from seedbed.utils.process_tree import exit_with_parent

BatchFunction = Callable[[np.ndarray, torch.device], np.ndarray]

CPU = torch.device("cpu")
device_selection: ContextVar[tuple[dict[str, Any], list[int] | None]] = ContextVar("device_selection")
child_task: tuple[nn.Module, BatchFunction, torch.device]  # set only in a child process


@contextmanager
def use_inference_device(trainer: dict[str, Any], gpu_indices: list[int] | None = None) -> Iterator[None]:
    """Make `map_batches` use the device of the Trainer config `trainer`, whose devices `gpu_indices` overrides."""
    token = device_selection.set((trainer, gpu_indices))
    try:
        yield
    finally:
        device_selection.reset(token)


def get_inference_device() -> torch.device:
    """Return the first selected device (default: "auto"), or the CPU if this machine lacks it, as a login node does."""
    trainer, gpu_indices = device_selection.get(({}, None))
    device_type = devices.get_device_type(trainer)
    index = (gpu_indices or devices.get_gpu_indices(trainer) or [0])[0]
    if device_type == "cuda" and index < devices.get_cuda_status()[0]:
        return torch.device("cuda", index)
    return torch.device("mps") if device_type == "mps" else CPU


def map_batches(network: nn.Module, function: BatchFunction, batches: Sequence[np.ndarray]) -> Iterator[np.ndarray]:
    """Yield `function(batch, device)` for each of `batches`, with `network` on the inference device.

    `network` is on the CPU before and afterwards. If the device fails, the remaining batches run on the CPU.
    """
    device, completed_count = get_inference_device(), 0
    if device != CPU:
        # A process that has initialized CUDA cannot fork a sweep's workers, and would occupy an exclusive GPU.
        map_on_device = map_in_child if device.type == "cuda" and devices.can_fork() else map_in_process
        try:
            for output in map_on_device(network, function, batches, device):
                yield output
                completed_count += 1
        except RuntimeError as error:
            cause = (str(error).strip() or type(error).__name__).splitlines()[0].split(". ")[0]
            print_once(f"The pretrained model runs on the CPU, because it failed on {device}: {cause}")
    for batch in batches[completed_count:]:
        yield function(batch, CPU)


def map_in_process(
    network: nn.Module, function: BatchFunction, batches: Sequence[np.ndarray], device: torch.device
) -> Iterator[np.ndarray]:
    """Yield `function(batch, device)` for each of `batches`, with `network` on `device` in this process."""
    try:
        network.to(device)
        for batch in batches:
            yield function(batch, device)
    finally:
        network.to(CPU)


def map_in_child(
    network: nn.Module, function: BatchFunction, batches: Sequence[np.ndarray], device: torch.device
) -> Iterator[np.ndarray]:
    """Like `map_in_process`, but in a forked process, so that this one does not initialize CUDA."""
    # A forked child inherits the initializer's arguments, so they need not be picklable.
    context = multiprocessing.get_context("fork")
    with ProcessPoolExecutor(1, context, initialize_child, (network, function, device)) as executor:
        yield from executor.map(run_batch_in_child, batches)


def initialize_child(network: nn.Module, function: BatchFunction, device: torch.device) -> None:
    """Store `network`, `function` and `device` in the child process of `map_in_child`."""
    global child_task
    child_task = network, function, device
    exit_with_parent()
    torch.set_num_threads(1)  # OpenMP's thread pool does not survive a fork


def run_batch_in_child(batch: np.ndarray) -> np.ndarray:
    """Apply the child process's function to `batch`."""
    network, function, device = child_task
    if next(network.parameters()).device != device:
        network.to(device)
    return function(batch, device)
