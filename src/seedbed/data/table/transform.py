"""The encoding of a table's columns as network inputs, which training, prediction and the ONNX export share."""

from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from seedbed.data.batches import Batch
from seedbed.data.common.target_transform import ExamplesTransform
from seedbed.data.table.calendar_features import CALENDAR_SIZES, compute_calendar_codes
from seedbed.data.table.columns import Columns, encode_categories

CHUNK_ELEMENTS = 2**16  # the intermediate tensors of one chunk fit in the CPU cache


class TableTransform(ExamplesTransform):
    """Encodes the columns of `data`, a `Tabular`, with the state that `fit_encoders` stored in `data.fitted`.

    `x` (rows, width) holds normal scores, target encodings, missing-value flags, then one-hot categories and calendar
    fields. A wide `x` is mostly zero, so training keeps the result of `encode`, and calls `expand` for each batch.
    """

    def declare_inputs(self, data: Any) -> None:
        states, effects, calendar = (data.fitted[key] for key in ("columns", "effects", "calendar"))
        numeric = {name: state for name, state in states.items() if "scores" in state}
        number_names = list(dict.fromkeys([*numeric, *calendar]))
        categories = {name: effects.get(name, states[name])["categories"] for name in states if name not in numeric}
        self.tables = {"numbers": number_names, "categories": categories}
        if number_names:
            description = "the columns under numbers in the metadata; NaN if missing; dates are days since 1970"
            self.add_input("numbers", [len(number_names)], description, torch.float64)
        if categories:
            description = "each value's index in its list under categories in the metadata, or -1 if it is not listed"
            self.add_input("categories", [len(categories)], description, torch.int64)

        self.width, self.numeric_count = 0, len(numeric)
        self.column_indices: dict[str, list[int]] = {name: [] for name in data.fitted["kinds"]}  # into `x`
        for name in numeric:
            self.allocate_block(name, 1)
        for name, state in effects.items():
            self.allocate_block(name, state["effects"].shape[1])
        self.quantile_curves = PiecewiseLinear([(state["values"], state["scores"]) for state in numeric.values()])
        self.text_states = {name: state for name, state in effects.items() if "words" in state}
        self.category_effects = [  # row 0 is the effect of an unknown category
            (list(categories).index(name), torch.tensor(np.pad(state["effects"], [(1, 0), (0, 0)])).float())
            for name, state in effects.items()
            if name in categories
        ]
        flagged = {index: name for index, name in enumerate(numeric) if numeric[name]["has_gaps"]}
        self.flagged_columns = torch.tensor(list(flagged), dtype=torch.int64)
        self.flag_indices = torch.tensor([self.allocate_block(name, 1) for name in flagged.values()], dtype=torch.int64)
        self.allocate_category_blocks(states)
        self.calendar_blocks = [
            (number_names.index(name), field, self.allocate_block(name, CALENDAR_SIZES[field]))
            for name, fields in calendar.items()
            for field in fields
        ]

    def allocate_block(self, name: str, size: int) -> int:
        """Assign the next `size` entries of `x` to the column `name`, and return the index of the first."""
        self.column_indices[name] += range(self.width, self.width + size)
        self.width += size
        return self.width - size

    def allocate_category_blocks(self, states: dict[str, Any]) -> None:
        """Allocate the one-hot blocks of the columns in `states`, and a lookup from category to index in `x`, or -1."""
        lookups = [np.array([-1])]  # for an unknown category of any column
        for name, categories in self.tables["categories"].items():
            one_hot = states[name]["categories"]  # for a target-encoded column, only the frequent categories
            codes = encode_categories(np.array(categories, object), one_hot)
            lookups.append(np.where(codes < 0, -1, self.allocate_block(name, len(one_hot)) + codes))
        sizes = torch.tensor([len(lookup) for lookup in lookups])
        self.category_counts, self.category_offsets = sizes[1:].clone(), sizes.cumsum(0)[:-1]
        self.category_lookup = torch.from_numpy(np.concatenate(lookups))

    def convert_columns(self, columns: Columns) -> dict[str, Tensor]:
        """Return the inputs of `encode` for `columns`. This step handles strings, so the export leaves it out."""
        numbers = [columns[name] for name in self.tables["numbers"]]
        codes = [encode_categories(columns[name], names) for name, names in self.tables["categories"].items()]
        arrays = {"numbers": np.array(numbers).T, "categories": np.array(codes).T}
        inputs = {name: torch.from_numpy(arrays[name]) for name in self.shapes}
        if self.text_states:
            from seedbed.data.table.target_encoding import encode_text  # scikit-learn is slow to import

            effects = [encode_text(columns[name], state) for name, state in self.text_states.items()]
            inputs["text_effects"] = torch.from_numpy(np.hstack(effects)).float()
        return inputs

    def encode(self, inputs: dict[str, Tensor]) -> tuple[Tensor, Tensor]:
        """Return the continuous entries of `x` (rows, count), and the index of each block's 1 (rows, blocks).

        That index is `width` where a block is all zero. `inputs` is a result of `convert_columns`.
        """
        row_count = next(iter(inputs.values())).shape[0]
        continuous, indices = [torch.zeros(row_count, 0)], [torch.zeros(row_count, 0, dtype=torch.int64)]
        if self.numeric_count:
            numbers = inputs["numbers"][:, : self.numeric_count]
            continuous.append(torch.where(numbers.isnan(), 0.0, self.quantile_curves.evaluate(numbers).float()))
        if len(self.flagged_columns):
            indices.append(torch.where(inputs["numbers"][:, self.flagged_columns].isnan(), self.flag_indices, -1))
        if "categories" in inputs:
            codes = inputs["categories"]
            continuous += [effects[codes[:, column] + 1] for column, effects in self.category_effects]
            is_known = (codes >= 0) & (codes < self.category_counts)
            indices.append(self.category_lookup[torch.where(is_known, self.category_offsets + codes, 0)])
        if "text_effects" in inputs:
            continuous.append(inputs["text_effects"])
        for column, field, start in self.calendar_blocks:
            codes = compute_calendar_codes(inputs["numbers"][:, column : column + 1], field)
            indices.append(torch.where(codes < 0, -1, start + codes))
        one_indices = torch.cat(indices, dim=1)
        return torch.cat(continuous, dim=1), torch.where(one_indices < 0, self.width, one_indices)

    def encode_in_chunks(self, inputs: dict[str, Tensor]) -> tuple[Tensor, Tensor]:
        """Return the result of `encode` for `inputs`, with bounded intermediate memory."""
        chunk_size = max(1, CHUNK_ELEMENTS // len(self.column_indices))
        chunks = zip(*(tensor.split(chunk_size) for tensor in inputs.values()), strict=True)
        encoded = [self.encode(dict(zip(inputs, chunk, strict=True))) for chunk in chunks]
        return torch.cat([chunk[0] for chunk in encoded]), torch.cat([chunk[1] for chunk in encoded])

    def expand(self, continuous: Tensor, one_indices: Tensor) -> Tensor:
        """Return `x` (rows, width) for `continuous` and `one_indices`, as `encode` returns them."""
        if not one_indices.shape[1]:
            return continuous
        x = F.pad(continuous, (0, self.width + 1 - continuous.shape[1]))
        return x.scatter_(1, one_indices, 1.0)[:, :-1].contiguous()

    def get_raw_inputs(self, data: Any, examples: np.ndarray, batch: Batch) -> dict[str, Any]:
        return self.convert_columns({name: values[examples] for name, values in data.raw_columns.items()})

    def forward(self, inputs: dict[str, Tensor]) -> Batch:
        return {"x": self.expand(*self.encode(inputs))}


class PiecewiseLinear:
    """`np.interp` for each column, through that column's (knots, values) in `curves`.

    It computes in float64, because adjacent knots may be equal in float32.
    """

    def __init__(self, curves: list[tuple[np.ndarray, np.ndarray]]) -> None:
        sizes = np.array([len(knots) for knots, _ in curves], np.int64)
        self.first, self.last = torch.tensor(sizes.cumsum() - sizes), torch.tensor(sizes.cumsum() - 1)
        self.step_count = int(sizes.max(initial=1) - 1).bit_length()
        knots, values = (np.concatenate([[], *(curve[axis] for curve in curves)]) for axis in (0, 1))
        with np.errstate(all="ignore"):  # at the last knot of a curve, whose slope is set to 0 below
            slopes = np.diff(values, append=0) / np.diff(knots, append=0)
        self.knots, self.values, self.slopes = map(torch.from_numpy, (knots, values, slopes))
        self.slopes[self.last] = 0
        self.low, self.high = self.knots[self.first], self.knots[self.last]

    def evaluate(self, x: Tensor) -> Tensor:
        """Return the curves' values at `x` (rows, columns). Each curve is constant beyond its outer knots."""

        def gather(table: Tensor, indices: Tensor) -> Tensor:
            return table.index_select(0, indices.flatten()).view_as(indices)

        x = x.contiguous().maximum(self.low).minimum(self.high)
        index = self.first.expand_as(x)
        for step in reversed(range(self.step_count)):  # a binary search: ONNX has no searchsorted
            candidate = (index + 2**step).minimum(self.last)
            index = torch.where(gather(self.knots, candidate) <= x, candidate, index)
        return gather(self.slopes, index) * (x - gather(self.knots, index)) + gather(self.values, index)
