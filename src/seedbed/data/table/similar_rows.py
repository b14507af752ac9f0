"""Clusters of a table's rows that are near-duplicates, or repeated measurements of one entity."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd
from scipy.sparse import coo_array, csr_array
from scipy.sparse.csgraph import connected_components
from scipy.spatial import KDTree
from scipy.special import pdtr

from seedbed.data.common.column_statistics import (
    Targets,
    compute_target_agreement,
    compute_z_scores,
    factorize_column,
    factorize_rows,
    get_representative_rows,
)
from seedbed.data.common.equal_inputs import MIN_COPIED_EXAMPLES, is_repetition_by_chance

MIN_COPY_AGREEMENT = 0.9
MAX_DIFFERING_COLUMNS = 3  # in which copies may differ, such as a timestamp and a row number
MIN_MEASUREMENT_VALUES = 10  # a numeric column with fewer distinct values is a code or a count
MAX_DISTANCE_COLUMNS = 64
MIN_CLUSTERS_PER_CLASS = 4
MIN_OVERLAP_COLUMNS, MAX_OVERLAP_ROWS = 4, 50_000  # the search for all neighbors takes quadratic time
MAX_TREE_DIMENSIONS = 6  # with more columns, brute force finds neighbors faster than a k-d tree
QUERY_COUNT = 1000
NEIGHBOR_COUNT = 128
GAP_RATIOS = (1.25, 1.5, 2.0, 4.0)


def find_partial_copies(columns: list[np.ndarray], targets: Targets) -> np.ndarray:
    """Return a cluster ID for each row, shared by rows with one target that are equal in most of `columns`.

    Copies repeat their values, so a timestamp or row number in which they differ has the most distinct values.
    """
    clusters = np.arange(len(targets.codes))
    coded = sorted(((factorize_column(values), values.dtype) for values in columns), key=lambda pair: pair[0].max())
    all_codes = [codes for codes, _ in coded]
    measurements = [codes for codes, dtype in coded if dtype.kind == "f" and codes.max() >= MIN_MEASUREMENT_VALUES]
    for subset in (all_codes, measurements) if len(measurements) < len(all_codes) else (all_codes,):
        matrix = np.array(subset, np.int32).T
        for dropped_count in range(min(MAX_DIFFERING_COLUMNS, len(subset) // 2, len(subset) - 2) + 1):
            remaining = matrix[:, : len(subset) - dropped_count]
            copies = factorize_rows(remaining)
            if (
                MIN_COPIED_EXAMPLES <= copies.max() + 1 <= clusters.max()
                and compute_target_agreement(copies, targets.codes) >= MIN_COPY_AGREEMENT
                and not is_repetition_by_chance(remaining, copies.max() + 1)
            ):
                clusters = copies
    return clusters


def find_near_duplicates(columns: list[np.ndarray], targets: Targets) -> np.ndarray:
    """Return a cluster ID for each row, shared by rows that are close in the numeric ones of `columns`.

    Rows are close if a gap separates their distance from that of other neighbors, which no continuous distribution
    has, and if their `targets` are more alike than those of the next neighbors beyond the gap.
    """
    rows = np.arange(len(targets.codes))
    numeric = [values for values in columns if values.dtype.kind == "f"]
    numeric = [values for values in numeric if len(pd.unique(values)) >= MIN_MEASUREMENT_VALUES]
    if len(numeric) < 2 or len(rows) < 3 * MIN_COPIED_EXAMPLES:
        return rows
    selected = np.random.default_rng(0).permutation(len(numeric))[:MAX_DISTANCE_COLUMNS]
    for x in iterate_column_subsets(compute_z_scores(np.column_stack([numeric[index] for index in selected]))):
        if (clusters := find_separated_clusters(x, targets)) is not None:
            return clusters
    clusters = find_overlapping_clusters(x, targets)
    return rows if clusters is None else clusters


def has_enough_clusters(clusters: np.ndarray, targets: Targets) -> bool:
    """Return whether `clusters` are enough to split by, and are not simply the classes of `targets`."""
    cluster_count, class_count = clusters.max() + 1, targets.codes.max() + 1
    are_classes = targets.are_classes and cluster_count < MIN_CLUSTERS_PER_CLASS * class_count
    return (
        cluster_count > MIN_COPIED_EXAMPLES and not are_classes and np.bincount(clusters).max() <= 0.2 * len(clusters)
    )


def find_separated_clusters(x: np.ndarray, targets: Targets) -> np.ndarray | None:
    """Return the clusters of rows of `x` that a gap in distance separates and whose `targets` are alike, or None."""
    rows = np.random.default_rng(0).permutation(len(x))
    while len(rows) >= min(len(x), NEIGHBOR_COUNT):
        radius = find_gap_radius(x[rows], targets.scores[rows])
        if radius is not None and has_enough_clusters(clusters := link_rows(x, radius), targets):
            return clusters
        rows = rows[: len(rows) // 8]  # subsampling reveals clusters of more than NEIGHBOR_COUNT rows
    return None


def find_overlapping_clusters(x: np.ndarray, targets: Targets) -> np.ndarray | None:
    """Return clusters of rows of `x` that share their neighbors (Jarvis and Patrick, 1973), or None.

    There are such clusters if a row's nearest neighbor predicts its `targets`, and a few neighbors further on no
    longer do. A function of several features does not change that fast, so those rows are noisy repeats.
    """
    if x.shape[1] < MIN_OVERLAP_COLUMNS or len(x) > MAX_OVERLAP_ROWS:
        return None
    queries, distances, indices = query_neighbors(x, min(NEIGHBOR_COUNT, len(x) // 10))
    mismatch = np.square(targets.scores[queries, None] - targets.scores[indices]).sum(axis=2).mean(axis=0)
    distant_mismatch = mismatch[len(mismatch) // 2 :].mean()
    if mismatch[0] >= 0.4 * distant_mismatch:
        return None
    neighbor_count = int(np.argmax(mismatch > (mismatch[0] + distant_mismatch) / 2))
    ranks = np.array([neighbor_count // 2, 2 * neighbor_count + 1, len(mismatch) - 1])
    if ranks[1] > len(mismatch) // 2 or mismatch[ranks[1]] < 0.8 * distant_mismatch:
        return None
    # In a continuous distribution, distance grows as one power of the rank. At a cluster's edge it grows faster.
    growth = np.diff(np.log(np.median(distances[:, ranks], axis=0) + 1e-9)) / np.diff(np.log(ranks + 1))
    if growth[0] < 1.5 * growth[1]:
        return None
    search = fit_neighbor_search(x, n_neighbors=neighbor_count + 1, algorithm="brute")
    neighbors = csr_array(search.kneighbors_graph(x))
    shared_counts = (neighbors @ neighbors.T) * neighbors * neighbors.T
    clusters = connected_components(shared_counts > 0.6 * (neighbor_count + 1), directed=False)[1]
    # A row in no cluster joins that of its nearest neighbor.
    singletons = np.flatnonzero(np.bincount(clusters)[clusters] == 1)
    if len(singletons):
        clusters[singletons] = clusters[search.kneighbors(x[singletons], 2, return_distance=False)[:, -1]]
    clusters = pd.factorize(clusters)[0]
    return clusters if has_enough_clusters(clusters, targets) else None


def fit_neighbor_search(x: np.ndarray, **options: Any) -> Any:
    """Return scikit-learn's `NearestNeighbors` with `options`, fitted on `x` (rows, columns)."""
    from sklearn.neighbors import NearestNeighbors  # slow to import, and most narrow tables never need it

    return NearestNeighbors(**options).fit(x)


