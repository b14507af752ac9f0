"""Columns of a table of recordings that are not signal: clocks, which leak the recording order, and subject IDs."""

from collections.abc import Mapping
from typing import Literal

import numpy as np
import pandas as pd

from seedbed.data.common.column_statistics import encode_targets
from seedbed.data.common.entity_columns import classify_name, inspect_column, split_words
from seedbed.errors import UserError

MAX_DISORDER = 0.02  # fraction of a clock's steps that may go backward, as late samples do
MAX_WRAP_FRACTION = 0.25  # fraction that may wrap around, as seconds do at 60
MAX_JITTER = 0.2  # of a regular clock's steps, relative to their median
MIN_OFFSET_RATIO, MAX_ORIGIN_RATIO = 3.0, 0.25  # spread of the recordings' first values over a recording's range
MIN_TREND_LENGTH = 20  # recordings
REPETITION_WORDS = {"trial", "recording", "case"}  # these number a subject's recordings


def classify_channel(
    values: np.ndarray, recordings: np.ndarray
) -> Literal["constant", "signal", "cumulative", "clock", "ambiguous"]:
    """Return the kind of a numeric column. Its `values` are sorted by the index in `recordings`, and then by time.

    A clock is monotonic, and either has the same constant rate in all recordings or places them on one common axis.
    A monotonic column that starts at one origin and has a varying rate, such as a distance, is "cumulative".
    """
    is_present = ~np.isnan(values)
    values, recordings = values[is_present], recordings[is_present]
    is_inner = np.diff(recordings) == 0
    if not np.diff(values)[is_inner].any():
        return "constant"
    direction = np.sign(np.sign(np.diff(values)[is_inner]).sum()) or 1
    all_steps = direction * np.diff(values)
    steps, step_recordings = all_steps[is_inner], recordings[1:][is_inner]
    is_wrap = steps < -0.5 * np.ptp(values)
    change_count = np.count_nonzero(steps)
    if is_wrap.sum() > MAX_WRAP_FRACTION * change_count or np.sum((steps < 0) & ~is_wrap) > MAX_DISORDER * change_count:
        # A clock with more jitter than its step is still ordered from one recording to the next.
        trend = np.sign(pd.Series(values).groupby(recordings).mean().diff().dropna())
        return "ambiguous" if len(trend) >= MIN_TREND_LENGTH and abs(trend.mean()) > 0.9 else "signal"
    if (all_steps >= 0).all():  # it continues from one recording to the next
        return "clock"
    by_recording = pd.Series(steps[~is_wrap]).groupby(step_recordings[~is_wrap])
    ranges, rates = by_recording.sum(), by_recording.median()
    first_values = values[np.r_[True, ~is_inner]]
    offset_ratio = first_values.std() / ranges[ranges > 0].median()
    if offset_ratio > MIN_OFFSET_RATIO:
        return "clock"
    if change_count < 0.5 * len(steps):  # a state that rarely changes
        return "signal"
    row_rates = by_recording.transform("median")
    is_regular = np.mean(np.abs(steps[~is_wrap] - row_rates) <= MAX_JITTER * row_rates) > 0.9
    if is_regular:
        return "clock" if np.ptp(rates.quantile([0.05, 0.95])) <= MAX_JITTER * rates.median() else "ambiguous"
    if is_wrap.any():
        return "signal"
    return "cumulative" if offset_ratio < MAX_ORIGIN_RATIO else "ambiguous"


def exclude_clocks(kinds: Mapping[str, str], has_time: bool) -> tuple[list[str], list[str]]:
    """Return the channels among the columns of `kinds`, and notes. Raise UserError for a column that is ambiguous.

    `kinds` holds the results of `classify_channel`. Unless the user named a time column (`has_time`), any monotonic
    column beside other signals counts as one.
    """
    clock_kinds = ["clock", "cumulative", "ambiguous"] if "signal" in kinds.values() and not has_time else ["clock"]
    channels = [name for name, kind in kinds.items() if kind not in ("constant", *clock_kinds)]
    notes = []
    if clocks := [name for name, kind in kinds.items() if kind in clock_kinds]:
        notes.append(f"{clocks} are clocks or counters, which leak the recording order, so they are not data.channels")
    for name in channels:
        if kinds[name] == "ambiguous":
            raise UserError(
                f"The column '{name}' is monotonic, so it may be a clock that leaks the recording order. "
                f"List the sensors, with or without it: 'data.channels=[{','.join(channels)}]'."
            )
        if kinds[name] == "cumulative":
            notes.append(f"the channel '{name}' is monotonic; if it is a clock, omit it from data.channels")
    return channels, notes


def find_subject_column(
    attributes: dict[str, np.ndarray], targets: np.ndarray, features: dict[str, np.ndarray]
) -> tuple[str | None, list[str]]:
    """Return the column that identifies subjects, if any, and notes. Raise UserError where that is ambiguous.

    `attributes`, `targets` and the standardized `features` have one entry per recording. `targets` are class indices
    (n,) or numbers (n, outputs).
    """
    findings, notes = [], []
    for name, values in attributes.items():
        level_count = len(pd.unique(values))
        pair_count = len(pd.DataFrame(targets).assign(value=values).drop_duplicates())
        if targets.ndim == 1 and pair_count == level_count == len(set(targets)):
            continue  # the label under another name
        is_repetition = bool(REPETITION_WORDS.intersection(split_words(name)))
        finding = inspect_column(name, values, encode_targets(targets), features)
        if finding and finding.action != "note":
            findings.append((finding.action != "group", is_repetition, classify_name(name) != "entity", finding))
        elif finding or (classify_name(name) == "entity" and not is_repetition and 1 < level_count < len(values)):
            notes.append(
                f"recordings with the same '{name}' can be on both sides of the split, so the scores hold for its "
                f"{level_count:,} known values. To score new ones, set data.subject={name}"
            )
    if not findings:
        return None, notes
    finding = min(findings, key=lambda entry: entry[:3])[3]
    reason = finding.reason.replace("rows", "recordings")
    if finding.action == "ask":
        raise UserError(
            f"The split is ambiguous: {reason}. Set data.subject={finding.column} to keep each value on one side of "
            "the split, or data.subject=false if the recordings are independent."
        )
    return finding.column, [f"split by subject: {reason}. To split the recordings at random, set data.subject=false"]
