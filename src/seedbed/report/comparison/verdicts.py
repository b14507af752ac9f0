"""The significance test of the difference between two leaderboard entries."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property

from seedbed.metrics import Metric
from seedbed.report.comparison.entries import LeaderboardEntry
from seedbed.stats import confidence_intervals

UNIT_INTERVAL_METRICS = ("accuracy", "balanced_accuracy", "macro_f1", "auroc")  # range [0, 1]
ERROR_METRICS = ("log_loss", "rmse", "mse", "mae", "mase", "smape", "wape", "pinball")  # range [0, inf)
TIE_TOLERANCE = 5e-5  # relative; a smaller difference does not affect four significant digits
MIN_UNANIMOUS_COUNT = 6  # fewer samples have the same sign by chance with probability above 5%

Pair = tuple[LeaderboardEntry, LeaderboardEntry]


@dataclass(frozen=True, eq=False)
class Comparison:
    """The significance test of entry `a` against entry `b`."""

    a: LeaderboardEntry
    b: LeaderboardEntry
    difference: confidence_intervals.Difference  # a minus b
    alpha: float  # the significance level after Holm's correction
    margin: float  # half the width of the confidence interval
    verdict: str  # "better", "worse" or "cannot tell"
    range_metric: str = ""  # the built-in metric whose range the scores have, if any

    @property
    def is_significant(self) -> bool:
        """Whether the confidence interval excludes zero."""
        return self.verdict != "cannot tell"

    @property
    def is_seeds_only(self) -> bool:
        """Whether the confidence interval omits test-set sampling, because an entry has no stored predictions."""
        return any(not entry.statistics or entry.statistics.influence is None for entry in (self.a, self.b))

    @property
    def magnitude(self) -> float:
        """The larger absolute mean score."""
        return max(abs(self.a.mean or 0.0), abs(self.b.mean or 0.0))

    @property
    def is_tied(self) -> bool:
        """Whether the mean scores are equal within TIE_TOLERANCE."""
        return not self.is_significant and abs(self.difference.value) <= TIE_TOLERANCE * self.magnitude

    @property
    def is_uninformative(self) -> bool:
        """Whether the confidence interval is wider than the plausible range of the scores."""
        if self.is_significant:
            return False
        if self.range_metric in UNIT_INTERVAL_METRICS:
            return 2 * self.margin > 1
        # Other metrics, such as R², can be near zero without having a small scale.
        return self.margin > (self.magnitude if self.range_metric in ERROR_METRICS else max(self.magnitude, 0.5))

    @property
    def interval(self) -> tuple[float, float]:
        """The confidence interval of the difference, clipped to the range of the metric."""
        difference = self.difference.value
        low, high = difference - self.margin, difference + self.margin
        if self.range_metric not in UNIT_INTERVAL_METRICS:
            return low, high
        if self.is_uninformative:  # the score of a can be anywhere in [0, 1]
            other_score = self.b.mean or 0.0
            return min(-other_score, difference), max(1 - other_score, difference)
        return max(low, -1.0), min(high, 1.0)

    def get_verdict_for(self, entry: LeaderboardEntry) -> tuple[str, LeaderboardEntry]:
        """Return the verdict from the perspective of `entry`, which is `a` or `b`, and the other entry."""
        if entry is self.a:
            return self.verdict, self.b
        return {"better": "worse", "worse": "better"}.get(self.verdict, self.verdict), self.a

    @cached_property
    def required_seed_count(self) -> int | None:
        """The estimated seeds per entry that would make an inconclusive difference significant, if any."""
        if self.is_significant or self.is_tied:
            return None
        return self.difference.estimate_required_seeds(self.alpha)


def compute_verdicts(
    family: Mapping[Pair, confidence_intervals.Difference | None],
    metric: Metric,
    range_metric: str,
    family_alpha: float,
) -> list[Comparison]:
    """Test the differences in `family` with Holm's correction, at the family-wise error rate `family_alpha`.

    `metric` gives the direction, and the built-in metric named `range_metric` the range of the scores.
    """
    testable = {pair: difference for pair, difference in family.items() if difference and _has_variance(difference)}
    alphas = confidence_intervals.compute_holm_alphas(list(testable.values()), family_alpha)
    comparisons = []
    for ((a, b), difference), alpha in zip(testable.items(), alphas, strict=True):
        margin = difference.compute_margin(alpha)
        verdict = "better" if metric.to_sort_key(difference.value) < 0 else "worse"
        # The tolerance absorbs rounding errors from the summation order and the floating-point precision.
        if abs(difference.value) <= margin + 1e-6 * abs(a.mean or 0.0):
            verdict = "cannot tell"
        comparisons.append(Comparison(a, b, difference, alpha, margin, verdict, range_metric))
    return comparisons


def _has_variance(difference: confidence_intervals.Difference) -> bool:
    """Return whether `difference` can be tested. A few identical samples would give an interval of zero width."""
    variances = difference.test_variances + difference.seed_variances
    if not variances:
        return False
    if difference.value == 0 or difference.compute_margin(confidence_intervals.ALPHA) > 1e-9 * abs(difference.value):
        return True
    return max(variance.df for variance in variances) + 1 >= MIN_UNANIMOUS_COUNT
