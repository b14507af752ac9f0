"""The callable that a launcher runs in a worker. It tries each executor in turn, then saves the results."""

import gc
import json
import os
import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import torch

from seedbed.errors import UserError
from seedbed.run import evaluate_and_save
from seedbed.sweep.executors.base import Executor, UnsupportedJobError
from seedbed.sweep.executors.registry import EXECUTORS
from seedbed.sweep.hydra_job import enter_job_environment, run_as_hydra_job
from seedbed.training.artifacts.run_directory import is_finished, read_job_record, record_failure
from seedbed.training.baselines import get_fitted_baselines, has_baselines
from seedbed.training.builders import build_components
from seedbed.training.history import FitResult
from seedbed.training.job import Job
from seedbed.training.loggers import build_loggers, close_loggers
from seedbed.training.persistence import track_fingerprints
from seedbed.training.refit import FitRequest, fit_with_refits
from seedbed.training.trackers import finish_wandb_runs, open_wandb_loggers
from seedbed.utils.hashing import compute_hash
from seedbed.utils.process import prepare_process
from seedbed.utils.storage import write_atomically

STRICT_MODE_VARIABLE = "SEEDBED_STRICT_EXECUTOR"  # if it is 1, any fallback from the first executor fails the job


@dataclass
class WorkItem:
    """The `jobs` that one worker trains together. Their status and checkpoint files are in the shared `directory`."""

    jobs: list[Job]
    directory: Path
    excluded_executors: tuple[str, ...] = ()  # the names of those that do not support these jobs
    can_share_core: bool = False
    status_interval_seconds: float = 0.25

    def __post_init__(self) -> None:
        self.job_fingerprints = [read_job_record(job)["fingerprint"]["job"] for job in self.jobs]

    def get_path(self, suffix: str) -> Path:
        """Return the path of this item's file with `suffix`."""
        return self.directory / f"{compute_hash(self.job_fingerprints)}.{suffix}"

    def read_status(self) -> dict:
        """Return the completed fraction ("done") and the fallback messages ("notes") that the worker has written."""
        with suppress(OSError, ValueError):
            return json.loads(self.get_path("status").read_text())
        return {"done": 0.0, "notes": []}


class StatusWriter:
    """A progress reporter that writes the status file of `work_item`."""

    def __init__(self, work_item: WorkItem) -> None:
        self.path, self.interval_seconds = work_item.get_path("status"), work_item.status_interval_seconds
        self.next_write_time = 0.0
        self.messages: list[str] = []
        self.offset, self.scale = 0.0, 1.0  # from the fraction of the current fit to that of the work item

    def __call__(self, fraction: float) -> None:
        if time.monotonic() >= self.next_write_time:
            status = {"done": self.offset + self.scale * fraction, "notes": self.messages}
            # On Windows a file cannot be replaced while the parent reads it, which must not fail the run.
            with suppress(OSError), write_atomically(self.path) as temporary_path:
                temporary_path.write_text(json.dumps(status))
            self.next_write_time = time.monotonic() + self.interval_seconds

    def add_message(self, message: str) -> None:
        """Write `message` to the status file at once."""
        self.messages.append(message)
        self.next_write_time = 0.0
        self(0.0)


def run_work_item(work_item: WorkItem, threads: int, gpu: int | None = None) -> None:
    """Train the unfinished jobs of `work_item` on `threads` CPU threads and the GPU with index `gpu`."""
    prepare_process()
    torch.set_num_threads(threads)
    if gpu is not None:
        work_item = replace(work_item, jobs=[replace(job, devices=[gpu]) for job in work_item.jobs])
    try:
        train_jobs(work_item, StatusWriter(work_item))
    finally:
        finish_wandb_runs(open_wandb_loggers, failed=True)  # a worker exits without running atexit handlers
        gc.collect()  # a Trainer and its module form a reference cycle, which holds the cached batches
        torch.cuda.empty_cache()  # for the workers that share this GPU


def train_jobs(work_item: WorkItem, status: StatusWriter) -> None:
    """Train the jobs of `work_item` together if an executor can, and otherwise one at a time."""
    jobs = work_item.jobs
    if len(jobs) > 1:
        with enter_job_environment(jobs[0]):
            if try_executors(work_item, status):
                return
    for index, job in enumerate(jobs):
        status.offset, status.scale = index / len(jobs), 1 / len(jobs)
        try:
            if not is_finished(job):
                run_as_hydra_job(job, partial(try_executors, replace(work_item, jobs=[job]), status))
        except Exception as error:
            if is_time_limit(error):
                raise
            record_failure(job, error)
    remove_finished_checkpoints(work_item)


def list_executors(work_item: WorkItem) -> list[Executor]:
    """Return the executors that may train all jobs of `work_item` in one call, in order of preference."""
    has_lightning_checkpoints = any((job.run_directory / "checkpoints").exists() for job in work_item.jobs)
    return [
        executor
        for executor in (EXECUTORS[-1:] if has_lightning_checkpoints else EXECUTORS)
        if executor.name not in work_item.excluded_executors and (executor.is_concurrent or len(work_item.jobs) == 1)
    ]


