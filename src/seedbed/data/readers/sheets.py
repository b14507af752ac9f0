"""CSV files and workbooks as frames, with the header detected, empty rows dropped and cells unparsed.

A frame's index is the line or sheet row that each row came from.
"""

import csv
import io
from collections.abc import Iterable, Sequence
from itertools import islice
from pathlib import Path
from statistics import median_low
from typing import Any

import numpy as np
import pandas as pd

from seedbed.data.readers.cells import normalize_column_name
from seedbed.data.readers.files import detect_encoding, read_bytes, translate_read_errors
from seedbed.data.readers.short_rows import check_short_rows
from seedbed.errors import UserError

HEAD_ROWS = 50  # the header lies within these
SEPARATORS = ",;\t|"


def read_csv(path: Path, expected: Sequence[str], encoding: str | None) -> tuple[pd.DataFrame, str, list[str]]:
    """Return the cells of `path` as text, the detected separator, and notes on what was assumed."""
    raw = read_bytes(path)
    is_detected, encoding = not encoding, detect_encoding(raw, path.name, encoding)
    notes = []
    if is_detected and not encoding.startswith("utf"):
        notes.append(f"{path.name}: read as {encoding}; if letters look wrong, set data.encoding")

    def open_lines(skip_count: int = 0) -> io.TextIOWrapper:
        stream = io.TextIOWrapper(io.BytesIO(raw), encoding)  # universal newlines
        for _ in range(skip_count):
            stream.readline()
        return stream

    head = list(islice(open_lines(), HEAD_ROWS))
    separator = _find_separator(head, expected)
    header = _find_header(_split_lines(head, separator), expected)[0]
    if header is None:
        raise UserError(f"{path.name} is empty.")
    width = len(next(_create_reader(open_lines(header), separator)))
    try:
        frame = pd.read_csv(
            open_lines(header),
            sep=separator,
            names=range(width + 1),  # the extra column takes a trailing separator
            dtype="str",
            na_filter=False,
            skip_blank_lines=False,
            skipinitialspace=True,
        )
    except pd.errors.ParserError as error:
        _find_row_start_lines(open_lines(header), separator, header + 1, path, width)  # raises with the line number
        raise _create_quoting_error(path, str(error).strip()) from error
    frame.index += header + 1
    line_count = raw.count(b"\n") if raw.endswith(b"\n") else raw.count(b"\n") + 1
    has_multiline_rows = frame.index[-1] != line_count
    if (frame.pop(width) != "").any() or has_multiline_rows:
        frame.index = pd.Index(_find_row_start_lines(open_lines(header), separator, header + 1, path, width))
    named_width = max((index + 1 for index, name in enumerate(frame.iloc[0]) if name.strip()), default=0)
    # pandas pads a short row, so only a file with an empty cell in its last column needs its cells counted.
    if named_width > 1 and (frame[named_width - 1] == "").any():
        cell_counts = np.fromiter(map(len, _create_reader(open_lines(header), separator)), int)
        notes += check_short_rows(frame.iloc[1:, :named_width], cell_counts[1:], path.name)
    return _apply_header(frame), separator, notes


def read_workbook(path: Path, expected: Sequence[str]) -> tuple[pd.DataFrame, list[str]]:
    """Return the sheet of `path` with the most `expected` columns, and the names of all sheets with as many."""
    from python_calamine import CalamineError

    with translate_read_errors(path, "a workbook", CalamineError, ValueError):
        content = io.BytesIO(read_bytes(path))
        sheets = pd.read_excel(content, None, header=None, dtype=object, na_filter=False, engine="calamine")
    candidates = {}
    for name, sheet in sheets.items():
        sheet = sheet.fillna("")  # error cells such as #DIV/0!
        header, match_count = _find_header(sheet.head(HEAD_ROWS).astype(str).to_numpy().tolist(), expected)
        if header is not None:
            score = (match_count, 0) if match_count else (0, sheet.size)  # without a match, the largest wins
            candidates[name] = (score, sheet.iloc[header:])
    if not candidates:
        raise UserError(f"{path.name} is empty.")
    best_score = max(score for score, _ in candidates.values())
    names = [name for name, (score, _) in candidates.items() if score == best_score]
    frame = _apply_header(candidates[names[0]][1])
    frame.index += 1
    return frame.mask(frame == "").infer_objects(), names


