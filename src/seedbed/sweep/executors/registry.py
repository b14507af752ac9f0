"""The executors that a sweep tries."""

from seedbed.sweep.executors.base import Executor
from seedbed.sweep.executors.cohort import CohortExecutor
from seedbed.sweep.executors.lightning import LightningExecutor
from seedbed.training.builders import RunComponents

# In order of preference. The last supports every job, and its errors are the job's own.
EXECUTORS: list[Executor] = [CohortExecutor(), LightningExecutor()]


def get_unsupported_reasons(components: RunComponents) -> dict[str, str]:
    """Return the reason of each executor that does not support `components`, by executor name."""
    return {executor.name: reason for executor in EXECUTORS if (reason := executor.get_unsupported_reason(components))}
