"""The detection of rows that hold totals or subtotals of other rows, by their sums: in any language and position."""

from contextlib import suppress

import numpy as np
import pandas as pd

from seedbed.data.readers.cells import TOTAL_PATTERN, to_text
from seedbed.data.readers.tables import Table
from seedbed.data.table.columns import isolate_table
from seedbed.errors import UserError

MAX_COLUMN_COUNT = 16  # in addition to the targets
MAX_LEVELS_OF_TOTALS = 3
MIN_SUMMED_ROWS = 8  # a sum of fewer rows may be chance, unless a label or further sums confirm it
MIN_TOTAL_RATIO = 2.0  # to the median of the column
RELATIVE_TOLERANCE = 1e-3


class TotalFinder:
    """Finds totals in `numbers` (rows, columns), whose first `target_count` columns are targets.

    `labels` holds the codes of each text column. `is_labelled` marks the rows with a word such as Total.
    """

    def __init__(self, numbers: np.ndarray, target_count: int, labels: list[np.ndarray], is_labelled: np.ndarray):
        self.is_filled, self.numbers = ~np.isnan(numbers), np.nan_to_num(numbers)
        self.target_count, self.labels, self.is_labelled = target_count, labels, is_labelled
        self.resolution = np.array([estimate_resolution(column) for column in self.numbers.T])
        # Where signs are mixed, a sum is no larger than its terms, and may equal one by chance.
        self.has_one_sign = np.minimum((self.numbers > 0).mean(axis=0), (self.numbers < 0).mean(axis=0)) < 0.05
        # Small counts and flags also equal sums by chance, so a total without a label must be large.
        magnitudes = [np.abs(column[column != 0]) for column in self.numbers.T]
        self.min_totals = np.array(
            [MIN_TOTAL_RATIO * np.median(column) if len(column) > MIN_SUMMED_ROWS else np.inf for column in magnitudes]
        )

    def match_sums(self, rows: np.ndarray, sums: np.ndarray, term_counts: np.ndarray | float) -> np.ndarray:
        """Return which of `rows` equal `sums` (rows, columns) of `term_counts` rounded terms each."""
        values, term_counts = self.numbers[rows], np.reshape(term_counts, (-1, 1))
        rounding = self.resolution * np.sqrt(term_counts)
        tolerance = np.minimum(rounding, RELATIVE_TOLERANCE * np.abs(values)) + 1e-9 * np.abs(values)
        matches = (np.abs(values - sums) <= tolerance) & (values != 0)
        if not matches.any():
            return np.zeros(len(rows), bool)
        match_counts = matches.sum(axis=1)
        in_most_columns = 2 * match_counts >= self.is_filled[rows].sum(axis=1)
        is_large = matches & (np.abs(values) >= self.min_totals)
        is_certain = is_large & self.has_one_sign
        # The first and the last row have few chances to match, so a match in three digits suffices for them.
        is_outer = (rows == 0) | (rows == len(self.numbers) - 1)
        is_precise = np.abs(values) >= 100 * np.where(self.resolution > 0, self.resolution, 1)
        is_certain |= matches & is_precise & is_outer[:, None] & (term_counts > MIN_SUMMED_ROWS)
        return (
            (self.is_labelled[rows] & (match_counts > 0))
            | is_certain[:, : self.target_count].any(axis=1)
            | (in_most_columns & (is_certain.any(axis=1) | (is_large.sum(axis=1) > 2)))
        )

    def find_grand_totals(self, rows: np.ndarray) -> np.ndarray:
        """Return those `rows` that are the sum of all others, counting each level of subtotals once."""
        if len(rows) <= MIN_SUMMED_ROWS:
            return rows[:0]
        values, total = self.numbers[rows], self.numbers[rows].sum(axis=0)
        for level_count in range(1, MAX_LEVELS_OF_TOTALS + 1):
            totals = rows[self.match_sums(rows, total / (level_count + 1), len(rows))]
            if 0 < len(totals) <= level_count:
                others = np.setdiff1d(rows, totals)
                is_repeated = len(totals) == level_count and not np.ptp(self.numbers[totals], axis=0).any()
                if is_repeated or len(self.find_subtotals(others)):
                    return totals
        # A mean is an ordinary value, so it needs a label, and must match in most columns.
        labelled, data = rows[self.is_labelled[rows]], values[~self.is_labelled[rows]]
        if not 0 < len(labelled) <= MAX_LEVELS_OF_TOTALS:
            return rows[:0]
        means = data.sum(axis=0) / self.is_filled[rows[~self.is_labelled[rows]]].sum(axis=0).clip(min=1)
        is_mean = np.isclose(self.numbers[labelled], means, rtol=RELATIVE_TOLERANCE, atol=0) & (means != 0)
        are_means = 2 * is_mean.sum(axis=1) > self.is_filled[labelled].sum(axis=1)
        return labelled[are_means | self.match_sums(labelled, data.sum(axis=0), len(data))]

    def find_subtotals(self, rows: np.ndarray) -> np.ndarray:
        """Return those `rows` that sum the rows before them, after them, or with the same label."""
        for ordered in (rows, rows[::-1]):
            if len(totals := self.find_running_subtotals(ordered)):
                return totals
        for codes in self.labels:
            if len(totals := self.find_subtotals_by_label(rows, codes[rows])):
                return totals
        return rows[:0]

    def find_running_subtotals(self, rows: np.ndarray) -> np.ndarray:
        """Return those `rows` that each sum the rows since the previous one, if they span the table or are labelled."""
        cumulative = np.vstack([np.zeros(self.numbers.shape[1]), np.cumsum(self.numbers[rows], axis=0)])
        totals, start, window = [], 0, 64
        while start < len(rows) - 1:
            indices = np.arange(start + 1, min(start + window, len(rows)))
            matches = self.match_sums(rows[indices], cumulative[indices] - cumulative[start], indices - start)
            # Two equal rows, or 1, 2 and 3, are a sum by chance: the row of a subtotal has a label, or the largest sum.
            labelled = indices[matches & self.is_labelled[rows[indices]]]
            candidates = labelled if len(labelled) else indices[matches & (indices > start + 1)]
            if len(candidates):
                totals.append(candidates[0])
                start, window = candidates[0] + 1, 64
            elif start + window >= len(rows):
                break
            else:
                window *= 8
        total_rows = rows[np.array(totals, int)]
        covers_table = start == len(rows) and len(totals) > 1 and len(rows) >= max(4 * len(totals), MIN_SUMMED_ROWS)
        return total_rows if covers_table else total_rows[self.is_labelled[total_rows]]

    def find_subtotals_by_label(self, rows: np.ndarray, codes: np.ndarray) -> np.ndarray:
        """Return those `rows` that sum the rows with one of `codes`, if nearly every code has such a row."""
        counts = np.bincount(codes)
        if np.count_nonzero(counts) > len(rows) / 2:
            return rows[:0]
        sums = np.column_stack([np.bincount(codes, column) for column in self.numbers[rows].T])
        matches = self.match_sums(rows, sums[codes] / 2, counts[codes]) & (counts[codes] > 3)
        if matches.sum() == len(np.unique(codes[matches])) >= max(2, 0.9 * np.count_nonzero(counts)):
            return rows[matches]
        # A block of rows such as "Paris total", each of which has a unique code.
        levels, singletons = np.flatnonzero(counts > 1), rows[counts[codes] == 1]
        if not 1 < len(levels) <= len(singletons) <= min(len(levels) + MAX_LEVELS_OF_TOTALS, 1000, len(rows) / 4):
            return rows[:0]
        totals = [singletons[self.match_sums(singletons, sums[level], counts[level])] for level in levels]
        return np.unique(np.concatenate(totals)) if all(map(len, totals)) else rows[:0]

    def find_totals(self) -> np.ndarray:
        """Return the indices of all rows of totals and subtotals."""
        rows = np.arange(len(self.numbers))
        for _ in range(MAX_LEVELS_OF_TOTALS + 1):
            totals = self.find_grand_totals(rows)
            totals = totals if len(totals) else self.find_subtotals(rows)
            if not len(totals):
                break
            rows = np.setdiff1d(rows, totals)
        return np.setdiff1d(np.arange(len(self.numbers)), rows)


