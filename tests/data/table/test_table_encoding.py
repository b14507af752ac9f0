"""Calendar features, target encodings, rows of totals, and the encoders of a refit."""

import numpy as np
import pandas as pd
import pytest
import torch
from table_fixtures import create_noise, load_table

from seedbed.baselines.cached import fit_and_predict
from seedbed.baselines.stored import StoredBaseline
from seedbed.data.table import Tabular
from seedbed.data.table.transform import PiecewiseLinear
from seedbed.errors import UserError


@pytest.fixture
def generator():
    return np.random.default_rng(0)


def score_linear_baseline(data):
    """Return the test accuracy of logistic regression on `data`, or the test RMSE of ridge regression."""
    name = "logistic" if data.labels else "ridge"
    predicted = fit_and_predict(data, {name: data.baselines()[name]}, None, False)[0][name]["test"]
    observed = data.get_targets(data.splits["test"])
    return (
        np.mean(predicted.argmax(axis=1) == observed) if data.labels else np.sqrt(np.mean((predicted - observed) ** 2))
    )


def create_trips(generator):
    times = pd.Timestamp("2024-01-01") + pd.to_timedelta(generator.choice(24 * 365, 600, replace=False), unit="h")
    mean = 60 * times.hour.isin([7, 8, 17]) + 25 * (times.day_of_week > 4)
    return create_noise(generator, 600, 1).assign(start=times, y=generator.normal(mean, 3))


def create_rents(generator, effect_scale=10):
    codes, frame = generator.integers(0, 300, 3000), create_noise(generator, 3000, 1)
    y = generator.normal(0, effect_scale, 300)[codes] + 2 * frame.x0 + generator.normal(size=3000)
    return frame.assign(postcode=np.char.add("P", codes.astype(str)), y=y)


def create_comments(generator):
    labels, filler = generator.integers(0, 2, 300), [f"word{index}" for index in range(30)]
    keywords = [["sturdy", "quiet"], ["broken", "noisy"]]
    comments = [" ".join([*generator.choice(filler, 6), generator.choice(keywords[label])]) for label in labels]
    return create_noise(generator, 300, 1).assign(comment=comments, y=labels)


@pytest.mark.parametrize("config", [{}, {"time": "start"}])
def test_hour_and_weekday_are_features(tmp_path, generator, config):
    assert score_linear_baseline(load_table(tmp_path, create_trips(generator), **config)) < 3.6


@pytest.mark.parametrize("is_numeric", [False, True])
def test_high_cardinality_category_is_target_encoded(tmp_path, generator, is_numeric):
    frame = create_rents(generator)
    frame["postcode"] = frame.postcode.str[1:].astype(int) if is_numeric else frame.postcode
    assert score_linear_baseline(load_table(tmp_path, frame)) < 1.4


def test_free_text_is_a_feature_and_cannot_be_exported(tmp_path, generator):
    data = load_table(tmp_path, create_comments(generator))
    assert score_linear_baseline(data) > 0.95
    with pytest.raises(UserError, match="'comment' is free text"):
        data.create_transform()


def test_target_encoding_excludes_the_row_itself_and_the_test_split(tmp_path, generator):
    frame = create_rents(generator, effect_scale=0.5)
    data = load_table(tmp_path, frame, independent=True)
    row, test = data.splits["train"][0], data.splits["test"]
    frame.loc[test, "y"] = generator.permutation(frame.y[test])
    np.testing.assert_equal(load_table(tmp_path, frame, independent=True).fitted["effects"], data.fitted["effects"])
    frame.loc[row, "y"] += 10
    change = (load_table(tmp_path, frame, independent=True).continuous - data.continuous)[:, 1].abs().numpy()
    assert change[row] < 0.1 * change[frame.postcode == frame.postcode[row]].max()


def test_export_transform_matches_a_restored_datamodule(tmp_path, generator):
    frame = create_rents(generator)[:1200]
    frame.loc[:199, "postcode"] = "frequent"
    frame["start"] = pd.Timestamp("1965-01-01") + pd.to_timedelta(generator.integers(0, 90_000, 1200), unit="h")
    dates = frame.start.dt
    frame["y"] += 40 * (dates.hour > 9) + 40 * (dates.day_of_week > 4) + 40 * (dates.day == 1) + 40 * (dates.month > 9)
    data = load_table(tmp_path, frame, independent=True)
    assert data.fitted["calendar"] == {"start": ["hour", "weekday", "day", "month"]}
    new = frame.iloc[data.splits["test"]].reset_index(drop=True)
    new.loc[0, ["start", "postcode"]] = [pd.NaT, "unseen"]

    restored = Tabular()
    restored.load_state_dict(data.state_dict())
    examples = restored.load_unlabelled(new, False)
    expected = restored.get_inputs(torch.from_numpy(examples))
    torch.testing.assert_close(expected[1:], data.get_inputs(torch.from_numpy(data.splits["test"][1:])))
    calendar = np.column_stack(
        [new.start.dt.hour, new.start.dt.day_of_week, new.start.dt.day - 1, new.start.dt.month - 1]
    )
    blocks = expected[1:, -74:].split([24, 7, 31, 12], dim=1)
    np.testing.assert_array_equal(np.column_stack([block.argmax(1) for block in blocks]), calendar[1:])
    transform = restored.create_transform()
    inputs = {
        name: torch.from_numpy(values) for name, values in transform.get_export_inputs(restored, examples).items()
    }
    torch.testing.assert_close(transform(inputs)["x"], expected)


