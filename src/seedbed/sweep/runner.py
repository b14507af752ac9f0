"""Runs a sweep's jobs on a launcher, under one progress bar."""

import os
from collections import deque
from collections.abc import Sequence
from concurrent.futures.process import BrokenProcessPool
from contextlib import ExitStack, closing
from functools import partial
from pathlib import Path
from typing import Any

import torch

from seedbed.errors import UserError
from seedbed.sweep.launcher.base import JobHandle, Launcher
from seedbed.sweep.launcher.local import Worker
from seedbed.sweep.plan import group_compatible_jobs, plan_work_items
from seedbed.sweep.resources import create_cluster_launcher, create_local_launcher
from seedbed.sweep.work import WorkItem, prepare_baselines, run_work_item
from seedbed.training.artifacts.result import describe_environment
from seedbed.training.artifacts.run_directory import is_finished, record_failure
from seedbed.training.job import Job
from seedbed.utils.console import print_once, show_progress_bar
from seedbed.utils.devices import get_cuda_status, get_device_type
from seedbed.utils.hashing import compute_hash
from seedbed.utils.process import prepare_process
from seedbed.utils.startup import freeze_objects
from seedbed.utils.storage import share_temporary_cache


def run_sweep(jobs: Sequence[Job], sweep_directory: Path, engine: str = "local", **options: Any) -> list[Job]:
    """Train the unfinished `jobs`, and return all of them with their final run directories.

    `engine` and `options` are the keys of hydra.launcher.
    """
    prepare_process()
    torch.set_num_threads(1)  # a process that has used OpenMP's threads cannot be forked
    jobs, groups = group_compatible_jobs(jobs)
    pending_jobs = [job for job in jobs if not is_finished(job)]
    if finished_count := len(jobs) - len(pending_jobs):
        print_once(f"{finished_count} of {len(jobs)} runs are already finished in {sweep_directory}.")
    if not pending_jobs:
        return jobs
    for group in groups:
        if reason := group.unsupported_reasons.get("cohort"):
            print_once(f"Using the standard Lightning Trainer in parallel workers: cohorts do not support {reason}.")

    describe_environment()  # cached, so that forked workers inherit the result
    freeze_objects()  # prevents the garbage collector from copying the pages that workers share
    with ExitStack() as stack:
        launcher: Launcher
        if engine == "local":
            stack.enter_context(share_temporary_cache())
            launcher = create_local_launcher(groups, options["workers"])
            if baseline_jobs := select_baseline_jobs(pending_jobs):
                baseline_worker = stack.enter_context(closing(Worker(launcher.start_method)))
                baseline_worker.submit(prepare_baselines_on_cpu, baseline_jobs)
                baseline_worker.exit_when_idle()
        else:
            launcher = create_cluster_launcher(engine, pending_jobs, sweep_directory, **options)
        stack.callback(launcher.close)
        items = plan_work_items(groups, sweep_directory / ".cohorts", launcher.worker_count, launcher.memory_per_worker)
        run_work_items(items, launcher)
    return jobs


def select_baseline_jobs(jobs: Sequence[Job]) -> list[Job]:
    """Return one of `jobs` for each distinct set of baselines that can be fitted on the CPU."""
    candidates = [job for job in jobs if job.config["baselines"] and not has_gpu_baseline(job)]
    by_key = {compute_hash(job.config["data"], job.config["refit"], job.config["metric"]): job for job in candidates}
    return list(by_key.values())


def has_gpu_baseline(job: Job) -> bool:
    """Return whether `job` runs a pretrained baseline on a GPU, which only the job's own worker may use."""
    return bool((job.config["data"] or {}).get("pretrained")) and get_device_type(job.config["trainer"]) != "cpu"


def prepare_baselines_on_cpu(jobs: list[Job]) -> None:
    """Fit the baselines of `jobs` with all GPUs hidden from this process."""
    os.environ["CUDA_VISIBLE_DEVICES"] = ""
    get_cuda_status.cache_clear()
    prepare_baselines(jobs)


def run_work_items(items: Sequence[WorkItem], launcher: Launcher) -> None:
    """Submit `items` to `launcher` as workers become idle, and show their progress until all are done."""
    for item in items:
        item.get_path("status").unlink(missing_ok=True)  # left by an interrupted command
        item.status_interval_seconds = launcher.poll_interval_seconds
    job_count, completed_count = sum(len(item.jobs) for item in items), 0
    queue = deque(items)
    running: list[tuple[WorkItem, JobHandle]] = []
    with show_progress_bar(f"Training {job_count} runs") as update_progress:
        while queue or running:
            while queue and (handle := launcher.submit(partial(run_work_item, queue[0]), queue[0].can_share_core)):
                running.append((queue.popleft(), handle))
            launcher.wait([handle for _, handle in running])
            partial_count = 0.0
            for item, handle in list(running):
                is_done, status = handle.done(), item.read_status()
                for message in status["notes"]:
                    print_once(message)
                if is_done:
                    running.remove((item, handle))
                    collect_result(item, handle)
                    completed_count += len(item.jobs)
                else:
                    partial_count += status["done"] * len(item.jobs)
            update_progress((completed_count + partial_count) / job_count)


def collect_result(item: WorkItem, handle: JobHandle) -> None:
    """Record the error of `handle`, if any, as the failure of each unfinished job of `item`."""
    try:
        handle.result()
    except Exception as error:
        if isinstance(error, BrokenProcessPool):
            error = UserError("Its worker process died, possibly killed because the system ran out of memory.")
        for job in item.jobs:
            if not is_finished(job):
                record_failure(job, error)
    item.get_path("status").unlink(missing_ok=True)
