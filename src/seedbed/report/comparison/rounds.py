"""The sequential design of `max_seeds`: which configurations get more seeds, and when to stop. See docs/verdicts.md."""

from collections.abc import Callable, Sequence

import numpy as np
from scipy.special import chdtri

from seedbed.report.comparison.entries import LeaderboardEntry
from seedbed.report.comparison.leaderboards import Leaderboard
from seedbed.report.comparison.verdicts import Comparison
from seedbed.stats import confidence_intervals

MIN_LARGE_GRID_SIZE = 5  # configurations, from which two seeds each suffice to estimate the seed variance
ELIMINATION_THRESHOLD = 1.5  # standard errors by which a configuration must trail on validation
PRIOR_DF = 3  # degrees of freedom of the pooled seed variance in each configuration's estimate

# Trains the given configurations (None: all) up to the given number of seeds, and returns the leaderboards.
TrainFunction = Callable[[Sequence[LeaderboardEntry] | None, int], Sequence[Leaderboard]]


def plan_seed_counts(configuration_count: int, initial_count: int, max_seeds: int) -> list[int]:
    """Return the seed count of each round, from at least `initial_count` to `max_seeds`.

    The count at most doubles, and starts lower for a large `configuration_count`. Each round is an interim analysis.
    """
    first_count = min(max(initial_count, 2 if configuration_count >= MIN_LARGE_GRID_SIZE else 3), max_seeds)
    round_count = int(np.ceil(np.log2(max_seeds / first_count))) + 1
    return sorted({round(count) for count in np.geomspace(first_count, max_seeds, round_count)})


def add_seeds(train: TrainFunction, seed_counts: Sequence[int]) -> Sequence[Leaderboard]:
    """Call `train` with each of `seed_counts` while a comparison is undecided, and return the final leaderboards."""
    leaderboards, reached_count = train(None, seed_counts[0]), seed_counts[0]
    for seed_count in seed_counts[1:]:
        entries = [
            entry
            for leaderboard in leaderboards
            for entry in find_undecided_entries(leaderboard, seed_counts[-1])[
                : count_promoted_entries(leaderboard, seed_count)
            ]
        ]
        if not entries:
            break
        leaderboards, reached_count = train(entries, seed_count), seed_count
    # An eliminated configuration can take the lead if the others' means worsen. It then gets the full seed count.
    completed: set[str] = set()
    while undertrained := [
        entry
        for entry in _get_winners(leaderboards)
        if count_seeds(entry) < reached_count and entry.name not in completed
    ]:
        completed |= {entry.name for entry in undertrained}
        leaderboards = train(undertrained, reached_count)
    return leaderboards


def find_undecided_entries(leaderboard: Leaderboard, max_seeds: int) -> list[LeaderboardEntry]:
    """Return the configurations of `leaderboard` for which up to `max_seeds` seeds could change the result."""
    winner, entries = leaderboard.winner, []
    others = [entry for entry in leaderboard.scored if entry is not winner and not entry.has_failed_runs]
    competitive = find_competitive_entries(leaderboard)
    for c in leaderboard.comparisons:
        sides = [entry for entry in (c.a, c.b) if entry.kind == "model"]
        if any(entry is not winner and entry not in others for entry in sides) or not _can_reach_significance(
            c, max_seeds
        ):
            continue
        # Keep configurations that could still win. Of the others, keep the runner-up until its verdict is known.
        needs_verdict = not winner or c.b.kind == "baseline" or c.b is others[0]
        if c.b in competitive or (needs_verdict and not c.is_significant):
            entries += sides
    return [entry for entry in leaderboard.scored if entry in entries]


def count_promoted_entries(leaderboard: Leaderboard, seed_count: int) -> int:
    """Return how many configurations of `leaderboard` may get `seed_count` seeds, as in successive halving."""
    configuration_count = len(leaderboard.scored)
    return (
        max(configuration_count // seed_count, 2)
        if leaderboard.winner and configuration_count >= MIN_LARGE_GRID_SIZE
        else configuration_count
    )


def count_seeds(entry: LeaderboardEntry) -> int:
    """Return the number of distinct seeds of `entry`, including failed runs."""
    return len({run.get("seed") for run in entry.runs + entry.failed_runs})


def _get_winners(leaderboards: Sequence[Leaderboard]) -> list[LeaderboardEntry]:
    return [leaderboard.winner for leaderboard in leaderboards if leaderboard.winner]


def _can_reach_significance(comparison: Comparison, max_seeds: int) -> bool:
    """Return whether `comparison` would be significant with `max_seeds` seeds if it were one standard error larger."""
    difference = comparison.difference
    standard_error = np.sqrt(sum(variance.value for variance in difference.seed_variances))
    return bool(
        standard_error > 0
        and abs(difference.value) + standard_error > difference.compute_margin(comparison.alpha, max_seeds)
    )


def find_competitive_entries(leaderboard: Leaderboard) -> list[LeaderboardEntry]:
    """Return the configurations of `leaderboard` within ELIMINATION_THRESHOLD of its winner on validation."""
    by_seed = {}
    for entry in leaderboard.scored:
        validated = [run for run in entry.runs if entry.get_score(run, "val") is not None]
        scores = confidence_intervals.average_by_key(
            [run.get("seed") for run in validated], [entry.get_score(r, "val") for r in validated]
        )
        if len(scores) > 1:
            by_seed[entry] = np.array(list(scores.values()))
    if leaderboard.winner not in by_seed:
        return []
    # A variance from two seeds is unreliable, so each is shrunk toward the median over all configurations,
    # which is robust to an unstable configuration.
    prior_variance = np.median(
        [seed_scores.var() * len(seed_scores) / chdtri(len(seed_scores) - 1, 0.5) for seed_scores in by_seed.values()]
    )

    def estimate_variance_of_mean(scores: np.ndarray) -> float:
        return (scores.var() * len(scores) + PRIOR_DF * prior_variance) / (len(scores) - 1 + PRIOR_DF) / len(scores)

    best = by_seed[leaderboard.winner]
    return [
        entry
        for entry, seed_scores in by_seed.items()
        if abs(seed_scores.mean() - best.mean())
        <= ELIMINATION_THRESHOLD * np.sqrt(estimate_variance_of_mean(seed_scores) + estimate_variance_of_mean(best))
    ]
