"""Reading calendars, event logs and wide tables into a regular panel, in training and in prediction."""

import numpy as np
import pandas as pd
import pytest

from seedbed.data.common.panel_reader import create_component
from seedbed.data.timeseries import TimeSeries
from seedbed.data.timeseries.reader import ForecastReader
from seedbed.errors import UserError


def create_table(times, **columns):
    return pd.DataFrame({"t": times, "y": 100.5 + np.arange(len(times)), **columns})


def read_frame(frame, **config):
    data = TimeSeries(**{"time": "t", "target": "y"} | config)
    return data, data.read_panel(frame, is_training=True)


def get_future_times(data, frame, count):
    reader = create_component(ForecastReader, data, is_training=False)
    panel, origins = reader.extend_to_future(reader.read(frame), count)
    return [list(panel.times[origin : origin + count]) for origin in origins]


def create_weekly_schedule(step, days, hours, weeks=8):
    start = pd.Timestamp("2024-01-01")
    times = pd.date_range(start, start + pd.Timedelta(weeks=weeks), freq=step, inclusive="left")
    return times[times.day_of_week.isin(days) & times.hour.isin(hours)]


def roll_to_business_days(times, roll):
    return pd.DatetimeIndex(np.busday_offset(times.to_numpy("datetime64[D]"), 0, roll=roll))


CALENDARS = {
    "opening hours": (create_weekly_schedule("30min", range(5), range(9, 16)), [14, 70]),
    "weekday hours": (create_weekly_schedule("h", range(5), range(24)), [24, 120]),
    "short Saturdays": (
        create_weekly_schedule("h", range(5), range(8, 18)).union(create_weekly_schedule("h", [5], range(9, 13))),
        [54],
    ),
    "three readings a day": (create_weekly_schedule("h", range(7), [7, 12, 21]), [3, 21]),
    "Monday, Wednesday, Friday": (create_weekly_schedule("D", [0, 2, 4], [0], weeks=20), [3, 156]),
    "weekends": (create_weekly_schedule("D", [5, 6], [0], weeks=30), [2, 104]),
    "1st and 15th": (pd.date_range("2020", periods=70, freq="SMS"), [2, 24]),
    "15th and last": (pd.date_range("2020", periods=70, freq="SME"), [2, 24]),
    "paydays": (roll_to_business_days(pd.date_range("2020", periods=70, freq="SME"), "backward"), [2, 24]),
    "last working day": (pd.date_range("2020", periods=50, freq="BME"), [12]),
    "the 1st, or the Friday before": (
        roll_to_business_days(pd.date_range("2020", periods=50, freq="MS"), "backward"),
        [12],
    ),
    "first working day": (pd.date_range("2020", periods=50, freq="BMS"), [12]),
    "quarter's last working day": (pd.date_range("2010", periods=60, freq="BQE"), [4]),
    "fortnights": (pd.date_range("2020", periods=60, freq="2W"), [26]),
    "quarter hours of use": (pd.Index(np.arange(60) / 4), []),
}


@pytest.mark.parametrize("name", CALENDARS)
def test_calendar_has_gaps_only_at_missing_rows_and_extrapolates(name):
    times, seasons = CALENDARS[name]
    frame = create_table(times[:-20]).drop(11)
    data, panel = read_frame(frame)
    assert data.timeline.seasons == seasons
    assert list(panel.times) == list(times[:-20]) and set(np.diff(panel.steps)) == {1}
    assert np.flatnonzero(panel.values.y.isna()).tolist() == [11]
    assert get_future_times(data, frame.tail(3), 20) == [list(times[-20:])]


def test_missing_rows_are_not_inferred_as_closed_hours():
    times = pd.date_range("2024", periods=24 * 20, freq="h")
    is_missing = np.random.default_rng(0).random(len(times)) < 0.3
    is_missing[[0, -1]] = False
    _, panel = read_frame(create_table(times)[~is_missing])
    assert list(panel.times) == list(times) and panel.values.y.isna().tolist() == is_missing.tolist()


@pytest.mark.parametrize("name", ["opening hours", "trading days"])
def test_rare_row_at_a_closed_time_is_dropped_and_reported(name):
    times = CALENDARS[name][0] if name in CALENDARS else pd.bdate_range("2024", periods=80)
    data, panel = read_frame(create_table(times.append(pd.to_datetime(["2024-01-07"]))))
    assert list(panel.times) == list(times)
    assert "1 rows outside the usual opening times dropped (the first: 2024-01-07)" in data.messages


def test_opening_hours_with_offsets_keep_the_local_clock():
    times = create_weekly_schedule("h", range(5), range(9, 17), weeks=20)
    _, panel = read_frame(create_table(times.tz_localize("America/New_York").astype(str)))
    assert list(panel.times) == list(times)


