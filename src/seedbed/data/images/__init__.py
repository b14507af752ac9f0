"""`data=images`: class directories and idx files."""

from seedbed.data.images.datamodule import Images

__all__ = ["Images"]
