"""Inserting and stacking the rows of a panel, so that a lag of n rows is a lag of n periods."""

import numpy as np
import pandas as pd

from seedbed.data.common.panel import Panel
from seedbed.data.readers.timeline import Timeline
from seedbed.utils.limits import require_memory

# The longest gaps are shortened if filling them would insert more rows than this budget.
ROW_BUDGET_PER_ROW, BASE_ROW_BUDGET = 4, 10_000


def compute_gap_lengths(panel: Panel) -> np.ndarray:
    """Return for each row of `panel` how many periods without a row follow it within its series."""
    gap_lengths = np.diff(panel.steps, append=0) - 1
    gap_lengths[panel.get_last_row_mask()] = 0
    return gap_lengths


def shorten_gaps(gap_lengths: np.ndarray, season: int) -> np.ndarray:
    """Remove multiples of `season` from the longest `gap_lengths`, until their sum is about within the row budget."""
    budget = ROW_BUDGET_PER_ROW * len(gap_lengths) + BASE_ROW_BUDGET
    max_length = gap_lengths.max()
    while np.minimum(gap_lengths, max_length).sum() > budget:
        max_length //= 2
    excess = np.maximum(gap_lengths - max_length, 0)
    return gap_lengths - (excess if season > max_length else excess // season * season)


def insert_rows(panel: Panel, timeline: Timeline, counts: np.ndarray) -> tuple[Panel, np.ndarray]:
    """Return `panel` with `counts` empty rows after each row, on `timeline`, and the mask of the inserted rows."""
    row_count = len(counts) + int(counts.sum())
    if row_count == len(counts):
        return panel, np.zeros(row_count, bool)
    required_bytes = row_count * (48 + 16 * panel.values.shape[1])
    require_memory(required_bytes, f"A row for each of {row_count:,} periods", "Check the first and last dates.")
    source_rows = np.repeat(np.arange(len(counts)), counts + 1)
    offsets = np.arange(row_count) - (np.cumsum(counts + 1) - counts - 1)[source_rows]
    is_inserted = offsets > 0
    steps = panel.steps[source_rows] + offsets

    anchor_rows = source_rows[is_inserted]
    if timeline.unit == "trading day":  # holidays have no step, so count from the latest date of any series
        distinct_steps, rows = np.unique(panel.steps, return_index=True)
        anchor_rows = rows[np.searchsorted(distinct_steps, steps[is_inserted], side="right") - 1]
    times = panel.times.to_numpy()[source_rows]
    times[is_inserted] = timeline.add_steps(panel.times[anchor_rows], steps[is_inserted] - panel.steps[anchor_rows])

    values = panel.values.iloc[source_rows].reset_index(drop=True)
    for name in values:
        if values[name].dtype != bool:  # the train flag is forward-filled
            values[name] = values[name].mask(is_inserted)
    return Panel(panel.ids, panel.series[source_rows], pd.Index(times), steps, values), is_inserted


def stack_columns(panel: Panel, columns: dict[str, str], id_column: str, value_column: str) -> Panel:
    """Melt the keys of `columns` into `value_column`. Each becomes a series, named in `id_column` by its value."""
    rows = np.tile(np.arange(len(panel.steps)), len(columns))
    series = panel.series[rows] * len(columns) + np.repeat(np.arange(len(columns)), len(panel.steps))
    order = np.argsort(series, kind="stable")
    values = np.concatenate([panel.values[name].to_numpy() for name in columns])

    ids = panel.ids.loc[panel.ids.index.repeat(len(columns))].reset_index(drop=True)
    ids[id_column] = np.tile(list(columns.values()), len(panel.ids))
    covariates = panel.values.drop(columns=list(columns))
    stacked = Panel(ids, panel.series, panel.times, panel.steps, covariates).select_rows(rows[order])
    stacked.series = series[order]
    stacked.values.insert(0, value_column, values[order])
    return stacked
