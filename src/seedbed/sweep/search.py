"""Hyperparameter search. Each trial is scored over several seeds, and only the best is evaluated on the test split."""

import shlex
import statistics
from pathlib import Path
from typing import Any

import optuna
import torch
from hydra.core.config_loader import ConfigLoader
from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.override_parser.types import Override
from omegaconf import DictConfig
from optuna.distributions import BaseDistribution, CategoricalDistribution, FloatDistribution, IntDistribution
from optuna.trial import FrozenTrial, TrialState

from seedbed.errors import UserError
from seedbed.results import files
from seedbed.sweep.compose import compose_jobs
from seedbed.sweep.runner import run_sweep
from seedbed.training.artifacts.run_directory import build_job_record, is_finished
from seedbed.training.checks.preflight import check_job
from seedbed.training.job import Job
from seedbed.training.trainer import has_validation
from seedbed.utils.console import console
from seedbed.utils.hashing import compute_hash
from seedbed.utils.process import prepare_process

DATA_KEYS = ("data", "data.fold", "data.split_seed")


def to_distribution(override: Override) -> BaseDistribution:
    """Return the Optuna distribution of the sweep `override`."""
    if not override.is_interval_sweep():
        return CategoricalDistribution(list(override.sweep_string_iterator()))
    interval: Any = override.value()
    is_integer = isinstance(interval.start, int) and isinstance(interval.end, int)
    distribution_class = IntDistribution if is_integer else FloatDistribution
    return distribution_class(interval.start, interval.end, log="log" in interval.tags)


def to_overrides(params: dict[str, Any]) -> list[str]:
    """Format a trial's `params` as overrides, with floats rounded to three significant digits."""
    return [f"{key}={value:.3g}" if isinstance(value, float) else f"{key}={value}" for key, value in params.items()]


