"""Near-duplicate clusters, found in time O(n log n).

Near-duplicates are close to one another and much farther from everything else. So a cluster is a small, isolated
subtree of the single-linkage hierarchy. A continuum of similar examples has no such gap, and forms no cluster.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy.sparse import coo_array
from scipy.sparse.csgraph import minimum_spanning_tree

from seedbed.data.base import Data
from seedbed.data.common.column_statistics import get_representative_rows
from seedbed.data.common.examples import find_exact_duplicates, join_groups

Distance = Callable[[np.ndarray, np.ndarray], np.ndarray]  # between the examples of two index arrays, pair by pair

MAX_CLUSTER_FRACTION = 0.1  # a larger cluster is a mode of the data
MIN_CLASS_SIZE = 5  # from this size on, a cluster with most of a class is a mode too
NEGLIGIBLE_FRACTION = 0.01
MAX_CHANCE_FRACTION, MAX_CHANCE_COUNT = 0.4, 20  # more clustered points than both are not chance
MIN_DISTANCE = 1e-7  # below it, differences are rounding errors
MAX_DIMENSIONS = 128
MIN_CONTINUOUS_LEVELS = 10
MAX_VECTOR_DISTANCE = 0.4  # relative to the root-mean-square distance between examples
TREE_COUNT, LEAF_SIZE, MAX_EXACT_SIZE = 8, 64, 512
CHUNK_ELEMENTS = 2**21


@dataclass
class Clusters:
    """The near-duplicates among some examples."""

    ids: np.ndarray  # one per example; near-duplicates share theirs
    is_evident: np.ndarray  # whether the example's cluster is too isolated to be chance
    mode_count: int = 0  # of the examples in tight clusters that are too large to count as duplicates


@dataclass(frozen=True)
class Thresholds:
    """What counts as a cluster. Isolation is the distance to the nearest non-member over the longest inner link."""

    max_link: float
    min_isolation: float
    evident_isolation: float


def find_vector_clusters(vectors: np.ndarray, classes: np.ndarray | None = None) -> Clusters:
    """Cluster the rows of `vectors` (n, d), whose columns are finite and on comparable scales.

    `classes` holds a class index for each row. Rows that are exactly equal are left to the caller, unless they have a
    near-duplicate.
    """
    distinct_ids = find_exact_duplicates(vectors)
    points = reduce_dimensions(vectors[get_representative_rows(distinct_ids)])
    points -= points.mean(0)
    variances = np.linalg.eigvalsh(points.T @ points / len(points))[::-1]
    if len(points) < 3 or not variances.sum() > 0:
        return Clusters(np.arange(len(vectors)), np.zeros(len(vectors), bool))
    points /= np.sqrt(2 * variances.sum())
    # Among points scattered in d dimensions, a fraction of about r ** -d has isolation r by chance.
    dimension = 1 + int(np.searchsorted(np.cumsum(variances), 0.99 * variances.sum()))
    sample = np.sort(vectors[:: len(vectors) // 1000 + 1], axis=0)
    continuous_count = np.sum(np.count_nonzero(np.diff(sample, axis=0), axis=0) >= MIN_CONTINUOUS_LEVELS)
    dimension = min(dimension, continuous_count or dimension)  # flags and categories are often equal by chance
    evident_isolation = max(3.0, (100 * len(points)) ** (1 / dimension))
    thresholds = Thresholds(MAX_VECTOR_DISTANCE, max(1.5, 10 ** (1 / dimension)), evident_isolation)

    def compute_distance(left: np.ndarray, right: np.ndarray) -> np.ndarray:
        return np.linalg.norm(points[left] - points[right], axis=1)

    return find_isolated_clusters(find_neighbor_pairs(points), compute_distance, thresholds, distinct_ids, classes)


def standardize_columns(values: np.ndarray) -> np.ndarray:
    """Return `values` (n, ..., channels) as (n, d) float32 on one scale, with short tails and 0 for NaN."""
    channels = values.reshape(-1, values.shape[-1])
    sample = pd.DataFrame(channels[:: channels.size // CHUNK_ELEMENTS + 1], dtype=float)
    low, center, high = sample.quantile([0.05, 0.5, 0.95]).fillna(0).to_numpy()
    # The floors keep the noise in a sparse or constant channel small.
    scale = np.maximum((high - low) / 3, 0.2 * sample.std(ddof=0).fillna(0).to_numpy())
    scale = np.maximum(scale, 0.1 * np.median(scale[scale > 0])) if scale.any() else np.ones_like(scale)
    scaled = np.empty(channels.shape, np.float32)
    step = max(1, CHUNK_ELEMENTS // channels.shape[1])
    for start in range(0, len(channels), step):
        scaled[start : start + step] = (channels[start : start + step] - center) / scale
    return np.nan_to_num(np.arcsinh(scaled, out=scaled), copy=False).reshape(len(values), -1)


def reduce_dimensions(vectors: np.ndarray) -> np.ndarray:
    """Return `vectors` in float64, randomly projected if they have more than MAX_DIMENSIONS columns."""
    width = vectors.shape[1]
    if width <= MAX_DIMENSIONS:
        return vectors.astype(float)
    generator = np.random.default_rng(0)
    targets, signs = generator.permutation(width) % MAX_DIMENSIONS, generator.choice([-1.0, 1.0], width)
    projection = coo_array((signs, (np.arange(width), targets))).tocsr()
    step = max(1, CHUNK_ELEMENTS // width)
    return np.concatenate([vectors[start : start + step] @ projection for start in range(0, len(vectors), step)])


def find_neighbor_pairs(points: np.ndarray) -> np.ndarray:
    """Return index pairs (m, 2) that approximate the minimum spanning tree of `points`."""
    if len(points) <= MAX_EXACT_SIZE:
        return compute_spanning_edges(points, np.arange(len(points))[None])
    generator, pairs = np.random.default_rng(0), []
    depth = int(np.ceil(np.log2(len(points) / LEAF_SIZE)))
    leaf_size = -(-len(points) // 2**depth)
    float32_points = points.astype(np.float32)
    for _ in range(TREE_COUNT):
        # A random projection tree. A few points are repeated, so that all nodes of one depth have one size.
        nodes = np.resize(generator.permutation(len(points)), (1, leaf_size * 2**depth))
        for _ in range(depth):
            ends = np.take_along_axis(nodes, generator.integers(nodes.shape[1], size=(len(nodes), 2)), 1)
            projections = (
                float32_points[nodes] @ (float32_points[ends[:, 0]] - float32_points[ends[:, 1]])[:, :, None]
            )[:, :, 0]
            order = np.argpartition(projections, nodes.shape[1] // 2, axis=1)
            nodes = np.take_along_axis(nodes, order, 1).reshape(2 * len(nodes), -1)
        step = CHUNK_ELEMENTS // LEAF_SIZE**2
        pairs += [compute_spanning_edges(points, nodes[start : start + step]) for start in range(0, len(nodes), step)]
    return np.concatenate(pairs)


def compute_spanning_edges(points: np.ndarray, leaves: np.ndarray) -> np.ndarray:
    """Return the edges of the minimum spanning tree of each row of `leaves`: Prim's algorithm on all rows at once."""
    members = points[leaves]
    products = members @ members.transpose(0, 2, 1)
    norms, rows = np.einsum("lii->li", products).copy(), np.arange(len(leaves))
    best, parents = np.full(leaves.shape, np.inf), np.zeros(leaves.shape, int)
    current = np.zeros(len(leaves), int)
    for _ in range(leaves.shape[1] - 1):
        current_norms = norms[rows, current, None]
        norms[rows, current] = best[rows, current] = np.inf  # now part of the tree
        distances = current_norms + norms - 2 * products[rows, current]
        np.copyto(parents, current[:, None], where=distances < best)
        np.minimum(best, distances, out=best)
        current = best.argmin(1)
    return np.column_stack([np.take_along_axis(leaves, parents, 1)[:, 1:].ravel(), leaves[:, 1:].ravel()])


