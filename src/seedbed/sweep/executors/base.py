"""The interface of an executor."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from pathlib import Path
from typing import ClassVar

from seedbed.training.builders import RunComponents
from seedbed.training.callbacks import ProgressReporter
from seedbed.training.history import FitResult
from seedbed.training.refit import FitRequest


class UnsupportedJobError(Exception):
    """An executor cannot reproduce what the standard Lightning Trainer would do. The message gives the reason."""


class Executor(ABC):
    """Trains jobs to the weights that `seedbed.run.train_model` gives. Refits and result files are the caller's."""

    name: ClassVar[str]  # stored as "executor" in result.json
    description: ClassVar[str]  # completes the message "Falling back to ..."
    is_concurrent: ClassVar[bool]  # whether `fit` trains several jobs at once

    @abstractmethod
    def get_unsupported_reason(self, components: RunComponents) -> str | None:
        """Return the feature of `components` that this executor does not support, or None."""

    @abstractmethod
    def fit(self, jobs: Sequence[FitRequest], progress: ProgressReporter, checkpoint_path: Path) -> list[FitResult]:
        """Train `jobs`, reporting to `progress`, and return one result for each. `checkpoint_path` is for resuming.

        If it raises an exception, such as UnsupportedJobError, the next executor trains the jobs from the start.
        """
