"""The workers and GPUs that a sweep requests. CUDA, Ray and Slurm are mocked."""

import os
import sys
import warnings
from pathlib import Path
from types import SimpleNamespace
from unittest.mock import MagicMock

import pytest
import synthetic_data
import torch
from filelock import FileLock, Timeout

from seedbed.errors import UserError
from seedbed.sweep import resources, runner
from seedbed.sweep.compose import compose_sweep
from seedbed.sweep.executors.support import is_stackable
from seedbed.sweep.launcher import slurm
from seedbed.sweep.plan import group_compatible_jobs
from seedbed.training.checks.preflight import check_job
from seedbed.utils import devices, limits
from seedbed.utils.limits import GpuStatus

pytestmark = [
    pytest.mark.skipif(sys.platform != "linux", reason="only forked processes inherit the mocks"),
    pytest.mark.usefixtures("mock_cpu_machine"),
]
GB = 2**30


@pytest.fixture
def exclusive_gpus(tmp_path, monkeypatch):
    """Three GPUs. Those added to the returned set accept one process, which holds them until it exits."""
    exclusive, contexts = set(), {}

    def get_memory_info(index):
        (tmp_path / f"context-{index}-{os.getpid()}").touch()
        if index in exclusive:
            try:
                contexts.setdefault(index, FileLock(tmp_path / f"gpu{index}.lock")).acquire(timeout=0)
            except Timeout:
                raise RuntimeError("CUDA-capable device(s) is/are busy or unavailable") from None
        return 40 * GB, 40 * GB

    monkeypatch.setattr(torch.backends.cuda, "is_built", lambda: True)
    monkeypatch.setattr(torch.cuda, "is_initialized", lambda: False)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 3)
    monkeypatch.setattr(torch.cuda, "mem_get_info", get_memory_info)
    monkeypatch.setattr(devices, "get_cuda_status", lambda: (3, None))
    monkeypatch.setattr(devices, "can_fork", lambda: True)
    monkeypatch.setattr(limits, "count_usable_cores", lambda: 16)
    monkeypatch.setattr(limits, "get_available_memory", lambda: 64 * GB)
    return exclusive


def create_job(data=None, **trainer):
    config = {"trainer": {"accelerator": "auto", "devices": 1} | trainer, "data": data or {}, "baselines": True}
    return SimpleNamespace(config=config | {"refit": False, "metric": None}, run_directory=Path("none"))


def create_group(bytes_per_job=2**20, is_size_known=True, **trainer):
    return SimpleNamespace(jobs=[create_job(**trainer)] * 64, bytes_per_job=bytes_per_job, is_size_known=is_size_known)


def allocate_group(worker_count=None, **arguments):
    return resources.allocate_local_workers([create_group(**arguments)], worker_count)


def plan_gpus(*device_selections, requested=None):
    groups = [create_group(devices=selection) for selection in device_selections]
    return resources.allocate_local_workers(groups, requested).gpus


def test_parent_process_never_queries_cuda(tmp_path, monkeypatch):
    """On MIG partitions, even counting the GPUs initializes CUDA."""
    parent_pid, queries = os.getpid(), []

    def count_gpus():
        if os.getpid() == parent_pid and os.environ["CUDA_VISIBLE_DEVICES"]:
            queries.append("device_count")
        return len(os.environ["CUDA_VISIBLE_DEVICES"])

    monkeypatch.setattr(torch.backends.cuda, "is_built", lambda: True)
    monkeypatch.setattr(torch.cuda, "is_initialized", lambda: False)
    monkeypatch.setattr(torch.cuda, "device_count", count_gpus)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: count_gpus() > 0)
    monkeypatch.setattr(torch.cuda, "_lazy_init", lambda: queries.append("init"))
    monkeypatch.setattr(torch.cuda, "mem_get_info", lambda gpu: (10 * GB, 10 * GB))
    monkeypatch.setattr(devices, "probe_device", lambda name: None)
    jobs = compose_sweep(f"{synthetic_data.write_arrays(tmp_path)} model=mlp seed=1,2".split(), tmp_path)
    launcher = resources.create_local_launcher(group_compatible_jobs(jobs)[1], 2)
    assert (launcher.allocation.gpus, launcher.start_method, queries) == ([0, 0], "fork", [])

    # As if a user's code had initialized CUDA.
    monkeypatch.setattr(devices, "probe_device", lambda name: "Cannot re-initialize CUDA in forked subprocess")
    assert resources.create_local_launcher([create_group(accelerator="cpu")], 1).start_method == "spawn"


def test_workers_share_gpus_as_their_memory_allows(exclusive_gpus, monkeypatch):
    statuses = {index: GpuStatus(free_bytes) for index, free_bytes in enumerate([7 * GB, 0, 40 * GB])}
    monkeypatch.setattr(devices, "probe_gpus", lambda indices: statuses)
    assert allocate_group(bytes_per_job=GB).gpus == [2, 0, 2, 0, 2, 2]
    assert allocate_group(bytes_per_job=30 * GB).gpus == [2]
    assert allocate_group(is_size_known=False).gpus == [2, 0]
    assert allocate_group(accelerator="cpu").gpus == [None] * 16


