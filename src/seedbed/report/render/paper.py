"""The results table for a paper: one row per configuration, one column per data set, and significance marks."""

from collections.abc import Sequence
from statistics import fmean

from seedbed.report.comparison.entries import LeaderboardEntry
from seedbed.report.comparison.leaderboards import Leaderboard
from seedbed.report.formatting import format_list, format_metric_name, format_number
from seedbed.report.render.tables import Table

MARKS = {"better": "▲", "cannot tell": "≈", "worse": "▼"}

AlignedRow = dict[int, LeaderboardEntry]  # the entries of one configuration or baseline, by leaderboard index


def build_paper_table(leaderboards: Sequence[Leaderboard]) -> Table | None:
    """Return the test scores of all `leaderboards` in one table, or None if there are none."""
    leaderboards = [leaderboard for leaderboard in leaderboards if leaderboard.scored]
    if not leaderboards:
        return None
    aligned_rows, verdicts = _align_entries(leaderboards), [_get_verdicts(item) for item in leaderboards]
    ranks = _compute_mean_ranks(leaderboards, aligned_rows)
    header = ["", *map(_format_column_header, leaderboards)]
    if len(leaderboards) > 1:
        header += ["mean rank", " / ".join(MARKS.values())]

    rows, styles, bold_cells = [], [], set()
    for row_index, entries in enumerate(aligned_rows):
        first = next(iter(entries.values()))
        cells = [first.label.replace("_", " ") if first.baseline and not first.has_custom_label else first.label]
        for column, leaderboard in enumerate(leaderboards):
            entry = entries.get(column)
            cells.append(_format_cell(entry, leaderboard, verdicts[column].get(entry)) if entry else "-")
            if entry is leaderboard.anchor:
                bold_cells.add((row_index, column + 1))
        if len(leaderboards) > 1:
            row_verdicts = [verdicts[column].get(entry) for column, entry in entries.items()]
            counts = " / ".join(str(row_verdicts.count(verdict)) for verdict in MARKS)
            cells += [f"{ranks[row_index]:.1f}" if row_index in ranks else "-", counts if any(row_verdicts) else "-"]
        rows.append(cells)
        styles.append(first.kind)
    non_empty = [column for column in range(len(header)) if any(cells[column] != "-" for cells in rows)]
    header, *rows = ([cells[column] for column in non_empty] for cells in (header, *rows))
    note = _format_note(leaderboards, has_marks=any(verdicts))
    return Table("Test scores", header, rows, styles, note, alignment="l", bold_cells=bold_cells)


def format_summary(leaderboards: Sequence[Leaderboard]) -> str:
    """Name the entry with the best mean rank across `leaderboards`, or return "" if they share fewer than two."""
    leaderboards = [leaderboard for leaderboard in leaderboards if leaderboard.scored]
    aligned_rows = _align_entries(leaderboards)
    ranks = _compute_mean_ranks(leaderboards, aligned_rows)
    if len(leaderboards) < 2 or len(ranks) < 2:
        return ""
    best_rank = min(ranks.values())
    best, *tied = [aligned_rows[index] for index, rank in ranks.items() if rank == best_rank]
    subject = f"{format_list([row[0].label for row in (best, *tied)])} {'share' if tied else 'has'}"
    sentence = f"Across {len(leaderboards)} data sets, {subject} the best mean rank ({best_rank:.1f})."
    verdicts = [
        {c.get_verdict_for(best[column])[0] for c in leaderboard.comparisons if best[column] in (c.a, c.b)}
        for column, leaderboard in enumerate(leaderboards)
    ]
    if tied or not all(verdicts):
        return sentence
    if titles := [leaderboard.title for index, leaderboard in enumerate(leaderboards) if "worse" in verdicts[index]]:
        return f"{sentence} It is significantly worse than another model on {format_list(titles)}."
    return f"{sentence} It is not significantly worse in any comparison."


