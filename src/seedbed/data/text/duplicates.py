"""Near-duplicate texts: the Jaccard distance between their sets of words and word pairs, searched with MinHash."""

import numpy as np
import pandas as pd
from scipy.sparse import csr_array

from seedbed.data.common.duplicates import MAX_CLUSTER_FRACTION, Clusters, Thresholds, find_isolated_clusters
from seedbed.data.text.tokens import Tokens

THRESHOLDS = Thresholds(max_link=0.5, min_isolation=1.25, evident_isolation=1.5)
SHINGLE_BITS = 24
SKETCH_SIZE = 64  # shingles of a text that the search uses
HASH_COUNT, MIN_EQUAL_HASHES = 32, 7
MULTIPLIER = np.uint32(0x9E3779B1)


def build_shingle_matrix(tokens: Tokens) -> csr_array:
    """Return a boolean matrix with a row per text of `tokens` and a column per hashed word or word pair."""
    words = tokens.words.str.replace("['!?]", "", regex=True)
    word_hashes = pd.util.hash_array(words.to_numpy(object)).astype(np.uint32)
    is_word = np.asarray(words != "")[tokens.ids]
    offsets = tokens.offsets - np.searchsorted(np.flatnonzero(~is_word), tokens.offsets)
    shingles = np.empty((offsets[-1], 2), np.uint32)
    shingles[:, 0] = word_hashes[tokens.ids[is_word]]
    shingles[:-1, 1] = shingles[:-1, 0] * MULTIPLIER + shingles[1:, 0]
    last_words = offsets[1:][np.diff(offsets) > 0] - 1
    shingles[last_words, 1] = shingles[last_words, 0]  # no pair crosses two texts
    shingles >>= 32 - SHINGLE_BITS
    columns = shingles.view(np.int32).ravel()
    row_starts = (2 * offsets).astype(np.int32 if len(columns) < 2**31 else np.int64)
    for row in np.split(columns, row_starts[1:-1]):
        row.sort()  # several times faster than SciPy's sort
    matrix = csr_array((np.ones(len(columns), bool), columns, row_starts), (len(offsets) - 1, 2**SHINGLE_BITS))
    matrix.sum_duplicates()
    return matrix


def compute_min_hashes(matrix: csr_array) -> tuple[np.ndarray, np.ndarray]:
    """Return the indices of the rows of `matrix` that have an uncommon shingle, and their (n, HASH_COUNT) hashes."""
    lengths = np.diff(matrix.indptr)
    # The columns are hashes, so the first ones of a row are a sample that similar rows share.
    sampled = np.minimum(lengths, SKETCH_SIZE)
    rows = np.arange(len(lengths)).repeat(sampled)
    shingles = matrix.indices[np.arange(len(rows)) + (matrix.indptr[:-1] - (np.cumsum(sampled) - sampled))[rows]]
    codes = pd.factorize(shingles)[0]
    is_uncommon = np.bincount(codes)[codes] <= max(10, MAX_CLUSTER_FRACTION * len(lengths))  # no stop word or template
    rows, starts = np.unique(rows[is_uncommon], return_index=True)
    values = shingles[is_uncommon].astype(np.uint32)
    hashes = np.empty((len(rows), HASH_COUNT), np.uint16)
    for column in range(HASH_COUNT):
        values = (values ^ (values >> 15)) * MULTIPLIER + np.uint32(1)
        hashes[:, column] = np.minimum.reduceat(values, starts).astype(np.uint16)
    return rows, hashes


def find_candidate_pairs(hashes: np.ndarray) -> np.ndarray:
    """Return pairs of rows of `hashes` that are adjacent when sorted by four of them, and share enough of them."""
    pairs = []
    for column in range(HASH_COUNT):
        keys = np.ascontiguousarray(hashes[:, (column + np.array([7, 3, 1, 0])) % HASH_COUNT]).view("<u8")[:, 0]
        order = np.argsort(keys, kind="stable")
        ordered = hashes[order]
        is_similar = (ordered[1:] == ordered[:-1]).sum(1) >= MIN_EQUAL_HASHES
        pairs.append(np.column_stack([order[:-1], order[1:]])[is_similar])
    return np.concatenate(pairs)


def find_text_clusters(tokens: Tokens, classes: np.ndarray | None = None) -> Clusters:
    """Cluster the texts of `tokens` that differ in case, spacing, punctuation or a small edit.

    `classes` holds a class index for each text. Texts with equal tokens are left to the caller, unless they have a
    near-duplicate.
    """
    distinct_ids = pd.factorize(np.array([hash(ids.tobytes()) for ids in tokens.split_by_text()]))[0]
    matrix = build_shingle_matrix(tokens)
    first_texts = np.unique(distinct_ids, return_index=True)[1]
    matrix = matrix[first_texts] if len(first_texts) < len(distinct_ids) else matrix
    lengths = np.diff(matrix.indptr)

    def compute_distances(left: np.ndarray, right: np.ndarray) -> np.ndarray:
        shared = np.diff(matrix[left].multiply(matrix[right]).indptr)
        return 1 - shared / (lengths[left] + lengths[right] - shared)

    rows, hashes = compute_min_hashes(matrix)
    return find_isolated_clusters(
        rows[find_candidate_pairs(hashes)], compute_distances, THRESHOLDS, distinct_ids, classes
    )
