"""The inputs of a job besides its config, and the check that those of a stored run are unchanged."""

import os
import re
import sys
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, suppress
from datetime import datetime
from functools import cache
from pathlib import Path
from typing import Any

import psutil

from seedbed.results import audit, files
from seedbed.results.inputs import ABSENT, Inputs, compute_version, format_path, import_time_inputs, read_journal
from seedbed.results.source_hash import find_imported_modules, find_local_source, summarize_module, summarize_source
from seedbed.training.datamodules import create_input_recorder, find_input_paths, get_project_root
from seedbed.training.job import Job
from seedbed.training.task_selection import get_task_config
from seedbed.utils.config_tree import list_strings, list_targets
from seedbed.utils.hashing import stat_files

# The code of every job. It includes all executors for single runs too, so that both have one source hash.
SHARED_CODE_NAMES = ("seedbed.run", "seedbed.sweep.executors.registry")
NUMERICAL_LIBRARIES = {"torch", "lightning", "numpy", "scipy", "pandas", "scikit-learn"}
DYNAMIC_IMPORTS = {"import_module", "__import__", "get_class", "get_method", "get_object", "instantiate", "locate"}

configured_modules: set[str] = set()  # the modules reachable from the config of any job in this process


def list_code_names(job: Job, data: Any) -> list[str]:
    """Return each `_target_` of `job`, and each other value of its config that names something in a local module."""
    config = {key: value for key, value in job.config.items() if key != "logger"}
    names = set(list_targets(config))
    if data.default_task:
        names |= {get_task_config(config, data.default_task)["_target_"], "seedbed.tasks.losses"}
    dotted_names = {text for text in list_strings(config) if re.fullmatch(r"[^\W\d]\w*(\.\w+)+", text)}
    return sorted(names | {name for name in dotted_names - names if find_imported_modules(name)})


def find_user_modules(job: Job, data: Any) -> set[str]:
    """Return the local modules outside seedbed that are reachable from the config of `job` and from `data`."""
    modules = find_imported_modules(*list_code_names(job, data))
    configured_modules.update(modules)
    return {name for name in modules if name.partition(".")[0] != "seedbed"}


def list_initial_inputs(job: Job, data: Any) -> Inputs:
    """Return the inputs that are known before `job` trains: libraries, environment variables and earlier reads."""
    keys = {f"library:{name}" for name in NUMERICAL_LIBRARIES}
    inputs = dict(data.undeclared_inputs)
    for module in find_user_modules(job, data):
        summary = summarize_module(module)
        packages = {name.partition(".")[0] for name in summary.imports} - sys.stdlib_module_names - {"seedbed"}
        keys |= {f"library:{name}" for name in packages if not find_local_source(name)}
        if summary.identifiers & {"environ", "getenv"}:
            keys |= {f"variable:{text}" for text in summary.strings if re.fullmatch(r"[A-Z][A-Z0-9_]+", text)}
        inputs |= import_time_inputs[find_local_source(module) or ""]
    return inputs | {key: get_current_version(key) for key in sorted(keys)}


def record_inputs(jobs: Sequence[Job]) -> AbstractContextManager:
    """Return a context in which every file that this process reads is recorded as an input of `jobs`."""
    return create_input_recorder(jobs).record()


def collect_inputs(job: Job, data: Any) -> Inputs:
    """Return all inputs of `job`, which has just been trained and evaluated."""
    root, modules = get_project_root(), find_user_modules(job, data)
    inputs = read_journal(job.run_directory / files.INPUTS)
    for source_path in find_dynamic_imports(modules):
        inputs[f"source:{format_path(source_path, root)}"] = summarize_source(audit.executed_sources[source_path]).hash
        inputs = import_time_inputs[source_path] | inputs

    # C libraries read files without an audit event. A file that was written since the request is an output.
    requested_at = datetime.fromisoformat(files.read_json(job.run_directory / files.JOB)["requested_at"]).timestamp()
    for path in list_possible_inputs(job, modules):
        if all(modified_at < requested_at * 1e9 for _, _, modified_at in stat_files([path])):
            key = f"{'directory' if path.is_dir() else 'file'}:{format_path(path, root)}"
            inputs.setdefault(key, compute_version(key, root))

    def is_deleted(key: str) -> bool:  # a temporary file
        return key.startswith(("file:", "listing:")) and not (root / key.partition(":")[2]).exists()

    return {key: version for key, version in sorted(inputs.items()) if not is_deleted(key)}


def find_dynamic_imports(user_modules: set[str]) -> list[str]:
    """Return the executed source files that `user_modules` may have loaded without an import statement."""
    imports_by_name = any(summarize_module(name).identifiers & DYNAMIC_IMPORTS for name in user_modules)
    static_modules = {"__main__", *(user_modules if imports_by_name else configured_modules)}
    static_paths = {find_local_source(name) for name in static_modules}
    package_directory = str(Path(audit.__file__).parents[1]) + os.sep
    paths = audit.executed_sources.keys() if imports_by_name else audit.observed_imports
    return [path for path in paths - static_paths if not path.startswith(package_directory) and os.path.exists(path)]


def list_possible_inputs(job: Job, user_modules: set[str]) -> Iterator[Path]:
    """Yield the paths that the config or the code of `job` names, and the files that the process holds open."""
    config_keys = job.config.keys() - {"data", "logger", "paths", "ckpt_path"}
    yield from find_input_paths({key: job.config[key] for key in config_keys})
    names = {text for module in user_modules for text in summarize_module(module).strings if len(text) < 256}
    if user_modules:
        with suppress(psutil.Error):
            names |= {file.path for file in psutil.Process().open_files() if getattr(file, "mode", "r") == "r"}
    paths = [get_project_root() / os.path.expanduser(name) for name in names if not audit.is_installed(name)]
    yield from (path for path in paths if os.path.isfile(path) and path.suffix != ".py")


@cache
def get_cached_version(key: str, root: Path) -> str:
    """Return `compute_version(key, root)`, cached across seeds. Each command clears the cache first."""
    return compute_version(key, root)


def get_current_version(key: str) -> str:
    """Return the current version of the input `key`, cached unless it is an environment variable."""
    is_set_by_job = key.startswith("variable:")  # through hydra.job.env_set
    return (compute_version if is_set_by_job else get_cached_version)(key, get_project_root())


def find_changed_input(run_directory: Path) -> str | None:
    """Describe an input of the finished or interrupted run in `run_directory` that has changed since, if any has."""
    result_path = run_directory / files.RESULT
    if result_path.exists():
        inputs = files.read_json(result_path).get("inputs", {})
    else:
        inputs = read_journal(run_directory / files.INPUTS)
    for key, version in inputs.items():
        if (current := get_current_version(key)) != version:
            kind, _, name = key.partition(":")
            subject = f"the {kind} {name}" if kind in ("library", "variable") else name
            return f"{subject} has {'been removed' if current == ABSENT else 'changed'}"
    return None
