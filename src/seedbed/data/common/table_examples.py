"""The base DataModule of data=table and data=recordings: their files, and targets that come from columns."""

import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import ClassVar, Literal

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from seedbed.data.base import Source
from seedbed.data.common.examples import Examples, infer_task
from seedbed.data.common.panel import to_string_list
from seedbed.data.readers import cells
from seedbed.data.readers.files import get_uncompressed_suffix
from seedbed.data.readers.layout import describe_skipped, get_file_split, is_hidden
from seedbed.data.readers.tables import TABLE_SUFFIXES, Table, read_table
from seedbed.errors import UserError
from seedbed.utils.validation import PositiveInt, StrictBool

MIN_STEPS_PER_EPOCH = 25
MAX_INTEGER_CLASSES = 10  # a column with more distinct integers than this is more likely a count


@dataclass(eq=False, kw_only=True)
class TableExamples(Examples):
    """Examples from one table, or from a directory with a train table and optional val and test tables.

    Args:
        task: The kind of target. None infers it from the values.
        batch_size: Examples per training batch. None derives it from the number of training examples.
        missing: Markers of missing values in addition to an empty cell and "?", such as [-200].
        dayfirst: Whether dates put the day before the month. None infers it.
        decimal: The decimal mark. None infers it.
        encoding: The files' text encoding. None infers it.
    """

    file_suffixes: ClassVar[tuple[str, ...]] = TABLE_SUFFIXES

    task: Literal["classification", "regression", "multilabel"] | None = None
    batch_size: PositiveInt | None = None  # type: ignore[assignment]
    missing: list | None = None
    dayfirst: StrictBool | None = None
    decimal: Literal[".", ","] | None = None
    encoding: str | None = None

    def open_table(self, source: Path | pd.DataFrame, expected: Sequence[str]) -> Table:
        """Return the table in `source`. The column names `expected` help to locate its header."""
        table = read_table(
            source,
            expected=expected,
            missing=["?", *to_string_list(self.missing)],
            decimal=self.decimal,
            dayfirst=self.dayfirst,
            encoding=self.encoding,
        )
        # A format inferred from one file, such as the day order, applies to all.
        table.inferred_formats = self.fitted.setdefault("inferred_formats", {})
        return table

    def open_new_tables(self, source: Source, expected: Sequence[str]) -> list[Table]:
        """Clear the messages, and return the tables in `source`, which should have the columns `expected`."""
        self.messages = []
        return [self.open_table(file, expected) for file in (source if isinstance(source, list) else [source])]

    def open_splits(self, targets: list[str], other_columns: Sequence[str]) -> dict[str, Table]:
        """Return the tables that have the columns `targets`, by split. The first, under "", is yet to be split.

        `targets` and `other_columns` help to locate each header.
        """
        path = self.resolve_path()
        files = self.find_split_files(path) if path.is_dir() else {"": path}
        tables = {split: self.open_table(file, [*targets, *other_columns]) for split, file in files.items()}
        if "test" in tables and not any(map(tables["test"].has_column, targets)):  # as in competitions
            unlabelled = tables.pop("test")
            self.messages.append(f"{unlabelled.name} has no targets, so the test split is taken from the training file")
        self.files = list(files.values())
        return tables

    def find_split_files(self, directory: Path) -> dict[str, Path]:
        """Return the tables in `directory` by the split in their names, with the train table first, under ""."""
        files: dict[str, Path] = {}
        skipped = []
        for path in sorted(directory.iterdir()):
            if is_hidden(path.name) or get_uncompressed_suffix(path) not in self.file_suffixes:
                continue
            if not (split := get_file_split(path.name)):
                skipped.append(path.name)
            elif split in files:
                raise UserError(f"{directory} has two {split} files, {files[split].name} and {path.name}. Keep one.")
            else:
                files[split] = path
        if "train" not in files:
            raise UserError(
                f"{directory} has no table named like train.csv. Set data.path to one table, "
                "or to a directory with train.csv and test.csv, and optionally val.csv."
            )
        self.messages += describe_skipped(skipped, "whose name contains no split")
        return {"": files.pop("train"), **files}

    def drop_unlabelled_rows(self, table: Table, is_labelled: np.ndarray) -> Table:
        """Return the rows of `table` where `is_labelled` is true, and list the others in a message."""
        if not is_labelled.any():
            raise UserError(f"{table.name} has no row with a target. Check the target's column.")
        locations = [table.describe_row(row) for row in np.flatnonzero(~is_labelled).tolist()]
        self.messages += describe_skipped(locations, f"of {table.name} with no target")
        return replace(table, frame=table.frame[is_labelled])

    def infer_target_task(self, table: Table, columns: list[str]) -> str:
        """Return the configured task, or else the one that the target `columns` of `table` suggest."""
        if len(columns) == 1 and not table.is_numeric(columns[0]):
            return self.task or "classification"
        if self.task:
            return self.task
        y = np.column_stack([table.parse_numbers(column) for column in columns])
        y = y[~np.isnan(y).any(axis=1)]
        if not len(y):
            raise UserError(f"{table.name} has no row with a target. Check the target's column.")
        return "regression" if len(np.unique(y)) > MAX_INTEGER_CLASSES else infer_task(y)

    def read_targets(self, table: Table, columns: list[str], task: str) -> tuple[np.ndarray, np.ndarray]:
        """Return the target `columns` of `table` as `task` needs them, and whether each row has all its targets."""
        if task != "classification":
            y = np.column_stack([table.parse_numbers(column) for column in columns])
            return y, ~np.isnan(y).any(axis=1)
        if len(columns) > 1:
            raise UserError(
                f"task=classification takes one target column, got {columns}. For 0/1 columns, set task=multilabel."
            )
        y = read_categories(table, columns[0])
        return y, ~np.isnan(table.parse_numbers(columns[0])) if table.is_numeric(columns[0]) else y != ""

    def set_classes(self, labels: Sequence[str] | np.ndarray | None) -> int:
        original = np.asarray(labels, dtype=object)
        unified = unify_spellings(original)
        is_changed = original != unified
        for spelling, label in sorted(set(zip(original[is_changed], unified[is_changed], strict=True))):
            self.messages.append(f"read the class '{spelling}' as '{label}'")
        return super().set_classes(unified)

    def set_labelled(
        self, names: Sequence[str], y: Sequence[str] | np.ndarray, groups: np.ndarray | None = None
    ) -> np.ndarray:
        if self.labels:
            labels_by_key = {normalize_spelling(label): label for label in self.labels}
            y = [labels_by_key.get(normalize_spelling(label), label) for label in y]
        return super().set_labelled(names, y, groups)

    def get_epoch_size(self) -> int:
        """Return the examples per epoch. A small training set is repeated, for about MIN_STEPS_PER_EPOCH steps."""
        example_count = len(self.get_train_examples())
        return example_count * max(1, round(MIN_STEPS_PER_EPOCH * (self.batch_size or 1) / example_count))

    def get_epoch_order(self, seed: int, epoch: int) -> Tensor:
        pass_count = self.get_epoch_size() // len(self.get_train_examples())
        get_order = super().get_epoch_order
        return torch.cat([get_order(seed, epoch * pass_count + index) for index in range(pass_count)])


