"""Labelled sequences of unequal length, as examples of shape (length, channels)."""

import copy
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
import pandas as pd
from torch import Tensor

from seedbed.data.base import Batch, DataSpec, Source, compute_mean_and_std
from seedbed.data.common.duplicates import (
    Clusters,
    find_vector_clusters,
    group_near_duplicates,
    merge_groups,
    standardize_columns,
)
from seedbed.data.common.panel import to_string_list
from seedbed.data.common.table_examples import read_categories
from seedbed.data.readers.layout import describe_skipped
from seedbed.data.readers.tables import Table
from seedbed.data.recordings.columns import classify_channel, exclude_clocks, find_subject_column
from seedbed.data.recordings.reader import Recording, RecordingFiles
from seedbed.data.recordings.transform import RecordingTransform, interpolate_missing, resample_steps
from seedbed.errors import UserError
from seedbed.utils.validation import NonNegativeFloat, PositiveInt

DEFAULT_VAL_SIZE, MIN_VAL_RECORDINGS = 0.15, 20
MAX_COMPARED_STEPS = 64  # in the search for near-duplicates


@dataclass(eq=False, kw_only=True)
class Recordings(RecordingFiles):
    """Recordings as examples (length, channels). If their lengths differ, an extra channel encodes the length.

    Args:
        recording: The column or columns that identify a recording. None means one recording per row.
        time: The column or columns that order a recording's rows. None keeps the file order.
        label: The target column or columns.
        subject: A column whose recordings stay in one split. None detects it, and False disables that.
        channels: The input columns. None selects the numeric ones that vary within recordings and are not clocks.
        length: The number of steps of an example. None fits the longest training recording, outliers excepted.
        align: Whether a shorter recording is left-padded ("pad") or interpolated ("stretch").
        val_size: A fraction or a count. None is 0.15, or 0 if that gives fewer than 20 recordings.
    """

    has_static_examples = True
    is_exportable = True

    kind = "recordings"

    channels: str | list[str] | None = None
    length: PositiveInt | None = None
    align: Literal["pad", "stretch"] = "pad"
    val_size: NonNegativeFloat | None = None  # type: ignore[assignment]

    @property
    def default_scheduler(self) -> str:
        return "cosine"  # without a val split the last epoch is tested, so it must have converged

    def load(self) -> None:
        labels = to_string_list(self.label)
        tables = self.open_splits(labels, [*self.recording_columns, *to_string_list(self.time)])
        task = self.infer_target_task(tables[""], labels)
        self.fitted["channels"] = self.choose_channels(tables[""])
        self.fitted["output_names"] = [tables[""].find_column(column) for column in labels]

        def read_all_recordings() -> list[Recording]:
            return [item for split, table in tables.items() for item in self.read_recordings(table, task, split)]

        recordings = read_all_recordings()
        output_count = self.set_targets(np.array([recording.target for recording in recordings]), task)
        predefined_splits = np.array([recording.split for recording in recordings])
        if self.subject is None:
            self.choose_subject(tables[""], recordings[: np.sum(predefined_splits == "")])
            if "subject" in self.fitted:
                recordings = read_all_recordings()
        if self.val_size is None:
            self.val_size = self.choose_val_size(predefined_splits)
        names = [recording.name for recording in recordings]
        clusters = find_recording_clusters(recordings, self.targets if self.labels else None)
        groups = group_near_duplicates(self, self.group_by_subject(recordings), clusters, names, predefined_splits)
        self.split_examples(names, groups, predefined_splits)

        lengths = np.array([len(recordings[index].values) for index in self.splits["train"]])
        # The quantile keeps one very long recording from making all others mostly padding.
        length = self.fitted["length"] = self.length or int(min(lengths.max(), 2 * np.quantile(lengths, 0.9)))
        self.fitted["unequal"] = bool(lengths.min() < lengths.max())
        self.fit_inputs(recordings)
        self.spec = DataSpec(tuple(self.x.shape[1:]), output_count)
        if self.batch_size is None:
            self.batch_size = int(np.clip(len(lengths) // 50, 16, 64))
        self.messages.append(f"task={task}, from the channels {', '.join(self.fitted['channels'][:20])}")
        if self.fitted["unequal"]:
            self.messages.append(f"{lengths.min():,} to {lengths.max():,} steps, aligned to data.length={length}")

    def fit_inputs(self, recordings: list[Recording]) -> None:
        """Fit the channel and target statistics on `train_splits`, and encode all `recordings`."""
        train_values = np.concatenate([recordings[index].values for index in self.get_train_examples()])
        self.fitted["x"] = list(compute_mean_and_std(train_values))
        self.fit_target_scale()
        self.set_inputs(recordings)

    def prepare_refit(self, train_splits: tuple[str, ...]) -> "Recordings":
        """Return a shallow copy whose scalers are fitted on `train_splits`. The input shape stays the same."""
        if type(self).load is not Recordings.load:  # a subclass may have changed the inputs after they were scaled
            return self
        data = copy.copy(self)
        data.train_splits = [name for name in train_splits if name in self.splits]
        data.fitted, data.messages = dict(self.fitted), []
        data.fit_inputs(self.recordings)
        return data

    def choose_val_size(self, predefined_splits: np.ndarray) -> float:
        """Return the default val size, or 0 if it is so small that early stopping would select an early epoch."""
        if "val" in predefined_splits or DEFAULT_VAL_SIZE * np.sum(predefined_splits == "") >= MIN_VAL_RECORDINGS:
            return DEFAULT_VAL_SIZE
        self.messages.append("too few recordings for a validation split, so the last epoch is tested (data.val_size)")
        return 0

    def choose_channels(self, table: Table) -> list[str]:
        """Return `channels`, or the numeric columns of `table` that change within recordings and are not clocks."""
        labels = {table.find_column(column) for column in to_string_list(self.label)}
        configured_columns = [
            *self.recording_columns,
            *to_string_list(self.time),
            *to_string_list(self.subject or None),
        ]
        reserved_columns = labels | {table.find_column(column) for column in configured_columns}
        requested = [table.find_column(column) for column in to_string_list(self.channels)]
        if leaked_labels := labels.intersection(requested):
            raise UserError(
                f"data.channels names the label '{leaked_labels.pop()}', which leaks the target. Remove it."
            )
        candidates = [name for name in table.columns if name not in reserved_columns]
        indices, names = self.factorize_recordings(table)
        order = self.sort_rows(table, indices, names)
        kinds = {
            name: classify_channel(table.parse_numbers(name)[order], indices[order])
            for name in requested or filter(table.is_numeric, candidates)
        }
        clocks = [name for name, kind in kinds.items() if kind == "clock"]
        if requested:
            if clocks:
                self.record_message(
                    f"data.channels includes {clocks}, which may be clocks that leak the recording order"
                )
            return requested
        channels = [name for name, kind in kinds.items() if kind != "constant"]
        if not (self.fitted.get("wide_layout") and len(channels) == 1):
            channels, messages = exclude_clocks(kinds, has_time=bool(self.time))
            for message in messages:
                self.record_message(message)
        unused = [name for name in candidates if name not in channels]
        self.messages += describe_skipped(unused, "of the columns, as text, clocks or constants (data.channels)")
        if not channels:
            raise UserError(
                f"{table.name} has no column of numbers that change within a recording, apart from clocks. It needs a "
                "row for each recording and time: check data.recording and data.channels, or use data=table."
            )
        return channels

    def choose_subject(self, table: Table, recordings: list[Recording]) -> None:
        """Store in `fitted` a column of `table` that identifies the subjects of its `recordings`, if there is one."""
        indices, names = self.factorize_recordings(table)
        first_rows = np.unique(indices, return_index=True)[1]
        first_row_by_name = dict(zip(names, first_rows, strict=True))
        rows = [first_row_by_name[recording.name] for recording in recordings]
        reserved_columns = {*self.fitted["channels"], *self.fitted["output_names"]}
        attributes = {}
        for name in (name for name in table.columns if name not in reserved_columns):
            codes = table.parse_labels(name).codes
            if (codes == codes[first_rows][indices]).all():
                attributes[name] = (
                    table.parse_numbers(name) if table.is_numeric(name) else read_categories(table, name)
                )[rows]
        means = np.array([interpolate_missing(recording.values).mean(0) for recording in recordings])
        means = standardize_columns(np.nan_to_num(means))
        features = dict(zip(self.fitted["channels"], means.T, strict=True))
        column, messages = find_subject_column(attributes, self.targets[: len(recordings)], features)
        for message in messages:
            self.record_message(message)
        if column:
            self.fitted["subject"] = column

    def group_by_subject(self, recordings: list[Recording]) -> np.ndarray:
        """Return a group for each of `recordings`, shared by those of one subject and by identical ones."""
        subjects = np.array([recording.subject for recording in recordings], dtype=object)
        self.group_keys = {"subject": subjects} if (subjects != "").any() else {}
        codes = np.where(subjects == "", -1 - np.arange(len(subjects)), pd.factorize(subjects)[0])
        return self.compute_groups([recording.values for recording in recordings], codes if self.group_keys else None)

    def set_inputs(self, recordings: list[Recording]) -> None:
        """Store `recordings`, their encoding `x` (n, length, channels), and their unpadded `lengths`."""
        self.recordings, values = recordings, [recording.values for recording in recordings]
        self.x, self.lengths = RecordingTransform(self).encode_recordings(values)
        if missing_count := sum(np.isnan(array).sum() for array in values):
            self.messages.append(f"{missing_count:,} empty cells are interpolated in time")
        resampled = np.flatnonzero(self.lengths != [len(array) for array in values])
        if len(resampled) and self.align == "pad":
            self.messages.append(
                f"resampled {len(resampled):,} of the recordings to {self.x.shape[1]:,} steps, "
                f"such as '{recordings[resampled[0]].name}'"
            )

    def gather(self, examples: Tensor) -> Batch:
        return {"x": self.x.index_select(0, examples), **self.gather_targets(examples)}

    def get_input_columns(self) -> dict[str, list[tuple[str, list[int]]]]:
        return {name: [("x", [index])] for index, name in enumerate(self.fitted["channels"])}

    def read_new_recordings(self, source: Source, task: str | None) -> list[Recording]:
        """Read and encode the recordings of `source`, with their targets if there is a `task`."""
        tables = self.open_new_tables(source, [*self.recording_columns, *self.fitted["channels"]])
        recordings = [recording for table in tables for recording in self.read_recordings(table, task)]
        self.set_inputs(recordings)
        return recordings

    def load_unlabelled(self, source: Source, every_window: bool) -> np.ndarray:
        return self.set_unlabelled([recording.name for recording in self.read_new_recordings(source, task=None)])

    def load_labelled(self, source: Source) -> np.ndarray:
        recordings = self.read_new_recordings(source, self.default_task)
        targets = np.array([recording.target for recording in recordings])
        groups = merge_groups(self.group_by_subject(recordings), find_recording_clusters(recordings))
        return self.set_labelled([recording.name for recording in recordings], targets, groups)

    def baselines(self) -> dict[str, Any]:
        from seedbed.data.common.array_baselines import create_baselines  # scikit-learn is slow to import

        return create_baselines(self)

    def create_transform(self) -> RecordingTransform:
        return RecordingTransform(self)


def find_recording_clusters(recordings: list[Recording], classes: np.ndarray | None = None) -> Clusters:
    """Cluster the near-duplicates among `recordings`, whose class indices are `classes`."""
    step_count = min(MAX_COMPARED_STEPS, max(len(recording.values) for recording in recordings))
    origin = np.nan_to_num(recordings[0].values[0])  # float32 would lose a small signal on a large offset
    centered = (interpolate_missing(recording.values - origin).astype(np.float32) for recording in recordings)
    values = np.array([resample_steps(array, step_count).numpy() for array in centered])
    return find_vector_clusters(standardize_columns(np.nan_to_num(values)), classes)
