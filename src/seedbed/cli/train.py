"""`seedbed train` and `python train.py`: one run, or a sweep that ends with a leaderboard."""

import math
import os
import shlex
import sys
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout
from hydra.core.hydra_config import HydraConfig
from hydra.core.utils import JobReturn, JobStatus
from hydra.errors import HydraException
from hydra.types import RunMode
from hydra.utils import to_absolute_path
from omegaconf import DictConfig
from omegaconf.errors import OmegaConfBaseException

from seedbed.cli.hydra_main import run_hydra
from seedbed.cli.override_errors import check_grammar, quote_value, to_user_error
from seedbed.errors import UserError, import_extra
from seedbed.results import files
from seedbed.results.reloading import unload_edited_modules
from seedbed.results.runs import find_run_directories, read_run
from seedbed.sweep.compose import compose_jobs
from seedbed.sweep.search_path import check_shadowed_files, prioritize_config_directory
from seedbed.training.data_summary import print_data_summary
from seedbed.training.job import Job, create_job, register_resolvers
from seedbed.utils.console import console, print_once, show_progress_bar
from seedbed.utils.startup import optimize_imports


@dataclass
class Invocation:
    """The state of the current command, which the Hydra plugins share."""

    arguments: list[str] = field(default_factory=list)
    process_id: int | None = None  # of the command; a launcher such as joblib runs the jobs in other processes
    output_directory: Path | None = None
    is_sweep: bool = False
    jobs: list[Job] = field(default_factory=list)
    errors: list[Exception] = field(default_factory=list)
    locks: ExitStack = field(default_factory=ExitStack)

    def lock_output_directory(self, directory: Path, is_sweep: bool) -> None:
        """Lock `directory` until the command ends, waiting for any other command that holds it."""
        if self.output_directory is None:
            self.output_directory, self.is_sweep = directory.absolute(), is_sweep
            directory.mkdir(parents=True, exist_ok=True)
            lock = FileLock(directory / ".lock")
            try:
                self.locks.enter_context(lock.acquire(timeout=0))
            except Timeout:
                console.print(f"Waiting for another command that is using {directory}.")
                self.locks.enter_context(lock.acquire())

    def format_command(self, *extra_arguments: str, excluded_keys: tuple[str, ...] = ()) -> str:
        """Return this command line with `extra_arguments`, and without the overrides of `excluded_keys`."""
        is_script = Path(sys.argv[0]).name == "train.py"
        arguments = [argument for argument in self.arguments if argument.split("=")[0].lstrip("+") not in excluded_keys]
        flags = [argument for argument in extra_arguments if argument.startswith("-")]
        executable = ["python", sys.argv[0]] if is_script else ["seedbed", "train"]
        return shlex.join(
            [
                *executable,
                *flags,
                *insert_overrides(arguments, [argument for argument in extra_arguments if argument not in flags]),
            ]
        )

    def format_resume_hint(self) -> str:
        """Return a message with the command line that resumes this command."""
        key = "hydra.sweep.dir" if self.is_sweep else "hydra.run.dir"
        directory = quote_value(str(self.output_directory))
        return (
            f"To continue, keeping what is done:\n  {self.format_command(f'{key}={directory}', excluded_keys=(key,))}"
        )


def insert_overrides(arguments: list[str], overrides: list[str]) -> list[str]:
    """Insert `overrides` after the last override in `arguments`. Hydra requires all of them to be contiguous."""
    ends = [index + 1 for index, argument in enumerate(arguments) if "=" in argument and not argument.startswith("-")]
    end = ends[-1] if ends else len(arguments)
    return [*arguments[:end], *overrides, *arguments[end:]]


invocation = Invocation()


def train(arguments: list[str]) -> int:
    """Run the command with `arguments`, which are Hydra overrides and flags, and return its exit status."""
    global invocation
    invocation = Invocation(arguments, os.getpid())
    check_grammar(arguments)
    register_resolvers()
    reset_process_caches()
    config_path, sys.argv[1:] = prioritize_config_directory(arguments)
    os.environ["HYDRA_FULL_ERROR"] = "1"  # makes Hydra raise errors instead of printing them
    with invocation.locks:
        try:
            run_hydra(config_path, run_task)
            status = print_results() if invocation.is_sweep or not invocation.errors else 1
            if invocation.errors:
                raise invocation.errors[0]
            return status
        except (HydraException, OmegaConfBaseException) as error:
            raise to_user_error(error, arguments) from error
        except KeyboardInterrupt:
            if invocation.output_directory:
                console.print(f"\nInterrupted. {invocation.format_resume_hint()}")
            raise
        except BrokenPipeError:  # such as --help | head
            return 0 if invocation.output_directory is None else 1
        except OSError as error:
            raise UserError(
                f"{error}. {invocation.format_resume_hint() if invocation.output_directory else ''}"
            ) from error


def reset_process_caches() -> None:
    """Discard cached data and edited modules, since a script or notebook may train again after an edit."""
    print_once.cache_clear()
    if edited := unload_edited_modules():
        print_once(f"Importing {', '.join(edited)} again, after an edit.")
    if "seedbed.training.datamodules" in sys.modules:
        from seedbed.training import datamodules
        from seedbed.training.artifacts import job_inputs, run_directory

        datamodules.clear_data_cache()
        run_directory.get_request_time.cache_clear()
        job_inputs.get_cached_version.cache_clear()