def estimate_resolution(values: np.ndarray) -> float:
    """Return the precision, such as 0.01, to which `values` are rounded, or 0 for counts, whose sums are exact."""
    sample = values[:1000]
    for decimals in range(7):
        if np.allclose(sample, sample.round(decimals), rtol=1e-12, atol=0):
            return 10.0**-decimals if decimals or np.abs(sample).mean() > 1000 else 0.0
    return 1e-7


def find_total_rows(table: Table, targets: list[str]) -> np.ndarray:
    """Return the indices of the rows of `table` that are totals. The columns `targets` are checked first."""
    table = isolate_table(table)
    target_names = [table.find_column(name) for name in targets if table.has_column(name)]
    others = [name for name in table.columns if name not in target_names]
    numbers, labels, target_count = [], [], 0
    is_labelled = np.zeros(len(table), bool)
    for name in [*target_names, *others[:MAX_COLUMN_COUNT]]:
        with suppress(UserError):
            if table.is_numeric(name):
                with suppress(UserError):  # such as "Total" in a column of IDs, which is then read as labels
                    numbers.append(table.parse_numbers(name))
                    target_count += name in target_names
                    if not is_period_column(numbers[-1]):
                        continue
            codes, names = pd.factorize(to_text(table.frame[table.find_column(name)]))
            has_total_label = np.asarray(names.str.contains(TOTAL_PATTERN))[codes]
            is_labelled |= has_total_label & (has_total_label.mean() <= 0.5)
            labels.append(codes)
    if not numbers:
        return np.zeros(0, int)
    matrix = np.column_stack(numbers)
    totals = TotalFinder(matrix, target_count, labels, is_labelled).find_totals()
    if len(totals) and is_labelled[totals].sum() < 0.8 * is_labelled.sum():  # "average" is an ordinary category here
        totals = TotalFinder(matrix, target_count, labels, np.zeros(len(table), bool)).find_totals()
    return totals


def is_period_column(values: np.ndarray) -> bool:
    """Return whether `values` are years, by which a table may have subtotals."""
    return bool(np.all((values >= 1900) & (values <= 2100) & (values % 1 == 0)))
