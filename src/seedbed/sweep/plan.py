"""Groups a sweep's jobs into the work items that workers train."""

import json
import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from seedbed.sweep.executors.registry import get_unsupported_reasons
from seedbed.sweep.executors.support import get_module_signature, is_stackable
from seedbed.sweep.hydra_job import enter_job_environment
from seedbed.sweep.work import WorkItem
from seedbed.training.artifacts.run_directory import is_finished, prepare_run_directory, read_job_record
from seedbed.training.builders import RunComponents
from seedbed.training.checks.preflight import check_job, estimate_memory_bytes
from seedbed.training.data_summary import print_data_summary
from seedbed.training.datamodules import create_input_recorder, load_data
from seedbed.training.job import Job
from seedbed.training.trackers import import_trackers
from seedbed.utils.hashing import compute_hash
from seedbed.utils.storage import write_atomically

# The members of a cohort may differ in these keys, if their module trees are equal.
PER_MEMBER_KEYS = ("optimizer.lr", "optimizer.weight_decay", "scheduler.max_lr", "model.dropout")
MAX_COHORT_SIZE = 32


@dataclass
class JobGroup:
    """Jobs that could share a cohort."""

    jobs: list[Job]
    unsupported_reasons: dict[str, str]  # by the name of each executor that cannot train them
    stackable: bool  # whether several of them can be vectorized
    bytes_per_job: int
    is_size_known: bool = True  # whether `bytes_per_job` covers the activations and batches


def group_compatible_jobs(jobs: Sequence[Job]) -> tuple[list[Job], list[JobGroup]]:
    """Check `jobs` and prepare their run directories. Return them in order with those directories, and their groups."""
    # Jobs on the same data are consecutive, so that it is loaded once.
    order = sorted(range(len(jobs)), key=lambda index: json.dumps(jobs[index].config.get("data")))
    repetitions: dict[str, list[int]] = defaultdict(list)
    for index in order:
        repetitions[compute_hash(jobs[index].settings, jobs[index].config.get("data"))].append(index)

    groups: dict[str, JobGroup] = {}
    group_by_index: dict[int, JobGroup] = {}
    prepared_jobs = list(jobs)
    for configuration_hash, indices in repetitions.items():
        first_job = jobs[indices[0]]
        with enter_job_environment(first_job):
            with create_input_recorder([first_job], with_journals=False).record() as checked_inputs:
                print_data_summary(first_job, data := load_data(first_job))
                components = check_job(first_job)
            import_trackers(first_job)
            group = create_group(components)
            group = groups.setdefault(compute_cohort_key(components) if group.stackable else configuration_hash, group)
            for index in indices:
                prepared_jobs[index] = prepare_run_directory(jobs[index], data, checked_inputs, rename_on_conflict=True)
                group_by_index[index] = group
    for index in order:
        job, group = prepared_jobs[index], group_by_index[index]
        if all(job.run_directory != other.run_directory for other in group.jobs):  # a duplicate seed runs once
            group.jobs.append(job)
    return prepared_jobs, list(groups.values())


def create_group(components: RunComponents) -> JobGroup:
    """Create an empty group for jobs like that of `components`."""
    reasons = get_unsupported_reasons(components)
    return JobGroup([], reasons, is_stackable(components), estimate_memory_bytes(components), components.is_builtin)


def compute_cohort_key(components: RunComponents) -> str:
    """Hash the parts of `components` that must be equal among the members of a cohort."""
    job = components.job
    shared_settings = {key: value for key, value in job.settings.items() if key not in PER_MEMBER_KEYS}
    return compute_hash(shared_settings, job.config["data"], get_module_signature(components.module))


def plan_work_items(
    groups: Sequence[JobGroup], directory: Path, worker_count: int, memory_per_worker: int
) -> list[WorkItem]:
    """Divide the unfinished jobs of `groups` among `worker_count` workers with `memory_per_worker` bytes each.

    Each cohort's members are stored in `directory` and kept on resume, since the cohort size affects float rounding.
    """
    stored_cohorts = [json.loads(path.read_text()) for path in sorted(directory.glob("*.members"))]
    total_count = sum(not is_finished(job) for group in groups for job in group.jobs)
    items = []
    for group in groups:
        jobs = {read_job_record(job)["fingerprint"]["job"]: job for job in group.jobs}
        for fingerprints in stored_cohorts:
            if jobs.keys() >= set(fingerprints):
                items.append(WorkItem([jobs.pop(fingerprint) for fingerprint in fingerprints], directory))
        pending_jobs = [job for job in jobs.values() if not is_finished(job)]
        # Adjacent members with equal optimizer configs share an optimizer call.
        pending_jobs.sort(key=lambda job: json.dumps(job.config.get("optimizer")))

        item_count = job_count = len(pending_jobs)
        if pending_jobs and group.stackable:
            max_members = memory_per_worker // (2 * group.bytes_per_job)
            item_count = count_cohorts(job_count, total_count, worker_count, max_members)
        for index in range(item_count):
            members = pending_jobs[index * job_count // item_count : (index + 1) * job_count // item_count]
            item = WorkItem(members, directory, excluded_executors=tuple(group.unsupported_reasons))
            items.append(item)
            if len(members) > 1:
                with write_atomically(item.get_path("members")) as temporary_path:
                    temporary_path.write_text(json.dumps(item.job_fingerprints))
    items = [item for item in items if not all(map(is_finished, item.jobs))]

    # An incomplete last round may start with the previous one: five runs on two cores take 2.5 rounds, not 3.
    for item in items[len(items) - len(items) % worker_count :]:
        item.can_share_core = len(item.jobs) == 1
    return items


def count_cohorts(job_count: int, total_count: int, worker_count: int, max_members: int) -> int:
    """Return the number of cohorts of at most `max_members` for `job_count` of a sweep's `total_count` jobs.

    It is the smallest multiple of those jobs' share of `worker_count`.
    """
    max_size = max(1, min(MAX_COHORT_SIZE, max_members))
    worker_share = math.ceil(worker_count * job_count / total_count)
    round_count = math.ceil(job_count / (worker_share * max_size))
    return min(job_count, worker_share * round_count)
