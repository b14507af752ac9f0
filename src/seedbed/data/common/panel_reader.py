"""Reading a table with a time column into a `Panel`, for forecasting and run-to-failure data."""

from collections.abc import Sequence
from dataclasses import dataclass, fields
from typing import Any, ClassVar, Literal, TypeVar

import numpy as np
import pandas as pd

from seedbed.data.base import Source
from seedbed.data.common.panel import Panel, to_string_list
from seedbed.data.readers.closures import is_in_repeated_hour
from seedbed.data.readers.tables import Table, read_table
from seedbed.data.readers.timeline import Timeline
from seedbed.errors import UserError

Component = TypeVar("Component")


def create_component(component_class: type[Component], owner: object, **arguments: Any) -> Component:
    """Create the dataclass `component_class`. Each field missing from `arguments` is copied from `owner` by name."""
    names = [field.name for field in fields(component_class) if field.name not in arguments]  # type: ignore[arg-type]
    return component_class(**{name: getattr(owner, name) for name in names}, **arguments)


@dataclass(kw_only=True)
class PanelReader:
    """Parses, sorts and deduplicates the rows of a table. The fields up to `encoding` are those of `PanelData`.

    Args:
        fitted: The DataModule's fitted state, which receives the formats inferred from the training table.
        messages: The list that receives messages about the input.
    """

    duplicate_remedy: ClassVar[str] = "Keep one of them."

    time: str | list[str]
    missing: list | None
    frequency: str | None
    dayfirst: bool | None
    decimal: Literal[".", ","] | None
    encoding: str | None
    fitted: dict[str, Any]
    messages: list[str]

    @property
    def timeline(self) -> Timeline:
        """The time grid of the training table."""
        return Timeline(**self.fitted["timeline"])

    def open_table(self, source: Source, columns: Sequence[str]) -> tuple[Table, pd.Index]:
        """Return the table in `source` without total rows, and each row's time. `columns` help to find the header."""
        if isinstance(source, list) and len(source) != 1:
            raise UserError(f"This model reads one table at a time, but got {len(source)} files. Give a single file.")
        time_columns = to_string_list(self.time)
        table = read_table(
            source[0] if isinstance(source, list) else source,
            expected=[*time_columns, *columns],
            missing=to_string_list(self.missing),
            decimal=self.decimal,
            dayfirst=self.dayfirst,
            encoding=self.encoding,
        )
        absent_columns = [column for column in [*time_columns, *columns] if not table.has_column(column)]
        if len(time_columns) == 1 and absent_columns == [*time_columns, columns[0]]:  # one column per period
            table = table.melt_periods(*absent_columns)
        table.inferred_formats = dict(self.fitted.get("inferred_formats", {}))
        return table, table.parse_times(time_columns, drop_totals=True)

    def build_panel(
        self, table: Table, times: pd.Index, id_columns: list[str], values: dict, keep_duplicates: bool = False
    ) -> Panel:
        """Sort `values`, the parsed columns of `table`, by `id_columns` and `times`. `Panel.steps` is left at zero."""
        self.messages.extend(table.notes)
        if "timeline" not in self.fitted:
            self.fitted["inferred_formats"] = table.inferred_formats
        ids, series = read_series_ids(table, id_columns)
        order = np.lexsort((times.to_numpy(), series))
        steps = np.zeros(len(table), int)
        panel = Panel(ids, series, times, steps, pd.DataFrame(values, copy=False)).select_rows(order)
        return panel if keep_duplicates else self.drop_duplicates(panel, table, order)

    def drop_duplicates(self, panel: Panel, table: Table, table_rows: np.ndarray) -> Panel:
        """Drop exact duplicates from `panel`, whose rows are `table_rows` of `table`. Conflicts raise a UserError."""
        duplicates = 1 + np.flatnonzero((panel.times[1:] == panel.times[:-1]) & (np.diff(panel.series) == 0))
        if not len(duplicates):
            return panel
        current, previous = panel.select_rows(duplicates).values, panel.select_rows(duplicates - 1).values
        differing = duplicates[((current != previous) & (current.notna() | previous.notna())).any(axis=1)]
        conflicts = differing[~is_in_repeated_hour(panel.times, differing)]
        if len(conflicts):
            row = conflicts[0]
            first, second = (table.describe_row(table_rows[index]) for index in (row - 1, row))
            raise UserError(
                f"{table.name} has two different rows for {panel.describe_row(row)}: {first} and {second}. "
                f"{self.duplicate_remedy}"
            )
        if len(differing):
            self.messages.append(
                f"{len(differing):,} rows dropped from the hour that repeats at the end of daylight saving time "
                f"(the first: {panel.describe_row(differing[0])})"
            )
        if len(duplicates) > len(differing):
            self.messages.append(f"{len(duplicates) - len(differing):,} duplicate rows dropped")
        return panel.select_rows(np.delete(np.arange(len(panel.steps)), duplicates))

    def report_missing_values(self, counts: pd.Series) -> None:
        """Add a message with the nonzero `counts` of missing values, which are indexed by column."""
        if counts.any():
            summary = ", ".join(f"{column} {count:,}" for column, count in counts[counts > 0].items())
            self.messages.append(f"missing values, forward-filled and never scored: {summary}")


def read_series_ids(table: Table, columns: list[str]) -> tuple[pd.DataFrame, np.ndarray]:
    """Return the distinct values of `columns` in natural order, and the index among them of each row of `table`."""
    if not columns:
        return pd.DataFrame(index=range(1)), np.zeros(len(table), np.int32)
    ids = pd.DataFrame({column: table.parse_labels(column) for column in columns})
    for column in columns:
        if ids[column].hasnans:
            location = table.describe_row(int(ids[column].isna().argmax()))
            raise UserError(f"{table.name}, {location}: {column} is empty. Fill it in, or delete the row.")
    series = ids.groupby(columns).ngroup().to_numpy(np.int32)
    representative_rows = np.zeros(series.max() + 1, int)
    representative_rows[series] = np.arange(len(series))
    return ids.iloc[representative_rows].astype(str).reset_index(drop=True), series
