"""The names of the files in a run directory, and their JSON and npz I/O. docs/runs.md describes their content."""

import json
import zlib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any
from zipfile import BadZipFile

import numpy as np

from seedbed.errors import UserError
from seedbed.utils.storage import write_atomically

FORMAT = 2

JOB = "job.json"  # written first: the requested settings and their fingerprints
INPUTS = "inputs.jsonl"  # the inputs that an unfinished job has read so far
RESULT = "result.json"  # written last, so its presence marks a finished run
ERROR = "error.txt"  # a one-line failure reason, then the traceback
PREDICTIONS = "predictions.csv"
OUTPUTS = "outputs.npz"
MODEL = "model.ckpt"


def write_json(path: Path, content: Mapping[str, Any]) -> None:
    """Write `content` and the format version to `path`, atomically."""
    with write_atomically(path) as temporary_path:
        temporary_path.write_text(json.dumps({"format": FORMAT, **content}, indent=1, allow_nan=False) + "\n")


def read_json(path: Path) -> dict[str, Any]:
    """Return the content of `path`. Raise a UserError if it is invalid JSON or has an unsupported format."""
    try:
        content = json.loads(path.read_bytes())
    except ValueError as error:
        raise UserError(f"{path} is damaged ({error}). Delete it and run the job again.") from error
    check_format(content, path)
    return content


def check_format(content: object, path: Path) -> None:
    """Raise a UserError unless `content`, which was read from `path`, has a format version of at most FORMAT."""
    if not isinstance(content, dict) or not isinstance(content.get("format"), int):
        raise UserError(f"{path} was not written by seedbed: it has no format version.")
    if content["format"] > FORMAT:
        raise UserError(
            f"{path} has format {content['format']}, and this seedbed reads up to {FORMAT}. Upgrade seedbed."
        )


@contextmanager
def open_arrays(path: Path) -> Iterator[Mapping[str, np.ndarray]]:
    """Yield the lazily read arrays of a run's npz file `path`, or an empty mapping if it does not exist."""
    if not path.exists():
        yield {}
        return
    try:
        with np.load(path) as arrays:
            yield arrays
    except (OSError, ValueError, EOFError, BadZipFile, zlib.error) as error:
        raise UserError(f"{path} is damaged ({error}). Delete its directory and run the job again.") from error
