"""A job's fingerprint, and the selection and preparation of its run directory."""

import itertools
import traceback
from collections.abc import Mapping
from contextlib import suppress
from datetime import UTC, datetime
from functools import cache
from pathlib import Path
from typing import Any

import yaml
from hydra.utils import to_absolute_path

from seedbed.data.base import Data
from seedbed.errors import UserError
from seedbed.results import files
from seedbed.results.inputs import format_path
from seedbed.results.source_hash import compute_source_hash
from seedbed.training.artifacts.job_inputs import (
    SHARED_CODE_NAMES,
    find_changed_input,
    list_code_names,
    list_initial_inputs,
)
from seedbed.training.artifacts.loader_hash import compute_loader_hash, get_loader_config
from seedbed.training.datamodules import (
    compute_content_hash,
    create_input_recorder,
    get_project_root,
    resolve_data_config,
)
from seedbed.training.job import Job
from seedbed.utils.console import print_once
from seedbed.utils.hashing import compute_hash, hash_files, stat_files


def compute_source_hashes(job: Job, data: Any) -> dict[str, str]:
    """Return the source hash of seedbed's shared code, and of each name in `list_code_names(job, data)`."""
    hashes = {name: compute_source_hash(name) for name in list_code_names(job, data)}
    return {"seedbed": compute_source_hash(*SHARED_CODE_NAMES)} | hashes


def compute_data_versions(job: Job, data: Any) -> dict[str, str]:
    """Return the version of the data's content under its config, and that of its files under their paths."""
    if isinstance(data, Data):
        versions = {f"config:{compute_hash(resolve_data_config(job.config))}": compute_content_hash(data)}
    else:
        versions = {f"config:{compute_hash(get_loader_config(job))}": compute_loader_hash(job, data)}
    if data.files:
        paths = sorted(format_path(path, get_project_root()) for path in data.files)
        versions[f"files:{compute_hash(paths)}"] = data.fingerprint
    return versions


def build_job_record(job: Job, data: Any) -> dict[str, Any]:
    """Return the content of job.json for `job` and its loaded `data`."""
    settings, fold = dict(job.settings), {}
    if isinstance(data, Data):  # folds are repetitions of one configuration
        settings.pop("data.fold", None)
        fold = {} if data.fold is None else {"fold": data.fold}
    checkpoint_hash = None
    if job.config["ckpt_path"]:
        checkpoint_path = Path(to_absolute_path(job.config["ckpt_path"]))
        checkpoint_hash = None if job.run_directory in checkpoint_path.parents else hash_files([checkpoint_path])
    sources, data_versions = compute_source_hashes(job, data), compute_data_versions(job, data)
    requested = [job.config[key] for key in ("seed", "baselines", "probes", "test")]
    request = compute_hash(job.settings, requested, checkpoint_hash, list(data_versions.values()), sources)
    fingerprint = {
        "job": request,
        "request": request,  # hash of everything that is known before training
        "data": data.fingerprint,
        "data_versions": data_versions,
        "code": compute_hash(sources),
        "sources": sources,
    }
    record = {"choices": job.choices, "settings": settings, "overrides": job.overrides, "fingerprint": fingerprint}
    return {"seed": job.config["seed"], **fold, **record}


@cache
def get_request_time() -> str:
    """Return one timestamp for all jobs of a command, so that none supersedes another. Commands clear the cache."""
    return datetime.now(UTC).isoformat()


def read_job_record(job: Job) -> dict[str, Any]:
    """Return the content of job.json in the run directory of `job`."""
    return files.read_json(job.run_directory / files.JOB)


def is_finished(job: Job) -> bool:
    """Return whether the run directory of `job` contains result.json."""
    return (job.run_directory / files.RESULT).exists()


