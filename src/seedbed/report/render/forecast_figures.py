"""The figure of the test forecasts of a few series, with the best configuration's prediction interval."""

import re
from collections.abc import Iterator
from dataclasses import replace
from itertools import takewhile
from typing import Any

import numpy as np

from seedbed.metrics import GroundTruth
from seedbed.report.comparison.leaderboards import Leaderboard
from seedbed.report.render.charts import Figure, Panel, PanelGrid, Series
from seedbed.results.files import PREDICTIONS
from seedbed.results.runs import Run
from seedbed.stats.prediction_intervals import DEFAULT_CONFIDENCE_LEVEL

MAX_PANEL_COUNT = 6
MAX_DATE_COUNT = 90

TableRow = dict[str, Any]  # one row of the prediction table


def build_forecast_figures(leaderboard: Leaderboard, truth: GroundTruth) -> list[Figure]:
    """Plot the forecasts of `leaderboard` against `truth`. Return [] if the prediction table is missing or edited."""
    try:
        series, step = truth.series, truth.step
        if series is None or step is None:
            series, step = _read_series_and_steps(leaderboard.example_run, len(truth.observed))
        horizon, series_ids = int(step.max()), np.flatnonzero(np.bincount(series)).tolist()
        rows_by_series = [
            _select_consecutive_forecasts(np.flatnonzero(series == series_id), truth.group, step, horizon)
            for series_id in sample_evenly(series_ids)
        ]
        table_rows = _read_rows(leaderboard.example_run, np.concatenate(rows_by_series), len(truth.observed))
    except (OSError, ValueError):
        return []

    leader = leaderboard.scored[0]
    candidates = leaderboard.scored[1:2] + leaderboard.valid_baselines[:1]
    others = [entry for entry in candidates if entry.has_predictions("test")]
    lines = [("observed", "observed", truth.observed)]
    for entry in (*others, leader):
        style = "primary" if entry is leader else "baseline" if entry.baseline else "secondary"
        predicted = entry.load_predictions(entry.runs[0], "test")
        lines.append(
            (style, entry.label, replace(truth, quantiles=entry.runs[0].quantiles).get_point_predictions(predicted))
        )

    panels = []
    for rows in rows_by_series:
        x, table = np.arange(len(rows)), [table_rows[row] for row in rows]
        panel_series = [Series(style, label, x, values[rows]) for style, label, values in lines]
        if band := _get_interval_band(leaderboard, table, truth, rows):
            label, lower, upper = band
            panel_series.insert(
                0, Series("band", label, np.concatenate([x, x[::-1]]), np.concatenate([lower, upper[::-1]]))
            )
        panel = Panel(_format_series_name(table[0]), panel_series)
        tick_indices = {len(rows) // 8, len(rows) * 7 // 8}  # two date labels fit a panel
        panel.x_axis.ticks = [(index, str(table[index].get("time", ""))[:16]) for index in sorted(tick_indices)]
        panels.append(panel)
    title = f"Forecasts {'one step' if horizon == 1 else f'1 to {horizon} steps'} ahead"
    scope = f" for {len(panels)} of {len(series_ids):,} series" if len(series_ids) > 1 else ""
    note = f"The start of the test period{scope}, from the first run of each model."
    return [PanelGrid("forecasts", title, note, panels, "", _get_target_name(leaderboard))]


def _format_series_name(cells: TableRow) -> str:
    names = takewhile(lambda name: name != "observed", cells)
    return ", ".join(f"{name}: {_unescape_formula(cells[name])}" for name in names if name not in ("time", "step"))


def _unescape_formula(name: object) -> str:
    """Remove from `name` the apostrophe that stops a spreadsheet from evaluating it as a formula."""
    return re.sub(r"^'(?=[=+\-@])", "", str(name))


def _get_target_name(leaderboard: Leaderboard) -> str:
    target = leaderboard.example_run.get("settings", "data.target")
    return target if isinstance(target, str) else ""


def sample_evenly(items: list) -> list:
    """Return at most MAX_PANEL_COUNT evenly spaced `items`."""
    return items[:: max(len(items) // MAX_PANEL_COUNT, 1)][:MAX_PANEL_COUNT]


def _select_consecutive_forecasts(rows: np.ndarray, date: np.ndarray, step: np.ndarray, horizon: int) -> np.ndarray:
    """Select one of `rows` per date, such that each forecast starts where the previous one ends."""
    date_index = np.unique(date[rows], return_inverse=True)[1]
    expected_step = date_index % horizon + 1
    order = np.lexsort([np.abs(step[rows] - expected_step), date_index])
    first_per_date = np.unique(date_index[order], return_index=True)[1]
    return rows[order[first_per_date]][: max(MAX_DATE_COUNT, min(horizon, 2 * MAX_DATE_COUNT))]


def _get_interval_band(
    leaderboard: Leaderboard, table: list[TableRow], truth: GroundTruth, rows: np.ndarray
) -> tuple[str, Any, Any] | None:
    leader = leaderboard.scored[0]
    if len(truth.quantiles) > 1:
        predicted = leader.load_predictions(leaderboard.example_run, "test")[rows]
        label = f"quantiles {min(truth.quantiles):g} to {max(truth.quantiles):g} of {leader.label}"
        return label, predicted.min(-1), predicted.max(-1)
    if "lower" in table[0] and "upper" in table[0]:
        level = leaderboard.example_run.get("intervals", "level") or DEFAULT_CONFIDENCE_LEVEL
        lower, upper = (np.array([cells[bound] for cells in table], dtype=float) for bound in ("lower", "upper"))
        return f"{level:.0%} prediction interval of {leader.label}", lower, upper
    return None


def _read_rows(run: Run, rows: np.ndarray, expected_count: int) -> dict[int, TableRow]:
    """Read `rows` of the prediction table of `run` in batches. Indices count only rows with an observed target."""
    rows_by_index, start = {}, 0
    for batch in _iterate_record_batches(run):
        if "observed" not in batch.schema.names:
            break
        if batch["observed"].null_count:
            batch = batch.filter(batch["observed"].is_valid())
        for row in rows[(start <= rows) & (rows < start + len(batch))].tolist():
            rows_by_index[row] = batch.slice(row - start, 1).to_pylist()[0]
        start += len(batch)
    if start != expected_count:
        raise ValueError(f"The prediction table has {start} rows, expected {expected_count}.")
    return rows_by_index


def _iterate_record_batches(run: Run) -> Iterator[Any]:
    """Yield predictions.csv or predictions.parquet of `run` as Arrow record batches."""
    import pyarrow as pa  # imported lazily: only reports on forecasts need it
    from pyarrow import csv, parquet

    path = run.directory / PREDICTIONS
    if not path.exists():
        yield from parquet.ParquetFile(path.with_suffix(".parquet")).iter_batches()
        return
    with csv.open_csv(path) as reader:
        columns = reader.schema.names
    # Read series names and times as strings, to show them unchanged.
    identity = columns[: columns.index("observed")]
    types = {name: pa.string() if name in identity else pa.float64() for name in columns}
    with csv.open_csv(path, convert_options=csv.ConvertOptions(column_types=types)) as reader:
        yield from reader


def _read_series_and_steps(run: Run, expected_count: int) -> tuple[np.ndarray, np.ndarray]:
    """Read each row's series index and horizon step from the prediction table, if outputs.npz lacks them."""
    indices_by_name: dict[str, int] = {}
    series, steps = [], []
    for batch in _iterate_record_batches(run):
        for cells in batch.to_pylist():
            series.append(indices_by_name.setdefault(_format_series_name(cells), len(indices_by_name)))
            steps.append(int(cells.get("step", 1)))
    if len(series) != expected_count:
        raise ValueError(f"The prediction table has {len(series)} rows, expected {expected_count}.")
    return np.array(series), np.array(steps)
