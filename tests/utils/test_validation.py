"""Arguments are validated for any target that uses a constrained type, whichever module defines it."""

from typing import Literal

import pytest

from seedbed.errors import UserError
from seedbed.utils.validation import PositiveInt, check_arguments


def create_constrained(width: PositiveInt | None = 1, mode: Literal["min", "max"] = "min"):
    return width, mode


def create_unconstrained(width: int = 1, mode: Literal["min", "max"] = "min"):
    return width, mode


@pytest.mark.parametrize(
    "arguments, message",
    [
        ({"width": 0}, "model.width=0: expected a number greater than or equal to 1"),
        ({"mode": "mean"}, "model.mode='mean': expected 'min' or 'max'"),
    ],
)
def test_constrained_type_enables_validation(arguments, message):
    for target in (create_unconstrained, dict):
        check_arguments("model", target, arguments)
    with pytest.raises(UserError, match=message):
        check_arguments("model", create_constrained, arguments)