def _create_reader(lines: Iterable[str], separator: str, strict: bool = False) -> Any:
    csv.field_size_limit(2**31 - 1)  # a cell may hold a whole document
    return csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=strict)


def _split_lines(head: list[str], separator: str) -> list[list[str]]:
    """Split each line of `head` separately, so that an unmatched quote in a title affects no other line."""
    return [next(_create_reader([line], separator)) for line in head]


def _find_separator(head: list[str], expected: Sequence[str]) -> str:
    """Return the separator that yields the most `expected` names, or else the most lines as wide as the header."""

    def compute_rank(separator: str) -> tuple[int, int, bool, int]:
        rows = _split_lines(head, separator)
        header, match_count = _find_header(rows, expected)
        width = 0 if header is None else len(rows[header])
        equal_width_count = sum(len(row) == width for row in rows) if width > 1 else 0
        # In a tie the commas are more likely to be part of the cells than tabs or semicolons are.
        return match_count, equal_width_count, (separator != ",") == (equal_width_count > 0), width

    return max(SEPARATORS, key=compute_rank)


def _find_header(rows: list[list[str]], expected: Sequence[str]) -> tuple[int | None, int]:
    """Return the index of the first row with the most `expected` names, else of the first full row, and that count."""
    expected_keys = {normalize_column_name(name) for name in expected}
    keys = [[normalize_column_name(cell) for cell in row if cell.strip()] for row in rows]
    nonempty_rows = {index: row for index, row in enumerate(keys) if row}
    if not nonempty_rows:
        return None, 0
    typical_width = median_low(len(row) for row in nonempty_rows.values())

    def compute_rank(index: int) -> tuple[int, bool]:
        has_unnamed_index = not rows[index][0].strip()  # as pandas and R write it
        return len(expected_keys.intersection(nonempty_rows[index])), len(
            nonempty_rows[index]
        ) + has_unnamed_index >= typical_width

    header = max(nonempty_rows, key=compute_rank)
    return header, compute_rank(header)[0]


def _apply_header(frame: pd.DataFrame) -> pd.DataFrame:
    """Name the columns by the first row. Drop unnamed columns and empty rows."""
    frame = frame.iloc[1:].set_axis([str(name).strip() for name in frame.iloc[0]], axis="columns")
    frame = frame.loc[:, frame.columns != ""]
    empty = frame.index
    for _, column in frame.items():  # a table without empty cells needs only its first column checked
        candidates = column if len(empty) == len(frame) else column.loc[empty]
        empty = empty[candidates.astype("str").str.strip() == ""]
        if empty.empty:
            return frame
    if frame.shape[1] == 1:  # then an empty row is an empty cell, unless it is at the end
        empty = empty[empty > frame.index.difference(empty).max()]
    return frame.drop(empty)


def _find_row_start_lines(lines: Iterable[str], separator: str, first_line: int, path: Path, width: int) -> list[int]:
    """Return the line on which each row starts. Parsing is strict: an unmatched quote would merge later rows."""
    reader = _create_reader(lines, separator, strict=True)
    starts = [first_line]
    try:
        for row in reader:
            if len(row) > width + 1 or "".join(row[width:]).strip():
                raise _create_quoting_error(path, f"line {starts[-1]} has more cells than the header's {width}")
            starts.append(first_line + reader.line_num)
    except csv.Error as error:
        raise _create_quoting_error(path, f"line {starts[-1]} has an unmatched quote") from error
    return starts[:-1]


def _create_quoting_error(path: Path, cause: str) -> UserError:
    return UserError(
        f"{path.name}: {cause}. Put a cell that holds the separator or a quote in double quotes, "
        "and double the quotes inside it."
    )