def read_categories(table: Table, column: str) -> np.ndarray:
    """Return `column` of `table` as strings, with "" for a missing value."""
    values = table.frame[table.find_column(column)]
    # Table.parse_labels would also sort the names, which takes most of the time for texts and timestamps.
    codes, distinct = pd.factorize(cells.to_text(values) if values.dtype == object else values, use_na_sentinel=False)
    names = cells.normalize_ids(pd.Series(distinct))
    return names.mask(names.isin(list(map(str, table.missing))), "").to_numpy(object)[codes]


def normalize_spelling(category: str) -> str:
    """Return a key for `category` that Yes, YES and "yes." share. Short codes such as a and A stay distinct."""
    key = unicodedata.normalize("NFKC", category).removesuffix(".")
    return key.casefold() if len(key) > 2 or key.casefold() == "no" else key


def unify_spellings(categories: np.ndarray) -> np.ndarray:
    """Return `categories` with each replaced by its most frequent spelling."""
    codes, distinct = pd.factorize(categories)
    most_frequent: dict[str, str] = {}
    for category in distinct[np.argsort(-np.bincount(codes), kind="stable")]:
        most_frequent.setdefault(normalize_spelling(category), category)
    return np.array([most_frequent[normalize_spelling(category)] for category in distinct], dtype=object)[codes]
