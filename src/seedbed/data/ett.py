"""The import path of `data=ett`, which configs and stored runs name."""

from seedbed.data.timeseries.ett import ETT

__all__ = ["ETT"]
