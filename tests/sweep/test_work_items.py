"""Work items are scheduled without idle cores, and survive interruptions."""

from concurrent.futures import Future
from pathlib import Path
from types import SimpleNamespace

import pytest
import torch
from synthetic_data import write_arrays

from seedbed.sweep import plan
from seedbed.sweep.compose import compose_sweep
from seedbed.sweep.executors.cohort import Cohort
from seedbed.sweep.executors.support import is_stackable
from seedbed.sweep.launcher import local
from seedbed.sweep.launcher.allocation import WorkerAllocation
from seedbed.sweep.work import run_work_item
from seedbed.training.artifacts.run_directory import is_finished
from seedbed.training.builders import build_components

GB = 2**30


class UncompletedJobError(RuntimeError):
    """The error that submitit raises at the time limit."""


def plan_items(overrides, directory, worker_count=1):
    jobs = compose_sweep(f"{write_arrays(directory)} {overrides} baselines=false logger=none".split(), directory)
    return plan.plan_work_items(plan.group_compatible_jobs(jobs)[1], directory / ".cohorts", worker_count, GB)


@pytest.mark.parametrize("seed_count, expected_count", [(3, 3), (4, 2)])
def test_incomplete_last_round_starts_on_a_spare_worker(tmp_path, monkeypatch, seed_count, expected_count):
    items = plan_items(f"model=mlp callbacks=none +trainer.min_steps=1 seed=range({seed_count})", tmp_path, 2)
    busy_worker = SimpleNamespace(future=Future(), submit=lambda *arguments: "started")
    monkeypatch.setattr(local, "Worker", lambda start_method: busy_worker)
    launcher = local.LocalLauncher(WorkerAllocation([None, None], 1, GB, spare_count=1), "fork")
    assert [launcher.submit(print, item.can_share_core) for item in items].count("started") == expected_count


def test_gpu_vectorizes_larger_networks_than_cpu(tmp_path):
    jobs = compose_sweep(f"{write_arrays(tmp_path)} model=mlp model.hidden=[800,800] trainer=cpu,gpu".split(), tmp_path)
    assert [is_stackable(build_components(job)) for job in jobs] == [False, True]


@pytest.mark.parametrize("error", [UncompletedJobError("timed out"), torch.OutOfMemoryError("CUDA out of memory")])
def test_time_limit_or_out_of_memory_keeps_cohort_checkpoint(tmp_path, monkeypatch, error):
    (item,) = plan_items("model=mlp seed=1,2 trainer=cpu trainer.max_epochs=3", tmp_path)
    epochs, start_epoch = [], Cohort.on_train_epoch_start

    def fail_once(cohort):
        epochs.append(cohort.stub.current_epoch)
        if epochs == [0, 1]:
            raise error
        start_epoch(cohort)

    monkeypatch.setattr(Cohort, "on_train_epoch_start", fail_once)
    with pytest.raises(type(error)):
        run_work_item(item, 1)
    run_work_item(item, 1)
    assert epochs == [0, 1, 1, 2] and all(map(is_finished, item.jobs))


def test_locked_status_file_fails_no_job(tmp_path, monkeypatch):
    """On Windows, a file cannot be replaced while the parent process reads it."""
    (item,) = plan_items("model=linear seed=1,2 trainer=cpu trainer.max_epochs=1", tmp_path)
    denied_paths, replace = [], Path.replace

    def replace_unless_status(path, target):
        if target.suffix == ".status":
            denied_paths.append(target)
            raise PermissionError("Access is denied")
        return replace(path, target)

    monkeypatch.setattr(Path, "replace", replace_unless_status)
    run_work_item(item, 1)
    assert denied_paths and all(map(is_finished, item.jobs))
