"""Input size limits, which are checked before loading, and this machine's available resources."""

from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import psutil

from seedbed.errors import UserError

MAX_TABLE_BYTES = 4e9  # uncompressed
MAX_WORKBOOK_BYTES = 1e8
MAX_FILES = 2_000_000  # images or texts in one directory

CGROUP_ROOT = Path("/sys/fs/cgroup")
PROCESS_CGROUP_FILE = Path("/proc/self/cgroup")
# The limit file, the usage file and the page-cache keys of memory.stat, in cgroup versions 2 and 1.
MEMORY_FILES = (
    ("memory.max", "memory.current", ("active_file", "inactive_file")),
    ("memory.limit_in_bytes", "memory.usage_in_bytes", ("total_active_file", "total_inactive_file")),
)


@dataclass
class GpuStatus:
    """The availability of one GPU to a worker process."""

    free_bytes: int  # 0 if no CUDA context can be created
    is_exclusive: bool = False  # whether it accepts only one process


def list_cgroup_directories(controller: str) -> list[Path]:
    """Return the directories of this process's cgroup for `controller` and its ancestors, which may set limits."""
    directories = []
    with suppress(OSError):  # only Linux has cgroups
        for line in PROCESS_CGROUP_FILE.read_text().splitlines():
            _, controllers, group = line.split(":", 2)
            if controllers == "" or controller in controllers.split(","):
                path = Path(group.lstrip("/"))
                directories += [CGROUP_ROOT / controllers / directory for directory in (path, *path.parents)]
    return directories


def get_available_memory() -> int:
    """Return the available bytes of host memory, within any cgroup limit. The page cache counts as available."""
    available = psutil.virtual_memory().available
    for directory in list_cgroup_directories("memory"):
        for limit_file, usage_file, page_cache_keys in MEMORY_FILES:
            with suppress(OSError, ValueError):  # no such file, or "max"
                limit = int((directory / limit_file).read_text())
                usage = int((directory / usage_file).read_text())
                stat = dict(line.split() for line in (directory / "memory.stat").read_text().splitlines())
                page_cache = sum(int(stat.get(key, 0)) for key in page_cache_keys)
                available = min(available, max(0, limit - usage + page_cache))
    return available


def count_usable_cores() -> int:
    """Return the number of cores that this process may use, given its CPU affinity and any cgroup quota."""
    import joblib  # deferred, since only training needs it

    core_count = joblib.cpu_count()
    for directory in list_cgroup_directories("cpu"):  # joblib reads only the root cgroup, not that of a Slurm job
        for names in (["cpu.max"], ["cpu.cfs_quota_us", "cpu.cfs_period_us"]):
            with suppress(OSError, ValueError):  # no such file, or "max"
                quota, period = map(int, " ".join((directory / name).read_text() for name in names).split())
                if quota > 0:
                    core_count = min(core_count, max(1, round(quota / period)))
    return core_count


def require_memory(required_bytes: float, subject: str, remedy: str) -> None:
    """Raise a UserError that names `subject` and `remedy` if `required_bytes` exceeds the available memory."""
    available = get_available_memory()
    if required_bytes > available:
        raise UserError(
            f"{subject} needs about {required_bytes / 1e9:,.1f} GB of memory, and {available / 1e9:,.1f} GB "
            f"is free. {remedy}"
        )


def require_size(size: float, limit: float, name: str, remedy: str) -> None:
    """Raise a UserError that gives `name` and `remedy` if `size` exceeds `limit`. Both are in bytes."""
    if size > limit:
        raise UserError(f"{name} holds {size / 1e6:,.0f} MB, and the limit is {limit / 1e6:,.0f} MB. {remedy}")
