"""Encoding covariates as calendar features, z-scores and category codes."""

from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from seedbed.data.base import compute_mean_and_std
from seedbed.data.common.panel import Panel
from seedbed.data.timeseries.schema import ForecastSchema
from seedbed.data.timeseries.transform import CovariateScaler, get_channel_names, get_clipping_range
from seedbed.utils.limits import require_memory

DAY_SECONDS = 24 * 3600.0
CYCLE_SECONDS = {
    "day": DAY_SECONDS,
    "week": 7 * DAY_SECONDS,
    "month": 30.44 * DAY_SECONDS,
    "year": 365.25 * DAY_SECONDS,
}
HARMONIC_COUNT = 3


class KnownCovariate(NamedTuple):
    """An encoded covariate or series ID that is known for the target dates."""

    name: str
    values: np.ndarray  # per row
    step_count: int  # the horizon, or 1 if it is static
    category_count: int  # 0 if it is numeric


class Covariates:
    """The covariates in `schema` and the series IDs of `panel`, encoded with `fitted`, for `horizon` steps.

    Attributes:
        by_name: Each covariate's z-scores or category codes, (rows,).
        channels: The inputs of a window, (rows, channels). Channel 0 is reserved for the target.
        channel_names: The covariate of each channel from 1 on.
        numeric, categorical: The future and static covariates, by type.
        future: The future covariates of both types.
        ids: The ID columns that have several values.
    """

    def __init__(self, panel: Panel, schema: ForecastSchema, fitted: dict[str, Any], horizon: int) -> None:
        states, row_count = fitted["columns"], len(panel.steps)
        self.by_name = {name: encode_column(panel.forward_fill(name), state) for name, state in states.items()}
        category_counts = {name: len(state["categories"]) for name, state in states.items() if "categories" in state}

        self.channel_names = get_channel_names(schema, states)
        width = 1 + len(self.channel_names)
        require_memory(8 * row_count * width, f"{row_count:,} rows of {width:,} channels", "Shorten data.past.")
        blocks = [
            encode_one_hot(self.by_name[name], category_counts[name]) if name in category_counts else self.by_name[name]
            for name in dict.fromkeys(self.channel_names)
        ]
        self.channels = np.column_stack([np.zeros(row_count, np.float32), *blocks])

        known = [
            KnownCovariate(
                name, self.by_name[name], horizon if name in schema.future else 1, category_counts.get(name, 0)
            )
            for name in dict.fromkeys(schema.future + schema.static)
        ]
        self.numeric = [covariate for covariate in known if covariate.name not in category_counts]
        self.categorical = [covariate for covariate in known if covariate.name in category_counts]
        self.future = [covariate for covariate in known if covariate.name in schema.future]
        self.ids = []
        for name, state in fitted["ids"].items():
            if len(state["categories"]) > 1:
                codes = encode_column(panel.ids[name].astype("category"), state)
                self.ids.append(KnownCovariate(name, codes[panel.series], 1, len(state["categories"])))


def select_cycles(times: pd.Index, min_repeats: float = 1.5) -> list[str]:
    """Return the calendar cycles that `times` resolve, and span more than `min_repeats` times."""
    if not isinstance(times, pd.DatetimeIndex) or times.nunique() < 2:
        return []
    seconds = (times.unique().sort_values() - times.min()).total_seconds().to_numpy()
    interval = np.median(np.diff(seconds))
    return [name for name, length in CYCLE_SECONDS.items() if 2 * interval < length < seconds[-1] / min_repeats]


def encode_calendar(times: pd.Index, cycles: list[str]) -> np.ndarray:
    """Return one-hot hours, weekdays and months, and Fourier terms, of `times` for `cycles`: (n, features)."""
    columns: list[np.ndarray] = [np.zeros((len(times), 0))]
    if isinstance(times, pd.DatetimeIndex):
        categories = {"day": (times.hour, 24), "week": (times.day_of_week, 7), "year": (times.month - 1, 12)}
        phases = {
            "day": (times.hour + times.minute / 60) / 24,
            "month": (times.day - 1) / times.days_in_month,
            "year": (times.day_of_year - 1) / 365.25,
        }
        for cycle in cycles:
            if cycle in categories:
                columns.append(np.eye(categories[cycle][1])[categories[cycle][0]])
            if cycle in phases:
                angles = 2 * np.pi * np.outer(phases[cycle], np.arange(1, HARMONIC_COUNT + 1))
                columns += [np.sin(angles), np.cos(angles)]
    return np.hstack(columns, dtype=np.float32)


def encode_calendar_ordinal(times: pd.Index, cycles: list[str]) -> np.ndarray:
    """Return the position of each of `times` within each of `cycles`: (n, cycles)."""
    columns: list[np.ndarray] = [np.zeros((len(times), 0))]
    if isinstance(times, pd.DatetimeIndex):
        hours = times.hour + times.minute / 60
        positions = {"day": hours, "week": times.day_of_week, "month": times.day, "year": times.day_of_year}
        columns += [positions[cycle].to_numpy() for cycle in cycles]
    return np.column_stack(columns).astype(np.float32)


def fit_column(values: pd.Series) -> dict:
    """Return the categories of `values`, or their mean, standard deviation and range."""
    if isinstance(values.dtype, pd.CategoricalDtype):
        return {"categories": sorted(values.dropna().unique())}
    mean, std = compute_mean_and_std(values.to_numpy()[:, None])
    low, high = (float(values.min()), float(values.max())) if values.count() else (0.0, 0.0)
    return {"mean": float(mean[0]), "sd": float(std[0]), "low": low, "high": high}


def encode_column(values: pd.Series, state: dict) -> np.ndarray:
    """Return z-scores or 1-based category codes of `values` under the fitted `state`; 0 if missing or unknown."""
    if "categories" in state:
        return values.cat.set_categories(state["categories"]).cat.codes.to_numpy(np.int32) + 1
    return CovariateScaler([state]).scale(values.to_numpy()).astype(np.float32)


def encode_one_hot(codes: np.ndarray, category_count: int) -> np.ndarray:
    """Return the 1-based `codes` as (..., category_count). Code 0 gives a row of zeros."""
    return (codes[..., None] == np.arange(1, category_count + 1)).astype(np.float32)


def describe_unseen_values(name: str, values: pd.Series, state: dict) -> str | None:
    """Return a message if `values` of the column `name` hold a category or range that the fitted `state` lacks."""
    if "categories" in state:
        unseen = sorted(set(values.dropna().unique()) - set(state["categories"]))
        if not unseen:
            return None
        examples = ", ".join(map(str, unseen[:3]))
        return f"{name} has {len(unseen):,} categories not seen in training, which count as unknown ({examples})"
    low, high = get_clipping_range(state)
    outliers = values[(values < low) | (values > high)]
    if outliers.empty:
        return None
    extreme = outliers.iloc[np.argmax(np.abs(outliers.to_numpy() - state["mean"]))]
    return (
        f"{name} reaches {extreme:g}, far outside its training range ({state['low']:g} to {state['high']:g}); "
        f"it is clipped to {np.clip(extreme, low, high):g}, so models miss the effect of the excess"
    )
