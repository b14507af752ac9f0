"""Reading a run-to-failure table: its sensors, its failures, and the clock on which life is measured."""

from dataclasses import asdict, dataclass
from functools import cached_property

import numpy as np
import pandas as pd

from seedbed.data.base import Source
from seedbed.data.common.panel import Panel, to_string_list
from seedbed.data.common.panel_reader import PanelReader
from seedbed.data.readers.frequencies import AdjacentTimes, IrregularTimesError, infer_timeline
from seedbed.data.readers.tables import Table
from seedbed.data.readers.timeline import DAY, HOUR, MINUTE, SECOND, Timeline
from seedbed.data.run_to_failure.leaks import LeakFinder
from seedbed.errors import UserError

FAILED_COLUMN = "<failed>"
TIME_UNITS = {"days": DAY, "hours": HOUR, "seconds": SECOND}


@dataclass
class Fleet:
    """The sensor histories of some machines. Each machine is a series of `panel`."""

    panel: Panel
    clock: np.ndarray  # per row: its time, in the unit of remaining life
    sensors: list[str]  # in training, these include the constant ones
    conditions: list[str]
    final_rul: np.ndarray  # per machine: the life after its last row if a separate file gives it, otherwise NaN
    time_description: str

    @cached_property
    def has_failed(self) -> np.ndarray:
        """Whether each machine failed, as opposed to being censored."""
        if FAILED_COLUMN not in self.panel.values:
            return np.ones(len(self.panel.ids), bool)
        return self.panel.values[FAILED_COLUMN].to_numpy()[self.panel.get_last_row_mask()]

    def get_filled_values(self, columns: list[str]) -> np.ndarray:
        """Return the forward-filled `columns` as (rows, len(columns))."""
        values = np.empty((len(self.clock), len(columns)))
        for index, name in enumerate(columns):
            values[:, index] = self.panel.forward_fill(name)
        return values


