"""Finding run directories, and reading their records and arrays."""

import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext, suppress
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any
from zipfile import is_zipfile

import numpy as np

from seedbed.errors import UserError
from seedbed.metrics import BUILT_IN_METRICS, GroundTruth, Metric
from seedbed.results.files import ERROR, JOB, OUTPUTS, RESULT, open_arrays, read_json
from seedbed.results.migrations import migrate_outputs, migrate_record
from seedbed.results.outputs import read_truth
from seedbed.results.versions import get_requested_at, has_conflicting_inputs, select_current_runs

STATUSES = ("finished", "diverged", "failed", "unfinished", "superseded")  # most complete first
INTERIM_ANALYSES_FILE = "max_seeds.json"  # in a sweep directory: the number of interim analyses of its verdicts


@dataclass(frozen=True, eq=False)
class Run:
    """The record and the arrays of one run."""

    directory: Path
    status: str
    record: dict[str, Any]  # result.json, else job.json, else empty
    failure_reason: str = ""
    in_memory_arrays: Mapping[str, np.ndarray] | None = field(default=None, repr=False)  # replaces outputs.npz

    def get(self, *keys: str) -> Any:
        """Return the record's value at the path `keys`, or None if it is absent."""
        value: Any = self.record
        for key in keys:
            value = value.get(key) if isinstance(value, dict) else None
        return value

    @property
    def builtin_metric(self) -> Metric | None:
        """The built-in metric that equals the primary metric, and so can score stored predictions."""
        definition = self.get("metric_definition") or {"kind": "built-in"}
        name = self.get("metric") if definition["kind"] == "built-in" else definition.get("same_as")
        return BUILT_IN_METRICS.get(name or "")

    @property
    def metric(self) -> Metric | None:
        """The primary metric. For a user-defined metric, it has only a name and a direction."""
        if self.builtin_metric:
            return replace(self.builtin_metric, name=self.record["metric"])
        higher_is_better = self.get("metric_definition", "higher_is_better")
        return None if higher_is_better is None else Metric(self.record["metric"], higher_is_better)

    @cached_property
    def quantiles(self) -> tuple[float, ...]:
        """The quantiles that the model predicts, if any."""
        return tuple(self.read_arrays("quantiles").get("quantiles", ()))

    @property
    def baselines(self) -> dict[str, dict]:
        """Each baseline's scores by split. Empty if only the user's module can compute the primary metric."""
        if not self.metric or (self.get("metric_definition", "kind") == "logged" and not self.builtin_metric):
            return {}
        return self.get("baselines") or {}

    @property
    def data_notes(self) -> list[str]:
        """The recorded decisions and warnings about the data and its split."""
        return self.get("data_notes") or []

    @property
    def is_untested(self) -> bool:
        """Whether the run finished with test=false."""
        return self.status in ("finished", "untested") and "test" not in self.record.get("metrics", ("test",))

    def get_curve(self, split: str, quantity: str) -> list[float | None]:
        """Return the logged values of `quantity` on `split`. `get_curve_epochs` gives the epoch of each."""
        return self.get("history", self._find_curve_name(split, quantity)) or []

    def get_curve_epochs(self, split: str, quantity: str) -> list[int]:
        """Return the epoch, from 1, of each value of `get_curve(split, quantity)`."""
        name = self._find_curve_name(split, quantity)
        return self.get("history_epochs", name) or list(range(1, len(self.get("history", name) or []) + 1))

    def _find_curve_name(self, split: str, quantity: str) -> str:
        """Return the history key of `quantity` on `split`, such as val/loss, val_loss or, for training, loss."""
        keys = [f"{split}{separator}{quantity}{suffix}" for separator in "/_" for suffix in ("", "_epoch")]
        if split == "train":
            keys.append(quantity)
        return next((key for key in keys if self.get("history", key)), "")

    def read_arrays(self, *names: str) -> dict[str, np.ndarray]:
        """Return the arrays `names` of outputs.npz, without those that it lacks."""
        with self._open_outputs() as arrays:
            return {name: arrays[name] for name in names if name in arrays}

    def has_array(self, name: str) -> bool:
        """Return whether outputs.npz contains the array `name`."""
        return name in self._array_names

    @cached_property
    def _array_names(self) -> frozenset[str]:
        with self._open_outputs() as arrays:
            return frozenset(arrays)

    def read_truth(self, split: str) -> GroundTruth:
        """Return the ground truth of `split` from outputs.npz."""
        with self._open_outputs() as arrays:
            return read_truth(arrays, split)

    @contextmanager
    def _open_outputs(self) -> Iterator[Mapping[str, np.ndarray]]:
        in_memory = self.in_memory_arrays
        with open_arrays(self.directory / OUTPUTS) if in_memory is None else nullcontext(in_memory) as arrays:
            yield migrate_outputs(arrays)