def test_piecewise_linear_matches_numpy_interp(generator):
    curves = [(np.sort(generator.normal(size=size)), generator.normal(size=size)) for size in (1, 2, 3, 8, 9, 1000)]
    x = np.vstack([generator.normal(0, 2, (200, 6)), [[knots[index] for knots, _ in curves] for index in (0, -1)]])
    expected = np.column_stack([np.interp(column, *curve) for column, curve in zip(x.T, curves, strict=True)])
    np.testing.assert_allclose(PiecewiseLinear(curves).evaluate(torch.from_numpy(x)), expected, atol=1e-12)


@pytest.mark.parametrize("refit, expected", [(True, [100, 300, None]), ("all", [100, 300, 20])])
def test_refit_learns_late_categories(tmp_path, generator, refit, expected):
    shops = np.array(["north", "south"] * 100, object)
    shops[142::2], shops[171::2] = "east", "west"
    y = pd.Series(shops).map({"north": 100, "south": 120, "east": 300, "west": 20}) + generator.normal(size=200)
    data = load_table(tmp_path, pd.DataFrame({"shop": shops, "day": np.arange(200), "y": y}), time="day")
    baseline = data.baselines()["ridge"]
    baseline.penalties = (1e-4,)
    states = fit_and_predict(data, {"ridge": baseline}, None, refit)[1]

    restored = Tabular(time="day")
    restored.load_state_dict(
        data.prepare_refit(tuple(data.splits) if refit == "all" else ("train", "val")).state_dict()
    )
    examples = restored.load_unlabelled(pd.DataFrame({"shop": ["north", "east", "west"]}), False)
    predicted = StoredBaseline("ridge", states["ridge"]).predict(restored, examples)[:, 0]
    expected_values = [value for value in expected if value is not None]
    np.testing.assert_allclose(predicted[: len(expected_values)], expected_values, atol=2)
    assert len(restored.fitted["columns"]["shop"]["categories"]) == 1 + len(expected_values)
    assert data.fitted["columns"]["shop"]["categories"] == ["north", "south"]


def create_sales(generator):
    area = generator.uniform(20, 200, 60).round(1)
    cities = np.repeat(["Paris", "Rome", "Oslo"], 20)
    return pd.DataFrame({"city": cities, "area": area, "y": (3 * area + generator.normal(0, 10, 60)).round(1)})


def sum_rows(frame, label):
    return frame[["area", "y"]].sum().round(1).to_frame().T.assign(city=label)


def list_subtotals(frame, label, step=1):
    cities = [rows for _, rows in frame.groupby("city", sort=False)]
    return [chunk for rows in cities for chunk in [rows, sum_rows(rows, label.format(rows.city.iloc[0]))][::step]]


TOTAL_LAYOUTS = {
    "last": lambda frame: [frame, sum_rows(frame, "Total")],
    "first in Finnish": lambda frame: [sum_rows(frame, "Yhteensä"), frame],
    "middle without a label": lambda frame: [frame[:9], sum_rows(frame, None).assign(area=np.nan), frame[9:]],
    "total and mean": lambda frame: [
        frame,
        sum_rows(frame, "Sum"),
        frame[["area", "y"]].mean().to_frame().T.assign(city="Average"),
    ],
    "subtotals": lambda frame: [*list_subtotals(frame, "Razem {}"), sum_rows(frame, "Ogółem")],
    "subtotals above": lambda frame: list_subtotals(frame, "{}", step=-1),
    "subtotals at the end": lambda frame: [frame, *list_subtotals(frame, "{} celkem")[1::2]],
}


@pytest.mark.parametrize("layout", TOTAL_LAYOUTS)
def test_total_rows_are_dropped_and_reported(tmp_path, generator, layout):
    frame = create_sales(generator)
    with_totals = pd.concat(TOTAL_LAYOUTS[layout](frame))
    data = load_table(tmp_path, with_totals, independent=True)
    np.testing.assert_array_equal(data.targets[:, 0], frame.y)
    assert data.recorded_messages[0].count(f" {len(with_totals) - 60} of table.parquet as totals") == 1


def test_rows_that_are_not_sums_are_kept(tmp_path, generator):
    frame = create_sales(generator).assign(count=generator.poisson(0.5, 60), change=generator.integers(-3, 4, 60))
    frame["rating"], frame["flag"] = generator.choice(["good", "average", "poor"], 60), np.arange(60) % 25 == 0
    frame.loc[59, ["city", "y"]] = ["Total", 1e5]
    assert len(load_table(tmp_path, frame, independent=True).targets) == 60
