"""NumPy archives, and the raw files of C-MAPSS and M5."""

import numpy as np
import pandas as pd
import pytest

from seedbed.data.readers.arrays import read_arrays
from seedbed.data.readers.cmapss import read_cmapss
from seedbed.data.readers.m5 import build_weekly_panel
from seedbed.errors import UserError

X, Y = np.array([[0, np.nan], [2, 3]]), np.array([0.0, 1.0])


def test_array_names_are_normalized(tmp_path):
    np.savez(tmp_path / "a.npz", X_train=X, y_train=["a", "b"], x_test=X[:1], y_test=["a"], other=Y)
    assert list(read_arrays(tmp_path / "a.npz")) == ["x", "y", "x_test", "y_test"]
    np.save(tmp_path / "a.npy", X)
    np.testing.assert_array_equal(read_arrays(tmp_path / "a.npy", labelled=False)["x"], X)


@pytest.mark.parametrize(
    ("arrays", "message"),
    [
        ({"x": X}, "no array 'y'"),
        ({"features": X}, "only: features"),
        ({"x": X, "y": Y, "x_val": X}, "no array 'y_val'"),
        ({"x": X, "y": Y[:1]}, "'y' has 1 rows and 'x' has 2"),
        ({"y": Y, "x": np.float64(1)}, r"'x' has shape \(\)"),
        ({"x": X, "y": Y, "groups": [1]}, "'groups' has 1 rows"),
        ({"x": X, "y": Y, "x_test": X[:, :1], "y_test": Y}, r"'x_test' has shape \(2, 1\)"),
        ({"x": X, "y": [0, np.nan]}, "'y' at index 1"),
        ({"x": X + np.inf, "y": Y}, "'x' at index 0 is infinite"),
        ({"x": X.astype(object), "y": Y}, "objects are never loaded"),
    ],
)
def test_invalid_arrays_raise(tmp_path, arrays, message):
    np.savez(tmp_path / "a.npz", **arrays)
    with pytest.raises(UserError, match=message):
        read_arrays(tmp_path / "a.npz")


ENGINES = "".join(f"{unit} {cycle}{' 0.5' * 24}  \n" for unit in (2, 1) for cycle in (1, 2))


@pytest.fixture
def cmapss_directory(tmp_path):
    for kind, text in {"train": ENGINES, "test": ENGINES, "RUL": "7 \n9 \n\n"}.items():
        (tmp_path / f"{kind}_FD001.txt").write_text(text)
    return tmp_path


def test_cmapss_rows_are_sorted_by_unit(cmapss_directory):
    train, _, remaining = read_cmapss(cmapss_directory, "FD001")
    assert train[["unit", "cycle"]].to_numpy().tolist() == [[1, 1], [1, 2], [2, 1], [2, 2]]
    assert (train.at[3, "sensor_21"], list(remaining)) == (0.5, [7, 9])


@pytest.mark.parametrize(
    ("kind", "text", "message"),
    [
        ("train", ENGINES[:-20], "train_FD001.txt, line 4: expected 26"),
        ("train", ENGINES.replace("2 2 0.5", "2 2 x"), "line 2: expected 26"),
        ("test", ENGINES.replace("1 2 ", "1 3 "), "line 4: engine 1 skips"),
        ("RUL", "7\n", "1 values.*2 engines"),
        ("RUL", ENGINES, "RUL_FD001.txt"),
    ],
)
def test_corrupt_cmapss_file_raises(cmapss_directory, kind, text, message):
    (cmapss_directory / f"{kind}_FD001.txt").write_text(text)
    with pytest.raises(UserError, match=message):
        read_cmapss(cmapss_directory, "FD001")


def test_real_cmapss_has_the_published_sizes(real_data):
    train, test, remaining = read_cmapss(real_data / "cmapss", "FD001")
    assert (len(train), len(test), len(remaining), remaining[0]) == (20_631, 13_096, 100, 112)


def test_m5_days_are_aggregated_into_complete_weeks(tmp_path):
    calendar = pd.DataFrame({"date": pd.date_range("2011-01-29", periods=10), "snap_CA": 1})
    calendar["wm_yr_wk"] = [1] * 7 + [2] * 3
    calendar["snap_TX"] = [1, 1, 1] + [0] * 7
    calendar["event_name_1"] = ["Before", None, "Fair", "Game"] + [None] * 6
    calendar.to_csv(tmp_path / "calendar.csv", index=False)
    sales = pd.DataFrame({"item_id": ["a", "b"], "cat_id": "FOODS", "store_id": "TX_1", "state_id": "TX"})
    sales = sales.assign(**{f"d_{day}": [day, 1] for day in range(1, 11)})
    sales.to_csv(tmp_path / "sales_train_evaluation.csv.gz", index=False)
    prices = "store_id,item_id,wm_yr_wk,sell_price\nTX_1,a,1,1\nTX_1,b,1,3\nTX_1,a,2,9\n"
    (tmp_path / "sell_prices.csv").write_text(prices)
    week = ["TX_1", "FOODS", "TX", pd.Timestamp("2011-01-31"), 42 + 7, (5 * 2 + 2 * 9) / 7, 1, 2]
    assert build_weekly_panel(tmp_path).to_numpy().tolist() == [week]


def test_real_m5_files_give_the_published_calendar_columns(real_data):
    actual = build_weekly_panel(real_data / "m5" / "raw-subset")
    expected = pd.read_csv(real_data / "m5" / "m5_weekly.csv", parse_dates=["week_start"])
    assert list(actual) == list(expected)[:8]
    columns = actual.columns.drop(["units", "avg_price"])  # the subset has fewer items
    pd.testing.assert_frame_equal(actual[columns], expected[columns])
