"""The findings of a report as plain-text sentences, which each output format escapes."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from operator import attrgetter

from seedbed.report.comparison import rounds
from seedbed.report.comparison.entries import LeaderboardEntry
from seedbed.report.comparison.leaderboards import Leaderboard
from seedbed.report.comparison.verdicts import Comparison
from seedbed.report.formatting import format_list, format_metric_name, format_number
from seedbed.report.render import caveats
from seedbed.report.render.diagnoses import summarize_diagnoses

VERDICT_PHRASES = {
    "better": "significantly better than",
    "worse": "significantly worse than",
    "cannot tell": "not significantly different from",
}
MAX_NAME_LIST_LENGTH = 50  # characters; a longer list of three or more names is replaced by their count


def format_findings(leaderboard: Leaderboard) -> list[str]:
    """Return the sentences that summarize `leaderboard`. The first is the headline."""
    if leaderboard.is_untested:
        return [
            _describe_leader(leaderboard, leaderboard.winner) if leaderboard.winner else caveats.DIFFERENT_VAL_TARGETS,
            "No verdict: the test split was not used (test=false), and the best of several validation scores is "
            "optimistically biased. To compare configurations, run them again without test=false.",
        ]
    if not leaderboard.scored and leaderboard.configurations[0].runs:
        return [
            "These runs log no metric with a known direction, so they are not ranked.",
            "Select one with seedbed report --metric NAME --better higher (or lower), or train with metric=logged.",
        ]
    if not leaderboard.scored:
        return ["No run finished with a test score, so there is nothing to compare."]
    if leaderboard.no_verdict_reasons:
        return [f"No verdict: {reason}." for reason in leaderboard.no_verdict_reasons]
    has_anchor = leaderboard.reference or leaderboard.winner or len(leaderboard.scored) == 1
    return [
        *(_describe_anchor(leaderboard) if has_anchor else _describe_all_pairs(leaderboard)),
        *describe_better_baselines(leaderboard, leaderboard.scored[0]),
        *_describe_blend(leaderboard),
        *caveats.format_caveats(leaderboard),
        *caveats.describe_power(leaderboard),
    ]


def format_run_warnings(leaderboard: Leaderboard) -> list[str]:
    """Return a sentence for each entry of `leaderboard` with a failed or poorly trained run."""
    warnings = [
        f"{entry.title}: {diagnoses}."
        for entry in leaderboard.configurations
        if (diagnoses := summarize_diagnoses(entry.runs, entry.failed_runs))
    ]
    return warnings + [
        f"The baseline {entry.title} failed and is excluded from the comparisons: {entry.failure_reason}."
        for entry in leaderboard.baselines
        if entry.failure_reason
    ]


def describe_better_baselines(leaderboard: Leaderboard, entry: LeaderboardEntry) -> list[str]:
    """Name the best baseline of `leaderboard` on each split where it scores better than `entry`."""
    baselines = leaderboard.valid_baselines
    comparable = [baseline for baseline in baselines if baseline.val_fingerprints == entry.val_fingerprints]
    clauses = defaultdict(list)
    for split, field, candidates in (("validation", "val", comparable), ("test", "mean", baselines)):
        get_score = attrgetter(field)
        if better := [other for other in candidates if leaderboard.is_better(get_score(other), get_score(entry))]:
            best = min(better, key=lambda other: leaderboard.metric.to_sort_key(get_score(other)))
            scores = (format_number(get_score(side), leaderboard.score_magnitude) for side in (best, entry))
            clauses[best.label].append(f"on the {split} split ({' vs. '.join(scores)})")
    return [f"The baseline {name} scores better than {entry.label} {format_list(clauses[name])}." for name in clauses]


def _format_verdicts(
    subject: LeaderboardEntry, comparisons: Sequence[Comparison], plural_noun: str, total: int = 0
) -> str:
    """Return a predicate for `subject`, such as "significantly better than A, and significantly worse than B".

    Long lists are replaced by a count of `plural_noun`, which is prefixed with "all" if it equals `total`.
    """
    verdicts = [comparison.get_verdict_for(subject) for comparison in comparisons]
    clauses = []
    for verdict, phrase in VERDICT_PHRASES.items():
        labels = [other.label for actual, other in verdicts if actual == verdict]
        if len(labels) > 2 and len(", ".join(labels)) > MAX_NAME_LIST_LENGTH:
            clauses.append(f"{phrase} {'all ' if len(labels) == total else ''}{len(labels)} {plural_noun}")
        elif labels:
            clauses.append(f"{phrase} {format_list(labels)}")
    return ", and ".join(clauses)


def _format_score(leaderboard: Leaderboard, entry: LeaderboardEntry) -> str:
    split, score = ("validation", entry.val) if leaderboard.is_untested else ("test", entry.mean)
    return f"a {split} {format_metric_name(leaderboard.metric.name)} of {format_number(score)}"


def _describe_leader(leaderboard: Leaderboard, entry: LeaderboardEntry) -> str:
    score = _format_score(leaderboard, entry)
    if entry is leaderboard.reference:
        return f"The reference, {entry.label}, achieves {score}."
    if entry is not leaderboard.winner or sum(bool(other.runs) for other in leaderboard.configurations) == 1:
        return f"{entry.label} achieves {score}."
    scope = " among the configurations without a failed run" if caveats.find_disqualified_entries(leaderboard) else ""
    return f"{entry.label} ranks first on validation{scope} and achieves {score}."


def _describe_anchor(leaderboard: Leaderboard) -> Iterator[str]:
    """Describe the comparisons of the reference, the winner or the only configuration with all other entries."""
    anchor, eliminated = leaderboard.anchor, _find_eliminated_entries(leaderboard)
    by_kind = defaultdict(list)
    for comparison in leaderboard.comparisons:
        if (other := comparison.get_verdict_for(anchor)[1]) not in eliminated:
            by_kind[other.kind].append(comparison)

    headline = _describe_leader(leaderboard, anchor)
    other_count = sum(entry is not anchor for entry in leaderboard.scored)
    verdicts = _format_verdicts(anchor, by_kind["model"], "other configurations", other_count)
    yield f"{headline} It is {verdicts}." if verdicts else headline
    if eliminated:
        names = format_list([entry.label for entry in eliminated])
        yield f"Eliminated on validation, with too few seeds to detect a difference: {names}."
    if verdicts := _format_verdicts(anchor, by_kind["baseline"], "of them", len(leaderboard.baselines)):
        yield f"Compared with the baselines, {anchor.label} is {verdicts}."
    if verdicts := _format_verdicts(anchor, leaderboard.heldout_comparisons, "other models"):
        yield f"On the held-out folds, {anchor.label} is {verdicts}."
    if leaderboard.winner not in (None, anchor) and len(leaderboard.scored) > 1:
        yield _describe_leader(leaderboard, leaderboard.scored[0])


def _find_eliminated_entries(leaderboard: Leaderboard) -> list[LeaderboardEntry]:
    """Return the configurations whose comparison is inconclusive because max_seeds stopped training them."""
    if leaderboard.analysis_count == 1 or leaderboard.reference:
        return []
    competitive = rounds.find_competitive_entries(leaderboard)
    min_seed_count = max(rounds.count_seeds(leaderboard.anchor), 3)
    inconclusive = [c.b for c in leaderboard.comparisons if c.b.kind == "model" and not c.is_significant]
    return [
        entry
        for entry in inconclusive
        if entry not in competitive and entry.val is not None and rounds.count_seeds(entry) < min_seed_count
    ]


def _describe_all_pairs(leaderboard: Leaderboard) -> Iterator[str]:
    """Describe a leaderboard without a winner or a reference, on which all pairs are compared."""
    leader, pairs = leaderboard.scored[0], [c for c in leaderboard.comparisons if c.b.kind == "model"]
    count, significant_count = len(leaderboard.scored), sum(comparison.is_significant for comparison in pairs)
    if not pairs:
        yield "These runs are insufficient to compare the configurations."
    elif not significant_count:
        yield "No difference between configurations is significant."
    else:
        verdicts = _format_verdicts(leader, [c for c in pairs if c.a is leader], "other configurations", count - 1)
        yield _describe_leader(leaderboard, leader) + (f" It is {verdicts}." if verdicts else "")
        if count > 2:
            yield f"Significant pairwise differences between configurations: {significant_count} of {len(pairs)}."

    baselines_by_verdicts = defaultdict(list)
    for baseline in leaderboard.valid_baselines:
        if comparisons := [c for c in leaderboard.comparisons if c.b is baseline]:
            baselines_by_verdicts[_format_verdicts(baseline, comparisons, "configurations", count)].append(
                baseline.label
            )
    for verdicts, labels in baselines_by_verdicts.items():
        subject = f"baselines {format_list(labels)} are" if len(labels) > 1 else f"baseline {labels[0]} is"
        yield f"The {subject} {verdicts}."


def _describe_blend(leaderboard: Leaderboard) -> Iterator[str]:
    if not (blend := leaderboard.blend):
        return
    weights = format_list([f"{weight:.0%} {component.label}" for component, weight in blend.weights.items()])
    sentence = f"The blend used by seedbed predict ({weights}) achieves {_format_score(leaderboard, blend)}."
    comparisons = leaderboard.blend_comparisons if len(blend.weights) > 1 else []
    yield f"{sentence} It is {_format_verdicts(blend, comparisons, 'models')}." if comparisons else sentence
