"""Aggregating the rows of one series and period, such as transactions into daily totals."""

import numpy as np
import pandas as pd

from seedbed.data.common.panel import Panel
from seedbed.data.readers.frequencies import AdjacentTimes, IrregularTimesError, infer_timeline
from seedbed.data.readers.timeline import HOUR, Timeline


def infer_frequency(panel: Panel) -> str | None:
    """Return "daily" if the times of `panel` are event timestamps, or None if they are on a grid already."""
    try:
        timeline = infer_timeline(panel.times, panel.series)
    except IrregularTimesError:
        if isinstance(panel.times, pd.DatetimeIndex):
            return "daily"
        raise
    if timeline.unit != "clock" or timeline.stride >= HOUR:
        return None
    adjacent_times = AdjacentTimes.from_series(panel.times, panel.series)
    return None if adjacent_times.compute_consecutive_fraction(timeline) >= 0.9 else "daily"


def aggregate_rows(panel: Panel, starts: pd.Index, targets: list[str], method: str) -> tuple[Panel, np.ndarray]:
    """Return a row for each series of `panel` and distinct period start in `starts`, and its source row count.

    The columns `targets` are reduced by `method`, other numbers by their mean, and categories by their last value.
    """
    is_first = np.ones(len(starts), bool)
    is_first[1:] = (starts[1:] != starts[:-1]) | (np.diff(panel.series) != 0)
    group_indices = np.cumsum(is_first) - 1
    values = {}
    for name, column in panel.values.items():
        groups = column.groupby(group_indices)
        if name in targets:
            values[name] = groups.agg(method).where(groups.count() > 0)
        elif column.dtype.kind == "f":
            # Clipped, because a rounding error in the mean of equal numbers would make a static column change.
            values[name] = groups.mean().clip(groups.min(), groups.max())
        else:
            values[name] = groups.last()
    aggregated = Panel(panel.ids, panel.series[is_first], starts[is_first], panel.steps[is_first], pd.DataFrame(values))
    return aggregated, np.bincount(group_indices)


def find_incomplete_periods(times: pd.Index, timeline: Timeline) -> list:
    """Return the starts of the first and last period of `timeline`, if `times` cover much less of them than usual."""
    times = times.unique().sort_values()
    by_period = pd.Series(times).groupby(timeline.get_period_starts(times))
    first_times, last_times = by_period.min(), by_period.max()
    if len(first_times) < 4:
        return []
    start_margins = first_times - first_times.index
    end_margins = timeline.add_steps(last_times.index, 1) - last_times
    return [
        margins.index[edge] for margins, edge in ((start_margins, 0), (end_margins, -1)) if _is_outlier(margins, edge)
    ]


def _is_outlier(margins: pd.Series, index: int) -> bool:
    median, upper_decile = margins.iloc[1:-1].quantile([0.5, 0.9])
    return margins.iloc[index] > median + 3 * (upper_decile - median)
