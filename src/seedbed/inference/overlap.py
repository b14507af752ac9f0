"""Which examples of a new labelled input a run was trained or tuned on, and whether that can be known."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd

from seedbed.errors import UserError
from seedbed.results.runs import Run
from seedbed.stats.row_matching import RowMatcher, match_discrete_rows
from seedbed.training.artifacts.checkpoint import TrainedModel
from seedbed.training.artifacts.signatures import (
    SIGNATURES,
    Signatures,
    compute_example_signatures,
    compute_fleet_signatures,
    compute_training_signatures,
    get_series_windows,
    read_signatures,
)
from seedbed.training.artifacts.split_hashes import hash_examples
from seedbed.training.datamodules import load_data

FLEET_WINDOW_SIZE = 16  # readings, from as many consecutive rows as that takes
MIN_SHARED_WINDOW_FRACTION = 0.3  # of the shorter history's windows, which two histories of one machine have in common
NO_SIGNATURES_MESSAGE = (
    f"overlap with the training data cannot be ruled out, as a run has no readable {SIGNATURES} "
    "(earlier releases did not write it). Train again to get verdicts"
)
ALL_TRAINED_MESSAGE = (
    "the models were trained or tuned on all of this input, so its scores are optimistically biased. Provide new data"
)


@dataclass
class Overlap:
    """The overlap of one input with training data."""

    excluded: np.ndarray  # by example: whether it was trained or tuned on, or shares a group or period with training
    no_verdict_reasons: list[str] = field(default_factory=list)  # why the other examples support no verdict

    def get_notes(self) -> list[str]:
        """Return the report's note on the number of excluded examples, if some but not all are excluded."""
        if self.excluded.all() or not self.excluded.any():
            return []
        return [
            f"{self.excluded.sum():,} of {len(self.excluded):,} examples excluded, as the models were trained or tuned "
            "on them, on their groups or on their period."
        ]


def merge_overlaps(overlaps: Sequence[Overlap]) -> Overlap:
    """Return the union of `overlaps`, which are of one input with the training data of several runs."""
    excluded = np.any([overlap.excluded for overlap in overlaps], axis=0)
    reasons = [reason for overlap in overlaps for reason in overlap.no_verdict_reasons]
    return Overlap(excluded, [ALL_TRAINED_MESSAGE] if excluded.all() else list(dict.fromkeys(reasons)))


def find_overlap(run: Run, model: TrainedModel, data: Any, examples: np.ndarray) -> Overlap:
    """Return the overlap of `examples`, which `data` has read with `load_labelled`, with what `run` was trained on."""
    includes_test, stored = run.get("refit") == "all", read_signatures(run.directory)
    if data.kind == "forecast":
        return find_forecast_overlap(stored, data, examples, includes_test)
    reasons = [] if stored else [NO_SIGNATURES_MESSAGE]
    stored = stored or rebuild_signatures(run, model, includes_test)
    if stored is None:
        return Overlap(np.zeros(len(examples), bool), reasons)
    find = find_fleet_overlap if data.kind == "remaining_life" else find_example_overlap
    overlap = find(stored, data, examples)
    return Overlap(overlap.excluded, reasons + overlap.no_verdict_reasons)


def rebuild_signatures(run: Run, model: TrainedModel, includes_test: bool) -> Signatures | None:
    """Return the signatures of a `run` that stored none, if its training data is unchanged and splits as it did."""
    try:
        data = load_data(model.components.job)
    except (UserError, OSError):
        return None
    fingerprints = data.fingerprint, hash_examples(data, data.splits["test"])
    if fingerprints != (run.get("fingerprint", "data"), run.get("fingerprint", "test")):
        return None
    return compute_training_signatures(data, includes_test)


def find_example_overlap(stored: Signatures, data: Any, examples: np.ndarray) -> Overlap:
    """Return which `examples` of `data` repeat a training example in `stored`, or share its group or its period."""
    new = compute_example_signatures(data, examples, stored.columns.tolist() or None)
    overlap = find_repeated_examples(stored, new)
    new_hashes = dict(zip(new.group_columns, new.group_hashes, strict=True))
    for column, hashes in zip(stored.group_columns, stored.group_hashes, strict=True):
        if column in new_hashes:
            overlap.excluded |= np.isin(new_hashes[column], hashes[stored.is_trained & (hashes != 0)])
        if column not in new_hashes or (new_hashes[column] == 0)[~overlap.excluded].any():
            overlap.no_verdict_reasons.append(
                f"the training data was split by '{column}', which is missing in this input, so examples of training "
                "groups cannot be excluded. Provide it for every example"
            )
    if len(stored.times):
        times = new.times if len(new.times) else np.full(len(examples), np.nan)
        overlap.excluded |= times <= np.nanmax(stored.times[stored.is_trained])
        if np.isnan(times[~overlap.excluded]).any():
            overlap.no_verdict_reasons.append(
                "the training data was split by time, which is missing in this input, so examples of the training "
                "period cannot be excluded. Provide it for every example"
            )
    return overlap