def prepare_run_directory(job: Job, data: Any, checked_inputs: Mapping[str, str], rename_on_conflict: bool) -> Job:
    """Write job.json for `job` and its `data`, and return the job with its final run directory.

    A directory with a different run is never overwritten: `rename_on_conflict` selects another directory, and
    otherwise a UserError is raised. `checked_inputs` are the files that the preflight checks read.
    """
    record = build_job_record(job, data)
    if rename_on_conflict:
        job, record["fingerprint"]["job"] = find_run_directory(job, record["fingerprint"]["request"])
    elif difference := find_difference(job.run_directory, record["fingerprint"]["request"]):
        if is_finished(job) or any(job.run_directory.glob("checkpoints/*.ckpt")):
            raise UserError(
                f"{job.run_directory} holds a run with other settings, data or code ({difference}). "
                "Choose another hydra.run.dir, or delete that directory."
            )
        (job.run_directory / files.INPUTS).unlink(missing_ok=True)
    if rename_on_conflict or not is_finished(job):
        # Of several versions of a job, the report shows the most recently requested.
        files.write_json(job.run_directory / files.JOB, record | {"requested_at": get_request_time()})
    if not is_finished(job):
        create_input_recorder([job]).add({**checked_inputs, **list_initial_inputs(job, data)})
        (job.run_directory / files.ERROR).unlink(missing_ok=True)
        (job.run_directory / ".hydra").mkdir(exist_ok=True)
        (job.run_directory / ".hydra" / "config.yaml").write_text(dump_yaml(job.config))
        (job.run_directory / ".hydra" / "overrides.yaml").write_text(dump_yaml(job.overrides))
    return job


def dump_yaml(content: Any) -> str:
    """Return `content` as YAML, using the much faster C emitter if PyYAML has it."""
    return yaml.dump(content, Dumper=getattr(yaml, "CSafeDumper", yaml.SafeDumper), sort_keys=False)


def read_fingerprint(run_directory: Path) -> dict[str, Any]:
    """Return the `fingerprint` entry of job.json in `run_directory`, or {} if there is no such file."""
    path = run_directory / files.JOB
    return files.read_json(path)["fingerprint"] if path.exists() else {}


def find_difference(run_directory: Path, request: str) -> str | None:
    """Describe why the run in `run_directory`, if any, cannot be reused for the job with the hash `request`."""
    stored = read_fingerprint(run_directory)
    if stored and stored.get("request") != request:
        return "its fingerprint differs"
    return find_changed_input(run_directory)


def find_run_directory(job: Job, request: str) -> tuple[Job, str]:
    """Return `job` in the first directory that is unused or matches the hash `request`, and its fingerprint."""
    fingerprint, change = request, None
    suffixes = (compute_hash(request, index)[:8] for index in itertools.count())
    base_name = job.run_directory.name
    for name in itertools.chain([base_name], (f"{base_name}-{suffix}" for suffix in suffixes)):
        run_directory = job.run_directory.with_name(name)
        stored = read_fingerprint(run_directory)
        difference = find_difference(run_directory, request)
        if not difference:
            break
        if stored.get("request") == request:  # cohorts and trackers must not resume that run
            fingerprint, change = compute_hash(stored["job"]), difference
    if change and not stored:
        print_once(f"Training again, because {change} since the stored runs.")
    return job.with_run_directory(run_directory), stored.get("job", fingerprint)


def require_unchanged(job: Job, data: Any) -> None:
    """Raise a UserError if `data` or the code of `job` no longer matches the fingerprint in job.json."""
    stored = read_fingerprint(job.run_directory)
    is_replaced = stored and stored["data"] != data.fingerprint
    # An external loader reads its files lazily, and may write cache files beside them.
    is_edited = not isinstance(data, Data) and not set(data.stamp) <= set(stat_files(data.files))
    if is_replaced or (is_edited and hash_files(data.files) != data.fingerprint):
        raise UserError("The data's files changed after this command began. Run it again, to train on the new ones.")
    if stored and stored["code"] != compute_hash(compute_source_hashes(job, data)):
        raise UserError("The job's code was edited after this command began. Run it again, to train the new code.")


def record_failure(job: Job, error: BaseException) -> None:
    """Write `error` to error.txt of `job`. If that fails, as on a full disk, the run counts as unfinished."""
    lines = str(error).strip().splitlines() or [""]
    reason = lines[0] if isinstance(error, UserError) else f"{type(error).__name__}: {lines[0]}"
    with suppress(OSError):
        text = f"{reason}\n\n{''.join(traceback.format_exception(error))}"
        (job.run_directory / files.ERROR).write_text(text, encoding="utf-8")
