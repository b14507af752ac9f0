"""Selection of the leaderboard entry that predicts: the blend, the best configuration, or a named entry."""

from dataclasses import dataclass, field
from pathlib import Path

from seedbed.errors import UserError
from seedbed.report.build import get_winner, load_leaderboard
from seedbed.report.comparison.entries import LeaderboardEntry
from seedbed.report.comparison.leaderboards import build_leaderboards
from seedbed.report.comparison.naming import find_entry
from seedbed.report.formatting import format_count
from seedbed.report.render.findings import describe_better_baselines
from seedbed.results import files
from seedbed.results.outcomes import EnsembleComponent
from seedbed.results.runs import find_runs


@dataclass(frozen=True)
class ModelReference:
    """The network in `checkpoint`, or the baseline `baseline` of the same run, with its `weight` in a prediction."""

    checkpoint: Path
    baseline: str = ""
    weight: float = field(default=1.0, compare=False)


@dataclass(frozen=True)
class ModelSelection:
    """The models to average, and a `description` for the user. A single checkpoint has no `ensemble_components`."""

    description: str
    references: list[ModelReference]
    ensemble_components: list[EnsembleComponent]


def select_models(path: Path, use: str | None) -> ModelSelection:
    """Select from `path` (a checkpoint, run directory or sweep directory) the entry named `use`, or else the best."""
    if not path.is_dir():
        if use is not None:
            raise UserError(f"--use {use} needs a run or sweep directory, but {path} is a checkpoint of one network.")
        return ModelSelection(f"Predicting with {path}.", [ModelReference(path)], [])
    if use is not None:
        entry = find_named_entry(path, use)
        notes = [f"This baseline has failed: {entry.failure_reason}."] if entry.failure_reason else []
        return build_selection(entry, f"Using {describe_entry(entry)}.", *notes)
    if (path / files.MODEL).exists():
        return ModelSelection(f"Predicting with the run {path}.", [ModelReference(path / files.MODEL)], [])
    return select_best_entry(path)


def select_best_entry(directory: Path) -> ModelSelection:
    """Select the blend of the sweep in `directory`, or else its best configuration on validation."""
    leaderboard, notes = load_leaderboard(directory)
    if leaderboard.blend:
        return build_selection(leaderboard.blend, f"Using {describe_entry(leaderboard.blend)}.", *notes)
    entry = get_winner(leaderboard, directory)
    has_alternatives = len(leaderboard.scored) > 1
    reason = "the best configuration on validation" if has_alternatives else "the only configuration with a score"
    notes = [*notes, *describe_better_baselines(leaderboard, entry)]
    return build_selection(entry, f"Using {describe_entry(entry)}, {reason}.", *notes)


def find_named_entry(directory: Path, name: str) -> LeaderboardEntry:
    """Return the entry `name` among the runs in `directory`. A configuration means the ensemble of its runs."""
    runs = [run for run in find_runs([directory]) if run.status != "superseded"]
    entries = [
        entry
        for leaderboard in build_leaderboards(runs, with_verdicts=False)
        for entry in (leaderboard.blend, *leaderboard.configurations, *leaderboard.baselines)
        if entry and entry.runs
    ]
    matches = [entry for entry in entries if entry.unique_name == name]
    matches = matches or [entry for entry in entries if entry.name == name]
    if len(matches) > 1:
        raise UserError(f"--use {name} could mean {' or '.join(repr(entry.unique_name) for entry in matches[:3])}.")
    match = matches[0] if matches else find_entry(name.removeprefix("ensemble of "), entries)
    if match is None:
        names = ", ".join(repr(entry.unique_name) for entry in entries) or "none, as no run has finished"
        raise UserError(f"--use {name} matches no leaderboard entry of {directory}. The entries are: {names}.")
    return match


def describe_entry(entry: LeaderboardEntry) -> str:
    """Return a phrase that names `entry`, with its blend weights or its run count."""
    if entry.weights:
        return "the blend: " + ", ".join(f"{weight:.0%} {member.name}" for member, weight in entry.weights.items())
    if entry.baseline:
        return f"the baseline {entry.name}"
    run_count = format_count(len(entry.runs + entry.failed_runs), "run")
    return f"{entry.name} ({len(entry.runs)} of {run_count})" if entry.failed_runs else f"{entry.name} ({run_count})"


def build_selection(entry: LeaderboardEntry, *sentences: str) -> ModelSelection:
    """Return the weighted models of `entry`, with `sentences` as the description."""
    weights = entry.weights or {entry: 1.0}
    components = [EnsembleComponent(member.runs, member.baseline, weight) for member, weight in weights.items()]
    references = [
        ModelReference(run.directory / files.MODEL, component.baseline, component.weight / len(component.runs))
        for component in components
        for run in component.runs
    ]
    return ModelSelection(" ".join(sentences), references, components)
