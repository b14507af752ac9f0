"""Parsing times, and inferring their timeline."""

from dataclasses import asdict

import numpy as np
import pandas as pd
import pytest

from seedbed.data.readers.frequencies import infer_timeline
from seedbed.data.readers.presets import SAMPLES_DIRECTORY
from seedbed.data.readers.tables import read_table
from seedbed.data.readers.timeline import Timeline
from seedbed.errors import UserError


def read_times(*columns, names="abcd", **options):
    frame = pd.DataFrame(dict(zip(names, columns, strict=False)))
    return read_table(frame, **options).parse_times(list(frame))


def infer_single_timeline(times, frequency=None):
    return infer_timeline(times, np.zeros(len(times), int), frequency)


@pytest.mark.parametrize(
    ("columns", "iso"),
    [
        ([["01/02/2024", "13/02/2024"]], ["2024-02-01", "2024-02-13"]),
        ([["1/2/24", "1/13/99"]], ["2024-01-02", "1999-01-13"]),
        ([["01.02.2024 18.30"]], ["2024-02-01 18:30"]),
        ([["1/13/2024 6:30 PM"]], ["2024-01-13 18:30"]),
        ([["2024/1/2", "2024-01-03T06:00"]], ["2024-01-02", "2024-01-03 06:00"]),
        ([["5 Jan 2024", "Feb 6, 2024", "07-Mar-24"]], ["2024-01-05", "2024-02-06", "2024-03-07"]),
        ([["2024-01", "02/2024", "Mar 2024"]], ["2024-01-01", "2024-02-01", "2024-03-01"]),
        ([["2024Q1", "2024-Q2", "Q3 2024"]], ["2024-01-01", "2024-04-01", "2024-07-01"]),
        ([["Jan-24", "Dec-99", "2024M02"]], ["2024-01-01", "1999-12-01", "2024-02-01"]),
        ([["2024-10-27 01:00 CEST", "2024-10-27 03:00 CET"]], ["2024-10-27 01:00", "2024-10-27 03:00"]),
        ([["01.2024", "10.2024"]], ["2024-01-01", "2024-10-01"]),
        ([["Sat 13/01/2024", "Sunday, 14/01/2024"]], ["2024-01-13", "2024-01-14"]),
        ([[20240131, 20240201]], ["2024-01-31", "2024-02-01"]),
        ([[202312, 202401]], ["2023-12-01", "2024-01-01"]),
        ([["13/03/2004"] * 2, ["18.00.00", "24:00"]], ["2004-03-13 18:00", "2004-03-14"]),
        ([pd.to_datetime(["2004-03-13"] * 2), [0, 7]], ["2004-03-13", "2004-03-13 07:00"]),
        ([[2023, 2024], [12, 1]], ["2023-12-01", "2024-01-01"]),
        ([[2023, 2024], ["December", "Jan"]], ["2023-12-01", "2024-01-01"]),
        ([[2024], [1], [2], [3]], ["2024-01-02 03:00"]),
    ],
)
def test_date_formats_are_parsed(columns, iso):
    assert list(read_times(*columns)) == [pd.Timestamp(time) for time in iso]


def test_year_and_quarter_columns_are_joined():
    assert list(read_times([2024], [2], names=["year", "quarter"])) == [pd.Timestamp("2024-04-01")]


def test_ambiguous_day_order_needs_dayfirst():
    cells = ["01/01/2024", "01/02/2024"]
    with pytest.raises(UserError, match="'01/02/2024'.*data.dayfirst"):
        read_times(cells)
    with pytest.raises(UserError, match="'24-01-15'.*more than one order"):
        read_times(["24-01-15", "24-01-16"])
    assert read_times(cells, dayfirst=True)[1] == pd.Timestamp("2024-02-01")
    assert read_times(cells, dayfirst=False)[1] == pd.Timestamp("2024-01-02")


@pytest.mark.parametrize(
    "cells",
    [
        ["2024-01-01", "2024-01-02", "Total"],
        ["2024-01-01", "2024-01-02", ""],
        ["2024-01-01", "2024-01-02", "Jan 3"],
        ["2024-01-01", "2024-01-02", "now"],
        ["13/01/2024", "14/01/2024", "01/15/2024"],
        ["2024-01-01T01:00Z", "2024-01-01T02:00Z", "2024-01-01T03:00"],
        ["20240101", "20240102", "20240199"],
        ["1", "2", "2b"],
    ],
)
def test_invalid_time_raises_with_its_row(cells):
    with pytest.raises(UserError, match="data row 3"):
        read_times(cells)


def test_serial_numbers_are_dates_in_a_date_column():
    assert list(read_times([45292, 45292.25], names=["Date"])) == list(pd.date_range("2024", periods=2, freq="6h"))
    assert list(read_times([45292, 45293], names=["hours"])) == [45292, 45293]


@pytest.mark.parametrize("date_format", ["%d/%m/%Y", "%m/%d/%Y"])
def test_monthly_dates_determine_the_day_order(date_format):
    months = pd.date_range("2020", periods=30, freq="MS")
    assert list(read_times(months.strftime(date_format))) == list(months)


