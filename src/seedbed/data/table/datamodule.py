"""The DataModule of a table: each row is an example, and its columns hold numbers, categories, dates or text."""

import copy
from contextlib import suppress
from dataclasses import dataclass, fields, replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from seedbed.data.base import Batch, DataSpec, Source
from seedbed.data.common.column_statistics import encode_targets
from seedbed.data.common.entity_columns import classify_name, is_category_code
from seedbed.data.common.panel import to_string_list
from seedbed.data.common.table_examples import TableExamples, read_categories
from seedbed.data.readers.layout import describe_skipped
from seedbed.data.readers.tables import Table
from seedbed.data.table import columns
from seedbed.data.table.columns import ColumnRoles, Columns
from seedbed.data.table.encoding import fit_encoders
from seedbed.data.table.splitter import TableSplitter
from seedbed.data.table.total_rows import find_total_rows
from seedbed.data.table.transform import TableTransform
from seedbed.errors import UserError
from seedbed.utils.validation import StrictBool


@dataclass(eq=False, kw_only=True)
class Tabular(TableExamples):
    """A table with one example per row. `TableExamples` documents the remaining arguments.

    Args:
        target: The column to predict, or a list of columns.
        ignore: Columns that are not inputs.
        keep: Columns that are inputs although they resemble an ID, or are the group or time column.
        categorical: Numeric columns whose values are category codes, such as postcodes.
        group: A column such as the patient. Rows that share its value stay in one split.
        time: The column, or the date and time columns, to split by: the latest rows are the test split.
        independent: Whether to skip the detection of near-duplicates, entity columns and a time column.
    """

    kind = "table"
    has_static_examples = True
    is_exportable = True

    target: str | list[str] = "target"
    ignore: str | list[str] | None = None
    keep: str | list[str] | None = None
    categorical: str | list[str] | None = None
    group: str | None = None
    time: str | list[str] | None = None
    independent: StrictBool = False

    def load(self) -> None:
        if self.group and self.time:
            raise UserError(f"data.group={self.group} and data.time={self.time} each define the split. Set only one.")
        target_names = to_string_list(self.target)
        by_split = self.open_splits(target_names, to_string_list(self.group or self.time))
        tables = [self.drop_total_rows(table) for table in by_split.values()]
        task = self.infer_target_task(tables[0], target_names)
        tables, y = self.select_labelled_rows(tables, task)
        self.spec = DataSpec((), self.set_targets(y, task))
        roles = self.resolve_roles(tables[0])
        self.fitted["output_names"] = roles.target

        inputs = self.select_input_columns(tables, roles)
        given = np.repeat(list(by_split), [len(table) for table in tables])
        splitter = TableSplitter(self, tables, inputs)
        clusters = splitter.select_split_columns(roles, given, self.independent)
        splitter.split_rows(self.get_row_names(tables), clusters, given)

        self.fit_inputs(self.drop_split_columns(tables, roles, inputs))
        if self.batch_size is None:
            self.batch_size = int(np.clip(2 ** round(np.log2(len(self.splits["train"]) / 64)), 16, 256))
        self.report_columns(task)

    def drop_total_rows(self, table: Table) -> Table:
        """Return `table` without its rows of totals and subtotals, and record them in a message."""
        rows = find_total_rows(table, to_string_list(self.target))
        locations = [table.describe_row(row) for row in rows]
        for message in describe_skipped(locations, f"of {table.name} as totals of other rows"):
            self.record_message(message)
        return replace(table, frame=table.frame.drop(table.frame.index[rows])) if len(rows) else table

    def select_labelled_rows(self, tables: list[Table], task: str) -> tuple[list[Table], np.ndarray]:
        """Return `tables` without the rows that lack a target, and the remaining rows' targets for `task`."""
        labelled, targets = [], []
        for table in tables:
            y, is_labelled = self.read_targets(table, to_string_list(self.target), task)
            labelled.append(self.drop_unlabelled_rows(table, is_labelled))
            targets.append(y[is_labelled])
        return labelled, np.concatenate(targets)

    def resolve_roles(self, table: Table) -> ColumnRoles:
        """Return the columns of `table` that the config keys name."""
        configured = (to_string_list(getattr(self, role.name)) for role in fields(ColumnRoles))
        roles = ColumnRoles(*([table.find_column(name) for name in names] for names in configured))
        if conflicts := set(roles.keep) & {*roles.target, *roles.ignore}:
            raise UserError(f"data.keep names '{conflicts.pop()}', which is a target or is in data.ignore. Remove it.")
        return roles

    def select_input_columns(self, tables: list[Table], roles: ColumnRoles) -> Columns:
        """Return the input columns of `tables`, given their `roles`. The first table decides each column's kind."""
        table, inputs, kinds, id_names = tables[0], {}, {}, []
        scores = encode_targets(self.targets[: len(table)]).scores
        excluded = {*roles.target, *roles.ignore, *roles.group, *roles.time} - set(roles.keep)
        for name in table.columns:
            has_id_name, is_kept = bool(columns.ID_NAME_PATTERN.search(name)), name in roles.keep
            if name in excluded:
                if has_id_name and name in roles.ignore:
                    id_names.append(name)
                continue
            if name in roles.categorical:
                kind, values = "category", read_categories(table, name)
            else:
                kind, values = columns.detect_column(table, name)
            if kind == "category" and not (name in roles.categorical or has_id_name) and columns.is_free_text(values):
                kind = "text"
            elif not is_kept and columns.is_id(name, kind, values):
                self.record_message(f"dropped '{name}', which looks like an ID; to use it, list it in data.keep")
                id_names.append(name)
                continue
            elif kind == "number" and (is_category_code(name, values, scores) or (has_id_name and not is_kept)):
                kind, values = "category", read_categories(table, name)
            kinds[name], inputs[name] = kind, columns.read_optional_column(tables, name, kind, values)
        self.fitted["kinds"], self.fitted["id_column"] = kinds, id_names[0] if id_names else None
        if not kinds and not self.time:
            raise UserError(f"{table.name} has no input column left. Check data.ignore={roles.ignore} and data.keep.")
        self.messages += dict.fromkeys(message for table in tables for message in table.notes)
        return inputs

    def drop_split_columns(self, tables: list[Table], roles: ColumnRoles, inputs: Columns) -> Columns:
        """Return `inputs` without the group and time columns of `tables`, unless `roles` keeps them.

        A date column remains as the kind "calendar", for its calendar features.
        """
        kinds, time_names = self.fitted["kinds"], self.fitted["time_columns"]
        # A measurement that happens to identify a group, such as a height, is still a feature.
        labels = [name for name in self.group_keys if kinds.get(name) == "category" or classify_name(name) != "unknown"]
        dropped = {*labels, *time_names} - set(roles.keep)
        if self.time or not dropped.issuperset(kinds):
            self.fitted["kinds"] = kinds = {name: kind for name, kind in kinds.items() if name not in dropped}
        inputs = {name: inputs[name] for name in kinds}
        self.require_inputs(tables)
        if len(time_names) == 1 and (name := time_names[0]) not in (*roles.ignore, *kinds):
            with suppress(UserError):
                kind, days = columns.detect_column(tables[0], name)
                if kind == "date" and all(table.has_column(name) for table in tables):
                    inputs[name], kinds[name] = columns.read_optional_column(tables, name, kind, days), "calendar"
        return inputs

    def require_inputs(self, tables: list[Table]) -> None:
        """Raise a UserError if one of `tables` lacks an input column."""
        for table in tables:
            for name in self.fitted["kinds"]:
                table.find_column(name)

    def get_row_names(self, tables: list[Table]) -> list[str]:
        """Return the ID of each row of `tables`, or else its file name and row number."""
        column, names = self.fitted["id_column"], []
        for table in tables:
            if column is not None and table.has_column(column):
                names += list(read_categories(table, column))
            else:
                names += [f"{table.name} {table.row_label} {number}" for number in table.frame.index.tolist()]
        return names

    def fit_inputs(self, inputs: Columns) -> None:
        """Fit the encoders and the target scale on the splits in `train_splits`, and encode the columns `inputs`."""
        train, kinds = self.get_train_examples(), self.fitted["kinds"]
        train_inputs = {name: values[train] for name, values in inputs.items()}
        state, cross_fitted = fit_encoders(kinds, train_inputs, self.targets[train], self.groups[train])
        # A time column without calendar effects is not an input, so new rows do not need it.
        kinds = {name: kind for name, kind in kinds.items() if kind != "calendar" or name in state["calendar"]}
        if not kinds:
            raise UserError(f"{self.path} has no input column left. Check data.ignore={self.ignore} and data.keep.")
        self.fitted |= state | {"kinds": kinds}
        self.fit_target_scale()
        self.set_inputs({name: inputs[name] for name in kinds})
        self.continuous[train, self.transform.numeric_count :] = torch.from_numpy(cross_fitted).float()
        self.spec = replace(self.spec, shape=(self.transform.width,), continuous=self.continuous.shape[1])

    def prepare_refit(self, train_splits: tuple[str, ...]) -> "Tabular":
        """Return a shallow copy whose categories, encoders and target scale are fitted on `train_splits`."""
        if type(self).load is not Tabular.load:  # a subclass may have changed the inputs after they were encoded
            return self
        data = copy.copy(self)
        data.train_splits, data.fitted = [name for name in train_splits if name in self.splits], dict(self.fitted)
        data.fit_inputs(self.raw_columns)
        return data

    def report_columns(self, task: str) -> None:
        """Add messages on `task`, the kinds and encodings of the columns, and any column that leaks the target."""
        kinds, train = self.fitted["kinds"], self.splits["train"]
        self.messages.append(f"task={task}")
        for kind in dict.fromkeys(kinds.values()):
            names = [name for name in kinds if kinds[name] == kind]
            suffix = f" and {len(names) - 8:,} more" if len(names) > 8 else ""
            self.messages.append(f"{kind} columns: {', '.join(names[:8])}{suffix}")
        for name, calendar_fields in self.fitted["calendar"].items():
            self.messages.append(f"calendar features of '{name}': {', '.join(calendar_fields)}")
        if self.fitted["effects"]:
            self.messages.append(f"target encoded with cross-fitting: {', '.join(list(self.fitted['effects'])[:8])}")
        targets = self.targets[train].reshape(len(train), -1).T
        for name in self.fitted["columns"]:
            if any(columns.is_target_leak(self.raw_columns[name][train], y, task != "regression") for y in targets):
                self.record_message(
                    f"'{name}' alone determines the target: if it is unknown at prediction time, list it in data.ignore"
                )

    def set_inputs(self, inputs: Columns) -> None:
        """Encode the columns `inputs` with the state in `fitted`."""
        self.raw_columns, self.transform = inputs, TableTransform(self)
        self.continuous, self.one_indices = self.transform.encode_in_chunks(self.transform.convert_columns(inputs))

    def get_inputs(self, examples: Tensor) -> Tensor:
        """Return the network inputs (examples, width) for the indices `examples`."""
        return self.transform.expand(self.continuous[examples], self.one_indices[examples])

    def gather(self, examples: Tensor) -> Batch:
        return {"x": self.get_inputs(examples), **self.gather_targets(examples)}

    def get_input_columns(self) -> dict[str, list[tuple[str, list[int]]]]:
        return {name: [("x", indices)] for name, indices in self.transform.column_indices.items()}

    def read_new_inputs(self, tables: list[Table]) -> TableSplitter:
        """Encode the inputs of `tables`, report values that training did not contain, and return their splitter."""
        self.require_inputs(tables)
        inputs = {name: columns.read_optional_column(tables, name, kind) for name, kind in self.fitted["kinds"].items()}
        self.messages += dict.fromkeys(message for table in tables for message in table.notes)
        self.set_inputs(inputs)
        for name, state in self.fitted["columns"].items():
            if "categories" in state:
                codes = columns.encode_categories(inputs[name], self.transform.tables["categories"][name])
                if unseen := sorted(set(inputs[name][codes < 0])):
                    listed = ", ".join(repr(category) if category else "a missing value" for category in unseen[:5])
                    self.messages.append(f"'{name}' has categories that are unseen or too rare in training: {listed}")
            elif not state["has_gaps"] and (missing_count := np.isnan(inputs[name]).sum()):
                self.messages.append(
                    f"'{name}' has {missing_count:,} missing values, and had none in training: the median is imputed"
                )
        return TableSplitter(self, tables, inputs)

    def load_unlabelled(self, source: Source, every_window: bool) -> np.ndarray:
        tables = self.open_new_tables(source, list(self.fitted["kinds"]))
        splitter = self.read_new_inputs(tables)
        self.times = None
        with suppress(UserError):  # the time is optional unless it is an input
            self.times = splitter.read_times()
        return self.set_unlabelled(self.get_row_names(tables))

    def load_labelled(self, source: Source) -> np.ndarray:
        tables = [self.drop_total_rows(table) for table in self.open_new_tables(source, to_string_list(self.target))]
        tables, y = self.select_labelled_rows(tables, self.default_task)
        splitter = self.read_new_inputs(tables)
        examples = self.set_labelled(self.get_row_names(tables), y)
        splitter.group_new_rows()
        return examples

    def baselines(self) -> dict[str, Any]:
        from seedbed.data.table.baselines import create_baselines  # scikit-learn is slow to import

        return create_baselines(self)

    def create_transform(self) -> TableTransform:
        transform = TableTransform(self)
        if name := next(iter(transform.text_states), None):
            raise UserError(
                f"The column '{name}' is free text, and ONNX has no tokenizer for it. "
                f"Use seedbed predict, or train again with 'data.ignore=[{name}]'."
            )
        return transform