@dataclass(kw_only=True)
class FleetReader(PanelReader):
    """Reads a table into a `Fleet`. The fields are config keys of `RunToFailure`."""

    duplicate_remedy = "Keep one of them, or list every column that identifies a machine in data.unit."

    unit: str | list[str]
    failed: str | None
    sensors: list[str] | None
    ignore: list[str] | None
    conditions: list[str] | None

    def read(self, source: Source, is_labelled: bool) -> Fleet:
        """Return the fleet in `source`. If `is_labelled`, read the failure flags and drop later rows."""
        id_columns, conditions = to_string_list(self.unit), to_string_list(self.conditions)
        table, times = self.open_table(source, [*id_columns, *to_string_list(self.sensors), *conditions])
        is_training = "sensors" not in self.fitted
        sensors = self.select_sensors(table) if is_training else self.fitted["sensors"]
        values: dict = {name: table.parse_numbers(name) for name in sensors + conditions}
        if is_labelled and self.failed:
            if is_training or table.has_column(self.failed):
                values[FAILED_COLUMN] = table.parse_booleans(self.failed)
            else:
                self.messages.append(f"there is no column {self.failed}, so every machine fails at its last row")
        panel = self.build_panel(table, times, id_columns, values)
        self.report_missing_values(panel.values.isna().sum())
        if FAILED_COLUMN in values:
            panel = self.drop_rows_after_failure(panel)
        time_description = self.fit_clock(panel) if is_training else ""
        clock = self.compute_clock(panel.times)
        follows_gap = np.diff(clock, prepend=0) > 1.5 * (self.fitted["interval"] or np.inf)
        panel.steps = np.cumsum(np.where(follows_gap, 2, 1))
        return Fleet(panel, clock, sensors, conditions, np.full(len(panel.ids), np.nan), time_description)

    def select_sensors(self, table: Table) -> list[str]:
        """Return `sensors`, or else the numeric columns of `table` that have no other role, without `ignore`."""
        ignored = {table.find_column(name) for name in to_string_list(self.ignore)}
        if self.sensors:
            return [name for name in to_string_list(self.sensors) if table.find_column(name) not in ignored]
        used = {table.find_column(name) for key in (self.unit, self.time, self.failed) for name in to_string_list(key)}
        candidates = [name for name in table.columns if name not in used | ignored]
        sensors = [name for name in candidates if table.is_numeric(name)]
        if non_numeric := [name for name in candidates if name not in sensors]:
            self.messages.append(f"non-numeric columns dropped: {', '.join(non_numeric)}")
        return sensors

    def drop_rows_after_failure(self, panel: Panel) -> Panel:
        """Drop the rows of `panel` after a flag turns true. A flag that is always true describes the whole machine."""
        flags = panel.values[FAILED_COLUMN]
        by_machine = flags.groupby(panel.series)
        is_after_failure = (by_machine.cumsum() > flags) & ~by_machine.transform("all")
        if not is_after_failure.any():
            return panel
        self.messages.append(f"{is_after_failure.sum():,} rows after their machine's first true {self.failed} dropped")
        return panel.select_rows(np.flatnonzero(~is_after_failure))

    def fit_clock(self, panel: Panel) -> str:
        """Store the timeline of `panel` in `fitted`, and describe it. Irregular times are allowed, and have no gaps."""
        has_dates = isinstance(panel.times, pd.DatetimeIndex)
        adjacent_times = AdjacentTimes.from_series(panel.times, panel.series)
        try:
            timeline = infer_timeline(panel.times, panel.series, self.frequency)
            is_on_grid = bool(timeline.is_open(adjacent_times.times).all())
        except IrregularTimesError:
            if self.frequency:
                raise
            is_on_grid = False

        self.fitted["interval"] = None
        if is_on_grid and adjacent_times.compute_consecutive_fraction(timeline) >= 0.98:
            self.fitted["interval"] = 1 if has_dates else timeline.stride / 10**timeline.decimals
        if not is_on_grid and has_dates:
            median = np.median(adjacent_times.compute_distances(Timeline("clock")))
            self.fitted["time_unit"] = "days" if median > 20 * HOUR else "hours" if median > MINUTE else "seconds"
            timeline = Timeline("day") if adjacent_times.times.is_normalized else Timeline("clock", SECOND)
        elif not is_on_grid:
            timeline = Timeline("step")
        self.fitted["timeline"] = asdict(timeline)
        description = timeline.description if is_on_grid else "irregular times"
        return f"{description}, life counted in {self.fitted.get('time_unit', 'steps')}" if has_dates else description

    def compute_clock(self, times: pd.Index) -> np.ndarray:
        """Return numeric `times` unchanged, and dates in steps or, if they are irregular, in the fitted time unit."""
        if "time_unit" in self.fitted:
            return Timeline("clock").to_ticks(times) / TIME_UNITS[self.fitted["time_unit"]]
        if isinstance(times, pd.DatetimeIndex) or self.timeline.unit != "step":
            return self.timeline.to_steps(times)
        return times.to_numpy()

    def check_leaks(self, fleet: Fleet) -> None:
        """Raise a UserError if a sensor of `fleet` leaks the target. An uncertain leak passes if a key lists it."""
        names = list(dict.fromkeys(fleet.sensors + fleet.conditions))
        is_complete = np.isnan(fleet.final_rul)[fleet.panel.series]
        finder = LeakFinder(
            fleet.panel.values.loc[is_complete, names],
            fleet.panel.series[is_complete],
            fleet.clock[is_complete],
            fleet.has_failed if self.failed else None,
        )
        listed_names = to_string_list(self.sensors) + fleet.conditions
        leaks = {
            name: leak
            for name in names
            if (leak := finder.find_leak(name)) and (leak.is_certain or name not in listed_names)
        }
        if not leaks:
            return
        causes = "; ".join(f"{name} {leak.description}" for name, leak in leaks.items())
        flags = [name for name, leak in leaks.items() if leak.is_flag and not self.failed][:1]
        overrides = [f"data.failed={name}" for name in flags]
        if ignored := [name for name in leaks if name not in flags]:
            overrides.append(f"'data.ignore=[{','.join(to_string_list(self.ignore) + ignored)}]'")
        message = f"{causes}: as a sensor that would leak the target. Set {' '.join(overrides)}."
        if flags:
            message += " The flag must be true for the machines that failed."
        if not all(leak.is_certain for leak in leaks.values()):
            message += " If it is known while a machine runs, list it with the other sensors in data.sensors."
        raise UserError(message)
