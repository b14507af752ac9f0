"""The split of a table: by the configured group or time column, or else by the dependence found between its rows."""

from contextlib import suppress
from dataclasses import dataclass

import numpy as np
import pandas as pd

from seedbed.data.common.column_statistics import encode_targets, factorize_column, get_representative_rows
from seedbed.data.common.examples import Examples, join_groups
from seedbed.data.readers.tables import Table
from seedbed.data.splits import resolve_split_size
from seedbed.data.table.columns import (
    ColumnRoles,
    Columns,
    convert_to_numbers,
    detect_column,
    isolate_table,
    read_optional_column,
)
from seedbed.data.table.dependence import DependenceFinder, encode_labels
from seedbed.errors import UserError
from seedbed.stats.resampling_units import count_blocks

PERIOD_PATTERN = r"(19|20)\d\d([-/]\d\d?|[- ]?[QW]\d\d?)"  # 2024-01, 2024Q1, 2024-W05


@dataclass
class TableSplitter:
    """Sets the splits, groups and times of `data` for the rows of `tables`, whose input columns are `inputs`."""

    data: Examples
    tables: list[Table]
    inputs: Columns

    def select_split_columns(self, roles: ColumnRoles, given: np.ndarray, independent: bool) -> np.ndarray:
        """Store the group and time columns in `data.fitted`, and return each row's cluster of near-duplicates.

        `given` is each row's split in the user's files, or "". With `independent`, only `roles` decides.
        """
        data, fitted = self.data, self.data.fitted
        fitted["group_columns"], fitted["time_columns"] = roles.group, roles.time
        clusters = np.arange(len(given))
        if not independent:
            finder = self.create_finder(roles)
            clusters = finder.find_clusters(require_equal_targets=bool(roles.time))
            if roles.time:
                finder.check_entities_under_time_split(clusters)
            else:
                fitted["group_columns"] = roles.group or finder.select_group_columns(clusters)
                clusters = self.detect_time_column(finder, clusters, given, is_group_configured=bool(roles.group))
            for message in finder.messages:
                data.record_message(message)
        sizes = np.bincount(clusters)
        fitted["has_clusters"] = len(sizes) < len(clusters)
        if fitted["has_clusters"]:
            data.record_message(
                f"{sizes[sizes > 1].sum():,} rows are duplicates or near-duplicates, in {(sizes > 1).sum():,} "
                "clusters; each cluster stays in one split (data.independent=true disables this)"
            )
        return clusters

    def create_finder(self, roles: ColumnRoles) -> DependenceFinder:
        """Return a finder on the inputs, the IDs and the ignored columns, given the configured `roles`."""
        columns, kinds = dict(self.inputs), dict(self.data.fitted["kinds"])
        tables = [isolate_table(table) for table in self.tables]
        skipped = {*self.inputs, *roles.target, *roles.group, *roles.time}
        for name in tables[0].columns:
            if name not in skipped:
                with suppress(UserError):  # an ignored column may hold anything
                    kinds[name], first = detect_column(tables[0], name)
                    columns[name] = read_optional_column(tables, name, kinds[name], first)
        for name, values in columns.items():
            head = values[:100]
            if head.dtype == object and pd.Series(head, dtype="str").str.fullmatch(PERIOD_PATTERN).mean() > 0.9:
                with suppress(UserError):
                    columns[name], kinds[name] = read_optional_column(tables, name, "date"), "date"
        return DependenceFinder(
            columns=columns,
            kinds=kinds,
            inputs=list(self.inputs),
            declared_features=set(roles.keep),
            declared_categories=set(roles.categorical),
            targets=encode_targets(self.data.targets),
        )

    def detect_time_column(
        self, finder: DependenceFinder, clusters: np.ndarray, given: np.ndarray, is_group_configured: bool
    ) -> np.ndarray:
        """Store the time column that `finder` finds, if any, in `data.fitted`. Return the `clusters` that apply."""
        fitted, groups, rows = self.data.fitted, None, np.flatnonzero(given == "")
        if group_names := fitted["group_columns"]:
            groups = encode_labels(read_optional_column(self.tables, group_names[0], "category"))
        else:
            rows = np.intersect1d(rows, get_representative_rows(clusters), assume_unique=True)
        if not (time_column := finder.find_time_column(rows, groups)):
            return clusters
        name, correlation = time_column
        reason = f"the residuals are autocorrelated along '{name}' (correlation {correlation:.2f})"
        if is_group_configured:
            finder.messages.append(f"{reason}, so the split by data.group scores new groups, and not later times")
            return clusters
        if group_names:
            raise UserError(
                f"The split is ambiguous: rows share values of '{group_names[0]}', and {reason}. "
                f"Set data.group={group_names[0]} to score new values of it, data.time={name} to score later times, "
                "or data.independent=true for a random split."
            )
        fitted["time_columns"], fitted["time_kind"] = [name], finder.kinds[name]
        finder.messages.append(f"split by time: {reason}. For a random split, set data.independent=true")
        return finder.find_clusters(require_equal_targets=True) if clusters.max() + 1 < len(clusters) else clusters

    def split_rows(self, row_names: list[str], clusters: np.ndarray, given: np.ndarray) -> None:
        """Split the rows `row_names` by the selected columns, keeping each of `clusters` and the `given` splits."""
        self.data.group_keys, self.data.times = self.read_group_keys(), self.read_times()
        if self.data.times is None:
            self.data.split_examples(row_names, self.combine_groups(clusters), given)
        else:
            self.data.names = np.array(row_names, dtype=object)
            self.split_by_time(self.data.times, clusters, given)

    def group_new_rows(self) -> None:
        """Set the groups, group labels and times of new labelled rows, by the columns that training selected."""
        data = self.data
        data.group_keys, data.times = self.read_group_keys(), self.read_times()
        clusters = np.arange(len(data.targets))
        if data.times is not None:
            data.groups = assign_time_blocks(data.times, [clusters])
            return
        if data.fitted.get("has_clusters"):
            targets, kinds = encode_targets(data.targets), data.fitted["kinds"]
            finder = DependenceFinder(columns=self.inputs, kinds=kinds, inputs=list(self.inputs), targets=targets)
            clusters = finder.find_clusters()
        data.groups = self.combine_groups(clusters)

    def read_group_keys(self) -> Columns:
        """Return the labels of each group column that any of the tables has. They are "" in the other tables."""
        return {
            name: read_optional_column(self.tables, name, "category")
            for name in self.data.fitted["group_columns"]
            if any(table.has_column(name) for table in self.tables)
        }

    def read_times(self) -> np.ndarray | None:
        """Return each row's time as a number, or None if the split is not by time or new tables lack the column."""
        names = self.data.fitted["time_columns"]
        if not names or not any(all(map(table.has_column, names)) for table in self.tables):
            return None
        if "time_kind" in self.data.fitted:
            return read_optional_column(self.tables, names[0], self.data.fitted["time_kind"])
        return np.concatenate([convert_to_numbers(table.parse_times(names)) for table in self.tables])

    def combine_groups(self, clusters: np.ndarray) -> np.ndarray:
        """Return each row's group, which joins equal inputs, `clusters` and the labels in `data.group_keys`."""
        codes = np.array([factorize_column(values) for values in self.inputs.values()], np.int32).T
        groups = self.data.compute_groups(codes, None)
        if clusters.max() + 1 < len(clusters):
            groups = join_groups(groups, clusters)
        for labels in self.data.group_keys.values():
            groups = join_groups(groups, encode_labels(labels))
        return groups

    def split_by_time(self, times: np.ndarray, clusters: np.ndarray, given: np.ndarray) -> None:
        """Split the rows that are not `given` by their `times`. Each of `clusters` takes its earliest time."""
        data = self.data
        if (is_undated := np.isnan(times) & (given == "")).any():
            data.record_message(f"{is_undated.sum():,} rows have no time, and are in the training split")
            data.times = times = np.where(is_undated, np.nanmin(times), times)
        earliest = pd.Series(np.nan_to_num(times, nan=np.inf)).groupby([clusters, given]).transform("min").to_numpy()
        splits = split_times(data, earliest, given)
        if not len(splits["train"]) and data.fitted["has_clusters"]:
            raise UserError(
                "A split by time would leak: later rows repeat the features and the target of the earliest rows. "
                "Set data.group to the column that identifies them, or data.independent=true to split by time anyway."
            )
        data.groups = assign_time_blocks(earliest, list(splits.values()))
        data.store_splits(splits)
        data.report_shared_groups(clusters)
        for name in ("val", "test"):
            if name in given and (overlap_count := (times[splits[name]] <= earliest[splits["train"]].max()).sum()):
                data.record_message(
                    f"{overlap_count:,} rows of the given {name} split are no later than the last training row, "
                    "so its scores are optimistic for later times"
                )