def try_executors(work_item: WorkItem, status: StatusWriter) -> bool:
    """Train and save the jobs of `work_item` with the first executor that succeeds. Return whether one did."""
    jobs, executors = work_item.jobs, list_executors(work_item)
    if EXECUTORS[0] not in executors:
        forbid_fallback(f"The {EXECUTORS[0].name} executor cannot train {jobs[0].name}")
    with track_fingerprints(jobs):
        for index, executor in enumerate(executors):
            requests = [
                FitRequest(job, [] if is_finished(job) else build_loggers(job, executor.is_concurrent)) for job in jobs
            ]
            try:
                fits_by_job = fit_with_refits(requests, partial(fit_with_executor, executor, work_item, status))
            except Exception as error:
                if executor is EXECUTORS[-1]:
                    raise
                fallback = next((other.description for other in executors[index + 1 :]), "one job at a time")
                handle_executor_error(error, work_item, requests)
                status.add_message(f"Falling back to {fallback}: {describe_error(error)}")
                continue
            save_results(requests, fits_by_job)
            remove_finished_checkpoints(work_item)
            return True
    return False


def fit_with_executor(
    executor: Executor, work_item: WorkItem, status: StatusWriter, requests: Sequence[FitRequest]
) -> list[FitResult]:
    """Run `requests`, the first fits or one round of refits of `work_item`, on `executor`, reporting to `status`."""
    checkpoint_path = work_item.get_path(f"{executor.name}-{len(requests[0].train_splits)}.ckpt")
    return [replace(fit, executor=executor.name) for fit in executor.fit(requests, status, checkpoint_path)]


def handle_executor_error(error: Exception, work_item: WorkItem, requests: Sequence[FitRequest]) -> None:
    """Close the loggers of `requests`, and re-raise `error` unless another executor should retry `work_item`."""
    for request in requests:
        with suppress(OSError):
            close_loggers(request.loggers, failed=True)
    has_progress = bool(list_checkpoints(work_item))
    if isinstance(error, OSError) or is_time_limit(error) or (is_out_of_memory(error) and has_progress):
        raise error  # the executor is not at fault, and resumes when the command is repeated
    forbid_fallback(describe_error(error))
    for request in requests:
        for events_path in request.job.run_directory.glob("events.out.*") if request.loggers else ():
            events_path.unlink()


def forbid_fallback(reason: str) -> None:
    """Raise a UserError with `reason` in strict mode."""
    if os.environ.get(STRICT_MODE_VARIABLE) == "1":
        raise UserError(f"{STRICT_MODE_VARIABLE}=1 forbids a fallback to another executor: {reason}.")


def save_results(requests: Sequence[FitRequest], fits_by_job: list[list[FitResult]]) -> None:
    """Evaluate and save the job of each of `requests` from its fits. One job's failure does not affect the others."""
    for request, fits in zip(requests, fits_by_job, strict=True):
        try:
            if not is_finished(request.job):
                evaluate_and_save(fits, request.loggers)
        except Exception as error:
            if is_time_limit(error) or len(requests) == 1:
                raise
            record_failure(request.job, error)


def describe_error(error: Exception) -> str:
    """Return `error` as a short reason for a fallback."""
    if isinstance(error, UnsupportedJobError):
        return str(error)
    return f"{type(error).__name__}: {str(error).split('.')[0][:100]}"


def is_time_limit(error: Exception) -> bool:
    """Return whether submitit raised `error`, as its signal handler does at any point once the time limit is near."""
    return type(error).__module__.startswith("submitit") or type(error).__name__ == "UncompletedJobError"


def is_out_of_memory(error: Exception) -> bool:
    """Return whether `error` reports a failed allocation on the host or a device."""
    phrases = ("out of memory", "can't allocate memory", "not enough memory")
    return isinstance(error, MemoryError | torch.OutOfMemoryError) or any(phrase in str(error) for phrase in phrases)


def list_checkpoints(work_item: WorkItem) -> list[Path]:
    """Return the checkpoints that executors have saved for `work_item`."""
    return list(work_item.directory.glob(work_item.get_path("*.ckpt").name))


def remove_finished_checkpoints(work_item: WorkItem) -> None:
    """Delete the checkpoints of `work_item` once all its jobs have finished, under whichever executor."""
    if all(map(is_finished, work_item.jobs)):
        for path in list_checkpoints(work_item):
            path.unlink()


def prepare_baselines(jobs: list[Job]) -> None:
    """Fill the baseline cache for `jobs` while the networks train. An error here recurs when a run needs them."""
    prepare_process()
    torch.set_num_threads(1)
    for job in jobs:
        with enter_job_environment(job):
            components = build_components(job)
            if has_baselines(components) and components.data_adapter.can_fit_baselines:
                get_fitted_baselines(components)
