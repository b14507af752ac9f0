"""seedbed's Hydra plugins. Every Hydra app imports this file, so seedbed is imported lazily."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from hydra._internal.core_plugins.basic_sweeper import BasicSweeper
from hydra.core.utils import JobReturn
from hydra.plugins.launcher import Launcher
from hydra.plugins.sweeper import Sweeper


class CohortLauncher(Launcher):
    """Runs the jobs of a sweep on seedbed's launchers. `options` are the keys of hydra.launcher."""

    def __init__(self, **options: Any) -> None:
        self.options = options

    def setup(self, *, hydra_context: Any, task_function: Any, config: Any) -> None:
        self.context, self.config = hydra_context, config

    def launch(self, job_overrides: Sequence[Sequence[str]], initial_job_idx: int) -> Sequence[JobReturn]:
        from seedbed.cli.train import launch_jobs

        return launch_jobs(self.context, self.config, job_overrides, initial_job_idx, self.options)


class GridSweeper(BasicSweeper):
    """Hydra's basic sweeper, without its redundant composition of each job's config."""

    def sweep(self, arguments: list[str]) -> Any:
        """Lock the sweep directory first, since a third-party launcher may run all jobs in other processes."""
        if self.config and not isinstance(self.launcher, CohortLauncher):
            from seedbed.cli import train

            train.invocation.lock_output_directory(Path(self.config.hydra.sweep.dir), is_sweep=True)
        return super().sweep(arguments)

    def validate_batch_is_legal(self, batch: Sequence[Sequence[str]]) -> None:
        """Skip the validation of `batch` under CohortLauncher, which composes all jobs before it starts any."""
        if not isinstance(self.launcher, CohortLauncher):
            super().validate_batch_is_legal(batch)


class SearchSweeper(Sweeper):
    """The sweeper of `hparams_search`. `options` are the keys of hydra.sweeper."""

    def __init__(self, **options: Any) -> None:
        self.options = options

    def setup(self, *, hydra_context: Any, task_function: Any, config: Any) -> None:
        self.context, self.config = hydra_context, config

    def sweep(self, arguments: list[str]) -> None:
        from seedbed.cli.train import launch_search

        assert self.config is not None
        launch_search(self.context, self.config, arguments, **self.options)
