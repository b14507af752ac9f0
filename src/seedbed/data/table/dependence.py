"""The detection of dependence between a table's rows, which a random split would turn into leakage."""

from dataclasses import dataclass, field

import numpy as np
import pandas as pd

from seedbed.data.common.column_statistics import (
    Targets,
    compute_target_agreement,
    compute_z_scores,
    factorize_column,
    factorize_rows,
    get_representative_rows,
    subtract_level_means,
)
from seedbed.data.common.entity_columns import (
    MAX_COMPARED_FEATURES,
    MIN_LEVEL_COUNT,
    EntityFinding,
    classify_name,
    get_present_mask,
    inspect_column,
)
from seedbed.data.common.examples import join_groups
from seedbed.data.table import serial_dependence
from seedbed.data.table.calendar_features import remove_calendar_effects
from seedbed.data.table.columns import Columns, is_target_leak
from seedbed.data.table.similar_rows import MIN_COPY_AGREEMENT, find_near_duplicates, find_partial_copies
from seedbed.errors import UserError

MAX_SERIAL_ROWS = 100_000  # of more rows, the latest are tested for serial dependence


@dataclass(kw_only=True)
class DependenceFinder:
    """Finds clusters of similar rows, entity columns and a time column. `messages` collects its decisions."""

    columns: Columns  # all but the targets, including IDs and ignored columns
    kinds: dict[str, str]
    inputs: list[str]  # the names of the model's input columns
    targets: Targets
    declared_features: set[str] = field(default_factory=set)  # data.keep
    declared_categories: set[str] = field(default_factory=set)  # data.categorical
    messages: list[str] = field(default_factory=list)

    def get_features(self) -> Columns:
        """Return the input columns that are not dates."""
        return {name: self.columns[name] for name in self.inputs if self.kinds[name] not in ("date", "calendar")}

    def find_clusters(self, require_equal_targets: bool = False) -> np.ndarray:
        """Return a cluster ID for each row, shared by near-duplicates.

        With `require_equal_targets`, repeated measurements whose targets vary are not clustered.
        """
        features = list(self.get_features().values())
        clusters = find_partial_copies(features, self.targets)
        rows = get_representative_rows(clusters)
        near_clusters = find_near_duplicates([values[rows] for values in features], self.targets.select_rows(rows))[
            clusters
        ]
        if near_clusters.max() < clusters.max():
            are_copies = compute_target_agreement(near_clusters, self.targets.codes) >= MIN_COPY_AGREEMENT
            if are_copies or not (require_equal_targets or self.matches_category(near_clusters)):
                return near_clusters
        return clusters

    def matches_category(self, clusters: np.ndarray) -> bool:
        """Return whether `clusters` are the levels of an ordinary category, such as shops with fixed attributes."""
        declared = self.declared_features | self.declared_categories
        names = [name for name in self.inputs if name in declared or classify_name(name) == "category"]
        return any(is_same_partition(factorize_column(self.columns[name]), clusters) for name in names)

    def find_entities(self, clusters: np.ndarray) -> list[EntityFinding]:
        """Return the findings on all columns, counting one row of each of `clusters`."""
        rows = get_representative_rows(clusters)
        numeric = [(name, values) for name, values in self.get_features().items() if values.dtype != object]
        features = {name: compute_z_scores(values) for name, values in numeric[:MAX_COMPARED_FEATURES]}
        distinct = self.targets.select_rows(rows), {name: values[rows] for name, values in features.items()}
        findings = []
        for name, values in self.columns.items():
            if name in self.declared_features or self.kinds[name] == "date":
                continue
            name_type = classify_name(name)
            may_label_clusters = len(rows) < len(values) and name_type == "unknown" and self.kinds[name] == "category"
            if name_type in ("entity", "id") or (
                may_label_clusters and is_same_partition(factorize_column(values), clusters)
            ):
                finding = inspect_column(name, values, self.targets, features)
                if finding and may_label_clusters:
                    finding.action = "group"
            elif name in self.inputs or (
                values.dtype == object and len(pd.unique(values)) > len(values) / 2
            ):  # an ID that repeats
                finding = inspect_column(name, values[rows], *distinct)
            else:
                continue  # an ignored column may be derived from the target
            if finding and (finding.action == "group" or name not in self.declared_categories):
                findings.append(finding)
        return findings

    def select_group_columns(self, clusters: np.ndarray) -> list[str]:
        """Return the columns to group the split by, given `clusters`. Raise a UserError where that is ambiguous."""
        findings = self.find_entities(clusters)
        # An entity's name is the best evidence. Its fixed attributes then need no finding of their own.
        findings.sort(
            key=lambda item: (item.action != "group", classify_name(item.column) != "entity", item.level_count)
        )
        selected: list[str] = []
        groups = np.arange(len(clusters))
        for finding in findings:
            name, codes = finding.column, encode_labels(self.columns[finding.column])
            if selected:
                rows = get_representative_rows(groups)
                if not inspect_column(name, self.columns[name][rows], self.targets.select_rows(rows), {}):
                    continue
            joined = join_groups(groups, codes)
            if finding.action == "note":
                self.messages.append(
                    f"{finding.reason}; it is a feature, so scores hold for its known values. "
                    f"If it identifies entities and new ones are to be predicted, set data.group={name}"
                )
            elif finding.action == "group" and joined.max() + 1 >= MIN_LEVEL_COUNT:
                selected, groups = [*selected, name], joined
                self.messages.append(
                    f"split by group: {finding.reason}. To use it as a feature, set data.keep=[{name}]"
                )
            else:
                conflict = f" The rows cannot be grouped by both it and '{selected[0]}'." if selected else ""
                raise UserError(
                    f"The split is ambiguous: {finding.reason}.{conflict} Set data.group={name} to score new values of "
                    f"it, as for new patients, or 'data.keep=[{name}]' if it is a category whose values will recur."
                )
        return selected

    def check_entities_under_time_split(self, clusters: np.ndarray) -> None:
        """Report entities that span a time split, given `clusters`. Raise a UserError if their target is constant."""
        for finding in self.find_entities(clusters):
            name = finding.column
            if finding.action == "note" or name not in self.inputs:
                continue
            if compute_target_agreement(encode_labels(self.columns[name]), self.targets.codes) >= 0.95:
                raise UserError(
                    f"A split by data.time would leak: rows that share a value of '{name}' have the same target. "
                    f"Set data.group={name} instead, or 'data.keep=[{name}]' if its values will recur."
                )
            self.messages.append(f"{finding.reason}; the time split scores later rows of known values, not new values")

    def find_time_column(self, rows: np.ndarray, groups: np.ndarray | None) -> tuple[str, float] | None:
        """Return the column along which the residuals of `rows` are most autocorrelated, and that value, or None.

        With `groups`, only dependence between different groups counts.
        """
        correlations = {}
        for name, values in self.columns.items():
            is_date = self.kinds[name] == "date"
            if is_date or (self.kinds[name] == "number" and serial_dependence.is_numeric_time(name, values)):
                dated = rows[~np.isnan(values[rows])]
                if len(pd.unique(values[dated])) >= serial_dependence.MIN_TIME_COUNT:
                    latest = dated[np.argsort(values[dated], kind="stable")[-MAX_SERIAL_ROWS:]]
                    correlations[name] = self.measure_serial_dependence(name, latest, groups)
        if not any(correlations.values()):
            return None
        return max(correlations.items(), key=lambda item: item[1])

    def measure_serial_dependence(self, name: str, rows: np.ndarray, groups: np.ndarray | None) -> float:
        """Return the autocorrelation of the residuals of `rows`, sorted by the column `name`, or 0."""
        times, scores = self.columns[name][rows], self.targets.scores[rows]
        if self.targets.are_classes and is_target_leak(times, self.targets.codes[rows], is_classification=True):
            if name not in self.inputs or groups is not None:
                return 0.0
            raise UserError(
                f"The classes are in the order of the time column '{name}', so it leaks the target. Set "
                f"'data.ignore=[{name}]' if that is only the order of collection, or data.time={name} to test the "
                "latest rows."
            )
        features = [values[rows] for other, values in self.get_features().items() if other != name]
        if groups is not None:
            scores = subtract_level_means(groups[rows], scores)
        residuals = serial_dependence.compute_residuals(features, times, scores)
        if self.kinds[name] == "date":
            residuals = remove_calendar_effects(times, residuals)
        if serial_dependence.ATTRIBUTE_DATE_PATTERN.search(name):
            residuals = serial_dependence.remove_trend(times, residuals)
        if groups is not None:
            # Independent drifts of a few groups would correlate by chance. Their differences do not.
            residuals = pd.DataFrame(residuals).groupby(groups[rows]).diff().fillna(0).to_numpy()
            return serial_dependence.compute_serial_correlation(times, residuals, groups=groups[rows])
        keys = [None, *serial_dependence.list_series_keys(features)]
        return max(serial_dependence.compute_serial_correlation(times, residuals, key) for key in keys)


def encode_labels(values: np.ndarray) -> np.ndarray:
    """Return a code for each of `values`, shared by equal ones. Each missing value has a unique code."""
    codes = factorize_column(values)
    return pd.factorize(np.where(get_present_mask(values), codes, -1 - np.arange(len(codes))))[0]


def is_same_partition(first: np.ndarray, second: np.ndarray) -> bool:
    """Return whether the codes `first` and `second` divide the rows in nearly the same way."""
    cell_count = factorize_rows(np.column_stack([first, second])).max() + 1
    return bool(min(first.max(), second.max()) + 1 >= 0.8 * cell_count)
