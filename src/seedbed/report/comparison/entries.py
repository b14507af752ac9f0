"""Leaderboard entries, and the computation of their scores and score statistics."""

from collections.abc import Hashable, Iterable
from dataclasses import dataclass, field
from functools import cached_property
from statistics import fmean, stdev

import numpy as np

from seedbed.metrics import GroundTruth
from seedbed.results.runs import Run
from seedbed.stats import confidence_intervals
from seedbed.stats.resampling_units import ResamplingUnits


@dataclass(eq=False)
class LeaderboardEntry:
    """One row of a leaderboard: a configuration, a baseline or an ensemble."""

    name: str
    kind: str  # "model", "baseline" or "ensemble"
    runs: list[Run]  # the finished runs that hold its scores
    failed_runs: list[Run] = field(default_factory=list)  # diverged, failed or unfinished
    baseline: str = ""  # for a baseline, its key in the runs' records
    suffix: str = ""  # distinguishes entries of the same name on different leaderboards
    short_name: str = ""  # the name without the overrides that select the data set
    label: str = ""  # the display name in sentences and figures
    has_custom_label: bool = False  # whether --name set the label
    test_scores: list[float] = field(default_factory=list)  # the primary metric, one per run
    val: float | None = None
    heldout: dict[Hashable, float] = field(default_factory=dict)  # per fold, seeds averaged
    statistics: confidence_intervals.ScoreStatistics | None = None  # None for a configuration with one run
    coverage: float | None = None  # the fraction of test targets within its prediction intervals
    failure_reason: str = ""  # why a baseline's scores are invalid, if they are
    weights: dict["LeaderboardEntry", float] = field(default_factory=dict)  # of an ensemble's components

    def __post_init__(self) -> None:
        self.short_name = self.short_name or self.name
        self.label = self.label or self.name

    @property
    def unique_name(self) -> str:
        """The name, made unique across leaderboards."""
        return self.name + self.suffix

    @property
    def title(self) -> str:
        """The display name in tables."""
        return self.label if self.has_custom_label else self.short_name

    @property
    def run_count(self) -> int:
        """The number of finished runs, over all components of an ensemble."""
        return sum(len(component.runs) for component in self.weights or [self])

    @property
    def mean(self) -> float | None:
        """The mean test score."""
        return average_present(self.test_scores)

    @property
    def sd(self) -> float | None:
        """The sample standard deviation of the test scores."""
        return stdev(self.test_scores) if len(self.test_scores) > 1 else None

    @property
    def has_failed_runs(self) -> bool:
        """Whether a run failed or diverged. Unfinished runs do not count."""
        return any(run.status != "unfinished" for run in self.failed_runs)

    @property
    def array_key(self) -> str:
        """The key of its predictions in outputs.npz, after the split."""
        return f"baseline/{self.baseline}" if self.baseline else "predicted"

    @cached_property
    def val_fingerprints(self) -> frozenset[str]:
        """The distinct fingerprints of the validation targets of its runs."""
        return frozenset(map(get_val_fingerprint, self.runs))

    def get_scores(self, run: Run, split: str) -> dict[str, float]:
        """Return its scores by metric name on `split` of `run`."""
        return (run.get("baselines", self.baseline, split) if self.baseline else run.get("metrics", split)) or {}

    def get_score(self, run: Run, split: str) -> float | None:
        """Return its primary metric on `split` of `run`."""
        return self.get_scores(run, split).get(run.get("metric"))

    def get_run_scores(self, split: str) -> list[float]:
        """Return its primary metric on `split` for each run that has one."""
        return [score for run in self.runs if (score := self.get_score(run, split)) is not None]

    def has_predictions(self, split: str) -> bool:
        """Return whether every run stored its predictions for `split`. External modules and large runs may not."""
        return all(run.has_array(f"{split}/{self.array_key}") for run in self.runs)

    def load_predictions(self, run: Run, split: str) -> np.ndarray:
        """Read its predictions for `split` from `run`."""
        name = f"{split}/{self.array_key}"
        return run.read_arrays(name)[name]

    def average_field(self, *keys: str) -> float | None:
        """Return the mean over its runs of the record field at the path `keys`."""
        return average_present(run.get(*keys) for run in self.runs)


