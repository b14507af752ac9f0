"""A table from any source. Cells stay unparsed until a column is requested as a given type."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
from pandas.api.types import is_numeric_dtype

from seedbed.data.readers import cells, dates, headers, sheets
from seedbed.data.readers.files import (
    estimate_uncompressed_size,
    get_uncompressed_suffix,
    read_bytes,
    require_file,
    translate_read_errors,
)
from seedbed.errors import UserError
from seedbed.utils import limits

WORKBOOK_SUFFIXES = (".xlsx", ".xlsm", ".xls", ".ods")
PARQUET_SUFFIXES = (".parquet", ".pq")
TABLE_SUFFIXES = (".csv", ".tsv", *WORKBOOK_SUFFIXES, *PARQUET_SUFFIXES)


@dataclass(eq=False)
class Table:
    """The cells of a file or frame, with a method for each type that a column can be read as."""

    frame: pd.DataFrame  # its index numbers the rows as the user sees them
    name: str
    row_label: str
    missing: Sequence[str | float] = ()
    decimal: str | None = None
    dayfirst: bool | None = None
    separator: str | None = None
    notes: list[str] = field(default_factory=list)  # assumptions to show to the user
    # Day order, decimal mark and time zone handling. Those of the training file apply to a later, ambiguous file.
    inferred_formats: dict = field(default_factory=dict)

    def __len__(self) -> int:
        return len(self.frame)

    @property
    def columns(self) -> list[str]:
        """The column names."""
        return list(self.frame.columns)

    def describe_row(self, row: int) -> str:
        """Return the location of the row index `row` for a message, such as "line 12"."""
        return f"{self.row_label} {self.frame.index[row]}"

    def has_column(self, column: str) -> bool:
        """Return whether a column matches `column`, ignoring case and surrounding spaces."""
        return bool(self._find_matches(column))

    def find_column(self, column: str) -> str:
        """Return the actual name of `column`. Raise UserError unless exactly one column matches."""
        matches = self._find_matches(column)
        if (not matches or not np.isnan(headers.parse_number(column))) and self._lacks_header:
            raise UserError(
                f"{self.name} has no column '{column}', because it has no header row: its first row holds data. "
                f"Add a first row that names its {self.frame.shape[1]:,} columns."
            )
        if not matches:
            raise UserError(f"{self.name} has no column '{column}'. {headers.describe_columns(self.columns)}")
        if len(matches) > 1:
            raise UserError(f"{self.name} has {len(matches)} columns named '{column}'. Rename all but one.")
        return matches[0]

    def melt_periods(self, time_column: str, value_column: str) -> "Table":
        """Return a table with one column per period in long layout, under `time_column` and `value_column`."""
        periods = headers.find_period_columns(self.columns)
        if not periods:
            return self
        for name in periods:
            self.find_column(name)  # raises for a repeated name
        others = self.frame.columns.difference(periods, sort=False)
        note = f"{self.name}: read the columns {periods[0]} to {periods[-1]} as '{time_column}' and '{value_column}'"
        frame = self.frame
        if len(self) > 2 and any(re.search(cells.TOTAL_PATTERN, str(cell)) for cell in frame[others].iloc[-1, :1]):
            frame, note = frame.iloc[:-1], f"{note}, without the totals on {self.describe_row(-1)}"
        frame = frame.melt(others, periods, time_column, value_column, ignore_index=False)
        return replace(self, frame=frame, notes=[*self.notes, note])

    def is_numeric(self, column: str) -> bool:
        """Return whether `column` holds mostly numbers, amounts or booleans."""
        if is_numeric_dtype(self._get_cells(column)) or cells.parse_plain_numbers(self._get_cells(column)):
            return True
        return cells.is_mostly_numeric(self._get_masked_text(column))

    def parse_numbers(self, column: str) -> np.ndarray:
        """Return `column` as float64, with NaN for missing cells. Raise UserError for an invalid cell."""
        if is_numeric_dtype(self._get_cells(column)):
            values = self._get_cells(column).to_numpy(np.float64, na_value=np.nan)
            is_invalid = np.isinf(values)
        elif self.decimal != "," and (parsed := cells.parse_plain_numbers(self._get_cells(column))):
            values, has_point = parsed
            is_invalid = np.isinf(values)
            if has_point and not self.decimal:
                self.inferred_formats["decimal"] = "."
        else:
            text, symbols = cells.strip_unit_symbols(self._get_masked_text(column))
            if len(symbols) > 1:
                raise UserError(f"{self.name}, column '{column}' mixes {symbols[0]} and {symbols[1]}. Convert to one.")
            values = cells.parse_numbers(text, self.decimal or self._infer_decimal_mark(column, text, symbols))
            is_invalid = ~np.isfinite(values) & text.notna().to_numpy()
        remedy = "Correct the cell, list it in data.missing, or set the decimal mark with data.decimal."
        self._reject_invalid_cells(is_invalid, [column], f"is not a finite number. {remedy}")
        markers = [headers.parse_number(str(marker)) for marker in self.missing]
        return np.where(np.isin(values, markers), np.nan, values)

    def parse_booleans(self, column: str) -> np.ndarray:
        """Return `column` as booleans. Raise UserError for an invalid or empty cell."""
        codes, names = self._factorize_column(column)
        values = names.str.lower().map(cells.BOOLEAN_VALUES | {"0": 0, "1": 1}).to_numpy(float)[codes]
        self._reject_invalid_cells(
            np.isnan(values), [column], "is not a boolean. Write true or false, yes or no, 1 or 0."
        )
        return values == 1

    def parse_labels(self, column: str) -> pd.Categorical:
        """Return `column` as a categorical in natural order, in which an empty cell is missing."""
        codes, names = self._factorize_column(column)
        categories = pd.Index(sorted(set(names) - {""}, key=cells.get_natural_sort_key), dtype="str")
        return pd.Categorical.from_codes(categories.get_indexer(names)[codes], categories)

    def get_texts(self, column: str) -> list[str]:
        """Return the stripped cells of `column`."""
        return cells.to_text(self._get_cells(column)).tolist()

    def parse_times(self, column: str | Sequence[str], drop_totals: bool = False) -> pd.Index:
        """Return tz-naive times or numbers from `column`, which may be several columns such as date and time.

        `drop_totals` removes rows of totals and footnotes from the table, so read the other columns afterwards.
        """
        columns = [column] if isinstance(column, str) else list(column)
        times = self._parse_time_columns(columns)
        if drop_totals and times.hasnans and times.notna().any():
            times = times.delete(self._drop_totals(np.asarray(times.isna()), columns[0]))
        remedy = "Write all times alike, such as 2024-01-31 18:00, or as numbers; check data.dayfirst."
        self._reject_invalid_cells(times.isna(), columns, f"is not a time like the others. {remedy}")
        if self.inferred_formats.get("clock") == "utc":
            self.notes.append("the times carry offsets, and are shown in UTC")
        if isinstance(times, pd.DatetimeIndex):
            return times.rename(None)
        numbers = pd.Index(times.to_numpy(float if times.dtype.kind == "f" else np.int64))
        if numbers.min() > 20_000 and numbers.max() < 55_000:  # a spreadsheet's day numbers from 1954 to 2050
            has_date_name = re.search(r"(?<![a-z])(date|datum|data|fecha)", columns[0].lower()) is not None
            if self.inferred_formats.setdefault("day_numbers", has_date_name):
                self.notes.append(f"{self.name}: read '{columns[0]}' as a spreadsheet's day numbers")
                return dates.convert_serial_dates(numbers)
            self.notes.append(f"{self.name}: read '{columns[0]}' as steps; if it holds dates, format it as dates")
        return numbers

    def _parse_time_columns(self, columns: list[str]) -> pd.Index:
        first = self._get_cells(columns[0])
        if len(columns) == 1 and first.dtype.kind == "M":
            times = pd.DatetimeIndex(first).as_unit("us")
            if times.tz is None:
                return times
            return dates.drop_timezone(times.tz_localize(None), times.tz_convert(None), self.inferred_formats)
        codes, text = self._factorize_times(columns)
        try:
            return dates.parse_times(text, self.dayfirst, self.inferred_formats)[codes]
        except dates.AmbiguousCenturyError:
            raise UserError(
                f"{self.name}, column '{columns[0]}' has the two-digit years {dates.CENTURY_PIVOT - 1} and "
                f"{dates.CENTURY_PIVOT}, whose century is ambiguous. Write years with four digits."
            ) from None
        except dates.AmbiguousDateError as date:
            raise UserError(
                f"{self.name}, column '{columns[0]}': '{date}' can be read in more than one order, and "
                "no other date determines it. Set data.dayfirst=true or false, or write dates as 2024-01-31."
            ) from None

    def _drop_totals(self, lacks_time: np.ndarray, time_column: str) -> np.ndarray:
        """Drop the non-data rows among those marked in `lacks_time`, and return their indices."""
        rows = np.flatnonzero(lacks_time)
        text = self.frame.iloc[rows].apply(cells.to_text)
        dated_rows = np.flatnonzero(~lacks_time)
        is_dropped = cells.find_non_data_rows(
            text, self.find_column(time_column), above=rows < dated_rows[0], below=rows > dated_rows[-1]
        )
        dropped = rows[is_dropped]
        if len(dropped):
            first = f"{self.describe_row(dropped[0])}: {' '.join(text[is_dropped].iloc[0]).strip()[:40]}"
            self.notes.append(f"{len(dropped):,} rows of totals or remarks left out ({first})")
            self.frame = self.frame.drop(self.frame.index[dropped])
        return dropped

    def _find_matches(self, column: str) -> list[str]:
        matches = self._names_by_key.get(cells.normalize_column_name(column), [])
        return [name for name in matches if name == column] or matches

    @cached_property
    def _names_by_key(self) -> dict[str, list[str]]:
        names: dict[str, list[str]] = {}
        for name in self.columns:
            names.setdefault(cells.normalize_column_name(name), []).append(name)
        return names

    @cached_property
    def _lacks_header(self) -> bool:
        return headers.is_data_row(self.frame)

    def _get_cells(self, column: str) -> pd.Series:
        return self.frame[self.find_column(column)]

    def _factorize_column(self, column: str) -> tuple[np.ndarray, pd.Series]:
        """Return the codes and the normalized unique values of `column`, so that each value is parsed once."""
        values = self._get_cells(column)
        values = cells.to_text(values) if values.dtype == object else values  # lists cannot be hashed
        codes, unique_values = pd.factorize(values, use_na_sentinel=False)
        return codes, cells.normalize_ids(pd.Series(unique_values))

    def _factorize_times(self, columns: list[str]) -> tuple[np.ndarray, pd.Series]:
        if len(columns) == 1:
            return self._factorize_column(columns[0])
        factorized = {column: self._factorize_column(column) for column in columns}
        text = {column: names.take(codes).reset_index(drop=True) for column, (codes, names) in factorized.items()}
        codes, joined = pd.factorize(dates.join_columns(text))
        return codes, pd.Series(joined)

    def _get_masked_text(self, column: str) -> pd.Series:
        text = cells.to_text(self._get_cells(column))
        is_missing = text.isin([*cells.NA_SPELLINGS, *map(str, self.missing)])
        return text.mask(is_missing) if is_missing.any() else text

    def _infer_decimal_mark(self, column: str, text: pd.Series, symbols: list[str]) -> str:
        """Infer the mark from `text`, then from the other columns, then from regional conventions."""
        mark = cells.infer_decimal_mark(text)
        if mark:
            self.inferred_formats["decimal"] = mark
            return mark
        # Semicolon-separated files come from locales in which 1.234 means 1234.
        marks = ".," if self.separator == ";" else ","
        mark = self._table_decimal_mark or self.inferred_formats.get("decimal")
        if mark is None and symbols and symbols[0] != "%":  # currency amounts have at most two decimals
            return "," if text.str.fullmatch(r"-?\d+\.\d{3}").any() and self.separator == ";" else "."
        if mark is None:
            is_ambiguous = text.str.fullmatch(rf"[-+]?\d+[{marks}]\d{{3}}")
            remedy = "Set data.decimal=. or \"data.decimal=','\"."
            self._reject_invalid_cells(is_ambiguous.to_numpy(), [column], f"could have decimals or thousands. {remedy}")
        return mark or "."

    @cached_property
    def _table_decimal_mark(self) -> str | None:
        head = self.frame.head(1000).select_dtypes(exclude="number")
        marks = {cells.infer_decimal_mark(cells.to_text(column)) for _, column in head.items()} - {None}
        return marks.pop() if len(marks) == 1 else None

    def _reject_invalid_cells(self, is_invalid: np.ndarray, columns: list[str], problem: str) -> None:
        if is_invalid.any():
            row = int(is_invalid.argmax())
            value = " ".join(cells.to_text(self._get_cells(name).iloc[[row]]).iloc[0] for name in columns)
            cell_text = repr(value[:60]) if value.strip() else "an empty cell"
            names = " and ".join(f"'{self.find_column(name)}'" for name in columns)
            raise UserError(f"{self.name}, {self.describe_row(row)}, column {names}: {cell_text} {problem}")


def read_table(
    source: Path | pd.DataFrame,
    *,
    expected: Sequence[str] = (),
    missing: Sequence[str | float] = (),
    decimal: str | None = None,
    dayfirst: bool | None = None,
    encoding: str | None = None,
) -> Table:
    """Read `source`: CSV, TSV, Parquet, a workbook or a frame. The `expected` column names help to find the header.

    `missing` lists extra missing-value markers. The `decimal` mark, `dayfirst` and `encoding` are inferred if None.
    """
    if isinstance(source, pd.DataFrame):
        table = _convert_frame(source, "the data frame")
    else:
        table = _read_file(require_file(Path(source)), expected, encoding)
    if not len(table):
        raise UserError(f"{table.name} has a header and no rows.")
    table.missing, table.decimal, table.dayfirst = missing, decimal, dayfirst
    return table


def _convert_frame(frame: pd.DataFrame, name: str) -> Table:
    levels = [level for level in frame.index.names if level is not None and level not in frame.columns]
    frame = frame.reset_index(levels) if levels else frame  # a named index, often the date, is a column
    frame = frame.set_axis([str(column).strip() for column in frame.columns], axis="columns")
    return Table(frame.set_axis(pd.RangeIndex(1, len(frame) + 1)), name, "data row")


def _read_file(path: Path, expected: Sequence[str], encoding: str | None) -> Table:
    if path.is_dir():
        raise UserError(f"{path} is a directory. Give the path of a CSV, TSV, Parquet or xlsx file.")
    size, remedy = estimate_uncompressed_size(path), "Keep only the rows and columns that you need."
    if get_uncompressed_suffix(path) in WORKBOOK_SUFFIXES:
        limits.require_size(size, limits.MAX_WORKBOOK_BYTES, path.name, "Save it as CSV or Parquet.")
        frame, names = sheets.read_workbook(path, expected)
        notes = [f"{path.name}: read sheet '{names[0]}' and not '{name}'" for name in names[1:]]
        return Table(frame, path.name, "row", notes=notes)
    limits.require_size(size, limits.MAX_TABLE_BYTES, path.name, remedy)
    if get_uncompressed_suffix(path) in PARQUET_SUFFIXES:
        from pyarrow.parquet import ParquetFile

        with translate_read_errors(path, "Parquet", pa.ArrowException):
            file = ParquetFile(pa.BufferReader(read_bytes(path)), pre_buffer=False)
            limits.require_memory(24 * file.metadata.num_rows * file.metadata.num_columns, path.name, remedy)
            frame = file.read(use_threads=False).to_pandas(use_threads=False, date_as_object=False)
        return _convert_frame(frame, path.name)
    limits.require_memory(6 * size, path.name, remedy)
    frame, separator, notes = sheets.read_csv(path, expected, encoding)
    pa.default_memory_pool().release_unused()  # the parser's buffers, which NumPy cannot reuse
    return Table(frame, path.name, "line", separator=separator, notes=notes)
