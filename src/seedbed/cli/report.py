"""`seedbed report`: compare finished runs, or directories of predictions from any framework."""

import argparse
from pathlib import Path

from seedbed.errors import UserError


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Add the arguments of this command to `parser`."""
    add = parser.add_argument
    add(
        "directories",
        nargs="+",
        type=Path,
        metavar="DIR",
        help="a run, a sweep, or a directory with one CSV file per seed",
    )
    add("--out", type=Path, metavar="DIRECTORY", help="for the report files (default: the first DIR)")
    add("--reference", metavar="NAME", help="compare everything with this configuration or baseline")
    add("--metric", metavar="NAME", help="score the stored predictions with this metric, such as mae or macro_f1")
    add("--better", choices=["higher", "lower"], help="the direction of a --metric that your own module logged")
    add("--name", nargs=2, action="append", default=[], metavar=("OLD", "NEW"), help="rename a row or a data set")
    add("--all", action="store_true", help="also show runs on earlier versions of the data or code")


def run_command(options: argparse.Namespace) -> None:
    """Write the report that `options` specify."""
    from seedbed.report.build import write_report  # deferred, to keep --help fast

    if options.better and not options.metric:
        raise UserError("--better gives the direction of a --metric. Add --metric NAME.")
    write_report(
        options.directories,
        options.out or options.directories[0],
        reference=options.reference,
        names=dict(options.name),
        metric=options.metric,
        higher_is_better=options.better == "higher" if options.better else None,
        keep_superseded=options.all,
    )
