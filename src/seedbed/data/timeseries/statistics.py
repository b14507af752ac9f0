"""The statistics of targets and covariates that training stores in `fitted`, and their lookup for new inputs."""

from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from seedbed.data.base import compute_mean_and_std
from seedbed.data.common.panel import Panel
from seedbed.data.readers.timeline import Timeline
from seedbed.data.timeseries import defaults
from seedbed.data.timeseries.covariates import fit_column
from seedbed.data.timeseries.origins import OriginIndex
from seedbed.data.timeseries.schema import ForecastSchema
from seedbed.data.timeseries.target_series import TargetSeries

MIN_INTERMITTENT_ZERO_FRACTION = 0.3


class SeriesStatistics(NamedTuple):
    """The target statistics of each series of a panel."""

    table: np.ndarray  # (series, 3): mean, standard deviation and mean absolute change, imputed where undefined
    observed_std: np.ndarray  # (series,): 0 where the series is not known to vary


def fit_statistics(schema: ForecastSchema, origins: OriginIndex, row_mask: np.ndarray) -> dict[str, Any]:
    """Return the `fitted` entries for the columns of `schema`, from the rows `row_mask` of `origins.series`."""
    series, panel = origins.series, origins.series.panel
    target = panel.values[schema.target_column].where(row_mask)
    center, scale = compute_mean_and_std(target.to_numpy()[:, None])
    has_launched = (target != 0).where(target.notna(), False).groupby(panel.series).cummax()
    is_intermittent = bool((target[has_launched].dropna() == 0).mean() > MIN_INTERMITTENT_ZERO_FRACTION)
    table = compute_series_statistics(target, panel.series)
    has_rows = ~np.isnan(table[:, 0])
    # The medians stand in for a series that starts after these rows.
    medians = pd.DataFrame(table).median().fillna(scale[0]).to_numpy()
    return {
        "center": float(center[0]),
        "scale": float(scale[0]),
        "never_negative": not np.any(series.values[row_mask | origins.row_masks["val"]] < 0),
        "scales_constant_series": True,  # false in checkpoints of earlier releases
        "intermittent": is_intermittent,
        "proportional": bool(target.min() >= 0) and not is_intermittent,
        "columns": {name: fit_column(panel.values[name][row_mask]) for name in schema.covariates},
        "ids": {name: fit_column(panel.ids[name][has_rows].astype("category")) for name in panel.ids},
        "series": {
            "names": panel.get_series_names(),
            "statistics": impute_statistics(table, medians, scales_constant_series=True),
            "typical": medians.copy(),
            "spread": np.nan_to_num(table[:, 1]),
            "last_before_test": get_last_times(series, ~origins.row_masks["test"]),
            "last": get_last_times(series, np.isfinite(series.values)),
        },
        "smallest": float(np.quantile(np.nan_to_num(table[:, 1], nan=medians[1]), 0.1)),
    }


def fit_seasons(origins: OriginIndex, timeline: Timeline, season: int | None) -> dict[str, Any]:
    """Return the `fitted` entries "season", for MASE and classical baselines, and "seasons", all usable periods.

    `season` overrides the one of `timeline`, or for numeric times the one detected in the training rows of `origins`.
    """
    seasons = timeline.seasons
    if timeline.unit == "step":
        is_train = origins.row_masks["train"]
        seasons = defaults.detect_seasons(origins.series.values[is_train], origins.series.panel.series[is_train])
        season = season or min(seasons, default=1)
    season = season or timeline.season
    if season > 1:
        seasons = [season, *(period for period in seasons if period > season)]
    return {"season": season, "seasons": defaults.select_seasons(seasons, origins.median_train_length)}


def compute_series_statistics(target: pd.Series, series_indices: np.ndarray) -> np.ndarray:
    """Return the mean, standard deviation and mean absolute change of `target` by `series_indices`; NaN if zero."""
    by_series = target.groupby(series_indices)
    changes = by_series.diff().abs().groupby(series_indices).mean()
    is_varying = by_series.max() > by_series.min()
    return np.column_stack([by_series.mean(), by_series.std(ddof=0).where(is_varying), changes.where(changes > 0)])


def impute_statistics(table: np.ndarray, medians: np.ndarray, scales_constant_series: bool) -> np.ndarray:
    """Fill the NaN in `table` from `medians`, or if `scales_constant_series` from a constant series' nonzero mean."""
    constant_scale = 0.1 * np.abs(table[:, :1]) * scales_constant_series
    return np.where(np.isnan(table), np.where(constant_scale > 0, constant_scale, medians), table)


def get_last_times(series: TargetSeries, row_mask: np.ndarray) -> np.ndarray:
    """Return for each of `series` the numeric time of its last row in `row_mask`, or -inf."""
    series_indices = series.panel.series
    rows, last_times = np.flatnonzero(row_mask), np.full(len(series.panel.ids), -np.inf)
    rows = rows[np.diff(series_indices[rows], append=-1) != 0]
    last_times[series_indices[rows]] = series.get_numeric_times(rows)
    return last_times


def get_fitted_indices(panel: Panel, fitted: dict[str, Any]) -> np.ndarray:
    """Return the index in `fitted["series"]` of each series of `panel`, or -1 for a new one."""
    return pd.Index(fitted["series"]["names"]).get_indexer(panel.get_series_names())


def look_up_statistics(panel: Panel, target_column: str, fitted: dict[str, Any]) -> SeriesStatistics:
    """Return each series' statistics from `fitted`, or for a new one from its `target_column` in `panel`."""
    stored, indices = fitted["series"], get_fitted_indices(panel, fitted)
    table = compute_series_statistics(panel.values[target_column], panel.series)
    observed_std = np.where(indices < 0, np.nan_to_num(table[:, 1]), stored["spread"][indices])
    table = impute_statistics(table, stored["typical"], fitted["scales_constant_series"])
    return SeriesStatistics(np.where(indices[:, None] < 0, table, stored["statistics"][indices]), observed_std)