def find_repeated_examples(stored: Signatures, new: Signatures) -> Overlap:
    """Return which rows of `new` repeat a training row of `stored`.

    Only the inputs are compared, since a target may have been corrected. If they identify no row, targets are added.
    """
    if stored.values.shape[1] != new.values.shape[1]:  # short sequences of another length
        return Overlap(np.zeros(len(new.values), bool))
    candidates = np.flatnonzero(stored.is_trained)
    matcher = RowMatcher(stored.values, new.values, stored.groups, stored.is_categorical)
    if matcher.identifies_rows:
        return Overlap(matcher.find_repeats(candidates) >= 0)
    stored_rows, new_rows = (np.hstack([signatures.values, signatures.targets]) for signatures in (stored, new))
    is_categorical = np.zeros(stored_rows.shape[1], bool)
    is_categorical[: len(stored.is_categorical)] = stored.is_categorical
    matcher = RowMatcher(stored_rows, new_rows, stored.groups, is_categorical)
    if matcher.identifies_rows:
        return Overlap(matcher.find_repeats(candidates) >= 0)
    excluded, is_certain = match_discrete_rows(*matcher.get_cell_ids(), stored.is_trained)
    reason = (
        "more rows equal training rows than chance explains, and the features take too few values to tell which "
        "were trained on. Provide only new rows"
    )
    return Overlap(excluded, [] if is_certain else [reason])


def find_fleet_overlap(stored: Signatures, data: Any, examples: np.ndarray) -> Overlap:
    """Return which `examples` of `data` belong to a machine in `stored` that was trained or tuned on.

    A name alone is ambiguous, since many files number their machines from 1. A machine is recognised by its
    readings, or by its name if its history begins where the stored one ends.
    """
    new = compute_fleet_signatures(data, stored.columns.tolist())
    length = -(-FLEET_WINDOW_SIZE // len(stored.columns))
    windows = [stack_rows(signatures, length) for signatures in (stored, new)]
    matcher = RowMatcher(windows[0], windows[1], stored.groups, np.zeros(windows[0].shape[1], bool))
    candidates = np.flatnonzero(stored.is_trained)
    matches = matcher.find_repeats(candidates)  # chance explains no large share of a history
    pairs = pd.DataFrame({"new": new.groups, "stored": stored.groups[matches]})[matches >= 0]
    pairs = pairs.value_counts().reset_index()
    row_counts = np.minimum(np.bincount(new.groups)[pairs["new"]], np.bincount(stored.groups)[pairs["stored"]])
    machines = pairs["new"][pairs["count"] >= MIN_SHARED_WINDOW_FRACTION * np.maximum(row_counts - length + 1, 1)]

    last_times = pd.Series(stored.times[candidates]).groupby(stored.group_hashes[0, candidates]).max()
    first_times = pd.Series(new.times).groupby(new.groups).transform("min").to_numpy()
    is_continued = first_times >= last_times.reindex(new.group_hashes[0]).to_numpy()
    return Overlap((np.isin(new.groups, machines) | is_continued)[examples])


def stack_rows(signatures: Signatures, length: int) -> np.ndarray:
    """Return each row of `signatures` beside the `length` - 1 rows before it. A machine's first row is repeated."""
    rows = np.arange(len(signatures.groups))[:, None] - np.arange(length)
    first_rows = np.searchsorted(signatures.groups, signatures.groups)
    return signatures.values[np.maximum(rows, first_rows[:, None])].reshape(len(rows), -1)


def find_forecast_overlap(stored: Signatures | None, data: Any, examples: np.ndarray, includes_test: bool) -> Overlap:
    """Return which forecasts `examples` of `data` start within the period that their series was trained or tuned on.

    A series with an unknown name is looked up by its values in `stored`. `includes_test` is true under refit=all.
    """
    fitted, series = data.fitted["series"], data.panel.series
    get_times = data.dataset.series.get_numeric_times
    last_times = fitted["last" if includes_test else "last_before_test"]
    if np.isnan(last_times).any():  # the training period is unknown
        return Overlap(np.zeros(len(examples), bool), [NO_SIGNATURES_MESSAGE])
    excluded = data.get_seen_mask(examples, includes_test)
    is_unknown = ~np.isin(data.panel.get_series_names(), fitted["names"])
    if stored is None:
        is_early = is_unknown[series[examples]] & (get_times(examples) <= last_times.max())
        return Overlap(excluded, [NO_SIGNATURES_MESSAGE] if is_early.any() else [])

    rows = np.flatnonzero(is_unknown[series])
    new = get_series_windows(data, rows[np.isin(get_times(rows), stored.times)])
    if len(new.values):
        times = np.unique(stored.times)
        windows = [
            np.column_stack([signatures.values, np.searchsorted(times, signatures.times)])
            for signatures in (stored, new)
        ]
        matcher = RowMatcher(
            windows[0], windows[1], np.arange(len(stored.values)), np.append(stored.is_categorical, True)
        )
        matches = matcher.find_repeats(np.arange(len(stored.values)))
        trained_until = np.full(len(is_unknown), -np.inf)
        np.maximum.at(trained_until, new.groups[matches >= 0], last_times[stored.groups[matches[matches >= 0]]])
        excluded |= get_times(examples) <= trained_until[series[examples]]
    return Overlap(excluded)
