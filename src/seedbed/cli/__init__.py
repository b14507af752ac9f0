"""The `seedbed` command: arguments, messages and locks. Heavy imports wait until a command needs them."""

from seedbed.cli.main import main

__all__ = ["main"]
