"""The hours and weekdays at which a table has no rows, and the hour that repeats when daylight saving time ends."""

from dataclasses import replace

import numpy as np
import pandas as pd

from seedbed.data.readers.timeline import DAY, SECOND, Timeline

MAX_CLOSED_RATE = 0.15  # a period counts as closed below this fraction of the typical rate of rows
# These zones cover the dates on which daylight saving time ends in most of the world.
DST_ZONES = [
    "Europe/London",
    "Europe/Berlin",
    "Europe/Helsinki",
    "America/New_York",
    "America/Mexico_City",
    "America/Santiago",
    "America/Sao_Paulo",
    "Asia/Jerusalem",
    "Africa/Cairo",
    "Australia/Sydney",
    "Pacific/Auckland",
]


def infer_opening_hours(timeline: Timeline, times: pd.Index) -> Timeline:
    """Return `timeline` without the periods of the week in which `times` show it to be closed."""
    ticks_per_day = DAY if timeline.unit == "clock" else 1
    min_stride = SECOND if timeline.unit == "clock" else 1
    if timeline.unit not in ("clock", "day") or ticks_per_day % timeline.stride or timeline.stride < min_stride:
        return timeline
    periods_per_day = ticks_per_day // timeline.stride
    periods = pd.unique(timeline.to_periods(times))
    days = pd.unique(periods // periods_per_day)
    weekday_counts = np.bincount(days % 7, minlength=7)
    slot_counts = np.bincount(periods % (7 * periods_per_day), minlength=7 * periods_per_day).reshape(
        7, periods_per_day
    )

    # A closed weekday or time of day is detectable within days; a single slot of the week needs several weeks.
    week_count = np.median(weekday_counts[weekday_counts > 0])
    is_closed = _find_closed_periods(slot_counts, week_count)
    is_closed |= _find_closed_periods(weekday_counts, len(pd.unique(days // 7)))[:, None]
    is_closed |= _find_closed_periods(slot_counts.sum(axis=0), len(days))
    recent_periods = periods[periods > periods.max() - 21 * periods_per_day]
    is_newly_open = np.bincount(recent_periods % (7 * periods_per_day), minlength=7 * periods_per_day) >= 2
    is_open = ~is_closed.ravel() | is_newly_open
    if is_open.all() or is_open.sum() < 2:
        return timeline
    return replace(timeline, open_slots=np.flatnonzero(is_open).tolist())


def _find_closed_periods(counts: np.ndarray, trial_count: float) -> np.ndarray:
    """Return which `counts` are too low, out of `trial_count`, to be explained by randomly missing rows."""
    rate = counts / trial_count
    typical_rate = min(np.average(rate, weights=counts > MAX_CLOSED_RATE * counts.max()), 0.99)
    false_positive_rate = counts.size * (1 - typical_rate) ** trial_count
    return (rate < MAX_CLOSED_RATE * typical_rate) & (false_positive_rate < 0.01)


def infer_trading_weekmask(times: pd.DatetimeIndex) -> str:
    """Return a NumPy weekmask, Monday first, of the weekdays that are frequent in `times`."""
    counts = np.bincount(times.normalize().unique().day_of_week, minlength=7)
    return "".join("1" if count > MAX_CLOSED_RATE * counts.max() else "0" for count in counts)


def is_in_repeated_hour(times: pd.Index, rows: np.ndarray) -> np.ndarray:
    """Return which `rows` of the hourly or finer `times` are ambiguous local times in one of DST_ZONES."""
    is_repeated = np.zeros(len(rows), bool)
    hour = pd.Timedelta(hours=1)
    if not isinstance(times, pd.DatetimeIndex) or not (times.unique().sort_values().diff() <= hour).any():
        return is_repeated
    codes, unique_times = pd.factorize(times[rows])
    night_times = unique_times[(unique_times.hour < 5) | (unique_times.hour == 23)]
    for zone in DST_ZONES:
        for shift in (0 * hour, hour):  # a row may be labelled with the end of its hour
            is_ambiguous = (night_times - shift).tz_localize(zone, ambiguous="NaT", nonexistent="shift_forward").isna()
            is_repeated |= unique_times.isin(night_times[is_ambiguous])[codes]
    return is_repeated
