"""The error type for invalid input, and the import of optional dependencies."""

from importlib import import_module
from typing import Any


class UserError(Exception):
    """Invalid input. The message gives the cause and a remedy, and is printed without a traceback."""


def import_extra(name: str, extra: str | None = None) -> Any:
    """Import the optional package `name`. `extra` is its extra in pyproject.toml, if that differs from `name`."""
    try:
        return import_module(name)
    except ImportError as error:
        raise UserError(f"This needs {name}. In the checkout, run: pip install -e '.[{extra or name}]'") from error
