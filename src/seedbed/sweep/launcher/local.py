"""The launcher for this machine's cores and GPUs."""

import multiprocessing
import os
from collections.abc import Callable
from concurrent.futures import Future, ProcessPoolExecutor
from typing import Any

from seedbed.sweep.launcher.allocation import WorkerAllocation
from seedbed.sweep.launcher.base import JobFunction, Launcher
from seedbed.utils.process_tree import exit_with_parent, kill_process_tree


class Worker:
    """A pool of one process, so that a crash breaks no other worker's job."""

    def __init__(self, start_method: str) -> None:
        self.pool = ProcessPoolExecutor(1, multiprocessing.get_context(start_method), initializer=exit_with_parent)
        other_processes = set(multiprocessing.active_children())
        # This starts the process without waiting for it, so that spawned workers run their imports concurrently.
        self.future: Future = self.pool.submit(os.getpid)
        self.processes = set(multiprocessing.active_children()) - other_processes

    def is_broken(self) -> bool:
        """Return whether the last call, which must be done, raised an error, or the process has exited."""
        return self.future.exception() is not None or not any(process.is_alive() for process in self.processes)

    def submit(self, function: Callable, *arguments: Any) -> Future:
        """Queue the call `function(*arguments)`."""
        self.future = self.pool.submit(function, *arguments)
        return self.future

    def exit_when_idle(self) -> None:
        """Let the process exit, and free its memory, after the queued calls."""
        self.pool.shutdown(wait=False)

    def close(self) -> None:
        """Kill the process and its descendants."""
        for process in self.processes:
            if process.pid and process.is_alive():
                kill_process_tree(process.pid)
        self.pool.shutdown()


class LocalLauncher(Launcher):
    """Runs jobs in reusable worker processes, which start on demand.

    Args:
        allocation: The workers' GPUs, threads and memory.
        start_method: "spawn", or "fork", with which workers inherit the imported modules and loaded data.
        initialize_gpu: Called with its GPU index in each new worker that has one.
    """

    def __init__(
        self, allocation: WorkerAllocation, start_method: str, initialize_gpu: Callable[[int], Any] | None = None
    ) -> None:
        self.allocation, self.start_method, self.initialize_gpu = allocation, start_method, initialize_gpu
        self.worker_count, self.memory_per_worker = len(allocation.gpus), allocation.memory_per_worker
        self.spare_count = allocation.spare_count if start_method == "fork" else 0  # spawning costs what they save
        self.workers: dict[int, Worker] = {}

    def submit(self, function: JobFunction, can_share_core: bool = False) -> Future | None:
        spare_slots = [None] * self.spare_count if can_share_core else []
        for slot, gpu_index in enumerate([*self.allocation.gpus, *spare_slots]):
            worker = self.workers.get(slot)
            if worker and not worker.future.done():
                continue
            if worker and worker.is_broken():
                worker.close()
                worker = None
            if worker is None:
                worker = self.workers[slot] = Worker(self.start_method)
                if gpu_index is not None and self.initialize_gpu:
                    worker.submit(self.initialize_gpu, gpu_index)
            return worker.submit(function, self.allocation.thread_count, gpu_index)
        return None

    def close(self) -> None:
        for worker in self.workers.values():
            worker.close()