def query_neighbors(x: np.ndarray, neighbor_count: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return a sample of the rows of `x`, with the distances and indices of their `neighbor_count` nearest rows."""
    queries = np.random.default_rng(0).permutation(len(x))[:QUERY_COUNT]
    count = min(neighbor_count + 1, len(x))  # including the query itself
    if x.shape[1] <= MAX_TREE_DIMENSIONS:
        distances, indices = KDTree(x, leafsize=32, balanced_tree=False).query(x[queries], count)
    else:
        distances, indices = fit_neighbor_search(x, n_neighbors=count, algorithm="brute").kneighbors(x[queries])
    is_other = indices != queries[:, None]
    is_other[is_other.all(axis=1), -1] = False
    return queries, distances[is_other].reshape(len(queries), -1), indices[is_other].reshape(len(queries), -1)


def iterate_column_subsets(x: np.ndarray) -> Iterator[np.ndarray]:
    """Yield `x` without the few columns in which nearest neighbors differ while they match in the rest, then `x`."""
    queries, _, indices = query_neighbors(x, 1)
    differences = np.abs(x[queries] - x[indices[:, 0]])
    # The closest pairs by median difference, since only some of the rows may have a duplicate.
    closest = np.argsort(np.median(differences, axis=1))[: max(10, len(queries) // 10)]
    typical = np.median(differences[closest], axis=0)
    matching = typical <= 3 * np.median(typical)
    if 2 <= matching.sum() < len(matching):
        yield x[:, matching]
    yield x


def find_gap_radius(x: np.ndarray, scores: np.ndarray) -> float | None:
    """Return the largest distance between rows of `x` at which there is a gap, or None. `scores` are the targets."""
    queries, distances, indices = query_neighbors(x, NEIGHBOR_COUNT)
    distances = distances.clip(min=1e-6)
    mismatch = np.square(scores[queries, None] - scores[indices]).sum(axis=2)
    ordered, limit = np.sort(distances, axis=None), np.median(distances[:, -1])
    shuffled = None
    for radius, inside_count in find_distance_gaps(ordered, limit):
        if shuffled is None:  # the gaps of a regular grid, such as integers, survive shuffling
            shuffled = query_neighbors(np.random.default_rng(0).permuted(x, axis=0), NEIGHBOR_COUNT)[1]
        if (shuffled <= radius).sum() > 0.3 * inside_count:
            continue
        counts = (distances <= radius).sum(axis=1)
        paired = np.flatnonzero((counts > 0) & (counts < distances.shape[1]))
        if len(paired) >= MIN_COPIED_EXAMPLES:
            beyond = mismatch[paired, counts[paired]]
            gain = beyond - mismatch[paired, 0]
            if gain.mean() > max(0.3 * beyond.mean(), 3 * gain.std() / np.sqrt(len(paired))):
                # The sparsest point of the gap: its upper end may already link separate clusters.
                radii = np.geomspace(radius / 16, radius * 1.25, 60)
                below, above = np.searchsorted(ordered, np.outer([1 / 1.1, 1.1], radii), side="right")
                return float(radii[np.argmin(np.where(below >= 0.9 * inside_count, above - below, np.inf))])
    return None


def find_distance_gaps(distances: np.ndarray, limit: float) -> Iterator[tuple[float, int]]:
    """Return each radius beyond which the sorted `distances` are sparse, from `limit` down, and the count within it.

    Among points that are spread along a line, the count grows in proportion to the radius, and otherwise faster.
    """
    radii, ratios = np.geomspace(limit, distances[0], 200), np.array(GAP_RATIOS)[:, None]
    inside_counts = np.searchsorted(distances, radii, side="right")
    gap_counts = np.searchsorted(distances, radii * ratios, side="right") - inside_counts
    is_sparse = gap_counts <= 0.5 * inside_counts * np.minimum(ratios - 1, 0.5)
    # A pair of queried rows is counted from both ends.
    is_significant = pdtr(gap_counts / 2, inside_counts * (ratios - 1) / 2) < 1e-5
    is_gap = (is_sparse & is_significant & (radii * ratios < limit)).any(axis=0)
    return zip(radii[is_gap], inside_counts[is_gap], strict=True)


def link_rows(x: np.ndarray, radius: float) -> np.ndarray:
    """Return the connected component of each row of `x`, where near neighbors within `radius` are linked."""
    codes = factorize_rows(x)
    distinct = x[get_representative_rows(codes)]
    # With a small radius a tree prunes well in any number of dimensions, where brute force takes quadratic time.
    search = fit_neighbor_search(distinct, radius=radius, algorithm="kd_tree" if radius < 0.5 else "auto")
    starts, ends = [], []
    for start in range(0, len(distinct), QUERY_COUNT):  # in chunks, each reduced to a few links per row
        neighbors = search.radius_neighbors(distinct[start : start + QUERY_COUNT], return_distance=False)
        for row, indices in enumerate(neighbors, start):
            ends.append(np.sort(indices)[:MIN_COPIED_EXAMPLES])
            starts.append(np.full(len(ends[-1]), row))
    links = np.concatenate(starts), np.concatenate(ends)
    graph = coo_array((np.ones(len(links[0])), links), shape=(len(distinct),) * 2)
    return connected_components(graph, directed=False)[1][codes]