def compute_pair_distances(compute_distance: Distance, left: np.ndarray, right: np.ndarray) -> np.ndarray:
    """Apply `compute_distance` to `left` and `right` in chunks, which bounds the memory."""
    step = CHUNK_ELEMENTS // MAX_DIMENSIONS
    chunks = [
        compute_distance(left[start : start + step], right[start : start + step]) for start in range(0, len(left), step)
    ]
    return np.maximum(np.concatenate([[], *chunks]), MIN_DISTANCE)


def iterate_subtrees(
    pairs: np.ndarray, compute_distance: Distance, count: int, thresholds: Thresholds
) -> Iterator[tuple[list[int], float, float]]:
    """Yield the members, longest link and distance to the nearest non-member of each isolated subtree, bottom-up.

    `pairs` are the candidate links among `count` points. Points without a path between them are at distance 1.
    """
    left, right = np.divmod(np.unique(pairs.min(1).astype(np.int64) * count + pairs.max(1)), count)
    tree = minimum_spanning_tree(
        coo_array((compute_pair_distances(compute_distance, left, right), (left, right)), (count, count))
    ).tocoo()
    order = np.argsort(tree.data, kind="stable")
    roots, members, links = list(range(count)), [[index] for index in range(count)], [np.inf] * count

    def is_isolated(root: int, gap: float) -> bool:
        return links[root] <= thresholds.max_link and gap >= thresholds.min_isolation * links[root]

    for first, second, gap in zip(*(values[order].tolist() for values in (*tree.coords, tree.data)), strict=True):
        small, large = sorted((roots[first], roots[second]), key=lambda root: len(members[root]))
        for root in (small, large):
            if is_isolated(root, gap):
                yield members[root].copy(), links[root], gap
        for index in members[small]:
            roots[index] = large
        members[large] += members[small]
        members[small], links[large] = [], gap
    for root in set(roots):
        if len(members[root]) < count and is_isolated(root, 1.0):
            yield members[root], links[root], 1.0


