"""`seedbed.train(...)`, for scripts and notebooks."""

import gc
import os
import sys
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from seedbed.cli import train as command
from seedbed.cli.override_errors import check_grammar
from seedbed.report.render.output_files import read_previous_report
from seedbed.results.runs import read_run
from seedbed.sweep.hydra_job import parse_override


@dataclass
class Results:
    """The results of one `seedbed.train` call."""

    folder: Path  # the run or sweep directory
    runs: list[dict[str, Any]]  # each run's result.json, or for a failed one its job.json, status and cause
    report: dict[str, Any] | None  # a sweep's report.json


def train_from_python(overrides: list[str]) -> Results:
    """Run the train command with `overrides` in this process. It is a sweep if any of them has several values."""
    import torch

    check_grammar(overrides)
    if not {"-m", "--multirun"} & set(overrides) and any(map(is_sweep_override, overrides)):
        overrides = ["-m", *overrides]
    if os.getcwd() not in sys.path:
        sys.path.append(os.getcwd())
    original_argv, thread_count = sys.argv, torch.get_num_threads()
    sys.argv = ["seedbed"]
    try:
        command.train(overrides)
    finally:  # restores the state of the caller's process
        sys.argv = original_argv
        torch.set_num_threads(thread_count)
        torch.set_flush_denormal(False)
        gc.unfreeze()

    output_directory = command.invocation.output_directory or Path()
    runs = [read_run(job.run_directory) for job in command.invocation.jobs]
    records = [{"status": run.status, "cause": run.failure_reason} | run.record for run in runs]
    return Results(
        output_directory,
        records,
        (read_previous_report(output_directory) or None) if command.invocation.is_sweep else None,
    )


def is_sweep_override(override: str) -> bool:
    """Return whether the command-line argument `override` gives its key several values."""
    if override.startswith("-") or "=" not in override:
        return False
    return parse_override(override).is_sweep_override()