@pytest.mark.parametrize("date_format", ["%G-W%V", "%GW%V", "%G%V", "%G-%V", "KW %V/%G", "columns"])
def test_iso_weeks(date_format):
    mondays = pd.date_range("2019-12-30", periods=58, freq="W-MON")  # 2020 has a week 53
    frame = create_table(mondays.strftime(date_format), **mondays.isocalendar().reset_index(drop=True))
    data, panel = read_frame(frame, time=["year", "week"] if date_format == "columns" else "t")
    assert list(panel.times) == list(mondays)
    assert get_future_times(data, frame.tail(3), 1) == [[pd.Timestamp("2021-02-08")]]


def test_weeks_may_end_on_different_days():
    frame = pd.concat(
        create_table(pd.date_range("2024", periods=20, freq=f"W-{day}"), shop=day) for day in ("FRI", "MON", "SUN")
    )
    data, panel = read_frame(frame, series="shop")
    assert panel.values.y.notna().all() and len(panel.steps) == 60
    assert [times[0].day_name() for times in get_future_times(data, frame, 1)] == ["Friday", "Monday", "Sunday"]


def test_holiday_shift_and_timestamp_jitter_stay_on_the_grid():
    fridays = pd.date_range("2024", periods=30, freq="W-FRI")
    minutes = pd.date_range("2024", periods=200, freq="10min")
    late = pd.to_timedelta(np.random.default_rng(0).integers(0, 9, 200), unit="s")
    for times in (fridays.where(fridays != "2024-03-29", pd.Timestamp("2024-03-28")), minutes + late):
        assert list(read_frame(create_table(times))[1].times) == list(times)


@pytest.mark.parametrize("zone", ["Europe/Berlin", "America/Chicago", "Australia/Sydney"])
def test_local_times_across_both_daylight_saving_transitions(zone):
    local = pd.date_range("2023-09-20", "2024-04-20", freq="30min", tz=zone).tz_localize(None)
    data, panel = read_frame(create_table(local))
    assert list(panel.times) == list(pd.date_range("2023-09-20", "2024-04-20", freq="30min"))
    assert panel.values.y.isna().sum() == 2 and "2 rows dropped from the hour that repeats" in data.messages[0]
    with pytest.raises(UserError, match="two different rows for 2023-09-20 02:00.*data.aggregate"):
        read_frame(create_table(local.append(local[4:5])))


@pytest.mark.parametrize(
    "footer", [["Total"], ["Grand total"], ["Summe 2024"], [""], ["TOTAL", "Source: our tills, 2024"]]
)
def test_footer_rows_are_dropped_and_reported(footer):
    clean = create_table(pd.date_range("2024", periods=20).strftime("%d.%m.%Y"))
    data, panel = read_frame(pd.concat([clean, pd.DataFrame({"t": footer, "y": [2200.0, None][: len(footer)]})]))
    assert panel.values.y.tolist() == clean.y.tolist()
    assert f"{len(footer)} rows of totals or remarks left out (data row 21" in data.messages[0]


def test_unit_row_under_the_header_is_dropped():
    clean = create_table(pd.date_range("2024", periods=20).astype(str))
    assert (
        read_frame(pd.concat([pd.DataFrame({"t": [""], "y": ["m3/h"]}), clean]))[1].values.y.tolist()
        == clean.y.tolist()
    )


@pytest.mark.parametrize("row, cell", [(19, "2024-13-45"), (5, ""), (0, "")])
def test_invalid_date_is_not_dropped_as_a_footer(row, cell):
    frame = create_table(pd.date_range("2024", periods=20).astype(str))
    frame.loc[row, "t"] = cell
    with pytest.raises(UserError, match=f"data row {row + 1}, column 't'"):
        read_frame(frame)


def create_transactions(days=60, per_day=20):
    generator = np.random.default_rng(0)
    seconds = np.sort(generator.integers(0, days * 86400, days * per_day))
    return create_table(pd.Timestamp("2024-01-03") + pd.to_timedelta(seconds, unit="s"), price=2.1)


@pytest.mark.parametrize("precision", ["s", "min", "D"])
@pytest.mark.parametrize("method", ["sum", "mean", "last"])
def test_transactions_require_aggregate_and_become_daily(precision, method):
    frame = create_transactions().assign(t=lambda frame: frame.t.dt.floor(precision))
    with pytest.raises(UserError, match="data.aggregate"):
        read_frame(frame)
    data, panel = read_frame(frame, aggregate=method, static="price")
    np.testing.assert_allclose(panel.values.y, frame.groupby(frame.t.dt.date).y.agg(method))
    assert get_future_times(data, frame.tail(200), 1) == [[pd.Timestamp("2024-03-03")]]


