"""Layouts whose first row holds no ordinary column names: no header at all, or one column per period."""

import re
from collections.abc import Sequence

import numpy as np
import pandas as pd

from seedbed.data.readers import cells

MAX_LISTED_COLUMNS = 30
MAX_SAMPLED_COLUMNS, MAX_SAMPLED_ROWS = 50, 1000
MIN_PERIOD_COLUMNS = 3
_YEAR = r"(?:1[6-9]|2[01])\d\d"
_PERIOD = re.compile(
    rf"(?i){_YEAR}(?:\.0|\d\d|\d{{4}}|[-/. ]?[qwm]?\d\d?(?:[-/.]\d\d?)?(?:[ t]\d\d:[\d:]+)?)?"
    rf"|\d\d?[-/.]\d\d?[-/.](?:{_YEAR}|\d\d)"
    rf"|(?:q[1-4]|\d\d?)[-/. ]{_YEAR}"
    rf"|(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*[- ](?:{_YEAR}|\d\d)"
)


def find_period_columns(columns: Sequence[str]) -> list[str]:
    """Return the names in `columns` that are years or dates, or no names unless they are the majority."""
    periods = [name for name in columns if _PERIOD.fullmatch(name)]
    return periods if len(periods) >= MIN_PERIOD_COLUMNS and 2 * len(periods) > len(columns) else []


def parse_number(cell: str) -> float:
    """Return the value of `cell` under either decimal mark, or NaN if it is not a number."""
    return float(cell.replace(",", ".")) if re.fullmatch(r"[-+]?\d*[.,]?\d+(?:[eE][-+]?\d+)?", cell) else np.nan


def get_cell_pattern(cell: str) -> str:
    """Return `cell` with each run of digits replaced by 0, so that all dates of one format are equal."""
    return re.sub(r"\d+", "0", cell)


def is_data_row(frame: pd.DataFrame) -> bool:
    """Return whether the column names of `frame` resemble the cells below them, as in a file without a header."""
    names = list(frame.columns[:MAX_SAMPLED_COLUMNS])
    numbers = np.array([parse_number(name) for name in names])
    steps = np.diff(numbers[~np.isnan(numbers)])
    if find_period_columns(frame.columns) or (len(steps) >= 2 and steps[0] != 0 and np.allclose(steps, steps[0])):
        return False  # evenly spaced numbers label an axis
    votes = []
    for index, (name, number) in enumerate(zip(names, numbers, strict=True)):
        column = cells.to_text(frame.iloc[:MAX_SAMPLED_ROWS, index]).tolist()
        values = pd.Series([parse_number(cell) for cell in column]).dropna()
        if 2 * len(values) > len(column):
            margin = values.max() - values.min()
            votes.append(values.min() - margin <= number <= values.max() + margin)
        elif name in column or (not re.search("[A-Za-z]{2}", name) and re.search(r"\d", name)):
            votes.append(get_cell_pattern(name) in map(get_cell_pattern, column))
    return bool(votes) and bool(np.mean(votes) > 0.5)


def describe_columns(columns: Sequence[str]) -> str:
    """Return the part of a missing-column error that says which `columns` exist."""
    if periods := find_period_columns(columns):
        others = [name for name in columns if not _PERIOD.fullmatch(name)]
        return (
            f"It is in wide layout, with one column per period ({periods[0]} to {periods[-1]}) beside "
            f"{others[:MAX_LISTED_COLUMNS]}. data=timeseries reads this layout if data.series lists existing columns "
            "and data.time and data.target are two new names. Otherwise reshape it to one row per period."
        )
    remainder = len(columns) - MAX_LISTED_COLUMNS
    suffix = f" and {remainder:,} more, up to {columns[-1]}" if remainder > 0 else ""
    return f"Its columns: {', '.join(name[:60] for name in columns[:MAX_LISTED_COLUMNS])}{suffix}."
