"""The weekly store-by-category panel, built from the raw files of the M5 competition."""

from collections.abc import Iterator
from pathlib import Path

import pandas as pd

from seedbed.data.readers.files import find_file, require_file, translate_read_errors
from seedbed.errors import UserError

SERIES_COLUMNS = ["store_id", "cat_id", "state_id"]


def build_weekly_panel(directory: Path) -> pd.DataFrame:
    """Return a row per store, category and complete Monday-to-Sunday week, from the raw files in `directory`."""
    directory = Path(directory)
    sales_file = find_file(directory / "sales_train_validation.csv")
    if find_file(directory / "sales_train_evaluation.csv") or not sales_file:  # it has 28 more days
        sales_file = require_file(directory / "sales_train_evaluation.csv")
    units, categories = _read_daily_units(sales_file)
    states = units.index.unique("state_id")
    calendar = _read_calendar(require_file(directory / "calendar.csv"), [f"snap_{state}" for state in states])
    missing_days = units.columns.difference(calendar.index)
    if len(missing_days):
        raise UserError(f"calendar.csv lacks day {missing_days[0]} of {sales_file.name}. Use the whole calendar.")

    days = units.rename_axis(columns="d").stack().rename("units").reset_index().join(calendar, on="d")
    prices = _read_prices(require_file(directory / "sell_prices.csv"), categories)
    days = days.join(prices, on=["store_id", "cat_id", "wm_yr_wk"])
    days["snap"] = sum(days[f"snap_{state}"] * (days["state_id"] == state) for state in states)
    days["week_start"] = days["date"] - pd.to_timedelta(days["date"].dt.day_of_week, unit="D")
    weeks = days.groupby([*SERIES_COLUMNS, "week_start"]).agg(
        units=("units", "sum"),
        avg_price=("sell_price", "mean"),
        snap_days=("snap", "sum"),
        event_days=("event_name_1", "count"),
        days=("date", "size"),
    )
    return weeks[weeks.pop("days") == 7].reset_index()


def _read_chunks(path: Path, required_columns: list[str], chunk_size: int) -> Iterator[pd.DataFrame]:
    """Yield the large file `path` in chunks of `chunk_size` rows, each with the `required_columns`."""
    with translate_read_errors(path, "an M5 file", ValueError), pd.read_csv(path, chunksize=chunk_size) as reader:
        for chunk in reader:
            missing_columns = [name for name in required_columns if name not in chunk]
            if missing_columns:
                raise UserError(f"{path} has no column {missing_columns[0]}. Use the competition's own file.")
            yield chunk


def _require_numbers(cells: pd.DataFrame, path: Path) -> None:
    texts = cells.select_dtypes(exclude="number").apply(pd.to_numeric, errors="coerce")
    is_invalid = cells.isna().any(axis=1) | texts.isna().any(axis=1)
    if is_invalid.any():
        raise UserError(f"{path}, line {is_invalid.idxmax() + 2}: a number is missing. Download the file again.")


def _read_daily_units(path: Path) -> tuple[pd.DataFrame, dict[str, str]]:
    """Return the units by series and day, and each item's category."""
    sums = []
    categories: dict[str, str] = {}
    for chunk in _read_chunks(path, ["item_id", *SERIES_COLUMNS, "d_1"], chunk_size=4000):
        days = chunk.filter(regex=r"^d_\d+$").copy()  # one block, for a fast sum
        _require_numbers(days, path)
        sums.append(days.groupby([chunk[name] for name in SERIES_COLUMNS]).sum())
        categories.update(zip(chunk["item_id"], chunk["cat_id"], strict=True))
    return pd.concat(sums).groupby(SERIES_COLUMNS).sum(), categories


def _read_calendar(path: Path, snap_columns: list[str]) -> pd.DataFrame:
    columns = ["date", "wm_yr_wk", "event_name_1", *snap_columns]
    calendar = pd.concat(_read_chunks(path, columns, chunk_size=10_000))
    _require_numbers(calendar[["wm_yr_wk", *snap_columns]], path)
    with translate_read_errors(path, "the M5 calendar", ValueError):
        calendar["date"] = pd.to_datetime(calendar["date"], format="ISO8601")
    if "d" not in calendar:  # some copies lack it
        calendar["d"] = "d_" + ((calendar["date"] - calendar["date"].min()).dt.days + 1).astype(str)
    return calendar.set_index("d")[columns]


def _read_prices(path: Path, categories: dict[str, str]) -> pd.Series:
    """Return the unweighted mean price over items, by store, category and Walmart week."""
    keys, totals = ["store_id", "cat_id", "wm_yr_wk"], []
    for chunk in _read_chunks(path, ["store_id", "item_id", "wm_yr_wk", "sell_price"], chunk_size=10**6):
        _require_numbers(chunk[["wm_yr_wk", "sell_price"]], path)
        chunk["cat_id"] = chunk["item_id"].map(categories)
        totals.append(chunk.groupby(keys)["sell_price"].agg(["sum", "count"]))
    total = pd.concat(totals).groupby(keys).sum()
    return (total["sum"] / total["count"]).rename("sell_price")
