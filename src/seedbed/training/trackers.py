"""Weights & Biases and MLflow: one named run per job, with its config, grouped by sweep."""

import os
import secrets
from argparse import Namespace
from functools import partial
from pathlib import Path
from typing import Any

from hydra.utils import to_absolute_path
from lightning.fabric.utilities.logger import _convert_params, _flatten_dict
from lightning.pytorch.loggers import Logger, MLFlowLogger, WandbLogger
from lightning.pytorch.utilities import rank_zero_only

from seedbed.errors import import_extra
from seedbed.training.artifacts.run_directory import read_job_record
from seedbed.training.instantiate import (
    build_object,
    import_target,
    is_subclass,
    resolve_target,
    translate_config_errors,
)
from seedbed.training.job import Job
from seedbed.utils.hashing import compute_hash
from seedbed.utils.storage import lock_cache_entry

MLFLOW_STORE = "logs/mlflow.db"
open_wandb_loggers: list[WandbLogger] = []


def get_tracker_package(node: Any) -> str | None:
    """Return "wandb" or "mlflow" if the logger config `node` names a logger of that package."""
    target = import_target(node["_target_"]) if isinstance(node, dict) and node.get("_target_") else None
    if is_subclass(target, WandbLogger):
        return "wandb"
    return "mlflow" if is_subclass(target, MLFlowLogger) else None


def import_trackers(job: Job) -> None:
    """Import the tracker packages of `job`, so that a missing one fails early and forked workers share the import."""
    for node in (job.config["logger"] or {}).values():
        if package := get_tracker_package(node):
            import_extra(package)


def get_sweep_name(job: Job) -> str | None:
    """Return the name of the sweep directory above `job`, which holds the command's lock file, or None."""
    for directory in (job.run_directory, *job.run_directory.parents):
        if (directory / ".lock").exists():
            return None if directory == job.run_directory else directory.name
    return None


def get_run_name(job: Job) -> str:
    """Return the name of `job` in a tracker: its overrides, except those of the logger."""
    overrides = [override for override in job.overrides if not override.lstrip("+~").startswith("logger")]
    return " ".join(overrides) or job.run_directory.name


def get_run_id_path(job: Job, *scope: Any) -> Path:
    """Return the file with the ID of the run of `job` in the tracker `scope`, which a resumed job continues."""
    return job.run_directory / f".tracker-{compute_hash(read_job_record(job)['fingerprint']['job'], *scope)[:8]}"


def build_wandb_logger(key: str, node: dict, job: Job, is_concurrent: bool) -> Logger:
    """Build the WandbLogger `node` at config `key` for `job`. With `is_concurrent`, other runs stay open."""
    import_extra("wandb")
    path = get_run_id_path(job, key, node.get("project"))
    if not path.exists():
        path.write_text(secrets.token_hex(6))
    sweep = get_sweep_name(job)
    if sweep:
        os.environ.setdefault("WANDB_SILENT", "true")  # or each run prints over the progress bar
    defaults = {"name": get_run_name(job), "group": sweep, "id": path.read_text(), "save_dir": str(job.run_directory)}
    arguments: dict[str, Any] = {name: value for name, value in defaults.items() if node.get(name) is None}
    # W&B reads a dot as nesting, where `model` could not be both a choice and a config group.
    choices = {f"choices.{group}": name for group, name in job.choices.items()}
    run_config = {"seed": job.config["seed"], "folder": str(job.run_directory), **choices, **job.settings}
    arguments["config"] = run_config | (node.get("config") or {})
    if is_concurrent:
        arguments["reinit"] = "create_new"  # several runs are open at once, and none is the global `wandb.run`
    else:
        finish_wandb_runs(open_wandb_loggers, failed=True)  # Lightning would add to one that an error left open
    logger_class, configured = resolve_target(key, node)
    with translate_config_errors(key):
        logger = logger_class(**configured | arguments)
    open_wandb_loggers.append(logger)
    return logger


def finish_wandb_runs(loggers: list[Any], failed: bool) -> None:
    """End the W&B runs of `loggers`, as `failed` or not. Lightning leaves them open for the next job to write to."""
    for logger in [logger for logger in open_wandb_loggers if logger in loggers]:
        open_wandb_loggers.remove(logger)
        if logger._experiment is not None:  # `experiment` would start a run that has not begun
            logger.experiment.finish(exit_code=int(failed))


def build_mlflow_logger(key: str, node: dict, job: Job) -> Logger:
    """Build the MLFlowLogger `node` at config `key` for `job`. The default store is MLFLOW_STORE."""
    import_extra("mlflow")
    uri = node.get("tracking_uri") or os.environ.get("MLFLOW_TRACKING_URI")
    if not uri and not node.get("save_dir"):
        store = Path(to_absolute_path(MLFLOW_STORE))
        store.parent.mkdir(exist_ok=True)
        uri = f"sqlite:///{store.as_posix()}"
    tags = {**job.choices, "seed": job.config["seed"], "folder": job.run_directory, "sweep": get_sweep_name(job)}
    tags |= node.get("tags") or {}
    arguments = {
        "tracking_uri": uri,
        "run_name": node.get("run_name") or get_run_name(job),
        "tags": {name: str(value) for name, value in tags.items() if value is not None},
    }
    path = get_run_id_path(job, key, uri, node.get("experiment_name"))
    # One process at a time, since the first creates the store's tables and the experiment.
    with lock_cache_entry(f"mlflow-{compute_hash(uri, node.get('save_dir'))}"):
        logger = build_object(key, node, **arguments)
        if path.exists() and not node.get("run_id") and has_mlflow_run(uri, path.read_text()):
            logger = build_object(key, node, **arguments, run_id=path.read_text())
        path.write_text(logger.run_id)
    logger.log_hyperparams = partial(log_new_parameters, logger)  # each Trainer calls it with the module's hparams
    logger.log_hyperparams(job.settings)
    return logger


def has_mlflow_run(uri: str | None, run_id: str) -> bool:
    """Return whether the MLflow store at `uri` has an active run with `run_id`."""
    mlflow = import_extra("mlflow")
    try:
        return mlflow.MlflowClient(uri).get_run(run_id).info.lifecycle_stage == "active"
    except mlflow.MlflowException:
        return False


def log_new_parameters(logger: MLFlowLogger, params: dict[str, Any] | Namespace) -> None:
    """Log those of `params` that the run of `logger` does not have yet.

    MLflow raises an error if a parameter changes, as a repr with a memory address does in every new process.
    """
    if rank_zero_only.rank == 0:  # type: ignore[attr-defined]
        logged = logger.experiment.get_run(logger.run_id).data.params
        flattened = _flatten_dict(_convert_params(params))  # the names under which Lightning logs them
        type(logger).log_hyperparams(logger, {name: value for name, value in flattened.items() if name not in logged})