def split_times(data: Examples, times: np.ndarray, given: np.ndarray) -> dict[str, np.ndarray]:
    """Return the rows of each split of `data`. In `times`, their order is train, val, heldout, test, with no overlap.

    `given` is each row's split in the user's files, or "".
    """
    splits = {name: np.flatnonzero(given == name) for name in ("val", "test")}
    remaining = np.flatnonzero(given == "")
    row_count = len(remaining)

    def take_latest(count: int) -> np.ndarray:
        nonlocal remaining
        cutoff = np.sort(times[remaining])[-min(count, len(remaining))] if count and len(remaining) else np.inf
        latest, remaining = remaining[times[remaining] >= cutoff], remaining[times[remaining] < cutoff]
        return latest

    if "test" not in given:
        splits["test"] = take_latest(resolve_split_size(data.test_size, row_count))
    if data.fold is not None:  # the folds' origins roll through the later half of the remaining rows
        fold_size = len(remaining) // (2 * data.folds)
        for _ in range(data.folds - data.fold):
            splits["heldout"] = take_latest(fold_size)
    if "val" not in given:
        splits["val"] = take_latest(resolve_split_size(data.val_size, row_count))
    return splits | {"train": remaining}


def assign_time_blocks(times: np.ndarray, splits: list[np.ndarray]) -> np.ndarray:
    """Return each row's resampling unit: a block of consecutive `times` within its split, one of `splits`."""
    blocks = np.zeros(len(times), int)
    for rows in filter(len, splits):
        ranks = factorize_column(times[rows])
        time_count = ranks.max() + 1
        # A split with fewer times than blocks can only be resampled by row.
        split_blocks = ranks * count_blocks(time_count) // time_count if time_count >= 4 else np.arange(len(rows))
        blocks[rows] = blocks.max() + 1 + split_blocks
    return blocks
