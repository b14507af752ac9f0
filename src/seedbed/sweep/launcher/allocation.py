"""Divides this machine's cores, memory and GPUs among local workers."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from seedbed.errors import UserError
from seedbed.sweep.launcher.base import ResourceRequest
from seedbed.utils import limits
from seedbed.utils.console import print_once
from seedbed.utils.limits import GpuStatus

WORKER_BYTES = 300 << 20
GPU_WORKER_BYTES = 1 << 30  # for a process's CUDA context and libraries, on the GPU and again on the host
MAX_WORKERS_PER_GPU = 4


@dataclass
class WorkerAllocation:
    """The resources of the local workers."""

    gpus: list[int | None]  # each worker's GPU index, or None
    thread_count: int  # per worker
    memory_per_worker: int  # in bytes, on the device that the worker computes on
    spare_count: int = 0  # additional workers that fit in memory, but oversubscribe the cores


def allocate_workers(
    request: ResourceRequest,
    job_count: int,
    memory_bytes: int,
    gpu_statuses: Mapping[int, GpuStatus],
    worker_count: int | None = None,
) -> WorkerAllocation:
    """Allocate workers for `job_count` jobs in `memory_bytes` of host memory, on the GPUs of `gpu_statuses`, if any.

    `worker_count` defaults to as many as the cores and memory allow, since small jobs gain little from more threads.
    """
    core_count = limits.count_usable_cores()
    max_workers = max(1, core_count // request.cpu_count)
    slots: Sequence[int | None] = [None] * max_workers
    worker_bytes = WORKER_BYTES + request.memory_bytes
    if gpu_statuses:
        slots = list_gpu_slots(gpu_statuses, request)[: max(max_workers, len(gpu_statuses))]
        worker_bytes = WORKER_BYTES + GPU_WORKER_BYTES
    count = worker_count or max(1, min(len(slots), memory_bytes // worker_bytes, job_count))

    shareable_slots = [gpu for gpu in slots if gpu is None or not gpu_statuses[gpu].is_exclusive]
    gpus = [*slots, *shareable_slots * count][:count]
    if len(gpus) < count:
        print_once(f"hydra.launcher.workers={count} is reduced to {len(gpus)}: each GPU accepts only one process.")
        count = len(gpus)
    thread_count = min(max(1, core_count // count), int(os.environ.get("OMP_NUM_THREADS") or core_count))
    gpu_bytes = [gpu_statuses[gpu].free_bytes // gpus.count(gpu) - GPU_WORKER_BYTES for gpu in gpus if gpu is not None]
    spare_count = 0
    if request.gpu_count == 0 and not worker_count:
        # Spare workers use at most half of the memory, since request.memory_bytes is only an estimate.
        spare_count = min(max(0, memory_bytes // (2 * worker_bytes) - count), count - 1)
    return WorkerAllocation(gpus, thread_count, min(gpu_bytes, default=memory_bytes // count), spare_count)


def list_gpu_slots(statuses: Mapping[int, GpuStatus], request: ResourceRequest) -> list[int]:
    """Return a GPU index for each worker whose `request` fits. All GPUs in `statuses` are filled round-robin."""
    usable = sorted((gpu for gpu in statuses if statuses[gpu].free_bytes), key=lambda gpu: -statuses[gpu].free_bytes)
    if not usable:
        raise UserError(
            f"No worker can start on the GPUs with the indices {list(statuses)}: they are out of memory, or in "
            "exclusive-process mode and in use. End the process that holds them (see nvidia-smi), or use trainer=cpu."
        )
    slots = []
    for worker_index in range(MAX_WORKERS_PER_GPU if request.is_memory_known else 1):
        for gpu in usable:
            capacity = statuses[gpu].free_bytes // (GPU_WORKER_BYTES + 2 * request.memory_bytes)
            if worker_index < (min(capacity, 1) if statuses[gpu].is_exclusive else capacity):
                slots.append(gpu)
    return slots or usable[:1]
