"""Build leaderboards: rank the entries, select the winner on validation, and test the differences."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import combinations

from seedbed.errors import UserError
from seedbed.metrics import Metric
from seedbed.report.comparison import ensembles, naming
from seedbed.report.comparison.baselines import build_baseline_entries
from seedbed.report.comparison.entries import LeaderboardEntry, Scorer
from seedbed.report.comparison.grouping import group_into_leaderboards
from seedbed.report.comparison.verdicts import UNIT_INTERVAL_METRICS, Comparison, Pair, compute_verdicts
from seedbed.report.formatting import format_list
from seedbed.results.runs import Run
from seedbed.stats import confidence_intervals

MAX_COVERAGE_ENSEMBLES = 6  # ensembles whose prediction intervals are calibrated, which is slow
NO_METRIC = Metric("", higher_is_better=False)


@dataclass
class Leaderboard:
    """All entries that were scored on one test split with one metric, and their comparisons."""

    configurations: list[LeaderboardEntry]  # best first
    title: str  # the data set's name
    metric: Metric = NO_METRIC
    baselines: list[LeaderboardEntry] = field(default_factory=list)  # best first
    ensembles: list[LeaderboardEntry] = field(default_factory=list)  # the blend first
    blend: LeaderboardEntry | None = None
    winner: LeaderboardEntry | None = None
    reference: LeaderboardEntry | None = None  # the entry that --reference selects
    comparisons: list[Comparison] = field(default_factory=list)
    heldout_comparisons: list[Comparison] = field(default_factory=list)
    blend_comparisons: list[Comparison] = field(default_factory=list)
    variance_estimator: confidence_intervals.VarianceEstimator | None = None
    analysis_count: int = 1  # the number of interim analyses that max_seeds planned

    @property
    def scored(self) -> list[LeaderboardEntry]:
        """The configurations with a test score."""
        return [entry for entry in self.configurations if entry.test_scores]

    @property
    def valid_baselines(self) -> list[LeaderboardEntry]:
        """The baselines that did not fail."""
        return [entry for entry in self.baselines if not entry.failure_reason]

    @property
    def anchor(self) -> LeaderboardEntry:
        """The entry that findings and significance marks refer to: the reference or the best configuration."""
        return self.reference or self.scored[0]

    @property
    def example_run(self) -> Run:
        """The run that figures show: the first run of the best configuration, regardless of its score."""
        return self.configurations[0].runs[0]

    @property
    def is_untested(self) -> bool:
        """Whether the runs have test=false, and are therefore ranked on validation."""
        return bool(self.metric.name) and any(run.is_untested for entry in self.configurations for run in entry.runs)

    @cached_property
    def data_notes(self) -> list[str]:
        """Decisions and warnings about the data and its splits, with the configurations if not all have them."""
        entries = [
            entry
            for entry in self.configurations
            if any(run.get("metrics") is not None for run in entry.runs + entry.failed_runs)
        ]
        labels_by_note: dict[str, list[str]] = {}
        for entry in self.configurations:
            for note in dict.fromkeys(note for run in entry.runs + entry.failed_runs for note in run.data_notes):
                labels_by_note.setdefault(note, []).append(entry.label)
        return [
            note if len(labels) >= len(entries) else f"{format_list(labels)}: {note}"
            for note, labels in labels_by_note.items()
        ]

    @cached_property
    def no_verdict_reasons(self) -> list[str]:
        """The reasons, from `seedbed evaluate`, why the test examples may overlap the training data."""
        runs = [run for entry in self.configurations for run in entry.runs]
        return list(dict.fromkeys(reason for run in runs for reason in run.get("no_verdict_reasons") or ()))

    @cached_property
    def score_magnitude(self) -> float | None:
        """The smallest absolute mean score, which determines the decimals of all displayed scores."""
        return min((abs(entry.mean) for entry in self.scored if entry.mean), default=None)

    def is_better(self, a: float | None, b: float | None) -> bool:
        """Return whether score `a` is better than score `b`. False if either is None."""
        return a is not None and b is not None and self.metric.to_sort_key(a) < self.metric.to_sort_key(b)


def build_leaderboards(
    runs: Sequence[Run],
    reference: str | None = None,
    names: Mapping[str, str] | None = None,
    with_verdicts: bool = True,
    with_ensembles: bool = True,
    analysis_count: int = 1,
) -> list[Leaderboard]:
    """Return one leaderboard for each test split and metric among `runs`.

    Args:
        runs: Runs of any status.
        reference: The name of the entry to compare all others with. The default is the winner.
        names: Display names, by the name of an entry or a data set.
        with_verdicts: Whether to test the differences.
        with_ensembles: Whether to add the ensembles and the blend.
        analysis_count: The number of interim analyses, by which the significance level is divided.
    """
    groups = group_into_leaderboards([run for run in runs if "settings" in run.record])
    leaderboards = [
        Leaderboard(entries, title, analysis_count=analysis_count)
        for entries, title in zip(groups, naming.assign_names(groups), strict=True)
    ]
    unused = dict(names or {})
    for number, leaderboard in enumerate(leaderboards, start=1):
        _apply_custom_names(leaderboard, leaderboard.configurations, names or {}, unused)
        scorer = _rank_entries(leaderboard, with_verdicts)
        _apply_custom_names(leaderboard, leaderboard.baselines, names or {}, unused)
        if reference:
            leaderboard.reference = naming.find_entry(reference, leaderboard.scored + leaderboard.valid_baselines)
        if scorer and not leaderboard.is_untested:
            for entry in leaderboard.scored + leaderboard.baselines:
                scorer.add_statistics(entry)
            if with_ensembles:
                _add_ensembles(leaderboard, scorer)
            if not leaderboard.no_verdict_reasons:
                _add_verdicts(leaderboard, scorer)
        if len(leaderboards) > 1:
            for entry in filter(None, [*leaderboard.baselines, leaderboard.blend]):
                entry.suffix = f" (board {number})"

    available = ", ".join(
        dict.fromkeys(
            entry.short_name
            for leaderboard in leaderboards
            for entry in leaderboard.scored + leaderboard.valid_baselines
        )
    )
    if unused:
        raise UserError(f"--name {next(iter(unused))} matches no entry or data set. Available entries: {available}.")
    if reference and not any(leaderboard.reference for leaderboard in leaderboards):
        raise UserError(f"--reference {reference} matches no entry with a score. Available entries: {available}.")
    return leaderboards


def _apply_custom_names(
    leaderboard: Leaderboard, entries: Sequence[LeaderboardEntry], names: Mapping[str, str], unused: dict[str, str]
) -> None:
    title = leaderboard.title
    for old, new in names.items():
        if entry := naming.find_entry(old, entries):
            entry.label, entry.has_custom_label = new, True
        elif title in (old, old.removeprefix("data=")):
            leaderboard.title = new
        else:
            continue
        unused.pop(old, None)


def _rank_entries(leaderboard: Leaderboard, with_verdicts: bool) -> Scorer | None:
    finished = [entry for entry in leaderboard.configurations if entry.runs]
    if not finished or not finished[0].runs[0].metric:
        return None
    metric = leaderboard.metric = finished[0].runs[0].metric
    # An external module may store no ground truth, and a prediction file lacks the dates and series of its rows.
    first_runs = [entry.runs[0] for entry in finished]
    scorer = Scorer(
        min(first_runs, key=lambda run: (not run.has_array("test/observed"), run.get("kind") == "plain")), with_verdicts
    )
    for entry in finished:
        scorer.add_scores(entry)
    eligible = _find_eligible_entries(finished)

    def get_sort_key(entry: LeaderboardEntry) -> tuple:
        by_validation = entry in eligible or (entry.baseline and eligible and entry.val is not None)
        score = entry.val if by_validation or leaderboard.is_untested else entry.mean
        return (
            score is None,
            bool(entry.failure_reason),
            not by_validation,
            entry.has_failed_runs,
            metric.to_sort_key(score or 0.0),
        )

    leaderboard.configurations.sort(key=get_sort_key)
    leaderboard.winner = leaderboard.configurations[0] if eligible else None
    leaderboard.baselines = sorted(
        build_baseline_entries(leaderboard.scored, leaderboard.winner, metric, scorer), key=get_sort_key
    )
    return scorer


def _find_eligible_entries(configurations: Sequence[LeaderboardEntry]) -> list[LeaderboardEntry]:
    """Return the largest group of `configurations` with the same validation targets, or [] if two groups tie."""
    validated = [entry for entry in configurations if entry.val is not None]
    # A configuration with a subset of another's folds or seeds does not form a separate group.
    complete = [
        entry for entry in validated if not any(entry.val_fingerprints < other.val_fingerprints for other in validated)
    ]
    largest_groups = Counter(entry.val_fingerprints for entry in complete).most_common(2)
    if not largest_groups or (len(largest_groups) == 2 and largest_groups[0][1] == largest_groups[1][1]):
        return []
    return [entry for entry in complete if entry.val_fingerprints == largest_groups[0][0]]


def _add_ensembles(leaderboard: Leaderboard, scorer: Scorer) -> None:
    if leaderboard.winner:
        leaderboard.blend = ensembles.build_blend(
            leaderboard.winner, leaderboard.scored + leaderboard.baselines, scorer
        )
    entries = [leaderboard.blend, *(ensembles.build_ensemble(entry, scorer) for entry in leaderboard.scored)]
    leaderboard.ensembles = [entry for entry in entries if entry]
    if scorer.with_verdicts and any(entry.coverage is not None for entry in leaderboard.scored):
        for entry in leaderboard.valid_baselines + leaderboard.ensembles[:MAX_COVERAGE_ENSEMBLES]:
            entry.coverage = ensembles.compute_entry_coverage(entry)


def _add_verdicts(leaderboard: Leaderboard, scorer: Scorer) -> None:
    leaderboard.variance_estimator = scorer.variance_estimator
    alpha = confidence_intervals.ALPHA / leaderboard.analysis_count
    range_metric = scorer.builtin_metric.name if scorer.builtin_metric else ""
    scores = [score for entry in leaderboard.scored for score in entry.test_scores]
    if leaderboard.metric.name in (*UNIT_INTERVAL_METRICS, "acc") and all(0 <= score <= 1 for score in scores):
        range_metric = "accuracy"  # also if an external module logged it

    def test_family(family: Sequence[Pair]) -> list[Comparison]:
        differences = {
            (a, b): confidence_intervals.compare_on_test_set(a.statistics, b.statistics, leaderboard.variance_estimator)
            for a, b in family
            if a.statistics and b.statistics
        }
        return compute_verdicts(differences, leaderboard.metric, range_metric, alpha)

    for family in _build_comparison_families(leaderboard):
        leaderboard.comparisons += test_family(family)
        leaderboard.heldout_comparisons += compute_verdicts(
            {(a, b): _compare_on_folds(a, b) for a, b in family}, leaderboard.metric, range_metric, alpha
        )
    order = leaderboard.configurations + leaderboard.baselines
    for comparisons in (leaderboard.comparisons, leaderboard.heldout_comparisons):
        comparisons.sort(key=lambda c: order.index(c.a))
    if leaderboard.blend and leaderboard.winner:
        others = [
            entry
            for entry in (leaderboard.winner, *leaderboard.valid_baselines[:1])
            if list(leaderboard.blend.weights) != [entry]
        ]
        leaderboard.blend_comparisons = test_family([(leaderboard.blend, other) for other in others])


def _build_comparison_families(leaderboard: Leaderboard) -> list[list[Pair]]:
    """Return the pairs to compare, grouped into the families within which Holm's correction applies."""
    configurations, baselines = leaderboard.scored, leaderboard.valid_baselines
    if reference := leaderboard.reference:
        return [
            [(entry, reference) for entry in entries if entry is not reference]
            for entries in (configurations, baselines)
        ]
    if winner := leaderboard.winner:
        return [
            [(winner, entry) for entry in entries if entry is not winner] for entries in (configurations, baselines)
        ]
    return [
        list(combinations(configurations, 2)),
        *([(entry, baseline) for entry in configurations] for baseline in baselines),
    ]


def _compare_on_folds(a: LeaderboardEntry, b: LeaderboardEntry) -> confidence_intervals.Difference | None:
    heldout, train = a.average_field("sizes", "heldout"), a.average_field("sizes", "train")
    return confidence_intervals.compare_on_folds(a.heldout, b.heldout, heldout / train) if heldout and train else None
