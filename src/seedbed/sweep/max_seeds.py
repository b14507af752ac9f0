"""A sweep with `max_seeds=N`: adds seeds in rounds, to the configurations that `add_seeds` selects."""

from collections.abc import Callable, Sequence
from pathlib import Path

from seedbed.errors import UserError
from seedbed.report.comparison.entries import LeaderboardEntry
from seedbed.report.comparison.leaderboards import Leaderboard, build_leaderboards
from seedbed.report.comparison.rounds import add_seeds, plan_seed_counts
from seedbed.report.formatting import format_count, format_list
from seedbed.results.files import read_json, write_json
from seedbed.results.runs import INTERIM_ANALYSES_FILE, read_run
from seedbed.training.job import Job
from seedbed.utils.console import console

Overrides = tuple[str, ...]


def run_in_rounds(
    jobs: Sequence[Job], sweep_directory: Path, run_jobs: Callable[[list[list[str]]], list[Job]]
) -> list[Job]:
    """Run the command's `jobs` in `sweep_directory` with added seeds, and return all jobs that ran.

    `run_jobs` composes and trains a job for each list of overrides.
    """
    max_seeds, seeds = jobs[0].config["max_seeds"], list(dict.fromkeys(job.config["seed"] for job in jobs))
    validate_max_seeds(jobs, max_seeds, len(seeds))
    configurations = list(dict.fromkeys(map(get_unseeded_overrides, jobs)))
    # The folds of a configuration share one leaderboard entry.
    entry_count = len(
        {
            tuple(override for override in configuration if not override.startswith("data.fold="))
            for configuration in configurations
        }
    )
    seed_counts = plan_seed_counts(entry_count, len(seeds), max_seeds)
    seeds += range(max(seeds) + 1, max(seeds) + 1 + max_seeds - len(seeds))
    analysis_count = record_interim_analyses(sweep_directory, seed_counts)
    completed_jobs: list[Job] = []

    def train_round(entries: Sequence[LeaderboardEntry] | None, count: int) -> list[Leaderboard]:
        selected, names = configurations, "every configuration"
        if entries is not None:
            run_directories = {run.directory for entry in entries for run in entry.runs + entry.failed_runs}
            selected = list(
                dict.fromkeys(
                    get_unseeded_overrides(job) for job in completed_jobs if job.run_directory in run_directories
                )
            )
            names = format_list([entry.name for entry in entries])
        console.print(f"Up to {format_count(count, 'seed')} for {names}.")
        trained = {(get_unseeded_overrides(job), job.config["seed"]) for job in completed_jobs}
        missing = [
            (configuration, seed)
            for configuration in selected
            for seed in seeds[:count]
            if (configuration, seed) not in trained
        ]
        if missing:
            completed_jobs.extend(run_jobs([[*configuration, f"seed={seed}"] for configuration, seed in missing]))
        return build_leaderboards(
            [read_run(job.run_directory) for job in completed_jobs], with_ensembles=False, analysis_count=analysis_count
        )

    add_seeds(train_round, seed_counts)
    console.print(f"max_seeds={max_seeds} used {len(completed_jobs)} of {max_seeds * len(configurations)} runs.")
    return completed_jobs


def validate_max_seeds(jobs: Sequence[Job], max_seeds: int, seed_count: int) -> None:
    """Raise a UserError if `max_seeds` cannot apply to `jobs`, which have `seed_count` distinct seeds."""
    if any(job.config["max_seeds"] != max_seeds for job in jobs):
        raise UserError("max_seeds applies to the whole sweep. Give it one value.")
    if max_seeds < max(seed_count, 2):
        raise UserError(f"max_seeds={max_seeds} is too small: expected {max(seed_count, 2)} or more.")
    if not all(job.config["test"] for job in jobs):
        raise UserError("max_seeds stops on the test verdicts, so it cannot run with test=false. Remove one.")


def get_unseeded_overrides(job: Job) -> Overrides:
    """Return the overrides of `job`, except the seed."""
    return tuple(override for override in job.overrides if override.lstrip("+").partition("=")[0] != "seed")


def record_interim_analyses(sweep_directory: Path, seed_counts: Sequence[int]) -> int:
    """Add `seed_counts` to the interim analyses stored in `sweep_directory`, and return their total number.

    Every later report on that directory corrects its verdicts for all of them.
    """
    previous_counts = (
        read_json(sweep_directory / INTERIM_ANALYSES_FILE)["seeds"]
        if (sweep_directory / INTERIM_ANALYSES_FILE).exists()
        else []
    )
    seeds = sorted({*previous_counts, *seed_counts})
    write_json(sweep_directory / INTERIM_ANALYSES_FILE, {"seeds": seeds, "looks": len(seeds)})
    return len(seeds)