def find_isolated_clusters(
    pairs: np.ndarray,
    compute_distance: Distance,
    thresholds: Thresholds,
    point_ids: np.ndarray,
    classes: np.ndarray | None,
) -> Clusters:
    """Cluster examples by the candidate `pairs` of points, whose distances `compute_distance` returns.

    Example i is the point `point_ids[i]`, and has the class index `classes[i]`.
    """
    first_examples = np.unique(point_ids, return_index=True)[1]
    count = len(first_examples)
    subtrees = list(iterate_subtrees(pairs, compute_distance, count, thresholds))
    sizes = np.array([len(members) for members, _, _ in subtrees], int)
    flat = np.array([index for members, _, _ in subtrees for index in members], int)
    starts = np.cumsum(sizes) - sizes
    radii = np.maximum.reduceat(compute_pair_distances(compute_distance, flat[starts].repeat(sizes), flat), starts)

    max_size = min(count / 3, max(10, MAX_CLUSTER_FRACTION * count))
    point_classes = np.zeros(count, int) if classes is None else classes[first_examples]
    class_sizes = np.bincount(point_classes)
    ids, is_evident, is_mode = np.full(count, -1), np.zeros(count, bool), np.zeros(count, bool)
    for (members, link, gap), radius in zip(subtrees, radii, strict=True):
        if radius >= gap:  # a chain, whose ends are far apart
            continue
        labels = point_classes[members]
        class_size = class_sizes[labels[0]]
        fills_class = class_size >= MIN_CLASS_SIZE and 2 * np.count_nonzero(labels == labels[0]) > class_size
        if len(members) > max_size or fills_class:
            is_mode[members] |= gap >= 10 * radius
        else:
            ids[members] = members[0]
            is_evident[members] |= gap >= thresholds.evident_isolation * link
    if np.sum(ids >= 0) > max(MAX_CHANCE_COUNT, MAX_CHANCE_FRACTION * count):
        is_evident = ids >= 0
    example_ids = np.where(ids[point_ids] >= 0, first_examples[ids[point_ids]], np.arange(len(point_ids)))
    return Clusters(example_ids, is_evident[point_ids], int(is_mode[point_ids].sum()))


def merge_groups(groups: np.ndarray, clusters: Clusters) -> np.ndarray:
    """Return `groups` with those joined that share one of `clusters`, or unchanged if the clusters may be chance."""
    if not clusters.is_evident.any():
        return groups
    return join_groups(np.unique(groups, return_inverse=True)[1], clusters.ids)


def group_near_duplicates(
    data: Data, groups: np.ndarray, clusters: Clusters, names: np.ndarray | list[str], given: np.ndarray
) -> np.ndarray:
    """Return the groups to split by, which join `groups` and `clusters`, and record the decision on `data`.

    `names` names each example, and `given` is its split in the user's files, or "".
    """
    if clusters.mode_count:
        data.record_message(
            f"{clusters.mode_count:,} examples lie in tight clusters that each hold a large fraction of a class or "
            "of the data. They count as distinct examples; if they are copies, they inflate the scores: remove them"
        )
    # Examples that are linked with another group, by a cluster that is not chance.
    is_linked = clusters.is_evident & (pd.Series(groups).groupby(clusters.ids).transform("nunique").to_numpy() > 1)
    if not is_linked.any():
        return groups
    first = int(is_linked.argmax())
    second = np.flatnonzero((clusters.ids == clusters.ids[first]) & (groups != groups[first]))[0]
    example_pair = f"such as '{names[first]}' and '{names[second]}'"
    is_test = np.asarray(given) == "test"
    shared_count = np.sum(is_linked & is_test & np.isin(clusters.ids, clusters.ids[~is_test]))
    overlap = f"{shared_count:,} of the {is_test.sum():,} given test examples have one in another split"
    if is_test.any() and np.sum(is_linked & ~is_test) < NEGLIGIBLE_FRACTION * np.sum(~is_test):
        # The test split is fixed, so grouping could only change a benchmark's validation split, to no effect.
        data.record_message(
            f"{is_linked.sum():,} examples have a near-duplicate, {example_pair}, and {overlap}. "
            f"Under {NEGLIGIBLE_FRACTION:.0%} of the training examples are affected, so the splits are unchanged"
        )
        return groups
    sizes = np.bincount(clusters.ids)
    scope = "any split that the files do not fix" if np.isin(given, ["val", "test"]).any() else "the split"
    data.record_message(
        f"{sizes[sizes > 1].sum():,} examples form {np.sum(sizes > 1):,} clusters of near-duplicates, {example_pair}. "
        f"No cluster is divided by {scope}" + (f"; {overlap}" if shared_count else "")
    )
    return merge_groups(groups, clusters)
