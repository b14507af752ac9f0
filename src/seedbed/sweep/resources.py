"""Derives a resource request from a sweep's Trainer configs, and creates the launcher for it."""

import math
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch

from seedbed.errors import UserError
from seedbed.sweep.launcher.allocation import WorkerAllocation, allocate_workers
from seedbed.sweep.launcher.base import Launcher, ResourceRequest
from seedbed.sweep.launcher.local import LocalLauncher
from seedbed.sweep.launcher.ray import RayLauncher
from seedbed.sweep.launcher.slurm import SlurmLauncher
from seedbed.sweep.plan import JobGroup
from seedbed.training.artifacts.run_directory import is_finished
from seedbed.training.job import Job
from seedbed.utils import devices, limits

BASELINE_PROCESS_BYTES = 600 << 20  # reserved for the process that fits the baselines concurrently


def create_local_launcher(groups: Sequence[JobGroup], worker_count: int | None) -> LocalLauncher:
    """Create the launcher for `groups` on this machine. A `worker_count` of None selects it automatically."""
    allocation = allocate_local_workers(groups, worker_count)
    # Without set_device, each worker would create a CUDA context on GPU 0, which may accept only one process.
    return LocalLauncher(allocation, "fork" if devices.can_fork() else "spawn", torch.cuda.set_device)


def allocate_local_workers(groups: Sequence[JobGroup], worker_count: int | None) -> WorkerAllocation:
    """Allocate `worker_count` workers for the unfinished jobs of `groups`, on the devices that they select."""
    memory_bytes = limits.get_available_memory()
    trainers = [group.jobs[0].config["trainer"] for group in groups]
    for trainer in trainers:
        devices.require_accelerator(trainer)
    selections = [devices.get_gpu_indices(trainer) for trainer in trainers]
    if not all(map(devices.is_single_device, trainers)) or any(indices != selections[0] for indices in selections):
        # Each job keeps its trainer.devices, so they run sequentially.
        return WorkerAllocation([None], limits.count_usable_cores(), memory_bytes)

    if any(group.jobs[0].config["baselines"] for group in groups):
        memory_bytes -= min(BASELINE_PROCESS_BYTES, memory_bytes // 2)
    device_types = set(map(devices.get_device_type, trainers))
    request = ResourceRequest(
        gpu_count=int(device_types != {"cpu"}),
        memory_bytes=max(group.bytes_per_job for group in groups),
        is_memory_known=all(group.is_size_known for group in groups),
    )
    gpu_statuses = devices.probe_gpus(selections[0]) if device_types == {"cuda"} else {}
    job_count = sum(not is_finished(job) for group in groups for job in group.jobs)
    return allocate_workers(request, job_count, memory_bytes, gpu_statuses, worker_count)


def create_cluster_launcher(engine: str, jobs: Sequence[Job], sweep_directory: Path, **options: Any) -> Launcher:
    """Create the "slurm" or "ray" launcher from the `options` of hydra.launcher. `jobs` set the default GPU count."""
    trainers = [job.config["trainer"] for job in jobs]
    job_gpu_count = max(map(devices.count_requested_gpus, trainers))
    gpu_count = options.pop("gpus_per_node" if engine == "slurm" else "gpus", None)
    if gpu_count is None and job_gpu_count:
        gpu_count = job_gpu_count
    if engine == "slurm":
        check_gpu_indices(trainers, gpu_count)
        request = ResourceRequest(options.pop("cpus_per_task"), gpu_count)
        return SlurmLauncher(request, options.pop("workers"), sweep_directory / ".submitit", **options)

    if gpu_count is None and all(trainer.get("accelerator") == "cpu" for trainer in trainers):
        gpu_count = 0
    check_gpu_indices(trainers, 1 if gpu_count is None else gpu_count)
    return RayLauncher(ResourceRequest(options.pop("cpus"), gpu_count), options.pop("workers"), **options)


def check_gpu_indices(trainers: Sequence[dict[str, Any]], gpu_count: float | None) -> None:
    """Raise a UserError if one of `trainers` selects an index beyond the `gpu_count` GPUs of a cluster's worker."""
    for trainer in trainers:
        indices = devices.get_gpu_indices(trainer)
        if gpu_count and indices and max(indices) >= math.ceil(gpu_count):
            raise UserError(
                f"trainer.devices={trainer['devices']} selects GPUs by index, but the cluster assigns {gpu_count:g} "
                f"to each worker and numbers them from 0. Use trainer.devices={len(indices)}."
            )
