"""Instantiation of the object that a config node's `_target_` names."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from hydra.errors import InstantiationException
from hydra.utils import get_object, instantiate
from lightning.fabric.utilities.exceptions import MisconfigurationException

from seedbed.errors import UserError
from seedbed.utils.config_tree import list_targets
from seedbed.utils.validation import check_arguments

HYDRA_KEYS = ("_target_", "_partial_", "_convert_")


@contextmanager
def translate_config_errors(subject: str) -> Iterator[None]:
    """Raise a constructor's error as a UserError about `subject`, such as a config group."""
    try:
        yield
    except (ValueError, TypeError, MisconfigurationException, InstantiationException) as error:
        cause: BaseException = error
        while isinstance(cause, InstantiationException) and cause.__cause__:
            cause = cause.__cause__
        if isinstance(cause, UserError):
            raise cause from None
        raise UserError(f"{subject} cannot be built: {' '.join(str(cause).split())}") from error


def alias_pytorch_lightning() -> None:
    """Make `import pytorch_lightning` return `lightning.pytorch`.

    The two packages have the same code, but the Trainer of one rejects the modules and callbacks of the other.
    """
    if "pytorch_lightning" not in sys.modules:
        for name, module in list(sys.modules.items()):
            if name.startswith("lightning.pytorch"):
                sys.modules[name.replace("lightning.pytorch", "pytorch_lightning", 1)] = module


def import_target(target: str) -> Any:
    """Import and return the object with the dotted name `target`."""
    alias_pytorch_lightning()
    try:
        return get_object(target)
    except (ImportError, ValueError) as error:
        cause = error.__cause__ or error
        raise UserError(
            f"_target_ {target} cannot be imported ({cause}). Check the name, and run from its directory."
        ) from error


def resolve_target(group: str, node: Any) -> tuple[Any, dict[str, Any]]:
    """Return the callable that `node` of the config `group` names, and its validated and instantiated arguments."""
    if not isinstance(node, dict) or not node.get("_target_"):
        raise UserError(f"{group} needs a _target_ that names its class.")
    target = import_target(node["_target_"])
    arguments = {key: value for key, value in node.items() if key not in HYDRA_KEYS}
    check_arguments(group, target, arguments)
    with translate_config_errors(group):
        for key, value in arguments.items():
            if list_targets(value):
                arguments[key] = instantiate(value, _convert_="all")
    return target, arguments


def build_object(group: str, node: Any, **overrides: Any) -> Any:
    """Call the target of `node` in the config `group` with plain containers, and with `overrides`."""
    target, arguments = resolve_target(group, node)
    with translate_config_errors(group):
        return target(**arguments | overrides)


def instantiate_with_hydra(group: str, node: dict, **overrides: Any) -> Any:
    """Like `build_object`, but with Hydra's own conversion rules, which external configs were written for."""
    check_arguments(group, import_target(node["_target_"]), node)
    with translate_config_errors(group):
        return instantiate(node, _partial_=True)(**overrides)


def is_subclass(target: Any, base: type | tuple[type, ...]) -> bool:
    """Return whether `target`, which may be a function, is a subclass of `base`."""
    return isinstance(target, type) and issubclass(target, base)
