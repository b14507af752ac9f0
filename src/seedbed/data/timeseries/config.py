"""The config keys of `data=timeseries`."""

from dataclasses import dataclass
from typing import Literal

from seedbed.data.common.panel import PanelData, to_string_list
from seedbed.data.timeseries.schema import ForecastSchema
from seedbed.utils.validation import NonNegativeFloat, PositiveFloat, PositiveInt, StrictBool


@dataclass(eq=False, kw_only=True)
class TimeSeriesConfig(PanelData):
    """The constructor arguments of `TimeSeries`. Where a size or period is None, it is chosen from the data.

    Args:
        target: The column to forecast, or a list of columns of which each is a series.
        series: The columns that identify a series.
        past: Covariates that are known only up to the forecast origin.
        future: Covariates that are known for the target dates.
        static: Covariates that are constant within a series.
        only: The values of `series` columns to train on, by column.
        aggregate: How to reduce several rows of one series and period.
        absent: Whether a period without a row is a zero or a missing value.
        horizon: The number of dates to forecast from each origin.
        season: The main seasonal period, for MASE and the classical baselines.
        pretrained: The name or directory of a Chronos-2 model, which becomes a baseline.
        split: "date" cuts all series at the same dates; "series" counts back from each one's end.
        val_size, test_size: A fraction of the dates, or a count.
        val_from, test_from: The first target date of a split, in place of its size.
        train_flag: A column that is true for the rows before the test split.
        max_origins: The approximate number of origins in each scored split. None keeps all.
        window: The number of dates before the origin that a network reads.
        batch_size: The number of examples in a training batch.
        epoch_examples: The number of examples in an epoch, or "all".
        scaling: Where the center and scale of the targets come from. "by_size" picks "window" or "seasonal".
        level_window: The number of dates that define the recent level.
        level_weight: Each example's loss is weighted by its scale to this power.
        seasons: The seasonal periods that a network uses.
        calendar: Whether a network gets calendar features.
        series_embedding: Whether a network gets an embedding of the series IDs.
        context_width: The width of the layers that join those inputs to the model's output.
    """

    network_keys = (
        *("window", "scaling", "level_window", "level_weight", "seasons"),
        *("calendar", "series_embedding", "context_width", "epoch_examples"),
    )

    target: str | list[str] = "target"
    series: str | list[str] | None = None
    past: str | list[str] | None = None
    future: str | list[str] | None = None
    static: str | list[str] | None = None
    only: dict | None = None
    aggregate: Literal["sum", "mean", "last"] | None = None
    absent: Literal["zero", "missing"] | None = None
    horizon: PositiveInt = 1
    season: PositiveInt | None = None
    pretrained: str | None = None

    split: Literal["date", "series"] = "date"
    val_size: NonNegativeFloat | None = None  # type: ignore[assignment]
    test_size: PositiveFloat | None = None  # type: ignore[assignment]
    val_from: str | int | None = None
    test_from: str | int | None = None
    train_flag: str | None = None
    max_origins: PositiveInt | None = None

    window: PositiveInt | None = None
    batch_size: PositiveInt | None = None  # type: ignore[assignment]
    epoch_examples: PositiveInt | Literal["all"] | None = None
    scaling: Literal["seasonal", "window", "by_size", "series", "global"] = "seasonal"
    level_window: PositiveInt | None = None
    level_weight: NonNegativeFloat = 0.5
    seasons: list[PositiveInt] | None = None
    calendar: StrictBool = True
    series_embedding: StrictBool = True
    context_width: PositiveInt = 64

    @property
    def schema(self) -> ForecastSchema:
        """The keys that name columns, as lists."""
        return ForecastSchema(
            targets=to_string_list(self.target),
            is_wide=isinstance(self.target, list | tuple),
            series=to_string_list(self.series),
            past=to_string_list(self.past),
            future=to_string_list(self.future),
            static=to_string_list(self.static),
        )