def run_task(config: DictConfig) -> float:
    """Hydra's task function, for a single run or a third-party launcher. Return the validation score of `config`."""
    try:
        return get_validation_score(start_job(config))
    except (UserError, OSError) as error:  # if raised here, Hydra would print its own message too
        if invocation.process_id != os.getpid():
            raise
        invocation.errors.append(error)
        return math.nan


def get_validation_score(job: Job) -> float:
    """Return the primary validation metric of `job`, or NaN if it failed or has none."""
    run = read_run(job.run_directory)
    score = run.get("metrics", "val", run.get("metric") or "")
    return math.nan if score is None else score


def start_job(config: DictConfig) -> Job:
    """Check and train the job of `config` in this process, unless it is already finished, and return it."""
    hydra_config: Any = HydraConfig.get()
    is_sweep = hydra_config.mode == RunMode.MULTIRUN
    check_shadowed_files(hydra_config.runtime)
    job = create_job(config, hydra_config, Path(hydra_config.runtime.output_dir))
    if job.config["max_seeds"]:
        raise UserError(
            "max_seeds needs a sweep on one of seedbed's launchers. Add -m, and remove hydra/launcher=basic."
        )
    if invocation.process_id == os.getpid():  # otherwise the command's own process holds the lock
        invocation.lock_output_directory(
            Path(to_absolute_path(hydra_config.sweep.dir)) if is_sweep else job.run_directory, is_sweep
        )
    with optimize_imports():
        from seedbed.run import run_job
        from seedbed.training import datamodules
        from seedbed.training.artifacts import run_directory
        from seedbed.training.checks import preflight
        from seedbed.utils import devices, process

    process.prepare_process()
    with datamodules.create_input_recorder([job], with_journals=False).record() as checked_inputs:
        data = datamodules.load_data(job)
        print_data_summary(job, data)
        preflight.check_job(job)
    invocation.jobs.append(
        job := run_directory.prepare_run_directory(job, data, checked_inputs, rename_on_conflict=is_sweep)
    )
    if run_directory.is_finished(job):
        print_once(f"Already finished in {job.run_directory}.")
        return job
    try:
        with show_progress_bar(f"Training {job.choices['model']}") as update_progress:
            run_job(job, update_progress if devices.is_single_device(job.config["trainer"]) else None)
    except SystemExit as error:  # how Lightning reports Ctrl-C and SIGTERM
        raise KeyboardInterrupt from error
    except Exception as error:
        run_directory.record_failure(job, error)
        if not is_sweep:
            raise
    return job


def launch_jobs(
    context: Any, master: DictConfig, job_overrides: Sequence[Sequence[str]], first_index: int, options: dict
) -> list[JobReturn]:
    """Train one batch of a sweeper's jobs, numbered from `first_index`, and return each one's validation score."""
    directory = Path(master.hydra.sweep.dir).absolute()
    jobs = compose_jobs(context.config_loader, master, job_overrides, directory, first_index)
    invocation.lock_output_directory(directory, is_sweep=True)
    with optimize_imports():
        from seedbed.sweep.runner import run_sweep

    if any(job.config["max_seeds"] for job in jobs):
        from seedbed.sweep.max_seeds import run_in_rounds

        def run_round(overrides: list[list[str]]) -> list[Job]:
            return run_sweep(compose_jobs(context.config_loader, master, overrides, directory), directory, **options)

        jobs = run_in_rounds(jobs, directory, run_round)
    else:
        jobs = run_sweep(jobs, directory, **options)
    invocation.jobs += jobs
    returns = [JobReturn(job.overrides, working_dir=str(job.run_directory), status=JobStatus.COMPLETED) for job in jobs]
    for job, job_return in zip(jobs, returns, strict=True):
        job_return.return_value = get_validation_score(job)  # NaN for a failed job, which must stop no other
    return returns


def launch_search(context: Any, master: DictConfig, arguments: list[str], **options: Any) -> None:
    """Run the hyperparameter search of the config `master`. `options` are the keys of hydra.sweeper."""
    import_extra("optuna")
    from seedbed.sweep.search import Search

    search = Search(context.config_loader, master, arguments, **options)
    invocation.lock_output_directory(search.sweep_directory, is_sweep=True)
    invocation.jobs += search.run()


def print_results() -> int:
    """Print the run's summary or the sweep's report. Return the exit status: 0 if all runs finished, otherwise 1."""
    if invocation.output_directory is None:
        return 0
    run_directories = [job.run_directory for job in invocation.jobs]
    if not run_directories and not invocation.errors:  # the launcher ran them in other processes
        run_directories = list(find_run_directories(invocation.output_directory))
    if not run_directories:
        return 0
    result_paths = [directory / files.RESULT for directory in run_directories]
    statuses = [files.read_json(path)["status"] if path.exists() else "failed" for path in result_paths]
    if invocation.is_sweep:
        from seedbed.report.build import write_report

        try:
            write_report([invocation.output_directory], invocation.output_directory, rename_on_conflict=True)
        finally:
            if "failed" in statuses:
                console.print(f"{statuses.count('failed')} runs did not finish. {invocation.format_resume_hint()}")
    else:
        from seedbed.report.render.summary import print_run_summary

        excluded_keys = ("seed", "hydra.run.dir", "hydra.mode", "ckpt_path", "debug")
        print_run_summary(
            invocation.output_directory, invocation.format_command("-m", "seed=1,2,3,4,5", excluded_keys=excluded_keys)
        )
    return int(any(status != "finished" for status in statuses))
