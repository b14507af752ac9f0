"""Sentences on the limitations and the statistical power of a leaderboard's comparisons."""

from collections.abc import Iterator

from seedbed.report.comparison.entries import LeaderboardEntry
from seedbed.report.comparison.leaderboards import Leaderboard
from seedbed.report.comparison.verdicts import TIE_TOLERANCE, Comparison
from seedbed.report.formatting import format_list, format_number

MAX_REPORTED_SEED_COUNT = 50  # a larger count cannot be extrapolated from a few seeds
DIFFERENT_VAL_TARGETS = "The configurations were validated on different targets, so no winner is selected."


def format_requirement(comparison: Comparison) -> str:
    """Return the seeds or data that would make `comparison` significant, or "" if it is significant or a tie."""
    if comparison.is_significant or comparison.is_tied:
        return ""
    count = comparison.required_seed_count
    if not count and comparison.difference.test_variances:
        return "more data"
    return f"{count} seeds" if count and count <= MAX_REPORTED_SEED_COUNT else f">{MAX_REPORTED_SEED_COUNT} seeds"


def find_disqualified_entries(leaderboard: Leaderboard) -> list[LeaderboardEntry]:
    """Return the configurations of `leaderboard` that beat its winner on validation but have a failed run."""
    winner_score = leaderboard.winner.val if leaderboard.winner else None
    entries = leaderboard.configurations
    return [entry for entry in entries if entry.has_failed_runs and leaderboard.is_better(entry.val, winner_score)]


def format_caveats(leaderboard: Leaderboard) -> Iterator[str]:
    """Yield a sentence for each condition that limits the comparisons or the winner selection of `leaderboard`."""
    scored, winner, estimator = leaderboard.scored, leaderboard.winner, leaderboard.variance_estimator
    if single_runs := [entry for entry in scored if not entry.statistics]:
        names = format_list([entry.label for entry in single_runs])
        is_file = single_runs[0].runs[0].get("kind") == "plain"
        remedy = f"add one file per seed for {names}" if is_file else f"run {names} with seed=1,2,3,4,5"
        yield f"A significance test needs more than one seed: {remedy}."
    if estimator and estimator.units.count < 2:
        yield "A significance test needs more than one resampling unit in the test split."
    elif not single_runs and not leaderboard.comparisons and len(scored + leaderboard.valid_baselines) > 1:
        yield "No significance test is possible: the few test examples and seeds have zero variance."
    if any(comparison.is_seeds_only for comparison in leaderboard.comparisons):
        yield _describe_seeds_only_intervals(leaderboard)
    if not leaderboard.baselines and leaderboard.example_run.get("baselines"):
        yield "The baselines cannot be scored with a metric that only your module logs. Use --metric or metric=auto."
    for entry in scored:
        if entry.has_failed_runs:
            counts = f"{len(entry.runs)} of {len(entry.runs + entry.failed_runs)}"
            effect = ", and it is not eligible as the winner" if entry in find_disqualified_entries(leaderboard) else ""
            yield f"{entry.label} finished {counts} runs: its scores exclude the failed runs{effect}."

    if winner:
        unvalidated = [entry for entry in scored if entry.val is None]
        incomparable = [e for e in scored if e.val is not None and not e.val_fingerprints <= winner.val_fingerprints]
        for reason, entries in (("no validation score", unvalidated), ("different validation targets", incomparable)):
            if entries:
                yield f"Not eligible as the winner ({reason}): {format_list([entry.label for entry in entries])}."
    elif any(entry.val is not None for entry in scored):
        yield DIFFERENT_VAL_TARGETS
    elif len(scored) > 1 and leaderboard.example_run.get("kind") != "plain":
        yield "There is no validation split, so no winner is selected."


def _describe_seeds_only_intervals(leaderboard: Leaderboard) -> str:
    entries = [e for e in leaderboard.scored + leaderboard.baselines if e.statistics and e.statistics.influence is None]
    is_partial = not all(comparison.is_seeds_only for comparison in leaderboard.comparisons)
    scope = f" that involve {format_list([entry.label for entry in entries])}" if is_partial else ""
    sentence = f"The confidence intervals{scope} account for seeds only, not for test-set sampling."
    if not all(entry.has_predictions("test") for entry in leaderboard.scored):
        return f'{sentence} To include it, return {{"predicted": ..., "observed": ...}} from test_step.'
    if not leaderboard.example_run.builtin_metric and not leaderboard.variance_estimator:
        return f"{sentence} To include it, use a built-in metric or a function of the predictions."
    return sentence


def describe_power(leaderboard: Leaderboard) -> Iterator[str]:
    """Yield the smallest significant difference on `leaderboard`, and whether more seeds would reduce it."""

    def format_difference(value: float) -> str:
        """Use more decimals than the scores have if `value` would round to zero."""
        return format_number(value, min(leaderboard.score_magnitude or value, 1000 * value))

    comparisons = [c for c in leaderboard.comparisons if c.a.kind == c.b.kind] or leaderboard.comparisons
    if tie := next((c for c in comparisons if c.is_tied), None):
        yield f"{tie.a.label} and {tie.b.label} have equal scores."
    informative = [c for c in comparisons if not c.is_uninformative]
    if margins := [c.margin for c in informative if c.margin > TIE_TOLERANCE * c.magnitude]:
        yield f"The smallest difference that would be significant is about {format_difference(min(margins))}."
    elif comparisons and not informative:
        scope = "" if len(comparisons) == len(leaderboard.comparisons) else " between configurations"
        yield f"With so few seeds or test examples, the confidence intervals{scope} are too wide to be informative."

    inconclusive = [c for c in comparisons if format_requirement(c) and c.difference.seed_variances]
    if resolvable := [c for c in inconclusive if c.required_seed_count]:
        closest = min(resolvable, key=lambda c: c.required_seed_count or 0)
        pair, seeds = f"{closest.a.label} and {closest.b.label}", format_requirement(closest)
        yield f"The observed difference between {pair} would need {seeds} to be significant, by this estimate."
    elif margins := [c.difference.compute_min_margin(c.alpha) for c in inconclusive if not c.is_uninformative]:
        if min(margins) > TIE_TOLERANCE * inconclusive[0].magnitude:
            limit = format_difference(min(margins))
            yield f"More seeds would not help: the test split cannot resolve differences below about {limit}."
        else:
            yield "The remaining differences are too small to detect with any practical number of seeds."