class Search:
    """A resumable search. The arguments from `params` on are the keys of conf/hydra/sweeper/search.yaml.

    Args:
        loader: Hydra's config loader.
        master: The config of the multirun.
        arguments: The command-line overrides, which take precedence over `params`.
    """

    def __init__(
        self,
        loader: ConfigLoader,
        master: DictConfig,
        arguments: list[str],
        params: dict,
        trials: int,
        together: int,
        seeds: list[int],
        final_seeds: int,
    ) -> None:
        if "engine" not in master.hydra.launcher:
            raise UserError("A search needs one of seedbed's launchers. Remove hydra/launcher, or choose ray or slurm.")
        if master.max_seeds:
            raise UserError(f"A search chooses its own seeds. Remove max_seeds={master.max_seeds}.")
        self.loader, self.master, self.seeds = loader, master, list(seeds)
        self.trial_count, self.concurrent_trial_count, self.final_seed_count = trials, together, final_seeds
        self.sweep_directory = Path(master.hydra.sweep.dir).absolute()
        self.launcher_options = {str(key): value for key, value in master.hydra.launcher.items() if key != "_target_"}

        lines = [f"{key}={value}" for key, value in params.items()] + arguments
        overrides = {item.get_key_element(): item for item in OverridesParser.create(loader).parse_overrides(lines)}
        if seed := overrides.pop("seed", None):  # seeds are repetitions, not a hyperparameter
            values = seed.sweep_string_iterator() if seed.is_sweep_override() else [seed.get_value_string()]
            self.seeds = [int(value) for value in values]
        self.space = {key: to_distribution(item) for key, item in overrides.items() if item.is_sweep_override()}
        self.fixed_overrides = [item.input_line or "" for key, item in overrides.items() if key not in self.space]
        if data_keys := [key for key in DATA_KEYS if key in self.space]:
            raise UserError(f"A search over {data_keys[0]} would select the easiest data or split. Give it one value.")

    def run(self) -> list[Job]:
        """Run the remaining trials, retrain the best one on new seeds, and return those jobs."""
        optuna.logging.set_verbosity(optuna.logging.ERROR)
        prepare_process()
        torch.set_num_threads(1)  # a process that has used OpenMP's threads cannot be forked
        study, metric_name = self.open_study()
        while (interrupted := study.get_trials(states=[TrialState.RUNNING])) or len(study.trials) < self.trial_count:
            if not interrupted:
                # Seeded by the trial count, so that a resumed search samples the same values as an uninterrupted one.
                study.sampler = optuna.samplers.TPESampler(seed=len(study.trials), constant_liar=True)
                for _ in range(min(self.concurrent_trial_count, self.trial_count - len(study.trials))):
                    study.ask(self.space)
            self.evaluate_trials(study, study.get_trials(states=[TrialState.RUNNING]), metric_name)
        if not study.get_trials(states=[TrialState.COMPLETE]):
            raise UserError("Every trial failed, for the causes above. Narrow hydra.sweeper.params.")

        # The best score is biased upwards by the selection, so it is measured again on new seeds.
        best_overrides, first_seed = to_overrides(study.best_params), max(self.seeds) + 1
        console.print(
            f"Best of {len(study.trials)} trials: {shlex.join(best_overrides)}. "
            f"Training it on {self.final_seed_count} new seeds."
        )
        seeds = list(range(first_seed, first_seed + self.final_seed_count))
        jobs = self.compose_trial_jobs(best_overrides, seeds, self.sweep_directory)
        return run_sweep(jobs, self.sweep_directory, **self.launcher_options)

    def compose_trial_jobs(self, overrides: list[str], seeds: list[int], directory: Path) -> list[Job]:
        """Return a job in `directory` for each of `seeds`, with the fixed overrides followed by `overrides`."""
        job_overrides = [[*self.fixed_overrides, *overrides, f"seed={seed}"] for seed in seeds]
        return compose_jobs(self.loader, self.master, job_overrides, directory)

    def open_study(self) -> tuple[optuna.Study, str]:
        """Return the study and its metric's name. A change to the config, code or data starts a new study."""
        job = self.compose_trial_jobs([], self.seeds[:1], self.sweep_directory)[0]
        components = check_job(job)
        if not has_validation(components):
            raise UserError("A search needs a validation split, but this data has none. Set data.val_size.")
        if components.metric is None:
            raise UserError("A search needs a metric, such as metric=logged with metric.key and its direction.")
        fingerprint = build_job_record(job, components.data)["fingerprint"]["job"]
        study = optuna.create_study(
            storage=f"sqlite:///{self.sweep_directory / 'search.db'}",
            study_name=compute_hash(fingerprint, str(self.space), self.seeds),
            direction="maximize" if components.metric.higher_is_better else "minimize",
            load_if_exists=True,
        )
        return study, components.metric.name

    def evaluate_trials(self, study: optuna.Study, trials: list[FrozenTrial], metric_name: str) -> None:
        """Train `trials` as one sweep, and tell `study` the mean validation `metric_name` of each."""
        directory = self.sweep_directory / ".trials"
        valid_trials, jobs = [], []
        for trial in trials:
            try:
                overrides = [*to_overrides(trial.params), "test=false", "refit=false"]
                trial_jobs = self.compose_trial_jobs(overrides, self.seeds, directory)
                check_job(trial_jobs[0])
            except UserError as error:
                console.print(f"Trial {trial.number} failed: {error}")
                study.tell(trial.number, state=TrialState.FAIL)
            else:
                valid_trials.append(trial)
                jobs += trial_jobs
        jobs, seed_count = run_sweep(jobs, directory, **self.launcher_options), len(self.seeds)
        for index, trial in enumerate(valid_trials):
            finished_jobs = filter(is_finished, jobs[index * seed_count : (index + 1) * seed_count])
            results = [files.read_json(job.run_directory / files.RESULT) for job in finished_jobs]
            val_metrics = [result["metrics"].get("val", {}) for result in results]
            scores = [metrics[metric_name] for metrics in val_metrics if metric_name in metrics]
            if len(scores) == seed_count:
                study.tell(trial.number, statistics.mean(scores))
                outcome = f"validation {metric_name} {statistics.mean(scores):.4g}"
            else:
                study.tell(trial.number, state=TrialState.FAIL)
                outcome = f"{seed_count - len(scores)} of {seed_count} seeds failed or diverged"
            console.print(f"Trial {trial.number}: {outcome} with {shlex.join(to_overrides(trial.params))}")
