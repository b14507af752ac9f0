"""The long-horizon benchmark on electricity transformer temperatures (Zhou et al., 2021)."""

from dataclasses import dataclass

import numpy as np

from seedbed.data.base import Source
from seedbed.data.common.panel import Panel
from seedbed.data.timeseries.datamodule import TimeSeries
from seedbed.errors import UserError

TRAIN_DAYS, EVALUATION_DAYS = 360, 120  # in months of 30 days: 12 for train, 4 for val and 4 for test
TOTAL_DAYS = TRAIN_DAYS + 2 * EVALUATION_DAYS


@dataclass(eq=False, kw_only=True)
class ETT(TimeSeries):
    """A `TimeSeries` with the published splits, and each column standardized on its training rows."""

    has_static_examples = True
    is_exportable = True

    @property
    def default_split_size(self) -> int:
        return EVALUATION_DAYS * self.timeline.season

    def read_panel(self, source: Source, is_training: bool) -> Panel:
        panel, target = super().read_panel(source, is_training), self.schema.target_column
        if is_training:
            days = (np.arange(len(panel.steps)) - panel.get_first_rows()[panel.series]) // self.timeline.season
            if days.max() + 1 < TOTAL_DAYS:
                raise UserError(
                    f"data=ett needs {TOTAL_DAYS} days of an ETT file, but got {days.max() + 1}. "
                    "For another table, use data=timeseries."
                )
            train = panel.values[target].where(days < TRAIN_DAYS).groupby(panel.series)
            mean, std = train.mean().to_numpy(copy=True), train.std(ddof=0).to_numpy(copy=True)
            self.fitted["standard"] = {"mean": mean, "sd": np.where(std > 0, std, 1.0)}
            panel = panel.select_rows(np.flatnonzero(days < TOTAL_DAYS))
        mean, std = (self.fitted["standard"][key][panel.series] for key in ("mean", "sd"))
        panel.values[target] = (panel.values[target] - mean) / std
        self.messages.append("targets and forecasts are in standard deviations from each column's training mean")
        return panel
