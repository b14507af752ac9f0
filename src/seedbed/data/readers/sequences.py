"""Files with one recording per row (.ts, the UCR layout, numbered columns), as tables with a row per time step."""

import re
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pandas as pd

from seedbed.data.readers.files import detect_encoding, estimate_uncompressed_size, get_uncompressed_suffix, read_bytes
from seedbed.data.readers.tables import Table
from seedbed.errors import UserError
from seedbed.utils.limits import require_memory

MIN_STEP_COUNT = 4  # fewer numbered columns are not a sequence
_MISSING = {"?", "", "NA"}


@dataclass
class Sequences:
    """The recordings of a .ts or UCR file."""

    values: list[np.ndarray]  # each (steps, channels), with NaN for missing values
    labels: list[str] | None
    line_numbers: list[int]
    task: str | None  # as the file declares it


def read_lines(path: Path, encoding: str | None) -> list[tuple[int, str]]:
    """Return the number and text of each line of `path` that is neither empty nor a comment."""
    require_memory(8 * estimate_uncompressed_size(path), path.name, "Use fewer recordings.")
    raw = read_bytes(path)
    lines = raw.decode(detect_encoding(raw, path.name, encoding)).splitlines()
    return [(number, line) for number, line in enumerate(lines, 1) if line.strip()[:1] not in ("", "#", "%")]


def parse_values(cells: list[str], location: str) -> np.ndarray:
    """Return `cells` as floats, with NaN for missing ones. `location` names the file and line in errors."""
    try:
        values = np.array([np.nan if cell.strip() in _MISSING else float(cell) for cell in cells])
    except ValueError as error:
        raise UserError(f"{location}: {error}. Correct the value, or write ? for a missing one.") from None
    if np.isinf(values).any():
        raise UserError(f"{location} has an infinite value. Correct it, or write ? for a missing one.")
    return values


def parse_dimensions(fields: list[str], has_timestamps: bool, location: str) -> np.ndarray:
    """Return the `fields` of one .ts line, one per dimension, as (steps, channels)."""
    if not has_timestamps:
        dimensions = [parse_values(field.split(","), location) for field in fields]
        values = np.full((max(map(len, dimensions)), len(dimensions)), np.nan)
        for channel, dimension in enumerate(dimensions):
            values[: len(dimension), channel] = dimension
        return values
    columns = []
    for field in fields:
        pairs = re.findall(r"\(([^()]*),([^(),]*)\)", field)
        times = pd.Index([time.strip() for time, _ in pairs])
        if not pairs or times.has_duplicates:
            raise UserError(f"{location}: @timeStamps is true, so write each value as (time,value), once per time.")
        numbers = pd.to_numeric(times, errors="coerce")
        columns.append(
            pd.Series(parse_values([value for _, value in pairs], location), times if numbers.hasnans else numbers)
        )
    frame = pd.concat(columns, axis="columns", sort=False)
    return (frame if len(frame) == len(columns[0]) else frame.sort_index()).to_numpy()


def read_ts(path: Path, encoding: str | None) -> Sequences:
    """Read the .ts file `path`, in the format of sktime, aeon and the UEA archive."""
    lines = read_lines(path, encoding)
    start = next((index for index, (_, line) in enumerate(lines) if line.strip().lower() == "@data"), len(lines))
    if start + 1 >= len(lines):
        raise UserError(f"{path.name} has no recordings after a line '@data'. Check that it is a complete .ts file.")
    tags = {words[0]: words[1:] for words in (line.lower().split() for _, line in lines[:start])}
    enabled = {tag for tag, words in tags.items() if words[:1] == ["true"]}
    task = "classification" if "@classlabel" in enabled else "regression" if "@targetlabel" in enabled else None
    classes = tags["@classlabel"][1:] if task == "classification" else []
    values: list[np.ndarray] = []
    labels = []
    for number, line in lines[start + 1 :]:
        location = f"{path.name}, line {number}"
        fields = re.split(r":(?![^()]*\))", line) if "@timestamps" in enabled else line.split(":")
        if task:
            labels.append(fields.pop().strip())
            if not fields or (classes and labels[-1].lower() not in [*classes, "?"]):
                expected = f"one of the classes {', '.join(classes[:10])}" if classes else "a target"
                raise UserError(f"{location} ends in '{labels[-1][:20]}'. End it with a colon and {expected}.")
        values.append(parse_dimensions(fields, "@timestamps" in enabled, location))
        if values[-1].shape[1] != values[0].shape[1]:
            raise UserError(
                f"{location} has {values[-1].shape[1]} dimensions, and the first recording has {values[0].shape[1]}. "
                "Give each recording all dimensions, with ? for an empty one."
            )
    return Sequences(values, labels if task else None, [number for number, _ in lines[start + 1 :]], task)


