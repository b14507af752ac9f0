"""The reading of a table's columns, and the detection of their kinds: number, date, category, free text or ID."""

import re
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from seedbed.data.common.entity_columns import get_present_mask, is_label_like
from seedbed.data.common.table_examples import normalize_spelling, read_categories
from seedbed.data.readers.tables import Table
from seedbed.errors import UserError

Columns = dict[str, np.ndarray]  # by name: float64 with NaN for a missing value, or strings with "" for one

MIN_TEXT_WORDS = 3
MIN_ROW_COUNT = 30  # with fewer rows, any column can resemble an ID or the target
MONTH_PATTERN = r"(?i:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[A-Za-z]*\.?"
DAY_PATTERNS = (
    r"\d{4}[-/.]\d\d?[-/.]\d\d?",  # 2024-01-31
    r"\d\d?[-/.]\d\d?[-/.]\d{4}",  # 31.01.2024
    r"\d\d?/\d\d?/\d\d",  # 1/31/24
    rf"\d\d?[- ]{MONTH_PATTERN}[- ]\d\d(\d\d)?",  # 31 Jan 2024
    rf"{MONTH_PATTERN} \d\d?,? \d{{4}}",  # January 31, 2024
)
DATE_PATTERN = f"({'|'.join(DAY_PATTERNS)})([ T].*)?"
ID_NAME_PATTERN = re.compile(r"(?i:(^|[\W_])(id|uuid|guid)$)|[a-z](Id|ID)$")


@dataclass(frozen=True)
class ColumnRoles:
    """The columns that each config key of `Tabular` names, spelled as in the table's header."""

    target: list[str]
    ignore: list[str]
    keep: list[str]
    categorical: list[str]
    group: list[str]
    time: list[str]


def detect_column(table: Table, column: str) -> tuple[str, np.ndarray]:
    """Return the kind of `column` in `table` (number, date or category), and its values as from `read_column`."""
    if table.is_numeric(column):
        try:
            return "number", table.parse_numbers(column)
        except UserError as error:
            names = table.parse_labels(column).categories
            # A few words among numbers are typos. Many are codes such as A-17.
            if names.str.contains(r"[^\W\d_eE]").sum() <= 5:
                raise UserError(f"{error} If the column is not numeric, list it in data.categorical.") from None
            return "category", read_categories(table, column)
    values = read_categories(table, column)
    names = pd.Series(pd.unique(values), dtype="str")
    names = names[names != ""]
    if len(names) and names.str.fullmatch(DATE_PATTERN).mean() > 0.9:
        return "date", read_column(table, column, "date")
    return "category", values


def read_column(table: Table, column: str, kind: str) -> np.ndarray:
    """Return `column` of `table`: strings if `kind` is category or text, else floats. Dates are days since 1970."""
    if kind in ("category", "text"):
        return read_categories(table, column)
    if kind == "number":
        return table.parse_numbers(column)
    is_present, days = read_categories(table, column) != "", np.full(len(table), np.nan)
    if is_present.any():
        times = replace(table, frame=table.frame[is_present]).parse_times(column)
        if not isinstance(times, pd.DatetimeIndex):
            raise UserError(f"{table.name}: expected dates in '{column}', as in training, but it contains numbers.")
        days[is_present] = convert_to_numbers(times)
    return days


def read_optional_column(tables: list[Table], column: str, kind: str, first: np.ndarray | None = None) -> np.ndarray:
    """Return `column` of all `tables` as from `read_column` for `kind`, with missing values where a table lacks it.

    `first` is the column of the first table, if it has been read already.
    """
    missing = np.array([""], object) if kind in ("category", "text") else np.array([np.nan])
    chunks = [] if first is None else [first]
    for table in tables[len(chunks) :]:
        chunks.append(read_column(table, column, kind) if table.has_column(column) else missing.repeat(len(table)))
    return np.concatenate(chunks)


def convert_to_numbers(times: pd.Index) -> np.ndarray:
    """Return `times` as days since 1970, or unchanged if they are numbers."""
    if isinstance(times, pd.DatetimeIndex):
        return ((times - pd.Timestamp(0)) / pd.Timedelta(days=1)).to_numpy(float)
    return times.to_numpy(float)


def isolate_table(table: Table) -> Table:
    """Return a copy of `table` whose parsing affects neither the messages nor the inferred formats of `table`."""
    return replace(table, notes=[], inferred_formats=dict(table.inferred_formats))


def is_free_text(values: np.ndarray) -> bool:
    """Return whether the strings `values` are sentences that rarely repeat, and not names of categories."""
    present = values[values != ""]
    distinct = pd.unique(present)
    if len(distinct) < max(MIN_ROW_COUNT, len(present) / 4):
        return False
    return pd.Series(distinct[:1000], dtype="str").str.count("\\s+|[\u3040-\u9fff]").mean() + 1 >= MIN_TEXT_WORDS


def is_id(name: str, kind: str, values: np.ndarray) -> bool:
    """Return whether `values`, the column `name` of `kind`, are nearly unique names or serial numbers."""
    present = values[get_present_mask(values)]
    if kind == "date" or len(present) < MIN_ROW_COUNT or not is_label_like(present):
        return False
    if len(pd.unique(present)) < 0.95 * len(present):
        return False
    return kind == "category" or bool(ID_NAME_PATTERN.search(name) or np.ptp(present) < 1.5 * len(present))


def is_target_leak(values: np.ndarray, target: np.ndarray, is_classification: bool) -> bool:
    """Return whether rows that are adjacent when sorted by `values` nearly always have the same `target` (rows,)."""
    if len(values) < MIN_ROW_COUNT:
        return False
    # Shuffled first, so that the file's order does not break ties.
    shuffled = np.random.default_rng(0).permutation(len(values))[:20_000]
    values, target = values[shuffled], target[shuffled]
    order = np.argsort(pd.factorize(values)[0] if values.dtype == object else values, kind="stable")
    if is_classification:
        return bool(np.count_nonzero(np.diff(target[order])) < 0.03 * np.count_nonzero(np.diff(target)))
    ranks = pd.Series(target).rank().to_numpy()
    return np.square(np.diff(ranks[order])).sum() < 0.01 * np.square(np.diff(ranks)).sum()


def encode_categories(values: np.ndarray, categories: list[str]) -> np.ndarray:
    """Return the index of each of `values` in `categories`, in any spelling, or -1."""
    codes, distinct = pd.factorize(values)
    indices = {normalize_spelling(category): index for index, category in enumerate(categories)}
    return np.array([indices.get(normalize_spelling(value), -1) for value in distinct], np.int64)[codes]
