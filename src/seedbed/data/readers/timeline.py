"""The regular grid of a table's times. frequencies.py infers it."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from seedbed.errors import UserError

SECOND = 10**6  # clock times are counted in microseconds
MINUTE, HOUR, DAY = 60 * SECOND, 3600 * SECOND, 86400 * SECOND


class Period(NamedTuple):
    """A named duration."""

    unit: str
    stride: int
    name: str
    adjective: str
    aliases: str = ""  # other spellings for data.frequency


PERIODS = [  # longest first within a unit
    Period("month", 12, "year", "yearly", "y ys ye annual"),
    Period("month", 3, "quarter", "quarterly", "q qs qe"),
    Period("month", 1, "month", "monthly", "m ms me"),
    Period("day", 7, "week", "weekly", "w"),
    Period("day", 1, "day", "daily", "d"),
    Period("trading day", 1, "trading day", "trading days", "b trading business"),
    Period("clock", HOUR, "hour", "hourly", "h"),
    Period("clock", MINUTE, "minute", "every minute", "min"),
    Period("clock", SECOND, "second", "every second", "s sec"),
    Period("clock", 1000, "millisecond", "every millisecond"),
    Period("clock", 1, "microsecond", "every microsecond"),
    Period("step", 1, "step", "integer steps"),
]


@dataclass(frozen=True)
class Timeline:
    """Maps times to period indices. Its fields are plain values, so that a checkpoint can store them."""

    unit: str  # "step", "clock", "day", "trading day", "month" or "part of month"
    stride: int = 1  # units from one period to the next
    phase: int = 0  # the grid's offset from zero, in units
    exact: bool = True  # a series' times are whole periods apart; if False, each is rounded to the nearest period
    decimals: int = 0  # the unit of plain numbers is 10 ** -decimals
    days_of_month: Sequence[int] = (1,)  # 31 stands for the month's end
    roll: str | None = None  # such a day moves "backward" or "forward" from a weekend
    weekmask: str = "1111100"  # the trading days, Monday first
    open_slots: Sequence[int] = ()  # if some are closed: the open periods of a week, counted from a Thursday

    @property
    def description(self) -> str:
        """The frequency in words, such as "every 15 minutes"."""
        if self.unit == "part of month":
            return f"{len(self.days_of_month)} a month"
        if self.decimals:
            return f"steps of {self.stride / 10**self.decimals:g}"
        period = next(period for period in PERIODS if period.unit == self.unit and self.stride % period.stride == 0)
        count = self.stride // period.stride
        text = period.adjective if count == 1 else f"every {count} {period.name}s"
        if self.open_slots:
            text += f" while open ({len(self.open_slots):,} periods a week)"
        return text

    @property
    def seasons(self) -> list[int]:
        """The number of steps in each seasonal cycle, shortest first."""
        if self.unit == "trading day":
            return [self.weekmask.count("1")]
        if self.unit == "part of month":
            return sorted({len(self.days_of_month), 12 * len(self.days_of_month)} - {1})
        if self.open_slots:
            return self._get_open_seasons()
        cycles = {"day": [7, 364], "month": [12], "step": [], "clock": [DAY, 7 * DAY]}[self.unit]
        if self.unit == "clock" and self.stride < MINUTE:
            cycles = [HOUR, DAY] if self.stride >= SECOND else []
        return [cycle // self.stride for cycle in cycles if cycle > self.stride and cycle % self.stride == 0]

    @property
    def season(self) -> int:
        """Steps in the main cycle, or 1 if there is none."""
        if self.unit == "part of month":
            return self.seasons[-1]
        if self.unit == "day" and self.stride > 1 and self.stride % 7:
            return 1
        return self.seasons[0] if self.seasons else 1

    @property
    def periods_per_week(self) -> int:
        """The number of periods in a week, closed ones included."""
        return (7 * DAY if self.unit == "clock" else 7) // self.stride

    def to_ticks(self, times: pd.Index) -> np.ndarray:
        """Return `times` as integer units since 1970. Days and months ignore the time of day."""
        if isinstance(times, pd.DatetimeIndex) == (self.unit == "step"):
            expected = "whole numbers" if self.unit == "step" else "dates"
            raise UserError(f"The times must be {expected}, as in training, but one is {format_time(times[0])}.")
        if self.unit == "step":
            numbers = np.asarray(times) * 10**self.decimals
            return numbers.round().astype(np.int64)
        resolution = {"clock": "us", "month": "M"}.get(self.unit, "D")
        return _to_datetime64(times).astype(f"datetime64[{resolution}]").view(np.int64)

    def to_steps(self, times: pd.Index) -> np.ndarray:
        """Return the indices of `times` among the open periods. Those of trading days hold only within one call."""
        if self.unit == "trading day":
            return self._to_trading_steps(self.to_ticks(times))
        if self.unit == "part of month":
            return self._find_nearest_day_of_month(self.to_ticks(times))
        if not self.open_slots:
            return self.to_periods(times)
        week, slot = np.divmod(self.to_periods(times), self.periods_per_week)
        return week * len(self.open_slots) + np.searchsorted(self.open_slots, slot)

    def to_periods(self, times: pd.Index) -> np.ndarray:
        """Return the index of the grid point nearest to each of `times`, counting closed periods too."""
        return (self.to_ticks(times) - self.phase + self.stride // 2) // self.stride

    def is_open(self, times: pd.Index) -> np.ndarray:
        """Return which `times` are in an open period."""
        if self.unit == "trading day":
            return np.is_busday(self.to_ticks(times).astype("datetime64[D]"), weekmask=self.weekmask)
        if self.open_slots:
            return np.isin(self.to_periods(times) % self.periods_per_week, self.open_slots)
        return np.ones(len(times), bool)

    def get_period_starts(self, times: pd.Index) -> pd.Index:
        """Return the start of the period that contains each of `times`. Periods start at `phase`."""
        ticks = self.to_ticks(times)
        ticks = ticks - (ticks - self.phase) % self.stride
        if self.unit == "step":
            return pd.Index(ticks / 10**self.decimals if self.decimals else ticks)
        resolution = {"clock": "us", "month": "M"}.get(self.unit, "D")
        return pd.DatetimeIndex(ticks.view(f"datetime64[{resolution}]").astype("datetime64[us]"))

    def add_steps(self, times: pd.Index, n: int | np.ndarray) -> pd.Index:
        """Return the time `n` steps after each of `times`. Future holidays are unknown, so they count as open."""
        if self.unit == "step":
            ticks = self.to_ticks(times) + n * self.stride
            return pd.Index(ticks / 10**self.decimals if self.decimals else ticks)
        if self.open_slots:
            week, slot = np.divmod(self.to_steps(times) + n, len(self.open_slots))
            n = week * self.periods_per_week + np.asarray(self.open_slots)[slot] - self.to_periods(times)
        timestamps = _to_datetime64(times)
        if self.unit == "clock":
            return pd.DatetimeIndex(timestamps + n * np.timedelta64(self.stride, "us"))
        days = timestamps.astype("datetime64[D]")
        if self.unit == "trading day":
            shifted_days = np.busday_offset(days, n, roll="backward", weekmask=self.weekmask)
        elif self.unit == "day":
            shifted_days = days + n * self.stride
        elif self.unit == "month":
            shifted_days = get_date_in_month(self.to_ticks(times) + n * self.stride, self.days_of_month[0], self.roll)
        else:
            shifted_days = self._to_dates(self.to_steps(times) + n)
        return pd.DatetimeIndex(timestamps + (shifted_days - days))

    def format_iso(self, times: pd.Index) -> np.ndarray:
        """Return `times` as ISO 8601 strings, or as step numbers, in an object array."""
        codes, unique_values = pd.factorize(pd.Index(times))
        if self.unit == "step":
            return np.asarray(unique_values).astype(str).astype(object)[codes]
        precision = "D"
        if self.unit == "clock":
            precision = "us" if self.stride % SECOND else "s"
        return _to_datetime64(unique_values).astype(f"datetime64[{precision}]").astype(str).astype(object)[codes]

    def parse_cutoff(self, text: str | float) -> pd.Timestamp | float:
        """Parse the config value `text` as a cut-off that is comparable with the times."""
        try:
            if self.unit == "step":
                return float(text) if self.decimals else int(text)
            time = pd.to_datetime(str(text), format="ISO8601", utc=self.unit == "clock")
            if time is pd.NaT:
                raise ValueError(text)
            return time.tz_localize(None)
        except ValueError:
            expected = "a step number" if self.unit == "step" else "an ISO date, such as 2024-01-31"
            raise UserError(f"The cut-off '{text}' must be {expected}.") from None

    def _get_open_seasons(self) -> list[int]:
        week = len(self.open_slots)
        if self.unit == "day":
            return [week, 52 * week]
        day = len(np.unique(np.asarray(self.open_slots) % (DAY // self.stride)))
        has_equal_days = 1 < day < week and week % day == 0
        return [day, week] if has_equal_days else [week]

    def _to_trading_steps(self, ticks: np.ndarray) -> np.ndarray:
        codes, unique_values = pd.factorize(ticks, sort=True)
        days = unique_values.astype("datetime64[D]")
        jumps = np.busday_count(days[:-1], days[1:], weekmask=self.weekmask)
        jumps[jumps <= self.season] = 1  # closed for less than a week: holidays
        return np.concatenate([[0], jumps.cumsum()])[codes]

    def _to_dates(self, steps: np.ndarray) -> np.ndarray:
        months, slot = np.divmod(steps, len(self.days_of_month))
        return get_date_in_month(months, np.asarray(self.days_of_month)[slot], self.roll)

    def _find_nearest_day_of_month(self, days: np.ndarray) -> np.ndarray:
        count = len(self.days_of_month)
        first, last = np.array([days.min(), days.max()], "datetime64[D]").astype("datetime64[M]").view(np.int64)
        steps = np.arange((first - 1) * count, (last + 2) * count)
        dates = self._to_dates(steps).view(np.int64)
        midpoints = (dates[:-1] + dates[1:]) / 2
        return steps[np.searchsorted(midpoints, days)]


def get_date_in_month(months: np.ndarray, day: Any, roll: Any) -> np.ndarray:
    """Return `day`, or the last day, of each of `months` since 1970, moved off a weekend in the direction `roll`."""
    starts = months.astype("datetime64[M]")
    dates = np.minimum(starts.astype("datetime64[D]") + (day - 1), (starts + 1).astype("datetime64[D]") - 1)
    return np.busday_offset(dates, 0, roll=roll) if roll else dates


def format_time(time: pd.Timestamp | float) -> str:
    """Return `time` for a message, without a time of day if that is midnight."""
    return str(time).removesuffix(" 00:00:00")


def _to_datetime64(times: pd.Index) -> np.ndarray:
    return np.asarray(times, "datetime64[us]")
