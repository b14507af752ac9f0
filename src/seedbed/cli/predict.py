"""`seedbed predict`: write the predictions of a run, checkpoint or sweep."""

import csv
import re
from argparse import ArgumentParser, Namespace
from collections.abc import Sequence
from pathlib import Path

import seedbed
from seedbed.errors import UserError
from seedbed.results import files
from seedbed.utils.console import console
from seedbed.utils.startup import optimize_imports

ADDED_COLUMN = re.compile(r"lower|upper|q[\d.e-]+|probability(_.*)?", re.DOTALL)  # the columns after `predicted`


def add_arguments(parser: ArgumentParser) -> None:
    """Add the arguments of this command to `parser`."""
    parser.add_argument("model", type=Path, metavar="RUN_OR_SWEEP_OR_CKPT")
    parser.add_argument("inputs", nargs="+", type=Path, metavar="INPUT", help="a table, .npz, files or directories")
    parser.add_argument("--out", type=Path, default=Path("predictions.csv"), help="default: predictions.csv")
    parser.add_argument("--use", metavar="NAME", help="a configuration or baseline (default: the blend)")
    parser.add_argument("--level", type=float, help="the coverage of the prediction interval (default: 0.9)")
    parser.add_argument(
        "--quantiles", type=parse_floats, default=(), metavar="0.1,0.5,0.9", help="adds a column for each"
    )
    parser.add_argument("--every-window", action="store_true", help="predict from every window, not just the last")
    parser.add_argument("--trust-code", action="store_true", help="import the code that an unsigned checkpoint names")


def parse_floats(text: str) -> list[float]:
    """Parse the comma-separated numbers in `text`, which may be in brackets."""
    return [float(item) for item in text.strip("[]").split(",")]


def run_command(options: Namespace) -> None:
    """Write the predictions that `options` specify to a CSV file."""
    output_path = options.out
    check_destination(output_path, [options.model, *options.inputs])
    with optimize_imports():  # deferred, since importing torch takes seconds
        from seedbed.training.artifacts.prediction_tables import write_csv

    predictor = seedbed.load(options.model, options.trust_code, use=options.use)
    training_paths = [model.components.data.path for model in predictor.models.values()]
    check_destination(output_path, [Path(path).expanduser() for path in training_paths if path])
    table = predictor.predict(options.inputs, options.every_window, options.level, options.quantiles)
    write_csv(table, output_path)
    console.print("\n  ".join([predictor.description, *predictor.notes]))
    console.print(f"Wrote {len(table):,} predictions to {output_path}.")


def check_destination(output_path: Path, inputs: Sequence[Path]) -> None:
    """Raise a UserError if `output_path` is one of `inputs`, or anything but a new or earlier predictions file."""
    reason = ""
    if output_path.name == files.PREDICTIONS and (output_path.parent / files.JOB).exists():
        reason = "a run's own file"
    elif output_path.exists() and any(path.exists() and output_path.samefile(path) for path in inputs):
        reason = "an input of the model"
    elif output_path.exists() and not is_predictions_file(output_path):
        reason = "a directory" if output_path.is_dir() else "something other than an earlier file of predictions"
    if reason:
        raise UserError(f"--out {output_path} would overwrite {reason}. Choose another name.")
    if output_path.suffix.lower() in (".parquet", ".xlsx", ".xls", ".json", ".npz", ".npy", ".ckpt", ".html"):
        raise UserError(f"Predictions are written as CSV. Use --out {output_path.with_suffix('.csv')}.")


def is_predictions_file(path: Path) -> bool:
    """Return whether the file at `path` is empty, or has only columns that `predict` writes."""
    if not path.is_file():
        return False
    if path.stat().st_size == 0:
        return True
    try:
        with path.open(newline="", encoding="utf-8") as file:
            header = next(csv.reader(file))
    except (UnicodeDecodeError, csv.Error):
        return False
    if "predicted" not in header[1:] or "observed" in header:
        return False
    return all(ADDED_COLUMN.fullmatch(name) for name in header[header.index("predicted") + 1 :])
