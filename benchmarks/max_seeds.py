"""Simulates the run count and error rate of max_seeds. Prints the tables of docs/benchmarks/calibration.md.

python benchmarks/max_seeds.py [TRIALS]
"""

import sys
from collections.abc import Sequence
from functools import partial
from pathlib import Path

import numpy as np

from seedbed.report.comparison.entries import LeaderboardEntry
from seedbed.report.comparison.leaderboards import Leaderboard, build_leaderboards
from seedbed.report.comparison.rounds import add_seeds, plan_seed_counts
from seedbed.results.runs import Run

ROW_COUNT = 500


class SimulatedSweep:
    """Synthetic regression runs with the true `error_scales`, which each seed perturbs by a relative `seed_noise`."""

    def __init__(
        self, rng: np.random.Generator, error_scales: Sequence[float], seed_noise: float, max_seeds: int
    ) -> None:
        self.counts = plan_seed_counts(len(error_scales), 1, max_seeds)
        self.trained: dict[str, int] = {}
        self.runs: dict[str, list[Run]] = {}
        shared = rng.normal(size=(2, ROW_COUNT))  # validation and test
        for index, error_scale in enumerate(error_scales):
            errors = shared + 0.2 * rng.normal(size=(2, ROW_COUNT)) + 0.2 * rng.normal(size=(max_seeds, 2, ROW_COUNT))
            errors *= error_scale * (1 + seed_noise * rng.normal(size=(max_seeds, 1, 1)))
            self.runs[f"model={index}"] = [
                create_run(index, seed, *seed_errors) for seed, seed_errors in enumerate(errors)
            ]

    def train(
        self, entries: Sequence[LeaderboardEntry] | None, seed_count: int, analysis_count: int | None = None
    ) -> list[Leaderboard]:
        """Give `entries` (default: all) `seed_count` seeds, and return the leaderboards of all runs so far."""
        self.trained |= dict.fromkeys([entry.name for entry in entries] if entries else self.runs, seed_count)
        runs = [run for name, seeds in self.trained.items() for run in self.runs[name][:seeds]]
        return build_leaderboards(runs, with_ensembles=False, analysis_count=analysis_count or len(self.counts))


def create_run(model: int, seed: int, val: np.ndarray, test: np.ndarray) -> Run:
    """Return a finished run of `model` and `seed` whose errors are `val` and `test`, each of shape (ROW_COUNT,)."""
    record = {
        "seed": seed,
        "choices": {"model": str(model)},
        "settings": {"model": model},
        "fingerprint": {"val": "val", "test": "test"},
        "metric": "rmse",
        "metrics": {"val": {"rmse": np.sqrt(np.mean(val**2))}, "test": {"rmse": np.sqrt(np.mean(test**2))}},
    }
    arrays = {"test/observed": np.zeros(ROW_COUNT), "test/unit": np.arange(ROW_COUNT), "test/predicted": test}
    return Run(Path(), "finished", record, in_memory_arrays=arrays)


def simulate_false_positives(
    configuration_count: int, seed_noise: float, max_seeds: int, trial_count: int, is_corrected: bool = True
) -> tuple[float, float]:
    """Return the rate of any verdict among `configuration_count` equal configurations, and the mean run count."""
    rng, false_positives, runs = np.random.default_rng(0), [], []
    for _ in range(trial_count):
        sweep = SimulatedSweep(rng, [1.0] * configuration_count, seed_noise, max_seeds)
        train = partial(sweep.train, analysis_count=None if is_corrected else 1)
        (leaderboard,) = add_seeds(train, sweep.counts)
        false_positives.append(any(comparison.verdict != "cannot tell" for comparison in leaderboard.comparisons))
        runs.append(sum(sweep.trained.values()))
    return float(np.mean(false_positives)), float(np.mean(runs))


def simulate_search(spread: float, seed_noise: float, trial_count: int) -> tuple[float, float, float]:
    """Return how often the winner of 12 configurations is the full grid's, how often it is not significantly worse,
    and the mean run count. The true RMSEs lie between 1 and 1 + `spread`.
    """
    rng, same_winner, tied, runs = np.random.default_rng(0), [], [], []
    for _ in range(trial_count):
        sweep = SimulatedSweep(rng, 1 + spread * rng.random(12), seed_noise, max_seeds=10)
        (leaderboard,) = add_seeds(sweep.train, sweep.counts)
        runs.append(sum(sweep.trained.values()))
        (full_grid,) = sweep.train(None, 10, analysis_count=1)
        same_winner.append(leaderboard.winner.name == full_grid.winner.name)
        tied.append(
            not any(
                comparison.b.name == leaderboard.winner.name and comparison.verdict == "better"
                for comparison in full_grid.comparisons
            )
        )
    return float(np.mean(same_winner)), float(np.mean(tied)), float(np.mean(runs))


if __name__ == "__main__":
    trial_count = int(sys.argv[1]) if len(sys.argv) > 1 else 1000
    print("| Equal configurations | Seed noise | max_seeds | False | Runs | False without the correction |")
    print("|--:|--:|--:|--:|--:|--:|")
    for case in [(2, 0.01, 20), (2, 0.1, 20), (4, 0.1, 20), (12, 0.03, 10), (12, 0.1, 10)]:
        rate, runs = simulate_false_positives(*case, trial_count)
        uncorrected_rate, _ = simulate_false_positives(*case, trial_count, is_corrected=False)
        print("| {} | {:.0%} | {} |".format(*case), f"{rate:.1%} | {runs:.0f} | {uncorrected_rate:.1%} |", flush=True)
    print("\n| Spread of true RMSE | Seed noise | Same winner | Same or not significantly worse | Runs, of 120 |")
    print("|--:|--:|--:|--:|--:|")
    for spread, seed_noise in [(0.5, 0.02), (0.2, 0.02), (0.5, 0.1), (0.05, 0.02), (0.1, 0.1)]:
        same_winner, tied, runs = simulate_search(spread, seed_noise, trial_count // 2)
        print(f"| {spread:.0%} | {seed_noise:.0%} | {same_winner:.0%} | {tied:.1%} | {runs:.0f} |", flush=True)
