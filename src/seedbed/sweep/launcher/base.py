"""The interface of a launcher, and the resource request of the jobs that it runs."""

import os
import sys
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from concurrent import futures
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Protocol

# A picklable callable, which a worker calls with its thread count and its GPU index.
# The index is None without a GPU, and on a cluster, which sets CUDA_VISIBLE_DEVICES instead.
JobFunction = Callable[[int, int | None], Any]


@dataclass(frozen=True)
class ResourceRequest:
    """The resources of one job. A launcher derives its worker count from them."""

    cpu_count: int = 1
    gpu_count: float | None = 0  # None requests one GPU if any is available; a fraction shares one
    memory_bytes: int = 0  # an estimate, excluding the process's own overhead
    is_memory_known: bool = True  # if not, local workers do not share a GPU


class JobHandle(Protocol):
    """A submitted job. This is the subset of `concurrent.futures.Future` that submitit's jobs have too."""

    def done(self) -> bool: ...
    def result(self) -> Any: ...


class Launcher(ABC):
    """Runs jobs concurrently. A job that fails or crashes raises from its own handle, and stops no other."""

    worker_count: int
    memory_per_worker: int  # in bytes, on the device that the worker computes on
    poll_interval_seconds = 0.4

    @abstractmethod
    def submit(self, function: JobFunction, can_share_core: bool = False) -> JobHandle | None:
        """Start `function`, or return None if all workers are busy. `can_share_core` permits oversubscription."""

    def wait(self, handles: Sequence[Any]) -> None:
        """Block until one of `handles` is done, for at most `poll_interval_seconds`."""
        futures.wait(handles, self.poll_interval_seconds, futures.FIRST_COMPLETED)

    @abstractmethod
    def close(self) -> None:
        """Terminate the running jobs and release the workers."""


def run_on_cluster(working_directory: Path, function: JobFunction, thread_count: int, hide_gpus: bool = False) -> Any:
    """Call `function` in `working_directory`, against which relative paths and local modules resolve."""
    if hide_gpus:  # otherwise every worker without an assigned GPU would use GPU 0
        os.environ["CUDA_VISIBLE_DEVICES"] = ""
    os.chdir(working_directory)
    sys.path.append(str(working_directory))
    return function(thread_count, None)
