"""`data=table`: one example per row."""

from seedbed.data.table.datamodule import Tabular

__all__ = ["Tabular"]
