"""Detecting the columns of a run-to-failure table that were computed from each machine's end of life.

A real measurement has noise, or is a function of age. A leak is a monotonic function of a quantity that is known only
in hindsight, in any unit and with any rounding or cap.
"""

import re
from functools import cached_property
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.special import gammaln

FLAG_NAME_PATTERN = r"fail|censor|broke|dead|died|death|^event$|^status$|running|alive|surviv"
MAX_CHECKED_ROWS = 200_000
MAX_VIOLATION_RATE = 0.05  # of the monotonic order, to tolerate typing errors
SIGNIFICANCE_LEVEL = 1e-3  # an order that arises by chance with a higher probability is no evidence


class Leak(NamedTuple):
    """What a column reveals. Unless `is_certain`, the column could also be a real measurement."""

    description: str
    is_certain: bool = True
    is_flag: bool = False


class LeakFinder:
    """Tests the columns of `values`, whose rows have `machine_ids` and the times `clock`.

    `has_failed` has an entry for each machine, or is None if the user has named no failure column.
    """

    def __init__(
        self, values: pd.DataFrame, machine_ids: np.ndarray, clock: np.ndarray, has_failed: np.ndarray | None
    ) -> None:
        row_mask = machine_ids % (len(machine_ids) // MAX_CHECKED_ROWS + 1) == 0  # samples whole machines
        self.values, self.machine_ids = values[row_mask].reset_index(drop=True), machine_ids[row_mask]
        self.clock = pd.Series(clock[row_mask], dtype=float)
        self.has_failure_column = has_failed is not None
        self.has_failed = np.ones(len(self.clock), bool) if has_failed is None else has_failed[self.machine_ids]
        self.is_last_row = np.diff(self.machine_ids, append=-1) != 0

        times = self.clock.groupby(self.machine_ids)
        self.start_time, self.end_time = times.transform("min"), times.transform("max")
        self.row_index, self.row_count = times.cumcount(), times.transform("size")
        self.age, self.lifetime = self.clock - self.start_time, self.end_time - self.start_time

    def find_leak(self, name: str) -> Leak | None:
        """Return the leak in the column `name`, if any."""
        column = self.values[name]
        if column.nunique() < 2:
            return None
        if self.is_constant_per_machine(column):
            return self.detect_failure_flag(name, column) or self.detect_lifetime(column)
        return self.detect_failure_flag(name, column) or self.detect_countdown(column)

    def detect_failure_flag(self, name: str, column: pd.Series) -> Leak | None:
        """Return a leak if `column`, called `name`, marks the last rows or the machines that failed."""
        leak = Leak("identifies the machines that failed", is_flag=True)
        last_values, earlier_values = column[self.is_last_row].fillna(np.inf), column[~self.is_last_row]
        if earlier_values.nunique() <= 1 and (last_values != earlier_values.max()).sum() >= 2:
            return Leak("marks the last rows of machines", is_flag=column.nunique() == 2)
        if self.has_failure_column:
            has_failed = self.has_failed[self.is_last_row]
            running_values = last_values[~has_failed]
            is_separable = running_values.nunique() == 1 and not last_values[has_failed].isin(running_values).any()
            is_leak = is_separable and column.nunique() <= 10 and is_order_significant(pd.Series(has_failed))
            return leak if is_leak else None
        if column.nunique() != 2:
            return None
        max_change_count = column.groupby(self.machine_ids).diff().abs().gt(0).groupby(self.machine_ids).sum().max()
        name = name.strip().lower()
        has_flag_name = max_change_count <= 1 and re.search(FLAG_NAME_PATTERN, name) is not None
        is_marked = last_values == last_values.max()
        is_partition = max_change_count == 0 and min(is_marked.sum(), (~is_marked).sum()) >= 3
        if name == "failed" or (is_partition and self.has_censored_group(is_marked)):
            return leak
        has_unworn_group = is_partition and self.has_unworn_group(is_marked)
        if has_flag_name or has_unworn_group:
            return leak._replace(is_certain=bool(has_flag_name and has_unworn_group))
        return None

    def has_censored_group(self, is_marked: pd.Series) -> bool:
        """Return whether one group of `is_marked` ends at a common age or date, and the other mostly before it."""
        for ends in (self.lifetime[self.is_last_row], self.end_time[self.is_last_row]):
            cutoff_fractions = (ends == ends.max()).groupby(is_marked).mean()
            if cutoff_fractions.max() > 0.9 and cutoff_fractions.min() < 0.5:
                return True
        return False

    def has_unworn_group(self, is_marked: pd.Series) -> bool:
        """Return whether one group of `is_marked` ends with significantly less change in a sensor than the other."""
        groups = self.total_changes.groupby(is_marked.to_numpy())
        means, standard_errors = groups.mean(), np.sqrt((groups.var() / groups.count()).sum())
        is_different = (means.iloc[0] - means.iloc[1]).abs() > 5 * standard_errors
        return bool((is_different & (means.abs().min() < 0.6 * means.abs().max())).any())

    @cached_property
    def total_changes(self) -> pd.DataFrame:
        """The change in each column from a machine's first five rows to its last five."""
        first_means, last_means = (
            self.values[row_mask].groupby(self.machine_ids[row_mask]).mean()
            for row_mask in (self.row_index < 5, self.row_index >= self.row_count - 5)
        )
        return last_means - first_means

    def detect_lifetime(self, column: pd.Series) -> Leak | None:
        """Return a leak if `column`, which is constant per machine, encodes the lifetime or the time of failure."""
        row_mask = self.is_last_row & self.has_failed
        values = column.groupby(self.machine_ids).transform("first")[row_mask]
        if is_monotonic_in(values, self.start_time[row_mask]):  # a serial number or an installation date
            return None
        keys = (("lifetime", self.lifetime), ("lifetime", self.row_count), ("time of failure", self.end_time))
        for description, key in keys:
            if is_monotonic_in(values, key[row_mask]) or is_linear_in(values, key[row_mask]):
                # A few stress levels may order the lifetimes too.
                return Leak(f"is the machine's {description}", values.nunique() > key[row_mask].nunique() / 2)
        return None

    def detect_countdown(self, column: pd.Series) -> Leak | None:
        """Return a leak if `column` encodes the remaining life or the fraction of life used."""
        row_mask = self.has_failed & column.notna().to_numpy()
        values = column[row_mask]
        if any(is_monotonic_in(values, key[row_mask]) for key in (self.age, self.clock, self.row_index)):
            return None
        remaining_lives = [self.end_time - self.clock, self.row_count - self.row_index]
        used_fractions = [self.age / self.lifetime, self.clock / self.end_time, (self.row_index + 1) / self.row_count]
        for description, keys in (("remaining life", remaining_lives), ("fraction of life used", used_fractions)):
            if any(is_monotonic_in(values, key[row_mask]) for key in keys):
                return Leak(f"is the {description}")

        # A countdown in another unit, such as kilometres, is monotonic in every machine and ends at a round number.
        by_machine = values.groupby(self.machine_ids[row_mask])
        changes, last_values = by_machine.diff(), column[row_mask & self.is_last_row]
        is_monotonic = min((changes > 0).sum(), (changes < 0).sum()) <= MAX_VIOLATION_RATE * (changes.abs() > 0).sum()
        if not is_monotonic or len(last_values) < 3 or by_machine.nunique().median() < 5:
            return None
        if not any((last_values == end_value).mean() > 0.9 for end_value in (0, 1, 100)):
            return None
        other_columns = (self.values[name] for name in self.values if name != column.name)
        has_complement = any(self.is_constant_per_machine((column + other).round(6)) for other in other_columns)
        return Leak("reaches its limit exactly when its machine fails", is_certain=has_complement)

    def is_constant_per_machine(self, column: pd.Series) -> bool:
        """Return whether `column` is constant within nearly all machines."""
        by_machine = column.groupby(self.machine_ids)
        return bool(((by_machine.max() - by_machine.min()).dropna() == 0).mean() > 1 - MAX_VIOLATION_RATE)


def is_monotonic_in(column: pd.Series, key: pd.Series) -> bool:
    """Return whether `column` is an increasing or a decreasing function of `key`."""
    is_known = (column.notna() & key.notna()).to_numpy()
    values, keys = column.to_numpy()[is_known], key.to_numpy(float)[is_known].round(9)
    order = np.argsort(keys, kind="stable")
    changes, is_tied = np.diff(values[order]), np.diff(keys[order]) == 0
    changes[np.abs(changes) <= 1e-9 * np.abs(values).max(initial=0)] = 0
    minority_count, majority_count = sorted([(changes[~is_tied] > 0).sum(), (changes[~is_tied] < 0).sum()])
    violation_count = minority_count + (changes[is_tied] != 0).sum()
    is_ordered = majority_count > 0 and violation_count <= MAX_VIOLATION_RATE * majority_count
    return is_ordered and is_order_significant(column[is_known])


def is_linear_in(column: pd.Series, key: pd.Series) -> bool:
    """Return whether `column` is a linear function of `key`, which is evidence even among a few machines."""
    return column.nunique() >= 4 and key[column.notna()].nunique() >= 4 and abs(column.corr(key)) > 0.9999


def is_order_significant(values: pd.Series) -> bool:
    """Return whether `values` have so many distinct permutations that a sorted one is unlikely to be chance."""
    log_permutation_count = gammaln(len(values) + 1) - gammaln(values.value_counts().to_numpy() + 1).sum()
    return bool(log_permutation_count > -np.log(SIGNIFICANCE_LEVEL))
