"""The order in which config directories are searched: a user's file overrides seedbed's of the same name."""

import argparse
from collections.abc import Mapping
from importlib import resources
from pathlib import Path
from typing import Any

from seedbed.errors import UserError

SHIPPED_CONFIGS = Path(str(resources.files("seedbed.conf")))


def prioritize_config_directory(arguments: list[str]) -> tuple[str, list[str]]:
    """Return Hydra's primary config path and its `arguments`.

    Hydra searches --config-dir after the primary path, so the user's directory and seedbed's change roles.
    """
    parser = argparse.ArgumentParser(add_help=False, allow_abbrev=False, exit_on_error=False)
    parser.add_argument("--config-dir", "-cd", nargs="?", type=Path)
    options, remaining = parser.parse_known_args(arguments)
    if options.config_dir is None:
        return "pkg://seedbed.conf", arguments
    if not options.config_dir.is_dir():
        raise UserError(f"--config-dir {options.config_dir} is not a directory. Give the one with your YAML files.")
    return str(options.config_dir.absolute()), [f"--config-dir={SHIPPED_CONFIGS}", *remaining]


def check_shadowed_files(runtime: Mapping[str, Any]) -> None:
    """Raise a UserError if a job uses seedbed's file although the user has another of that name.

    `runtime` is `hydra.runtime`. The user's file may be in ./conf without --config-dir, or on hydra.searchpath.
    """
    sources = runtime["config_sources"]
    directories = [Path(source["path"]) for source in sources if source["schema"] == "file"]
    primary = [Path(source["path"]) for source in sources if source["provider"] == "main"]
    for group, choice in runtime["choices"].items():
        name = f"{group.partition('@')[0]}/{choice}.yaml"
        if (SHIPPED_CONFIGS / name).is_file() and not any((directory / name).is_file() for directory in primary):
            for directory in [Path(runtime["cwd"], "conf"), *directories]:
                path = directory / name
                if path.is_file() and path.read_bytes() != (SHIPPED_CONFIGS / name).read_bytes():
                    raise UserError(
                        f"{path} would be ignored, because seedbed has its own {name}. "
                        f"Add --config-dir {directory} to use yours, or rename it."
                    )
