"""Parsing dates and times in common notations. The cells are normalized to ISO 8601, which pandas then parses."""

from datetime import date

import numpy as np
import pandas as pd

_ISO = r"\d{4}-\d\d-\d\d(?:$|[ T]\d\d:)"
_DAY_AND_MONTH = r"^(\d{1,2})[-/.] ?(\d{1,2})[-/.] ?(\d{4}|\d\d)\b,?"
_WEEKDAY = r"(?i)^(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*\.?,? +"
_YEAR_AND_WEEK = r"(?i)^(\d{4})[-/ _]?(?:w|wk|week|kw|cw) ?(\d{1,2})(?:-?([1-7]))?$"
_WEEK_AND_YEAR = r"(?i)^(?:w|wk|week|kw|cw) ?(\d{1,2})[-/ _,.]+(\d{4})$"
_BARE_WEEK = r"^((?:19|20)\d\d)[-/]?(0[1-9]|[1-4]\d|5[0-3])$"  # 202405, which may be a month too
_OFFSET = r"(?:Z|UTC|GMT|[-+]\d\d(?::?\d\d)?)$"
_BEFORE_OFFSET = r":\d\d(?:\.\d+)?"
_LOCAL_ZONE = r"\d (?:[A-Z]{1,2}[SD]T|[CEW]ET)$"  # CEST or EDT
_NAMED_MONTH = r"^(\d{1,2}[-/. ]+[A-Za-z]{3,9}[-/., ]+)(\d\d)(?![\d:])"  # 07-Mar-24
CENTURY_PIVOT = 40  # two-digit years are 1940 to 2039
_HOUR = pd.Timedelta(hours=1)


class AmbiguousDateError(Exception):
    """The order of day, month and year is ambiguous. The argument is the cell."""


class AmbiguousCenturyError(Exception):
    """CENTURY_PIVOT would put consecutive two-digit years into different centuries."""


def join_columns(columns: dict[str, pd.Series]) -> pd.Series:
    """Join `columns` into one timestamp: date and time, or year and quarter, week, or month, day and time."""
    names, (text, *rest) = list(columns), columns.values()
    if _is_majority_match(text, r"\d{4}"):
        second_name = names[1].lower()
        if second_name.startswith("q") or _is_majority_match(rest[0], r"[Qq]\d"):
            return text + "Q" + rest[0].str.lstrip("Qq")
        if (
            "week" in second_name
            or second_name in ("w", "wk", "kw", "cw", "woche")
            or _is_majority_match(rest[0], r"[Ww]\d\d?")
        ):
            return text + "W" + rest[0].str.lstrip("Ww")
        for cells in rest[:2]:
            text = (text + "-" + cells).where(cells != "", "")
        rest = rest[2:]
    text = text.str.replace(r" 00:00:00$", "", regex=True)  # spreadsheets store dates with the time 00:00:00
    if not rest:
        return text
    text = (text + " " + rest[0]).where(rest[0] != "", "")
    for cells in rest[1:]:
        text = (text + ":" + cells.str.zfill(2)).where(cells != "", "")
    return text.str.replace(r"( \d{1,2})$", r"\1:00", regex=True)


