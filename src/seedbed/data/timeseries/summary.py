"""The messages that describe the splits of a loaded forecasting table."""

import numpy as np

from seedbed.data.readers.timeline import Timeline
from seedbed.data.timeseries.dataset import ForecastDataset


def describe_splits(dataset: ForecastDataset, timeline: Timeline, splits: dict[str, np.ndarray]) -> list[str]:
    """Return a line on the size and `timeline` of `dataset`, and one on the target dates of the origins in `splits`."""
    panel, date_ranges = dataset.panel, []
    for split, origins in splits.items():
        last_rows = np.minimum(origins + dataset.horizon, dataset.origins.segment_end[origins]) - 1
        rows = [origins[panel.steps[origins].argmin()], last_rows[panel.steps[last_rows].argmax()]]
        first_date, last_date = timeline.format_iso(panel.times[rows])
        date_ranges.append(f"{split} {first_date} to {last_date}")
    return [
        f"{len(panel.steps):,} rows, {len(panel.ids):,} series, {timeline.description}, season {dataset.season}",
        "targets: " + "; ".join(date_ranges),
    ]


def describe_absent_series(dataset: ForecastDataset, splits: dict[str, np.ndarray], split_mode: str) -> list[str]:
    """Return a message for each of `splits` that lacks some series of `dataset`, with a remedy under `split_mode`."""
    panel, messages = dataset.panel, []
    for split, origins in splits.items():
        is_absent = np.bincount(panel.series[origins], minlength=len(panel.ids)) == 0
        if is_absent.any():
            names = panel.format_series_names(is_absent)
            message = f"{is_absent.sum():,} series have no target in the {split} split ({names})"
            if split == "test" and split_mode == "date":
                message += "; data.split=series tests the last dates of each series"
            messages.append(message)
    return messages
