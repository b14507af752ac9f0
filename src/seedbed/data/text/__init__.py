"""`data=text`: labelled texts."""

from seedbed.data.text.datamodule import Text

__all__ = ["Text"]
