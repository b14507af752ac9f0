"""`data=timeseries`: forecasting. `TimeSeries.load` shows how the modules of this package compose."""

from seedbed.data.timeseries.datamodule import M5, TimeSeries
from seedbed.data.timeseries.ett import ETT

__all__ = ["ETT", "M5", "TimeSeries"]
