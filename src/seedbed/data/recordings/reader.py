"""Reads each layout of data=recordings as a table with a row per time step, and divides that into recordings."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import ClassVar, Literal

import numpy as np
import pandas as pd

from seedbed.data.common.panel import to_string_list
from seedbed.data.common.table_examples import TableExamples, read_categories
from seedbed.data.readers import sequences
from seedbed.data.readers.files import find_file, get_uncompressed_suffix, require_file
from seedbed.data.readers.layout import describe_skipped
from seedbed.data.readers.tables import TABLE_SUFFIXES, Table
from seedbed.errors import UserError

DEFAULT_RECORDING = "recording"


@dataclass
class Recording:
    """One sequence in original units."""

    name: str
    subject: str
    values: np.ndarray  # (time, channels), with NaN for empty cells
    target: np.ndarray | None
    split: str


@dataclass(eq=False, kw_only=True)
class RecordingFiles(TableExamples):
    """Reads long tables, wide tables, .ts files and the UCR layout. `recording=None` forces the wide layout."""

    file_suffixes: ClassVar[tuple[str, ...]] = (*TABLE_SUFFIXES, ".ts")

    recording: str | list[str] | None = DEFAULT_RECORDING
    time: str | list[str] | None = None
    label: str | list[str] = "label"
    subject: str | Literal[False] | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        self.declared_task: str | None = None  # by a .ts or UCR file

    @property
    def recording_columns(self) -> list[str]:
        """The columns that identify a recording in a table from `open_table`."""
        return to_string_list(self.recording) or [DEFAULT_RECORDING]

    def open_table(self, source: Path | pd.DataFrame, expected: Sequence[str]) -> Table:
        """Return `source` with a row per recording and time step. `expected` names help to find its header."""
        if (
            not isinstance(source, pd.DataFrame)
            and (table := self.read_sequence_file(require_file(Path(source)))) is not None
        ):
            return table
        table = super().open_table(source, expected)
        configured_columns = [
            *self.recording_columns,
            *to_string_list(self.label),
            *to_string_list(self.subject or None),
            *to_string_list(self.time),
        ]
        reserved_columns = {table.find_column(column) for column in configured_columns if table.has_column(column)}
        step_columns = sequences.find_step_columns([name for name in table.columns if name not in reserved_columns])
        if not self.is_wide(table, step_columns, reserved_columns):
            return table
        self.fitted["wide_layout"] = True
        spans = ", ".join(f"{names[0]} to {names[-1]}" for names in list(step_columns.values())[:5])
        self.record_message(f"{table.name} has one recording per row, whose steps are the columns {spans}")
        return sequences.melt_steps(table, step_columns, self.recording_columns[0], to_string_list(self.time))

    def read_sequence_file(self, path: Path) -> Table | None:
        """Return the table of `path` if it is a .ts file or has the UCR layout."""
        if path.is_dir():
            return None
        content = (sequences.read_ts if get_uncompressed_suffix(path) == ".ts" else sequences.read_ucr)(
            path, self.encoding
        )
        if content is None:
            return None
        self.declared_task = self.declared_task or content.task
        self.fitted["wide_layout"] = True
        test_path = path.with_name(path.name.replace("_TRAIN", "_TEST"))
        if self.files == [path] and test_path != path and find_file(test_path):
            self.record_message(f"{test_path.name} is not read. For the published split, set data.path={path.parent}")
        table = sequences.build_long_table(
            content, path.name, self.recording_columns[0], to_string_list(self.time), to_string_list(self.label)[0]
        )
        return replace(table, missing=["?", *to_string_list(self.missing)])

    def is_wide(self, table: Table, step_columns: dict[str, list[str]], reserved_columns: set[str]) -> bool:
        """Return whether each row of `table` is a recording of `step_columns`. It ignores `reserved_columns`."""
        if self.recording is None and not step_columns:
            raise UserError(
                f"data.recording=null needs one recording per row, and {table.name} has fewer than "
                f"{sequences.MIN_STEP_COUNT} numbered columns such as t0, t1, ... Set data.recording to a column."
            )
        if not step_columns or any(map(table.has_column, to_string_list(self.time))):
            return False
        if self.recording is None:
            return True
        if "channels" in self.fitted and not self.fitted.get("wide_layout"):
            return False  # the model was trained on a long table
        if all(map(table.has_column, self.recording_columns)):
            id_columns = filter(table.has_column, [*self.recording_columns, *to_string_list(self.subject or None)])
            return not table.frame[[table.find_column(column) for column in id_columns]].duplicated().any()
        if self.recording != DEFAULT_RECORDING:
            return False
        reserved_columns = reserved_columns.union(*step_columns.values())
        for name in (
            () if self.fitted.get("wide_layout") else (name for name in table.columns if name not in reserved_columns)
        ):
            codes = table.parse_labels(name).codes
            if 2 < len(set(codes)) <= len(table) / 2:
                first, *_, last = next(iter(step_columns.values()))
                raise UserError(
                    f"{table.name} has no column '{DEFAULT_RECORDING}', and its layout is ambiguous. If each row is a "
                    f"time step, set data.recording to the column that identifies recordings, such as '{name}'. "
                    f"If each row is a recording with the steps {first} to {last}, set data.recording=null."
                )
        return True

    def infer_target_task(self, table: Table, columns: list[str]) -> str:
        """Return `task`, else the task that the file declares, else the one inferred from `columns` of `table`."""
        return self.task or self.declared_task or super().infer_target_task(table, columns)

    def factorize_recordings(self, table: Table) -> tuple[np.ndarray, list[str]]:
        """Return each row's recording index in `table`, and the recording names. IDs are unique per subject."""
        subject = [self.subject] if self.subject and table.has_column(self.subject) else []
        ids = {column: read_categories(table, column) for column in [*subject, *self.recording_columns]}
        for column, names in ids.items():
            if (names == "").any():
                raise UserError(
                    f"{table.name}, {table.describe_row(int((names == '').argmax()))}: '{column}' is empty. Fill it."
                )
        recording_indices, unique_ids = pd.MultiIndex.from_arrays(list(ids.values())).factorize()
        return recording_indices, ["/".join(name) for name in unique_ids]

    def sort_rows(self, table: Table, recording_indices: np.ndarray, names: list[str]) -> np.ndarray:
        """Return the row indices of `table`, sorted by `recording_indices` and then by time or file order."""
        columns = to_string_list(self.time)
        if not columns:
            return np.argsort(recording_indices, kind="stable")
        is_numeric = len(columns) == 1 and table.is_numeric(columns[0])
        times = table.parse_numbers(columns[0]) if is_numeric else table.parse_times(columns).to_numpy()
        if pd.isna(times).any():
            raise UserError(
                f"{table.name}, {table.describe_row(int(pd.isna(times).argmax()))}: the time is empty. Fill it."
            )
        order = np.lexsort((times, recording_indices))
        duplicates = np.flatnonzero((np.diff(recording_indices[order]) == 0) & (times[order][1:] == times[order][:-1]))
        if len(duplicates):
            first, second = order[duplicates[0] : duplicates[0] + 2]
            raise UserError(
                f"{table.name}: {table.describe_row(first)} and {table.describe_row(second)} have the same time in "
                f"recording '{names[recording_indices[first]]}'. "
                "List in data.recording all the columns that identify a recording."
            )
        return order

    def read_recordings(self, table: Table, task: str | None, split: str = "") -> list[Recording]:
        """Return the recordings of `table`, assigned to `split`. With a `task`, only those with a label in some row."""
        recording_indices, names = self.factorize_recordings(table)
        order = self.sort_rows(table, recording_indices, names)
        values = np.column_stack([table.parse_numbers(column) for column in self.fitted["channels"]])
        subject = self.subject or self.fitted.get("subject")
        subjects = read_categories(table, subject) if subject and table.has_column(subject) else None
        y, has_target = self.read_targets(table, to_string_list(self.label), task) if task else (None, None)
        recordings, unlabelled = [], []
        for name, rows in zip(names, np.split(order, np.cumsum(np.bincount(recording_indices))[:-1]), strict=True):
            target = None
            if y is not None and has_target is not None:
                labelled_rows = rows[has_target[rows]]
                if not len(labelled_rows):
                    unlabelled.append(name)
                    continue
                target = y[labelled_rows[0]]
                is_different = (y[labelled_rows] != target).reshape(len(labelled_rows), -1).any(axis=1)
                if is_different.any():
                    raise UserError(
                        f"{table.name}: recording '{name}' has different labels at "
                        f"{table.describe_row(labelled_rows[0])} and "
                        f"{table.describe_row(labelled_rows[is_different.argmax()])}. "
                        "Give each recording one label, or check data.recording."
                    )
            recordings.append(
                Recording(name, "" if subjects is None else subjects[rows[0]], values[rows], target, split)
            )
        if not recordings:
            raise UserError(f"{table.name} has no recording with a label. Check data.label.")
        messages = table.notes + describe_skipped(unlabelled, f"recordings of {table.name} with no label")
        self.messages += [message for message in messages if message not in self.messages]
        return recordings
