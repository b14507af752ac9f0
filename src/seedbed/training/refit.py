"""The sequence of fits of a job: the first fit, then the refits of `refit=true` or `refit=all`."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

from lightning.pytorch.loggers import Logger

from seedbed.training.datamodules import load_data
from seedbed.training.history import FitResult
from seedbed.training.job import Job


@dataclass(frozen=True)
class FitRequest:
    """One fit of `job` on `train_splits`. A refit has a `first_fit`, and trains for its best number of epochs."""

    job: Job
    loggers: list[Logger] = field(default_factory=list)
    train_splits: tuple[str, ...] = ("train",)
    first_fit: FitResult | None = None


def get_refit_splits(job: Job) -> list[tuple[str, ...]]:
    """Return the training splits of each refit of `job`."""
    refit = job.config["refit"]
    if refit == "all" and job.config["test"]:
        return [("train", "val"), tuple(load_data(job).splits)]
    return [("train", "val")] if refit else []


def fit_with_refits(
    requests: Sequence[FitRequest], fit: Callable[[Sequence[FitRequest]], list[FitResult]]
) -> list[list[FitResult]]:
    """Call `fit` for `requests`, then once per refit for the jobs that have not diverged. Return each job's fits.

    The jobs of `requests` must share their data and their `refit` key.
    """
    fits_by_job = [[first_fit] for first_fit in fit(requests)]
    for train_splits in get_refit_splits(requests[0].job):
        if pending := [fits for fits in fits_by_job if not fits[-1].diverged]:
            refit_requests = [FitRequest(fits[0].components.job, [], train_splits, fits[0]) for fits in pending]
            for fits, refit in zip(pending, fit(refit_requests), strict=True):
                fits.append(refit)
    return fits_by_job
