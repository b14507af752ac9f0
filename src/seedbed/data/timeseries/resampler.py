"""Resampling the rows of a table to exactly one row for each period of each series."""

from dataclasses import asdict, dataclass
from typing import Any

import numpy as np

from seedbed.data.common.panel import Panel
from seedbed.data.readers.frequencies import AdjacentTimes, infer_timeline, parse_frequency, validate_grid
from seedbed.data.readers.timeline import Timeline, format_time
from seedbed.data.timeseries import aggregation, grid
from seedbed.errors import UserError

# Where more than this fraction of the counts is small, counts of zero are expected too.
MAX_SMALL_COUNT, MIN_SMALL_COUNT_FRACTION = 3, 0.05


@dataclass(kw_only=True)
class Resampler:
    """Aggregates each period's rows, numbers the periods and fills gaps. The fields are those of `ForecastReader`."""

    frequency: str | None
    aggregate: str | None
    absent: str | None
    is_training: bool
    fitted: dict[str, Any]
    messages: list[str]

    def aggregate_periods(self, panel: Panel, targets: list[str]) -> Panel:
        """Merge the rows of `panel` that share a series and a period, reducing the columns `targets` by `aggregate`."""
        if not self.aggregate:
            return panel
        if self.is_training:
            self.fitted["frequency"] = self.frequency or aggregation.infer_frequency(panel)
        period_starts, incomplete_periods = panel.times, []
        if self.fitted["frequency"]:
            timeline = parse_frequency(str(self.fitted["frequency"]), panel.times)
            period_starts = timeline.get_period_starts(panel.times)
            if self.aggregate == "sum":
                has_target = panel.values[targets].notna().any(axis=1).to_numpy()
                incomplete_periods = aggregation.find_incomplete_periods(panel.times[has_target], timeline)
        panel, row_counts = aggregation.aggregate_rows(panel, period_starts, targets, self.aggregate)
        self.messages.append(f"{row_counts.sum():,} rows aggregated into {len(row_counts):,} by {self.aggregate}")
        if incomplete_periods:
            panel.values.loc[panel.times.isin(incomplete_periods), targets] = np.nan
            self.messages.append(f"incomplete periods dropped: {', '.join(map(format_time, incomplete_periods))}")
        is_sparse = row_counts.max() > 1 and np.mean(row_counts <= MAX_SMALL_COUNT) > MIN_SMALL_COUNT_FRACTION
        if self.is_training and self.aggregate == "sum" and is_sparse:
            self.fitted["rare_events"] = True
        return panel

    def assign_steps(self, panel: Panel, targets: list[str]) -> Panel:
        """Set `panel.steps` from the timeline, which training infers from the times and the columns `targets`."""
        if self.is_training:
            # Among small counts, a business day without a row may be a zero and not a holiday.
            small_fraction = panel.values[targets].isin(range(1, MAX_SMALL_COUNT + 1)).to_numpy().mean()
            timeline = infer_timeline(
                panel.times,
                panel.series,
                self.fitted.get("frequency", self.frequency),
                closures=self.absent != "zero",
                holidays=not (small_fraction > MIN_SMALL_COUNT_FRACTION or "rare_events" in self.fitted),
            )
            self.fitted["timeline"] = asdict(timeline)
        else:
            timeline = Timeline(**self.fitted["timeline"])
            validate_grid(timeline, AdjacentTimes.from_series(panel.times, panel.series))
        is_open = timeline.is_open(panel.times)
        if not is_open.any():
            raise UserError(f"Every row lies outside the periods of the training data ({timeline.description}).")
        if not is_open.all():
            self.messages.append(
                f"{(~is_open).sum():,} rows outside the usual opening times dropped "
                f"(the first: {panel.describe_row(int(is_open.argmin()))})"
            )
            panel = panel.select_rows(np.flatnonzero(is_open))
        panel.steps = timeline.to_steps(panel.times)
        return panel

    def fill_gaps(self, panel: Panel, target: str) -> Panel:
        """Insert a row for each period that `panel` lacks. Its column `target` is 0 or NaN, according to `absent`."""
        timeline, gap_lengths = Timeline(**self.fitted["timeline"]), grid.compute_gap_lengths(panel)
        if self.is_training and self.absent is None:
            check_omitted_zeros(panel, target, gap_lengths)
        # A sum over no events is zero. If every period has many events, an empty one is a closure or an outage.
        if self.absent == "zero" or (self.absent is None and self.fitted.get("rare_events")):
            return self.fill_with_zeros(panel, timeline, target, gap_lengths)
        if not gap_lengths.any():
            return panel
        self.messages.append(
            f"{gap_lengths.sum():,} periods have no row, and are forward-filled and never scored "
            f"(the first follows {panel.describe_row(np.flatnonzero(gap_lengths)[0])})"
        )
        return grid.insert_rows(panel, timeline, grid.shorten_gaps(gap_lengths, timeline.season))[0]

    def fill_with_zeros(self, panel: Panel, timeline: Timeline, target: str, gap_lengths: np.ndarray) -> Panel:
        """Insert `gap_lengths` rows after each row of `panel`, with `target` 0 up to the last known target."""
        end_step = panel.steps[panel.values[target].notna()].max()
        if not self.is_training:  # a series is zero since its last row, so every forecast starts at the table's end
            is_last_row = panel.get_last_row_mask()
            gap_lengths[is_last_row] = np.maximum(end_step - panel.steps[is_last_row], 0)
        panel, is_inserted = grid.insert_rows(panel, timeline, gap_lengths)
        is_zero = is_inserted & (panel.steps <= end_step)
        panel.values[target] = panel.values[target].mask(is_zero, 0.0)
        if is_zero.any():
            remedy = "" if self.absent else " (if their values are unknown, set data.absent=missing)"
            self.messages.append(f"{is_zero.sum():,} periods have no row, and count as zero{remedy}")
        return panel


def check_omitted_zeros(panel: Panel, target: str, gap_lengths: np.ndarray) -> None:
    """Raise a UserError if `target` holds small counts but no zero, so that `gap_lengths` may be omitted zeros."""
    counts = panel.values[target]
    if not gap_lengths.any() or (counts == 0).any() or (counts % 1 > 0).any():
        return
    small_fractions = counts.between(1, MAX_SMALL_COUNT).groupby(panel.series).mean().to_numpy()
    has_gaps = np.bincount(panel.series, weights=gap_lengths) > 0
    if ((small_fractions > MIN_SMALL_COUNT_FRACTION) & has_gaps).any() and (counts < 0).mean() < 0.05:
        raise UserError(
            f"{gap_lengths.sum():,} periods have no row, and the target holds small counts but never a zero. If "
            "their counts are zero, set data.absent=zero. If their values are unknown, set data.absent=missing."
        )
