"""Selects a Trainer's devices and strategy.

A process that has initialized CUDA cannot fork workers that use it, so CUDA is queried in a child process.
"""

import multiprocessing
import os
import sys
import warnings
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor
from contextlib import contextmanager
from functools import cache
from typing import Any, TypeVar

import torch
from hydra.core.utils import env_override
from lightning.pytorch.accelerators import MPSAccelerator
from lightning.pytorch.plugins.environments import ClusterEnvironment
from lightning.pytorch.strategies import DDPStrategy, DeepSpeedStrategy

from seedbed.errors import UserError
from seedbed.utils.cluster_environment import create_cluster_environment
from seedbed.utils.limits import GpuStatus

Result = TypeVar("Result")
FORKED_CUDA_ERROR = "forked subprocess"  # from torch's error


def resolve_device_arguments(arguments: dict[str, Any], print_message: Callable[[str], None]) -> dict[str, Any]:
    """Return the Trainer's `arguments` with a working accelerator, a spawn strategy and a cluster environment.

    `print_message` receives the reason for a fallback to the CPU.
    """
    arguments = dict(arguments)
    if indices := get_gpu_indices(arguments):
        arguments["devices"] = indices
    _, cuda_error = get_cuda_status()
    if arguments.get("accelerator", "auto") == "auto":
        error_message = cuda_error or get_mps_error(arguments)
        if error_message:
            print_message(f"Training on the CPU: {error_message}")
            arguments["accelerator"] = "cpu"
            if not isinstance(arguments.get("devices"), int) or arguments["devices"] < 1:
                arguments["devices"] = 1  # the value selected GPUs

    if arguments.get("num_nodes", 1) != 1:
        raise UserError(
            f"trainer.num_nodes={arguments['num_nodes']} is not supported: a run trains on one machine. "
            "Remove it, or distribute a sweep with hydra/launcher=slurm."
        )
    strategy = arguments.get("strategy", "auto")
    is_distributed = (
        count_devices(arguments) > 1 or isinstance(strategy, DDPStrategy) or str(strategy).startswith("ddp")
    )
    if is_distributed:
        arguments["strategy"] = to_spawn_strategy(strategy)
    plugins = arguments.get("plugins") or []
    plugins = plugins if isinstance(plugins, list) else [plugins]
    has_environment = any(isinstance(plugin, ClusterEnvironment) for plugin in plugins)
    if not has_environment and getattr(strategy, "cluster_environment", None) is None:
        arguments["plugins"] = [*plugins, create_cluster_environment(is_distributed)]
    return arguments


def to_spawn_strategy(strategy: Any) -> Any:
    """Return the spawn variant of the DDP `strategy`.

    Lightning's default reruns the command for each device, which would deadlock on the output directory's lock.
    """
    if isinstance(strategy, DDPStrategy) and not isinstance(strategy, DeepSpeedStrategy):
        if strategy._start_method == "popen":
            strategy._start_method = "spawn"
        return strategy
    if strategy in ("auto", "ddp"):
        return "ddp_spawn"
    if isinstance(strategy, str) and strategy.startswith("ddp"):
        return strategy.replace("ddp_find", "ddp_spawn_find")
    name = strategy if isinstance(strategy, str) else type(strategy).__name__
    raise UserError(f"trainer.strategy={name} would run the whole command once for each device. Use ddp.")


def count_devices(trainer: dict[str, Any]) -> int:
    """Return the number of devices that the Trainer config `trainer` selects on this machine."""
    devices = trainer.get("devices", "auto")
    if devices in ("auto", -1, "-1"):
        return max(1, get_cuda_status()[0]) if get_device_type(trainer) == "cuda" else 1
    if indices := get_gpu_indices(trainer):
        return len(indices)
    return int(devices) if str(devices).isdigit() else 1  # Lightning rejects any other value


def get_gpu_indices(trainer: dict[str, Any]) -> list[int] | None:
    """Return the GPU indices that `trainer["devices"]` lists, as [1] or "1,", or None if it is not such a list."""
    devices = trainer.get("devices")
    if isinstance(devices, str) and "," in devices:
        devices = [index.strip() for index in devices.split(",") if index.strip()]
    if isinstance(devices, list) and devices and all(str(index).isdigit() for index in devices):
        return [int(index) for index in devices]
    return None


def is_single_device(trainer: dict[str, Any]) -> bool:
    """Return whether `trainer["devices"]` means one device on every machine: 1, [1] or "1,", but not "auto"."""
    return str(trainer.get("devices")) == "1" or len(get_gpu_indices(trainer) or []) == 1


def count_requested_gpus(trainer: dict[str, Any]) -> int:
    """Return the number of GPUs to request from a cluster for the Trainer config `trainer`."""
    return count_devices(trainer) if trainer.get("accelerator") in ("gpu", "cuda") else 0


def get_device_type(trainer: dict[str, Any]) -> str:
    """Return the device type of the Trainer config `trainer`, such as "cpu", "cuda" or "mps"."""
    accelerator = trainer.get("accelerator", "auto")
    if accelerator == "gpu":
        return "mps" if MPSAccelerator.is_available() else "cuda"
    if accelerator != "auto":
        return str(accelerator)
    if MPSAccelerator.is_available():
        return "cpu" if get_mps_error(trainer) else "mps"
    return "cuda" if get_cuda_status()[0] else "cpu"


