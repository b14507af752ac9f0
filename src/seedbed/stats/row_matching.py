"""Find the rows of a new input that duplicate stored rows, despite rounding, re-encoding or an edited column."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pandas as pd
from numpy.lib.stride_tricks import sliding_window_view
from scipy.spatial import KDTree

SAMPLE_SIZE = 500  # rows from which a chance rate or a typical distance is estimated
MAX_CHANCE_RATE = 0.1  # if more unrelated rows than this are equal by chance, equality identifies no row
NEGLIGIBLE_CHANCE_RATE = 0.002
MAX_PARTIAL_CHANCE_RATE = 0.25  # for equality in some columns, which counts only if far more rows show it
FALSE_NEIGHBOUR_RATE = 1e-4  # the fraction of unrelated rows that the search radius is meant to reach
MAX_RADIUS = 0.6  # relative to the distance within which a tenth of unrelated rows have a neighbour
MISSING_SENTINEL = 1e12  # replaces NaN, in units of the tolerance
COLUMN_BLOCK_COUNT = 4
PERMUTATION_COUNT = 200


@dataclass
class RowMatcher:
    """Compares `new` with `stored`. Both have shape (rows, columns)."""

    stored: np.ndarray
    new: np.ndarray
    groups: np.ndarray  # of the stored rows; rows of different groups are unrelated
    is_categorical: np.ndarray  # by column; empty if the columns are a random projection
    tolerances: np.ndarray | None = None  # by column; by default they follow from the decimals of `new`

    def __post_init__(self) -> None:
        self.stored, self.new = (
            np.where(np.abs(values) < 1e38, values.astype(float), np.nan) for values in (self.stored, self.new)
        )
        self.is_sketch = not len(self.is_categorical)
        if self.is_sketch:
            self.is_categorical = np.zeros(self.stored.shape[1], bool)
        if self.tolerances is None:
            self.tolerances = np.where(self.is_categorical, 0.5, get_tolerances(self.stored, self.new))
        # In these units, two values are equal if they differ by less than 1.
        self.scaled_stored, self.scaled_new = (
            np.nan_to_num(values / self.tolerances, nan=MISSING_SENTINEL) for values in (self.stored, self.new)
        )
        self.sample = np.random.default_rng(0).permutation(len(self.stored))[:SAMPLE_SIZE]

    def find_equal_rows(self, columns: np.ndarray, candidates: np.ndarray) -> np.ndarray:
        """Return for each new row one of the stored rows `candidates` that equals it in `columns`, or -1."""
        return find_nearest_within_radius(
            self.scaled_stored[:, columns], self.scaled_new[:, columns], candidates, 1.0, np.inf
        )

    def estimate_chance_rate(self, columns: np.ndarray) -> float:
        """Return the fraction of unrelated rows that would equal a stored row in `columns`."""
        stored, generator = self.scaled_stored[:, columns], np.random.default_rng(0)
        tree = KDTree(stored, balanced_tree=False)
        # Equal rows may have been made one group. Rows of independently drawn columns do not depend on the groups.
        drawn = stored[generator.integers(len(stored), size=(SAMPLE_SIZE, len(columns))), np.arange(len(columns))]
        drawn_rate = np.isfinite(tree.query(drawn, p=np.inf, distance_upper_bound=1.0)[0]).mean()
        distances, neighbours = tree.query(stored[self.sample], k=32, p=np.inf, distance_upper_bound=1.0)
        is_unrelated = self.groups[neighbours % len(stored)] != self.groups[self.sample, None]
        sample_rate = (np.isfinite(distances) & is_unrelated).any(1).mean()
        return float(max(sample_rate, drawn_rate if len(columns) > 1 else 0))

    def find_close_rows(self, candidates: np.ndarray) -> np.ndarray:
        """Return for each new row one of `candidates` that is far closer to it than unrelated rows are, or -1."""
        stored, new = (pd.DataFrame(values[:, ~self.is_categorical]) for values in (self.stored, self.new))
        center, scale = stored.mean(), 1.0 if self.is_sketch else stored.std().replace(0, 1)
        points, queries = (((frame - center) / scale).fillna(0).to_numpy() for frame in (stored, new))
        radius = self.estimate_radius(points) if points.shape[1] else 0.0
        return find_nearest_within_radius(points, queries, candidates if radius else candidates[:0], radius, 2)

    def estimate_radius(self, points: np.ndarray) -> float:
        """Extrapolate the distances between unrelated `points` to FALSE_NEIGHBOUR_RATE, as a power law."""
        squared_norms, distances = np.square(points).sum(1), []
        for rows in np.array_split(self.sample, min(len(self.sample), 1 + len(self.sample) * len(points) // 2**22)):
            squared = squared_norms - 2 * points[rows] @ points.T
            squared[self.groups[rows, None] == self.groups] = np.inf
            distances.append(np.linalg.norm(points[rows] - points[squared.argmin(1)], axis=1))
        low, median = np.quantile(np.concatenate(distances), [0.1, 0.5])
        if low <= 1e-9 or len(np.unique(self.groups)) < 2:
            return 0.0
        inverse_dimension = np.log(median / low) / np.log(np.log(0.5) / np.log(0.9))
        factor = (FALSE_NEIGHBOUR_RATE / 0.1) ** inverse_dimension
        return float(low * (MAX_RADIUS if self.is_sketch else min(factor, MAX_RADIUS)))

    @cached_property
    def identifies_rows(self) -> bool:
        """Whether unrelated rows are rarely equal, so that an equal row is most likely a repeat."""
        return self.estimate_chance_rate(np.arange(self.stored.shape[1])) <= MAX_CHANCE_RATE

    def find_repeats(self, candidates: np.ndarray) -> np.ndarray:
        """Return for each new row one of the stored rows `candidates` that it repeats, or -1."""
        matches = self.find_equal_rows(np.arange(self.stored.shape[1]), candidates)
        if not self.identifies_rows:
            return matches
        matches = np.where(matches < 0, self.find_close_rows(candidates), matches)
        if not self.is_sketch:
            for matcher, subset in self.build_relaxed_matchers():
                matches = matcher.add_relaxed_matches(matches, subset, candidates)
        return matches

    def build_relaxed_matchers(self) -> Iterator[tuple["RowMatcher", np.ndarray]]:
        """Yield matchers and columns for rows that were rounded in other ways, or had some columns edited."""
        columns = np.arange(self.stored.shape[1])
        for block in range(min(COLUMN_BLOCK_COUNT, len(columns)) if len(columns) > 1 else 0):
            yield self, columns[columns % COLUMN_BLOCK_COUNT != block]
        assert self.tolerances is not None
        stored, new = np.nan_to_num(self.stored), np.nan_to_num(self.new)
        for decimals in range(5):  # the old rows were rounded, and rows with all their digits were added
            tolerances = np.maximum(self.tolerances, 0.5001 * 10.0**-decimals)
            is_rounded = np.isclose(new, new.round(decimals), rtol=1e-7, atol=0).all(1)
            if is_rounded.any() and not is_rounded.all():
                rounded_rows = np.where(is_rounded[:, None], self.new, 1e30)
                yield replace(self, new=rounded_rows, tolerances=tolerances), columns
        digits = count_significant_digits(new)
        is_relative = (digits < count_significant_digits(stored)) & ~self.is_categorical
        if is_relative.any():  # a format such as %.4g, whose tolerance is constant on a logarithmic scale
            logarithms = [
                np.where(is_relative, np.arcsinh(1e12 * values), values) for values in (self.stored, self.new)
            ]
            tolerances = np.where(is_relative, 5.01 * 10.0**-digits, self.tolerances)
            yield replace(self, stored=logarithms[0], new=logarithms[1], tolerances=tolerances), columns

    def add_relaxed_matches(self, matches: np.ndarray, columns: np.ndarray, candidates: np.ndarray) -> np.ndarray:
        """Return `matches` with the rows that equal one of `candidates` in `columns`, unless chance explains those."""
        chance_rate, is_unmatched = self.estimate_chance_rate(columns), matches < 0
        if chance_rate > MAX_PARTIAL_CHANCE_RATE:
            return matches
        relaxed_matches = self.find_equal_rows(columns, candidates)
        expected_count = chance_rate * is_unmatched.sum()
        is_excess = (relaxed_matches[is_unmatched] >= 0).sum() > 2 * expected_count + 3 * np.sqrt(expected_count) + 5
        return (
            np.where(is_unmatched, relaxed_matches, matches)
            if is_excess or chance_rate <= NEGLIGIBLE_CHANCE_RATE
            else matches
        )

    def get_cell_ids(self) -> tuple[np.ndarray, np.ndarray]:
        """Return an ID for each stored row and for each new row, which equal rows share."""
        cells, new_ids = np.unique(self.scaled_new, axis=0, return_inverse=True)
        stored_ids = find_nearest_within_radius(cells, self.scaled_stored, np.arange(len(cells)), 1.0, np.inf)
        other_ids = np.unique((self.scaled_stored / 2).round(), axis=0, return_inverse=True)[1].ravel()
        return np.where(stored_ids < 0, len(cells) + other_ids, stored_ids), new_ids.ravel()


def get_tolerances(stored: np.ndarray, new: np.ndarray) -> np.ndarray:
    """Return by column how far a value of `stored` moves if it is rounded as those of `new` are."""
    precision = 4e-7 * np.abs(np.nan_to_num(stored)).max(0) + 1e-30  # of float32
    tolerances, new = precision.copy(), np.nan_to_num(new[:: 1 + len(new) // 10_000])
    for decimals in range(8, -4, -1):
        is_rounded = (np.abs(new - new.round(decimals)) <= precision).all(0) & (new.any(0) | (decimals >= 0))
        tolerances[is_rounded] = precision[is_rounded] + 0.5 * 10.0**-decimals
    return tolerances


def count_significant_digits(values: np.ndarray) -> np.ndarray:
    """Return by column the maximum number of significant digits that any of `values` has, up to the 7 of float32."""
    values = np.abs(values[:: 1 + len(values) // 10_000])
    mantissas = values / 10.0 ** np.floor(np.log10(np.where(values > 0, values, 1)))
    return 1 + np.sum([(np.abs(mantissas - mantissas.round(count)) > 1e-6).any(0) for count in range(6)], axis=0)


def find_nearest_within_radius(
    points: np.ndarray, queries: np.ndarray, candidates: np.ndarray, radius: float, norm: float
) -> np.ndarray:
    """Return for each of `queries` the nearest of the rows `candidates` of `points` within `radius`, or -1."""
    if not len(candidates):
        return np.full(len(queries), -1)
    tree = KDTree(points[candidates], balanced_tree=False)
    return np.append(candidates, -1)[tree.query(queries, p=norm, distance_upper_bound=radius)[1]]


def match_discrete_rows(stored: np.ndarray, new: np.ndarray, is_trained: np.ndarray) -> tuple[np.ndarray, bool]:
    """Return which rows of `new` to exclude where single rows are equal by chance, and whether that is certain.

    `stored` and `new` are the IDs from `Matcher.get_cell_ids`, in file order. `is_trained` marks stored rows.
    """
    positions = align_sequences(stored, new)
    is_aligned = positions >= 0
    excluded = is_aligned & is_trained[positions]
    is_unaligned_trained = is_trained & ~np.isin(np.arange(len(stored)), positions)
    cell_count = max(stored.max(), new.max()) + 1
    trained_counts, new_counts = (
        np.bincount(ids, minlength=cell_count) for ids in (stored[is_unaligned_trained], new[~is_aligned])
    )
    shared_count = np.minimum(trained_counts, new_counts).sum()
    if not shared_count:
        return excluded, True
    # Equal rows are interchangeable, so it does not matter which of them are excluded.
    ids = pd.Series(np.where(is_aligned, -1, new))
    is_suspect = ~is_aligned & (ids.groupby(ids).cumcount().to_numpy() < trained_counts[new])
    if shared_count == is_unaligned_trained.sum():  # the input contains every training row
        return excluded | is_suspect, True
    # A permutation test: two independent samples share as many rows as two random subsets of their union do.
    totals, generator = trained_counts + new_counts, np.random.default_rng(0)
    draws = (generator.multivariate_hypergeometric(totals, new_counts.sum()) for _ in range(PERMUTATION_COUNT))
    if shared_count > max(np.minimum(draw, totals - draw).sum() for draw in draws):
        return excluded | is_suspect, False
    return excluded, True


def align_sequences(stored: np.ndarray, new: np.ndarray) -> np.ndarray:
    """Return each row's index in `stored`, or -1. Only runs of `new` that are too long for chance are aligned."""
    positions = np.full(len(new), -1)
    collision_rate = np.square(np.bincount(new) / len(new)).sum()
    if collision_rate == 1:
        return positions
    length = int(np.log(1000.0 * len(stored) * len(new)) / -np.log(collision_rate)) + 1
    if length > min(len(stored), len(new)):
        return positions
    multipliers = np.random.default_rng(0).integers(2**63, size=length)
    stored_hashes, new_hashes = (sliding_window_view(ids, length) @ multipliers for ids in (stored, new))
    # A sorted file has runs of equal rows, which occur more than once.
    is_unique = ~pd.Index(stored_hashes).duplicated(keep=False)
    starts = np.append(np.flatnonzero(is_unique), -1)[pd.Index(stored_hashes[is_unique]).get_indexer(new_hashes)]
    matched_starts = np.flatnonzero(starts >= 0)
    for offset in range(length):
        positions[matched_starts + offset] = starts[matched_starts] + offset
    return positions
