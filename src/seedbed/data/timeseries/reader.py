"""Reading a forecasting table into a `Panel`, and appending the rows that a forecast of the future needs."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from seedbed.data.base import Source
from seedbed.data.common.panel import Panel, to_string_list
from seedbed.data.common.panel_reader import PanelReader, create_component
from seedbed.data.readers.tables import Table
from seedbed.data.timeseries import grid
from seedbed.data.timeseries.resampler import Resampler
from seedbed.data.timeseries.schema import TRAIN_FLAG_COLUMN, WIDE_TARGET_COLUMN, ForecastSchema
from seedbed.errors import UserError

MAX_LISTED_COLUMNS = 12


@dataclass(kw_only=True)
class ForecastReader(PanelReader):
    """Reads the columns of `schema`. If `is_training`, it fits formats and the timeline; otherwise it applies them.

    The other fields are config keys of `TimeSeries`.
    """

    duplicate_remedy = (
        "List every column that identifies a series in data.series, or set data.aggregate to sum, mean or last."
    )

    schema: ForecastSchema
    is_training: bool
    train_flag: str | None
    only: dict | None
    aggregate: str | None
    absent: str | None

    def read(self, source: Source) -> Panel:
        """Return a row for each period of each series in `source`, from its first known target. Gaps hold NaN."""
        schema, resampler = self.schema, create_component(Resampler, self)
        panel = self.read_rows(source)
        panel = resampler.aggregate_periods(panel, list(schema.target_keys))
        panel = resampler.assign_steps(panel, list(schema.target_keys))
        if schema.is_wide:
            id_column = "column" if "series" in panel.ids else "series"
            panel = grid.stack_columns(panel, schema.target_keys, id_column, WIDE_TARGET_COLUMN)
        panel = self.trim_series(panel)
        self.check_static_covariates(panel)
        return resampler.fill_gaps(panel, schema.target_column)

    def read_rows(self, source: Source) -> Panel:
        """Return the parsed rows of `source`, sorted but not yet on a time grid."""
        schema = self.schema
        if not schema.targets:
            raise UserError("data.target is empty. Name the column to forecast, or a list of columns.")
        if self.aggregate:  # daily totals follow the local day
            self.fitted.setdefault("inferred_formats", {"clock": "local"})
        table, times = self.open_table(source, [*schema.targets, *schema.series, *schema.covariates])
        values: dict = {key: table.parse_numbers(name) for key, name in schema.target_keys.items()}
        if self.is_training:
            self.fitted["numeric_covariates"] = [name for name in schema.covariates if table.is_numeric(name)]
        values |= {name: self.read_covariate(table, name) for name in schema.covariates}
        if self.is_training:
            self.check_target_leaks(table, values)
            if self.train_flag:
                values[TRAIN_FLAG_COLUMN] = table.parse_booleans(self.train_flag)
            self.report_unused_columns(table)
        panel = self.build_panel(table, times, schema.series, values, keep_duplicates=bool(self.aggregate))
        # Rows after the last known target request forecasts, so their empty cells are expected.
        has_target = panel.values[list(schema.target_keys)].notna().any(axis=1)
        is_past = panel.times <= panel.times[has_target].max()
        self.report_missing_values(panel.values.isna()[is_past].sum().rename(schema.target_keys))
        return panel

    def read_covariate(self, table: Table, name: str) -> np.ndarray | pd.Categorical:
        """Parse the column `name` of `table` with the type that it had in training."""
        if not self.is_training and name in self.schema.future and not table.has_column(name):
            raise UserError(
                f"The model needs the future covariate {name}, and {table.name} has no such column. "
                "Add it, with a row for each date to forecast and an empty target there."
            )
        return table.parse_numbers(name) if name in self.fitted["numeric_covariates"] else table.parse_labels(name)

    def report_unused_columns(self, table: Table) -> None:
        """Add a message with the columns of `table` that no config key names."""
        keys = (self.time, self.schema.targets, self.schema.series, self.schema.covariates, self.train_flag)
        used = {table.find_column(name) for key in keys for name in to_string_list(key)}
        unused = [name for name in table.columns if name not in used]
        if len(unused) > MAX_LISTED_COLUMNS:
            unused[MAX_LISTED_COLUMNS:] = ["..."]
        if unused:
            self.messages.append(f"columns not used: {', '.join(unused)}")

    def check_target_leaks(self, table: Table, values: dict) -> None:
        """Raise a UserError if a column of `table` that is known in advance equals a target in the parsed `values`."""
        for key, target in self.schema.target_keys.items():
            for name in self.schema.future + self.schema.static + self.schema.series:
                is_same_column = table.find_column(name) == table.find_column(target)
                column = values.get(name)
                is_copy = isinstance(column, np.ndarray) and np.array_equal(column, values[key], equal_nan=True)
                if is_same_column or (is_copy and pd.Series(values[key]).nunique() > 1):
                    raise UserError(
                        f"{name} is the target{'' if is_same_column else ' under another name'}: as a column known in "
                        "advance it would leak the target. Remove it from data.future, data.static and data.series."
                    )

    def check_static_covariates(self, panel: Panel) -> None:
        """Raise a UserError if a static covariate changes within a series of `panel`."""
        for name in self.schema.static:
            is_changing = panel.values[name].groupby(panel.series).nunique().to_numpy() > 1
            if is_changing.any():
                raise UserError(
                    f"{name} is in data.static, but it changes within the series "
                    f"{panel.get_series_names()[is_changing.argmax()]}. Move it to data.past or data.future."
                )

    def select_series(self, panel: Panel) -> np.ndarray:
        """Return the mask of the series of `panel` that match `only`."""
        is_selected = np.ones(len(panel.ids), bool)
        if self.only is None:
            return is_selected
        if panel.ids.columns.empty:
            raise UserError(f"data.only={self.only} selects among series. Name their columns in data.series.")
        example = f"'+data.only={{{panel.ids.columns[0]}:{panel.ids.iat[0, 0]}}}'"
        if not isinstance(self.only, dict):
            raise UserError(f"data.only={self.only} must name a column and its value, as in {example}.")
        for name, values in self.only.items():
            if name not in panel.ids:
                raise UserError(f"data.only names {name}, which is not in data.series. Write it as in {example}.")
            is_selected &= panel.ids[name].isin(to_string_list(values)).to_numpy()
        if not is_selected.any():
            raise UserError(f"No series matches data.only={self.only}. One that exists is {example}.")
        return is_selected

    def trim_series(self, panel: Panel) -> Panel:
        """Drop the rows before each series' first known target and, in training, those after the last of `panel`."""
        has_target = panel.values[self.schema.target_column].notna().to_numpy()
        row_mask = panel.forward_fill(self.schema.target_column).notna().to_numpy()
        is_selected = np.ones(len(panel.ids), bool)
        if self.is_training and has_target.any():
            is_selected = self.select_series(panel)
            row_mask = row_mask & is_selected[panel.series] & (panel.steps <= panel.steps[has_target].max())
        if not row_mask.any():
            raise UserError(f"The target column {', '.join(self.schema.targets)} has no values.")
        if row_mask.all():
            return panel
        panel = panel.select_rows(np.flatnonzero(row_mask))
        remaining_series, panel.series = np.unique(panel.series, return_inverse=True)
        is_dropped = is_selected & ~np.isin(np.arange(len(panel.ids)), remaining_series)
        if is_dropped.any():
            names = panel.format_series_names(is_dropped)
            self.messages.append(f"{is_dropped.sum():,} series without target values dropped ({names})")
        panel.ids = panel.ids.iloc[remaining_series].reset_index(drop=True)
        return panel

    def extend_to_future(self, panel: Panel, horizon: int) -> tuple[Panel, np.ndarray]:
        """Return `panel` with `horizon` rows after each series' last known target, and the first of those rows."""
        target_rows = np.flatnonzero(panel.values[self.schema.target_column].notna())
        last_target_rows = target_rows[np.diff(panel.series[target_rows], append=-1) != 0]
        history_lengths = last_target_rows - panel.get_first_rows() + 1
        is_last_row = panel.get_last_row_mask()
        future_row_counts = np.flatnonzero(is_last_row) - last_target_rows

        end_steps = panel.steps[last_target_rows]
        is_discontinued = (end_steps < end_steps.max() - max(self.timeline.season, horizon)) & (future_row_counts == 0)
        if is_discontinued.any():
            effect = "get no forecast without future covariates" if self.schema.future else "so do their forecasts"
            names = panel.format_series_names(is_discontinued)
            self.messages.append(f"{is_discontinued.sum():,} series end long before the others, and {effect} ({names})")
        is_skipped = is_discontinued & bool(self.schema.future)

        insert_counts = np.zeros(len(panel.steps), int)
        insert_counts[is_last_row] = np.maximum(horizon - future_row_counts, 0)
        panel, _ = grid.insert_rows(panel, self.timeline, insert_counts)
        offsets = np.arange(len(panel.steps)) - (panel.get_first_rows() + history_lengths)[panel.series]
        rows = np.flatnonzero(~is_skipped[panel.series] & (offsets < horizon))
        panel, offsets = panel.select_rows(rows), offsets[rows]
        self.check_future_covariates(panel, offsets >= 0, horizon)
        return panel, np.flatnonzero(offsets == 0)

    def check_future_covariates(self, panel: Panel, is_future: np.ndarray, horizon: int) -> None:
        """Raise a UserError if a future covariate is missing in the rows `is_future` of `panel`."""
        for name in self.schema.future:
            missing_rows = np.flatnonzero(is_future & panel.values[name].isna().to_numpy())
            if len(missing_rows):
                raise UserError(
                    f"The future covariate {name} is missing for {panel.describe_row(missing_rows[0])}. Add a row "
                    f"for each of the {horizon} dates to forecast, with {', '.join(self.schema.future)} "
                    f"filled in and {', '.join(self.schema.targets)} empty."
                )