def test_numeric_times_are_parsed():
    assert list(read_times(["0", "12,5", "25"])) == list(read_times([0, 12.5, 25])) == [0, 12.5, 25]
    assert list(read_times(["999", "1,000"])) == [999, 1000]


def test_decimal_years_are_not_months():
    with pytest.raises(UserError, match="'2020.1'"):
        read_times([2020.1, 2020.2])


@pytest.mark.parametrize("start", ["2024-03-29", "2024-10-25"])
@pytest.mark.parametrize("zone", ["Europe/Berlin", "Europe/London"])
@pytest.mark.parametrize("step", ["15min", "h", "D"])
def test_daylight_saving_time_causes_no_gap_or_duplicate(start, zone, step):
    local = pd.date_range(start, periods=300 if step == "15min" else 80, freq=step, tz=zone)
    for cells in (local, local.astype(str), local.tz_convert("UTC").astype(str)):
        times = read_times(cells)
        assert times.tz is None
        assert set(np.diff(infer_single_timeline(times).to_steps(times))) == {1}
    assert step != "D" or list(read_times(local.astype(str))) == list(local.tz_localize(None))


@pytest.mark.parametrize(
    ("step", "description", "season"),
    [
        ("s", "every second", 3600),
        ("15min", "every 15 minutes", 96),
        ("h", "hourly", 24),
        ("D", "daily", 7),
        ("W-WED", "weekly", 52),
        ("4W", "every 4 weeks", 13),
        ("MS", "monthly", 12),
        ("ME", "monthly", 12),
        (pd.DateOffset(months=1), "monthly", 12),
        ("QE", "quarterly", 4),
        ("YS", "yearly", 1),
    ],
)
def test_frequency_is_inferred_despite_gaps_shuffling_and_duplicates(step, description, season):
    grid = pd.date_range("2019-01-15", periods=32, freq=step)
    rows = np.random.default_rng(0).permutation([0, *range(10), *range(12, 30)])
    timeline = Timeline(**asdict(infer_single_timeline(grid[rows])))
    assert (timeline.description, timeline.season) == (description, season)
    steps = timeline.to_steps(grid[rows])
    assert list(steps - steps.min()) == list(rows)
    assert list(timeline.add_steps(grid[rows], 2)) == list(grid[rows + 2])


def test_last_working_days_are_monthly():
    times = pd.date_range("2020-01-01", periods=30, freq="BME")
    assert set(np.diff(infer_single_timeline(times).to_steps(times))) == {1}


def test_integer_steps():
    times = read_times(["5", "15", "35.0", "45"])
    timeline = infer_single_timeline(times)
    assert (times.dtype, timeline.description) == (np.int64, "every 10 steps")
    assert list(np.diff(timeline.to_steps(times))) == [1, 2, 1]
    assert list(timeline.format_iso(timeline.add_steps(times, 1))) == ["15", "25", "45", "55"]
    assert timeline.parse_cutoff("15") == 15
    with pytest.raises(UserError, match="whole numbers"):
        timeline.to_steps(pd.date_range("2024", periods=2))


def test_holidays_are_not_gaps_but_a_missing_week_is():
    times = read_table(SAMPLES_DIRECTORY / "nyse" / "NYSE.csv").parse_times("date")
    timeline = infer_single_timeline(times)
    assert (timeline.description, timeline.season) == ("trading days", 5)
    assert set(np.diff(timeline.to_steps(times))) == {1}
    without_week = times[(times < "1980-03-10") | (times > "1980-03-14")]
    assert set(np.diff(timeline.to_steps(without_week))) == {1, 6}
    assert list(timeline.format_iso(timeline.add_steps(pd.to_datetime(["1980-03-14"]), 1))) == ["1980-03-17"]


def test_step_is_measured_within_a_series():
    times = pd.to_datetime(["2024-01-01", "2024-01-08", "2024-01-15", "2024-01-02", "2024-01-09"])
    series = np.array([0, 0, 0, 1, 1])
    assert list(np.diff(infer_timeline(times, series).to_steps(times))) == [1, 1, -2, 1]


def test_off_grid_time_raises_with_its_value():
    times = pd.date_range("2024", periods=30, freq="h").insert(3, pd.Timestamp("2024-01-01 02:17"))
    with pytest.raises(UserError, match=r"02:17:00 does not fit.*hourly.*data.frequency"):
        infer_single_timeline(times)


@pytest.mark.parametrize(
    ("frequency", "message"),
    [("daily", "fall in one period"), ("often", "Use one such as"), ("0h", "Use one")],
)
def test_unsuitable_frequency_raises(frequency, message):
    with pytest.raises(UserError, match=message):
        infer_single_timeline(pd.date_range("2024", periods=5, freq="h"), frequency)


def test_iso_formatting_and_cutoff_parsing():
    hours = pd.date_range("2024-01-31", periods=3, freq="h")
    timeline = infer_single_timeline(hours)
    assert timeline.format_iso(hours)[0] == "2024-01-31T00:00:00"
    assert timeline.parse_cutoff("2024-01-31T02:00+01:00") == hours[1]
    for text in ("01/02/2024", ""):
        with pytest.raises(UserError, match="ISO date"):
            timeline.parse_cutoff(text)