def _align_entries(leaderboards: Sequence[Leaderboard]) -> list[AlignedRow]:
    """Match the entries of `leaderboards` by label. The reference is the first row of its kind."""
    rows: dict[tuple, AlignedRow] = {}
    for kind in ("model", "baseline", "ensemble"):
        for column, leaderboard in enumerate(leaderboards):
            entries = [*leaderboard.scored, *leaderboard.baselines, *filter(None, [leaderboard.blend])]
            for entry in sorted(entries, key=lambda entry: entry is not leaderboard.reference):
                if entry.kind == kind:
                    is_duplicate_label = column in rows.get((kind, entry.label), {})
                    rows.setdefault((kind, entry.name if is_duplicate_label else entry.label), {})[column] = entry
    return list(rows.values())


def _get_verdicts(leaderboard: Leaderboard) -> dict[LeaderboardEntry | None, str]:
    """Return the verdict of each entry against the anchor of `leaderboard`."""
    verdicts: dict[LeaderboardEntry | None, str] = {}
    for comparison in leaderboard.comparisons + leaderboard.blend_comparisons:
        if leaderboard.anchor in (comparison.a, comparison.b):
            _, entry = comparison.get_verdict_for(leaderboard.anchor)
            verdicts[entry], _ = comparison.get_verdict_for(entry)
    return verdicts


def _compute_mean_ranks(leaderboards: Sequence[Leaderboard], aligned_rows: Sequence[AlignedRow]) -> dict[int, float]:
    """Return mean ranks by row index, among the configurations and baselines with a valid score on every data set."""
    complete = {
        index: row
        for index, row in enumerate(aligned_rows)
        if len(row) == len(leaderboards) and not any(e.failure_reason or e.kind == "ensemble" for e in row.values())
    }

    def compute_rank(column: int, entry: LeaderboardEntry) -> float:
        scores = [row[column].mean for row in complete.values()]
        better_count = sum(leaderboards[column].is_better(score, entry.mean) for score in scores)
        return better_count + (scores.count(entry.mean) + 1) / 2

    return {index: fmean(compute_rank(*item) for item in row.items()) for index, row in complete.items()}


def _format_cell(entry: LeaderboardEntry, leaderboard: Leaderboard, verdict: str | None) -> str:
    if entry.failure_reason:
        return "failed"
    text = format_number(entry.mean, leaderboard.score_magnitude)
    if entry.sd is not None:
        text += f" ± {format_number(entry.sd, leaderboard.score_magnitude)}"
    if entry.has_failed_runs:
        text += "†"
    return f"{text} {MARKS[verdict]}" if verdict else text


def _format_column_header(leaderboard: Leaderboard) -> str:
    metric = leaderboard.metric
    return f"{leaderboard.title} ({format_metric_name(metric.name)} {'↑' if metric.higher_is_better else '↓'})"


def _format_note(leaderboards: Sequence[Leaderboard], has_marks: bool) -> str:
    counts = sorted({len(entry.test_scores) for leaderboard in leaderboards for entry in leaderboard.scored})
    runs = f"{counts[0]} to {counts[-1]}" if len(counts) > 1 else counts[0]
    sentences = [f"Mean ± standard deviation over {runs} runs." if counts[-1] > 1 else "One run per configuration."]

    def describe_anchor(leaderboard: Leaderboard) -> str:
        criterion = "validation" if leaderboard.winner else "mean test"
        return "the reference" if leaderboard.reference else f"the configuration with the best {criterion} score"

    sentences.append(f"Bold marks {', or else '.join(sorted(set(map(describe_anchor, leaderboards))))}.")
    if has_marks:
        is_seeds_only = any(c.is_seeds_only for leaderboard in leaderboards for c in leaderboard.comparisons)
        sentences.append(
            "Relative to it, ▲ is significantly better, ▼ significantly worse and ≈ not significantly different "
            f"(95% confidence intervals over {'seeds only' if is_seeds_only else 'seeds and test examples'}, "
            "with Holm's correction within each data set)."
        )
        if len(leaderboards) > 1:
            sentences.append("The last column counts these marks.")
    reasons = dict.fromkeys(reason for leaderboard in leaderboards for reason in leaderboard.no_verdict_reasons)
    sentences += [f"No verdict: {reason}." for reason in reasons]
    if any(entry.has_failed_runs for leaderboard in leaderboards for entry in leaderboard.scored):
        sentences.append("† excludes runs that failed or diverged.")
    return " ".join(sentences)
