"""Constrained types for config keys. Constructor arguments annotated with them are validated before the call."""

import inspect
import re
from collections.abc import Callable, Mapping
from functools import cache
from typing import Annotated, Any, Literal, get_args, get_origin

from pydantic import ConfigDict, Field, TypeAdapter, ValidationError
from pydantic.fields import FieldInfo

from seedbed.errors import UserError

NonNegativeInt = Annotated[int, Field(ge=0, lt=2**32)]
PositiveInt = Annotated[int, Field(ge=1, lt=2**32)]
PositiveFloat = Annotated[float, Field(gt=0, allow_inf_nan=False)]
NonNegativeFloat = Annotated[float, Field(ge=0, allow_inf_nan=False)]
FractionBelowOne = Annotated[float, Field(ge=0, lt=1)]
UnitInterval = Annotated[float, Field(ge=0, le=1)]
StrictBool = Annotated[bool, Field(strict=True)]


def check_arguments(group: str, target: Callable, arguments: Mapping[str, Any]) -> None:
    """Validate the `arguments` of `target`, in the config group `group`, whose type is constrained or a Literal.

    A target opts in by using at least one constrained type. Other code may not intend its Literals to be enforced.
    """
    try:
        annotations = {name: parameter.annotation for name, parameter in inspect.signature(target).parameters.items()}
    except (TypeError, ValueError):  # not callable, or a built-in without a signature
        return
    if any(map(is_constrained, annotations.values())):
        for name, annotation in annotations.items():
            if name in arguments and (is_constrained(annotation) or has_literal(annotation)):
                check_value(f"{group}.{name}", arguments[name], annotation)


def is_constrained(annotation: Any) -> bool:
    """Return whether `annotation` contains a number or bool with a pydantic `Field`, like the types above."""
    arguments = get_args(annotation)
    if get_origin(annotation) is Annotated and arguments[0] in (int, float, bool):
        return any(isinstance(metadata, FieldInfo) for metadata in arguments[1:])
    return any(map(is_constrained, arguments))


def has_literal(annotation: Any) -> bool:
    """Return whether `annotation` contains a Literal."""
    return get_origin(annotation) is Literal or any(map(has_literal, get_args(annotation)))


def check_value(key: str, value: Any, annotation: Any) -> None:
    """Raise a UserError that names the config key `key` unless `value` has the type `annotation`."""
    try:
        get_type_adapter(annotation).validate_python(value, strict=True)
    except ValidationError as error:
        constraints = dict.fromkeys(detail["msg"].removeprefix("Input should be ") for detail in error.errors())
        expected = ", or ".join(re.sub("^(?=greater|less)", "a number ", constraint) for constraint in constraints)
        raise UserError(f"Invalid value {key}={value!r}: expected {expected}.") from None


@cache
def get_type_adapter(annotation: Any) -> TypeAdapter:
    """Return pydantic's validator for `annotation`, which is slow to build."""
    return TypeAdapter(annotation, config=ConfigDict(arbitrary_types_allowed=True))
