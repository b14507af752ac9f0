"""Small forecasting tables, and a `TimeSeries` that loads one without a file or a config."""

import pandas as pd

from seedbed.data.timeseries import TimeSeries


def create_long_table(series, frequency="D"):
    """Return a table with a store for each array in `series`. All start on the same date."""
    frames = [
        pd.DataFrame({"date": pd.date_range("2020-01-01", periods=len(units), freq=frequency), "units": units})
        for units in series
    ]
    return pd.concat([frame.assign(store=f"s{index}") for index, frame in enumerate(frames)], ignore_index=True)


def load_timeseries(source, **config):
    """Return a loaded `TimeSeries` of `source`, a data frame or a list with one path."""
    data = TimeSeries(**{"time": "date", "target": "units", "series": "store"} | config)
    data.get_source = lambda: source
    data.load()
    return data
