"""`seedbed evaluate`: score a run or sweep on new labelled data."""

from argparse import ArgumentParser, Namespace
from pathlib import Path

from seedbed.errors import UserError
from seedbed.report.render.output_files import REPORT_NAMES, require_replaceable
from seedbed.results import files
from seedbed.results.runs import find_run_directories
from seedbed.utils.startup import optimize_imports


def add_arguments(parser: ArgumentParser) -> None:
    """Add the arguments of this command to `parser`."""
    parser.add_argument("model", type=Path, metavar="RUN_OR_SWEEP")
    parser.add_argument("inputs", nargs="+", type=Path, metavar="LABELLED_INPUT", help="in the training format")
    parser.add_argument(
        "--out", type=Path, default=Path("evaluation"), help="the report's directory (default: evaluation)"
    )
    parser.add_argument("--trust-code", action="store_true", help="import the code that an unsigned checkpoint names")


def run_command(options: Namespace) -> None:
    """Score a run or sweep on new labelled data, as `options` specify."""
    model_path, output_path = options.model, options.out
    if model_path.name == files.MODEL and (model_path.parent / files.RESULT).exists():
        model_path = model_path.parent
    if output_path.is_file():
        raise UserError(f"--out {output_path} is a file. Give a directory for the report.")
    if (output_path / "report.json").exists() and any(find_run_directories(output_path)):
        raise UserError(f"--out {output_path} would overwrite the report of the runs in it. Choose another directory.")
    require_replaceable(REPORT_NAMES, output_path)
    with optimize_imports():  # deferred, since importing torch takes seconds
        from seedbed.inference.evaluation import evaluate_runs

    evaluate_runs(model_path, options.inputs, output_path, options.trust_code)
