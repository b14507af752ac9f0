"""A Lightning + Hydra research template that tells you which differences are real."""

from os import PathLike
from typing import TYPE_CHECKING, Any

from seedbed.results import audit  # noqa: F401 (installs the audit hook before any other import)

if TYPE_CHECKING:
    from seedbed.cli.api import Results
    from seedbed.inference.predictor import Predictor


def train(*overrides: str) -> "Results":
    """Run `seedbed train` with `overrides`. With "-m", or a key that has several values, it runs a sweep."""
    from seedbed.cli.api import train_from_python

    return train_from_python(list(overrides))


def load(path: str | PathLike, trust_code: bool = False, **options: Any) -> "Predictor":
    """Load the run directory, model.ckpt or sweep at `path` for prediction. `options` are passed to `Predictor`.

    `trust_code` allows importing the code that an unsigned checkpoint names.
    """
    from seedbed.inference.predictor import Predictor

    return Predictor(path, trust_code, **options)
