"""The `seedbed` command. Each subcommand but train is a module here with `add_arguments` and `run_command`."""

import argparse
import os
import sys
from importlib import import_module

from seedbed.errors import UserError

COMMANDS = {
    "train": "train one run, or with -m a sweep; takes Hydra overrides",
    "report": "compare finished runs or sweeps",
    "predict": "predict with a run, a model.ckpt or a sweep",
    "evaluate": "score a run or a sweep on new labelled data",
    "export": "write a run's model as an ONNX file",
}


def dispatch_command(arguments: list[str]) -> int:
    """Run the subcommand that `arguments` names, and return its exit status."""
    if arguments[:1] == ["train"]:
        from seedbed.cli.train import train

        sys.path.append(os.getcwd())  # makes local modules importable, as `python train.py` does
        return train(arguments[1:])

    parser = argparse.ArgumentParser("seedbed", description="Train networks, compare them, and predict with them.")
    subparsers = parser.add_subparsers(dest="command", required=True)
    for name, description in COMMANDS.items():
        subparser = subparsers.add_parser(name, help=description, description=description)
        if arguments[:1] == [name]:  # only the chosen command is imported
            command = import_module(f"seedbed.cli.{name}")
            command.add_arguments(subparser)
    options = parser.parse_args(arguments)
    return command.run_command(options) or 0


def main(arguments: list[str] | None = None) -> int:
    """Run the command line `arguments` (default: sys.argv), print any user error, and return the exit status."""
    try:
        return dispatch_command(sys.argv[1:] if arguments is None else arguments)
    except (UserError, OSError) as error:
        print(f"Error: {error}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        return 130
