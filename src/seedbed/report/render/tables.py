"""The tables of a leaderboard as plain-text cells, shared by the terminal, HTML, Markdown and LaTeX output."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from statistics import stdev

from seedbed.report.comparison.entries import LeaderboardEntry, average_present
from seedbed.report.comparison.leaderboards import Leaderboard
from seedbed.report.comparison.verdicts import Comparison
from seedbed.report.formatting import format_metric_name, format_number
from seedbed.report.render.caveats import format_requirement
from seedbed.stats.prediction_intervals import DEFAULT_CONFIDENCE_LEVEL

RESAMPLING_UNIT_NAMES = {"forecast": "series", "remaining_life": "machines"}


@dataclass(frozen=True)
class Table:
    """Plain-text cells, which each output format escapes and lays out."""

    title: str
    header: list[str]
    rows: list[list[str]]
    styles: list[str]  # per row: "winner", the entry's kind, or a verdict
    note: str = ""  # the caption after the title
    name_column_count: int = 1  # leading columns, which are left-aligned
    alignment: str = "r"  # of the other columns: "l" or "r"
    bold_cells: set[tuple[int, int]] = field(default_factory=set)  # (row index, column index)

    def is_bold(self, row: int, column: int) -> bool:
        """Return whether the cell at the indices `row` and `column` is bold."""
        return (row, column) in self.bold_cells or (self.styles[row] == "winner" and column == 0)

    def is_section_start(self, row: int) -> bool:
        """Return whether the baselines or the ensembles start at the index `row`."""
        return row > 0 and self.styles[row] in ("baseline", "ensemble") and self.styles[row] != self.styles[row - 1]


def build_main_tables(leaderboard: Leaderboard) -> list[Table]:
    """Return the ranking and the differences of `leaderboard`, or all logged values if it has no primary metric."""
    if leaderboard.configurations[0].runs and not (leaderboard.scored or leaderboard.is_untested):
        return [build_detail_table(leaderboard)]
    return [_build_ranking_table(leaderboard), *_build_difference_tables(leaderboard)]


def _build_ranking_table(leaderboard: Leaderboard) -> Table:
    is_untested = leaderboard.is_untested
    entries = [*leaderboard.configurations, *([] if is_untested else leaderboard.baselines), *leaderboard.ensembles]
    magnitude = entries[0].val if is_untested else leaderboard.score_magnitude
    # The prediction interval of a quantile run lies between its outer quantiles, so the levels can differ.
    nominal_levels = {
        entry: (entry.kind == "model" and entry.runs[0].get("intervals", "level")) or DEFAULT_CONFIDENCE_LEVEL
        for entry in entries
        if entry.coverage is not None and not is_untested
    }
    default_level = next(iter(nominal_levels.values()), None)

    def format_cells(entry: LeaderboardEntry) -> dict[str, str]:
        scores = entry.get_run_scores("val") if is_untested else entry.test_scores
        values = {"val" if is_untested else "test": average_present(scores), "sd": None, "min": None, "max": None}
        if len(scores) > 1:
            values |= {"sd": stdev(scores), "min": min(scores), "max": max(scores)}
        values |= {"val": entry.val, "held-out": None if is_untested else average_present(entry.heldout.values())}
        coverage = "-"
        if level := nominal_levels.get(entry):
            coverage = f"{entry.coverage:.0%}" + ("" if level == default_level else f" of {level:.0%}")
        parameter_count = entry.average_field("parameters") if entry.kind == "model" else None
        seconds = entry.average_field("seconds", "train") if entry.kind == "model" else None
        return {
            "name": f"{entry.title} (failed)" if entry.failure_reason else entry.title,
            "n": str(entry.run_count) + (f"/{len(entry.runs + entry.failed_runs)}" if entry.failed_runs else ""),
            **{key: format_number(value, magnitude) for key, value in values.items()},
            "coverage": coverage,
            "params": "-" if parameter_count is None else f"{parameter_count:,.0f}",
            "time": "-" if seconds is None else f"{seconds:,.1f}s",
        }

    title, note = "No scores", ""
    if leaderboard.scored or is_untested:
        metric, split = leaderboard.metric, "Validation" if is_untested else "Test"
        direction = "higher" if metric.higher_is_better else "lower"
        title = f"{split} {format_metric_name(metric.name)} on {leaderboard.title} ({direction} is better)"
    if is_untested:
        note = "Ranked on validation. The test split was not used (test=false), so there is no significance test."
    elif default_level:
        note = f"Coverage is the fraction of test targets within the {default_level:.0%} prediction intervals."
    styles = ["winner" if entry is leaderboard.winner else entry.kind for entry in entries]
    return _build_table(title, [format_cells(entry) for entry in entries], styles, note)


def group_comparisons(leaderboard: Leaderboard) -> list[tuple[str, list[Comparison], str]]:
    """Return a title, the comparisons and a caption for each split on which `leaderboard` has comparisons."""
    on_test = leaderboard.comparisons + leaderboard.blend_comparisons
    groups = [
        ("the test split", on_test, _describe_variance_sources(leaderboard, on_test)),
        ("the held-out folds", leaderboard.heldout_comparisons, "variation between folds (Nadeau-Bengio correction)"),
    ]
    count = leaderboard.analysis_count
    correction = "Holm's correction for multiple comparisons"
    correction += f" and a Bonferroni correction for {count} interim analyses" if count > 1 else ""
    caption = (
        "95% confidence intervals (CI) account for {}, with {}. A difference is significant if its CI excludes zero."
    )
    return [
        (f"Differences on {split}", comparisons, caption.format(sources, correction))
        for split, comparisons, sources in groups
        if comparisons
    ]


def _describe_variance_sources(leaderboard: Leaderboard, comparisons: Sequence[Comparison]) -> str:
    if not leaderboard.variance_estimator or all(comparison.is_seeds_only for comparison in comparisons):
        return "seeds only"
    units = leaderboard.variance_estimator.units
    sample = f"{units.block_count:,} blocks of dates" if units.block_count > 1 else "one date"
    if units.series_count:
        sample = f"{units.series_count:,} series and {sample}"
    elif not units.block_count:
        default_name = "test examples" if units.count == len(units.group) else "groups of test examples"
        sample = f"{units.count:,} {RESAMPLING_UNIT_NAMES.get(leaderboard.example_run.get('kind'), default_name)}"
    is_partial = any(comparison.is_seeds_only for comparison in comparisons)
    return f"seeds and the sampling of {sample}" + (" (seeds only without stored predictions)" if is_partial else "")


def _build_difference_tables(leaderboard: Leaderboard) -> list[Table]:
    def format_cells(comparison: Comparison) -> dict[str, str]:
        difference = 0.0 if comparison.is_tied else comparison.difference.value
        bounds = (format_number(bound, leaderboard.score_magnitude, "+") for bound in comparison.interval)
        return {
            "configuration": comparison.a.title,
            "against": comparison.b.title,
            "difference": format_number(difference, leaderboard.score_magnitude, "+"),
            "95% CI": "too wide" if comparison.is_uninformative else " to ".join(bounds),
            "verdict": comparison.verdict,
            "needs": format_requirement(comparison) or "-",
        }

    return [
        _build_table(title, [format_cells(c) for c in comparisons], [c.verdict for c in comparisons], caption, 2)
        for title, comparisons, caption in group_comparisons(leaderboard)
    ]


def build_detail_table(leaderboard: Leaderboard) -> Table:
    """Return the mean of every value that the finished runs of `leaderboard` recorded."""

    def format_cells(entry: LeaderboardEntry) -> dict[str, str]:
        values: dict[str, float | None] = {}
        for split in ["test"] if leaderboard.scored else ["test", "val"]:
            run_scores = [entry.get_scores(run, split) for run in entry.runs]
            for key in run_scores[0]:
                values[f"{split} {format_metric_name(key)}"] = average_present(scores.get(key) for scores in run_scores)
        if entry.kind == "model":
            curves = [run.get_curve("val", run.get("metric")) for run in entry.runs]
            values["val, best epoch"] = entry.val
            values["val, last epoch"] = average_present(curve[-1] for curve in curves if curve)
            values["best epoch"] = entry.average_field("kept_epoch")
            for order in entry.runs[0].get("order_test") or {}:
                values[f"{order} order"] = entry.average_field("order_test", order)
        cells = {key: format_number(value, 100 if key == "best epoch" else None) for key, value in values.items()}
        return {"name": entry.title} | cells

    entries = [entry for entry in leaderboard.configurations + leaderboard.baselines if entry.runs]
    title = "Other measurements (means)" if leaderboard.scored else "Logged values (means)"
    return _build_table(title, [format_cells(entry) for entry in entries], [entry.kind for entry in entries])


def _build_table(
    title: str, rows: Sequence[dict[str, str]], styles: list[str], note: str = "", name_column_count: int = 1
) -> Table:
    """Build a table from `rows`, which map column names to cells. Empty columns are omitted."""
    columns = dict.fromkeys(key for row in rows for key in row)
    header = [key for key in columns if any(row.get(key, "-") != "-" for row in rows)]
    return Table(
        title, header, [[row.get(key, "-") for key in header] for row in rows], styles, note, name_column_count
    )
