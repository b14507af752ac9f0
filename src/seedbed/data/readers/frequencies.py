"""Inferring the Timeline of a table's times."""

import re
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from seedbed.data.readers.closures import infer_opening_hours, infer_trading_weekmask
from seedbed.data.readers.timeline import DAY, HOUR, MINUTE, PERIODS, SECOND, Timeline, format_time, get_date_in_month
from seedbed.errors import UserError

MAX_DECIMALS = 6
FIRST_MONDAY = 4  # days since 1970
LOGGER_INTERVALS = [count * unit for unit in (SECOND, MINUTE, HOUR) for count in (1, 2, 3, 4, 5, 6, 10, 12, 15, 20, 30)]


class IrregularTimesError(UserError):
    """The times lie on no grid."""


@dataclass
class AdjacentTimes:
    """All pairs of distinct times that are adjacent within a series."""

    times: pd.Index  # the distinct times, in order
    earlier: np.ndarray  # indices into `times`
    later: np.ndarray

    @classmethod
    def from_series(cls, times: pd.Index, series: np.ndarray) -> "AdjacentTimes":
        """Build the pairs from each row's entry in `times` and its index in `series`."""
        codes, unique_times = pd.factorize(times, sort=True)
        series, codes = np.divmod(np.sort(np.asarray(series, np.int64) * len(unique_times) + codes), len(unique_times))
        is_pair = (series[1:] == series[:-1]) & (codes[1:] != codes[:-1])
        return cls(unique_times, codes[:-1][is_pair], codes[1:][is_pair])

    def compute_differences(self, values: np.ndarray) -> np.ndarray:
        """Return each pair's difference in `values`, which has one entry for each of `times`."""
        return values[self.later] - values[self.earlier]

    def compute_distances(self, timeline: Timeline) -> np.ndarray:
        """Return each pair's distance in ticks of `timeline`."""
        return self.compute_differences(timeline.to_ticks(self.times))

    def compute_consecutive_fraction(self, timeline: Timeline) -> float:
        """Return the fraction of the pairs that are one step apart on `timeline`."""
        return float(np.mean(self.compute_differences(timeline.to_steps(self.times)) == 1))


def infer_timeline(
    times: pd.Index,
    series: np.ndarray,
    frequency: str | int | None = None,
    *,
    closures: bool = True,
    holidays: bool = True,
) -> Timeline:
    """Return the timeline of `times` by `series`. Its step is `frequency`, or else the most frequent distance.

    With `closures`, the hours and weekdays that never have rows are not periods. With `holidays` too, nor are the few
    days that a table of working days lacks.
    """
    pairs = AdjacentTimes.from_series(times, series)
    if frequency is not None:
        timeline = parse_frequency(str(frequency), pairs.times)
    elif len(pairs.earlier):
        timeline = _infer_grid(pairs, closures and holidays)
    else:
        raise UserError("No series has two different times. Check data.time and data.series.")
    timeline = replace(timeline, phase=compute_mode(timeline.to_ticks(times) % timeline.stride))
    if timeline.unit == "month":
        timeline = _infer_days_of_month(timeline, pairs.times, count=1)
    if closures:
        timeline = infer_opening_hours(timeline, pairs.times)
    validate_grid(timeline, pairs)
    min_consecutive_fraction = 0.3 if timeline.unit == "clock" else 0.02
    if frequency is None and closures and pairs.compute_consecutive_fraction(timeline) < min_consecutive_fraction:
        raise IrregularTimesError(
            "The times are irregular, as those of receipts or events are. Join the rows into periods with "
            "data.frequency and data.aggregate=sum, mean or last. If rows of zeros were omitted, set data.absent=zero."
        )
    return timeline