def read_ucr(path: Path, encoding: str | None) -> Sequences | None:
    """Read `path` if it has the UCR layout: no header, and on each line a class index and then the values."""
    is_named_like_ucr = re.search(r"_(TRAIN|TEST)(\.txt|\.csv)?(\.gz)?$", path.name) is not None
    if get_uncompressed_suffix(path) != ".tsv" and not is_named_like_ucr:
        return None
    lines = read_lines(path, encoding)
    separator = next((mark for mark in "\t," if lines and mark in lines[0][1]), None)
    rows: list[np.ndarray] = []
    for number, line in lines:
        try:
            rows.append(parse_values(line.split(separator), f"{path.name}, line {number}"))
        except UserError:
            if rows:
                raise
            return None  # a header
    if not rows or len(rows[0]) <= MIN_STEP_COUNT or (np.diff(rows[0][1:]) == 1).all():  # or the header 0, 1, 2, ...
        return None
    classes = np.array([row[0] for row in rows])
    if not (classes % 1 == 0).all():
        return None
    values = [row[1:, None] for row in rows]
    return Sequences(values, [str(int(label)) for label in classes], [number for number, _ in lines], "classification")


def count_steps(is_present: np.ndarray) -> int:
    """Return the length of a recording without its padding, given which steps have a value: `is_present`."""
    return len(is_present) - int(is_present[::-1].argmax())


def build_long_table(sequences: Sequences, name: str, recording: str, time: list[str], label: str) -> Table:
    """Return `sequences` of the file `name` as a table with the columns `recording`, `time`, `label`, x1, x2, ..."""
    values = [array[: count_steps(~np.isnan(array).all(1))] for array in sequences.values]
    lengths = np.array([len(array) for array in values])
    recording_indices = np.arange(len(values)).repeat(lengths)
    frame = pd.DataFrame(np.concatenate(values), np.array(sequences.line_numbers)[recording_indices])
    frame = frame.rename(columns=lambda channel: f"x{channel + 1}")
    frame[recording] = recording_indices + 1
    for column in time[:1]:
        frame[column] = np.arange(len(recording_indices)) - (np.cumsum(lengths) - lengths)[recording_indices]
    if sequences.labels is not None:
        frame[label] = pd.array(sequences.labels, dtype="str").take(recording_indices)
    return Table(frame, name, "line")


def find_step_columns(columns: list[str]) -> dict[str, list[str]]:
    """Return the numbered `columns` of each channel in order: t0, t1, ... or ax_0, ax_1, ..., ay_0, ay_1, ..."""
    best_columns: dict[str, list[str]] = {}
    for pattern in (r"(.*?)((?:^-)?\d+(?:\.\d+)?)(\D*)", r"(\D*)(\d+)(.*)"):  # the step is the last or the first number
        steps: dict[str, list[tuple[float, str]]] = {}
        for name in columns:
            if match := re.fullmatch(pattern, name):
                steps.setdefault(f"{match[1]}{match[3]}".strip("_-. ") or "x", []).append((float(match[2]), name))
        if max(map(len, steps.values()), default=0) > max(map(len, best_columns.values()), default=0):
            best_columns = {channel: [name for _, name in sorted(names)] for channel, names in steps.items()}
    max_step_count = max(map(len, best_columns.values()), default=0)
    return {
        channel: names
        for channel, names in best_columns.items()
        if len(names) >= max(MIN_STEP_COUNT, max_step_count / 2)
    }


def melt_steps(table: Table, step_columns: dict[str, list[str]], recording: str, time: list[str]) -> Table:
    """Return the wide `table` with a row per step of `step_columns`, and the columns `recording` and `time`."""
    values = np.full((len(table), max(map(len, step_columns.values())), len(step_columns)), np.nan)
    for channel, names in enumerate(step_columns.values()):
        values[:, : len(names), channel] = np.column_stack([table.parse_numbers(name) for name in names])
    lengths = np.array([count_steps(is_present) for is_present in ~np.isnan(values).all(2)])
    recording_indices, steps = np.nonzero(np.arange(values.shape[1]) < lengths[:, None])
    frame = table.frame.drop(columns=[name for names in step_columns.values() for name in names]).iloc[
        recording_indices
    ]
    for channel, name in enumerate(step_columns):
        frame[f"{name}_value" if table.has_column(name) or name in time else name] = values[
            recording_indices, steps, channel
        ]
    if not table.has_column(recording):
        frame[recording] = recording_indices + 1
    for column in time[:1]:
        frame[column] = steps
    return replace(table, frame=frame)
