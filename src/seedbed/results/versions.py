"""Selection of the runs that used the current version of their data and code."""

import json
from collections.abc import Hashable, Mapping, Sequence
from typing import Any, Protocol, TypeVar

# A changed listing, library or variable retrains a job that is requested again, but supersedes no other run.
FILE_KINDS = ("file:", "directory:", "pattern:", "source:")


class VersionedRun(Protocol):
    """The part of `Run` that this module reads."""

    @property
    def status(self) -> str:
        """One of `runs.STATUSES`."""

    def get(self, *keys: str) -> Any:
        """Return the record's value at the path `keys`."""


RunT = TypeVar("RunT", bound=VersionedRun)


def select_current_runs(runs: Sequence[RunT]) -> list[RunT]:
    """Return `runs` without those of which a later finished run used another version of some dependency."""
    versions = {run: get_dependency_versions(run) for run in runs}
    latest: dict[Hashable, tuple[str, Hashable]] = {}
    for run in sorted(runs, key=get_requested_at):
        if run.status == "finished":
            latest |= {key: (get_requested_at(run), version) for key, version in versions[run].items()}

    def is_superseded(run: RunT) -> bool:
        return any(
            key in latest and version != latest[key][1] and get_requested_at(run) < latest[key][0]
            for key, version in versions[run].items()
        )

    return [run for run in runs if not is_superseded(run)]


def has_conflicting_inputs(first: VersionedRun, second: VersionedRun) -> bool:
    """Return whether the runs `first` and `second` read different versions of some file or of their data."""
    first_versions, second_versions = get_input_versions(first), get_input_versions(second)
    return any(version != second_versions.get(key, version) for key, version in first_versions.items())


def get_input_versions(run: VersionedRun) -> dict[str, str]:
    """Return the version of each file that `run` read, and of its data, by input key."""
    inputs = {key: version for key, version in (run.get("inputs") or {}).items() if key.startswith(FILE_KINDS)}
    return inputs | (run.get("fingerprint", "data_versions") or {})


def get_requested_at(run: VersionedRun) -> str:
    """Return the ISO timestamp of the last command that requested `run`, or "" if it is unknown."""
    return run.get("requested_at") or run.get("finished_at") or ""


def get_dataset_key(settings: Mapping[str, Any]) -> str:
    """Return a key for the data set of a run with `settings`: its path and subset, or else all data settings."""
    if path := settings.get("data.path"):
        return json.dumps([path, settings.get("data.subset")])
    return json.dumps({key: value for key, value in settings.items() if key.startswith("data.")}, sort_keys=True)


def get_dependency_versions(run: VersionedRun) -> dict[Hashable, Hashable]:
    """Return the version of each dependency of `run`. Keys of code include the data set, which scopes superseding."""
    settings = run.get("settings") or {}
    dataset_key = get_dataset_key(settings)
    versions: dict[Hashable, Hashable] = {
        ("code", json.dumps(settings, sort_keys=True)): run.get("fingerprint", "code"),
        ("release", dataset_key, settings.get("model._target_")): run.get("format"),
        ("request", run.get("fingerprint", "request")): run.get("fingerprint", "job"),
    }
    for key, version in get_input_versions(run).items():
        versions[(key, dataset_key) if key.startswith("source:") else key] = version
    for target, version in (run.get("fingerprint", "sources") or {}).items():
        versions[target, dataset_key] = version
    return {key: version for key, version in versions.items() if version}
