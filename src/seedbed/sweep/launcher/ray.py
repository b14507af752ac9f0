"""The launcher for a Ray cluster."""

import os
from concurrent.futures import Future
from pathlib import Path

from seedbed.errors import UserError, import_extra
from seedbed.sweep.launcher.base import JobFunction, Launcher, ResourceRequest, run_on_cluster
from seedbed.utils import limits


class RayLauncher(Launcher):
    """Runs each job as a Ray task. Every node needs the same environment and files at the same paths.

    Args:
        request: The resources of each task.
        max_workers: The limit on running tasks. With None, Ray queues them all, so that an autoscaler sees them.
        address: The address for `ray.init`.
    """

    def __init__(self, request: ResourceRequest, max_workers: int | None = None, address: str | None = None) -> None:
        self.ray = ray = import_extra("ray")
        os.environ.setdefault("RAY_USAGE_STATS_ENABLED", "0")
        options = {} if address else {"include_dashboard": False}
        try:
            ray.init(address, log_to_driver=False, logging_level="ERROR", **options)
        except ConnectionError as error:
            raise UserError(
                f"Cannot connect to a Ray cluster at {address}. Start one, or remove hydra.launcher.address."
            ) from error
        resources = ray.cluster_resources()
        cluster_gpus = resources.get("GPU", 0)
        gpu_count = int(cluster_gpus > 0) if request.gpu_count is None else request.gpu_count
        if gpu_count > cluster_gpus:
            ray.shutdown()
            raise UserError(f"A worker requests {gpu_count} GPUs, but the Ray cluster has {cluster_gpus:g}.")
        capacity = resources.get("CPU", 0) / request.cpu_count
        if gpu_count:
            capacity = min(capacity, cluster_gpus / gpu_count)
        self.worker_count = max_workers or max(1, int(capacity))
        self.memory_per_worker = limits.get_available_memory() // min(self.worker_count, limits.count_usable_cores())
        self.max_workers, self.cpu_count, self.gpu_count = max_workers, request.cpu_count, gpu_count
        self.running: list[Future] = []
        # A process stays bound to the first GPU that it has used, so it must not run a second job.
        decorate = ray.remote(num_cpus=self.cpu_count, num_gpus=gpu_count, max_calls=1 if gpu_count else 0)
        self.remote_function = decorate(run_on_cluster)

    def submit(self, function: JobFunction, can_share_core: bool = False) -> Future | None:
        self.running = [future for future in self.running if not future.done()]
        if self.max_workers and len(self.running) >= self.max_workers:
            return None
        reference = self.remote_function.remote(Path.cwd(), function, self.cpu_count, hide_gpus=not self.gpu_count)
        self.running.append(reference.future())
        return self.running[-1]

    def close(self) -> None:
        self.ray.shutdown()
