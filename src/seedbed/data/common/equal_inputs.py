"""Whether examples with equal inputs are copies of one another, or share the values of discrete features."""

import numpy as np

from seedbed.data.common.column_statistics import compute_target_agreement, factorize_rows

MAX_SHUFFLED_COLUMNS = 64
MIN_REPEAT_FRACTION = 0.1  # grouping fewer repeats than this costs nothing, whatever they are
MIN_COPIED_EXAMPLES = 10  # fewer distinct inputs cannot be split by input


def is_repetition_by_chance(matrix: np.ndarray, distinct_count: int) -> bool:
    """Return whether `matrix` has about `distinct_count` distinct rows even after each column is shuffled."""
    if matrix.shape[1] > MAX_SHUFFLED_COLUMNS:
        return False
    shuffled_count = factorize_rows(np.random.default_rng(0).permuted(matrix, axis=0)).max() + 1
    return shuffled_count <= 1.5 * distinct_count and len(matrix) - shuffled_count >= (len(matrix) - distinct_count) / 2


def are_inputs_discrete(copies: np.ndarray, matrix: np.ndarray | None, target_codes: np.ndarray | None) -> bool:
    """Return whether the examples that share an ID in `copies` are independent draws of discrete features.

    They are if the rows of `matrix` repeat by chance, or if they repeat often and `target_codes` differ among them.
    """
    example_count, distinct_count = len(copies), copies.max() + 1
    if example_count - distinct_count < MIN_REPEAT_FRACTION * example_count:
        return False
    if matrix is not None and is_repetition_by_chance(matrix, distinct_count):
        return True
    if example_count < 10 * distinct_count:
        return False
    if distinct_count < MIN_COPIED_EXAMPLES:
        return True
    return target_codes is not None and compute_target_agreement(copies, target_codes) < 0.5