def validate_grid(timeline: Timeline, pairs: AdjacentTimes) -> None:
    """Raise IrregularTimesError unless all `pairs` fit `timeline`. Each series may have its own phase."""
    times, earlier, later = pairs.times, pairs.earlier, pairs.later
    is_open = timeline.is_open(times)
    is_off_grid = pairs.compute_distances(timeline) % timeline.stride != 0
    if timeline.exact and is_off_grid.any():
        pair = is_off_grid.argmax()
        first, second = earlier[pair], later[pair]
        is_first_on_grid = (timeline.to_ticks(times[[first]])[0] - timeline.phase) % timeline.stride == 0
        irregular_time = times[second if is_first_on_grid else first]
        raise IrregularTimesError(
            f"The times are irregular: {format_time(irregular_time)} does not fit the frequency "
            f"of the others ({timeline.description}). Correct it, or set data.frequency (such as 15min, daily or "
            "weekly) to round each time to its nearest period, with data.aggregate if a period has several rows."
        )
    is_same_period = (pairs.compute_differences(timeline.to_steps(times)) == 0) & is_open[earlier] & is_open[later]
    if is_same_period.any():
        pair = is_same_period.argmax()
        raise IrregularTimesError(
            f"{format_time(times[earlier[pair]])} and {format_time(times[later[pair]])} fall in one period of a series "
            f"({timeline.description}). Join such rows with data.aggregate=sum, mean or last, or set a finer "
            "data.frequency."
        )


def parse_frequency(frequency: str, times: pd.Index) -> Timeline:
    """Return the timeline of `times` for the config value `frequency`. Weeks start on Mondays."""
    has_dates = isinstance(times, pd.DatetimeIndex)
    text = frequency.strip().lower().removeprefix("every ")
    if not has_dates:
        number = re.fullmatch(r"(\d+(?:\.\d+)?|) ?(steps?)?", text)
        if not number or not text or float(number[1] or 1) == 0:
            raise UserError(f"data.frequency={frequency} does not suit these times. They are numbers: give their step.")
        stride = float(number[1] or 1)
        decimals = _count_decimals(np.append(times, stride))
        return Timeline("step", round(stride * 10**decimals), exact=False, decimals=decimals)

    period_name = re.sub(r"^[1-9]\d* ?", "", text)
    count = int(text.removesuffix(period_name) or 1) if period_name else 1
    for period in PERIODS:
        spellings = (period.name, f"{period.name}s", period.adjective.removeprefix("every "), *period.aliases.split())
        if period_name not in spellings or period.unit == "step":
            continue
        if period.unit == "trading day":
            weekmask = infer_trading_weekmask(times)
            return Timeline(period.unit, weekmask=weekmask) if weekmask.count("1") >= 5 else Timeline(period.unit)
        phase = FIRST_MONDAY if period.name == "week" else 0
        return Timeline(period.unit, period.stride * count, phase, exact=False)
    raise UserError(
        f"data.frequency={frequency} does not suit these times. Use one such as 30s, 15min, hourly, daily, "
        "trading, weekly, 2w, monthly, quarterly or yearly."
    )


def compute_mode(values: np.ndarray) -> int:
    """Return the most frequent of the integer `values`."""
    return int(pd.Series(values).mode().iloc[0])  # the smallest, in a tie


def _infer_grid(pairs: AdjacentTimes, holidays: bool) -> Timeline:
    if not isinstance(pairs.times, pd.DatetimeIndex):
        timeline = Timeline("step", decimals=_count_decimals(np.asarray(pairs.times)))
        return replace(timeline, stride=_infer_stride(pairs.compute_distances(timeline)))
    distances = pairs.compute_distances(Timeline("clock"))
    remainders = distances % DAY
    is_intraday = (distances < 20 * HOUR) | ((remainders > 4 * HOUR) & (remainders < 20 * HOUR))
    days = pairs.compute_distances(Timeline("day"))
    is_daily = days.min() > 0 and np.mean(days == 1) > 0.9  # at any time of day
    if is_intraday.mean() > 0.25 and not is_daily:
        return _infer_clock_timeline(distances)
    return _infer_calendar_timeline(pairs, holidays)


def _infer_stride(distances: np.ndarray) -> int:
    """Return the mode of `distances`, or their GCD if 20% or more are not multiples of the mode."""
    stride = max(1, compute_mode(distances))
    if np.mean(distances % stride == 0) > 0.8:
        return stride
    return int(np.gcd.reduce(distances))


