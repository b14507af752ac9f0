"""Translates Hydra's command-line errors into one-line messages that list the valid choices."""

import difflib
import re
import shlex
from collections.abc import Iterable
from contextlib import suppress
from typing import Any

from hydra import compose, initialize_config_module
from hydra.core.global_hydra import GlobalHydra
from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.errors import HydraException, MissingConfigException, OverrideParseException
from omegaconf import DictConfig, OmegaConf

from seedbed.errors import UserError


def quote_value(value: str) -> str:
    """Return `value`, quoted if Hydra's override grammar requires it."""
    if re.fullmatch(r"[\w./-]+", value, re.ASCII):
        return value
    if value.startswith("[") and value.endswith("]"):
        return f"[{','.join(quote_value(item.strip()) for item in value[1:-1].split(','))}]"
    return '"' + value.replace('"', r"\"") + '"'


def check_grammar(arguments: list[str]) -> None:
    """Raise a UserError that suggests quoting if Hydra cannot parse one of `arguments`."""
    parser = OverridesParser.create()
    for argument in arguments:
        if (
            "=" in argument
            and not argument.startswith("-")
            and not re.fullmatch(r"[\w.+/]+=[\w./,-]*", argument, re.ASCII)
        ):
            try:
                parser.parse_overrides([argument])
            except HydraException as error:
                key, value = argument.split("=", 1)
                suggestion = shlex.quote(f"{key}={quote_value(value)}")
                raise UserError(f"Hydra cannot parse {argument}. Quote the value: {suggestion}") from error


def format_choices(invalid_name: str, choices: Iterable[str]) -> str:
    """List `choices`, starting with the closest match to `invalid_name`, if there is one."""
    choices = sorted(choices)
    matches = difflib.get_close_matches(invalid_name, choices, n=1)
    return (f"Did you mean {matches[0]}? " if matches else "") + f"Choose from: {', '.join(choices)}."


def to_user_error(error: Exception, arguments: list[str]) -> UserError:
    """Translate Hydra's `error` for the command line `arguments`."""
    text = str(error)
    if isinstance(error, MissingConfigException) and error.options and error.missing_cfg_file:
        group, _, name = error.missing_cfg_file.rpartition("/")
        public_options = [option for option in error.options if not option.startswith("_")]
        return UserError(f"{group}={name} is not a choice. {format_choices(name, public_options)}")
    if match := re.match(r"Could not override '([^']+)'", text):
        with suppress(HydraException):
            return create_unknown_key_error(match[1], arguments)
    if match := re.match(r"Ambiguous value for argument '(.+)'", text):
        return UserError(f"{match[1]} lists several values. Add -m to sweep over them, or write a list as [a,b].")
    if isinstance(error, OverrideParseException):
        return UserError(
            f"{error.override} is not of the form key=value. Quote a value that has spaces: 'key=\"a b\"'."
        )
    return UserError(" ".join(text.split("\n\n")[0].split()))


def create_unknown_key_error(key: str, arguments: list[str]) -> UserError:
    """Create the error for an override of `key`, which the config that `arguments` select does not have."""
    GlobalHydra.instance().clear()
    with initialize_config_module("seedbed.conf", version_base="1.3"):
        groups = [name for name in GlobalHydra.instance().config_loader().list_groups("") if name != "hydra"]
        group_overrides = [argument.split(",")[0] for argument in arguments if argument.split("=")[0] in groups]
        node: Any = compose("train", group_overrides, return_hydra_config=True)
    path = key.split(".")
    depth = 0
    while depth < len(path) - 1 and isinstance(OmegaConf.select(node, path[depth]), DictConfig):
        node, depth = node[path[depth]], depth + 1
    keys = {str(name) for name in node if not str(name).startswith("_")} | set(groups if depth == 0 else ())
    if path[depth] in keys:
        return UserError(f"{key} is not a key of every configuration in this sweep. Run those that have it separately.")
    parent = f" of {'.'.join(path[:depth])}" if depth else ""
    return UserError(
        f"{path[depth]} is not a key{parent}. {format_choices(path[depth], keys)} To add a new key, write +{key}=..."
    )
