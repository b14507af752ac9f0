"""Splitting strategies: random by group, or chronological. `data` supplies the sizes, the fold and the seed."""

from typing import Protocol

import numpy as np
import pandas as pd

from seedbed.data.base import Data


class SplitConfig(Protocol):
    """The fields of `Data` that define a chronological split."""

    val_size: float
    test_size: float
    fold: int | None
    folds: int


def resolve_split_size(size: float, total: int) -> int:
    """Return `size` as a count. A `size` below 1 is a fraction of `total`."""
    return int(size) if size >= 1 or size == 0 else max(1, round(size * total))


def split_groups(
    data: Data, groups: np.ndarray, strata: np.ndarray | None = None, predefined_splits: np.ndarray | None = None
) -> dict[str, np.ndarray]:
    """Return the example indices of stratified random splits that never divide a group.

    Args:
        data: supplies `val_size`, `test_size`, `fold`, `folds` and `split_seed`.
        groups: the group ID of each example, (n,).
        strata: the stratum of each example, such as its class, (n,).
        predefined_splits: "val" or "test" for each example whose split is fixed, (n,).
    """
    strata = np.zeros(len(groups), int) if strata is None else strata
    predefined_splits = np.full(len(groups), "") if predefined_splits is None else predefined_splits
    splits = {name: np.flatnonzero(predefined_splits == name) for name in ("val", "test")}
    pool = np.flatnonzero(~np.isin(predefined_splits, ["val", "test"]))
    _, first_indices, group_indices, sizes = np.unique(
        groups[pool], return_index=True, return_inverse=True, return_counts=True
    )

    # Order the groups so that every contiguous range of the queue has the overall proportions of the strata.
    queue = np.random.default_rng(data.split_seed).permutation(len(sizes))
    stratum = pd.Series(strata[pool][first_indices][queue]).groupby(strata[pool][first_indices][queue])
    queue = queue[np.argsort((stratum.cumcount() + 0.5) / stratum.transform("size"), kind="stable")]

    def assign_split(name: str, selected: np.ndarray) -> np.ndarray:
        splits[name] = pool[np.isin(group_indices, queue[selected])]
        return queue[~selected]

    def select_first_groups(size: float) -> np.ndarray:
        target_count = resolve_split_size(size, len(pool))
        selected = np.cumsum(sizes[queue]) <= target_count
        singletons = np.flatnonzero(~selected & (sizes[queue] == 1))
        selected[singletons[: target_count - sizes[queue][selected].sum()]] = True
        if target_count > 0 and not selected.any():
            selected[:1] = True
        return selected

    if not len(splits["test"]):
        queue = assign_split("test", select_first_groups(data.test_size))
    if data.fold is not None:
        by_stratum = np.argsort(strata[pool][first_indices][queue], kind="stable")
        queue = assign_split("heldout", np.argsort(by_stratum) % data.folds == data.fold)
    if not len(splits["val"]):
        queue = assign_split("val", select_first_groups(data.val_size))
    assign_split("train", np.ones(len(queue), bool))
    return splits


def split_dates(
    data: SplitConfig, steps: np.ndarray, is_test: np.ndarray, is_val: np.ndarray | None, date_count: int
) -> dict[str, np.ndarray]:
    """Return a row mask for each of train, val, heldout and test, which follow one another in time.

    Args:
        data: supplies `val_size`, `fold` and `folds`.
        steps: the date of each row, as an integer, (rows,).
        is_test: the mask of the test split, (rows,).
        is_val: a mask whose number of dates overrides `data.val_size`, (rows,).
        date_count: the number of dates that a fractional `data.val_size` refers to.
    """
    remaining = ~is_test

    def count_dates(rows: np.ndarray) -> int:
        return len(pd.unique(steps[rows]))

    def take_last_dates(count: int) -> np.ndarray:
        rows = remaining & np.isin(steps, np.sort(pd.unique(steps[remaining]))[::-1][:count])
        remaining[rows] = False
        return rows

    splits = {"test": is_test}
    val_date_count = (
        resolve_split_size(data.val_size, date_count) if is_val is None else count_dates(is_val & remaining)
    )
    if data.fold is not None:
        # Rolling-origin folds cover at most the later half of the dates before the test split.
        available_dates = max(0, count_dates(remaining) - val_date_count)
        block_size = min(count_dates(is_test), available_dates // (2 * data.folds))
        take_last_dates((data.folds - 1 - data.fold) * block_size)
        splits["heldout"] = take_last_dates(block_size)
    splits["val"] = take_last_dates(val_date_count)
    return splits | {"train": remaining}


def split_series(data: SplitConfig, series: np.ndarray) -> dict[str, np.ndarray]:
    """Return the masks of `split_dates`, counted back from the end of each series.

    `series` (rows,) holds sorted series indices. A fractional size refers to the length of each series.
    """
    lengths = np.bincount(series)
    rows_after = np.cumsum(lengths)[series] - np.arange(len(series)) - 1
    test = np.array([resolve_split_size(data.test_size, length) for length in lengths])
    val = np.array([resolve_split_size(data.val_size, length) for length in lengths])
    val = np.clip((lengths - test) // 2, 0, val)  # leave at least half of the remaining rows for training

    def get_block_mask(end_offset: np.ndarray, size: np.ndarray) -> np.ndarray:
        return (rows_after >= end_offset[series]) & (rows_after < (end_offset + size)[series])

    splits = {"test": rows_after < test[series]}
    offset = test
    if data.fold is not None:
        size = np.clip((lengths - test - val) // (2 * data.folds), 0, test)
        offset = test + (data.folds - 1 - data.fold) * size
        splits["heldout"] = get_block_mask(offset, size)
        offset = offset + size
    return splits | {"val": get_block_mask(offset, val), "train": rows_after >= (offset + val)[series]}


def find_common_end(steps: np.ndarray, series: np.ndarray, test_size: float) -> int:
    """Return the end date of a test split of `test_size`: the last date, unless most series end before that split.

    `steps` and `series` (rows,) hold the date and the series index of each row, sorted by series and then by date.
    """
    dates = np.sort(pd.unique(steps))
    end_dates = np.sort(steps[np.diff(series, append=-1) != 0])
    first_test_date = dates[-min(resolve_split_size(test_size, len(dates)), len(dates))]
    if np.mean(end_dates >= first_test_date) > 0.5:
        return dates[-1]
    for fraction in (0.9, 0.75, 0.5):
        # The latest date that more than `fraction` of the series reach.
        end = end_dates[int(np.ceil((1 - fraction) * len(end_dates) - 1e-9)) - 1]
        if np.mean(steps > end) < 1 / 3:
            return end
    return dates[-1]  # an earlier cutoff would discard too many rows
