"""The executor that supports every job: the standard Lightning Trainer of seedbed/run.py."""

from collections.abc import Sequence
from pathlib import Path

from seedbed.run import train_model
from seedbed.sweep.executors.base import Executor
from seedbed.training.builders import RunComponents
from seedbed.training.callbacks import ProgressCallback, ProgressReporter
from seedbed.training.history import FitResult
from seedbed.training.refit import FitRequest


class LightningExecutor(Executor):
    """Trains one job after another. Each keeps its checkpoints in its own run directory."""

    name = "lightning"
    description = "the standard Lightning Trainer"
    is_concurrent = False

    def get_unsupported_reason(self, components: RunComponents) -> None:
        return None

    def fit(self, jobs: Sequence[FitRequest], progress: ProgressReporter, checkpoint_path: Path) -> list[FitResult]:
        return [train_model(request, [ProgressCallback(progress)]) for request in jobs]