def _infer_clock_timeline(distances: np.ndarray) -> Timeline:
    # The timestamps of a data logger have jitter.
    typical = np.median(distances)
    interval = min(LOGGER_INTERVALS, key=lambda interval: abs(interval - typical))
    remainder = distances % interval
    error = np.minimum(remainder, interval - remainder)
    if 0 < error.max() < 0.1 * interval and abs(typical - interval) < 0.02 * interval:
        return Timeline("clock", interval, exact=False)
    return Timeline("clock", _infer_stride(distances))


def _infer_calendar_timeline(pairs: AdjacentTimes, holidays: bool) -> Timeline:
    times, distances = pairs.times, pairs.compute_distances(Timeline("day"))
    days, month_distances = max(1, compute_mode(distances)), pairs.compute_distances(Timeline("month"))
    is_evenly_spaced = not (distances % days).any()
    has_same_day = times.day.nunique() == 1 or times.is_month_end.all()
    is_roughly_monthly = abs(days - 30.44 * compute_mode(month_distances)) < 5 and not is_evenly_spaced
    if days >= 28 and (has_same_day or is_roughly_monthly) and month_distances.all():
        return Timeline("month", _infer_stride(month_distances))

    if 7 <= days <= 35 and not is_evenly_spaced:
        count = max(1, round(30.44 / np.median(distances)))
        timeline = _infer_days_of_month(Timeline("part of month"), times, count)
        expected = timeline.add_steps(times, 0)
        if np.mean(expected == times) >= 0.6 and abs(expected - times).max().days <= 4:
            return timeline
    if days >= 28 and is_roughly_monthly:  # validate_grid reports the irregular row
        return Timeline("month", compute_mode(month_distances))
    if days % 7 == 0 and not is_evenly_spaced and np.mean(distances % days == 0) >= 0.7:
        return Timeline("day", days, exact=False)  # a holiday shifts some rows by a day or two

    weekmask = infer_trading_weekmask(times)
    if holidays and days == 1 and weekmask.count("1") in (5, 6) and (times[-1] - times[0]).days >= 11:
        dates = times.normalize().unique().to_numpy("datetime64[D]")
        jumps = np.busday_count(dates[:-1], dates[1:], weekmask=weekmask)
        if np.sum(jumps > 1) <= 2 + 0.1 * len(jumps):  # few enough to be holidays
            return Timeline("trading day", weekmask=weekmask)
    return Timeline("day", max(1, _infer_stride(distances)))


def _infer_days_of_month(timeline: Timeline, times: pd.Index, count: int) -> Timeline:
    """Return `timeline` with the `count` days of the month and the weekend roll that match most `times`."""
    dates = times.to_numpy("datetime64[D]")
    months = np.unique(dates.astype("datetime64[M]")).view(np.int64)
    days = np.arange(31, 0, -1)  # in a tie, the month's end wins
    max_matches = 0
    for roll in (None, "backward", "forward"):
        match_counts = np.isin(get_date_in_month(months, days[:, None], roll), dates).sum(axis=1)
        selected_days: list[int] = []
        for day in days[np.argsort(-match_counts, kind="stable")].tolist():
            if len(selected_days) < count and all(abs(day - other) > 3 for other in selected_days):
                selected_days.append(day)
        total = match_counts[np.isin(days, selected_days)].sum()
        if total > max_matches:
            max_matches, timeline = total, replace(timeline, days_of_month=sorted(selected_days), roll=roll)
    return timeline


def _count_decimals(numbers: np.ndarray) -> int:
    """Return the number of decimal places of `numbers`, ignoring rounding errors."""
    if numbers.dtype.kind != "f":
        return 0
    for decimals in range(MAX_DECIMALS):
        if np.allclose(numbers, numbers.round(decimals), rtol=0, atol=0.1**MAX_DECIMALS):
            return decimals
    return MAX_DECIMALS
