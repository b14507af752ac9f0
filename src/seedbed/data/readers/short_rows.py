"""CSV rows with fewer cells than the header: omitted trailing cells, or a lost cell that shifts the others."""

import re
from dataclasses import dataclass
from functools import cache

import numpy as np
import pandas as pd

from seedbed.data.readers import cells
from seedbed.data.readers.headers import get_cell_pattern, parse_number
from seedbed.errors import UserError

MAX_SAMPLED_ROWS = 1000
MAX_CHECKED_ROWS = 10_000
MAX_CHECKED_SHIFT = 5
# From this count and fraction on, short rows are the writer's convention.
MIN_CONVENTION_COUNT, MIN_CONVENTION_FRACTION = 5, 0.05


@dataclass
class ColumnProfile:
    """The cells that a column holds in complete rows."""

    low: float
    high: float
    patterns: set[str]  # of the cells that are not numbers
    is_free_text: bool

    @classmethod
    def from_cells(cls, column: pd.Series) -> "ColumnProfile":
        """Summarize the non-empty cells of `column`."""
        values = [cell for cell in cells.to_text(column).tolist() if cell not in cells.NA_SPELLINGS]
        numbers = pd.Series([parse_number(cell) for cell in values], dtype=float)
        patterns = [get_cell_pattern(cell) for cell, is_text in zip(values, numbers.isna(), strict=True) if is_text]
        margin = numbers.max() - numbers.min()
        return cls(
            numbers.min() - margin, numbers.max() + margin, set(patterns), 5 * len(set(patterns)) > len(patterns)
        )

    def is_plausible(self, cell: str) -> bool:
        """Return whether `cell` is a plausible value of the column."""
        number = parse_number(cell)
        if not np.isnan(number):
            return bool(self.low <= number <= self.high)
        return cell in cells.NA_SPELLINGS or self.is_free_text or get_cell_pattern(cell) in self.patterns


def check_short_rows(frame: pd.DataFrame, cell_counts: np.ndarray, name: str) -> list[str]:
    """Raise UserError for a row that may be shifted, and return a note on the short rows that are accepted.

    `frame` holds the rows below the header, indexed by line and padded with empty cells. `cell_counts` is the
    number of cells that each row has in the file `name`.
    """
    width = frame.shape[1]
    is_complete = cell_counts >= width
    complete = np.flatnonzero(is_complete)
    sample = frame.iloc[complete[:: len(complete) // MAX_SAMPLED_ROWS + 1]]

    @cache
    def get_profile(column: int) -> ColumnProfile:
        return ColumnProfile.from_cells(sample.iloc[:, column])

    def is_remark(index: int, row: list[str]) -> bool:
        nonempty_cells = [cell for cell in row if cell]
        if not re.search(r"\w", "".join(nonempty_cells)) or re.search(cells.TOTAL_PATTERN, nonempty_cells[0]):
            return True
        is_outside = len(complete) > 0 and not complete[0] < index < complete[-1]
        is_implausible = is_outside and not get_profile(0).is_plausible(row[0])
        return bool(re.search(r"[^\W\d_]{3}", nonempty_cells[0])) and (len(nonempty_cells) == 1 or is_implausible)

    indices = np.flatnonzero(~is_complete)
    checked = indices[:MAX_CHECKED_ROWS]
    rows = {
        index: [cell.strip() for cell in row[: cell_counts[index]]]
        for index, row in zip(checked, frame.iloc[checked].to_numpy(), strict=True)
    }
    rows = {index: row for index, row in rows.items() if not is_remark(index, row)}
    if not rows:
        return []
    short_count = len(indices) - len(checked) + len(rows)
    has_padded_rows = (frame.iloc[complete, -1] == "").any()
    is_convention = not has_padded_rows and short_count >= max(
        MIN_CONVENTION_COUNT, MIN_CONVENTION_FRACTION * len(frame)
    )
    for index, row in rows.items() if len(complete) else ():
        # Whichever cell was lost, the last cell of a shifted row belongs to a later column.
        later_columns = range(len(row), min(width, len(row) + MAX_CHECKED_SHIFT))
        fits_later = any(get_profile(column).is_plausible(row[-1]) for column in later_columns)
        is_unshifted = is_convention and (
            len(complete) < MIN_CONVENTION_COUNT or get_profile(len(row) - 1).is_plausible(row[-1])
        )
        if short_count == 1 or (fits_later and not is_unshifted):
            raise UserError(
                f"{name}: line {frame.index[index]} has {len(row)} cells, and the header has {width}, so its values "
                "may be in the wrong columns. Restore the missing cell, or add a separator for each empty one."
            )
    return [
        f"{name}: {short_count:,} rows have fewer cells than the header (the first is line "
        f"{frame.index[next(iter(rows))]}); their last columns are read as empty"
    ]
