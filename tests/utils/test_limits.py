"""The memory and CPU limits of a cgroup apply."""

import pytest

from seedbed.errors import UserError
from seedbed.sweep.launcher.allocation import allocate_workers
from seedbed.sweep.launcher.base import ResourceRequest
from seedbed.utils import limits


@pytest.mark.parametrize(
    "membership, files",
    [
        (
            "0::/slurm/job",  # the limit is on a group above the process's own
            {
                "slurm/job/cpu.max": "max 100000",
                "slurm/job/memory.max": "max",
                "slurm/cpu.max": "100000 100000",
                "slurm/memory.max": 900_000_000,
                "slurm/memory.current": 800_000_000,
                "slurm/memory.stat": "anon 600000000\ninactive_file 200000000",
            },
        ),
        (
            "4:memory:/docker/abc\n2:cpu,cpuacct:/docker/abc",  # inside the container, its group is the root
            {
                "cpu,cpuacct/cpu.cfs_quota_us": 50_000,
                "cpu,cpuacct/cpu.cfs_period_us": 100_000,
                "memory/memory.limit_in_bytes": 900_000_000,
                "memory/memory.usage_in_bytes": 800_000_000,
                "memory/memory.stat": "total_inactive_file 200000000",
            },
        ),
    ],
)
def test_cgroup_limits_apply(tmp_path, monkeypatch, membership, files):
    for name, content in (files | {"cgroup": membership}).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(f"{content}\n")
    monkeypatch.setattr(limits, "CGROUP_ROOT", tmp_path)
    monkeypatch.setattr(limits, "PROCESS_CGROUP_FILE", tmp_path / "cgroup")
    assert (limits.count_usable_cores(), limits.get_available_memory()) == (1, 300_000_000)
    with pytest.raises(UserError, match="0.3 GB is free"):
        limits.require_memory(5e8, "This", "")
    assert allocate_workers(ResourceRequest(), 64, 2**40, {}).gpus == [None]
    monkeypatch.setattr(limits, "count_usable_cores", lambda: 64)
    assert allocate_workers(ResourceRequest(), 64, limits.get_available_memory(), {}).gpus == [None]
