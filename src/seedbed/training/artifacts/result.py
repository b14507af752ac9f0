"""Writing the files of a finished run, with result.json last. docs/runs.md describes them."""

import math
import platform
import subprocess
from contextlib import suppress
from datetime import UTC, datetime
from functools import cache
from importlib.metadata import version
from typing import Any

import numpy as np
from lightning.pytorch.loggers import Logger
from torch.nn.parameter import is_lazy

from seedbed.metrics import Logged, Metric
from seedbed.results import files
from seedbed.training import probes
from seedbed.training.artifacts.checkpoint import save_model
from seedbed.training.artifacts.job_inputs import collect_inputs
from seedbed.training.artifacts.prediction_files import write_predictions
from seedbed.training.artifacts.run_directory import read_job_record
from seedbed.training.artifacts.signatures import write_signatures
from seedbed.training.artifacts.split_hashes import compute_split_fingerprints
from seedbed.training.baselines import Baselines
from seedbed.training.builders import RunComponents
from seedbed.training.evaluator import Evaluation, Evaluator
from seedbed.training.history import FitResult
from seedbed.training.logged_metrics import infer_metric_from_evaluations, match_logged_metric
from seedbed.training.loggers import log_result
from seedbed.training.scoring import Prediction

SPLIT_ORDER = ("val", "heldout", "test")


def write_result(
    evaluators: list[Evaluator],
    fits: list[FitResult],
    evaluations: dict[str, Evaluation],
    baselines: Baselines,
    loggers: list[Logger],
) -> None:
    """Write the run's files, and log its result to `loggers`.

    `evaluators` and `fits` hold the first fit, then each refit. `evaluations` is keyed by split.
    """
    evaluator, final_components = evaluators[0], evaluators[-1].components
    components, job = evaluator.components, evaluator.components.job
    evaluations = {split: evaluations[split] for split in SPLIT_ORDER if split in evaluations}
    predictions = {split: evaluation.prediction for split, evaluation in evaluations.items() if evaluation.prediction}
    metric = components.metric or infer_metric_from_evaluations(evaluations)
    result = read_job_record(job) | describe_training(components, fits)
    result |= describe_targets(components, evaluations, metric)
    result["fingerprint"] |= compute_split_fingerprints(components, evaluations)
    result["inputs"] = collect_inputs(job, components.data)

    figures = {}
    is_finite = all(np.isfinite(prediction.values).all() for prediction in predictions.values())
    if is_finite and not any(fit.diverged for fit in fits):
        result |= {"status": "finished", "kept_epoch": fits[0].best_epoch}
        if learning_rates := fits[0].curves.get("lr", [])[: fits[0].best_epoch]:
            result["kept_lr"] = learning_rates[-1]
        for split, evaluation in evaluations.items():
            scores = compute_finite_scores(evaluation.prediction, metric) if evaluation.prediction else {}
            logged = evaluation.logged_values
            result["metrics"][split] = scores | logged if isinstance(metric, Logged) else logged | scores
        for name, by_split in baselines.predictions.items():
            result["baselines"][name] = {split: compute_finite_scores(by_split[split], metric) for split in by_split}
        if isinstance(metric, Logged):
            match_logged_metric(metric, result, predictions, baselines)

        intervals = None
        if "test" in predictions:
            intervals = write_predictions(components, predictions, baselines, metric, result)
        if job.config["test"]:
            save_model(final_components, fits[-1].weights, intervals)
            write_signatures(final_components.data, job)
        result |= probes.run_probes(evaluators, fits)
        if loggers and job.config["probes"]["figures"]:
            figures = probes.render_figures(components, evaluator)

    log_result(job, result, figures, loggers)
    training_seconds = sum(fit.seconds for fit in fits)
    result["seconds"] = {"train": training_seconds, "total": training_seconds + evaluator.get_elapsed_seconds()}
    result["finished_at"] = datetime.now(UTC).isoformat()
    files.write_json(job.run_directory / files.RESULT, result)
    (job.run_directory / files.INPUTS).unlink(missing_ok=True)


def compute_finite_scores(prediction: Prediction, metric: Metric | None) -> dict[str, float]:
    """Return the scores of `prediction`, including `metric`, without NaN and infinity, which JSON cannot store."""
    return {name: score for name, score in prediction.compute_scores(metric).items() if math.isfinite(score)}


def describe_training(components: RunComponents, fits: list[FitResult]) -> dict[str, Any]:
    """Return the entries of result.json for the module of `components`, the history of `fits`, and the environment."""
    description = {
        "status": "diverged",  # replaced once the predictions are known to be finite
        "executor": fits[0].executor,
        "parameters": sum(weights.numel() for weights in components.module.parameters() if not is_lazy(weights)),
        "metrics": {},
        "baselines": {},
        "epochs": max(map(len, fits[0].curves.values()), default=0),
        "history": fits[0].curves,
    }
    if fits[0].curve_epochs:
        description["history_epochs"] = fits[0].curve_epochs
    if len(fits) > 1:
        description["refit"] = components.job.config["refit"]
    return description | describe_environment()


def describe_targets(
    components: RunComponents, evaluations: dict[str, Evaluation], metric: Metric | None
) -> dict[str, Any]:
    """Return the entries of result.json for the task and data of `components`, the split sizes, and `metric`."""
    task, labels = components.task, components.data.labels
    for evaluation in evaluations.values():
        if evaluation.prediction:
            task, labels = evaluation.prediction.task, evaluation.prediction.data.labels
    evaluated_sizes = {
        split: len(evaluation.prediction.examples) if evaluation.prediction else evaluation.example_count
        for split, evaluation in evaluations.items()
    }
    sizes = components.data_adapter.get_split_sizes(evaluated_sizes)
    description = {
        "task": task.name if task else None,
        "kind": components.data.kind,
        "metric": metric.name if metric else None,
        "metric_definition": metric.get_definition() if metric else None,
        "sizes": {split: size for split, size in sorted(sizes.items()) if size},
    }
    return description | components.data_adapter.describe() | ({"labels": labels} if labels else {})


@cache
def describe_environment() -> dict[str, Any]:
    """Return the entries of result.json for the library versions and the git commit."""
    packages = ("seedbed", "torch", "lightning", "hydra-core", "numpy", "pandas", "scikit-learn")
    versions = {"python": platform.python_version()} | {name: version(name) for name in packages}
    environment: dict[str, Any] = {"versions": versions}
    with suppress(OSError, subprocess.CalledProcessError):
        command = ["git", "describe", "--always", "--dirty", "--abbrev=40", "--exclude=*"]
        environment["git_commit"] = subprocess.check_output(command, text=True, stderr=subprocess.DEVNULL).strip()
    return environment
