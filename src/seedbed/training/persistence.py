"""The two calls that tie a run to its files: tracking its fingerprints, and saving its results."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from lightning.pytorch.loggers import Logger

from seedbed.training.artifacts.job_inputs import record_inputs
from seedbed.training.artifacts.result import write_result
from seedbed.training.artifacts.run_directory import is_finished, require_unchanged
from seedbed.training.baselines import predict_baselines
from seedbed.training.datamodules import load_data
from seedbed.training.evaluator import Evaluation, Evaluator
from seedbed.training.history import FitResult
from seedbed.training.job import Job


@contextmanager
def track_fingerprints(jobs: Sequence[Job]) -> Iterator[None]:
    """Check that the code and data of `jobs` are unchanged, and record each file read as one of their inputs."""
    with record_inputs([job for job in jobs if not is_finished(job)]):
        require_unchanged(jobs[0], load_data(jobs[0]))
        yield


def save_run(
    evaluators: list[Evaluator], fits: list[FitResult], evaluations: dict[str, Evaluation], loggers: list[Logger]
) -> None:
    """Write the files of the run with `fits` and their `evaluators`: its `evaluations`, baselines and model."""
    components = fits[0].components
    baselines = predict_baselines(components, evaluations)
    require_unchanged(components.job, components.data)
    write_result(evaluators, fits, evaluations, baselines, loggers)
