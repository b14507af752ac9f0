"""Build a report from run directories: print the leaderboards and write the report's files."""

import json
from collections import Counter
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from seedbed.errors import UserError
from seedbed.report.comparison.entries import LeaderboardEntry, average_present
from seedbed.report.comparison.leaderboards import Leaderboard, build_leaderboards
from seedbed.report.comparison.rescore import rescore_runs
from seedbed.report.comparison.verdicts import Comparison
from seedbed.report.formatting import format_count
from seedbed.report.render import findings, paper, tables
from seedbed.report.render.documents import render_documents
from seedbed.report.render.output_files import FIGURES_DIRECTORY, REPORT_JSON, save_files
from seedbed.report.render.terminal import create_plain_console, print_data_notes, print_table
from seedbed.results.files import FORMAT
from seedbed.results.runs import STATUSES, Run, count_interim_analyses, find_run_directories, find_runs


def write_report(
    directories: Sequence[Path],
    output_directory: Path,
    *,
    reference: str | None = None,
    names: Mapping[str, str] | None = None,
    metric: str | None = None,
    higher_is_better: bool | None = None,
    keep_superseded: bool = False,
    rename_on_conflict: bool = False,
) -> None:
    """Print the leaderboards, and write report.html, .md, .tex, .json and the figures.

    Args:
        directories: Directories of runs, sweeps or prediction files.
        output_directory: The directory to write to.
        reference: The name of the entry to compare all others with.
        names: Display names, by the name of an entry or a data set.
        metric: The name of a metric that replaces the primary metric.
        higher_is_better: The direction of `metric`, if it is not built in.
        keep_superseded: Whether to include runs on earlier versions of the data or code.
        rename_on_conflict: Whether to use a numbered name if a user's file is in the way. Otherwise it is an error.
    """
    prediction_directories = [
        directory for directory in directories if directory.is_dir() and not any(find_run_directories(directory))
    ]
    runs = find_runs(
        [directory for directory in directories if directory not in prediction_directories],
        keep_superseded,
        keep_untested=True,
    )
    statuses = Counter(run.status for run in runs)
    runs = [run for run in runs if run.status != "superseded"]
    notices: list[str] = []
    if metric:
        runs = rescore_runs(runs, metric, higher_is_better)
    if prediction_directories:
        from seedbed.report.comparison.csv_runs import read_predictions  # imported lazily: it loads pandas

        file_runs, notices = read_predictions(prediction_directories, runs, metric)
        runs += file_runs
        statuses["finished"] += len(file_runs)

    leaderboards = build_leaderboards(runs, reference, names, analysis_count=count_interim_analyses(runs))
    notices += _format_notices(runs, statuses["superseded"], leaderboards)
    _print_report(leaderboards, notices)
    files = render_documents(leaderboards, notices)
    content = _serialize_report(statuses, leaderboards) | {
        "figures": [name for name in files if name.startswith(FIGURES_DIRECTORY)]
    }
    files[REPORT_JSON] = json.dumps(content, indent=1, allow_nan=False)
    paths = save_files(files, output_directory, rename_on_conflict)
    for name, path in paths.items():
        if path != output_directory / name:
            message = f"Kept {output_directory / name}, which was edited or not written by seedbed. Wrote {path}."
            create_plain_console().print(message, style="yellow")
    create_plain_console().print(f"\nFull report: {paths['report.html']}")


def load_leaderboard(directory: Path) -> tuple[Leaderboard, list[str]]:
    """Return the leaderboard of the current runs in `directory`, without verdicts, and notes on excluded runs."""
    runs = find_runs([directory])
    current = [run for run in runs if run.status != "superseded"]
    leaderboards = [
        leaderboard
        for leaderboard in build_leaderboards(current, with_verdicts=False)
        if leaderboard.configurations[0].runs
    ]
    if not leaderboards:
        raise UserError(f"No run in {directory} has finished. Run the sweep again, or pass another directory.")
    if len(leaderboards) > 1:
        raise _build_no_winner_error(leaderboards[0], directory, "have different test sets")
    superseded_count = len(runs) - len(current)
    return leaderboards[0], [_describe_superseded_runs(superseded_count)] if superseded_count else []


def get_winner(leaderboard: Leaderboard, directory: Path) -> LeaderboardEntry:
    """Return the winner or the only finished configuration of `leaderboard`. `directory` is for the error message."""
    finished = [entry for entry in leaderboard.configurations if entry.runs]
    if leaderboard.winner or len(finished) == 1:
        return finished[0]
    has_val = any(entry.val is not None for entry in finished)
    reason = "were validated on different targets" if has_val else "have no validation split"
    raise _build_no_winner_error(leaderboard, directory, reason)


def _build_no_winner_error(leaderboard: Leaderboard, directory: Path, reason: str) -> UserError:
    return UserError(
        f"The runs in {directory} {reason}, so no winner can be selected. "
        f"Pass the directory of one run instead, such as {leaderboard.example_run.directory}."
    )


