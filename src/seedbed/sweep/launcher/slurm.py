"""The launcher for Slurm, through submitit."""

import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from seedbed.errors import UserError, import_extra
from seedbed.sweep.launcher.base import JobFunction, JobHandle, Launcher, ResourceRequest, run_on_cluster
from seedbed.utils import limits

SLURM_POLL_SECONDS = 10.0  # each poll reads from a file system that the whole cluster shares


class SlurmLauncher(Launcher):
    """Runs each job as a Slurm job.

    Args:
        request: The CPU and GPU counts of each Slurm job.
        max_workers: The limit on queued and running Slurm jobs.
        log_directory: The directory for submitit's files.
        cluster: "slurm", or "local" to run the jobs on this machine.
        parameters: Further arguments of submitit's `update_parameters`, such as `mem_gb`. None values are omitted.
    """

    def __init__(
        self, request: ResourceRequest, max_workers: int, log_directory: Path, cluster: str = "slurm", **parameters: Any
    ) -> None:
        submitit = import_extra("submitit")
        try:
            self.executor = submitit.AutoExecutor(log_directory, cluster=cluster)
        except RuntimeError as error:
            raise UserError(f"Slurm is not available ({error}). Try hydra.launcher.cluster=local.") from error
        parameters |= {"cpus_per_task": request.cpu_count, "gpus_per_node": request.gpu_count}
        self.executor.update_parameters(**{key: value for key, value in parameters.items() if value is not None})
        self.worker_count, self.cpu_count = max_workers, request.cpu_count
        self.memory_per_worker = int((parameters.get("mem_gb") or 0) * 2**30) or limits.get_available_memory()
        if cluster == "slurm":
            self.poll_interval_seconds = SLURM_POLL_SECONDS
        self.running: list[Any] = []

    def submit(self, function: JobFunction, can_share_core: bool = False) -> JobHandle | None:
        self.running = [job for job in self.running if not job.done()]
        if len(self.running) >= self.worker_count:
            return None
        self.running.append(self.executor.submit(run_on_cluster, Path.cwd(), function, self.cpu_count))
        return self.running[-1]

    def wait(self, handles: Sequence[JobHandle]) -> None:
        time.sleep(self.poll_interval_seconds)

    def close(self) -> None:
        for job in self.running:
            if not job.done():
                job.cancel(check=False)
