"""Group runs into configurations, and configurations into leaderboards."""

import json
from collections import defaultdict
from collections.abc import Hashable, Sequence

from seedbed.report.comparison.entries import LeaderboardEntry
from seedbed.results.runs import Run
from seedbed.results.versions import has_conflicting_inputs


def group_into_leaderboards(runs: Sequence[Run]) -> list[list[LeaderboardEntry]]:
    """Return the configurations of each leaderboard. `runs` with test=false get separate leaderboards."""
    untested = [run for run in runs if run.is_untested]
    others = [run for run in runs if not run.is_untested]
    tested_settings = [run.record["settings"] for run in others if run.status == "finished"]
    if untested:  # a failed run does not record whether it would have been tested
        untested += [
            run for run in others if run.status != "finished" and run.record["settings"] not in tested_settings
        ]
        others = [run for run in others if run not in untested]
    return group_by_test_set(group_runs(others)) + group_by_test_set(group_runs(untested))


def group_runs(runs: Sequence[Run]) -> list[LeaderboardEntry]:
    """Return one unnamed entry for each set of `runs` that differ only in seed or fold."""
    entries: dict[tuple, list[LeaderboardEntry]] = defaultdict(list)
    for run in sorted(runs, key=lambda run: (not _is_scored(run), _get_seed_and_fold(run), not run.get("baselines"))):
        settings_text = json.dumps(run.record["settings"], sort_keys=True)
        matches = entries[settings_text, run.get("fingerprint", "code"), run.get("fold") is None]
        entry = next((entry for entry in matches if _is_same_configuration(run, entry)), None)
        if entry is None:
            entry = LeaderboardEntry("", "model", [])
            matches.append(entry)
        # A repeated seed, for example with baselines enabled, is not an independent sample.
        if _get_seed_and_fold(run) not in map(_get_seed_and_fold, entry.runs + entry.failed_runs):
            (entry.runs if _is_scored(run) else entry.failed_runs).append(run)
    return [entry for matches in entries.values() for entry in matches]


def group_by_test_set(configurations: Sequence[LeaderboardEntry]) -> list[list[LeaderboardEntry]]:
    """Group `configurations` by their test targets and primary metric."""
    groups: dict[Hashable, list[LeaderboardEntry]] = defaultdict(list)
    with_predictions = [entry for entry in configurations if entry.runs and entry.runs[0].has_array("test/observed")]
    for entry in sorted(
        configurations,
        key=lambda entry: (not entry.runs, not _get_test_fingerprint(entry), entry not in with_predictions),
    ):
        if _get_test_fingerprint(entry):
            key = _find_key_by_loader(entry.runs[0], groups) or (
                _get_test_fingerprint(entry),
                _get_metric_key(entry.runs[0]),
            )
        elif entry.runs:
            key = _find_key_by_data(entry.runs[0], groups)
        else:
            key = _find_key_for_failed_run(entry.failed_runs[0], groups)
        groups[key].append(entry)
    return list(groups.values())


def _get_seed_and_fold(run: Run) -> tuple[int, int]:
    return run.get("seed") or 0, run.get("fold") or 0


def _is_same_configuration(run: Run, entry: LeaderboardEntry) -> bool:
    first_run = (entry.runs + entry.failed_runs)[0]
    # A job that failed while loading its data has no data fingerprint.
    if run.get("fingerprint", "data") not in (None, first_run.get("fingerprint", "data")):
        return False
    if has_conflicting_inputs(run, first_run):
        return False
    if not _is_scored(run):
        return True
    # An external DataModule may draw a different test split for each seed.
    has_same_test = run.get("kind") == "custom" or run.get("fingerprint", "test") == first_run.get(
        "fingerprint", "test"
    )
    return has_same_test and _get_metric_key(run) == _get_metric_key(first_run)


def _is_scored(run: Run) -> bool:
    """Return whether `run` finished with a value of its primary metric, or has no primary metric."""
    split = "val" if run.is_untested else "test"
    return run.status == "finished" and (not run.metric or run.get("metrics", split, run.metric.name) is not None)


def _get_test_fingerprint(entry: LeaderboardEntry) -> str | None:
    fingerprints = {run.get("fingerprint", "test") for run in entry.runs}
    return fingerprints.pop() if len(fingerprints) == 1 else None


def _get_metric_key(run: Run) -> str:
    if run.builtin_metric:  # pinball losses of different quantiles are not comparable
        return f"pinball {run.quantiles}" if run.builtin_metric.name == "pinball" else run.builtin_metric.name
    definition = run.get("metric_definition") or {}
    return json.dumps([run.get("metric"), definition.get("higher_is_better"), definition.get("keywords")])


def _get_data_key(run: Run) -> tuple:
    return run.get("choices", "data"), run.get("settings", "data._target_"), run.get("fingerprint", "data")


def _find_key_by_loader(run: Run, groups: dict[Hashable, list[LeaderboardEntry]]) -> Hashable:
    """Return the key of the group whose test loader matches `run`, for a module that returns no predictions."""
    for key, (first, *_) in groups.items():
        loader = first.runs[0].get("fingerprint", "test_loader")
        if loader == run.get("fingerprint", "test") and first.runs[0].get("metric") == run.get("metric"):
            return key
    return None


def _find_key_by_data(run: Run, groups: dict[Hashable, list[LeaderboardEntry]]) -> Hashable:
    """Return a group key for a `run` with unknown test targets, assuming those of other runs on the same data."""
    matches = [
        key
        for key, (first, *_) in groups.items()
        if _get_data_key(first.runs[0]) == _get_data_key(run) and first.runs[0].get("metric") == run.get("metric")
    ]
    return matches[0] if len(matches) == 1 else (_get_data_key(run), run.get("metric"))


def _find_key_for_failed_run(failed_run: Run, groups: dict[Hashable, list[LeaderboardEntry]]) -> Hashable:
    """Return the key of the group on the same data as `failed_run`."""
    for keys in (("fingerprint", "data"), ("choices", "data")):
        for key, entries in groups.items():
            if any(entry.runs and entry.runs[0].get(*keys) == failed_run.get(*keys) for entry in entries):
                return key
    return None
