"""Building a job's loggers, and logging its final result."""

from typing import Any

import numpy as np
from lightning.pytorch.loggers import Logger, MLFlowLogger, TensorBoardLogger, WandbLogger
from tensorboard.plugins.hparams.summary_v2 import hparams_pb

from seedbed.training import trackers
from seedbed.training.instantiate import build_object
from seedbed.training.job import Job


def build_loggers(job: Job, is_concurrent: bool = False) -> list[Logger]:
    """Build the loggers of `job`, in its run directory if `save_dir` is null. `is_concurrent`: beside other jobs'."""
    loggers = []
    for name, node in (job.config["logger"] or {}).items():
        if not node:
            continue
        key, package = f"logger.{name}", trackers.get_tracker_package(node)
        if package == "wandb":
            loggers.append(trackers.build_wandb_logger(key, node, job, is_concurrent))
        elif package == "mlflow":
            loggers.append(trackers.build_mlflow_logger(key, node, job))
        elif isinstance(node, dict) and node.get("save_dir", "") is None:
            loggers.append(build_object(key, node, save_dir=str(job.run_directory)))
        else:
            loggers.append(build_object(key, node))
    return loggers


def close_loggers(loggers: list[Logger], failed: bool) -> None:
    """Flush `loggers` and end their runs, with the status that `failed` gives."""
    for logger in loggers:
        logger.finalize("failed" if failed else "success")
    trackers.finish_wandb_runs(loggers, failed)


def log_result(job: Job, result: dict[str, Any], figures: dict[str, np.ndarray], loggers: list[Logger]) -> None:
    """Send the scores in `result`, the hyperparameters of `job` and `figures` (height, width, 3) to `loggers`."""
    metric, step = result["metric"], result.get("kept_epoch", 0)
    scores = {
        f"result/{split}_{metric}": values[metric] for split, values in result["metrics"].items() if metric in values
    }
    hparams = {**job.choices, "seed": result["seed"], "parameters": result["parameters"]}
    for key, value in job.settings.items():
        if (job.get_overrides(key) or key.startswith("optimizer.")) and not key.endswith("_target_"):
            hparams[key] = value if isinstance(value, int | float | str) else str(value)

    for logger in loggers:
        logger.log_metrics(scores | {"result/epochs": result["epochs"]}, step=step)
        if isinstance(logger, TensorBoardLogger):
            # Without the fixed list of columns that log_hyperparams writes, TensorBoard shows those of all runs.
            trial_id = f"{job.name} {result['fingerprint']['job'][:4]}"
            logger.experiment.file_writer.add_summary(hparams_pb(hparams, trial_id=trial_id))
            for tag, image in figures.items():
                logger.experiment.add_image(tag, image, step, dataformats="HWC")
        elif isinstance(logger, MLFlowLogger):  # both trackers received the config when they were built
            trackers.log_new_parameters(logger, {"parameters": result["parameters"]})
        elif isinstance(logger, WandbLogger):
            logger.log_hyperparams({"parameters": result["parameters"]})
        else:
            logger.log_hyperparams(hparams)
    close_loggers(loggers, failed=result["status"] != "finished")