def _describe_superseded_runs(count: int) -> str:
    return f"Excluded {format_count(count, 'run')} on other versions of the data or code."


def _format_notices(runs: Sequence[Run], superseded_count: int, leaderboards: Sequence[Leaderboard]) -> list[str]:
    """Return the warnings that belong to no single leaderboard."""
    unreadable = [run for run in runs if "settings" not in run.record]
    notices = [f"A run could not be read: {run.failure_reason or run.directory}" for run in unreadable]
    if superseded_count:
        notices.append(f"{_describe_superseded_runs(superseded_count)} Use --all to include such runs.")
    if len(leaderboards) > 1 and not paper.format_summary(leaderboards):
        notices.append(
            f"Runs with different test sets or metrics are not compared: there are {len(leaderboards)} leaderboards."
        )
    return notices


def _print_report(leaderboards: Sequence[Leaderboard], notices: Sequence[str]) -> None:
    console = create_plain_console()
    for number, leaderboard in enumerate(leaderboards, 1):
        if len(leaderboards) > 1:
            console.print(f"\nLeaderboard {number}", style="bold")
        for table in tables.build_main_tables(leaderboard):
            print_table(console, table)
        headline, *rest = findings.format_findings(leaderboard)
        console.print(f"\n{headline}", style="bold")
        for sentence in rest:
            console.print(sentence)
        for sentence in findings.format_run_warnings(leaderboard):
            console.print(sentence, style="yellow")
        print_data_notes(console, leaderboard.data_notes)
    if (summary := paper.format_summary(leaderboards)) and (paper_table := paper.build_paper_table(leaderboards)):
        print_table(console, paper_table)
        console.print(f"\n{summary}", style="bold")
    for sentence in notices:
        console.print(sentence, style="yellow")


def _serialize_report(statuses: Counter[str], leaderboards: Sequence[Leaderboard]) -> dict[str, Any]:
    return {
        "format": FORMAT,
        "groups": [
            _serialize_entry(entry)
            for leaderboard in leaderboards
            for entry in leaderboard.configurations + leaderboard.baselines
        ],
        "comparisons": [
            _serialize_comparison(comparison) for leaderboard in leaderboards for comparison in leaderboard.comparisons
        ],
        "heldout_comparisons": [
            _serialize_comparison(comparison)
            for leaderboard in leaderboards
            for comparison in leaderboard.heldout_comparisons
        ],
        "blend_comparisons": [
            _serialize_comparison(comparison)
            for leaderboard in leaderboards
            for comparison in leaderboard.blend_comparisons
        ],
        "ensembles": [
            _serialize_ensemble(entry, leaderboard) for leaderboard in leaderboards for entry in leaderboard.ensembles
        ],
        "boards": [
            {
                "data": leaderboard.title,
                "metric": leaderboard.metric.name or None,
                "winner": leaderboard.winner.name if leaderboard.winner else None,
                "reference": leaderboard.reference.unique_name if leaderboard.reference else None,
                "looks": leaderboard.analysis_count,
                "groups": [entry.unique_name for entry in leaderboard.configurations + leaderboard.baselines],
                "findings": findings.format_findings(leaderboard) + findings.format_run_warnings(leaderboard),
                "data_notes": leaderboard.data_notes,
                "no_verdict_reasons": leaderboard.no_verdict_reasons,
            }
            for leaderboard in leaderboards
        ],
        "runs": {status: statuses[status] for status in STATUSES if status != "superseded"},
        "superseded": statuses["superseded"],
    }


def _serialize_entry(entry: LeaderboardEntry) -> dict[str, Any]:
    return {
        "name": entry.unique_name,
        "label": entry.label,
        "kind": entry.kind,
        "n": len(entry.runs),
        "mean": entry.mean,
        "sd": (entry.sd or 0.0) if entry.baseline else entry.sd,
        "min": min(entry.test_scores, default=None),
        "max": max(entry.test_scores, default=None),
        "val": entry.val,
        "heldout": average_present(entry.heldout.values()),
        "coverage": entry.coverage,
        "lost": len(entry.failed_runs),
        "broken": entry.failure_reason or None,
    }


def _serialize_ensemble(entry: LeaderboardEntry, leaderboard: Leaderboard) -> dict[str, Any]:
    fields = {
        "name": entry.unique_name,
        "n": entry.run_count,
        "test": entry.mean,
        "val": entry.val,
        "coverage": entry.coverage,
    }
    if entry is leaderboard.blend:
        return fields | {"weights": {component.unique_name: weight for component, weight in entry.weights.items()}}
    return fields


def _serialize_comparison(comparison: Comparison) -> dict[str, Any]:
    low, high = comparison.interval
    return {
        "a": comparison.a.unique_name,
        "b": comparison.b.unique_name,
        "difference": comparison.difference.value,
        "low": low,
        "high": high,
        "verdict": comparison.verdict,
        "seeds_only": comparison.is_seeds_only,
    }