def parse_times(text: pd.Series, dayfirst: bool | None, formats: dict) -> pd.Index:
    """Parse `text` as numbers or tz-naive times, with a missing value for an invalid cell.

    `dayfirst` is the order of day and month, or None to infer it. `formats` is `Table.inferred_formats`, and is
    updated.
    """
    if text.iloc[:: len(text) // 100 + 1].str.contains(_LOCAL_ZONE).any():  # ambiguous names: keep the local time
        text = text.str.replace(r" [A-Z]{2,3}T$", "", regex=True)
    if not text.str.match(_ISO).all():
        text = _normalize_periods(text, formats)
        if _is_majority_match(text, r"(?:19|20)\d\d(?:0[1-9]|1[0-2])(?:0[1-9]|[12]\d|3[01])?"):  # 20240131 or 202401
            text = text.str.replace(r"^(\d{4})(\d\d)$", r"\1-\2", regex=True)
        elif (numbers := _parse_numbers(text)) is not None:
            return numbers
        text = _normalize_dates(_normalize_clock_times(text), dayfirst, formats)

    is_end_of_day = text.str.contains("[ T]24:00").to_numpy()
    if is_end_of_day.any():
        text = text.str.replace("([ T])24:00", r"\g<1>00:00", regex=True)
    day_offsets = is_end_of_day * np.timedelta64(1, "D")
    has_offset = text.str.contains(f"{_BEFORE_OFFSET} ?{_OFFSET}").to_numpy()
    if not has_offset.any():
        return _parse_datetimes(text) + day_offsets
    local = _parse_datetimes(text.str.replace(f"({_BEFORE_OFFSET}) ?{_OFFSET}", r"\1", regex=True)) + day_offsets
    return drop_timezone(local, _parse_datetimes(text) + day_offsets, formats).where(
        has_offset
    )  # a time without an offset is then invalid


def convert_serial_dates(numbers: pd.Index) -> pd.DatetimeIndex:
    """Return the dates of the spreadsheet serial `numbers`, which count days from 1899-12-30."""
    seconds = np.round(numbers.to_numpy(float) * 86400)
    return pd.DatetimeIndex(pd.Timestamp("1899-12-30") + pd.to_timedelta(seconds, unit="s")).as_unit("us")


def drop_timezone(local: pd.DatetimeIndex, utc: pd.DatetimeIndex, formats: dict) -> pd.DatetimeIndex:
    """Return `local` for data that follows local time (midnights, opening hours), else `utc`, which has no jumps.

    The choice is stored in `formats["clock"]`.
    """
    if "clock" not in formats:
        formats["clock"] = _choose_clock(local.dropna(), utc.dropna())
    if formats["clock"] == "midnights":
        return local.ceil("D")
    return local if formats["clock"] == "local" else utc


def _choose_clock(local: pd.DatetimeIndex, utc: pd.DatetimeIndex) -> str:
    gaps = utc.unique().sort_values().diff()[1:]
    local_clocks = (local - local.normalize()).unique()
    utc_clocks = (utc - utc.normalize()).unique()
    if gaps.empty:
        return "local" if (local_clocks == pd.Timedelta(0)).all() else "utc"
    if gaps.min() >= 23 * _HOUR and set(local_clocks) == {0 * _HOUR, 23 * _HOUR}:
        return "midnights"  # London midnights, stored in UTC
    if gaps.min() > _HOUR and len(local_clocks) <= len(utc_clocks):
        return "local"
    is_closed_at_night = local.hour.nunique() < 24 and gaps.max() > 4 * _HOUR
    return "local" if is_closed_at_night else "utc"


def _is_majority_match(text: pd.Series, pattern: str) -> bool:
    return bool(text.str.fullmatch(pattern).mean() > 0.5)


def _parse_numbers(text: pd.Series) -> pd.Index | None:
    """Parse `text` as numeric times, such as steps or operating hours. Return None for other text."""
    is_integer = text.str.fullmatch(r"-?\d{1,18}")
    is_fractional = text.str.fullmatch(r"-?\d{0,12}[.,]\d+(?:[eE]-?\d\d?)?")
    if (is_integer | is_fractional).mean() <= 0.5 or _is_majority_match(
        text, r"(?:0[1-9]|1[0-2])\.(?:19|20)\d\d"
    ):  # 01.2024 is a month
        return None
    if (
        _is_majority_match(text, r"[1-9]\d{0,2}(?:,\d{3})+|-?\d{1,3}")
        and not text.str.contains(r"\.|,\d\d?$|^0,").any()
    ):
        text = text.str.replace(",", "")  # thousands separators
        is_integer = is_integer | text.str.fullmatch(r"\d+")
        is_fractional = pd.Series(False, text.index)
    if not is_fractional.any():
        return pd.Index(text.where(is_integer).astype("int64[pyarrow]").astype("Int64"))
    numbers = text.where(is_integer | is_fractional).str.replace(",", ".").astype(float)
    if numbers.dropna().between(1800, 2100).all():  # 2020.1 may be January, October, a quarter or a tenth of a year
        return None
    return pd.Index(numbers)


def _normalize_periods(text: pd.Series, formats: dict) -> pd.Series:
    """Rewrite the quarters in `text` as their first month, and ISO weeks as their Monday."""
    numeric_weeks = text[text.str.fullmatch(_BARE_WEEK.strip("^$"))]
    if len(numeric_weeks) > len(text) / 2 and formats.setdefault(
        "weeks", bool((numeric_weeks.str[-2:] > "12").mean() > 0.1)
    ):
        text = text.str.replace(_BARE_WEEK, r"\1W\2", regex=True)
    if not text.str.contains("[QqWwMm]").any():
        return text
    text = text.str.replace(_WEEK_AND_YEAR, r"\2W\1", regex=True)
    weeks = text.str.extract(_YEAR_AND_WEEK).dropna(subset=0).fillna("1").astype(int)
    text[weeks.index] = [_format_week_date(*numbers) for numbers in weeks.itertuples(index=False)]
    text = text.str.replace(r"^[Qq]([1-4])[-/ ]?(\d{4})$", r"\2Q\1", regex=True)
    text = text.str.replace(r"^(\d{4})[-/ ]?[Qq]([1-4])$", lambda m: f"{m[1]}-{int(m[2]) * 3 - 2}", regex=True)
    return text.str.replace(r"^(\d{4})[- ]?M(\d\d?)$", r"\1-\2", regex=True)


def _format_week_date(year: int, week: int, weekday: int) -> str:
    try:
        return date.fromisocalendar(year, week, weekday).isoformat()
    except ValueError:  # the year has no such week
        return ""


def _normalize_clock_times(text: pd.Series) -> pd.Series:
    text = text.str.replace(r"^(now|today|\d{4}(\.\d+)?)$", "", regex=True)  # pandas would parse them as dates
    text = text.str.replace(_WEEKDAY, "", regex=True)
    text = text.str.replace(r"([ T]\d{1,2})\.(\d\d)\.(\d\d)$", r"\1:\2:\3", regex=True)
    return text.str.replace(r"(\d[ T]\d{1,2})\.(\d\d)$", r"\1:\2", regex=True)


def _normalize_dates(text: pd.Series, dayfirst: bool | None, formats: dict) -> pd.Series:
    """Rewrite the dates in `text` with a four-digit year first."""
    text = text.str.replace(r"^(\d{1,2})[-/.](\d{4})$", r"\2-\1", regex=True)
    text = text.str.replace(r"^([A-Za-z]{3,9})[- ](\d\d)$", r"01-\1-\2", regex=True)  # a spreadsheet's Jan-24
    named_months = text.str.extract(_NAMED_MONTH).dropna()  # pandas would choose their century by the current year
    if not named_months.empty:
        remainder = text[named_months.index].str.replace(_NAMED_MONTH, r"\2", regex=True)
        text[named_months.index] = named_months[0] + _get_centuries(named_months[1].astype(int)) + remainder
    parts = text.str.extract(_DAY_AND_MONTH).dropna().astype(int)
    if parts.empty:
        return text
    if dayfirst is None:
        dayfirst = _infer_dayfirst(text[parts.index], parts, formats)
    formats["dayfirst"] = dayfirst
    text = text.str.replace(_DAY_AND_MONTH, r"\3-\2-\1" if dayfirst else r"\3-\1-\2", regex=True)
    short_years = parts[2][parts[2] < 100]
    text[short_years.index] = _get_centuries(short_years) + text[short_years.index]
    return text


def _get_centuries(short_years: pd.Series) -> pd.Series:
    """Return "19" or "20" for each of the two-digit `short_years`."""
    if {CENTURY_PIVOT - 1, CENTURY_PIVOT} <= set(short_years.unique()):
        raise AmbiguousCenturyError
    return (short_years < CENTURY_PIVOT).map({True: "20", False: "19"}).astype("str")


def _infer_dayfirst(text: pd.Series, parts: pd.DataFrame, formats: dict) -> bool:
    """Infer the order from the unambiguous dates in `text`, else from `formats`. Raise if neither determines it."""
    first, second, year = parts[0], parts[1], parts[2]
    day_first_votes, month_first_votes = (first > 12).sum(), (second > 12).sum()
    if (
        not (day_first_votes or month_first_votes)
        and year.nunique() > 2
        and (first.nunique() == 1) != (second.nunique() == 1)
    ):
        day_first_votes, month_first_votes = first.nunique() == 1, second.nunique() == 1  # monthly data
    has_dots = text.str.match(r"\d+\.").all()  # dotted dates have the day first
    may_start_with_year = text.str.match(r"\d\d-(0\d|1[0-2])-([0-2]\d|3[01])\b").all()
    ambiguous = text if may_start_with_year else text[first != second]
    if not may_start_with_year and (day_first_votes or month_first_votes or has_dots or ambiguous.empty):
        return bool(day_first_votes >= month_first_votes)
    if "dayfirst" not in formats:
        raise AmbiguousDateError(ambiguous.iloc[0])
    return formats["dayfirst"]


def _parse_datetimes(text: pd.Series) -> pd.DatetimeIndex:
    """Parse `text`, converting the cells that have an offset to UTC."""

    def parse_cells(cells: pd.Series, date_format: str) -> np.ndarray:
        times = pd.to_datetime(cells, format=date_format, errors="coerce", utc=True, cache=False)
        return times.dt.tz_localize(None).to_numpy("datetime64[us]")

    # In chunks, because pandas makes a Python string of every cell.
    times = np.concatenate([parse_cells(text.iloc[i : i + 10**6], "ISO8601") for i in range(0, len(text), 10**6)])
    # Month names and AM/PM. Without a year, the lenient parser would fill in a default.
    has_words = text[np.isnat(times)].str.contains(r"[A-Za-z].*\d{4}|\d{4}.*[A-Za-z]{2}")
    rows = has_words.index[has_words]
    times[rows] = parse_cells(text[rows], "mixed")
    return pd.DatetimeIndex(times)
