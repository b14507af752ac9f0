"""The launchers run arbitrary callables, without torch."""

import multiprocessing
import os
import subprocess
import sys
import time
from concurrent.futures import Future
from contextlib import closing
from unittest.mock import MagicMock

import pytest

from seedbed.sweep.launcher.allocation import WorkerAllocation
from seedbed.sweep.launcher.base import ResourceRequest
from seedbed.sweep.launcher.local import LocalLauncher
from seedbed.sweep.launcher.ray import RayLauncher

TORCH_FREE_SCRIPT = """
import os, sys
from concurrent.futures.process import BrokenProcessPool
from seedbed.sweep.launcher import allocation, base, local, ray, slurm

def crash(thread_count, gpu_index):
    os._exit(1)

def describe_worker(thread_count, gpu_index):
    return gpu_index, "torch" in sys.modules

if __name__ == "__main__":
    workers = allocation.allocate_workers(base.ResourceRequest(), 2, 2**32, {}, worker_count=1)
    launcher = local.LocalLauncher(workers, "fork" if sys.platform == "linux" else "spawn")
    assert isinstance(launcher.submit(crash).exception(), BrokenProcessPool)
    print(*launcher.submit(describe_worker).result(), "torch" in sys.modules)
    launcher.close()
"""


def test_launcher_survives_a_crash_and_never_imports_torch(tmp_path):
    (tmp_path / "script.py").write_text(TORCH_FREE_SCRIPT)
    output = subprocess.check_output([sys.executable, "script.py"], cwd=tmp_path, text=True)
    assert output.split() == ["None", "False", "False"]


def test_spawned_workers_start_concurrently(monkeypatch):
    monkeypatch.setattr(Future, "result", lambda *_: pytest.fail("waited for a worker's imports"))
    other_processes = set(multiprocessing.active_children())
    with closing(LocalLauncher(WorkerAllocation([None, None], 1, 2**30), "spawn")) as launcher:
        handles = [launcher.submit(print) for _ in range(3)]
        processes = set(multiprocessing.active_children()) - other_processes
    time.sleep(0.05)
    assert len(processes) == 2 and handles[2] is None and not any(process.is_alive() for process in processes)


@pytest.mark.parametrize("requested, expected, max_calls", [(None, 1, 1), (0.5, 0.5, 1), (0, 0, 0)])
def test_ray_worker_uses_only_its_assigned_gpu(monkeypatch, requested, expected, max_calls):
    ray = MagicMock(cluster_resources=lambda: {"CPU": 8, "GPU": 2})
    monkeypatch.setitem(sys.modules, "ray", ray)
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "0")
    monkeypatch.setattr(sys, "path", list(sys.path))
    launcher = RayLauncher(ResourceRequest(gpu_count=requested))
    assert ray.remote.call_args.kwargs == {"num_cpus": 1, "num_gpus": expected, "max_calls": max_calls}
    assert launcher.worker_count == (2 / expected if expected else 8)

    launcher.submit(lambda *_: os.environ["CUDA_VISIBLE_DEVICES"])
    (remote_function,), call = ray.remote.return_value.call_args.args, launcher.remote_function.remote.call_args
    assert remote_function(*call.args, **call.kwargs) == ("0" if expected else "")


@pytest.mark.parametrize("max_workers, expected_count", [(2, 2), (None, 5)])
def test_ray_limits_running_tasks_to_max_workers(monkeypatch, max_workers, expected_count):
    monkeypatch.setitem(sys.modules, "ray", MagicMock(cluster_resources=lambda: {"CPU": 4}))
    launcher = RayLauncher(ResourceRequest(), max_workers)
    launcher.remote_function.remote.return_value.future = Future
    futures = [future for _ in range(5) if (future := launcher.submit(print))]
    assert len(futures) == expected_count
    futures[0].set_result(None)
    assert launcher.submit(print) is not None