def test_incomplete_weeks_are_not_summed():
    frame = create_transactions()
    data, panel = read_frame(frame, aggregate="sum", frequency="weekly")
    weeks = frame.resample("W-MON", on="t", closed="left", label="left").y.sum()
    assert dict(zip(panel.times, panel.values.y, strict=True)) == weeks.iloc[1:-1].to_dict()
    assert "incomplete periods dropped: 2024-01-01, 2024-02-26" in data.messages


def test_day_without_transactions_sums_to_zero():
    frame = create_transactions(per_day=2).assign(t=lambda frame: frame.t.dt.normalize())
    assert read_frame(frame, aggregate="sum")[1].values.y.tolist() == frame.resample("D", on="t").y.sum().tolist()


@pytest.mark.parametrize("rate", [0.1, 2])
def test_omitted_zeros_require_the_absent_key(rate):
    full = pd.concat(create_table(pd.date_range("2024", periods=200), sku=sku) for sku in "ab").reset_index(drop=True)
    full["y"] = np.random.default_rng(0).poisson(rate, len(full))
    full.loc[[0, 190, 200, 399], "y"] = 1
    full.loc[191:199, "y"] = 0
    sold = full[full.y > 0]
    with pytest.raises(UserError, match="data.absent=zero.*data.absent=missing"):
        read_frame(sold, series="sku")
    assert read_frame(sold, series="sku", absent="missing")[1].values.y.notna().sum() == len(sold)
    data, panel = read_frame(sold, series="sku", absent="zero")
    assert panel.values.y.tolist() == full.y.drop(range(191, 200)).tolist()
    assert get_future_times(data, sold, 1) == [[pd.Timestamp("2024-07-19")]] * 2


def test_omitted_zeros_are_not_inferred_as_holidays_or_a_longer_period():
    days = pd.bdate_range("2024", periods=100).delete([20, 51])
    with pytest.raises(UserError, match="data.absent"):
        read_frame(create_table(days).assign(y=2))
    months = pd.date_range("2020", periods=12, freq="MS")
    assert list(read_frame(create_table(months[[0, 2, 4, 6, 9, 11]]), absent="zero")[1].times) == list(months)


def test_irregular_numeric_times_raise_an_error():
    with pytest.raises(UserError, match="irregular"):
        read_frame(create_table(np.random.default_rng(0).uniform(5, 9, 50).cumsum().round(2)))


def test_a_huge_gap_is_shortened_by_whole_seasons():
    times = pd.date_range("2024", periods=500, freq="h").insert(0, pd.Timestamp("1924-01-01"))
    _, panel = read_frame(create_table(times))
    assert len(panel.steps) < 13_000 and list(panel.times[panel.values.y.notna()]) == list(times)
    assert (panel.times.hour == np.arange(len(panel.steps)) % 24).all()


def test_wide_table_gives_the_panel_of_the_long_table():
    wide = pd.concat(create_table(pd.date_range("2024", periods=9), shop=shop) for shop in "AB").reset_index(drop=True)
    wide = wide.assign(tea=wide.y.where(wide.index > 1), cake=-wide.index * 1.0).drop(4)
    long = wide.melt(["t", "shop", "y"], var_name="series")
    _, expected = read_frame(long, target="value", series=["shop", "series"], past="y")
    data, panel = read_frame(wide, target=["cake", "tea"], series="shop", past="y")
    assert panel.ids.equals(expected.ids) and list(panel.times) == list(expected.times)
    np.testing.assert_array_equal(panel.values[[data.schema.target_column, "y"]], expected.values)
    with pytest.raises(UserError, match="tea is the target"):
        read_frame(wide, target=["cake", "tea"], series="shop", future="tea")


def test_trailing_empty_targets_are_not_reported_as_missing():
    frame = create_table(np.arange(9))
    frame.loc[[3, 7, 8], "y"] = np.nan
    assert read_frame(frame)[0].messages == ["missing values, forward-filled and never scored: y 1"]
    with pytest.raises(UserError, match="y has no values"):
        read_frame(frame.assign(y=np.nan))


def test_only_selects_series():
    frame = pd.concat(create_table(np.arange(9), region=region) for region in ("East", "North", "West"))
    assert read_frame(frame, series="region", only={"region": ["North", "West"]})[1].get_series_names() == [
        "North",
        "West",
    ]
    for only in ("North", {"area": "North"}, {"region": "South"}):
        with pytest.raises(UserError, match=r"\+data.only={region:East}"):
            read_frame(frame, series="region", only=only)
