"""`data=arrays`: vectors, sequences and fields from NumPy arrays."""

from seedbed.data.arrays.datamodule import Arrays, SequenceSum

__all__ = ["Arrays", "SequenceSum"]