def find_runs(directories: Sequence[Path], keep_superseded: bool = False, keep_untested: bool = False) -> list[Run]:
    """Return the runs at any depth in `directories`. Of several copies of one job, the most complete is returned.

    Unless `keep_superseded`, outdated runs get the status "superseded". Versions are compared within each directory,
    so that sweeps from before and after an edit can be compared. With `keep_untested`, runs with test=false count as
    finished, unless a tested run was requested after them.
    """
    runs_by_job: dict[object, Run] = {}
    for directory in directories:
        for run in _read_directory(directory, keep_superseded, keep_untested):
            key = run.get("fingerprint", "job") or run.directory.resolve()
            if key in runs_by_job and has_conflicting_inputs(run, runs_by_job[key]):
                key = run.directory.resolve()
            runs_by_job[key] = min(runs_by_job.get(key, run), run, key=lambda copy: STATUSES.index(copy.status))
    return list(runs_by_job.values())


def _read_directory(directory: Path, keep_superseded: bool, keep_untested: bool) -> list[Run]:
    if not directory.is_dir():
        raise UserError(f"{directory} is not a directory. Pass a run or sweep directory, such as one in logs/.")
    all_runs = [read_run(path) for path in find_run_directories(directory)]
    if not all_runs:
        raise UserError(f"{directory} holds no runs (no {JOB} at any depth). Pass a run or sweep directory.")
    runs = [run for run in all_runs if run.status != "untested"]
    untested = [replace(run, status="finished") for run in all_runs if run.status == "untested"]
    last_untested = max(map(get_requested_at, untested), default="")
    if not keep_untested or any(run.status == "finished" and get_requested_at(run) >= last_untested for run in runs):
        untested = []
    if not (runs or untested):
        raise UserError(f"The runs in {directory} have no test score. Run them again without test=false.")
    if keep_superseded:
        return runs + untested
    # An untested run supersedes no tested run, which `predict` still uses.
    current = set(select_current_runs(runs))
    if untested:
        current |= set(select_current_runs(runs + untested)) & set(untested)
    return [run if run in current else replace(run, status="superseded") for run in runs + untested]


def read_run(run_directory: Path) -> Run:
    """Return the run in `run_directory`. A run with a damaged file gets the status "failed" and raises no error."""
    record: dict[str, Any] = {}
    try:
        if (run_directory / RESULT).exists():
            return _read_result(run_directory)
        record = _read_record(run_directory / JOB)
        if not (run_directory / ERROR).exists():
            return Run(run_directory, "unfinished", record)
        reason = (run_directory / ERROR).read_text(encoding="utf-8", errors="replace").partition("\n")[0]
    except (UserError, OSError) as error:
        reason = str(error)
        with suppress(UserError, OSError):
            record = _read_record(run_directory / JOB)
    return Run(run_directory, "failed", record, reason)


def _read_record(path: Path) -> dict[str, Any]:
    return migrate_record(read_json(path), path.parent)


def _read_result(run_directory: Path) -> Run:
    record, outputs_path = _read_record(run_directory / RESULT), run_directory / OUTPUTS
    with suppress(UserError, OSError):  # a finished job may have been requested again since
        record["requested_at"] = read_json(run_directory / JOB).get("requested_at")
    if record.get("status") == "diverged":
        return Run(run_directory, "diverged", record)
    if not {"settings", "metric", "metrics"} <= record.keys():
        raise UserError(f"{run_directory / RESULT} is incomplete. Delete it and run the job again.")
    if "test" not in record["metrics"]:
        return Run(run_directory, "untested", record)
    needs_outputs = record.get("kind") != "custom" or outputs_path.exists()
    if needs_outputs and not is_zipfile(outputs_path):
        raise UserError(f"{outputs_path} is missing or damaged. Delete its directory and run the job again.")
    return Run(run_directory, "finished", record)


def count_interim_analyses(runs: Sequence[Run]) -> int:
    """Return the number of analyses that verdicts on `runs` must correct for: 1 outside a max_seeds sweep."""
    paths = {parent / INTERIM_ANALYSES_FILE for run in runs for parent in run.directory.absolute().parents}
    return max((read_json(path)["looks"] for path in paths if path.exists()), default=1)


def find_run_directories(root: Path) -> Iterator[Path]:
    """Yield each directory below `root` that contains job.json or result.json, skipping hidden directories."""
    for directory, subdirectories, file_names in os.walk(root):
        subdirectories[:] = sorted(name for name in subdirectories if not name.startswith("."))
        if JOB in file_names or RESULT in file_names:
            yield Path(directory)
