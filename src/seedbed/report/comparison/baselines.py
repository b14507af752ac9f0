"""Build the baselines' leaderboard entries, and detect baselines that failed numerically."""

from collections.abc import Mapping, Sequence

from seedbed.metrics import Metric
from seedbed.report.comparison.entries import LeaderboardEntry, Scorer
from seedbed.report.formatting import format_metric_name, format_number
from seedbed.results.runs import Run
from seedbed.stats.ensemble_weights import NAIVE_BASELINES

# A fitted baseline has failed if its error exceeds these multiples of the best or the worst naive baseline's error.
MAX_RATIO_TO_BEST_NAIVE = 10
MAX_RATIO_TO_WORST_NAIVE = 3


def build_baseline_entries(
    configurations: Sequence[LeaderboardEntry], winner: LeaderboardEntry | None, metric: Metric, scorer: Scorer
) -> list[LeaderboardEntry]:
    """Return each baseline of `configurations`: its best variant on the validation split of `winner`, or else all."""
    entries = []
    for name in dict.fromkeys(name for entry in configurations for run in entry.runs for name in run.baselines):
        variants = _build_variants(name, configurations, scorer)
        if winner:
            candidates = [
                entry
                for entry in variants
                if entry.val is not None and entry.val_fingerprints == winner.val_fingerprints
            ]
            # Prefer the variants that predict the same quantiles as the winner, since only those can be blended.
            candidates = [
                entry for entry in candidates if entry.runs[0].quantiles == winner.runs[0].quantiles
            ] or candidates
            if candidates:
                variants = [
                    min(
                        candidates, key=lambda entry: (bool(entry.failure_reason), metric.to_sort_key(entry.val or 0.0))
                    )
                ]
        if len(variants) == 1:
            variants[0].name = variants[0].short_name = variants[0].label = name
        entries += variants
    return entries


def _build_variants(name: str, configurations: Sequence[LeaderboardEntry], scorer: Scorer) -> list[LeaderboardEntry]:
    """Return the distinct results of the baseline `name`, which depend on a configuration's window and covariates."""
    variants: dict[frozenset, LeaderboardEntry] = {}
    for configuration in configurations:
        runs = {
            (run.get("fold"), f"{run.get('baselines', name, 'test', run.get('metric')) or 0:.6g}"): run
            for run in configuration.runs
            if name in run.baselines
        }
        if runs:
            entry = LeaderboardEntry(f"{name} ({configuration.name})", "baseline", list(runs.values()), baseline=name)
            entry.short_name, entry.label = (
                f"{name} ({configuration.short_name})",
                f"{name} (inputs of {configuration.label})",
            )
            variants.setdefault(frozenset(runs), entry)
    # A configuration with a failed fold has a subset of another variant's results.
    entries = [entry for key, entry in variants.items() if not any(key < other for other in variants)]
    for entry in entries:
        scorer.add_scores(entry)
        entry.failure_reason = next(filter(None, (get_baseline_failure(name, run) for run in entry.runs)), "")
    return entries


def get_baseline_failure(name: str, run: Run, splits: Sequence[str] = ("test", "heldout", "val")) -> str:
    """Return why the scores of the baseline `name` on `splits` of `run` are invalid, or "" if they are valid."""
    for split in splits:
        if run.get("metrics", split) is None:
            continue
        scores_by_baseline = {other: by_split.get(split) or {} for other, by_split in run.baselines.items()}
        if scores_by_baseline[name].get(run.get("metric")) is None and (
            split == "test" or split in run.get("baselines", name)
        ):
            return f"it has no finite {split} score"
        if name not in NAIVE_BASELINES and (
            description := _describe_excess_error(scores_by_baseline[name], scores_by_baseline)
        ):
            return f"its {split} {description}"
    return ""


def _describe_excess_error(scores: Mapping[str, float], scores_by_baseline: Mapping[str, Mapping[str, float]]) -> str:
    for key in ("rmse", "mae", "accuracy"):
        naive = [
            scores_by_baseline[name][key]
            for name in NAIVE_BASELINES
            if scores_by_baseline.get(name, {}).get(key) is not None
        ]
        if scores.get(key) is None or not naive:
            continue
        if key == "accuracy":
            best = max(naive)
            has_failed = scores[key] < best / MAX_RATIO_TO_WORST_NAIVE
        else:
            best = min(naive)
            # If the best naive baseline is exact, any rounding error exceeds the ratio, so also compare with the worst.
            is_far_from_best = scores[key] > MAX_RATIO_TO_BEST_NAIVE * best and scores[key] > max(naive)
            has_failed = is_far_from_best or scores[key] > MAX_RATIO_TO_WORST_NAIVE * max(naive) > 0
        if has_failed:
            actual, expected = format_number(scores[key]), format_number(best)
            return f"{format_metric_name(key)} is {actual}, compared with {expected} for a naive baseline"
    return ""