def require_accelerator(trainer: dict[str, Any]) -> None:
    """Raise a UserError if this machine lacks the GPUs that the Trainer config `trainer` selects."""
    count, error_message = get_cuda_status()
    if get_device_type(trainer) == "cuda" and not count:
        raise UserError(
            f"trainer.accelerator={trainer['accelerator']} needs a GPU, and "
            f"{error_message or 'this machine has none.'} Use trainer=cpu, or hydra/launcher=slurm on a login node."
        )
    indices = get_gpu_indices(trainer)
    if indices and get_device_type(trainer) == "cuda" and max(indices) >= count:
        raise UserError(
            f"trainer.devices={trainer['devices']} selects GPU {max(indices)}, but the visible GPUs have the indices "
            f"{list(range(count))}. Select one of them, or use trainer.devices=1."
        )


def get_mps_error(trainer: dict[str, Any]) -> str | None:
    """Return why MPS cannot run the Trainer config `trainer`, or None if it can or is absent."""
    if not MPSAccelerator.is_available():
        return None
    if str(trainer.get("precision")).startswith("64"):
        return "MPS does not support 64-bit precision."
    devices = trainer.get("devices")
    if (isinstance(devices, int) and devices > 1) or str(trainer.get("strategy")).startswith("ddp"):
        return "MPS does not support several processes per run."
    if error_message := probe_device("mps"):  # a virtual machine may report it as available, yet fail to use it
        return f"MPS fails to initialize ({error_message})."
    return None


def probe_device(name: str) -> str | None:
    """Run an operation on the device `name`. Return the first sentence of its error, or None on success."""
    try:
        torch.ones(1, device=name).add(1).item()
    except (RuntimeError, AssertionError) as error:
        return str(error).strip().split("\n")[0].split(". ")[0].rstrip(".")
    return None


@cache
def get_cuda_status() -> tuple[int, str | None]:
    """Return the number of usable GPUs, and an error message if CUDA fails to initialize on them."""
    count, error_message = run_cuda_query(probe_cuda)
    if error_message and FORKED_CUDA_ERROR in error_message:
        count, error_message = probe_cuda()
    if error_message is None or "out of memory" in error_message or "busy" in error_message:  # another GPU may be free
        return count, None
    # Lightning saves the random state of every GPU that it sees, even when it trains on the CPU.
    os.environ["CUDA_VISIBLE_DEVICES"] = ""
    return 0, f"CUDA fails to initialize ({error_message}). Update the driver, or install a compatible build of torch."


def probe_cuda() -> tuple[int, str | None]:
    """Return the GPU count and the result of `probe_device`. This initializes CUDA in the calling process."""
    count = torch.cuda.device_count()
    return count, probe_device("cuda") if count else None


def can_fork() -> bool:
    """Return whether workers can be forked: only on Linux, and only before any code has initialized CUDA."""
    if sys.platform != "linux" or torch.cuda.is_initialized():
        return False
    return not get_cuda_status()[0] or FORKED_CUDA_ERROR not in (run_cuda_query(probe_cuda)[1] or "")


def probe_gpus(indices: Sequence[int] | None = None) -> dict[int, GpuStatus]:
    """Return the status of the GPUs at `indices` (default: all), without creating a CUDA context in this process.

    A second child process queries the GPUs while the first still holds its contexts. In exclusive-process mode that
    fails, unless NVIDIA's Multi-Process Service shares the GPU, which the compute mode alone would not show.
    """
    indices = list(range(get_cuda_status()[0]) if indices is None else indices)
    context = multiprocessing.get_context("fork" if can_fork() else "spawn")
    with ProcessPoolExecutor(1, context) as first_executor, ProcessPoolExecutor(1, context) as second_executor:
        second_executor.submit(read_free_memory, [])  # starts it, so that spawned processes import torch concurrently
        first_free = first_executor.submit(read_free_memory, indices).result()
        second_free = second_executor.submit(read_free_memory, indices).result()
    return {
        index: GpuStatus(free_bytes, is_exclusive=not shared_bytes)
        for index, free_bytes, shared_bytes in zip(indices, first_free, second_free, strict=True)
    }


def read_free_memory(indices: Sequence[int]) -> list[int]:
    """Return the free bytes of each GPU in `indices`. This creates a CUDA context on each."""
    free_bytes = []
    for gpu in indices:
        try:
            free_bytes.append(torch.cuda.mem_get_info(gpu)[0])
        except RuntimeError:  # no memory for a context, or reserved by another process
            free_bytes.append(0)
    return free_bytes


def run_cuda_query(query: Callable[[], Result]) -> Result:
    """Return `query()`, run in a child process if that keeps CUDA uninitialized in this one."""
    if sys.platform != "linux" or not torch.backends.cuda.is_built() or torch.cuda.is_initialized():
        return query()
    with ProcessPoolExecutor(1, multiprocessing.get_context("fork")) as executor:
        return executor.submit(query).result()


@contextmanager
def hide_gpus() -> Iterator[None]:
    """Hide all GPUs within the block. A new Trainer counts them, which initializes CUDA on MIG partitions."""
    get_cuda_status()  # caches the status while the GPUs are visible
    with env_override({"CUDA_VISIBLE_DEVICES": ""}), warnings.catch_warnings():
        # The Trainer that trains repeats this warning if it really runs on the CPU.
        warnings.filterwarnings("ignore", ".*AMP with fp16 is not supported on CPU")
        yield
