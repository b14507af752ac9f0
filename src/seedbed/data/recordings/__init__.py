"""`data=recordings`: labelled sequences of unequal length."""

from seedbed.data.recordings.datamodule import Recordings

__all__ = ["Recordings"]