class Scorer:
    """Scores the entries that share one test split.

    Args:
        example_run: A run that stores the ground truth of that split, if any does.
        with_verdicts: Whether to compute the statistics that significance tests need.
    """

    def __init__(self, example_run: Run, with_verdicts: bool = True) -> None:
        self.example_run, self.with_verdicts = example_run, with_verdicts
        self.builtin_metric = example_run.builtin_metric
        self.truths: dict[tuple, GroundTruth] = {}
        self.variance_estimator = None
        is_bootstrap = example_run.has_array("test/bootstrap/predicted") and not self.builtin_metric
        if with_verdicts and example_run.has_array("test/observed") and (self.builtin_metric or is_bootstrap):
            # The horizon marks the groups as dates if the ground truth has no `step`.
            is_forecast = example_run.get("kind") == "forecast"
            horizon = (example_run.get("settings", "data.horizon") or 1) if is_forecast else None
            units = ResamplingUnits(self.load_truth(example_run, "test"), horizon)
            self.variance_estimator = confidence_intervals.VarianceEstimator(units, is_bootstrap)

    def load_truth(self, run: Run, split: str) -> GroundTruth:
        """Return the ground truth of `split` for `run`, cached by fingerprint, task and quantiles."""
        source = self.example_run if run.get("kind") == "plain" else run
        key = split, source.get("fingerprint", split) or str(source.directory), source.get("task"), source.quantiles
        if key not in self.truths:
            self.truths[key] = source.read_truth(split)
        return self.truths[key]

    def add_scores(self, entry: LeaderboardEntry) -> None:
        """Set the test, validation and held-out scores and the coverage of `entry`."""
        entry.test_scores = entry.get_run_scores("test")
        entry.val = average_present(entry.get_run_scores("val"))
        heldout_runs = [run for run in entry.runs if entry.get_score(run, "heldout") is not None]
        entry.heldout = confidence_intervals.average_by_key(
            map(get_heldout_fingerprint, heldout_runs), [entry.get_score(run, "heldout") for run in heldout_runs]
        )
        if not entry.baseline:
            entry.coverage = entry.average_field("intervals", "coverage")

    def add_statistics(self, entry: LeaderboardEntry) -> None:
        """Set `entry.statistics`, unless `entry` is a failed baseline or a configuration with one run."""
        seeds = [None if entry.baseline else run.get("seed") for run in entry.runs]
        folds = [run.get("fold") for run in entry.runs]
        has_repeats = len(set(zip(seeds, folds, strict=True))) > 1
        if not self.with_verdicts or entry.failure_reason or not (entry.baseline or has_repeats):
            return
        influences = [influence for run in entry.runs if (influence := self.compute_influence(entry, run)) is not None]
        estimator = self.variance_estimator if len(influences) == len(entry.runs) else None
        entry.statistics = confidence_intervals.compute_score_statistics(
            entry.test_scores, influences, seeds, folds, estimator
        )

    def compute_influence(self, entry: LeaderboardEntry, run: Run) -> np.ndarray | None:
        """Return the influence of each resampling unit on the test score of `entry` in `run`, or None."""
        if not self.variance_estimator or run.get("fingerprint", "test") != self.example_run.get("fingerprint", "test"):
            return None
        if not self.builtin_metric:
            for replicates in run.read_arrays(f"test/bootstrap/{entry.array_key}").values():
                if np.isfinite(replicates).mean() > 0.5:
                    return confidence_intervals.compute_bootstrap_influence(replicates)
            return None
        for predicted in run.read_arrays(f"test/{entry.array_key}").values():
            return self.variance_estimator.units.sum_by_unit(
                self.builtin_metric.compute_influence(self.load_truth(run, "test"), predicted)
            )
        name = f"test/influence/{self.builtin_metric.name}/{entry.array_key}"
        return run.read_arrays(name).get(name)


def average_present(values: Iterable[float | None]) -> float | None:
    """Return the mean of the `values` that are not None, or None if there are none."""
    present = [value for value in values if value is not None]
    return fmean(present) if present else None


def get_heldout_fingerprint(run: Run) -> str:
    """Return the fingerprint of the held-out fold of `run`."""
    return run.get("fingerprint", "heldout")


def get_val_fingerprint(run: Run) -> str:
    """Return the fingerprint of the validation targets of `run`, or "" if it has none."""
    return run.get("fingerprint", "val_loader") or run.get("fingerprint", "val") or ""