def test_spare_workers_need_spare_memory_and_a_cpu(exclusive_gpus, monkeypatch):
    monkeypatch.setattr(limits, "count_usable_cores", lambda: 4)
    monkeypatch.setattr(devices, "probe_gpus", lambda indices: {0: GpuStatus(40 * GB)})
    assert allocate_group(accelerator="cpu").spare_count == 3
    assert allocate_group(worker_count=4, accelerator="cpu").spare_count == 0
    assert allocate_group(bytes_per_job=10 * GB, accelerator="cpu").spare_count == 0
    assert allocate_group().spare_count == 0


def test_exclusive_gpu_gets_one_worker(exclusive_gpus, tmp_path, capsys):
    exclusive_gpus.add(1)
    assert plan_gpus(1) == [0, 1, 2, 0, 2, 0, 2, 0, 2]
    assert plan_gpus(1, requested=20).count(1) == 1
    exclusive_gpus.update({0, 2})
    assert plan_gpus(1, requested=7) == [0, 1, 2]
    assert "hydra.launcher.workers=7 is reduced to 3" in capsys.readouterr().out
    assert not list(tmp_path.glob(f"context-*-{os.getpid()}"))


def test_occupied_exclusive_gpu_gets_no_worker(exclusive_gpus, tmp_path):
    exclusive_gpus.update({0, 1, 2})
    with FileLock(tmp_path / "gpu0.lock"):
        assert plan_gpus(1) == [1, 2]
        with pytest.raises(UserError, match=r"indices \[0\].*exclusive-process mode"):
            plan_gpus([0])


@pytest.mark.parametrize("selection, index", [([1], 1), ([0], 0), ("2,", 2)])
def test_selected_gpu_gets_all_workers(exclusive_gpus, tmp_path, selection, index):
    assert plan_gpus(selection) == [index] * 4
    assert {path.name.split("-")[1] for path in tmp_path.glob("context-*")} == {str(index)}
    assert devices.resolve_device_arguments({"devices": selection}, print)["devices"] == [index]


def test_other_device_selections_are_not_overridden(exclusive_gpus):
    assert plan_gpus([0], [1]) == plan_gpus(1, [1]) == plan_gpus([0, 1]) == plan_gpus("auto") == [None]
    with pytest.raises(UserError, match=r"selects GPU 3.*\[0, 1, 2\]"):
        plan_gpus([3])
    with pytest.raises(UserError, match="Use trainer.devices=1"):
        resources.create_cluster_launcher("slurm", [create_job(accelerator="gpu", devices=[1])], Path())


def test_selected_gpu_keeps_cohorts(tmp_path):
    (job,) = compose_sweep(
        f"{synthetic_data.write_arrays(tmp_path)} model=mlp trainer=gpu trainer.devices=[1]".split(), tmp_path
    )
    assert is_stackable(check_job(job))


def test_mixed_precision_on_gpu_does_not_warn_about_cpu(tmp_path):
    (job,) = compose_sweep(
        f"{synthetic_data.write_arrays(tmp_path)} model=mlp trainer=gpu trainer.precision=16-mixed".split(), tmp_path
    )
    with warnings.catch_warnings(record=True, action="always") as caught:
        check_job(job)
    assert not [warning for warning in caught if "fp16" in str(warning.message)]


def test_baseline_process_leaves_gpus_to_workers(exclusive_gpus, monkeypatch):
    chronos = {"pretrained": "amazon/chronos-2"}
    cpu_job, plain_job = create_job(data=chronos, accelerator="cpu"), create_job(data={"path": "a.csv"})
    jobs = [cpu_job, plain_job, create_job(data=chronos | {"path": "b.csv"})]
    assert runner.select_baseline_jobs(jobs) == [cpu_job, plain_job]

    visible_gpus = []
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "0")
    monkeypatch.setattr(runner, "prepare_baselines", lambda _: visible_gpus.append(os.environ["CUDA_VISIBLE_DEVICES"]))
    runner.prepare_baselines_on_cpu(jobs)
    assert visible_gpus == [""]


@pytest.mark.parametrize(
    "accelerator, gpus, expected", [("auto", None, 1), ("auto", 0.5, 0.5), ("gpu", 0, 0), ("cpu", None, 0)]
)
def test_ray_gpu_request_follows_options_and_jobs(monkeypatch, accelerator, gpus, expected):
    monkeypatch.setitem(sys.modules, "ray", MagicMock(cluster_resources=lambda: {"CPU": 8, "GPU": 2}))
    jobs = [create_job(accelerator=accelerator)]
    assert resources.create_cluster_launcher("ray", jobs, Path(), workers=None, cpus=1, gpus=gpus).gpu_count == expected


def test_login_node_submits_gpu_jobs_and_polls_rarely(train, tmp_path, monkeypatch):
    sleep_seconds, submitit = [], MagicMock()
    executor = submitit.AutoExecutor.return_value
    executor.submit.return_value.done.side_effect = lambda: sum(sleep_seconds) >= 60
    monkeypatch.setitem(sys.modules, "submitit", submitit)
    monkeypatch.setattr(slurm, "time", SimpleNamespace(sleep=sleep_seconds.append))
    train(f"-m {synthetic_data.write_arrays(tmp_path)} model=linear trainer=gpu hydra/launcher=slurm")
    assert executor.update_parameters.call_args.kwargs["gpus_per_node"] == 1
    assert executor.submit.return_value.done.call_count <= 10
    assert executor.submit.call_args.args[2].args[0].status_interval_seconds >= 10
